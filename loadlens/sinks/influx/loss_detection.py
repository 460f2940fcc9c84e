"""Detection of a database that was dropped, or restored to an earlier state."""

import time

import msgspec

from loadlens.sinks.influx.batch import PointRange
from loadlens.sinks.influx.connection import InfluxConnection
from loadlens.sinks.influx.queries import select_points
from loadlens.store.database import Db, get_meta, set_meta, write_transaction

CHECK_INTERVAL_S = 10
UNREADABLE_CHECK_INTERVAL_S = 600  # each denied query is an error in the server's log
STATE_META_NAME = "influxdb_loss_detection"


class _State(msgspec.Struct, frozen=True):
    destination: str
    sentinel: PointRange | None = None
    was_missing: bool = False


class LossDetector:
    """Keeps a sentinel: a recent point that a query has returned, and that must remain.

    Credentials that cannot query reveal only a database that is missing at the time of a write.
    """

    def __init__(self, db: Db, destination: str) -> None:
        self._db = db
        self._state = _State(destination)
        if stored := get_meta(db, STATE_META_NAME):
            state = msgspec.msgpack.decode(stored, type=_State)
            self._state = state if state.destination == destination else self._state
        self._candidate: PointRange | None = None
        self._check_due_s = 0.0

    @property
    def was_missing(self) -> bool:
        """Whether a write has found no database since the last `reset_state`."""
        return self._state.was_missing

    def record_write(self, newest_point: PointRange | None) -> None:
        """Make `newest_point` of a successful write the next sentinel."""
        self._candidate = newest_point or self._candidate

    def record_missing_database(self) -> None:
        """Record that a write found no database."""
        self._save_state(_State(self._state.destination, was_missing=True))

    def record_deletion(self, deletion: PointRange) -> None:
        """Stop expecting the points that the sink is about to delete."""
        self._candidate, sentinel = None, self._state.sentinel
        is_same_series = sentinel and sentinel[:2] == deletion[:2]
        if sentinel and is_same_series and deletion.from_s <= sentinel.from_s < deletion.until_s:
            self._save_state(msgspec.structs.replace(self._state, sentinel=None))

    def detect_loss(self, connection: InfluxConnection) -> bool:
        """Return whether points are lost. Queries at most once per CHECK_INTERVAL_S."""
        if self._state.was_missing:
            return True
        sentinel, candidate = self._state.sentinel, self._candidate
        if time.monotonic() < self._check_due_s or not (sentinel or candidate):
            return False
        # In this order, a loss between the two queries cannot be hidden by the new sentinel.
        candidate_points = select_points(connection, *candidate) if candidate else []
        sentinel_points = (
            select_points(connection, *sentinel, was_readable=True) if sentinel else []
        )
        is_readable = candidate_points is not None and sentinel_points is not None
        interval_s = CHECK_INTERVAL_S if is_readable else UNREADABLE_CHECK_INTERVAL_S
        self._check_due_s = time.monotonic() + interval_s
        if sentinel and sentinel_points == []:
            return True
        if candidate_points and is_readable:
            self._save_state(_State(self._state.destination, candidate))
            self._candidate = None
        return False

    def reset_state(self) -> None:
        """Forget a detected loss, in the transaction that enqueues the results again."""
        self._state, self._check_due_s = _State(self._state.destination), 0.0
        set_meta(self._db, STATE_META_NAME, msgspec.msgpack.encode(self._state))

    def _save_state(self, state: _State) -> None:
        if state != self._state:
            with write_transaction(self._db):
                set_meta(self._db, STATE_META_NAME, msgspec.msgpack.encode(state))
            self._state = state
