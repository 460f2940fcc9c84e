"""Reader for Home Assistant's Energy dashboard download: a row per entity, a column per hour."""

import csv
from itertools import dropwhile
from pathlib import Path

import polars as pl

from loadlens.errors import InputError
from loadlens.files.grid import Grid, add_line_numbers
from loadlens.files.header_patterns import normalize_header

CHANNELS = {  # by row type, with the sign. Other types are costs, gas, water or derived values.
    "grid_consumption": ("import", 1),
    "grid_return": ("export", 1),
    "solar_production": ("solar", 1),
    "battery_in": ("battery", 1),
    "battery_out": ("battery", -1),
}


def is_dashboard_header(row: list[str]) -> bool:
    """Return whether the cells of `row` are the dashboard's header."""
    is_time = len(row) > 3 and row[3].strip()[:1].isdigit()
    return is_time and list(map(normalize_header, row[:3])) == ["entity id", "type", "unit"]


def read_energy_dashboard(path: Path, text: str, separator: str) -> Grid:
    """Transpose `text` to a column of kWh per channel and device. A channel sums its entities."""
    lines = csv.reader(text.split("\n"), delimiter=separator, skipinitialspace=True)
    try:
        header, *rows = dropwhile(lambda row: not is_dashboard_header(row), lines)
    except csv.Error, ValueError:
        raise InputError(f'{path}: a quotation mark (") is unbalanced. Remove it.') from None
    parts: dict[str, list[pl.Series]] = {}
    for entity, row_type, _, *cells in (row for row in rows if len(row) > 3):
        if row_type in CHANNELS or row_type == "device_consumption":
            name, sign = CHANNELS.get(row_type, (f"device {entity}", 1))
            texts = (cell.strip().replace(",", ".") for cell in [*cells, *[""] * len(header)])
            try:
                kwh = [
                    sign * float(text) if text else None
                    for text, _ in zip(texts, header[3:], strict=False)
                ]
            except ValueError as error:
                raise InputError(
                    f"{path}: {entity[:60]}: {str(error)[:99]}. Fix the cell."
                ) from None
            parts.setdefault(name, []).append(pl.Series(kwh, dtype=pl.Float64))
    columns = {"start": pl.Series(header[3:])}
    for name, group in parts.items():
        entities = pl.DataFrame({str(index): kwh for index, kwh in enumerate(group)})
        is_known = pl.any_horizontal(pl.all().is_not_null())
        columns[name] = entities.select(
            pl.when(is_known).then(pl.sum_horizontal(pl.all()))
        ).to_series()
    frame = add_line_numbers(pl.DataFrame(columns), 4)
    units = dict.fromkeys(range(1, len(columns)), "kWh")
    return Grid(path, list(columns), lambda: iter([frame]), units, position_label="column")
