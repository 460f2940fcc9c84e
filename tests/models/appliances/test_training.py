from dataclasses import replace
from datetime import UTC
from functools import partial

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.models.appliances.discriminative import (
    EARLY_STOPPING_ROUNDS,
    VALIDATION_ERROR_COLUMN,
    compute_target_activations,
    find_best_round,
    train_separating_bases,
)
from loadlens.models.appliances.estimator import TrainingOptions, ignore_progress
from loadlens.models.appliances.labelled_weeks import collect_labelled_weeks
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.methods import SPARSE_CODING_METHODS
from loadlens.models.appliances.sparse_training import Hyperparameters, search_coordinatewise
from loadlens.models.appliances.training import assign_folds, select_validation_homes, train_model
from loadlens.simulator.homes import simulate_home
from tests.support.appliances import FAST_OPTIONS, make_home, score_model


def make_incomplete_homes():
    """Return homes that lack, in turn: each category, mains, labels, some hours, and nothing."""
    homes = [make_home(0, measured=["laundry"]), make_home(1, measured=["sauna"])]
    homes += [make_home(2), drop_submeters(make_home(3)), make_home(4), make_home(5)]
    homes[2].mains_kwh[:] = np.nan
    homes[4].mains_kwh[5:60] = homes[4].measured_kwh["sauna"][100:400] = np.nan
    return homes


@pytest.mark.parametrize("method", SPARSE_CODING_METHODS)
def test_each_method_learns_from_partial_labels_with_gaps(method):
    model = train_model(make_incomplete_homes(), method, TrainingOptions(bases=3, rounds=3))
    assert model.categories == ("laundry", "sauna", "other")
    assert score_model(model, make_home(9)).hourly_overlap > 0.8
    _, energy, group = model.estimator.penalties
    assert (energy > 0, group > 0) == ("tep" in method, "gl" in method)
    assert (len(model.estimator.curve) > 0) == method.startswith("ddsc")


def test_shift_invariant_coding_commutes_with_a_time_shift():
    model = train_model([make_home(0, weeks=2, measured=["sauna"])], "sisc", FAST_OPTIONS)
    separator, week = model.estimator.separator, make_home(9, weeks=1).mains_kwh
    week = week + np.random.default_rng(0).uniform(0, 0.1, 168)
    sources = separator.reconstruct_sources(separator.encode(np.array([week, np.roll(week, 5)])))
    np.testing.assert_allclose(np.roll(sources[:, 0], 5, axis=1), sources[:, 1], atol=1e-4)
    assert sources.sum(axis=(0, 2)) == pytest.approx(week.sum(), 0.2)


def test_a_category_that_a_home_did_not_measure_is_unknown_and_not_zero():
    homes = [make_home(0, measured=["laundry"]), make_home(1, measured=["sauna"])]
    laundry_kwh, sauna_kwh, _ = train_model(homes, "mean").estimator.mean_kwh.sum(axis=1)
    assert laundry_kwh == pytest.approx(homes[0].measured_kwh["laundry"].sum() / 3)
    assert sauna_kwh == pytest.approx(homes[1].measured_kwh["sauna"].sum() / 3)


def test_an_unmeasured_category_is_found_in_the_remainder():
    estimator = train_model([make_home(0), make_home(1)], "sc", FAST_OPTIONS).estimator
    weeks = collect_labelled_weeks([make_home(9, measured=["laundry"])], estimator.categories)
    _, sauna_kwh, _ = estimator.separator.reconstruct_sources(
        compute_target_activations(estimator, weeks)
    )
    np.testing.assert_allclose(sauna_kwh.ravel(), make_home(9).measured_kwh["sauna"], atol=0.1)


def test_discriminative_training_lowers_validation_error_and_keeps_the_best_round():
    homes = [simulate_home(seed, 1_704_067_200, 28, UTC) for seed in range(24)]
    estimator = train_model(homes[:18], "sc", FAST_OPTIONS).estimator
    training, validation = (
        collect_labelled_weeks(subset, estimator.categories) for subset in (homes[:18], homes[18:])
    )
    trained = train_separating_bases(estimator, training, validation, step_size=3.0, max_rounds=500)
    errors, best = trained.curve[:, VALIDATION_ERROR_COLUMN], find_best_round(trained.curve)
    assert errors[best] < 0.95 * errors[0]
    assert len(errors) == best + EARLY_STOPPING_ROUNDS + 1
    assert (
        validation.score_predictions(trained.estimate_weeks(validation.mains_kwh)).error
        == errors[best]
    )
    assert np.array_equal(trained.bases, estimator.bases)


def test_the_same_seed_gives_the_same_model():
    homes = make_incomplete_homes()
    names = [
        train_model(homes, "ddsc", replace(FAST_OPTIONS, seed=seed)).name for seed in (1, 1, 2)
    ]
    assert names[0] == names[1] != names[2]


def test_the_search_keeps_the_best_value_of_each_hyperparameter():
    grid = {"lasso_penalty": (1, 2, 3), "group_penalty": (5, 6, 7)}
    best = search_coordinatewise(
        Hyperparameters(),
        grid,
        lambda candidate: abs(candidate.lasso_penalty - 2) + abs(candidate.group_penalty - 7),
        partial(ignore_progress, ""),
    )
    assert (best.lasso_penalty, best.group_penalty) == (2, 7)


def test_folds_partition_the_labelled_homes():
    folds = assign_folds(make_incomplete_homes(), 3, seed=0)
    assert sorted(index for fold in folds for index in fold) == [0, 1, 4, 5]
    assert sorted(map(len, folds)) == [1, 1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_validation_excludes_supplementary_homes_and_the_only_home_of_a_category(seed):
    homes = [make_home(0), *(make_home(number, measured=["sauna"]) for number in (1, 2))]
    assert select_validation_homes(homes, TrainingOptions(seed, supplementary={"home-1"})) == [2]


def test_homes_without_labels_are_rejected():
    with pytest.raises(InputError, match="no home has an hour with both"):
        train_model([drop_submeters(make_home(0))], "sc")


def test_too_many_bases_are_rejected_before_training():
    home = make_home(0)
    submeters = {f"plug_{number}": home.mains_kwh / 20 for number in range(14)}
    with pytest.raises(InputError, match="15 categories of 336 bases"):
        train_model([replace(home, measured_kwh=submeters)], "sisc")
