"""The buckets of a site that are not fully measured."""

from loadlens.models.calendar import get_local_week
from loadlens.models.channels import MAINS
from loadlens.models.readings import HOUR_S
from loadlens.store import hours
from loadlens.store.database import Db
from loadlens.store.sites import Site

type Quality = tuple[float, bool]  # the coverage, and whether the value is measured

FULLY_MEASURED: Quality = (1.0, True)
MISSING: Quality = (0.0, False)


def compute_quality(coverage: float, estimated: bool) -> Quality:
    """Return a value that is greater for a better-measured bucket."""
    return round(coverage, 3), not estimated


def find_degraded_hours(db: Db, site: Site, from_s: int, until_s: int) -> dict[int, Quality]:
    """Return the missing, partial and estimated mains hours in [from_s, until_s), by start."""
    degraded: dict[int, Quality] = {}
    while from_s < until_s:
        week = get_local_week(from_s, site.zone)
        mains = hours.read_week(db, site.key, week.start_s).get(MAINS)
        for start_s in range(from_s, min(until_s, week.end_s), HOUR_S):
            quality = MISSING
            if (
                mains is not None
                and (hour := mains[(start_s - week.start_s) // HOUR_S])["coverage"]
            ):
                quality = compute_quality(float(hour["coverage"]), bool(hour["estimated"]))
            if quality < FULLY_MEASURED:
                degraded[start_s] = quality
        from_s = week.end_s
    return degraded


def find_estimated_records(db: Db, site_key: int, from_s: int, until_s: int) -> set[int]:
    """Return the starts of the records in [from_s, until_s) that have an interpolated variable."""
    rows = db.execute(
        "SELECT start_s FROM record"
        " WHERE site = ? AND start_s >= ? AND start_s < ? AND estimated NOT NULL",
        (site_key, from_s, until_s),
    )
    return {start_s for (start_s,) in rows}
