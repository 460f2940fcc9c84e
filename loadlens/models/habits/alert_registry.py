"""The open alerts of a building: grouping variables, and the points that open, update and close."""

from collections.abc import Callable, Iterable
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from loadlens.models.alert_episodes import Outcome
from loadlens.models.habits import alert_messages
from loadlens.models.habits.alert_messages import AlertDescription
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.habits.fault_figures import FaultFigures
from loadlens.models.habits.surges import Surge
from loadlens.models.habits.variable_state import VariableState
from loadlens.models.readings import DAY_S, HOUR_S

GROUPING_WINDOW_S = 2 * HOUR_S  # anomalies that start within this interval share one alert
LASTING_GROUPING_WINDOW_S = DAY_S  # the start of a step, ramp or drop is less certain
LASTING_KINDS = ("step", "ramp", "drop")


class OpenAlert(msgspec.Struct):
    """An alert that has not closed yet. The field names are stored keys."""

    kind: str
    since_s: int
    evidence: dict[str, Any]
    excess_kwh: dict[str, float | None] = {}  # by variable, for those already removed from it
    # These are absent from the states of earlier releases, until `restore_opening_points`.
    descriptions: dict[str, AlertDescription] = {}  # by variable
    opening: AlertPoint | None = None
    update: AlertPoint | None = None  # the point that has replaced `opening`


