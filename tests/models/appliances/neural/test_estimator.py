"""An `sc+net` model, on synthetic homes with a known ground truth."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from loadlens.models.appliances.model_file import load_model
from loadlens.models.appliances.windows import Windows

HOURS = np.arange(168)


@pytest.fixture(scope="module")
def model():
    return load_model(Path(__file__).parents[1] / "format_1" / "sc_net.npz")


def make_typical_weeks(week_count=3):
    rng = np.random.default_rng(0)
    is_daytime = (HOURS % 24 >= 7) & (HOURS % 24 <= 22)
    mains_kwh = rng.uniform(0.12, 0.18, (week_count, 168))
    mains_kwh += is_daytime * rng.gamma(1, 0.25, mains_kwh.shape)
    return Windows(np.tile(HOURS, (week_count, 1)), mains_kwh)


def test_a_submetered_load_is_not_attributed_to_another_category(model):
    weeks = make_typical_weeks()
    kiln_kwh = np.tile(3.0 * (HOURS % 24 == 14), (3, 1))
    with_kiln = Windows(weeks.slots, weeks.mains_kwh + kiln_kwh, {"kiln": kiln_kwh})
    split = model.split_mains(with_kiln)
    for name, kwh in model.split_mains(weeks).items():
        assert_allclose(split[name], kwh, atol=0.03)


def test_omitted_history_equals_all_nan_history(model):
    weeks = make_typical_weeks()
    nan_history = replace(weeks, history=np.full((3, 52, 4), np.nan))
    assert_array_equal(model.split_mains(weeks)["other"], model.split_mains(nan_history)["other"])


@pytest.mark.parametrize("kwh", [0, 1e-9, 0.4, 1e12, -1])
@pytest.mark.parametrize("hour_count", [1, 24, 168])
def test_estimates_sum_to_mains_for_any_load_and_window_length(model, kwh, hour_count):
    mains_kwh = np.where(168 - hour_count <= HOURS, kwh, np.nan)[None]
    split = model.split_latest_hour(Windows((HOURS[None] + 29) % 168, mains_kwh))
    assert sum(split.values()) == pytest.approx([max(kwh, 0)])
    assert min(split.values()) >= 0
