"""Delivery of all stored results again, on request."""

from collections.abc import Sequence
from contextlib import closing

from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.sinks.backfill import enqueue_backfill
from loadlens.sinks.subscriptions import get_subscriptions
from loadlens.store import database, outbox, sites


def resend_results(config: Config, site_ids: Sequence[str], *, forced: bool) -> str:
    """Enqueue the results of `site_ids`, or of all sites, for each sink that keeps a history.

    Delivers them to InfluxDB unless a daemon is running, and returns a message on the outcome.
    `forced` becomes `OutboxEntry.forced`. Raises InputError without such a sink, a store or a site.
    """
    measurements_by_sink = {
        sink_type.name: subscription.measurements
        for sink_type, subscription in get_subscriptions(config).items()
        if subscription.needs_backfill
    }
    if not measurements_by_sink:
        raise InputError(
            "the config has no destination that keeps a history. "
            "Add [influxdb], or url and token_file to [home_assistant]"
        )
    with database.open_store_read_only(config.state_dir) as db:
        site_keys: list[int | None] = [
            sites.get_site_by_id(db, site_id).key for site_id in site_ids
        ]
    with (
        open_history_importer(config) as importer,
        closing(database.open_store(config.state_dir, durable=True)) as db,
    ):
        with database.write_transaction(db):
            for sink_name, measurements in measurements_by_sink.items():
                if not site_keys:
                    outbox.delete_refused_lines(db, sink_name)
                for site_key in site_keys or [None]:
                    enqueue_backfill(db, sink_name, measurements, site_key, forced=forced)
        if database.is_state_directory_locked(config.state_dir):
            return "The running daemon is sending the results; `loadlens status` shows its outbox."
        if pending_message := importer.process_pending_work():
            return pending_message
        if refused_line_count := outbox.read_refused_lines(db, 0)[0]:
            return f"InfluxDB refused {refused_line_count:,} lines; `loadlens status` shows why."
        if outbox.get_backlog(db)[0]:
            return "The daemon will send the remaining results when it starts."
    return "All results were sent."
