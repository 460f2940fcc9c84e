"""Grouping of the rows of several tables into series for each home."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl

from loadlens.arrays import Ints
from loadlens.files import limits
from loadlens.files.diagnostics import quote_value, quote_values
from loadlens.files.energy_balance import is_increasing
from loadlens.files.external_sort import ExternalSorter, RecordArray
from loadlens.files.grid import LINE_COLUMN, factorize
from loadlens.files.header_patterns import VALUE
from loadlens.files.label_columns import fold_label
from loadlens.files.merging import merge_series, name_points_by_file
from loadlens.files.number_parsing import is_numeric_column
from loadlens.files.role_names import (
    get_normalized_name,
    is_candidate_variable,
    is_component,
    is_discharge,
    is_load_variable,
    remove_component_words,
)
from loadlens.files.series import Series, build_series, group_rows_by_label
from loadlens.files.table import Table, check_options_used
from loadlens.files.time_columns import RowTimes


def iter_series_by_home(
    sources: Iterable[Table], home: str | None
) -> Iterator[tuple[str, list[Series]]]:
    """Yield each home's name and series, in order of first appearance in `sources`.

    A table without a site column belongs to `home`, or else to a home named after its file. All
    cells are parsed and validated before the first home is yielded.
    """
    id_by_home: dict[str, int] = {}
    tables: list[Table] = []
    with closing(ExternalSorter()) as sorter:
        for table in sources:
            columns = _select_value_columns(table)
            for frame, times in table.iter_timed_frames():
                assert times
                ids = encode_site_ids(table, frame, id_by_home, home or table.name)
                sorter.add_rows(len(tables), ids, _pack_rows(table, frame, times, columns))
                if sorter.bytes_by_home[ids[-1]] > 8 * limits.MAX_SITE_CELLS:
                    limit = f"over {limits.MAX_SITE_CELLS} cells for one home"
                    raise table.grid.make_error(f"{limit}. Read a shorter period, or use --ignore")
            table.sample = table.sample.clear()
            _mark_used_options(table, columns)
            tables.append(table)
        check_options_used(tables)
        if 1 < len(id_by_home) <= limits.MAX_LABELS:
            _warn_about_similar_names(tables[0], list(id_by_home))
        for name, by_table in zip(id_by_home, sorter.iter_homes(), strict=True):
            parts = (_unpack_series(tables[source], rows) for source, rows in by_table.items())
            yield name, _combine_files([series for part in parts for series in part])


def _warn_about_similar_names(table: Table, names: list[str]) -> None:
    first_spellings: dict[tuple[str, ...], str] = {}
    for name in names:
        if (other := first_spellings.setdefault(fold_label((name, "")), name)) != name:
            message = f"{quote_values([other, name])} are read as different homes"
            table.diagnostics.warn_once("spelling", message)


def _combine_files(parts: list[Series]) -> list[Series]:
    """Merge `parts` by variable, and treat files with a phase or a point each as one table.

    Otherwise a table is a complete measurement, which is never added to that of another table.
    """
    if len({part.table for part in parts}) == 1:
        return merge_series(parts)
    renamed = name_points_by_file(parts, for_homes=True)
    point_tables = {new.table for new, old in zip(renamed, parts, strict=True) if new is not old}
    all_series = merge_series(renamed)
    tables_by_stem: dict[str, set[Table]] = {}
    for series in all_series:
        if is_component(series.variable) and not series.variable.assigned_name:
            tables_by_stem.setdefault(remove_component_words(series.variable), set()).add(
                series.table
            )
    point_tables.update(*(tables for tables in tables_by_stem.values() if len(tables) > 1))
    first = next((series.table for series in all_series if series.table in point_tables), None)
    return [replace(s, table=first) if first and s.table in point_tables else s for s in all_series]


def _mark_used_options(table: Table, columns: dict[int, bool]) -> None:
    """Resolve every variable, which marks the options that match one as used."""
    for label in table.labels:
        for column in columns:
            table.get_variable(column, label)


def _select_value_columns(table: Table) -> dict[int, bool]:
    """Map the index of each column to read to whether a malformed number in it is an error."""
    if not table.has_time:
        raise table.grid.make_error(
            f"no time column among {quote_values(table.grid.headers)}. Name it with "
            "--column timestamp=HEADER, or give --first-time and --step"
        )
    columns = {}
    for column in table.value_columns:
        variable, cells = table.get_variable(column), table.sample.to_series(column)
        if variable is None or not is_candidate_variable(variable):
            continue
        is_required = (
            variable.assigned_name
            or is_load_variable(variable)
            or VALUE.search(get_normalized_name(variable))
        )
        is_identifier = (
            cells.head(20).cast(pl.String).str.contains(r"^\d{13,}$").all(ignore_nulls=False)
        )
        if is_required or (is_numeric_column(cells) and not is_identifier):
            columns[column] = bool(is_required or cells.count()) and not table.is_home_assistant
    if not columns:
        headers = quote_values(table.grid.headers)
        raise table.grid.make_error(f"no readings among {headers}. Give --column mains=HEADER")
    return columns


def factorize_site_names(cells: pl.Series) -> tuple[pl.Series, Ints]:
    """Return the normalized name of each unique cell, and each row's index in those names."""
    uniques, codes = factorize(cells.cast(pl.String))
    return uniques.str.strip_chars().str.normalize("NFC"), codes


