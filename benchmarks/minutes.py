"""The stored size of minutes on measured homes, and the time to compute them for a year."""

import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.support import print_table
from loadlens.files.homes import read_channels
from loadlens.files.options import DEFAULT_OPTIONS
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import StreamSeries, aggregate_series, convert_to_buckets
from loadlens.models.readings import DAY_S, HOUR_S, Stream
from loadlens.store import schema
from loadlens.store.minutes import write_minutes

DATA_DIRECTORY = Path(os.environ.get("LOADLENS_DATA", "../shared/data"), "minutes")
QUARTER_HOUR_FILE = "coarse/wpuq-sfh03-2019.parquet"
START_S, YEAR_S = 1_735_689_600, 365 * DAY_S


def measure_day_bytes(path: Path) -> tuple[float, float]:
    """Return the days of mains in `path`, and the bytes of SQLite pages that one of them takes."""
    (home,) = read_channels([path], DEFAULT_OPTIONS, None)
    buckets = convert_to_buckets("mains", home.channels["mains"])
    db = sqlite3.connect(":memory:", isolation_level=None)
    schema.apply_migrations(db, 0)
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    (empty_bytes,) = db.execute(query).fetchone()
    for bucket in buckets:  # hour by hour, as the daemon writes them
        write_minutes(db, 1, "mains", [bucket], 0)
    day_count = len(buckets) * HOUR_S / DAY_S
    return day_count, (db.execute(query).fetchone()[0] - empty_bytes) / day_count


def simulate_years() -> Iterator[tuple[str, list[StreamSeries]]]:
    """Yield the title and the readings of a simulated year, for several kinds of meter."""
    for period_s in (60, 10):
        time_s = START_S + np.arange(0.0, YEAR_S, period_s)
        generator = np.random.default_rng(0)
        kw = generator.lognormal(-1, 0.8, YEAR_S // 600).repeat(600 // period_s)
        kw *= generator.normal(1, 0.02, len(kw))
        kwh = (100 + (kw.cumsum() - kw) * period_s / HOUR_S).round(2)
        power = StreamSeries(Stream("mains", "power"), time_s, kw)
        register = StreamSeries(Stream("mains", "register"), time_s, kwh)
        yield f"Power, {period_s} s", [power]
        yield f"Register of 0.01 kWh, {period_s} s", [register]
        if period_s == 60:
            yield f"Both, {period_s} s", [register, power]


def measure_cpu_s(all_series: list[StreamSeries], with_minutes: bool) -> float:
    """Return the lower CPU time of two runs, since the first may compile."""
    durations_s = []
    for _ in range(2):
        start_s = time.process_time()
        aggregate_series(all_series, BucketTiming(HOUR_S), with_minutes=with_minutes)
        durations_s.append(time.process_time() - start_s)
    return min(durations_s)


def main() -> None:
    if DATA_DIRECTORY.is_dir():
        paths = [*sorted(DATA_DIRECTORY.glob("homes/*")), DATA_DIRECTORY / QUARTER_HOUR_FILE]
        sizes = [[path.stem, *measure_day_bytes(path)] for path in paths]
        print_table(["Home", "Days", "Bytes a day"], sizes)
    else:
        print(f"Skipped the sizes: {DATA_DIRECTORY} does not exist. Set LOADLENS_DATA.\n")
    rows = [
        [title, measure_cpu_s(all_series, False), measure_cpu_s(all_series, True)]
        for title, all_series in simulate_years()
    ]
    print_table(["A year of", "Hours, CPU s", "Hours and minutes, CPU s"], rows)


if __name__ == "__main__":
    main()
