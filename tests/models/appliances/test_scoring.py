import numpy as np
import pytest

from loadlens.models.appliances.scoring import average_scores, score_home
from loadlens.models.homes import HomeHours
from tests.support.appliances import make_hour_timestamps

NAN = np.nan


def compute_scores(mains, measured, predicted, start="2024-01-01"):
    def convert_to_arrays(kwh_by_category):
        return {name: np.array(kwh, float) for name, kwh in kwh_by_category.items()}

    home = HomeHours(
        "h",
        *make_hour_timestamps(start, len(mains)),
        np.array(mains, float),
        convert_to_arrays(measured),
    )
    return score_home(home, convert_to_arrays(predicted))


def test_the_three_scores_of_a_worked_example():
    scores = compute_scores([4, 2], {"ev": [3, 0]}, {"ev": [1, 1], "other": [3, 1]})
    assert scores.error == pytest.approx(0.5 * (4 + 1 + 4 + 1) * 168 / 2)
    assert scores.week_accuracy == pytest.approx((2 + 3) / 6)
    assert scores.hourly_overlap == pytest.approx(2 * 1 / (3 + 2))


def test_weekly_totals_are_compared_week_by_week():
    predicted = {"ev": [0, 2], "other": [2, 0]}
    assert compute_scores([2, 2], {"ev": [2, 0]}, predicted).week_accuracy == 1
    assert compute_scores([2, 2], {"ev": [2, 0]}, predicted, "2024-01-07T23:00").week_accuracy == 0


def test_predictions_for_unmeasured_categories_count_as_other():
    measured = {"ev": [1, 1], "tv": [1, NAN], "other": [0.1, 0.1]}
    predicted = {"ev": [1, 1], "tv": [1, 2], "hvac": [2, 0], "other": [0, 1]}
    scores = compute_scores([4, 4], measured, predicted)
    assert (scores.error, scores.week_accuracy, scores.hourly_overlap) == (0, 1, 1)


def test_hours_without_mains_or_without_labels_are_excluded():
    scores = compute_scores(
        [2, NAN, 9], {"ev": [1, 5, NAN]}, {"ev": [2, NAN, 0], "other": [0, NAN, 9]}
    )
    assert (scores.error, scores.week_accuracy) == pytest.approx((168, 0.5))


def test_a_measured_category_that_the_model_lacks_is_predicted_as_zero():
    scores = compute_scores([4], {"ev": [1]}, {"other": [4]})
    assert (scores.week_accuracy, scores.hourly_overlap) == (0.75, 0)


def test_homes_have_equal_weight_regardless_of_duration():
    exact = compute_scores([2] * 9, {"ev": [1] * 9}, {"ev": [1] * 9, "other": [1] * 9})
    inexact = compute_scores([2], {"tv": [1]}, {"other": [2]})
    mean = average_scores([exact, inexact])
    assert (mean.error, mean.week_accuracy, mean.hourly_overlap) == pytest.approx((84, 0.75, 0.5))
    homes = {name: scores.homes for name, scores in mean.by_category.items()}
    assert homes == {"ev": 1, "tv": 1, "other": 2}
