"""Mining of partial-value associations `condition → consequence` among the levels of records.

A rule counts the records in which none of its variables is missing. It is established when

    count ≥ α · of,   count ≥ β,   and neither side holds in more than γ of its records,

where `of` records match the condition and `count` of them also match the consequence.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from math import comb, sumprod
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from loadlens.arrays import Bools, Ints
from loadlens.errors import InputError
from loadlens.solvers.item_table import (
    NO_ITEM,
    Items,
    ItemTable,
    build_item_table,
    find_distinct_rows,
    mark_common_sides,
    pack_bit_masks,
)
from loadlens.solvers.rule_search import (
    NODES,
    RULES,
    ConditionTree,
    Ints32,
    RuleBuffer,
    SearchLimits,
    SearchPath,
    search_generic_rules,
)
from loadlens.solvers.rule_search_all import mark_nested_rules, search_all_rules

Selection = Literal["all", "generic", "specific"]

MAX_RULES = 20_000_000
MAX_TREE_BYTES = 400_000_000
MAX_STEPS = 6_000_000_000
# A search over few sets of variables is long because of its records, not because of combinatorial
# explosion. It gets another MAX_STEPS for every CELLS_PER_STEP_BUDGET cells that it must read.
MAX_SCALED_CONDITION_SETS = 13_000  # rules of up to six items over 18 variables
CELLS_PER_STEP_BUDGET = 3_000_000_000


class TooManyRulesError(InputError):
    """The search exceeded its memory or step limit. `cause` is the message without the remedy."""

    def __init__(self, max_items: int) -> None:
        self.cause = f"there are too many rules of up to {max_items} items to search"
        super().__init__(f"{self.cause}: lower max_items, raise beta, or use fewer variables")


@dataclass(frozen=True)
class Thresholds:
    """The minimum confidence `alpha`, minimum record count `beta` and maximum support `gamma`."""

    alpha: float = 0.8
    beta: int = 50
    gamma: float = 0.95

    def __post_init__(self) -> None:
        for name, value in (("alpha", self.alpha), ("gamma", self.gamma)):
            if not 0 < value <= 1:
                raise InputError(f"{name} is {value}: it must be above 0 and at most 1")
        if self.beta < 0:
            raise InputError(f"beta is {self.beta}: it must be a record count, such as 50")


@dataclass(frozen=True)
class RuleTable:
    """Rules as parallel arrays. Each side of a rule is a row of items, padded with -1."""

    condition: Items
    consequence: Items
    count: Ints32  # records that match both sides
    of: Ints32  # records that match the condition
    table: ItemTable  # item i is `table.variable[i] = table.level[i]`

    def __len__(self) -> int:
        return len(self.count)

    def take(self, index: Ints | Bools | slice) -> Self:
        """Return the rules that `index` selects."""
        return replace(
            self,
            condition=self.condition[index],
            consequence=self.consequence[index],
            count=self.count[index],
            of=self.of[index],
        )

    def pairs(self, side: Items) -> list[tuple[int, int]]:
        """Return one `side` of one rule as (variable, level) pairs, sorted by variable."""
        items = side[side != NO_ITEM]
        variables, levels = self.table.variable[items], self.table.level[items]
        return sorted(zip(variables.tolist(), levels.tolist(), strict=True))


def generic_rules(
    levels: ArrayLike,
    alpha: float = Thresholds.alpha,
    beta: int = Thresholds.beta,
    gamma: float = Thresholds.gamma,
    *,
    weights: ArrayLike | None = None,
    max_items: int | None = None,
) -> RuleTable:
    """Return the p-to-1 rules whose consequence no subset of the condition establishes.

    `levels` is an integer array of (records × variables), negative where missing. `weights` is the
    multiplicity of each record. `max_items` limits the items of both sides together. Raises
    `TooManyRulesError` if the search exceeds its memory or step limit.
    """
    thresholds = Thresholds(alpha, beta, gamma)
    table, limits = _prepare_search(levels, weights, thresholds, max_items, generic=True)
    items = np.arange(len(table.column), dtype=np.int16)
    open_items = ~_find_common_sides(table, items.reshape(-1, 1), limits)
    tree, buffer = _run_search(search_generic_rules, table, limits, open_items, 1)
    return RuleTable(_extract_conditions(tree, buffer.node), *buffer[1:], table)


def all_rules(
    levels: ArrayLike,
    thresholds: Thresholds,
    *,
    max_items: int | None = None,
    select: Selection = "all",
) -> RuleTable:
    """Return the p-to-q rules. `levels` and `max_items` are as in `generic_rules`.

    `select` keeps all rules, or only the most generic or most specific ones of each consequence.
    """
    table, limits = _prepare_search(levels, None, thresholds, max_items, generic=False)
    open_items = np.ones(len(table.column), dtype=np.bool_)
    tree, buffer = _run_search(search_all_rules, table, limits, open_items, limits.max_items - 1)
    consequence_ids, first_indices = find_distinct_rows(buffer.consequence)
    keep = ~_find_common_sides(table, buffer.consequence[first_indices], limits)[consequence_ids]
    starts = np.flatnonzero(np.diff(buffer.node, prepend=-1, append=-1))
    conditions = _extract_conditions(tree, buffer.node[starts[:-1]])
    if select != "all":
        subset_counts = 2.0 ** (conditions != NO_ITEM).sum(axis=1)
        if subset_counts @ np.diff(starts) > MAX_STEPS or subset_counts.max(initial=0) > MAX_RULES:
            raise TooManyRulesError(limits.max_items)
        group_by_node = np.full(len(tree.item), -1)
        group_by_node[buffer.node[starts[:-1]]] = np.arange(len(conditions))
        has_shorter, has_longer = np.zeros((2, len(keep)), dtype=np.bool_)
        mark_nested_rules(
            tree, conditions, starts, group_by_node, consequence_ids, has_shorter, has_longer
        )
        keep &= ~(has_shorter if select == "generic" else has_longer)
    rules = RuleTable(np.repeat(conditions, np.diff(starts), axis=0), *buffer[1:], table)
    return rules if keep.all() else rules.take(keep)


def convert_to_ratio(value: float) -> tuple[int, int]:
    """Convert 0.8 to (4, 5), so that 40 of 50 records reach the threshold exactly."""
    return Fraction(float(value)).limit_denominator(10**9).as_integer_ratio()


def _prepare_search(
    levels: ArrayLike,
    weights: ArrayLike | None,
    thresholds: Thresholds,
    max_items: int | None,
    generic: bool,
) -> tuple[ItemTable, SearchLimits]:
    if max_items is not None and max_items < 2:
        raise InputError(f"max_items is {max_items}, but a rule has at least 2 items")
    beta = max(1, int(np.ceil(min(thresholds.beta, 2**62))))
    table = build_item_table(levels, weights, beta)
    width = table.rows.shape[1]
    max_items = max(2, min(max_items or width, width))
    set_count = sum(comb(width, size) for size in range(max_items))
    max_steps = MAX_STEPS
    if set_count <= MAX_SCALED_CONDITION_SETS:
        max_steps *= 1 + set_count * table.rows.size // CELLS_PER_STEP_BUDGET
    alpha, gamma = convert_to_ratio(thresholds.alpha), convert_to_ratio(thresholds.gamma)
    return table, SearchLimits(alpha, beta, gamma, max_items, max_steps, generic)


def _find_common_sides(table: ItemTable, sides: Items, limits: SearchLimits) -> Bools:
    """Return whether each row of `sides` holds in more than γ of its records."""
    is_item, (gamma, scale) = sides != NO_ITEM, limits.gamma
    max_hits = np.where(is_item, table.totals[sides], table.record_count).min(axis=1)
    common: Bools = max_hits * scale > gamma * table.complete_record_count
    if common.any():  # usually false, which avoids loading the kernel
        mark_common_sides(table, sides, is_item.sum(axis=1), limits.gamma, common)
    return common


def _run_search(
    search: Callable[[ItemTable, SearchLimits, ConditionTree, SearchPath, RuleBuffer, Ints], bool],
    table: ItemTable,
    limits: SearchLimits,
    open_items: Bools,
    max_consequence_size: int,
) -> tuple[ConditionTree, RuleBuffer]:
    """Run `search` in buffers sized for the worst case. Untouched pages use no physical memory."""
    (row_count, width), item_count = table.rows.shape, len(table.column)
    max_items = limits.max_items
    sizes = range(max_items + 1)
    itemsets_per_set = min(row_count, table.record_count // limits.beta)
    itemset_counts = [comb(width, size) * itemsets_per_set for size in sizes]
    rules_per_itemset = [size if max_consequence_size == 1 else 2**size for size in sizes]
    node_bytes = 16 + 16 * (item_count // 64 + 1)
    max_nodes = min(sum(itemset_counts[1:max_items]), MAX_TREE_BYTES // node_bytes)
    max_rules = min(sumprod(rules_per_itemset, itemset_counts), MAX_RULES * 6 // max(6, max_items))
    headroom = 2 * item_count + 1

    tree = _initialize_tree(table, open_items, max_nodes + headroom)
    path = SearchPath(
        node=np.zeros(max_items, dtype=np.int64),
        item=np.zeros(max_items, dtype=np.int16),
        next_child=np.zeros(max_items, dtype=np.int64),
        rows=np.empty((max_items, row_count + 1), dtype=np.int32),
        row_count=np.full(max_items, row_count),
        subsets=np.zeros((max_items, max_items), dtype=np.int64),
        columns=np.zeros(width, dtype=np.uint16),
        item_counts=np.zeros_like(table.totals),
    )
    path.rows[0] = np.arange(row_count + 1)
    node, hits, totals = (np.empty(int(max_rules) + headroom, dtype=np.int32) for _ in range(3))
    consequence = np.empty((len(node), max_consequence_size), dtype=np.int16)
    buffer = RuleBuffer(node, consequence, hits, totals)
    counters = np.array([item_count + 1, 0, 0, 0])
    if not search(table, limits, tree, path, buffer, counters):
        raise TooManyRulesError(max_items)
    return (
        ConditionTree._make(array[: counters[NODES]] for array in tree),
        RuleBuffer._make(array[: counters[RULES]] for array in buffer),
    )


def _initialize_tree(table: ItemTable, open_items: Bools, capacity: int) -> ConditionTree:
    """Return a tree for `capacity` nodes that contains the root and one child per item."""
    item_count = len(table.column)
    word_count = item_count // 64 + 1
    tree = ConditionTree(
        parent=np.empty(capacity, dtype=np.int32),
        item=np.empty(capacity, dtype=np.int16),
        first_child=np.empty(capacity, dtype=np.int32),
        child_count=np.empty(capacity, dtype=np.int16),
        support=np.empty(capacity, dtype=np.int32),
        child_bits=np.empty((capacity, word_count), dtype=np.int64),
        open_bits=np.empty((capacity, word_count), dtype=np.int64),
    )
    nodes = slice(item_count + 1)
    open_bits = pack_bit_masks(open_items[None])
    tree.open_bits[1 : item_count + 1] = open_bits & ~table.column_bits[table.column]
    tree.child_bits[nodes] = 0
    tree.child_bits[0] = np.bitwise_or.reduce(table.column_bits)
    tree.support[nodes] = np.append(table.record_count, table.totals[:item_count])
    tree.item[nodes] = np.arange(NO_ITEM, item_count)
    tree.parent[nodes] = tree.child_count[nodes] = 0
    tree.first_child[nodes], tree.child_count[0] = 1, item_count
    return tree


def _extract_conditions(tree: ConditionTree, nodes: Ints32) -> Items:
    """Return the items on the path from the root to each of `nodes`, left-padded with NO_ITEM."""
    columns = [tree.item[nodes]]
    while (nodes := tree.parent[nodes]).any():
        columns.append(tree.item[nodes])
    return np.stack(columns[::-1], axis=1)
