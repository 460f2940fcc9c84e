"""Test homes: measured backgrounds and loads that neither the network nor the fit has seen.

The scripted loads here share no code with `loadlens.models.appliances.generators`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from scripts.ownership.traces import YEAR_HOURS, read_backgrounds, read_homes, read_watts
from scripts.ownership.training_homes import RATES

DAY_COUNT = YEAR_HOURS // 24
KINDS = {
    "ev": ("OCHRE 1.9 kW", "scripted 2.3 kW", "scripted 7.2 kW", "SimBench", "measured"),
    "electric_heating": ("scripted storage", "measured heat pump", "OCHRE"),
    "electric_water_heating": ("scripted night tank", "OCHRE"),
    "solar": ("measured",),
}
OCHRE_CLIMATES = (8, 9, 10, 11, 12)  # the ones with a temperate winter


class HeldOutHome(NamedTuple):
    """A year by hour. `kinds` names the source of each of the home's loads in `loads_kw`."""

    background: str
    import_kw: Floats
    temperature_c: Floats | None  # None if a measured load follows other weather
    kinds: dict[str, str]
    loads_kw: dict[str, Floats]
    is_water_heating_known: bool


def iter_held_out_homes(data_directory: Path, home_count: int) -> Iterator[HeldOutHome]:
    """Yield `home_count` homes, which take the held-out backgrounds in turn."""
    rng = np.random.default_rng(4)
    backgrounds = [item for item in read_backgrounds(data_directory) if item.is_held_out]
    ochre = read_homes(data_directory, "simulated-ochre")
    weather = read_homes(data_directory, "temperature-ochre")
    devices = data_directory / "minutes" / "devices"
    recorded = {
        ("ev", "OCHRE 1.9 kW"): list(read_watts(devices / "ochre-ev-2010.parquet").values()),
        ("ev", "SimBench"): list(read_watts(devices / "simbench-ev-2016.parquet").values()),
        ("ev", "measured"): [item.ev_kw for item in backgrounds],
        ("electric_heating", "measured heat pump"): [item.heat_pump_kw for item in backgrounds],
        ("solar", "measured"): [item.solar_kw for item in backgrounds],
    }

    def draw_load(name: str, kind: str, climate: str) -> Floats:
        match name, kind:
            case "ev", "scripted 2.3 kW" | "scripted 7.2 kW":
                return simulate_charger(rng, float(kind.split()[1]))
            case _, "scripted storage":
                return simulate_storage_heaters(rng, weather[climate]["outdoor_c"])
            case _, "scripted night tank":
                kwh = rng.uniform(3, 8) * rng.lognormal(0, 0.25, DAY_COUNT)
                return render_daily_runs(rng.uniform(0, 4), kwh / 3, 3)
            case _, "OCHRE":  # the simulated house is about twice the size of a European one
                category = "hvac" if name == "electric_heating" else "water_heating"
                return ochre[climate][category] * rng.uniform(0.35, 0.8)
        traces = [kw for kw in recorded[name, kind] if kw is not None]
        kw = np.nan_to_num(traces[rng.integers(len(traces))])
        return kw * rng.uniform(1.5, 7) / kw.max() if name == "solar" else kw

    for index in range(home_count):
        background = backgrounds[index % len(backgrounds)]
        climate = f"ochre-{rng.choice(OCHRE_CLIMATES)}"
        kinds = {
            name: str(rng.choice(KINDS[name]))
            for name, rate in RATES.items()
            if rng.random() < rate
        }
        loads_kw = {name: draw_load(name, kind, climate) for name, kind in kinds.items()}
        added_kw = sum(-kw if name == "solar" else kw for name, kw in loads_kw.items())
        has_heat_pump = kinds.get("electric_heating") == "measured heat pump"
        has_other_weather = has_heat_pump or background.name.startswith("precon")
        yield HeldOutHome(
            background.name,
            np.maximum(background.kw + added_kw, 0),
            None if has_other_weather else weather[climate]["outdoor_c"],
            kinds,
            loads_kw,
            background.lacks_water_heating and not has_heat_pump,
        )


def render_daily_runs(start_hours: Floats | float, durations_h: Floats, kw: float) -> Floats:
    """Return the kW by hour of a load that starts on each day, and runs for up to 24 hours."""
    starts = (24 * np.arange(DAY_COUNT) + start_hours)[:, None]
    hours = np.floor(starts) + np.arange(26)
    overlaps = np.minimum(hours + 1, starts + durations_h[:, None]) - np.maximum(hours, starts)
    indices = hours.astype(np.int64).ravel() % YEAR_HOURS
    return np.bincount(indices, kw * np.maximum(overlaps, 0).ravel(), YEAR_HOURS)


def simulate_charger(rng: np.random.Generator, kw: float) -> Floats:
    """Return the kW by hour of a car that charges on some evenings, or on a night timer."""
    is_charging = rng.random(DAY_COUNT) < rng.uniform(0.25, 0.8)
    kwh = rng.uniform(4, 9) / is_charging.mean() * rng.gamma(5, 0.2, DAY_COUNT)
    start_hours = 24.5 if rng.random() < 0.4 else rng.normal(19, 1.8, DAY_COUNT)
    return render_daily_runs(start_hours, is_charging * np.minimum(kwh / kw, 12), kw)


def simulate_storage_heaters(rng: np.random.Generator, temperature_c: Floats) -> Floats:
    """Return the kW by hour of heaters that refill their cores in a seven-hour night tariff.

    A core loses a fraction of its heat a day, and more in cold weather. It is switched off while
    the mean temperature of the past week is mild.
    """
    daily_c = temperature_c.reshape(DAY_COUNT, 24).mean(axis=1)
    weekly_c = np.mean([np.roll(daily_c, lag) for lag in range(7)], axis=0)
    start_hour, total_kw = rng.choice([23, 23.5, 24, 24.5, 25]), np.zeros(YEAR_HOURS)
    for kw in rng.choice([0.85, 1.7, 2.55, 3.4], rng.integers(1, 5)):
        loss = rng.uniform(0.15, 0.4) + rng.uniform(0.02, 0.04) * np.maximum(16 - daily_c, 0)
        loss = np.clip(loss + rng.normal(0, 0.05, DAY_COUNT), 0, 1)
        total_kw += render_daily_runs(start_hour, 7 * loss * (weekly_c < rng.uniform(12, 16)), kw)
    return total_kw
