"""The normal offset and variation of a meter's residuals, estimated from the preceding days."""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.habits.expected_load import ResidualTable

HISTORY_DAYS = 56
OFFSET_DAY_COUNTS = (10, 4)  # working days, days off
MIN_DAY_COUNT = 5
DRIFT_DAYS = 14
MIN_HOURS_PER_DAY = 12
MAD_TO_STD = 1.48
# The lower limits of the standard deviations, as fractions of the mean load.
MIN_HOUR_NOISE, MIN_DAY_NOISE = 0.02, 0.015
MIN_MEAN_KWH = 1.0  # a smaller load is evaluated as if it had this mean
WEIGHT_EXPONENT = 1.5  # below 2, because the errors of successive hours are correlated


class ResidualReference(NamedTuple):
    """Statistics of normal residuals in kWh per hour. Arrays are indexed by slot."""

    offsets: Floats  # corrects the model for the current season and for accepted changes
    hour_noise: Floats  # the standard deviation of one hour
    weights: Floats  # of an hour in the mean of a day
    day_noise: float  # the standard deviation of that mean
    drift: float  # the median change of that mean in DRIFT_DAYS, faults included
    mean_kwh: float
    is_reliable: bool  # whether there were enough days to evaluate alerts


def estimate_reference(table: ResidualTable, first_day: int, end_day: int) -> ResidualReference:
    """Estimate the reference from the local days [`first_day`, `end_day`) of `table`."""
    days = select_days(table, first_day, end_day)
    residuals, is_day_off = table.residuals_by_day[days], table.is_day_off[days]
    has_values = np.sum(~np.isnan(residuals), axis=1) >= MIN_HOURS_PER_DAY
    offsets = np.array(
        [
            compute_medians(residuals[has_values & (is_day_off == day_type)][-day_count:])
            for day_type, day_count in enumerate(OFFSET_DAY_COUNTS)
        ]
    )
    offsets = np.nan_to_num(np.where(np.isnan(offsets), offsets[::-1], offsets))
    deviations = residuals - offsets[is_day_off.astype(int)]
    kwh = table.kwh_by_day[days][~np.isnan(residuals)]
    mean_kwh = max(float(np.abs(kwh).mean()) if len(kwh) else 0.0, MIN_MEAN_KWH)

    noise = np.array([compute_medians(np.abs(deviations[is_day_off == off])) for off in (0, 1)])
    noise = MAD_TO_STD * np.nan_to_num(np.where(np.isnan(noise), noise[::-1], noise))
    noise = (np.roll(noise, 1, axis=1) + 2 * noise + np.roll(noise, -1, axis=1)) / 4
    # A few days underestimate the noise of some hours, which would then dominate the weights.
    noise = np.maximum(noise, max(MIN_HOUR_NOISE * mean_kwh, float(np.median(noise)) / 2))
    weights = noise**-WEIGHT_EXPONENT

    levels = compute_daily_levels(deviations, weights, is_day_off)
    levels = levels[~np.isnan(levels)]
    # Differences between days are insensitive to a change of level.
    differences = np.abs(np.concatenate([levels[lag:] - levels[:-lag] for lag in (1, 2, 4, 7)]))
    day_noise = MAD_TO_STD * float(np.median(differences)) / np.sqrt(2) if len(differences) else 0
    return ResidualReference(
        offsets.ravel(),
        noise.ravel(),
        weights.ravel(),
        max(day_noise, MIN_DAY_NOISE * mean_kwh),
        _estimate_drift(table, weights, end_day),
        mean_kwh,
        len(levels) >= MIN_DAY_COUNT,
    )


def _estimate_drift(table: ResidualTable, weights: Floats, end_day: int) -> float:
    """Return 0 unless there are enough days that one change of level cannot affect the median."""
    days = select_days(table, table.first_day, end_day)
    residuals = table.kwh_by_day[days] - table.predicted_by_day[days]
    levels = compute_daily_levels(residuals, weights, table.is_day_off[days])
    changes = np.abs(levels[DRIFT_DAYS:] - levels[:-DRIFT_DAYS])
    changes = changes[~np.isnan(changes)]
    return float(np.median(changes)) if len(changes) > 2 * DRIFT_DAYS else 0.0


def select_days(table: ResidualTable, first_day: int, end_day: int) -> slice:
    """Return the rows of `table.residuals_by_day` for the last HISTORY_DAYS of an interval."""
    first_day = max(first_day, end_day - HISTORY_DAYS, table.first_day)
    return slice(first_day - table.first_day, max(end_day - table.first_day, 0))


def compute_daily_levels(deviations: Floats, weights: Floats, is_day_off: Bools) -> Floats:
    """Return the weighted mean of each row of the (days, 24) `deviations`.

    `weights` is indexed by slot. A day with fewer than MIN_HOURS_PER_DAY values gives NaN.
    """
    is_known = ~np.isnan(deviations)
    day_weights = weights.reshape(2, HOURS_PER_DAY)[is_day_off.astype(int)] * is_known
    totals = np.where(is_known.sum(axis=1) >= MIN_HOURS_PER_DAY, day_weights.sum(axis=1), np.nan)
    return np.asarray((np.where(is_known, deviations, 0) * day_weights).sum(axis=1) / totals)


def compute_medians(values: Floats) -> Floats:
    """Return the median of each column of `values`, ignoring NaN. It is faster than `nanmedian`."""
    if not len(values):
        return np.full(values.shape[1], np.nan)
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    columns = np.arange(values.shape[1])
    return np.asarray((ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2)
