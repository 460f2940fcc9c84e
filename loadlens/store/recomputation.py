"""The record of what each home's estimates were computed from, and requests to recompute them."""

from collections.abc import Iterator

import numpy as np

from loadlens.models.readings import HOUR_S
from loadlens.store import appliances, hours, jobs
from loadlens.store.database import Db
from loadlens.store.sites import Site

_MAX_TIME_S = 2**35


def request_recomputation(db: Db, site: Site, from_s: int = 0, until_s: int = _MAX_TIME_S) -> None:
    """Enqueue the stored weeks of `site` that overlap [from_s, until_s), in the open transaction.

    The jobs replace its estimates and runs, and enqueue those that change for every sink.
    """
    for week in hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s):
        live_from_s = week.start_s
        if week.end_s <= (site.closed_until_s or 0):  # imported weeks get no new live estimates
            live = appliances.read_estimates(db, site.key, week.start_s, live=True)
            live_hours = np.flatnonzero(~np.isnan(live.kwh).all(axis=1)) if live else ()
            live_from_s += HOUR_S * int(min(live_hours, default=week.hour_count))
        jobs.add_job(db, site.key, week.start_s, live_from_s)
    query = "UPDATE estimation SET recomputation_count = recomputation_count + 1 WHERE site = ?"
    db.execute(query, (site.key,))


def get_recomputation_count(db: Db, site_key: int) -> int:
    """Return the number of calls of `request_recomputation` since the site's first estimate."""
    query = "SELECT coalesce(max(recomputation_count), 0) FROM estimation WHERE site = ?"
    return int(db.execute(query, (site_key,)).fetchone()[0])


def iter_fingerprints(db: Db, after_site_key: int) -> Iterator[tuple[int, str]]:
    """Yield (site key, fingerprint) of the homes with estimates, ascending after the given key."""
    query = "SELECT site, fingerprint FROM estimation WHERE site > ? ORDER BY site LIMIT 100"
    while rows := db.execute(query, (after_site_key,)).fetchall():
        yield from rows
        after_site_key = rows[-1][0]


def set_fingerprint(db: Db, site_key: int, fingerprint: str) -> None:
    """Record that all estimates of the site are computed, or enqueued, with `fingerprint`."""
    db.execute("UPDATE estimation SET fingerprint = ? WHERE site = ?", (fingerprint, site_key))


def merge_fingerprint(db: Db, site_key: int, fingerprint: str) -> bool:
    """Record that a job ran with `fingerprint`. Return whether it contradicts the stored one."""
    query = "INSERT OR IGNORE INTO estimation (site, fingerprint) VALUES (?, ?)"
    db.execute(query, (site_key, fingerprint))
    query = "UPDATE estimation SET fingerprint = '' WHERE site = ? AND fingerprint NOT IN (?, '')"
    return db.execute(query, (site_key, fingerprint)).rowcount > 0
