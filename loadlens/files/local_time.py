"""Conversion of clock times to Unix times across daylight saving transitions."""

from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.arrays import Bools, Floats, Ints, find_equal_runs
from loadlens.files.diagnostics import format_clock_time
from loadlens.files.table import Table
from loadlens.files.time_columns import RowTimes
from loadlens.models.calendar import get_hour_of_week, get_utc_offsets_s
from loadlens.models.readings import DAY_S, HOUR_S


class LocalizedRows(NamedTuple):
    """Row indices and their times in ascending order. Equal times keep their file order."""

    rows: Ints | slice  # a slice selects the rows without copying them
    time_s: Floats
    offset_s: Floats
    is_repeated_hour: Bools  # second occurrence of a repeated hour, if there is no time zone
    stamp_at_end: bool


def localize_times(table: Table, times: RowTimes, lines: Ints, has_reading: Bools) -> LocalizedRows:
    """Convert the `times` of one variable's rows to Unix times, and sort them.

    `lines` are the rows' line numbers, for errors. `has_reading` marks rows with a nonzero value:
    at a nonexistent local time those raise InputError, while other rows are dropped.
    """
    rows = _get_chronological_order(times.clock_s - _replace_nan_with_zero(times.offset_s))
    clock_s, offset_s, lines = times.clock_s[rows], times.offset_s[rows], lines[rows]
    if (is_day_end := _find_day_end_midnights(clock_s)).any():
        clock_s = clock_s + DAY_S * is_day_end
    stamp_at_end = table.stamp_at_end
    if stamp_at_end is None:
        stamp_at_end = bool(is_day_end.any()) or _infer_stamp_at_end(table, clock_s, offset_s)
    zone, naive = table.options.timezone, np.isnan(offset_s)
    if not stamp_at_end and naive.all() and len(early := _find_starts_in_previous_offset(clock_s)):
        clock_s = clock_s.copy()
        clock_s[early] -= HOUR_S
    offset_s = _replace_nan_with_zero(offset_s)
    time_s = clock_s - offset_s if offset_s.any() else clock_s
    is_repeated_hour = np.zeros(len(clock_s), dtype=np.bool_)
    if times.midnight_s is not None:
        time_s = _localize_numbered_intervals(table, clock_s, times.midnight_s[rows], lines)
    elif zone and naive.any():
        localize = _localize_interval_ends if stamp_at_end else _localize_clock_times
        naive_s = localize(clock_s if naive.all() else clock_s[naive], zone)
        time_s = naive_s if naive.all() else time_s.copy()
        time_s[naive] = naive_s
    elif naive.all():
        is_repeated_hour = _find_repeated_hours_without_zone(clock_s)
        if stamp_at_end:  # the repeated hour may end with 02:00 instead of starting with 01:00
            variants = is_repeated_hour, _find_repeated_hours_without_zone(clock_s - 1)
            is_repeated_hour = max(variants, key=np.count_nonzero)
    elif naive.any():
        problem = "this time has no offset, though others do. Give --timezone"
        raise table.grid.make_error(problem, lines[naive.argmax()])
    nonexistent = np.isnan(time_s) & has_reading[rows]
    if nonexistent.any():
        raise table.grid.make_error(
            f"{format_clock_time(clock_s[nonexistent.argmax()])} does not exist in {zone}, because "
            "of daylight saving time. If the file uses a fixed offset, give it, as in "
            "--timezone Etc/GMT-1 for UTC+1",
            lines[nonexistent.argmax()],
        )
    if not (time_s[1:] >= time_s[:-1]).all() or np.isnan(time_s[0]):
        order = np.argsort(time_s, kind="stable")[: np.isfinite(time_s).sum()]
        rows, time_s, offset_s = np.arange(len(time_s))[rows][order], time_s[order], offset_s[order]
        is_repeated_hour = is_repeated_hour[order]
    return LocalizedRows(rows, time_s, offset_s, is_repeated_hour, stamp_at_end)


def _replace_nan_with_zero(offset_s: Floats) -> Floats:
    is_naive = np.isnan(offset_s)
    if is_naive.all():
        return np.broadcast_to(0.0, len(offset_s))
    return np.where(is_naive, 0, offset_s) if is_naive.any() else offset_s


