import numpy as np
import pytest

from loadlens.solvers.similar_days import compute_ranges_on_similar_days

DAY_ROWS, SLOTS = 96 * np.arange(20), np.arange(2, 94)


def compute_ranges(history, current, *, fenced=False, weekly_rows=()):
    """Return the (records × fields) ranges of variable 0, whose driver is variable 1."""
    weekly_rows, drivers = np.array(weekly_rows, np.int64), np.array([1, -1])
    options = drivers, np.ones(2), np.zeros(2), np.full(2, fenced), 8, 3
    actual = compute_ranges_on_similar_days(
        history, DAY_ROWS, np.zeros(20), weekly_rows, SLOTS, current, *options
    )
    return actual[0].T


@pytest.mark.parametrize("missing_fraction", [0, 0.3, 0.8])
def test_range_matches_the_trimmed_samples_of_the_nearest_days(missing_fraction):
    rng = np.random.default_rng(0)
    history, current = rng.normal(size=(2, 20 * 96)), rng.normal(size=(2, 92))
    history[1] = history[1].round(1)  # produces ties between days
    history[0, rng.random(20 * 96) < missing_fraction] = np.nan
    for actual, slot, driver in zip(
        compute_ranges(history, current), SLOTS, current[1], strict=True
    ):
        rows = (DAY_ROWS + slot)[~np.isnan(history[0, DAY_ROWS + slot])]
        if len(rows) < 3:
            assert np.isnan(actual).all()
            continue
        rows = rows[np.argsort(np.abs(history[1, rows] - driver), kind="stable")[:8]]
        samples = np.sort(history[0, rows[:, None] + np.arange(-2, 3)], axis=None)
        samples = samples[~np.isnan(samples)]
        trim = int(0.09 * len(samples))
        trimmed = samples[trim : len(samples) - trim]
        expected = [
            trimmed[0],
            trimmed[-1],
            trimmed.mean(),
            len(samples),
            len(samples) - trim,
            len(samples) - trim,
        ]
        np.testing.assert_allclose(
            actual, [*expected, history[1, rows].min(), history[1, rows].max()]
        )


def test_fence_excludes_an_earlier_outlier_unless_it_recurs_weekly():
    history, current = np.ones((2, 20 * 96)), np.ones((2, 92))
    history[0, :96] = history[0, 19 * 96 :] = 50
    assert (compute_ranges(history, current)[:, 1] == 50).all()
    assert (compute_ranges(history, current, fenced=True)[:, 1] == 1).all()
    assert (
        compute_ranges(history, current, fenced=True, weekly_rows=[0, 19 * 96])[:, 1] == 50
    ).all()
