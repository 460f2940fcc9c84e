"""Calibration of a model on a few weeks of one home's submeters."""

from dataclasses import replace

import numpy as np

from loadlens.errors import InputError
from loadlens.models.appliances.estimator import ProgressCallback, ignore_progress
from loadlens.models.appliances.labels import get_measured_categories
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.model_file import build_model
from loadlens.models.appliances.neural.calibration import fine_tune_estimator
from loadlens.models.appliances.neural.estimator import NeuralEstimator
from loadlens.models.appliances.sequence.adaptation import (
    MIN_OWNED_KWH,
    fit_adapters,
    mark_as_owned,
    select_categories,
)
from loadlens.models.appliances.sequence.estimator import SequenceEstimator
from loadlens.models.homes import HomeHours
from loadlens.models.submeters import infer_category

MIN_LABELLED_HOURS = 72
INTERVAL_SCALE = 0.67  # for the submetered categories


def calibrate_model(
    model: ApplianceModel, home: HomeHours, progress: ProgressCallback = ignore_progress
) -> ApplianceModel:
    """Return `model` fitted to `home`. A submeter whose name the model lacks adds a category.

    Raises `InputError` unless the method of `model` is `unet` or `sc+net`, if `home` has no
    submeter, or if a submeter overlaps mains in fewer than `MIN_LABELLED_HOURS` hours.
    """
    estimator = model.estimator
    if not isinstance(estimator, SequenceEstimator | NeuralEstimator):
        raise InputError(
            f"a {model.method} model cannot be calibrated; omit --model to start from the "
            "shipped model, or train one with the default method"
        )
    _validate_submeters(home)
    if isinstance(estimator, SequenceEstimator):
        estimator = _fit_sequence_estimator(estimator, home, progress)
    else:
        estimator = fine_tune_estimator(estimator, home, progress)
    is_measured = np.isin(estimator.categories, get_measured_categories(home))
    quantiles = estimator.residual_quantiles * np.where(is_measured, INTERVAL_SCALE, 1)
    return build_model(model.method, replace(estimator, residual_quantiles=quantiles))


def _fit_sequence_estimator(
    estimator: SequenceEstimator, home: HomeHours, progress: ProgressCallback
) -> SequenceEstimator:
    known_names, measured_names = estimator.categories[:-1], get_measured_categories(home)
    parents = {
        name: parent
        for name in measured_names
        if name not in known_names and (parent := infer_category(name))
        if parent in known_names and parent not in measured_names
    }
    estimator = select_categories(
        estimator, {name: name for name in (*known_names, *measured_names)}
    )
    owned = [name for name in measured_names if np.nansum(home.measured_kwh[name]) >= MIN_OWNED_KWH]
    return fit_adapters(mark_as_owned(estimator, owned), [home], [np.inf], parents, progress)


def _validate_submeters(home: HomeHours) -> None:
    names = get_measured_categories(home)
    if not names:
        raise InputError(
            f"home {home.home!r} has no measured appliance; add a column of hourly kWh for each "
            "submeter, named after its category, beside mains"
        )
    for name in names:
        hour_count = np.count_nonzero(~np.isnan(home.mains_kwh + home.measured_kwh[name]))
        if hour_count < MIN_LABELLED_HOURS:
            raise InputError(
                f"home {home.home!r} has {hour_count} hours with both mains and {name!r}, and "
                f"calibration needs {MIN_LABELLED_HOURS}; record for longer (four weeks are "
                "recommended), or remove that column"
            )
