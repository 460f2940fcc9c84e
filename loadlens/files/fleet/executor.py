"""Mapping of a function over the homes or buildings in files."""

import pickle
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from tempfile import TemporaryFile

import polars as pl

from loadlens.errors import InputError
from loadlens.files.buildings import build_records
from loadlens.files.diagnostics import quote_value
from loadlens.files.fleet.sites import (
    get_site_names,
    iter_frames_with_site_ids,
    open_building_table,
)
from loadlens.files.fleet.task_graph import map_on_cluster
from loadlens.files.fleet.tasks import ALL_BUILDINGS, BatchFunction, FramesBySource
from loadlens.files.grid import Source
from loadlens.files.homes import iter_home_hours, read_homes
from loadlens.files.options import ReadOptions
from loadlens.files.sources import list_sources
from loadlens.files.table import Table, check_options_used
from loadlens.models.buildings import Records
from loadlens.models.homes import HomeHours
from loadlens.solvers.parallel import map_buffered


def map_homes[Result](
    function: Callable[[HomeHours], Result],
    paths: Sequence[Source],
    options: ReadOptions,
    scheduler: str | None,
) -> Iterator[Result]:
    """Yield `function(home)` for each home in `paths`, in order of first appearance.

    `scheduler` is the address of a Dask scheduler, or None to use local threads.
    """
    if scheduler is None:
        return map_buffered(function, read_homes(paths, options))
    return map_on_cluster(
        scheduler, paths, options, lambda _: partial(_process_home_batch, function), for_homes=True
    )


def _process_home_batch[Result](
    function: Callable[[HomeHours], Result],
    tables: Mapping[int, Table],
    rows: FramesBySource,
    _: list[str],
) -> list[Result]:
    subsets = (tables[source].copy_with_frames(frames) for source, frames in rows.items())
    return list(map(function, iter_home_hours(subsets)))


# Takes the building's name, or None if it is the only one, and its records.
type BuildingFunction[Result] = Callable[[str | None, Records], Result]


def map_buildings[Result](
    function: BuildingFunction[Result],
    paths: Sequence[Source],
    options: ReadOptions,
    period_s: int | None,
    scheduler: str | None,
) -> Generator[Result]:
    """Yield `function(name, records)` for each building in `paths`, in order of appearance.

    A file without a site column is joined to every building. `period_s` is as in `read_records`.
    `scheduler` is the address of a Dask scheduler, or None to run locally.
    """

    def make_batch_function(site_count: int) -> BatchFunction[Result]:
        return partial(_process_building_batch, function, period_s, site_count > 1)

    if scheduler is not None:
        yield from map_on_cluster(scheduler, paths, options, make_batch_function, for_homes=False)
        return
    tables = [open_building_table(path, options) for path in list_sources(paths)]
    if all(table.site_column is None for table in tables):
        yield function(None, build_records(tables, period_s))
    else:
        yield from _map_buildings_locally(tables, make_batch_function)


def _map_buildings_locally[Result](
    tables: list[Table], make_batch_function: Callable[[int], BatchFunction[Result]]
) -> Iterator[Result]:
    """Spool the rows to a temporary file, so that one building is in memory at a time."""
    id_by_site = {ALL_BUILDINGS: 0}
    offsets_by_site: dict[int, list[tuple[int, int]]] = {0: []}  # (source, spool offset)
    with TemporaryFile() as spool:
        for source, table in enumerate(tables):
            for frame, ids in iter_frames_with_site_ids(table, id_by_site, ALL_BUILDINGS):
                by_site = frame.with_columns(site=ids).partition_by(
                    "site", as_dict=True, include_key=False
                )
                for (site,), part in by_site.items():
                    offsets_by_site.setdefault(site, []).append((source, spool.tell()))
                    pickle.dump(part, spool)
        check_options_used(tables)
        used_options = set().union(*(table.used_options for table in tables))
        for table in tables:
            table.used_options = used_options
        batch_function = make_batch_function(len(id_by_site) - 1)
        for name in list(id_by_site)[1:] or [ALL_BUILDINGS]:
            rows: FramesBySource = {}
            for source, offset in sorted({*offsets_by_site[0], *offsets_by_site[id_by_site[name]]}):
                spool.seek(offset)
                rows.setdefault(source, []).append(pickle.load(spool))
            yield from batch_function(dict(enumerate(tables)), rows, [name])


def _process_building_batch[Result](
    function: BuildingFunction[Result],
    period_s: int | None,
    has_multiple_sites: bool,
    tables: Mapping[int, Table],
    rows: FramesBySource,
    sites: list[str],
) -> list[Result]:
    by_source = {
        source: _group_frames_by_site(tables[source], frames, sites)
        for source, frames in rows.items()
    }
    results = []
    for site in sites:
        site_tables = [
            tables[index].copy_with_frames(frames_by_site[site])
            for index, frames_by_site in by_source.items()
            if site in frames_by_site
        ]
        try:
            records = build_records(site_tables, period_s)
        except InputError as error:
            if has_multiple_sites:
                raise InputError(f"{str(error).rstrip('.')} (site {quote_value(site)}).") from None
            raise
        results.append(function(site if has_multiple_sites else None, records))
    return results


def _group_frames_by_site(
    table: Table, frames: list[pl.DataFrame], sites: list[str]
) -> dict[str, list[pl.DataFrame]]:
    if table.site_column is None:
        return dict.fromkeys(sites, frames)
    by_site: dict[str, list[pl.DataFrame]] = {}
    for _, same_schema in groupby(frames, lambda frame: frame.schema):
        frame = pl.concat(same_schema)
        with_site = frame.with_columns(site=get_site_names(table, frame))
        for (site,), part in with_site.partition_by(
            "site", as_dict=True, include_key=False
        ).items():
            by_site.setdefault(site, []).append(part)
    return by_site
