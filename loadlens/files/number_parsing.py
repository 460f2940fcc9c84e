"""Parsing of numbers with decimal commas, thousands separators, units and missing values."""

import re

import numpy as np
import polars as pl

from loadlens.arrays import Floats
from loadlens.files.diagnostics import Diagnostics, quote_value
from loadlens.files.grid import LINE_COLUMN, Grid
from loadlens.files.header_patterns import (
    FLOW_PATTERNS,
    MAINS,
    is_generic_header,
    normalize_header,
    parse_unit,
)
from loadlens.files.limits import MAX_VALUE

SPREADSHEET_ERROR_PATTERN = r"#[A-Za-z/0]+[!?]?"
MISSING_VALUE_PATTERN = re.compile(
    r"(?i)|[-–—?.]+|-?nan|n/?a|null|none|[-+]?inf(inity)?|unavailable|unknown|"
    + SPREADSHEET_ERROR_PATTERN
)
UNIT_SUFFIX_PATTERN = r"^(.*[0-9])\s*([\p{L}°%][\p{L}°%/23]*)$"
NUMBER_PATTERNS = {
    "point": r"^[-+]?([0-9]{1,3}(,[0-9]{3})+|[0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]+)?$",
    "comma": r"^[-+]?([0-9]{1,3}(\.[0-9]{3})+|[0-9]*)(,[0-9]*)?([eE][-+]?[0-9]+)?$",
}
LEADING_ZERO_PATTERN = r"^[-+]?0[.,]"


class NumberParser:
    """Parses the numeric columns of a grid, keeping each column's decimal mark across frames."""

    def __init__(self, grid: Grid, decimal: str | None, diagnostics: Diagnostics) -> None:
        self._grid, self._decimal, self._diagnostics = grid, decimal, diagnostics
        self._decimal_marks: dict[int, str] = {}
        self.cell_units: dict[int, str] = {}

    def parse_column(self, frame: pl.DataFrame, column: int, strict: bool = True) -> Floats:
        """Return `column` of `frame` as floats, with NaN for missing values.

        A malformed or out-of-range number raises InputError if `strict`, and is NaN otherwise.
        """
        cells = frame.to_series(column)
        numbers = cells.cast(pl.Float64, strict=False)
        if cells.dtype == pl.Float32:  # a direct cast would turn 0.1 into 0.10000000149
            numbers = cells.cast(pl.String).cast(pl.Float64)
        mark = self._decimal or self._decimal_marks.get(column)
        uses_point = mark == "point" or (mark is None and self._grid.separator != ";")
        if cells.dtype == pl.String and not (uses_point and numbers.count() == cells.count()):
            numbers = self._parse_text(frame, column, strict)
        values: Floats = numbers.to_numpy(writable=True)
        values[np.isinf(values)] = np.nan
        out_of_range = np.abs(values) > MAX_VALUE
        if strict and out_of_range.any():
            raise self._make_cell_error(
                frame, column, int(out_of_range.argmax()), f"is over {MAX_VALUE:g}"
            )
        values[out_of_range] = np.nan
        return values

    def _parse_text(self, frame: pl.DataFrame, column: int, strict: bool) -> pl.Series:
        cells = frame.to_series(column).str.strip_chars()
        if cells.str.contains(r"[^0-9.,eE+-]|.-$").any():
            cells = self._strip_units(_normalize_number_text(cells), column, strict)
        mark = self._resolve_decimal_mark(frame, column, cells, strict)
        digits = cells.str.replace_all("," if mark == "point" else ".", "", literal=True)
        numbers = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        numbers = numbers.set(~cells.str.contains(NUMBER_PATTERNS[mark]).fill_null(False), None)
        if strict:
            self._check_unparsed_cells(frame, column, numbers.is_null() & cells.is_not_null())
        return numbers

    def _strip_units(self, cells: pl.Series, column: int, strict: bool) -> pl.Series:
        without_suffix, suffixes = cells.str.extract_groups(UNIT_SUFFIX_PATTERN).struct.unnest()
        for suffix in suffixes.drop_nulls().unique(maintain_order=True).head(20):
            unit = parse_unit(suffix)
            if unit and self.cell_units.setdefault(column, unit) == unit:
                cells = without_suffix.zip_with(suffixes.eq_missing(suffix), cells)
            elif unit and strict:
                header = quote_value(self._grid.headers[column])
                previous_unit = self.cell_units[column]
                raise self._grid.make_error(
                    f"{header} mixes {previous_unit} and {unit}. Convert it to one unit"
                )
        return cells

    def _resolve_decimal_mark(
        self, frame: pl.DataFrame, column: int, cells: pl.Series, strict: bool
    ) -> str:
        if mark := self._decimal or self._decimal_marks.get(column) or _detect_decimal_mark(cells):
            return self._decimal_marks.setdefault(column, mark)
        ambiguous = cells.str.contains(r"^[-+]?[0-9]+[.,][0-9]+$")
        if not ambiguous.any():
            return "point"
        texts = (other.str.strip_chars() for other in frame if other.dtype == pl.String)
        known_marks = set(self._decimal_marks.values()) or set(
            filter(None, map(_detect_decimal_mark, texts))
        )
        if len(known_marks) == 1:
            return self._decimal_marks.setdefault(column, known_marks.pop())
        # Every ambiguous cell has three digits after the mark. If it were a thousands separator,
        # the column would also hold integers below 1000. The delimiter is a further hint.
        has_commas = cells.str.contains(",", literal=True).any()
        has_small_integers = cells.str.contains(r"^[-+]?[1-9][0-9]{1,2}$").any()
        if self._grid.separator == ";" and not has_small_integers:
            return "comma" if has_commas else "point"
        if not strict or (self._grid.separator != ";" and not has_commas):
            return "point"
        problem = "has an ambiguous decimal mark. Give --decimal point or --decimal comma"
        raise self._make_cell_error(frame, column, ambiguous.arg_true()[0], problem)

    def _check_unparsed_cells(self, frame: pl.DataFrame, column: int, unparsed: pl.Series) -> None:
        cells = frame.to_series(column).str.strip_chars()
        unrecognized = unparsed & ~cells.str.contains(f"^(?:{MISSING_VALUE_PATTERN.pattern})$")
        malformed = unrecognized & cells.str.contains(r"\d")
        header = quote_value(self._grid.headers[column])
        if malformed.any():
            problem = "is not a number. Fix or clear the cell"
            name = normalize_header(self._grid.headers[column])
            is_mains = any(pattern.search(name) for pattern in (*MAINS, FLOW_PATTERNS["import"]))
            if not (is_mains or is_generic_header(name) or len(self._grid.headers) <= 2):
                problem += f", or give --ignore {header}"
            raise self._make_cell_error(frame, column, malformed.arg_true()[0], problem)
        if unrecognized.any():
            example = quote_value(cells.filter(unrecognized)[0])
            self._diagnostics.warn_once(
                f"words {column}", f"cells such as {example} in {header} are missing values"
            )

    def _make_cell_error(
        self, frame: pl.DataFrame, column: int, row: int, problem: str
    ) -> Exception:
        cell, header = quote_value(frame[row, column]), quote_value(self._grid.headers[column])
        return self._grid.make_error(
            f"{cell} in column {header} {problem}", frame[row, LINE_COLUMN]
        )


