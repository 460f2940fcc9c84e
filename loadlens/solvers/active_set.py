"""A greedy active-set solver for non-negative quadratic programs on a Gram matrix.

    minimise  ½ aᵀ(G − HᵀH)a − qᵀa  over a ≥ 0

H holds the rows of the bases at missing hours, so one G serves every pattern of missing values.
With L the Cholesky factor of the active block, the solver stores L⁻¹G[active, :] for all columns.
Inserting an atom is then one vectorised pass that gives the next column of L and the exact new
gradient, without a triangular solve. Inserting the steepest atom first makes removals rare. With
many atoms the pass is memory-bound, so it processes four candidates at once.

`gradient` always denotes the negative gradient of the objective, which is the descent direction.
"""

from typing import Any

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.solvers.jit import subroutine
from loadlens.solvers.row_sums import (
    Index,
    allocate_aligned_rows,
    subtract_rows,
    subtract_rows_fourfold,
)

# The factor; the rows of four candidates; their columns and two scratch vectors; the atom indices.
type Workspace = tuple[Floats, Floats, Floats, Ints]

RIDGE = 1e-11  # relative to an atom's squared norm; admits atoms in the span of the active ones
GRADIENT_TOLERANCE = 1e-10  # relative to the largest initial gradient
MIN_CANDIDATE_RATIO = 0.4  # of the steepest gradient; weaker candidates tend to be removed again
INSERTIONS_PER_SOLVE = 6
MIN_BATCHED_WIDTH = 256  # from this width, the factor exceeds the L1 cache
INDEX_MASK = (1 << 20) - 1


def allocate_workspace(hour_count: int, width: int) -> Workspace:
    """Return the buffers of `solve_quadratic` for `width` atoms of `hour_count` values each."""
    height = hour_count + width
    return (
        allocate_aligned_rows(height, width),
        allocate_aligned_rows(4, width),
        allocate_aligned_rows(6, height),
        np.empty(height + 4, np.int64),
    )


@subroutine
def solve_quadratic(
    gram: Floats,
    gradient: Floats,
    width: int,
    missing_count: int,
    workspace: Workspace,
    solution: Floats,
) -> None:
    """Solve for the first `width` atoms, a multiple of four, and write the result to `solution`.

    `gradient` is q, or −inf for an excluded atom, and is overwritten. H is the first
    `missing_count` rows of the factor in `workspace`.
    """
    factor, rows, columns, atoms = workspace
    projected, unconstrained, candidates = columns[4], columns[5], atoms[-4:]
    for c in range(width):
        solution[c] = 0.0
    end = solved_end = missing_count  # factor[missing_count:end] belongs to the active atoms
    tolerance = GRADIENT_TOLERANCE * max(gradient[_find_steepest_atom(gradient, width)], 0.0)
    batch_size = INSERTIONS_PER_SOLVE
    threshold = np.inf  # if finite, four candidates are prepared and usable above this gradient
    prepared_end: Index = np.int64(0)  # the rows of the factor already subtracted from them
    for _ in range(30 * width):
        lane = _find_steepest_lane(gradient, candidates) if threshold < np.inf else 0
        if threshold == np.inf or not gradient[candidates[lane]] > threshold:
            atom = _find_steepest_atom(gradient, width)
            lane = atom % 4
            threshold, prepared_end = np.inf, np.int64(0)
            if width >= MIN_BATCHED_WIDTH and end >= 4 and gradient[atom] > tolerance:
                threshold = max(tolerance, MIN_CANDIDATE_RATIO * gradient[atom])
                prepared_end = end - end % 4
                _prepare_candidates(gram, gradient, width, prepared_end, workspace)
        else:
            atom = candidates[lane]

        if gradient[atom] > tolerance:
            for c in range(0 if prepared_end else width):
                rows[lane, c] = gram[atom, c]
            for i in range(np.uint64(prepared_end), np.uint64(end)):
                columns[lane, i] = factor[i, np.uint64(atom)]
            subtract_rows(rows[lane], factor, columns[lane], prepared_end, end, width)
            pivot = rows[lane, atom] = max(rows[lane, atom], 0.0) + RIDGE * gram[atom, atom]
            scale = 1.0 / np.sqrt(pivot)
            step = gradient[atom] * scale
            for c in range(width):
                factor[end, c] = value = rows[lane, c] * scale
                gradient[c] -= step * value
            gradient[atom] = -np.inf
            atoms[end], projected[end] = atom, step
            end += 1
            if end - solved_end < batch_size and pivot > 1e-6 * gram[atom, atom]:
                continue
        elif end == solved_end:
            return

        while True:
            blocking_row = _step_towards_optimum(
                factor, missing_count, end, atoms, projected, unconstrained, solution
            )
            if blocking_row < 0:
                break
            _remove_atom(factor, blocking_row, end, width, atoms, projected, gradient)
            end, threshold = end - 1, np.inf
        # A whole batch can be removed again, but a single insertion always lowers the objective.
        solved_end, batch_size = end, INSERTIONS_PER_SOLVE if end > solved_end else 1