def encode_site_ids(
    table: Table, frame: pl.DataFrame, id_by_site: dict[str, int], default_name: str
) -> Ints:
    """Return the site id of each row of `frame`, adding new names to `id_by_site`.

    If `table` has no site column, all rows belong to `default_name`.
    """
    if table.site_column is None:
        return np.full(len(frame), id_by_site.setdefault(default_name, len(id_by_site)))
    names, codes = factorize_site_names(frame.to_series(table.site_column))
    invalid = ~names.str.len_chars().is_between(1, limits.MAX_NAME_CHARS)
    if invalid.any():
        index = invalid.arg_true()[0]
        problem = f"a home's name must have 1 to {limits.MAX_NAME_CHARS} characters"
        line = frame[int(np.argmax(codes == index)), LINE_COLUMN]
        raise table.grid.make_error(f"{problem}, but is {quote_value(names[index])}", line)
    ids = np.array([id_by_site.setdefault(name, len(id_by_site)) for name in names], dtype=np.int64)
    if len(id_by_site) > limits.MAX_HOMES:
        raise table.grid.make_error(f"over {limits.MAX_HOMES} homes. Read fewer at a time")
    return ids[codes]


def _pack_rows(
    table: Table, frame: pl.DataFrame, times: RowTimes, columns: dict[int, bool]
) -> RecordArray:
    fields = {
        str(index): table.number_parser.parse_column(frame, index, strict)
        for index, strict in columns.items()
    }
    fields |= {"clock_s": times.clock_s, "offset_s": times.offset_s.astype(np.float32)}
    fields |= {"line": frame[LINE_COLUMN].to_numpy().astype(np.uint32)}
    fields |= {"label": table.encode_labels(frame).astype(np.uint32)} if table.has_labels else {}
    fields |= {} if times.midnight_s is None else {"midnight_s": times.midnight_s}
    rows = np.empty(
        len(frame), np.dtype([(name, values.dtype) for name, values in fields.items()], align=True)
    )
    for name, values in fields.items():
        rows[name] = values
    return rows


def _unpack_series(table: Table, rows: RecordArray) -> Iterator[Series]:
    fields, labels = rows.dtype.names or (), list(table.labels)
    for label, row_indices in group_rows_by_label(
        rows["label"] if table.has_labels else np.zeros(1, np.int64)
    ):
        label_records = rows[row_indices]
        midnight_s = label_records["midnight_s"] if "midnight_s" in fields else None
        times = RowTimes(label_records["clock_s"], label_records["offset_s"], midnight_s)
        columns = (
            (variable, label_records[field])
            for field in filter(str.isdigit, fields)
            if (variable := table.get_variable(int(field), labels[label]))
            and is_candidate_variable(variable)
        )
        for series in build_series(table, times, label_records["line"], columns):
            yield _negate_discharge(series) if is_discharge(series.variable) else series


def _negate_discharge(series: Series) -> Series:
    if is_increasing(series):
        problem = (
            f"{series.quoted_header} is a register of a battery's output, which is unsupported"
        )
        raise series.table.grid.make_error(
            f"{problem}. Export the battery's power, or its energy per interval"
        )
    return replace(series, values=-np.abs(series.numbers))
