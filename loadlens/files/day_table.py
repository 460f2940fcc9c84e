"""Unpivoting of day tables, which have one row per day and one column per interval."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from loadlens.files import header_patterns
from loadlens.files.grid import LINE_COLUMN, Grid, build_positional_frame
from loadlens.files.header_patterns import normalize_header, split_unit
from loadlens.files.time_columns import has_dates_only
from loadlens.files.timestamps import parse_times_of_day
from loadlens.models.readings import DAY_S

MIN_INTERVAL_COLUMNS = 23
CLOCK_LABEL_PATTERN = re.compile(
    r"(\d\d?:\d\d(:\d\d)?|\d\d?(?= ?[ap]\.?m))( ?[ap]\.?m\.?)?", re.IGNORECASE
)
NUMBER_LABEL_PATTERN = re.compile(
    r"(|h|he|hh|hr|hour|hour ending|hora|ora|i|int|interval|p|period|sp|q|kwh|value) ?(\d{1,4})"
)


class IntervalColumns(NamedTuple):
    """The header of the unpivoted time column, and its value for each interval column."""

    header: str
    labels: dict[int, str]


def find_interval_columns(headers: list[str]) -> IntervalColumns | None:
    """Return the `headers` that are times of day or interval numbers, or None if too few are."""
    if len(headers) <= MIN_INTERVAL_COLUMNS:
        return None
    names = [split_unit(header)[0] for header in headers]
    names = [re.sub(r"^1900-01-01 00:00:00$", "24:00", name) for name in names]
    clock_labels = {
        index: match[0]
        for index, name in enumerate(names)
        if (match := CLOCK_LABEL_PATTERN.search(name))
    }
    if len(set(clock_labels.values())) >= MIN_INTERVAL_COLUMNS:
        has_ranges = any(
            len(CLOCK_LABEL_PATTERN.findall(names[column])) > 1 for column in clock_labels
        )
        return _parse_clock_labels(clock_labels, has_ranges)
    matches = [NUMBER_LABEL_PATTERN.fullmatch(normalize_header(name)) for name in names]
    prefixes = Counter(match[1] for match in matches if match).most_common(1)
    numbers = {
        column: match[2]
        for column, match in enumerate(matches)
        if match and match[1] == prefixes[0][0]
    }
    interval_numbers = list(map(int, numbers.values()))
    if len(interval_numbers) < MIN_INTERVAL_COLUMNS:
        return None
    start = interval_numbers[0]
    if start <= 1 and interval_numbers == list(range(start, start + len(interval_numbers))):
        return IntervalColumns(
            "interval number", {index: str(position + 1) for position, index in enumerate(numbers)}
        )
    if all(len(digits) == 4 and digits <= "2400" for digits in numbers.values()):
        return _parse_clock_labels(
            {index: f"{hhmm[:2]}:{hhmm[2:]}" for index, hhmm in numbers.items()}, False
        )
    return None


def _parse_clock_labels(labels: dict[int, str], has_ranges: bool) -> IntervalColumns | None:
    """Parse `labels` as interval starts if they begin at midnight or are ranges, else as ends."""
    time_s = parse_times_of_day(pl.Series(list(labels.values()))).clock_s
    if np.isnan(time_s).any():
        return None
    stamp_at_end = not has_ranges and time_s[0] > 0
    if stamp_at_end:
        time_s = np.where(time_s == 0, DAY_S, np.ceil(time_s / 300) * 300)  # 00:29 ends at 00:30
    # The columns of the repeated autumn hour may come last.
    sorted_columns = sorted(zip(time_s.astype(int).tolist(), labels, strict=True))
    clock_labels = {
        column: f"{seconds // 3600}:{seconds // 60 % 60:02}" for seconds, column in sorted_columns
    }
    return IntervalColumns("end time" if stamp_at_end else "start time", clock_labels)


def unpivot_intervals(grid: Grid, intervals: IntervalColumns) -> Grid:
    """Return `grid` with one row per interval, without daily totals and quality columns.

    If its rows are not days, as with sensors named P1 to P24, `grid` is returned unchanged.
    """
    other_headers = {
        index: normalize_header(header)
        for index, header in enumerate(grid.headers)
        if index not in intervals.labels
    }
    sample = next(grid.iter_frames(), None)
    if sample is None or not has_dates_only(other_headers, sample):
        return grid
    time_patterns = (header_patterns.TIME, *header_patterns.DATE_PARTS.values())
    label_patterns = (
        *header_patterns.SITE,
        header_patterns.VARIABLE,
        header_patterns.READING_TYPE,
        header_patterns.UNIT,
    )
    id_columns = [
        column
        for column, name in other_headers.items()
        if column == 0 or any(pattern.search(name) for pattern in (*time_patterns, *label_patterns))
    ]
    first_column = min(intervals.labels)
    unit = split_unit(grid.headers[first_column])[1] or grid.units.get(first_column)
    unit = unit or next(filter(None, (split_unit(header)[1] for header in grid.headers)), None)
    labels = pl.Series(list(intervals.labels.values()))

    def iter_frames() -> Iterator[pl.DataFrame]:
        for frame in grid.iter_frames():
            day_index, interval_index = np.divmod(np.arange(len(frame) * len(labels)), len(labels))
            cells = pl.concat(
                [frame.to_series(index).cast(pl.String) for index in intervals.labels]
            )
            values = cells.gather(interval_index * len(frame) + day_index)
            lines = frame[LINE_COLUMN].gather(day_index)
            columns = [frame.to_series(column).gather(day_index) for column in id_columns]
            unpivoted = build_positional_frame(
                [*columns, labels.gather(interval_index), values, lines]
            )
            yield unpivoted.filter(values.str.strip_chars().str.len_bytes() > 0)

    headers = [*(grid.headers[column] for column in id_columns), intervals.header, "value"]
    units = {len(headers) - 1: unit} if unit else {}
    return replace(grid, headers=headers, iter_frames=iter_frames, units=units)
