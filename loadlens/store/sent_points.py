"""The log of the points that InfluxDB was sent, from which the sink derives what to retract."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from loadlens.models.readings import DAY_S
from loadlens.store.database import Db

type PointKey = tuple[int, tuple[str, ...]]  # Unix seconds, and the tag values after `site`
# The fields of each version that was sent, oldest first. A value is None if it was not recorded.
# An empty list marks a point that was withheld.
type Versions = list[dict[str, float | bool | str | None]]

# A day maps each time to its encoded points, so that an entry decodes only its own times.
_decode_day = msgspec.msgpack.Decoder(dict[int, msgspec.Raw]).decode
_decode_points = msgspec.msgpack.Decoder(dict[tuple[str, ...], Versions]).decode
_encode = msgspec.msgpack.Encoder(enc_hook=float).encode


class UntrackedHistory(NamedTuple):
    """The results of a site that were sent before the store had this log."""

    from_s: int
    until_s: int
    pricing: str  # the `Site.pricing` of their costs


class SentPointLog:
    """Reads the log in `db`, and buffers changes to it until `save_changes`."""

    def __init__(self, db: Db) -> None:
        self._db = db
        self._changed_days: dict[tuple[int, str, int], bytes] = {}

    @property
    def has_changes(self) -> bool:
        """Whether `save_changes` would write anything."""
        return bool(self._changed_days)

    def read_range(
        self, site_key: int, measurement: str, from_s: int, until_s: int
    ) -> dict[PointKey, Versions]:
        """Return the versions of the site's points of `measurement` in [from_s, until_s)."""
        return {
            (time_s, tags): versions
            for day in self._read_days(site_key, measurement, from_s, until_s).values()
            for time_s, points in day.items()
            if from_s <= time_s < until_s
            for tags, versions in _decode_points(points).items()
        }

    def replace_range(
        self,
        site_key: int,
        measurement: str,
        from_s: int,
        until_s: int,
        points: Mapping[PointKey, Versions],
    ) -> None:
        """Replace what `read_range` returns for the same arguments with `points`."""
        days = {
            end_s: {time_s: raw for time_s, raw in day.items() if not from_s <= time_s < until_s}
            for end_s, day in self._read_days(site_key, measurement, from_s, until_s).items()
        }
        points_by_time: dict[int, dict[tuple[str, ...], Versions]] = {}
        for (time_s, tags), versions in points.items():
            points_by_time.setdefault(time_s, {})[tags] = versions
        for time_s, versions_by_tags in points_by_time.items():
            day = days.setdefault(_get_day_end_s(time_s), {})
            day[time_s] = msgspec.Raw(_encode(versions_by_tags))
        for end_s, day in days.items():
            self._changed_days[site_key, measurement, end_s] = zlib.compress(_encode(day), 1)

    def save_changes(self) -> None:
        """Write the buffered changes in the caller's transaction."""
        self._db.executemany(
            "INSERT INTO sent_points VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET points = excluded.points",
            [(*row_key, points) for row_key, points in self._changed_days.items()],
        )
        self._changed_days.clear()

    def _read_days(
        self, site_key: int, measurement: str, from_s: int, until_s: int
    ) -> dict[int, dict[int, msgspec.Raw]]:
        first_end_s, last_end_s = _get_day_end_s(from_s), _get_day_end_s(until_s - 1)
        query = (
            "SELECT end_s, points FROM sent_points"
            " WHERE site = ? AND measurement = ? AND end_s BETWEEN ? AND ?"
        )
        days = dict(self._db.execute(query, (site_key, measurement, first_end_s, last_end_s)))
        for end_s in range(first_end_s, last_end_s + 1, DAY_S):
            if changed_day := self._changed_days.get((site_key, measurement, end_s)):
                days[end_s] = changed_day
        return {end_s: _decode_day(zlib.decompress(day)) for end_s, day in days.items()}


def read_untracked_history(db: Db, site_key: int) -> UntrackedHistory | None:
    """Return the site's results that were sent without being logged, if it has any."""
    query = "SELECT from_s, until_s, pricing FROM untracked_history WHERE site = ?"
    row = db.execute(query, (site_key,)).fetchone()
    return UntrackedHistory._make(row) if row else None


def delete_untracked_history(db: Db, site_key: int) -> None:
    """Record that the log now contains all the site's points that were sent."""
    db.execute("DELETE FROM untracked_history WHERE site = ?", (site_key,))


def _get_day_end_s(time_s: int) -> int:
    return (time_s // DAY_S + 1) * DAY_S
