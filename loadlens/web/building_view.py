"""The view model of a building: weekly charts, heat maps and rules."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import floor, isnan, log10
from typing import Any, NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.alert_episodes import AlertEpisode
from loadlens.models.baseline.load import find_load_variables, get_variable_units
from loadlens.models.building_costs import (
    NIGHT_END_HOUR,
    NIGHT_START_HOUR,
    RECORDS_PER_HOUR,
    MeterCosts,
    WeekCosts,
)
from loadlens.models.buildings import Column, Records
from loadlens.models.calendar import HOURS_PER_WEEK, Week, get_day_boundaries_s, get_hour_of_week
from loadlens.models.habits import wording
from loadlens.models.habits.changes import BaselineHour
from loadlens.models.habits.learner import HabitSnapshot
from loadlens.models.habits.levels import compute_local_times_s
from loadlens.models.habits.scales import Scale
from loadlens.models.prices import SitePrices
from loadlens.models.readings import HOUR_S, QUARTER_S
from loadlens.models.units import KW_PER_UNIT, TO_KILO
from loadlens.models.work_calendar import WorkCalendar
from loadlens.web.formatting import format_count, format_quantity
from loadlens.web.rule_view import RuleView
from loadlens.web.week_calendar import WeekCalendar, build_time_axis

SHADE_COUNT = 9  # classes h0 to h8 in page.css
MAX_STATES = 8  # including OTHER_STATES_LABEL, which groups the least frequent states
OTHER_STATES_LABEL = "(others)"
SIGNIFICANT_DIGITS = 4
VISIBLE_CHART_COUNT = 6  # in addition to those with an alert
MIN_COMPARED_FRACTION = 0.8  # of the measured hours of a week


@dataclass(frozen=True)
class VariableSeries:
    """The values of one variable in all records of the view. NaN is a missing value."""

    name: str
    unit: str
    values: Floats  # one per record; for a categorical variable, the index into `states`
    states: list[str]
    scale: Scale | None  # None until the levels have been learned

    @property
    def is_load(self) -> bool:
        return self.scale.is_energy if self.scale else self.unit in ("kW", "kWh")

    @property
    def is_constant(self) -> bool:
        return bool(self.scale and len(self.scale.labels) == 1)


class VariableChart(NamedTuple):
    """The chart data and text summary of one variable in one week."""

    variable: VariableSeries
    summary: str
    chart: dict[str, Any]
    is_folded: bool


class HeatMap(NamedTuple):
    """One variable aggregated by local hour of the week."""

    variable: VariableSeries
    days: list[list[tuple[str, str]]]  # 7 × 24 pairs of CSS class and tooltip
    legend: list[tuple[str, str]]


class BuildingView:
    """A building's quarter-hour `records` with its learned `habits` and its `alerts`.

    `baselines` are the learner's expected loads, and `days_off` the holidays and closures.
    `variables` lists the loads first, and the constant variables last.
    """

    night_hours = NIGHT_START_HOUR, NIGHT_END_HOUR

    def __init__(
        self,
        records: Records,
        habits: HabitSnapshot,
        alerts: list[AlertEpisode],
        calendar: WeekCalendar,
        baselines: Sequence[BaselineHour],
        prices: SitePrices,
        days_off: WorkCalendar,
    ) -> None:
        assert records.start_s is not None
        self.alerts, self.learning_until_s = alerts, habits.learning_until_s
        self.rule_view = RuleView(habits.levels, habits.rules) if habits.levels else None
        self._records, self._start_s, self._calendar = records, records.start_s, calendar
        self._baselines = {
            (hour.variable, hour.start_s): hour
            for hour in baselines
            if not isnan(hour.expected_kwh)
        }
        self.prices, self._days_off = prices, days_off
        self.main_meter = next(iter(find_load_variables(get_variable_units(records))), None)
        scales = {scale.name: scale for scale in (habits.levels.scales if habits.levels else ())}
        variables = [
            VariableSeries(
                name, records.units.get(name, ""), *_encode_column(column), scales.get(name)
            )
            for name, column in records.columns.items()
        ]
        self.variables = sorted(
            variables,
            key=lambda variable: (
                variable.is_constant,
                not variable.is_load,
                bool(variable.states),
            ),
        )

    @property
    def span_s(self) -> tuple[int, int]:
        """The start of the first record and the end of the last, in Unix seconds."""
        return int(self._start_s[0]), int(self._start_s[-1]) + QUARTER_S

    def compute_week_costs(self, week: Week) -> WeekCosts | None:
        """Return the figures of the main meter in `week`, or None if it has no readings."""
        return self._meter_costs.compute_week_costs(week) if self._meter_costs else None

    def count_missing_records(self, week: Week) -> int:
        """Return the number of quarter hours in `week` that lack a value of the main meter."""
        assert self.main_meter
        values = self._get_week_values(self._records.columns[self.main_meter], week)
        return int(np.isnan(values[slice(*self._get_recorded_steps(week))]).sum())

    def compare_with_baseline(self, week: Week) -> float | None:
        """Return the main meter's relative excess over its expected energy in `week`, if known."""
        assert self.main_meter
        unit = self._records.units[self.main_meter]
        values = self._get_week_values(self._records.columns[self.main_meter], week)
        kwh = values.reshape(-1, RECORDS_PER_HOUR).sum(axis=1) * _get_kwh_per_value(unit)
        expected_kwh = self._get_expected_kwh(self.main_meter, week)[0]
        is_compared = np.isfinite(kwh + expected_kwh)
        total_kwh = expected_kwh[is_compared].sum()
        if total_kwh <= 0 or is_compared.sum() < MIN_COMPARED_FRACTION * np.isfinite(kwh).sum():
            return None
        return float(kwh[is_compared].sum() / total_kwh - 1)

    def build_charts(self, week: Week) -> list[VariableChart]:
        """Return a chart of `week` for each variable, with one step per quarter hour."""
        calendar = self._calendar
        axis = build_time_axis(week, calendar.zone, QUARTER_S)
        rows = slice(*np.searchsorted(self._start_s, week))
        steps = (self._start_s[rows] - week.start_s) // QUARTER_S
        recorded_steps = self._get_recorded_steps(week)
        day_boundaries_s = np.array(get_day_boundaries_s(week, calendar.zone))
        day_steps = np.clip((day_boundaries_s - week.start_s) // QUARTER_S, *recorded_steps)
        alert_spans = defaultdict(list)
        for alert in self.alerts:
            start = _get_step_index(week, alert.since_s)
            until_s = alert.closed_s and (alert.evidence.get("until_s") or alert.closed_s)
            end = _get_step_index(week, until_s or calendar.until_s)
            for name in set(alert.variables) if start < end else ():
                alert_spans[name].append((start, end))
        charts: list[VariableChart] = []
        for variable in self.variables:
            values = self._get_week_values(variable.values, week)
            estimated = self._records.estimated.get(variable.name)
            summary = _format_summary(variable, values[slice(*recorded_steps)], "week")
            chart = {
                "kind": "trace",
                "axis": axis,
                "recordedSteps": recorded_steps,
                "label": variable.name,
                "unit": variable.unit,
                "values": _round_values(values).tolist(),
                "expected": self._build_expected_range(variable, week),
                "estimated": [] if estimated is None else steps[estimated[rows]].tolist(),
                "states": variable.states,
                "edges": variable.scale.edges if variable.scale else (),
                "levels": variable.scale.labels if variable.scale else (),
                "alerts": alert_spans[variable.name],
                "summary": summary,
                "daySummaries": [
                    _format_summary(variable, values[start:end], "day")
                    for start, end in pairwise(day_steps)
                ],
            }
            is_folded = len(charts) >= VISIBLE_CHART_COUNT and not alert_spans[variable.name]
            charts.append(VariableChart(variable, summary, chart, is_folded))
        return charts

    @cached_property
    def _meter_costs(self) -> MeterCosts | None:
        if self.main_meter is None:
            return None
        values = np.asarray(self._records.columns[self.main_meter], np.float64)
        has_value = np.isfinite(values)
        kwh = values[has_value] * _get_kwh_per_value(self._records.units[self.main_meter])
        return MeterCosts(self._start_s[has_value], kwh, self.prices, self._days_off)

    def _get_week_values(self, column: Column, week: Week) -> Floats:
        """Return the value of the numeric `column` in each quarter hour of `week`, or NaN."""
        rows = slice(*np.searchsorted(self._start_s, week))
        values = np.full(week.hour_count * RECORDS_PER_HOUR, np.nan)
        values[(self._start_s[rows] - week.start_s) // QUARTER_S] = column[rows]
        return values

    def _get_recorded_steps(self, week: Week) -> tuple[int, int]:
        """Return the range of the steps of `week` between the first record and the last."""
        first_s = self.span_s[0] if week == self._calendar.weeks[0] else week.start_s
        return _get_step_index(week, first_s), _get_step_index(week, self._calendar.until_s)

    def _get_expected_kwh(self, name: str, week: Week) -> Floats:
        """Return the expected, low and high kWh (3 × hours) of the variable `name`, or NaN."""
        hours = (self._baselines.get((name, start_s)) for start_s in range(*week, HOUR_S))
        missing = np.nan, np.nan, np.nan
        return np.array(
            [(h.expected_kwh, h.low_kwh, h.high_kwh) if h else missing for h in hours]
        ).T

    def _build_expected_range(
        self, variable: VariableSeries, week: Week
    ) -> dict[str, list[float]] | None:
        """Return the bounds for each hour of `week`, in the unit of the variable's records."""
        if variable.unit not in TO_KILO:
            return None
        bounds_kwh = self._get_expected_kwh(variable.name, week)[1:]
        if np.isnan(bounds_kwh).all():
            return None
        bounds = bounds_kwh / RECORDS_PER_HOUR / _get_kwh_per_value(variable.unit)
        low, high = _round_values(bounds.ravel()).reshape(2, -1).tolist()
        return {"low": low, "high": high}

    def build_heat_maps(self) -> list[HeatMap]:
        """Return each variable's mean, or most frequent state, by local hour of the week."""
        week_hours = get_hour_of_week(compute_local_times_s(self._records))
        heat_maps = []
        for variable in self.variables:
            is_valid = ~np.isnan(variable.values)
            if is_valid.any():
                build_cells = _build_state_cells if variable.states else _build_mean_cells
                cells, legend = build_cells(
                    variable, week_hours[is_valid], variable.values[is_valid]
                )
                counts = np.bincount(week_hours[is_valid], minlength=HOURS_PER_WEEK)
                cells = [
                    cell if count else ("gap", "missing")
                    for cell, count in zip(cells, counts, strict=True)
                ]
                days = [cells[hour : hour + 24] for hour in range(0, HOURS_PER_WEEK, 24)]
                heat_maps.append(HeatMap(variable, days, legend))
        return heat_maps


_Cells = list[tuple[str, str]]


def _build_mean_cells(
    variable: VariableSeries, week_hours: Ints, values: Floats
) -> tuple[_Cells, _Cells]:
    counts = np.bincount(week_hours, minlength=HOURS_PER_WEEK)
    means = np.bincount(week_hours, values, HOURS_PER_WEEK) / np.maximum(counts, 1)
    unit = variable.unit
    if unit == "kWh":
        means *= RECORDS_PER_HOUR
    low, high = means[counts > 0].min(), means[counts > 0].max()
    width = 1 if np.isclose(low, high, rtol=1e-9, atol=0) else high - low
    shades = np.clip((means - low) / width * SHADE_COUNT, 0, SHADE_COUNT - 1).astype(np.int64)
    pairs = zip(shades.tolist(), means.tolist(), strict=True)
    cells = [(f"h{shade}", format_quantity(mean, unit)) for shade, mean in pairs]
    legend = [
        ("h0", format_quantity(low, unit)),
        (f"h{SHADE_COUNT - 1}", format_quantity(high, unit)),
    ]
    return cells, legend


def _build_state_cells(
    variable: VariableSeries, week_hours: Ints, values: Floats
) -> tuple[_Cells, _Cells]:
    counts = np.zeros((HOURS_PER_WEEK, len(variable.states)))
    np.add.at(counts, (week_hours, values.astype(np.int64)), 1)
    legend = [(f"s{code}", state) for code, state in enumerate(variable.states)]
    return [legend[code] for code in counts.argmax(axis=1)], legend


def _encode_column(column: Column) -> tuple[Floats, list[str]]:
    """Return `column` as floats, and the state names if it is categorical."""
    if column.dtype != object:
        numbers = np.asarray(column, np.float64)
        return np.where(np.isfinite(numbers), numbers, np.nan), []
    texts = column.tolist()
    counts = Counter(text for text in texts if text is not None)
    states = sorted(text for text, _ in counts.most_common(MAX_STATES - 1))
    codes = {state: code for code, state in enumerate(states)} | {None: np.nan}
    values = np.array([codes.get(text, len(states)) for text in texts], np.float64)
    return values, states + [OTHER_STATES_LABEL] * (len(counts) > len(states))


def _round_values(values: Floats) -> Floats:
    """Round `values` to SIGNIFICANT_DIGITS of their range, which may be far below their mean."""
    value_range = float(np.fmax.reduce(values) - np.fmin.reduce(values))
    if value_range > 1e-12:
        return values.round(SIGNIFICANT_DIGITS - 1 - floor(log10(value_range)))
    return values


def _get_step_index(week: Week, time_s: int) -> int:
    return (min(max(time_s, week.start_s), week.end_s) - week.start_s) // QUARTER_S


def _get_kwh_per_value(unit: str) -> float:
    """Return the energy of a quarter-hour record with a value of 1 in the meter's `unit`."""
    return TO_KILO[unit] / (RECORDS_PER_HOUR if unit in KW_PER_UNIT else 1)


def _format_summary(variable: VariableSeries, values: Floats, period: str) -> str:
    """Summarise the quarter hours `values` of a `period`, "week" or "day". NaN is missing."""
    missing_count = int(np.isnan(values).sum())
    values = values[~np.isnan(values)]
    if not len(values):
        return f"no readings in this {period}"
    missing = f"; {format_count(missing_count, 'quarter hour')} missing" if missing_count else ""
    unit = variable.unit
    if variable.states:
        counts = np.bincount(values.astype(np.int64))
        percentage = wording.format_percent(int(counts.max()), len(values))
        return f"{variable.states[counts.argmax()]} {percentage} of the time{missing}"
    if unit in ("kWh", "kW"):
        kwh = values * _get_kwh_per_value(unit)
        total = f"{format_quantity(kwh.sum(), 'kWh')} {'measured' if missing else 'in all'}"
        return f"{total}, at most {format_quantity(kwh.max() * RECORDS_PER_HOUR, 'kW')}{missing}"
    extremes = f"{format_quantity(values.min())} to {format_quantity(values.max(), unit)}"
    return f"{extremes}, mean {format_quantity(values.mean(), unit)}{missing}"
