import numpy as np
import pytest

from loadlens.solvers import conditional_ranges
from loadlens.solvers.sliding_sort import argsort_rows, drop_nan_indices


@pytest.mark.parametrize("row_count", [61, 900, conditional_ranges.MAX_ROW_COUNT])
def test_range_matches_the_trimmed_sorted_values_at_each_level(row_count):
    rng = np.random.default_rng(1)
    history, levels = rng.normal(size=(3, row_count)), rng.integers(-1, 5, size=(3, row_count))
    history[1, ::7], levels[2] = np.nan, 4
    order, valid_counts = drop_nan_indices(history, argsort_rows(history))
    actual = conditional_ranges.compute_ranges_by_level(
        history, order, valid_counts, levels, np.ones((3, 5), bool), 10
    )
    for other, level, variable in np.ndindex(3, 5, 3):
        values = np.sort(history[variable, (levels[other] == level) & ~np.isnan(history[variable])])
        expected = [np.nan] * 4
        if len(values) >= 10 and other != variable:
            trim = len(values) * 3 // 100
            expected = [values[trim], values[-1 - trim], values[len(values) // 2], len(values)]
        np.testing.assert_array_equal(actual[other, level, :, variable], expected)


def test_level_is_frequent_if_it_occurs_within_an_hour_on_min_days():
    levels = np.zeros((1, 3 * 24), np.int64)
    levels[0, [0, 24 + 1, 48 + 2]] = 1
    levels[0, [10, 11, 12]] = 2
    frequent = conditional_ranges.find_frequent_levels(levels, 24 * np.arange(3), 1, 3)[0]
    assert np.flatnonzero(frequent[:, 1]).tolist() == [1]
    assert not frequent[:, 2:].any()
