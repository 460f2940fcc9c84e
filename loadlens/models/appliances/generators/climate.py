"""Space heating and cooling."""

from typing import Literal

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators.household import DAY_MINUTES, Household

type Mode = Literal["heating", "cooling"]


def draw_demand(home: Household, mode: Mode) -> Floats:
    """Return the thermal load per minute as a fraction of capacity, which can exceed 1."""
    uniform = home.draw_uniform
    lag = int(uniform(20, 200))
    lagged_c = np.concatenate([np.full(lag, home.temperature_c[0]), home.temperature_c[:-lag]])
    daily_c = home.temperature_c.reshape(-1, DAY_MINUTES).mean(axis=1)
    days = np.arange(home.minute_count) / DAY_MINUTES
    mean_c = np.interp(days, np.arange(home.day_count) + 0.7, daily_c)
    effective_c = lagged_c + uniform(0, 0.6) * (mean_c - lagged_c)
    effective_c += uniform(0.2, 1.2) * home.draw_noise(150) + uniform(0, 2) * (1 - home.darkness)
    if mode == "cooling":
        demand = (effective_c - uniform(18, 25.5)) / uniform(10, 24)
    else:
        demand = (uniform(12, 18) - effective_c) / uniform(18, 45)
    schedule = home.draw_choice({"constant": 0.4, "setback": 0.4, "manual": 0.2})
    if schedule == "constant":
        setback = np.zeros(home.minute_count)
    elif schedule == "manual":
        setback = 1 - home.render_sessions(uniform(1, 3), uniform(120, 400))
    else:
        setback = np.zeros(home.minute_count)
        if home.draw_bool(0.9 if mode == "heating" else 0.4):
            setback += home.select_hours(round(uniform(21, 24)), round(uniform(12, 17)) / 2)
        if home.draw_bool(0.4 if mode == "heating" else 0.8):
            setback += home.select_hours(round(uniform(7, 10)), round(uniform(12, 20)) / 2)
    # The thermal mass delays the load after a setback starts, and is recharged when it ends.
    transient = setback - np.roll(setback, int(uniform(20, 120)))
    scheduled: Floats = np.maximum(
        demand * (1 - uniform(0.2, 0.9) * setback - uniform(0.5, 3) * transient), 0
    )
    return scheduled


def generate_compressor(home: Household, mode: Mode) -> Floats:
    """Return the kW per minute of a fixed-speed central air conditioner or heat pump."""
    uniform, demand = home.draw_uniform, draw_demand(home, mode)
    kw = home.draw_log_uniform(1.1, 5.2 if home.is_american else 3.2)
    blower_kw = kw * uniform(0.1, 0.3) if home.is_american else uniform(0.03, 0.15)
    period = home.draw_log_uniform(*((12, 100) if home.is_american else (25, 150)))
    low_stage = uniform(0.55, 0.75) if home.draw_bool(0.25) else 1.0
    on, age = home.run_thermostat(demand / low_stage, period, uniform(0.05, 0.35))
    level = np.full(home.minute_count, low_stage)
    if low_stage < 1:
        high_demand = (demand - low_stage) / (1 - low_stage)
        level += (1 - low_stage) * home.run_thermostat(high_demand, period)[0]
    reference_c = 30 if mode == "cooling" else 5
    level *= 1 + uniform(0.006, 0.022) * (home.temperature_c - reference_c)
    level *= 1 - uniform(-0.03, 0.2) * np.exp(-age / home.draw_log_uniform(1.5, 15))
    level *= 1 + uniform(0.002, 0.015) * home.draw_noise(uniform(2, 10))
    blower = np.maximum(on, np.roll(on, home.rng.integers(3)))
    if home.draw_bool(0.12):  # continuous circulation
        blower = np.maximum(blower, uniform(0.15, 0.8))
    power_kw: Floats = kw * on * level + blower_kw * blower + home.draw_bool(0.5) * uniform(0, 0.04)
    if mode == "heating" and home.draw_bool(0.6):  # resistance backup, also while defrosting
        backup = home.run_thermostat((demand - uniform(0.7, 1.1)) * 1.2, uniform(8, 40))[0]
        is_defrosting = (home.temperature_c < 4) & (age % int(uniform(35, 90)) > 30) & (age < 36)
        power_kw += uniform(3, 10) * on * np.maximum(backup, is_defrosting * home.draw_bool(0.6))
    return power_kw


def generate_furnace(home: Household) -> Floats:
    """Return the kW per minute of the blower or the pump of a gas or oil heating system."""
    uniform = home.draw_uniform
    kw = home.draw_log_uniform(*((0.15, 0.9) if home.is_american else (0.04, 0.16)))
    period = home.draw_log_uniform(10, 70)
    on, age = home.run_thermostat(draw_demand(home, "heating"), period)
    # The inducer fan and the igniter start before the blower.
    shape = np.where(age <= home.rng.integers(3), uniform(0.2, 1.2), 1)
    shape *= np.where(age > uniform(5, 12), 1 + home.draw_bool(0.25) * uniform(0.2, 0.7), 1)
    overrun = np.roll(on, home.rng.integers(4)) * uniform(0.6, 0.9)
    power_kw: Floats = kw * np.maximum(on * shape, overrun) + uniform(0, 0.012)
    return power_kw


