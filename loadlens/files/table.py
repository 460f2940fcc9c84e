"""Classification of a file's columns as time, site, label and value columns."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import polars as pl

from loadlens.arrays import Bools, Floats, Ints
from loadlens.files import header_patterns, limits
from loadlens.files.diagnostics import Diagnostics, format_clock_time, quote_value, quote_values
from loadlens.files.formats import read_grid
from loadlens.files.grid import LINE_COLUMN, Source, factorize, get_file_stem, get_site_name
from loadlens.files.header_patterns import (
    is_generic_header,
    is_site_header,
    normalize_header,
    parse_unit,
    split_bracketed_unit,
    split_unit,
)
from loadlens.files.label_columns import (
    CELL_SEPARATOR,
    find_key_columns,
    find_unit_column,
    fold_label,
    join_cells,
)
from loadlens.files.non_data_rows import find_non_data_rows, find_total_rows
from loadlens.files.number_parsing import NumberParser, is_numeric_column
from loadlens.files.options import ReadOptions
from loadlens.files.time_columns import (
    RowTimes,
    TimeColumns,
    TimeParser,
    find_header_zone,
    find_time_columns,
    is_end_header,
)
from loadlens.files.time_validation import find_misdated_row, find_nonzero_rows

MIN_TIME_S = datetime(limits.MIN_YEAR, 1, 1, tzinfo=UTC).timestamp()
MAX_TIME_S = datetime(limits.MAX_YEAR + 1, 1, 1, tzinfo=UTC).timestamp()
YEAR_RANGE = f"the years {limits.MIN_YEAR} to {limits.MAX_YEAR}"
HOME_ASSISTANT_HEADERS = {"entity id", "state", "last changed"}


class Variable(NamedTuple):
    """A value column, or the rows of that column with one label in a long-format table."""

    header: str
    unit: str | None
    assigned_name: str | None  # from --column


class Table:
    """An open file with classified columns. Its rows can be iterated once.

    With `for_homes`, the site column and reading types are also detected from their headers.
    `value_columns` maps column indices to normalized headers, and `labels` maps the (variable,
    unit) pairs seen so far to their ids.
    """

    def __init__(self, source: Source, options: ReadOptions, *, for_homes: bool) -> None:
        self.grid = grid = read_grid(source, options)
        options = replace(options, timezone=options.timezone or find_header_zone(grid.headers))
        self.options, self.diagnostics = options, Diagnostics(grid.path)
        self.number_parser = NumberParser(grid, options.decimal, self.diagnostics)
        frames = filter(len, map(self._drop_blank_rows, grid.iter_frames()))
        sample = next(frames, None)
        if sample is None:
            raise grid.make_error("there are no rows below the header. Export it again")
        self.sample = sample
        self._frames: Iterable[pl.DataFrame] = chain([sample], frames)
        self._is_subset, self.for_homes = False, for_homes
        self.latest_time_s = 0.0
        self.used_options: set[str] = set()
        # Starts with all columns. The _claim methods remove those with another role.
        self.value_columns = {
            column: normalize_header(header)
            for column, header in enumerate(grid.headers)
            if not any(self._match_option(header, ignored) for ignored in options.ignore)
        }
        self.is_home_assistant = set(self.value_columns.values()) >= HOME_ASSISTANT_HEADERS
        self.site_column = self._claim_column("home", *(header_patterns.SITE if for_homes else ()))
        self.time_columns = self._claim_time_columns()
        self.time_parser = self.time_columns and TimeParser(
            grid, self.time_columns, options, self.diagnostics
        )
        self._label_columns, self._unit_column = self._claim_label_columns()
        self._label_columns += self._claim_key_columns()
        self._label_names: dict[str, str] = {}
        is_point_log = self.time_columns and any(
            "value" in name and is_generic_header(grid.headers[column])
            for column, name in self.value_columns.items()
        )
        for column, name in self._get_unassigned_columns().items():
            # Partition keys such as bucket=3 or month=1 are not readings, nor is a point's status.
            is_key = grid.headers[column] in grid.partition_keys and not is_site_header(name)
            if is_key or (is_point_log and header_patterns.READING_METADATA.search(name)):
                del self.value_columns[column]
        self.has_labels = bool(self._label_columns) or self._unit_column is not None
        self.labels: dict[tuple[str, str], int] = {} if self.has_labels else {("", ""): 0}
        self.has_time = bool(self.time_columns or options.first_time)

    @property
    def name(self) -> str:
        return get_site_name(self.grid.path)

    @property
    def label_header(self) -> str | None:
        """The header of the first column that names each row's variable, if there is one."""
        return self.grid.headers[self._label_columns[0]] if self._label_columns else None

    @property
    def stamp_at_end(self) -> bool | None:
        """Whether timestamps mark interval ends, or None if options and headers do not say."""
        if self.options.stamp:
            return self.options.stamp == "end"
        columns = self.time_columns
        if not (columns and self.time_parser) or columns.interval_number is not None:
            return False
        column = columns.timestamp if columns.time_of_day is None else columns.time_of_day
        name = normalize_header(self.grid.headers[column])
        if header_patterns.START.search(name):
            return False
        return is_end_header(name) or self.time_parser.has_hour_24 or None

    def copy_with_frames(self, frames: Iterable[pl.DataFrame]) -> Table:
        """Return a copy with the same inferred state that iterates only over `frames`."""
        subset = deepcopy(self, {id(self._frames): (), id(self.diagnostics): self.diagnostics})
        subset._frames, subset._is_subset = filter(len, map(subset._drop_blank_rows, frames)), True
        return subset

    def iter_timed_frames(self) -> Iterator[tuple[pl.DataFrame, RowTimes | None]]:
        """Yield frames of data rows with their times, which are None if the table has none.

        Totals, footers and repeated headers are dropped.
        """
        row_count = 0
        for frame in self._frames:
            if self.time_parser:
                times = self.time_parser.parse_frame(frame)
                has_valid_time = (times.clock_s >= MIN_TIME_S) & (times.clock_s < MAX_TIME_S)
                if not has_valid_time.all():
                    is_total = find_total_rows(self._parse_numbers(frame), np.isnan(times.clock_s))
                    is_suspect = ~has_valid_time & ~is_total
                    self._check_rows_without_time(
                        frame.filter(is_suspect), times.clock_s[is_suspect]
                    )
                    frame = frame.filter(has_valid_time)
                    times = times.select_rows(has_valid_time)
                if self.options.max_time_s is not None:
                    is_past = self._validate_history_times(frame, times, self.options.max_time_s)
                    frame, times = frame.filter(is_past), times.select_rows(is_past)
                if len(frame):
                    instants_s = times.clock_s - np.nan_to_num(times.offset_s)
                    self.latest_time_s = max(self.latest_time_s, instants_s.max())
                    yield frame, times
            else:
                frame = frame.filter(
                    ~find_non_data_rows(frame, self.grid.headers, self._parse_numbers(frame))
                )
                yield frame, self._generate_times(row_count, len(frame))
            row_count += len(frame)
        self._frames = ()
        if not (row_count or self._is_subset):
            raise self.grid.make_error("no row has a valid time")

    def encode_labels(self, frame: pl.DataFrame) -> Ints:
        """Return the label id of each row of `frame`, adding new labels to `labels`."""
        unit_columns = [] if self._unit_column is None else [self._unit_column]
        (names, name_codes), (units, unit_codes) = (
            factorize(join_cells(frame, columns))
            if columns
            else (pl.Series([""]), np.zeros(1, dtype=np.int64))
            for columns in (self._label_columns, unit_columns)
        )
        if (
            len(known_units := units.filter(~units.is_in(["", "-"]))) == 1
            and not self._label_columns
        ):
            units = pl.repeat(known_units[0], len(units), eager=True)  # rows without a reading
        pairs, pair_codes = np.unique(name_codes * len(units) + unit_codes, return_inverse=True)
        ids, id_by_key = [], {fold_label(label): index for label, index in self.labels.items()}
        for pair in pairs[: limits.MAX_LABELS + 1].tolist():
            label = (names[pair // len(units)], units[pair % len(units)])
            if (key := fold_label(label)) not in id_by_key:
                id_by_key[key] = self.labels[label] = len(self.labels)
            ids.append(id_by_key[key])
        if max(len(self.labels), len(pairs)) > limits.MAX_LABELS:
            raise self.grid.make_error(
                f"over {limits.MAX_LABELS} different variables. Export fewer"
            )
        return np.broadcast_to(np.array(ids, dtype=np.int64)[pair_codes], len(frame))

    def get_variable(self, column: int, label: tuple[str, str] = ("", "")) -> Variable | None:
        """Return the variable for `column` and `label`, or None if --ignore excludes it."""
        column_header, (label_cells, unit_cell) = self.grid.headers[column], label
        row_label = self.get_label_name(label_cells)
        is_generic = is_generic_header(column_header)
        header = row_label if row_label and is_generic else f"{row_label} {column_header}".strip()
        header = header[: limits.MAX_NAME_CHARS] or f"column {column + 1}"
        # A file per point is named after its point.
        file_label = get_file_stem(self.grid.path) if is_generic and not row_label else ""
        texts = (header, column_header, row_label, file_label, *label_cells.split(CELL_SEPARATOR))
        if any(
            self._match_option(text, ignored) for ignored in self.options.ignore for text in texts
        ):
            return None
        assigned_name = next(filter(None, map(self._get_assigned_name, texts)), None)
        is_metadata = header_patterns.NOT_ENERGY.search(normalize_header(column_header))
        unit = (
            split_unit(assigned_name or "")[1]
            or split_unit(column_header)[1]
            or split_unit(row_label)[1]
            or self.grid.units.get(column)
            or self.number_parser.cell_units.get(column)
            or (None if is_metadata else parse_unit(unit_cell))
        )
        return Variable(header, unit, assigned_name)

    def get_label_name(self, label_cells: str) -> str:
        """Return the name of a label in `labels`, without the cells that all labels share."""
        if CELL_SEPARATOR not in label_cells:
            return label_cells
        if label_cells not in self._label_names:
            rows = [cells.split(CELL_SEPARATOR) for cells, _ in self.labels]
            varies = [len(set(column)) > 1 for column in zip(*rows, strict=False)]
            self._label_names = {
                CELL_SEPARATOR.join(row): " ".join(filter(None, compress(row, varies))) or row[0]
                for row in rows
            }
        return self._label_names[label_cells]

    def _match_option(self, header: str, option_value: str) -> bool:
        """Return whether `option_value` names `header`, and if so mark the option as used."""
        spellings = {header.casefold(), split_bracketed_unit(header)[0].casefold()}
        matches = bool(header) and option_value.casefold() in spellings
        if matches:
            self.used_options.add(option_value)
        return matches

    def _get_assigned_name(self, header: str) -> str | None:
        for name, option_value in self.options.columns:
            if self._match_option(header, option_value):
                return name
        return None

    def _find_assigned_columns(self, name: str) -> list[int]:
        return [
            index
            for index in self.value_columns
            if self._get_assigned_name(self.grid.headers[index]) == name
        ]

    def _get_unassigned_columns(self) -> dict[int, str]:
        headers = self.grid.headers
        return {
            index: name
            for index, name in self.value_columns.items()
            if not self._get_assigned_name(headers[index])
        }

    def _claim_column(self, name: str, *patterns: re.Pattern[str]) -> int | None:
        """Claim the column that --column assigns to `name`, or the first match of `patterns`."""
        matches = (
            index
            for pattern in patterns
            for index, text in self._get_unassigned_columns().items()
            if pattern.search(text)
        )
        for column in chain(self._find_assigned_columns(name), matches):
            cells = self.sample.to_series(column)
            is_row_index = self.value_columns[column] == "id" and cells.n_unique() == len(cells)
            if cells.count() and not is_row_index:
                del self.value_columns[column]
                return column
        return None

    def _claim_time_columns(self) -> TimeColumns | None:
        assigned = self._find_assigned_columns("timestamp")
        names = {
            index: f"{self.value_columns[index]} time".strip() for index in assigned
        } or self._get_unassigned_columns()
        time_columns = find_time_columns(names, self.sample)
        for column, name in names.items():
            if not time_columns and (assigned or name in ("timestamp", "datetime", "date time")):
                cells = self.sample.to_series(column)
                header = quote_value(self.grid.headers[column])
                remedy = "" if self.for_homes else f", or give --ignore {header}"
                raise self.grid.make_error(
                    f"{header} holds no times such as 2024-01-31T13:00:00, but "
                    f"{quote_value(cells[0] or '')}. Fix the column{remedy}",
                    self.sample[0, LINE_COLUMN],
                )
        for column in time_columns.indices if time_columns else ():
            del self.value_columns[column]
        return time_columns

    def _claim_label_columns(self) -> tuple[list[int], int | None]:
        """Claim the columns that hold each row's variable name and unit."""
        if self.is_home_assistant:
            self.value_columns = {
                index: name
                for index, name in self.value_columns.items()
                if name in HOME_ASSISTANT_HEADERS
            }
        names = set(self.value_columns.values())
        has_value_column = any(name and header_patterns.VALUE.search(name) for name in names)
        is_long = (
            self.time_columns and (self.for_homes or has_value_column) and "mains" not in names
        )
        patterns = [header_patterns.VARIABLE, *[header_patterns.READING_TYPE] * self.for_homes]
        variable = self._claim_column("variable", *(patterns if is_long else ()))
        unit = self._claim_column("unit", header_patterns.UNIT) if is_long else None
        if is_long and unit is None:
            unit = find_unit_column(self.sample, self._get_unassigned_columns())
            self.value_columns.pop(-1 if unit is None else unit, None)
        return [] if variable is None else [variable], unit

    def _claim_key_columns(self) -> list[int]:
        """Claim the further text columns that tell rows with the same time apart."""
        if not self.time_columns or "mains" in self.value_columns.values():
            return []
        names, headers = self._get_unassigned_columns(), self.grid.headers
        if {"result", "table"} <= set(headers):  # InfluxDB's annotated CSV
            for column in (c for c in names if headers[c] in ("", "result", "table")):
                del self.value_columns[column]
        names = {
            column: name
            for column, name in self._get_unassigned_columns().items()
            if not (
                is_generic_header(headers[column])
                or is_numeric_column(self.sample.to_series(column))
            )
        }
        if "_field" in headers:  # every tag is a key, although the sample may hold one series only
            columns = list(names)
        elif self.for_homes or not any(map(is_site_header, self.value_columns.values())):
            key = (
                self.site_column,
                self._unit_column,
                *self._label_columns,
                *self.time_columns.indices,
            )
            columns = find_key_columns(self.sample, [c for c in key if c is not None], names)
        else:
            columns = []
        for column in columns:
            del self.value_columns[column]
        return columns

    def _drop_blank_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        blank = pl.repeat(True, len(frame), eager=True)
        for cells in frame.get_columns()[:-1]:
            if cells.dtype == pl.String:
                blank &= cells.str.strip_chars_start().str.len_bytes().fill_null(0) == 0
            else:
                blank &= cells.is_null()
            if not blank.any():
                return frame
        return frame.filter(~blank)

    def _generate_times(self, first_row: int, row_count: int) -> RowTimes | None:
        first_time, step_s = self.options.first_time, self.options.step_s
        if first_time is None:
            return None
        if step_s is None:
            raise self.grid.make_error("--first-time needs --step, the seconds between rows")
        if first_time.tzinfo is None and self.options.timezone:
            first_time = first_time.replace(tzinfo=self.options.timezone)
        offset = first_time.utcoffset()
        clock_s = (
            first_time.replace(tzinfo=UTC).timestamp()
            + step_s * np.arange(row_count)
            + step_s * first_row
        )
        if row_count and not MIN_TIME_S <= clock_s[0] <= clock_s[-1] < MAX_TIME_S:
            raise self.grid.make_error(f"--first-time must put the rows in {YEAR_RANGE}")
        return RowTimes(
            clock_s, np.full(row_count, np.nan if offset is None else offset.total_seconds())
        )

    def _validate_history_times(
        self, frame: pl.DataFrame, times: RowTimes, max_time_s: float
    ) -> Bools:
        """Raise InputError for a misdated row, and mark the rows up to `max_time_s`.

        Later rows without a reading are an export's placeholders for the rest of its period.
        """
        is_past = times.clock_s <= max_time_s
        future_rows = np.flatnonzero(~is_past)
        invalid_rows = future_rows[find_nonzero_rows(frame[future_rows], list(self.value_columns))]
        columns = (self.site_column, *self._label_columns)
        series_columns = [frame.to_series(column) for column in columns if column is not None]
        if len(invalid_rows):
            row: int | None = int(invalid_rows[0])
            problem = "is in the future. Fix or delete the row, or set this computer's clock"
        else:
            row = find_misdated_row(times.clock_s, series_columns)
            problem = "is in another year than the rows around it. Fix or delete the row"
        if row is not None:
            time_text = format_clock_time(times.clock_s[row])
            raise self.grid.make_error(f"{time_text} {problem}", frame[row, LINE_COLUMN])
        if len(future_rows):
            location = f"{self.grid.position_label} {frame[int(future_rows[0]), LINE_COLUMN]}"
            message = f"rows in the future without a reading are skipped, first at {location}"
            self.diagnostics.warn_once("future", message)
        return is_past

    def _list_numeric_columns(self) -> list[int]:
        return [c for c in self.value_columns if is_numeric_column(self.sample.to_series(c))]

    def _parse_numbers(self, frame: pl.DataFrame) -> Iterator[Floats]:
        """Yield the numeric columns of `frame` leniently, without affecting later parsing."""
        parser = NumberParser(self.grid, self.options.decimal, self.diagnostics)
        for column in self._list_numeric_columns():
            yield parser.parse_column(frame, column, strict=False)

    def _check_rows_without_time(self, rows: pl.DataFrame, clock_s: np.ndarray) -> None:
        """Raise InputError if one of `rows`, which lack a valid time, contains a reading."""
        assert self.time_columns
        texts = [cells.cast(pl.String).fill_null("") for cells in rows.get_columns()[:-1]]
        totals = np.any(
            [text.str.contains(header_patterns.TOTALS_ROW).to_numpy() for text in texts], 0
        )
        has_reading = [
            texts[index].str.contains(r"^\W*\d[^:]*$").to_numpy()
            for index in self._list_numeric_columns()
        ]
        starts_with_digit = texts[self.time_columns.timestamp].str.contains(r"^\s*\d").to_numpy()
        invalid_rows = np.flatnonzero(np.any([starts_with_digit, *has_reading], 0) & ~totals)
        if len(invalid_rows):
            row = int(invalid_rows[0])
            parts = sorted(self.time_columns.indices - set(self.time_columns.redundant))
            cell = quote_value(" ".join(texts[column][row] for column in parts).strip())
            problem = f"is not in {YEAR_RANGE}" if np.isfinite(clock_s[row]) else "is not a time"
            hint = " with this --date-order" if self.options.date_order else ""
            raise self.grid.make_error(
                f"{cell} {problem}{hint}. Fix or delete the row", rows[row, LINE_COLUMN]
            )


def check_options_used(tables: list[Table]) -> None:
    """Raise InputError if a header in --column or --ignore matched in none of `tables`."""
    options = tables[0].options
    for option_value in (*(header for _, header in options.columns), *options.ignore):
        if not any(option_value in table.used_options for table in tables):
            table = tables[0]
            known_names = [
                table.get_label_name(label) for label, _ in table.labels if label
            ] or table.grid.headers
            raise table.grid.make_error(
                f"there is no column {quote_value(option_value)} among {quote_values(known_names)}"
            )
