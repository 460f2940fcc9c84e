"""Cooking appliances and refrigerators."""

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators.household import Household, pulse_load

MEAL_HOURS = {7.5: 0.7, 12.5: 0.6, 18.3: 1.3}


def generate_small_cooking(home: Household) -> Floats:
    """Return the kW per minute of the kettle, microwave, toaster, coffee maker and the like."""
    uniform, is_european = home.draw_uniform, home.region == "europe"
    meals = home.weight_hours(MEAL_HOURS)
    power_kw = np.zeros(home.minute_count)
    kettle_kw = uniform(1.8, 3.05) if is_european else uniform(1, 1.55)
    for ownership, daily_count, minutes, kw, weights in (
        (0.85 if is_european else 0.3, (1, 7), 5 / kettle_kw, kettle_kw, meals + home.activity / 2),
        (0.9, (0.5, 5), home.draw_log_uniform(1, 3.5), uniform(1, 1.9), meals),  # microwave
        (0.7, (0.2, 1.3), uniform(2, 5), uniform(0.7, 1.6), home.weight_hours({7.5: 2})),  # toaster
        (0.6, (0.2, 2), uniform(0.5, 2), uniform(0.2, 0.9), meals),  # blender, disposal
        (0.4, (0.3, 1.2), uniform(15, 40), uniform(0.05, 0.25), meals),  # extractor
    ):
        if home.draw_bool(ownership):
            starts = home.draw_starts(home.size * home.draw_log_uniform(*daily_count), weights)
            starts = np.repeat(starts, home.rng.geometric(0.8, len(starts)))
            durations = minutes * home.rng.lognormal(-0.1, 0.45, len(starts))
            starts = starts + home.rng.uniform(0, 12, len(starts))
            power_kw += kw * np.minimum(home.render_segments(starts, durations, 1.0), 1)
    for ownership, weights, kw, heating_minutes, warm_minutes, duty in (
        (0.5, home.weight_hours({7: 3}), uniform(0.7, 1.4), uniform(2, 9), 40, uniform(0.04, 0.12)),
        (0.35, meals, uniform(1, 1.8), uniform(3, 8), 12, uniform(0.3, 0.7)),  # toaster oven
        (0.9 if home.region == "asia" else 0.2, meals, uniform(0.3, 0.9), uniform(15, 35), 40, 0.1),
    ):
        if home.draw_bool(ownership):
            starts, period = home.draw_starts(uniform(0.15, 1), weights), uniform(1.5, 6)
            cycles = [
                [
                    (heating_minutes * uniform(0.7, 1.3), kw),
                    *pulse_load(home, warm_minutes * uniform(0, 2), kw, period, duty),
                ]
                for _ in starts
            ]
            power_kw += home.render_cycles(starts, cycles)
    return power_kw


def generate_oven(home: Household) -> Floats:
    """Return the kW per minute of an oven, which preheats and then cycles."""
    uniform = home.draw_uniform
    kw = uniform(2.2, 4.4) if home.is_american else uniform(1.5, 3.2)
    period, duty, fan_kw = home.draw_log_uniform(1.2, 9), uniform(0.2, 0.5), uniform(0, 0.08)
    if home.is_american and home.draw_bool(0.25):  # the glow bar of a gas oven
        kw, duty, period = uniform(0.35, 0.45), 0.6, uniform(4, 8)
    preheat_minutes, preheat_kw = uniform(6, 15), kw * (1 + home.draw_bool(0.2) * uniform(0.2, 0.6))
    weights = home.weight_hours({12: 0.4, 17.7: 2})
    starts = home.draw_starts(home.size * home.draw_log_uniform(0.1, 0.7), weights)
    cycles = []
    for _ in starts:
        cycle = [(preheat_minutes * uniform(0.7, 1.3), preheat_kw)]
        for _ in range(home.rng.integers(1, 3)):  # the door opens in between
            cycle += pulse_load(home, home.draw_log_uniform(8, 55), kw, period, duty)
            cycle += [(uniform(0.5, 2), 0), (uniform(0.5, 4), kw)]
        cycles.append([(minutes, level_kw + fan_kw) for minutes, level_kw in cycle])
    return home.render_cycles(starts, cycles)


def generate_hob(home: Household) -> Floats:
    """Return the kW per minute of an electric hob with a small and a large ring."""
    uniform, weights = home.draw_uniform, home.weight_hours(MEAL_HOURS, 0.9)
    meal_starts = home.draw_starts(home.size * home.draw_log_uniform(0.3, 1.4), weights)
    power_kw = np.zeros(home.minute_count)
    period = home.draw_log_uniform(0.5, 2.5)
    for kw in (uniform(1, 1.6), uniform(1.6, 2.7)):
        starts = meal_starts[home.rng.random(len(meal_starts)) < 0.65]
        cycles = [
            [
                (home.draw_log_uniform(1.5, 12), kw),
                *pulse_load(home, home.draw_log_uniform(3, 30), kw, period, uniform(0.15, 0.7)),
            ]
            for _ in starts
        ]
        power_kw += home.render_cycles(starts + home.rng.uniform(0, 15, len(starts)), cycles)
    return power_kw


def generate_refrigerator(home: Household) -> Floats:
    """Return the kW per minute of one refrigerator or freezer."""
    uniform = home.draw_uniform
    kw = home.draw_log_uniform(*((0.085, 0.26) if home.is_american else (0.045, 0.16)))
    duty, period = uniform(0.22, 0.6), home.draw_log_uniform(20, 130)
    is_inverter = home.draw_bool(0.15)
    if is_inverter:
        kw, duty, period = kw * 0.55, uniform(0.55, 0.9), period * 1.3
    door_load = home.render_sessions(3, 40) * uniform(0, 0.3)
    demand = duty * (1 + 0.1 * home.draw_noise(600)) + door_load
    defrost_kw = np.zeros(home.minute_count)
    if home.draw_bool(0.85 if home.is_american else 0.4):
        interval = home.draw_log_uniform(600, 3000)
        intervals = interval * home.rng.uniform(0.8, 1.2, int(home.minute_count / interval) + 2)
        starts = np.cumsum(intervals) - uniform(0, interval)
        minutes = uniform(8, 28) * home.rng.uniform(0.8, 1.2, len(starts))
        heater_kw = uniform(0.3, 0.7) if home.is_american else uniform(0.12, 0.35)
        defrost_kw = home.render_segments(starts, minutes, heater_kw)
        demand += home.render_segments(starts + minutes, minutes * uniform(2, 4), 1.0)
        demand *= home.render_segments(starts, minutes + 5, 1.0) == 0
    on, age = home.run_thermostat(demand, period, uniform(0.03, 0.3))
    shape = 1 + uniform(0, 0.35) * np.exp(-age / home.draw_log_uniform(1.5, 15))
    shape += (age == 1) * home.rng.random(home.minute_count) ** 4 * uniform(0, 1.5)  # inrush
    if is_inverter:
        shape *= np.exp(0.2 * np.round(home.draw_noise(90)))
    power_kw: Floats = kw * on * shape + defrost_kw + home.draw_bool(0.4) * uniform(0.001, 0.008)
    return power_kw
