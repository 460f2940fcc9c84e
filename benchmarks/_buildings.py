"""The buildings of the alert benchmark, each with a row for every quarter hour."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from loadlens.files.buildings import read_records
from loadlens.files.options import ReadOptions
from loadlens.models.buildings import Records
from loadlens.models.calendar import get_utc_offsets_s
from loadlens.models.readings import DAY_S, QUARTER_S
from loadlens.simulator.building_faults import VariableRoles
from loadlens.simulator.buildings import simulate_building

KWH_PER_TON_HOUR = 3.517


class Site(NamedTuple):
    name: str
    records: Records
    roles: VariableRoles
    outdoor_variable: str | None
    seed_count: int  # one run with injected faults per seed
    tuned_until_s: int = 0  # the detector's constants were chosen on the records before this
    zone: str = "UTC"


def load_sites(directory: Path) -> Iterator[Site]:
    pacific = "America/Los_Angeles"
    lbnl = read_files(directory, "lbnl-kw.csv", "lbnl-temperature.csv", zone=pacific)
    load, outdoor = lbnl.columns
    lbnl = _reindex_columns(lbnl, {load: "kW", outdoor: "°F"}, pacific)
    yield Site("LBNL office", lbnl, VariableRoles(load), outdoor, seed_count=24, zone=pacific)

    # The other columns are computed from the load, and would reveal every injected fault.
    steel = _reindex_columns(read_files(directory, "steel-plant.csv"), {"Usage_kWh": "kWh"})
    yield Site(
        "Steel plant", steel, VariableRoles("Usage_kWh"), None, 4, parse_date_s("2018-07-30")
    )

    units = {"Appliances": "kWh", "lights": "kWh", "T1": "°C", "RH_1": "%", "T_out": "°C"}
    house = _reindex_columns(read_house(directory), units)
    roles = VariableRoles("Appliances", scheduled=("lights",))
    yield Site("House", house, roles, "T_out", 4, parse_date_s("2016-06-01"))

    roles = VariableRoles("electricity", "heating", "cooling")
    yield Site(
        "ASU campus", _read_campus(directory), roles, "outdoor", 1, parse_date_s("2016-01-01")
    )

    office = simulate_building(100, parse_date_s("2024-01-01"), 366, ZoneInfo("UTC"))
    yield Site("Simulated office", office, replace(roles, scheduled=("ventilation",)), "outdoor", 1)


def load_hourly_sites(directory: Path, is_tuned_on: bool) -> Iterator[Site]:
    """Yield the first year of every other hourly building, in the order of their names."""
    paths = sorted((directory / "hourly").glob("*.csv.gz"))
    for path in paths[0 if is_tuned_on else 1 :: 2]:
        units = {"electricity_kwh": "kWh", "outdoor_celsius": "°C"}
        records = _reindex_columns(read_files(path.parent, path.name), units)
        records = records.select_rows(slice(365 * DAY_S // QUARTER_S))
        name = path.name.partition(".")[0]
        yield Site(name, records, VariableRoles("electricity_kwh"), "outdoor_celsius", 1)


def read_files(directory: Path, *names: str, zone: str = "UTC") -> Records:
    options = ReadOptions(timezone=ZoneInfo(zone))
    return read_records([directory / name for name in names], options, QUARTER_S)


def read_house(directory: Path) -> Records:
    """Read the house, whose two loads are in Wh per ten minutes; the file has no units."""
    house = read_files(directory, "house-29-columns.csv.gz")
    loads = {name: house.columns[name] * 1.5 / 1000 for name in ("Appliances", "lights")}
    return replace(house, columns=house.columns | loads, units=dict.fromkeys(loads, "kWh"))


def parse_date_s(day: str) -> int:
    return int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())


def _reindex_columns(records: Records, units: Mapping[str, str], zone: str = "UTC") -> Records:
    """Put the columns in `units` on a regular grid that spans the first column's values."""
    valid_s = records.start_s[~np.isnan(records.columns[next(iter(units))])]
    start_s = np.arange(valid_s[0], valid_s[-1] + 1, QUARTER_S)
    _, rows, sources = np.intersect1d(start_s, records.start_s, return_indices=True)
    columns = {name: np.full(len(start_s), np.nan) for name in units}
    for name, column in columns.items():
        column[rows] = records.columns[name][sources]
    return Records(
        columns, dict(units), start_s, get_utc_offsets_s(start_s, ZoneInfo(zone)), QUARTER_S
    )


def _read_campus(directory: Path) -> Records:
    """Read the first two years, repeating each hourly value for its four quarter hours.

    The file has no dates and lacks a month of each year. A column gives the cosine of the day of
    the year, and the load's weekends show that the first day is a Thursday, as in 2015.
    """
    table = pl.read_csv(directory / "asu-campus.csv", infer_schema_length=None)
    cosine = table["DayOfYear_cos"].to_numpy()[::24]
    new_year_distances = np.rint(np.arccos(2 * cosine - 1) * 365 / (2 * np.pi)).astype(int)
    days, day = [], 0
    for distance in new_year_distances:
        day = next(d for d in range(day + 1, day + 366) if min(d % 365, -d % 365) == distance)
        if day > 2 * 365:
            break
        days.append(day - 1)
    scaled = {
        "electricity": table["KW"],
        "heating": table["HTmmBTU"],
        "cooling": table["CHWTON"] * KWH_PER_TON_HOUR,
        "outdoor": table["temperature"],
    }
    columns = {}
    for name, hours in scaled.items():
        grid = np.full((2 * 365, 24), np.nan)
        grid[days] = hours.to_numpy()[: 24 * len(days)].reshape(-1, 24)
        columns[name] = np.repeat(grid.ravel(), 4)
    start_s = parse_date_s("2015-01-01") + QUARTER_S * np.arange(len(columns["outdoor"]))
    units = dict.fromkeys(scaled, "kW") | {"outdoor": "°C"}
    return Records(columns, units, start_s, np.zeros_like(start_s), QUARTER_S)
