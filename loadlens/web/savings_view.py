"""The view model of a building's interventions and their savings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loadlens.models.baseline.load import HourlyLoad
from loadlens.models.baseline.model import MIN_HOUR_COUNT, InsufficientDataError
from loadlens.models.baseline.savings import Savings, estimate_savings
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.interventions import Intervention, group_interventions
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S
from loadlens.models.work_calendar import WorkCalendar, get_day_number
from loadlens.web.savings_text import SavingsText, describe_savings

BASELINE_DAYS = 366
MAX_DAILY_POINTS = 190  # a longer chart has a point per week
MIN_POINT_COVERAGE = 0.5
INSUFFICIENT_DATA_TEXT = (
    f"There is no baseline: it needs {MIN_HOUR_COUNT // HOURS_PER_DAY} days of readings before "
    "this date. Import earlier readings to measure the savings."
)


class InterventionResult(NamedTuple):
    """The savings of `interventions`, which are too close together to be told apart."""

    interventions: list[Intervention]
    text: SavingsText
    chart: dict[str, Any] | None  # None without a baseline


@dataclass(frozen=True)
class SavingsView:
    """The hourly `load` of the variable `meter`, with the outdoor variable `temperature`."""

    load: HourlyLoad
    meter: str
    temperature: str | None
    calendar: WorkCalendar
    prices: SitePrices

    def build_results(self, interventions: Sequence[Intervention]) -> list[InterventionResult]:
        """Return the savings of each group of `interventions`, newest first.

        A baseline starts no earlier than the previous group, and savings count until the next.
        """
        return list(self._iter_results(group_interventions(interventions)))[::-1]

    def _iter_results(self, groups: list[list[Intervention]]) -> Iterator[InterventionResult]:
        days = self.load.local_s // DAY_S
        first_days = [get_day_number(group[0].day) for group in groups]
        last_days = [get_day_number(group[-1].day) for group in groups]
        for index, group in enumerate(groups):
            from_day = max([first_days[index] - BASELINE_DAYS, *last_days[:index]])
            rows = (days >= from_day) & (days < min(first_days[index + 1 :], default=np.inf))
            load = self.load.select_rows(rows)
            is_baseline, is_reported = (
                days[rows] < first_days[index],
                days[rows] >= last_days[index],
            )
            try:
                savings = estimate_savings(
                    load, is_baseline, is_reported, self.calendar, self.prices
                )
            except InsufficientDataError:
                yield InterventionResult(
                    group, SavingsText(INSUFFICIENT_DATA_TEXT, [], [], []), None
                )
                continue
            text = describe_savings(savings, self.meter, self.temperature)
            yield InterventionResult(group, text, _build_chart(savings, last_days[index]))


def _build_chart(savings: Savings, intervention_day: int) -> dict[str, Any]:
    """Return the actual and expected kWh a day, and the cumulative savings, by day or week."""
    is_measured = np.isfinite(savings.load.kwh)
    days = savings.load.local_s[is_measured] // DAY_S
    actual_kwh = savings.load.kwh[is_measured]
    expected_kwh = savings.prediction.expected_kwh[is_measured]
    step_days = 1 if np.ptp(days) < MAX_DAILY_POINTS else 7
    steps = (days - intervention_day) // step_days
    first_step = int(steps.min())
    steps -= first_step
    counts = np.bincount(steps)
    has_value = counts >= MIN_POINT_COVERAGE * HOURS_PER_DAY * step_days
    day_counts = np.where(has_value, counts / HOURS_PER_DAY, np.nan)
    avoided_kwh = (expected_kwh - actual_kwh) * savings.is_reported[is_measured]
    cumulative_kwh = np.bincount(steps, avoided_kwh).cumsum()
    cumulative_kwh[:-first_step] = np.nan
    return {
        "kind": "savings",
        "firstLocalS": (intervention_day + first_step * step_days) * DAY_S,
        "stepDays": step_days,
        "interventionStep": -first_step,
        "actual": (np.bincount(steps, actual_kwh) / day_counts).round(2).tolist(),
        "expected": (np.bincount(steps, expected_kwh) / day_counts).round(2).tolist(),
        "cumulative": cumulative_kwh.round(2).tolist(),
    }
