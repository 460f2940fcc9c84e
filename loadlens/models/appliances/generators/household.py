"""The occupants and the weather that drive a synthetic home's appliances."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from loadlens.arrays import Floats

type Region = Literal["north_america", "europe", "asia"]
# Consecutive (minutes, kW) segments of one run of an appliance.
type Cycle = list[tuple[float, float]]

DAY_MINUTES = 1440


@dataclass(frozen=True)
class Household:
    """The inputs of every generator. Arrays have a value per minute, from a Monday at 00:00."""

    rng: np.random.Generator
    region: Region
    size: float  # scales how often appliances are used; 1 is typical
    activity: Floats  # from 0 (asleep or away) to 1
    darkness: Floats  # from 0 to 1
    temperature_c: Floats  # outdoor
    is_sampled: bool = False  # the meter reports instantaneous power instead of the minute's mean

    @property
    def minute_count(self) -> int:
        return len(self.activity)

    @property
    def day_count(self) -> int:
        return self.minute_count // DAY_MINUTES

    @property
    def is_american(self) -> bool:
        return self.region == "north_america"

    def draw_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def draw_log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def draw_bool(self, probability: float) -> bool:
        return self.rng.random() < probability

    def draw_choice[T](self, weights: dict[T, float]) -> T:
        """Return a key of `weights`, with a probability proportional to its value."""
        bounds = np.cumsum(list(weights.values()))
        return list(weights)[int(np.searchsorted(bounds, self.rng.random() * bounds[-1]))]

    def draw_noise(self, correlation_minutes: float) -> Floats:
        """Return smooth noise per minute, with a standard deviation of about 1."""
        knots = np.arange(0, self.minute_count + correlation_minutes, correlation_minutes)
        return np.interp(np.arange(self.minute_count), knots, self.rng.normal(0, 1.2, len(knots)))

    def repeat_daily(self, day: Floats) -> Floats:
        """Return the 1,440 values of `day` for every day."""
        return np.tile(day, self.day_count)

    def select_hours(self, start_hour: float, duration_hours: float) -> Floats:
        """Return 1 in the minutes of a daily time range, which may span midnight, and else 0."""
        is_inside = (np.arange(DAY_MINUTES) / 60 - start_hour) % 24 < duration_hours
        return self.repeat_daily(is_inside.astype(float))

    def weight_hours(self, peaks: dict[float, float], width_hours: float = 1.2) -> Floats:
        """Return `activity`, weighted towards the hours in `peaks` (hour: relative weight)."""
        hours, day = np.arange(DAY_MINUTES) / 60, np.full(DAY_MINUTES, 0.08)
        for hour, weight in peaks.items():
            distance = (hours - hour - self.rng.normal(0, 0.8) + 12) % 24 - 12
            day += weight * self.draw_uniform(0.3, 1.7) * np.exp(-((distance / width_hours) ** 2))
        return self.activity * self.repeat_daily(day)

    def draw_starts(self, daily_count: float, weights: Floats | None = None) -> Floats:
        """Return sorted start minutes, with a density proportional to `weights` or `activity`."""
        bounds = np.cumsum((self.activity if weights is None else weights)[::10] + 1e-9)
        count = self.rng.poisson(daily_count * self.day_count)
        slots = np.searchsorted(bounds, self.rng.random(count) * bounds[-1])
        starts: Floats = np.sort(slots + self.rng.random(count)) * 10
        return starts

    def render_segments(self, starts: Floats, minutes: Floats, kw: Floats | float) -> Floats:
        """Return the mean kW per minute of constant loads that may overlap."""
        edges = np.clip(np.concatenate([starts, starts + minutes]), 0, self.minute_count)
        if self.is_sampled:
            edges = np.round(edges)
        levels = np.broadcast_to(kw, starts.shape)
        steps, indices = np.concatenate([levels, -levels]), edges.astype(np.int64)
        late_steps, size = steps * (edges - indices), self.minute_count + 2
        changes = np.bincount(indices, steps - late_steps, size)
        power_kw = np.cumsum(changes + np.bincount(indices + 1, late_steps, size), dtype=float)[:-2]
        return np.where(power_kw > 1e-6, power_kw, 0.0)  # without the rounding error of the sum

    def render_cycles(self, starts: Floats, cycles: list[Cycle]) -> Floats:
        """Return the kW per minute of one device. A cycle waits for the end of the previous one."""
        rows, free_at = [np.zeros((0, 3))], -np.inf
        for start, cycle in zip(starts.tolist(), cycles, strict=True):
            minutes, kw = np.array(cycle).T
            ends = max(start, free_at) + np.cumsum(minutes)
            rows.append(np.column_stack([ends - minutes, minutes, kw]))
            free_at = ends[-1] + self.draw_uniform(0.03, 0.3) * minutes.sum()
        return self.render_segments(*np.concatenate(rows).T)

    def render_sessions(
        self, daily_count: float, median_minutes: float, weights: Floats | None = None
    ) -> Floats:
        """Return the fraction of each minute in which a manually switched device is on."""
        starts = self.draw_starts(daily_count, weights)
        minutes = median_minutes * self.rng.lognormal(0, 0.6, len(starts))
        return np.minimum(self.render_segments(starts, minutes, 1.0), 1)

    def run_thermostat(
        self, demand: Floats, period_minutes: float, irregularity: float = 0.2
    ) -> tuple[Floats, Floats]:
        """Return the fraction of each minute that is on, and the minutes since the last start.

        `demand` is the duty cycle. `period_minutes` applies at 0.5, and is longer at other values.
        """
        duty = np.clip(demand, 0, 1)
        rate = np.maximum(4 * duty * (1 - duty), 0.02) / period_minutes
        rate *= np.exp(irregularity * self.draw_noise(max(period_minutes, 5)))
        phase = (np.cumsum(rate) - rate + self.rng.random()) % 1
        if self.is_sampled:
            on = (phase < duty).astype(float)
        else:
            end = phase + rate
            on = (np.floor(end) * duty + np.minimum(end % 1, duty) - np.minimum(phase, duty)) / rate
        indices = np.arange(self.minute_count)
        return on, (indices - np.maximum.accumulate(np.where(on < 0.5, indices, 0))).astype(float)


def draw_household(rng: np.random.Generator, region: Region, temperature_c: Floats) -> Household:
    """Return random occupants for the whole days of `temperature_c`, which has a value a minute."""
    day_count = len(temperature_c) // DAY_MINUTES
    hours = np.arange(DAY_MINUTES) / 60
    is_weekend = (np.arange(day_count) % 7 >= 5)[:, None]

    def draw_daily_hour(mean: float, home_spread: float, day_spread: float) -> Floats:
        return rng.normal(rng.normal(mean, home_spread), day_spread, (day_count, 1))

    wake, sleep = draw_daily_hour(6.7, 1, 0.5) + is_weekend, draw_daily_hour(23.2, 1.2, 0.7)
    is_awake = (hours - wake) % 24 < np.minimum(sleep - wake, 22)
    leaves = rng.random((day_count, 1)) < np.where(is_weekend, 0.2, rng.choice([0.1, 0.5, 0.95]))
    is_out = leaves & (hours > draw_daily_hour(8.5, 0.8, 0.6)) & (hours < draw_daily_hour(17, 1, 1))
    activity = np.where(is_awake, np.where(is_out, 0.03, 1), 0.015)
    activity *= np.minimum(rng.lognormal(-0.3, 0.3, (day_count, 1)), 1)
    if rng.random() < 0.15:
        first_day = rng.integers(day_count)
        activity[first_day : first_day + rng.integers(2, 9)] = 1e-4
    darkness = np.clip(np.abs(hours - rng.normal(12.7, 0.5)) - rng.uniform(3.5, 7.5), 0.12, 1)
    return Household(
        rng,
        region,
        float(rng.lognormal(0, 0.4)),
        activity.ravel(),
        np.tile(darkness, day_count),
        temperature_c,
        rng.random() < 0.25,
    )


def draw_temperature_c(rng: np.random.Generator, daily_means_c: Floats) -> Floats:
    """Return outdoor °C per minute, with a daily cycle and weather around `daily_means_c`."""
    days = np.arange(len(daily_means_c) * DAY_MINUTES) / DAY_MINUTES
    knots = np.arange(len(daily_means_c)) + 0.5
    weather_c = np.convolve(rng.normal(0, rng.uniform(1, 3), len(knots) + 2), [0.6] * 3, "valid")
    amplitude_c = rng.uniform(2, 8) * np.interp(days, knots, rng.uniform(0.5, 1.3, len(knots)))
    cycle_c = amplitude_c * np.cos(2 * np.pi * (days - rng.uniform(14.5, 17) / 24))
    temperature_c: Floats = np.interp(days, knots, daily_means_c + weather_c) + cycle_c
    return temperature_c


def pulse_load(home: Household, minutes: float, kw: float, period: float, duty: float) -> Cycle:
    """Return the segments of a heater that cycles for `minutes`, with irregular pulses."""
    cycle: Cycle = []
    for _ in range(max(round(minutes / period), 1)):
        cycle.append((period * (1 - duty) * home.draw_uniform(0.8, 1.2), 0))
        cycle.append((period * duty * home.draw_uniform(0.8, 1.2), kw))
    return cycle
