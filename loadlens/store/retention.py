"""Deletion of a site's old data when one of its weeks closes."""

from datetime import datetime

import structlog

from loadlens.config.buildings import BuildingConfig
from loadlens.config.settings import Config
from loadlens.models.readings import DAY_S, QUARTER_S, WEEK_S
from loadlens.store import sites
from loadlens.store.database import Db, open_store_read_only
from loadlens.store.minutes import delete_minutes

_TIME_COLUMNS = {
    **dict.fromkeys(sites.WEEKLY_TABLES, "week_s"),
    **dict.fromkeys(("record", "building_baseline"), "start_s"),
}
MAX_WARNING_SITES = 5

log = structlog.get_logger()


def apply_retention(db: Db, site: sites.Site, config: Config, closed_until_s: int) -> None:
    """Delete the raw readings of `site` that can no longer be amended, and its expired results.

    Results expire only if `config` sets `retention_weeks`. Those that can be amended at
    `closed_until_s`, or that a job or an outbox entry needs, are always kept.
    """
    site_key, amendable_from_s = site.key, closed_until_s - config.amend_days * DAY_S
    db.execute(
        "DELETE FROM page WHERE site = ? AND end_s < ?", (site_key, amendable_from_s - WEEK_S)
    )
    (needed_from_s,) = db.execute(
        "SELECT min(from_s) FROM (SELECT min(from_s) AS from_s FROM outbox WHERE site = ?1"
        " UNION ALL SELECT min(week_s) FROM job WHERE site = ?1"
        " UNION ALL SELECT min(start_s) FROM record_change WHERE site = ?1"
        " UNION ALL SELECT ?2)",
        (site_key, amendable_from_s),
    ).fetchone()
    _prune_events(db, site_key, "association", "rule", needed_from_s)
    oldest_kept_s = _find_oldest_kept_s(db, site, config)
    if oldest_kept_s is None:
        return
    # An outbox entry may start inside a week, and a job also reads the previous week.
    before_s = min(oldest_kept_s, needed_from_s - 2 * WEEK_S)
    initial_change_count = db.total_changes
    for table, column in _TIME_COLUMNS.items():
        db.execute(f"DELETE FROM {table} WHERE site = ? AND {column} < ?", (site_key, before_s))
    delete_minutes(db, site_key, before_s)
    _prune_events(db, site_key, "alert", "kind, subject", before_s)
    if db.total_changes > initial_change_count:
        log.warning(
            "results_deleted",
            site=site.id,
            before=_format_date(site, before_s),
            retention_weeks=config.retention_weeks,
        )
    db.execute("DELETE FROM sent_points WHERE site = ? AND end_s < ?", (site_key, before_s))


def build_retention_warning(config: Config) -> str:
    """Return a warning about the stored results that `retention_weeks` will delete, or ""."""
    if config.retention_weeks is None:
        return ""
    with open_store_read_only(config.state_dir) as db:
        expiring = [
            f"{site.id} before {_format_date(site, oldest_kept_s)}"
            for site in sites.list_sites(db)
            if (oldest_kept_s := _find_oldest_kept_s(db, site, config)) is not None
        ]
    if not expiring:
        return ""
    if len(expiring) > MAX_WARNING_SITES:
        expiring[MAX_WARNING_SITES:] = [f"and of {len(expiring) - MAX_WARNING_SITES:,} more sites"]
    return (
        f"Warning: when the next week closes, retention_weeks = {config.retention_weeks} deletes "
        f"the results of {', '.join(expiring)}. Remove that key from the config to keep them."
    )


def _find_oldest_kept_s(db: Db, site: sites.Site, config: Config) -> int | None:
    """Return the start of the site's oldest retained data, or None if nothing has expired.

    Counting the weeks that have data, instead of comparing dates, makes a clock jump harmless.
    """
    if (week_count := config.retention_weeks) is None:
        return None
    if isinstance(entry := config.find_entry(site.id, site.source), BuildingConfig):
        # The learner reads a record once more when it leaves the window.
        week_count = max(week_count, entry.window_days // 7 + 3)
    table, kept_count = (
        ("channel_week", week_count)
        if site.kind == "home"
        else ("record", week_count * WEEK_S // QUARTER_S + 1)
    )
    column = _TIME_COLUMNS[table]
    rows = db.execute(
        f"SELECT DISTINCT {column} FROM {table} WHERE site = ? ORDER BY 1 DESC LIMIT 2 OFFSET ?",
        (site.key, kept_count - 1),
    ).fetchall()
    return rows[0][0] if len(rows) == 2 else None


def _format_date(site: sites.Site, time_s: int) -> str:
    return datetime.fromtimestamp(time_s, site.zone).date().isoformat()


def _prune_events(db: Db, site_key: int, table: str, series_columns: str, before_s: int) -> None:
    """Delete events before `before_s`, except the last of each series: it is the current state."""
    db.execute(
        f"DELETE FROM {table} WHERE site = ?1 AND time_s < ?2 AND ({series_columns}, time_s)"
        f" NOT IN (SELECT {series_columns}, max(time_s) FROM {table} WHERE site = ?1"
        f" GROUP BY {series_columns})",
        (site_key, before_s),
    )
