"""Detection of mistyped dates in history that is imported into the store."""

import numpy as np
import polars as pl

from loadlens.arrays import Bools, Floats
from loadlens.models.readings import DAY_S

MIN_OUTLIER_DISTANCE_S = 300 * DAY_S  # a wrong year, allowing for the rows' own spacing
MAX_NEIGHBOUR_DISTANCE_S = 2 * DAY_S
MAX_JUMP_FRACTION = 0.01  # a file with more jumps is not in time order


def find_misdated_row(clock_s: Floats, series_columns: list[pl.Series]) -> int | None:
    """Return the index of the first row whose year interrupts otherwise consecutive `clock_s`.

    A row is compared with its neighbours only if they agree in all `series_columns`, which hold
    the names of the site and the variable.
    """
    is_jump = np.abs(np.diff(clock_s)) > MIN_OUTLIER_DISTANCE_S
    if not 2 <= is_jump.sum() <= 2 + MAX_JUMP_FRACTION * len(clock_s):
        return None
    for cells in series_columns:
        is_jump &= cells.eq_missing(cells.shift(1)).to_numpy()[1:]
    is_bridged = np.abs(clock_s[2:] - clock_s[:-2]) <= MAX_NEIGHBOUR_DISTANCE_S
    indices = np.flatnonzero(is_jump[:-1] & is_jump[1:] & is_bridged)
    return int(indices[0]) + 1 if len(indices) else None


def find_nonzero_rows(frame: pl.DataFrame, columns: list[int]) -> Bools:
    """Mark the rows of `frame` that have a number other than zero in one of `columns`."""
    is_nonzero = np.zeros(len(frame), np.bool_)
    for column in columns:
        texts = frame.to_series(column).cast(pl.String).fill_null("")
        is_nonzero |= texts.str.contains(r"^\W*[\d.,]*[1-9]").to_numpy()
    return is_nonzero
