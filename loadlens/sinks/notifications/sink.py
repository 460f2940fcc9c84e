"""The notification sink: from the outbox to a queue, and from there to each service."""

import time
from collections.abc import Sequence
from hashlib import sha256
from math import inf
from typing import ClassVar, NamedTuple

from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.models.readings import HOUR_S
from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError, Subscription, WriteResult
from loadlens.sinks.notifications.apprise_process import send_message
from loadlens.sinks.notifications.messages import compose_message
from loadlens.sinks.notifications.weekly_summary import iter_due_summaries
from loadlens.store import events, notifications
from loadlens.store.database import Db, read_transaction, write_transaction
from loadlens.store.notifications import Notification, ServiceState
from loadlens.store.outbox import OutboxEntry

# The outbox name of the live opening or closing of an alert. It is not a measurement, so that
# enqueuing all stored results, as after a change of tariff, notifies nobody.
ALERT_TRANSITION = "alert_transition"
SCAN_INTERVAL_S = 10
MAX_COMPOSED_NOTIFICATIONS = 200
MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 2.0, 900.0


class _Failure(NamedTuple):
    description: str = ""
    retry_delay_s: float = 0.0
    retry_at_s: float = -inf


class NotificationSink:
    """Sends each service at most `max_per_hour` messages. What is over the limit waits.

    All notifications that are pending for a service go out as one message. Services have their own
    positions in the queue, so the failure of one neither delays nor repeats the others' messages.
    """

    name: ClassVar[str] = "notifications"

    def __init__(self, db: Db, config: Config, health: HealthMonitor) -> None:
        assert config.notifications
        self._db, self._config, self._settings = db, config, config.notifications
        self._urls_by_key: dict[str, str] = {}
        self._failures: dict[str, _Failure] = {}
        self._next_scan_s = -inf

    @staticmethod
    def get_subscription(config: Config) -> Subscription | None:
        """Subscribe to the transitions of alerts if `config` has a `[notifications]` table."""
        if config.notifications is None:
            return None
        return Subscription("apprise", frozenset({ALERT_TRANSITION}), needs_backfill=False)

    def write_entries(self, entries: Sequence[OutboxEntry]) -> WriteResult:
        """Move the transitions in `entries` to the queue, which `refresh_state` delivers."""
        transitions = [
            Notification(entry.site_key, "alert", point.kind, point.subject, point.time_s)
            for entry in entries
            for point in events.read_alerts(self._db, entry.site_key, entry.from_s, entry.until_s)
        ]
        self._enqueue(transitions)
        return WriteResult(entries[-1].id)

    def refresh_state(self) -> None:
        """Enqueue due reminders and summaries, and send to every service that may receive."""
        if time.monotonic() >= self._next_scan_s:
            self._enqueue(notifications.find_reminders(self._db, time.time()))
            if self._settings.weekly_summary:
                self._enqueue(list(iter_due_summaries(self._db)))
            self._load_services()
            self._next_scan_s = time.monotonic() + SCAN_INTERVAL_S
        states, problems = notifications.read_service_states(self._db), []
        for number, (key, url) in enumerate(self._urls_by_key.items(), start=1):
            if time.monotonic() >= self._failures.get(key, _Failure()).retry_at_s:
                self._send_pending(key, url, states[key])
            if failure := self._failures.get(key):
                problems.append(f"service {number} {failure.description}")
        if problems:
            raise RetryableWriteError("; ".join(problems))

    def close(self) -> None:
        """Do nothing, as no connection stays open."""

    def _enqueue(self, candidates: Sequence[Notification]) -> None:
        if new := [item for item in candidates if not notifications.is_enqueued(self._db, item)]:
            with write_transaction(self._db):
                notifications.add_notifications(self._db, new, time.time())

    def _load_services(self) -> None:
        try:
            urls = self._settings.read_urls()
        except InputError as error:
            raise PermanentWriteError(str(error)) from None
        self._urls_by_key = {sha256(url.encode()).hexdigest()[:8]: url for url in urls}
        if self._urls_by_key.keys() != notifications.read_service_states(self._db).keys():
            with write_transaction(self._db):
                notifications.set_services(self._db, self._urls_by_key)

    def _send_pending(self, key: str, url: str, state: ServiceState) -> None:
        db, wall_s = self._db, time.time()
        sent_wall_s = [sent_s for sent_s in state.sent_wall_s if abs(wall_s - sent_s) < HOUR_S]
        if len(sent_wall_s) >= self._settings.max_per_hour:
            return
        with read_transaction(db):
            pending, count, last_id = notifications.read_pending(
                db, state.last_notification_id, MAX_COMPOSED_NOTIFICATIONS
            )
            if not pending:
                return
            message = compose_message(db, self._config, pending, count - len(pending), wall_s)
        previous_failure = self._failures.pop(key, _Failure())
        if message and (description := send_message(url, message)):
            delay_s = min(
                2 * previous_failure.retry_delay_s or MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S
            )
            self._failures[key] = _Failure(description, delay_s, time.monotonic() + delay_s)
            return
        if message:
            sent_wall_s.append(wall_s)
        with write_transaction(db):
            notifications.write_service_state(db, key, ServiceState(last_id, sent_wall_s))
            notifications.delete_expired(db, wall_s)