def _get_chronological_order(time_s: Floats) -> Ints | slice:
    """Return row indices, oldest first. A mostly monotonic file is only kept or reversed."""
    forward_count = np.count_nonzero(time_s[1:] > time_s[:-1])
    backward_count = np.count_nonzero(time_s[1:] < time_s[:-1])
    if min(forward_count, backward_count) > max(2, 0.2 * (len(time_s) - 1)):
        return np.argsort(time_s, kind="stable")
    return slice(None, None, -1 if backward_count > forward_count else 1)


def _find_day_end_midnights(clock_s: Floats) -> Bools:
    """Mark the 00:00 rows that follow the last hour of the same date, and so mean 24:00."""
    is_day_end = np.zeros(len(clock_s), dtype=np.bool_)
    backward_jumps = np.flatnonzero(np.diff(clock_s) <= HOUR_S - DAY_S) + 1
    midnight_s, next_s = clock_s[backward_jumps], np.append(clock_s, np.inf)[backward_jumps + 1]
    same_date = (midnight_s % DAY_S == 0) & (clock_s[backward_jumps - 1] < midnight_s + DAY_S)
    is_day_end[backward_jumps] = same_date & ((next_s < midnight_s) | (next_s > midnight_s + DAY_S))
    return is_day_end


def _infer_stamp_at_end(table: Table, clock_s: Floats, offset_s: Floats) -> bool:
    """Return whether the rows run from one step past midnight to midnight, as end stamps do."""
    if len(clock_s) < 24 or table.is_home_assistant:
        return False
    step_s, bounds_s = clock_s[1] - clock_s[0], clock_s[[0, -1]]
    headers = set(table.grid.headers)
    if step_s == HOUR_S and "timestamp" in headers and headers & {"mains", "electricity_kwh"}:
        return False  # loadlens's own formats define them as starts
    candidates_s = [bounds_s]
    if table.options.timezone and (offset_s[[0, -1]] == 0).all():
        candidates_s.append(bounds_s + _get_utc_offsets(bounds_s, table.options.timezone))
    stamp_at_end = bool(300 <= step_s <= HOUR_S) and any(
        (times_s % DAY_S).tolist() == [step_s, 0] for times_s in candidates_s
    )
    if stamp_at_end:
        reason = "as they run from one step past midnight to midnight (see --stamp)"
        table.diagnostics.warn_once("stamp", f"times are read as the ends of intervals, {reason}")
    return stamp_at_end


def _find_starts_in_previous_offset(clock_s: Floats) -> Ints:
    """Return the rows such as the 02:00 in 01:45, 02:00, 01:15, which starts a repeated hour."""
    steps_s = np.diff(clock_s)
    rows = np.flatnonzero(steps_s[1:] < 0) + 1
    is_early = (steps_s[rows] == steps_s[rows - 1] - HOUR_S) & (steps_s[rows - 1] > 0)
    return rows.compress(is_early & (clock_s[rows] % HOUR_S == 0))


def _get_utc_offsets(time_s: Floats, zone: ZoneInfo) -> Ints:
    return get_utc_offsets_s(np.floor(time_s).astype(np.int64), zone)


def _localize_clock_times(clock_s: Floats, zone: ZoneInfo) -> Floats:
    """Return the Unix times of `clock_s` in `zone`, with NaN for nonexistent times."""
    run_starts, run_lengths = find_equal_runs(np.floor(clock_s / DAY_S))
    days = np.floor(clock_s[run_starts] / DAY_S)
    before_s, after_s = (
        _get_utc_offsets((days + shift) * DAY_S, zone).astype(np.int32).repeat(run_lengths)
        for shift in (-1, 2)
    )
    time_s: Floats = clock_s - before_s
    near_transition = np.flatnonzero(before_s != after_s)
    early_s = clock_s[near_transition] - before_s[near_transition]
    late_s = clock_s[near_transition] - after_s[near_transition]
    is_early_valid = _get_utc_offsets(early_s, zone) == before_s[near_transition]
    is_late_valid = _get_utc_offsets(late_s, zone) == after_s[near_transition]
    is_ambiguous = np.zeros(len(clock_s), dtype=np.bool_)
    is_ambiguous[near_transition] = is_early_valid & is_late_valid
    is_early_valid &= ~_find_second_occurrences(clock_s, is_ambiguous)[near_transition]
    time_s[near_transition] = np.where(
        is_early_valid, early_s, np.where(is_late_valid, late_s, np.nan)
    )
    return time_s


