from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from loadlens.models.appliances.calibration import calibrate_model
from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.model_file import load_model, save_model
from loadlens.models.appliances.sequence.adaptation import fit_weights, select_categories
from loadlens.models.appliances.sequence.examples import Examples
from loadlens.models.appliances.training import train_model
from tests.support.appliances import make_home, make_minute_home, score_model

TEST_HOME = make_minute_home(9, weeks=1)


def get_overlap(model, home, category):
    return score_model(model, home).by_category[category].hourly_overlap


def test_an_unfitted_adapter_leaves_the_estimates_unchanged():
    model, home = load_model(), drop_submeters(TEST_HOME)
    estimator = select_categories(model.estimator, {name: name for name in model.categories[:-1]})
    actual = split_home(replace(model, estimator=estimator), home)
    for name, expected_kwh in split_home(model, home).items():
        assert actual[name] == pytest.approx(expected_kwh, abs=0.02, rel=0.01)


def test_the_fit_recovers_the_labelled_share_and_keeps_the_other_proportions():
    targets = np.tile(np.float32([0.6, np.nan]), (500, 1))
    ones, logits = np.ones(500, np.float32), np.tile(np.float32([-2, 0, 1]), (500, 1))
    examples = Examples(ones[:, None], logits, logits[:, :2], targets, targets, ones, ones, ones)
    changes = fit_weights(examples, np.zeros(2, bool))
    assert not changes[..., 1].any()
    shares = softmax(logits[0] + np.append(changes[0, 0], 0))
    assert shares == pytest.approx([0.6, *0.4 * softmax([0, 1])], abs=0.02)


def test_minute_submeters_calibrate_every_resolution_and_survive_saving(tmp_path):
    calibrated = calibrate_model(load_model(), make_minute_home(0))
    save_model(calibrated, tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.categories == (*load_model().categories[:-1], "sauna", "other")
    assert score_model(model, TEST_HOME) == score_model(calibrated, TEST_HOME)
    for category in ("laundry", "sauna"):
        assert get_overlap(model, TEST_HOME, category) > 0.9
        assert get_overlap(model, replace(TEST_HOME, minutes=None), category) > 0.7


def test_a_category_from_hourly_readings_is_also_estimated_from_minutes():
    model = calibrate_model(load_model(), replace(make_minute_home(0, 4), minutes=None))
    assert get_overlap(model, TEST_HOME, "sauna") > 0.6


def test_hourly_submeters_calibrate_minute_mains():
    home = make_minute_home(0)
    home = replace(home, minutes=replace(home.minutes, measured_kw={}))
    assert get_overlap(calibrate_model(load_model(), home), TEST_HOME, "sauna") > 0.8


def test_a_submeter_of_part_of_a_category_is_not_counted_twice():
    home = make_home(0, measured=[])
    fridge_kwh = split_home(load_model(), home)["refrigeration"]
    model = calibrate_model(load_model(), replace(home, measured_kwh={"fridge": fridge_kwh}))
    split = split_home(model, home)
    assert split["fridge"].sum() == pytest.approx(fridge_kwh.sum(), rel=0.25)
    assert split["refrigeration"].sum() < 0.25 * fridge_kwh.sum()


def test_training_on_minutes_gives_a_unet_with_the_categories_of_its_homes():
    model = train_model([make_minute_home(seed, weeks=1) for seed in range(2)])
    assert (model.method, model.categories) == ("unet", ("laundry", "sauna", "other"))
    assert score_model(model, TEST_HOME).hourly_overlap > 0.85
    assert sum(split_home(model, TEST_HOME).values()) == pytest.approx(TEST_HOME.mains_kwh)
