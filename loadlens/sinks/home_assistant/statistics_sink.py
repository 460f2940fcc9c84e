"""The sink that writes hourly energy and cost statistics to Home Assistant's recorder."""

import time
from collections.abc import Sequence
from typing import ClassVar

from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks.base import PermanentWriteError, Subscription, WriteResult
from loadlens.sinks.home_assistant.sink import MAX_SITES, find_earliest_changes
from loadlens.store import sites
from loadlens.store.database import Db
from loadlens.store.outbox import OutboxEntry
lazy from loadlens.sinks.home_assistant.recorder import RecorderClient, TokenRefusedError
lazy from loadlens.sinks.home_assistant.statistics import StatisticsSynchronizer

SUBSCRIBED_MEASUREMENTS = frozenset({"energy_hourly", "appliance_energy", "appliance_energy_live"})
# Home Assistant notifies its users of each failed login, and may ban the address.
REFUSED_TOKEN_RETRY_S = 3600.0


class HomeAssistantStatisticsSink:
    """A `Sink` for the statistics of the homes among the first MAX_SITES sites."""

    name: ClassVar[str] = "home_assistant_statistics"

    def __init__(self, db: Db, config: Config, health: HealthMonitor) -> None:
        assert config.home_assistant is not None
        self._db, self._config, self._endpoint = db, config, config.home_assistant
        self._endpoint.read_token()  # a missing token is a config error at startup
        self._client: RecorderClient | None = None
        self._reconciled_site_keys: set[int] = set()  # on this connection
        self._refused_token, self._refusal_message, self._retry_token_at_s = "", "", 0.0

    @staticmethod
    def get_subscription(config: Config) -> Subscription | None:
        """Subscribe with a backfill if `home_assistant.url` is set."""
        if config.home_assistant is None or config.home_assistant.url is None:
            return None
        return Subscription(config.home_assistant.url, SUBSCRIBED_MEASUREMENTS, needs_backfill=True)

    def write_entries(self, entries: Sequence[OutboxEntry]) -> WriteResult:
        """Write each home that `entries` name, from its earliest changed hour on."""
        try:
            for site_key, from_s in find_earliest_changes(entries).items():
                self._synchronize_site(site_key, from_s)
        except PermanentWriteError:
            self.close()  # the next attempt reads the token file again
            raise
        return WriteResult(entries[-1].id)

    def refresh_state(self) -> None:
        """Reconnect if necessary, and reconcile the homes that this connection has not seen."""
        self._get_client()
        for site_key in sites.list_site_keys(self._db, 1, MAX_SITES):
            if site_key not in self._reconciled_site_keys:
                self._synchronize_site(site_key, None)

    def close(self) -> None:
        """Close the connection."""
        if self._client:
            self._client.close()

    def _synchronize_site(self, site_key: int, from_s: int | None) -> None:
        client = self._get_client()
        site = sites.get_site_by_key(self._db, site_key)
        if site.kind == "home":
            synchronizer = StatisticsSynchronizer(self._db, client, site, self._config.currency)
            if site_key not in self._reconciled_site_keys:
                synchronizer.reconcile_history(self._config.amend_days)
            if from_s is not None:
                synchronizer.write_hours(from_s)
        self._reconciled_site_keys.add(site_key)

    def _get_client(self) -> RecorderClient:
        if self._client is None or not self._client.is_open:
            self._reconciled_site_keys.clear()
            try:
                self._client = self._open_client(self._endpoint.read_token())
            except InputError as error:
                raise PermanentWriteError(str(error)) from None
        return self._client

    def _open_client(self, token: str) -> RecorderClient:
        if token == self._refused_token and time.monotonic() < self._retry_token_at_s:
            raise PermanentWriteError(self._refusal_message)
        try:
            return RecorderClient(self._endpoint, token)
        except TokenRefusedError as error:
            self._refused_token, self._refusal_message = token, str(error)
            self._retry_token_at_s = time.monotonic() + REFUSED_TOKEN_RETRY_S
            raise
