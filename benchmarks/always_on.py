"""Score the always-on load, and the detection of its rise, on measured homes.

Usage: python benchmarks/always_on.py
The thresholds were chosen on the OPSD and REFIT homes. The WPuQ homes are held out.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from loadlens.arrays import Floats
from loadlens.models.always_on import estimate_always_on, find_always_on_rise, measure_quiet_hours

DATA_DIRECTORY = Path(os.environ.get("LOADLENS_DATA", "../shared/data"))
ADDED_KW = 0.12
MIN_HEATED_FLOOR_KW = 0.15


def read_homes(source: str) -> Iterator[list[tuple[Floats, Floats]]]:
    """Yield each home's complete weeks as hourly kWh of mains and of mains without heating."""
    if source == "wpuq":
        tables = [
            pl.read_parquet(path)
            .group_by(hour=pl.col("timestamp").dt.truncate("1h"))
            .agg(
                mains=pl.col("mains").mean() / 1000,
                hvac=pl.sum_horizontal("^hvac.*$").mean() / 1000,
            )
            for path in sorted(DATA_DIRECTORY.glob("minutes/coarse/wpuq-*.parquet"))
            if "mains" in pl.read_parquet_schema(path)
        ]
    else:
        table = pl.read_csv(DATA_DIRECTORY / f"homes/{source}.csv.gz", infer_schema_length=None)
        tables = table.with_columns(
            hour=pl.col("timestamp").str.slice(0, 19).str.to_datetime(),
            hvac=pl.col("hvac") if "hvac" in table else 0.0,
        ).partition_by("home")
    for table in tables:
        complete = table.drop_nulls(["mains", "hvac"]).sort("hour")
        weeks = complete.with_columns(week=pl.col("hour").dt.truncate("1w")).partition_by("week")
        yield [
            (week["mains"].to_numpy(), (week["mains"] - week["hvac"]).to_numpy())
            for week in weeks
            if len(week) >= 150
        ]


def score_source(source: str) -> None:
    """Print the scores of the homes in `source`."""
    heated, unheated, rises = [], [], []
    for weeks in read_homes(source):
        history = [quiet for mains, _ in weeks if (quiet := measure_quiet_hours(mains))]
        for index, (mains_kwh, household_kwh) in enumerate(weeks):
            if (truth := measure_quiet_hours(household_kwh)) is None:
                continue
            result = estimate_always_on(history[index], reversed(history[:index]))
            kw = np.nan if result.kw is None else result.kw
            errors = (result.has_heating, result.floor_kw - truth.floor_kw, kw - truth.floor_kw)
            is_heated = errors[1] > MIN_HEATED_FLOOR_KW
            (heated if is_heated else unheated).append(errors)
            if index >= 4 and not is_heated:
                unchanged, changed = (
                    find_always_on_rise(mains_kwh + added_kw, history[index - 4 : index])
                    for added_kw in (0, ADDED_KW)
                )
                rises.append((bool(unchanged), changed.kw if changed else np.nan))
    print(source)
    for title, rows in (("heated", heated), ("other", unheated)):
        if rows:
            flagged, floor_errors_kw, errors_kw = np.abs(np.array(rows, np.float64)).T
            print(
                f"  {len(rows)} {title} weeks: {flagged.mean():.0%} attributed to heating,"
                f" {np.isnan(errors_kw).mean():.0%} without a figure; mean error"
                f" {1000 * np.nanmean(errors_kw):.0f} W,"
                f" floor {1000 * floor_errors_kw.mean():.0f} W"
            )
    reported, rises_kw = np.array(rises, np.float64).T
    print(
        f"  +{1000 * ADDED_KW:.0f} W found in {np.isfinite(rises_kw).mean():.0%} of {len(rises)}"
        f" weeks, as {1000 * np.nanmedian(rises_kw):.0f} W;"
        f" a rise in {reported.mean():.0%} unchanged"
    )


if __name__ == "__main__":
    for name in ("measured-opsd", "mains-only-refit", "wpuq"):
        score_source(name)
