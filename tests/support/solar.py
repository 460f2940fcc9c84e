"""A synthetic home with solar panels."""

import numpy as np


def make_solar_home(seed, day_count=21):
    """Return the hourly gross load, and the kWh of mains, export and solar by channel."""
    rng = np.random.default_rng(seed)
    hours = np.arange(24 * day_count)
    load_kwh = (0.35 + rng.exponential(0.15, len(hours))).round(3)
    daylight = np.sin((hours % 24 - 5.5) / 13 * np.pi).clip(0)
    solar_kwh = (daylight * rng.uniform(1, 5, day_count).repeat(24)).round(3)
    net_kwh = (load_kwh - solar_kwh).round(3)
    return load_kwh, {"mains": net_kwh.clip(0), "export": (-net_kwh).clip(0), "solar": solar_kwh}
