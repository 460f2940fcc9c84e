"""Repair of a site whose imported history has rows with a mistyped, future date.

Earlier versions imported such rows. They closed the site's time until that date, which stopped its
running totals, rules and alerts.
"""

from datetime import UTC, datetime

import structlog

from loadlens.models.calendar import format_iso_utc, get_local_week
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, WEEK_S
from loadlens.pipeline.invalid_readings import METER_ALERT_KINDS
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import future_rows, hours, jobs, records
from loadlens.store.database import Db
from loadlens.store.sites import Site

# A clock time without an offset, or the rest of today in a file, may be this far ahead.
FUTURE_TOLERANCE_S = 2 * DAY_S
MIN_WALL_S = datetime(2026, 1, 1, tzinfo=UTC).timestamp()  # an earlier wall clock is not set
MAX_MISDATED_S = 31 * DAY_S
MAX_CLOCK_ERROR_S = 10 * 365 * DAY_S

log = structlog.get_logger()


def repair_future_import(db: Db, outbox: Outbox, site: Site, wall_s: float) -> bool:
    """Delete the misdated rows of `site` and reopen its time. Return whether it had any.

    `wall_s` is the current Unix time. It may be behind on a gateway without a hardware clock, so
    history that continues past it, or that is longer than MAX_MISDATED_S, is kept.
    """
    present_s = int(max(wall_s, site.last_reading_s or 0))
    if site.imported_until_s <= present_s or present_s < MIN_WALL_S:
        return False
    horizon_s = get_local_week(present_s + FUTURE_TOLERANCE_S, site.zone).end_s
    if site.imported_until_s <= horizon_s:
        return False
    bucket_s = HOUR_S if site.kind == "home" else QUARTER_S
    starts_s = _read_bucket_starts_s(db, site)
    future_starts_s = [start_s for start_s in starts_s if start_s >= horizon_s]
    end_s = max((start_s + bucket_s for start_s in starts_s if start_s < horizon_s), default=0)
    first_s = min(future_starts_s, default=site.imported_until_s)
    is_isolated = first_s - end_s > WEEK_S and len(future_starts_s) * bucket_s <= MAX_MISDATED_S
    if not (is_isolated or first_s > present_s + MAX_CLOCK_ERROR_S):
        return False
    outbox.prepare_deletion(db, site)
    future_rows.delete_rows_from(db, site.key, horizon_s)
    last_reading_s = int(site.last_reading_s or 0)
    closed_until_s = max(
        end_s, last_reading_s and get_local_week(last_reading_s, site.zone).start_s
    )
    future_rows.set_site_times(db, site.key, closed_until_s, end_s)
    if site.kind == "building":
        future_rows.reset_learner(db, site.key, METER_ALERT_KINDS)
    elif end_s:
        open_week = get_local_week(closed_until_s, site.zone)
        future_rows.delete_final_estimates(db, site.key, open_week.start_s)
        for week in hours.list_stored_weeks(db, site.key, site.zone, end_s - WEEK_S, end_s):
            jobs.add_job(db, site.key, week.start_s, max(week.start_s, end_s - WEEK_S))
    detail = f"deleted {len(future_starts_s)} imported buckets from {format_iso_utc(first_s)} on"
    log.warning("import_repaired", site=site.id, detail=detail)
    return True


def _read_bucket_starts_s(db: Db, site: Site) -> set[int]:
    span_s = (0, site.imported_until_s)
    if site.kind == "home":
        buckets = hours.read_buckets(db, site.key, site.zone, *span_s)
        return {bucket.start_s for bucket in buckets if bucket.coverage}
    return {start_s for start_s, record in records.read_records(db, site.key, *span_s) if record}
