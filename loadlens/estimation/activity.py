"""A home's power by appliance and minute in a span that may include the present, and its runs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.config.routes import SiteSource
from loadlens.config.settings import Config
from loadlens.estimation.home_models import HomeModel, get_home_model
from loadlens.estimation.minutes import REVISION_S, MinuteEstimates, RunUpdate, estimate_minutes
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.calendar import get_local_week
from loadlens.models.channels import MAINS
from loadlens.models.homes import MINUTES_PER_HOUR, HomeHours
from loadlens.models.readings import DAY_S, HOUR_S, MINUTE_S, WEEK_S, Bucket
from loadlens.models.runs import MAX_RESOLUTION_S, MAX_RUN_S, Run, can_detect_runs, get_run_rule
from loadlens.store import appliances, hours, jobs, runs
from loadlens.store.database import Db
from loadlens.store.home_ranges import read_home_hours
from loadlens.store.meter_state import load_site_meters
from loadlens.store.open_hours import read_open_buckets
from loadlens.store.sites import Site
lazy from loadlens.solvers.jit import compile_in_subprocess

MAX_TIME_S = 2**35
# Readings are current for this long, or for three of their intervals.
MIN_CURRENT_S = 5 * MINUTE_S
MIN_UNIDENTIFIED_KW = 0.5
MAX_NEW_RUN_PAUSE_S = 2 * MINUTE_S  # for a stretch that is still too small to be a run


@dataclass(frozen=True)
class HomeActivity:
    """Arrays by minute from the Unix time `start_s`, which starts an hour. NaN is unknown."""

    start_s: int
    load_kw: Floats
    kw: dict[str, Floats]  # by category
    is_measured: dict[str, Bools]  # for the categories that have a submeter
    resolution_s: Floats  # the interval between the readings of mains
    runs: list[Run]  # those that overlap the span, including small ones that may continue
    has_minutes: bool  # whether the readings are fine enough for runs

    @property
    def measured_until_s(self) -> int:
        """The end of the last minute with a load, or `start_s` if there is none."""
        last_index = np.flatnonzero(~np.isnan(self.load_kw)).max(initial=-1)
        return self.start_s + MINUTE_S * (int(last_index) + 1)

    def get_slice(self, from_s: int, until_s: int) -> slice:
        """Return the indices of the minutes in [from_s, until_s)."""
        return slice(*((time_s - self.start_s) // MINUTE_S for time_s in (from_s, until_s)))


class ApplianceState(NamedTuple):
    """One category at the time of the newest reading."""

    kw: float
    is_running: bool
    since_s: int | None = None  # None if it is off, or was already on when the span started
    run: Run | None = None


class CurrentState(NamedTuple):
    """A home in the minute that starts at the Unix time `time_s`."""

    time_s: int
    load_kw: float
    appliances: dict[str, ApplianceState]  # only the submeters if mains is too coarse
    unidentified: ApplianceState | None  # the part of `other` above its usual level, if it is large


def get_site_time_s(db: Db, site: Site, source: SiteSource) -> float:
    """Return the present in the site's own time, which is behind the wall clock in a replay."""
    return time.time() - load_site_meters(db, site.key, source).lag_s


