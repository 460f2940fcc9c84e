"""Reader for Excel workbooks."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.parsers.expat import ExpatError

import fastexcel
import polars as pl

from loadlens.errors import InputError
from loadlens.files.diagnostics import quote_value, quote_values
from loadlens.files.formats.workbook_size import check_workbook_size
from loadlens.files.grid import Grid, add_line_numbers
from loadlens.files.header_detection import SAMPLE_ROW_COUNT, TableLayout, detect_layout

DRIFTED_TIME_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:]{8}\.(99[0-9]|00[0-9])$"
READ_ERRORS = (
    fastexcel.FastExcelError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
    ExpatError,
)


def read_workbook(path: Path, sheet: str | None) -> Grid:
    """Open the worksheet named `sheet` or, if it is None, the only one that holds a table."""
    sheets = _load_sheets(path, sheet)
    layouts = {name: _detect_sheet_layout(path, cells) for name, cells in sheets.items()}
    max_row_count = max(map(len, sheets.values()))
    candidates = [name for name, cells in sheets.items() if 10 * len(cells) > max_row_count]
    candidates = [name for name in candidates if len(layouts[name].headers) > 1] or candidates
    candidates = [name for name in candidates if layouts[name].has_dates] or candidates
    if len(candidates) > 1:
        raise InputError(
            f"{path}: {quote_values(candidates)} all hold tables. Choose one with --sheet."
        )
    cells, layout = sheets[candidates[0]], layouts[candidates[0]]

    def iter_frames() -> Iterator[pl.DataFrame]:
        body = cells[layout.first_data_row :, : len(layout.headers)]
        yield add_line_numbers(
            pl.DataFrame(map(_round_drifted_times, body)), layout.first_data_row + 1
        )

    return Grid(path, layout.headers, iter_frames, layout.units, layout.title, position_label="row")


def _load_sheets(path: Path, sheet_name: str | None) -> dict[str, pl.DataFrame]:
    """Return the cells as text, by sheet name, of `sheet_name` or of all visible sheets."""
    try:
        check_workbook_size(path)
        workbook = fastexcel.read_excel(path)
        names = [name for name in workbook.sheet_names if sheet_name in (None, name)]
        if sheet_name and not names:
            available = quote_values(workbook.sheet_names)
            raise InputError(f"{path}: no sheet {quote_value(sheet_name)} in {available}.")
        loaded = [
            workbook.load_sheet(selected, header_row=None, skip_rows=0, dtypes="string")
            for selected in names
        ]
        sheets = {
            sheet.name: sheet.to_polars()
            for sheet in loaded
            if sheet.height and sheet.width and (sheet_name or sheet.visible == "visible")
        }
    except InputError:
        raise
    except READ_ERRORS as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"{path}: this is not a readable workbook ({cause}). Save it again as xlsx or CSV."
        ) from None
    sheets = {
        name: cells for name, cells in sheets.items() if any(column.count() for column in cells)
    }
    if not sheets:
        raise InputError(f"{path}: the file contains no table. Export it again.")
    return sheets


def _detect_sheet_layout(path: Path, cells: pl.DataFrame) -> TableLayout:
    return detect_layout(
        path, [list(row) for row in cells.head(SAMPLE_ROW_COUNT).fill_null("").rows()]
    )


def _round_drifted_times(column: pl.Series) -> pl.Series:
    """Round times such as 00:59:59.999, which result from repeatedly adding 1/24 of a day."""
    drifted = column.str.contains(DRIFTED_TIME_PATTERN).fill_null(False)
    if not drifted.any():
        return column
    times = column.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False).dt.round("1s")
    return times.dt.strftime("%Y-%m-%d %H:%M:%S").zip_with(drifted, column)
