"""One meter's hourly load and the outdoor temperature, from a building's files."""

from collections.abc import Sequence

import numpy as np

from loadlens.errors import InputError
from loadlens.files.buildings import build_records
from loadlens.files.diagnostics import quote_value, quote_values
from loadlens.files.grid import Source
from loadlens.files.options import DEFAULT_OPTIONS, ReadOptions
from loadlens.files.table import Table
from loadlens.models.baseline.load import (
    HourlyLoad,
    build_hourly_load,
    find_load_variables,
    find_temperature_variable,
    get_variable_units,
)
from loadlens.models.buildings import TEXT
from loadlens.models.readings import HOUR_S


def read_building_load(
    sources: Sequence[Source],
    options: ReadOptions = DEFAULT_OPTIONS,
    meter: str | None = None,
    temperature: str | None = None,
) -> tuple[HourlyLoad, str, str | None]:
    """Return the load of every hour in `sources`, and the names of its meter and temperature.

    `meter` and `temperature` name variables, and are inferred by default. Hourly rows are read
    unchanged, and other rows are resampled.
    """
    tables = [Table(source, options, for_homes=False) for source in sources]
    unread_tables = [table.copy_with_frames(table.grid.iter_frames()) for table in tables]
    rows = records = build_records(tables, None)
    if rows.start_s is None or rows.period_s != HOUR_S or (np.diff(rows.start_s) % HOUR_S).any():
        records = build_records(unread_tables, HOUR_S)
    path, units = tables[0].grid.path, get_variable_units(records)
    if (rows.period_s or 0) > 1.1 * HOUR_S and len(tables) == 1:
        raise InputError(f"{path}: the rows are over an hour apart. Export hourly or finer rows")
    numeric_names = [name for name, unit in units.items() if unit != TEXT]
    for option, name in (("--meter", meter), ("--temperature", temperature)):
        if name is not None and name not in numeric_names:
            raise InputError(
                f"{path}: {option} {quote_value(name)} is not one of its numeric variables, "
                f"{quote_values(numeric_names)}"
            )
    meter = meter or next(iter(find_load_variables(units)), None)
    if meter is None:
        raise InputError(
            f"{path}: none of {quote_values(numeric_names)} has a unit of energy or power. "
            "Give it with --unit, or name a column of kWh with --meter"
        )
    temperature = temperature or find_temperature_variable(units)
    load = build_hourly_load(records, meter, temperature)
    if records is not rows:
        # Resampling omits the hours whose rows have only empty cells.
        assert rows.start_s is not None and rows.offset_s is not None
        load = load.add_missing_hours(rows.start_s, rows.offset_s)
    return load, meter, temperature