def generate_inverter(home: Household, mode: Mode) -> Floats:
    """Return the kW per minute of a variable-speed split unit or heat pump."""
    uniform, demand = home.draw_uniform, draw_demand(home, mode)
    kw, minimum = home.draw_log_uniform(0.6, 4.5 if mode == "heating" else 3), uniform(0.12, 0.4)
    is_enabled = _draw_room_use(home) * (demand > 0) if home.draw_bool(0.5) else demand > 0
    indices = np.arange(home.minute_count)
    session_age = indices - np.maximum.accumulate(np.where(is_enabled < 0.5, indices, 0))
    demand = demand + uniform(0.2, 0.9) * np.exp(-session_age / uniform(10, 60))
    demand *= np.exp(uniform(0.03, 0.25) * home.draw_noise(home.draw_log_uniform(5, 50)))
    on, age = home.run_thermostat(demand / minimum, home.draw_log_uniform(10, 90))
    level = np.clip(demand, minimum, 1.1) * np.minimum((age + 1) / uniform(1, 6), 1)
    level *= 1 + uniform(0, 0.8) * np.exp(-age / uniform(4, 15))
    if home.draw_bool(0.4):  # discrete compressor speeds
        level = np.ceil(level * 9) / 9
    if mode == "heating":
        is_defrosting = (home.temperature_c < 4) & (age % int(uniform(45, 120)) < 5) & (age > 30)
        level *= np.where(is_defrosting, 0.2, 1)
    power_kw: Floats = is_enabled * (kw * on * level + uniform(0.01, 0.05))
    return power_kw


def generate_room_unit(home: Household, mode: Mode) -> Floats:
    """Return the kW per minute of a manually switched window air conditioner or portable heater."""
    uniform, demand = home.draw_uniform, draw_demand(home, mode)
    period = home.draw_log_uniform(5, 35)
    on, age = home.run_thermostat(demand * uniform(1.2, 4) + 0.2, period)
    if mode == "heating":
        power_kw = on * uniform(0.6, 1.55 if home.is_american else 2.5)
    else:
        level = 1 + 0.015 * (home.temperature_c - 30) - uniform(0, 0.2) * np.exp(-age / 4)
        power_kw = on * level * home.draw_log_uniform(0.4, 2) + uniform(0.03, 0.12)
    return power_kw * _draw_room_use(home) * (demand > 0.05)


def _draw_room_use(home: Household) -> Floats:
    is_bedroom = home.draw_bool(0.4)
    weights = home.weight_hours({22.5: 5} if is_bedroom else {8: 0.5, 14: 1, 18: 1.5}, 2)
    minutes = home.draw_uniform(250, 500) if is_bedroom else home.draw_log_uniform(50, 400)
    return home.render_sessions(home.draw_uniform(0.4, 1.8), minutes, weights)


def generate_resistance_heating(home: Household) -> Floats:
    """Return the kW per minute of baseboard heaters in several zones, or of an electric furnace."""
    demand = draw_demand(home, "heating")
    if home.draw_bool(0.2):
        on, _ = home.run_thermostat(demand * 0.7, home.draw_log_uniform(10, 50))
        return on * home.draw_uniform(5, 16)
    period, power_kw = home.draw_log_uniform(0.5, 45), np.zeros(home.minute_count)
    for _ in range(home.rng.integers(1, 6)):
        zone_demand = demand * home.draw_uniform(0.5, 1.6) * (1 + 0.15 * home.draw_noise(200))
        on, _ = home.run_thermostat(zone_demand, period * home.draw_uniform(0.6, 1.6))
        power_kw += on * home.draw_uniform(0.5, 2)
    return power_kw


def generate_storage_heating(home: Household) -> Floats:
    """Return the kW per minute of night storage heaters, which start together and stop singly."""
    uniform = home.draw_uniform
    daily_c = home.temperature_c.reshape(-1, DAY_MINUTES).mean(axis=1)
    demand = np.clip((uniform(12, 17) - daily_c) / uniform(12, 24), 0, 1)
    window_hours, start_hour = uniform(6, 8), uniform(-2, 1.5)
    starts: Floats = np.arange(home.day_count, dtype=float) * DAY_MINUTES + start_hour * 60
    is_backward, power_kw = home.draw_bool(0.2), np.zeros(home.minute_count)
    for _ in range(home.rng.integers(1, 6)):
        fraction = (demand > 0) * (demand * uniform(0.5, 1.2) + uniform(0.05, 0.4))
        fraction *= home.rng.uniform(0.85, 1.15, len(starts))
        minutes = np.minimum(fraction, 1) * window_hours * 60
        delays = (window_hours * 60 - minutes) * is_backward  # charging ends with the window
        on = home.render_segments(np.add(starts, delays), minutes, 1.0)
        if home.draw_bool(0.6):
            reheat, _ = home.run_thermostat(np.full(len(on), uniform(0.1, 0.4)), uniform(15, 80))
            is_open = home.render_segments(starts, (demand > 0) * window_hours * 60, 1.0)
            on = np.maximum(on, reheat * is_open)
        power_kw += on * uniform(0.85, 3.4)
    return power_kw
