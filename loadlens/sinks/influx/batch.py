"""The lines and deletions that make InfluxDB's points of some outbox entries equal the store's."""

from collections.abc import Iterable, Iterator, Set
from typing import Literal, NamedTuple

from loadlens.config.settings import Config
from loadlens.metering.layout import group_streams
from loadlens.models.readings import HOUR_S
from loadlens.sinks.influx.line_protocol import Point, format_line
from loadlens.sinks.influx.restore_guard import RestoreGuard
from loadlens.sinks.influx.untracked import reconstruct_untracked_points
from loadlens.sinks.influx.version_reader import VersionReader
from loadlens.sinks.influx.versions import (
    FieldPredicate,
    append_version,
    build_zero_fields,
    iter_reversal_points,
)
from loadlens.sinks.measurements import MEASUREMENTS
from loadlens.store import restores, sites
from loadlens.store.database import Db
from loadlens.store.events import Fields
from loadlens.store.outbox import OutboxEntry
from loadlens.store.sent_points import PointKey, SentPointLog, Versions

type AmendmentMode = Literal["overwrite", "reverse", "append"]

# The distance from a day's or week's start within which a point belongs to another time zone.
SHORTEST_DAY_S = 23 * HOUR_S


class PointRange(NamedTuple):
    """The points of one site and measurement in [from_s, until_s)."""

    measurement: str
    site_id: str
    from_s: int
    until_s: int


