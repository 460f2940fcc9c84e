"""Non-negative dictionary learning.

    minimise  ½‖X − ABᵀ‖² + penalty · ΣA  over A ≥ 0 and B ≥ 0 with column norms at most 1

The error is summed over the hours that are not NaN. In the shift-invariant variant, the bases are
all circular shifts of a few short filters.
"""

import numpy as np
lazy from scipy.linalg import circulant

from loadlens.arrays import Floats
from loadlens.solvers.jit import kernel
from loadlens.solvers.lasso import SparseCoder
from loadlens.solvers.row_sums import subtract_rows

BASIS_SWEEP_COUNT = 3
BATCH_ROWS = 2048
RELATIVE_TOLERANCE = 1e-3
GRADIENT_STEPS = 200


def learn_bases(
    signals: Floats, count: int, penalty: float, rng: np.random.Generator, rounds: int = 30
) -> Floats:
    """Learn (hours × count) bases from (m × hours) `signals` by alternating minimisation.

    With more than `BATCH_ROWS` signals, all but the last four `rounds` use a random sample. A basis
    that no signal activates keeps its initial value.
    """
    signals = signals[np.nansum(signals, axis=1) > 0]
    bases = _initialize_bases(signals, count, rng)
    last_objective = np.inf
    for round_index in range(rounds if len(signals) else 0):
        sampled = len(signals) > BATCH_ROWS and round_index < rounds - 4
        batch = signals[rng.choice(len(signals), BATCH_ROWS, replace=False)] if sampled else signals
        activations = SparseCoder(bases, penalty).encode(batch)
        # Imputing a missing hour with its current fit gives a tight upper bound of the objective.
        fit = activations @ bases.T
        imputed = np.where(np.isnan(batch), fit, batch)
        objective = 0.5 * np.sum((imputed - fit) ** 2) + penalty * activations.sum()
        bases = update_bases(
            bases, activations.T @ activations, activations.T @ imputed, BASIS_SWEEP_COUNT
        )
        if not sampled:
            if objective > last_objective * (1 - RELATIVE_TOLERANCE):
                break
            last_objective = objective
    return bases


def update_bases(bases: Floats, gram: Floats, correlations: Floats, sweep_count: int) -> Floats:
    """Return `bases` after block coordinate descent, given `gram` = AᵀA, `correlations` = AᵀX."""
    rows = np.array(bases.T, order="C")
    _sweep_bases(rows, gram, correlations, sweep_count)
    return rows.T


def learn_filters(
    signals: Floats, count: int, length: int, penalty: float, rng: np.random.Generator, rounds: int
) -> Floats:
    """Learn (length × count) shift-invariant filters from (m × hours) `signals`."""
    filters = normalize_columns(rng.random((length, count)) ** 4)
    for _ in range(rounds if len(signals) else 0):
        coder = SparseCoder(build_shifted_bases(filters, signals.shape[1]), penalty)
        filters = update_filters(filters, signals, coder.encode(signals))
    return filters


def build_shifted_bases(filters: Floats, hour_count: int) -> Floats:
    """Return the bases whose column f · hour_count + s is column f of `filters` shifted by s."""
    padded = np.pad(filters, ((0, hour_count - len(filters)), (0, 0)))
    return np.hstack(circulant(padded.T))


def update_filters(filters: Floats, signals: Floats, activations: Floats) -> Floats:
    """Return `filters` after projected gradient descent on the error, with `activations` fixed."""
    (length, filter_count), hour_count = filters.shape, signals.shape[1]
    by_shift = activations.reshape(len(signals), filter_count, hour_count).transpose(0, 2, 1)
    observed = ~np.isnan(signals)
    shifts = (np.arange(hour_count)[:, None] - np.arange(length)) % hour_count
    design = by_shift[:, shifts][observed].reshape(-1, filters.size)
    gram, correlations = design.T @ design, signals[observed] @ design
    step_size = 1 / max(np.linalg.eigvalsh(gram)[-1], 1e-12)
    for _ in range(GRADIENT_STEPS):
        direction = (correlations - gram @ filters.ravel()).reshape(filters.shape)
        filters = np.maximum(filters + step_size * direction, 0)
        filters /= np.maximum(np.linalg.norm(filters, axis=0), 1)
    return filters


def normalize_columns(bases: Floats) -> Floats:
    """Return `bases` with each non-zero column scaled to unit Euclidean norm."""
    norms = np.linalg.norm(bases, axis=0)
    scaled: Floats = bases / np.where(norms > 0, norms, 1)
    return scaled


def _initialize_bases(signals: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Sample `count` signals, with multiplicative noise to break ties between duplicates."""
    shape = (count, signals.shape[1])
    examples = np.nan_to_num(rng.choice(signals, count)) if len(signals) else np.ones(shape)
    return normalize_columns((np.maximum(examples, 0) * rng.uniform(0.5, 1, shape)).T)


@kernel
def _sweep_bases(rows: Floats, gram: Floats, correlations: Floats, sweep_count: int) -> None:
    basis_count, hour_count = rows.shape
    step = np.empty(hour_count)
    for _ in range(sweep_count):
        for j in range(basis_count):
            if gram[j, j] <= 0.0:
                continue
            for hour in range(hour_count):
                step[hour] = correlations[j, hour]
            subtract_rows(step, rows, gram[j], np.int64(0), basis_count, hour_count)
            squared_norm = 0.0
            for hour in range(hour_count):
                rows[j, hour] = max(rows[j, hour] + step[hour] / gram[j, j], 0.0)
                squared_norm += rows[j, hour] ** 2
            scale = 1.0 / np.sqrt(max(squared_norm, 1.0))
            for hour in range(hour_count):
                rows[j, hour] *= scale
