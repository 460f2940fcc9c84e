"""A home's hours that are not closed yet, computed from its saved meter state and journal.

Nothing is written for them, so they cost no wear of an SD card.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from loadlens.config.routes import build_source
from loadlens.config.settings import Config
from loadlens.metering.channel import MAX_LOOKBACK_S
from loadlens.models.readings import Bucket
from loadlens.store import database
from loadlens.store.database import Db
from loadlens.store.meter_state import load_site_meters
from loadlens.store.sites import Site


def read_open_buckets(db: Db, site: Site, config: Config) -> list[Bucket]:
    """Return the buckets of the home `site` from its closed time to the last committed batch.

    The last hour is partial; see `finish_open_bucket`. `db` may be any connection to the store.
    """
    entry = config.find_entry(site.id, site.source)
    if entry is None or entry.kind != "home":
        return []
    source = build_source(config, entry)
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        db.execute("SAVEPOINT open_hours")  # one snapshot, also outside a transaction
        try:
            _copy_meter_state(db, copy, site.key, config.state_dir)
        finally:
            db.execute("RELEASE open_hours")
        meters = load_site_meters(copy, site.key, source)
        buckets = meters.compute_open_buckets(database.get_meta(copy, "steady_s", 0.0))
    return [b for b in buckets if b.value or b.channel not in source.sparse_channels]


def _copy_meter_state(db: Db, copy: Db, site_key: int, state_dir: Path) -> None:
    """Copy the site's row and recent journal to the empty `copy`, and apply the redo log to it."""
    query = "SELECT coalesce(closed_until_s, 0) FROM main.site WHERE key = ?"
    from_s = db.execute(query, (site_key,)).fetchone()[0] - MAX_LOOKBACK_S
    for table, condition, parameters in (
        ("meta", "name = 'steady_s'", ()),
        ("site", "key = ?", (site_key,)),
        ("page", "site = ? AND end_s >= ?", (site_key, from_s)),
    ):
        query = "SELECT sql FROM main.sqlite_schema WHERE name = ?"
        copy.execute(db.execute(query, (table,)).fetchone()[0])
        rows = db.execute(f"SELECT * FROM main.{table} WHERE {condition}", parameters)
        copy.executemany(
            f"INSERT INTO {table} VALUES ({','.join('?' * len(rows.description))})", rows
        )
    database.apply_writes(copy, database.read_deferred_writes(db, state_dir))
    copy.execute("PRAGMA query_only = ON")
