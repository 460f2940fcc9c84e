"""Assignment of sites to batches, and of file slices to the passes that read them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Ints
from loadlens.errors import InputError
from loadlens.files import limits
from loadlens.files.fleet.tasks import ALL_BUILDINGS, Shard, ShardScan
from loadlens.files.formats.parquet import FileSlice

SCAN_TASK_ROWS = 500_000
SLICE_ROWS = 250_000
BATCH_ROWS = 150_000  # input rows per task; about 15 MB of CSV output for homes
MAX_PASS_CELLS = 40_000_000  # bounds the worker memory of one read pass
FILE_OPEN_COST_ROWS = 5_000  # opening a file costs about as much as reading this many rows


class ReadPass(NamedTuple):
    """One read of `shards` that collects the rows of `batches`, each a list of site names."""

    shards: list[Shard]
    batches: list[list[str]]


def split_for_scanning(dataset: Shard, row_counts: Iterable[int]) -> Iterator[Shard]:
    """Split `dataset` into shards of similar cost. `row_counts` has one count per file."""
    slices: list[FileSlice] = []
    row_number, cost = 1, 0
    for file, row_count in zip(dataset.slices, row_counts, strict=True):
        for start in range(0, row_count, SLICE_ROWS):
            stop = min(start + SLICE_ROWS, row_count)
            slices.append(
                file._replace(start=start, stop=stop, first_row_number=row_number + start)
            )
            cost += stop - start + FILE_OPEN_COST_ROWS
            if cost >= SCAN_TASK_ROWS:
                yield dataset._replace(slices=slices)
                slices, cost = [], 0
        row_number += row_count
    if slices:
        yield dataset._replace(slices=slices)


def split_shards(shards: list[Shard], part_count: int) -> Iterator[list[Shard]]:
    """Split every shard into `part_count` contiguous parts, and yield each part's shards."""
    for part_index in range(part_count):
        yield [
            shard._replace(
                slices=shard.slices[
                    size * part_index // part_count : size * (part_index + 1) // part_count
                ]
            )
            for shard in shards
            for size in [len(shard.slices)]
        ]


class ReadPlan:
    """Groups sites into batches and read passes, in O(sites + slices) memory."""

    def __init__(self) -> None:
        self.id_by_site: dict[str, int] = {}
        self._row_counts_by_site = np.zeros(limits.MAX_HOMES, np.int64)
        self._shards: list[Shard] = []
        # Columns: shard index, slice index, row count, minimum site id, maximum site id.
        self._slice_statistics: list[Ints] = []

    def add_scan(self, shard: Shard, scan: ShardScan) -> None:
        """Record the `scan` of `shard`. Shards must be added in row order."""
        min_site_ids = np.full(len(shard.slices), limits.MAX_HOMES)
        max_site_ids = np.full(len(shard.slices), -1)
        if scan.sites == [ALL_BUILDINGS]:
            min_site_ids, max_site_ids = max_site_ids, min_site_ids
        else:
            ids = [self.id_by_site.setdefault(name, len(self.id_by_site)) for name in scan.sites]
            if len(self.id_by_site) > limits.MAX_HOMES:
                problem = f"over {limits.MAX_HOMES} sites. Read fewer at a time"
                raise InputError(f"{shard.slices[-1].file}: {problem}.")
            site_ids = np.array(ids, np.int64)[scan.site_indices]
            np.add.at(self._row_counts_by_site, site_ids, scan.row_counts)
            np.minimum.at(min_site_ids, scan.slice_indices, site_ids)
            np.maximum.at(max_site_ids, scan.slice_indices, site_ids)
        row_counts = [file_slice.stop - file_slice.start for file_slice in shard.slices]
        shard_indices = np.full(len(row_counts), len(self._shards))
        self._slice_statistics.append(
            np.column_stack(
                [shard_indices, np.arange(len(row_counts)), row_counts, min_site_ids, max_site_ids]
            )
        )
        self._shards.append(shard)

    def iter_passes(self) -> Iterator[ReadPass]:
        """Yield read passes in site order.

        A pass grows until it uses 75% of the rows that it reads, or reaches MAX_PASS_CELLS.
        """
        names = list(self.id_by_site) or [ALL_BUILDINGS]
        row_offsets = np.append(0, np.cumsum(self._row_counts_by_site[: len(names)]))
        stops = np.flatnonzero(np.diff(row_offsets[:-1] // BATCH_ROWS, append=-1)) + 1
        shard_indices, slice_indices, row_counts, min_site_ids, max_site_ids = np.concatenate(
            self._slice_statistics
        ).T.copy()
        max_rows = MAX_PASS_CELLS // max(len(shard.columns) + 1 for shard in self._shards)
        first_site, start, batches = 0, 0, []
        for stop in stops.tolist():
            batches.append(names[start:stop])
            start = stop
            is_needed = (min_site_ids < stop) & (max_site_ids >= first_site)
            target_rows = min(0.75 * row_counts[is_needed].sum(), max_rows)
            if stop == len(names) or row_offsets[stop] - row_offsets[first_site] >= target_rows:
                yield ReadPass(
                    self._select_shards(shard_indices[is_needed], slice_indices[is_needed]), batches
                )
                first_site, batches = stop, []

    def _select_shards(self, shard_indices: Ints, slice_indices: Ints) -> list[Shard]:
        by_source: dict[int, Shard] = {}
        for shard_index, slice_index in zip(
            shard_indices.tolist(), slice_indices.tolist(), strict=True
        ):
            shard = self._shards[shard_index]
            selected = by_source.setdefault(shard.source, shard._replace(slices=[]))
            selected.slices.append(shard.slices[slice_index])
        return list(by_source.values())