@subroutine
def _find_steepest_atom(gradient: Floats, width: int) -> int:
    # Positive floats have the order of their bit patterns, and only an integer maximum vectorises.
    best: Any = 0
    for c in range(width):
        best = max(best, np.float64(gradient[c]).view(np.int64) & ~INDEX_MASK | c)
    return int(best & INDEX_MASK)


@subroutine
def _find_steepest_lane(gradient: Floats, candidates: Ints) -> int:
    best_lane = 0
    for lane in range(1, 4):
        if gradient[candidates[lane]] > gradient[candidates[best_lane]]:
            best_lane = lane
    return best_lane


@subroutine
def _prepare_candidates(
    gram: Floats, gradient: Floats, width: int, end: Index, workspace: Workspace
) -> None:
    """Select the steepest atom in each of four interleaved lanes, and subtract `factor[:end]`."""
    factor, rows, columns, atoms = workspace
    bits = gradient.view(np.int64)
    best0 = best1 = best2 = best3 = np.iinfo(np.int64).min
    for block in range(width // 4):
        c = np.uint32(4 * block)
        best0 = max(best0, bits[c] & ~INDEX_MASK | c)
        best1 = max(best1, bits[c + 1] & ~INDEX_MASK | c + 1)
        best2 = max(best2, bits[c + 2] & ~INDEX_MASK | c + 2)
        best3 = max(best3, bits[c + 3] & ~INDEX_MASK | c + 3)
    for lane, best in enumerate((best0, best1, best2, best3)):
        atom = atoms[lane - 4] = best & INDEX_MASK
        for i in range(end):
            columns[lane, i] = factor[i, atom]
        for j in range(width):
            rows[lane, j] = gram[atom, j]
    subtract_rows_fourfold(rows, factor, columns, end, width)


@subroutine
def _step_towards_optimum(
    factor: Floats,
    start: int,
    end: int,
    atoms: Ints,
    projected: Floats,
    unconstrained: Floats,
    solution: Floats,
) -> int:
    """Move `solution` towards the unconstrained optimum of the active atoms while it is feasible.

    Return the row of the atom that reached zero, or -1 after a full step.
    """
    for i in range(start, end):
        unconstrained[i] = projected[i]
    blocking_row, fraction = -1, 1.0
    for i in range(end - 1, start - 1, -1):
        atom = np.uint64(atoms[i])
        value = unconstrained[i] / factor[i, atom]
        unconstrained[i] = value
        for j in range(np.uint64(start), np.uint64(i)):
            unconstrained[j] -= value * factor[j, atom]
        if value < 0.0 and solution[atom] <= fraction * (solution[atom] - value):
            blocking_row, fraction = i, solution[atom] / (solution[atom] - value)
    for i in range(start, end):
        atom = np.uint64(atoms[i])
        solution[atom] = max((1.0 - fraction) * solution[atom] + fraction * unconstrained[i], 0.0)
    if blocking_row >= 0:
        solution[atoms[blocking_row]] = 0.0
    return blocking_row


@subroutine
def _remove_atom(
    factor: Floats,
    row: int,
    end: int,
    width: int,
    atoms: Ints,
    projected: Floats,
    gradient: Floats,
) -> None:
    """Remove the atom at `row` from the factor by Givens rotations, and update `gradient`."""
    gradient[atoms[row]] = 0.0
    for i in range(row, end - 1):
        atom = atoms[i] = atoms[i + 1]
        upper, lower = factor[i, atom], factor[i + 1, atom]
        scale = 1.0 / np.sqrt(upper * upper + lower * lower)
        cosine, sine = upper * scale, lower * scale
        for c in range(width):
            upper, lower = factor[i, c], factor[i + 1, c]
            factor[i, c] = cosine * upper + sine * lower
            factor[i + 1, c] = cosine * lower - sine * upper
        upper, lower = projected[i], projected[i + 1]
        projected[i] = cosine * upper + sine * lower
        projected[i + 1] = cosine * lower - sine * upper
    step = projected[end - 1]
    for c in range(width):
        gradient[c] += step * factor[end - 1, c]
