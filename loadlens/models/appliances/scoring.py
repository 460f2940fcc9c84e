"""Accuracy metrics: error, week accuracy and hourly overlap, per home and averaged over homes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.appliances.labels import build_ground_truth, collect_categories
from loadlens.models.appliances.nan_statistics import compute_nan_mean
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.calendar import HOURS_PER_WEEK
from loadlens.models.homes import HomeHours


@dataclass(frozen=True)
class CategoryScores:
    """The metrics of one category. The field names are keys of `evaluate --json`."""

    error: float
    hourly_overlap: float
    true_kwh: float  # per week
    predicted_kwh: float  # per week
    homes: int = 1


@dataclass(frozen=True)
class Scores:
    """The metrics of a home, or their means. The field names are keys of `evaluate --json`."""

    error: float  # half the squared error in kWh², per 168 scored hours
    week_accuracy: float
    hourly_overlap: float  # excludes `other`
    by_category: dict[str, CategoryScores] = field(default_factory=dict)
    homes: int = 1


def score_home(home: HomeHours, predicted_kwh: Mapping[str, Floats]) -> Scores:
    """Score `predicted_kwh`, by category and hour of `home`, against the home's submeters."""
    return score_weeks(collect_categories([home]), *align_weeks(home, predicted_kwh))


def align_weeks(home: HomeHours, predicted_kwh: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """Return the ground truth and `predicted_kwh` as (k, weeks, hours) arrays.

    The k categories are those that `home` measured. Other predictions are added to `other`.
    """
    weekly = build_weekly_windows(home)
    windows, categories = weekly.windows, collect_categories([home])
    truth_kwh = build_ground_truth(windows.mains_kwh, windows.measured_kwh, categories)
    aligned_kwh = np.zeros_like(truth_kwh)
    for name, kwh in predicted_kwh.items():
        index = categories.index(name if name in categories else OTHER)
        aligned_kwh[index][weekly.hour_indices] += kwh
    return truth_kwh, aligned_kwh


def score_weeks(categories: Sequence[str], truth_kwh: Floats, predicted_kwh: Floats) -> Scores:
    """Score one home's (k, weeks, hours) predictions against its `build_ground_truth`."""
    truth_kwh, predicted_kwh, is_known = mask_unknown_hours(truth_kwh, predicted_kwh)
    week_counts = is_known.sum(axis=(1, 2)) / HOURS_PER_WEEK
    errors = 0.5 * ((truth_kwh - predicted_kwh) ** 2).sum(axis=(1, 2))
    true_weekly, predicted_weekly = truth_kwh.sum(axis=2), predicted_kwh.sum(axis=2)
    true_totals, predicted_totals = true_weekly.sum(axis=1), predicted_weekly.sum(axis=1)
    overlap_kwh = np.minimum(truth_kwh, predicted_kwh).sum(axis=(1, 2))
    by_category = {
        name: CategoryScores(
            float(errors[index] / week_count),
            _divide_or_nan(2 * overlap_kwh[index], true_totals[index] + predicted_totals[index]),
            float(true_totals[index] / week_count),
            float(predicted_totals[index] / week_count),
        )
        for index, name in enumerate(categories)
        if (week_count := week_counts[index])
    }
    named_kwh = true_totals[:-1].sum() + predicted_totals[:-1].sum()
    return Scores(
        _divide_or_nan(errors.sum(), week_counts[-1]),
        _divide_or_nan(np.minimum(true_weekly, predicted_weekly).sum(), true_totals.sum()),
        _divide_or_nan(2 * overlap_kwh[:-1].sum(), named_kwh),
        by_category,
    )


def mask_unknown_hours(truth_kwh: Floats, predicted_kwh: Floats) -> tuple[Floats, Floats, Bools]:
    """Return both (k, ...) arrays with zero where the truth is unknown, and a mask of the rest.

    Hours without mains, or without any measured category, are unknown in every category. Where
    one category is unknown its prediction is added to `other`, which contains its true energy.
    """
    is_known = ~np.isnan(truth_kwh)
    is_known &= is_known[-1] & is_known[:-1].any(axis=0)
    masked_kwh = np.where(is_known, predicted_kwh, 0)
    masked_kwh[-1] += np.where(is_known[-1] & ~is_known, predicted_kwh, 0).sum(axis=0)
    return np.where(is_known, truth_kwh, 0), masked_kwh, is_known


def average_scores(scores: Sequence[Scores]) -> Scores:
    """Average per-home `scores`. Each category is averaged over the homes that measured it."""
    names = dict.fromkeys(name for home in scores for name in home.by_category)
    by_category = {}
    for name in sorted(names, key=lambda name: name == OTHER):
        category_scores = [home.by_category[name] for home in scores if name in home.by_category]
        by_category[name] = CategoryScores(
            average_non_nan(home.error for home in category_scores),
            average_non_nan(home.hourly_overlap for home in category_scores),
            average_non_nan(home.true_kwh for home in category_scores),
            average_non_nan(home.predicted_kwh for home in category_scores),
            len(category_scores),
        )
    return Scores(
        average_non_nan(home.error for home in scores),
        average_non_nan(home.week_accuracy for home in scores),
        average_non_nan(home.hourly_overlap for home in scores),
        by_category,
        len(scores),
    )


def average_non_nan(values: Iterable[float]) -> float:
    """Return the mean of the `values` that are not NaN, or NaN if there are none."""
    return float(compute_nan_mean(np.fromiter(values, np.float64)))


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else np.nan
