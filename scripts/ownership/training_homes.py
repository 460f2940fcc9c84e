"""Random homes for the fit, from the recordings and generators that trained the appliance model."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.appliances.generators import homes
from loadlens.models.appliances.generators.household import draw_household, draw_temperature_c
from loadlens.models.appliances.generators.vehicles import draw_charging_sessions, generate_vehicle
from loadlens.models.homes import HomeHours
from loadlens.models.summary.ownership import MAX_EVIDENCE_WEEKS
from scripts.ownership.traces import YEAR_HOURS, Background, build_home, read_backgrounds

CLIMATE_COUNT = 24
MIN_HEATING_KWH = 700  # in a year; a smaller electric system has no label
UNUSUAL_SCHEDULE_RATE = 0.5
SPAN_WEEKS = (1, 1, 2, 3, 4, 4, 8, 13, 26, 40, 52, 52, 52)
# The frequencies of equipment, for which the probabilities are calibrated.
RATES = {"ev": 0.25, "electric_heating": 0.3, "electric_water_heating": 0.35, "solar": 0.15}


class Climate(NamedTuple):
    """A year of weather, with generated loads in kW by hour."""

    temperature_c: Floats
    background: Background
    electric_heating: list[Floats]
    other_heating: list[Floats]  # blowers, pumps and portable heaters
    cooling: list[Floats]
    vehicles: list[Floats]
    water_heaters: list[Floats]


def iter_training_homes(
    data_directory: Path, home_count: int
) -> Iterator[tuple[str, HomeHours, dict[str, float]]]:
    """Yield the background's name, the home, and 1, 0 or NaN (unknown) for each of `RATES`."""
    rng = np.random.default_rng(1)
    measured = [item for item in read_backgrounds(data_directory) if not item.is_held_out]
    heat_pumps = [item.heat_pump_kw for item in measured if item.heat_pump_kw is not None]
    generators = [np.nan_to_num(item.solar_kw) for item in measured if item.solar_kw is not None]
    climates = [_generate_climate(rng, index) for index in range(CLIMATE_COUNT)]
    vehicles = [kw for climate in climates for kw in climate.vehicles]
    water_heaters = [kw for climate in climates for kw in climate.water_heaters]

    def choose[T](items: list[T]) -> T:
        return items[rng.integers(len(items))]

    def shift_schedule(kw: Floats) -> Floats:
        """Move some loads to hours that the network does not expect, as real ones may be."""
        return np.roll(kw, rng.integers(-12, 12) * (rng.random() < UNUSUAL_SCHEDULE_RATE))

    def draw_load(loads: list[Floats]) -> Floats:
        return np.roll(choose(loads), 168 * rng.integers(52))

    for _ in range(home_count):
        labels = {name: float(rng.random() < rate) for name, rate in RATES.items()}
        climate = choose([climate for climate in climates if climate.electric_heating])
        background = choose(measured) if rng.random() < 0.7 else climate.background
        # Measured air conditioners and heat pumps do not follow the generated weather.
        has_own_cooling = background.name.startswith("precon")
        has_temperature = rng.random() < 0.4 and not has_own_cooling
        kw = background.kw * rng.lognormal(0, 0.2)
        if not has_own_cooling and (background is climate.background or rng.random() < 0.2):
            kw = kw + choose(climate.cooling)
        if labels["ev"]:
            kw = kw + shift_schedule(draw_load(vehicles)) * rng.uniform(0.6, 1.1)
        if labels["electric_water_heating"]:
            kw = kw + draw_load(water_heaters)
        if not background.lacks_water_heating:
            labels["electric_water_heating"] = np.nan
        if not labels["electric_heating"]:
            kw = kw + choose(climate.other_heating) * (background is climate.background)
        elif has_temperature or rng.random() < 0.7:
            kw = kw + shift_schedule(choose(climate.electric_heating))
        else:
            kw = kw + choose(heat_pumps) * rng.lognormal(0, 0.2)
            labels["electric_water_heating"] = np.nan
        if labels["solar"]:  # the meter records only import
            solar_kw = choose(generators)
            kw = np.maximum(kw - solar_kw * rng.uniform(1.5, 7) / solar_kw.max(), 0)
        temperature_c = climate.temperature_c + rng.normal(0, 1) if has_temperature else None
        if rng.random() < 0.02:  # the southern hemisphere, which a file need not reveal
            kw = np.roll(kw, YEAR_HOURS // 2)
            if temperature_c is not None:
                temperature_c = np.roll(temperature_c, YEAR_HOURS // 2)
        yield background.name, build_home(kw, temperature_c, _draw_weeks(rng)), labels


def _draw_weeks(rng: np.random.Generator) -> Ints:
    """Return consecutive weeks, or evenly spaced ones that represent a longer span."""
    span = rng.choice(SPAN_WEEKS)
    offsets = np.linspace(0, span, min(span, MAX_EVIDENCE_WEEKS), endpoint=False)
    weeks: Ints = rng.integers(52) + offsets.astype(np.int64)
    return weeks


def _generate_climate(rng: np.random.Generator, index: int) -> Climate:
    """Generate 13 weeks, each of which represents four weeks of the year."""
    is_american = index % 2 == 0
    mean_c = rng.uniform(6, 21) if is_american else rng.uniform(6, 15)
    amplitude_c = rng.uniform(8, 14) if is_american else rng.uniform(6, 11)
    daily_c = mean_c - amplitude_c * np.cos(2 * np.pi * (4 * np.arange(91) - 20) / 364)
    temperature_c = draw_temperature_c(rng, daily_c)
    home = draw_household(rng, "north_america" if is_american else "europe", temperature_c)

    def expand_year(minutes: Floats) -> Floats:
        return np.repeat(minutes.reshape(13, 168, 60).mean(axis=2), 4, axis=0).ravel()

    def tile_year(minutes: Floats) -> Floats:
        return np.tile(minutes.reshape(-1, 60).mean(axis=1), 4)

    categories_kw, _ = homes.generate_home(home)
    other_kw = [
        kw for name, kw in categories_kw.items() if name not in ("hvac", "water_heating", "ev")
    ]
    heating = [homes.generate_heating(home) for _ in range(8)]
    water_heaters = (homes.generate_water_heating(home) for _ in range(6))
    return Climate(
        expand_year(temperature_c),
        Background(f"generated-{index}", tile_year(np.sum(other_kw, axis=0)), True),
        [
            expand_year(kw)
            for kw, is_electric in heating
            if is_electric and kw.mean() * YEAR_HOURS > MIN_HEATING_KWH
        ],
        [
            np.zeros(YEAR_HOURS),
            *(expand_year(kw) for kw, is_electric in heating if not is_electric),
        ],
        [expand_year(homes.generate_cooling(home)) for _ in range(2)],
        [tile_year(generate_vehicle(home, *draw_charging_sessions(home))) for _ in range(5)],
        [tile_year(kw) for kw in water_heaters if kw.any()],
    )
