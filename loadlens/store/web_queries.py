"""Queries that only the web page uses: filtering and ranking sites, and navigating weeks."""

from typing import NamedTuple
from unicodedata import normalize

import msgspec

from loadlens.store.database import Db
from loadlens.store.sites import WRONG_CLOCK_REASON

ALL_CATEGORIES = "*"  # ranks by the sum of all categories

_SITES_WITH_PROBLEMS = f"""
    SELECT site AS key FROM (
        SELECT site, kind, subject, max(time_s) AS opened_s, active FROM alert
        GROUP BY site, kind, subject
    ) LEFT JOIN alert_review USING (site, kind, subject, opened_s)
    WHERE active AND is_false IS NOT 1
        AND coalesce(snoozed_until_wall_s, 0) <= CAST(strftime('%s') AS INTEGER)
    UNION SELECT key FROM rejection JOIN site ON id = site_id
    WHERE last_wall_s >= :rejected_from_s AND NOT is_resolved AND reason != '{WRONG_CLOCK_REASON}'
"""
# SQLite's lower() only converts ASCII, but it is much faster than a call to Python.
_FOLDED_ID = "CASE length(CAST(id AS BLOB)) WHEN length(id) THEN lower(id) ELSE fold_case(id) END"
_STATISTIC = "(SELECT value FROM home_statistic WHERE site = key AND name = :statistic)"
_MATCHES = (
    f"(:text = '' OR instr({_FOLDED_ID}, :text))"
    f" AND (NOT :unhealthy_only OR key IN ({_SITES_WITH_PROBLEMS}))"
    f" AND (:statistic = '' OR {_STATISTIC} >= :minimum)"
)
_LAST_WEEK = "SELECT max(week_s) FROM appliance_total WHERE site = key"


class SiteFilter(NamedTuple):
    """The selection and order of the site list."""

    text: str = ""  # a substring of the id
    unhealthy_only: bool = False  # only sites with an open alert or a recent rejection
    rejected_from_s: float = 0  # rejections from this wall time on are recent
    category: str = ""  # ranks homes by this category; if empty, all sites are ordered by id
    weeks_s: tuple[int, int] = (0, 2**62)  # a home's last week in this range determines its rank
    statistic: str = ""  # selects homes by this statistic, and orders them unless `category` does
    minimum: float = 0  # of `statistic`


def fold_case(text: str) -> str:
    """Return `text` in a form that is equal for all its spellings in upper and lower case."""
    # The Turkish dotted and dotless i each fold to a different letter than I does.
    return normalize("NFKC", text).casefold().replace("i\u0307", "i").replace("\u0131", "i")


def find_sites(db: Db, site_filter: SiteFilter) -> list[int]:
    """Return the ordered keys of the sites that match `site_filter`."""
    db.create_function("fold_case", 1, fold_case, deterministic=True)
    parameters = {
        **site_filter._asdict(),
        "text": fold_case(site_filter.text),
        "from_s": site_filter.weeks_s[0],
        "until_s": site_filter.weeks_s[1],
    }
    if site_filter.category:
        query = f"""
            SELECT key FROM (SELECT key, id, (
                SELECT sum(kwh) FROM appliance_total WHERE site = key
                AND week_s = ({_LAST_WEEK} AND week_s >= :from_s AND week_s < :until_s)
                AND {"1" if site_filter.category == ALL_CATEGORIES else "category = :category"}
            ) AS kwh FROM site WHERE {_MATCHES} LIMIT -1) WHERE kwh NOT NULL ORDER BY kwh DESC, id
        """
    else:
        order = f"{_STATISTIC} DESC, id" if site_filter.statistic else "id"
        query = f"SELECT key FROM site WHERE {_MATCHES} ORDER BY {order}"
    # Aggregating in SQLite avoids holding the GIL for each row.
    (keys,) = db.execute(f"SELECT json_group_array(key) FROM ({query})", parameters).fetchone()
    return msgspec.json.decode(keys, type=list[int])


def read_statistic(db: Db, site_key: int, name: str) -> float | None:
    """Return the statistic `name` of the home's last year, or None if it is unknown."""
    query = "SELECT max(value) FROM home_statistic WHERE site = ? AND name = ?"
    value: float | None = db.execute(query, (site_key, name)).fetchone()[0]
    return value


def count_sites_with_problems(db: Db, rejected_from_s: float) -> int:
    """Count the sites with an open alert, or with a rejection at or after `rejected_from_s`."""
    query = f"SELECT count(*) FROM ({_SITES_WITH_PROBLEMS})"
    return int(db.execute(query, {"rejected_from_s": rejected_from_s}).fetchone()[0])


def find_last_week_s(db: Db, site_key: int, from_s: int, until_s: int) -> int | None:
    """Return the start of the home's last closed week that starts in the range, if there is one."""
    query = "SELECT max(week_s) FROM appliance_total WHERE site = ? AND week_s >= ? AND week_s < ?"
    week_s: int | None = db.execute(query, (site_key, from_s, until_s)).fetchone()[0]
    return week_s


def sample_categories(db: Db, home_count: int) -> list[str]:
    """Return the categories in the last closed week of the first `home_count` homes.

    A scan of all weeks would read most of the store.
    """
    rows = db.execute(
        "SELECT DISTINCT category FROM (SELECT key FROM site WHERE kind = 'home' LIMIT ?)"
        f" CROSS JOIN appliance_total ON site = key AND week_s = ({_LAST_WEEK})",
        (home_count,),
    )
    return [category for (category,) in rows]


def find_next_record_s(db: Db, site_key: int, from_s: int) -> int | None:
    """Return the start of the building's first record at or after `from_s`, if there is one."""
    query = "SELECT min(start_s) FROM record WHERE site = ? AND start_s >= ?"
    start_s: int | None = db.execute(query, (site_key, from_s)).fetchone()[0]
    return start_s


def find_last_record_s(db: Db, site_key: int, until_s: int, variable: str | None) -> int | None:
    """Return the start of the last record before `until_s` that has `variable`, or any if None."""
    key = b"" if variable is None else msgspec.json.encode(variable)
    row = db.execute(
        "SELECT start_s FROM record WHERE site = ? AND start_s < ? AND instr(fields, ?)"
        " ORDER BY start_s DESC LIMIT 1",
        (site_key, until_s, key + b":"),
    ).fetchone()
    return int(row[0]) if row else None


def read_estimated_variables(
    db: Db, site_key: int, from_s: int, until_s: int
) -> dict[int, list[str]]:
    """Return the interpolated variables of each record in [from_s, until_s), by its start."""
    rows = db.execute(
        "SELECT start_s, estimated FROM record"
        " WHERE site = ? AND start_s >= ? AND start_s < ? AND estimated NOT NULL",
        (site_key, from_s, until_s),
    )
    return {start_s: msgspec.json.decode(names) for start_s, names in rows}
