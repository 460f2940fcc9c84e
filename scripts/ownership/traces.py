"""Hourly traces from the data sets, arranged as one year of 52 weeks."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from loadlens.arrays import Floats, Ints
from loadlens.models.homes import HomeHours
from scripts.appliance_model.corpus import DEVELOPMENT_HOMES

YEAR_HOURS = 52 * 168
YEAR_START_S = 1514764800  # Monday, 1 January 2018
# Homes whose heat pump also heats their water.
HEAT_PUMP_HOMES = r"wpuq.*|opsd-[14]"


class Background(NamedTuple):
    """A home's kW by hour without an EV or electric space heating, NaN where missing."""

    name: str
    kw: Floats
    lacks_water_heating: bool  # false if that is unknown
    heat_pump_kw: Floats | None = None  # this and the next two are measured, and not part of `kw`
    ev_kw: Floats | None = None
    solar_kw: Floats | None = None

    @property
    def is_held_out(self) -> bool:
        """Whether the home is in the appliance model's test fold."""
        return not re.fullmatch(f"{DEVELOPMENT_HOMES}|(resstock|refit-unidentified).*", self.name)


def read_homes(data_directory: Path, name: str) -> dict[str, dict[str, Floats]]:
    """Return the columns of each home in the tidy file `name`."""
    table = pl.read_csv(data_directory / "homes" / f"{name}.csv.gz", infer_schema_length=0)
    table = table.with_columns(
        pl.col("timestamp").str.slice(0, 19).str.to_datetime("%FT%T"),
        pl.exclude("home", "timestamp").cast(pl.Float64),
    )
    return {
        home.replace("_", "-"): _arrange_year(rows.drop("home"))
        for (home,), rows in table.group_by("home", maintain_order=True)
    }


def read_watts(path: Path) -> dict[str, Floats]:
    """Return the hourly kW of each column in the Parquet file at `path`."""
    table = pl.read_parquet(path).sort("timestamp")
    hourly = table.group_by_dynamic("timestamp", every="1h").agg(pl.all().mean() / 1000)
    return _arrange_year(hourly)


def read_backgrounds(data_directory: Path) -> list[Background]:
    """Return the homes that have at least 30 weeks of mains."""
    homes = {}
    for name in ("mains-only-refit", "measured-precon", "measured-opsd"):
        homes |= read_homes(data_directory, name)
    for path in sorted(data_directory.glob("minutes/coarse/wpuq-*.parquet")):
        homes[path.stem.removesuffix("-2019")] = read_watts(path)
    backgrounds = []
    for name, columns in homes.items():
        heat_pump_kw = None
        if re.fullmatch(HEAT_PUMP_HOMES, name):
            heat_pump_kw = np.sum([kw for key, kw in columns.items() if "hvac" in key], axis=0)
        ev_kw, solar_kw = columns.get("ev"), columns.get("solar")
        kw = columns.get("mains", np.full(YEAR_HOURS, np.nan))
        kw = np.maximum(kw - sum(part for part in (heat_pump_kw, ev_kw) if part is not None), 0)
        if np.isfinite(kw).sum() >= 30 * 168:
            backgrounds.append(
                Background(name, kw, heat_pump_kw is not None, heat_pump_kw, ev_kw, solar_kw)
            )
    return backgrounds


def build_home(kw: Floats, temperature_c: Floats | None, weeks: Ints) -> HomeHours:
    """Return the ascending `weeks` of the year's `kw` as a home. Week 52 is week 0 a year later."""
    hours = (168 * weeks[:, None] + np.arange(168)).ravel()
    indices = hours % YEAR_HOURS
    return HomeHours(
        "home",
        YEAR_START_S + 3600 * hours,
        0 * hours,
        kw[indices],
        temperature_c=None if temperature_c is None else temperature_c[indices],
    )


def _arrange_year(table: pl.DataFrame) -> dict[str, Floats]:
    """Index the columns by ISO week and hour of the week. The latest value of an hour applies."""
    time = table["timestamp"].dt
    weeks, days, hours = (
        part().to_numpy().astype(int) for part in (time.week, time.weekday, time.hour)
    )
    indices = (weeks - 1) * 168 + (days - 1) * 24 + hours
    columns = {}
    for column in table.drop("timestamp"):
        values = column.to_numpy().astype(float)
        if (is_used := np.isfinite(values) & (indices < YEAR_HOURS)).any():
            columns[column.name] = np.full(YEAR_HOURS, np.nan)
            columns[column.name][indices[is_used]] = values[is_used]
    return columns
