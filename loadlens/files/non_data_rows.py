"""Detection of totals, comments and repeated headers among the rows of a table."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from loadlens.arrays import Bools, Floats
from loadlens.files import header_patterns

MIN_SUMMED_ROWS = 3
TOTAL_TOLERANCE = 0.01  # the rows are rounded after the total is computed


def find_total_rows(columns: Iterable[Floats], is_candidate: Bools) -> Bools:
    """Mark the candidate rows that hold the sum of the other rows, or of those next to them.

    `columns` are the numbers of one frame. Its last row may also sum the preceding frames.
    """
    rows = np.flatnonzero(is_candidate)
    bounds = np.concatenate([[0], rows, [len(is_candidate)]])
    is_total = np.zeros(len(is_candidate), np.bool_)
    for values in columns if len(rows) else ():
        readings = np.where(is_candidate, 0, np.nan_to_num(values))
        sums, counts = (
            np.append(0, np.cumsum(array))[bounds] for array in (readings, readings != 0)
        )
        for total, count in (
            (sums[-1], counts[-1]),
            (np.diff(sums)[:-1], np.diff(counts)[:-1]),
            (np.diff(sums)[1:], np.diff(counts)[1:]),
        ):
            is_equal = np.abs(values[rows] - total) <= TOTAL_TOLERANCE * np.abs(total)
            is_total[rows] |= is_equal & (count >= MIN_SUMMED_ROWS)
        is_total[-1] |= is_candidate[-1] and values[-1] > sums[-1] > 100 * readings.max() > 0
    return is_total


def find_non_data_rows(frame: pl.DataFrame, headers: list[str], numbers: Iterable[Floats]) -> Bools:
    """Mark repeated `headers`, comments and a final totals row in a table without times.

    `numbers` are the numeric columns of `frame`.
    """
    texts = [cells.cast(pl.String).fill_null("") for cells in frame.get_columns()[:-1]]
    pairs = zip(texts, headers, strict=True)
    repeated = np.all(
        [(cells.str.strip_chars() == header).to_numpy() for cells, header in pairs], 0
    )
    comments = texts[0].str.contains(r"^(```|# )").to_numpy()
    totals = texts[0].str.contains(header_patterns.TOTALS_ROW + r"\W*$").to_numpy(writable=True)
    totals &= not totals[:-1].any()
    if len(frame) > 4 * MIN_SUMMED_ROWS:
        totals |= find_total_rows(numbers, np.arange(len(frame)) == len(frame) - 1)
    is_non_data: Bools = repeated | comments | totals
    return is_non_data
