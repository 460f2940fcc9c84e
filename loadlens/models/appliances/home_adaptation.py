"""Adaptation of a `unet` model to one home, kept only where it helps on held-out labels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Floats32, Ints
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.model_file import build_model
from loadlens.models.appliances.sequence.adaptation import (
    MAX_ROWS,
    MAX_WEEKS,
    MIN_OWNED_KWH,
    add_weights,
    fit_weights,
    mark_as_owned,
    select_categories,
)
from loadlens.models.appliances.sequence.estimator import SequenceEstimator, select_networks
from loadlens.models.appliances.sequence.examples import (
    Examples,
    collect_examples,
    concatenate_examples,
)
from loadlens.models.appliances.sequence.network import compute_shares
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.corrections import Correction, build_labels
from loadlens.models.homes import MINUTES_PER_HOUR, HomeHours, MinutePower
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.submeters import merge_submeters

FOLD_COUNT = 3
MIN_GAIN = 0.05  # the fraction by which a category's held-out error must fall
CORRECTION_WEIGHT = 4.0  # relative to the same duration of a submeter
# Corrections cover mainly the minutes in which an appliance is on. So that it is not then found
# everywhere, the other minutes keep their estimates as labels, with the weight of these hours.
UNCORRECTED_HOURS = 168.0
UNCORRECTED_WEEKS = 6
UNCORRECTED_RUN_WEIGHT = 4.0  # a run that was shown and left as it is was probably right
MIN_ON_PROBABILITY = 0.6
PENALTY = 0.1  # as in `fit_weights`


class Adaptation(NamedTuple):
    """The result of `adapt_model`. The errors are weighted kWh on held-out labels."""

    model: ApplianceModel | None  # None if no change helps
    categories: tuple[str, ...]  # those that `model` estimates differently
    initial_error_kwh: float
    adapted_error_kwh: float


def adapt_model(
    model: ApplianceModel,
    home: HomeHours,
    corrections: Sequence[Correction],
    absent: Collection[str] = (),
    use_submeters: bool = True,
) -> Adaptation:
    """Fit the `unet` `model` to the `corrections` of `home` and, if `use_submeters`, to those.

    Only the networks that the home's readings select are fitted, and the categories stay the same.
    """
    assert isinstance(model.estimator, SequenceEstimator)
    names = model.categories[:-1]
    estimator = select_categories(model.estimator, {name: name for name in names})
    home = merge_submeters(home, names, absent)
    labels_kw = build_labels(corrections, home.start_s)
    labels_kw = {name: kw for name, kw in labels_kw.items() if name in names and name not in absent}
    corrected_home = _replace_submeters(home, labels_kw)
    uncorrected_home = _replace_submeters(
        home, {name: np.where(np.isnan(kw), 0, np.nan) for name, kw in labels_kw.items()}
    )
    networks, is_changed = list(estimator.networks), np.zeros(len(names), np.bool_)
    errors_kwh = np.zeros(2)
    windows = build_weekly_windows(home).windows
    for index in np.unique(select_networks(windows)[~np.isnan(windows.mains_kwh)]).tolist():

        def collect(
            source: HomeHours, max_weeks: int = MAX_WEEKS, index: int = index
        ) -> Examples | None:
            return collect_examples(estimator, source, index, MAX_ROWS // 2, max_weeks, absent)

        corrected = collect(corrected_home) if labels_kw else None
        submetered = collect(home) if use_submeters and home.measured_kwh else None
        labelled = concatenate_examples(
            [corrected and corrected.scale_hours(CORRECTION_WEIGHT), submetered]
        )
        if labelled is None:
            continue
        uncorrected = corrected and collect(uncorrected_home, UNCORRECTED_WEEKS)
        if uncorrected:
            uncorrected = uncorrected.label_with_estimates()
            is_on = (uncorrected.target_on > MIN_ON_PROBABILITY).any(axis=1)
            uncorrected.hours[is_on] *= UNCORRECTED_RUN_WEIGHT
            uncorrected = uncorrected.scale_hours(
                UNCORRECTED_HOURS / float(uncorrected.hours.sum())
            )
        group_indices = [
            *(_group_adjacent_hours(corrected.start_s) if corrected else ()),
            *(submetered.start_s // DAY_S if submetered else ()),
        ]
        changes, network_errors_kwh = _fit_validated(labelled, uncorrected, np.array(group_indices))
        networks[index] = add_weights(networks[index], changes)
        is_changed |= changes.any(axis=(0, 1))
        errors_kwh += network_errors_kwh
    # A car that the user has labelled must not be suppressed by the estimate that there is none.
    has_ev = np.nansum(labels_kw.get("ev", 0)) / MINUTES_PER_HOUR >= MIN_OWNED_KWH
    has_ev |= use_submeters and np.nansum(home.measured_kwh.get("ev", 0)) >= MIN_OWNED_KWH
    estimator = mark_as_owned(replace(estimator, networks=tuple(networks)), ["ev"] * int(has_ev))
    changed = tuple(
        name
        for name, flag in zip(names, is_changed, strict=True)
        if flag or (has_ev and name == "ev")
    )
    adapted = build_model(model.method, estimator) if changed else None
    return Adaptation(adapted, changed, *errors_kwh.tolist())


def _replace_submeters(home: HomeHours, labels_kw: Mapping[str, MinutePower]) -> HomeHours:
    """Return the load of `home` that no submeter measured, with `labels_kw` as its submeters."""
    minutes = home.get_minutes()
    mains_kwh = home.mains_kwh - sum(np.fmax(kwh, 0) for kwh in home.measured_kwh.values())
    mains_kw = minutes.mains_kw - sum(np.fmax(kw, 0) for kw in minutes.measured_kw.values())
    return replace(
        home,
        mains_kwh=np.maximum(mains_kwh, 0),
        measured_kwh={},
        minutes=replace(minutes, mains_kw=np.maximum(mains_kw, 0), measured_kw=dict(labels_kw)),
    )


def _group_adjacent_hours(start_s: Ints) -> Ints:
    """Return for each of the hours `start_s` the index of its stretch of consecutive hours."""
    hours_s, indices = np.unique(start_s, return_inverse=True)
    stretch_indices: Ints = np.cumsum(np.diff(hours_s, prepend=hours_s[0]) > HOUR_S)[indices]
    return stretch_indices


def _fit_validated(
    labelled: Examples, uncorrected: Examples | None, group_indices: Ints
) -> tuple[Floats32, Floats]:
    """Return the changes of weights that help, and the held-out error without and with them.

    The steps of `labelled` with the same `group_indices` are held out together.
    """
    folds, category_count = group_indices % FOLD_COUNT, labelled.on_logits.shape[1]

    def fit_rows(rows: Bools) -> Floats32:
        examples = concatenate_examples([labelled.select_rows(rows), uncorrected])
        assert examples is not None
        return fit_weights(examples, np.zeros(category_count, np.bool_), PENALTY)

    changes = np.zeros((labelled.features.shape[1], 2, category_count), np.float32)
    held_out = np.zeros((len(folds), 2, category_count), np.float32)
    initial_kwh = _compute_errors_kwh(labelled, held_out)
    if len(np.unique(folds)) == FOLD_COUNT:
        for fold in range(FOLD_COUNT):
            rows = folds == fold
            held_out[rows] = np.tensordot(labelled.features[rows], fit_rows(~rows), 1)
    is_better = _compute_errors_kwh(labelled, held_out) < (1 - MIN_GAIN) * initial_kwh
    errors_kwh = np.array(
        [initial_kwh.sum(), _compute_errors_kwh(labelled, held_out * is_better).sum()]
    )
    if errors_kwh[1] >= errors_kwh[0]:
        return changes, errors_kwh[[0, 0]]
    return fit_rows(folds >= 0) * is_better, errors_kwh


def _compute_errors_kwh(examples: Examples, logit_changes: Floats32) -> Floats:
    """Return the (c,) weighted absolute errors of `examples` after (r, 2, c) `logit_changes`."""
    shares = compute_shares(
        examples.share_logits + np.pad(logit_changes[:, 0], ((0, 0), (0, 1))),
        examples.on_logits + logit_changes[:, 1],
    )
    errors = np.nan_to_num(np.abs(shares[:, :-1] - examples.target_shares))
    errors_kwh: Floats = (examples.power_kw * examples.hours).astype(float) @ errors
    return errors_kwh
