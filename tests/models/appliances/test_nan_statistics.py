import numpy as np
from numpy.testing import assert_array_equal

from loadlens.models.appliances.nan_statistics import compute_nan_mean, compute_nan_quantiles

ROWS = np.array([[9, np.nan, 1, 2], [np.nan] * 4])


def test_mean_ignores_nan():
    assert_array_equal(compute_nan_mean(ROWS), [4, np.nan])


def test_quantiles_ignore_nan():
    assert_array_equal(compute_nan_quantiles(ROWS, (0, 0.5, 1)), [[1, 2, 9], [np.nan] * 3])
