"""The standard baseline for building loads: time of week, and piecewise linear in temperature."""

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.buildings import Records
from loadlens.models.calendar import HOURS_PER_WEEK, get_hour_of_week
from loadlens.models.habits.range_baseline import KWH_PER_RECORD

RECORDS_PER_WEEK = 4 * HOURS_PER_WEEK
TRAINING_RECORDS, MIN_TRAINING_RECORDS = 6 * RECORDS_PER_WEEK, 2 * RECORDS_PER_WEEK
KNOT_QUANTILES = (0.25, 0.5, 0.75)
OPEN_RECORDS, CLOSE_RECORDS = 8, 4


def fit_baselines(records: Records, outdoor: str | None) -> dict[str, Floats]:
    """Return each meter's mean and standard deviation, shape (2, records), refitted weekly."""
    hours = get_hour_of_week(records.start_s + records.offset_s)
    weather = records.columns[outdoor] if outdoor else np.zeros(len(records))
    fits = {}
    for name, load in records.columns.items():
        if records.units.get(name) in KWH_PER_RECORD:
            fits[name] = np.full((2, len(records)), np.nan)
            for start in range(MIN_TRAINING_RECORDS, len(records), RECORDS_PER_WEEK):
                rows = slice(max(start - TRAINING_RECORDS, 0), start + RECORDS_PER_WEEK)
                week = _predict_week(load[rows], weather[rows], hours[rows], start - rows.start)
                fits[name][:, start : start + RECORDS_PER_WEEK] = week
    return fits


def _predict_week(load: Floats, weather: Floats, hours: Ints, training_count: int) -> Floats:
    """Predict the rows after `training_count`, fitting occupied and unoccupied hours separately."""
    is_training = ~np.isnan(load + weather) & (np.arange(len(load)) < training_count)
    result = np.full((2, len(load)), np.nan)
    if is_training.sum() < RECORDS_PER_WEEK:
        return result[:, training_count:]
    knots = np.quantile(weather[is_training], KNOT_QUANTILES)
    table = np.column_stack([load, weather, np.maximum(weather[:, None] - knots, 0)])
    counts = np.bincount(hours[is_training], minlength=HOURS_PER_WEEK)
    sums = [
        np.bincount(hours[is_training], column[is_training], HOURS_PER_WEEK) for column in table.T
    ]
    means = (np.array(sums) / np.where(counts, counts, np.nan)).T[hours]
    residuals = table - means
    occupied = means[:, 0] > np.nanmean(means[:, 0])
    for mode in (occupied, ~occupied):
        if (fit := is_training & mode).any():
            slopes = np.linalg.lstsq(residuals[fit, 1:], residuals[fit, 0])[0]
            result[0, mode] = means[mode, 0] + residuals[mode, 1:] @ slopes
            result[1, mode] = (load - result[0])[fit].std() + 1e-9
    return result[:, training_count:]


def find_alert_intervals(z_scores: Floats, threshold: float) -> list[tuple[int, int]]:
    """Return the rows at which alerts open and close.

    An alert opens after OPEN_RECORDS above `threshold`, and closes after CLOSE_RECORDS below it.
    """
    is_outlier = np.abs(z_scores) > threshold
    opening = np.flatnonzero(np.convolve(is_outlier, np.ones(OPEN_RECORDS)) == OPEN_RECORDS)
    closing = np.flatnonzero(np.convolve(~is_outlier, np.ones(CLOSE_RECORDS)) == CLOSE_RECORDS)
    ends = np.append(closing, len(z_scores) - 1)[np.searchsorted(closing, opening)]
    ends, first_indices = np.unique(ends, return_index=True)
    return list(zip(opening[first_indices].tolist(), ends.tolist(), strict=True))
