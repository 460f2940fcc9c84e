"""Conversion between users' DataFrames and the polars frames of the readers and writers.

The conversion goes through numpy, because that of polars needs pyarrow for most pandas columns.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import date, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import narwhals as nw
import polars as pl

from loadlens.errors import InputError
from loadlens.files.formats.parquet import build_frame_grid
from loadlens.files.grid import Source
from loadlens.files.options import ReadOptions
from loadlens.models.channels import MAINS

FRAME_NAME = "DataFrame"  # in place of a file's name
MAX_ROW_NUMBER = 10**8  # a larger number in an index is a Unix time
ISO_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")
OPTION_CHOICES = {
    "unit": ("W", "kW", "Wh", "kWh", "MWh"),
    "kind": ("interval", "register", "power"),
    "stamp": ("start", "end"),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": ("point", "comma"),
}


@dataclass(frozen=True)
class InputData:
    """The sources to read, and the library and time zone in which to return their results."""

    sources: list[Source]
    options: ReadOptions
    backend: Any  # an eager nw.Implementation
    time_zone: str | None  # None for naive times
    integer_columns: frozenset[str]

    def convert_result(self, table: pl.DataFrame) -> Any:
        """Return `table`, whose datetimes are in UTC, in the library and zone of the input."""
        for name in self.integer_columns.intersection(table.columns, ("home", "site")):
            if not (ids := table[name].cast(pl.Int64, strict=False)).has_nulls():
                table = table.with_columns(ids)  # so that the result joins to the input
        columns = {column.name: column.to_numpy(writable=True) for column in table}
        frame = (
            nw.from_native(table)
            if self.backend.is_polars()
            else nw.from_dict(columns, backend=self.backend)
        )
        for name in table.select(pl.selectors.datetime()).columns:
            times = frame[name].dt.replace_time_zone("UTC" if self.time_zone else None)
            frame = frame.with_columns(
                times.dt.convert_time_zone(self.time_zone) if self.time_zone else times
            )
        return frame.to_native()


def open_input(data: Any, options: Mapping[str, Any], series_name: str) -> InputData:
    """Wrap `data`: a DataFrame, a Series with a time index, a path, or a list of those.

    `options` has the fields of ReadOptions. An unnamed Series is called `series_name`. If that is
    MAINS, a single Series is the mains whatever its name.
    """
    if series_name == MAINS and _is_series(data) and data.name not in (None, "", MAINS):
        options = {"columns": {MAINS: str(data.name)}, **options}
    read_options = _build_read_options(options)
    sources: list[Source] = []
    backend, time_zones = nw.Implementation.POLARS, list[str | None]()
    integer_columns: set[str] = set()
    for item in data if isinstance(data, list | tuple) else [data]:
        if isinstance(item, str | os.PathLike):
            sources.append(Path(item).expanduser())
            continue
        frame = _wrap_frame(item, series_name)
        backend, table = frame.implementation, _convert_to_polars(frame)
        time_zones += [d.time_zone for d in table.dtypes if isinstance(d, pl.Datetime)]
        integer_columns.update(table.select(pl.selectors.integer()).columns)
        sources.append(build_frame_grid(table, FRAME_NAME))
    if not sources:
        raise InputError("data is an empty list. Pass a DataFrame or a path")
    time_zone = read_options.timezone.key if read_options.timezone else [*time_zones, "UTC"][0]
    return InputData(sources, read_options, backend, time_zone, frozenset(integer_columns))


def _build_read_options(options: Mapping[str, Any]) -> ReadOptions:
    values = {name: value for name, value in options.items() if value is not None}
    names = [field.name for field in fields(ReadOptions)]
    for name, value in values.items():
        if name not in names:
            raise TypeError(f"unexpected keyword argument {name!r}; read options: {names}")
        if name in OPTION_CHOICES and value not in OPTION_CHOICES[name]:
            raise InputError(f"{name}={value!r} is not one of {', '.join(OPTION_CHOICES[name])}")
    if "timezone" in values:
        if (zone := _find_zone(str(values["timezone"]))) is None:
            raise InputError(f"timezone={values['timezone']!r} is not a name such as Europe/Berlin")
        values["timezone"] = zone
    if isinstance(columns := values.get("columns"), Mapping):
        values["columns"] = tuple(
            (name, header) for name, headers in columns.items() for header in list_names(headers)
        )
    if isinstance(first_time := values.get("first_time"), str):
        values["first_time"] = parse_time("first_time", first_time)
    values["ignore"] = list_names(values.get("ignore", ()))
    return ReadOptions(**values)


def parse_time(name: str, text: str) -> datetime:
    """Parse `text`, the ISO 8601 value of the parameter `name`. Raises InputError."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{name}={text!r} is not a time such as 2026-03-01T18:00") from None


def list_names(names: Any) -> tuple[str, ...]:
    """Return `names`, which is one name or a collection of them, as a tuple of strings."""
    return tuple(map(str, [names] if isinstance(names, str | int | date) else names))


def _find_zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        return None


def _is_series(data: Any) -> bool:
    return nw.dependencies.is_pandas_series(data) or nw.dependencies.is_polars_series(data)


def _wrap_frame(data: Any, series_name: str) -> nw.DataFrame[Any]:
    if nw.dependencies.is_pandas_series(data):
        data = data.to_frame(series_name if data.name is None else data.name)
    if nw.dependencies.is_pandas_dataframe(data):
        data = _move_index_to_columns(data)
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.Series):
        return frame.alias(frame.name or series_name).to_frame()
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"data must be a DataFrame, a Series or a path, not {type(data).__name__}")
    return frame


def _move_index_to_columns(frame: Any) -> Any:
    """Return the pandas `frame` with string headers, and a column per time or named index level."""
    frame, index = frame.set_axis(list(map(str, frame.columns)), axis=1), frame.index
    for name in frame.columns[frame.columns.duplicated()]:
        raise InputError(f"{FRAME_NAME}: two columns are called {name!r}. Rename or delete one")
    for level in reversed(range(index.nlevels)):
        values = index.get_level_values(level)
        values = values.to_timestamp() if hasattr(values, "to_timestamp") else values  # periods
        if values.dtype.kind in "iu" and values.is_unique and not (values > MAX_ROW_NUMBER).any():
            continue
        is_time = values.dtype.kind == "M" or (
            len(values) and ISO_TIME_PATTERN.match(str(values[-1]))
        )
        name = str(values.name or "timestamp")
        if (values.name or is_time) and name not in frame.columns:
            frame.insert(0, name, values)
    return frame


def _convert_to_polars(frame: nw.DataFrame[Any]) -> pl.DataFrame:
    if frame.implementation.is_polars():
        return frame.to_polars()
    return pl.DataFrame([_convert_column(column) for column in frame.iter_columns()])


def _convert_column(column: nw.Series[Any]) -> pl.Series:
    dtype = column.dtype
    if dtype.is_numeric():
        is_exact = dtype.is_integer() and not column.null_count()
        numbers = (column if is_exact else column.cast(nw.Float64)).to_numpy()
        return pl.Series(column.name, numbers, nan_to_null=True)
    if isinstance(dtype, nw.Datetime) and (not dtype.time_zone or _find_zone(dtype.time_zone)):
        times = pl.Series(column.name, column.to_numpy().astype("datetime64[us]"))
        if not dtype.time_zone:
            return times
        return times.dt.replace_time_zone("UTC").dt.convert_time_zone(dtype.time_zone)
    # This includes times with fixed or mixed offsets, which the reader parses like a file's.
    cells = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return pl.Series(column.name, [None if null else str(cell) for cell, null in cells], pl.String)
