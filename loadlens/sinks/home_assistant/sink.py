"""The Home Assistant sink: the current state of each site as retained MQTT messages."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

import msgspec

from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.models.calendar import get_local_week
from loadlens.models.readings import WEEK_S
from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks.base import PermanentWriteError, Subscription, WriteResult
from loadlens.store import sites
from loadlens.store.alerts import read_open_episodes
from loadlens.store.always_on import read_always_on
from loadlens.store.database import Db, get_meta, read_transaction
from loadlens.store.home_statistics import read_metered_week
from loadlens.store.outbox import OutboxEntry
lazy from loadlens.sinks.home_assistant.broker import BrokerConnection, PublishRefusedError
lazy from loadlens.sinks.home_assistant.discovery import (
    OFFLINE,
    ONLINE,
    SiteState,
    Topics,
    build_device_config,
)
lazy from loadlens.sinks.home_assistant.identity import (
    compute_digest,
    get_client_id,
    resolve_installation_id,
)
lazy from loadlens.sinks.home_assistant.live import LiveSensors
lazy from loadlens.sinks.home_assistant.totals import RunningTotals, TotalsTracker

MAX_SITES = 500
# The inputs of the always-on load, the appliance totals and the alert sensor, respectively.
SUBSCRIBED_MEASUREMENTS = frozenset({"energy_hourly", "appliance_energy_live", "alert"})


def find_earliest_changes(entries: Sequence[OutboxEntry]) -> dict[int, int]:
    """Return the earliest `from_s` in `entries` by site key, for the first MAX_SITES sites."""
    from_s_by_site: dict[int, int] = {}
    for entry in entries:
        if entry.site_key <= MAX_SITES:
            from_s = from_s_by_site.get(entry.site_key, entry.from_s)
            from_s_by_site[entry.site_key] = min(from_s, entry.from_s)
    return from_s_by_site


class HomeAssistantSink:
    """A `Sink` that publishes a device for each of the first MAX_SITES sites.

    It has its own broker connection, whose last will marks the devices unavailable.
    """

    name: ClassVar[str] = "home_assistant"

    def __init__(self, db: Db, config: Config, health: HealthMonitor) -> None:
        assert config.home_assistant is not None
        self._db, self._config = db, config
        self._topics = Topics(config.home_assistant.discovery_prefix, installation_id="")
        self._totals_tracker = TotalsTracker(db, config.amend_days)
        self._live_sensors = LiveSensors(db, config)
        self._broker: BrokerConnection | None = None
        # By topic: the states from before this process, and the messages of this connection.
        self._retained_states: dict[str, bytes] | None = None
        self._pending_payloads: dict[str, bytes] = {}
        self._confirmed_payloads: dict[str, bytes] = {}
        self._last_announced_key = 0
        self._republish_requested = threading.Event()

    @staticmethod
    def get_subscription(config: Config) -> Subscription | None:
        """Subscribe without a backfill, since every new connection republishes all sites."""
        if config.home_assistant is None:
            return None
        prefix = config.home_assistant.discovery_prefix
        return Subscription(prefix, SUBSCRIBED_MEASUREMENTS, needs_backfill=False)

    def write_entries(self, entries: Sequence[OutboxEntry]) -> WriteResult:
        """Publish the sites that `entries` name, and wait for the broker's acknowledgements."""
        broker = self._get_broker()
        self._enqueue_sites(find_earliest_changes(entries))
        # A refused message stays pending, so `refresh_state` retries it and raises the alarm.
        with suppress(PublishRefusedError):
            self._publish_pending_payloads(broker)
        return WriteResult(entries[-1].id)

    def refresh_state(self) -> None:
        """Publish new sites and due live sensors, or all after a restart of either connection."""
        broker = self._get_broker()
        if self._republish_requested.is_set():
            self._republish_requested.clear()
            self._confirmed_payloads, self._last_announced_key = {}, 0
        if site_keys := sites.list_site_keys(self._db, self._last_announced_key + 1, MAX_SITES):
            self._enqueue_sites(dict.fromkeys(site_keys))
            self._live_sensors.schedule_sites(site_keys)
            self._last_announced_key = site_keys[-1]
        self._enqueue_payloads(self._live_sensors.build_due_payloads(self._topics))
        self._publish_pending_payloads(broker)

    def close(self) -> None:
        """Mark the devices unavailable and disconnect."""
        if self._broker:
            self._broker.close((self._topics.availability, OFFLINE))

    def _get_broker(self) -> BrokerConnection:
        if self._broker is None or not self._broker.is_open:
            self.close()
            try:
                self._broker = self._open_broker()
            except InputError as error:  # an unreadable password or certificate
                raise PermanentWriteError(str(error)) from None
            self._broker.subscribe_to_topic(self._topics.birth, self._on_birth_message)
            self._pending_payloads[self._topics.availability] = ONLINE
            self._republish_requested.set()
        if self._retained_states is None:
            state_filter = f"{self._topics.availability}/+"
            self._retained_states = self._broker.read_retained_messages(state_filter)
        return self._broker

    def _open_broker(self) -> BrokerConnection:
        db, config, prefix = self._db, self._config, self._topics.discovery_prefix
        client_id = get_client_id(config, get_meta(db, "client_id"))
        self._topics = Topics(prefix, resolve_installation_id(db, config, prefix, client_id))
        return BrokerConnection.open(config.mqtt, client_id, (self._topics.availability, OFFLINE))

    def _enqueue_sites(self, changed_from_s_by_site: Mapping[int, int | None]) -> None:
        """Update the totals of the sites, and make their changed messages pending."""
        payloads: dict[str, bytes] = {}
        totals_by_site: dict[int, RunningTotals] = {}
        with read_transaction(self._db):
            for site_key, changed_from_s in changed_from_s_by_site.items():
                site = sites.get_site_by_key(self._db, site_key)
                retained = (self._retained_states or {}).get(self._topics.get_state_topic(site.id))
                totals = self._totals_tracker.compute_totals(site, changed_from_s, retained)
                totals_by_site[site_key] = totals
                payloads |= self._build_payloads(site, totals)
        self._totals_tracker.commit_totals(totals_by_site)
        self._enqueue_payloads(payloads)

    def _enqueue_payloads(self, payloads: Mapping[str, bytes]) -> None:
        for topic, payload in payloads.items():
            if self._confirmed_payloads.get(topic) != payload:
                # Until it is acknowledged, the broker may retain either the old or the new payload.
                self._confirmed_payloads.pop(topic, None)
                self._pending_payloads[topic] = payload

    def _build_payloads(self, site: sites.Site, totals: RunningTotals) -> dict[str, bytes]:
        """Return the site's state and discovery messages by topic, in publishing order."""
        config_topic = self._topics.get_config_topic(site.id)
        state_topic = self._topics.get_state_topic(site.id)
        entry = self._config.find_entry(site.id, site.source)
        if entry is None:
            return {config_topic: b"", state_topic: b""}  # empty messages remove the device
        alerts = [
            alert.message
            for alert in read_open_episodes(self._db, site.key)
            if not alert.review.is_false
        ]
        always_on_w = self._compute_always_on_w(site)
        state = SiteState(totals.published, totals.categories, always_on_w, alerts)
        serial_number = compute_digest(entry.source_key, site.id)
        device_config = build_device_config(
            self._topics, site, serial_number, state, self._config.currency
        )
        return {
            state_topic: msgspec.json.encode(state.build_payload()),
            config_topic: msgspec.json.encode(device_config),
        }

    def _compute_always_on_w(self, site: sites.Site) -> float | None:
        """Use the current week, or the previous one while the current has too few hours."""
        if not site.closed_until_s:
            return None
        for time_s in (site.closed_until_s, site.closed_until_s - WEEK_S):
            metered_week = read_metered_week(self._db, site, get_local_week(time_s, site.zone))
            if always_on := read_always_on(self._db, metered_week):
                return None if always_on.kw is None else round(1000 * always_on.kw, 1)
        return None

    def _publish_pending_payloads(self, broker: BrokerConnection) -> None:
        if self._pending_payloads:
            broker.publish_messages(self._pending_payloads)
            self._confirmed_payloads |= self._pending_payloads
            self._pending_payloads = {}

    def _on_birth_message(self, payload: bytes) -> None:
        if payload == ONLINE:
            self._republish_requested.set()
