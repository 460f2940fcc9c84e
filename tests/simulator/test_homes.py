from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.models.homes import CATEGORIES
from loadlens.simulator.homes import simulate_home

ZONE = ZoneInfo("Europe/Berlin")
NEW_YEAR_S = int(datetime(2024, 1, 1, tzinfo=ZONE).timestamp())


@pytest.fixture(scope="module")
def years():
    return [simulate_home(seed, NEW_YEAR_S, 364, ZONE) for seed in range(6)]


def compute_mean_kwh(years, category, hour_selection):
    return np.mean([home.measured_kwh[category][hour_selection].mean() for home in years])


def test_simulation_is_determined_by_the_seed():
    first, repeated, other = (simulate_home(seed, NEW_YEAR_S, 7, ZONE) for seed in (1, 1, 2))
    assert np.array_equal(first.mains_kwh, repeated.mains_kwh)
    assert not np.array_equal(first.mains_kwh, other.mains_kwh)


def test_categories_are_non_negative_and_sum_to_mains(years):
    for home in years:
        assert tuple(home.measured_kwh) == CATEGORIES
        truth = np.array(list(home.measured_kwh.values()))
        assert truth.min() >= 0
        np.testing.assert_allclose(truth.sum(axis=0), home.mains_kwh, atol=1e-9)
        np.testing.assert_allclose(home.minutes.mains_kw.mean(axis=1), home.mains_kwh, atol=1e-4)


def test_annual_energy_is_in_the_european_household_range(years):
    yearly_kwh = [home.mains_kwh.sum() for home in years]
    assert 2500 < np.median(yearly_kwh) < 10_000
    assert 1000 < min(yearly_kwh) < max(yearly_kwh) < 30_000


def test_occupancy_follows_local_time_across_daylight_saving(years):
    hour = (years[0].start_s + years[0].offset_s) // 3600 % 24
    for offset_s in (3600, 7200):
        season = years[0].offset_s == offset_s
        by_hour = [
            compute_mean_kwh(years, "kitchen", season & (hour == clock_hour))
            for clock_hour in range(24)
        ]
        assert 17 <= np.argmax(by_hour) <= 19
        assert max(by_hour[2:5]) < 0.1 * max(by_hour)


def test_lighting_and_hvac_follow_the_seasons(years):
    january, july = slice(0, 24 * 28), slice(24 * 182, 24 * 210)
    assert compute_mean_kwh(years, "lighting", january) > 1.1 * compute_mean_kwh(
        years, "lighting", july
    )
    ratios = [
        home.measured_kwh["hvac"][january].sum() / (home.measured_kwh["hvac"][july].sum() + 1)
        for home in years
    ]
    assert max(ratios) > 3  # a heated home
    assert min(ratios) < 1 / 3  # a cooled one


def test_single_day_simulation_has_every_hour():
    homes = [simulate_home(seed, NEW_YEAR_S, 1, ZONE) for seed in range(60)]
    assert all(len(home.mains_kwh) == 24 and home.mains_kwh.min() > 0 for home in homes)
