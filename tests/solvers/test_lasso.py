import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import Lasso

from loadlens.errors import InputError
from loadlens.solvers import SparseCoder
from tests.support.optimum import compute_objective, generate_problem


@pytest.mark.parametrize("basis_count", [1, 13, 120, 300])
@pytest.mark.parametrize("penalty", [0.01, 0.5])
def test_activations_match_scikit_learn(basis_count, penalty):
    bases, signals = generate_problem(basis_count, 168, basis_count, 2)
    reference = Lasso(
        penalty / 168, fit_intercept=False, positive=True, tol=1e-13, max_iter=100_000
    )
    expected = [reference.fit(bases, signal).coef_.copy() for signal in signals]
    np.testing.assert_allclose(SparseCoder(bases, penalty).encode(signals), expected, atol=1e-5)


def test_missing_hours_are_excluded_from_the_fit():
    bases, signals = generate_problem(0, 168, 300, 1)
    observed = np.arange(168) % 3 > 0
    expected = SparseCoder(bases[observed], 0.1).encode(signals[:, observed])
    actual = SparseCoder(bases, 0.1).encode(np.where(observed, signals, np.nan))
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_non_positive_or_all_nan_signals_have_zero_activations():
    bases, _ = generate_problem(0)
    signals = [np.zeros(24), np.full(24, np.nan), -np.ones(24)]
    assert not SparseCoder(bases, 0).encode(signals).any()


def test_empty_batch_returns_zero_rows():
    assert SparseCoder(generate_problem(0)[0], 0.1).encode(np.empty((0, 24))).shape == (0, 12)


def test_disallowed_atoms_are_equivalent_to_removing_their_bases():
    bases, signals = generate_problem(1)
    allowed = np.tile(np.arange(12) % 2 == 0, (3, 1))
    actual = SparseCoder(bases, 0.05).encode(signals, allowed)
    assert not actual[:, 1::2].any()
    np.testing.assert_allclose(actual[:, ::2], SparseCoder(bases[:, ::2], 0.05).encode(signals))


@pytest.mark.parametrize("seed", range(60))
def test_optimality_conditions_hold_for_degenerate_dictionaries(seed):
    rng = np.random.default_rng(seed)
    hour_count, basis_count = rng.choice([2, 5, 23, 168]), rng.choice([9, 60, 280])
    bases, signals = generate_problem(seed, hour_count, basis_count, 6)
    bases[:, 1], bases[:, 2], bases[:, 3] = bases[:, 0], 0, bases[:, 4] + bases[:, 5]
    bases = (bases - rng.choice([0, 0.05])) * 10 ** rng.uniform(-1, 1, basis_count)
    signals[rng.random(signals.shape) < rng.choice([0, 0.1, 0.9])] = np.nan
    scale = 10.0 ** rng.integers(-4, 5)
    penalty = rng.choice([0, 1e-4, 0.1]) * scale

    actual = SparseCoder(bases, penalty).encode(signals * scale)

    gradient = np.nan_to_num(signals * scale - actual @ bases.T) @ bases - penalty
    assert actual.min() >= 0
    assert np.where(actual > 0, abs(gradient), gradient).max() < 1e-6 * scale


def test_activations_do_not_depend_on_the_batch_or_thread_count():
    bases, signals = generate_problem(2, 30, 264, 403)
    signals[::7, :9] = np.nan
    batched = SparseCoder(bases, 0.1, threads=2).encode(signals)
    coder = SparseCoder(bases, 0.1, threads=1)
    assert np.array_equal(batched, [coder.encode([signal])[0] for signal in signals])


def test_fortran_order_float32_and_read_only_inputs_are_accepted():
    bases, signals = generate_problem(3)
    float32_signals = np.asfortranarray(signals, dtype=np.float32)
    float32_signals.flags.writeable = False
    actual = SparseCoder(np.asfortranarray(bases), 0.1).encode(float32_signals)[0]
    expected = SparseCoder(bases, 0.1).encode(signals)[0]
    assert compute_objective(bases, signals[0], actual, 0.1) == pytest.approx(
        compute_objective(bases, signals[0], expected, 0.1)
    )


@pytest.mark.parametrize(
    ("bases", "penalty", "signals", "message"),
    [
        (np.ones((4, 2)), 0.1, np.ones((4, 3)), r"must be \(m × 4\)"),
        (np.ones((4, 2)), 0.1, np.full((1, 4), np.inf), "infinity"),
        (np.ones((4, 2)), -1, np.ones((1, 4)), "non-negative"),
        (np.full((4, 2), np.nan), 0.1, np.ones((1, 4)), "finite"),
    ],
)
def test_invalid_input_raises_input_error(bases, penalty, signals, message):
    with pytest.raises(InputError, match=message):
        SparseCoder(bases, penalty).encode(signals)


def test_importing_the_package_does_not_import_numba():
    code = "import sys, loadlens.solvers; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
