"""The baseline's temperature features: piecewise linear terms of two causal moving averages."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.baseline.load import HourlyLoad
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.readings import DAY_S, HOUR_S

LAG_HOURS = 72
TIME_CONSTANTS_H = (2, 48)  # of the air, and of the building's mass
KNOT_QUANTILES = (0.1, 0.35, 0.65, 0.9)
MAX_EXTRAPOLATION_C = 8.0  # the response is constant farther from the fitted range
NORMAL_WEIGHT = 0.01  # of the seasonal normal in a missing hour, relative to a measurement
MIN_MEASURED_FRACTION = 0.25
YEAR_DAYS = 365.25
DAYS_OF_YEAR = 366


class LaggedTemperatures(NamedTuple):
    """The moving averages at each hour of a load."""

    celsius: Floats  # time constants × hours
    missing_fractions: Floats  # by hour: the weight of the seasonal normal in the first average


@dataclass(frozen=True)
class Climate:
    """The normal temperatures of the fitted period, which replace missing measurements."""

    daily_c: Floats  # by day of the year
    hourly_offsets_c: Floats  # by hour of the day

    def compute_lagged_temperatures(self, load: HourlyLoad) -> LaggedTemperatures:
        """Return the averages of each hour of `load`, from that hour and the `LAG_HOURS` before."""
        first_s = load.start_s[0] - (LAG_HOURS - 1) * HOUR_S
        indices = (load.start_s - first_s) // HOUR_S
        all_indices = np.arange(indices[-1] + 1)
        offsets_s = load.offset_s[np.searchsorted(indices, all_indices)]
        local_s = first_s + all_indices * HOUR_S + offsets_s
        normal_c = self.daily_c[_get_days_of_year(local_s)]
        normal_c += self.hourly_offsets_c[local_s % DAY_S // HOUR_S]
        anomaly_c = np.full(len(all_indices), np.nan)
        if load.temperature_c is not None:
            anomaly_c[indices] = load.temperature_c - normal_c[indices]
        is_measured = np.isfinite(anomaly_c)
        series = np.where(is_measured, anomaly_c, 0), normal_c, is_measured.astype(np.float64)
        averages, missing_fractions = [], []
        for time_constant_h in TIME_CONSTANTS_H:
            weights = np.exp(-np.arange(LAG_HOURS) / time_constant_h)
            anomaly, normal, measured = (
                np.convolve(values, weights / weights.sum())[indices] for values in series
            )
            total_weight = measured + NORMAL_WEIGHT * (1 - measured)
            averages.append(normal + anomaly / total_weight)
            missing_fractions.append(np.maximum(1 - measured / total_weight, 0))
        return LaggedTemperatures(np.array(averages), missing_fractions[0])


@dataclass(frozen=True)
class TemperatureTerms:
    """The definition of the temperature features."""

    climate: Climate
    knots_c: Floats  # time constants × knots
    ranges_c: Floats  # time constants × 2: all but the most extreme of the fitted hours

    def compute_extrapolation_c(self, lagged_c: Floats) -> Floats:
        """Return the distance of each hour's first average from the fitted range, in K."""
        distances_c: Floats = np.abs(lagged_c[0] - np.clip(lagged_c[0], *self.ranges_c[0]))
        return distances_c

    def build_features(self, lagged_c: Floats, hours: Ints, occupancy: Floats) -> Floats:
        """Return the features (hours × features).

        `lagged_c` is `LaggedTemperatures.celsius`, `hours` the hour of the day, and `occupancy`
        the usual load of that hour of the week, from 0 to 1.
        """
        air, mass = map(_build_hinges, lagged_c, self.knots_c, self.ranges_c, strict=True)
        angles = hours * (2 * np.pi / HOURS_PER_DAY)
        contrast = occupancy - 0.35
        air_factors = 1, 2 * contrast, np.cos(angles) / 2, np.sin(angles) / 2
        return np.vstack([*(air * factor for factor in air_factors), mass, mass * contrast]).T


def fit_temperature_terms(load: HourlyLoad, is_fitted: Bools) -> TemperatureTerms | None:
    """Fit the terms to the hours `is_fitted` of `load`. None if too few have a temperature."""
    if load.temperature_c is None:
        return None
    is_measured = is_fitted & np.isfinite(load.temperature_c)
    if is_measured.sum() < MIN_MEASURED_FRACTION * is_fitted.sum():
        return None
    celsius, local_s = load.temperature_c[is_measured], load.local_s[is_measured]
    days, hours = _get_days_of_year(local_s), local_s % DAY_S // HOUR_S
    weights = np.exp(-np.abs(np.arange(DAYS_OF_YEAR) - DAYS_OF_YEAR // 2) / 12)
    sums, counts = (
        np.convolve(np.tile(np.bincount(days, values, DAYS_OF_YEAR), 3), weights, "same")[
            DAYS_OF_YEAR:-DAYS_OF_YEAR
        ]
        for values in (celsius, np.ones(len(celsius)))
    )
    daily_c = sums / counts
    hour_counts = np.maximum(np.bincount(hours, minlength=HOURS_PER_DAY), 1)
    offsets_c = np.bincount(hours, celsius - daily_c[days], HOURS_PER_DAY) / hour_counts
    climate = Climate(daily_c, offsets_c)
    lagged_c = climate.compute_lagged_temperatures(load).celsius[:, is_fitted]
    quantiles_c = np.quantile(lagged_c, [0.02, *KNOT_QUANTILES, 0.98], axis=1).T
    return TemperatureTerms(climate, quantiles_c[:, 1:-1], quantiles_c[:, [0, -1]])


def _get_days_of_year(local_s: Ints) -> Ints:
    return (local_s // DAY_S % YEAR_DAYS).astype(np.int64)


def _build_hinges(celsius: Floats, knots_c: Floats, range_c: Floats) -> Floats:
    """Return a linear term and one hinge per knot (terms × hours), in units of 10 K."""
    celsius = np.clip(celsius, range_c[0] - MAX_EXTRAPOLATION_C, range_c[1] + MAX_EXTRAPOLATION_C)
    directions = np.where(np.arange(len(knots_c)) < len(knots_c) // 2, -1, 1)
    hinges = np.maximum(directions[:, None] * (celsius - knots_c[:, None]), 0)
    terms: Floats = np.vstack([celsius - knots_c.mean(), hinges])
    return terms / 10
