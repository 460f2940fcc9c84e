"""Reading of the data sets, with what is known about the labels of each."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from loadlens.arrays import Floats32
from loadlens.models.calendar import FIRST_MONDAY_S
from scripts.appliance_model.recordings import CATEGORIES, WEEK_MINUTES, Fold, Recording

MAX_FILLED_MINUTES = 3
# Design choices were scored on the development homes only. The other measured homes are the test.
DEVELOPMENT_HOMES = (
    r"ampds2|ukdale-2|ideal-65|refit-(1|3|5|7|9|11|13|15|17|19|21)|wpuq-sfh(03|08|11|18|27|30|36)"
    r"|opsd-[123]|precon-\d*[13579]"
)
# The categories that are fully measured or, if they have no column, absent. Every other one is
# a lower bound. The first matching pattern applies.
COMPLETE_CATEGORIES = {
    "ampds2": "laundry dishwasher hvac water_heating ev",
    "refit-2|plegma.*": "laundry dishwasher hvac ev",
    "(ukdale|ideal).*": "laundry dishwasher hvac water_heating ev",
    "refit-unidentified.*": "ev",
    "refit.*": "ev hvac",
    "wpuq.*": "hvac water_heating ev",
    "opsd-4": "laundry dishwasher hvac water_heating ev",
    "opsd.*": "laundry dishwasher ev",
    "precon.*": "dishwasher ev",
    "sceaux.*": "water_heating ev",
    "(resstock|ochre).*": "kitchen laundry refrigeration dishwasher hvac water_heating ev",
    ".*": "",
}
# Columns that mix categories, or whose values contradict their name.
IGNORED_COLUMNS = {
    "kitchen__oven_microwave_dishwasher",
    "laundry__washer_dryer_fridge_light",
    "other",
}


def read_corpus(data_directory: Path) -> list[Recording]:
    """Return every home and device, each at the finest resolution at which it is available."""
    tables: dict[str, list[pl.DataFrame]] = {}
    for path in sorted((data_directory / "minutes").glob("*/*.parquet")):
        name = re.sub(r"-year\d|-2\d\d\d(-\d\d)?$|residential|house0", "", path.stem)
        tables.setdefault(name.replace("house6", "6") if "plegma" in name else name, []).append(
            pl.read_parquet(path)
        )
    recordings = {name: _build_recording(name, pl.concat(parts)) for name, parts in tables.items()}
    for name, table in _read_hourly_tables(data_directory / "homes"):
        if name not in recordings:
            recordings[name] = _build_recording(name, table)
    return list(recordings.values())


def _read_hourly_tables(directory: Path) -> Iterator[tuple[str, pl.DataFrame]]:
    patterns = ("measured-opsd", "measured-precon", "mains-only-refit", "simulated-resstock")
    for pattern in patterns:
        table = pl.read_csv(directory / f"{pattern}.csv.gz", infer_schema=False)
        table = table.with_columns(
            pl.col("timestamp").str.slice(0, 19).str.to_datetime(),
            pl.exclude("home", "timestamp").cast(pl.Float64) * 1000,
        )
        for (home,), rows in table.group_by("home", maintain_order=True):
            name = home.replace("_", "-").replace("resstock-1881", "resstock-ca-1881")
            yield name, rows.drop("home")


def _build_recording(name: str, table: pl.DataFrame) -> Recording:
    minutes = (table["timestamp"].dt.epoch("s").to_numpy() - FIRST_MONDAY_S) // 60
    step_minutes = max(int(np.median(np.diff(minutes))), 1)
    indices = (minutes - minutes.min() // WEEK_MINUTES * WEEK_MINUTES) // step_minutes
    week_steps = WEEK_MINUTES // step_minutes
    size = (indices.max() // week_steps + 1) * week_steps

    def place_on_grid(column: str, divisor: float = 1000) -> Floats32 | None:
        if column not in table.columns or table[column].is_null().all():
            return None
        values = table[column].cast(pl.Float64).to_numpy() / divisor
        is_known = ~np.isnan(values)
        counts = np.bincount(indices[is_known], minlength=size)
        with np.errstate(invalid="ignore"):
            means = np.bincount(indices[is_known], values[is_known], size) / counts
        series = pl.Series(means, nan_to_null=True)
        if step_minutes == 1:
            series = series.forward_fill(MAX_FILLED_MINUTES)
        return series.to_numpy().astype(np.float32)

    devices_kw = {}
    for column in table.columns:
        category, _, device = column.partition("__")
        is_used = category in CATEGORIES and column not in IGNORED_COLUMNS
        if is_used and (kw := place_on_grid(column)) is not None:
            devices_kw[category, device] = np.maximum(kw, 0)
    mains_kw = place_on_grid("mains")
    fold: Fold = "test"
    if re.fullmatch(DEVELOPMENT_HOMES, name):
        fold = "development"
    elif mains_kw is None or re.match("resstock|sceaux|refit-unidentified", name):
        fold = "training"
    complete = next(text for key, text in COMPLETE_CATEGORIES.items() if re.fullmatch(key, name))
    return Recording(
        name,
        fold,
        step_minutes,
        mains_kw,
        devices_kw,
        place_on_grid("outdoor_celsius", 1) if name == "ampds2" else None,
        frozenset(complete.split()),
    )
