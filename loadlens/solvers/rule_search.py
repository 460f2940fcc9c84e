"""Depth-first search over rule conditions.

Conditions form a tree. A child adds an item from an earlier column than any item of its parent, and
children are visited in ascending order, so every subset of a condition is visited before it. Each
node has a bit mask of its *open* items: those that can still be the consequence of a longer
condition. A child's mask starts as the intersection of its subsets' masks, and the child is pruned
if that is empty. An item is closed when its count falls below β and, in the search for generic
rules, as soon as its rule is established.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Ints
from loadlens.solvers.item_table import Items, ItemTable, is_common
from loadlens.solvers.jit import borrow_array, kernel, subroutine

type Ints32 = NDArray[np.int32]

NODES, RULES, STEPS, DEPTH = range(4)  # indices into `counters`


class SearchLimits(NamedTuple):
    """The thresholds and resource limits of a search."""

    alpha: tuple[int, int]  # numerator, denominator
    beta: int
    gamma: tuple[int, int]
    max_items: int
    max_steps: int
    generic: bool


class ConditionTree(NamedTuple):
    """Arrays indexed by node. Node 0 is the empty condition; siblings are adjacent, by item."""

    parent: Ints32
    item: Items
    first_child: Ints32
    child_count: Items
    support: Ints32  # the number of records that match the condition
    child_bits: Ints  # (nodes, 64-bit words): the items of the children
    open_bits: Ints  # (nodes, 64-bit words): the open items


class RuleBuffer(NamedTuple):
    """The output of a search. The rules of one condition are adjacent."""

    node: Ints32
    consequence: Items  # (rules, maximum consequence size), padded with NO_ITEM
    hits: Ints32  # records that match the condition and the consequence
    totals: Ints32  # records that match the condition and have the consequence's variables


class SearchPath(NamedTuple):
    """The stack of the search. All arrays but the last two are indexed by depth."""

    node: Ints
    item: Items
    next_child: Ints
    rows: Ints32  # (depth, rows): the indices of the rows that match the condition
    row_count: Ints
    subsets: Ints  # (depth, depth): the nodes that omit one item of the condition
    columns: NDArray[np.uint16]  # the columns that are counted for the deepest condition
    item_counts: Ints  # the record count of each item in those columns, under that condition


@subroutine
def borrow_search_state(
    table: ItemTable, tree: ConditionTree, path: SearchPath, rules: RuleBuffer
) -> tuple[ItemTable, ConditionTree, SearchPath, RuleBuffer]:
    """Apply `borrow_array` to every array. Reference counting would take a third of the search."""
    return (
        ItemTable(
            borrow_array(table.rows),
            borrow_array(table.weights),
            borrow_array(table.column),
            borrow_array(table.variable),
            borrow_array(table.level),
            borrow_array(table.column_bits),
            borrow_array(table.totals),
            table.record_count,
            table.complete_record_count,
        ),
        ConditionTree(
            borrow_array(tree.parent),
            borrow_array(tree.item),
            borrow_array(tree.first_child),
            borrow_array(tree.child_count),
            borrow_array(tree.support),
            borrow_array(tree.child_bits),
            borrow_array(tree.open_bits),
        ),
        SearchPath(
            borrow_array(path.node),
            borrow_array(path.item),
            borrow_array(path.next_child),
            borrow_array(path.rows),
            borrow_array(path.row_count),
            borrow_array(path.subsets),
            borrow_array(path.columns),
            borrow_array(path.item_counts),
        ),
        RuleBuffer(
            borrow_array(rules.node),
            borrow_array(rules.consequence),
            borrow_array(rules.hits),
            borrow_array(rules.totals),
        ),
    )


@kernel
def search_generic_rules(
    table: ItemTable,
    limits: SearchLimits,
    tree: ConditionTree,
    path: SearchPath,
    rules: RuleBuffer,
    counters: Ints,
) -> bool:
    """Write the most generic p-to-1 rules to `rules`. Return False if a limit is exceeded."""
    table, tree, path, rules = borrow_search_state(table, tree, path, rules)
    counters = borrow_array(counters)
    item_count, item_counts = len(table.column), path.item_counts
    while visit_next_condition(table, tree, path, counters):
        depth = counters[DEPTH]
        if exceeds_limits(limits, tree, rules, counters, item_count):
            return False
        node, any_open = path.node[depth], False
        common = -1  # whether the condition is common: computed on first use
        for word in range(tree.open_bits.shape[1]):
            pending = tree.open_bits[node, word]
            while pending:
                bit = pending & -pending
                pending ^= bit
                item = 64 * word + count_bits(bit - 1)
                hits = item_counts[item]
                total = tree.support[node] - item_counts[item_count + table.column[item]]
                closes = hits < limits.beta
                if (not closes) & (hits * limits.alpha[1] >= limits.alpha[0] * total):
                    if common < 0:
                        common = int(is_common(table, path.item, depth, limits.gamma))
                    rule, closes = counters[RULES], common == 0
                    rules.node[rule], rules.consequence[rule, 0] = node, item
                    rules.hits[rule], rules.totals[rule] = hits, total
                    counters[RULES] += closes
                tree.open_bits[node, word] ^= bit * closes
                any_open |= not closes
        if any_open and depth + 1 < limits.max_items:
            add_children(limits, tree, path, depth, counters)
    return True


@subroutine
def visit_next_condition(
    table: ItemTable, tree: ConditionTree, path: SearchPath, counters: Ints
) -> bool:
    """Advance `path` to the next condition and count its items. Return False if none remains."""
    depth = counters[DEPTH]
    while path.next_child[depth] == tree.child_count[path.node[depth]]:
        depth -= 1
        if depth < 0:
            return False
    node = tree.first_child[path.node[depth]] + path.next_child[depth]
    path.next_child[depth] += 1
    item = int(np.int64(tree.item[node]))
    path.item[depth] = item
    for j in range(depth):
        path.subsets[depth + 1, j] = find_child(
            tree.first_child, tree.child_bits, path.subsets[depth, j], item
        )
    path.subsets[depth + 1, depth] = path.node[depth]

    # Count only the columns that can extend the condition or that have an open item.
    # Unsigned indices remove the wraparound check from these innermost loops.
    rows, matching_rows = table.rows, path.rows
    item_counts, columns = path.item_counts, path.columns
    column, width = np.uint64(table.column[item]), np.uint64(0)
    for k in range(rows.shape[1]):
        open_bits = 0
        for word in range(tree.open_bits.shape[1]):
            open_bits |= tree.open_bits[node, word] & table.column_bits[k, word]
        columns[width] = k
        width += np.uint64((open_bits != 0) | (k < column))
    parent_depth, child_depth, row_count = np.uint64(depth), np.uint64(depth + 1), 0
    for j in range(path.row_count[depth]):
        row = matching_rows[parent_depth, j]
        matching_rows[child_depth, np.uint64(row_count)] = row
        row_count += rows[np.uint32(row), column] == item
    for j in range(len(item_counts)):
        item_counts[j] = 0
    for j in range(row_count):
        matching_row = np.uint32(matching_rows[child_depth, j])
        weight = table.weights[matching_row]
        for k in range(width):
            item_counts[np.uint16(rows[matching_row, columns[k]])] += weight
    counters[STEPS] += path.row_count[depth] + row_count * int(width) + 4 * len(item_counts)
    path.node[depth + 1], path.row_count[depth + 1], path.next_child[depth + 1] = node, row_count, 0
    counters[DEPTH] = depth + 1
    return True


@subroutine
def add_children(
    limits: SearchLimits, tree: ConditionTree, path: SearchPath, depth: int, counters: Ints
) -> None:
    """Add a child to the deepest condition for each frequent item that leaves an item open.

    The generic search also prunes a condition with the same support as one of its subsets: neither
    it nor any superset has a generic rule.
    """
    node, child, word_count = path.node[depth], counters[NODES], tree.open_bits.shape[1]
    tree.first_child[node] = child
    last_item = int(path.item[depth - 1])
    for word in range((last_item >> 6) + 1):
        candidates = -1 if word < last_item >> 6 else ~(-1 << (last_item & 63))
        for k in range(depth):
            candidates &= tree.child_bits[path.subsets[depth, k], word]
        while candidates:
            bit = candidates & -candidates
            candidates ^= bit
            item = 64 * word + count_bits(bit - 1)
            support = path.item_counts[item]
            if support < limits.beta:
                continue
            min_support, open_bits = tree.support[node], 0
            for w in range(word_count):
                tree.open_bits[child, w], tree.child_bits[child, w] = tree.open_bits[node, w], 0
            for k in range(depth):
                subset = find_child(tree.first_child, tree.child_bits, path.subsets[depth, k], item)
                min_support, open_bits = min(min_support, tree.support[subset]), 0
                for w in range(word_count):
                    tree.open_bits[child, w] &= tree.open_bits[subset, w]
                    open_bits |= tree.open_bits[child, w]
            tree.parent[child], tree.item[child] = node, item
            tree.support[child], tree.child_count[child] = support, 0
            keep = (open_bits != 0) & ((support < min_support) | (not limits.generic))
            tree.child_bits[node, word] |= bit * keep
            child += keep
    tree.child_count[node] = child - counters[NODES]
    counters[NODES] = child


@subroutine
def exceeds_limits(
    limits: SearchLimits, tree: ConditionTree, rules: RuleBuffer, counters: Ints, item_count: int
) -> bool:
    """Return whether the steps exceed their limit, or another condition could overflow a buffer."""
    return bool(
        counters[NODES] + item_count > len(tree.item)
        or counters[RULES] + item_count > len(rules.node)
        or counters[STEPS] > limits.max_steps
    )


@subroutine
def find_child(first_child: Ints32, child_bits: Ints, node: int, item: int) -> int:
    """Return the child of `node` that adds `item`. The child must exist."""
    child: int = first_child[node] + count_bits(child_bits[node, item >> 6] & ~(-1 << (item & 63)))
    for word in range(item >> 6):
        child += count_bits(child_bits[node, word])
    return child


@subroutine
def count_bits(word: int) -> int:
    # LLVM recognises this idiom and emits a single population-count instruction.
    x = np.uint64(word)
    x -= (x >> np.uint64(1)) & np.uint64(0x5555555555555555)
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((x * np.uint64(0x0101010101010101)) >> np.uint64(56)))
