import numpy as np

from loadlens.solvers.sliding_sort import argsort_rows, update_sort_order


def test_incremental_order_sorts_the_window_like_a_full_sort():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(3, 400)).round(1)
    series[1, rng.random(400) < 0.3] = series[2, 90:290] = np.nan
    order = argsort_rows(series[:, :100])
    for start in range(10, 300, 10):
        window = series[:, start : start + 100].copy()
        order = update_sort_order(window, order, argsort_rows(window[:, -10:]))
        assert (np.sort(order) == np.arange(100)).all()
        np.testing.assert_array_equal(np.take_along_axis(window, order, 1), np.sort(window))
