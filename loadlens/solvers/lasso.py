"""The non-negative lasso."""

import numpy as np
from numpy.typing import ArrayLike

from loadlens.arrays import Bools, Floats
from loadlens.errors import InputError
from loadlens.solvers.active_set import Workspace, allocate_workspace, solve_quadratic
from loadlens.solvers.jit import kernel, subroutine
from loadlens.solvers.parallel import solve_row_slices
from loadlens.solvers.row_sums import allocate_aligned_rows, subtract_rows_fourfold


class SparseCoder:
    """For each signal x, minimises ½‖x − Ba‖² + penalty · Σa over a ≥ 0.

    `bases` is B, of shape (hours × n). Large batches use every core unless `threads` sets a limit.
    The activations of a signal are bit-identical for any batch and any number of threads.
    """

    def __init__(self, bases: ArrayLike, penalty: float, threads: int | None = None) -> None:
        bases = np.asarray(bases, dtype=np.float64)
        if bases.ndim != 2 or bases.size == 0 or not np.isfinite(bases).all():
            raise InputError(f"bases must be finite and (hours × n); their shape is {bases.shape}")
        if not 0 <= penalty < np.inf:
            raise InputError(f"penalty must be finite and non-negative, not {penalty}")
        self.hour_count, self.basis_count = bases.shape
        self.penalty = float(penalty)
        self.threads = threads
        padded_hour_count = self.hour_count + -self.hour_count % 4
        self._bases = allocate_aligned_rows(padded_hour_count, self.basis_count)
        self._bases[:] = 0
        self._bases[: self.hour_count, : self.basis_count] = bases
        self._width = self._bases.shape[1]
        self._gram = allocate_aligned_rows(self._width, self._width)
        np.matmul(self._bases.T, self._bases, out=self._gram)

    def encode(self, signals: ArrayLike, allowed: Bools | None = None) -> Floats:
        """Return the (m × n) activations of (m × hours) `signals`, ignoring hours that are NaN.

        An activation is fixed at zero where the (m × n) mask `allowed` is false.
        """
        signals, allowed = self._validate_signals(signals, allowed)
        activations = np.empty(allowed.shape)

        def solve_rows(rows: slice) -> None:
            _encode_rows(
                self._bases,
                self._gram,
                self.penalty,
                signals[rows],
                allowed[rows],
                allocate_workspace(len(self._bases), self._width),
                allocate_aligned_rows(5, self._width),
                activations[rows],
            )

        solve_row_slices(solve_rows, len(signals), self.basis_count, self.threads)
        return activations

    def _validate_signals(self, signals: ArrayLike, allowed: Bools | None) -> tuple[Floats, Bools]:
        signals = np.require(signals, np.float64, ["C", "W"])
        if signals.ndim != 2 or signals.shape[1] != self.hour_count:
            raise InputError(f"signals must be (m × {self.hour_count}), not {signals.shape}")
        if np.isinf(signals).any():
            raise InputError("signals contain an infinity; use NaN for a missing hour")
        mask = np.empty((len(signals), self.basis_count), np.bool_)
        mask[:] = True if allowed is None else allowed
        return signals, mask


@subroutine
def initialize_gradients(
    bases: Floats,
    signals: Floats,
    penalty: float,
    allowed: Bools,
    scratch: Floats,
    gradients: Floats,
) -> None:
    """Set `gradients[:4]` to Bᵀx − penalty for `signals[:4]`, or −inf where not `allowed`."""
    padded_hour_count, width = bases.shape
    for lane in range(4):
        i = min(lane, len(signals) - 1)
        for hour in range(signals.shape[1]):
            scratch[lane, hour] = 0.0 if np.isnan(signals[i, hour]) else -signals[i, hour]
        for hour in range(signals.shape[1], padded_hour_count):
            scratch[lane, hour] = 0.0
        for c in range(allowed.shape[1]):
            gradients[lane, c] = -penalty if allowed[i, c] else -np.inf
        for c in range(allowed.shape[1], width):
            gradients[lane, c] = -np.inf
    subtract_rows_fourfold(gradients, bases, scratch, padded_hour_count, width)


@subroutine
def copy_missing_rows(bases: Floats, signal: Floats, missing_rows: Floats) -> int:
    """Copy the rows of `bases` where `signal` is NaN to `missing_rows`, and return their count."""
    missing_count = 0
    for hour in range(len(signal)):
        if np.isnan(signal[hour]):
            for c in range(bases.shape[1]):
                missing_rows[missing_count, c] = bases[hour, c]
            missing_count += 1
    return missing_count


@kernel
def _encode_rows(
    bases: Floats,
    gram: Floats,
    penalty: float,
    signals: Floats,
    allowed: Bools,
    workspace: Workspace,
    vectors: Floats,
    activations: Floats,
) -> None:
    solution = vectors[4]
    for i in range(len(signals)):
        if i % 4 == 0:
            initialize_gradients(bases, signals[i:], penalty, allowed[i:], workspace[2], vectors)
        missing_count = copy_missing_rows(bases, signals[i], workspace[0])
        solve_quadratic(gram, vectors[i % 4], len(gram), missing_count, workspace, solution)
        for c in range(activations.shape[1]):
            activations[i, c] = solution[c]
