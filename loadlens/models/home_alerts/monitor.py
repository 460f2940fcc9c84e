"""Runs a home's detectors hour by hour, and converts their faults to alert points."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from loadlens.models.alert_episodes import AlertEpisode, Outcome
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK, get_utc_offset_s
from loadlens.models.channels import MAINS
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.home_alerts import statistics
from loadlens.models.home_alerts.always_on_rise import AlwaysOnDetector
from loadlens.models.home_alerts.away_use import AwayDetector
from loadlens.models.home_alerts.detector import Detector, MonitoredHome
from loadlens.models.home_alerts.faults import Fault, FaultKind, HomeAlert
from loadlens.models.home_alerts.fridge_cycles import FridgeCycleDetector
from loadlens.models.home_alerts.fridge_submeter import FridgeSubmeterDetector
from loadlens.models.home_alerts.left_on import (
    LeftOnMainsDetector,
    LeftOnSubmeterDetector,
    can_be_left_on,
)
from loadlens.models.home_alerts.messages import describe_closing, describe_fault
from loadlens.models.readings import HOUR_S
from loadlens.models.submeters import infer_category


class HomeMonitor:
    """Opens, updates and closes the alerts of `home`, except those of `disabled_kinds`."""

    def __init__(self, home: MonitoredHome, disabled_kinds: Collection[str] = ()) -> None:
        self._home, self._disabled_kinds = home, disabled_kinds
        self._detectors = [
            detector
            for detector in _create_detectors(home)
            if any(kind not in disabled_kinds for kind in detector.kinds)
        ]

    def check_hours(self, from_s: int, until_s: int) -> list[AlertPoint]:
        """Evaluate the end of each hour in [from_s, until_s), and return the points to write."""
        points = list(self._close_unwatched_alerts(until_s))
        updates: dict[int, tuple[HomeAlert, int]] = {}  # only the last one is visible
        for now_s in range(from_s + HOUR_S, until_s + 1, HOUR_S):
            local_s = now_s + get_utc_offset_s(now_s, self._home.zone)
            hour = local_s // HOUR_S % HOURS_PER_DAY
            for index, detector in enumerate(self._detectors):
                if hour not in detector.check_hours:
                    continue
                alerts = detector.list_alerts(2**62) if self._home.alerts else []
                if alerts and now_s <= (alerts[-1].closed_s or alerts[-1].opened_s):
                    continue
                if not alerts or alerts[-1].closed_s:
                    points += self._open_alert(detector, now_s)
                elif closing_points := self._close_ended_alert(detector, alerts[-1], now_s):
                    points += closing_points
                    updates.pop(index, None)
                else:
                    updates[index] = alerts[-1], now_s
        return points + [
            self._build_open_point(self._detectors[index], alert.fault, now_s)
            for index, (alert, now_s) in updates.items()
        ]

    def withdraw_amended_alerts(self, amended_from_s: int, now_s: int) -> list[AlertPoint]:
        """Close at `now_s` the open alerts whose readings, since `amended_from_s`, were wrong."""
        return [
            _close_alert(alert, Outcome.WITHDRAWN, now_s, {"excess_kwh": None, "cost": None})
            for detector in self._detectors
            for alert in detector.list_alerts(2**62)
            if alert.closed_s is None and amended_from_s < alert.opened_s
            if detector.find_fault(alert.opened_s) is None
        ]

    def _close_unwatched_alerts(self, now_s: int) -> Iterator[AlertPoint]:
        for alert in self._home.alerts:
            kind, subject = alert.fault.kind, alert.fault.subject
            if alert.closed_s is None and (
                kind in self._disabled_kinds
                or not any(kind in d.kinds and subject == d.subject for d in self._detectors)
            ):
                yield _close_alert(alert, Outcome.UNWATCHED, now_s, {})

    def _open_alert(self, detector: Detector, now_s: int) -> list[AlertPoint]:
        fault = detector.find_fault(now_s)
        if fault is None or fault.kind in self._disabled_kinds:
            return []
        self._home.alerts.append(HomeAlert(fault, now_s))
        return [self._build_open_point(detector, fault, now_s)]

    def _close_ended_alert(
        self, detector: Detector, alert: HomeAlert, now_s: int
    ) -> list[AlertPoint]:
        """Return the last update and the closing point of `alert`, or [] if it stays open."""
        fault, outcome = alert.fault, Outcome.RECOVERED
        if (end_s := detector.find_end_s(fault, now_s)) is None:
            is_known = not np.isnan(detector.read_last_kwh(1, now_s)[0])
            if now_s - alert.opened_s < detector.max_open_s or not is_known:
                return []
            end_s, outcome = now_s, Outcome.ACCEPTED_AUTOMATICALLY
        end_s = max(end_s, fault.since_s + HOUR_S)
        update = self._build_open_point(detector, fault, end_s)._replace(time_s=now_s)
        return [update, _close_alert(alert, outcome, now_s, update.evidence, end_s)]

    def _build_open_point(self, detector: Detector, fault: Fault, now_s: int) -> AlertPoint:
        title, message, advice = describe_fault(fault, now_s)
        evidence = {
            "since_s": fault.since_s,
            "title": title,
            "advice": advice,
            "acceptable": fault.kind not in (FaultKind.AWAY, FaultKind.LEFT_ON),
            "fault": msgspec.to_builtins(fault),
        }
        if fault.kind != FaultKind.FRIDGE_STOPPED:  # its lower use is not a saving
            evidence |= self._compute_costs(detector, fault, now_s)
        return AlertPoint(now_s, fault.kind.value, fault.subject, message, True, evidence)

    def _compute_costs(
        self, detector: Detector, fault: Fault, until_s: int
    ) -> dict[str, float | None]:
        read_prices = self._home.readings.read_prices
        excess_kwh = detector.compute_excess_kwh(fault, until_s)
        prices = read_prices(fault.since_s, until_s)
        mean_price = statistics.compute_mean(prices)
        figures = {
            "excess_kwh": float(np.nansum(excess_kwh)),
            "cost": float(np.nan_to_num(excess_kwh) @ np.nan_to_num(prices, nan=mean_price)),
        }
        if fault.kind != FaultKind.AWAY:
            weekly_kwh = fault.excess_kw * HOURS_PER_WEEK
            week_prices = read_prices(until_s - HOURS_PER_WEEK * HOUR_S, until_s)
            figures["kwh_per_week"] = weekly_kwh
            figures["cost_per_week"] = weekly_kwh * statistics.compute_mean(week_prices)
        return {key: None if np.isnan(value) else round(value, 3) for key, value in figures.items()}


def convert_to_home_alerts(episodes: Iterable[AlertEpisode]) -> list[HomeAlert]:
    """Return those of a home's stored `episodes` that are home alerts, in order of opening."""
    return [
        HomeAlert(
            msgspec.convert(episode.evidence["fault"], Fault),
            episode.opened_s,
            episode.closed_s,
            episode.outcome,
            episode.review.is_false,
        )
        for episode in sorted(episodes, key=lambda episode: episode.opened_s)
        if "fault" in episode.evidence
    ]


