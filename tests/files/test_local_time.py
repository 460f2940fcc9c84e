from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.errors import InputError
from tests.support.tables import (
    make_loads,
    make_times,
    parse_unix_time,
    read_single_home,
    read_single_home_channels,
    write_lines,
)

ZONE = "Europe/Amsterdam"
TRANSITION_DAYS = [("2026-10-24T22:00", 25), ("2026-03-28T23:00", 23)]


def make_local_times(start, count, minutes):
    first = datetime.fromisoformat(start).replace(tzinfo=UTC)
    return [time.astimezone(ZoneInfo(ZONE)) for time in make_times(count, minutes, first)]


def format_naive_rows(timestamps, values):
    return [
        f"{time:%Y-%m-%d %H:%M},{value}" for time, value in zip(timestamps, values, strict=True)
    ]


@pytest.mark.parametrize(("start", "hours"), TRANSITION_DAYS)
@pytest.mark.parametrize("minutes", [60, 15])
@pytest.mark.parametrize("order", ["oldest first", "newest first", "sorted", "twice"])
def test_dst_transition_preserves_hourly_energy(tmp_path, start, hours, minutes, order):
    kwh = make_loads(hours * 60 // minutes)
    rows = format_naive_rows(make_local_times(start, len(kwh), minutes), kwh)
    rows = {
        "oldest first": rows,
        "newest first": rows[::-1],
        "sorted": sorted(rows, key=lambda row: row[:16]),
        "twice": rows * 2,
    }[order]
    home = read_single_home(write_lines(tmp_path, "start,kWh", *rows), zone=ZONE)
    assert home.start_s.tolist() == [parse_unix_time(start) + 3600 * hour for hour in range(hours)]
    assert home.mains_kwh == pytest.approx(np.reshape(kwh, (hours, -1)).sum(1))
    assert {home.offset_s[0], home.offset_s[-1]} == {3600, 7200}


@pytest.mark.parametrize(("start", "hours"), TRANSITION_DAYS)
@pytest.mark.parametrize("clock", ["old", "new"])
def test_interval_end_at_transition_accepts_either_offset(tmp_path, start, hours, clock):
    timestamps = make_local_times(start, hours + 1, 60)
    ends = (
        timestamps[1:]
        if clock == "new"
        else [time + timedelta(hours=1) for time in timestamps[:-1]]
    )
    home = read_single_home(
        write_lines(tmp_path, "end,kWh", *format_naive_rows(ends, make_loads(hours))), zone=ZONE
    )
    assert home.start_s.tolist() == [parse_unix_time(start) + 3600 * hour for hour in range(hours)]
    assert home.mains_kwh.tolist() == make_loads(hours)


@pytest.mark.parametrize(("start", "hours"), TRANSITION_DAYS)
def test_numbered_hours_count_from_midnight(tmp_path, start, hours):
    day = make_local_times(start, 1, 60)[0]
    rows = (f"{day:%d/%m/%Y};{hour + 1};{kwh}" for hour, kwh in enumerate(make_loads(hours)))
    home = read_single_home(write_lines(tmp_path, "Fecha;Hora;Consumo_kWh", *rows), zone=ZONE)
    assert home.start_s.tolist() == [parse_unix_time(start) + 3600 * hour for hour in range(hours)]


@pytest.mark.parametrize(("start", "hours"), TRANSITION_DAYS)
def test_constant_power_across_dst_transition(tmp_path, start, hours):
    rows = format_naive_rows(make_local_times(start, hours * 60, 1), [1000] * hours * 60)
    assert (
        read_single_home(write_lines(tmp_path, "time,W", *rows), zone=ZONE).mains_kwh.tolist()
        == [1] * hours
    )


def test_repeated_hour_is_summed_without_time_zone(tmp_path):
    rows = format_naive_rows(make_local_times(TRANSITION_DAYS[0][0], 25, 60), [1] * 25)
    assert (
        read_single_home(write_lines(tmp_path, "time,kWh", *rows)).mains_kwh.tolist()
        == [1, 1, 2] + [1] * 21
    )


def test_reading_in_nonexistent_hour_is_rejected(tmp_path):
    path = write_lines(
        tmp_path,
        "time,kWh",
        *format_naive_rows(make_times(6, 60, datetime(2026, 3, 29)), make_loads(6)),
    )
    with pytest.raises(InputError, match=r"line 4: 2026-03-29 02:00 does not exist.*--timezone"):
        read_single_home(path, zone=ZONE)
    assert read_single_home(path, zone="Etc/GMT-1").start_s[0] == parse_unix_time(
        "2026-03-28T23:00"
    )


def test_timestamp_offset_defines_local_time_unless_zone_is_given(tmp_path):
    path = write_lines(tmp_path, "home,timestamp,mains", "a,2024-07-01T12:00:00-04:00,0.5")
    without_zone, with_zone = read_single_home(path), read_single_home(path, zone=ZONE)
    assert without_zone.start_s == with_zone.start_s == parse_unix_time("2024-07-01T16:00")
    assert (without_zone.offset_s, with_zone.offset_s) == (-4 * 3600, 2 * 3600)


def test_hours_start_on_the_local_hour_in_a_half_hour_zone(tmp_path):
    rows = (f"{time.isoformat()}Z,1" for time in make_times(4, 30))
    path = write_lines(tmp_path, "time,kWh", *rows)
    mains = read_single_home_channels(path, zone="Asia/Kolkata")["mains"]
    assert mains.start_s[1] == parse_unix_time("2024-01-15T06:00+05:30")
    assert (mains.value.tolist(), mains.coverage.tolist()) == ([1, 2, 1], [0.5, 1, 0.5])


@pytest.mark.parametrize("midnight", ["2024-01-15 24:00", "2024-01-15 00:00", "2024-01-16 00:00"])
def test_final_midnight_implies_end_timestamps(tmp_path, midnight):
    rows = format_naive_rows(make_times(96, 15)[1:], [0.25] * 95)
    home = read_single_home(write_lines(tmp_path, "time,kWh", *rows, f"{midnight},1.25"))
    assert home.start_s[0] == parse_unix_time("2024-01-15")
    assert home.mains_kwh.tolist() == [1] * 23 + [2]
