"""Live and final appliance estimates for batches of stored home-weeks.

The stored hours become `HomeHours`, as the rows of a file do, and from there on the code is shared
with `loadlens disaggregate`. The weeks of a batch have the same model and the same submeters.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.appliances.model import ApplianceModel, fill_unsplit_hours
from loadlens.models.appliances.windows import (
    HISTORY_SHAPE,
    MAX_WEEK_HOURS,
    arrange_weeks,
    build_trailing_windows,
    summarize_weeks,
)
from loadlens.models.calendar import Week, get_local_week
from loadlens.models.homes import HomeHours, concatenate_homes
from loadlens.models.readings import HOUR_S
from loadlens.models.summary.logits import split_with_logits
from loadlens.models.summary.statistics import Statistics, compute_statistics
from loadlens.models.summary.weeks import WeekRecords, describe_weeks
from loadlens.store import appliances
from loadlens.store.appliances import ApplianceWeek, WeeklyTotal
from loadlens.store.database import Db
from loadlens.store.home_ranges import convert_to_home_hours
from loadlens.store.home_statistics import MeteredWeek, read_metered_week
from loadlens.store.home_summaries import AdjacentWeeks, read_adjacent_weeks
from loadlens.store.jobs import Job
from loadlens.store.sites import Site


@dataclass(frozen=True)
class HomeWeek:
    """A job with the stored data that it needs."""

    job: Job
    site: Site
    week: Week
    hours: HomeHours  # of `week` and of the week before it
    history: Floats  # summaries of the earlier weeks, as in `Windows`
    metered_weeks: Sequence[MeteredWeek]  # the source of `hours`
    adjacent_weeks: AdjacentWeeks | None = None  # if the job updates the home's statistics

    @property
    def first_live_hour(self) -> int:
        """The index in `week` of the first hour whose live estimate the job recomputes."""
        return -((self.week.start_s - self.job.live_from_s) // HOUR_S)

    @property
    def is_closed(self) -> bool:
        return (self.site.closed_until_s or 0) >= self.week.end_s

    def get_estimated_until_s(self) -> int:
        """Return the end of the last hour with mains before the job's, or the week's start."""
        start_s = self.hours.start_s
        is_estimated = (start_s < self.job.live_from_s) & ~np.isnan(self.hours.load_kwh)
        return int((start_s[is_estimated] + HOUR_S).max(initial=self.week.start_s))


@dataclass(frozen=True)
class FinalEstimates:
    """The results for a closed week. `summary` is its entry in the history of later weeks."""

    estimates: ApplianceWeek
    totals: dict[str, WeeklyTotal]
    summary: Floats
    record: WeekRecords  # with one element
    statistics: Statistics | None  # of the home's last year; None if a later job computes them


def read_home_week(db: Db, site: Site, job: Job) -> HomeWeek:
    """Read the hours and the history that `job` needs."""
    week = get_local_week(job.week_s, site.zone)
    previous_week = get_local_week(job.week_s - 1, site.zone)
    metered = [read_metered_week(db, site, w, with_minutes=True) for w in (previous_week, week)]
    hours = convert_to_home_hours(site, metered)
    history = appliances.read_week_summaries(db, site.key, week.start_s, HISTORY_SHAPE)
    home_week = HomeWeek(job, site, week, hours, history, metered)
    if not home_week.is_closed:
        return home_week
    return replace(home_week, adjacent_weeks=read_adjacent_weeks(db, site, week.start_s))


def estimate_live_hours(
    model: ApplianceModel, absent: Collection[str], weeks: Sequence[HomeWeek]
) -> list[ApplianceWeek]:
    """Return each week's estimates from `first_live_hour` on, each from its trailing 168 hours."""
    hours, rows, hour_indices = _concatenate_weeks(weeks)
    first_hours = np.array([week.first_live_hour for week in weeks])
    is_selected = (hour_indices >= first_hours[rows]) & ~np.isnan(hours.load_kwh)
    selected = np.flatnonzero(is_selected)
    if not len(selected):
        return [ApplianceWeek(model.name, [], np.empty((0, 0)))] * len(weeks)
    history = np.stack([week.history for week in weeks])[rows[selected]]
    split = model.split_latest_hour(build_trailing_windows(hours, rows, selected, history), absent)
    split = fill_unsplit_hours(split, hours.select_hours(is_selected))
    rows, hour_indices = rows[selected], hour_indices[selected]
    kwh = np.full((len(weeks), MAX_WEEK_HOURS, len(split)), np.nan)
    kwh[rows, hour_indices] = np.column_stack(list(split.values()))
    end_hours = np.zeros(len(weeks), np.int64)
    np.maximum.at(end_hours, rows, hour_indices + 1)
    return [
        ApplianceWeek(model.name, list(split), week_kwh[first_hour:end_hour])
        for week_kwh, first_hour, end_hour in zip(kwh, first_hours, end_hours, strict=True)
    ]


