"""Means and quantiles over the last axis that ignore NaN. An all-NaN row gives NaN.

`np.nanmean` warns about all-NaN rows, `np.nanquantile` loops over rows in Python, and
`scipy.stats` is too large to import into the daemon.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def compute_nan_mean[T: (np.float32, np.float64)](values: NDArray[T]) -> NDArray[T]:
    """Return the (...) means of the (..., n) `values`, in the same dtype."""
    is_valid = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        means: NDArray[T] = np.where(is_valid, values, 0).sum(-1) / is_valid.sum(-1, values.dtype)
    return means


def compute_nan_quantiles[T: (np.float32, np.float64)](
    values: NDArray[T], quantiles: Sequence[float]
) -> NDArray[T]:
    """Return the (..., q) nearest-rank `quantiles`, each in [0, 1], of the (..., n) `values`."""
    max_rank = np.maximum((~np.isnan(values)).sum(axis=-1, keepdims=True) - 1, 0)
    ranks = (max_rank * np.array(quantiles) + 0.5).astype(np.int64)
    return np.take_along_axis(np.sort(values, axis=-1), ranks, axis=-1)
