"""The queue of notifications, and each service's position in it. Writes need a transaction."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

import msgspec

from loadlens.models.readings import DAY_S
from loadlens.store.database import Db

# A delivered row prevents a repetition for this long.
RETENTION_S = 30 * DAY_S


class Notification(NamedTuple):
    """An event to notify. `kind` and `subject` name an alert series, and are "" for a summary."""

    site_key: int
    event: Literal["alert", "reminder", "summary"]
    kind: str
    subject: str
    time_s: int  # of the alert's point, the end of its snooze, or the start of the week


class ServiceState(NamedTuple):
    """What one service has received."""

    last_notification_id: int
    sent_wall_s: list[float]  # the times of its recent messages


def add_notifications(db: Db, notifications: Iterable[Notification], wall_s: float) -> None:
    """Enqueue those of `notifications` that have not been enqueued before."""
    db.executemany(
        "INSERT OR IGNORE INTO notification VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        [(*notification, int(wall_s)) for notification in notifications],
    )


def is_enqueued(db: Db, notification: Notification) -> bool:
    """Return whether `notification` has been enqueued."""
    query = "SELECT 1 FROM notification WHERE (site, event, kind, subject, time_s) = (?,?,?,?,?)"
    return db.execute(query, notification).fetchone() is not None


def find_reminders(db: Db, wall_s: float) -> list[Notification]:
    """Return a reminder for each snooze that ended in the RETENTION_S before `wall_s`."""
    rows = db.execute(
        "SELECT site, 'reminder', kind, subject, snoozed_until_wall_s FROM alert_review"
        " WHERE snoozed_until_wall_s BETWEEN ? AND ?",
        (wall_s - RETENTION_S, wall_s),
    )
    return list(map(Notification._make, rows))


def read_pending(db: Db, after_id: int, limit: int) -> tuple[list[Notification], int, int]:
    """Return the newest `limit` notifications after `after_id`, their total count and last id."""
    query = "SELECT count(*), coalesce(max(id), ?1) FROM notification WHERE id > ?1"
    count, last_id = db.execute(query, (after_id,)).fetchone()
    rows = db.execute(
        "SELECT site, event, kind, subject, time_s FROM notification"
        " WHERE id > ? AND id <= ? ORDER BY id DESC LIMIT ?",
        (after_id, last_id, limit),
    ).fetchall()
    return [Notification._make(row) for row in reversed(rows)], count, last_id


def read_service_states(db: Db) -> dict[str, ServiceState]:
    """Return the state of each service by its key."""
    rows = db.execute("SELECT * FROM notification_service")
    return {key: ServiceState(last_id, msgspec.json.decode(times)) for key, last_id, times in rows}


def write_service_state(db: Db, key: str, state: ServiceState) -> None:
    """Insert or replace the state of the service `key`."""
    row = (key, state.last_notification_id, msgspec.json.encode(state.sent_wall_s))
    db.execute("INSERT OR REPLACE INTO notification_service VALUES (?, ?, ?)", row)


def set_services(db: Db, keys: Collection[str]) -> None:
    """Keep a state for exactly `keys`. A new service gets what any old one has not received."""
    states = read_service_states(db)
    last_id = min((state.last_notification_id for state in states.values()), default=0)
    for key in set(keys) - states.keys():
        write_service_state(db, key, ServiceState(last_id, []))
    for key in states.keys() - set(keys):
        db.execute("DELETE FROM notification_service WHERE key = ?", (key,))


def delete_expired(db: Db, wall_s: float) -> None:
    """Delete the alerts and reminders that every service has, once RETENTION_S has passed."""
    db.execute(
        "DELETE FROM notification WHERE event != 'summary' AND queued_wall_s < ?"
        " AND id <= (SELECT min(last_notification_id) FROM notification_service)",
        (wall_s - RETENTION_S - 1,),
    )
