"""A home's appliance runs that have ended."""

import zlib
from collections.abc import Iterable

import numpy as np

from loadlens.models.calendar import get_local_week
from loadlens.models.homes import MINUTES_PER_HOUR
from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.models.runs import Run
from loadlens.store.database import Db
from loadlens.store.sites import Site

_MAX_LEVEL = 255


def read_runs(db: Db, site_key: int, from_s: int, until_s: int) -> list[Run]:
    """Return the runs that start in [from_s, until_s), ordered by start and appliance."""
    rows = db.execute(
        "SELECT appliance, start_s, end_s, kwh, peak_kw, confidence, profile FROM run"
        " WHERE site = ?1 AND week_s > ?2 - ?4 AND week_s < ?3 AND start_s >= ?2 AND start_s < ?3"
        " ORDER BY week_s, start_s, appliance",
        (site_key, from_s, until_s, WEEK_S + HOUR_S),
    )
    runs = []
    for appliance, start_s, end_s, kwh, peak_kw, confidence, profile in rows:
        kw = np.frombuffer(zlib.decompress(profile), np.uint8).astype(float)
        kw *= kwh * MINUTES_PER_HOUR / kw.sum()
        runs.append(Run(appliance, start_s, end_s, kwh, peak_kw, confidence, kw))
    return runs


def replace_runs(db: Db, site: Site, stored: Iterable[Run], updated: Iterable[Run]) -> list[int]:
    """Replace the runs `stored` with `updated`. Return the starts of those that changed."""
    stored, updated = set(stored), set(updated)

    def build_key(run: Run) -> tuple[int, int, int, str]:
        return site.key, get_local_week(run.start_s, site.zone).start_s, run.start_s, run.appliance

    for run in stored - updated:
        query = "DELETE FROM run WHERE site = ? AND week_s = ? AND start_s = ? AND appliance = ?"
        db.execute(query, build_key(run))
    for run in updated - stored:
        levels = np.round(run.kw * (_MAX_LEVEL / run.kw.max())).astype(np.uint8)
        values = (run.end_s, run.kwh, run.peak_kw, run.confidence, zlib.compress(levels.tobytes()))
        db.execute("INSERT INTO run VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*build_key(run), *values))
    return [run.start_s for run in stored ^ updated]
