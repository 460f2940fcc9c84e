"""The non-negative sparse group lasso, solved by Newton's method.

The norm of a group is smooth wherever the group is non-zero. There, its second-order model turns
the problem into a quadratic program over a few atoms, which the active-set solver solves exactly.
Between Newton steps, a cheap step on each group activates or deactivates it.

Both steps update the activations `solution`, keep `gradient` equal to q − Ga (the negative gradient
of the smooth term), and return the decrease of the objective.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from loadlens.arrays import Bools, Floats, Ints
from loadlens.errors import InputError
from loadlens.solvers.active_set import Workspace, allocate_workspace, solve_quadratic
from loadlens.solvers.jit import kernel, subroutine
from loadlens.solvers.lasso import SparseCoder, copy_missing_rows, initialize_gradients
from loadlens.solvers.parallel import solve_row_slices
from loadlens.solvers.row_sums import LANES, allocate_aligned_rows

# The Gram matrix, the rows of the bases at missing hours, the group offsets and the group penalty.
type Problem = tuple[Floats, Floats, Ints, float]

TOLERANCE = 1e-9
MAX_NEWTON_STEPS = 100
MAX_BACKTRACKING_STEPS = 30


class GroupSparseCoder(SparseCoder):
    """A `SparseCoder` that adds group_penalty · Σ‖a_g‖₂ to the objective.

    The groups g are consecutive columns of `bases`, with the sizes in `group_sizes`.
    """

    def __init__(
        self,
        bases: ArrayLike,
        penalty: float,
        group_sizes: Sequence[int],
        group_penalty: float,
        threads: int | None = None,
    ) -> None:
        super().__init__(bases, penalty, threads)
        if sum(group_sizes) != self.basis_count or min(group_sizes) < 1:
            raise InputError(
                f"group_sizes must be positive and sum to {self.basis_count}, the number of bases"
            )
        if not 0 <= group_penalty < np.inf:
            raise InputError(f"group_penalty must be finite and non-negative, not {group_penalty}")
        self.group_offsets = np.cumsum([0, *group_sizes])
        self.group_penalty = float(group_penalty)

    def encode(self, signals: ArrayLike, allowed: Bools | None = None) -> Floats:
        """Return the (m × n) activations of (m × hours) `signals`, as `SparseCoder.encode` does."""
        signals, allowed = self._validate_signals(signals, allowed)
        activations = np.zeros(allowed.shape)
        self.refine_activations(signals, activations, TOLERANCE, allowed)
        return activations

    def refine_activations(
        self, signals: Floats, activations: Floats, tolerance: float, allowed: Bools | None = None
    ) -> None:
        """Optimise `activations` in place until the relative decrease is at most `tolerance`."""
        signals, allowed = self._validate_signals(signals, allowed)

        def solve_rows(rows: slice) -> None:
            _refine_rows(
                (self._bases, self._gram, self.group_offsets),
                (self.penalty, self.group_penalty, tolerance),
                signals[rows],
                allowed[rows],
                allocate_workspace(len(self._bases), self._width),
                allocate_aligned_rows(self.hour_count, self._width),
                allocate_aligned_rows(self._width, self._width),
                allocate_aligned_rows(10, self._width),
                activations[rows],
            )

        solve_row_slices(solve_rows, len(signals), self.basis_count, self.threads)


@kernel
def _refine_rows(
    dictionary: tuple[Floats, Floats, Ints],
    settings: tuple[float, float, float],
    signals: Floats,
    allowed: Bools,
    workspace: Workspace,
    missing_rows: Floats,
    hessian: Floats,
    vectors: Floats,
    activations: Floats,
) -> None:
    bases, gram, offsets = dictionary
    penalty, group_penalty, tolerance = settings
    width, basis_count = len(gram), activations.shape[1]
    solution, gradient, scratch = vectors[4], vectors[5], vectors[6:]
    model_atoms = np.empty(width, np.int64)
    for i in range(len(signals)):
        if i % 4 == 0:
            initialize_gradients(bases, signals[i:], penalty, allowed[i:], workspace[2], vectors)
        linear = vectors[i % 4]
        missing_count = copy_missing_rows(bases, signals[i], missing_rows)
        problem = (gram, missing_rows[:missing_count], offsets, group_penalty)

        is_cold_start = True
        for c in range(width):
            solution[c] = activations[i, c] if c < basis_count and allowed[i, c] else 0.0
            is_cold_start &= solution[c] == 0.0
            gradient[c] = linear[c] - 0.5 * group_penalty
        if is_cold_start:
            copy_missing_rows(bases, signals[i], workspace[0])
            solve_quadratic(gram, gradient, width, missing_count, workspace, solution)

        _multiply_by_gram(
            problem, solution, offsets[0], basis_count, offsets[0], basis_count, gradient
        )
        objective = 0.0
        for value in signals[i]:
            objective += 0.0 if np.isnan(value) else 0.5 * value * value
        for group in range(len(offsets) - 1):
            squared_norm = 0.0
            for c in range(offsets[group], offsets[group + 1]):
                if solution[c] > 0.0:
                    squared_norm += solution[c] ** 2
                    objective += solution[c] * (0.5 * gradient[c] - linear[c])
                gradient[c] = linear[c] - gradient[c]
            objective += group_penalty * np.sqrt(squared_norm)

        for _ in range(MAX_NEWTON_STEPS):
            decrease = _restart_groups(problem, solution, gradient, scratch)
            decrease += _take_newton_step(
                problem, linear, solution, gradient, model_atoms, hessian, workspace, scratch
            )
            objective -= decrease
            if decrease <= tolerance * abs(objective):
                break
        for c in range(basis_count):
            activations[i, c] = solution[c]


@subroutine
def _multiply_by_gram(
    problem: Problem,
    vector: Floats,
    start: int,
    end: int,
    column_start: int,
    column_end: int,
    product: Floats,
) -> None:
    """Multiply `vector[start:end]` by a block of G − HᵀH, into the same columns of `product`."""
    gram, missing_rows = problem[0], problem[1]
    rows = range(np.uint64(start), np.uint64(end))
    columns = range(np.uint64(column_start), np.uint64(column_end))
    for c in columns:
        product[c] = 0.0
    for i in rows:
        weight = vector[i]
        if weight != 0.0:
            for c in columns:
                product[c] += weight * gram[i, c]
    for hour in range(len(missing_rows)):
        fit = 0.0
        for i in rows:
            fit += missing_rows[hour, i] * vector[i]
        for c in columns:
            product[c] -= fit * missing_rows[hour, c]


@subroutine
def _restart_groups(problem: Problem, solution: Floats, gradient: Floats, scratch: Floats) -> float:
    """Restart each group from zero along its steepest-descent ray, if that lowers the objective."""
    offsets, penalty = problem[2], problem[3]
    product, ray = scratch[0], scratch[1]
    decrease = 0.0
    for group in range(len(offsets) - 1):
        start, end = offsets[group], offsets[group + 1]
        _multiply_by_gram(problem, solution, start, end, start, end, product)
        cost = squared_norm = squared_ray_norm = 0.0
        for c in range(start, end):
            ray[c] = max(gradient[c] + product[c], 0.0)
            squared_ray_norm += ray[c] ** 2
            if solution[c] > 0.0:
                squared_norm += solution[c] ** 2
                cost -= solution[c] * (gradient[c] + 0.5 * product[c])
        cost += penalty * np.sqrt(squared_norm)

        step_size = ray_cost = 0.0
        slope = squared_ray_norm - penalty * np.sqrt(squared_ray_norm)
        if slope > 0.0:
            _multiply_by_gram(problem, ray, start, end, start, end, product)
            curvature = 0.0
            for c in range(start, end):
                curvature += ray[c] * product[c]
            step_size = slope / curvature if curvature > 0.0 else 0.0
            ray_cost = -0.5 * slope * step_size
        if ray_cost < cost:
            decrease += cost - ray_cost
            for c in range(start, end):
                ray[c], solution[c] = step_size * ray[c] - solution[c], step_size * ray[c]
            _multiply_by_gram(problem, ray, start, end, offsets[0], offsets[-1], product)
            for c in range(offsets[-1]):
                gradient[c] -= product[c]
    return decrease


@subroutine
def _take_newton_step(
    problem: Problem,
    linear: Floats,
    solution: Floats,
    gradient: Floats,
    model_atoms: Ints,
    hessian: Floats,
    workspace: Workspace,
    scratch: Floats,
) -> float:
    """Step towards the minimum of the quadratic model, with a backtracking line search."""
    offsets = problem[2]
    product, step, model_linear, target = scratch[0], scratch[1], scratch[2], scratch[3]
    size = _build_quadratic_model(
        problem, linear, solution, gradient, model_atoms, hessian, workspace[0], scratch
    )
    solve_quadratic(hessian, model_linear, size + -size % LANES, len(problem[1]), workspace, target)
    for c in range(offsets[-1]):
        step[c] = 0.0
    for i in range(size):
        step[model_atoms[i]] = target[i] - solution[model_atoms[i]]
    _multiply_by_gram(problem, step, offsets[0], offsets[-1], offsets[0], offsets[-1], product)
    slope = curvature = 0.0
    for c in model_atoms[:size]:
        slope += step[c] * gradient[c]
        curvature += step[c] * product[c]

    step_size = 1.0
    for _ in range(MAX_BACKTRACKING_STEPS):
        decrease = step_size * (slope - 0.5 * step_size * curvature)
        for group in range(len(offsets) - 1):
            old_square = new_square = 0.0
            for c in range(offsets[group], offsets[group + 1]):
                old_square += solution[c] ** 2
                new_square += (solution[c] + step_size * step[c]) ** 2
            decrease += problem[3] * (np.sqrt(old_square) - np.sqrt(new_square))
        # The model predicts a decrease of at least half the curvature; far less means overshoot.
        if decrease >= 0.1 * step_size * curvature:
            for c in range(offsets[-1]):
                solution[c] = max(solution[c] + step_size * step[c], 0.0)
                gradient[c] -= step_size * product[c]
            return decrease
        step_size *= 0.5
    return 0.0


@subroutine
def _build_quadratic_model(
    problem: Problem,
    linear: Floats,
    solution: Floats,
    gradient: Floats,
    model_atoms: Ints,
    hessian: Floats,
    model_missing_rows: Floats,
    scratch: Floats,
) -> int:
    """Fill `hessian` and the linear term `scratch[2]`, and return the number of `model_atoms`.

    The model covers the atoms of non-zero groups that are positive or have a positive `gradient`.
    For a group with direction u and norm r, it approximates the norm by uᵀa + aᵀ(I − uuᵀ)a / 2r.
    """
    gram, missing_rows, offsets, penalty = problem
    curvature, direction, model_linear = scratch[0], scratch[1], scratch[2]
    group_end = scratch[3].view(np.int64)
    size = 0
    for group in range(len(offsets) - 1):
        squared_norm, group_start = 0.0, size
        for c in range(offsets[group], offsets[group + 1]):
            squared_norm += solution[c] ** 2
        for c in range(offsets[group], offsets[group + 1]):
            if squared_norm > 0.0 and (solution[c] > 0.0 or gradient[c] > 0.0):
                model_atoms[size] = c
                size += 1
        for i in range(group_start, size):
            direction[i] = solution[model_atoms[i]] / np.sqrt(squared_norm)
            curvature[i] = penalty / np.sqrt(squared_norm)
            model_linear[i] = linear[model_atoms[i]] - penalty * direction[i]
            group_end[i] = size

    width = size + -size % LANES
    for i in range(size, width):
        model_atoms[i], model_linear[i] = 0, -np.inf
    for hour in range(len(missing_rows)):
        for j in range(width):
            model_missing_rows[hour, j] = missing_rows[hour, np.uint64(model_atoms[j])]
    group_start = 0
    for i in range(size):
        atom = np.uint64(model_atoms[i])
        for j in range(width):
            hessian[i, j] = gram[atom, np.uint64(model_atoms[j])]
        group_start = i if group_end[group_start] <= i else group_start
        for j in range(group_start, group_end[i]):
            hessian[i, j] -= curvature[i] * direction[i] * direction[j]
        hessian[i, i] += curvature[i]
    return size
