"""Protection of the measurements that InfluxDB has and that a restored store has lost."""

from collections.abc import Mapping, Set
from typing import Any

import structlog

from loadlens.models.channels import MAINS
from loadlens.models.readings import HOUR_S
from loadlens.sinks.influx.connection import InfluxConnection
from loadlens.sinks.influx.queries import ComparisonBudget, select_points
from loadlens.sinks.measurements import MEASUREMENTS
from loadlens.store import bucket_quality, restores
from loadlens.store.bucket_quality import FULLY_MEASURED, Quality, compute_quality
from loadlens.store.database import Db
from loadlens.store.events import Fields
from loadlens.store.sent_points import PointKey
from loadlens.store.sites import Site

METERED_MEASUREMENTS = ("energy_hourly", "temperature_hourly")  # their points have a coverage

log = structlog.get_logger()


class RestoreGuard:
    """Selects the points that must not overwrite InfluxDB's.

    Such a point is degraded: its bucket has a missing, partial or estimated part. If InfluxDB can
    be queried, the point is withheld where InfluxDB has a better one. Otherwise it is withheld if
    its bucket closed between a backup and its restore.
    """

    def __init__(self, db: Db, connection: InfluxConnection) -> None:
        self._db, self._connection = db, connection
        self._budget = ComparisonBudget()
        self._has_logged = False

    def select_withheld(
        self, site: Site, name: str, points: Mapping[PointKey, Fields], withheld: Set[PointKey]
    ) -> set[PointKey]:
        """Return the keys to withhold among `points` of measurement `name`, none yet sent.

        `withheld` has the keys that were withheld before.
        """
        gaps = restores.read_restore_gaps(self._db, site.key)
        if not (points and (gaps or withheld or self._budget.is_available)):
            return set()
        if not (degraded := self._select_degraded(site, name, points)):
            return set()
        presumed_keys, is_in_gap = degraded.keys() & withheld, False
        for key in degraded:
            closing_s = MEASUREMENTS[name].get_closing_s(key[0], site.zone)
            is_in_gap |= any(from_s < closing_s and key[0] < until_s for from_s, until_s in gaps)
            # A gap ends an hour after the first reading that followed the restore.
            if any(from_s < closing_s <= until_s - HOUR_S for from_s, until_s in gaps):
                presumed_keys.add(key)
        if not (is_in_gap or presumed_keys or self._budget.is_available):
            return set()
        keys = self._find_better_points(site, name, degraded)
        self._budget.record_comparison(None if keys is None else bool(keys))
        keys = presumed_keys if keys is None else keys
        if keys and not self._has_logged:
            self._has_logged = True
            detail = "InfluxDB keeps results that the store lost; `resend --force` replaces them"
            log.warning("points_withheld", site=site.id, detail=detail)
        return keys

    def _select_degraded(
        self, site: Site, name: str, points: Mapping[PointKey, Fields]
    ) -> dict[PointKey, Fields]:
        if name in METERED_MEASUREMENTS:
            return {
                key: fields
                for key, fields in points.items()
                if _get_quality(fields) < FULLY_MEASURED
            }
        span = _get_span(site, name, points)
        if name == "building_record":
            times_s = bucket_quality.find_estimated_records(self._db, site.key, *span)
            return {key: fields for key, fields in points.items() if key[0] in times_s}
        hours_s = bucket_quality.find_degraded_hours(self._db, site, *span).keys()
        return _select_overlapping(site, name, points, hours_s)

    def _find_better_points(
        self, site: Site, name: str, points: Mapping[PointKey, Fields]
    ) -> set[PointKey] | None:
        """Return the keys of which InfluxDB has a better version, or None if that is unknown."""
        span = _get_span(site, name, points)
        if (qualities := self._query_qualities(site, name, *span)) is None:
            return None
        existing = {key: fields for key, fields in points.items() if key in qualities}
        if name in METERED_MEASUREMENTS:
            return {key for key in existing if qualities[key] > _get_quality(existing[key])}
        if not existing or name == "building_record" or self._connection.config.detail == "daily":
            return set(existing)
        # A derived point is better if the hours from which it was derived are.
        if (hour_qualities := self._query_qualities(site, "energy_hourly", *span)) is None:
            return None
        better_hours_s = {
            start_s
            for start_s, quality in bucket_quality.find_degraded_hours(
                self._db, site, *span
            ).items()
            if hour_qualities.get((start_s, (MAINS,)), quality) > quality
        }
        return set(_select_overlapping(site, name, existing, better_hours_s))

    def _query_qualities(
        self, site: Site, name: str, from_s: int, until_s: int
    ) -> dict[PointKey, Quality] | None:
        points = select_points(self._connection, name, site.id, from_s, until_s)
        if points is None:
            return None
        tags = MEASUREMENTS[name].tags
        return {  # of the versions of a point, the last one comes last
            (point["time"] // 10**9, tuple(point.get(tag, "") for tag in tags)): (
                _get_quality(point) if name in METERED_MEASUREMENTS else FULLY_MEASURED
            )
            for point in points
        }


def _get_quality(fields: Mapping[str, Any]) -> Quality:
    return compute_quality(fields.get("coverage") or 0, bool(fields.get("estimated")))


def _get_span(site: Site, name: str, points: Mapping[PointKey, Fields]) -> tuple[int, int]:
    return min(points)[0], MEASUREMENTS[name].get_bucket_end_s(max(points)[0], site.zone)


def _select_overlapping(
    site: Site, name: str, points: Mapping[PointKey, Fields], hours_s: Set[int]
) -> dict[PointKey, Fields]:
    """Return the `points` whose bucket contains one of the hours that start at `hours_s`."""
    if not hours_s:
        return {}
    get_end_s, zone = MEASUREMENTS[name].get_bucket_end_s, site.zone
    return {
        key: fields
        for key, fields in points.items()
        if not hours_s.isdisjoint(range(key[0], get_end_s(key[0], zone), HOUR_S))
    }
