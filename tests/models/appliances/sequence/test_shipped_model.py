"""The shipped model, on generated homes that it was not trained on."""

from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from numpy.testing import assert_allclose

from loadlens.models.appliances.history import split_home, split_home_minutes
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.model_file import SHIPPED_MODEL_PATH, load_model
from loadlens.models.appliances.windows import Windows, build_weekly_windows
from loadlens.models.homes import HomeHours, HomeMinutes
from loadlens.simulator.homes import simulate_home

MONDAY_S = 1_736_121_600
HOURS = np.arange(168)


@pytest.fixture(scope="module")
def model():
    return load_model()


@pytest.fixture(scope="module")
def homes():
    return [simulate_home(seed, MONDAY_S, 14, ZoneInfo("UTC")) for seed in range(100, 116)]


def coarsen(home, minute_count, is_coarse=True):
    """Return the mains of `home`, averaged over `minute_count` in the hours of `is_coarse`."""
    kw = home.minutes.mains_kw
    means_kw = kw.reshape(-1, minute_count).mean(axis=1).repeat(minute_count).reshape(kw.shape)
    is_coarse = np.broadcast_to(is_coarse, len(kw))
    minutes = HomeMinutes(
        np.where(is_coarse[:, None], means_kw, kw), np.where(is_coarse, 60 * minute_count, 60)
    )
    return replace(home, measured_kwh={}, minutes=minutes)


def compute_overlap(model, homes, name, minute_count):
    true_kwh = np.concatenate([home.measured_kwh[name] for home in homes])
    kwh = np.concatenate([split_home(model, coarsen(home, minute_count))[name] for home in homes])
    return 2 * np.minimum(true_kwh, kwh).sum() / (true_kwh + kwh).sum()


def test_the_shipped_model_is_small(model):
    assert SHIPPED_MODEL_PATH.stat().st_size < 5_000_000
    assert " ".join(model.categories) == (
        "electronics kitchen laundry refrigeration dishwasher hvac water_heating ev other"
    )


def test_finer_readings_give_a_better_dishwasher_estimate(model, homes):
    minute, quarter, hour = (compute_overlap(model, homes, "dishwasher", n) for n in (1, 15, 60))
    assert minute > 0.6
    assert minute > quarter > hour


def test_an_appliance_that_is_off_gets_exactly_zero(model, homes):
    is_off = np.concatenate([home.measured_kwh["dishwasher"] == 0 for home in homes])
    kwh = np.concatenate([split_home(model, drop_submeters(home))["dishwasher"] for home in homes])
    assert (kwh[is_off] == 0).mean() > 0.85


@pytest.mark.parametrize("minute_count", [1, 15, 60])
def test_a_home_without_an_ev_gets_none(model, homes, minute_count):
    weekly_kwh = [
        split_home(model, coarsen(home, minute_count))["ev"].sum() / 2
        for home in homes
        if not home.measured_kwh["ev"].any()
    ]
    assert np.median(weekly_kwh) == 0


def test_each_hour_uses_the_network_for_its_resolution(model, homes):
    home, is_late = homes[0], np.arange(336) >= 60
    mixed = split_home(model, coarsen(home, 60, is_late))
    hourly = split_home(model, replace(home, measured_kwh={}, minutes=None))
    fine = split_home(model, drop_submeters(home).select_hours(~is_late))
    assert_allclose(sum(mixed.values()), home.mains_kwh)
    for name, kwh in mixed.items():
        assert_allclose(kwh[:60], fine[name], atol=1e-4)
        assert_allclose(kwh[60:], hourly[name][60:], atol=1e-4)


def test_minutes_sum_to_mains_and_to_the_hours(model, homes):
    home = drop_submeters(homes[1])
    minutes_kw, hourly_kwh = split_home_minutes(model, home), split_home(model, home)
    assert_allclose(sum(minutes_kw.values()), home.minutes.mains_kw, atol=1e-4)
    for name, kw in minutes_kw.items():
        assert_allclose(kw.mean(axis=1), hourly_kwh[name], atol=1e-3)


