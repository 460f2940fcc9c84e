"""Evaluation of methods and models on held-out homes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from loadlens.arrays import Floats
from loadlens.errors import InputError
from loadlens.models.appliances.estimator import TrainingOptions, ignore_progress
from loadlens.models.appliances.labels import get_measured_categories, is_labelled
from loadlens.models.appliances.model import ApplianceModel, allocate_mains
from loadlens.models.appliances.scoring import Scores, score_home
from loadlens.models.appliances.slot_estimator import SlotEstimator
from loadlens.models.appliances.training import (
    assign_folds,
    require_distinct_homes,
    require_labels,
    train_model,
)
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.homes import HomeHours


@dataclass(frozen=True)
class HomeResult:
    """The scores of `model` on `home`, estimated from mains alone."""

    home: HomeHours
    model: ApplianceModel
    scores: Scores  # of the raw predictions, which for a `SlotEstimator` need not sum to mains
    scaled: Scores  # of the predictions scaled to mains, as `disaggregate` writes them
    coverage: float  # fraction of the measured weekly totals inside their 80% intervals


type ResultsByMethod = dict[str, list[HomeResult]]


def cross_validate(
    homes: Sequence[HomeHours],
    methods: Sequence[str],
    folds: int,
    options: TrainingOptions,
    train_also: Sequence[HomeHours] = (),
) -> ResultsByMethod:
    """Cross-validate each of `methods` by home, in at most `folds` folds.

    Each labelled home is scored once per method, by a model that was neither trained nor tuned
    on it. `train_also` and unlabelled homes are in every training set and are never scored.
    """
    require_labels(homes)
    require_distinct_homes(homes, train_also)
    test_folds = assign_folds(homes, folds, options.seed)
    if len(test_folds) < 2 and not any(map(is_labelled, train_also)):
        raise InputError(
            "only one home has both mains and a measured appliance, so none is left to train on; "
            "give more homes, or score a model file with --model"
        )
    fold_options = replace(options, progress=ignore_progress)
    results: ResultsByMethod = {method: [] for method in methods}
    for method in results:
        for fold_index, test_indices in enumerate(test_folds):
            options.progress(method, fold_index, len(test_folds))
            training_homes = [home for index, home in enumerate(homes) if index not in test_indices]
            model = train_model(training_homes, method, fold_options, train_also)
            results[method] += evaluate_model(model, [homes[index] for index in test_indices])
        options.progress(method, len(test_folds), len(test_folds))
    return results


def evaluate_model(model: ApplianceModel, homes: Sequence[HomeHours]) -> list[HomeResult]:
    """Score `model` on each labelled home in `homes`. Raises `InputError` if there is none."""
    require_labels(homes)
    return [_evaluate_home(model, home) for home in homes if is_labelled(home)]


def _evaluate_home(model: ApplianceModel, home: HomeHours) -> HomeResult:
    weekly = build_weekly_windows(home)

    def score_grids(grids_kwh: Mapping[str, Floats]) -> Scores:
        return score_home(home, {name: kwh[weekly.hour_indices] for name, kwh in grids_kwh.items()})

    inputs = weekly.windows.drop_submeters()
    estimates = model.estimator.estimate_categories(inputs, (), latest=False)
    by_category = dict(zip(model.categories, estimates, strict=True))
    split = allocate_mains(inputs.mains_kwh, by_category, {})
    scaled = score_grids(split)
    scores = score_grids(by_category) if isinstance(model.estimator, SlotEstimator) else scaled

    has_mains, is_covered = ~np.isnan(inputs.mains_kwh), []
    for name, (low_kwh, high_kwh) in model.compute_weekly_intervals(inputs, split).items():
        if name in get_measured_categories(home):
            true_kwh = np.where(has_mains, weekly.windows.measured_kwh[name], 0).sum(axis=1)
            is_complete = ~np.isnan(true_kwh) & has_mains.any(axis=1)
            is_covered += ((low_kwh <= true_kwh) & (true_kwh <= high_kwh))[is_complete].tolist()
    coverage = float(np.mean(is_covered)) if is_covered else np.nan
    return HomeResult(home, model, scores, scaled, coverage)