class WriteBatch:
    """Compares the store's points with the logged ones, entry by entry.

    The caller writes `zero_lines`, deletes `deletions` if it can, saves `sent_log`, and then writes
    `lines`. After a failure at any step, a new batch of the same entries completes the work.
    """

    def __init__(
        self,
        db: Db,
        config: Config,
        mode: AmendmentMode,
        guard: RestoreGuard,
        version_reader: VersionReader,
    ) -> None:
        self._db, self._config, self._mode = db, config, mode
        self._guard, self._version_reader = guard, version_reader
        self._summed_variables: dict[str, set[str]] = {}  # by config entry
        self.sent_log = SentPointLog(db)
        self.zero_lines: list[str] = []
        self.deletions: list[PointRange] = []
        self.lines: list[str] = []
        self.newest_point: PointRange | None = None

    def add_entry(self, entry: OutboxEntry) -> None:
        """Add the points of `entry`, except those that the guard withholds."""
        name, span = entry.measurement, (entry.from_s, entry.until_s)
        site = sites.get_site_by_key(self._db, entry.site_key)
        rows = MEASUREMENTS[name].read_rows(self._db, site, *span)
        points = {(time_s, tags): fields for time_s, tags, fields in rows}
        offset_ns = entry.id if self._mode == "append" else 0
        if MEASUREMENTS[name].period is None:  # InfluxDB keeps the events that the store prunes
            for key, fields in points.items():
                self.lines += _format_lines(site, name, key, [(offset_ns, fields)])
            return
        logged = self.sent_log.read_range(site.key, name, *span)
        untracked = reconstruct_untracked_points(self._db, site, name, *span)
        sent = untracked | {key: versions for key, versions in logged.items() if versions}
        previously_withheld, withheld = logged.keys() - sent.keys(), set[PointKey]()
        if MEASUREMENTS[name].period in ("day", "week"):
            # After a change of time zone, InfluxDB's point would add to the one that replaces it.
            displaced = previously_withheld - points.keys()
            sent |= {key: [{}] for key in displaced if entry.forced}
            sent |= self._version_reader.read_unlogged_versions(
                site.id, name, displaced, {}, is_expected=True
            )
            withheld = displaced - sent.keys()
        if not entry.forced:
            unsent = {key: fields for key, fields in points.items() if key not in sent}
            withheld |= self._guard.select_withheld(site, name, unsent, previously_withheld)
            points = {key: fields for key, fields in points.items() if key not in withheld}
        if self._mode == "reverse":
            gaps = restores.read_restore_gaps(self._db, site.key)
            is_in_gap = any(from_s < span[1] and span[0] < until_s for from_s, until_s in gaps)
            is_expected = bool(is_in_gap or untracked.keys() - logged or previously_withheld)
            sent |= self._version_reader.read_unlogged_versions(
                site.id, name, points.keys() | sent, sent, is_expected=is_expected
            )
            updated = self._add_reversals(site, name, points, sent)
        else:
            updated = self._add_overwrites(site, name, points, sent, offset_ns)
        if self._mode == "overwrite":
            self._add_deletions(
                site, name, points, sent, withheld, untracked.keys() - logged.keys()
            )
        updated |= {key: [] for key in withheld}
        if updated != logged:
            self.sent_log.replace_range(site.key, name, *span, updated)
        if points and (not self.newest_point or self.newest_point.from_s < max(points)[0]):
            time_s = max(points)[0]
            self.newest_point = PointRange(name, site.id, time_s, time_s + 1)

    def _add_reversals(
        self,
        site: sites.Site,
        name: str,
        points: dict[PointKey, Fields],
        sent: dict[PointKey, Versions],
    ) -> dict[PointKey, Versions]:
        is_summed = self._get_summed_predicate(site, name)
        updated = {}
        for key in points | sent:
            updated[key] = append_version(sent.get(key, []), points.get(key, {}), is_summed)
            self.lines += _format_lines(
                site, name, key, iter_reversal_points(updated[key], is_summed)
            )
        return updated

    def _add_overwrites(
        self,
        site: sites.Site,
        name: str,
        points: dict[PointKey, Fields],
        sent: dict[PointKey, Versions],
        offset_ns: int,
    ) -> dict[PointKey, Versions]:
        is_summed = self._get_summed_predicate(site, name)
        for key, versions in sent.items():
            zeros = build_zero_fields(versions[-1], points.get(key, {}), is_summed)
            self.zero_lines += _format_lines(site, name, key, [(offset_ns, zeros)])
        for key, fields in points.items():
            self.lines += _format_lines(site, name, key, [(offset_ns, fields)])
        # Without the values, the log compresses to a few bytes per point.
        return {key: [dict.fromkeys(fields)] for key, fields in points.items()}

    def _add_deletions(
        self,
        site: sites.Site,
        name: str,
        points: dict[PointKey, Fields],
        sent: dict[PointKey, Versions],
        withheld: Set[PointKey],
        untracked: Set[PointKey],
    ) -> None:
        """Delete the times that have an obsolete point or field, or may have an untracked one."""
        obsolete_times_s = {
            key[0]
            for key, versions in sent.items()
            if key in untracked
            or len(versions) > 1
            or key not in points
            or versions[0].keys() - points[key].keys()
        }
        if not obsolete_times_s:
            return
        measurement = MEASUREMENTS[name]
        margin_s = SHORTEST_DAY_S - 1 if untracked and measurement.period in ("day", "week") else 0
        withheld_times_s = {time_s for time_s, _ in withheld}
        times_s = sorted({time_s for time_s, _ in points | sent} - withheld_times_s)
        for run_s in _split_into_runs(site, name, times_s):
            if selected_s := obsolete_times_s.intersection(run_s):
                from_s, until_s = min(selected_s) - margin_s, max(selected_s) + margin_s + 1
                self.deletions.append(PointRange(name, site.id, from_s, until_s))

    def _get_summed_predicate(self, site: sites.Site, name: str) -> FieldPredicate:
        """Return the test for a field whose sum over time is meaningful."""
        if MEASUREMENTS[name].period == "day":
            return lambda _: True
        if site.kind == "home":
            return lambda field: field in ("cost", "duration_s") or field.endswith("kwh")
        if site.source not in self._summed_variables:
            entry = self._config.find_entry(site.id, site.source)
            layouts = group_streams(self._config.build_plan(entry).streams) if entry else ()
            self._summed_variables[site.source] = {
                layout.primary.channel
                for layout in layouts
                if layout.primary.kind in ("register", "interval")
            }
        return self._summed_variables[site.source].__contains__


def _format_lines(
    site: sites.Site, name: str, key: PointKey, versions: Iterable[tuple[int, Fields]]
) -> Iterator[str]:
    """Yield a line for each (offset in nanoseconds, fields) of the point `key` that has fields."""
    for offset_ns, fields in versions:
        if fields:
            tags = dict(zip(("site", *MEASUREMENTS[name].tags), (site.id, *key[1]), strict=True))
            yield format_line(Point(name, tags, fields, key[0] * 10**9 + offset_ns))


def _split_into_runs(site: sites.Site, name: str, times_s: list[int]) -> list[list[int]]:
    """Split the sorted `times_s` wherever a bucket is absent: InfluxDB may have that one."""
    runs: list[list[int]] = []
    for time_s in times_s:
        if not runs or time_s > MEASUREMENTS[name].get_bucket_end_s(runs[-1][-1], site.zone):
            runs.append([])
        runs[-1].append(time_s)
    return runs
