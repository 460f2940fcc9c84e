"""Training of the sparse coding methods: hyperparameter search, then a fit on all homes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.errors import InputError
from loadlens.models.appliances.discriminative import (
    VALIDATION_ERROR_COLUMN,
    find_best_round,
    train_separating_bases,
)
from loadlens.models.appliances.estimator import TrainingOptions
from loadlens.models.appliances.labelled_weeks import (
    LabelledWeeks,
    collect_labelled_weeks,
    is_mostly_measured,
    sample_evenly,
)
from loadlens.models.appliances.labels import collect_categories
from loadlens.models.appliances.sparse_coding import SparseCodingEstimator
from loadlens.models.appliances.training import select_validation_homes
from loadlens.models.calendar import HOURS_PER_WEEK
from loadlens.models.homes import HomeHours
from loadlens.solvers.dictionary import build_shifted_bases, learn_bases, learn_filters
from loadlens.solvers.separation import Penalties, Separator


class Hyperparameters(NamedTuple):
    """The tunable values of a sparse coding method. Zero disables a penalty or a stage."""

    basis_count: int = 40  # per category
    lasso_penalty: float = 0.1
    energy_penalty: float = 0.0
    group_penalty: float = 0.0
    step_size: float = 0.0  # of discriminative training
    filter_hours: int = 0  # if non-zero, the bases are all shifts of filters of this length


class TrainingBudget(NamedTuple):
    """Limits on the dictionary learning of one category."""

    round_count: int
    max_weeks: int


class CategoryBases(NamedTuple):
    """The result of dictionary learning for all categories."""

    bases: Floats  # (168, basis count), an equally sized block per category
    weekly_kwh: Floats  # (k,) mean weekly energy


# Candidate values by field of `Hyperparameters`. The first value is the default.
type ParameterGrid = Mapping[str, Sequence[float]]

PRIOR_GRIDS: dict[str, ParameterGrid] = {  # by suffix of the method name
    "tep": {"energy_penalty": (3e-4, 5e-5, 2e-3)},
    "gl": {"group_penalty": (0.1, 0.3, 1.0)},
}
BASES_GRID: ParameterGrid = {"lasso_penalty": (0.1, 0.02, 0.5), "basis_count": (40, 20, 10)}
FILTER_GRID: ParameterGrid = {"lasso_penalty": (0.1, 0.3), "filter_hours": (24, 12)}
STEP_SIZES = (1.0, 0.3, 3.0)
FILTERS_PER_CATEGORY = 2  # each filter expands to 168 bases

SEARCH_BUDGET, FINAL_BUDGET = TrainingBudget(8, 400), TrainingBudget(30, 20_000)
FILTER_SEARCH_BUDGET, FILTER_FINAL_BUDGET = TrainingBudget(4, 30), TrainingBudget(10, 100)
VALIDATION_WEEKS, FILTER_VALIDATION_WEEKS = 300, 60
STEP_SEARCH_WEEKS, STEP_SEARCH_ROUNDS = 300, 8
EARLY_STOPPING_WEEKS = 2000
OTHER_REFIT_ROUNDS = 2
MAX_BASES = 5000  # the Gram matrix then takes 200 MB


def train_estimator(
    method: str, homes: Sequence[HomeHours], options: TrainingOptions
) -> SparseCodingEstimator:
    """Train the sparse coding `method` on `homes`.

    If `options.search` is set and a home can be held out, the hyperparameters and the number of
    discriminative rounds are selected on validation homes first.
    """
    weeks = collect_labelled_weeks(homes, collect_categories(homes))
    grid = _build_grid(method, options)
    parameters = _replace_parameters(
        Hyperparameters(step_size=STEP_SIZES[0] if method.startswith("ddsc") else 0.0),
        **{name: values[0] for name, values in grid.items()},
    )
    _validate_basis_count(parameters, len(weeks.categories))
    round_count, curve = options.rounds, None

    if options.search and (validation_indices := select_validation_homes(homes, options)):
        is_validation = np.isin(weeks.home_indices, validation_indices)
        training = weeks.select_rows(~is_validation)
        validation = weeks.select_rows(is_validation).sample_weeks(
            FILTER_VALIDATION_WEEKS if parameters.filter_hours else VALIDATION_WEEKS
        )
        parameters, estimator = _search_coding_parameters(
            parameters, grid, training, validation, options
        )
        if parameters.step_size:
            parameters, curve = _search_step_size(
                parameters, estimator, training, validation, options
            )
            round_count = find_best_round(curve)

    budget = FILTER_FINAL_BUDGET if parameters.filter_hours else FINAL_BUDGET
    report_progress = partial(options.progress, "Learning bases")
    bases = _learn_bases(weeks, parameters, budget, options.seed, report_progress)
    estimator = _build_estimator(weeks.categories, bases, parameters)
    if parameters.step_size:
        report_progress = partial(options.progress, "Discriminative rounds")
        estimator = train_separating_bases(
            estimator, weeks, None, parameters.step_size, round_count, report_progress
        )
    if curve is not None:
        estimator = replace(estimator, curve=curve)
    return estimator.fit_intervals(homes)


def search_coordinatewise(
    parameters: Hyperparameters,
    grid: ParameterGrid,
    compute_error: Callable[[Hyperparameters], float],
    report_progress: Callable[[int, int], None],
) -> Hyperparameters:
    """Minimise `compute_error` over one field of `grid` at a time, starting at `parameters`."""
    compute_error = cache(compute_error)
    for index, (name, values) in enumerate(grid.items()):
        report_progress(index, len(grid))
        candidates = [_replace_parameters(parameters, **{name: value}) for value in values]
        parameters = min(candidates, key=compute_error)
    report_progress(len(grid), len(grid))
    return parameters


def _build_grid(method: str, options: TrainingOptions) -> ParameterGrid:
    if method == "sisc":
        return FILTER_GRID
    grids = [*(PRIOR_GRIDS[suffix] for suffix in method.split("+")[1:]), BASES_GRID]
    merged = {name: values for grid in grids for name, values in grid.items()}
    return merged | ({"basis_count": (options.bases,)} if options.bases else {})


def _validate_basis_count(parameters: Hyperparameters, category_count: int) -> None:
    block_size = (
        FILTERS_PER_CATEGORY * HOURS_PER_WEEK if parameters.filter_hours else parameters.basis_count
    )
    if block_size * category_count > MAX_BASES:
        raise InputError(
            f"{category_count} categories of {block_size} bases each exceed the limit of "
            f"{MAX_BASES} bases; merge some categories, or choose another --method or fewer --bases"
        )


def _search_coding_parameters(
    initial: Hyperparameters,
    grid: ParameterGrid,
    training: LabelledWeeks,
    validation: LabelledWeeks,
    options: TrainingOptions,
) -> tuple[Hyperparameters, SparseCodingEstimator]:
    """Return the parameters with the lowest validation error, and the estimator they give."""
    budget = FILTER_SEARCH_BUDGET if initial.filter_hours else SEARCH_BUDGET
    learn_cached_bases = cache(partial(_learn_bases, training, budget=budget, seed=options.seed))

    def fit_estimator(parameters: Hyperparameters) -> SparseCodingEstimator:
        # The bases do not depend on these penalties, so they are left out of the cache key.
        bases = learn_cached_bases(parameters._replace(energy_penalty=0.0, group_penalty=0.0))
        return _build_estimator(training.categories, bases, parameters)

    def compute_error(parameters: Hyperparameters) -> float:
        predicted_kwh = fit_estimator(parameters).estimate_weeks(validation.mains_kwh)
        return validation.score_predictions(predicted_kwh).error

    report_progress = partial(options.progress, "Searching hyperparameters")
    best = search_coordinatewise(initial, grid, compute_error, report_progress)
    return best, fit_estimator(best)


def _search_step_size(
    initial: Hyperparameters,
    estimator: SparseCodingEstimator,
    training: LabelledWeeks,
    validation: LabelledWeeks,
    options: TrainingOptions,
) -> tuple[Hyperparameters, Floats]:
    """Select the step size on short runs, and return it with the learning curve of a full run."""
    search_weeks = training.sample_weeks(STEP_SEARCH_WEEKS)

    def compute_error(parameters: Hyperparameters) -> float:
        trained = train_separating_bases(
            estimator, search_weeks, validation, parameters.step_size, STEP_SEARCH_ROUNDS
        )
        return float(trained.curve[:, VALIDATION_ERROR_COLUMN].min())

    report_progress = partial(options.progress, "Searching the step size")
    best = search_coordinatewise(initial, {"step_size": STEP_SIZES}, compute_error, report_progress)
    trained = train_separating_bases(
        estimator,
        training.sample_weeks(EARLY_STOPPING_WEEKS),
        validation,
        best.step_size,
        options.rounds,
        partial(options.progress, "Selecting the round count"),
    )
    return best, trained.curve


def _learn_bases(
    weeks: LabelledWeeks,
    parameters: Hyperparameters,
    budget: TrainingBudget,
    seed: int,
    report_progress: Callable[[int, int], None] = lambda completed, total: None,
) -> CategoryBases:
    """Learn a block of bases per category from partially labelled `weeks`.

    A week's remainder also contains the categories that it did not measure. `other` therefore
    starts as a constant load, and is learned from the remainder minus a joint fit of those.
    """
    rng = np.random.default_rng(seed)
    sample = weeks.sample_weeks(budget.max_weeks)
    remainder_kwh = sample.truth_kwh[-1]
    is_in_remainder = ~is_mostly_measured(sample.truth_kwh, sample.mains_kwh).T
    is_in_remainder[:, -1] = True
    named_count = len(weeks.categories) - 1
    step_count = named_count + (OTHER_REFIT_ROUNDS if is_in_remainder[:, :-1].any() else 1)
    weekly_kwh = weeks.mean_week_kwh.sum(axis=1)
    blocks: list[Floats] = []
    for kwh in weeks.truth_kwh[:-1]:
        report_progress(len(blocks), step_count)
        blocks.append(_learn_block(kwh, parameters, budget, rng))
    blocks.append(np.full_like(blocks[0], HOURS_PER_WEEK**-0.5))
    for step in range(named_count, step_count):
        report_progress(step, step_count)
        bases = np.hstack(blocks)
        separator = Separator(bases, bases, weekly_kwh, Penalties(parameters.lasso_penalty))
        activations = separator.encode(remainder_kwh, is_in_remainder)
        unmeasured_kwh = separator.reconstruct_sources(activations)[:-1].sum(axis=0)
        other_kwh = np.maximum(remainder_kwh - unmeasured_kwh, 0)
        blocks[-1] = _learn_block(other_kwh, parameters, budget, rng)
        weekly_kwh[-1] = np.nanmean(other_kwh) * HOURS_PER_WEEK
    report_progress(step_count, step_count)
    return CategoryBases(np.hstack(blocks), weekly_kwh)


def _learn_block(
    kwh: Floats, parameters: Hyperparameters, budget: TrainingBudget, rng: np.random.Generator
) -> Floats:
    """Learn one category's bases from its (m, 168) weeks. They are zero if all weeks are."""
    active_rows = np.flatnonzero(np.nansum(kwh, axis=1) > 0)
    signals = kwh[active_rows[sample_evenly(len(active_rows), budget.max_weeks)]]
    penalty = parameters.lasso_penalty
    if parameters.filter_hours:
        filters = learn_filters(
            signals, FILTERS_PER_CATEGORY, parameters.filter_hours, penalty, rng, budget.round_count
        )
        block = build_shifted_bases(filters, HOURS_PER_WEEK)
    else:
        block = learn_bases(signals, parameters.basis_count, penalty, rng, budget.round_count)
    return block if len(active_rows) else np.zeros_like(block)


def _build_estimator(
    categories: tuple[str, ...], learned: CategoryBases, parameters: Hyperparameters
) -> SparseCodingEstimator:
    penalties = np.array(
        [parameters.lasso_penalty, parameters.energy_penalty, parameters.group_penalty]
    )
    bases, weekly_kwh = learned
    return SparseCodingEstimator(categories, bases, bases, weekly_kwh, penalties)


def _replace_parameters(parameters: Hyperparameters, **values: Any) -> Hyperparameters:
    """Call `_replace` with field names that the type checker cannot verify."""
    return parameters._replace(**values)
