"""Simulated homes, with ground truth for every appliance category."""

from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators.homes import generate_home
from loadlens.models.appliances.generators.household import DAY_MINUTES, draw_household
from loadlens.models.calendar import FIRST_MONDAY_S, get_utc_offsets_s
from loadlens.models.homes import CATEGORIES, MINUTES_PER_HOUR, HomeHours, HomeMinutes, MinutePower
from loadlens.models.readings import DAY_S, HOUR_S, MINUTE_S, WEEK_S
from loadlens.simulator.weather import compute_climate_c, compute_darkness, sample_correlated_noise


def simulate_home(seed: int, start_s: int, days: int, zone: ZoneInfo) -> HomeHours:
    """Simulate the European home `home-<seed>` by the minute, for `days` days in time zone `zone`.

    `start_s` is the Unix time at which a local hour starts. The result has 24 × `days` hours. Its
    `measured_kwh` has every category, rounded to watt-hours, and the categories sum to `mains_kwh`.
    """
    rng = np.random.default_rng(seed)
    hour_starts_s = start_s + HOUR_S * np.arange(24 * days)
    offset_s = get_utc_offsets_s(hour_starts_s, zone)

    # Occupancy follows local time, so simulate whole local days and then select the hours.
    local_s = hour_starts_s + offset_s
    monday_s = local_s[0] - (local_s[0] - FIRST_MONDAY_S) % WEEK_S
    day_count = (local_s[-1] - monday_s) // DAY_S + 1
    minutes_s = monday_s + MINUTE_S * np.arange(day_count * DAY_MINUTES)
    hour_indices = (local_s - monday_s) // HOUR_S

    outdoor_c = compute_climate_c(rng.uniform(9, 14), minutes_s)
    weather_c = 3 * sample_correlated_noise(rng, 24 * day_count, 60)
    outdoor_c += np.interp(minutes_s, minutes_s[::MINUTES_PER_HOUR], weather_c)
    household = replace(
        draw_household(rng, "europe", outdoor_c),
        darkness=np.maximum(compute_darkness(minutes_s), 0.1),
        is_sampled=False,
    )
    generated_kw, _ = generate_home(household)

    def select_hours(kw: Floats) -> MinutePower:
        """Return the simulated hours of `kw`, each scaled to whole watt-hours."""
        hours_kw = kw.reshape(-1, MINUTES_PER_HOUR)[hour_indices]
        kwh = hours_kw.mean(axis=1, keepdims=True)
        scaled_kw: Floats = hours_kw * kwh.round(3) / np.maximum(kwh, 1e-9)
        return scaled_kw.astype(np.float32)

    truth_kw = {name: select_hours(generated_kw[name]) for name in CATEGORIES}
    truth_kwh = {name: kw.mean(axis=1, dtype=float).round(3) for name, kw in truth_kw.items()}
    mains_kw = np.sum(list(truth_kw.values()), axis=0)
    return HomeHours(
        home=f"home-{seed}",
        start_s=hour_starts_s,
        offset_s=offset_s,
        mains_kwh=np.sum(list(truth_kwh.values()), axis=0).round(3),
        measured_kwh=truth_kwh,
        minutes=HomeMinutes(mains_kw, np.full(len(local_s), MINUTE_S), truth_kw),
    )
