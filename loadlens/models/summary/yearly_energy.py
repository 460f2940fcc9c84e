"""A home's energy in a year, with intervals, from any number of its hours."""

from collections.abc import Mapping
from math import exp
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.homes import HomeHours
from loadlens.models.readings import HOUR_S

YEAR_HOURS = 8760
# The assumed range of the mean power in the part of the year without readings, relative to the
# part with readings. Heating or cooling that never ran may add a fraction of the whole load.
TOTAL_FACTORS, CATEGORY_FACTORS, HVAC_FACTORS = (0.55, 1.6), (0.6, 1.5), (0.3, 1.8)
UNSEEN_HVAC_FRACTION = 0.5
TAIL_PROBABILITY = 0.1  # beyond each bound
MEDIAN_EV_KWH, EV_LOG_DEVIATION = 2000, 0.5  # the assumed yearly charging of an owner


class Interval(NamedTuple):
    """An estimate with its lower and upper bound."""

    kwh: float
    low_kwh: float
    high_kwh: float


class YearlyEnergy(NamedTuple):
    """The kWh of 8,760 hours. `year_fraction` of the year's hours had a reading in some year."""

    year_fraction: float
    total: Interval
    categories: dict[str, Interval]


def estimate_yearly_energy(
    home: HomeHours,
    split_kwh: Mapping[str, Floats],
    weeks: Ints,
    weekly_margins_kwh: Mapping[str, Floats],
) -> YearlyEnergy:
    """Scale `split_kwh`, which has a value for each hour of `home`, to a year.

    `weeks` is each hour's index into the (2, m) `weekly_margins_kwh`: the distances from a
    category's weekly total down and up to its bounds. They are added linearly, because a model
    repeats its errors in one home. At least one hour must have a load.
    """
    has_load = ~np.isnan(home.load_kwh)
    weeks, year_hours = weeks[has_load], home.start_s[has_load] // HOUR_S % YEAR_HOURS
    # A season that was recorded in several years counts once.
    weights = 1 / np.bincount(year_hours)[year_hours]
    year_fraction = min(float(weights.sum()) / YEAR_HOURS, 1)
    weights /= year_fraction
    week_weights = np.bincount(weeks, weights) / np.maximum(np.bincount(weeks), 1)

    def extrapolate(
        hourly_kwh: Floats, low: float, high: float, factors: tuple[float, float]
    ) -> Interval:
        kwh = float(hourly_kwh[has_load] @ weights)
        low_change, high_change = (1 - year_fraction) * (np.array(factors) - 1) * kwh
        low_kwh = max(kwh - np.hypot(low, low_change), 0)
        return Interval(kwh, float(low_kwh), float(kwh + np.hypot(high, high_change)))

    total = extrapolate(np.maximum(home.load_kwh, 0), 0, 0, TOTAL_FACTORS)
    categories = {}
    for name, kwh in split_kwh.items():
        low, high = weekly_margins_kwh[name][:, : len(week_weights)] @ week_weights
        if name == "hvac" and high > 0:  # neither measured nor absent
            high += (1 - year_fraction) ** 2 * UNSEEN_HVAC_FRACTION * total.kwh
        factors = HVAC_FACTORS if name == "hvac" else CATEGORY_FACTORS
        interval = extrapolate(kwh, low, high, factors)
        categories[name] = interval._replace(high_kwh=min(interval.high_kwh, total.high_kwh))
    return YearlyEnergy(year_fraction, total, categories)


def widen_ev_interval(interval: Interval, probability: float, max_kwh: float) -> Interval:
    """Widen the yearly `interval` of `ev`, up to `max_kwh`, by the `probability` of owning an EV.

    The split gives nothing to a car in the weeks in which it is not recognised.
    """
    high_kwh = interval.high_kwh
    if probability > TAIL_PROBABILITY:
        deviations = NormalDist().inv_cdf(1 - TAIL_PROBABILITY / probability)
        high_kwh = max(high_kwh, min(MEDIAN_EV_KWH * exp(EV_LOG_DEVIATION * deviations), max_kwh))
    low_kwh = interval.low_kwh if probability > 1 - TAIL_PROBABILITY else 0.0
    return Interval(interval.kwh, low_kwh, high_kwh)
