"""Learning of level edges by clustering, and of time bands by segmentation."""

from collections.abc import Sequence
from math import ceil, log10

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.solvers.segmentation import cluster_sorted_values, segment_circle

MAX_MAGNITUDE = 1e30
DEFAULT_LEVEL_COUNT = 3
MAX_LEVELS = 5
WINSORIZED_FRACTION = 0.005  # of each tail, so that a few outliers do not form a level
MIN_CLUSTER_FRACTION, MIN_BINARY_CLUSTER_FRACTION = 0.02, 0.1
MAX_GAP_DENSITY = 0.3  # relative to the density at the adjacent cluster means
MAX_BANDS = 5
MIN_BAND_MINUTES = 60
MINUTES_PER_DAY = 1440


def learn_edges(values: Floats) -> tuple[float, ...]:
    """Return ascending level edges: round numbers in the gaps between clusters of finite `values`.

    The number of clusters is the largest that low-density gaps separate, or DEFAULT_LEVEL_COUNT
    if there are no such gaps.
    """
    # Single precision removes the rounding noise of register differences.
    values = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float32).astype(np.float64)
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > MAX_LEVELS:
        low = np.quantile(values, WINSORIZED_FRACTION, method="lower")
        high = np.quantile(values, 1 - WINSORIZED_FRACTION, method="higher")
        distinct, counts = np.unique(np.clip(values, low, high), return_counts=True)
    weights = counts.astype(np.float64)
    needs_clustering = len(distinct) > MAX_LEVELS
    cuts = _find_cuts(distinct, weights) if needs_clustering else np.arange(1, len(distinct))
    means = _compute_cluster_means(distinct, weights, cuts)
    edges = []
    for j, cut in enumerate(cuts):
        gap = distinct[cut] - distinct[cut - 1]
        midpoint = distinct[cut - 1] + gap / 2
        tolerance = max(gap / 4, 0.08 * min(midpoint - means[j], means[j + 1] - midpoint))
        edges.append(_round_within_tolerance(float(midpoint), float(tolerance)))
    return tuple(sorted(set(edges)))


def _find_cuts(distinct: Floats, weights: Floats) -> Ints:
    """Return the indices into `distinct` at which the second and later clusters start."""
    scaled = distinct / np.abs(distinct).max()
    if distinct[0] >= 0 and _compute_skewness(scaled, weights) > 1:
        scaled = np.sqrt(scaled)  # otherwise a long upper tail leaves most values in one level
    partitions = cluster_sorted_values(scaled, weights, MAX_LEVELS)
    separated = (cuts for cuts in partitions[:0:-1] if _is_well_separated(scaled, weights, cuts))
    return next(separated, partitions[DEFAULT_LEVEL_COUNT - 1])


def _compute_cluster_means(values: Floats, weights: Floats, cuts: Ints) -> Floats:
    starts = np.append(0, cuts)
    return np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)


def _is_well_separated(values: Floats, weights: Floats, cuts: Ints) -> bool:
    """Return whether each cluster has the minimum size and each cut lies at a low density."""
    min_fraction = np.add.reduceat(weights, np.append(0, cuts)).min() / weights.sum()
    if min_fraction < (MIN_BINARY_CLUSTER_FRACTION if len(cuts) == 1 else MIN_CLUSTER_FRACTION):
        return False
    means = _compute_cluster_means(values, weights, cuts)
    # Quantization leaves gaps everywhere, so the window must exceed the meter's resolution.
    radius = np.maximum(np.diff(means) / 8, 0.6 * np.median(np.diff(values)))
    centres = np.stack([means[:-1], (values[cuts - 1] + values[cuts]) / 2, means[1:]])
    bounds = np.searchsorted(values, [centres - radius, centres + radius])
    lower, at_cut, upper = np.diff(np.append(0, weights.cumsum())[bounds], axis=0)[0]
    return bool((at_cut < MAX_GAP_DENSITY * np.minimum(lower, upper)).all())


def _compute_skewness(values: Floats, weights: Floats) -> float:
    centred = values - np.average(values, weights=weights)
    variance, third_moment = (np.average(centred**power, weights=weights) for power in (2, 3))
    return float(third_moment / variance**1.5)


def _round_within_tolerance(value: float, tolerance: float) -> float:
    """Round `value` to the fewest digits that keep it within `tolerance`."""
    digits = -ceil(log10(abs(value) + tolerance))
    while abs(round(value, digits) - value) > tolerance:
        digits += 1
    return round(value, digits) + 0.0


def learn_band_starts_min(
    minutes: Ints, day_types: Ints, columns: Sequence[tuple[Ints, float]]
) -> tuple[int, ...]:
    """Return the starts of the time bands that best predict the levels, in minutes after midnight.

    The result has the fewest bands that reach 90% of the information gain of MAX_BANDS. `minutes`
    is each record's local minute of the day and `day_types` its day type (0 or 1). `columns` has a
    pair per variable: the records' levels, negative where missing, and the variable's weight.
    """
    quarters, slots = np.unique(minutes // 15, return_inverse=True)
    slot_count = len(quarters)
    starts = np.arange(slot_count)[:, None]
    ends = starts + np.arange(slot_count + 1)
    costs = np.zeros(ends.shape)  # negative log-likelihood by first slot and length
    for levels, weight in columns:
        level_count = int(levels.max()) + 1
        cells = ((slots * 2 + day_types) * level_count + levels)[levels >= 0]
        cell_count = slot_count * 2 * level_count
        counts = np.bincount(cells, minlength=cell_count).reshape(slot_count, 2, level_count)
        cumulative = np.concatenate([counts[:1] * 0, counts, counts]).cumsum(axis=0)
        band_counts = cumulative[ends] - cumulative[starts]
        band_totals = band_counts.sum(axis=-1, keepdims=True)
        probabilities = np.maximum(band_counts, 1) / np.maximum(band_totals, 1)
        costs -= weight * (band_counts * np.log(probabilities)).sum(axis=(2, 3))
    starts_min = np.concatenate([quarters * 15, quarters * 15 + MINUTES_PER_DAY])
    costs[starts_min[ends] - starts_min[starts] < MIN_BAND_MINUTES] = np.inf
    solutions = [(cost, cuts) for cost, cuts in segment_circle(costs, MAX_BANDS) if cost < np.inf]
    max_cost, (min_cost, finest_cuts) = solutions[0][0], solutions[-1]
    max_loss = 0.1 * (max_cost - min_cost)
    sufficient = (cuts for cost, cuts in solutions[1:] if cost - min_cost <= max_loss)
    return tuple(int(starts_min[cut]) for cut in next(sufficient, finest_cuts))