def _localize_interval_ends(clock_s: Floats, zone: ZoneInfo) -> Floats:
    """Localize interval ends, which at a transition may use either the old or the new offset."""

    def count_defects(time_s: Floats) -> int:
        return int(np.isnan(time_s).sum() + (np.diff(time_s) <= 0).sum())

    return min(
        _localize_clock_times(clock_s, zone),
        _localize_clock_times(clock_s - 1, zone) + 1,
        key=count_defects,
    )


def _find_second_occurrences(clock_s: Floats, is_ambiguous: Bools) -> Bools:
    """Mark the ambiguous rows that come after the clock time repeated or jumped back."""
    is_second = np.zeros(len(clock_s), dtype=np.bool_)
    rows = np.flatnonzero(is_ambiguous)
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
        steps_s = np.diff(clock_s[run])
        after_jump = np.cumsum(steps_s <= -HOUR_S / 3) > 0
        is_second[run[1:]] = (
            after_jump if after_jump.any() else (steps_s == 0) & _has_paired_duplicates(steps_s)
        )
    return is_second


def _has_paired_duplicates(steps_s: Floats) -> bool:
    """Return whether half of `steps_s` are zero, as in a repeated hour sorted by clock time."""
    return bool(2 * (steps_s == 0).sum() >= len(steps_s))


def _find_repeated_hours_without_zone(clock_s: Floats) -> Bools:
    """Mark the rows that repeat 01:00 to 03:59 on a Sunday in an autumn month."""
    is_second = np.zeros(len(clock_s), dtype=np.bool_)
    repeats = np.flatnonzero(np.diff(clock_s) <= 0) + 1
    if not 0 < len(repeats) < len(clock_s) / 3:
        return is_second
    hours = clock_s.astype(np.int64) // HOUR_S
    months = hours[repeats].astype("datetime64[h]").astype("datetime64[M]").astype(np.int64) % 12
    sunday_hour = get_hour_of_week(hours[repeats] * HOUR_S) - 144
    is_transition = np.isin(months + 1, (3, 4, 9, 10, 11)) & (sunday_hour >= 1) & (sunday_hour <= 3)
    if not is_transition.any():
        return is_second
    return _find_second_occurrences(clock_s, np.isin(hours, hours[repeats[is_transition]]))


def _localize_numbered_intervals(
    table: Table, clock_s: Floats, midnight_s: Floats, lines: Ints
) -> Floats:
    """Localize intervals that are numbered within their day.

    On a day of 23 or 25 hours, numbers count elapsed time since midnight if the file has that many
    hours, and clock time if it has 24.
    """
    zone, elapsed_s = table.options.timezone, clock_s - midnight_s
    days_s, day_index = np.unique(midnight_s, return_inverse=True)
    last_s = np.zeros(len(days_s))
    np.maximum.at(last_s, day_index, elapsed_s)
    time_s, length_s = clock_s, np.full(len(days_s), float(DAY_S))
    if zone:
        starts_s, ends_s = (
            np.fmin(
                _localize_clock_times(boundary_s, zone),
                _localize_clock_times(boundary_s - 1, zone) + 1,
            )
            for boundary_s in (days_s, days_s + DAY_S)
        )
        length_s = ends_s - starts_s
        counts_from_midnight = (last_s < length_s) & (last_s >= length_s - HOUR_S)
        time_s = np.where(
            counts_from_midnight[day_index],
            starts_s[day_index] + elapsed_s,
            _localize_clock_times(clock_s, zone),
        )
    out_of_range = (elapsed_s < 0) | (elapsed_s >= np.maximum(length_s, DAY_S)[day_index])
    if out_of_range.any():
        problem = "this day has intervals beyond its 24 hours. Give the file's own --timezone"
        raise table.grid.make_error(problem, lines[out_of_range.argmax()])
    return time_s
