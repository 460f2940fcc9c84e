"""Connections to the store, transactions, and the lock on the state directory."""

import fcntl
import os
import random
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from loadlens.errors import InputError
from loadlens.store import redo_log, schema

Db = sqlite3.Connection

STORE_FILE_NAME = "loadlens.db"
WAL_FILES = (f"{STORE_FILE_NAME}-wal", f"{STORE_FILE_NAME}-shm")
STORE_FILES = (STORE_FILE_NAME, *WAL_FILES, f"{STORE_FILE_NAME}-journal")
LOCK_FILE_NAME = "daemon.lock"
RESTORED_META_NAME = "restored"  # set when a backup is found in place of the store
CHECKPOINT_TIMEOUT_MS = 2_000
BUSY_TIMEOUT_S = 30
EXCLUSIVE_ACCESS_TIMEOUT_S = 10
# The integrity check reads every page, which would delay the restart of a large fleet too long.
MAX_INTEGRITY_CHECK_BYTES = 256 * 2**20
WAL_SIZE_LIMIT_BYTES = 32 * 2**20

# SQLite's busy handler polls at intervals of up to 100 ms; this lock wakes a waiter immediately.
_write_lock = threading.Lock()


class StoreConnection(sqlite3.Connection):
    """A connection that is listed in `_open_connections` until it is closed."""

    path: Path
    # While this is a list, `execute_deferrable` appends to it and counts the rows that it changes.
    recorded_writes: list[redo_log.Write] | None = None
    recorded_change_count = 0

    def close(self) -> None:
        super().close()
        _open_connections.discard(self)


_open_connections: WeakSet[StoreConnection] = WeakSet()


class StoreBusyError(InputError):
    """Another process prevents exclusive access to the state directory or the store."""


def open_store(state_dir: Path, *, durable: bool = False) -> Db:
    """Open the store in `state_dir` for writing, after creating or migrating it if necessary.

    Only a `durable` connection syncs each commit to disk. The others write data that can be
    recomputed: a power failure at most rolls them back to the last durable commit.
    """
    state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
    path = state_dir / STORE_FILE_NAME
    with translate_sqlite_errors(state_dir):
        if not path.exists():
            _create_store(path)
        _validate_store_file(path)
        _ensure_latest_schema(path)
        db = _open_connection(path, "rw")
        db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        db.execute(f"PRAGMA journal_size_limit = {WAL_SIZE_LIMIT_BYTES}")
    return db


@contextmanager
def open_store_read_only(state_dir: Path) -> Iterator[Db]:
    """Yield a consistent snapshot of the store in `state_dir`, whether or not the daemon runs.

    A store with an older schema is read through a migrated temporary copy, because an older daemon
    may still be using the original.
    """
    with open_existing_store(state_dir) as db, ExitStack() as stack:
        db.execute("BEGIN")
        version = schema.read_version(db, state_dir / STORE_FILE_NAME)
        if version < schema.get_latest_version():
            # SQLite deletes a database with an empty name when it is closed.
            copy = stack.enter_context(closing(sqlite3.connect("", isolation_level=None)))
            with closing(db):
                db.backup(copy)
            schema.apply_migrations(copy, version)
            db = copy
        _overlay_deferred_meter_state(db, state_dir)
        db.execute("PRAGMA query_only = ON")
        yield db


@contextmanager
def open_existing_store(state_dir: Path) -> Iterator[Db]:
    """Yield a connection to the store in `state_dir`, without creating or migrating it."""
    path = state_dir / STORE_FILE_NAME
    if not path.exists():
        raise InputError(f"{path}: no store yet. `loadlens run` or `loadlens import` creates it")
    _validate_store_file(path)
    with translate_sqlite_errors(state_dir), closing(_open_connection(path, "rw")) as db:
        _read_schema_version(db, path)
        yield db


@contextmanager
def edit_existing_store(state_dir: Path) -> Iterator[Db]:
    """Yield a durable write transaction on the store in `state_dir`, which must exist."""
    with open_existing_store(state_dir):
        pass  # fails instead of creating a store
    with translate_sqlite_errors(state_dir), closing(open_store(state_dir, durable=True)) as db:
        restore_file_ownership(state_dir)
        with write_transaction(db):
            yield db


def check_integrity(state_dir: Path, max_bytes: int | None = MAX_INTEGRITY_CHECK_BYTES) -> None:
    """Raise InputError if the store is corrupt. Call it before any write, to preserve the file.

    The pages of a store larger than `max_bytes` are not checked.
    """
    path = state_dir / STORE_FILE_NAME
    if not path.exists():
        return
    _validate_store_file(path)
    if max_bytes is None or path.stat().st_size <= max_bytes:
        with translate_sqlite_errors(state_dir), closing(_open_connection(path, "ro")) as db:
            verify_pages(db, path)


def verify_pages(db: Db, path: Path) -> None:
    """Raise InputError, naming `path`, if SQLite finds a malformed page in `db`."""
    (result,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if result != "ok":
        raise _build_corruption_error(path, " ".join(result.split()))


def checkpoint_wal(db: Db) -> bool:
    """Move all commits from the WAL to the main file. Return False if a reader prevented it."""
    db.execute(f"PRAGMA busy_timeout = {CHECKPOINT_TIMEOUT_MS}")
    try:
        with _write_lock:
            _, frame_count, moved_count = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_S * 1000}")
    return bool(frame_count == moved_count)


