"""Prediction intervals of `sc+net`, from its weekly residuals on held-out homes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.labels import build_ground_truth
from loadlens.models.appliances.neural.estimator import NeuralEstimator
from loadlens.models.appliances.scoring import mask_unknown_hours
from loadlens.models.appliances.windows import Windows

INTERVAL_QUANTILES = (0.1, 0.9)
POOLED_WEIGHT = 1.0  # relative to the weight of one home


def compute_weekly_residuals(estimator: NeuralEstimator, windows: Windows) -> Floats:
    """Return (k, m) of √(true share) − √(estimated share), NaN where a category is unknown.

    The submeters of `windows` are the ground truth, and are hidden from `estimator`.
    """
    mains_kwh = np.maximum(windows.mains_kwh, 0)
    shares = estimator.estimate_categories(replace(windows, measured_kwh={}), (), latest=False)
    truth_kwh, predicted_kwh, is_known = mask_unknown_hours(
        build_ground_truth(windows.mains_kwh, windows.measured_kwh, estimator.categories),
        shares * mains_kwh,
    )
    total_kwh = np.where(is_known, mains_kwh, 0).sum(axis=2)
    differences = np.sqrt(truth_kwh.sum(axis=2)) - np.sqrt(predicted_kwh.sum(axis=2))
    residuals: Floats = differences / np.sqrt(np.where(total_kwh > 0, total_kwh, np.nan))
    return residuals


def compute_residual_quantiles(home_residuals: Sequence[Floats]) -> Floats:
    """Return the (2, k) 10% and 90% quantiles of per-home (k, weeks) residuals.

    Homes have equal weight. The pooled residuals of all categories count as one more home, which
    regularises rarely measured categories. Without any residual the quantiles are -1 and 1.
    """
    residuals = np.hstack(home_residuals)
    weights = np.hstack([_compute_uniform_weights(home) for home in home_residuals])
    if not weights.any():
        return np.outer([-1.0, 1.0], np.ones(len(residuals)))
    is_known = weights > 0
    quantiles = []
    for index in range(len(residuals)):
        category_weights = weights * (POOLED_WEIGHT / weights.sum())
        category_weights[index] += weights[index]
        quantiles.append(
            np.quantile(
                residuals[is_known],
                INTERVAL_QUANTILES,
                weights=category_weights[is_known],
                method="inverted_cdf",
            )
        )
    return np.transpose(quantiles)


def _compute_uniform_weights(residuals: Floats) -> Floats:
    """Return weights that sum to one over the non-NaN values of each row."""
    is_known = ~np.isnan(residuals)
    weights: Floats = is_known / np.maximum(is_known.sum(axis=1, keepdims=True), 1)
    return weights
