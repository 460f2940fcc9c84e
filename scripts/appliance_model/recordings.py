"""Measured homes and devices on a regular grid, and their assignment to validation folds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from loadlens.arrays import Floats32
from loadlens.models.calendar import FIRST_MONDAY_S
from loadlens.models.homes import HomeHours, HomeMinutes
from loadlens.models.readings import MINUTE_S, WEEK_S

type Fold = Literal["development", "test", "training"]

CATEGORIES = (
    *("lighting", "electronics", "kitchen", "laundry", "refrigeration", "dishwasher"),
    *("hvac", "water_heating", "ev", "other"),
)
WEEK_MINUTES = WEEK_S // MINUTE_S


@dataclass(frozen=True)
class Recording:
    """Series in kW, NaN where missing, that cover whole weeks from a Monday at 00:00 local time."""

    name: str
    fold: Fold
    step_minutes: int
    mains_kw: Floats32 | None
    devices_kw: dict[tuple[str, str], Floats32]  # by category and device
    temperature_c: Floats32 | None
    # The categories of which every device is in `devices_kw`. The others are lower bounds.
    complete: frozenset[str]

    @property
    def week_count(self) -> int:
        series = [self.mains_kw, *self.devices_kw.values()]
        return len(next(kw for kw in series if kw is not None)) * self.step_minutes // WEEK_MINUTES

    def sum_categories(self) -> dict[str, Floats32]:
        """Return the kW of each measured category, NaN where one of its devices is missing."""
        sums_kw: dict[str, Floats32] = {}
        for (category, _), kw in self.devices_kw.items():
            sums_kw[category] = sums_kw.get(category, 0) + kw
        return sums_kw

    def convert_to_home(self, resolution_minutes: int, has_temperature: bool = False) -> HomeHours:
        """Return the home at `resolution_minutes`, without its incomplete hours."""

        def resample(kw: Floats32, minutes: int) -> Floats32:
            return kw.reshape(-1, minutes // self.step_minutes).mean(axis=1)

        def repeat_minutes(kw: Floats32) -> Floats32:
            return np.repeat(resample(kw, resolution_minutes), resolution_minutes).reshape(-1, 60)

        assert self.mains_kw is not None
        mains_kwh = resample(self.mains_kw, 60).astype(float)
        start_s = FIRST_MONDAY_S + 3600 * np.arange(len(mains_kwh))
        categories_kw, minutes, temperature_c = self.sum_categories(), None, None
        if resolution_minutes < 60:
            minutes = HomeMinutes(
                repeat_minutes(self.mains_kw),
                np.full(len(start_s), 60 * resolution_minutes),
                {name: repeat_minutes(kw) for name, kw in categories_kw.items()},
            )
        if has_temperature and self.temperature_c is not None:
            temperature_c = resample(self.temperature_c, 60).astype(float)
        measured_kwh = {name: resample(kw, 60).astype(float) for name, kw in categories_kw.items()}
        home = HomeHours(
            self.name, start_s, 0 * start_s, mains_kwh, measured_kwh, None, minutes, temperature_c
        )
        return home.select_hours(~np.isnan(mains_kwh))
