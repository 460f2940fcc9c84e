"""Damaged meter state and journal pages, set aside so that ingestion continues."""

import time

import structlog

from loadlens.models.readings import DAY_S
from loadlens.store.database import Db

ALARM_DURATION_S = DAY_S
MAX_ALARM_SITES = 5

log = structlog.get_logger()


def quarantine_blob(db: Db, site_key: int, subject: str, blob: object, error: Exception) -> bool:
    """Keep a copy of the site's `blob`, whose decoding raised `error`.

    `subject` names the blob in messages. The site's closed buckets can no longer be recomputed
    from complete readings, so from now on only a bucket of at least their quality replaces them.
    Returns False, and does nothing, if `db` is read-only.
    """
    if db.execute("PRAGMA query_only").fetchone()[0]:
        return False
    wall_s = time.time()
    db.execute("INSERT INTO quarantine VALUES (?, ?, ?, ?)", (site_key, wall_s, subject, blob))
    ((site_id,),) = db.execute(
        "UPDATE site SET imported_until_s = max(imported_until_s, coalesce(closed_until_s, 0))"
        " WHERE key = ? RETURNING id",
        (site_key,),
    ).fetchall()
    log.error("quarantined", site=site_id, subject=subject, detail=str(error))
    return True


def build_quarantine_alarm(db: Db) -> str:
    """Return the alarm for what was quarantined in the last ALARM_DURATION_S, or ""."""
    rows = db.execute(
        "SELECT DISTINCT subject || ' of ' || id FROM quarantine CROSS JOIN site ON key = site"
        " WHERE wall_s > ? LIMIT ?",
        (time.time() - ALARM_DURATION_S, MAX_ALARM_SITES),
    ).fetchall()
    if not rows:
        return ""
    return (
        f"damaged and set aside: {', '.join(subject for (subject,) in rows)}. Stored results are "
        "intact and metering continues; check the disk"
    )
