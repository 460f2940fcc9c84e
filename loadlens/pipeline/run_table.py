"""The table of a home's runs: `home,appliance,start,end,kwh,peak_kw,confidence`."""

from collections.abc import Collection

import numpy as np
import polars as pl

from loadlens.files.spreadsheets import escape_formula
from loadlens.models.appliances.history import split_home_minutes
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.homes import HomeHours
from loadlens.models.runs import can_detect_runs, detect_home_runs
from loadlens.models.submeters import merge_submeters
from loadlens.pipeline.estimate_writer import format_local_timestamps

RUN_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("home", "appliance", "start", "end"), pl.String()),
        **dict.fromkeys(("kwh", "peak_kw", "confidence"), pl.Float64()),
    }
)
RUN_CSV_HEADER = pl.DataFrame(schema=RUN_SCHEMA).write_csv().encode()


def build_run_table(
    model: ApplianceModel, home: HomeHours, absent: Collection[str] = ()
) -> pl.DataFrame:
    """Return a row of `RUN_SCHEMA` for each run of `home`, with local ISO 8601 times.

    The categories in `absent` have no estimated runs. A home with hourly readings has no runs.
    """
    home = merge_submeters(home, model.categories, absent)
    runs = []
    if can_detect_runs(home):
        runs = detect_home_runs(home, split_home_minutes(model, home, absent))
    if not runs:
        return pl.DataFrame(schema=RUN_SCHEMA)
    starts_s, ends_s = np.array([(run.start_s, run.end_s) for run in runs]).T
    start, end = (
        format_local_timestamps(
            times_s, home.offset_s[np.searchsorted(home.start_s, times_s, side="right") - 1]
        )
        for times_s in (starts_s, ends_s)
    )
    columns = {
        name: [getattr(run, name) for run in runs]
        for name in ("appliance", "kwh", "peak_kw", "confidence")
    }
    table = pl.DataFrame({"home": home.home, "start": start, "end": end, **columns})
    return table.select(RUN_SCHEMA.names())


def encode_run_rows(table: pl.DataFrame) -> bytes:
    """Return the rows of a `build_run_table` as CSV without a header, safe for spreadsheets."""
    escaped = table.with_columns(
        table[name].replace({text: escape_formula(text) for text in table[name].unique()})
        for name in ("home", "appliance")
    )
    return escaped.write_csv(include_header=False).encode()
