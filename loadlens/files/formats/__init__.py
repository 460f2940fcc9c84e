"""Readers that convert each supported file format to a Grid."""

from loadlens.files.day_table import find_interval_columns, unpivot_intervals
from loadlens.files.formats.delimited import read_delimited
from loadlens.files.formats.green_button import read_green_button
from loadlens.files.formats.parquet import is_parquet, read_parquet
from loadlens.files.formats.workbook import read_workbook
from loadlens.files.grid import Grid, Source
from loadlens.files.options import ReadOptions


def read_grid(path: Source, options: ReadOptions) -> Grid:
    """Open `path` in the format of its extension. The default format is delimited text."""
    if isinstance(path, Grid):
        return unpivot_day_table(path)
    suffix = path.suffix.lower()
    if is_parquet(path):
        grid = read_parquet(path)
    elif suffix in (".xlsx", ".xlsm"):
        grid = read_workbook(path, options.sheet)
    elif suffix == ".xml":
        grid = read_green_button(path, options.timezone is not None)
    else:
        grid = read_delimited(path, options.encoding)
    return unpivot_day_table(grid)


def unpivot_day_table(grid: Grid) -> Grid:
    """Return `grid` with one row per interval if it is a day table, and otherwise unchanged."""
    intervals = find_interval_columns(grid.headers)
    return unpivot_intervals(grid, intervals) if intervals else grid
