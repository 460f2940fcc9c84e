"""Local hours, days and weeks, expressed in Unix time."""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Ints
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, WEEK_S

FIRST_MONDAY_S = 4 * DAY_S  # 1970-01-01 was a Thursday
HOURS_PER_DAY = 24
HOURS_PER_WEEK = 168


class Week(NamedTuple):
    """The interval from local Monday 00:00 to the next, in Unix time: 167 to 169 hours."""

    start_s: int
    end_s: int

    @property
    def hour_count(self) -> int:
        return (self.end_s - self.start_s) // HOUR_S

    def get_hour_starts_s(self) -> Ints:
        """Return the Unix time at which each hour of the week starts."""
        return np.arange(self.start_s, self.end_s, HOUR_S, dtype=np.int64)


def get_utc_offset_s(time_s: float, zone: tzinfo) -> int:
    """Return the UTC offset of `zone` at the Unix time `time_s`, in seconds east of UTC."""
    offset = datetime.fromtimestamp(time_s, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def get_utc_offsets_s(times_s: Ints, zone: tzinfo) -> Ints:
    """Return `get_utc_offset_s` for each element of `times_s`.

    `zone` is queried at day boundaries, and per quarter hour only on days with a transition.
    """
    days, day_indices = np.unique(times_s // DAY_S, return_inverse=True)
    start_offsets_s = _query_offsets_s(days * DAY_S, zone)
    end_offsets_s = _query_offsets_s((days + 1) * DAY_S, zone)
    offsets_s: Ints = start_offsets_s[day_indices]
    near_transition = np.flatnonzero((start_offsets_s != end_offsets_s)[day_indices])
    quarters, indices = np.unique(times_s[near_transition] // QUARTER_S, return_inverse=True)
    offsets_s[near_transition] = _query_offsets_s(quarters * QUARTER_S, zone)[indices]
    return offsets_s


def _query_offsets_s(times_s: Ints, zone: tzinfo) -> Ints:
    return np.array([get_utc_offset_s(time_s, zone) for time_s in times_s.tolist()], np.int64)


@lru_cache(maxsize=1024)
def get_hour_phase_s(zone: tzinfo) -> int:
    """Return the seconds past the UTC hour at which the hours of `zone` start (1800 in India)."""
    return -get_utc_offset_s(datetime(2025, 7, 1, tzinfo=UTC).timestamp(), zone) % HOUR_S


def get_hour_of_week(local_s: Ints) -> Ints:
    """Return the hour of the week, 0 (Monday 00:00) to 167, of each local clock time."""
    return (local_s - FIRST_MONDAY_S) % WEEK_S // HOUR_S


@lru_cache(maxsize=65536)
def get_local_week(time_s: int, zone: tzinfo) -> Week:
    """Return the week of `zone` that contains `time_s`, aligned to the zone's hour phase."""
    phase_s = get_hour_phase_s(zone)
    hour_end_s = time_s - (time_s - phase_s) % HOUR_S + HOUR_S
    local = datetime.fromtimestamp(hour_end_s - 1, zone)
    monday = datetime(local.year, local.month, local.day, tzinfo=zone) - timedelta(local.weekday())
    bounds_s = (int(bound.timestamp()) for bound in (monday, monday + timedelta(7)))
    return Week(*(bound_s - (bound_s - phase_s) % HOUR_S for bound_s in bounds_s))


@lru_cache(maxsize=1024)
def get_day_boundaries_s(week: Week, zone: tzinfo) -> tuple[int, ...]:
    """Return eight Unix times: the starts of the seven local days of `week`, and its end."""
    starts_s = week.get_hour_starts_s()
    days = (starts_s + get_utc_offsets_s(starts_s, zone) + HOUR_S - 1) // DAY_S
    _, first_hours = np.unique(days, return_index=True)
    return (*starts_s[first_hours].tolist(), week.end_s)


def format_local_time(time_s: float, zone: tzinfo) -> str:
    """Format the Unix time `time_s` in `zone`, as in `Mon 3 Mar 2025, 18:00`."""
    local = datetime.fromtimestamp(time_s, zone)
    return f"{local:%a} {local.day} {local:%b %Y, %H:%M}"


def format_iso_utc(time_s: float) -> str:
    """Format a Unix time as ISO 8601 in UTC, with seconds and an offset."""
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="seconds")