def test_submeters_and_absent_categories_apply_to_minutes(model, homes):
    home, kiln_kw = drop_submeters(homes[2]), np.zeros((336, 60), np.float32)
    kiln_kw[14::24, 10:50] = 3
    with_kiln = replace(
        home,
        mains_kwh=home.mains_kwh + kiln_kw.mean(axis=1),
        measured_kwh={"kiln": kiln_kw.mean(axis=1, dtype=float)},
        minutes=replace(
            home.minutes, mains_kw=home.minutes.mains_kw + kiln_kw, measured_kw={"kiln": kiln_kw}
        ),
    )
    split = split_home_minutes(model, with_kiln, ["kitchen"])
    assert_allclose(split.pop("kiln"), kiln_kw, atol=1e-5)
    assert not split["kitchen"].any()
    for name, kw in split_home_minutes(model, home, ["kitchen"]).items():
        assert_allclose(split[name][:168].mean(axis=1), kw[:168].mean(axis=1), atol=0.01)


def test_earlier_weeks_inform_a_week_and_later_ones_do_not(model, homes):
    home, is_first = drop_submeters(homes[3]), np.arange(336) < 168
    whole, first, second = (
        split_home(model, home.select_hours(mask))["other"]
        for mask in (is_first | True, is_first, ~is_first)
    )
    assert_allclose(whole[:168], first, atol=1e-5)
    assert not np.allclose(whole[168:], second, atol=1e-3)


def test_a_week_of_zero_has_a_narrow_interval(model, homes):
    home = next(home for home in homes if not home.measured_kwh["ev"].any())
    windows = build_weekly_windows(drop_submeters(home)).windows
    split = model.split_mains(windows)
    low_kwh, high_kwh = model.compute_weekly_intervals(windows, split)["ev"]
    assert np.nansum(split["ev"]) == 0
    assert not low_kwh.any()
    assert (high_kwh < 0.01 * np.nansum(windows.mains_kwh, axis=1)).all()


def test_long_constant_night_loads_are_attributed_to_ev(model, homes):
    home = replace(homes[0], measured_kwh={}, minutes=None)
    is_charging = np.isin(np.arange(336) % 72, [1, 2, 3])
    split = split_home(model, replace(home, mains_kwh=home.mains_kwh + 7 * is_charging))
    assert split["ev"][is_charging].mean() > 0.7 * 7


@pytest.mark.parametrize("kwh", [0, 1e-9, 0.4, 1e12, -1])
@pytest.mark.parametrize("hour_count", [1, 24, 168])
def test_estimates_sum_to_mains_for_any_load_and_window_length(model, kwh, hour_count):
    mains_kwh = np.where(168 - hour_count <= HOURS, kwh, np.nan)[None]
    minutes_kw = np.repeat(mains_kwh[..., None], 60, axis=2).astype(np.float32)
    for minutes in (None, HomeMinutes(minutes_kw, np.full((1, 168), 60))):
        windows = Windows((HOURS[None] + 29) % 168, mains_kwh, minutes=minutes)
        split = model.split_latest_hour(windows)
        assert sum(split.values()) == pytest.approx([max(kwh, 0)])
        assert min(split.values()) >= 0


def test_an_hour_whose_minutes_are_missing_is_split_by_the_hourly_network(model):
    start_s, minutes_kw = MONDAY_S + 3600 * HOURS, np.full((168, 60), 0.4, np.float32)
    minutes_kw[5] = np.nan
    minutes = HomeMinutes(minutes_kw, np.full(168, 60))
    home = HomeHours("flat", start_s, 0 * start_s, np.full(168, 0.4), minutes=minutes)
    hourly = split_home(model, replace(home, minutes=None))
    assert split_home(model, home)["other"][5] == pytest.approx(hourly["other"][5])
