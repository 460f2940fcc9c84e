"""The InfluxDB sink: outbox entries and the daemon's health as line protocol."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import structlog

from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.monitoring.health import HealthMonitor
from loadlens.monitoring.metrics import read_gauges
from loadlens.sinks.backfill import enqueue_backfill
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError, Subscription, WriteResult
from loadlens.sinks.influx.batch import AmendmentMode, WriteBatch
from loadlens.sinks.influx.line_protocol import Point, format_line
from loadlens.sinks.influx.loss_detection import LossDetector
from loadlens.sinks.influx.queries import delete_points, detect_major_version
from loadlens.sinks.influx.restore_guard import RestoreGuard
from loadlens.sinks.influx.version_reader import VersionReader
from loadlens.sinks.influx.writer import InfluxWriter, MissingDatabaseError
from loadlens.sinks.measurements import select_measurements
from loadlens.store import database, sites
from loadlens.store.database import Db, get_meta, read_transaction, set_meta, write_transaction
from loadlens.store.events import Fields
from loadlens.store.outbox import OutboxEntry

LINES_PER_WRITE = 5_000
HEALTH_INTERVAL_S = 60
VERSION_META_NAME = "influxdb_major_version"

log = structlog.get_logger()


class InfluxSink:
    """A `Sink` that writes the measurements of the configured `influxdb.detail`."""

    name: ClassVar[str] = "influxdb"

    def __init__(self, db: Db, config: Config, health: HealthMonitor) -> None:
        subscription = self.get_subscription(config)
        assert config.influxdb is not None and subscription is not None
        self._db, self._config, self._health = db, config, health
        self._influx, self._measurements = config.influxdb, subscription.measurements
        self._loss_detector = LossDetector(db, subscription.destination)
        # Created now, so that an unreadable secret aborts the start, and the slow import of the
        # client library does not compete with ingestion.
        self._writer: InfluxWriter | None = self._create_writer()
        self._mode: AmendmentMode | None = None
        self._health_due_s = 0.0

    @staticmethod
    def get_subscription(config: Config) -> Subscription | None:
        """Subscribe to one level of detail. A new database receives all stored results."""
        if (influx := config.influxdb) is None:
            return None
        # Stores contain this string, so a change of its format would resend every result.
        destination = f"{influx.url} {influx.database or influx.bucket} {influx.detail}"
        measurements = frozenset(select_measurements(influx.detail))
        return Subscription(destination, measurements, needs_backfill=True)

    def write_entries(self, entries: Sequence[OutboxEntry]) -> WriteResult:
        """Write whole entries in one request, stopping once it has LINES_PER_WRITE lines."""
        with self._open_writer() as writer:
            mode = self._mode = self._mode or self._select_mode(writer)
            batch = WriteBatch(self._db, self._config, mode, self._guard, self._version_reader)
            with read_transaction(self._db):
                for entry in entries:
                    batch.add_entry(entry)
                    if len(batch.lines) + len(batch.zero_lines) >= LINES_PER_WRITE:
                        break
            # The zeros remain only on a server that cannot delete.
            writer.write_lines(batch.zero_lines)
            for deletion in batch.deletions:
                self._loss_detector.record_deletion(deletion)
                if not delete_points(writer.connection, *deletion):
                    break
            self._save_sent_log(batch, mode)
            refused_lines = writer.write_lines(batch.lines)
            if batch.lines:
                self._loss_detector.record_write(batch.newest_point)
                self._resend_after_loss(writer)
        return WriteResult(entry.id, refused_lines)

    def refresh_state(self) -> None:
        """Check that the database has lost no points, and write a `daemon_health` point.

        That point is written every HEALTH_INTERVAL_S, and is not stored or enqueued.
        """
        with self._open_writer() as writer:
            if time.monotonic() >= self._health_due_s or self._loss_detector.was_missing:
                writer.write_lines([format_line(self._build_health_point())])
                self._health_due_s = time.monotonic() + HEALTH_INTERVAL_S
            self._resend_after_loss(writer)

    def close(self) -> None:
        """Close the HTTP connection. A later write opens a new one."""
        if self._writer:
            self._writer.close()
            self._writer = None

    def _create_writer(self) -> InfluxWriter:
        writer = InfluxWriter(self._influx)
        self._guard = RestoreGuard(self._db, writer.connection)
        self._version_reader = VersionReader(writer.connection)
        return writer

    @contextmanager
    def _open_writer(self) -> Iterator[InfluxWriter]:
        try:
            self._writer = self._writer or self._create_writer()
            yield self._writer
        except (PermanentWriteError, InputError) as error:
            if isinstance(error, MissingDatabaseError):
                self._loss_detector.record_missing_database()
            # The next writer reads the secrets again, so a corrected file needs no restart.
            self.close()
            self._mode = None
            raise PermanentWriteError(str(error)) from None
        except RetryableWriteError:
            self._mode = None  # the server may be back with another version
            raise

    def _select_mode(self, writer: InfluxWriter) -> AmendmentMode:
        """Resolve `amendments`. InfluxDB 3 may keep either of two points with one timestamp."""
        if self._influx.amendments != "auto":
            return self._influx.amendments
        stored_version = get_meta(self._db, VERSION_META_NAME)
        version = detect_major_version(writer.connection) or stored_version
        if version != stored_version:
            with write_transaction(self._db):
                set_meta(self._db, VERSION_META_NAME, version)
        return "reverse" if version and version >= 3 else "overwrite"

    def _save_sent_log(self, batch: WriteBatch, mode: AmendmentMode) -> None:
        if batch.sent_log.has_changes:
            # A version that a power failure removed from the log could never be reversed.
            is_durable = mode == "reverse"
            transaction = database.write_durable_transaction if is_durable else write_transaction
            with transaction(self._db):
                batch.sent_log.save_changes()

    def _resend_after_loss(self, writer: InfluxWriter) -> None:
        detector = self._loss_detector
        if detector.detect_loss(writer.connection):
            log.warning("resending", detail="InfluxDB lacks results that it was sent")
            with write_transaction(self._db):
                enqueue_backfill(
                    self._db, self.name, self._measurements, forced=detector.was_missing
                )
                detector.reset_state()

    def _build_health_point(self) -> Point:
        fields: Fields = {
            **read_gauges(self._db),
            "readings": self._health.readings_total,
            "rejections": sum(sites.count_rejections_by_reason(self._db).values()),
            "alarms": len(dict(self._health.iter_problems())),
        }
        tags = {"installation": get_meta(self._db, "client_id")}
        return Point("daemon_health", tags, fields, time.time_ns())
