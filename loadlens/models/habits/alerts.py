"""Anomaly detection: records against their expected ranges, hours against their expected load."""

from collections.abc import Mapping, Sequence
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.alert_episodes import Outcome
from loadlens.models.baseline.load import GENERATION_NAME
from loadlens.models.calendar import get_utc_offset_s
from loadlens.models.habits import alert_messages
from loadlens.models.habits.alert_lifecycle import AlertLifecycle, DetectorState
from loadlens.models.habits.alert_messages import RecordContext
from loadlens.models.habits.changes import BaselineHour, RecordChange
from loadlens.models.habits.history import SLOTS_PER_DAY, RecordArchive, SortedHistory
from loadlens.models.habits.hourly_history import HourlyHistory
from loadlens.models.habits.meter_monitor import MeterMonitor, MeterState
from loadlens.models.habits.range_baseline import BASELINE_DAYS, RangeBaseline, VariableSchema
from loadlens.models.habits.settings import HabitSettings
from loadlens.models.habits.state_array import StateArray
from loadlens.models.habits.variable_state import (
    NEVER_S,
    REPEAT_LIMIT_FACTOR,
    VariableState,
    compute_normal_repeat_count,
)
from loadlens.models.readings import HOUR_S, QUARTER_S
from loadlens.solvers.conditional_ranges import TYPICAL


