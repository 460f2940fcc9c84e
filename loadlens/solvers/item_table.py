"""The input of the rule search: deduplicated, weighted rows of items.

An item is one `variable = level`. Items that are frequent enough to occur in a rule are numbered
from 0, column by column. They are followed by one "missing" item per column, and by a single item
that stands for every infrequent level.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loadlens.arrays import Bools, Ints
from loadlens.errors import InputError
from loadlens.solvers.jit import kernel, subroutine

type Items = NDArray[np.int16]

NO_ITEM = -1
MAX_ITEM_COUNT = 4096


class ItemTable(NamedTuple):
    """Records encoded as items. Columns are the variables, those with most missing values first."""

    rows: Items  # (distinct records, columns)
    weights: Ints  # the record count of each row
    column: Ints  # of each frequent item
    variable: Ints  # of each frequent item
    level: Ints  # of each frequent item
    column_bits: Ints  # (columns, words): the items of each column as a bit mask
    totals: Ints  # the record count of each item, including the "missing" items
    record_count: int
    complete_record_count: int  # records without a missing value


def build_item_table(levels: ArrayLike, weights: ArrayLike | None, min_count: int) -> ItemTable:
    """Encode `levels` (records × variables, negative where missing) as items.

    `weights` is the multiplicity of each record. A level is frequent from `min_count` records.
    """
    codes = np.asarray(levels)
    if codes.ndim != 2 or codes.dtype.kind not in "iub":
        raise InputError("levels must be an integer array of records × variables")
    row_ids, first_indices = find_distinct_rows(codes)
    codes = codes[first_indices].astype(np.int64)
    weights = None if weights is None else np.asarray(weights)
    row_weights = np.bincount(row_ids, weights, len(first_indices)).astype(np.int64)
    order = np.argsort(-(row_weights @ (codes < 0)), kind="stable")
    codes = codes[:, order]

    rows = np.empty(codes.shape, dtype=np.int64)
    item_columns: list[int] = []
    item_levels: list[int] = []
    for column, values in enumerate(codes.T):
        distinct, inverse = np.unique(values, return_inverse=True)
        frequent = (np.bincount(inverse, row_weights) >= min_count) & (distinct >= 0)
        rows[:, column] = np.where(frequent, len(item_levels) + frequent.cumsum() - 1, -1)[inverse]
        item_levels += distinct[frequent].tolist()
        item_columns += [column] * int(frequent.sum())
    item_count, width = len(item_levels), len(order)
    if item_count + width > MAX_ITEM_COUNT:
        raise InputError(
            f"the variables have {item_count:,} frequent levels, and the limit is "
            f"{MAX_ITEM_COUNT:,}: raise beta or exclude variables that identify single records"
        )
    rows[rows < 0] = item_count + width
    rows = np.where(codes < 0, item_count + np.arange(width), rows)
    totals = np.bincount(rows.ravel(), np.repeat(row_weights, width), item_count + width + 1)
    return ItemTable(
        rows=np.ascontiguousarray(rows, dtype=np.int16),
        weights=row_weights,
        column=np.array(item_columns, dtype=np.int64),
        variable=order[item_columns],
        level=np.array(item_levels, dtype=np.int64),
        column_bits=pack_bit_masks(np.arange(width)[:, None] == np.array(item_columns)),
        totals=totals.astype(np.int64),
        record_count=int(row_weights.sum()),
        complete_record_count=int(row_weights[(codes >= 0).all(axis=1)].sum()),
    )


def pack_bit_masks(flags: Bools) -> Ints:
    """Pack each row of (m × n) `flags` into n // 64 + 1 words, least significant bit first."""
    padded = np.pad(flags, ((0, 0), (0, 64 - flags.shape[1] % 64)))
    return np.packbits(padded, axis=1, bitorder="little").view(np.int64)


def find_distinct_rows(rows: NDArray[np.generic]) -> tuple[Ints, Ints]:
    """Return an id for each of `rows`, equal for equal rows, and the first index of each id."""
    data = np.ascontiguousarray(rows).view(np.uint8)
    if data.shape[1] % 8:
        data = np.pad(data, ((0, 0), (0, -data.shape[1] % 8)))
    slots = np.full(2 << len(rows).bit_length(), -1, dtype=np.int32)
    ids, first_indices = np.empty((2, len(rows)), dtype=np.int64)
    words = np.require(data.view(np.int64), requirements=("C", "A", "W"))
    return ids, first_indices[: _assign_row_ids(words, slots, ids, first_indices)]


@kernel
def _assign_row_ids(words: Ints, slots: NDArray[np.int32], ids: Ints, first_indices: Ints) -> int:
    """Insert the rows of `words` into the open-addressing hash table `slots`; return its size."""
    id_count, width, mask = 0, words.shape[1], len(slots) - 1
    for row in range(len(words)):
        slot = 0
        for j in range(width):
            slot = (slot ^ words[row, j]) * 0x2545F4914F6CDD1D
            slot ^= slot >> 32
        slot = (slot * 0x2545F4914F6CDD1D) >> 31
        while True:
            slot &= mask
            if slots[slot] < 0:
                slots[slot], first_indices[id_count] = id_count, row
                id_count += 1
                break
            first, difference = first_indices[slots[slot]], 0
            for j in range(width):
                difference |= words[row, j] ^ words[first, j]
            if difference == 0:
                break
            slot += 1
        ids[row] = slots[slot]
    return id_count


@kernel
def mark_common_sides(
    table: ItemTable, sides: Items, sizes: Ints, gamma: tuple[int, int], candidates: Bools
) -> None:
    """Clear each flag in `candidates` for whose row of `sides` `is_common` is false."""
    for j in range(len(sides)):
        if candidates[j]:
            candidates[j] = is_common(table, sides[j], sizes[j], gamma)


@subroutine
def is_common(table: ItemTable, side: Items, size: int, gamma: tuple[int, int]) -> bool:
    """Return whether `side[:size]` holds in more than γ of the records that have its variables."""
    item_count = len(table.column)
    max_hits = min_complete = table.record_count
    for j in range(size):
        max_hits = min(max_hits, table.totals[side[j]])
        min_complete -= table.totals[item_count + table.column[side[j]]]
    if max_hits * gamma[1] <= gamma[0] * min_complete:
        return False
    hits = misses = 0
    for row in range(len(table.rows)):
        matches = is_complete = True
        for j in range(size):
            column = table.column[side[j]]
            matches &= table.rows[row, column] == side[j]
            is_complete &= table.rows[row, column] != item_count + column
        if matches:
            hits += table.weights[row]
        elif is_complete:
            misses += table.weights[row]
            if max_hits * gamma[1] <= gamma[0] * (max_hits + misses):
                return False
    return hits * gamma[1] > gamma[0] * (hits + misses)
