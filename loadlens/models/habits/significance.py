"""Significance tests for the association between each condition item and a rule's consequence.

Consecutive records are strongly autocorrelated, so the tests use days as clusters and correct for
the autocorrelation between days.
"""

from math import comb, prod
from statistics import NormalDist

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.habits.counts import CountTable
from loadlens.models.habits.levels import Levels
from loadlens.models.habits.rule import Rule

FAMILYWISE_ERROR_RATE = 0.02
MIN_ERROR_REDUCTION = 0.2  # the fraction of the counterexamples that each item must remove
LOCAL_WINDOW_DAYS = (2, 7)
MIN_LOCAL_EFFECT = 0.2  # relative to the effect over the whole history
MAX_GAP_DAYS = 366  # bounds the array sizes if a timestamp is far off, such as in 1970
EPSILON = 1e-9


def assign_strata(table: CountTable, levels: Levels) -> Ints:
    """Return an index for the combination of time band and day type in each row of `table`."""
    strata = np.zeros(len(table.codes), np.int64)
    for variable, scale in enumerate(levels.scales):
        if scale.is_calendar:
            strata = strata * len(scale.labels) + table.codes[:, variable]
    return strata


class SignificanceTest:
    """Tests rules against the co-occurrence counts in `table`."""

    def __init__(self, table: CountTable, levels: Levels) -> None:
        self._scales, self._weights = levels.scales, table.weights.astype(np.float64)
        self._columns = np.ascontiguousarray(table.codes.T)
        gaps = np.diff(table.blocks, prepend=table.blocks[0])
        self._days = gaps.clip(max=MAX_GAP_DAYS).cumsum()
        self._strata = assign_strata(table, levels)
        self._load_count = sum(scale.is_energy for scale in levels.scales)

    def is_significant(self, rule: Rule, *, stratify: bool = True) -> bool:
        """Return whether each condition item is significant among the records that meet the rest.

        With `stratify`, a non-calendar item is tested within each time band and day type, so that
        a shared schedule does not count as an association.
        """
        terms = rule.condition + rule.consequence
        codes = self._columns[[term.variable for term in terms]]
        matches, is_complete = codes == [term.levels for term in terms], (codes >= 0).all(axis=0)
        for j, term in reversed(list(enumerate(rule.condition))):
            rows = np.flatnonzero(is_complete & np.delete(matches[:-1], j, axis=0).all(axis=0))
            is_calendar = self._scales[term.variable].is_calendar
            strata = self._strata[rows] if stratify and not is_calendar else 0 * rows
            shape = (int(self._days[-1]) + 1, int(strata.max()) + 1, 2, 2)
            outcomes = (2 * matches[j] + matches[-1])[rows]
            cells = (self._days[rows] * shape[1] + strata) * 4 + outcomes
            counts = np.bincount(cells, self._weights[rows], prod(shape)).reshape(shape)
            if 1 - rule.ratio > (1 - MIN_ERROR_REDUCTION) * counts[..., 0].sum() / counts.sum():
                return False
            error_rate = FAMILYWISE_ERROR_RATE / self._count_hypotheses(term.variable, rule)
            if _compute_z_score(counts, is_calendar) < -NormalDist().inv_cdf(error_rate):
                return False
        return True

    def _count_hypotheses(self, predictor: int, rule: Rule) -> int:
        """Return the size of the test family, for the Bonferroni correction.

        Associations with a high prior (with the calendar, or of a load with the weather) form
        small families of their own.
        """
        scales, condition_length = self._scales, len(rule.condition)
        predicts_load = scales[rule.consequence[0].variable].is_energy
        target_count = self._load_count if predicts_load else len(scales)
        if scales[predictor].is_calendar:
            return 3 * target_count
        if predicts_load and scales[predictor].is_weather:
            return int(target_count * len(scales) ** (condition_length - 1))
        return int(target_count * comb(len(scales) - 1, condition_length) * 3**condition_length)


def _compute_z_score(counts: Floats, is_calendar: bool) -> float:
    """Return the z-score of a positive association between a binary predictor and target.

    `counts` has the shape (days, strata, predictor, target). The result is the largest of a global
    statistic, which slow drifts weaken, and a local statistic for each of LOCAL_WINDOW_DAYS, which
    slow drifts do not affect.
    """
    days, strata, predictor, target = cells = np.nonzero(counts)
    weights = counts[cells]
    x, y = (_subtract_group_means(values, weights, strata) for values in (predictor, target))
    covariance, x_variance = float(weights @ (x * y)), float(weights @ (x * x))
    if covariance <= EPSILON:
        return 0.0
    z_score = covariance / np.sqrt(_compute_null_variance(x, y, weights, days, is_calendar))
    for window_days in LOCAL_WINDOW_DAYS:
        windows = days // window_days
        groups = windows * counts.shape[1] + strata
        x, y = (_subtract_group_means(values, weights, groups) for values in (predictor, target))
        scores = np.bincount(windows, weights * x * y)
        min_effect = EPSILON + MIN_LOCAL_EFFECT * covariance * (weights @ (x * x))
        if scores.sum() * x_variance > min_effect:
            z_score = max(z_score, scores.sum() / np.sqrt(scores @ scores))
    return float(z_score)


def _subtract_group_means(values: Ints, weights: Floats, groups: Ints) -> Floats:
    means = np.bincount(groups, weights * values) / np.maximum(np.bincount(groups, weights), 1)
    centred: Floats = values - means[groups]
    return centred


def _compute_null_variance(
    x: Floats, y: Floats, weights: Floats, days: Ints, is_calendar: bool
) -> float:
    """Return the variance of Σ x·y under independence, between days plus within days."""
    day_sizes = np.bincount(days, weights)
    day_count = int(np.count_nonzero(day_sizes))
    daily_x, daily_y = (np.bincount(days, weights * v) / np.sqrt(day_sizes.clip(1)) for v in (x, y))
    between = daily_x * daily_y
    variance = (daily_x @ daily_x) * (daily_y @ daily_y) / max(day_count - 1, 1)
    if not is_calendar:  # a single day can dominate the statistic of a rare predictor
        variance = max(variance, between @ between)
    variance *= _compute_variance_inflation(daily_x, daily_y)

    within = np.bincount(days, weights * x * y) - between
    residuals = within - day_sizes * within.sum() / day_sizes.sum()
    # The second term is a small-sample correction.
    variance += residuals @ residuals + 2 * (within @ within) / day_count
    iid_variance = (weights @ (x * x)) * (weights @ (y * y)) / weights.sum()
    return float(max(variance, iid_variance))


def _compute_variance_inflation(daily_x: Floats, daily_y: Floats) -> float:
    """Return Bartlett's factor 1 + 2 Σ ρx(k) ρy(k), summed while both terms are positive."""
    series = np.stack([daily_x, daily_y])
    power = np.abs(np.fft.rfft(series, 2 << len(daily_x).bit_length())) ** 2
    autocovariances = np.fft.irfft(power)[:, : len(daily_x)]
    autocorrelations = autocovariances[:, 1:] / (autocovariances[:, :1] + EPSILON)
    is_included = np.logical_and.accumulate((autocorrelations > EPSILON).all(axis=0))
    return float(1 + 2 * autocorrelations.prod(axis=0)[is_included].sum())
