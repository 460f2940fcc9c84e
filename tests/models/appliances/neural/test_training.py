import numpy as np
import pytest

from loadlens.models.appliances.evaluation import evaluate_model
from loadlens.models.appliances.training import train_model
from tests.support.appliances import make_home


@pytest.fixture(scope="module")
def homes():
    return [make_home(seed, 6, [["laundry"], ["sauna"]][seed % 2]) for seed in range(6)]


@pytest.fixture(scope="module")
def results(homes):
    return evaluate_model(train_model(homes), [make_home(seed, 10) for seed in range(10, 16)])


def test_custom_categories_are_learned_from_homes_that_each_measured_one(homes, results):
    share = evaluate_model(train_model(homes, "share"), [result.home for result in results])
    assert results[0].model.categories == ("laundry", "sauna", "other")
    assert np.mean([result.scores.hourly_overlap for result in results]) > 0.9
    baseline_error = sum(result.scores.error for result in share)
    assert sum(result.scores.error for result in results) < 0.5 * baseline_error


def test_intervals_cover_most_weeks_of_held_out_homes(results):
    assert np.mean([result.coverage for result in results]) > 0.7
    assert np.abs(results[0].model.estimator.residual_quantiles).max() < 0.2


def test_training_on_one_home_is_deterministic_and_gives_the_widest_intervals():
    first, second = (train_model([make_home(0, weeks=1)]) for _ in range(2))
    assert first.name == second.name
    assert first.estimator.residual_quantiles.tolist() == [[-1] * 3, [1] * 3]
