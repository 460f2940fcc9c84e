"""Alert and association events."""

import msgspec

from loadlens.models.habits.changes import AlertPoint
from loadlens.store.database import Db

type Fields = dict[str, float | bool | str]


def write_alert(db: Db, site_key: int, alert: AlertPoint) -> None:
    """Store the event that opens or closes an alert."""
    row = (site_key, *alert[:-1], msgspec.json.encode(alert.evidence))
    db.execute("INSERT OR REPLACE INTO alert VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def read_alerts(db: Db, site_key: int, from_s: int, until_s: int) -> list[AlertPoint]:
    """Return the site's alert events in [from_s, until_s), oldest first."""
    rows = db.execute(
        "SELECT time_s, kind, subject, message, active, evidence FROM alert"
        " WHERE site = ? AND time_s >= ? AND time_s < ? ORDER BY time_s",
        (site_key, from_s, until_s),
    )
    return [_decode_alert(*row) for row in rows]


def read_open_alerts(db: Db, site_key: int) -> list[AlertPoint]:
    """Return the last event of each (kind, subject) whose alert is still active."""
    # SQLite takes the bare columns from the row that has the maximum.
    rows = db.execute(
        "SELECT max(time_s), kind, subject, message, active, evidence FROM alert"
        " WHERE site = ? GROUP BY kind, subject",
        (site_key,),
    )
    return [alert for row in rows if (alert := _decode_alert(*row)).active]


def find_last_alert(db: Db, site_key: int, kind: str, subject: str) -> AlertPoint | None:
    """Return the last event of one alert series, or None if it has none."""
    row = db.execute(
        "SELECT time_s, kind, subject, message, active, evidence FROM alert"
        " WHERE site = ? AND kind = ? AND subject = ? ORDER BY time_s DESC LIMIT 1",
        (site_key, kind, subject),
    ).fetchone()
    return _decode_alert(*row) if row else None


def find_sites_with_alerts(db: Db) -> set[int]:
    """Return the keys of the sites that have any alert event."""
    return {site_key for (site_key,) in db.execute("SELECT DISTINCT site FROM alert")}


def write_association(db: Db, site_key: int, time_s: int, rule: str, fields: Fields) -> None:
    """Store the `fields` that the rule key `rule` has from `time_s` on."""
    row = (site_key, time_s, rule, msgspec.json.encode(fields))
    db.execute("INSERT OR REPLACE INTO association VALUES (?, ?, ?, ?)", row)


def read_associations(
    db: Db, site_key: int, from_s: int, until_s: int
) -> list[tuple[int, str, Fields]]:
    """Return the events in [from_s, until_s) as (time_s, rule, fields), oldest first."""
    rows = db.execute(
        "SELECT time_s, rule, fields FROM association"
        " WHERE site = ? AND time_s >= ? AND time_s < ? ORDER BY time_s, rule",
        (site_key, from_s, until_s),
    )
    return [(time_s, rule, msgspec.json.decode(fields)) for time_s, rule, fields in rows]


def _decode_alert(
    time_s: int, kind: str, subject: str, message: str, active: int, evidence: bytes
) -> AlertPoint:
    return AlertPoint(time_s, kind, subject, message, bool(active), msgspec.json.decode(evidence))
