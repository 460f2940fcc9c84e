"""The configured sinks, and the enqueuing of the results to which they subscribe."""

from collections.abc import Iterable

from loadlens.config.settings import Config
from loadlens.models.readings import WEEK_S
from loadlens.sinks.backfill import enqueue_backfill
from loadlens.sinks.base import Sink, Subscription
from loadlens.sinks.home_assistant.sink import HomeAssistantSink
from loadlens.sinks.home_assistant.statistics_sink import HomeAssistantStatisticsSink
from loadlens.sinks.influx.sink import InfluxSink
from loadlens.sinks.influx.untracked import log_untracked_points
from loadlens.sinks.measurements import MEASUREMENTS
from loadlens.sinks.notifications.sink import NotificationSink
from loadlens.store import outbox
from loadlens.store.database import Db
from loadlens.store.sites import Site

SINK_TYPES: tuple[type[Sink], ...] = (
    InfluxSink,
    HomeAssistantSink,
    HomeAssistantStatisticsSink,
    NotificationSink,
)


def get_subscriptions(config: Config) -> dict[type[Sink], Subscription]:
    """Return the subscription of each sink that `config` enables."""
    return {
        sink_type: subscription
        for sink_type in SINK_TYPES
        if (subscription := sink_type.get_subscription(config))
    }


class Outbox:
    """Enqueues changed results, in the caller's transaction, for the sinks that `config` enables.

    A measurement to which no sink subscribes is not enqueued.
    """

    def __init__(self, config: Config) -> None:
        self._influx = config.influxdb
        self._subscriptions = get_subscriptions(config)
        self.measurements = {
            name
            for subscription in self._subscriptions.values()
            for name in subscription.measurements
        }

    def add(self, db: Db, site_key: int, measurement: str, from_s: int, until_s: int) -> None:
        """Enqueue the points of `measurement` in [from_s, until_s)."""
        if measurement in self.measurements:
            outbox.add_entry(db, site_key, measurement, from_s, until_s)

    def add_points(self, db: Db, site_key: int, measurement: str, times_s: Iterable[int]) -> None:
        """Enqueue the points at `times_s`. An entry spans at most a week, which bounds its size."""
        times_by_week: dict[int, list[int]] = {}
        for time_s in times_s:
            times_by_week.setdefault(time_s // WEEK_S, []).append(time_s)
        for week_times_s in times_by_week.values():
            self.add(db, site_key, measurement, min(week_times_s), max(week_times_s) + 1)

    def add_all(self, db: Db, site_key: int) -> None:
        """Enqueue all stored results of one site."""
        for name in sorted(self.measurements & MEASUREMENTS.keys()):
            outbox.add_stored_ranges(db, name, MEASUREMENTS[name].source, site_key=site_key)

    def prepare_deletion(self, db: Db, site: Site) -> None:
        """Enqueue all results of `site` before some are deleted, so that those are retracted."""
        if self._influx:
            log_untracked_points(db, site, self._influx.detail)
        self.add_all(db, site.key)

    def reconcile_sinks(self, db: Db) -> None:
        """Make the store's cursors match the config.

        A removed sink loses its cursor. A new sink, or one with a new destination, starts at the
        end of the outbox, followed by its backfill, which no other sink receives.
        """
        subscriptions = {sink.name: value for sink, value in self._subscriptions.items()}
        stored = outbox.read_sink_destinations(db).items()
        configured = {(name, value.destination) for name, value in subscriptions.items()}
        for sink_name, _ in stored - configured:
            outbox.remove_sink(db, sink_name)
        for sink_name, destination in sorted(configured - stored):
            outbox.add_sink(db, sink_name, destination)
            if subscriptions[sink_name].needs_backfill:
                enqueue_backfill(db, sink_name, subscriptions[sink_name].measurements)
        outbox.delete_delivered_entries(db)
