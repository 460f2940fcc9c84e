"""Disaggregation of a home's complete history."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.model import ApplianceModel, fill_unsplit_hours
from loadlens.models.appliances.windows import WeeklyWindows, arrange_weeks, build_weekly_windows
from loadlens.models.homes import HomeHours, MinutePower
from loadlens.models.submeters import merge_submeters


def split_home(
    model: ApplianceModel,
    home: HomeHours,
    absent: Collection[str] = (),
    history: Floats | None = None,
) -> dict[str, Floats]:
    """Return kWh by category for each hour of `home.start_s`, NaN where `load_kwh` is NaN.

    Each local week is estimated separately, as in the daemon. `absent` categories get zero.
    With `history`, the summaries of the earlier weeks, `home` is a single window of up to a week.
    """
    home = merge_submeters(home, model.categories, absent)
    windows, hour_indices = _build_windows(home, history)
    split = model.split_mains(windows, absent)
    return fill_unsplit_hours({name: kwh[hour_indices] for name, kwh in split.items()}, home)


def split_home_minutes(
    model: ApplianceModel,
    home: HomeHours,
    absent: Collection[str] = (),
    history: Floats | None = None,
) -> dict[str, MinutePower]:
    """Return (n, 60) kW by category for the minutes of `home`, NaN where mains is NaN."""
    home = merge_submeters(home, model.categories, absent)
    windows, hour_indices = _build_windows(replace(home, minutes=home.get_minutes()), history)
    return {name: kw[hour_indices] for name, kw in model.split_minutes(windows, absent).items()}


def _build_windows(home: HomeHours, history: Floats | None) -> WeeklyWindows:
    if history is None:
        return build_weekly_windows(home)
    return arrange_weeks(home, np.zeros(len(home.start_s), np.int64), 1, history[None])
