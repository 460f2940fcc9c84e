"""A building's quarter-hour records, and the state of its habit learner."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import msgspec

from loadlens.models.buildings import Record
from loadlens.models.habits.changes import RecordChange
from loadlens.store.database import Db

_decode_record = msgspec.json.Decoder(Record).decode
_encode_json = msgspec.json.Encoder(order="sorted").encode
_NO_VARIABLES: frozenset[str] = frozenset()


def write_records(
    db: Db,
    site_key: int,
    values: Mapping[int, Mapping[str, float | str | None]],
    estimated: Mapping[int, Set[str]],
    keep_better_until_s: int,
) -> list[int]:
    """Merge `values` into the records with those start times. Return the starts that changed.

    A value of None removes its variable. `estimated` names the interpolated variables of each
    record. Before `keep_better_until_s`, no value is removed, and an estimated value does not
    replace a measured one. Changed records are queued for the learner.
    """
    rows = db.execute(
        "SELECT start_s, fields, estimated FROM record WHERE site = ? AND start_s BETWEEN ? AND ?",
        (site_key, min(values), max(values)),
    )
    stored = {start_s: (fields, estimated_json) for start_s, fields, estimated_json in rows}
    record_rows, change_rows = [], []
    for start_s in sorted(values):
        old_json, old_estimated_json = stored.get(start_s, (None, None))
        updates, estimated_names = values[start_s], estimated.get(start_s)
        old_record = _decode_record(old_json) if old_json else None
        if old_record and start_s < keep_better_until_s:
            measured_names = old_record.keys() - _decode_estimated(old_estimated_json)
            protected_names = measured_names.intersection(estimated_names or ())
            updates = {
                name: value
                for name, value in updates.items()
                if not (value is None or name in protected_names)
            }
            estimated_names = estimated_names and estimated_names - protected_names
        merged = {**old_record, **updates} if old_record else updates
        if None in merged.values():
            merged = {name: value for name, value in merged.items() if value is not None}
        new_json = _encode_json(merged)
        if old_estimated_json:
            still_estimated = _decode_estimated(old_estimated_json).difference(updates)
            estimated_names = still_estimated.union(estimated_names or ())
        estimated_json = _encode_json(estimated_names) if estimated_names else None
        if (new_json, estimated_json) != (old_json or b"{}", old_estimated_json):
            record_rows.append((site_key, start_s, new_json, estimated_json))
            change_rows.append((site_key, start_s, old_json))
    db.executemany("INSERT OR REPLACE INTO record VALUES (?, ?, ?, ?)", record_rows)
    db.executemany("INSERT OR IGNORE INTO record_change VALUES (?, ?, ?)", change_rows)
    return [row[1] for row in record_rows]


def _decode_estimated(estimated_json: bytes | None) -> frozenset[str]:
    return frozenset(msgspec.json.decode(estimated_json)) if estimated_json else _NO_VARIABLES


def read_records(db: Db, site_key: int, from_s: float, until_s: float) -> list[tuple[int, Record]]:
    """Return the records that start in [from_s, until_s) as (start_s, record), oldest first."""
    rows = db.execute(
        "SELECT start_s, fields FROM record WHERE site = ? AND start_s >= ? AND start_s < ?"
        " ORDER BY start_s",
        (site_key, from_s, until_s),
    )
    return [(start_s, _decode_record(fields)) for start_s, fields in rows]


def find_sites_with_pending_work(db: Db) -> list[int]:
    """Return the keys of the buildings with closed, uncounted records or an `accept` request."""
    rows = db.execute(
        "SELECT site FROM record_change JOIN site ON key = site WHERE start_s < closed_until_s"
        " UNION SELECT site FROM habits WHERE accept_asked UNION SELECT site FROM accept_request"
    )
    return [site_key for (site_key,) in rows]


def find_sites_with_habits(db: Db) -> list[int]:
    """Return the keys of the buildings that have a stored learner state."""
    return [site_key for (site_key,) in db.execute("SELECT site FROM habits")]


def find_uncounted_record_s(db: Db, site_key: int, from_s: int, offset: int) -> int | None:
    """Return the start of the uncounted record at index `offset` from `from_s`, if it exists."""
    row = db.execute(
        "SELECT start_s FROM record_change WHERE site = ? AND start_s >= ?"
        " ORDER BY start_s LIMIT 1 OFFSET ?",
        (site_key, from_s, offset),
    ).fetchone()
    return row[0] if row else None


class UncountedRecords:
    """A snapshot of the records before `until_s` that changed since the learner counted them."""

    def __init__(self, db: Db, site_key: int, until_s: int) -> None:
        self._db, self._site_key, self._until_s = db, site_key, until_s
        self._rows = self._read_rows()

    def get_changes(self) -> list[RecordChange]:
        """Return the counted and the current version of each record, oldest first."""
        return [
            RecordChange(
                start_s,
                old_json and _decode_record(old_json),
                _decode_record(new_json),
                _decode_estimated(estimated_json),
            )
            for start_s, old_json, new_json, estimated_json in self._rows
        ]

    def mark_counted(self) -> None:
        """Remove the snapshot's records from the queue, except those that changed again since."""
        counted = {start_s: fields for start_s, _, fields, _ in self._rows}
        remaining_rows = [
            (self._site_key, start_s, counted.get(start_s, old_json))
            for start_s, old_json, fields, _ in self._read_rows()
            if counted.get(start_s) != fields
        ]
        self._db.execute(
            "DELETE FROM record_change WHERE site = ? AND start_s < ?",
            (self._site_key, self._until_s),
        )
        self._db.executemany("INSERT INTO record_change VALUES (?, ?, ?)", remaining_rows)

    def _read_rows(self) -> list[Any]:
        return self._db.execute(
            "SELECT start_s, counted, fields, estimated FROM record_change"
            " JOIN record USING (site, start_s) WHERE site = ? AND start_s < ? ORDER BY start_s",
            (self._site_key, self._until_s),
        ).fetchall()


def read_habits(db: Db, site_key: int) -> tuple[bytes | None, int]:
    """Return the serialised learner state, and the number of pending `accept` requests."""
    row = db.execute(
        "SELECT state, accept_asked FROM habits WHERE site = ?", (site_key,)
    ).fetchone()
    return (row[0], row[1]) if row else (None, 0)


def write_habits(db: Db, site_key: int, state: bytes, handled_accept_count: int) -> None:
    """Store the learner `state`, and subtract `handled_accept_count` from the pending requests."""
    db.execute(
        "INSERT INTO habits (site, state) VALUES (?1, ?2)"
        " ON CONFLICT DO UPDATE SET state = ?2, accept_asked = accept_asked - ?3",
        (site_key, state, handled_accept_count),
    )


def request_accept(db: Db, site_key: int, variable: str | None = None) -> None:
    """Add an `accept` request for the building's worker: for one `variable`, or for all."""
    if variable is None:
        db.execute("UPDATE habits SET accept_asked = accept_asked + 1 WHERE site = ?", (site_key,))
    else:
        db.execute("INSERT OR IGNORE INTO accept_request VALUES (?, ?)", (site_key, variable))


def read_accept_requests(db: Db, site_key: int) -> list[str]:
    """Return the variables of the building's pending `accept` requests."""
    rows = db.execute("SELECT subject FROM accept_request WHERE site = ?", (site_key,))
    return [variable for (variable,) in rows]


def delete_accept_requests(db: Db, site_key: int, variables: Iterable[str]) -> None:
    """Delete the `accept` requests for `variables`."""
    query = "DELETE FROM accept_request WHERE site = ? AND subject = ?"
    db.executemany(query, ((site_key, variable) for variable in variables))
