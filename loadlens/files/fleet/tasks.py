"""Tasks that run on Dask workers. They are deterministic, so Dask can rerun them."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from loadlens.arrays import Ints
from loadlens.files.fleet.sites import (
    get_site_names,
    iter_frames_with_site_ids,
    open_building_table,
)
from loadlens.files.formats import unpivot_day_table
from loadlens.files.formats.parquet import (
    FileSlice,
    build_parquet_grid,
    coalesce_frames,
    count_rows,
)
from loadlens.files.grid import LINE_COLUMN
from loadlens.files.options import ReadOptions
from loadlens.files.table import Table, check_options_used

type FramesBySource = dict[int, list[pl.DataFrame]]  # keyed by the index of the input path
# Takes the tables, the rows of a batch of sites, and the names of those sites.
type BatchFunction[Result] = Callable[
    [Mapping[int, Table], FramesBySource, list[str]], list[Result]
]

ALL_BUILDINGS = ""  # the site of a table without a site column, such as weather data


class Shard(NamedTuple):
    """A subset of the rows of the data set with index `source`."""

    source: int
    slices: list[FileSlice]
    columns: list[str]

    def iter_frames(self, table: Table) -> Iterator[pl.DataFrame]:
        grid = build_parquet_grid(table.grid.path, self.slices, self.columns)
        return unpivot_day_table(grid).iter_frames()


@dataclass
class TableSummary:
    """Table state that depends on all rows, and that is required to read any one site."""

    labels: dict[tuple[str, str], None] = field(default_factory=dict)
    latest_time_s: float = 0.0
    has_hour_24: bool = False
    used_options: set[str] = field(default_factory=set)

    def merge(self, other: TableSummary) -> None:
        self.labels |= other.labels
        self.latest_time_s = max(self.latest_time_s, other.latest_time_s)
        self.has_hour_24 |= other.has_hour_24
        self.used_options |= other.used_options


class ShardScan(NamedTuple):
    """The sites in a shard, and their row counts by file slice."""

    sites: list[str]  # in order of first appearance
    slice_indices: Ints  # the three arrays have one entry per (slice, site) pair
    site_indices: Ints
    row_counts: Ints
    summary: TableSummary


def open_table(path: Path, options: ReadOptions, for_homes: bool) -> Table:
    """Open `path` and infer its structure. Return a picklable table without pending rows."""
    table = (
        Table(path, options, for_homes=True) if for_homes else open_building_table(path, options)
    )
    has_generated_times = options.first_time and not table.time_columns
    if for_homes and table.site_column is not None and has_generated_times:
        raise table.grid.make_error("--first-time needs a sequential read. Omit --scheduler")
    next(table.iter_timed_frames())  # the first frame fixes the date order and interval numbering
    return _make_picklable(table)


def _make_picklable(table: Table) -> Table:
    """Return a copy of `table` whose frame iterator is exhausted."""
    exhausted = table.copy_with_frames(())
    list(exhausted.iter_timed_frames())
    return exhausted


def count_file_rows(slices: Sequence[FileSlice]) -> list[int]:
    """Return the row count of the file of each of `slices`."""
    return [count_rows(file_slice.file) for file_slice in slices]


def scan_shard(shard: Shard, for_homes: bool, source_table: Table) -> ShardScan:
    """Read `shard` of `source_table`, and count its rows by site and slice."""
    table = source_table.copy_with_frames(shard.iter_frames(source_table))
    id_by_site: dict[str, int] = {}
    first_rows = np.array([file_slice.first_row_number for file_slice in shard.slices])
    pairs = [np.zeros(0, np.int64)]
    for frame, ids in iter_frames_with_site_ids(
        table, id_by_site, table.name if for_homes else ALL_BUILDINGS
    ):
        row_slices = np.searchsorted(first_rows, frame[LINE_COLUMN].to_numpy(), "right") - 1
        pairs.append(ids * len(first_rows) + row_slices)
    unique_pairs, row_counts = np.unique(np.concatenate(pairs), return_counts=True)
    site_indices, slice_indices = np.divmod(unique_pairs, len(first_rows))
    has_hour_24 = bool(table.time_parser and table.time_parser.has_hour_24)
    summary = TableSummary(
        dict.fromkeys(table.labels), table.latest_time_s, has_hour_24, table.used_options
    )
    return ShardScan(list(id_by_site), slice_indices, site_indices, row_counts, summary)


def apply_summary(summary: TableSummary, source_table: Table) -> Table:
    """Return a copy of `source_table` with the state in `summary`."""
    table = _make_picklable(source_table)
    table.labels = {label: index for index, label in enumerate(summary.labels)}
    table.latest_time_s, table.used_options = summary.latest_time_s, summary.used_options
    if table.time_parser:
        table.time_parser.has_hour_24 = summary.has_hour_24
    return table


def check_table_options(table: Table) -> None:
    """Raise InputError if a header in --column or --ignore matched no column."""
    check_options_used([table])


def gather_batches(
    shards: list[Shard], batches: list[list[str]], for_homes: bool, *tables: Table
) -> list[bytes]:
    """Read `shards`, one per table, and return the pickled rows of each of `batches`.

    Dask can measure the size of bytes and spill them to disk.
    """
    batch_by_site = {
        site: batch_index for batch_index, sites in enumerate(batches) for site in sites
    }
    gathered: list[FramesBySource] = [{} for _ in batches]
    for shard, table in zip(shards, tables, strict=True):
        for frame in shard.iter_frames(table):
            if table.site_column is None:
                target_batches = [batch_by_site[table.name]] if for_homes else range(len(batches))
                parts = dict.fromkeys(target_batches, frame)
            else:
                batch_indices = get_site_names(table, frame).replace_strict(
                    batch_by_site, default=None
                )
                selected = frame.with_columns(batch=batch_indices).drop_nulls("batch")
                groups = selected.partition_by("batch", as_dict=True, include_key=False)
                parts = {batch_index: part for (batch_index,), part in groups.items()}
            for batch_index, part in parts.items():
                gathered[batch_index].setdefault(shard.source, []).append(part)
    return [pickle.dumps(gathered.pop(0)) for _ in batches]


def select_batch(batch_index: int, gathered: list[bytes]) -> list[bytes]:
    """Return one batch of the result of `gather_batches`, so that only it is transferred."""
    return [gathered[batch_index]]


def process_batch[Result](
    sites: list[str], sources: list[int], batch_function: BatchFunction[Result], *inputs: Any
) -> tuple[list[Result], dict[int, dict[str, str]]]:
    """Return the results of `batch_function` for `sites`, and the warnings by source.

    `inputs` holds a table for each of `sources`, followed by this batch's rows from each gather
    task.
    """
    tables: dict[int, Table] = dict(zip(sources, inputs, strict=False))
    parts: list[FramesBySource] = [pickle.loads(part) for (part,) in inputs[len(sources) :]]
    rows = {
        source: frames
        for source in sources
        if (frames := [*coalesce_frames(frame for part in parts for frame in part.get(source, ()))])
    }
    results = batch_function(tables, rows, sites)
    return results, {source: dict(table.diagnostics.messages) for source, table in tables.items()}
