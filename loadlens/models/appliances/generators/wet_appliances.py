"""Dishwashers, washing machines and dryers."""

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators.household import Cycle, Household, pulse_load


def draw_dishwasher_starts(home: Household) -> Floats:
    """Return the start minutes of a dishwasher's runs."""
    weights = home.weight_hours({8: 0.4, 13: 0.4, 19.5: 0.8, 22: 1}, 1.6)
    if home.draw_bool(0.12):  # a delay timer
        weights = home.select_hours(home.draw_uniform(23, 27), 2) + 0.1 * weights
    return home.draw_starts(min(home.size * home.draw_log_uniform(0.3, 1.2), 1.6), weights)


def generate_dishwasher(home: Household) -> Floats:
    """Return the kW per minute of a dishwasher with one or two programmes."""
    if home.region == "europe":
        heater_kw, pump_kw = home.draw_uniform(1.6, 2.4), home.draw_log_uniform(0.025, 0.15)
    else:
        heater_kw, pump_kw = home.draw_uniform(0.5, 1.1), home.draw_log_uniform(0.06, 0.5)
    programmes = [_draw_dishwasher_programme(home, heater_kw, pump_kw) for _ in range(2)]
    starts, second_rate = draw_dishwasher_starts(home), home.draw_uniform(0, 0.4)
    cycles = []
    for _ in starts:
        heating_scale = home.draw_uniform(0.85, 1.15)  # the inlet temperature varies
        cycles.append(
            [
                (minutes * (heating_scale if kw >= heater_kw else 1), kw)
                for minutes, kw in programmes[home.draw_bool(second_rate)]
            ]
        )
    power_kw = home.render_cycles(starts, cycles)
    noisy_kw: Floats = power_kw + np.minimum(power_kw, pump_kw) * 0.1 * home.draw_noise(1).clip(
        -3, 3
    )
    return noisy_kw


def _draw_dishwasher_programme(home: Household, heater_kw: float, pump_kw: float) -> Cycle:
    uniform, heating_kw = home.draw_uniform, heater_kw + pump_kw
    cycle: Cycle = []

    def add_fill(wash_minutes: float, heating_minutes: float, soak_minutes: float) -> None:
        cycle.extend([(uniform(0.7, 2), 0.015), (wash_minutes, pump_kw)])
        cycle.extend([(heating_minutes, heating_kw), (soak_minutes, pump_kw)])
        cycle.append((uniform(0.7, 2), pump_kw * uniform(0.3, 0.9)))

    slowness = 1 if heater_kw > 1.5 else uniform(0.8, 2.1)
    for _ in range(home.rng.integers(2 if heater_kw > 1.5 else 3)):
        add_fill(uniform(3, 10), uniform(2, 7) * home.draw_bool(0.25), 0)
    add_fill(uniform(0, 5), uniform(7, 22) * slowness, home.draw_log_uniform(2, 55) / slowness**2)
    if home.draw_bool(0.25):  # reheating during the main wash
        cycle[-1:-1] = [(uniform(1, 6), heating_kw), (uniform(1, 10), pump_kw)]
    for _ in range(home.rng.integers(3)):
        add_fill(uniform(3, 9), uniform(2, 7) * home.draw_bool(0.2), 0)
    add_fill(uniform(0, 4), uniform(7, 22) * slowness * home.draw_bool(0.93), uniform(0, 4))
    if heater_kw < 1.5 and home.draw_bool(0.7):  # heated drying
        drying_kw = heater_kw * (1 if home.draw_bool(0.7) else uniform(0.5, 0.9))
        cycle.extend([(uniform(0, 5), 0.005), (uniform(5, 35), drying_kw)])
        if home.draw_bool(0.5):
            cycle += pulse_load(home, uniform(8, 25), drying_kw, uniform(1.5, 6), uniform(0.3, 0.7))
    return cycle


def draw_laundry_starts(home: Household) -> Floats:
    """Return the start minutes of a washing machine's runs, which are often consecutive."""
    weights = home.weight_hours({9: 1, 13: 0.8, 19: 0.7}, 2.5)
    starts = home.draw_starts(home.size * home.draw_log_uniform(0.2, 0.8), weights)
    return np.repeat(starts, home.rng.geometric(home.draw_uniform(0.5, 0.95), len(starts)))