@contextmanager
def write_transaction(db: Db) -> Iterator[None]:
    """Commit the block's writes together, or roll them back if it raises."""
    with _write_lock:
        db.execute("BEGIN IMMEDIATE")
        try:
            yield
            db.commit()
        finally:
            db.rollback()


@contextmanager
def write_durable_transaction(db: Db) -> Iterator[None]:
    """Like `write_transaction`, but sync the commit even if the connection is not durable."""
    (synchronous,) = db.execute("PRAGMA synchronous").fetchone()
    db.execute("PRAGMA synchronous = FULL")
    try:
        with write_transaction(db):
            yield
    finally:
        db.execute(f"PRAGMA synchronous = {synchronous}")


@contextmanager
def read_transaction(db: Db) -> Iterator[None]:
    """Make all reads in the block see one snapshot."""
    db.execute("BEGIN")
    try:
        yield
    finally:
        db.rollback()


@contextmanager
def lock_state_directory(state_dir: Path) -> Iterator[None]:
    """Lock `state_dir` or raise StoreBusyError. The kernel releases the lock on any exit."""
    state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
    with (state_dir / LOCK_FILE_NAME).open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreBusyError(
                f"state_dir: another loadlens is using {state_dir}. "
                "Stop it, or configure a different state_dir"
            ) from None
        yield


def is_state_directory_locked(state_dir: Path) -> bool:
    """Return whether a process holds `lock_state_directory(state_dir)`."""
    return is_file_locked(state_dir / LOCK_FILE_NAME)


def is_file_locked(path: Path) -> bool:
    """Return whether a process holds an exclusive `flock` on `path`."""
    try:
        with path.open() as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def restore_file_ownership(state_dir: Path) -> None:
    """When running as root, assign the files in `state_dir` to the directory's owner."""
    if os.geteuid() == 0:
        directory_stat = state_dir.stat()
        for path in state_dir.iterdir():
            os.lchown(path, directory_stat.st_uid, directory_stat.st_gid)


def is_corruption_error(error: BaseException) -> bool:
    """Return whether `error` is SQLite's report of a corrupt or non-database file."""
    return _get_result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextmanager
def translate_sqlite_errors(state_dir: Path) -> Iterator[None]:
    """Convert SQLite errors in the block to InputError with the store's path and a remedy."""
    path = state_dir / STORE_FILE_NAME
    try:
        yield
    except sqlite3.DatabaseError as error:
        if is_corruption_error(error):
            raise _build_corruption_error(path, str(error)) from None
        raise InputError(
            f"{path}: {error}. Check the disk's free space, and run as the daemon's user"
        ) from error


def get_meta(db: Db, name: str, default: Any = None) -> Any:
    """Return the store-wide value called `name`, or `default` if it is not set."""
    row = db.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchone()
    return default if row is None else row[0]


def set_meta(db: Db, name: str, value: str | float | bytes) -> None:
    """Set the store-wide value called `name`."""
    execute_deferrable(db, "set_meta", [(name, value)])


def is_recording_writes(db: Db) -> bool:
    """Return whether the current transaction of `db` may be committed to the redo log only."""
    return isinstance(db, StoreConnection) and db.recorded_writes is not None


def execute_deferrable(db: Db, name: redo_log.StatementName, rows: Iterable[Sequence[Any]]) -> None:
    """Execute the statement `name` for each of `rows`. Other connections may see it late."""
    if isinstance(db, StoreConnection) and db.recorded_writes is not None:
        rows = list(rows)
        db.recorded_change_count += db.executemany(redo_log.STATEMENTS[name], rows).rowcount
        db.recorded_writes += [(name, row) for row in rows]
    else:
        db.executemany(redo_log.STATEMENTS[name], rows)


def read_deferred_writes(db: Db, state_dir: Path) -> list[redo_log.Write]:
    """Return the writes in the redo log of `state_dir` that `db` does not contain yet."""
    return list(redo_log.read_writes(state_dir, get_meta(db, redo_log.TOKEN_META_NAME)))


def apply_writes(db: Db, writes: Iterable[redo_log.Write]) -> None:
    """Execute `writes` in order."""
    for name, parameters in writes:
        db.execute(redo_log.STATEMENTS[name], parameters)


def create_replaced_directory(state_dir: Path) -> Path:
    """Create and return a new directory in `state_dir` for files that a restore replaces."""
    return Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=state_dir))


def move_files_aside(state_dir: Path, names: Iterable[str]) -> Path | None:
    """Move the files `names` to a new subdirectory and return it, or None if none exists."""
    paths = [path for name in names if (path := state_dir / name).exists()]
    if not paths:
        return None
    directory = create_replaced_directory(state_dir)
    for path in paths:
        path.rename(directory / path.name)
    return directory


