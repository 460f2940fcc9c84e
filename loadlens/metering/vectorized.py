"""Cleaning of a whole series, with array operations for runs of plausible readings.

The cleaner evaluates every reading that may be a fault, and the readings around it. A run in which
it would accept each reading at once is converted to spans directly.
"""

from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.metering.cleaner import (
    MAX_REGULARITY,
    SHORT_GAP_S,
    CleanerOutput,
    Rejection,
    get_quality_flags,
)
from loadlens.metering.hold_cleaner import HoldCleaner
from loadlens.metering.idle_gaps import RECENT_LEVEL_COUNT
from loadlens.metering.journal import CLEANERS, AnyCleaner
from loadlens.metering.outlier_filter import LOW_ERROR_KW
from loadlens.metering.power_cleaner import PowerCleaner, is_unchanged
from loadlens.metering.register import RegisterCleaner
from loadlens.metering.register_state import MIN_RATE_WINDOW_S
from loadlens.metering.sample_cleaners import IntervalCleaner, LevelCleaner, get_period_s
from loadlens.models.channels import SOLAR
from loadlens.models.readings import HOUR_S, Stream
lazy from loadlens.metering.compiled import estimate_series_period

STRIDE = 16  # readings that the cleaner evaluates before each search for a run


def clean_series(
    stream: Stream, time_s: Floats, values: Floats, rejections: list[Rejection]
) -> Floats:
    """Return the spans (n × 4) of a numeric series, and append to `rejections`.

    An interval's time is its end. NaN ends a held value, and is not allowed in energy readings.
    """
    cleaner, output = CLEANERS[stream.kind](), CleanerOutput(stream)
    chunks, index = [], 0
    while index < len(values):
        stride = slice(index, index := min(index + STRIDE, len(values)))
        for reading_s, value in zip(time_s[stride].tolist(), values[stride].tolist(), strict=True):
            cleaner.add_reading((reading_s, value if value == value else None, None), output)
        # The run starts with the last reading that the cleaner has seen.
        run_time_s, run_values = time_s[index - 1 :], values[index - 1 :]
        if len(run_values) > 2 * STRIDE and _is_ready_for_run(cleaner, run_time_s, run_values):
            is_clean = partial(_find_clean_readings, cleaner, stream, run_time_s, run_values)
            if count := _find_run_length(is_clean, len(run_values)):
                run = run_time_s[: count + 1], run_values[: count + 1]
                chunks += [_pop_spans(output), _add_run(cleaner, stream, *run)]
                index += count
    cleaner.flush_pending(output)
    rejections += [rejection for _, rejection in output.rejections]
    spans = np.concatenate([*chunks, _pop_spans(output)])
    if (spans[1:, 0] < spans[:-1, 0]).any():  # a withheld span was released after a run
        return spans[np.argsort(spans[:, 0], kind="stable")]
    return spans


def _pop_spans(output: CleanerOutput) -> Floats:
    spans, output.spans = output.spans, []
    return np.array(spans, float).reshape(-1, 4)


def _is_ready_for_run(cleaner: AnyCleaner, time_s: Floats, values: Floats) -> bool:
    """Return whether the cleaner accepted the first reading and has nothing unresolved."""
    if cleaner.pending:
        return False
    if isinstance(cleaner, RegisterCleaner):
        return cleaner.previous_baseline_s == inf and bool(cleaner.anchor_kwh == values[0])
    if cleaner.rejection_reason or cleaner.suspect_runs:
        return False
    if isinstance(cleaner, HoldCleaner):
        return cleaner.level is not None and bool(cleaner.since_s == time_s[0])
    return True


