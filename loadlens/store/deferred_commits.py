"""Ingestion's transactions. Those that change no result are committed to the redo log only."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path

from loadlens.store import database, redo_log
from loadlens.store.database import Db, StoreConnection
from loadlens.store.redo_log import Write

# Every transaction repeats the deferred writes, so both their number and its rate are limited.
MAX_DEFERRED_WRITES = 1_000
MAX_DEFERRED_BATCHES = 120  # 20 minutes of commits
MIN_DEFERRED_INTERVAL_S = 2.0
MAX_DEFERRED_MESSAGES = 2_000


class DeferringCommitter:
    """Commits on the durable connection `db`, whose state directory the caller has locked.

    A transaction that used only `database.execute_deferrable` is appended to the redo log and
    rolled back. The next transaction starts by repeating its writes.
    """

    def __init__(self, db: Db, state_dir: Path) -> None:
        assert isinstance(db, StoreConnection)
        self._db, self._state_dir = db, state_dir
        self._deferred = database.read_deferred_writes(db, state_dir)
        self._token: int | None = None  # None if the next commit must go to SQLite
        self._log_offset = self._batch_count = 0
        self._last_commit_s = -inf
        redo_log.allocate_log(state_dir)
        database.sync_directory(state_dir)

    @contextmanager
    def write_transaction(self, message_count: int) -> Iterator[None]:
        """Make the writes for a batch of `message_count` messages durable together, or none."""
        db = self._db
        may_defer = not message_count or (
            message_count <= MAX_DEFERRED_MESSAGES
            and self._batch_count < MAX_DEFERRED_BATCHES
            and time.monotonic() - self._last_commit_s >= MIN_DEFERRED_INTERVAL_S
        )
        with database.write_transaction(db):
            database.apply_writes(db, self._deferred)
            writes: list[Write] = []
            db.recorded_writes = writes if may_defer else None
            db.recorded_change_count = db.total_changes
            try:
                yield
            finally:
                db.recorded_writes = None
            if message_count:
                self._last_commit_s = time.monotonic()
                self._batch_count += 1
            if (
                may_defer
                and db.recorded_change_count == db.total_changes
                and self._append_record(writes)
            ):
                db.rollback()
                return
            self._token, token = None, secrets.randbits(63)
            database.set_meta(db, redo_log.TOKEN_META_NAME, token)
        self._deferred, self._token = [], token
        self._log_offset = self._batch_count = 0

    def commit_deferred_writes(self) -> None:
        """Commit the deferred writes to SQLite, so that `db` shows them outside a transaction."""
        if self._deferred:
            self._token = None
            with self.write_transaction(0):
                pass

    def _append_record(self, writes: list[Write]) -> bool:
        """Append `writes` to the redo log. Return False if they must go to SQLite instead."""
        if self._token is None or len(self._deferred) + len(writes) > MAX_DEFERRED_WRITES:
            return False
        try:
            self._log_offset = redo_log.write_record(
                self._state_dir, self._log_offset, self._token, writes
            )
        except OSError:
            return False
        self._deferred += writes
        return True
