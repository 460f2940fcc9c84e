"""Electric water heaters and showers."""

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators.household import DAY_MINUTES, Cycle, Household


def draw_shower_starts(home: Household) -> Floats:
    """Return the start minutes of showers and baths."""
    weights = home.weight_hours({7.3: 1.5, 20.5: 1}, 1.4)
    return home.draw_starts(home.size * home.draw_uniform(0.7, 2.2), weights)


def generate_tank(home: Household) -> Floats:
    """Return the kW per minute of a tank that reheats after draws and after standing losses."""
    uniform = home.draw_uniform
    is_heat_pump = home.draw_bool(0.15)
    kw = uniform(3, 5.6) if home.is_american else uniform(1.2, 3.9)
    showers, taps = draw_shower_starts(home), home.draw_starts(home.size * uniform(1, 6))
    interval, deadband_kwh = home.draw_log_uniform(90, 480), uniform(0.2, 0.6)
    losses = np.arange(uniform(0, interval), home.minute_count, interval)
    starts = np.concatenate(
        [showers, taps, losses + home.rng.normal(0, 0.1 * interval, len(losses))]
    )
    kwh = np.concatenate(
        [
            uniform(1, 2.6) * home.rng.lognormal(0, 0.45, len(showers)),
            deadband_kwh * (1 + home.rng.exponential(0.6, len(taps))),
            deadband_kwh * home.rng.uniform(0.9, 1.1, len(losses)),
        ]
    )
    if is_heat_pump or (not home.is_american and home.draw_bool(0.5)):
        # A timer, or a wide deadband, merges the draws into one or two long runs a day.
        period = DAY_MINUTES / home.rng.integers(1, 3)
        first = uniform(-120, 400)
        kwh = np.bincount(np.maximum((starts - first) // period + 1, 0).astype(int), kwh)
        starts = first + period * np.arange(len(kwh))
        starts += home.rng.normal(0, 120 * home.draw_bool(0.4), len(kwh))
    order = np.argsort(starts)
    cycles: list[Cycle] = [[(60 * energy / kw, kw)] for energy in kwh[order]]
    if is_heat_pump:  # the compressor's power rises with the water's temperature
        ramp_kw = uniform(0.3, 0.8) * np.linspace(1, uniform(1.1, 1.4), 15)
        cycles = [[(1.1 * energy / ramp_kw[0], kw) for kw in ramp_kw] for energy in kwh[order]]
    return home.render_cycles(starts[order], cycles)


def generate_instant_heater(home: Household) -> Floats:
    """Return the kW per minute of an electric shower, or of a tankless heater for all taps."""
    starts, is_tankless = draw_shower_starts(home), home.draw_bool(0.25)
    minutes = home.draw_uniform(4, 10) * home.rng.lognormal(0, 0.4, len(starts))
    on = np.minimum(home.render_segments(starts, minutes, 1.0), 1)
    if not is_tankless:
        return on * home.draw_uniform(6.5, 10.8)
    on = np.maximum(on, 0.6 * home.render_sessions(home.draw_uniform(3, 12), 0.7))
    power_kw: Floats = on * home.draw_uniform(8, 20) * np.exp(0.15 * home.draw_noise(4))
    return power_kw
