"""Simulated fleets as tables, and as Parquet data sets in several partition layouts."""

from zoneinfo import ZoneInfo

import polars as pl

from loadlens.simulator.buildings import simulate_building
from loadlens.simulator.homes import simulate_home

ZONE = ZoneInfo("Europe/Berlin")
START_S = 1_426_460_400  # Monday 2015-03-16, two weeks before a DST transition
LAYOUTS = ("by site", "by date", "by both", "parts", "shuffled", "one file")


def _make_timestamps(start_s):
    times = pl.from_epoch(pl.Series(start_s), "s").dt.replace_time_zone("UTC")
    return times.dt.convert_time_zone(ZONE.key)


def make_home_table(name, seed, days):
    home = simulate_home(seed, START_S, days, ZONE)
    return pl.DataFrame(
        {"site": name, "timestamp": _make_timestamps(home.start_s), "mains": home.mains_kwh}
    )


def make_building_table(name, seed, days):
    records = simulate_building(seed, START_S, days, ZONE)
    columns = {variable: values.tolist() for variable, values in records.columns.items()}
    return pl.DataFrame({"site": name, "timestamp": _make_timestamps(records.start_s), **columns})


def write_dataset(table, layout, directory):
    directory.mkdir()
    dated = table.with_columns(date=pl.col("timestamp").dt.date().dt.truncate("1w"))
    keys = {"by site": ["site"], "by date": ["date"], "by both": ["date", "site"]}.get(layout)
    if keys:
        source = dated if "date" in keys else table
        for values, part in source.partition_by(keys, as_dict=True, include_key=False).items():
            partition_directory = directory.joinpath(
                *(f"{key}={value}" for key, value in zip(keys, values, strict=True))
            )
            partition_directory.mkdir(parents=True)
            part.write_parquet(partition_directory / "part-0.parquet")
        return directory
    table = table.sample(fraction=1, shuffle=True, seed=0) if layout == "shuffled" else table
    rows_per_file = len(table) if layout == "one file" else len(table) // 7 + 1
    for index, part in enumerate(table.iter_slices(rows_per_file)):
        part.write_parquet(directory / f"part-{index}.parquet")
    return directory
