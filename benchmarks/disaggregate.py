"""Time and memory of `loadlens disaggregate`, compared with CSV I/O of the same size.

Each home is the same measured year, scaled by a different factor.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

lazy import polars as pl

from benchmarks.support import print_table, require_data_directory, run_loadlens

HOURS_PER_YEAR = 8760


def main() -> None:
    source = require_data_directory() / "homes" / "measured-opsd.csv.gz"
    # Generate data in a subprocess: a child's peak memory includes that of its parent.
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with executor, tempfile.TemporaryDirectory() as directory:
        homes, out = Path(directory, "homes.csv"), Path(directory, "out.csv")

        def measure_case(count: int) -> list[object]:
            executor.submit(write_homes, source, count, homes).result()
            usage = run_loadlens("disaggregate", homes, "--out", out)
            return [count, *usage, executor.submit(time_csv_copy, homes, out).result()]

        measure_case(1)  # warm-up: compiles the kernels
        header = ["Home-years", "Seconds", "CPU seconds", "Peak MB", "Polars' CSV alone, seconds"]
        print_table(header, map(measure_case, (1, 100, 1000)))


def write_homes(source: Path, home_count: int, path: Path) -> None:
    hours = pl.read_csv(source, columns=["home", "timestamp", "mains"]).drop_nulls()
    year = hours.filter(pl.col("home") == "opsd_4").head(HOURS_PER_YEAR)
    with path.open("wb") as file:
        for index in range(home_count):
            mains = (pl.col("mains") * (0.5 + index / 1000)).round(4)
            year.with_columns(home=pl.lit(f"home-{index}"), mains=mains).write_csv(
                file, include_header=index == 0
            )


def time_csv_copy(input_path: Path, output_path: Path) -> float:
    """Return the seconds that polars needs to read the input and write an equally wide output."""
    names = pl.scan_csv(output_path).collect_schema().names()[2:]
    started_s = time.perf_counter()
    parts = {name: pl.col("mains") / len(names) for name in names}
    pl.scan_csv(input_path).select("home", "timestamp", **parts).sink_csv(
        output_path, float_precision=6
    )
    return time.perf_counter() - started_s


if __name__ == "__main__":
    main()
