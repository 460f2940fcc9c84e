"""Any time range of a stored home, as `HomeHours` or as the minutes of each channel."""

from collections.abc import Sequence
from datetime import tzinfo
from functools import lru_cache

import numpy as np

from loadlens.arrays import Bools, Ints
from loadlens.metering.gross_load import GrossLoad, detect_generation
from loadlens.metering.gross_minutes import build_home_minutes
from loadlens.metering.minute_arrays import ChannelMinutes, concatenate_minutes
from loadlens.models.calendar import get_local_week, get_utc_offsets_s
from loadlens.models.channels import BUILT_IN_CHANNELS, EXPORT, MAINS, SOLAR, TEMPERATURE
from loadlens.models.homes import MIN_SUBMETER_COVERAGE, HomeHours
from loadlens.models.readings import HOUR_S, Bucket
from loadlens.store.database import Db
from loadlens.store.home_statistics import MeteredWeek, read_metered_week
from loadlens.store.hours import list_stored_weeks
from loadlens.store.sites import Site


def read_home_hours(
    db: Db, site: Site, from_s: int, until_s: int, open_buckets: Sequence[Bucket] = ()
) -> HomeHours:
    """Return the hours of `site` that start in [`from_s`, `until_s`) and have any value.

    `open_buckets`, from `read_open_buckets`, adds the hours that are not closed yet.
    """
    weeks = {
        get_local_week(from_s, site.zone),
        *list_stored_weeks(db, site.key, site.zone, from_s, until_s),
        *(get_local_week(bucket.start_s, site.zone) for bucket in open_buckets),
    }
    metered_weeks = [
        read_metered_week(db, site, week, with_minutes=True, open_buckets=open_buckets)
        for week in sorted(weeks)
    ]
    hours = convert_to_home_hours(site, metered_weeks)
    return hours.select_hours((hours.start_s >= from_s) & (hours.start_s < until_s))


def read_channel_minutes(
    db: Db, site: Site, from_s: int, until_s: int, open_buckets: Sequence[Bucket] = ()
) -> tuple[Ints, dict[str, ChannelMinutes]]:
    """Return the start of every hour in [`from_s`, `until_s`), and each energy channel's minutes.

    `mains` is grid import, and is always present. `open_buckets` is as in `read_home_hours`.
    """
    weeks: list[MeteredWeek] = []
    while not weeks or weeks[-1].week.end_s < until_s:
        week = get_local_week(weeks[-1].week.end_s if weeks else from_s, site.zone)
        weeks.append(
            read_metered_week(db, site, week, with_minutes=True, open_buckets=open_buckets)
        )
    start_s = np.arange(weeks[0].week.start_s, weeks[-1].week.end_s, HOUR_S)
    rows: Bools = (start_s >= from_s) & (start_s < until_s)
    names = {MAINS, *(name for week in weeks for name in week.channels)} - {TEMPERATURE}
    return start_s[rows], {
        name: _join_channel_minutes(weeks, name).select_rows(rows) for name in sorted(names)
    }


def convert_to_home_hours(site: Site, weeks: Sequence[MeteredWeek]) -> HomeHours:
    """Return the hours of the ascending `weeks` in which any channel has a value."""
    names = {name for week in weeks for name in week.channels}
    load = GrossLoad._make(map(np.concatenate, zip(*(week.load for week in weeks), strict=True)))
    timestamps_s = [_get_timestamps_s(w.week.start_s, w.week.end_s, site.zone) for w in weeks]
    start_s, offset_s = map(np.concatenate, zip(*timestamps_s, strict=True))
    measured_kwh = {
        name: np.concatenate([week.get_channel_kwh(name, MIN_SUBMETER_COVERAGE) for week in weeks])
        for name in sorted(names.difference(BUILT_IN_CHANNELS))
    }
    minutes = temperature_c = None
    if any(week.profiles for week in weeks):
        minutes = build_home_minutes(
            concatenate_minutes([week.compute_load_minutes() for week in weeks]),
            load.measured_kwh,
            {name: _join_channel_minutes(weeks, name) for name in measured_kwh},
            measured_kwh,
        )
    if TEMPERATURE in names:
        temperature_c = np.concatenate([week.get_channel_kwh(TEMPERATURE) for week in weeks])
    hours = HomeHours(
        site.id,
        start_s,
        offset_s,
        load.measured_kwh,
        measured_kwh,
        load.unsplit_kwh,
        minutes,
        temperature_c,
        detect_generation(
            week.get_channel_kwh(name) for name in names & {SOLAR, EXPORT} for week in weeks
        ),
    )
    return hours.select_hours(np.concatenate([week.find_covered_hours() for week in weeks]))


def _join_channel_minutes(weeks: Sequence[MeteredWeek], channel: str) -> ChannelMinutes:
    return concatenate_minutes([week.get_channel_minutes(channel) for week in weeks])


@lru_cache(maxsize=256)
def _get_timestamps_s(from_s: int, until_s: int, zone: tzinfo) -> tuple[Ints, Ints]:
    """Return the start and the UTC offset of each hour from `from_s` to `until_s`."""
    start_s = np.arange(from_s, until_s, HOUR_S)
    return start_s, get_utc_offsets_s(start_s, zone)
