"""The entry point of training, and the partitioning of homes into folds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from loadlens.errors import InputError
from loadlens.models.appliances.estimator import TrainingOptions
from loadlens.models.appliances.labels import drop_submeters, get_measured_categories, is_labelled
from loadlens.models.appliances.methods import select_default_method, train_estimator
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.model_file import build_model
from loadlens.models.homes import HomeHours

DEFAULT_OPTIONS = TrainingOptions()
VALIDATION_FOLDS = 5


def train_model(
    homes: Sequence[HomeHours],
    method: str | None = None,
    options: TrainingOptions = DEFAULT_OPTIONS,
    train_also: Sequence[HomeHours] = (),
) -> ApplianceModel:
    """Train a model of `method` with every category that any home measured, and `other`.

    `method` defaults to `select_default_method`. `train_also` holds homes, such as simulated ones,
    that are used for training but never for validation. Raises `InputError` if no home is
    labelled, or if a home is in both sequences.
    """
    method = method or select_default_method(homes)
    require_distinct_homes(homes, train_also)
    supplementary = options.supplementary | {home.home for home in train_also}
    homes, options = [*homes, *train_also], replace(options, supplementary=supplementary)
    require_labels(homes)
    return build_model(method, train_estimator(method, homes, options))


def require_labels(homes: Sequence[HomeHours]) -> None:
    """Raise `InputError` unless at least one of `homes` is labelled."""
    if not any(is_labelled(home) for home in homes):
        raise InputError(
            "no home has an hour with both mains and a measured appliance; "
            "give a file with the columns home,timestamp,mains,<category>..."
        )


def require_distinct_homes(homes: Sequence[HomeHours], train_also: Sequence[HomeHours]) -> None:
    """Raise `InputError` if a home name occurs in both `homes` and `train_also`."""
    if duplicates := {home.home for home in homes} & {home.home for home in train_also}:
        raise InputError(f"home {min(duplicates)!r} is also in --train-also; give it only once")


def assign_folds(homes: Sequence[HomeHours], fold_count: int, seed: int) -> list[list[int]]:
    """Partition the indices of the labelled `homes` into at most `fold_count` folds.

    The folds are stratified by the set of measured categories, so that each category is likely
    to remain in the training set whichever fold is held out.
    """
    labelled_indices = [index for index, home in enumerate(homes) if is_labelled(home)]
    shuffled = np.random.default_rng(seed).permutation(labelled_indices).tolist()
    order = sorted(shuffled, key=lambda index: sorted(get_measured_categories(homes[index])))
    return [sorted(order[fold::fold_count]) for fold in range(min(fold_count, len(order)))]


def select_validation_homes(homes: Sequence[HomeHours], options: TrainingOptions) -> list[int]:
    """Return the indices of a fifth of the labelled `homes`.

    Homes in `options.supplementary`, and the last training home of a category, are not selected.
    """
    selected: list[int] = []
    eligible = [
        drop_submeters(home) if home.home in options.supplementary else home for home in homes
    ]
    folds = assign_folds(eligible, VALIDATION_FOLDS, options.seed)
    training_counts = Counter(
        name for home in homes if is_labelled(home) for name in get_measured_categories(home)
    )
    for index in chain.from_iterable(folds):
        names = get_measured_categories(homes[index])
        if len(selected) < len(folds[0]) and all(training_counts[name] > 1 for name in names):
            selected.append(index)
            training_counts.subtract(names)
    return selected