def _find_clean_readings(
    cleaner: AnyCleaner, stream: Stream, time_s: Floats, values: Floats, end: int
) -> Bools:
    """Return, for readings 1 to `end` - 1, whether the cleaner would accept them at once."""
    limit_kw = min(cleaner.peak_kw, stream.max_kw or inf)
    gap_s = np.diff(time_s[:end])
    is_continuous = gap_s <= (stream.max_gap_s or inf)
    if cleaner.period_s <= SHORT_GAP_S:
        is_continuous &= gap_s <= SHORT_GAP_S
    else:
        is_regular = cleaner.regularity == MAX_REGULARITY
        is_continuous &= is_regular & (gap_s == cleaner.period_s) & ~np.isnan(values[1:end])
    if isinstance(cleaner, RegisterCleaner):
        step_kwh, window_s = np.diff(values[:end]), np.maximum(gap_s, MIN_RATE_WINDOW_S)
        return is_continuous & (step_kwh >= 0) & (step_kwh * HOUR_S <= limit_kw * window_s)
    if stream.kind == "gauge":
        return is_continuous
    magnitude_kw = np.abs(cleaner.convert_to_kw(values[1:end], stream))
    if stream.channel == SOLAR:
        is_continuous &= ~np.isnan(magnitude_kw)  # an offline message may start a night
    is_plausible: Bools = ~(magnitude_kw > limit_kw) & (magnitude_kw != LOW_ERROR_KW)
    return is_plausible if isinstance(cleaner, IntervalCleaner) else is_plausible & is_continuous


def _find_run_length(is_clean: Callable[[int], Bools], reading_count: int) -> int:
    """Search with a growing window, so that the cost depends on the run and not on the series."""
    end = 64 * STRIDE
    while (clean := is_clean(end)).all() and end < reading_count:
        end *= 8
    length = len(clean) if clean.all() else int(clean.argmin())
    return length if length >= STRIDE else 0


def _add_run(cleaner: AnyCleaner, stream: Stream, time_s: Floats, values: Floats) -> Floats:
    """Return the spans of a clean run, and advance the cleaner's state to its last reading."""
    spans = np.empty((len(time_s) - 1, 4))
    start_s, end_s, level, flags = spans.T
    start_s[:], end_s[:] = time_s[:-1], time_s[1:]
    hold_flags = cleaner.get_hold_flags() if isinstance(cleaner, HoldCleaner) else 0
    valid_time_s = time_s[~np.isnan(values)]
    cleaner.period_s, cleaner.regularity = estimate_series_period(
        cleaner.period_s, cleaner.regularity, np.diff(valid_time_s)
    )
    cleaner.last_s = float(valid_time_s[-1])
    if isinstance(cleaner, RegisterCleaner):
        gap_s = np.diff(time_s)
        level[:], flags[:] = np.diff(values) * HOUR_S / gap_s, get_quality_flags(gap_s)
        if values[-1] > values[0]:
            cleaner.changed_s = float(time_s[np.searchsorted(values, values[-1])])
        cleaner.anchor_s, cleaner.anchor_kwh = cleaner.last_s, float(values[-1])
        return spans
    kw = cleaner.convert_to_kw(values, stream)
    if stream.kind != "gauge" and len(magnitude_kw := np.abs(kw[np.abs(kw) > 0])):
        cleaner.update_range(float(magnitude_kw.min()))
        cleaner.last_kw = float(magnitude_kw[-1])
    if isinstance(cleaner, IntervalCleaner):
        period_s = get_period_s(stream)
        start_s[:], level[:], flags[:] = end_s - period_s, kw[1:], get_quality_flags(period_s)
        return spans
    level[:], flags[:] = values[:-1], hold_flags
    _advance_levels(cleaner, values)
    cleaner.since_s = float(time_s[-1])
    is_offline = np.isnan(level)
    return spans[~is_offline] if is_offline.any() else spans


def _advance_levels(cleaner: PowerCleaner | LevelCleaner, values: Floats) -> None:
    """Update what `cleaner` records of its levels. It has already seen `values[0]`."""
    previous_level, cleaner.level = (None if np.isnan(v) else float(v) for v in values[-2:])
    if isinstance(cleaner, LevelCleaner):
        new_levels = values[1:][~np.isnan(values[1:])][-RECENT_LEVEL_COUNT:].tolist()
        cleaner.recent_levels = (*cleaner.recent_levels, *new_levels)[-RECENT_LEVEL_COUNT:]
        return
    if cleaner.unchanged_kw:
        kw = np.append(np.array(cleaner.previous_level, float), values)
        unchanged_kw = np.abs(kw[2:][is_unchanged(kw[:-2], kw[1:-1], kw[2:])])
        cleaner.unchanged_kw = float(unchanged_kw.min(initial=cleaner.unchanged_kw))
    cleaner.previous_level = previous_level
