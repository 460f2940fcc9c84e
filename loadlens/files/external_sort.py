"""An external sort that groups rows by home in bounded memory."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Ints

type RecordArray = NDArray[np.void]
MAX_BUFFER_BYTES = 32_000_000  # the threshold for spilling to disk, and the size of a read batch


class SortedRun(NamedTuple):
    """The location of one frame in the spool file: home ids, row bounds, then sorted rows."""

    source: int
    file_offset: int
    dtype: np.dtype[np.void]
    home_count: int
    min_home_id: int
    max_home_id: int


class HomeBuffer:
    """One home's rows in a single allocation. The rows of a source arrive consecutively."""

    def __init__(self, byte_count: int) -> None:
        self._bytes, self._end = np.empty(byte_count, np.uint8), 0
        self._sections: dict[int, tuple[int, np.dtype[np.void]]] = {}  # start and type by source

    def append_rows(self, source: int, rows: RecordArray) -> None:
        self._sections.setdefault(source, (self._end, rows.dtype))
        start, self._end = self._end, self._end + rows.nbytes
        self._bytes[start : self._end] = rows.view(np.uint8)  # much faster than structured arrays

    def get_rows_by_source(self) -> dict[int, RecordArray]:
        ends = [start for start, _ in self._sections.values()][1:]
        return {
            source: self._bytes[start:end].view(dtype)
            for (source, (start, dtype)), end in zip(
                self._sections.items(), [*ends, self._end], strict=True
            )
        }


class ExternalSorter:
    """Groups rows by home id. Ids are consecutive from 0."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MAX_BUFFER_BYTES)  # noqa: SIM115
        self._runs: list[SortedRun] = []
        self.bytes_by_home = np.zeros(0, dtype=np.int64)

    def close(self) -> None:
        self._file.close()

    def add_rows(self, source: int, home_ids: Ints, rows: RecordArray) -> None:
        """Spool `rows` from the table with index `source`. `home_ids` has one id per row."""
        if (np.diff(home_ids) < 0).any():
            order = np.argsort(home_ids, kind="stable")
            home_ids, rows = home_ids[order], rows.take(order)
        group_starts = np.flatnonzero(np.diff(home_ids, prepend=-1))
        unique_ids, bounds = home_ids[group_starts], np.append(group_starts, len(rows))
        min_home_id, max_home_id = int(home_ids[0]), int(home_ids[-1])
        self._runs.append(
            SortedRun(
                source, self._file.tell(), rows.dtype, len(unique_ids), min_home_id, max_home_id
            )
        )
        for array in (unique_ids, bounds, rows):
            self._file.write(array.view(np.uint8).data)
        self.bytes_by_home = np.pad(
            self.bytes_by_home, (0, max(max_home_id + 1 - len(self.bytes_by_home), 0))
        )
        self.bytes_by_home[unique_ids] += np.diff(bounds) * rows.itemsize

    def iter_homes(self) -> Iterator[dict[int, RecordArray]]:
        """Yield each home's rows by source index, in order of home id. The sort is stable."""
        batch_by_home = np.cumsum(self.bytes_by_home) // MAX_BUFFER_BYTES
        first_id = 0
        for last_id in np.flatnonzero(np.diff(batch_by_home, append=-1)).tolist():
            sizes = self.bytes_by_home[first_id : last_id + 1].tolist()
            buffers = [HomeBuffer(size) for size in sizes]
            for run in self._runs:
                if run.min_home_id <= last_id and run.max_home_id >= first_id:
                    for home_id, rows in self._read_run(run, first_id, last_id):
                        buffers[home_id - first_id].append_rows(run.source, rows)
            buffers.reverse()
            while buffers:  # releases each home
                yield buffers.pop().get_rows_by_source()
            first_id = last_id + 1

    def _read_run(
        self, run: SortedRun, first_id: int, last_id: int
    ) -> Iterator[tuple[int, RecordArray]]:
        self._file.seek(run.file_offset)
        index = np.frombuffer(self._file.read(8 * (2 * run.home_count + 1)), dtype=np.int64)
        low, high = np.searchsorted(index[: run.home_count], (first_id, last_id + 1))
        bounds = index[run.home_count :][low : high + 1]
        self._file.seek(int(bounds[0]) * run.dtype.itemsize, 1)
        block = self._file.read(int(bounds[-1] - bounds[0]) * run.dtype.itemsize)
        rows, edges = np.frombuffer(block, run.dtype), (bounds - bounds[0]).tolist()
        for home_id, start, end in zip(index[low:high].tolist(), edges, edges[1:], strict=False):
            yield home_id, rows[start:end]
