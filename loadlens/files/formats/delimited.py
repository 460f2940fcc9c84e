"""Streaming reader for delimited text, plain or gzipped."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from loadlens.errors import InputError
from loadlens.files.diagnostics import quote_value
from loadlens.files.formats import eiep13, energy_dashboard, nem12
from loadlens.files.grid import Grid, add_line_numbers
from loadlens.files.header_detection import SAMPLE_ROW_COUNT, detect_layout, infer_cell_type
from loadlens.files.limits import MAX_LINE_CHARS

BLOCK_CHARS = 4_000_000
MAX_BLOCK_CELLS = 32_000_000
MAX_CELL_LINES = 100
QUOTED_FIELD_PATTERN = re.compile(r'"[^"]*"')


def read_delimited(path: Path, encoding: str) -> Grid:
    """Open `path`, decoded as `encoding`, and detect its separator and layout."""
    blocks = _iter_text_blocks(path, encoding)
    head = next(blocks, "")
    first_pass = [chain([head], blocks)]  # a pipe cannot be reopened

    def iter_blocks() -> Iterator[str]:
        if not (first_pass or path.is_file()):
            raise InputError(f"{path}: this table must be read twice. Save it to a file first.")
        return first_pass.pop() if first_pass else _iter_text_blocks(path, encoding)

    lines = head.split("\n", SAMPLE_ROW_COUNT)[:SAMPLE_ROW_COUNT]
    separator = _detect_separator(lines)
    try:
        sample = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        ]
    except csv.Error as error:
        raise InputError(f"{path}: this is not a CSV table: {error}.") from None
    if nem12.is_nem12(sample):
        return nem12.read_nem12(path, iter_blocks)
    if any(map(energy_dashboard.is_dashboard_header, sample)):
        return energy_dashboard.read_energy_dashboard(path, "".join(iter_blocks()), separator)
    layout = eiep13.detect_layout(sample) or detect_layout(path, sample)

    def iter_frames() -> Iterator[pl.DataFrame]:
        line = 1
        for text in iter_blocks():
            if line == 1:
                text = "".join(text.split("\n", layout.first_data_row)[layout.first_data_row :])
                line += layout.first_data_row
            if text:
                cells = _parse_block(grid, text, line)
                yield add_line_numbers(cells, line)
                line += text.count("\n") if '"' in text else len(cells)

    grid = Grid(path, layout.headers, iter_frames, layout.units, layout.title, separator)
    return eiep13.convert_grid(grid) if layout.headers is eiep13.HEADERS else grid


def _iter_text_blocks(path: Path, encoding: str) -> Iterator[str]:
    """Yield the decoded text in blocks of about BLOCK_CHARS that end at a row boundary."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            while block := file.read(BLOCK_CHARS):
                parts, quote_count = [block], block.count('"') if '"' in block else 0
                while len(parts) == 1 or (quote_count % 2 and len(parts) < MAX_CELL_LINES):
                    parts.append(file.readline(MAX_LINE_CHARS + 1))
                    quote_count += parts[-1].count('"')
                text = "".join(parts)
                _check_line_lengths(path, text)
                yield text
    except UnicodeError:
        raise InputError(
            f"{path}: this is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise InputError(f"--encoding {quote_value(encoding)} is not a text encoding.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: this is not a complete gzip file: {error}.") from None


def _check_line_lengths(path: Path, text: str) -> None:
    start = 0
    while start + MAX_LINE_CHARS < len(text):
        start = text.rfind("\n", start, start + MAX_LINE_CHARS + 1) + 1
        if not start:
            raise InputError(f"{path}: a line is over {MAX_LINE_CHARS} characters long.")


def _detect_separator(lines: list[str]) -> str:
    """Return the separator with the most consistent count per line.

    A near-tie goes to the one that yields more dates and numbers. Otherwise a comma loses it,
    because it may be a decimal mark.
    """
    unquoted_lines = [QUOTED_FIELD_PATTERN.sub("", line) for line in lines]

    def count_consistent_lines(separator: str) -> int:
        counts = Counter(line.count(separator) for line in unquoted_lines if separator in line)
        return max(counts.values(), default=0)

    def rank(separator: str) -> tuple[int, bool]:
        rows = [line for line in lines if separator in line]
        cells = rows[len(rows) * 3 // 4].split(separator)[:100]
        types = [infer_cell_type(cell.strip(' "')) for cell in cells]
        is_absent_from_header = separator == "|" and counts["|"] < counts[","]
        return types.count("date") + types.count("number"), not is_absent_from_header

    counts = {separator: count_consistent_lines(separator) for separator in ";\t|,"}
    tied = [separator for separator, count in counts.items() if count > 0.8 * max(counts.values())]
    return max(tied, key=rank) if len(tied) > 1 else next(iter(tied), ",")


def _parse_block(grid: Grid, text: str, line: int) -> pl.DataFrame:
    separator, width = grid.separator or ",", len(grid.headers)
    if width > 8 and text.count("\n") * width > MAX_BLOCK_CELLS:
        raise grid.make_error("the rows from here on are far shorter than the header", line)
    if '"' in text:
        text = text.replace(f'{separator} "', f'{separator}"')
        if text.count('"') % 2:
            raise _make_quote_error(grid, text, line)
    try:
        cells = pl.read_csv(
            text.encode(errors="replace"),
            has_header=False,
            separator=separator,
            schema={str(column): pl.String for column in range(width + 1)},
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
        )
    except pl.exceptions.PolarsError:
        raise _make_quote_error(grid, text, line) from None
    has_extra_cell = cells.drop_in_place(str(width)).str.contains(r"\S")
    if has_extra_cell.any():
        problem = f"more cells than the header's {width}. Put cells with {separator!r} in quotes"
        raise grid.make_error(problem, line + has_extra_cell.arg_true()[0])
    return cells


def _make_quote_error(grid: Grid, text: str, line: int) -> InputError:
    field = rf'("([^"]|"")*+"|[^"{grid.separator}]*+)'
    valid_row_pattern = re.compile(rf"{field}([{grid.separator}]{field})*+")
    rows = enumerate(text.split("\n"), line)
    line = next((number for number, row in rows if not valid_row_pattern.fullmatch(row)), line)
    return grid.make_error('a quotation mark (") is unbalanced or misplaced. Remove it', line)
