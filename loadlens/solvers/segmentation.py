"""Optimal one-dimensional k-means and circular segmentation, by dynamic programming."""

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.solvers.jit import kernel


def cluster_sorted_values(values: Floats, weights: Floats, max_clusters: int) -> list[Ints]:
    """Partition ascending `values` into 1 to `max_clusters` clusters of minimum weighted variance.

    Element k of the result holds the start index of each of the k clusters after the first.
    """
    max_clusters = min(max_clusters, len(values))
    centred = values - np.average(values, weights=weights)
    masses, sums = (np.concatenate([[0.0], np.cumsum(x)]) for x in (weights, weights * centred))
    # Minimising the squared error is equivalent to maximising Σ sum² / mass over the clusters.
    scores = np.full((max_clusters, len(masses)), -np.inf)
    scores[0, 1:] = sums[1:] ** 2 / masses[1:]
    starts = np.zeros((max_clusters, len(masses)), dtype=np.int64)
    for k in range(1, max_clusters):
        _add_cluster(masses, sums, scores[k - 1], scores[k], starts[k], k)
    partitions = []
    for k in range(max_clusters):
        cuts = [len(values)]
        for j in range(k, 0, -1):
            cuts.append(int(starts[j, cuts[-1]]))
        partitions.append(np.array(cuts[:0:-1], dtype=np.int64))
    return partitions


@kernel
def _add_cluster(
    masses: Floats, sums: Floats, previous_scores: Floats, scores: Floats, starts: Ints, first: int
) -> None:
    """Compute `scores` and the last cluster's `starts` for every prefix, with one more cluster.

    The optimal start is monotonic in the end index, so divide and conquer bounds each search.
    """
    last, stride = len(masses) - 1, 1
    while 2 * stride <= last - first:
        stride *= 2
    while stride:
        for end in range(first + stride, last + 1, 2 * stride):
            low = starts[end - stride] if end - stride > first else first
            high = starts[end + stride] if end + stride <= last else last
            starts[end] = low
            for start in range(low, min(high + 1, end)):
                cluster_score = (sums[end] - sums[start]) ** 2 / (masses[end] - masses[start])
                score = previous_scores[start] + cluster_score
                if score > scores[end]:
                    scores[end], starts[end] = score, start
        stride //= 2


def segment_circle(cost: Floats, max_segments: int) -> list[tuple[float, list[int]]]:
    """Partition a circle of slots into 1 to `max_segments` arcs of minimum total cost.

    `cost[s, n]` is the cost of the arc of n slots that starts at slot s, for n up to the slot
    count. Each element of the result is the total cost and the ascending start slots of the arcs.
    """
    slot_count = len(cost)
    offsets = np.arange(slot_count + 1)
    lengths = offsets - offsets[:, None]
    partitions: list[tuple[float, list[int]]] = []
    for origin in range(slot_count):
        # arc_costs[i, j] is the cost of the arc from slot origin + i to slot origin + j.
        start_slots = (origin + offsets[:, None]) % slot_count
        arc_costs = np.where(lengths > 0, cost[start_slots, lengths], np.inf)
        best_costs = arc_costs[0]
        backpointers: list[Ints] = []
        for k in range(min(max_segments, slot_count)):
            if origin == 0 or best_costs[-1] < partitions[k][0]:
                cuts = [slot_count]
                for previous_cuts in reversed(backpointers):
                    cuts.append(int(previous_cuts[cuts[-1]]))
                starts = sorted((origin + cut) % slot_count for cut in cuts)
                partitions[k : k + 1] = [(float(best_costs[-1]), starts)]
            totals = best_costs[:, None] + arc_costs
            backpointers.append(totals.argmin(axis=0))
            best_costs = totals.min(axis=0)
    return partitions
