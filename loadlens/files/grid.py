"""A format-independent representation of a file's headers and cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from loadlens.arrays import Ints
from loadlens.errors import InputError
from loadlens.files.diagnostics import quote_value
from loadlens.files.limits import MAX_COLUMNS, MAX_NAME_CHARS

LINE_COLUMN = "line"


@dataclass(frozen=True)
class Grid:
    """The headers and rows of a file.

    `iter_frames()` streams the rows from the start, as frames with one column per header followed
    by LINE_COLUMN. Columns are named by index, because polars interprets some names as patterns.
    """

    path: Path
    headers: list[str]
    iter_frames: Callable[[], Iterator[pl.DataFrame]]
    units: dict[int, str] = field(default_factory=dict)  # from a unit row, by column index
    title: str = ""  # the text above the header
    separator: str | None = None
    position_label: str = "line"
    partition_keys: frozenset[str] = frozenset()  # headers that partition a Parquet data set

    def __post_init__(self) -> None:
        check_column_count(self.path, len(self.headers))
        for header in self.headers:
            if len(header) > MAX_NAME_CHARS:
                raise self.make_error(
                    f"the header {quote_value(header)} is over {MAX_NAME_CHARS} characters"
                )

    def __str__(self) -> str:
        return str(self.path)

    def make_error(self, message: str, line: float | None = None) -> InputError:
        """Return an InputError that prefixes `message` with the path and the `line` number."""
        location = "" if line is None else f", {self.position_label} {int(line)}"
        return InputError(f"{self.path}{location}: {message}.")


type Source = Path | Grid  # a file, or a table that is already in memory


def check_column_count(path: Path, column_count: int) -> None:
    """Raise InputError if `column_count` exceeds MAX_COLUMNS."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{path}: {column_count} columns, over the limit of {MAX_COLUMNS}. Split it."
        )


def add_line_numbers(cells: pl.DataFrame, first_line: int) -> pl.DataFrame:
    """Return `cells` as a grid frame whose line numbers start at `first_line`."""
    lines = pl.int_range(first_line, first_line + len(cells), eager=True)
    return build_positional_frame([*cells, lines])


def build_positional_frame(columns: list[pl.Series]) -> pl.DataFrame:
    """Return a grid frame of `columns`, the last of which holds the line numbers."""
    names = [*map(str, range(len(columns) - 1)), LINE_COLUMN]
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def get_site_name(path: Path) -> str:
    """Return the stem of the archive that contains `path`, or else that of `path`."""
    return get_file_stem(next((p for p in path.parents if p.suffix.lower() == ".zip"), path))


def get_file_stem(path: Path) -> str:
    """Return the file or directory name of `path` without its extension and any `.gz`."""
    name = path.resolve().name if path.is_dir() else path.name
    return Path(name[:-3] if name.lower().endswith(".gz") else name).stem


def factorize(texts: pl.Series) -> tuple[pl.Series, Ints]:
    """Return the unique values of `texts` in order of appearance, and each row's index in them."""
    filled = texts.fill_null("")
    uniques = filled.unique(maintain_order=True)
    return uniques, filled.cast(pl.Enum(uniques)).to_physical().to_numpy().astype(np.int64)
