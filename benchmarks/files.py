"""Time to read homes from CSV, compared with pandas, which neither streams nor validates."""

import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.support import measure_best_time_s, print_table
from loadlens.files.homes import read_homes


def write_tidy_file(path: Path, home_count: int) -> Path:
    bounds = datetime(2023, 1, 1), datetime(2024, 1, 1)
    times = pl.datetime_range(*bounds, "1h", closed="left", time_zone="Europe/Berlin", eager=True)
    kwh = np.random.default_rng(0).gamma(2, 0.2, len(times)).round(4)
    year = pl.DataFrame({"timestamp": times.dt.strftime("%Y-%m-%dT%H:%M:%S%:z"), "mains": kwh})
    with path.open("wb") as file:
        for home in range(home_count):
            rows = year.select(pl.lit(f"home_{home}").alias("home"), pl.all())
            rows.write_csv(file, include_header=not home)
    return path


def sum_with_loadlens(path: Path) -> float:
    return sum(home.mains_kwh.sum() for home in read_homes([path]))


def sum_with_pandas(path: Path) -> float:
    table = pd.read_csv(path)
    codes, texts = pd.factorize(table["timestamp"])  # each distinct time is parsed once
    table["timestamp"] = pd.to_datetime(texts, utc=True, format="ISO8601")[codes]
    return sum(rows["mains"].sum() for _, rows in table.groupby("home", sort=False))


def measure_reading(directory: Path, home_count: int) -> list[object]:
    path = write_tidy_file(directory / "tidy.csv", home_count)
    repeats = 1 if home_count > 100 else 3
    loadlens_s, pandas_s = (
        measure_best_time_s(partial(read, path), repeats)
        for read in (sum_with_loadlens, sum_with_pandas)
    )
    return [home_count, loadlens_s, pandas_s, pandas_s / loadlens_s]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        print_table(
            ["Home-years read from CSV", "loadlens s", "pandas s", "pandas / loadlens"],
            (measure_reading(Path(name), homes) for homes in (1, 100, 1000)),
        )


if __name__ == "__main__":
    main()
