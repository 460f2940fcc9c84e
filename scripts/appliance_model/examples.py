"""Training examples: weeks of homes that mix generated appliances with recorded ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.generators.homes import generate_home
from loadlens.models.appliances.generators.household import (
    Household,
    draw_household,
    draw_temperature_c,
)
from loadlens.models.appliances.sequence.history import summarize_history
from loadlens.models.appliances.signatures import average_steps
from loadlens.models.appliances.windows import HISTORY_SHAPE, Windows, summarize_weeks
from loadlens.models.homes import HomeMinutes
from scripts.appliance_model.devices import (
    WEEK_COUNT,
    DeviceLibrary,
    extract_weeks,
    select_weeks,
)
from scripts.appliance_model.recordings import CATEGORIES, Recording

HOURS = 168
# The probability that a home has recorded mains as its background, by that recording's step.
BACKGROUND_RATES = {1: 0.14, 15: 0.12, 60: 0.1}
RECORDED_HVAC_RATE = 0.14
MIN_HEATING_KWH = 15  # in a week
# The relative frequencies of a meter's interval in steps, by a network's steps per hour.
INTERVALS = {60: {1: 0.86, 2: 0.04, 3: 0.02, 5: 0.08}, 4: {1: 0.8, 2: 0.2}, 1: {1: 1.0}}


class Examples(NamedTuple):
    """m weeks with s steps in an hour. The first five fields are those of `Readings`."""

    power_kw: np.ndarray  # (m, HOURS, s)
    slots: np.ndarray
    interval_steps: np.ndarray
    temperature_c: np.ndarray
    history: np.ndarray
    true_kw: np.ndarray  # (m, HOURS, s, k); `other` includes what is unlabelled
    is_complete: np.ndarray  # (m, k) false if `other` may contain some of the category
    ownership: np.ndarray  # (m, 3) 1, 0 or NaN for each of `OWNERSHIP_NAMES`


@dataclass
class LabelledHome:
    """`WEEK_COUNT` weeks of kW per minute by category."""

    household: Household
    categories_kw: dict[str, Floats]
    complete: set[str]
    has_electric_heating: float  # NaN if unknown
    temperature_c: Floats | None  # None if the loads do not follow a known temperature
    step_minutes: int = 1  # of the coarsest recording in it


class ExampleGenerator:
    """Draws examples that use only `recordings`."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._library = DeviceLibrary(recordings)
        self._backgrounds = [item for item in recordings if item.mains_kw is not None]
        self._hvac_units = [
            (item, kw)
            for item in recordings
            for (category, _), kw in item.devices_kw.items()
            if category == "hvac" and item.step_minutes <= 15 and np.nanmean(kw) > 0.03
            if item.week_count >= WEEK_COUNT and not item.name.startswith("resstock")
        ]

    def generate_examples(self, seed: Sequence[int]) -> dict[int, Examples]:
        """Return one home's weeks for each network that can use it, by its steps per hour."""
        home = self.draw_home(np.random.default_rng(seed))
        true_kw = np.stack([home.categories_kw[name] for name in CATEGORIES], dtype=np.float32)
        household, rng = home.household, home.household.rng
        true_kw *= 1 + household.draw_uniform(0, 0.02) * household.draw_noise(rng.uniform(5, 90))
        return {
            steps: _build_examples(home, true_kw.reshape(-1, WEEK_COUNT, HOURS, 60), steps)
            for steps in INTERVALS
            if steps * home.step_minutes <= 60
        }

    def draw_home(self, rng: np.random.Generator) -> LabelledHome:
        """Return a generated home, in which recordings may replace some parts."""
        region = rng.choice(["north_america", "europe", "asia"], p=[0.56, 0.37, 0.07])
        hot_rate = {"north_america": 0.42, "europe": 0.12, "asia": 0.6}[region]
        season_c = rng.uniform(21, 32) if rng.random() < hot_rate else rng.triangular(-10, 12, 23)
        daily_c = np.repeat([rng.uniform(15, 20), *[season_c] * (WEEK_COUNT - 1)], 7)
        household = draw_household(rng, region, draw_temperature_c(rng, daily_c))
        categories_kw, has_electric_heating = generate_home(household)
        categories_kw["electronics"] += categories_kw.pop("tv") + categories_kw.pop("computer")
        self._library.replace_categories(household, categories_kw)
        is_heating = has_electric_heating and season_c < 14
        home = LabelledHome(
            household, categories_kw, set(CATEGORIES), is_heating, household.temperature_c
        )
        if has_electric_heating and 10 < season_c < 21:
            home.has_electric_heating = np.nan
        if rng.random() < RECORDED_HVAC_RATE:
            self._replace_hvac(home)
        step = household.draw_choice({**BACKGROUND_RATES, 0: 1 - sum(BACKGROUND_RATES.values())})
        if candidates := [item for item in self._backgrounds if item.step_minutes == step]:
            weights = np.array([min(np.isfinite(x.mains_kw).sum() * step, 2e5) for x in candidates])
            weights = weights**0.7
            _replace_background(
                home, candidates[rng.choice(len(weights), p=weights / weights.sum())]
            )
        return home

    def _replace_hvac(self, home: LabelledHome) -> None:
        rng = home.household.rng
        recording, kw = self._hvac_units[rng.integers(len(self._hvac_units))]
        step = recording.step_minutes
        kw = np.nan_to_num(extract_weeks(kw, step, select_weeks(rng, kw, step)))
        is_cooling = recording.name.startswith(("cubems", "hilft"))
        shift = step * rng.integers(-120 // step, (800 if is_cooling else 120) // step)
        home.categories_kw["hvac"] = np.roll(kw, shift) * rng.lognormal(0, 0.3)
        home.temperature_c, home.step_minutes = None, step
        home.has_electric_heating = 0 if is_cooling else 1
        if recording.name.startswith(
            ("ampds", "ghent")
        ):  # their low weeks are not known to be mild
            home.has_electric_heating = np.nan


def _replace_background(home: LabelledHome, recording: Recording) -> None:
    """Take mains from `recording`. Some of its measured categories are replaced or rescaled."""
    household, step = home.household, recording.step_minutes
    rng, generated_kw = household.rng, home.categories_kw
    assert recording.mains_kw is not None
    weeks = select_weeks(rng, recording.mains_kw, step)
    measured_kw = {
        name: extract_weeks(kw, step, weeks) for name, kw in recording.sum_categories().items()
    }
    home.complete = set(recording.complete) - {
        name for name, kw in measured_kw.items() if np.isnan(kw).mean() > 0.3
    }
    measured_kw = {name: np.nan_to_num(kw) for name, kw in measured_kw.items()}
    remainder_kw = extract_weeks(recording.mains_kw, step, weeks) - sum(measured_kw.values())
    scale, zeros = rng.lognormal(0, 0.2), np.zeros(household.minute_count)
    home.categories_kw = {"other": np.maximum(remainder_kw, 0) * scale}
    for name in CATEGORIES[:-1]:
        own_kw = measured_kw.get(name, zeros)
        is_replaced = household.draw_bool(0.45 if name in home.complete else 0.12)
        if name == "hvac" and own_kw.mean() > 0.05 and household.draw_bool(0.5):
            is_replaced = False
        home.categories_kw[name] = (
            generated_kw[name] if is_replaced else own_kw * rng.lognormal(0, 0.15)
        )
        if name == "hvac" and not is_replaced:
            home.temperature_c = None
            if recording.temperature_c is not None:
                home.temperature_c = extract_weeks(recording.temperature_c, step, weeks)
            is_heat_pump = recording.name.startswith(("wpuq", "opsd-4"))
            home.has_electric_heating = 1 if is_heat_pump else np.nan if own_kw.mean() > 0.1 else 0
    if "hvac" not in home.complete:
        home.has_electric_heating = home.has_electric_heating or np.nan
    home.step_minutes = max(home.step_minutes, step)


def _build_examples(home: LabelledHome, true_kw: np.ndarray, steps: int) -> Examples:
    """Return what a meter reports of the (k, weeks, hours, 60) `true_kw`, with the labels."""
    household, rng = home.household, home.household.rng
    true_kw = true_kw.reshape(*true_kw.shape[:3], steps, -1)
    true_kw = true_kw @ np.full(60 // steps, steps / 60, np.float32)
    interval_steps = household.draw_choice(INTERVALS[steps])
    power_kw = true_kw.sum(axis=0).reshape(-1, interval_steps).mean(axis=1)
    interval_minutes = interval_steps * 60 / steps
    noise_kw = household.draw_log_uniform(0.0005, 0.012) / interval_minutes**0.5
    power_kw += noise_kw * rng.normal(0, 1, len(power_kw))
    if household.draw_bool(0.12):  # a register that counts in Wh, or in 10 Wh
        unit_kw = (0.001 if interval_minutes < 5 else 0.01) * 60 / interval_minutes
        totals = np.floor(np.cumsum(np.nan_to_num(power_kw), dtype=float) / unit_kw)
        power_kw = np.diff(totals, prepend=0) * unit_kw + 0 * power_kw
    power_kw = np.repeat(np.maximum(power_kw, 0), interval_steps).astype(np.float32)
    for _ in range(rng.poisson(8) * household.draw_bool(0.3)):
        start = rng.integers(len(power_kw))
        power_kw[start : start + int(household.draw_log_uniform(0.05, 70) * steps) + 1] = np.nan
    power_kw = power_kw.reshape(WEEK_COUNT, HOURS, steps)

    clock_error = round(rng.normal(0, 0.6)) if household.draw_bool(0.88) else rng.integers(-8, 9)
    slots = np.tile((np.arange(HOURS) + clock_error) % HOURS, (WEEK_COUNT, 1))
    resolution_s = np.full(slots.shape, int(60 * interval_minutes))
    minutes = HomeMinutes(np.repeat(power_kw, 60 // steps, axis=2), resolution_s)
    hourly_kwh = average_steps(minutes.mains_kw, 1)[..., 0].astype(float)
    summaries = summarize_weeks(Windows(slots, hourly_kwh, minutes=minutes))
    temperature_c = np.full(slots.shape, np.nan)
    if home.temperature_c is not None and household.draw_bool(0.35):
        temperature_c = home.temperature_c[30::60].reshape(slots.shape) + rng.normal(0, 1.5)
        temperature_c += rng.normal(0, 0.4, slots.shape)

    weekly_kwh = dict(zip(CATEGORIES, true_kw.sum(axis=(2, 3)) / steps, strict=True))
    is_heating = np.where(
        weekly_kwh["hvac"] > 3 * MIN_HEATING_KWH, home.has_electric_heating, np.nan
    )
    is_heating[(weekly_kwh["hvac"] < MIN_HEATING_KWH) | (home.has_electric_heating == 0)] = 0
    is_heating[0] = 0 if is_heating[0] == 0 else np.nan  # the mild week
    ownership = np.column_stack([is_heating] * 3)
    for column, name in ((0, "ev"), (2, "water_heating")):
        ownership[:, column] = weekly_kwh[name].sum() > 8 or (
            0 if name in home.complete else np.nan
        )
    # The minute network's weeks are large, so it keeps fewer of them.
    weeks = np.flatnonzero([household.draw_bool(0.2), True, steps < 60, True])
    history = np.stack([_draw_history(household, summaries, week) for week in weeks])
    return Examples(
        power_kw[weeks].astype(np.float16),
        slots[weeks].astype(np.float16),
        np.full((len(weeks), HOURS), interval_steps, np.float16),
        temperature_c[weeks].astype(np.float16),
        summarize_history(history, steps),
        np.nan_to_num(np.moveaxis(true_kw[:, weeks], 0, -1)).astype(np.float16),
        np.tile([name in home.complete for name in CATEGORIES[:-1]] + [False], (len(weeks), 1)),
        ownership[weeks].astype(np.float32),
    )


def _draw_history(household: Household, summaries: Floats, week: int) -> Floats:
    """Return a history of random length for `week`, from the `summaries` of the other weeks."""
    rng, history = household.rng, np.full(HISTORY_SHAPE, np.nan)
    if household.draw_bool(0.25):
        return history
    count = min(int(household.draw_log_uniform(1, 120)), len(history))
    others = [index for index in range(1, WEEK_COUNT) if index != week]
    sources = np.resize(rng.permutation(others), count)
    # The season of the current week began some weeks ago, and a mild one preceded it.
    season_weeks = rng.integers(2, 26)
    if week:
        sources[season_weeks : season_weeks + rng.integers(8, 25)] = 0
    history[:count] = summaries[sources]
    history[:count, :4] *= rng.lognormal(0, 0.1, (count, 1)) * rng.lognormal(0, 0.05)
    history[season_weeks:, :4] *= rng.lognormal(0, 0.12)
    return history
