"""Source separation by sparse coding, after Kolter, Batra and Ng (2010).

    minimise  ½‖x − B̃a‖² + λ Σa + λ_TEP Σᵢ (μᵢ − 1ᵀBᵢaᵢ)² + λ_GL Σᵢ ‖aᵢ‖₂  over a ≥ 0

The estimate of source i is Bᵢaᵢ. The separating bases B̃ are initialised to B and updated by
discriminative training.
"""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.solvers.dictionary import normalize_columns
from loadlens.solvers.group_lasso import GroupSparseCoder
from loadlens.solvers.jit import kernel
from loadlens.solvers.lasso import SparseCoder

TRAINING_TOLERANCE = 1e-3  # the bases change by more than this between training rounds


class Penalties(NamedTuple):
    """The regularisation weights of the objective."""

    lasso: float  # λ
    energy: float = 0.0  # λ_TEP, the total energy prior
    group: float = 0.0  # λ_GL


class Separator:
    """Separates signals into k sources.

    `bases` (B) and `separating_bases` (B̃) are (hours × n), with n / k consecutive columns per
    source. `mean_totals` (μ) is the mean sum of each source over one signal.
    """

    def __init__(
        self, bases: Floats, separating_bases: Floats, mean_totals: Floats, penalties: Penalties
    ) -> None:
        self.source_count = len(mean_totals)
        self.bases_per_source = size = bases.shape[1] // self.source_count
        self._basis_rows = np.ascontiguousarray(bases.T)
        self._prior_targets = np.empty(0)
        design = separating_bases
        if penalties.energy:
            weight = np.sqrt(2 * penalties.energy)
            totals = np.repeat(np.eye(self.source_count), size, axis=1) * bases.sum(axis=0)
            design, self._prior_targets = np.vstack([design, weight * totals]), weight * mean_totals
        self._coder = (
            GroupSparseCoder(design, penalties.lasso, [size] * self.source_count, penalties.group)
            if penalties.group
            else SparseCoder(design, penalties.lasso)
        )

    def encode(self, signals: Floats, present: Bools | None = None) -> Floats:
        """Return (m × n) activations, using only the sources in the (m × k) mask `present`."""
        allowed = None if present is None else np.repeat(present, self.bases_per_source, axis=1)
        return self._coder.encode(self._append_prior(signals), allowed)

    def encode_warm_start(self, signals: Floats, activations: Floats) -> Floats:
        """Encode `signals` for training, starting from `activations`, which may be overwritten."""
        if not isinstance(self._coder, GroupSparseCoder):
            return self.encode(signals)
        self._coder.refine_activations(self._append_prior(signals), activations, TRAINING_TOLERANCE)
        return activations

    def reconstruct_sources(self, activations: Floats) -> Floats:
        """Return the (k × m × hours) source signals of (m × n) `activations`."""
        sources = np.zeros((self.source_count, len(activations), self._basis_rows.shape[1]))
        _accumulate_sources(self._basis_rows, activations, sources)
        return sources

    def _append_prior(self, signals: Floats) -> Floats:
        return np.hstack([signals, np.tile(self._prior_targets, (len(signals), 1))])


class Perceptron:
    """Structured perceptron that trains separating bases to encode `signals` as `targets`.

    `signals` is (m × hours) and `targets` is (m × n). `step` is relative to the curvature of the
    objective, so it does not depend on the size or the unit of the data.
    """

    def __init__(self, signals: Floats, targets: Floats, step: float) -> None:
        self.signals, self.targets = signals, targets
        self.learning_rate = step / max(np.linalg.eigvalsh(targets.T @ targets)[-1], 1e-12)

    def update_bases(self, bases: Floats, activations: Floats) -> Floats:
        """Return `bases` after one step, given the `activations` that they currently produce."""
        direction = self._compute_descent_direction(bases, self.targets)
        direction -= self._compute_descent_direction(bases, activations)
        return normalize_columns(np.maximum(bases + self.learning_rate * direction, 0))

    def _compute_descent_direction(self, bases: Floats, activations: Floats) -> Floats:
        residuals = self.signals - activations @ bases.T
        residuals[np.isnan(residuals)] = 0
        return residuals.T @ activations


@kernel
def _accumulate_sources(basis_rows: Floats, activations: Floats, sources: Floats) -> None:
    bases_per_source = len(basis_rows) // len(sources)
    for row in range(len(activations)):
        for atom in range(len(basis_rows)):
            weight = activations[row, atom]
            if weight > 0.0:
                source = sources[atom // bases_per_source, row]
                for hour in range(len(source)):
                    source[hour] += weight * basis_rows[atom, hour]
