"""The always-on load of a home, separated from heating or cooling that runs day and night.

Both raise the load of a week's quietest hours. Standby raises them all equally, whereas heating
follows the weather and so widens their spread.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from math import sqrt
from statistics import median
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.calendar import HOURS_PER_DAY

HOURS_PER_YEAR = 8766
ALWAYS_ON_MIN_HOURS = 24
FLOOR_QUANTILE = 0.05  # not the minimum, which could be a power outage
SPREAD_QUANTILES = (0.01, 0.2)
MAX_STEADY_SPREAD_KW = 0.1
MIN_HEATING_SPREAD_RATIO = 1.8  # relative to the weeks without heating
MIN_HEATING_KW = 0.15
REFERENCE_WEEK_COUNT = 5
MAX_HISTORY_WEEKS = 52
MIN_SEASONAL_WEEKS = 30  # a history of this length has weeks without heating
MAX_UNSTEADY_FLOOR_KW = 0.4  # without a reference, a higher unsteady floor counts as heating
MIN_RISE_KW, MIN_RISE_FRACTION = 0.04, 0.2
MIN_RISE_HOURS = 2 * HOURS_PER_DAY


class QuietHours(NamedTuple):
    """The level and the spread of the load in the quietest hours of a period, in kW."""

    floor_kw: float
    spread_kw: float


class AlwaysOn(NamedTuple):
    """The floor of a week's load in kW, and the part of it that is not heating or cooling."""

    floor_kw: float
    kw: float | None  # None if heating runs and no earlier week is without it

    @property
    def has_heating(self) -> bool:
        """Whether heating or cooling raised the floor."""
        return self.kw != self.floor_kw


class AlwaysOnRise(NamedTuple):
    """An increase of the always-on load by `kw`, which added `kwh` to the week."""

    kw: float
    kwh: float

    @property
    def yearly_kwh(self) -> float:
        """The energy of the increase over a year."""
        return self.kw * HOURS_PER_YEAR


def measure_quiet_hours(load_kwh: Floats) -> QuietHours | None:
    """Summarise the hourly `load_kwh` (NaN: unknown), or return None if too few are known."""
    sorted_kwh = np.sort(load_kwh[load_kwh >= 0])
    if len(sorted_kwh) < ALWAYS_ON_MIN_HOURS:
        return None
    floor_kw, low_kw, high_kw = (
        float(sorted_kwh[int(quantile * len(sorted_kwh))])
        for quantile in (FLOOR_QUANTILE, *SPREAD_QUANTILES)
    )
    return QuietHours(floor_kw, high_kw - low_kw if low_kw else high_kw - floor_kw)


def estimate_always_on(week: QuietHours, earlier_weeks: Iterable[QuietHours]) -> AlwaysOn:
    """Return the always-on load of `week`. `earlier_weeks` is newest first, and read on demand."""
    floor_kw, spread_kw = week
    if spread_kw <= MAX_STEADY_SPREAD_KW or floor_kw < MIN_HEATING_KW:
        return AlwaysOn(floor_kw, floor_kw)
    history, reference = [], []
    for other in islice(earlier_weeks, MAX_HISTORY_WEEKS):
        history.append(other)
        if other.spread_kw <= MAX_STEADY_SPREAD_KW:
            reference.append(other)
            if len(reference) == REFERENCE_WEEK_COUNT:
                break
    if not reference and len(history) >= MIN_SEASONAL_WEEKS:
        reference = sorted(history, key=lambda other: other.spread_kw)[:REFERENCE_WEEK_COUNT]
    if not reference:
        return AlwaysOn(floor_kw, None if floor_kw > MAX_UNSTEADY_FLOOR_KW else floor_kw)
    reference_kw, reference_spread_kw = map(median, zip(*reference, strict=True))
    has_heating = (
        floor_kw > reference_kw + MIN_HEATING_KW
        and spread_kw > MIN_HEATING_SPREAD_RATIO * reference_spread_kw
    )
    return AlwaysOn(floor_kw, reference_kw if has_heating else floor_kw)


def find_always_on_rise(
    load_kwh: Floats, earlier_weeks: Sequence[QuietHours]
) -> AlwaysOnRise | None:
    """Return a rise above `earlier_weeks` that lasts to the end of the hourly `load_kwh`."""
    if not earlier_weeks:
        return None
    earlier_kw, earlier_spread_kw = map(median, zip(*earlier_weeks, strict=True))
    max_spread_kw = max(MAX_STEADY_SPREAD_KW, MIN_HEATING_SPREAD_RATIO * earlier_spread_kw)
    load_kwh = load_kwh[load_kwh >= 0]
    rises = []
    for hour_count in range(len(load_kwh), MIN_RISE_HOURS - 1, -HOURS_PER_DAY // 2):
        if quiet := measure_quiet_hours(load_kwh[-hour_count:]):
            kw = quiet.floor_kw - earlier_kw
            is_large = kw >= max(MIN_RISE_KW, MIN_RISE_FRACTION * earlier_kw)
            # A heating floor is uneven; a short period must also exceed the usual variation.
            is_flat = quiet.spread_kw <= max_spread_kw
            is_significant = hour_count == len(load_kwh) or kw > earlier_spread_kw
            if is_large and is_flat and is_significant:
                rises.append((kw * sqrt(hour_count), AlwaysOnRise(kw, kw * hour_count)))
    return max(rises)[1] if rises else None