def estimate_final_weeks(
    model: ApplianceModel, absent: Collection[str], weeks: Sequence[HomeWeek]
) -> list[FinalEstimates]:
    """Return the estimates of each of the closed `weeks`, from the whole week."""
    hours, rows, hour_indices = _concatenate_weeks(weeks)
    in_week = hour_indices >= 0
    history = np.stack([week.history for week in weeks])
    hours = hours.select_hours(in_week)
    windows, (rows, columns) = weekly = arrange_weeks(hours, rows[in_week], len(weeks), history)
    split, logits = split_with_logits(model, windows, absent)
    intervals = model.compute_weekly_intervals(windows, split, absent)
    # Columns and stored hours differ if a week's first reading follows a clock change.
    kwh = np.full((len(weeks), MAX_WEEK_HOURS, len(split)), np.nan)
    hourly_split = {name: window_kwh[rows, columns] for name, window_kwh in split.items()}
    kwh[rows, hour_indices[in_week]] = np.column_stack(
        list(fill_unsplit_hours(hourly_split, hours).values())
    )
    totals_kwh = np.nansum(kwh, axis=1)
    lows, highs = (np.column_stack([intervals[name][end] for name in split]) for end in (0, 1))
    if hours.unsplit_kwh is not None:  # the intervals do not include the unsplit hours yet
        is_unsplit = np.zeros((*kwh.shape[:2], 1), np.bool_)
        is_unsplit[rows, hour_indices[in_week], 0] = ~np.isnan(hours.unsplit_kwh)
        added_kwh = kwh.sum(axis=1, where=is_unsplit)
        lows, highs = lows + added_kwh, highs + added_kwh
    totals = np.stack([totals_kwh, lows, highs], axis=2).tolist()
    summaries = summarize_weeks(windows)
    records = describe_weeks(hours, weekly, logits)[:, None]
    records["has_generation"][:, 0] = [week.hours.has_generation for week in weeks]
    return [
        FinalEstimates(
            ApplianceWeek(model.name, list(split), kwh[row, : home_week.week.hour_count]),
            dict(zip(split, map(WeeklyTotal._make, totals[row]), strict=True)),
            summaries[row],
            records[row],
            _compute_statistics(home_week.adjacent_weeks, records[row], absent),
        )
        for row, home_week in enumerate(weeks)
    ]


def _compute_statistics(
    adjacent: AdjacentWeeks | None, record: WeekRecords, absent: Collection[str]
) -> Statistics | None:
    if adjacent is None:
        return None
    return compute_statistics(np.concatenate([adjacent.earlier, record, adjacent.later]), absent)


def _concatenate_weeks(weeks: Sequence[HomeWeek]) -> tuple[HomeHours, Ints, Ints]:
    """Return all hours, and for each its index in `weeks` and its index in that week.

    The second index is negative for an hour of the previous week.
    """
    hours, rows = concatenate_homes([week.hours for week in weeks])
    week_starts_s = np.array([home_week.week.start_s for home_week in weeks])
    return hours, rows, (hours.start_s - week_starts_s[rows]) // HOUR_S
