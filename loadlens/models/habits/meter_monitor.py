"""Hourly evaluation of one meter against its expected load."""

from collections.abc import Sequence
from contextlib import suppress
from math import nan
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from loadlens.arrays import Floats, Ints
from loadlens.models.baseline.model import InsufficientDataError
from loadlens.models.habits import change_points
from loadlens.models.habits.changes import BaselineHour, RecordChange
from loadlens.models.habits.expected_load import FIT_DAYS, FitInputs, MeterModel, ResidualTable
from loadlens.models.habits.hourly_history import RECORDS_PER_HOUR, HourlyHistory
from loadlens.models.habits.residual_reference import (
    ResidualReference,
    compute_daily_levels,
    estimate_reference,
    select_days,
)
from loadlens.models.habits.surges import Surge, find_surge, update_surge
from loadlens.models.habits.variable_state import NEVER_S, Span, merge_spans
from loadlens.models.readings import DAY_S, HOUR_S, WEEK_S
from loadlens.models.work_calendar import WorkCalendar

# A model is refitted when its age exceeds this fraction of its history, within these limits.
REFIT_FRACTION, MIN_REFIT_DAYS, MAX_REFIT_DAYS = 0.4, 7, 35
PEAK_MARGIN, PEAK_Z_SCORE = 0.15, 5.0
MIN_COMPLETE_DAY_HOURS = 18
MAX_EXCLUDED_SPANS = 100

type DeviationKind = Literal["peak", "step", "ramp", "drop", "surge"]


class Deviation(NamedTuple):
    """A significant difference from the expected load, above (`side` 1) or below (-1) it."""

    kind: DeviationKind
    since_s: int
    side: int
    peak_kw: float = nan
    previous_peak_kw: float = nan


class MeterFault(Struct):
    """A meter's part in an open alert."""

    since_s: int
    side: int  # 0 for a stuck meter
    accept_from_s: int  # the start of `accept_after_days`
    is_recurring: bool
    is_rule_based: bool  # whether a violated range opened it, rather than the residuals
    until_s: int | None = None  # the last deviating hour's end; None if the residuals show none
    has_ended: bool = True
    grew_s: int = NEVER_S  # when it was last found to be still growing


class MeterState(Struct):
    """The persistent state of a `MeterMonitor`. The field names are stored keys."""

    evaluated_s: int = NEVER_S  # the start of the last evaluated hour
    first_s: int | None = None  # likewise of the first
    checked_day: int | None = None
    fit: FitInputs | None = None
    # The reference is estimated from the local days [reference_first_day, reference_end_day).
    reference_first_day: int = 0
    reference_end_day: int = 0
    excluded_spans_s: list[Span] = []  # closed faults and interpolated readings
    fault: MeterFault | None = None
    surge: Surge | None = None  # only during `fault`


class FaultHours(NamedTuple):
    """The hours from a month before a fault until now. The excess is NaN outside the fault."""

    start_s: Ints
    peak_kw: Floats
    excess_kwh: Floats
    peak_excess_kw: Floats


