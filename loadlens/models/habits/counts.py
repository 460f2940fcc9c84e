"""Co-occurrence counts: how often each combination of levels occurred in each block of records.

Every rule's count is a sum of these counts. A block is normally a local day; the significance
tests use blocks as their sampling unit.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Ints
from loadlens.models.buildings import Records
from loadlens.models.habits.levels import Codes, compute_local_times_s
from loadlens.models.readings import DAY_S

UNTIMED_BLOCK_SIZE = 24  # records


class CountTable(NamedTuple):
    """`weights[i]` records of block `blocks[i]` had the levels `codes[i]`."""

    blocks: Ints
    codes: Codes
    weights: Ints


def assign_blocks(records: Records) -> Ints:
    """Return each record's block: its local day or, without timestamps, its run of rows.

    The row order of a sorted table is unrelated to time, so its rows are assigned round-robin.
    """
    if records.start_s is not None:
        return compute_local_times_s(records) // DAY_S
    rows = np.arange(len(records))
    if _is_sorted_text(records):
        return rows % (len(rows) // UNTIMED_BLOCK_SIZE + 1)
    return rows // UNTIMED_BLOCK_SIZE


def _is_sorted_text(records: Records) -> bool:
    """Return whether all columns are text and one of them has each value in a single run."""
    columns = records.columns.values()
    return all(column.dtype == object for column in columns) and any(
        1 < len(set(column)) == 1 + np.count_nonzero(column[1:] != column[:-1])
        for column in columns
    )


@dataclass
class CooccurrenceCounts:
    """A multiset of records, keyed by block and level codes."""

    variable_count: int
    _count_by_key: Counter[bytes] = field(default_factory=Counter, repr=False)

    def add_records(self, blocks: Ints, codes: Codes) -> None:
        """Count the records with these `blocks` (records,) and `codes` (records, variables)."""
        self._count_by_key.update(self._encode_keys(blocks, codes))

    def remove_records(self, blocks: Ints, codes: Codes) -> None:
        """Undo `add_records`. Raise KeyError, changing nothing, if a record was not counted."""
        removed = Counter(self._encode_keys(blocks, codes))
        if any(self._count_by_key[key] < count for key, count in removed.items()):
            raise KeyError("blocks and codes include a record that was not counted")
        self._count_by_key.subtract(removed)
        for key in removed:
            if not self._count_by_key[key]:
                del self._count_by_key[key]

    def to_table(self) -> CountTable:
        """Return the counts as arrays, sorted by block and independent of the insertion order."""
        keys = sorted(self._count_by_key)
        rows = np.frombuffer(b"".join(keys), dtype=">i4").reshape(-1, 1 + self.variable_count)
        weights = np.array([self._count_by_key[key] for key in keys], dtype=np.int64)
        return CountTable(rows[:, 0].astype(np.int64), rows[:, 1:].astype(np.int32), weights)

    def _encode_keys(self, blocks: Ints, codes: Codes) -> list[bytes]:
        # Big-endian, so that the keys sort by block.
        rows = np.empty((len(codes), 1 + self.variable_count), dtype=">i4")
        rows[:, 0], rows[:, 1:] = blocks, codes
        keys: list[bytes] = rows.view(f"V{4 * rows.shape[1]}").ravel().tolist()
        return keys
