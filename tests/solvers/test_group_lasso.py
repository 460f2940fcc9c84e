import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.solvers.group_lasso import GroupSparseCoder
from tests.support.optimum import compute_objective, generate_problem, minimize_group_lasso


@pytest.mark.parametrize(("penalty", "group_penalty"), [(0, 0.3), (0.1, 0.1), (0.1, 2), (0.1, 0)])
def test_objective_matches_the_scipy_optimum(penalty, group_penalty):
    bases, (signal,) = generate_problem(4, signal_count=1)
    signal[5:9] = np.nan
    (actual,) = GroupSparseCoder(bases, penalty, [4] * 3, group_penalty).encode([signal])
    expected = minimize_group_lasso(
        lambda a: compute_objective(bases, signal, a, penalty), 12, 3, group_penalty
    )
    assert compute_objective(bases, signal, actual, penalty, 3, group_penalty) == pytest.approx(
        expected, 1e-7
    )


@pytest.mark.parametrize("seed", range(40))
def test_optimality_conditions_hold_from_any_initial_activations(seed):
    rng = np.random.default_rng(seed)
    group_count, group_size = rng.choice([1, 3, 10]), rng.choice([2, 7, 30])
    bases, signals = generate_problem(seed, rng.choice([5, 50, 170]), group_count * group_size, 5)
    bases[:, -1] = bases[:, 0]
    signals[rng.random(signals.shape) < rng.choice([0, 0.2])] = np.nan
    penalty, group_penalty = rng.choice([0, 0.1]), rng.choice([0.01, 0.3, 3])
    actual = rng.random((5, group_count * group_size)) * rng.choice([0, 1e-9, 5], (5, 1))

    GroupSparseCoder(bases, penalty, [group_size] * group_count, group_penalty).refine_activations(
        signals, actual, 1e-12
    )

    gradient = np.nan_to_num(signals - actual @ bases.T) @ bases - penalty
    for group_gradient, group in zip(
        gradient.reshape(-1, group_size), actual.reshape(-1, group_size), strict=True
    ):
        positive_gradient = np.maximum(group_gradient, 0)
        if group.any():
            expected = group_penalty * group / np.linalg.norm(group)
            np.testing.assert_allclose(positive_gradient, expected, atol=1e-4)
        else:
            assert np.linalg.norm(positive_gradient) <= group_penalty + 1e-4


def test_disallowed_group_is_equivalent_to_removing_its_bases():
    bases, signals = generate_problem(5)
    allowed = np.tile(np.arange(12) >= 5, (3, 1))
    actual = GroupSparseCoder(bases, 0.1, [5, 3, 4], 0.2).encode(signals, allowed)
    expected = GroupSparseCoder(bases[:, 5:], 0.1, [3, 4], 0.2).encode(signals)
    np.testing.assert_allclose(actual, np.pad(expected, ((0, 0), (5, 0))), atol=1e-6)


def test_activations_do_not_depend_on_the_batch():
    bases, signals = generate_problem(6, signal_count=9)
    signals[2, :4] = signals[3] = np.nan
    coder = GroupSparseCoder(bases, 0.05, [6, 6], 0.2)
    assert np.array_equal(coder.encode(signals), [coder.encode([row])[0] for row in signals])


def test_group_sizes_must_sum_to_the_basis_count():
    with pytest.raises(InputError, match="sum to 12"):
        GroupSparseCoder(generate_problem(0)[0], 0.1, [5, 5], 0.1)
