"""The monthly peak of a building's meter, and the cost of its nights, weekends and base load."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.bills import compute_demand_charge, compute_excess_cost
from loadlens.models.calendar import HOURS_PER_DAY, Week, get_hour_of_week
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S
from loadlens.models.work_calendar import WorkCalendar

NIGHT_START_HOUR, NIGHT_END_HOUR = 20, 6
WEEKEND_START_HOUR = 5 * HOURS_PER_DAY
RECORDS_PER_HOUR = HOUR_S // QUARTER_S
BASE_LOAD_QUANTILE = 0.25  # of the off hours; below the median, since some have a shift or cooling
MIN_BASE_LOAD_HOURS = 10
OFF_HOURS_PER_YEAR = 365.25 / 7 * (48 + 5 * (HOURS_PER_DAY - NIGHT_START_HOUR + NIGHT_END_HOUR))


class Usage(NamedTuple):
    """The energy of some measured quarter hours, and its cost if they have a price."""

    kwh: float
    cost: float | None


class BaseLoad(NamedTuple):
    """The load that stays on at night and on days off, and its usage in a year of those hours."""

    kw: float
    yearly: Usage


class MonthPeak(NamedTuple):
    """The highest quarter hour of a month, and the month's demand charge."""

    kw: float
    start_s: int
    demand_charge: float


class WeekCosts(NamedTuple):
    """The figures of one week. Off hours are nights, weekends, holidays and closures."""

    total: Usage
    off_hours: Usage
    base_load: BaseLoad | None  # None with fewer than MIN_BASE_LOAD_HOURS
    peak: MonthPeak  # of the month that has most of the week's records


def find_off_hours(local_s: Ints, calendar: WorkCalendar) -> Bools:
    """Return which of the clock times `local_s` are at night, on a weekend or on a day off."""
    week_hours = get_hour_of_week(local_s)
    hours = week_hours % HOURS_PER_DAY
    is_night = (hours >= NIGHT_START_HOUR) | (hours < NIGHT_END_HOUR)
    is_weekend = week_hours >= WEEKEND_START_HOUR
    return is_night | is_weekend | calendar.is_day_off(local_s // DAY_S)


@dataclass(frozen=True)
class MeterCosts:
    """The quarter hours of one meter that have a value, in ascending order."""

    start_s: Ints
    kwh: Floats
    prices: SitePrices
    calendar: WorkCalendar

    def compute_week_costs(self, week: Week) -> WeekCosts | None:
        """Return the figures of `week`, or None if it has no value."""
        rows = np.arange(*np.searchsorted(self.start_s, week))
        if not len(rows):
            return None
        local_s = self.prices.convert_to_local_s(self.start_s[rows])
        off_rows = rows[find_off_hours(local_s, self.calendar)]
        return WeekCosts(
            self._compute_usage(rows, self.kwh[rows]),
            self._compute_usage(off_rows, self.kwh[off_rows]),
            self._compute_base_load(off_rows),
            self._find_month_peak(int(rows[len(rows) // 2])),
        )

    def _compute_usage(self, rows: Ints, kwh: Floats) -> Usage:
        cost = None
        if len(rows):
            start_s = self.start_s[rows]
            cost = compute_excess_cost(self.prices, start_s, QUARTER_S, kwh, 0 * kwh, np.inf)
        return Usage(float(kwh.sum()), cost)

    def _compute_base_load(self, off_rows: Ints) -> BaseLoad | None:
        hour_count = len(off_rows) / RECORDS_PER_HOUR
        if hour_count < MIN_BASE_LOAD_HOURS:
            return None
        base_kwh = max(float(np.quantile(self.kwh[off_rows], BASE_LOAD_QUANTILE)), 0)
        usage = self._compute_usage(off_rows, np.full(len(off_rows), base_kwh))
        factor = OFF_HOURS_PER_YEAR / hour_count
        yearly = Usage(usage.kwh * factor, None if usage.cost is None else usage.cost * factor)
        return BaseLoad(base_kwh * RECORDS_PER_HOUR, yearly)

    def _find_month_peak(self, row: int) -> MonthPeak:
        """Return the peak of the local month that contains the record `row`."""
        nearby = np.arange(
            *np.searchsorted(self.start_s, self.start_s[row] + np.array([-32, 32]) * DAY_S)
        )
        local_s = self.prices.convert_to_local_s(self.start_s[nearby])
        months = local_s.astype("datetime64[s]").astype("datetime64[M]")
        rows = nearby[months == months[row - nearby[0]]]
        start_s, kwh = self.start_s[rows], self.kwh[rows]
        return MonthPeak(
            float(kwh.max()) * RECORDS_PER_HOUR,
            int(start_s[kwh.argmax()]),
            compute_demand_charge(self.prices, start_s, QUARTER_S, kwh),
        )
