"""Statistics of short series in which NaN is unknown. numpy's `nan*` functions are much slower."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from loadlens.arrays import Bools, Floats, Floats32


def count_known(values: Floats) -> int:
    """Return the number of `values` that are not NaN."""
    return int(np.count_nonzero(~np.isnan(values)))


def compute_mean(values: Floats) -> float:
    """Return the mean of the known `values`, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.sum()) / len(known) if len(known) else np.nan


def compute_quantile(values: Floats | Floats32, quantile: float) -> float:
    """Return the `quantile` of the known `values`, or NaN if there are none."""
    known = np.sort(values[~np.isnan(values)])
    return float(known[round(quantile * (len(known) - 1))]) if len(known) else np.nan


def compute_column_quantiles(values: Floats | Floats32, quantile: float) -> Floats:
    """Return `compute_quantile` for each column of the matrix `values`."""
    last_rows = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    rows = np.rint(quantile * last_rows).astype(np.intp)
    quantiles: Floats = np.sort(values, axis=0)[rows, np.arange(values.shape[1])].astype(float)
    return quantiles


def compute_rolling_means(values: Floats, length: int) -> Floats:
    """Return the mean of each window of `length` values, NaN if one of them is unknown."""
    return np.convolve(values, np.full(length, 1 / length), "valid")


def compute_rolling_minima(values: Floats, length: int) -> Floats:
    """Return the minimum of each window of `length` values, NaN if one of them is unknown."""
    minima: Floats = sliding_window_view(values, length).T.min(axis=0)
    return minima


def count_trailing(mask: Bools) -> int:
    """Return the number of consecutive true elements at the end of `mask`."""
    return len(mask) - 1 - int(np.flatnonzero(~mask).max(initial=-1))


def count_longest_run(mask: Bools) -> int:
    """Return the largest number of consecutive true elements in `mask`."""
    return int(np.diff(np.flatnonzero(~mask), prepend=-1, append=len(mask)).max()) - 1


def count_since_change(deviations: Floats) -> int:
    """Return the length of the suffix of `deviations` with the largest sum (a CUSUM estimate)."""
    return int(np.nan_to_num(deviations[::-1]).cumsum().argmax()) + 1