class MeterMonitor:
    """Compares each hour of `meter` with its expected load, and updates `state` in place.

    The expected load is the baseline model plus the reference's offsets. Both are frozen at the
    start of a fault. Results for an hour depend only on the records up to its end.
    """

    def __init__(
        self, meter: str, history: HourlyHistory, calendar: WorkCalendar, state: MeterState
    ) -> None:
        self.meter, self.state, self._history, self._calendar = meter, state, history, calendar
        self._model: MeterModel | None = None
        self._table: ResidualTable | None = None
        self._reference: ResidualReference | None = None
        self._baseline_hours: list[BaselineHour] = []

    def begin_update(self, changes: Sequence[RecordChange]) -> None:
        """Exclude the interpolated values of `changes`, and amend the hours already evaluated."""
        state, meter, floor_to_hour = self.state, self.meter, self._history.floor_to_hour
        estimated_s = [floor_to_hour(c.start_s) for c in changes if meter in c.estimated]
        spans_s = [(hour_s, hour_s + HOUR_S) for hour_s in estimated_s]
        state.excluded_spans_s, self._table = merge_spans(state.excluded_spans_s + spans_s), None
        value_counts: dict[int, int] = {}  # the added values of each changed hour
        for start_s, before, after, _ in changes:
            if start_s >= state.evaluated_s + HOUR_S:
                break
            if (old_value := (before or {}).get(meter)) != after.get(meter):
                hour_s = floor_to_hour(start_s)
                value_counts[hour_s] = value_counts.get(hour_s, 0) + (old_value is None)
                self._reference = None
        for hour_s, added_count in value_counts.items():
            table = self._get_table() if added_count == RECORDS_PER_HOUR else None
            if table and hour_s >= table.first_s:
                row = table.get_row(hour_s)
                self._add_baseline_hours(table, self._get_reference(table), row, row + 1)
            elif hour_s >= (state.first_s or 0):
                kwh = self._history.read_hours(meter, hour_s, hour_s + HOUR_S)[0].kwh.item()
                self._baseline_hours.append(BaselineHour(hour_s, meter, kwh, nan, nan, nan))

    def end_update(self) -> list[BaselineHour]:
        """Return and clear the hours that were evaluated, revised or amended."""
        hours, self._baseline_hours, self._table = self._baseline_hours, [], None
        if self._model and not self._model.reserve_memory():
            self._model = None
        return hours

    def evaluate_hour(self, hour_s: int, day: int) -> Deviation | None:
        """Evaluate the hour that starts at `hour_s` on the local `day`, if it is new.

        During a fault, the result is a lasting change that began over a day before it, if any.
        """
        state, deviation = self.state, None
        if hour_s <= state.evaluated_s or not self._history.has_reading(self.meter, hour_s):
            return None
        state.evaluated_s, state.first_s = hour_s, state.first_s or hour_s
        is_new_day = day != state.checked_day
        if is_new_day and not state.fault:
            self._refresh_model(hour_s)
            state.reference_end_day, self._reference = day, None
        elif is_new_day and state.fault and not state.fit:  # an earlier release opened the alert
            self._fit_model(self._history.floor_to_hour(state.fault.since_s))
            state.reference_end_day = day - (hour_s - state.fault.since_s) // DAY_S - 1
        elapsed_day_count, state.checked_day = day - (state.checked_day or day), day
        if not (table := self._get_table()):
            return None
        reference, row = self._get_reference(table), table.get_row(hour_s)
        self._add_baseline_hours(table, reference, row, row + 1)
        if not reference.is_reliable:
            return None
        if is_new_day:
            deviation = self._find_lasting_change(table, reference, day)
        if fault := state.fault:
            if is_new_day:
                self._update_acceptance(fault, table, reference, day, elapsed_day_count)
            self._update_extent(fault, table, reference)
            if fault.side and not state.surge:
                state.surge = find_surge(table, reference, table.get_row(fault.since_s), row)
            if state.surge:
                update_surge(state.surge, table, reference, row)
            is_earlier = deviation and deviation.since_s < fault.since_s - DAY_S
            return deviation if deviation and is_earlier and deviation.side == fault.side else None
        return deviation or self._find_peak(table, reference, row)

    def begin_fault(self, fault: MeterFault) -> None:
        """Freeze the expected load at the start of `fault`, and revise the hours since then."""
        state, since_s = self.state, fault.since_s
        state.fault = fault
        if state.fit and state.fit.until_s > since_s + DAY_S:
            self._fit_model(self._history.floor_to_hour(since_s))
        if not (table := self._get_table()):
            return
        first_row, end_row = table.get_row(since_s), table.get_row(state.evaluated_s) + 1
        if first_row < end_row and table.days.item(first_row) < state.reference_end_day:
            state.reference_end_day, self._reference = table.days.item(first_row), None
            self._add_baseline_hours(table, self._get_reference(table), first_row, end_row)
        if (reference := self._get_reference(table)).is_reliable:
            self._update_extent(fault, table, reference)

    def end_fault(self, spans_s: Sequence[Span]) -> None:
        """End the fault, and exclude `spans_s` from the expected load."""
        state = self.state
        state.fault, state.excluded_spans_s = None, merge_spans([*state.excluded_spans_s, *spans_s])
        self._reference = None
        if self._table:
            self._table.exclude_spans(state.excluded_spans_s)

    def accept_fault(self, span_s: Span, first_day: int = 0) -> None:
        """Include the ended fault `span_s` again, and omit days before `first_day` from now on."""
        state = self.state
        state.excluded_spans_s = [
            part_s
            for from_s, until_s in state.excluded_spans_s
            for part_s in ((from_s, min(until_s, span_s[0])), (max(from_s, span_s[1]), until_s))
            if part_s[0] < part_s[1]
        ]
        state.reference_first_day = max(state.reference_first_day, first_day)
        state.reference_end_day = state.checked_day or 0
        self._table = self._reference = None

    def rewind_state(self, until_s: int) -> None:
        """Mark the hours that end after `until_s` as unevaluated."""
        state = self.state
        state.evaluated_s = min(state.evaluated_s, self._history.floor_to_hour(until_s) - HOUR_S)
        state.checked_day = self._table = self._reference = None
        state.reference_first_day = min(state.reference_first_day, until_s // DAY_S)
        if state.fit and state.fit.until_s > until_s:
            state.fit = self._model = None

    def read_fault_hours(self, until_s: int) -> FaultHours | None:
        """Return the excess of the fault up to `until_s`, or None if no hour of it is known."""
        fault, table = self.state.fault, self._get_table()
        if not (fault and table and (reference := self._get_reference(table)).is_reliable):
            return None
        end_row = table.get_row(self.state.evaluated_s) + 1
        rows = slice(table.get_row(fault.since_s - 31 * DAY_S), end_row)
        start_s = table.start_s[rows]
        offsets = _compute_prediction(table, reference, rows)[0] - table.prediction[0, rows]
        excess_kwh = table.residuals[rows] - offsets
        excess_kwh[(start_s + HOUR_S <= fault.since_s) | (start_s >= until_s)] = nan
        if np.isnan(excess_kwh).all():
            return None
        # A part of the difference between an hour's peak and its mean is normal.
        peak_kw, is_before = table.peak_kw[rows], start_s < fault.since_s
        margins_kw = np.nan_to_num(peak_kw - table.kwh[rows])
        normal_margin_kw = np.quantile(margins_kw[is_before], 0.9) if is_before.any() else np.inf
        peak_excess_kw = excess_kwh + np.maximum(margins_kw - normal_margin_kw, 0)
        return FaultHours(start_s, peak_kw, excess_kwh, peak_excess_kw)

    def _refresh_model(self, now_s: int) -> None:
        state = self.state
        if state.fit:
            interval_s = REFIT_FRACTION * (state.fit.until_s - (state.first_s or 0))
            interval_s = min(max(interval_s, MIN_REFIT_DAYS * DAY_S), MAX_REFIT_DAYS * DAY_S)
            if now_s - state.fit.until_s < interval_s - 2 * HOUR_S:
                return
            if now_s - state.fit.until_s > FIT_DAYS * DAY_S:
                state.fit = self._model = self._table = None
        past_s = [s for s in state.excluded_spans_s if now_s - FIT_DAYS * DAY_S < s[1] <= now_s]
        past_s.sort(key=lambda span_s: (span_s[1] > now_s - 8 * WEEK_S, span_s[1] - span_s[0]))
        later_s = [span_s for span_s in state.excluded_spans_s if span_s[1] > now_s]
        state.excluded_spans_s = sorted(past_s[-MAX_EXCLUDED_SPANS:] + later_s)
        self._fit_model(now_s)

    def _fit_model(self, until_s: int) -> None:
        """Replace the model by one of the hours before `until_s`, if there are enough."""
        spans_s = [(a, min(b, until_s)) for a, b in self.state.excluded_spans_s if a < until_s]
        inputs = FitInputs(until_s, spans_s)
        with suppress(InsufficientDataError):
            self._model = MeterModel(self._history, self.meter, self._calendar, inputs)
            self.state.fit, self._table, self._reference = inputs, None, None

    def _get_table(self) -> ResidualTable | None:
        """Return the residuals up to at least the last evaluated hour; None without a model."""
        state = self.state
        if self._table and self._table.until_s > state.evaluated_s:
            return self._table
        if state.fit and not self._model:
            try:
                self._model = MeterModel(self._history, self.meter, self._calendar, state.fit)
            except InsufficientDataError:  # its records were withdrawn
                state.fit = None
        if self._model:
            until_s = max(state.evaluated_s, self._model.from_s) + MAX_REFIT_DAYS * DAY_S
            self._table = self._model.compute_residuals(until_s, state.excluded_spans_s)
        return self._table

    def _get_reference(self, table: ResidualTable) -> ResidualReference:
        if not self._reference:
            days = self.state.reference_first_day, self.state.reference_end_day
            self._reference = estimate_reference(table, *days)
        return self._reference

    def _add_baseline_hours(
        self, table: ResidualTable, reference: ResidualReference, first_row: int, end_row: int
    ) -> None:
        rows = slice(first_row, end_row)
        predictions = _compute_prediction(table, reference, rows).round(6).T.tolist()
        for row, prediction in enumerate(predictions, first_row):
            hour_s, kwh = table.start_s.item(row), table.kwh.item(row)
            self._baseline_hours.append(BaselineHour(hour_s, self.meter, kwh, *prediction))

    def _compute_levels(
        self, table: ResidualTable, reference: ResidualReference, first_day: int, end_day: int
    ) -> tuple[Ints, Floats]:
        """Return the local days that have enough hours, and their mean residuals."""
        rows = select_days(table, first_day, end_day)
        is_day_off = table.is_day_off[rows]
        offsets = reference.offsets.reshape(2, -1)[is_day_off.astype(int)]
        deviations = table.residuals_by_day[rows] - offsets
        levels = compute_daily_levels(deviations, reference.weights, is_day_off)
        indices = np.flatnonzero(~np.isnan(levels))
        return table.first_day + rows.start + indices, levels[indices]

    def _find_lasting_change(
        self, table: ResidualTable, reference: ResidualReference, day: int
    ) -> Deviation | None:
        days, levels = self._compute_levels(table, reference, self.state.reference_first_day, day)
        known_day_count = None
        if fault := self.state.fault:
            known_day_count = int(np.sum(days >= table.get_day(fault.since_s)))
        change = change_points.find_level_change(levels, reference, known_day_count)
        if change is None:
            return None
        side, first_day = 1 if change.size > 0 else -1, int(days[-change.day_count])
        first_row = table.get_day_row(first_day)
        rows = slice(max(first_row, table.get_day_row(day - 7)), table.get_day_row(day))
        assert self._model
        if abs(change.size) * self._model.maturity**2 < _compute_margin_kwh(table, reference, rows):
            return None
        if not change.is_ramp:
            before = np.median(levels[: -change.day_count][-change_points.DAYS_BEFORE :])
            # One night's load raises the levels of two days.
            excess = side * (table.residuals[rows] - reference.offsets[table.slots[rows]] - before)
            if change.day_count < 4 and np.nanmedian(excess) < abs(change.size) / 3:
                return None
            rows = slice(table.get_day_row(first_day - 1), table.get_day_row(first_day + 1))
            slots = table.slots[rows]
            excess = side * (table.residuals[rows] - reference.offsets[slots] - before)
            weights = reference.weights[slots]
            first_row = rows.start + change_points.find_step_start(
                excess, weights, abs(change.size)
            )
        kind: DeviationKind = "drop" if side < 0 else "ramp" if change.is_ramp else "step"
        return Deviation(kind, table.start_s.item(first_row), side)

    def _find_peak(
        self, table: ResidualTable, reference: ResidualReference, row: int
    ) -> Deviation | None:
        peak_kw, slot = table.normal_peak_kw.item(row), table.slots.item(row)
        excess_kw = peak_kw - table.prediction.item(0, row) - reference.offsets.item(slot)
        noise_kw = max(reference.hour_noise.item(slot), reference.mean_kwh / 20)
        if not excess_kw > PEAK_Z_SCORE * noise_kw:
            return None
        assert self._model
        # The preceding hours may be the start of the same peak.
        earlier_kw = table.normal_peak_kw[: max(row - 1, 0)]
        previous_kw = float(np.fmax.reduce(earlier_kw, initial=self._model.earlier_peak_kw))
        # The maximum of a few weeks is exceeded by the first colder or hotter day.
        if peak_kw <= max((1 + PEAK_MARGIN / self._model.maturity) * previous_kw, 0):
            return None
        since_row = row - int(table.normal_peak_kw[row - 1] > previous_kw)
        return Deviation("peak", table.start_s.item(since_row), 1, peak_kw, previous_kw)

    def _update_extent(
        self, fault: MeterFault, table: ResidualTable, reference: ResidualReference
    ) -> None:
        rows = table.find_measured_rows(fault.since_s, table.get_row(self.state.evaluated_s) + 1)
        slots = table.slots[rows]
        excess = fault.side * (table.residuals[rows] - reference.offsets[slots])
        margin_kwh = _compute_margin_kwh(table, reference, rows) if fault.is_rule_based else None
        extent = change_points.find_fault_extent(
            excess, slots, reference, margin_kwh, fault.is_recurring
        )
        fault.has_ended, fault.until_s = bool(extent.has_ended), None
        if extent.hour_count:
            fault.until_s = table.start_s.item(rows[extent.hour_count - 1]) + HOUR_S

    def _update_acceptance(
        self,
        fault: MeterFault,
        table: ResidualTable,
        reference: ResidualReference,
        day: int,
        elapsed_day_count: int,
    ) -> None:
        """Postpone the automatic acceptance by the days without readings, and during growth."""
        elapsed = table.kwh_by_day[select_days(table, day - elapsed_day_count, day)]
        complete_count = np.sum(np.sum(~np.isnan(elapsed), axis=1) >= MIN_COMPLETE_DAY_HOURS)
        fault.accept_from_s += DAY_S * (elapsed_day_count - int(complete_count))
        first_day = table.get_day(fault.since_s) + 1
        _, levels = self._compute_levels(table, reference, first_day, day)
        if change_points.is_change_growing(fault.side * levels, reference):
            fault.grew_s = self.state.evaluated_s


def _compute_prediction(table: ResidualTable, reference: ResidualReference, rows: slice) -> Floats:
    """Return the (expected, low, high) kWh of `rows`. They are negative only for a net meter."""
    prediction = table.prediction[:, rows]
    min_kwh = np.where(prediction[1] < 0, -np.inf, 0)
    return np.asarray(np.maximum(prediction + reference.offsets[table.slots[rows]], min_kwh))


def _compute_margin_kwh(
    table: ResidualTable, reference: ResidualReference, rows: slice | Ints
) -> float:
    """Return the weighted mean half-width of the model's interval in `rows`, or 0 if it is empty.

    It is large for a load that drifts, and in weather that the model was not fitted to.
    """
    (_, low_kwh, high_kwh), weights = (
        table.prediction[:, rows],
        reference.weights[table.slots[rows]],
    )
    return float((high_kwh - low_kwh) @ weights / weights.sum() / 2) if len(weights) else 0.0
