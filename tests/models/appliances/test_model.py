import numpy as np
import pytest

from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.model import allocate_mains
from loadlens.models.appliances.training import train_model
from loadlens.models.appliances.windows import Windows, build_weekly_windows
from tests.support.appliances import FAST_OPTIONS, make_home

NAN = np.nan


@pytest.fixture(scope="module", params=["mean", "share", "sc", "ddsc+tep+gl"])
def model(request):
    return train_model([make_home(seed) for seed in range(3)], request.param, FAST_OPTIONS)


@pytest.mark.parametrize(
    ("mains", "submeters", "absent", "expected"),
    [
        (8, {}, (), {"tv": 2, "ev": 4, "other": 2}),
        (8, {"ev": 2}, (), {"tv": 3, "ev": 2, "other": 3}),
        (8, {"ev": NAN}, (), {"tv": 2, "ev": 4, "other": 2}),
        (8, {"ev": -0.1}, (), {"tv": 4, "ev": 0, "other": 4}),
        (8, {"pool": 4}, (), {"tv": 1, "ev": 2, "pool": 4, "other": 1}),
        (8, {"pool": NAN}, (), {"tv": 2, "ev": 4, "pool": 0, "other": 2}),
        (8, {"tv": 4, "ev": 12}, (), {"tv": 2, "ev": 6, "other": 0}),
        (8, {"other": 7}, (), {"tv": 2, "ev": 4, "other": 2}),
        (8, {}, ("ev",), {"tv": 4, "ev": 0, "other": 4}),
        (0, {"ev": 1}, (), {"tv": 0, "ev": 0, "other": 0}),
        (-1, {}, (), {"tv": 0, "ev": 0, "other": 0}),
        (NAN, {"ev": 1}, ("tv",), {"tv": NAN, "ev": NAN, "other": NAN}),
    ],
)
def test_mains_is_allocated_to_submeters_then_estimates(mains, submeters, absent, expected):
    estimates = {"tv": np.array([1.0]), "ev": np.array([2.0]), "other": np.array([1.0])}
    measured = {name: np.array([kwh], float) for name, kwh in submeters.items()}
    split = allocate_mains(np.array([mains], float), estimates, measured, absent)
    assert list(split) == list(expected)
    np.testing.assert_allclose(np.ravel(list(split.values())), list(expected.values()))


def test_mains_goes_to_other_when_all_estimates_are_zero():
    split = allocate_mains(np.array([3.0]), {"tv": np.zeros(1), "other": np.zeros(1)}, {})
    assert (split["tv"][0], split["other"][0]) == (0, 3)


@pytest.mark.parametrize("monday", ["2024-03-25", "2024-10-21"])
def test_hours_sum_to_mains_through_gaps_and_clock_changes(model, monday):
    home = drop_submeters(make_home(9, start=monday, zone="Europe/Berlin"))
    home.mains_kwh[30:50] = home.mains_kwh[160:340] = NAN
    split = np.array(list(split_home(model, home).values()))
    np.testing.assert_allclose(split.sum(axis=0), home.mains_kwh)
    assert np.nanmin(split) >= 0


def test_a_weekly_estimate_is_independent_of_batch_and_padding(model):
    windows = build_weekly_windows(make_home(9, measured=["sauna"])).windows
    sauna = {"sauna": windows.measured_kwh["sauna"][1:2, :168]}
    single_week = Windows(windows.slots[1:2, :168], windows.mains_kwh[1:2, :168], sauna)
    for name, kwh in model.split_mains(windows).items():
        assert np.array_equal(kwh[1, :168], model.split_mains(single_week)[name][0])


def test_the_live_estimate_is_the_last_column_of_a_trailing_window(model):
    home = make_home(9)
    hours = np.array([np.arange(end - 167, end + 1) for end in (177, 188)])  # 09:00 and 20:00
    windows = Windows(hours % 168, home.mains_kwh[hours])
    latest = model.split_latest_hour(windows)
    for name, kwh in model.split_mains(windows).items():
        assert np.array_equal(latest[name], kwh[:, -1])
    assert (latest["laundry"] > latest["sauna"]).tolist() == [True, False]


def test_only_estimated_categories_have_a_nonzero_interval_width(model):
    windows = build_weekly_windows(make_home(9, measured=["sauna"])).windows
    split = model.split_mains(windows, ["laundry"])
    intervals = model.compute_weekly_intervals(windows, split, ["laundry"])
    sauna_kwh = np.nansum(windows.measured_kwh["sauna"], axis=1)
    np.testing.assert_allclose(intervals["sauna"], [sauna_kwh, sauna_kwh])
    assert not np.any(intervals["laundry"])
    low, high = intervals["other"]
    other_kwh = np.nansum(split["other"], axis=1)
    assert ((low <= other_kwh) & (other_kwh <= high) & (low < high)).all()


def test_a_home_without_hours_has_an_empty_split(model):
    home = drop_submeters(make_home(9, weeks=0))
    assert split_home(model, home)["other"].shape == (0,)
