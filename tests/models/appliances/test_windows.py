import numpy as np
import pytest

from loadlens.models.appliances.windows import (
    arrange_weeks,
    build_trailing_windows,
    build_weekly_windows,
    summarize_weeks,
)
from loadlens.models.homes import HomeHours, concatenate_homes
from tests.support.appliances import make_hour_timestamps


def make_ramp_home(start, hour_count, zone="UTC", selection=slice(None)):
    start_s, offset_s = make_hour_timestamps(start, hour_count, zone)
    return HomeHours(
        "h", start_s[selection], offset_s[selection], np.arange(hour_count, dtype=float)[selection]
    )


@pytest.mark.parametrize(
    ("monday", "hour_count", "sunday_slots"),
    [("2024-03-25", 167, [144, 145, 147, 148]), ("2024-10-21", 169, [144, 145, 146, 146])],
)
def test_a_week_with_a_clock_change_keeps_every_hour(monday, hour_count, sunday_slots):
    windows = build_weekly_windows(make_ramp_home(monday, hour_count + 1, "Europe/Berlin")).windows
    assert windows.mains_kwh[0, :hour_count].tolist() == list(range(hour_count))
    assert windows.slots[0, 144:148].tolist() == sunday_slots
    assert (windows.mains_kwh[1, 0], windows.slots[1, 0]) == (hour_count, 0)


def test_a_repeated_hour_is_averaged_in_its_slot():
    windows = build_weekly_windows(make_ramp_home("2024-10-21", 169, "Europe/Berlin")).windows
    assert windows.average_by_slot(windows.mains_kwh)[0, 145:148].tolist() == [145, 146.5, 148]


def test_missing_hours_are_nan_and_do_not_shift_the_columns():
    home = make_ramp_home("2024-01-03T05:00", 9, "Asia/Kolkata", [0, 8])
    windows = build_weekly_windows(home).windows
    assert np.flatnonzero(~np.isnan(windows.mains_kwh[0])).tolist() == [53, 61]
    assert windows.slots[0, :168].tolist() == list(range(168))


def test_history_is_indexed_by_calendar_week_across_a_gap():
    home = make_ramp_home("2024-01-01", 504, selection=np.r_[:168, 336:504])
    windows = build_weekly_windows(home).windows
    assert len(windows) == 2
    assert np.isnan(windows.history[0]).all()
    assert np.isnan(windows.history[1, 0]).all()
    np.testing.assert_array_equal(windows.history[1, 1], summarize_weeks(windows)[0])


def test_a_row_without_hours_is_all_nan_and_does_not_shift_the_other_rows():
    home = make_ramp_home("2024-01-03T05:00", 9)
    hours, rows = concatenate_homes([home, home.select_hours(home.mains_kwh < 0), home])
    windows = arrange_weeks(hours, rows, 4).windows
    expected = build_weekly_windows(home).windows.mains_kwh[0]
    np.testing.assert_array_equal(windows.mains_kwh[[0, 2]], [expected, expected])
    assert np.isnan(windows.mains_kwh[[1, 3]]).all()


def test_trailing_windows_keep_gaps_and_contain_no_hour_of_another_home():
    homes = [
        make_ramp_home("2024-01-01", 200, selection=np.r_[:190, 195:200]),
        make_ramp_home("2024-01-09T08:00", 2),
    ]
    windows = build_trailing_windows(*concatenate_homes(homes), np.array([194, 196]))
    np.testing.assert_array_equal(
        windows.mains_kwh, [np.r_[32:190, [np.nan] * 5, 195:200], np.r_[[np.nan] * 166, 0, 1]]
    )
    np.testing.assert_array_equal(windows.slots, np.array([np.r_[32:200], np.r_[34:202]]) % 168)
