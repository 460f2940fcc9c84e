"""A stored home's power by category and minute, and its runs.

Final results use each local week as one window, as `loadlens disaggregate` does. Provisional ones
use a single window of the last days.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from loadlens.arrays import Floats
from loadlens.estimation.home_models import HomeModel
from loadlens.models.appliances.history import split_home_minutes
from loadlens.models.appliances.windows import HISTORY_SHAPE
from loadlens.models.calendar import get_local_week
from loadlens.models.corrections import Correction, apply_corrections, confirm_run
from loadlens.models.homes import HomeHours, MinutePower
from loadlens.models.readings import HOUR_S
from loadlens.models.runs import Run, detect_home_runs
from loadlens.models.submeters import merge_submeters
from loadlens.store import appliances
from loadlens.store.database import Db
from loadlens.store.sites import Site

# A provisional run is revised for this long after it has ended, as the model sees later minutes.
REVISION_S = 6 * HOUR_S


@dataclass(frozen=True)
class MinuteEstimates:
    """The (n, 60) kW by category in the hours of `home`, whose submeters are merged."""

    home: HomeHours
    kw: dict[str, MinutePower]
    corrections: tuple[Correction, ...] = ()

    def detect_runs(self, *, keep_small: bool = False) -> list[Run]:
        """Return the result of `detect_home_runs`, with every run that a correction names."""
        runs = detect_home_runs(self.home, self.kw, keep_small=keep_small or bool(self.corrections))
        confirmed = (confirm_run(run, self.corrections) for run in runs)
        return [run for run in confirmed if keep_small or run.has_min_energy]


@dataclass(frozen=True)
class RunUpdate:
    """The `runs` that replace those whose `settled_s` is in (from_s, until_s]."""

    runs: list[Run]
    from_s: int
    until_s: int

    def apply_to_runs(self, stored: Iterable[Run]) -> list[Run]:
        """Return `stored` after the update, ordered by start.

        A revision may move a run's end across `from_s`. It is then neither lost nor duplicated.
        """
        earlier, replaced, later = groups = list[Run](), list[Run](), list[Run]()
        for run in stored:
            groups[(run.settled_s > self.from_s) + (run.settled_s > self.until_s)].append(run)
        added = [
            run
            for run in self.runs
            if run.settled_s > self.from_s or any(map(run.overlaps_run, replaced))
            if not any(map(run.overlaps_run, earlier))
        ]
        later = [run for run in later if not any(map(run.overlaps_run, added))]
        return sorted([*earlier, *added, *later], key=lambda run: (run.start_s, run.appliance))


def split_window(
    home_model: HomeModel, hours: HomeHours, history: Floats
) -> dict[str, MinutePower]:
    """Return the (n, 60) kW by category of `hours`, which are one local week or a few days.

    `history` has the summaries of the weeks before the one that contains the last hour.
    """
    split_kw = split_home_minutes(home_model.model, hours, home_model.absent, history)
    return apply_corrections(split_kw, hours, home_model.corrections, home_model.absent)


def estimate_minutes(
    db: Db, site: Site, home_model: HomeModel, home: HomeHours, *, by_week: bool
) -> MinuteEstimates:
    """Split the non-empty hours `home` of `site`, either `by_week` or as one window."""
    home = merge_submeters(home, home_model.model.categories, home_model.absent)
    weeks = [get_local_week(int(home.start_s[-1]), site.zone)]
    while by_week and weeks[0].start_s > home.start_s[0]:
        previous_s = int(home.start_s[home.start_s < weeks[0].start_s][-1])
        weeks.insert(0, get_local_week(previous_s, site.zone))
    splits = []
    for week in weeks:
        in_week = (week.start_s <= home.start_s) & (home.start_s < week.end_s)
        history = appliances.read_week_summaries(db, site.key, week.start_s, HISTORY_SHAPE)
        hours = home.select_hours(in_week) if by_week else home
        splits.append(split_window(home_model, hours, history))
    kw = {name: np.concatenate([split[name] for split in splits]) for name in splits[0]}
    span_s = int(home.start_s[0]), int(home.start_s[-1]) + HOUR_S
    return MinuteEstimates(
        home, kw, tuple(c for c in home_model.corrections if c.overlaps_span(*span_s))
    )
