"""Alerts for meters that have stopped sending readings, or have never sent one."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from loadlens.config.homes import HomeConfig
from loadlens.config.sites import SiteConfig
from loadlens.config.topics import fill_id_placeholder
from loadlens.metering.meter_status import MeterStatus
from loadlens.models.calendar import format_local_time
from loadlens.models.channels import MAINS, SOLAR
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S
from loadlens.store.sites import Site

SILENT_ALERT_KIND = "silent"
MAX_MISSED_READINGS = 3
RECHECK_DELAY_S = 5.0
GAP_MARGIN = 1.5
MAX_PERIOD_S = 1.1 * DAY_S  # a longer gap is an outage and not a new reporting period
# The timeouts of meters that report on change.
MAX_CONSTANT_LOAD_S, MAX_CONSTANT_VALUE_S = 8 * DAY_S, 35 * DAY_S


class CheckTime(NamedTuple):
    """The time of a timeout check. All fields are in seconds."""

    now_s: float  # on the site's clock
    behind_s: float = 0.0  # how far that clock is behind the present, as after an old backlog
    listening_s: float = inf  # since the daemon's last downtime


class _Deadline(NamedTuple):
    due_s: float  # the timestamp of the alert
    open_s: float  # the site time at which it opens
    since_s: float
    has_reported: bool
    topics: Sequence[str]


def build_closing_alert(alert: AlertPoint, time_s: float, message: str) -> AlertPoint:
    """Return the point that closes `alert` at `time_s` with `message`.

    The latest point determines an alert's state, so the result is at least 1 s after `alert`.
    """
    return alert._replace(time_s=max(int(time_s), alert.time_s + 1), message=message, active=False)


def compute_timeout_s(entry: SiteConfig, channel: str, status: MeterStatus) -> float:
    """Return how long `channel` of `entry` may send no reading, in seconds."""
    meter, is_home = entry.meters[channel], isinstance(entry, HomeConfig)
    timeout_s = max(
        entry.silence_hours * HOUR_S,
        MAX_MISSED_READINGS * max(status.period_s, meter.period or 0),
        # The learned period takes several readings to follow a change.
        GAP_MARGIN * status.last_gap_s * (status.last_gap_s <= MAX_PERIOD_S),
    )
    if is_home and channel == MAINS:
        return timeout_s
    if status.reports_on_change and not (is_home and channel == SOLAR):
        is_running = meter.kind not in ("gauge", "state") and not status.is_idle
        return max(timeout_s, MAX_CONSTANT_LOAD_S if is_running else MAX_CONSTANT_VALUE_S)
    may_report_on_change = status.last_reading_s is None and meter.kind in ("gauge", "state")
    if is_home or status.is_idle or may_report_on_change:
        return max(timeout_s, DAY_S)  # plugs and inverters do not publish while idle
    return timeout_s


class MeterTimeoutMonitor:
    """Opens and closes the timeout alerts of one site. All times are on the site's clock."""

    __slots__ = ("_is_waiting", "_open_alerts", "_overdue_s", "next_check_s")

    def __init__(self, open_alerts: Iterable[AlertPoint]) -> None:
        self._open_alerts = {
            alert.subject: alert for alert in open_alerts if alert.kind == SILENT_ALERT_KIND
        }
        self._overdue_s: dict[str, float] = {}  # last reading time of each channel to recheck
        self._is_waiting = False  # for a first reading, or for the end of an alert
        self.next_check_s = -inf

    def is_check_due(self, time_s: float) -> bool:
        """Return whether `check_timeouts` must be called at `time_s`."""
        return time_s >= self.next_check_s or self._is_waiting

    def check_timeouts(
        self,
        site: Site,
        entry: SiteConfig,
        statuses: Mapping[str, MeterStatus],
        expected_since_s: Mapping[str, float],
        time: CheckTime,
        *,
        has_new_readings: bool,
    ) -> list[AlertPoint]:
        """Return the alerts that open, change or close at `time`, and update `next_check_s`.

        The mappings are keyed by channel. `expected_since_s` has the meters with a topic that has
        not reported yet. If the site `has_new_readings`, an overdue meter is rechecked after
        RECHECK_DELAY_S before its alert opens.
        """
        alerts, overdue_s, now_s = [], self._overdue_s, time.now_s
        # No timeout is shorter, so this check catches a meter whose period has decreased.
        self.next_check_s, self._overdue_s = now_s + entry.silence_hours * HOUR_S, {}
        for channel in entry.meters:
            status, alert = statuses.get(channel, MeterStatus()), self._open_alerts.get(channel)
            # An alert that is open already is not suspended after a downtime.
            channel_time = time._replace(listening_s=inf) if alert else time
            deadline = _compute_deadline(
                entry, channel, status, expected_since_s.get(channel), channel_time
            )
            if now_s < deadline.open_s:
                self.next_check_s = min(self.next_check_s, deadline.open_s)
                if alert and (status.last_reading_s or channel not in expected_since_s):
                    del self._open_alerts[channel]
                    alerts.append(_build_recovery_alert(alert, status, now_s))
            elif not alert and has_new_readings and overdue_s.get(channel) != deadline.since_s:
                # A meter that is uploading its history lags the site's clock but is still online.
                self._overdue_s[channel] = deadline.since_s
                self.next_check_s = min(self.next_check_s, now_s + RECHECK_DELAY_S)
            else:
                current = _build_timeout_alert(site, entry, channel, deadline)
                if alert is None or alert.message != current.message:
                    alerts.append(current)
                    self._open_alerts[channel] = current._replace(time_s=(alert or current).time_s)
        self._is_waiting = bool(self._open_alerts or expected_since_s)
        return alerts


