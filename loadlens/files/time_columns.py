"""Detection and parsing of the columns that give each row's time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import polars as pl

from loadlens.arrays import Bools, Floats, Ints
from loadlens.files import header_patterns
from loadlens.files.diagnostics import Diagnostics, quote_value
from loadlens.files.grid import LINE_COLUMN, Grid
from loadlens.files.header_patterns import normalize_header
from loadlens.files.options import ReadOptions
from loadlens.files.timestamps import (
    DATE_ORDERS,
    MAX_OFFSET_S,
    DateParser,
    ParsedTimes,
    convert_numeric_times,
    convert_temporal_column,
    find_valid_date_orders,
    narrow_date_orders,
    parse_epoch_day,
    parse_times_of_day,
    parse_timestamps,
    split_timestamps,
)
from loadlens.models.readings import DAY_S, HOUR_S

SAMPLE_CELL_COUNT = 200
TIME_ONLY_PATTERN = r"(?i)^\s*(1899-12-3[01] )?\d\d?(:\d\d|\s*[ap]m)"
HEADER_OFFSET_PATTERN = re.compile(
    r"(?i)(?<![a-z])(?:utc|gmt)(?![a-z]) ?(?:([+-])(\d\d?):?(\d\d)?)?"
)
HEADER_ZONE_PATTERN = re.compile(r"(?<=\()[A-Z][a-z]+(/[A-Za-z_-]+){1,2}(?=\))")
NUMERIC_TIME_RANGE_S = (6e8, 2.6e9)  # 1989 to 2052; other numbers are probably counters
# Pairs of the highest interval number in a day and the step in seconds that it implies.
INTERVAL_STEPS = ((25, HOUR_S), (50, 1800), (100, 900), (150, 600), (300, 300), (1500, 60))


class TimeColumns(NamedTuple):
    """Indices of the columns that together give a row's time."""

    timestamp: int  # a date with an optional time, or the day of the month
    year_month: tuple[int, int] | None = None
    time_of_day: int | None = None
    interval_number: int | None = None  # of the hour or interval within its day
    minute: int | None = None
    local_timestamp: int | None = None  # local time that accompanies a UTC timestamp
    redundant: tuple[int, ...] = ()  # unused time columns, such as the interval end

    @property
    def indices(self) -> set[int]:
        columns = [self.timestamp, self.time_of_day, self.interval_number, self.minute]
        columns += [self.local_timestamp, *(self.year_month or ()), *self.redundant]
        return {column for column in columns if column is not None}


def find_time_columns(names: dict[int, str], sample: pl.DataFrame) -> TimeColumns | None:
    """Return the time columns, or None if there are none.

    `names` maps candidate column indices to normalized headers. Columns are classified by their
    cells in `sample`, and headers break ties.
    """
    column_types = {
        column: _classify_time_column(name, sample.to_series(column))
        for column, name in names.items()
    }
    is_influxdb = {"start", "stop", "time"} <= set(names.values())
    reading_types = {
        index: column_type
        for index, column_type in column_types.items()
        if not header_patterns.METADATA_TIME.search(names[index])
    }
    if set(reading_types.values()) & {"zoned", "utc", "naive", "date"}:
        column_types = dict.fromkeys(column_types, "other") | reading_types

    def find_by_type(*expected_types: str) -> list[int]:
        def get_rank(column: int) -> tuple[bool, int, bool, bool]:
            name, cells = names[column], sample.to_series(column).head(SAMPLE_CELL_COUNT)
            # Such as the bounds of a query. A short file's date is constant too, but comes first.
            is_constant = column_types[column] != "date" and cells.n_unique() == 1
            is_constant |= is_influxdb and name != "time"
            unnamed = not header_patterns.TIME.search(name)
            return (
                is_constant,
                expected_types.index(column_types[column]),
                unnamed,
                is_end_header(name),
            )

        return sorted(
            (column for column in column_types if column_types[column] in expected_types),
            key=get_rank,
        )

    def find_by_header(pattern: re.Pattern[str]) -> int | None:
        return next((column for column, name in names.items() if pattern.search(name)), None)

    timestamp_columns = find_by_type("zoned", "utc", "naive")
    date_columns = find_by_type("date")
    time_columns = find_by_type("time")
    time_columns = [
        column
        for column in time_columns
        if header_patterns.TIME.search(names[column]) or date_columns
    ]
    number_column = find_by_header(header_patterns.PERIOD_NUMBER)
    if number_column is not None and column_types[number_column] != "count":
        number_column = None
    named_timestamps = [
        column for column in timestamp_columns if header_patterns.TIME.search(names[column])
    ]
    if date_columns and not named_timestamps and (time_columns or number_column is not None):
        timestamp_columns = []
    if timestamp_columns:
        first, naive = timestamp_columns[0], find_by_type("naive")
        has_local_column = (
            naive
            and column_types[first] == "utc"
            and is_end_header(names[naive[0]]) == is_end_header(names[first])
        )
        redundant = (
            *timestamp_columns[1:],
            *date_columns,
            *(index for index in time_columns if header_patterns.TIME.search(names[index])),
        )
        return TimeColumns(
            first, local_timestamp=naive[0] if has_local_column else None, redundant=redundant
        )
    year, month, day, minute = (
        find_by_header(header_patterns.DATE_PARTS[part])
        for part in ("year", "month", "day", "minute")
    )
    if date_columns:
        columns = TimeColumns(date_columns[0], redundant=(*date_columns[1:], *time_columns[1:]))
    elif year is not None and month is not None and day is not None:
        columns = TimeColumns(day, (year, month), redundant=tuple(time_columns[1:]))
    else:
        return None
    if time_columns:
        return columns._replace(time_of_day=time_columns[0])
    return columns._replace(
        interval_number=number_column, minute=None if number_column is None else minute
    )


