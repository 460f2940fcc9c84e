"""Wall time of whole commands on a local Dask scheduler, with one and with two workers.

Each worker has one thread, and shares the machine's cores with the scheduler and the client. Runs
with one and two workers alternate, and the median is reported.
"""

import filecmp
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

lazy import polars as pl

from benchmarks.support import print_table, run_loadlens
from tests.support.cluster import Scheduler
lazy from tests.support.fleets import make_building_table, make_home_table, write_dataset

CASES = (  # the command, site-years, and the layout
    ("disaggregate", 100, "by site"),
    ("disaggregate", 2000, "by site"),
    ("disaggregate", 1000, "by date"),
    ("rules", 500, "by site"),
)
DISTINCT_SITE_COUNT = 10
REPEATS = 3


def main() -> None:
    # Generate data in a subprocess: a child's peak memory includes that of its parent.
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with (
        executor,
        tempfile.TemporaryDirectory() as name,
        Scheduler(Path(name, "1")) as one_worker,
        Scheduler(Path(name, "2")) as two_workers,
    ):
        for scheduler in (one_worker, two_workers, two_workers):
            scheduler.add_worker()
        mode_arguments = [
            [],
            ["--scheduler", one_worker.address],
            ["--scheduler", two_workers.address],
        ]
        output_paths = [Path(name, f"{mode}.out") for mode in range(len(mode_arguments))]

        def measure_case(command: str, site_count: int, layout: str) -> list[object]:
            fleet = Path(name, f"{command} {site_count} {layout}")
            executor.submit(write_fleet, command, site_count, layout, fleet).result()
            local, *clustered = (
                run_loadlens(command, fleet, "--out", output_paths[mode], *mode_arguments[mode])
                for mode in (0, *(1, 2) * REPEATS)
            )
            single, double = (sorted(clustered[mode::2])[REPEATS // 2] for mode in range(2))
            if not all(
                filecmp.cmp(output_paths[0], out, shallow=False) for out in output_paths[1:]
            ):
                raise AssertionError(f"the outputs for {fleet.name} differ")
            times_s = local.wall_s, single.wall_s, double.wall_s
            return [
                command,
                site_count,
                layout,
                *times_s,
                single.wall_s / double.wall_s,
                double.peak_mb,
            ]

        measure_case("disaggregate", 40, "by site")  # warm-up
        measure_case("rules", 12, "by site")
        header = ["Command", "Site-years", "Layout", "No scheduler, s", "One worker, s"]
        header += ["Two workers, s", "Speedup", "Client's peak MB"]
        print_table(header, (measure_case(*case) for case in CASES))


def write_fleet(command: str, site_count: int, layout: str, directory: Path) -> None:
    make_table = make_building_table if command == "rules" else make_home_table
    years = [make_table("", seed, 365) for seed in range(DISTINCT_SITE_COUNT)]
    fleet = pl.concat(
        years[index % DISTINCT_SITE_COUNT].with_columns(site=pl.lit(f"site-{index}"))
        for index in range(site_count)
    )
    write_dataset(fleet, layout, directory)


if __name__ == "__main__":
    main()