def _normalize_number_text(cells: pl.Series) -> pl.Series:
    """Convert to ASCII digits and a leading minus, and drop spaces and apostrophes in numbers."""
    return (
        cells.str.normalize("NFKC")
        .str.replace(r"^[−–]", "-")
        .str.replace(r"^\((.+)\)$|^(.*[0-9])-$", "-${1}${2}")
        .str.replace_all(r"[ '\u2019]([0-9]{3})\b", "${1}")
    )


def _detect_decimal_mark(cells: pl.Series) -> str | None:
    """Return "point" or "comma" by majority of the unambiguous cells, or None without any."""
    point, comma = (cells.str.contains(NUMBER_PATTERNS[mark]) for mark in ("point", "comma"))
    zero_prefixed = cells.filter(point & comma & cells.str.contains(LEADING_ZERO_PATTERN))
    votes = {
        "point": len(cells.filter(point & ~comma)) + int(zero_prefixed.str.contains(r"\.").sum()),
        "comma": len(cells.filter(comma & ~point)) + int(zero_prefixed.str.contains(",").sum()),
    }
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def is_numeric_column(cells: pl.Series) -> bool:
    """Return whether most non-missing `cells` are numbers. An empty column is numeric."""
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    if cells.cast(pl.Float64, strict=False).count() == cells.count():
        return True
    texts = cells.drop_nulls().gather_every(1 + cells.count() // 2000).str.strip_chars()
    texts = _normalize_number_text(
        texts.filter(~texts.str.contains(f"^(?:{MISSING_VALUE_PATTERN.pattern})$"))
    )
    without_suffix, suffixes = texts.str.extract_groups(UNIT_SUFFIX_PATTERN).struct.unnest()
    units = [suffix for suffix in suffixes.drop_nulls().unique() if parse_unit(suffix)]
    if len(units) == 1 and suffixes.count() == len(texts):
        texts = without_suffix
    numeric = texts.str.contains("|".join(NUMBER_PATTERNS.values()))
    if numeric.all():
        return True
    is_categorical = texts.filter(numeric).str.contains(r"^[0-9]$").all()  # as in off, 1, 2, 3+
    return bool(2 * numeric.sum() > len(texts)) and not is_categorical
