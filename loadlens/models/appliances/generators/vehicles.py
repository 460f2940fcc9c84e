"""Electric vehicle charging."""

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators.household import DAY_MINUTES, Cycle, Household

# The relative frequency of each nominal charging power in kW.
AMERICAN_CHARGERS = {
    1.4: 0.17,
    1.9: 0.02,
    3.35: 0.34,
    3.8: 0.06,
    6.6: 0.2,
    7.6: 0.1,
    9.6: 0.06,
    11.3: 0.05,
}
OTHER_CHARGERS = {1.8: 0.06, 2.3: 0.22, 2.9: 0.07, 3.6: 0.25, 4.6: 0.03, 7.2: 0.24, 11.0: 0.13}


def draw_charging_sessions(home: Household) -> tuple[Floats, Floats]:
    """Return the start minute and the kWh of each charging session."""
    daily_count = home.draw_log_uniform(0.25, 1.3)
    starts = home.draw_starts(daily_count, home.weight_hours({13: 0.3, 18: 1.2, 21.5: 1}, 2))
    kwh = home.draw_uniform(3.5, 11) / daily_count**0.7 * home.rng.lognormal(-0.1, 0.5, len(starts))
    return starts, kwh


def generate_vehicle(home: Household, starts: Floats, kwh: Floats) -> Floats:
    """Return the kW per minute of one car that is plugged in at `starts` and needs `kwh`."""
    uniform = home.draw_uniform
    kw = home.draw_choice(AMERICAN_CHARGERS if home.is_american else OTHER_CHARGERS)
    kw *= uniform(0.93, 1.07)
    minutes = np.minimum(60 * np.minimum(kwh, 70) / kw, 780)
    if home.draw_bool(0.35):  # a timer for the start or for the departure
        timer = round(uniform(22, 27) * 2) * 30
        delayed = np.ceil((starts - timer) / DAY_MINUTES) * DAY_MINUTES + timer
        if home.draw_bool(0.3):
            delayed += 330 - minutes
        starts = np.where(home.rng.random(len(starts)) < 0.85, delayed, starts)
    taper_minutes = home.draw_log_uniform(3, 70) * home.draw_bool(0.7)
    taper = np.linspace(1, uniform(0.05, 0.6), 21)[1:] ** uniform(0.6, 1.8)
    rise, has_balancing = uniform(0, 0.04), home.draw_bool(0.2)
    cycles = []
    for duration in minutes[np.argsort(starts)]:
        cycle: Cycle = [(duration / 4, kw * (1 + rise * (step / 3 - 1))) for step in range(4)]
        if home.draw_bool(0.8):  # it is not unplugged early
            cycle += [(taper_minutes / len(taper), kw * level) for level in taper]
            cycle += [(uniform(3, 8), 0), (uniform(1, 5), kw * 0.4)] * (2 * has_balancing)
        cycles.append(cycle)
    power_kw = home.render_cycles(np.sort(starts), cycles)
    return power_kw * (1 + uniform(0, 0.006) * home.draw_noise(3))
