"""Delivery of outbox entries to a sink: cursor handling, retries and alarms."""

import time

import structlog

from loadlens.config.settings import Config
from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError, Sink, WriteResult
from loadlens.store import outbox
from loadlens.store.database import Db, write_transaction

MAX_ENTRIES_PER_BATCH = 5_000
MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 0.5, 10.0

log = structlog.get_logger()


class Dispatcher:
    """Creates one sink of `sink_type`, which `config` must enable, and delivers the outbox to it.

    The daemon runs each dispatcher in its own thread with its own connection `db`. No transaction
    is open for writing while the sink waits, so an outage delays neither other sinks nor ingestion.
    """

    def __init__(
        self, db: Db, sink_type: type[Sink], config: Config, health: HealthMonitor
    ) -> None:
        subscription = sink_type.get_subscription(config)
        assert subscription is not None
        self._db, self._health = db, health
        self._measurements = subscription.measurements
        self._sink = sink_type(db, config, health)
        self._retry_at_s, self._retry_delay_s = 0.0, MIN_RETRY_DELAY_S

    def run_iteration(self, *, refresh: bool = True) -> bool:
        """Deliver one batch and, with `refresh`, call `Sink.refresh_state`.

        Returns whether the cursor advanced. Does nothing during the backoff after a failure.
        """
        if time.monotonic() < self._retry_at_s:
            return False
        has_advanced = False
        try:
            # Entries go first, so that a small successful write cannot reset their backoff.
            has_advanced = self._deliver_batch()
            if refresh:
                self._sink.refresh_state()
        except (RetryableWriteError, PermanentWriteError) as error:
            self._schedule_retry(error)
        else:
            self._retry_delay_s = MIN_RETRY_DELAY_S
            self._health.clear_alarm(self._sink.name)
        return has_advanced

    def drain_outbox(self) -> bool:
        """Deliver entries until none is left or a write fails. Return whether none is left."""
        while self.run_iteration(refresh=False):
            pass
        return outbox.get_backlog(self._db, self._sink.name)[0] == 0

    def close(self) -> None:
        """Close the sink."""
        self._sink.close()

    def _deliver_batch(self) -> bool:
        sink_name = self._sink.name
        pending = outbox.read_pending_entries(self._db, sink_name, MAX_ENTRIES_PER_BATCH)
        if not pending:
            return False
        subscribed = [
            entry
            for entry in pending
            if entry.measurement in self._measurements and entry.sink_name in (None, sink_name)
        ]
        result = self._sink.write_entries(subscribed) if subscribed else WriteResult(pending[-1].id)
        with write_transaction(self._db):
            outbox.confirm_entries(self._db, sink_name, *result)
        if refused := result.refused_lines:
            log.warning("lines_set_aside", count=len(refused), detail=refused[0].reason)
        self._retry_delay_s = MIN_RETRY_DELAY_S
        return True

    def _schedule_retry(self, error: Exception) -> None:
        retry_after_s = error.retry_after_s if isinstance(error, RetryableWriteError) else None
        self._retry_at_s = time.monotonic() + max(retry_after_s or 0, self._retry_delay_s)
        self._retry_delay_s = min(2 * self._retry_delay_s, MAX_RETRY_DELAY_S)
        self._health.raise_alarm(self._sink.name, f"{error}; results wait in the outbox")
