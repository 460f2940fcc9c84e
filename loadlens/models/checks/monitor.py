"""Alerts from a building's checks, computed incrementally as its records close."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, isnan
from typing import Any

import msgspec
import numpy as np

from loadlens.arrays import Floats
from loadlens.models.alert_episodes import Outcome
from loadlens.models.buildings import Records
from loadlens.models.checks.check import Check
from loadlens.models.checks.findings import format_criterion, format_totals
from loadlens.models.checks.runs import Run, Totals, iter_runs
from loadlens.models.checks.signals import Range, Signals
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S
from loadlens.models.work_calendar import WorkCalendar

RECOVERY_S = 2 * HOUR_S  # of passing time, in which the check applies
# A fault that returns within the first interval must then be absent for the second.
RECURRENCE_WINDOW_S, RECURRING_RECOVERY_S = 4 * DAY_S, 4 * DAY_S


class OpenFault(msgspec.Struct):
    """The fault of an open alert. The field names are stored keys."""

    opened_s: int
    since_s: int
    until_s: int  # the end of the last failure
    totals: Totals
    is_recurring: bool
    passed_s: int = 0  # the passing time since `until_s`


class CheckState(msgspec.Struct):
    """The progress of one check. The field names are stored keys."""

    evaluated_until_s: int = 0
    failing_run: Run | None = None  # the latest run, if it failed
    fault: OpenFault | None = None
    last_fault_s: int = -RECURRENCE_WINDOW_S  # the end of the previous alert's fault


class MonitorState(msgspec.Struct):
    """The state of each check by kind and subject, and the range of each input variable."""

    checks: dict[str, dict[str, CheckState]] = {}
    ranges: dict[str, Range] = {}


class CheckMonitor:
    """Opens, updates and closes the alerts of `checks`. It updates `state` in place."""

    def __init__(
        self, checks: Sequence[Check], calendar: WorkCalendar, state: MonitorState
    ) -> None:
        self._checks, self._calendar, self._state = checks, calendar, state

    def remove_obsolete_checks(self, now_s: int) -> list[AlertPoint]:
        """Forget the checks that are no longer configured, and close their alerts at `now_s`."""
        current, points = {(check.kind, check.subject) for check in self._checks}, []
        for kind, states in self._state.checks.items():
            for subject in [subject for subject in states if (kind, subject) not in current]:
                if fault := states.pop(subject).fault:
                    time_s, message = (
                        max(now_s, fault.opened_s),
                        "The check is no longer configured",
                    )
                    evidence = {"outcome": Outcome.UNWATCHED.value}
                    points.append(AlertPoint(time_s, kind, subject, message, False, evidence))
        return points

    def evaluate_records(
        self,
        records: Records,
        closed_until_s: int,
        prices: SitePrices | None = None,
        starts_s: Mapping[str, Floats] | None = None,
    ) -> list[AlertPoint]:
        """Evaluate the quarter-hour `records` that are new to each check, and return the points.

        A point that does not change the state of its alert is an update. `closed_until_s` is the
        site's time. `starts_s` is that of `Signals`.
        """
        signals = Signals(records, self._calendar, dict(self._state.ranges), starts_s or {})
        points: list[AlertPoint] = []
        for check in self._checks:
            states = self._state.checks.setdefault(check.kind, {})
            state = states.setdefault(check.subject, CheckState())
            # The site's time moves back after a clock error.
            from_s = min(state.evaluated_until_s, closed_until_s)
            state.evaluated_until_s, has_failed = from_s, False
            for run in iter_runs(check, signals, prices, from_s):
                points += _apply_run(check, state, run)
                state.evaluated_until_s, has_failed = run.until_s, has_failed or run.fails
            if state.fault and has_failed:
                points.append(_build_open_point(check, state.fault))
        for name in records.columns if len(records) else ():
            lows, highs = signals.compute_ranges(name)
            if not np.isnan(lows[-1]):
                self._state.ranges[name] = float(lows[-1]), float(highs[-1])
        return points


def _apply_run(check: Check, state: CheckState, run: Run) -> Iterator[AlertPoint]:
    """Advance `state` by `run`, and yield the points of an alert that opens or closes."""
    previous, state.failing_run, fault = state.failing_run, None, state.fault
    if run.fails:
        counted_totals = run.totals
        if previous and previous.until_s == run.from_s:
            run = Run(previous.from_s, run.until_s, True, previous.totals + run.totals)
        state.failing_run = run
        if run.totals.duration_s < check.duration_s:
            return
        if fault:
            is_continued = fault.until_s > run.from_s
            fault.totals += counted_totals if is_continued else run.totals
            fault.until_s, fault.passed_s = run.until_s, 0
            return
        # Points are dated by the start of the record that decides them.
        opened_s = run.from_s + _round_up_to_record(check.duration_s) - QUARTER_S
        is_recurring = run.from_s - state.last_fault_s < RECURRENCE_WINDOW_S
        state.fault = OpenFault(opened_s, run.from_s, run.until_s, run.totals, is_recurring)
        yield _build_open_point(check, state.fault)
    elif fault:
        recovered_s = run.from_s + RECOVERY_S - fault.passed_s
        recovered_s = max(recovered_s, fault.until_s + RECURRING_RECOVERY_S * fault.is_recurring)
        fault.passed_s += run.totals.duration_s
        if recovered_s <= run.until_s:
            state.fault, state.last_fault_s = None, fault.until_s
            yield _build_open_point(check, fault)
            yield _build_closing_point(check, fault, max(recovered_s - QUARTER_S, run.from_s))


def _round_up_to_record(duration_s: int) -> int:
    return ceil(duration_s / QUARTER_S) * QUARTER_S


def _build_open_point(check: Check, fault: OpenFault) -> AlertPoint:
    message = (
        f"{check.title}: {format_totals(check, fault.totals)}. "
        f"It is a fault if {format_criterion(check)}"
    )
    evidence = _build_evidence(check, fault)
    return AlertPoint(fault.opened_s, check.kind, check.subject, message, True, evidence)


def _build_closing_point(check: Check, fault: OpenFault, time_s: int) -> AlertPoint:
    message = f"The check passes again. {check.title}: {format_totals(check, fault.totals)}"
    evidence = _build_evidence(check, fault)
    evidence |= {"until_s": fault.until_s, "outcome": Outcome.RECOVERED.value}
    return AlertPoint(time_s, check.kind, check.subject, message, False, evidence)


def _build_evidence(check: Check, fault: OpenFault) -> dict[str, Any]:
    """Return an alert's evidence. The weekly rates assume that each day's fault recurs daily."""
    totals, week_factor = fault.totals, 7 / ceil((fault.until_s - fault.since_s) / DAY_S)
    figures = {
        "seen": totals.seen_sum / totals.duration_s,
        "expected": totals.expected_sum / totals.duration_s,
        "excess_kwh": totals.kwh,
        "kwh_per_week": totals.kwh * week_factor,
        "cost": totals.cost,
        "cost_per_week": totals.cost * week_factor,
    }
    return {
        "since_s": fault.since_s,
        "title": check.title,
        "advice": check.advice,
        "variables": [check.variables[0]],
        "unit": check.unit,
        **{key: round(value, 3) for key, value in figures.items() if not isnan(value)},
    }
