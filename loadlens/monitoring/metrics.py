"""The gauges that both `/metrics` and the `daemon_health` measurement report."""

from loadlens.store import jobs, outbox, sites
from loadlens.store.database import Db

GAUGE_DESCRIPTIONS = {
    "sites": "Sites in the store",
    "jobs": "Home-weeks to estimate and building records to count",
    "outbox_entries": "Outbox entries that at least one sink has not confirmed",
    "outbox_age_seconds": "Age of the oldest outbox entry",
    "refused_lines": "Lines that InfluxDB refused",
}


def read_gauges(db: Db) -> dict[str, int]:
    """Return the current value of each gauge in GAUGE_DESCRIPTIONS, by name."""
    refused_line_count, _ = outbox.read_refused_lines(db, 0)
    values = (
        sites.count_sites(db),
        jobs.count_jobs(db),
        *outbox.get_backlog(db),
        refused_line_count,
    )
    return dict(zip(GAUGE_DESCRIPTIONS, values, strict=True))