class AnomalyDetector:
    """Evaluates records one local day at a time, and reports anomalies to its `lifecycle`.

    `units` maps each variable to its unit, in column order. `state` is updated in place.
    `text_by_code` maps the numeric codes in text columns to their strings.
    """

    def __init__(
        self,
        settings: HabitSettings,
        zone: ZoneInfo,
        units: Mapping[str, str],
        state: DetectorState,
        text_by_code: Mapping[float, str],
    ) -> None:
        self._zone, self._state, self._text_by_code = zone, state, text_by_code
        self._schema, self._calendar = VariableSchema(units), settings.calendar
        self.monitored_units = {
            name: unit for name, unit in units.items() if name not in settings.unwatched
        }
        self._hours = hours = HourlyHistory(units, zone)
        self._monitors = {
            name: MeterMonitor(
                name, hours, self._calendar, state.meters.setdefault(name, MeterState())
            )
            for name in hours.meters
        }
        self.lifecycle = AlertLifecycle(state, self._monitors, zone, settings.accept_after_days)
        # Meters are evaluated first, so that the main meter becomes the subject of a grouped alert.
        self._indices = {name: index for index, name in enumerate(units)}
        self._evaluation_order = [
            self._indices[name]
            for name in dict.fromkeys((*hours.meters, *units))
            if name in self.monitored_units
        ]

    def begin_update(self, changes: Sequence[RecordChange], archive: RecordArchive) -> None:
        """Register `changes`, which `archive` includes, before they are evaluated."""
        self._hours.begin_update(np.array([c.start_s for c in changes], np.int64), archive)
        for monitor in self._monitors.values():
            monitor.begin_update(changes)

    def end_update(self, now_s: int) -> list[BaselineHour]:
        """Release the archive at the site time `now_s`, and return the hours to store."""
        self._hours.end_update(now_s)
        return [hour for monitor in self._monitors.values() for hour in monitor.end_update()]

    def mask_excluded_values(self, history: Floats, day: int) -> Floats:
        """Return a copy of `history` with NaN in anomalies and before accepted changes.

        `history` has the shape (variables, quarter hours) and ends where the local `day` starts.
        """
        history = history.copy()
        first_slot = day * SLOTS_PER_DAY - history.shape[1]

        def to_column(time_s: int) -> int:
            return max((time_s + get_utc_offset_s(time_s, self._zone)) // QUARTER_S - first_slot, 0)

        for variable, name in enumerate(self._schema.names):
            if state := self._state.variables.get(name):
                if state.baseline_from_s != NEVER_S:
                    history[variable, : to_column(state.baseline_from_s)] = np.nan
                if state.subject is not None:
                    history[variable, to_column(state.run_start_s) :] = np.nan
                for from_s, until_s, _ in state.closed_anomalies:
                    history[variable, to_column(from_s) : to_column(until_s)] = np.nan
        return history

    def evaluate_day(
        self, day: int, history: SortedHistory, start_s: Ints, slots: Ints, values: Floats
    ) -> None:
        """Evaluate records of the local `day` against the BASELINE_DAYS of `history` before it.

        `values` has the shape (records, variables). `start_s` and `slots` give each record's Unix
        time and quarter hour of the day. A value is skipped unless it is newer than the last
        evaluated value of its variable.
        """
        days = np.arange(day - BASELINE_DAYS, day + 1)
        weekend_mask = ~np.is_busday(days.astype("datetime64[D]")) | self._calendar.is_day_off(days)
        while len(start_s):
            masked = history._replace(values=self.mask_excluded_values(history.values, day))
            baseline = RangeBaseline(self._schema, masked, weekend_mask)
            row_count = self._evaluate_until_exclusions_change(
                baseline, day, start_s, slots, values
            )
            start_s, slots, values = start_s[row_count:], slots[row_count:], values[row_count:]

    def _evaluate_until_exclusions_change(
        self, baseline: RangeBaseline, day: int, start_s: Ints, slots: Ints, values: Floats
    ) -> int:
        """Return the number of records evaluated."""
        names, states, lifecycle = self._schema.names, self._state.variables, self.lifecycle
        conditions = values.copy()
        conditions[:, [self._indices[name] for name, s in states.items() if s.subject]] = np.nan
        limits = baseline.compute_limits(slots, conditions)
        state_array = StateArray({j: states[names[j]] for j in self._evaluation_order}, len(names))
        ends_hour = (start_s + QUARTER_S - self._hours.phase_s) % HOUR_S == 0
        stop_rows = np.flatnonzero(ends_hour).tolist()[::-1] if self._monitors else []
        lifecycle.has_changed, row = False, -1
        while row + 1 < len(start_s) and not lifecycle.has_changed:
            end_row = stop_rows[-1] + 1 if stop_rows else len(start_s)
            row = state_array.scan_rows(row + 1, start_s[:end_row], values, limits.low, limits.high)
            context, now_s = (
                RecordContext(baseline, limits, row, slots.item(row)),
                start_s.item(row),
            )
            recovered = [
                names[variable]
                for variable, state, needs_range_check in state_array.iterate_flagged()
                if self._evaluate_value(context, variable, state, needs_range_check)
            ]
            if stop_rows and row == stop_rows[-1]:
                stop_rows.pop()
                recovered += self._evaluate_hour(now_s, day, state_array)
            if recovered or self._state.alerts:
                state_array.flush_states()
                # Members leave first, so that an alert does not split when all recover at once.
                for name in sorted(recovered, key=lambda name: states[name].subject == name):
                    if states[name].subject:
                        lifecycle.end_anomaly(name, now_s, Outcome.RECOVERED)
                lifecycle.accept_persistent_alerts(now_s)
        state_array.flush_states()
        return row + 1

    def _evaluate_hour(self, last_record_s: int, day: int, state_array: StateArray) -> list[str]:
        """Evaluate the hour that ends with a record. Return the meters that recovered."""
        recovered, hour_s = [], last_record_s + QUARTER_S - HOUR_S
        for name, monitor in self._monitors.items():
            deviation, state = monitor.evaluate_hour(hour_s, day), self._state.variables.get(name)
            if state is None or state.is_stuck:
                continue
            self.lifecycle.evaluate_surge(name, last_record_s)
            # More generation is no fault.
            if deviation and not (deviation.side > 0 and GENERATION_NAME.search(name)):
                state_array.flush_states()
                state.restart_run(deviation.since_s, deviation.side)
                description = alert_messages.describe_deviation(name, deviation, self._zone)
                self.lifecycle.begin_anomaly(name, description, last_record_s)
            elif state.subject and self.lifecycle.has_recovered(name, is_within_ranges=False):
                recovered.append(name)
        return recovered

    def _evaluate_value(
        self, context: RecordContext, variable: int, state: VariableState, needs_range_check: bool
    ) -> bool:
        """Evaluate the current value of `state`, and return whether its anomaly has ended."""
        if state.is_stuck:
            if state.repeat_count > 1:
                state.run_end_s = state.evaluated_s
            return state.repeat_count == 1
        name, value, has_recovered = self._schema.names[variable], state.value, False
        if needs_range_check:
            limits = context.limits
            low, high = (
                limits.low.item(context.row, variable),
                limits.high.item(context.row, variable),
            )
            if not low <= value <= high:
                deviation = value - (high if value > high else low)
                self._handle_violation(context, variable, state, deviation)
            elif state.subject is None:
                state.score = max(state.score - 1, 0)
            else:
                is_within_ranges = state.update_recovery(low, high, context.baseline.is_weekend)
                has_recovered = is_within_ranges and self.lifecycle.has_recovered(name, True)
        if state.repeat_count > state.repeat_limit and state.subject != name and not state.is_stuck:
            has_recovered &= not self._check_stuck(context, variable, state, REPEAT_LIMIT_FACTOR)
        return has_recovered

    def _check_stuck(
        self, context: RecordContext, variable: int, state: VariableState, limit_factor: float
    ) -> bool:
        """Open a `stuck` alert if a value repeats over `limit_factor` times as long as normal."""
        history, is_text = context.baseline.history[variable], self._schema.is_text[variable]
        normal_count = np.inf if is_text else compute_normal_repeat_count(history, state.value)
        if state.repeat_count <= limit_factor * normal_count:
            state.repeat_limit = max(state.repeat_limit, REPEAT_LIMIT_FACTOR * normal_count)
            return False
        state.run_start_s, state.run_end_s = state.repeat_start_s, state.evaluated_s
        name, lifecycle = self._schema.names[variable], self.lifecycle
        description = alert_messages.describe_stuck_sensor(name, state, normal_count, self._zone)
        begin = lifecycle.reclassify_as_stuck if state.subject else lifecycle.begin_anomaly
        begin(name, description, state.evaluated_s)
        return True

    def _handle_violation(
        self, context: RecordContext, variable: int, state: VariableState, deviation: float
    ) -> None:
        schema, baseline = self._schema, context.baseline
        side, is_meter = 1 if deviation > 0 else -1, schema.is_meter[variable]
        if schema.is_text[variable]:
            state.record_violation(1, 1.0, 0.0, baseline.is_weekend)
            state.observed_value = state.value
        else:
            excess = state.value - float(context.get_limiting_rule(variable, side)[1][TYPICAL])
            spread = float(baseline.spread[variable])
            relative_deviation = abs(deviation) / spread if spread else 1.0
            state.record_violation(side, relative_deviation, excess, baseline.is_weekend)
        if state.subject or not state.is_anomalous(is_meter):
            return
        # A gauge that has not moved during its violations is stuck, whatever else happens.
        is_frozen = not is_meter and state.repeat_start_s <= state.run_start_s
        if not (is_frozen and self._check_stuck(context, variable, state, 1.0)):
            description = alert_messages.describe_rule_violation(
                context, variable, side, state, self._text_by_code, self._zone
            )
            self.lifecycle.begin_anomaly(schema.names[variable], description, state.evaluated_s)
