"""Reading of the versions that InfluxDB 3 has and the log lacks, as after a restore."""

from collections.abc import Mapping, Set

from loadlens.sinks.influx.connection import InfluxConnection
from loadlens.sinks.influx.queries import ComparisonBudget, select_points
from loadlens.sinks.measurements import MEASUREMENTS
from loadlens.store.sent_points import PointKey, Versions

MAX_OFFSET_NS = 2_000


class VersionReader:
    """A reversal is right only if it negates the version that InfluxDB really has."""

    def __init__(self, connection: InfluxConnection) -> None:
        self._connection = connection
        self._budget = ComparisonBudget()

    def read_unlogged_versions(
        self,
        site_id: str,
        name: str,
        keys: Set[PointKey],
        logged: Mapping[PointKey, Versions],
        *,
        is_expected: bool,
    ) -> dict[PointKey, Versions]:
        """Return InfluxDB's versions of those `keys` of measurement `name` where `logged` differs.

        Unless a difference `is_expected`, only the first entries after a start are compared.
        """
        if not (keys and (is_expected or self._budget.is_available)):
            return {}
        points = select_points(self._connection, name, site_id, min(keys)[0], max(keys)[0] + 1)
        tag_names = MEASUREMENTS[name].tags
        stored: dict[PointKey, Versions] = {}
        for point in points or ():
            time_s, offset_ns = divmod(point.pop("time"), 10**9)
            key = (time_s, tuple(point.pop(tag, "") for tag in tag_names))
            if key in keys and offset_ns % 2 == 0 and offset_ns < MAX_OFFSET_NS:
                versions = stored.setdefault(key, [])
                versions += [{}] * (offset_ns // 2 - len(versions))
                del point["site"]
                versions.append({name: value for name, value in point.items() if value is not None})
        unlogged = {
            key: versions
            for key, versions in stored.items()
            if len(versions) >= len(logged.get(key, ())) and versions != logged.get(key)
        }
        self._budget.record_comparison(None if points is None else bool(unlogged))
        return unlogged
