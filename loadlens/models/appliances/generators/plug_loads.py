"""Lighting, electronics, and the loads that belong to no category."""

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators.household import Household, pulse_load


def generate_lighting(home: Household) -> Floats:
    """Return the kW per minute of all lamps."""
    uniform = home.draw_uniform
    circuit_kw = home.draw_log_uniform(*((0.03, 0.3) if home.is_american else (0.01, 0.1)))
    weights = home.weight_hours({7: 0.5, 19.5: 1}, 3) * home.darkness
    is_awake = np.where(home.activity > 0.1, 1.0, 0.0)
    power_kw = np.zeros(home.minute_count)
    for _ in range(home.rng.integers(4, 10)):
        minutes = home.draw_log_uniform(6, 200)
        on = home.render_sessions(
            home.size * uniform(0.5, 2) * (60 / minutes) ** 0.4, minutes, weights
        )
        if home.draw_bool(0.8):
            on *= is_awake
        power_kw += on * circuit_kw * home.rng.lognormal(0, 0.6)
    if home.draw_bool(0.3):  # outdoor lamps
        power_kw += (home.darkness > 0.9) * circuit_kw * uniform(0.2, 1)
    return power_kw + home.draw_bool(0.4) * circuit_kw * uniform(0, 0.3)


def generate_screens(home: Household, peak_hours: dict[float, float], count: int) -> Floats:
    """Return the kW per minute of `count` televisions or computers, without their standby."""
    uniform, power_kw = home.draw_uniform, np.zeros(home.minute_count)
    for _ in range(count):
        weights = home.weight_hours(peak_hours, 2.2)
        on = home.render_sessions(uniform(0.4, 2), home.draw_log_uniform(50, 260), weights)
        variation = np.exp(home.draw_log_uniform(0.01, 0.2) * home.draw_noise(uniform(1, 5)))
        power_kw += on * variation * home.draw_log_uniform(0.03, 0.25)
    return power_kw


def draw_base_load_kw(home: Household) -> float:
    """Return the power of the devices that are never switched off."""
    return float(home.rng.lognormal(np.log(0.16 if home.is_american else 0.07), 0.65))


def generate_miscellaneous(home: Household) -> Floats:
    """Return the kW per minute of irons, vacuum cleaners, pumps and unidentified devices."""
    uniform, log_uniform = home.draw_uniform, home.draw_log_uniform
    power_kw, scale = np.zeros(home.minute_count), log_uniform(0.7, 3)
    for ownership, daily_count, minutes, kw, ripple in (
        (0.7, uniform(0.1, 0.5), uniform(6, 20), uniform(0.6, 1.6), 0.15),  # vacuum cleaner
        (0.6, uniform(0.2, 1.2), uniform(2, 7), uniform(0.9, 1.9), 0.15),  # hair dryer
        (0.3, uniform(1, 5), uniform(0.2, 0.5), uniform(0.3, 0.7), 0.1),  # garage door
        *[
            (0.6, log_uniform(0.2, 5), log_uniform(3, 300), log_uniform(0.01, 0.2), uniform(0, 0.2))
            for _ in range(5)
        ],
        (0.4, log_uniform(0.05, 0.6), log_uniform(5, 120), log_uniform(0.2, 2), uniform(0, 0.3)),
    ):
        if home.draw_bool(ownership):
            on = home.render_sessions(daily_count * scale, minutes)
            power_kw += on * kw * np.exp(ripple * home.draw_noise(2))
    if home.draw_bool(0.5):  # an iron
        starts, kw = home.draw_starts(uniform(0.05, 0.4)), uniform(1, 2.4)
        cycles = [[(1.5, kw), *pulse_load(home, uniform(8, 50), kw, 1.3, 0.3)] for _ in starts]
        power_kw += home.render_cycles(starts, cycles)
    if home.draw_bool(0.25):  # a well or sump pump, a water dispenser or an aquarium heater
        kw = log_uniform(0.05, 1.2)
        demand = uniform(0.005, 0.03) / kw**0.8 * np.exp(0.4 * home.draw_noise(400))
        power_kw += kw * home.run_thermostat(demand, log_uniform(2, 15), uniform(0.05, 0.6))[0]
    if home.draw_bool(0.25):  # a device on a timer
        power_kw += home.select_hours(uniform(0, 24), uniform(1, 14)) * log_uniform(0.02, 0.3)
    return power_kw


def generate_pool(home: Household) -> Floats:
    """Return the kW per minute of a pool pump on a timer, or of a hot tub."""
    uniform = home.draw_uniform
    if home.draw_bool(0.65):
        start_hour = uniform(6, 13) if home.draw_bool(0.8) else uniform(0, 24)
        power_kw = home.select_hours(start_hour, uniform(3, 11)) * home.draw_log_uniform(0.3, 2.4)
        if home.draw_bool(0.4):  # a second speed, or a cleaner
            power_kw += home.select_hours(start_hour + uniform(0, 2), uniform(1, 3)) * uniform(
                0.4, 1.2
            )
        return power_kw * (1 + 0.008 * home.draw_noise(20))
    filtering = home.select_hours(uniform(0, 12), 2) + home.select_hours(uniform(12, 24), 2)
    demand = uniform(0.03, 0.1) + 0.7 * home.render_sessions(0.3, 50)
    heating, _ = home.run_thermostat(demand, uniform(25, 80))
    return filtering * uniform(0.15, 0.5) + heating * uniform(1.3, 5.5)
