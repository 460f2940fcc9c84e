"""The stored state and the queries of the meter alerts. Times are on the site's clock."""

from collections.abc import Container
from typing import NamedTuple

from loadlens.store import hours, records
from loadlens.store.database import Db
from loadlens.store.sites import Site


class RejectionSpan(NamedTuple):
    """The buckets in [from_s, until_s) in which `channel` had readings rejected."""

    channel: str
    from_s: float
    until_s: int
    rejection_count: int
    message: str
    register_kwh: float | None = None  # at the last mismatch with the power


def read_expected_meters(db: Db, site_key: int) -> dict[str, float]:
    """Return the time from which each meter that has not reported is expected, by channel."""
    query = "SELECT channel, since_s FROM expected_meter WHERE site = ?"
    return dict(db.execute(query, (site_key,)))


def write_expected_meters(db: Db, site_key: int, since_s_by_channel: dict[str, float]) -> None:
    """Replace the site's expected meters."""
    db.execute("DELETE FROM expected_meter WHERE site = ?", (site_key,))
    rows = [(site_key, *item) for item in since_s_by_channel.items()]
    db.executemany("INSERT INTO expected_meter VALUES (?, ?, ?)", rows)


def find_unmonitored_sites(db: Db) -> list[int]:
    """Return the keys of the sites that have neither a reading nor a scheduled check."""
    query = "SELECT key FROM site WHERE heard_s IS NULL AND due_steady_s IS NULL"
    return [key for (key,) in db.execute(query)]


def read_rejection_spans(db: Db, site_key: int) -> dict[str, RejectionSpan]:
    """Return the site's rejection spans, by channel."""
    rows = db.execute("SELECT * FROM rejection_span WHERE site = ?", (site_key,))
    return {row[1]: RejectionSpan(*row[1:]) for row in rows}


def write_rejection_span(db: Db, site_key: int, span: RejectionSpan) -> None:
    """Insert or replace the span of `span.channel`."""
    query = "INSERT OR REPLACE INTO rejection_span VALUES (?, ?, ?, ?, ?, ?, ?)"
    db.execute(query, (site_key, *span))


def delete_rejection_span(db: Db, site_key: int, channel: str) -> None:
    """Delete the span of `channel`, if it has one."""
    db.execute("DELETE FROM rejection_span WHERE site = ? AND channel = ?", (site_key, channel))


def read_bucket_coverages(
    db: Db, site: Site, channels: Container[str], from_s: int, until_s: int
) -> list[tuple[int, str, float]]:
    """Return (start_s, channel, coverage) of the stored buckets of `channels` in [from_s, until_s).

    A building's records store no coverage, so each of their values counts as 1.
    """
    if site.kind == "home":
        buckets = hours.read_buckets(db, site.key, site.zone, from_s, until_s)
        coverages = ((hour.start_s, hour.channel, hour.coverage) for hour in buckets)
    else:
        rows = records.read_records(db, site.key, from_s, until_s)
        coverages = ((start_s, name, 1.0) for start_s, record in rows for name in record)
    return [coverage for coverage in coverages if coverage[1] in channels]
