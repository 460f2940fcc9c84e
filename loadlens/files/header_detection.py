"""Detection of the title, header and unit rows at the top of a table."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from loadlens.errors import InputError
from loadlens.files import header_patterns
from loadlens.files.day_table import find_interval_columns
from loadlens.files.grid import check_column_count, get_file_stem
from loadlens.files.header_patterns import normalize_header, parse_unit
from loadlens.files.limits import MAX_TITLE_ROWS
from loadlens.files.number_parsing import MISSING_VALUE_PATTERN
from loadlens.files.timestamps import is_date

SAMPLE_ROW_COUNT = 2 * MAX_TITLE_ROWS
NUMBER_PATTERN = re.compile(r"[-+−(]?[\d.,' \u00a0]*\d(e[-+]?\d+)?[-)]?", re.IGNORECASE)
TIME_SUFFIX_PATTERN = re.compile(
    r"([\s,_]+|T)\d\d?[:h]?\d\d(:.*|\d\dZ?)?$|\s\d\d?(:\d\d.*|\.\d\d(\.\d\d)?$)|T\d\d:.*"
)
PLACEHOLDER_PATTERN = re.compile(r"[-–—\[\]() ]*")
COMMENT_PATTERN = re.compile(r"#|```|sep=")


class TableLayout(NamedTuple):
    """The result of `detect_layout`."""

    headers: list[str]
    units: dict[int, str]
    title: str
    first_data_row: int  # zero-based
    has_dates: bool


def detect_layout(path: Path, sample: list[list[str]]) -> TableLayout:
    """Detect the layout from `sample`, the first rows of the file at `path`."""
    rows = [[cell.strip() for cell in row] for row in sample]
    nonempty_rows = [index for index, row in enumerate(rows) if any(row)]
    if not nonempty_rows:
        raise InputError(f"{path}: the file contains no table. Export it again.")
    width = max(_get_row_width(rows[index]) for index in nonempty_rows)
    check_column_count(path, width)
    rows = [(row + [""] * width)[:width] for row in rows]
    column_types = _infer_column_types(
        [rows[index] for index in nonempty_rows[len(nonempty_rows) // 2 :][-24:]]
    )
    date_columns = [column for column, cell_type in column_types.items() if cell_type == "date"]
    header_index = _find_header_row(rows, nonempty_rows, column_types, date_columns)
    if header_index is None:
        return _build_headerless_layout(path, rows, nonempty_rows, column_types, date_columns)
    following_rows = [index for index in nonempty_rows if index > header_index]
    units: dict[int, str] = {}
    first_data_row = header_index + 1
    if following_rows and _is_unit_row(rows[following_rows[0]], date_columns):
        parsed_units = enumerate(map(parse_unit, rows[following_rows[0]]))
        units = {column: unit for column, unit in parsed_units if unit}
        first_data_row = following_rows[0] + 1
    title = "\n".join(" ".join(row) for row in rows[:header_index])
    headers = rows[header_index][: _get_row_width(rows[header_index])]
    return TableLayout(headers, units, title, first_data_row, bool(date_columns))


def _get_row_width(row: list[str]) -> int:
    return max((column + 1 for column, cell in enumerate(row) if cell), default=0)


def infer_cell_type(cell: str) -> str | None:
    """Return "date", "number" or "text" for the stripped `cell`, or None if it is missing."""
    if MISSING_VALUE_PATTERN.fullmatch(cell):
        return None
    if cell[0].isdigit() or cell[-1].isdigit() or ":" in cell:
        if is_date(TIME_SUFFIX_PATTERN.sub("", cell[:80])):
            return "date"
        if NUMBER_PATTERN.fullmatch(cell[:80]):
            return "number"
    return "text"


def _infer_column_types(body: list[list[str]]) -> dict[int, str]:
    """Return "date" or "number" by column index. Text columns are omitted."""
    column_types = {}
    for column, cells in enumerate(zip(*body, strict=True)):
        counts = Counter(filter(None, map(infer_cell_type, cells)))
        cell_type = max(("date", "number"), key=counts.__getitem__)
        if counts[cell_type] and counts[cell_type] >= counts["text"] / 2:
            column_types[column] = cell_type
    return column_types


def _find_header_row(
    rows: list[list[str]],
    nonempty_rows: list[int],
    column_types: dict[int, str],
    date_columns: list[int],
) -> int | None:
    """Return the index of the row with the most text cells in date and number columns."""
    # A table of text, possibly with an index column.
    if not column_types or (column_types == {0: "number"} and not rows[nonempty_rows[0]][0]):
        return _find_first_full_row(rows, nonempty_rows)

    def contains_date(index: int) -> bool:
        return any(infer_cell_type(rows[index][column]) == "date" for column in date_columns)

    best_index, best_score = None, (0, False, False)
    for index, next_index in pairwise(nonempty_rows[: MAX_TITLE_ROWS + 2]):
        row = rows[index]
        if contains_date(index) or _is_unit_row(row, date_columns):
            continue
        label_count = sum(infer_cell_type(row[column]) == "text" for column in column_types)
        if date_columns and find_interval_columns(row):
            return index
        score = (label_count, _has_time_header(row, date_columns), contains_date(next_index))
        is_majority = 2 * (label_count + (not row[0])) > len(column_types)
        if label_count and is_majority and score > best_score:
            best_index, best_score = index, score
    return best_index


def _find_first_full_row(rows: list[list[str]], nonempty_rows: list[int]) -> int:
    """Return the index of the first row with as many non-empty cells as the data rows."""
    candidates = [
        index for index in nonempty_rows if not _is_comment_row(rows[index])
    ] or nonempty_rows
    counts = [sum(map(bool, rows[index][1:])) for index in candidates]
    modal_count = Counter(counts[len(counts) // 2 :]).most_common(1)[0][0]
    return next(
        index for index, count in zip(candidates, counts, strict=True) if count >= modal_count
    )


def _is_comment_row(row: list[str]) -> bool:
    return bool(COMMENT_PATTERN.match(row[0])) and not any(row[1:])


def _has_time_header(row: list[str], columns: list[int]) -> bool:
    return any(header_patterns.TIME.search(normalize_header(row[column])) for column in columns)


def _is_unit_row(row: list[str], date_columns: list[int]) -> bool:
    if _has_time_header(row, date_columns):
        return False
    if any(infer_cell_type(cell) in ("date", "number") for cell in row):
        return False
    cells = [cell for column, cell in enumerate(row) if cell and column not in date_columns]
    # A single letter is more often a name or a state than a unit such as A or K.
    candidates = [
        cell for cell in cells if len(cell) > 1 or cell in ("W%-" if date_columns else "%-")
    ]
    unit_count = sum(
        bool(parse_unit(cell) or PLACEHOLDER_PATTERN.fullmatch(cell)) for cell in candidates
    )
    return 2 * unit_count > len(cells) and (
        bool(date_columns) or not row[0] or unit_count == len(cells)
    )


def _build_headerless_layout(
    path: Path,
    rows: list[list[str]],
    nonempty_rows: list[int],
    column_types: dict[int, str],
    date_columns: list[int],
) -> TableLayout:
    """Generate headers: the file name for a single value column, otherwise `column N`."""
    key_column = date_columns[0] if date_columns else min(column_types)
    first_data_row = next(
        index
        for index in nonempty_rows
        if infer_cell_type(rows[index][key_column]) == column_types[key_column]
    )
    width = max(_get_row_width(rows[index]) for index in nonempty_rows if index >= first_data_row)
    headers = [f"column {column + 1}" for column in range(width)]
    if (
        width == 2
        and key_column == 0
        and (date_columns or re.fullmatch(r"\d{10}.*", rows[first_data_row][0]))
    ):
        headers = ["timestamp", get_file_stem(path)]
    title = "\n".join(" ".join(row) for row in rows[:first_data_row])
    return TableLayout(headers, {}, title, first_data_row, bool(date_columns))
