import numpy as np
import pytest
from numpy import nan

from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.model_file import load_model
from loadlens.models.homes import HomeHours
from loadlens.models.submeters import group_submeters, infer_category


@pytest.mark.parametrize(
    ("category", "names"),
    [
        ("refrigeration", "fridge,Kitchen fridge,chest_freezer2,fridgeFreezer,Kühlschrank"),
        ("laundry", "washer,washing-machine,heat_pump_dryer"),
        ("dishwasher", "dish washer,Dishwasher"),
        ("hvac", "heatpump,AC,aircon_bedroom"),
        ("water_heating", "heat pump water heater,immersion"),
        ("ev", "car,wallbox,EVCharger"),
        ("lighting", "laundry room lights"),
        (None, "pool_heat_pump,hair dryer,sauna,server,carport,device"),
    ],
)
def test_usual_names_denote_a_category(category, names):
    assert {infer_category(name) for name in names.split(",")} == {category}


def test_a_name_is_kept_if_the_model_has_it_or_does_not_estimate_its_category():
    groups = group_submeters(
        ["fridge", "freezer", "television", "car"], ["fridge", "refrigeration", "ev"], ["ev"]
    )
    assert list(groups) == ["fridge", "refrigeration", "television", "car"]


def test_the_submeters_of_a_category_are_summed_and_replace_its_estimate():
    submeters = {"fridge": np.array([0.05, 0.05, nan]), "freezer": np.array([0.02, nan, nan])}
    home = HomeHours("h", 3600 * np.arange(3), np.zeros(3, int), np.full(3, 0.4), submeters)
    model = load_model()
    split = split_home(model, home)
    assert tuple(split) == model.categories
    assert split["refrigeration"][:2] == pytest.approx([0.07, 0.05])
    assert sum(split.values()) == pytest.approx(home.mains_kwh)
