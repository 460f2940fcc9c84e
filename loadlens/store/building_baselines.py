"""The measured and the expected energy of a building's meters, by hour."""

from collections.abc import Sequence
from math import isnan, nan

from loadlens.models.habits.changes import BaselineHour
from loadlens.store.database import Db


def write_baseline_hours(db: Db, site_key: int, hours: Sequence[BaselineHour]) -> None:
    """Store `hours`. One without `expected_kwh` only amends the `kwh` of a stored hour."""
    # SQLite stores NaN as NULL.
    db.executemany(
        "INSERT OR REPLACE INTO building_baseline VALUES (?, ?, ?, ?, ?, ?, ?)",
        ((site_key, *hour) for hour in hours if not isnan(hour.expected_kwh)),
    )
    db.executemany(
        "UPDATE building_baseline SET kwh = ?4 WHERE site = ?1 AND start_s = ?2 AND variable = ?3",
        ((site_key, *hour[:3]) for hour in hours if isnan(hour.expected_kwh)),
    )


def read_baseline_hours(db: Db, site_key: int, from_s: int, until_s: int) -> list[BaselineHour]:
    """Return the hours that start in [from_s, until_s), oldest first."""
    rows = db.execute(
        "SELECT start_s, variable, kwh, expected_kwh, low_kwh, high_kwh FROM building_baseline"
        " WHERE site = ? AND start_s >= ? AND start_s < ? ORDER BY start_s, variable",
        (site_key, from_s, until_s),
    )
    return [
        BaselineHour(start_s, variable, nan if kwh is None else kwh, *prediction)
        for start_s, variable, kwh, *prediction in rows
    ]
