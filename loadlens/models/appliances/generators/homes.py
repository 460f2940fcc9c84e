"""Random sets of appliances, with the ownership rates of a region."""

from collections.abc import Callable
from functools import partial

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators import climate, kitchen, plug_loads, wet_appliances
from loadlens.models.appliances.generators.household import Household
from loadlens.models.appliances.generators.vehicles import draw_charging_sessions, generate_vehicle
from loadlens.models.appliances.generators.water_heating import (
    generate_instant_heater,
    generate_tank,
)

# Rare equipment is more frequent than in any real population, so that training sees enough of it.
COOLING_SYSTEMS = {
    "north_america": {"central": 0.66, "inverter": 0.1, "room": 0.1, "none": 0.14},
    "europe": {"central": 0.02, "inverter": 0.14, "room": 0.04, "none": 0.8},
    "asia": {"central": 0.05, "inverter": 0.6, "room": 0.3, "none": 0.05},
}
HEATING_SYSTEMS = {
    "north_america": {
        "furnace": 0.55,
        "central": 0.2,
        "inverter": 0.07,
        "resistance": 0.1,
        "none": 0.08,
    },
    "europe": {
        "furnace": 0.25,
        "central": 0.12,
        "inverter": 0.13,
        "resistance": 0.08,
        "storage": 0.1,
        "none": 0.32,
    },
    "asia": {"inverter": 0.4, "none": 0.6},
}


def generate_cooling(home: Household) -> Floats:
    """Return the kW per minute of a random cooling system, or zeros."""
    system = home.draw_choice(COOLING_SYSTEMS[home.region])
    power_kw = np.zeros(home.minute_count)
    if system != "none":
        generate_unit = {
            "central": climate.generate_compressor,
            "inverter": climate.generate_inverter,
            "room": climate.generate_room_unit,
        }[system]
        for _ in range(1 + home.rng.binomial(2, 0.1 if system == "central" else 0.35)):
            power_kw += generate_unit(home, "cooling")
    return power_kw


def generate_heating(home: Household) -> tuple[Floats, bool]:
    """Return the kW per minute of a random heating system, and whether its heat is electric."""
    system = home.draw_choice(HEATING_SYSTEMS[home.region])
    generators: dict[str, Callable[[Household], Floats]] = {
        "furnace": climate.generate_furnace,
        "central": partial(climate.generate_compressor, mode="heating"),
        "inverter": partial(climate.generate_inverter, mode="heating"),
        "resistance": climate.generate_resistance_heating,
        "storage": climate.generate_storage_heating,
    }
    power_kw = np.zeros(home.minute_count) if system == "none" else generators[system](home)
    if home.draw_bool(0.12):
        power_kw += climate.generate_room_unit(home, "heating")
    return power_kw, system not in ("furnace", "none")


def generate_water_heating(home: Household) -> Floats:
    """Return the kW per minute of a random electric water heater, or zeros."""
    if home.draw_bool(0.2):
        return generate_tank(home)
    if home.draw_bool(0.02 if home.is_american else 0.25):
        return generate_instant_heater(home)
    return np.zeros(home.minute_count)


def generate_kitchen(home: Household) -> Floats:
    """Return the kW per minute of a random set of cooking appliances."""
    power_kw = kitchen.generate_small_cooking(home)
    if home.draw_bool(0.2 if home.region == "asia" else 0.75):
        power_kw += kitchen.generate_oven(home)
    if home.draw_bool(0.45):
        power_kw += kitchen.generate_hob(home)
    return power_kw


def generate_laundry(home: Household) -> Floats:
    """Return the kW per minute of a washing machine and, in some homes, a dryer."""
    starts = wet_appliances.draw_laundry_starts(home)
    power_kw = wet_appliances.generate_washer(home, starts)
    if home.draw_bool(0.92 if home.is_american else 0.35):
        dryer_starts = wet_appliances.draw_dryer_starts(home, starts)
        power_kw += wet_appliances.generate_dryer(home, dryer_starts)
    return power_kw


def generate_home(home: Household) -> tuple[dict[str, Floats], bool]:
    """Return the kW per minute of each category, and whether the home has electric heating."""
    zeros = np.zeros(home.minute_count)
    heating_kw, has_electric_heating = generate_heating(home)
    base_kw = plug_loads.draw_base_load_kw(home) * np.exp(
        home.draw_uniform(0, 0.15) * home.draw_noise(home.draw_uniform(100, 900))
    )
    standby_share = home.draw_uniform(0.15, 0.55)
    has_dishwasher = home.draw_bool(0.2 if home.region == "asia" else 0.78)
    refrigerator_count = 1 + home.rng.binomial(2, 0.15 if home.is_american else 0.25)
    vehicle_count = home.draw_choice({0: 0.76, 1: 0.22, 2: 0.02})
    has_pool = home.draw_bool(0.13 if home.is_american else 0.03)
    categories_kw = {
        "lighting": plug_loads.generate_lighting(home),
        "tv": plug_loads.generate_screens(home, {8: 0.2, 19.5: 2}, int(home.rng.integers(1, 3))),
        "computer": plug_loads.generate_screens(
            home, {10: 1, 15: 0.6, 19.5: 1}, int(home.rng.integers(3))
        ),
        "electronics": standby_share * base_kw,
        "kitchen": generate_kitchen(home),
        "laundry": generate_laundry(home) if home.draw_bool(0.94) else zeros,
        "refrigeration": sum(
            (kitchen.generate_refrigerator(home) for _ in range(refrigerator_count)), zeros
        ),
        "dishwasher": wet_appliances.generate_dishwasher(home) if has_dishwasher else zeros,
        "hvac": heating_kw + generate_cooling(home),
        "water_heating": generate_water_heating(home),
        "ev": sum(
            (generate_vehicle(home, *draw_charging_sessions(home)) for _ in range(vehicle_count)),
            zeros,
        ),
        "other": plug_loads.generate_miscellaneous(home)
        + (1 - standby_share) * base_kw
        + (plug_loads.generate_pool(home) if has_pool else 0),
    }
    return categories_kw, has_electric_heating