def build_accepted_point(episode: AlertEpisode, now_s: int) -> AlertPoint:
    """Return the point that closes the open home alert `episode` as normal at `now_s`."""
    return _close_alert(convert_to_home_alerts([episode])[0], Outcome.ACCEPTED, now_s, {})


def _create_detectors(home: MonitoredHome) -> list[Detector]:
    """Return the detectors of `home`. Later ones skip a fault that an earlier one explains."""
    detectors: list[Detector] = [
        FridgeSubmeterDetector(home, name)
        for name in home.submeters
        if infer_category(name) == "refrigeration"
    ] or [FridgeCycleDetector(home, MAINS)]
    return [
        *detectors,
        *(LeftOnSubmeterDetector(home, name) for name in home.submeters if can_be_left_on(name)),
        AwayDetector(home, MAINS),
        LeftOnMainsDetector(home, MAINS),
        AlwaysOnDetector(home, MAINS),
    ]


def _close_alert(
    alert: HomeAlert,
    outcome: Outcome,
    now_s: int,
    evidence: dict[str, Any],
    end_s: int | None = None,
) -> AlertPoint:
    """Mark `alert` as closed at `now_s`, and return its closing point."""
    fault, alert.closed_s, alert.outcome = alert.fault, now_s, outcome
    message = describe_closing(fault, outcome, end_s or now_s)
    evidence = evidence | {"outcome": outcome.value, "acceptable": False}
    return AlertPoint(now_s, fault.kind.value, fault.subject, message, False, evidence)