class AlertRegistry:
    """Maintains `alerts`, by subject, and the `subject` of each of `states`.

    `measure_variable` returns the figures of a variable in an alert, or None if it is no meter.
    """

    def __init__(
        self,
        alerts: dict[str, OpenAlert],
        states: dict[str, VariableState],
        zone: ZoneInfo,
        measure_variable: Callable[[str], FaultFigures | None],
    ) -> None:
        self._alerts, self._states, self._zone = alerts, states, zone
        self._measure_variable = measure_variable
        self.currency = ""
        self._points: list[AlertPoint] = []
        self._updates: list[AlertPoint] = []

    def restore_opening_points(self, points: Iterable[AlertPoint]) -> None:
        """Complete the alerts of an earlier release's state from the store's open `points`."""
        for point in points:
            alert = self._alerts.get(point.subject)
            if alert and alert.kind == point.kind and not alert.opening:
                summary = alert_messages.extract_summary(point.message)
                description = AlertDescription(alert.kind, summary, alert.evidence)
                alert.opening, alert.descriptions[point.subject] = point, description

    def get_members(self, subject: str) -> list[str]:
        """Return the variables that are in the alert on `subject`."""
        return [name for name, state in self._states.items() if state.subject == subject]

    def add_variable(self, name: str, description: AlertDescription, now_s: int) -> None:
        """Add `name` to an alert that started at about the same time, or open one at `now_s`."""
        state, kind = self._states[name], description.kind
        for subject, alert in self._alerts.items():
            is_lasting = kind in LASTING_KINDS or alert.kind in LASTING_KINDS
            window_s = LASTING_GROUPING_WINDOW_S if is_lasting else GROUPING_WINDOW_S
            # A stuck sensor needs its own repair, whatever else happens at the time.
            is_compatible = (kind == "stuck") == (alert.kind == "stuck")
            if is_compatible and abs(alert.since_s - state.run_start_s) <= window_s:
                state.subject, alert.descriptions[name] = subject, description
                return
        state.subject = name
        alert = OpenAlert(kind, state.run_start_s, {}, descriptions={name: description})
        self._alerts[name], alert.evidence = alert, description.evidence
        alert.opening = self._build_open_point(name, now_s)
        self._points.append(alert.opening)

    def redescribe_variable(self, name: str, description: AlertDescription) -> None:
        """Replace the description of `name`, whose fault began earlier than was first assumed."""
        subject = self._states[name].subject
        assert subject is not None
        alert = self._alerts[subject]
        alert.descriptions[name] = description
        if subject == name:
            alert.since_s, alert.evidence = self._states[name].run_start_s, description.evidence

    def remove_member(self, name: str) -> None:
        """Remove `name` from an alert of which it is not the subject, and keep its excess."""
        state = self._states[name]
        assert state.subject not in (None, name)
        alert, figures = self._alerts[state.subject], self._measure_variable(name)
        previous_kwh = alert.excess_kwh.get(name) or 0.0
        alert.excess_kwh[name] = figures and previous_kwh + figures.excess_kwh
        state.subject = None

    def detach_member(self, name: str) -> AlertDescription:
        """Remove `name` from an alert as if it had never joined, and return its description."""
        state = self._states[name]
        assert state.subject not in (None, name)
        description = self._alerts[state.subject].descriptions.pop(name, None)
        state.subject = None
        return description or alert_messages.describe_variable(name, state, self._zone)

    def close_alert(
        self, subject: str, now_s: int, until_s: int, outcome: Outcome, reason: str
    ) -> None:
        """Close the alert on `subject` at `now_s`. Its deviation lasted until `until_s`.

        `reason` explains an automatic acceptance.
        """
        alert = self._alerts[subject]
        evidence, excess_kwh = self._build_evidence(subject)
        evidence |= {"until_s": until_s, "outcome": outcome.value}
        evidence["acceptable"] = outcome == Outcome.RECOVERED
        message = alert_messages.describe_closure(
            subject, outcome, reason, alert.since_s, excess_kwh, self._zone
        )
        self.add_closing(alert, AlertPoint(now_s, alert.kind, subject, message, False, evidence))
        for name in self.get_members(subject):
            self._states[name].subject = None
        del self._alerts[subject]

    def accept_closed_alert(self, closing: AlertPoint, now_s: int) -> None:
        """Revise the `closing` point of an alert that was accepted later, at `now_s`."""
        evidence = closing.evidence | {"outcome": Outcome.ACCEPTED.value, "accepted_s": now_s}
        message = alert_messages.describe_late_acceptance(closing, now_s, self._zone)
        evidence["acceptable"] = False
        self._updates.append(closing._replace(message=message, evidence=evidence))

    def add_point(self, opening: AlertPoint) -> None:
        """Report the `opening` of an alert that has no variable of its own."""
        self._points.append(opening)

    def update_opening(self, alert: OpenAlert | Surge, point: AlertPoint) -> None:
        """Replace the opening point of `alert` by `point`, unless they differ only in time."""
        assert alert.opening
        point = point._replace(time_s=alert.opening.time_s)
        if point != (alert.update or alert.opening):
            alert.update = point
            self._updates.append(point)

    def add_closing(self, alert: OpenAlert | Surge, point: AlertPoint) -> None:
        """Report the closing `point` of `alert`, and restore its original opening point."""
        if alert.opening:
            point = point._replace(time_s=max(point.time_s, alert.opening.time_s + 1))
            # The last update depends on the batch boundaries, and the stored points must not.
            if alert.update:
                self._updates.append(alert.opening)
        self._points.append(point)

    def drain_points(self) -> tuple[list[AlertPoint], list[AlertPoint]]:
        """Return and clear the opening and closing points, and the points that replace others."""
        for subject, alert in self._alerts.items():
            if alert.opening:
                self.update_opening(alert, self._build_open_point(subject, alert.opening.time_s))
        points, updates, self._points, self._updates = self._points, self._updates, [], []
        return points, updates

    def _build_open_point(self, subject: str, time_s: int) -> AlertPoint:
        alert, (evidence, _) = self._alerts[subject], self._build_evidence(subject)
        summary = alert.descriptions[subject].summary
        message = alert_messages.describe_open_alert(summary, evidence.get("excess_kwh"))
        return AlertPoint(time_s, alert.kind, subject, message, True, evidence)

    def _build_evidence(self, subject: str) -> tuple[dict[str, Any], dict[str, float | None]]:
        """Return the current evidence of an alert, and the excess kWh of each of its variables."""
        alert = self._alerts[subject]
        figures = {name: self._measure_variable(name) for name in self.get_members(subject)}
        excess_kwh = alert.excess_kwh | {
            name: value and (alert.excess_kwh.get(name) or 0.0) + value.excess_kwh
            for name, value in figures.items()
        }
        # Submeters repeat a part of the main meter's excess, so the figures are not summed.
        main_figures = figures.get(subject) or max(
            filter(None, figures.values()), key=lambda value: abs(value.excess_kwh), default=None
        )
        evidence = alert.evidence | {"since_s": alert.since_s, "excess_kwh": None}
        evidence |= {"variables": sorted(excess_kwh), "acceptable": True}
        if main_figures:
            values = main_figures._asdict().items()
            evidence |= {key: round(value, 3) for key, value in values if value is not None}
            if main_figures.cost is not None:
                evidence["currency"] = self.currency
        return evidence, excess_kwh
