"""The records of a home's closed weeks, and the statistics that the site list filters by."""

from typing import NamedTuple

import numpy as np

from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.models.summary.statistics import MAX_SUMMARY_WEEKS, Statistics
from loadlens.models.summary.weeks import WEEK_DTYPE, WeekRecords
from loadlens.store.database import Db
from loadlens.store.sites import Site


class AdjacentWeeks(NamedTuple):
    """A home's latest records, ascending, before and after the week that is being estimated."""

    earlier: WeekRecords
    later: WeekRecords


def read_adjacent_weeks(db: Db, site: Site, week_s: int) -> AdjacentWeeks | None:
    """Return the records of the weeks other than that at `week_s`, to update the statistics.

    The result is None if a later closed week has a job, which will update them anyway.
    """
    query = "SELECT 1 FROM job WHERE site = ? AND week_s > ? AND week_s + ? <= ?"
    if db.execute(query, (site.key, week_s, WEEK_S + HOUR_S, site.closed_until_s)).fetchone():
        return None
    rows = db.execute(
        "SELECT week_s, record FROM week_statistics WHERE site = ? ORDER BY week_s DESC LIMIT ?",
        (site.key, MAX_SUMMARY_WEEKS + 1),
    ).fetchall()[::-1]
    starts_s = np.array([start_s for start_s, _ in rows], np.int64)
    records = np.frombuffer(b"".join(record for _, record in rows), WEEK_DTYPE)
    return AdjacentWeeks(records[starts_s < week_s], records[starts_s > week_s])


def write_week(
    db: Db, site_key: int, week_s: int, record: WeekRecords, statistics: Statistics | None
) -> None:
    """Store the `record` of the week at `week_s`, and the home's `statistics` unless None."""
    row = (site_key, week_s, record.tobytes())
    db.execute("INSERT OR REPLACE INTO week_statistics VALUES (?, ?, ?)", row)
    if statistics is not None:
        db.execute("DELETE FROM home_statistic WHERE site = ?", (site_key,))
        db.executemany(
            "INSERT INTO home_statistic VALUES (?, ?, ?)",
            [(site_key, name, value) for name, value in statistics.items() if value is not None],
        )
