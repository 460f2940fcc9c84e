"""A simulated building with a known expected load."""

from pathlib import Path

import numpy as np
import polars as pl

from loadlens.models.baseline.load import HourlyLoad
from loadlens.models.work_calendar import build_calendar

START_S = 1_704_067_200  # Monday 1 January 2024, 00:00 UTC
US_CALENDAR = build_calendar("US")


def simulate_load(day_count: int, seed: int = 0) -> HourlyLoad:
    """Simulate an office with cooling above 18 °C, which is closed on US holidays."""
    rng = np.random.default_rng(seed)
    hours = np.arange(day_count * 24)
    start_s = START_S + 3600 * hours
    weather_c = np.interp(hours, hours[::72], rng.normal(0, 4, len(hours[::72])))
    temperature_c = 16 - 9 * np.cos(hours / 1395) - 4 * np.cos((hours - 3) / 3.82) + weather_c
    is_workday = (hours // 24 % 7 < 5) & ~US_CALENDAR.is_day_off(start_s // 86400)
    is_open = is_workday & (hours % 24 >= 8) & (hours % 24 < 18)
    kwh = 20 + 30 * is_open + 2 * np.maximum(temperature_c - 18, 0) + rng.normal(0, 1, len(hours))
    return HourlyLoad(start_s, np.zeros_like(start_s), kwh, temperature_c)


def write_load_csv(path: Path, load: HourlyLoad) -> Path:
    """Write `load` as `timestamp,electricity_kwh,outdoor_celsius` with naive times."""
    columns = {
        "timestamp": load.local_s.astype("datetime64[s]").astype(str),
        "electricity_kwh": load.kwh.round(3),
        "outdoor_celsius": load.temperature_c.round(1),
    }
    pl.DataFrame(columns, nan_to_null=True).write_csv(path)
    return path
