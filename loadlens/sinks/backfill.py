"""Enqueuing of all stored results for one sink."""

from collections.abc import Iterable

from loadlens.sinks.measurements import MEASUREMENTS
from loadlens.store import outbox
from loadlens.store.database import Db


def enqueue_backfill(
    db: Db,
    sink_name: str,
    measurements: Iterable[str],
    site_key: int | None = None,
    *,
    forced: bool = False,
) -> None:
    """Enqueue the stored points of `measurements` for `sink_name`, in the caller's transaction.

    `site_key` restricts them to one site. `forced` becomes `OutboxEntry.forced`.
    """
    for name in sorted(measurements):
        source = MEASUREMENTS[name].source
        outbox.add_stored_ranges(
            db, name, source, site_key=site_key, sink_name=sink_name, forced=forced
        )
