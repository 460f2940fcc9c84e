"""Queries that find and delete a site's rows with a time in the future."""

from collections.abc import Container

from loadlens.store import events
from loadlens.store.database import Db
from loadlens.store.sites import WEEKLY_TABLES

_TIME_COLUMNS = {
    **dict.fromkeys((*WEEKLY_TABLES, "job"), "week_s"),
    "channel_minutes": "block_s",
    **dict.fromkeys(("record", "record_change", "building_baseline"), "start_s"),
    **dict.fromkeys(("association", "alert"), "time_s"),
}


def delete_rows_from(db: Db, site_key: int, from_s: int) -> None:
    """Delete the site's weeks, records, events and jobs that start at or after `from_s`."""
    for table, column in _TIME_COLUMNS.items():
        db.execute(f"DELETE FROM {table} WHERE site = ? AND {column} >= ?", (site_key, from_s))


def delete_final_estimates(db: Db, site_key: int, from_s: int) -> None:
    """Delete the results of closed weeks that start at or after `from_s`, but not live ones."""
    parameters = (site_key, from_s)
    db.execute("DELETE FROM appliance_week WHERE site = ? AND week_s >= ? AND NOT live", parameters)
    for table in ("appliance_total", "week_summary", "week_statistics"):
        db.execute(f"DELETE FROM {table} WHERE site = ? AND week_s >= ?", parameters)


def reset_learner(db: Db, site_key: int, kept_alert_kinds: Container[str]) -> None:
    """Delete a building's learner state, and queue all of its records as uncounted.

    Open alerts that are not of `kept_alert_kinds` are deleted: a new learner would not close them.
    """
    for alert in events.read_open_alerts(db, site_key):
        if alert.kind not in kept_alert_kinds:
            query = "DELETE FROM alert WHERE site = ? AND time_s = ? AND kind = ? AND subject = ?"
            db.execute(query, (site_key, *alert[:3]))
    db.execute("DELETE FROM habits WHERE site = ?", (site_key,))
    query = "INSERT OR REPLACE INTO record_change SELECT site, start_s, NULL FROM record"
    db.execute(f"{query} WHERE site = ?", (site_key,))


def set_site_times(db: Db, site_key: int, closed_until_s: int, imported_until_s: int) -> None:
    """Set the site's closed time and the end of its imported history, even to earlier values."""
    query = "UPDATE site SET closed_until_s = ?, imported_until_s = ? WHERE key = ?"
    db.execute(query, (closed_until_s or None, imported_until_s, site_key))
