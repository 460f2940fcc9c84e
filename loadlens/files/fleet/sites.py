"""Detection of the site column, and of each row's site."""

import re
from collections.abc import Iterator

import polars as pl

from loadlens.arrays import Ints
from loadlens.files.grid import Source
from loadlens.files.home_rows import encode_site_ids, factorize_site_names
from loadlens.files.number_parsing import is_numeric_column
from loadlens.files.options import ReadOptions
from loadlens.files.table import Table

BUILDING_HEADER_PATTERN = re.compile(r"(site|building|bldg)( ?(?P<id>id|name|no|number))?")
MIN_ROWS_PER_SITE = 24


def open_building_table(path: Source, options: ReadOptions) -> Table:
    """Open `path` as a table whose `site_column` identifies the buildings, if it has one."""
    table = Table(path, options, for_homes=False)
    variables = {column: table.get_variable(column) for column in table.value_columns}
    assigned = [
        index
        for index, variable in variables.items()
        if variable and variable.assigned_name == "site"
    ]
    unassigned = (
        index for index, variable in variables.items() if variable and not variable.assigned_name
    )
    for column in assigned or (index for index in unassigned if _is_site_column(table, index)):
        if table.site_column is None:
            table.site_column = column
            del table.value_columns[column]
    return table


def _is_site_column(table: Table, column: int) -> bool:
    """Return whether `column` identifies buildings. `building` may also be a load or a state."""
    if table.grid.headers[column] in table.grid.partition_keys:
        return True  # Table has already dropped the partition keys that are not sites
    match = BUILDING_HEADER_PATTERN.fullmatch(table.value_columns[column])
    cells = table.sample.to_series(column)
    if not (match and cells.count()):
        return False
    is_text = not is_numeric_column(cells)
    if match["id"] or (is_text and not table.time_columns):
        return True
    if not is_text and (cells.cast(pl.Float64, strict=False) % 1).sum():
        return False
    if len(cells.rle()) == cells.n_unique() <= max(len(cells) / MIN_ROWS_PER_SITE, 1):
        return True
    if not table.time_columns:
        return False
    times = table.sample[:, sorted(table.time_columns.indices)]
    return times.with_columns(cells).n_unique() > 1.1 * times.n_unique()


def iter_frames_with_site_ids(
    table: Table, id_by_site: dict[str, int], default_name: str
) -> Iterator[tuple[pl.DataFrame, Ints]]:
    """Yield each frame of data rows with its site ids, adding new names to `id_by_site`.

    Afterwards `table.labels` and `table.used_options` are complete.
    """
    for frame, _ in table.iter_timed_frames():
        if len(frame):
            if table.has_labels:
                table.encode_labels(frame)
            yield frame, encode_site_ids(table, frame, id_by_site, default_name)
    for label in table.labels:
        for column in table.value_columns:
            table.get_variable(column, label)


def get_site_names(table: Table, frame: pl.DataFrame) -> pl.Series:
    """Return the normalized site name of each row of `frame`."""
    assert table.site_column is not None
    names, codes = factorize_site_names(frame.to_series(table.site_column))
    return names.gather(codes)
