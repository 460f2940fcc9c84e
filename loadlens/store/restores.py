"""Detection of a restored store, and the periods for which the sinks may hold better results."""

from contextlib import suppress
from pathlib import Path

import structlog

from loadlens.models.readings import HOUR_S
from loadlens.store.database import (
    RESTORED_META_NAME,
    Db,
    get_meta,
    set_meta,
    write_durable_transaction,
    write_transaction,
)

GENERATION_FILE_NAME = "generation"
OPEN_GAP_UNTIL_S = 2**35

log = structlog.get_logger()


def get_restore_count(db: Db) -> int:
    """Return a number that increases whenever the store is replaced by an older copy."""
    return int(get_meta(db, "restore_count", 0))


def read_restore_gaps(db: Db, site_key: int) -> list[tuple[int, int]]:
    """Return the ranges (from_s, until_s) whose readings the site lost in a restore.

    A range ends after the hour of the site's first reading since the restore. Until that reading
    arrives, `until_s` is OPEN_GAP_UNTIL_S.
    """
    query = "SELECT from_s, coalesce(until_s, ?) FROM restore_gap WHERE site = ? ORDER BY from_s"
    return db.execute(query, (OPEN_GAP_UNTIL_S, site_key)).fetchall()


def record_restore(db: Db) -> None:
    """Increment the restore count, and open a gap at the end of each site's closed buckets."""
    set_meta(db, "restore_count", get_restore_count(db) + 1)
    db.execute("DELETE FROM meta WHERE name = ?", (RESTORED_META_NAME,))
    db.execute(
        "INSERT OR REPLACE INTO restore_gap"
        " SELECT key, coalesce(closed_until_s, 0), coalesce(heard_s, 0), NULL FROM site"
    )


def close_restore_gaps(db: Db) -> None:
    """End the open gap of each site that has a new reading. Commits its own transaction."""
    condition = "key = site AND until_s IS NULL AND heard_s > backup_heard_s"
    if db.execute(f"SELECT 1 FROM restore_gap CROSS JOIN site ON {condition} LIMIT 1").fetchall():
        with write_transaction(db):
            db.execute(
                f"UPDATE restore_gap SET until_s = CAST(heard_s AS INTEGER) + {HOUR_S}"
                f" FROM site WHERE {condition}"
            )


def advance_generation(db: Db, state_dir: Path) -> None:
    """Increment a counter in the store, then copy it to a file in `state_dir`.

    A store whose counter is behind the file was replaced by an older copy, which is recorded as a
    restore. Commits its own transaction.
    """
    path, file_generation = state_dir / GENERATION_FILE_NAME, 0
    with suppress(OSError, ValueError):
        file_generation = int(path.read_text(encoding="ascii"))
    with write_durable_transaction(db):
        generation = get_meta(db, "generation", 0)
        if 0 < generation < file_generation or get_meta(db, RESTORED_META_NAME):
            log.warning("store_restored", detail="the store was replaced by an earlier copy")
            record_restore(db)
        generation = max(generation, file_generation) + 1
        set_meta(db, "generation", generation)
    with suppress(OSError):  # on a full disk; an outdated file reports no false restore
        path.write_text(str(generation), encoding="ascii")
