"""The Dask task graph that scans Parquet data sets and processes their sites in batches."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

lazy from distributed import Future

from loadlens.errors import InputError
from loadlens.files.diagnostics import Diagnostics
from loadlens.files.fleet import tasks
from loadlens.files.fleet.cluster import Cluster, connect_cluster
from loadlens.files.fleet.planning import ReadPass, ReadPlan, split_for_scanning, split_shards
from loadlens.files.fleet.tasks import BatchFunction, Shard, TableSummary
from loadlens.files.formats.parquet import is_parquet, list_dataset
from loadlens.files.grid import Source
from loadlens.files.options import ReadOptions
from loadlens.files.table import Table

FILES_PER_COUNT_TASK = 200
MAX_GATHER_TASKS = 8  # each adds a small task to every batch


def map_on_cluster[Result](
    address: str,
    sources: Sequence[Source],
    options: ReadOptions,
    make_batch_function: Callable[[int], BatchFunction[Result]],
    *,
    for_homes: bool,
) -> Iterator[Result]:
    """Yield each site's result, in order of first appearance in `sources`.

    `address` is that of the scheduler. `make_batch_function` takes the number of sites and returns
    the function that workers apply to each batch.
    """
    paths = []
    for path in sources:
        if not (isinstance(path, Path) and is_parquet(path)):
            raise InputError(f"{path}: --scheduler reads Parquet. Convert it, or omit the option.")
        paths.append(path.absolute())
    diagnostics = [Diagnostics(path) for path in paths]
    with connect_cluster(address) as cluster:
        cluster.check_paths_exist(paths)
        plan, tables = _scan_datasets(cluster, paths, options, for_homes)
        batch_function = cluster.submit_value(make_batch_function(len(plan.id_by_site)))
        for results, messages_by_source in cluster.iter_results(
            _submit_batches(cluster, plan, tables, batch_function, for_homes)
        ):
            for source, messages in messages_by_source.items():
                for key, message in messages.items():
                    diagnostics[source].warn_once(key, message)
            yield from results


def _scan_datasets(
    cluster: Cluster, paths: Sequence[Path], options: ReadOptions, for_homes: bool
) -> tuple[ReadPlan, list[Future[Table]]]:
    """Scan all rows. Return the read plan, and the tables with the state of a complete read."""
    tables = [cluster.submit(partial(tasks.open_table, path, options, for_homes)) for path in paths]
    listings = cluster.iter_results(cluster.submit(partial(list_dataset, path)) for path in paths)
    datasets = [Shard(source, *listing) for source, listing in enumerate(listings)]
    files = [file for dataset in datasets for file in dataset.slices]
    row_counts = chain.from_iterable(
        cluster.iter_results(
            cluster.submit(
                partial(tasks.count_file_rows, files[first : first + FILES_PER_COUNT_TASK])
            )
            for first in range(0, len(files), FILES_PER_COUNT_TASK)
        )
    )
    shards = [
        shard
        for dataset in datasets
        for shard in split_for_scanning(dataset, islice(row_counts, len(dataset.slices)))
    ]
    scans = cluster.iter_results(
        cluster.submit(partial(tasks.scan_shard, shard, for_homes), tables[shard.source])
        for shard in shards
    )
    plan, summaries, used_options = ReadPlan(), [TableSummary() for _ in paths], set()
    for shard, scan in zip(shards, scans, strict=True):
        plan.add_scan(shard, scan)
        summaries[shard.source].merge(scan.summary)
        used_options |= scan.summary.used_options
    for source, summary in enumerate(summaries):
        summary.used_options = used_options
        tables[source] = cluster.submit(partial(tasks.apply_summary, summary), tables[source])
    # This includes tables without rows, which were not scanned.
    list(cluster.iter_results(cluster.submit(tasks.check_table_options, table) for table in tables))
    return plan, tables


def _submit_batches(
    cluster: Cluster,
    plan: ReadPlan,
    tables: list[Future[Table]],
    batch_function: Future[BatchFunction[Any]],
    for_homes: bool,
) -> Iterator[Future[tuple[list[Any], dict[int, dict[str, str]]]]]:
    for read_pass in plan.iter_passes():
        sources = [shard.source for shard in read_pass.shards]
        source_tables = [tables[source] for source in sources]
        gathered = _submit_gather_tasks(cluster, read_pass, source_tables, for_homes)
        for sites, rows in zip(read_pass.batches, gathered, strict=True):
            yield cluster.submit(
                partial(tasks.process_batch, sites, sources), batch_function, *source_tables, *rows
            )


def _submit_gather_tasks(
    cluster: Cluster, read_pass: ReadPass, tables: list[Future[Table]], for_homes: bool
) -> Iterator[list[Future[list[bytes]]]]:
    """Yield, for each batch of `read_pass`, the futures that together hold its rows."""
    shards, batches = read_pass
    if len(batches) == 1:
        yield [cluster.submit(partial(tasks.gather_batches, shards, batches, for_homes), *tables)]
        return
    # By default Dask runs every gather task next to the tables, and then transfers whole parts.
    workers = cluster.sample_workers(min(len(batches), MAX_GATHER_TASKS))
    preferred_workers: Sequence[str | None] = workers or (None,)  # all workers may be restarting
    parts = split_shards(shards, len(preferred_workers))
    gathered = []
    for part, worker in zip(parts, preferred_workers, strict=True):
        task = partial(tasks.gather_batches, part, batches, for_homes)
        gathered.append((cluster.submit(task, *tables, preferred_worker=worker), worker))
    for batch_index in range(len(batches)):
        yield [
            cluster.submit(partial(tasks.select_batch, batch_index), rows, preferred_worker=worker)
            for rows, worker in gathered
        ]
