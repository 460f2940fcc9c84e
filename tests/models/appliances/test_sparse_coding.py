from dataclasses import replace

import numpy as np
import pytest

from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.training import train_model
from tests.support.appliances import FAST_OPTIONS, make_home


@pytest.fixture(scope="module")
def model():
    return train_model([make_home(seed) for seed in range(3)], "sc", FAST_OPTIONS)


def test_missing_hours_are_masked_and_not_treated_as_zero(model):
    home = make_home(9, weeks=1)
    day = replace(
        drop_submeters(home), mains_kwh=np.where(np.arange(168) < 24, home.mains_kwh, np.nan)
    )
    assert split_home(model, day)["sauna"][20] == pytest.approx(home.measured_kwh["sauna"][20], 0.1)


def test_a_submeter_with_a_new_name_does_not_change_the_estimates(model):
    home = drop_submeters(make_home(9))
    pool_kwh = 3.0 * (np.arange(len(home.start_s)) % 24 == 9)
    with_pool = replace(home, mains_kwh=home.mains_kwh + pool_kwh, measured_kwh={"pool": pool_kwh})
    split = split_home(model, with_pool)
    np.testing.assert_allclose(split["pool"], pool_kwh)
    np.testing.assert_allclose(split["laundry"], split_home(model, home)["laundry"], atol=1e-9)


def test_a_gap_in_a_submeter_is_estimated(model):
    home = make_home(9, weeks=1, measured=["sauna"])
    true_kwh, home.measured_kwh["sauna"][[3, 20]] = home.measured_kwh["sauna"][20], np.nan
    sauna_kwh = split_home(model, home)["sauna"]
    assert sauna_kwh[[3, 20]] == pytest.approx([0, true_kwh], rel=0.1, abs=0.01)
