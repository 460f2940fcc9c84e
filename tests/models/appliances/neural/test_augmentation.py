from dataclasses import replace

import numpy as np
import pytest

from loadlens.models.appliances.neural import synthetic_loads
from loadlens.models.appliances.neural.augmentation import HomeAugmenter, build_source_homes
from loadlens.models.appliances.neural.training import TRAINING_AUGMENTATION
from tests.support.appliances import make_home

CATEGORIES = ("laundry", "sauna", "other")


def generate_homes(homes):
    sources = build_source_homes(homes, CATEGORIES)
    augmenter = HomeAugmenter(sources, CATEGORIES, TRAINING_AUGMENTATION, np.random.default_rng(0))
    return [augmenter.generate_home() for _ in range(60)]


def test_an_unmeasured_category_stays_nan_and_inside_the_remainder():
    for laundry, sauna, remainder in generate_homes([make_home(0, measured=["laundry"])]):
        assert np.isnan(sauna).all()
        assert not np.isnan(laundry).any()
        assert (remainder[:, 20] > 2 * remainder[:, 19]).all()


def test_a_home_without_mains_is_a_donor_and_never_a_base():
    base_home, donor = make_home(0), make_home(1)
    donor = replace(
        donor,
        mains_kwh=donor.mains_kwh * np.nan,
        measured_kwh={"laundry": np.roll(donor.measured_kwh["laundry"], 3)},
    )
    homes = generate_homes([base_home, donor])
    assert {int(kwh[0, 0, :24].argmax()) for kwh in homes if kwh[0].any()} == {9, 12}
    assert not any(np.isnan(kwh).any() for kwh in homes)


def test_a_study_of_nine_homes_weighs_as_much_as_three_single_homes():
    homes = [make_home(0, measured=["laundry"]), *(make_home(seed) for seed in range(1, 10))]
    single, *study = (source.weight for source in build_source_homes(homes, CATEGORIES))
    assert sum(study) == pytest.approx(3 * single)


@pytest.mark.parametrize(
    ("generate_load", "min_kwh", "max_kwh"),
    [
        (synthetic_loads.generate_ev_charging, 3, 6),
        (synthetic_loads.generate_water_heating, 2.5, 4.5),
    ],
)
def test_synthetic_loads_have_a_plausible_daily_energy(generate_load, min_kwh, max_kwh):
    rng = np.random.default_rng(0)
    kwh = np.array([generate_load(28, rng) for _ in range(200)])
    assert kwh.shape == (200, 28 * 24)
    assert kwh.min() == 0
    assert min_kwh < 24 * kwh.mean() < max_kwh
