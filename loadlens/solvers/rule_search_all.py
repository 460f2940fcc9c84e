"""The search for p-to-q rules, and the selection of the most generic or most specific ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Bools, Ints
from loadlens.solvers.item_table import NO_ITEM, Items, ItemTable, is_common
from loadlens.solvers.jit import borrow_array, kernel, subroutine
from loadlens.solvers.rule_search import (
    DEPTH,
    RULES,
    STEPS,
    ConditionTree,
    RuleBuffer,
    SearchLimits,
    SearchPath,
    add_children,
    borrow_search_state,
    exceeds_limits,
    find_child,
    visit_next_condition,
)

# The outcome of a consequence in a record is the maximum of the outcomes of its items.
HIT, MISS, UNKNOWN = range(3)


class ConsequenceStack(NamedTuple):
    """The state of the depth-first search over the consequences of one condition."""

    candidates: Ints  # the items that are frequent under the condition
    selected: Ints  # by consequence size: an index into `candidates`
    outcomes: NDArray[np.int8]  # (consequence size, rows that match the condition)
    missing_counts: Ints  # by consequence size: records in which one of its variables is missing
    max_later_missing: Ints  # by column: the highest missing count of any later column


@kernel
def search_all_rules(
    table: ItemTable,
    limits: SearchLimits,
    tree: ConditionTree,
    path: SearchPath,
    rules: RuleBuffer,
    counters: Ints,
) -> bool:
    """Write all p-to-q rules to `rules`, including those with a common consequence.

    Return False if a limit is exceeded.
    """
    table, tree, path, rules = borrow_search_state(table, tree, path, rules)
    counters = borrow_array(counters)
    item_count, width, item_counts = len(table.column), table.rows.shape[1], path.item_counts
    stack = ConsequenceStack(
        np.zeros(item_count, dtype=np.int64),
        np.zeros(limits.max_items, dtype=np.int64),
        np.zeros((limits.max_items, len(table.rows)), dtype=np.int8),
        np.zeros(limits.max_items, dtype=np.int64),
        np.zeros(width, dtype=np.int64),
    )
    while visit_next_condition(table, tree, path, counters):
        depth, candidate_count = counters[DEPTH], 0
        for item in range(item_count):
            stack.candidates[candidate_count] = item
            candidate_count += item_counts[item] >= limits.beta
        for column in range(width - 1, 0, -1):
            stack.max_later_missing[column - 1] = max(
                stack.max_later_missing[column], item_counts[item_count + column]
            )
        if not is_common(table, path.item, depth, limits.gamma):
            support = tree.support[path.node[depth]]
            _add_consequences(table, limits, path, stack, candidate_count, support, rules, counters)
        if exceeds_limits(limits, tree, rules, counters, item_count):
            return False
        if depth + 1 < limits.max_items and candidate_count > 1:
            add_children(limits, tree, path, depth, counters)
    return True


@subroutine
def _add_consequences(
    table: ItemTable,
    limits: SearchLimits,
    path: SearchPath,
    stack: ConsequenceStack,
    candidate_count: int,
    support: int,
    rules: RuleBuffer,
    counters: Ints,
) -> None:
    """Append the established rules of the deepest condition to `rules`.

    With missing values, a longer consequence can have a higher ratio, because it counts fewer
    records. A branch is therefore pruned only if it stays below α even when every record that
    further items could exclude (`excludable`) is a miss.
    """
    item_count, depth = len(table.column), counters[DEPTH]
    selected, outcomes = stack.selected, stack.outcomes
    max_size, (alpha, scale) = limits.max_items - depth, limits.alpha
    size, selected[0] = 0, -1
    while size >= 0 and counters[RULES] < len(rules.node) and counters[STEPS] <= limits.max_steps:
        selected[size] += 1
        if selected[size] == candidate_count:
            size -= 1
            continue
        item = stack.candidates[selected[size]]
        column, hits = table.column[item], path.item_counts[item]
        total = support - path.item_counts[item_count + column]
        excludable = (max_size - size - 1) * stack.max_later_missing[column]
        if hits * scale < alpha * (total - stack.missing_counts[size] - excludable):
            continue
        if max_size > 1:
            hits = total = 0
            for j in range(path.row_count[depth]):
                row = path.rows[depth, j]
                actual, weight = table.rows[row, column], table.weights[row]
                item_outcome = (
                    HIT if actual == item else UNKNOWN if actual == item_count + column else MISS
                )
                outcomes[size + 1, j] = outcome = max(outcomes[size, j], item_outcome)
                hits += weight * (outcome == HIT)
                total += weight * (outcome != UNKNOWN)
            counters[STEPS] += 2 * path.row_count[depth]
        if hits < limits.beta:
            continue
        if hits * scale >= alpha * total:
            rule = counters[RULES]
            rules.node[rule], rules.hits[rule], rules.totals[rule] = path.node[depth], hits, total
            for j in range(rules.consequence.shape[1]):
                rules.consequence[rule, j] = stack.candidates[selected[j]] if j <= size else NO_ITEM
            counters[RULES] += 1
        if alpha * (total - excludable) <= hits * scale < alpha * total:
            max_missing = _count_max_missing(table, path, stack, size, column, counters)
            excludable = (max_size - size - 1) * max_missing
        if size + 1 < max_size and hits * scale >= alpha * (total - excludable):
            size += 1
            selected[size], stack.missing_counts[size] = selected[size - 1], support - total


@subroutine
def _count_max_missing(
    table: ItemTable,
    path: SearchPath,
    stack: ConsequenceStack,
    size: int,
    column: int,
    counters: Ints,
) -> int:
    """Return the highest missing count of any later column, among the consequence's misses."""
    item_count, depth, max_count = len(table.column), counters[DEPTH], 0
    for later_column in range(column + 1, table.rows.shape[1]):
        if path.item_counts[item_count + later_column] > max_count:
            count = 0
            for j in range(path.row_count[depth]):
                row = np.uint32(path.rows[depth, j])
                is_missing = table.rows[row, later_column] == item_count + later_column
                count += table.weights[row] * (is_missing & (stack.outcomes[size + 1, j] == MISS))
            max_count = max(max_count, count)
            counters[STEPS] += path.row_count[depth]
    return max_count


@kernel
def mark_nested_rules(
    tree: ConditionTree,
    conditions: Items,
    starts: Ints,
    group_by_node: Ints,
    consequence_ids: Ints,
    has_shorter: Bools,
    has_longer: Bools,
) -> None:
    """Flag each pair of rules with the same consequence whose conditions are nested.

    Group g consists of the rules `starts[g]:starts[g + 1]`, which share `conditions[g]`.
    """
    latest_rule = np.full(len(consequence_ids), -1, dtype=np.int32)
    subsets = np.zeros(1 << conditions.shape[1], dtype=np.int64)
    for group in range(len(conditions)):
        for rule in range(starts[group], starts[group + 1]):
            latest_rule[consequence_ids[rule]] = rule
        subset_count = 1
        for item in conditions[group]:
            if item != NO_ITEM:
                for j in range(subset_count):
                    subsets[subset_count + j] = find_child(
                        tree.first_child, tree.child_bits, subsets[j], item
                    )
                subset_count *= 2
        for j in range(1, subset_count - 1):
            subset_group = group_by_node[subsets[j]]
            if subset_group < 0:
                continue
            for shorter in range(starts[subset_group], starts[subset_group + 1]):
                longer = latest_rule[consequence_ids[shorter]]
                if longer >= starts[group]:
                    has_shorter[longer] = has_longer[shorter] = True
