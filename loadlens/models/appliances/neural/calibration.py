"""Fine-tuning of an `sc+net` model on a few weeks of one home's submeters."""

from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from loadlens.arrays import Floats
from loadlens.models.appliances.estimator import OTHER, ProgressCallback
from loadlens.models.appliances.labels import get_measured_categories
from loadlens.models.appliances.neural.augmentation import (
    AugmentationConfig,
    HomeAugmenter,
    build_source_homes,
)
from loadlens.models.appliances.neural.estimator import NeuralEstimator
from loadlens.models.homes import HomeHours
from loadlens.solvers.mlp import Samples, ShareNetwork, TrainingSchedule, fit_network

AUGMENTED_HOME_COUNT = 150
CALIBRATION_AUGMENTATION = AugmentationConfig(
    keep_probability=0.5,
    drop_probability=0.0,
    swap_probability=0.0,
    add_rare_loads=False,
    category_scale_sigma=0.1,
    home_scale_sigma=0.15,
    clock_shift_sigma_hours=0.3,
)
CALIBRATION_SCHEDULE = TrainingSchedule(steps=400, learning_rate=2e-4, noise=0.3, weight_decay=0.0)
NEW_CATEGORY_STEPS = 3000  # a new category is learned from scratch
NEW_CATEGORY_LOGIT_OFFSET = -3  # relative to `other`
PRIOR_WEIGHT = 0.2  # of the uncalibrated estimate, because a few weeks cover only one season


def fine_tune_estimator(
    estimator: NeuralEstimator, home: HomeHours, progress: ProgressCallback
) -> NeuralEstimator:
    """Return `estimator` fine-tuned on the submeters of `home`, with a category for each."""
    measured_names = get_measured_categories(home)
    new_names = [name for name in measured_names if name not in estimator.categories]
    estimator = _add_categories(estimator, new_names)
    schedule = CALIBRATION_SCHEDULE
    if new_names:
        schedule = replace(schedule, steps=NEW_CATEGORY_STEPS)
    categories, rng = estimator.categories, np.random.default_rng(0)
    sources = build_source_homes([home], categories)
    augmenter = HomeAugmenter(sources, categories, CALIBRATION_AUGMENTATION, rng)
    prior_weights = np.where(np.isin(categories, new_names), 0, PRIOR_WEIGHT)
    with threadpool_limits(1):
        samples = augmenter.generate_samples(AUGMENTED_HOME_COUNT, estimator.bases)
        samples = _blend_targets(samples, estimator.network, prior_weights)
        network = fit_network(
            estimator.network, samples, schedule, rng, partial(progress, "Calibrating")
        )
    return replace(estimator, network=network)


def _add_categories(estimator: NeuralEstimator, names: list[str]) -> NeuralEstimator:
    """Add an output for each of `names`, initialised to a small fraction of `other`."""
    other_index = len(estimator.categories) - 1
    columns = [*range(other_index), *[other_index] * (len(names) + 1)]
    *hidden_layers, output_layer = estimator.network.layers
    output_layer = output_layer.take(columns, axis=1)
    output_layer[-1, other_index:-1] += NEW_CATEGORY_LOGIT_OFFSET  # the last row is the bias
    return replace(
        estimator,
        categories=(*estimator.categories[:-1], *names, OTHER),
        network=replace(estimator.network, layers=(*hidden_layers, output_layer)),
        residual_quantiles=estimator.residual_quantiles[:, columns],
    )


def _blend_targets(samples: Samples, network: ShareNetwork, prior_weights: Floats) -> Samples:
    """Blend the measured shares with the predictions of `network`, by the (k,) `prior_weights`.

    The remainder is divided among the unmeasured categories in the predicted proportions.
    """
    prior = network.predict_shares(samples.features)
    blended = samples.shares + prior_weights * (prior - samples.shares)
    is_unknown = np.isnan(blended)
    remainder = np.maximum(1 - np.nansum(blended, axis=1, keepdims=True), 0)
    unknown_prior = (prior * is_unknown).sum(axis=1, keepdims=True)
    shares = np.where(is_unknown, remainder * prior / unknown_prior, blended)
    shares[:, -1] = np.nan
    # In a submeter's gaps, prior targets would reinforce the errors that its labels correct.
    has_submeter_gap = (is_unknown & ~is_unknown.all(axis=0)).any(axis=1, keepdims=True)
    shares[is_unknown & has_submeter_gap] = np.nan
    return replace(samples, shares=shares.astype(np.float32))
