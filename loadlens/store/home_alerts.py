"""The progress of a home's fault detectors, and its absences. Writes need a transaction."""

from loadlens.models.home_alerts.faults import AwayPeriod
from loadlens.store.database import Db


def get_checked_until_s(db: Db, site_key: int) -> int | None:
    """Return the end of the last evaluated hour, or None if no hour has been evaluated."""
    query = "SELECT checked_until_s FROM home_alert_cursor WHERE site = ?"
    row = db.execute(query, (site_key,)).fetchone()
    return int(row[0]) if row else None


def set_checked_until(db: Db, site_key: int, until_s: int) -> None:
    """Record that the site's hours before `until_s` have been evaluated."""
    db.execute("INSERT OR REPLACE INTO home_alert_cursor VALUES (?, ?)", (site_key, until_s))


def read_away_periods(db: Db, site_key: int) -> list[AwayPeriod]:
    """Return the site's stored absences, which are disjoint, in ascending order."""
    query = "SELECT from_s, until_s FROM away_period WHERE site = ? ORDER BY from_s"
    return list(map(AwayPeriod._make, db.execute(query, (site_key,))))


def add_away_period(db: Db, site_key: int, period: AwayPeriod) -> None:
    """Store `period`. It replaces the parts of stored absences from its start to its end."""
    db.execute(
        "DELETE FROM away_period WHERE site = ? AND from_s >= ? AND from_s < ?", (site_key, *period)
    )
    end_away_period(db, site_key, period.from_s)
    db.execute("INSERT INTO away_period VALUES (?, ?, ?)", (site_key, *period))


def end_away_period(db: Db, site_key: int, time_s: int) -> bool:
    """End at `time_s` the absence that contains it, or delete one that starts then.

    Returns whether there was one.
    """
    change_count, parameters = db.total_changes, (site_key, time_s)
    db.execute("DELETE FROM away_period WHERE site = ? AND from_s = ?", parameters)
    query = "UPDATE away_period SET until_s = ?2 WHERE site = ?1 AND from_s < ?2 AND until_s > ?2"
    db.execute(query, parameters)
    return db.total_changes > change_count