def generate_washer(home: Household, starts: Floats) -> Floats:
    """Return the kW per minute of a washing machine that runs at `starts`."""
    uniform = home.draw_uniform
    is_top_loader = home.draw_bool(0.03 if home.region == "europe" else 0.5)
    motor_kw = uniform(0.25, 0.7) if is_top_loader else home.draw_log_uniform(0.05, 0.25)
    spin_kw = motor_kw * uniform(0.8, 1.3) if is_top_loader else uniform(0.25, 0.75)
    heater_kw = uniform(1.6, 2.3) if home.region == "europe" else uniform(0.8, 1.2)
    heating_rate = 0.9 if home.region == "europe" else 0.15 * home.draw_bool(0.4)
    wash_minutes = uniform(7, 18) if home.region != "europe" else home.draw_log_uniform(12, 70)
    heating_minutes = home.draw_log_uniform(6, 22)
    rinse_count = 1 if is_top_loader else home.rng.integers(1, 4)
    cycles = []
    for _ in starts:
        cycle = [(uniform(1, 4), 0.02)]
        if not is_top_loader and home.draw_bool(heating_rate):
            cycle.append((uniform(1, 8), motor_kw))
            cycle.append((heating_minutes * home.draw_log_uniform(0.5, 1.8), heater_kw + motor_kw))
            for _ in range(home.rng.poisson(0.7)):
                cycle += [(uniform(2, 9), motor_kw), (uniform(0.7, 4), heater_kw + motor_kw)]
        cycle.append((wash_minutes * uniform(0.7, 1.3), motor_kw))
        for _ in range(rinse_count):
            cycle += [(uniform(1, 2), 0.04), (uniform(1.5, 4), spin_kw * uniform(0.6, 1))]
            cycle += [(uniform(1, 4), 0.02), (uniform(3, 8), motor_kw)]
        cycle += [(uniform(1, 3), 0.06), (uniform(1, 4), spin_kw * 0.7), (uniform(2, 7), spin_kw)]
        cycles.append(cycle)
    power_kw = home.render_cycles(starts, cycles)
    ripple = uniform(0.02, 0.12) if is_top_loader else uniform(0.1, 0.35) * (1 + home.is_sampled)
    noise = np.clip(ripple * home.draw_noise(1), -0.9, 2)
    return power_kw + np.minimum(power_kw, motor_kw) * noise


def draw_dryer_starts(home: Household, washer_starts: Floats) -> Floats:
    """Return the start minutes of a dryer's runs, which follow those of the washing machine."""
    rate = home.draw_uniform(0.8, 1) if home.is_american else home.draw_uniform(0.3, 0.9)
    starts = washer_starts[home.rng.random(len(washer_starts)) < rate]
    wash_minutes = 35 if home.is_american else 80
    return np.sort(starts + wash_minutes + home.rng.lognormal(3, 1, len(starts)))


def generate_dryer(home: Household, starts: Floats) -> Floats:
    """Return the kW per minute of an electric, gas or heat pump dryer that runs at `starts`."""
    uniform = home.draw_uniform
    kind = home.draw_choice(
        {"large": 0.68, "gas": 0.2, "small": 0.1, "heat_pump": 0.02}
        if home.is_american
        else {"small": 0.7, "heat_pump": 0.3}
    )
    heater_kw = {"large": uniform(3.8, 6.2), "small": uniform(1.5, 2.9)}.get(
        kind, uniform(0.3, 0.6)
    )
    motor_kw = uniform(0.18, 0.4) if home.is_american else uniform(0.1, 0.25)
    median_minutes = {"small": uniform(45, 100), "heat_pump": uniform(80, 170)}.get(
        kind, uniform(30, 65)
    )
    period, first_fraction = home.draw_log_uniform(1.5, 10), uniform(0.25, 1) ** 2
    low_kw = heater_kw * 0.5 * home.draw_bool(0.2)  # one of two elements stays on
    first_duty, last_duty = uniform(0.4, 0.9), uniform(0.15, 0.55)
    cycles = []
    for _ in starts:
        minutes = median_minutes * uniform(0.6, 1.4) * (0.3 if home.draw_bool(0.12) else 1)
        first_minutes = minutes * min(first_fraction * uniform(0.3, 1.8), 1)
        cycle = [(first_minutes, heater_kw)]
        if kind == "heat_pump":
            cycle = [(minutes / 12, heater_kw * (1.2 - 0.6 * 0.7**step)) for step in range(12)]
        elif kind == "gas":  # only the igniter is electric
            cycle = [(0.6, heater_kw), *pulse_load(home, minutes, heater_kw, 4 + period, 0.1)]
        else:
            for duty in np.linspace(first_duty, last_duty, 3):
                pulses = pulse_load(home, (minutes - first_minutes) / 3, heater_kw, period, duty)
                cycle += [(duration, max(kw, low_kw)) for duration, kw in pulses]
        cycles.append([(duration, kw + motor_kw) for duration, kw in [*cycle, (uniform(1, 12), 0)]])
    return home.render_cycles(starts, cycles) * (1 + uniform(0, 0.015) * home.draw_noise(2))
