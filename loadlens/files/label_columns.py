"""Detection, from their cells, of the columns that name the rows of a long-format table."""

import unicodedata
from collections.abc import Iterable

import polars as pl

from loadlens.files import header_patterns
from loadlens.files.header_patterns import ELECTRIC_UNITS

CELL_SEPARATOR = "\x1f"
MAX_KEY_COLUMNS = 3
MAX_SAMPLE_ROWS = 50_000
MAX_DUPLICATE_FRACTION = 0.05  # repeated hours and overlapping exports


def join_cells(frame: pl.DataFrame, columns: list[int]) -> pl.Series:
    """Return the stripped cells of `columns` in each row, joined by CELL_SEPARATOR."""
    texts = (pl.nth(column).cast(pl.String).fill_null("").str.strip_chars() for column in columns)
    return frame.select(pl.concat_str(texts, separator=CELL_SEPARATOR)).to_series()


def fold_label(label: tuple[str, str]) -> tuple[str, ...]:
    """Return a key that is equal for spellings of `label` such as `Import` and `IMPORT.`."""
    return tuple(unicodedata.normalize("NFKC", text).casefold().rstrip(".") for text in label)


def find_unit_column(sample: pl.DataFrame, columns: Iterable[int]) -> int | None:
    """Return the first of `columns` whose leading cells are units of energy or power."""
    for column in columns:
        cells = set(sample.to_series(column).head(20).drop_nulls())
        if cells and all(
            len(str(cell)) > 1 and str(cell).lower() in ELECTRIC_UNITS for cell in cells
        ):
            return column
    return None


def find_key_columns(sample: pl.DataFrame, key: list[int], names: dict[int, str]) -> list[int]:
    """Return the columns that make the rows of `sample` unique together with those in `key`.

    `names` maps the candidates to their normalized headers. The result is empty if the rows are
    already unique, or if no few candidates make them so.
    """
    sample, columns = sample.head(MAX_SAMPLE_ROWS), list[int]()

    def count_unique_rows(*extra: int) -> int:
        return sample[:, sorted({*key, *columns, *extra})].n_unique()

    def rank(column: int) -> tuple[float, bool]:
        is_descriptive = bool(header_patterns.DESCRIPTIVE.search(names[column]))
        return round(count_unique_rows(column) / len(sample), 2), is_descriptive

    while names and count_unique_rows() < (1 - MAX_DUPLICATE_FRACTION) * len(sample):
        best = max(names, key=rank)
        if len(columns) == MAX_KEY_COLUMNS or count_unique_rows(best) < 1.2 * count_unique_rows():
            return []
        columns.append(best)
    # A label recurs, unlike a remark or a combination of states.
    return columns if columns and 3 * sample[:, columns].n_unique() <= len(sample) else []