def _compute_deadline(
    entry: SiteConfig,
    channel: str,
    status: MeterStatus,
    expected_since_s: float | None,
    time: CheckTime,
) -> _Deadline:
    topics, listening_since_s = entry.meters[channel].topic, time.now_s - time.listening_s
    deadline = _Deadline(inf, inf, inf, False, topics)
    if (last_s := status.last_reading_s) is not None:
        timeout_s = compute_timeout_s(entry, channel, status)
        # After a backlog or a downtime, a live meter needs one period to send its next reading.
        wait_s = min(timeout_s, max(QUARTER_S, GAP_MARGIN * status.period_s))
        open_s = max(last_s + timeout_s - time.behind_s, max(last_s, listening_since_s) + wait_s)
        deadline = _Deadline(last_s + timeout_s, open_s, last_s, True, topics)
    if expected_since_s is not None and time.now_s < deadline.open_s:
        timeout_s = compute_timeout_s(entry, channel, MeterStatus())
        if status.unreported_phases:  # a phase without load may send nothing
            timeout_s, topics = max(timeout_s, DAY_S), status.unreported_phases
        open_s = max(expected_since_s, listening_since_s) + timeout_s
        if open_s < deadline.open_s:
            return _Deadline(expected_since_s + timeout_s, open_s, expected_since_s, False, topics)
    return deadline


def _build_timeout_alert(
    site: Site, entry: SiteConfig, channel: str, deadline: _Deadline
) -> AlertPoint:
    topics = ", ".join(fill_id_placeholder(topic, entry.id, site.id) for topic in deadline.topics)
    if deadline.has_reported:
        time_text = f"{format_local_time(deadline.since_s, site.zone)} ({site.timezone})"
        message = (
            f"{channel} has sent no reading on {topics} since {time_text}. "
            "Check the meter's power and its connection to the broker"
        )
    else:
        message = (
            f"{channel} has never sent a reading on {topics}. "
            "Check that topic in the config; loadlens check lists the topics that are active"
        )
    evidence = {"since_s": int(deadline.since_s), "has_reported": deadline.has_reported}
    return AlertPoint(int(deadline.due_s), SILENT_ALERT_KIND, channel, message, True, evidence)


def _build_recovery_alert(alert: AlertPoint, status: MeterStatus, now_s: float) -> AlertPoint:
    if status.last_reading_s is None:
        message = f"{alert.subject} is optional, since other sites of the fleet report it"
        return build_closing_alert(alert, now_s, message)
    suffix = " again" if alert.evidence.get("has_reported", True) else ""
    message = f"{alert.subject} is sending readings{suffix}"
    return build_closing_alert(alert, status.last_reading_s, message)
