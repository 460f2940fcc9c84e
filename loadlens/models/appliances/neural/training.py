"""Training of `sc+net`: the day bases, the network on augmented homes, then the intervals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from loadlens.arrays import Floats
from loadlens.models.appliances.estimator import TrainingOptions
from loadlens.models.appliances.labels import collect_categories, is_labelled
from loadlens.models.appliances.neural.augmentation import (
    AugmentationConfig,
    HomeAugmenter,
    SourceHome,
    build_source_homes,
)
from loadlens.models.appliances.neural.estimator import NeuralEstimator
from loadlens.models.appliances.neural.features import LASSO_PENALTY_KWH, DayBases
from loadlens.models.appliances.neural.intervals import (
    compute_residual_quantiles,
    compute_weekly_residuals,
)
from loadlens.models.appliances.training import assign_folds
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.homes import HomeHours
from loadlens.solvers.dictionary import learn_bases
from loadlens.solvers.mlp import TrainingSchedule, fit_network, initialize_network

BASES_PER_CATEGORY = 6
DICTIONARY_SAMPLE_DAYS = 2000
HIDDEN_UNITS = (96, 64)
TRAINING_AUGMENTATION = AugmentationConfig(
    keep_probability=0.4,
    drop_probability=0.08,
    swap_probability=0.25,
    add_rare_loads=True,
    category_scale_sigma=0.25,
    home_scale_sigma=0.3,
    clock_shift_sigma_hours=1.5,
)
TRAINING_SCHEDULE = TrainingSchedule(steps=15_000, learning_rate=3e-3, noise=0.7, weight_decay=0.05)
STEPS_PER_AUGMENTED_HOME = 6
STEPS_PER_WEEK = 20  # a small training set converges in fewer steps
MIN_STEPS = 400
INTERVAL_FOLDS = 3
INTERVAL_STEP_FRACTION = 0.2


def train_estimator(
    method: str, homes: Sequence[HomeHours], options: TrainingOptions
) -> NeuralEstimator:
    """Train `sc+net` on `homes`, and fit its intervals by cross-validating shorter runs."""
    categories = collect_categories(homes)
    sources = build_source_homes(homes, categories, options.supplementary)
    week_count = sum(source.weeks_kwh.shape[1] for source in sources)
    step_count = min(max(STEPS_PER_WEEK * week_count, MIN_STEPS), TRAINING_SCHEDULE.steps)
    fold_step_count = int(step_count * INTERVAL_STEP_FRACTION)
    eligible = [
        home for home in homes if is_labelled(home) and home.home not in options.supplementary
    ]
    residuals = []
    with threadpool_limits(1):  # matrix products of this size are slower with more threads
        estimator = _fit_estimator(sources, categories, step_count, options, "Training the network")
        for number, fold in enumerate(assign_folds(eligible, INTERVAL_FOLDS, options.seed), 1):
            test_homes = [eligible[index] for index in fold]
            test_names = {home.home for home in test_homes}
            fold_sources = [source for source in sources if source.name not in test_names]
            if any(source.weeks_kwh.size for source in fold_sources):
                stage = f"Fitting intervals, fold {number}"
                fold_estimator = _fit_estimator(
                    fold_sources, categories, fold_step_count, options, stage
                )
                residuals += [
                    compute_weekly_residuals(fold_estimator, build_weekly_windows(home).windows)
                    for home in test_homes
                ]
    if not residuals:
        return estimator
    return replace(estimator, residual_quantiles=compute_residual_quantiles(residuals))


def _fit_estimator(
    sources: Sequence[SourceHome],
    categories: tuple[str, ...],
    step_count: int,
    options: TrainingOptions,
    stage: str,
) -> NeuralEstimator:
    """Fit the bases and the network. The result's intervals span zero to all of mains."""
    rng = np.random.default_rng(options.seed)
    basis_count = options.bases or BASES_PER_CATEGORY
    profiles = [
        _learn_day_bases(sources, index, basis_count, rng) for index in range(len(categories))
    ]
    bases = DayBases(np.stack(profiles))
    augmenter = HomeAugmenter(sources, categories, TRAINING_AUGMENTATION, rng)
    samples = augmenter.generate_samples(step_count // STEPS_PER_AUGMENTED_HOME, bases)
    network = fit_network(
        initialize_network(samples, HIDDEN_UNITS, rng),
        samples,
        replace(TRAINING_SCHEDULE, steps=step_count),
        rng,
        partial(options.progress, stage),
    )
    widest_quantiles = compute_residual_quantiles([np.empty((len(categories), 0))])
    return NeuralEstimator(categories, bases, network, widest_quantiles)


def _learn_day_bases(
    sources: Sequence[SourceHome], category_index: int, basis_count: int, rng: np.random.Generator
) -> Floats:
    """Learn (24, basis_count) bases from days sampled in proportion to the homes' weights."""
    donors = [source for source in sources if source.traces_kwh[category_index].any()]
    total_weight = sum(source.weight for source in donors)
    days_kwh = [
        rng.choice(
            source.traces_kwh[category_index].reshape(-1, HOURS_PER_DAY),
            int(np.ceil(DICTIONARY_SAMPLE_DAYS * source.weight / total_weight)),
        )
        for source in donors
    ]
    signals = np.vstack([np.empty((0, HOURS_PER_DAY)), *days_kwh])
    return learn_bases(signals, basis_count, LASSO_PENALTY_KWH, rng)
