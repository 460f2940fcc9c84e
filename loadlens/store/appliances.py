"""A home's appliance estimates: hourly arrays per week, and weekly totals."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from loadlens.arrays import Floats
from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.store.database import Db


class ApplianceWeek(NamedTuple):
    """The hourly estimates of one week, with the name of the model that produced them."""

    model: str
    categories: list[str]
    kwh: Floats  # (hours from the week's start, categories), NaN without an estimate


class WeeklyTotal(NamedTuple):
    """One category's energy in a closed week. The field names are those of `appliance_week`."""

    kwh: float
    low_kwh: float | None  # the 80% interval
    high_kwh: float | None


class EstimateChange(NamedTuple):
    """The range of hours whose estimates changed."""

    from_s: int
    until_s: int


def read_estimates(db: Db, site_key: int, week_s: int, *, live: bool) -> ApplianceWeek | None:
    """Return the live or final estimates of the week that starts at `week_s`, if it has any."""
    row = db.execute(
        "SELECT model, categories, kwh FROM appliance_week"
        " WHERE site = ? AND live = ? AND week_s = ?",
        (site_key, live, week_s),
    ).fetchone()
    if row is None:
        return None
    categories = msgspec.json.decode(row[1])
    return ApplianceWeek(row[0], categories, np.frombuffer(row[2]).reshape(-1, len(categories)))


def write_estimates(
    db: Db, site_key: int, week_s: int, estimates: ApplianceWeek, first_hour: int, *, live: bool
) -> EstimateChange | None:
    """Replace the week's estimates from hour index `first_hour` on. Return the change, if any.

    An estimate that no longer exists becomes zero, because sinks do not delete points.
    """
    stored = read_estimates(db, site_key, week_s, live=live)
    categories = list(
        dict.fromkeys([*(stored.categories if stored else ()), *estimates.categories])
    )
    if not categories:
        return None
    hour_count = max(first_hour + len(estimates.kwh), len(stored.kwh) if stored else 0)
    previous_kwh = np.full((hour_count, len(categories)), np.nan)
    if stored:
        previous_kwh[: len(stored.kwh), : len(stored.categories)] = stored.kwh
    kwh = previous_kwh.copy()
    previous_kwh, updated_kwh = previous_kwh[first_hour:], kwh[first_hour:]
    updated_kwh[:] = np.nan
    columns = [categories.index(name) for name in estimates.categories]
    updated_kwh[: len(estimates.kwh), columns] = estimates.kwh
    updated_kwh[np.isnan(updated_kwh) & ~np.isnan(previous_kwh)] = 0
    is_changed = (updated_kwh != previous_kwh) & ~np.isnan(updated_kwh)
    changed_hours = np.flatnonzero(is_changed.any(axis=1))
    if not len(changed_hours):
        return None
    db.execute(
        "INSERT INTO appliance_week VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
        " model = excluded.model, categories = excluded.categories, kwh = excluded.kwh",
        (
            site_key,
            live,
            week_s,
            estimates.model,
            msgspec.json.encode(categories).decode(),
            kwh.tobytes(),
        ),
    )
    start_s = week_s + first_hour * HOUR_S
    start_index, end_index = int(changed_hours[0]), int(changed_hours[-1]) + 1
    return EstimateChange(start_s + start_index * HOUR_S, start_s + end_index * HOUR_S)


def write_weekly_totals(
    db: Db, site_key: int, week_s: int, totals: Mapping[str, WeeklyTotal]
) -> None:
    """Replace the week's totals. A stored category that `totals` lacks becomes zero."""
    db.execute(
        "UPDATE appliance_total SET kwh = 0, low_kwh = 0, high_kwh = 0"
        " WHERE site = ? AND week_s = ?",
        (site_key, week_s),
    )
    db.executemany(
        "INSERT OR REPLACE INTO appliance_total VALUES (?, ?, ?, ?, ?, ?)",
        [(site_key, week_s, category, *total) for category, total in totals.items()],
    )


def read_weekly_totals(
    db: Db, site_key: int, from_s: int, until_s: int
) -> dict[int, dict[str, WeeklyTotal]]:
    """Return the totals of the closed weeks that start in the range, by week start and category."""
    totals_by_week: dict[int, dict[str, WeeklyTotal]] = {}
    for week_s, category, *total in db.execute(
        "SELECT week_s, category, kwh, low_kwh, high_kwh FROM appliance_total"
        " WHERE site = ? AND week_s >= ? AND week_s < ? ORDER BY week_s",
        (site_key, from_s, until_s),
    ):
        totals_by_week.setdefault(week_s, {})[category] = WeeklyTotal(*total)
    return totals_by_week


def write_week_summary(db: Db, site_key: int, week_s: int, summary: Floats) -> None:
    """Store the feature vector of a closed week, which the model uses for later weeks."""
    row = (site_key, week_s, summary.astype("<f8").tobytes())
    db.execute("INSERT OR REPLACE INTO week_summary VALUES (?, ?, ?)", row)


def read_week_summaries(db: Db, site_key: int, week_s: int, shape: tuple[int, int]) -> Floats:
    """Return the summaries of the weeks before `week_s`, newest first.

    The result has `shape` (weeks, features), and NaN in the rows of weeks without a summary.
    """
    summary_matrix = np.full(shape, np.nan)
    rows = db.execute(
        "SELECT (?2 - week_s + ?3 / 2) / ?3 - 1, summary FROM week_summary"
        " WHERE site = ?1 AND week_s < ?2 AND week_s > ?2 - ?4 * ?3 - ?3 / 2",
        (site_key, week_s, WEEK_S, shape[0]),
    ).fetchall()
    for week_index, blob in rows:
        summary = np.frombuffer(blob)  # one that an earlier release stored has no signature
        summary_matrix[week_index, : len(summary)] = summary
    return summary_matrix
