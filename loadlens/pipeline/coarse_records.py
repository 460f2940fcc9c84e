"""Protection of a building's stored quarter hours from an import of hourly or half-hourly means."""

from collections.abc import Iterable

from loadlens.models.calendar import get_hour_phase_s
from loadlens.models.readings import HOUR_S
from loadlens.pipeline.result_writer import EstimatedVariables, RecordValues
from loadlens.store import records, web_queries
from loadlens.store.database import Db
from loadlens.store.sites import Site


def drop_coarser_values(
    db: Db, site: Site, values: RecordValues, estimated: EstimatedVariables
) -> tuple[RecordValues, EstimatedVariables]:
    """Return `values` and `estimated`, without the means that would replace finer measurements.

    A variable has means if it is constant within every hour, or every half hour, of `values`.
    """
    span_s = min(values, default=0), max(values, default=0) + 1
    stored = dict(records.read_records(db, site.key, *span_s))
    stored_estimated = web_queries.read_estimated_variables(db, site.key, *span_s)
    grids_s = ((HOUR_S, get_hour_phase_s(site.zone)), (HOUR_S, 0), (HOUR_S // 2, 0))
    dropped: dict[int, set[str]] = {}
    for name in set[str]().union(*stored.values()):
        series = {start_s: record[name] for start_s, record in values.items() if name in record}
        if len(set(series.values())) < 2:
            continue
        for period_s, phase_s in grids_s:
            groups = _group_starts(series, period_s, phase_s)
            if len(groups) == len(series) or any(len({*map(series.get, g)}) > 1 for g in groups):
                continue
            measured_s = (
                start_s
                for start_s, record in stored.items()
                if name in record and name not in stored_estimated.get(start_s, ())
            )
            for group in _group_starts(measured_s, period_s, phase_s):
                if len({stored[start_s][name] for start_s in group}) > 1:
                    for start_s in group:
                        dropped.setdefault(start_s, set()).add(name)
            break
    if not dropped:
        return values, estimated
    return (
        {
            start_s: {name: record[name] for name in record if name not in dropped.get(start_s, ())}
            for start_s, record in values.items()
        },
        {start_s: names - dropped.get(start_s, set()) for start_s, names in estimated.items()},
    )


def _group_starts(starts_s: Iterable[int], period_s: int, phase_s: int) -> list[list[int]]:
    groups: dict[int, list[int]] = {}
    for start_s in starts_s:
        groups.setdefault((start_s - phase_s) // period_s, []).append(start_s)
    return list(groups.values())
