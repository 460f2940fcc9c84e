import numpy as np
import pytest
from scipy.optimize import approx_fprime

from loadlens.solvers.dictionary import normalize_columns
from loadlens.solvers.separation import Penalties, Perceptron, Separator
from tests.support.optimum import compute_objective, generate_problem, minimize_group_lasso

MEAN_TOTALS = np.array([9.0, 1.0, 4.0])


@pytest.mark.parametrize("energy", [0, 0.05])
@pytest.mark.parametrize("group", [0, 0.4])
def test_each_penalty_combination_matches_the_scipy_optimum(energy, group):
    separating_bases, (signal,) = generate_problem(7, signal_count=1)
    bases = generate_problem(8)[0]
    signal[:3] = np.nan

    def compute_smooth_term(activations):
        totals = (bases * activations).reshape(24, 3, 4).sum(axis=(0, 2))
        prior = energy * ((MEAN_TOTALS - totals) ** 2).sum()
        return compute_objective(separating_bases, signal, activations, 0.1) + prior

    separator = Separator(bases, separating_bases, MEAN_TOTALS, Penalties(0.1, energy, group))
    (actual,) = separator.encode(signal[None])
    objective = (
        compute_smooth_term(actual) + group * np.linalg.norm(actual.reshape(3, 4), axis=1).sum()
    )
    assert objective == pytest.approx(minimize_group_lasso(compute_smooth_term, 12, 3, group), 1e-6)


def test_sources_are_reconstructed_with_bases_not_separating_bases():
    (separating_bases, signals), bases = generate_problem(7), generate_problem(8)[0]
    separator = Separator(bases, separating_bases, MEAN_TOTALS, Penalties(0.1))
    activations = separator.encode(signals)
    expected = np.einsum("mkn,tkn->kmt", activations.reshape(3, 3, 4), bases.reshape(24, 3, 4))
    np.testing.assert_allclose(separator.reconstruct_sources(activations), expected)


def test_perceptron_update_follows_the_numerical_gradient_of_its_loss():
    bases, signals = generate_problem(9, hour_count=6, basis_count=4, signal_count=5)
    targets, actual = np.random.default_rng(0).random((2, 5, 4))
    signals[1, 2] = np.nan

    def compute_loss(flat):
        residuals = [signals - a @ flat.reshape(6, 4).T for a in (targets, actual)]
        return 0.5 * (np.nansum(residuals[0] ** 2) - np.nansum(residuals[1] ** 2))

    rate = 0.5 / np.linalg.norm(targets, 2) ** 2
    stepped = bases - rate * approx_fprime(bases.ravel(), compute_loss).reshape(6, 4)
    expected = normalize_columns(np.maximum(stepped, 0))
    updated = Perceptron(signals, targets, 0.5).update_bases(bases, actual)
    np.testing.assert_allclose(updated, expected, atol=1e-5)
