"""The table of `disaggregate --summary`, which has a row for each home."""

import numpy as np
import polars as pl

from loadlens.files.spreadsheets import escape_formula
from loadlens.models.summary.statistics import Statistics
from loadlens.pipeline.estimate_writer import CsvChunk

DECIMALS = 4


def build_summary_table(home: str, summary: Statistics) -> pl.DataFrame:
    """Return the `summary` of the home named `home` as one row. An undetermined value is null."""
    cells = {
        name: value and round(value, 1 if name.endswith("_kwh") else DECIMALS)
        for name, value in summary.items()
    }
    schema = {"home": pl.String, **dict.fromkeys(cells, pl.Float64)}
    return pl.DataFrame([{"home": home, **cells}], schema)


def encode_summary_row(home: str, summary: Statistics) -> CsvChunk:
    """Return the row of `build_summary_table` as CSV that is safe for spreadsheets."""
    table = build_summary_table(escape_formula(home), summary)
    text = table.write_csv(include_header=False, float_scientific=False)
    return CsvChunk(table.columns, np.frombuffer(text.encode(), np.uint8))