def find_header_zone(headers: list[str]) -> ZoneInfo | None:
    """Return the zone in a header such as `Time (America/Chicago)`, if there is one."""
    for match in filter(None, map(HEADER_ZONE_PATTERN.search, headers)):
        with suppress(ZoneInfoNotFoundError, OSError):
            return ZoneInfo(match[0])
    return None


def has_dates_only(names: dict[int, str], sample: pl.DataFrame) -> bool:
    """Return whether the rows of `sample` have a date but no time of day."""
    column_types = {
        _classify_time_column(name, sample.to_series(column)) for column, name in names.items()
    }
    columns = find_time_columns(names, sample)
    return bool(
        columns and columns.time_of_day is None and (columns.year_month or "date" in column_types)
    )


def is_end_header(name: str) -> bool:
    """Return whether the normalized header `name` denotes the end of an interval."""
    return bool(header_patterns.END.search(name)) and not header_patterns.START.search(name)


def _classify_time_column(name: str, cells: pl.Series) -> str:
    """Classify a column as "zoned", "utc", "naive", "date", "time", "count" or "other"."""
    cells = cells.drop_nulls()
    is_named = header_patterns.TIME.search(name)
    # Most columns of a wide table are plain numbers, which one cast shows.
    is_text = cells.dtype == pl.String
    if is_text and not (is_named or cells.cast(pl.Float64, strict=False).has_nulls()):
        return "other"
    cells = pl.concat([cells.head(SAMPLE_CELL_COUNT), cells.gather_every(len(cells) // 50 + 1)])
    if cells.is_empty():
        return "other"
    numbers = _cast_to_floats(cells)
    is_numeric = _is_majority(np.isfinite(numbers))
    if is_numeric and not is_named:
        return "other"
    if is_numeric and np.nanmax(numbers) <= INTERVAL_STEPS[-1][0]:
        return "other" if (numbers[np.isfinite(numbers)] % 1).any() else "count"
    if is_text and not is_numeric:
        if _is_majority(cells.str.contains(TIME_ONLY_PATTERN).to_numpy()):
            return "time"
        if not _is_majority(cells.str.contains(r"\d.*\d.*\d").to_numpy()):
            return "other"
    clock_s, offset_s, _ = parse_time_column(cells, _parse_dates_in_any_order)
    min_s, max_s = NUMERIC_TIME_RANGE_S if is_numeric else (-np.inf, np.inf)
    if not _is_majority((clock_s > min_s) & (clock_s < max_s)):
        return "other"
    if np.isfinite(offset_s).any():
        return "zoned" if np.nansum(np.abs(offset_s)) else "utc"
    if not np.nansum(clock_s % DAY_S):
        return "date"
    return "utc" if _parse_header_offset_s(name) == 0 else "naive"


def _parse_header_offset_s(header: str) -> float:
    """Return the UTC offset in a header such as `utc_timestamp` or `Time (UTC+1)`, or NaN."""
    match = HEADER_OFFSET_PATTERN.search(header)
    if not match:
        return np.nan
    offset_s = int(match[2] or 0) * HOUR_S + int(match[3] or 0) * 60
    return -offset_s if match[1] == "-" else offset_s


def _is_majority(mask: np.ndarray) -> bool:
    return bool(2 * mask.sum() > len(mask))


def _parse_dates_in_any_order(texts: list[str]) -> Floats:
    candidates = ((parse_epoch_day(text, order) for order in DATE_ORDERS) for text in texts)
    return np.array([next(filter(None, days), np.nan) for days in candidates], dtype=np.float64)


def _is_ambiguous_date(text: str, orders: Iterable[str]) -> bool:
    return len({parse_epoch_day(text, order) for order in orders}) > 1


def _cast_to_floats(cells: pl.Series) -> Floats:
    if cells.dtype == pl.String:
        if cells.head(20).str.contains(":").sum() > 10:
            return np.full(len(cells), np.nan)
        cells = cells.str.strip_chars().str.replace(",", ".", literal=True)
    elif not cells.dtype.is_numeric():
        return np.full(len(cells), np.nan)
    return cells.cast(pl.Float64, strict=False).to_numpy()


def parse_time_column(cells: pl.Series, parse_dates: DateParser) -> ParsedTimes:
    """Parse temporal, numeric or text `cells`. `parse_dates` maps date texts to epoch days."""
    if cells.dtype.is_temporal():
        return convert_temporal_column(cells)
    numbers = _cast_to_floats(cells)
    if not _is_majority(np.isfinite(numbers)):
        return parse_timestamps(cells.cast(pl.String), parse_dates)
    typical = np.quantile(numbers[np.isfinite(numbers)][:SAMPLE_CELL_COUNT], 0.5, method="lower")
    if any(1990 <= typical / 10**digits < 2100 for digits in (4, 8, 10)):  # as in 202401311200
        integers = pl.Series(numbers).cast(pl.Int64, strict=False)
        return parse_timestamps(integers.cast(pl.String), parse_dates)
    return convert_numeric_times(numbers)


def _fill_gaps(values: Floats) -> Floats:
    """Return `values` with each NaN replaced by the previous value, or else by the next."""
    return pl.Series(values, nan_to_null=True).forward_fill().backward_fill().to_numpy()


class RowTimes(NamedTuple):
    """Each row's clock time and UTC offset in seconds. The offset is NaN for a naive time."""

    clock_s: Floats
    offset_s: Floats
    midnight_s: Floats | None = None  # start of the row's date, if intervals are numbered

    def select_rows(self, rows: Bools | Ints | slice) -> RowTimes:
        midnight_s = None if self.midnight_s is None else self.midnight_s[rows]
        return RowTimes(self.clock_s[rows], self.offset_s[rows], midnight_s)


class TimeParser:
    """Parses the time columns of a grid. The date order is inferred once per file."""

    def __init__(
        self, grid: Grid, columns: TimeColumns, options: ReadOptions, diagnostics: Diagnostics
    ) -> None:
        self._grid, self._columns, self._diagnostics = grid, columns, diagnostics
        self._options = options
        self._date_order: str | None = options.date_order
        self._step_s = options.step_s
        self._first_interval_number: float | None = None
        indices = (columns.timestamp, columns.time_of_day)
        header = " ".join(grid.headers[index] for index in indices if index is not None)
        self._header_offset_s = _parse_header_offset_s(header)
        self.has_hour_24 = False

    def parse_frame(self, frame: pl.DataFrame) -> RowTimes:
        """Return the times of the rows of `frame`, with NaN where a time is invalid."""
        columns = self._columns
        cells = frame.to_series(columns.timestamp)
        if columns.year_month:
            parts = [frame.to_series(column) for column in (*columns.year_month, columns.timestamp)]
            year, month, day = (part.cast(pl.String).str.strip_chars() for part in parts)
            cells = year + "-" + month + "-" + day
        clock_s, offset_s, has_hour_24 = parse_time_column(cells, self._parse_dates)
        midnight_s = None
        if columns.time_of_day is not None:
            texts = frame.to_series(columns.time_of_day).cast(pl.String)
            time_s, offset_s, has_hour_24 = parse_times_of_day(texts, allow_ranges=True)
            clock_s = clock_s + time_s
        elif columns.interval_number is not None:
            midnight_s = clock_s
            clock_s = clock_s + self._compute_seconds_since_midnight(frame, columns.interval_number)
        offset_s = np.where(np.isnan(offset_s), self._header_offset_s, offset_s)
        if columns.local_timestamp is not None:
            clock_s = clock_s - offset_s
            local = parse_time_column(frame.to_series(columns.local_timestamp), self._parse_dates)
            difference_s = local.clock_s - clock_s
            offset_s = _fill_gaps(
                np.where(np.abs(difference_s) <= MAX_OFFSET_S, difference_s, np.nan)
            )
            offset_s = np.round(np.nan_to_num(offset_s) / 900) * 900
            clock_s = clock_s + offset_s
        self.has_hour_24 |= has_hour_24
        times = RowTimes(clock_s, offset_s, midnight_s)
        return self._fill_blank_times(frame, times) if cells.null_count() else times

    def _fill_blank_times(self, frame: pl.DataFrame, times: RowTimes) -> RowTimes:
        """Derive the times of rows with a blank timestamp from another time column, if any."""
        columns, headers = self._columns, self._grid.headers
        others = sorted(columns.indices - {columns.timestamp})
        fallback = find_time_columns({c: normalize_header(headers[c]) for c in others}, frame)
        if fallback is None or times.midnight_s is not None:
            return times
        parser = TimeParser(self._grid, fallback, self._options, self._diagnostics)
        fallback_s = parser.parse_frame(frame).clock_s
        shift_s = times.clock_s - fallback_s
        if len(np.unique(shift_s[np.isfinite(shift_s)] // 60)) > 4:  # a date, or another event
            return times
        is_blank = frame.to_series(columns.timestamp).is_null().to_numpy()
        return RowTimes(
            np.where(is_blank, fallback_s + _fill_gaps(shift_s), times.clock_s),
            np.where(is_blank, _fill_gaps(times.offset_s), times.offset_s),
        )

    def _compute_seconds_since_midnight(self, frame: pl.DataFrame, column: int) -> Floats:
        """Convert interval numbers, which start at 1 unless the first frame contains a 0."""
        numbers = _cast_to_floats(frame.to_series(column))
        if self._columns.minute is not None:
            return numbers * HOUR_S + _cast_to_floats(frame.to_series(self._columns.minute)) * 60
        if self._first_interval_number is None and np.isfinite(numbers).any():
            self._first_interval_number = min(1.0, np.nanmin(numbers))
            candidate_steps_s = (
                step_s for max_number, step_s in INTERVAL_STEPS if np.nanmax(numbers) <= max_number
            )
            self._step_s = self._step_s or next(candidate_steps_s, HOUR_S)
        return (numbers - (self._first_interval_number or 0)) * (self._step_s or HOUR_S)

    def _parse_dates(self, texts: list[str]) -> Floats:
        if self._date_order is None:
            orders = find_valid_date_orders(texts)
            if len(orders) > 1:
                self._date_order = self._infer_date_order()
            elif any(_is_ambiguous_date(text, DATE_ORDERS) for text in texts):
                self._date_order = orders[0]
        return np.array(
            [parse_epoch_day(text, self._date_order or "ymd") for text in texts], np.float64
        )

    def _infer_date_order(self) -> str:
        line_by_date: dict[str, int] = {}
        orders = list(DATE_ORDERS)
        for texts in self._iter_distinct_dates():
            line_by_date = texts | line_by_date
            orders = find_valid_date_orders(line_by_date)
            if len(orders) == 1:
                return orders[0]
        likely_orders = narrow_date_orders(line_by_date, orders)
        example = next((text for text in line_by_date if _is_ambiguous_date(text, orders)), "")
        if len(likely_orders) != 1:
            choices = " or ".join(f"--date-order {order}" for order in orders)
            problem = f"{quote_value(example)} may have its day or its month first. Give {choices}"
            raise self._grid.make_error(problem, line_by_date.get(example))
        if "." not in example and {"dmy", "mdy"} <= set(orders):
            reason = "in which the days are consecutive (see --date-order)"
            self._diagnostics.warn_once(
                "order", f"dates are read in the order {likely_orders[0]}, {reason}"
            )
        return likely_orders[0]

    def _iter_distinct_dates(self) -> Iterator[dict[str, int]]:
        """Yield each frame's distinct dates, mapped to the line of their first occurrence."""
        columns = self._columns
        column = columns.timestamp if columns.local_timestamp is None else columns.local_timestamp
        for frame in self._grid.iter_frames():
            texts, _ = split_timestamps(frame.to_series(column).cast(pl.String))
            pairs = pl.DataFrame({"text": texts, LINE_COLUMN: frame[LINE_COLUMN]}).drop_nulls()
            yield dict(pairs.unique("text", keep="first", maintain_order=True).iter_rows())