def read_activity(
    db: Db, config: Config, site: Site, from_s: int, until_s: int, open_buckets: Sequence[Bucket]
) -> HomeActivity:
    """Return the activity of the home `site` from a day before `from_s` until `until_s`.

    The bounds are hour boundaries of one local week, and `open_buckets` are the hours that are not
    stored yet. Hours without estimates by minute have their stored estimates, divided evenly.
    """
    closed_until_s, week = site.closed_until_s or 0, get_local_week(from_s, site.zone)
    revised_from_s = max(closed_until_s - REVISION_S, get_local_week(closed_until_s, site.zone)[0])
    is_recent = until_s + REVISION_S > closed_until_s
    is_final = week.end_s <= closed_until_s and not is_recent
    window = week if is_final else (from_s - DAY_S, until_s + REVISION_S)
    # Until its job has run, a week's stored runs may predate a correction.
    is_outdated = jobs.has_job(db, site.key, week.start_s)
    revised_from_s = max(week.start_s if is_outdated else revised_from_s, from_s - DAY_S)
    if is_recent:
        window = (min(window[0], revised_from_s - MAX_RUN_S), window[1])
    home = read_home_hours(db, site, *window, open_buckets)
    home_model = get_home_model(db, config, site)
    estimates = _estimate_window(db, site, home_model, home)
    home_runs = runs.read_runs(db, site.key, from_s - MAX_RUN_S - DAY_S, until_s)
    if estimates and (is_recent or is_outdated):
        home_runs = _update_runs(home_runs, estimates, revised_from_s)
    return _build_activity(
        estimates or MinuteEstimates(home, {}),
        _read_hourly_estimates(db, site, from_s - DAY_S, until_s),
        [run for run in home_runs if run.start_s < until_s and run.end_s > from_s - DAY_S],
        from_s - DAY_S,
        until_s,
    )


def read_current_activity(
    db: Db, config: Config, site: Site, source: SiteSource
) -> tuple[HomeActivity, CurrentState | None]:
    """Return the activity of the home `site` up to its newest hour, and its current state."""
    open_buckets = read_open_buckets(db, site, config)
    starts_s = (bucket.start_s for bucket in open_buckets if bucket.channel == MAINS)
    from_s = max(starts_s, default=(site.closed_until_s or WEEK_S) - HOUR_S)
    activity = read_activity(db, config, site, from_s, from_s + HOUR_S, open_buckets)
    return activity, compute_current_state(activity, get_site_time_s(db, site, source))


