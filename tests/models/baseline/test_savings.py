from dataclasses import replace
from datetime import UTC, date

import numpy as np
import pytest

from loadlens.models.baseline.savings import estimate_savings
from loadlens.models.interventions import Intervention, group_interventions
from loadlens.models.prices import SitePrices
from loadlens.models.tariffs import DemandCharge, Pricing, Tariff
from tests.support.baselines import US_CALENDAR, simulate_load

BASELINE_HOURS = 92 * 24  # June to August
TARIFF = Tariff(price=0.2, demand_charges=(DemandCharge(price_per_kw=10),))
PRICES = SitePrices(Pricing(currency="$", tariffs=(TARIFF,)), UTC)


def simulate_summer(september_day_count, seed=0):
    return simulate_load(244 + september_day_count, seed).select_rows(slice(152 * 24, None))


def estimate_with_factor(load, factor, prices=None):
    is_reported = np.arange(len(load)) >= BASELINE_HOURS
    load = replace(load, kwh=np.where(is_reported, factor * load.kwh, load.kwh))
    return estimate_savings(load, ~is_reported, is_reported, US_CALENDAR, prices)


def test_cut_is_measured_in_energy_and_demand_charges():
    load = simulate_summer(15)
    savings, true_kwh = estimate_with_factor(load, 0.75, PRICES), load.kwh[BASELINE_HOURS:] / 4
    assert savings.is_significant
    assert savings.avoided_kwh == pytest.approx(true_kwh.sum(), rel=0.05)
    assert savings.cost.energy == pytest.approx(0.2 * savings.avoided_kwh)
    assert savings.cost.demand == pytest.approx(10 * true_kwh.max() * 15 / 30, rel=0.25)


def test_noisy_peaks_are_not_reported_as_a_higher_demand_charge():
    load = simulate_summer(30)
    load = replace(load, kwh=load.kwh + np.random.default_rng(1).uniform(0, 20, len(load)))
    savings = estimate_with_factor(load, 1, PRICES)
    assert not savings.is_significant
    assert abs(savings.cost.demand) < 50  # the peak of the expected load alone is 8 kW too low


def test_missing_hours_are_not_savings():
    load = simulate_summer(15)
    load.kwh[BASELINE_HOURS + 24 : BASELINE_HOURS + 124] = np.nan
    savings = estimate_with_factor(load, 1)
    assert savings.missing_hour_count == 100
    assert abs(savings.avoided_kwh) < 0.02 * savings.expected_kwh


def test_uncertainty_covers_autocorrelated_errors():
    covered_count = 0
    for seed in range(12):
        load = simulate_summer(28, seed)
        steps_kwh = np.random.default_rng(seed).normal(0, 0.08, len(load))
        drifting_load = replace(load, kwh=load.kwh + 10 + steps_kwh.cumsum())
        covered_count += not estimate_with_factor(drifting_load, 1).is_significant
    assert covered_count >= 9


def test_close_interventions_form_one_group():
    first, second, third = (Intervention(date(2024, *day)) for day in ((1, 5), (1, 20), (3, 1)))
    assert group_interventions([third, first, second]) == [[first, second], [third]]
