"""Writing and restoring backups of the store, with or without a running daemon."""

import fcntl
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from loadlens.errors import InputError
from loadlens.store import database, restores, schema
from loadlens.store.database import STORE_FILE_NAME, Db
from loadlens.store.redo_log import TOKEN_META_NAME

RESTORE_LOCK_FILE_NAME = "restore.lock"
DAEMON_PAUSE_TIMEOUT_S = 60


def write_backup(state_dir: Path, path: Path) -> None:
    """Write a verified snapshot of the store in `state_dir` to the single file `path`.

    An existing `path` is replaced atomically, and only if it is a backup. The schema is not
    migrated, so the release that wrote the store can read its backup.
    """
    if not path.absolute().parent.is_dir():
        raise InputError(f"{path.parent}: no such directory; create it, or choose another path")
    _reject_live_store(state_dir, path)
    if path.exists() and path.stat().st_size and not _is_store_file(path):
        raise InputError(f"{path} exists and is not a loadlens backup; choose another path")
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".loadlens-", dir=path.parent) as directory:
        copy_path = Path(directory, STORE_FILE_NAME)
        copy_path.touch(0o600)
        with closing(sqlite3.connect(copy_path, isolation_level=None)) as copy:
            _copy_store(state_dir, copy, path)
        copy_path.replace(path)
    database.sync_directory(path.parent)


def restore_backup(state_dir: Path, path: Path) -> Path | None:
    """Replace the store in `state_dir` with the backup at `path`, pausing a running daemon.

    Returns the directory that now holds the replaced store, or None if there was none. The store
    is unchanged if the backup is invalid.
    """
    _reject_live_store(state_dir, path)
    state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".loadlens-", dir=state_dir) as directory:
        staged_path = Path(directory, STORE_FILE_NAME)
        _stage_backup(path, staged_path)
        with _pause_daemon(state_dir), database.translate_sqlite_errors(state_dir):
            return _replace_store(state_dir, staged_path)


def is_restore_running(state_dir: Path) -> bool:
    """Return whether `restore_backup` needs the daemon to release `state_dir`."""
    return database.is_file_locked(state_dir / RESTORE_LOCK_FILE_NAME)


def _reject_live_store(state_dir: Path, path: Path) -> None:
    resolved_path = path.resolve()
    if resolved_path.parent == state_dir.resolve() and resolved_path.name in database.STORE_FILES:
        raise InputError(f"{path} belongs to the store itself; give the path of a backup")


def _is_store_file(path: Path) -> bool:
    with path.open("rb") as file:
        return int.from_bytes(file.read(72)[68:]) == schema.APPLICATION_ID


def _copy_store(state_dir: Path, copy: Db, destination_path: Path) -> None:
    with database.open_existing_store(state_dir) as db:
        try:
            db.backup(copy)
            # A backup needs no WAL file, and `open_store` recognises it by this journal mode.
            copy.execute("PRAGMA journal_mode = DELETE")
            with database.write_transaction(copy):
                database.apply_writes(copy, database.read_deferred_writes(copy, state_dir))
                database.set_meta(copy, TOKEN_META_NAME, 0)  # matches no redo log
        except sqlite3.OperationalError as error:
            raise InputError(f"{destination_path}: {error}. Check its free space") from None
        database.verify_pages(copy, state_dir / STORE_FILE_NAME)


def _stage_backup(path: Path, staged_path: Path) -> None:
    """Copy `path` to `staged_path`, then verify it, migrate it and record the restore in it."""
    shutil.copyfile(path, staged_path)
    with suppress(FileNotFoundError):  # the copy of a state directory may include a WAL
        shutil.copyfile(f"{path}-wal", f"{staged_path}-wal")
    staged_path.chmod(0o640)
    with closing(sqlite3.connect(staged_path, isolation_level=None)) as db:
        try:
            version = schema.read_version(db, path)
            (result,) = db.execute("PRAGMA integrity_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            version, result = 0, str(error)
        if not version or result != "ok":
            cause = "it is empty" if result == "ok" else " ".join(result.split())
            raise InputError(
                f"{path} is not an intact loadlens backup ({cause}). Choose another file; "
                "the store has not been changed"
            )
        with database.translate_sqlite_errors(staged_path.parent):
            schema.apply_migrations(db, version)
            with database.write_transaction(db):
                restores.record_restore(db)
                database.set_meta(db, "generation", 0)  # so that the restore is counted once
            db.execute("PRAGMA journal_mode = WAL")


@contextmanager
def _pause_daemon(state_dir: Path) -> Iterator[None]:
    """Lock `state_dir`. A daemon releases it for as long as the restore lock is held."""
    with (state_dir / RESTORE_LOCK_FILE_NAME).open("a") as lock_file, ExitStack() as stack:
        database.restore_file_ownership(state_dir)
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        deadline_s = time.monotonic() + DAEMON_PAUSE_TIMEOUT_S
        while True:
            try:
                stack.enter_context(database.lock_state_directory(state_dir))
                break
            except database.StoreBusyError:
                if time.monotonic() > deadline_s:
                    raise database.StoreBusyError(
                        f"the loadlens that uses {state_dir} did not pause within "
                        f"{DAEMON_PAUSE_TIMEOUT_S} s. Stop it; the store has not been changed"
                    ) from None
                time.sleep(0.1)
        stack.callback(database.restore_file_ownership, state_dir)
        yield


def _replace_store(state_dir: Path, staged_path: Path) -> Path | None:
    store_path = state_dir / STORE_FILE_NAME
    try:
        database.check_integrity(state_dir, max_bytes=None)
        with database.open_existing_store(state_dir):
            pass
    except InputError:  # missing, damaged or newer, so no other process can be using it
        replaced_directory = database.move_files_aside(state_dir, database.STORE_FILES)
        staged_path.replace(store_path)
        database.sync_directory(state_dir)
        return replaced_directory
    replaced_directory = database.create_replaced_directory(state_dir)
    write_backup(state_dir, replaced_directory / STORE_FILE_NAME)
    # One transaction on the same file, which is safe while other commands have it open.
    with (
        closing(sqlite3.connect(staged_path)) as staged,
        database.open_existing_store(state_dir) as db,
    ):
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        staged.backup(db)
        database.checkpoint_wal(db)
    return replaced_directory
