"""The joint counts of every two variables, from bitsets: 64 records in each operation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Ints
from loadlens.solvers.jit import kernel
from loadlens.solvers.mining import Thresholds, convert_to_ratio
from loadlens.solvers.rule_search import count_bits

type Counts = NDArray[np.int32]


class PairCounts(NamedTuple):
    """Record counts by item. The items are the levels of each variable, variable by variable."""

    variable: Ints  # of each item
    level: Ints  # of each item
    first_items: Ints  # of each variable
    joint: Counts  # (items, items): the records that have both
    present: Counts  # (items, variables): the records that have the item and any level

    def sum_by_variable(self, values: NDArray[np.number], axis: int = 0) -> NDArray[np.float64]:
        """Sum `values` over the items of each variable along `axis`."""
        return np.add.reduceat(values, self.first_items, axis=axis, dtype=np.float64)


class PairRules(NamedTuple):
    """1-to-1 rules between the items of a `PairCounts`, with the fields of `RuleTable`."""

    condition: Ints
    consequence: Ints
    hits: Ints
    of: Ints


def count_pairs(codes: Counts, weights: Ints, level_counts: Sequence[int]) -> PairCounts:
    """Count the pairs in `codes` (rows × variables), whose rows occur `weights` times.

    Variable j has the levels 0 to `level_counts[j]` - 1, at most 127. Any other code is missing.
    """
    sizes = np.array(level_counts, np.int64)
    first_items, variable = sizes.cumsum() - sizes, np.repeat(np.arange(len(sizes)), sizes)
    columns = np.repeat(codes.clip(-1, 127).astype(np.int8), weights, axis=0).T.copy()
    bitsets = np.zeros((len(variable), columns.shape[1] // 64 + 1), np.int64)
    for level in range(sizes.max()):
        packed = np.packbits(columns[sizes > level] == level, axis=1)
        bitsets.view(np.uint8)[first_items[sizes > level] + level, : packed.shape[1]] = packed
    joint = np.empty((len(variable), len(variable)), np.int32)
    present = np.zeros((len(variable), len(sizes)), np.int32)
    _count_intersections(bitsets, variable, joint, present)
    level_by_item = np.arange(len(variable)) - first_items[variable]
    return PairCounts(variable, level_by_item, first_items, joint, present)


def find_pair_rules(pairs: PairCounts, thresholds: Thresholds) -> PairRules:
    """Return the rules that `generic_rules` finds with `max_items=2`."""
    (alpha, alpha_scale), (gamma, gamma_scale) = map(
        convert_to_ratio, (thresholds.alpha, thresholds.gamma)
    )
    totals = pairs.joint.diagonal().astype(np.int64)
    present_counts = np.add.reduceat(totals, pairs.first_items)[pairs.variable]
    is_open = totals * gamma_scale <= gamma * present_counts
    min_hits = -(-alpha * pairs.present.astype(np.int64) // alpha_scale)
    min_hits = min_hits.clip(max(thresholds.beta, 1)).clip(max=2**31 - 1).astype(np.int32)
    condition, consequence = np.nonzero(pairs.joint >= min_hits[:, pairs.variable])
    is_kept = is_open[condition] & is_open[consequence]
    is_kept &= pairs.variable[condition] != pairs.variable[consequence]
    condition, consequence = condition[is_kept], consequence[is_kept]
    hits, of = (
        pairs.joint[condition, consequence],
        pairs.present[condition, pairs.variable[consequence]],
    )
    return PairRules(condition, consequence, hits.astype(np.int64), of.astype(np.int64))


@kernel
def _count_intersections(bitsets: Ints, variable: Ints, joint: Counts, present: Counts) -> None:
    for first in range(len(bitsets)):
        for second in range(first + 1):
            count = 0
            for word in range(bitsets.shape[1]):
                count += count_bits(bitsets[first, word] & bitsets[second, word])
            joint[first, second] = joint[second, first] = count
    for first in range(len(bitsets)):
        for second in range(len(bitsets)):
            present[first, variable[second]] += joint[first, second]
