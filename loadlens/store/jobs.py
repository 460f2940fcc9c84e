"""The queue of home-weeks whose appliance estimates must be computed."""

from collections.abc import Iterator
from typing import NamedTuple

from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.store.database import Db


class Job(NamedTuple):
    """A home-week to estimate. `version` increases each time that it is requested again."""

    site_key: int
    week_s: int
    live_from_s: int
    version: int


def add_job(db: Db, site_key: int, week_s: int, live_from_s: int) -> None:
    """Request estimates for the week at `week_s`, with live estimates from `live_from_s` on."""
    db.execute(
        "INSERT INTO job (site, week_s, live_from_s) VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET"
        " live_from_s = min(live_from_s, excluded.live_from_s), version = version + 1",
        (site_key, week_s, live_from_s),
    )


def iter_pending_sites(db: Db, after_site_key: int) -> Iterator[tuple[int, int]]:
    """Yield (site key, approximate live hours of its oldest job), ascending after the given key."""
    query = (
        "SELECT site, (min(coalesce(closed_until_s, 0), week_s + ?2) - live_from_s) / ?3"
        " FROM job JOIN site ON key = site WHERE site > ?1 ORDER BY site, week_s LIMIT 1"
    )
    while row := db.execute(query, (after_site_key, WEEK_S, HOUR_S)).fetchone():
        yield row
        after_site_key = row[0]


def has_job(db: Db, site_key: int, week_s: int) -> bool:
    """Return whether the site's week at `week_s` is waiting to be estimated."""
    query = "SELECT 1 FROM job WHERE site = ? AND week_s = ?"
    return db.execute(query, (site_key, week_s)).fetchone() is not None


def get_oldest_job(db: Db, site_key: int) -> Job:
    """Return the site's job with the earliest week, on whose result later weeks depend."""
    query = "SELECT * FROM job WHERE site = ? ORDER BY week_s LIMIT 1"
    return Job._make(db.execute(query, (site_key,)).fetchone())


def finish_job(db: Db, job: Job) -> None:
    """Delete `job`, unless it was requested again while it ran."""
    db.execute(
        "DELETE FROM job WHERE site = ? AND week_s = ? AND version = ?",
        (job.site_key, job.week_s, job.version),
    )


def count_jobs(db: Db) -> int:
    """Return the number of pending home-weeks plus that of closed, uncounted building records."""
    (job_count,) = db.execute(
        "SELECT (SELECT count(*) FROM job) + (SELECT count(*) FROM record_change"
        " JOIN site ON key = site WHERE start_s < closed_until_s)"
    ).fetchone()
    return int(job_count)
