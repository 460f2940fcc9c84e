"""Small sparse coding problems, and reference optima computed independently with SciPy."""

import numpy as np
from scipy.optimize import minimize


def generate_problem(seed, hour_count=24, basis_count=12, signal_count=3):
    """Return overlapping non-negative bases, and noisy sparse combinations of them as signals."""
    rng = np.random.default_rng(seed)
    bases = rng.random((hour_count, basis_count)) ** 3
    bases /= np.linalg.norm(bases, axis=0)
    activations = rng.exponential(2, (signal_count, basis_count)) * (
        rng.random((signal_count, basis_count)) < 0.3
    )
    return bases, activations @ bases.T + rng.exponential(0.1, (signal_count, hour_count))


def compute_objective(bases, signal, activations, penalty, group_count=1, group_penalty=0.0):
    squared_error = 0.5 * np.nansum((signal - bases @ activations) ** 2)
    norms = np.linalg.norm(activations.reshape(group_count, -1), axis=1)
    return squared_error + penalty * activations.sum() + group_penalty * norms.sum()


def minimize_group_lasso(compute_smooth_term, basis_count, group_count, group_penalty):
    """Minimise compute_smooth_term(a) + group_penalty · Σ‖a_g‖ over a ≥ 0, with SciPy alone.

    The norms are not differentiable at zero, so each subset of the groups is optimised with the
    other groups fixed at zero.
    """
    minimum = np.inf
    for subset in range(1, 2**group_count) if group_penalty else [2**group_count - 1]:
        is_active = np.repeat(
            [subset >> group & 1 for group in range(group_count)], basis_count // group_count
        )
        result = minimize(
            lambda a: (
                compute_smooth_term(a)
                + group_penalty * np.linalg.norm(a.reshape(group_count, -1), axis=1).sum()
            ),
            is_active * 0.5,
            method="SLSQP",
            bounds=[(0, None if active else 0) for active in is_active],
            options={"ftol": 1e-13, "maxiter": 500},
        )
        minimum = min(minimum, result.fun)
    return min(minimum, compute_smooth_term(np.zeros(basis_count)))


def minimize_over_unit_columns(compute_error, initial):
    """Return the minimum of `compute_error` over non-negative matrices with column norms ≤ 1."""
    return minimize(
        lambda flat: compute_error(flat.reshape(initial.shape)),
        initial.ravel(),
        method="SLSQP",
        bounds=[(0, None)] * initial.size,
        constraints={"type": "ineq", "fun": lambda b: 1 - (b.reshape(initial.shape) ** 2).sum(0)},
        options={"ftol": 1e-12, "maxiter": 500},
    ).fun
