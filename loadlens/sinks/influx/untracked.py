"""Reconstruction of the points that were sent before the store had a log of them."""

from loadlens.models.readings import WEEK_S
from loadlens.sinks.measurements import MEASUREMENTS, Detail, select_measurements
from loadlens.store import sent_points
from loadlens.store.database import Db
from loadlens.store.sent_points import PointKey, SentPointLog, Versions
from loadlens.store.sites import Site


def reconstruct_untracked_points(
    db: Db, site: Site, name: str, from_s: int, until_s: int
) -> dict[PointKey, Versions]:
    """Return the site's untracked points of measurement `name` in [from_s, until_s), as sent."""
    history = sent_points.read_untracked_history(db, site.key)
    if history is None or from_s >= history.until_s or until_s <= history.from_s:
        return {}
    measurement, zone = MEASUREMENTS[name], site.zone
    rows = measurement.read_rows(
        db, site._replace(pricing=history.pricing), max(from_s, history.from_s), until_s
    )
    return {
        (time_s, tags): [dict(fields)]
        for time_s, tags, fields in rows
        if measurement.get_closing_s(time_s, zone) <= history.until_s
    }


def log_untracked_points(db: Db, site: Site, detail: Detail) -> None:
    """Add the site's untracked points at `detail` to the log, in the caller's transaction."""
    if (history := sent_points.read_untracked_history(db, site.key)) is None:
        return
    sent_log = SentPointLog(db)
    for name, measurement in select_measurements(detail).items():
        for from_s in range(history.from_s, history.until_s, WEEK_S) if measurement.period else ():
            span = (from_s, from_s + WEEK_S)
            points = reconstruct_untracked_points(db, site, name, *span)
            points |= sent_log.read_range(site.key, name, *span)
            sent_log.replace_range(site.key, name, *span, points)
            sent_log.save_changes()
    sent_points.delete_untracked_history(db, site.key)
