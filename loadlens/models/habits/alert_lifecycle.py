"""When a variable enters and leaves an alert: recovery, acceptance and changes of the config."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec

from loadlens.models.alert_episodes import Outcome
from loadlens.models.calendar import get_utc_offset_s
from loadlens.models.habits import fault_figures
from loadlens.models.habits.alert_messages import AlertDescription
from loadlens.models.habits.alert_registry import AlertRegistry, OpenAlert
from loadlens.models.habits.changes import LEARNER_ALERT_KINDS, AlertPoint
from loadlens.models.habits.fault_figures import FaultFigures
from loadlens.models.habits.meter_monitor import MeterFault, MeterMonitor, MeterState
from loadlens.models.habits.range_baseline import KWH_PER_RECORD
from loadlens.models.habits.surge_alerts import SurgeAlert
from loadlens.models.habits.variable_state import (
    MIN_LASTING_S,
    NEVER_S,
    ClosedAnomaly,
    VariableState,
)
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, WEEK_S

MAX_POSTPONEMENT_S = 90 * DAY_S  # of an automatic acceptance
MIN_STABLE_S = 4 * DAY_S  # between the last growth of a fault and its automatic acceptance
# An anomaly that keeps returning at the same time of day is a schedule.
ACCEPTED_OCCURRENCE_COUNT, RECURRENCE_RADIUS_S = 5, 3 * HOUR_S
MIN_HOURLY_FIGURES_S = 3 * HOUR_S  # before it, the unclosed hour is much of the excess


class DetectorState(msgspec.Struct):
    """The persistent state of the anomaly detection. The encoded field names are stored keys."""

    variables: dict[str, VariableState] = msgspec.field(default_factory=dict, name="tracks")
    alerts: dict[str, OpenAlert] = {}  # by subject
    meters: dict[str, MeterState] = {}

    def select_alerts(
        self, now_s: int, variable: str | None, points: Iterable[AlertPoint]
    ) -> list[tuple[AlertPoint, AlertPoint | None]]:
        """Return the opening and any closing point of each alert that `accept` applies to.

        These are the open alerts, or that of `variable`. If there are none, it is the last closed
        alert of `variable`, or by default of the week before `now_s`, that has not been accepted.
        `points` are the building's alert points in time order.
        """
        open_points: dict[str, AlertPoint] = {}
        closed: dict[str, tuple[AlertPoint, AlertPoint]] = {}  # by variable
        for point in points:
            if point.kind not in LEARNER_ALERT_KINDS:
                continue
            if point.active:
                open_points[point.subject] = point
            else:
                opening = open_points.pop(point.subject, point)  # retention may have deleted it
                closed |= dict.fromkeys(point.evidence["variables"], (opening, point))
        states = {n: state for n, state in self.variables.items() if variable in (None, n)}
        subjects = {state.subject for state in states.values()}
        if selected := [(point, None) for name, point in open_points.items() if name in subjects]:
            return [*selected]
        from_s = NEVER_S if variable else now_s - WEEK_S
        ends_s = {name: states[name].last_anomaly_s[1] for name in states if name in closed}
        last = max(ends_s, key=ends_s.__getitem__, default=None)
        return [closed[last]] if last and ends_s[last] > from_s else []


class AlertLifecycle:
    """Moves the variables of `state` into and out of alerts, and keeps their `monitors` in step.

    `has_changed` is set whenever the values that are excluded from the expected ranges change.
    """

    def __init__(
        self,
        state: DetectorState,
        monitors: Mapping[str, MeterMonitor],
        zone: ZoneInfo,
        accept_after_days: int,
    ) -> None:
        self._state, self._states, self._monitors = state, state.variables, monitors
        self._zone, self._accept_after_days = zone, accept_after_days
        self.registry = AlertRegistry(state.alerts, state.variables, zone, self._measure_variable)
        self.has_changed = False
        self._prices: SitePrices | None = None

    def set_prices(self, prices: SitePrices | None) -> None:
        """Use `prices` for the costs of the alerts from now on."""
        self._prices = prices if prices and prices.has_tariff else None
        self.registry.currency = prices.currency if prices else ""

    def reconcile_config(self, units: Mapping[str, str], now_s: int) -> None:
        """Make the states match the monitored variables `units`, closing alerts at `now_s`."""
        states = self._states
        for name, state in list(states.items()):
            if units.get(name) != state.unit:
                if state.subject is not None:
                    self.end_anomaly(name, now_s, Outcome.UNWATCHED)
                del states[name]
                if name in units:  # its history is in another unit
                    states[name] = VariableState(units[name], baseline_from_s=now_s)
                    if monitor := self._monitors.get(name):
                        monitor.accept_fault((now_s, now_s), self._get_day(now_s))
        for name in self._state.meters.keys() - self._monitors.keys():
            del self._state.meters[name]
        for name, unit in units.items():
            state = states.setdefault(name, VariableState(unit))
            if state.subject and name in self._monitors and not self._state.meters[name].fault:
                self._begin_fault(name, state.run_start_s, True)  # opened by an earlier release

    def rewind_state(self, until_s: int) -> None:
        """Mark the records from `until_s` on as unevaluated, and close the alerts they opened."""
        for name, state in self._states.items():
            if state.subject is not None and state.run_start_s >= until_s:
                closed_s = max(state.evaluated_s + QUARTER_S, until_s)
                self.end_anomaly(name, closed_s, Outcome.WITHDRAWN)
            state.evaluated_s = min(state.evaluated_s, until_s - QUARTER_S)
            state.closed_anomalies = [a for a in state.closed_anomalies if a.from_s < until_s]
        for monitor in self._monitors.values():
            monitor.rewind_state(until_s)

    def begin_anomaly(self, name: str, description: AlertDescription, now_s: int) -> None:
        """Put the current run of `name` into an alert, or describe it anew if it is in one."""
        state, is_rule_based = self._states[name], description.kind in ("habit", "stuck")
        self.has_changed = True
        if state.subject is None:
            state.begin_anomaly(is_stuck=description.kind == "stuck")
        if name in self._monitors:
            self._begin_fault(name, state.run_start_s if is_rule_based else now_s, is_rule_based)
        if state.subject is None:
            self.registry.add_variable(name, description, now_s)
        else:
            self.registry.redescribe_variable(name, description)

    def reclassify_as_stuck(self, name: str, description: AlertDescription, now_s: int) -> None:
        """Move the variable `name` from another variable's alert to a `stuck` alert."""
        self.registry.detach_member(name)
        self._end_surge(name, now_s, Outcome.WITHDRAWN)
        self.begin_anomaly(name, description, now_s)

    def evaluate_surge(self, name: str, now_s: int) -> None:
        """Open or close the alert of the meter `name`'s surge, if it has one."""
        meter = self._monitors[name].state
        if meter.surge and not meter.surge.opening:
            self._build_surge_alert(name).open_alert(now_s)
        elif meter.surge and meter.surge.has_ended:
            self._end_surge(name, now_s, Outcome.RECOVERED)

    def drain_points(self) -> tuple[list[AlertPoint], list[AlertPoint]]:
        """Return and clear the opening and closing points, and the points that replace others."""
        for name, monitor in self._monitors.items():
            if monitor.state.surge:
                self._build_surge_alert(name).update_alert()
        return self.registry.drain_points()

    def has_recovered(self, name: str, is_within_ranges: bool) -> bool:
        """Return whether `name` has recovered, given the verdict of its expected ranges."""
        fault = self._get_fault(name)
        if fault is None:
            return is_within_ranges
        # Ranges are frozen during an alert, so they are out of date after a long one.
        is_lasting = (fault.until_s or NEVER_S) - fault.since_s >= MIN_LASTING_S
        is_within_ranges |= is_lasting and self._states[name].in_range_count > 0
        return fault.has_ended and (is_within_ranges or not fault.is_rule_based)

    def end_anomaly(self, name: str, now_s: int, outcome: Outcome) -> None:
        """Remove `name` from its alert. If it is the subject, the alert closes at `now_s`.

        Other variables that still deviate then get an alert of their own.
        """
        registry, subject = self.registry, self._states[name].subject
        assert subject is not None
        if subject != name:
            registry.remove_member(name)
            self._end_surge(name, now_s, outcome)
            self._exclude_anomaly(name)
            return
        until_s, remaining = self._get_end_s(name), {}
        for member in registry.get_members(subject):
            is_later = self._get_end_s(member) > until_s + HOUR_S or self._states[member].is_stuck
            if member != name and (is_later or outcome != Outcome.RECOVERED):
                remaining[member] = registry.detach_member(member)
        if outcome == Outcome.RECOVERED:
            self._close_recovered_alert(subject, now_s)
        else:
            self._close_alert(subject, now_s, outcome)
        for member, description in remaining.items():
            registry.add_variable(member, description, now_s)

    def accept_alert(self, opening: AlertPoint, closing: AlertPoint | None, now_s: int) -> None:
        """Accept one result of `DetectorState.select_alerts` at `now_s`."""
        if closing is None:
            names = self._close_alert(opening.subject, now_s, Outcome.ACCEPTED)
        else:
            self.registry.accept_closed_alert(closing, now_s)
            names = [
                name
                for name in closing.evidence["variables"]
                if (state := self._states.get(name))
                and not state.subject
                and NEVER_S < state.last_anomaly_s[0] < closing.time_s
            ]
        self._accept_anomalies(names)

    def accept_persistent_alerts(self, now_s: int) -> None:
        """Accept the alerts whose change has been stable for `accept_after_days` at `now_s`."""
        duration_s = self._accept_after_days * DAY_S
        for subject, alert in list(self._state.alerts.items()):
            if now_s - alert.since_s < duration_s:
                continue
            fault = self._get_fault(subject)
            if fault and fault.until_s and now_s - alert.since_s < duration_s + MAX_POSTPONEMENT_S:
                evaluated_s = min(now_s, self._monitors[subject].state.evaluated_s + HOUR_S)
                is_growing = evaluated_s - fault.grew_s < MIN_STABLE_S
                if is_growing or evaluated_s - fault.accept_from_s < duration_s:
                    continue
            reason = f"the change has lasted {self._accept_after_days} days"
            self._accept_anomalies(
                self._close_alert(subject, now_s, Outcome.ACCEPTED_AUTOMATICALLY, reason)
            )

    def _get_fault(self, name: str) -> MeterFault | None:
        monitor = self._monitors.get(name)
        return monitor.state.fault if monitor and not self._states[name].is_stuck else None

    def _get_prices(self, name: str) -> SitePrices | None:
        return self._prices if fault_figures.has_electricity_price(name) else None

    def _build_surge_alert(self, name: str) -> SurgeAlert:
        surge = self._state.meters[name].surge
        assert surge
        return SurgeAlert(name, surge, self.registry, self._zone, self._get_prices(name))

    def _end_surge(self, name: str, now_s: int, outcome: Outcome, reason: str = "") -> None:
        if (meter := self._state.meters.get(name)) and meter.surge:
            self._build_surge_alert(name).close_alert(now_s, outcome, reason)
            meter.surge = None

    def _get_day(self, time_s: int) -> int:
        return (time_s + get_utc_offset_s(time_s, self._zone)) // DAY_S

    def _get_end_s(self, name: str) -> int:
        """Return the end of the last deviating value of `name`."""
        fault = self._get_fault(name)
        return (
            fault.until_s if fault and fault.until_s else self._states[name].run_end_s + QUARTER_S
        )

    def _begin_fault(self, name: str, accept_from_s: int, is_rule_based: bool) -> None:
        state = self._states[name]
        self._monitors[name].begin_fault(
            MeterFault(
                state.run_start_s,
                0 if state.is_stuck else state.side,
                accept_from_s,
                state.is_recurring,
                is_rule_based,
            )
        )

    def _close_recovered_alert(self, subject: str, now_s: int) -> None:
        """Close the alert, and accept it if it has kept recurring for `accept_after_days`."""
        earlier = self._find_recurrences(subject, self._states[subject].closed_anomalies)
        start_s = self._states[subject].run_start_s
        day_count = round((start_s - earlier[0].from_s) / DAY_S) if earlier else 0
        if len(earlier) + 1 < ACCEPTED_OCCURRENCE_COUNT or day_count < self._accept_after_days:
            self._close_alert(subject, now_s, Outcome.RECOVERED)
            return
        recurrences = {
            name: self._find_recurrences(name, self._states[name].closed_anomalies)
            for name in self.registry.get_members(subject)
        }
        is_peak = self._state.alerts[subject].kind == "peak"
        reason = f"it has occurred {len(earlier) + 1} times in {day_count} days"
        for name in self._close_alert(subject, now_s, Outcome.ACCEPTED_AUTOMATICALLY, reason):
            state = self._states[name]
            last = [a for a in state.closed_anomalies if a.from_s == state.run_start_s]
            accepted = recurrences[name] + last
            state.closed_anomalies = [a for a in state.closed_anomalies if a not in accepted]
            state.last_anomaly_s = (NEVER_S, NEVER_S)
            state.accepted_recurrences += accepted[-1:]
            # Only a peak needs them in the expected load, where they could pass for a ramp.
            for from_s, until_s, _ in accepted if is_peak and name in self._monitors else ():
                self._monitors[name].accept_fault((from_s, until_s))

    def _find_recurrences(
        self, name: str, anomalies: Iterable[ClosedAnomaly]
    ) -> list[ClosedAnomaly]:
        """Return those of `anomalies` with the side, time and day type of the open one."""
        state = self._states[name]
        start = datetime.fromtimestamp(state.run_start_s, self._zone)
        return [
            anomaly
            for anomaly in anomalies
            if anomaly.side == state.anomaly_side != 0
            and (state.run_start_s - anomaly.from_s + RECURRENCE_RADIUS_S) % DAY_S
            <= 2 * RECURRENCE_RADIUS_S
            and (datetime.fromtimestamp(anomaly.from_s, self._zone).weekday() < 5)
            == (start.weekday() < 5)
        ]

    def _close_alert(
        self, subject: str, now_s: int, outcome: Outcome, reason: str = ""
    ) -> list[str]:
        """Close the alert on `subject`, and return the variables that were in it."""
        names = self.registry.get_members(subject)
        until_s = min(self._get_end_s(subject), now_s)
        self.registry.close_alert(subject, now_s, until_s, outcome, reason)
        for name in names:
            self._end_surge(name, now_s, outcome, reason)
            self._exclude_anomaly(name)
        return names

    def _exclude_anomaly(self, name: str) -> None:
        state, self.has_changed = self._states[name], True
        fault = self._get_fault(name)
        end_s = self._get_end_s(name)
        if fault is None or fault.is_rule_based:
            end_s = max(end_s, state.run_end_s + QUARTER_S)
        # A deviation within the meter's normal drift stays in its history.
        is_significant = fault is None or fault.until_s is not None
        is_accepted = bool(self._find_recurrences(name, state.accepted_recurrences))
        state.end_anomaly(end_s, is_significant and not is_accepted)
        if monitor := self._monitors.get(name):
            monitor.end_fault([(state.run_start_s, end_s)] if is_significant else [])

    def _accept_anomalies(self, names: Iterable[str]) -> None:
        for name in names:
            state = self._states[name]
            from_s, last_s = state.last_anomaly_s
            state.accept_last_anomaly()
            if monitor := self._monitors.get(name):
                # Only the end of a ramp shows the new level.
                first_day = self._get_day(max(from_s + DAY_S // 2, last_s - WEEK_S))
                monitor.accept_fault((from_s, last_s + QUARTER_S), first_day)

    def _measure_variable(self, name: str) -> FaultFigures | None:
        state = self._states[name]
        # The readings of a stuck meter do not reflect consumption.
        if state.is_stuck or state.unit not in KWH_PER_RECORD:
            return None
        prices = self._get_prices(name)
        fault, run_end_s = self._get_fault(name), state.run_end_s + QUARTER_S
        is_new = state.evaluated_s - state.run_start_s < MIN_HOURLY_FIGURES_S
        if fault and not (fault.is_rule_based and is_new):
            monitor = self._monitors[name]
            if hours := monitor.read_fault_hours(self._get_end_s(name)):
                is_main_meter = name == next(iter(self._monitors))
                return fault_figures.compute_fault_figures(hours, prices, is_main_meter)
        excess_kwh = state.excess * KWH_PER_RECORD[state.unit]
        return fault_figures.estimate_fault_figures(
            excess_kwh, state.run_start_s, run_end_s, prices
        )
