"""The ingestion loop. `IngestionLoop.commit_batch` defines the commit order."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec
import structlog
from paho.mqtt.client import Client, MQTTMessage

from loadlens.config.routes import TopicRouter
from loadlens.config.settings import Config
from loadlens.daemon.commit_policy import MAX_IDLE_TIMEOUT_S, MIN_IDLE_TIMEOUT_S, CommitPolicy
from loadlens.decoding.formats import MAX_PAYLOAD_BYTES
from loadlens.models.readings import Arrival
from loadlens.monitoring.health import HealthMonitor
from loadlens.mqtt import IN_FLIGHT_WINDOW, MqttConnection
from loadlens.pipeline.message_processor import Message, MessageProcessor
from loadlens.pipeline.rejections import RejectionCounter, format_payload_prefix
from loadlens.store.database import Db, get_meta, is_corruption_error, set_meta, write_transaction
from loadlens.store.deferred_commits import DeferringCommitter
from loadlens.store.sites import find_site_by_id
lazy from loadlens.setup.topic_sampler import SampledMessage

POLL_INTERVAL_S = 0.5
MAX_READS_PER_ITERATION = 256
MAX_BATCH_BYTES = 16 * 2**20
MAX_DUE_SITES_PER_BATCH = 5_000
STORE_RETRY_DELAY_S = 2.0
METER_KEEPALIVE_INTERVAL_S = 30  # Victron gateways stop publishing after 60 s without one
FIRST_READING_TIMEOUT_S = 15 * 60

log = structlog.get_logger()


def _read_boot_time_s() -> float:
    """Return a monotonic time that includes system suspend, as CLOCK_MONOTONIC does on macOS."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class IngestionLoop:
    """Reads MQTT messages into batches and commits them to `db`.

    `on_commit` is called after each successful commit.
    """

    def __init__(
        self,
        db: Db,
        config: Config,
        router: TopicRouter,
        health: HealthMonitor,
        on_commit: Callable[[], None],
    ) -> None:
        self._db, self._config, self._router = db, config, router
        self._health, self._on_commit = health, on_commit
        self._rejections = RejectionCounter()
        self._processor: MessageProcessor | None = None
        self._commit_policy = CommitPolicy()
        self._committer = DeferringCommitter(db, config.state_dir)
        self._batch: list[Message] = []
        self._batch_bytes = 0
        self._connection_generation = 0
        self._stale_message_count = 0  # from earlier connections; cannot be acknowledged
        self._retry_at_s = self._next_due_check_s = self._keepalive_at_s = 0.0
        self._has_more_due_sites = False
        self._uptime_s: float = get_meta(db, "steady_s", 0.0)
        self._iteration_time_s = time.monotonic()
        self._uptime_origin_s = _read_boot_time_s() - self._uptime_s
        self._arrival = Arrival(time.time(), self._uptime_s)
        self._first_reading_deadline_s = self._uptime_s + FIRST_READING_TIMEOUT_S
        # Cleared while ingestion is busy, so that worker threads do not compete for the GIL.
        self.idle_event = threading.Event()
        self.idle_event.set()
        self.connection = self._create_connection()

    def add_sampled_messages(self, messages: Iterable[SampledMessage]) -> None:
        """Add those of `messages` that belong only to new sites to the first batch.

        The set-up page has received them. With them, a slow meter has a chart at once.
        """
        now = self._arrival
        for topic, payload, wall_s, _ in messages:
            routes = self._router.find_routes(topic)
            if routes and not any(find_site_by_id(self._db, route.site_id) for route in routes):
                arrival = Arrival(wall_s, now.uptime_s - max(now.wall_s - wall_s, 0))
                self._batch.append((topic, payload, 0, False, arrival))

    def run_iteration(self) -> None:
        """Wait for messages or the next deadline, read them, and commit if a commit is due."""
        self._health.record_progress()
        self.connection.maintain_connection()
        is_batch_full = len(self._batch) >= IN_FLIGHT_WINDOW or self._batch_bytes >= MAX_BATCH_BYTES
        commit_time_s = self._compute_commit_time_s(is_batch_full)
        backlog_deadline_s = self._commit_policy.compute_backlog_deadline_s()
        timeout_s = min(commit_time_s, backlog_deadline_s) - time.monotonic()
        readable = self.connection.poll_socket(0, poll_read=not is_batch_full)
        if not readable and timeout_s > 0:
            if timeout_s > MIN_IDLE_TIMEOUT_S:
                self.idle_event.set()
            readable = self.connection.poll_socket(
                min(timeout_s, POLL_INTERVAL_S), poll_read=not is_batch_full
            )
        self._update_timers()
        if readable:
            self._read_messages()
        else:
            self._commit_policy.record_idle(self._iteration_time_s)
        if self._iteration_time_s >= self._compute_commit_time_s(is_batch_full):
            self.commit_batch()

    def drain_and_commit(self) -> None:
        """Read and commit buffered messages at shutdown: QoS 0 messages are not redelivered."""
        deadline_s = time.monotonic() + 1
        while time.monotonic() < deadline_s and self.connection.poll_socket(MAX_IDLE_TIMEOUT_S):
            self._update_timers()
            self._read_messages()
        self.commit_batch()
        deadline_s = time.monotonic() + 1
        while self.connection.is_confirmation_pending and time.monotonic() < deadline_s:
            if self.connection.poll_socket(MAX_IDLE_TIMEOUT_S):
                self._read_messages()

    def commit_batch(self) -> None:
        """Process the batch in one transaction, then acknowledge it to the broker.

        If the transaction fails, nothing is acknowledged and the same batch is retried.
        """
        try:
            processor = self._processor = self._processor or self._create_processor()
            is_live = self.connection.is_subscribed and not self._commit_policy.in_backlog
            due_site_keys = (
                processor.schedule.get_due_sites(self._uptime_s, MAX_DUE_SITES_PER_BATCH)
                if is_live
                else []
            )
            self._has_more_due_sites = len(due_site_keys) == MAX_DUE_SITES_PER_BATCH
            if not (self._batch or due_site_keys):
                self._next_due_check_s = self._iteration_time_s + POLL_INTERVAL_S
                return
            self.idle_event.clear()
            with self._committer.write_transaction(len(self._batch)):
                reading_count = processor.process_batch(
                    self._batch, time.time(), self._uptime_s, due_site_keys
                )
        except sqlite3.Error as error:
            if is_corruption_error(error):
                raise
            self._processor, self._retry_at_s = None, time.monotonic() + STORE_RETRY_DELAY_S
            self._rejections.discard_batch()
            self._health.raise_alarm(
                "store", f"{error}; the broker queues readings until this is fixed"
            )
            return
        self._health.readings_total += reading_count
        if (
            self.connection.is_connected
            and self.connection.generation == self._connection_generation
        ):
            current_messages = self._batch[self._stale_message_count :]
            self.connection.acknowledge_messages(
                [message[2] for message in current_messages if message[2]],
                confirm=processor.redelivery_filter.has_fingerprints,
            )
        self._batch, self._batch_bytes, self._stale_message_count = [], 0, 0
        self._commit_policy.record_commit(time.monotonic())
        if self._health.has_alarm("store"):
            self._health.clear_alarm("store")
            # The broker has queued the messages beyond the in-flight window, as during downtime.
            self._commit_policy.record_connection(time.monotonic(), resumed=True)
        self._on_commit()

    def _compute_commit_time_s(self, is_batch_full: bool) -> float:
        policy_time_s = (
            0
            if is_batch_full or self._has_more_due_sites
            else self._commit_policy.compute_commit_time_s()
        )
        return max(policy_time_s, self._retry_at_s, 0 if self._batch else self._next_due_check_s)

    def _create_processor(self) -> MessageProcessor:
        self._committer.commit_deferred_writes()
        return MessageProcessor(self._db, self._config, self._router, self._rejections)

    def _update_timers(self) -> None:
        """Run the timers. The uptime clock advances only while readings can be received."""
        now_s = time.monotonic()
        if self.connection.is_connected and not self._health.has_alarm("store"):
            self._uptime_s += now_s - self._iteration_time_s
        self._iteration_time_s = now_s
        if self.connection.generation != self._connection_generation:
            self._connection_generation = self.connection.generation
            self._stale_message_count = len(self._batch)
            self._commit_policy.record_connection(now_s, resumed=self.connection.session_resumed)
        if self.connection.is_connected and now_s >= self._keepalive_at_s:
            self._keepalive_at_s = now_s + METER_KEEPALIVE_INTERVAL_S
            for topic in self._router.keepalive_topics:
                self.connection.client.publish(topic)
        if self._uptime_s >= self._first_reading_deadline_s:
            self._first_reading_deadline_s = float("inf")
            self._log_pending_meters()

    def _read_messages(self) -> None:
        batch, read = self._batch, self.connection.client.loop_read
        initial_count = len(batch)
        paused_s = _read_boot_time_s() - self._uptime_s - self._uptime_origin_s
        is_backlog = self._commit_policy.in_backlog
        self._arrival = Arrival(time.time(), self._uptime_s, False, is_backlog, paused_s)
        for expected_count in range(initial_count + 1, initial_count + MAX_READS_PER_ITERATION + 1):
            read()
            if len(batch) < expected_count:
                break
        if received_count := len(batch) - initial_count:
            self._batch_bytes += sum([len(message[1]) for message in batch[initial_count:]])
            self._commit_policy.record_messages(received_count, time.monotonic())
        if received_count == MAX_READS_PER_ITERATION:
            self.idle_event.clear()
        if self.connection.confirmed_ids:
            self._forget_confirmed_messages()

    def _forget_confirmed_messages(self) -> None:
        packet_ids, self.connection.confirmed_ids = self.connection.confirmed_ids, set()
        if self._processor:
            # If this fails, the next batch raises the alarm.
            with suppress(sqlite3.OperationalError), self._committer.write_transaction(0):
                self._processor.redelivery_filter.forget_packet_ids(self._db, packet_ids)

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError:
            topic = ""
        arrival = self._arrival._replace(retained=True) if message.retain else self._arrival
        # Truncate to bound memory. One excess byte makes the decoder reject the payload.
        payload = bytes(message.payload[: MAX_PAYLOAD_BYTES + 1])
        self._batch.append((topic, payload, message.qos and message.mid, message.dup, arrival))

    def _create_connection(self) -> MqttConnection:
        """Persist the client id and filters first, so that a crash cannot orphan the session."""
        db, filters = self._db, self._router.topic_filters
        client_id = get_meta(db, "client_id") or f"loadlens{secrets.token_hex(6)}"
        stored_filters = set(msgspec.json.decode(get_meta(db, "filters", b"[]")))
        if not stored_filters.issuperset(filters):
            with write_transaction(db):
                set_meta(db, "client_id", client_id)
                set_meta(db, "filters", msgspec.json.encode(stored_filters.union(filters)))
        mqtt = self._config.mqtt
        connection = MqttConnection(
            mqtt, mqtt.client_id or client_id, filters, self._health, self._on_message
        )
        connection.stale_filters = sorted(stored_filters.difference(filters))
        return connection

    def _log_pending_meters(self) -> None:
        for source in self._router.sources.values():
            for channel, payload in source.pending_meters.items():
                received = "nothing" if payload is None else format_payload_prefix(payload)
                log.warning(
                    "no_reading_yet",
                    site=source.entry.id,
                    meter=channel,
                    topic=", ".join(source.entry.meters[channel].topic),
                    detail=f"{received} has arrived; run `loadlens check` for details",
                )
