"""Sites, their meter state, and their rejection counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from zoneinfo import ZoneInfo

from loadlens.config.settings import Config
from loadlens.config.sites import SiteConfig
from loadlens.errors import InputError
from loadlens.store.checksums import add_checksum
from loadlens.store.database import Db, execute_deferrable, is_recording_writes

WRONG_CLOCK_REASON = "wrong_clock"  # such readings count, with their arrival time
WEEKLY_TABLES = (
    "channel_week",
    "appliance_week",
    "appliance_total",
    "week_summary",
    "week_statistics",
    "run",
)

# The serialised meter state, closed_until_s, last_reading_s, due_steady_s and the site key.
type MeterRow = tuple[bytes, int | None, float | None, float | None, int]

_SELECT = (
    "SELECT key, id, kind, source, timezone, pricing, closed_until_s, imported_until_s, heard_s"
    " FROM site"
)


class Site(NamedTuple):
    """A row of the `site` table. Times are in the site's own clock."""

    key: int
    id: str
    kind: str
    source: str  # the `source_key` of its config entry
    timezone: str
    pricing: str  # a models.tariffs.Pricing as JSON
    closed_until_s: int | None = None
    imported_until_s: int = 0
    last_reading_s: float | None = None

    @property
    def has_tariff(self) -> bool:
        return '"tariffs":' in self.pricing

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)


@dataclass(frozen=True)
class RejectionCount:
    """The rejections of one channel for one reason. The field names are `status --json` keys."""

    site_id: str
    channel: str
    reason: str
    times: int
    last_wall_s: float
    message: str
    is_resolved: bool = False  # whether the channel has delivered a reading since

    @property
    def is_current(self) -> bool:
        """Whether readings are still lost for this reason."""
        return not self.is_resolved and self.reason != WRONG_CLOCK_REASON


def list_sites(db: Db) -> list[Site]:
    """Return all sites, ordered by id."""
    return list(map(Site._make, db.execute(f"{_SELECT} ORDER BY id")))


def list_site_keys(db: Db, first_key: int, last_key: int) -> list[int]:
    """Return the existing site keys in [first_key, last_key], ascending."""
    query = "SELECT key FROM site WHERE key BETWEEN ? AND ? ORDER BY key"
    return [key for (key,) in db.execute(query, (first_key, last_key))]


def get_site_by_key(db: Db, site_key: int) -> Site:
    """Return the site with `site_key`, which must exist."""
    return Site._make(db.execute(f"{_SELECT} WHERE key = ?", (site_key,)).fetchone())


def find_site_by_id(db: Db, site_id: str) -> Site | None:
    """Return the site with `site_id`, or None."""
    row = db.execute(f"{_SELECT} WHERE id = ?", (site_id,)).fetchone()
    return Site._make(row) if row else None


def get_site_by_id(db: Db, site_id: str) -> Site:
    """Return the site with `site_id`, or raise InputError."""
    if site_id.isprintable() and (site := find_site_by_id(db, site_id)):
        return site
    raise InputError(f"the store has no site {site_id!r}. `loadlens status` lists the sites")


def count_sites(db: Db) -> int:
    """Return the number of sites."""
    return int(db.execute("SELECT count(*) FROM site").fetchone()[0])


def add_site(db: Db, site_id: str, config: Config, entry: SiteConfig) -> Site:
    """Insert and return the site `site_id`, which belongs to `entry` of `config`."""
    row = (
        site_id,
        entry.kind,
        entry.source_key,
        config.get_timezone(entry).key,
        config.get_pricing_json(entry),
    )
    query = "INSERT INTO site (id, kind, source, timezone, pricing) VALUES (?, ?, ?, ?, ?)"
    return Site(db.execute(query, row).lastrowid or 0, *row)


def read_meter_state(db: Db, site_key: int) -> bytes | None:
    """Return the site's stored meter state, or None. `load_site_meters` decodes it."""
    state: bytes | None = db.execute(
        "SELECT CAST(meters AS BLOB) FROM site WHERE key = ?", (site_key,)
    ).fetchone()[0]
    return state


