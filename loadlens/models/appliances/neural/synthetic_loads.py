"""Generators for two loads that have a simple shape and are rare in labelled data."""

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.calendar import HOURS_PER_DAY

CHARGER_POWERS_KW = (1.4, 2.3, 3.3, 3.7, 7.2, 7.2, 11.0)
PLUG_IN_HOURS = (1, 13, 18, 19, 23)
HEATING_HOURS = (1, 6, 7, 8, 18, 20, 21)
MAX_RUN_HOURS = 12


def generate_ev_charging(day_count: int, rng: np.random.Generator) -> Floats:
    """Return hourly kWh for `day_count` days, with at most one constant-power charge per day."""
    days = np.flatnonzero(rng.random(day_count) < rng.uniform(0.15, 0.8))
    start_hours = rng.normal(rng.choice(PLUG_IN_HOURS), rng.uniform(0.2, 3), len(days))
    run_kwh = rng.gamma(3, rng.uniform(1.5, 5), len(days))
    power_kw = rng.choice(CHARGER_POWERS_KW) * rng.uniform(0.85, 1.05)
    return _integrate_runs(day_count, days, start_hours, run_kwh, power_kw)


def generate_water_heating(day_count: int, rng: np.random.Generator) -> Floats:
    """Return hourly kWh for `day_count` days of a tank that reheats up to three times a day."""
    mean_hours = rng.choice(HEATING_HOURS, rng.integers(1, 4))
    days, cycles = np.nonzero(rng.random((day_count, len(mean_hours))) < rng.uniform(0.5, 1))
    start_hours = rng.normal(mean_hours[cycles], rng.uniform(0.1, 2.5))
    run_kwh = rng.gamma(4, rng.uniform(2, 7) / len(mean_hours) / 4, len(days))
    return _integrate_runs(day_count, days, start_hours, run_kwh, rng.uniform(2, 4.5))


def _integrate_runs(
    day_count: int, days: Ints, start_hours: Floats, run_kwh: Floats, power_kw: float
) -> Floats:
    """Return the hourly kWh of runs at `power_kw`. A run past the last day wraps to the first."""
    starts = (days * HOURS_PER_DAY + start_hours % HOURS_PER_DAY)[:, None]
    ends = starts + np.minimum(run_kwh / power_kw, MAX_RUN_HOURS)[:, None]
    hours = starts.astype(np.int64) + np.arange(MAX_RUN_HOURS + 1)
    on_fractions = np.maximum(np.minimum(hours + 1, ends) - np.maximum(hours, starts), 0)
    hour_count = day_count * HOURS_PER_DAY
    on_hours = np.bincount(hours.ravel() % hour_count, on_fractions.ravel(), hour_count)
    kwh: Floats = on_hours * np.float64(power_kw)
    return kwh
