import numpy as np
import pytest

from loadlens.solvers.dictionary import (
    build_shifted_bases,
    learn_bases,
    learn_filters,
    normalize_columns,
    update_bases,
    update_filters,
)
from tests.support.optimum import generate_problem, minimize_over_unit_columns


def test_update_bases_matches_the_scipy_optimum():
    bases, signals = generate_problem(0, hour_count=6, basis_count=3, signal_count=20)
    activations = np.random.default_rng(0).exponential(0.4, (20, 3)) * [1, 1, 5]

    def compute_error(bases):
        return 0.5 * ((signals - activations @ bases.T) ** 2).sum()

    actual = update_bases(bases, activations.T @ activations, activations.T @ signals, 200)
    assert compute_error(actual) == pytest.approx(
        minimize_over_unit_columns(compute_error, bases), 1e-7
    )
    assert np.linalg.norm(actual, axis=0).max() <= 1 + 1e-12


@pytest.mark.parametrize(("week_count", "missing_fraction"), [(200, 0), (200, 0.3), (3000, 0)])
def test_learn_bases_recovers_the_generating_bases(week_count, missing_fraction):
    rng = np.random.default_rng(1)
    true_bases = normalize_columns(
        np.kron(np.eye(3), np.ones((8, 1))) * rng.uniform(0.5, 1, (24, 3))
    )
    signals = (
        rng.uniform(1, 4, (week_count, 3)) * (rng.random((week_count, 3)) < 0.4)
    ) @ true_bases.T
    signals[rng.random(signals.shape) < missing_fraction] = np.nan
    learned = learn_bases(signals, 3, 0.1, rng)
    assert (true_bases.T @ learned).max(axis=1).min() > 0.995


def test_all_zero_signals_give_unit_norm_bases():
    bases = learn_bases(np.zeros((4, 24)), 3, 0.1, np.random.default_rng(0))
    np.testing.assert_allclose(np.linalg.norm(bases, axis=0), 1)


def convolve_filters(filters, activations, hour_count):
    spectra = np.fft.rfft(activations.reshape(len(activations), -1, hour_count))
    return np.fft.irfft((spectra * np.fft.rfft(filters.T, hour_count)).sum(axis=1), hour_count)


def test_shifted_bases_equal_a_circular_convolution():
    rng = np.random.default_rng(0)
    filters, activations = rng.random((4, 2)), rng.random((3, 24))
    expected = convolve_filters(filters, activations, 12)
    np.testing.assert_allclose(activations @ build_shifted_bases(filters, 12).T, expected)


def test_update_filters_matches_the_scipy_optimum():
    rng = np.random.default_rng(1)
    filters, signals = rng.random((4, 2)) / 2, rng.exponential(0.5, (8, 12))
    activations = rng.exponential(1, (8, 24)) * (rng.random((8, 24)) < 0.2)
    signals[0, :5] = np.nan

    def compute_error(filters):
        return 0.5 * np.nansum((signals - convolve_filters(filters, activations, 12)) ** 2)

    actual = update_filters(filters, signals, activations)
    assert compute_error(actual) == pytest.approx(
        minimize_over_unit_columns(compute_error, filters), 1e-7
    )


def test_learn_filters_recovers_a_randomly_shifted_cycle():
    rng = np.random.default_rng(2)
    cycle = np.array([[0.8], [0.2], [0.566]])
    signals = convolve_filters(cycle, 2.0 * (rng.random((40, 24)) < 0.08), 24)
    learned = learn_filters(signals, 1, 6, 0.4, rng, rounds=30)
    assert np.correlate(learned[:, 0], cycle[:, 0]).max() > 0.99
