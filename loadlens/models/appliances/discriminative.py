"""Discriminative training of the separating bases (DDSC), with early stopping."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.labelled_weeks import (
    LabelledWeeks,
    is_mostly_measured,
    sample_evenly,
)
from loadlens.models.appliances.sparse_coding import CURVE_COLUMNS, SparseCodingEstimator
from loadlens.solvers.lasso import SparseCoder
from loadlens.solvers.separation import Perceptron

EARLY_STOPPING_ROUNDS = 10
CURVE_SAMPLE_WEEKS = 500
VALIDATION_ERROR_COLUMN = CURVE_COLUMNS.index("validation_error")


def train_separating_bases(
    estimator: SparseCodingEstimator,
    training: LabelledWeeks,
    validation: LabelledWeeks | None,
    step_size: float,
    max_rounds: int,
    report_progress: Callable[[int, int], None] = lambda completed, total: None,
) -> SparseCodingEstimator:
    """Return `estimator` after at most `max_rounds` perceptron updates on `training`.

    With `validation`, training stops `EARLY_STOPPING_ROUNDS` after the lowest validation error,
    and the bases of that round are returned. Row r of `curve` holds the scores after r rounds.
    """
    training = training.select_rows(training.has_remainder())
    targets = compute_target_activations(estimator, training)
    perceptron = Perceptron(training.mains_kwh, targets, step_size)
    curve_rows = sample_evenly(len(training), CURVE_SAMPLE_WEEKS)
    curve_weeks = training.select_rows(curve_rows)
    activations = np.zeros_like(targets)
    validation_activations = np.zeros((len(validation or ()), activations.shape[1]))
    best_estimator, curve = estimator, []
    for round_index in range(max_rounds + 1):
        separator = estimator.separator
        activations = separator.encode_warm_start(training.mains_kwh, activations)
        predicted_kwh = separator.reconstruct_sources(activations[curve_rows])
        scores = curve_weeks.score_predictions(predicted_kwh)
        curve.append([scores.error, scores.week_accuracy, np.nan, np.nan])
        best_round = round_index
        if validation:
            validation_activations = separator.encode_warm_start(
                validation.mains_kwh, validation_activations
            )
            predicted_kwh = separator.reconstruct_sources(validation_activations)
            scores = validation.score_predictions(predicted_kwh)
            curve[-1][2:] = scores.error, scores.week_accuracy
            best_round = find_best_round(np.array(curve))
        if best_round == round_index:
            best_estimator = estimator
        if round_index in (max_rounds, best_round + EARLY_STOPPING_ROUNDS):
            break
        report_progress(round_index, max_rounds)
        bases = perceptron.update_bases(estimator.separating_bases, activations)
        estimator = replace(estimator, separating_bases=bases)
    report_progress(max_rounds, max_rounds)
    return replace(best_estimator, curve=np.array(curve))


def find_best_round(curve: Floats) -> int:
    """Return the index of the row of the learning `curve` with the lowest validation error."""
    return int(np.argmin(curve[:, VALIDATION_ERROR_COLUMN]))


def compute_target_activations(estimator: SparseCodingEstimator, weeks: LabelledWeeks) -> Floats:
    """Return the (m, basis count) targets A*: each measured category encoded with its own bases.

    The categories that a week did not measure are part of its remainder, so they are fitted to
    the remainder jointly with `other`.
    """
    lasso_penalty = estimator.penalties[0]
    is_measured = is_mostly_measured(weeks.truth_kwh, weeks.mains_kwh)
    is_measured[-1] = False
    block_size = estimator.bases.shape[1] // len(is_measured)
    remainder_kwh = weeks.mains_kwh.copy()
    for kwh, rows in zip(weeks.truth_kwh, is_measured, strict=True):
        remainder_kwh[rows] -= kwh[rows]
    targets = SparseCoder(estimator.bases, lasso_penalty).encode(
        np.maximum(remainder_kwh, 0), np.repeat(~is_measured.T, block_size, axis=1)
    )
    for index, (kwh, rows) in enumerate(zip(weeks.truth_kwh, is_measured, strict=True)):
        block = slice(index * block_size, (index + 1) * block_size)
        coder = SparseCoder(estimator.bases[:, block], lasso_penalty)
        targets[rows, block] = coder.encode(kwh[rows])
    return targets
