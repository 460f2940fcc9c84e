"""Detection of redundant variables, such as CO₂ emissions computed from an energy reading."""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.habits.levels import Levels
from loadlens.solvers.pair_counts import PairCounts

MIN_SIMILARITY = 0.77
MAX_LEVELS = 32


class RedundantPair(NamedTuple):
    """The indices of two variables that carry nearly the same information."""

    primary: int
    redundant: int
    similarity: float  # 1 if each determines the other


def find_redundant_pairs(pairs: PairCounts, levels: Levels) -> list[RedundantPair]:
    """Return a pair for each redundant variable among those of `levels`, which `pairs` counts.

    The primary variable of a pair is the load or, failing that, the one with the shorter name.
    """
    scales = levels.scales
    variables = [
        index
        for index, scale in enumerate(scales)
        if not scale.is_calendar and len(scale.labels) <= MAX_LEVELS
    ]
    variables.sort(key=lambda j: (not scales[j].is_energy, len(scales[j].name), scales[j].name))
    overlaps = pairs.sum_by_variable(pairs.present)
    similarities = _compute_signed_r_squared(pairs, overlaps)
    for variable in (j for j in variables if scales[j].kind != "number"):
        similarities[variable] = _compute_normalized_mutual_information(pairs, overlaps, variable)
        similarities[:, variable] = similarities[variable]
    # A variable that is missing too often cannot replace another.
    similarities[overlaps <= MIN_SIMILARITY * overlaps.diagonal()] = 0
    remaining, result = np.array(variables, np.int64), []
    while len(remaining):
        first, others = int(remaining[0]), remaining[1:]
        # A negative correlation with a load is worth reporting, so it is not redundancy.
        values = similarities[first, others]
        values = values if scales[first].is_energy else np.abs(values)
        is_redundant = values > MIN_SIMILARITY
        for second, value in zip(others[is_redundant], values[is_redundant], strict=True):
            result.append(RedundantPair(first, int(second), float(value)))
        remaining = others[~is_redundant]
    return result


def _compute_signed_r_squared(pairs: PairCounts, overlaps: Floats) -> Floats:
    """Return the squared correlation of every two variables' levels, with its sign.

    `overlaps` has the number of records in which both are present, which are the ones used.
    """
    levels = pairs.level[:, None].astype(np.int32)
    sums = pairs.sum_by_variable(pairs.present * levels)
    variances = overlaps * pairs.sum_by_variable(pairs.present * levels**2.0) - sums**2
    products = pairs.sum_by_variable(pairs.sum_by_variable(pairs.joint * levels.T, axis=1) * levels)
    covariances = overlaps * products - sums * sums.T
    r_squared: Floats = covariances * np.abs(covariances) / (variances * variances.T).clip(1e-9)
    return r_squared


def _compute_normalized_mutual_information(
    pairs: PairCounts, overlaps: Floats, variable: int
) -> Floats:
    """Return the mutual information of `variable` with each one, over the larger entropy."""
    items, totals = pairs.variable == variable, overlaps[variable].clip(1)
    item_totals = totals[pairs.variable]
    joint = pairs.sum_by_variable(_compute_entropy_terms(pairs.joint[items] / item_totals).sum(0))
    own = _compute_entropy_terms(pairs.present[items] / totals).sum(axis=0)
    other = pairs.sum_by_variable(_compute_entropy_terms(pairs.present[:, variable] / item_totals))
    information: Floats = (own + other - joint) / np.maximum(own, other).clip(1e-6)
    return information.round(9)


def _compute_entropy_terms(probabilities: Floats) -> Floats:
    terms: Floats = -probabilities * np.log(probabilities.clip(1e-300))
    return terms