def sync_directory(directory: Path) -> None:
    """Make the creation or renaming of a file in `directory` durable."""
    with _open_directory(directory) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _open_directory(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_connection(path: Path, mode: str, busy_timeout_s: float = BUSY_TIMEOUT_S) -> Db:
    db = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode={mode}",
        uri=True,
        timeout=busy_timeout_s,
        isolation_level=None,
        check_same_thread=False,
        factory=StoreConnection,
    )
    db.path = path.resolve()
    _open_connections.add(db)
    return db


def _overlay_deferred_meter_state(db: Db, state_dir: Path) -> None:
    """Shadow `site` with a temporary view that includes the meter state in the redo log."""
    rows = [row for name, row in read_deferred_writes(db, state_dir) if name == "write_meter_state"]
    if not rows:
        return
    db.execute("CREATE TEMP TABLE deferred (site INTEGER PRIMARY KEY, meters, heard_s)")
    db.executemany(
        "INSERT INTO deferred VALUES (?5, ?1, ?3)"
        " ON CONFLICT DO UPDATE SET meters = ?1, heard_s = coalesce(?3, heard_s)",
        rows,
    )
    columns = ", ".join(
        f"coalesce(deferred.{name}, stored.{name}) AS {name}"
        if name in ("meters", "heard_s")
        else name
        for (name,) in db.execute("SELECT name FROM pragma_table_info('site')")
    )
    db.execute(
        f"CREATE TEMP VIEW site AS SELECT {columns}"
        " FROM main.site AS stored LEFT JOIN deferred ON deferred.site = key"
    )


def _create_store(path: Path) -> None:
    """Create the store under a temporary name, so that an empty `path` always means data loss."""
    with _open_directory(path.parent) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if path.exists():  # a concurrent process created it
            return
        with tempfile.TemporaryDirectory(prefix=".loadlens-", dir=path.parent) as directory:
            new_path = Path(directory, path.name)
            with closing(_open_connection(new_path, "rwc")) as db:
                schema.apply_migrations(db, 0)
                db.execute("PRAGMA journal_mode = WAL")
            move_files_aside(path.parent, STORE_FILES[1:])
            new_path.rename(path)
        os.fsync(descriptor)


def _validate_store_file(path: Path) -> None:
    """Reject an empty file, and set aside a WAL that belongs to a store that was overwritten."""
    if path.stat().st_size == 0:
        raise _build_corruption_error(path, "the file is empty")
    # Closing any descriptor of the file would release the locks of this process's connections.
    resolved_path = path.resolve()
    if any(db.path == resolved_path for db in _open_connections):
        return
    wal_path = path.with_name(WAL_FILES[0])
    with suppress(FileNotFoundError):
        # The WAL is examined first: SQLite writes to it only after it has marked the header.
        if wal_path.stat().st_size and _has_rollback_journal_header(path):
            move_files_aside(path.parent, WAL_FILES)


def _has_rollback_journal_header(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(20)
    return header.startswith(b"SQLite format 3\0") and header[18:] == b"\1\1"


def _read_schema_version(db: Db, path: Path) -> int:
    if version := schema.read_version(db, path):
        return version
    raise _build_corruption_error(path, "it has no tables")


def _is_in_wal_mode(db: Db) -> bool:
    return bool(db.execute("PRAGMA journal_mode").fetchone()[0] == "wal")


def _ensure_latest_schema(path: Path) -> None:
    """Migrate the store and put it in WAL mode, or wait for a concurrent process to do so."""
    deadline_s = time.monotonic() + EXCLUSIVE_ACCESS_TIMEOUT_S
    while True:
        with closing(_open_connection(path, "rw")) as db:
            version = _read_schema_version(db, path)
            if not _is_in_wal_mode(db):  # only a backup is not
                set_meta(db, RESTORED_META_NAME, 1)
            elif version == schema.get_latest_version():
                return
        if _try_migration(path):
            return
        if time.monotonic() > deadline_s:
            raise StoreBusyError(
                f"{path} must be migrated from schema version {version} to "
                f"{schema.get_latest_version()}, but another process has it open, probably an "
                "older loadlens. Restart the daemon or stop that process; the store has not been "
                "changed"
            )
        time.sleep(random.uniform(0.01, 0.1))  # jitter, so that two processes do not collide again


def _try_migration(path: Path) -> bool:
    """Migrate under an exclusive file lock. Return False if another connection is open.

    Every open connection to a WAL database holds a shared lock, even while it is idle, so the
    schema never changes under a running daemon.
    """
    with closing(_open_connection(path, "rw", busy_timeout_s=0)) as db:
        try:
            db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;BEGIN EXCLUSIVE; COMMIT"
            )
        except sqlite3.OperationalError as error:
            if _get_result_code(error) == sqlite3.SQLITE_BUSY:
                return False
            raise
        schema.apply_migrations(db, schema.read_version(db, path))
    return True


def _get_result_code(error: BaseException) -> int:
    """Return SQLite's primary result code: the low byte of the extended code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _build_corruption_error(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is damaged ({cause}) and has not been changed. Run `loadlens restore FILE`, "
        "repair it with sqlite3's .recover, or move it elsewhere to start with an empty store"
    )
