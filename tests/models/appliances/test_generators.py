from dataclasses import replace

import numpy as np
import pytest

from loadlens.models.appliances.generators.homes import generate_home
from loadlens.models.appliances.generators.household import draw_household, draw_temperature_c
from loadlens.models.homes import CATEGORIES


def make_household(seed=0, region="europe", mean_c=10.0):
    rng = np.random.default_rng(seed)
    return draw_household(rng, region, draw_temperature_c(rng, np.full(3, mean_c)))


@pytest.mark.parametrize("region", ["north_america", "europe", "asia"])
def test_every_category_has_a_finite_non_negative_trace(region):
    for seed in range(30):
        categories_kw, _ = generate_home(make_household(seed, region, 1.3 * seed - 8))
        assert tuple(categories_kw) == CATEGORIES
        assert all(kw.shape == (3 * 1440,) and kw.min() >= 0 for kw in categories_kw.values())


def test_a_segment_is_divided_among_its_minutes():
    household = replace(make_household(), is_sampled=False)
    kw = household.render_segments(np.array([1.5]), np.array([1.75]), 2.0)
    assert kw[:5] == pytest.approx([0, 1, 2, 0.5, 0])
    assert not kw[5:].any()


def test_a_thermostat_meets_its_demand():
    household = make_household(1)
    on, _ = household.run_thermostat(np.full(household.minute_count, 0.3), 20)
    assert on.mean() == pytest.approx(0.3, abs=0.01)