def write_meter_states(db: Db, rows: Sequence[MeterRow]) -> None:
    """Store the meter state and the times of each site in `rows`."""
    if is_recording_writes(db):  # workers read closed_until_s, so its changes are not deferrable
        db.executemany(
            "UPDATE site SET closed_until_s = max(?2, imported_until_s) WHERE key = ?5"
            " AND ?2 NOT NULL AND closed_until_s IS NOT max(?2, imported_until_s)",
            rows,
        )
    execute_deferrable(db, "write_meter_state", ((add_checksum(row[0]), *row[1:]) for row in rows))


def set_closed_until(db: Db, site_key: int, closed_until_s: int) -> None:
    """Record that the site's buckets before `closed_until_s` are closed."""
    db.execute("UPDATE site SET closed_until_s = ? WHERE key = ?", (closed_until_s, site_key))


def get_imported_until_s(db: Db, site_key: int) -> int:
    """Return the end of the site's imported history, which a concurrent import may extend."""
    return int(
        db.execute("SELECT imported_until_s FROM site WHERE key = ?", (site_key,)).fetchone()[0]
    )


def set_imported_until(db: Db, site_key: int, end_s: int) -> None:
    """Extend the imported history to `end_s`. It stays closed regardless of the meters' clock."""
    query = "UPDATE site SET imported_until_s = max(imported_until_s, ?) WHERE key = ?"
    db.execute(query, (end_s, site_key))


def set_zone(db: Db, site_key: int, zone: ZoneInfo) -> None:
    """Set the site's time zone, and delete its weekly rows, which the caller must write again."""
    db.execute(
        "UPDATE site SET timezone = ?, imported_until_s = coalesce(closed_until_s, 0)"
        " WHERE key = ?",
        (zone.key, site_key),
    )
    for table in (*WEEKLY_TABLES, "job", "home_statistic"):
        db.execute(f"DELETE FROM {table} WHERE site = ?", (site_key,))


def set_pricing(db: Db, site_key: int, pricing: str) -> None:
    """Set the site's `Pricing`, given as JSON."""
    db.execute("UPDATE site SET pricing = ? WHERE key = ?", (pricing, site_key))


def read_due_times(db: Db) -> list[tuple[int, float]]:
    """Return (site key, due_steady_s) for each site that has a pending timeout."""
    return db.execute("SELECT key, due_steady_s FROM site WHERE due_steady_s NOT NULL").fetchall()


def add_rejections(db: Db, rejections: Iterable[RejectionCount]) -> None:
    """Add `rejections` to the stored counts, and replace the time and message of each."""
    db.executemany(
        "INSERT INTO rejection VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
        " count = count + excluded.count, last_wall_s = excluded.last_wall_s,"
        " message = excluded.message, is_resolved = 0",
        [tuple(vars(rejection).values()) for rejection in rejections],
    )


def resolve_rejections(db: Db, keys: Iterable[tuple[str, str]]) -> None:
    """Mark the rejections of each (site id, channel) in `keys` as resolved."""
    db.executemany("UPDATE rejection SET is_resolved = 1 WHERE site_id = ? AND channel = ?", keys)


def list_unresolved_rejections(db: Db) -> list[tuple[str, str]]:
    """Return each (site id, channel) that has had no reading since its last rejection."""
    query = (
        "SELECT DISTINCT site_id, channel FROM rejection WHERE NOT is_resolved AND site_id != ''"
    )
    return db.execute(query).fetchall()


def read_rejections(db: Db, site_id: str) -> list[RejectionCount]:
    """Return the rejection counts of `site_id`. The empty id has those that belong to no site."""
    rows = db.execute("SELECT * FROM rejection WHERE site_id = ?", (site_id,))
    return [replace(RejectionCount(*row), is_resolved=bool(row[-1])) for row in rows]


def count_rejections_by_reason(db: Db) -> dict[str, int]:
    """Return the total number of rejections of all sites, by reason."""
    return dict(db.execute("SELECT reason, sum(count) FROM rejection GROUP BY reason"))
