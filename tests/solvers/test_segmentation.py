from itertools import combinations, pairwise

import numpy as np
import pytest

from loadlens.solvers.segmentation import cluster_sorted_values, segment_circle


@pytest.mark.parametrize("seed", range(20))
def test_clusters_minimize_the_squared_error(seed):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.lognormal(size=rng.integers(1, 12)))
    weights = rng.integers(1, 20, len(values)).astype(float)

    def compute_error(cuts):
        parts = zip(np.split(values, cuts), np.split(weights, cuts), strict=True)
        return sum(w @ (v - np.average(v, weights=w)) ** 2 for v, w in parts)

    partitions = cluster_sorted_values(values, weights, 4)
    assert len(partitions) == min(4, len(values))
    for k, cuts in enumerate(partitions):
        assert tuple(cuts) == min(combinations(range(1, len(values)), k), key=compute_error)


@pytest.mark.parametrize("seed", range(10))
def test_arcs_minimize_the_total_cost(seed):
    slot_count = 8
    cost = np.random.default_rng(seed).random((slot_count, slot_count + 1))

    def compute_total_cost(cuts):
        return sum(cost[a, b - a] for a, b in pairwise([*cuts, cuts[0] + slot_count]))

    for k, (actual, cuts) in enumerate(segment_circle(cost, 4), start=1):
        expected = min(combinations(range(slot_count), k), key=compute_total_cost)
        assert (actual, tuple(cuts)) == (pytest.approx(compute_total_cost(expected)), expected)
