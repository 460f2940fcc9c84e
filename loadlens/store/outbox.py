"""The outbox: a log of changed results, which each sink reads through its own cursor.

An entry identifies a time range of one site's measurement and contains no values, so a sink always
delivers the current contents of the store. Functions that write run in the caller's transaction.
"""

from collections.abc import Iterable
from typing import NamedTuple

from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.store.database import Db

MAX_REFUSED_LINES = 100_000

_INSERT = "INSERT INTO outbox (site, measurement, from_s, until_s, sink, forced, queued_wall_s)"
_NOW_S = "CAST(strftime('%s') AS INTEGER)"
_CURSOR = "(SELECT last_entry_id FROM sink WHERE name = :sink_name)"


class OutboxEntry(NamedTuple):
    """A change to the points of `measurement` in [from_s, until_s) at one site."""

    id: int
    site_key: int
    measurement: str
    from_s: int
    until_s: int
    sink_name: str | None  # None addresses every sink
    forced: bool = False  # replace even the points that the destination has in a better version


class SourceTable(NamedTuple):
    """The table whose rows determine the time ranges in which a measurement has points."""

    name: str
    time_column: str
    row_duration_s: int


# A local week can be one hour longer than WEEK_S.
HOME_WEEKS = SourceTable("channel_week", "week_s", WEEK_S + HOUR_S)
RECORDS = SourceTable("record", "start_s", 1)
ASSOCIATIONS = SourceTable("association", "time_s", 1)
ALERTS = SourceTable("alert", "time_s", 1)


def add_entry(db: Db, site_key: int, measurement: str, from_s: int, until_s: int) -> None:
    """Enqueue the points of `measurement` in [from_s, until_s) for every sink."""
    row = (site_key, measurement, from_s, until_s)
    db.execute(f"{_INSERT} VALUES (?, ?, ?, ?, NULL, 0, {_NOW_S})", row)


def add_stored_ranges(
    db: Db,
    measurement: str,
    source: SourceTable,
    *,
    site_key: int | None = None,
    sink_name: str | None = None,
    forced: bool = False,
) -> None:
    """Enqueue all stored points of `measurement`, one entry per site and week.

    `site_key` restricts the entries to one site, and `sink_name` addresses them to one sink.
    `forced` becomes `OutboxEntry.forced`.
    """
    column = source.time_column
    condition = "" if site_key is None else f"WHERE site = {site_key:d}"
    db.execute(
        f"{_INSERT} SELECT site, ?, min({column}), max({column}) + ?, ?, ?, {_NOW_S}"
        f" FROM {source.name} {condition} GROUP BY site, {column} / {WEEK_S}",
        (measurement, source.row_duration_s, sink_name, forced),
    )


def read_pending_entries(db: Db, sink_name: str, limit: int) -> list[OutboxEntry]:
    """Return up to `limit` entries after the cursor of `sink_name`, oldest first."""
    rows = db.execute(
        "SELECT id, site, measurement, from_s, until_s, sink, forced FROM outbox"
        f" WHERE id > {_CURSOR} ORDER BY id LIMIT :limit",
        {"sink_name": sink_name, "limit": limit},
    )
    return list(map(OutboxEntry._make, rows))


def confirm_entries(
    db: Db, sink_name: str, last_entry_id: int, refused_lines: Iterable[tuple[str, str]] = ()
) -> None:
    """Move the cursor of `sink_name` to `last_entry_id`, and record its (line, reason) refusals."""
    db.execute("UPDATE sink SET last_entry_id = ? WHERE name = ?", (last_entry_id, sink_name))
    delete_delivered_entries(db)
    db.executemany(
        f"INSERT OR REPLACE INTO refused_line VALUES (?, ?, {_NOW_S}, ?)",
        [(line, reason, sink_name) for line, reason in refused_lines],
    )
    db.execute(
        "DELETE FROM refused_line WHERE rowid <= (SELECT max(rowid) FROM refused_line) - ?",
        (MAX_REFUSED_LINES,),
    )


def delete_delivered_entries(db: Db) -> None:
    """Delete the entries that every cursor has passed: all of them if there is no sink."""
    db.execute(
        "DELETE FROM outbox WHERE id <="
        " coalesce((SELECT min(last_entry_id) FROM sink), (SELECT max(id) FROM outbox))"
    )


def get_backlog(db: Db, sink_name: str | None = None) -> tuple[int, int]:
    """Return the number of undelivered entries and the age of the oldest one in seconds.

    The figures are those of `sink_name`, or by default of the sink that is furthest behind.
    """
    # Only the oldest entries are ever deleted, so the ids are contiguous.
    entry_count, age_s = db.execute(
        f"SELECT (SELECT max(id) FROM outbox) - id + 1, max({_NOW_S} - queued_wall_s, 0)"
        f" FROM outbox WHERE id > coalesce({_CURSOR}, 0) ORDER BY id LIMIT 1",
        {"sink_name": sink_name},
    ).fetchone() or (0, 0)
    return entry_count, age_s


def read_refused_lines(db: Db, limit: int) -> tuple[int, list[tuple[str, str]]]:
    """Return the number of refused lines, and the newest `limit` as (line, reason)."""
    (line_count,) = db.execute("SELECT count(*) FROM refused_line").fetchone()
    query = "SELECT line, reason FROM refused_line ORDER BY rowid DESC LIMIT ?"
    return line_count, db.execute(query, (limit,)).fetchall()


def read_sink_destinations(db: Db) -> dict[str, str]:
    """Return the destination of each sink that has a cursor, by sink name."""
    return dict(db.execute("SELECT name, destination FROM sink"))


def add_sink(db: Db, sink_name: str, destination: str) -> None:
    """Create a cursor for `sink_name` at the end of the outbox."""
    db.execute(
        "INSERT INTO sink SELECT ?, ?, coalesce(max(id), 0) FROM outbox", (sink_name, destination)
    )


def remove_sink(db: Db, sink_name: str) -> None:
    """Delete the cursor and the refused lines of `sink_name`."""
    db.execute("DELETE FROM sink WHERE name = ?", (sink_name,))
    delete_refused_lines(db, sink_name)


def delete_refused_lines(db: Db, sink_name: str) -> None:
    """Delete the lines that the destination of `sink_name` refused."""
    db.execute("DELETE FROM refused_line WHERE sink = ?", (sink_name,))
