"""Schema versions and migrations.

`migrations/NNNN_*.sql` converts version NNNN - 1 to version NNNN; version 0 is an empty database.
To change the schema, add the next script. A released script is never edited, and a script contains
no transaction statements.
"""

import sqlite3
from importlib.resources import files
from pathlib import Path

from loadlens.errors import InputError

APPLICATION_ID = int.from_bytes(b"LdLn")
MIGRATION_SCRIPTS = [
    path.read_text(encoding="utf-8")
    for path in sorted(files(__package__).joinpath("migrations").iterdir(), key=str)
    if path.name.endswith(".sql")
]


def get_latest_version() -> int:
    """Return the schema version that this release reads and writes."""
    return len(MIGRATION_SCRIPTS)


def read_version(db: sqlite3.Connection, path: Path) -> int:
    """Return the schema version of `db`, which is 0 for an empty database.

    Raises InputError, naming `path`, for another program's database or a newer schema.
    """
    # One statement, so that a concurrent migration cannot commit between the three values.
    has_tables, application_id, version = db.execute(
        "SELECT EXISTS (SELECT 1 FROM sqlite_master), application_id, user_version"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not has_tables:
        return 0
    if application_id != APPLICATION_ID:
        raise InputError(f"{path} is not a loadlens store. Choose another state_dir")
    if version > get_latest_version():
        raise InputError(
            f"{path} has schema version {version}, and this loadlens supports versions up to "
            f"{get_latest_version()}. Upgrade loadlens; the store has not been changed"
        )
    return int(version)


def apply_migrations(db: sqlite3.Connection, version: int) -> None:
    """Migrate `db` from `version` to the latest version in one transaction."""
    try:
        db.executescript(
            "\n;".join(
                [
                    "BEGIN IMMEDIATE",
                    *MIGRATION_SCRIPTS[version:],
                    f"PRAGMA application_id = {APPLICATION_ID}",
                    f"PRAGMA user_version = {get_latest_version()}",
                    "COMMIT",
                ]
            )
        )
    finally:
        db.rollback()
