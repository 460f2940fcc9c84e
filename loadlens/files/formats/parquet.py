"""Reader for a Parquet file or a directory with Hive partitions such as home=12/."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl

from loadlens.errors import InputError
from loadlens.files import header_patterns
from loadlens.files.grid import Grid, add_line_numbers, build_positional_frame
from loadlens.files.header_patterns import is_site_header, normalize_header

BATCH_CELLS = 1_000_000
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
UNNAMED_INDEXES = ("__index_level_0__", "__null_dask_index__")  # of pandas and Dask
READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


class FileSlice(NamedTuple):
    """The rows `start` to `stop` of one file of a data set."""

    file: Path
    partition_values: dict[str, str | None]
    start: int = 0
    stop: int = 2**32
    first_row_number: int | None = None  # in the data set; None continues the previous slice


def is_parquet(path: Path) -> bool:
    """Return whether `path` is a directory or has a Parquet extension."""
    return path.is_dir() or path.suffix.lower() in (".parquet", ".pq")


def read_parquet(path: Path) -> Grid:
    """Open the Parquet file or directory at `path`."""
    slices, names = list_dataset(path)
    keys = frozenset(
        key for file_slice in slices for key in _parse_partition_path(file_slice.file, path)
    )
    return replace(build_parquet_grid(path, slices, names), partition_keys=keys)


def list_dataset(path: Path) -> tuple[list[FileSlice], list[str]]:
    """Return a slice for each file under `path`, and the union of their column names."""
    files = _list_data_files(path) if path.is_dir() else [path]
    schema: dict[str, pl.DataType] = {}
    slices = [FileSlice(file, _get_partition_values(path, file)) for file in files]
    for file_slice in slices:
        schema |= {
            name: dtype
            for name, dtype in _read_schema(file_slice.file).items()
            if not dtype.is_nested()
        }
        schema |= {key: pl.String() for key in file_slice.partition_values if key not in schema}
    index_columns = [
        name for name in UNNAMED_INDEXES if name in schema and schema[name].is_integer()
    ]
    return slices, [name for name in schema if name not in index_columns]


def build_parquet_grid(path: Path, slices: Sequence[FileSlice], names: list[str]) -> Grid:
    """Return a grid of `slices` with the columns `names`. A missing column is null."""

    def iter_frames() -> Iterator[pl.DataFrame]:
        row_number = 1
        for file_slice in slices:
            row_number = file_slice.first_row_number or row_number
            for batch in _iter_batches(file_slice, max(BATCH_CELLS // max(len(names), 1), 1)):
                partition, size = file_slice.partition_values, len(batch)
                stored_columns = {column.name: column for column in batch}
                cells = (
                    _normalize_dtype(stored_columns[name])
                    if name in stored_columns
                    else pl.repeat(partition.get(name), size, dtype=pl.String, eager=True)
                    for name in names
                )
                yield build_positional_frame(
                    [*cells, pl.int_range(row_number, row_number + size, eager=True)]
                )
                row_number += size

    headers = [name.strip() for name in names]
    return Grid(path, headers, lambda: coalesce_frames(iter_frames()), position_label="row")


def build_frame_grid(frame: pl.DataFrame, name: str) -> Grid:
    """Return a grid of the in-memory `frame`. `name` takes the role of a file's name."""
    columns = [_normalize_dtype(column) for column in frame if not column.dtype.is_nested()]
    cells = add_line_numbers(pl.DataFrame(columns), 1)
    batch_rows = max(BATCH_CELLS // cells.width, 1)
    headers = [column.name.strip() for column in columns]
    return Grid(Path(name), headers, lambda: cells.iter_slices(batch_rows), position_label="row")


def count_rows(file: Path) -> int:
    """Return the number of rows in the Parquet `file`."""
    try:
        return int(_scan_file(file).select(pl.len()).collect().item())
    except READ_ERRORS as error:
        raise _make_read_error(file, error) from None


def _list_data_files(directory: Path) -> list[Path]:
    files = sorted(
        file
        for file in directory.rglob("*")
        if file.suffix.lower() in (".parquet", ".pq")
        and file.is_file()
        and not any(part.startswith(("_", ".")) for part in file.relative_to(directory).parts)
    )
    if not files:
        raise InputError(f"{directory}: this directory holds no Parquet files. Name each file.")
    return files


def _get_partition_values(root: Path, file: Path) -> dict[str, str | None]:
    """Return the partition values of `file` as text, except for date and time keys.

    Of the keys at or above `root`, only site keys are kept, as in fleet/site=12/.
    """
    inner_keys = {part.partition("=")[0] for part in file.relative_to(root).parts}
    time_patterns = (*header_patterns.DATE_PARTS.values(), header_patterns.TIME)
    return {
        key: None if value == NULL_PARTITION else unquote(value)
        for key, value in _parse_partition_path(file, root).items()
        if (key in inner_keys or is_site_header(key))
        and not any(pattern.search(normalize_header(key)) for pattern in time_patterns)
    }


def _parse_partition_path(file: Path, root: Path) -> dict[str, str]:
    """Parse the KEY=VALUE directories below `root`, and those directly leading to it."""
    inner = file.relative_to(root).parts[:-1]
    outer = takewhile(lambda part: "=" in part, file.absolute().parts[-2 - len(inner) :: -1])
    pairs = (part.partition("=") for part in (*outer, *inner))
    return {key: value for key, equals, value in pairs if equals}


def _scan_file(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file.resolve(), glob=False, hive_partitioning=False)


def _read_schema(file: Path) -> pl.Schema:
    try:
        return _scan_file(file).collect_schema()
    except READ_ERRORS as error:
        raise _make_read_error(file, error) from None


def _iter_batches(file_slice: FileSlice, batch_rows: int) -> Iterator[pl.DataFrame]:
    file, offset, stop = file_slice.file, file_slice.start, file_slice.stop
    try:
        while len(
            batch := _scan_file(file).slice(offset, min(batch_rows, stop - offset)).collect()
        ):
            yield batch
            offset += batch_rows
            if len(batch) < batch_rows:
                return
    except (*READ_ERRORS, OSError) as error:
        raise _make_read_error(file, error) from None


def coalesce_frames(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Concatenate small `batches` of equal schema, because each frame costs milliseconds later."""
    pending: list[pl.DataFrame] = []
    cell_count = 0
    for batch in batches:
        if pending and (cell_count >= BATCH_CELLS // 2 or batch.schema != pending[0].schema):
            yield pl.concat(pending)
            pending, cell_count = [], 0
        pending.append(batch)
        cell_count += batch.height * batch.width
    if pending:
        yield pl.concat(pending)


def _normalize_dtype(column: pl.Series) -> pl.Series:
    """Keep numeric, date and datetime columns, and convert all others to text."""
    if column.dtype.is_numeric() or column.dtype in (pl.Date, pl.Datetime):
        return column
    if column.dtype in (pl.Duration, pl.Binary) or column.dtype.is_nested():
        return pl.repeat(None, len(column), dtype=pl.String, eager=True)
    return column.cast(pl.String)


def _make_read_error(file: Path, error: BaseException) -> InputError:
    cause = str(error).partition("\n")[0][:200]
    return InputError(f"{file}: this is not a readable Parquet file ({cause}). Export it again.")