def compute_current_state(activity: HomeActivity, now_s: float) -> CurrentState | None:
    """Return the state at the newest reading, or None if that is outdated at the site's `now_s`."""
    until_s = activity.measured_until_s
    index = (until_s - activity.start_s) // MINUTE_S - 1
    if index < 0 or now_s - until_s > max(MIN_CURRENT_S, 3 * activity.resolution_s[index]):
        return None
    newest_runs = {run.appliance: run for run in activity.runs}
    states = {}
    # An hour's first readings do not show its resolution yet.
    recent_resolution_s = activity.resolution_s[
        max(index - MIN_CURRENT_S // MINUTE_S, 0) : index + 1
    ]
    is_fine = (recent_resolution_s <= MAX_RESOLUTION_S).any()
    for category, kw in activity.kw.items() if activity.has_minutes else ():
        is_measured = category in activity.is_measured and activity.is_measured[category][index]
        if np.isnan(kw[index]) or not (is_fine or is_measured):
            continue
        rule, run = get_run_rule(category), newest_runs.get(category)
        state = ApplianceState(float(kw[index]), is_running=False)
        if run and until_s - run.end_s < (
            rule.hold_s if run.has_min_energy else MAX_NEW_RUN_PAUSE_S
        ):
            state = ApplianceState(state.kw, True, run.start_s, run)
        elif state.kw > rule.min_kw and category != OTHER:
            state = _build_running_state(kw[: index + 1], rule.min_kw, activity.start_s)
        states[category] = state
    unidentified = None
    if OTHER in states:
        other_kw = activity.kw[OTHER][: index + 1]
        excess_kw = other_kw - np.nanmedian(other_kw)
        if excess_kw[-1] > MIN_UNIDENTIFIED_KW:
            unidentified = _build_running_state(excess_kw, MIN_UNIDENTIFIED_KW, activity.start_s)
    return CurrentState(until_s - MINUTE_S, float(activity.load_kw[index]), states, unidentified)


def _build_running_state(kw: Floats, min_kw: float, start_s: int) -> ApplianceState:
    """Return the state in the last minute of `kw`, which starts at `start_s`, if above `min_kw`."""
    inactive = np.flatnonzero(~(kw > min_kw))
    is_known = len(inactive) and not np.isnan(kw[inactive[-1]])
    since_s = start_s + MINUTE_S * (int(inactive[-1]) + 1) if is_known else None
    return ApplianceState(float(kw[-1]), True, since_s)


def _estimate_window(
    db: Db, site: Site, home_model: HomeModel | None, home: HomeHours
) -> MinuteEstimates | None:
    if home_model is None or not can_detect_runs(home):
        return None
    with compile_in_subprocess():
        return estimate_minutes(db, site, home_model, home, by_week=False)


def _update_runs(stored: list[Run], estimates: MinuteEstimates, from_s: int) -> list[Run]:
    """Return `stored` with the runs that are known only since `from_s`, or have not ended."""
    home = estimates.home
    is_known = ~np.isnan(home.get_minutes().mains_kw[-1])
    until_s = home.start_s[-1] + MINUTE_S * (np.flatnonzero(is_known).max(initial=-1) + 1)
    detected = [
        run
        for run in estimates.detect_runs(keep_small=True)
        if run.has_min_energy or until_s - run.end_s < MAX_NEW_RUN_PAUSE_S
    ]
    return RunUpdate(detected, from_s, MAX_TIME_S).apply_to_runs(stored)


def _read_hourly_estimates(db: Db, site: Site, from_s: int, until_s: int) -> dict[str, Floats]:
    """Return the stored kWh of each hour in [from_s, until_s). Final ones replace live ones."""
    kwh: dict[str, Floats] = {}
    for week in hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s):
        stored = appliances.read_estimates(db, site.key, week.start_s, live=False)
        if stored := stored or appliances.read_estimates(db, site.key, week.start_s, live=True):
            rows = stored.kwh[hours.get_hour_slice(week.start_s, from_s, until_s)]
            first = max(week.start_s - from_s, 0) // HOUR_S
            for category, column in zip(stored.categories, rows.T, strict=True):
                values = kwh.setdefault(category, np.full((until_s - from_s) // HOUR_S, np.nan))
                values[first : first + len(column)] = column
    return kwh


def _build_activity(
    estimates: MinuteEstimates,
    hourly_kwh: dict[str, Floats],
    home_runs: list[Run],
    from_s: int,
    until_s: int,
) -> HomeActivity:
    home, minutes = estimates.home, estimates.home.get_minutes()
    in_span = (from_s <= home.start_s) & (home.start_s < until_s)

    def align_to_span(values: np.ndarray) -> Floats:
        aligned = np.full(((until_s - from_s) // HOUR_S, MINUTES_PER_HOUR), np.nan)
        aligned[(home.start_s[in_span] - from_s) // HOUR_S] = values[in_span]
        return aligned.ravel()

    is_unsplit = np.isnan(home.mains_kwh)[:, None]
    load_kw = align_to_span(np.where(is_unsplit, home.load_kwh[:, None], minutes.mains_kw))
    kw = {category: align_to_span(values) for category, values in estimates.kw.items()}
    lacks_estimate = np.isnan(kw.get(OTHER, np.nan)) & ~np.isnan(load_kw)
    for category, kwh in hourly_kwh.items():
        if category in kw or np.nan_to_num(kwh).any():
            flat_kw = np.repeat(kwh, MINUTES_PER_HOUR)
            kw[category] = np.where(lacks_estimate, flat_kw, kw.get(category, 0 * load_kw))
    return HomeActivity(
        start_s=from_s,
        load_kw=load_kw,
        kw=kw,
        is_measured={
            category: ~np.isnan(align_to_span(values))
            for category, values in minutes.measured_kw.items()
        },
        resolution_s=align_to_span(minutes.resolution_s[:, None]),
        runs=home_runs,
        has_minutes=bool(estimates.kw),
    )
