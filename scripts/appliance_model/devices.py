"""Recorded devices, rearranged to four weeks of a synthetic household."""

from collections.abc import Sequence

import numpy as np

from loadlens.arrays import Floats, Floats32, Ints
from loadlens.models.appliances.generators import wet_appliances
from loadlens.models.appliances.generators.household import DAY_MINUTES, Household
from loadlens.models.appliances.generators.kitchen import MEAL_HOURS
from loadlens.models.appliances.generators.vehicles import generate_vehicle
from loadlens.models.appliances.generators.water_heating import draw_shower_starts
from scripts.appliance_model.recordings import WEEK_MINUTES, Recording

WEEK_COUNT = 4  # a week with little heating or cooling, and three consecutive weeks
# The (longest pause in minutes, least kWh) of a run, for the categories that are used in runs.
RUN_LIMITS = {
    "dishwasher": (25, 0.25),
    "laundry": (12, 0.06),
    "kitchen": (6, 0.015),
    "water_heating": (5, 0.15),
    "ev": (1, 0.5),
}


class DeviceLibrary:
    """The runs and the whole days of the devices that `recordings` have at one minute."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._runs: dict[str, list[list[Floats32]]] = {}
        self._days: dict[str, list[Floats32]] = {}
        self._sessions: list[tuple[Floats, Floats]] = []
        for recording in recordings:
            if recording.step_minutes == 1:
                for (category, device), kw in recording.devices_kw.items():
                    if "air_conditioner" not in device:
                        self._add_device(category, device, kw)

    def _add_device(self, category: str, device: str, kw: Floats32) -> None:
        if category not in RUN_LIMITS:
            days_kw = kw.reshape(-1, DAY_MINUTES)
            days_kw = np.nan_to_num(days_kw[np.isnan(days_kw).mean(axis=1) < 0.02])
            if len(days_kw) and days_kw.mean() > 0.002:
                self._days.setdefault(category, []).append(days_kw)
            return
        kw = np.nan_to_num(kw)
        max_pause, min_kwh = RUN_LIMITS[category]
        bounds = find_runs(kw > 0.02 + np.median(kw[kw < 0.1]), max_pause)
        bounds = [(start, end) for start, end in bounds if kw[start:end].sum() > 60 * min_kwh]
        if category == "ev":
            kwh = [kw[start:end].sum() / 60 for start, end in bounds]
            self._sessions.append((np.array(bounds, float)[:, 0], np.array(kwh)))
        elif runs := [kw[start:end] for start, end in bounds if end - start < 400]:
            self._runs.setdefault("dryer" if "dryer" in device else category, []).append(runs)

    def place_runs(self, home: Household, kind: str, starts: Floats) -> Floats:
        """Return the kW per minute of a random device of `kind` that runs at `starts`."""
        runs = self._runs[kind][home.rng.integers(len(self._runs[kind]))]
        stretch, scale = home.rng.lognormal(0, 0.15), home.rng.lognormal(0, 0.1)
        if home.is_american and kind in ("dishwasher", "kitchen"):  # a 120 V outlet's limit
            scale *= min(home.draw_uniform(0.9, 1.5) / max(run.max() for run in runs[:20]), 1)
        cycles = []
        for _ in starts:
            run = runs[home.rng.integers(len(runs))] * scale
            cycles.append(list(zip([stretch] * len(run), run.tolist(), strict=True)))
        return home.render_cycles(starts, cycles)

    def draw_days(self, home: Household, category: str, is_periodic: bool = False) -> Floats:
        """Return the kW per minute of a random device. A periodic one is stretched in time."""
        days_kw = self._days[category][home.rng.integers(len(self._days[category]))]
        indices = home.rng.integers(len(days_kw)) + np.arange(2 * home.day_count)
        kw = days_kw[indices % len(days_kw)].ravel() * home.rng.lognormal(0, 0.2)
        speed = home.draw_log_uniform(0.7, 1.4) if is_periodic else 1
        positions = np.arange(home.minute_count) * speed + home.draw_uniform(0, 120)
        return np.interp(np.round(positions), np.arange(len(kw)), kw)

    def replace_categories(self, home: Household, categories_kw: dict[str, Floats]) -> None:
        """Replace or complement some of the generated `categories_kw` with recorded devices."""
        uniform, rng, rate = home.draw_uniform, home.rng, 0.2 if home.is_american else 0.5
        if categories_kw["dishwasher"].any() and home.draw_bool(rate):
            starts = wet_appliances.draw_dishwasher_starts(home)
            categories_kw["dishwasher"] = self.place_runs(home, "dishwasher", starts)
        if home.draw_bool(rate):
            starts = wet_appliances.draw_laundry_starts(home)
            if home.is_american:
                categories_kw["laundry"] = wet_appliances.generate_washer(home, starts)
            else:
                categories_kw["laundry"] = self.place_runs(home, "laundry", starts)
            if home.is_american or home.draw_bool(0.3):
                starts = wet_appliances.draw_dryer_starts(home, starts)
                categories_kw["laundry"] += self.place_runs(home, "dryer", starts)
        for _ in range(rng.binomial(2, 0.35)):
            starts = home.draw_starts(uniform(0.3, 2), home.weight_hours(MEAL_HOURS))
            categories_kw["kitchen"] += self.place_runs(home, "kitchen", starts)
        if categories_kw["water_heating"].any() and home.draw_bool(0.15):
            starts = draw_shower_starts(home)
            categories_kw["water_heating"] = self.place_runs(home, "water_heating", starts)
        if home.draw_bool(rate):
            categories_kw["refrigeration"] = sum(
                self.draw_days(home, "refrigeration", is_periodic=True) * (1 + home.is_american / 2)
                for _ in range(1 + rng.binomial(2, 0.25))
            )
        if home.draw_bool(0.5):
            categories_kw["electronics"] *= uniform(0, 0.7)
            for _ in range(rng.integers(1, 6)):
                categories_kw["electronics"] += self.draw_days(home, "electronics")
        if home.draw_bool(0.3):
            categories_kw["lighting"] += self.draw_days(home, "lighting")
        if categories_kw["ev"].any() and home.draw_bool(0.4):
            starts, kwh = self._sessions[rng.integers(len(self._sessions))]
            starts = starts - rng.choice(starts) // WEEK_MINUTES * WEEK_MINUTES
            is_inside = (starts >= 0) & (starts < home.minute_count)
            categories_kw["ev"] = generate_vehicle(home, starts[is_inside], kwh[is_inside])


def find_runs(is_on: np.ndarray, max_pause: int) -> list[tuple[int, int]]:
    """Return the (start, end) indices of the stretches of `is_on`, bridging short pauses."""
    indices = np.flatnonzero(is_on)
    groups = np.split(indices, np.flatnonzero(np.diff(indices) > max_pause) + 1)
    return [(group[0], group[-1] + 1) for group in groups if len(group)]


def select_weeks(rng: np.random.Generator, kw: Floats32, step_minutes: int) -> Ints:
    """Return `WEEK_COUNT` indices of weeks in `kw`: one of the lowest, then consecutive ones."""
    weeks_kw = kw.reshape(-1, WEEK_MINUTES // step_minutes)
    known_fractions = 1 - np.isnan(weeks_kw).mean(axis=1)
    usable = np.flatnonzero(known_fractions >= 0.6 * known_fractions.max())
    by_energy = usable[np.argsort(np.nanmean(weeks_kw[usable], axis=1))]
    consecutive = (rng.integers(len(usable)) + np.arange(WEEK_COUNT - 1)) % len(usable)
    return np.array([by_energy[rng.integers(len(usable) // 4 + 1)], *usable[consecutive]])


def extract_weeks(kw: Floats32, step_minutes: int, weeks: Ints) -> Floats:
    """Return the `weeks` of `kw` with a value per minute."""
    return np.repeat(kw.reshape(-1, WEEK_MINUTES // step_minutes)[weeks], step_minutes).astype(
        float
    )
