from dataclasses import replace

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.models.appliances.evaluation import cross_validate, evaluate_model
from loadlens.models.appliances.training import train_model
from tests.support.appliances import FAST_OPTIONS, make_home


def test_each_home_is_scored_once_by_a_model_not_trained_on_it():
    homes = [make_home(seed) for seed in range(5)]
    homes = [
        replace(home, measured_kwh={f"only_{home.home}": home.measured_kwh["sauna"]})
        for home in homes
    ]
    results = cross_validate(homes, ["share"], 2, FAST_OPTIONS, train_also=[make_home(9)])["share"]
    assert sorted(result.home.home for result in results) == [home.home for home in homes]
    for result in results:
        assert f"only_{result.home.home}" not in result.model.categories
        assert "laundry" in result.model.categories


def test_the_mean_week_scaled_to_mains_is_the_share_baseline():
    results = cross_validate([make_home(0), make_home(1)], ["mean", "share"], 2, FAST_OPTIONS)
    mean, share = results["mean"][0], results["share"][0]
    assert mean.scaled.error == pytest.approx(share.scores.error)
    assert mean.scores.error > 2 * share.scores.error


def test_submeters_of_a_scored_home_are_hidden_from_the_model():
    home = make_home(1)
    swapped = dict(zip(["sauna", "laundry"], home.measured_kwh.values(), strict=True))
    model = train_model([make_home(0)], "sc", FAST_OPTIONS)
    (result,) = evaluate_model(model, [replace(home, measured_kwh=swapped)])
    assert result.scaled.hourly_overlap < 0.01


def test_intervals_cover_about_80_percent_of_weeks_in_similar_homes():
    model = train_model([make_home(seed, weeks=10) for seed in range(20)], "share")
    results = evaluate_model(model, [make_home(seed, weeks=10) for seed in range(20, 40)])
    assert np.mean([result.coverage for result in results]) == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize(
    ("supplementary_seeds", "message"), [([], "only one home"), ([0], "'home-0' is also")]
)
def test_scoring_a_training_home_is_rejected(supplementary_seeds, message):
    with pytest.raises(InputError, match=message):
        cross_validate(
            [make_home(0)],
            ["sc"],
            4,
            FAST_OPTIONS,
            [make_home(seed) for seed in supplementary_seeds],
        )
