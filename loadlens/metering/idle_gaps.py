"""Telling an outage from the silence of an inverter at night or of a meter without a change."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

from loadlens.metering.cleaner import (
    MAX_HOLD_S,
    MAX_QUARTER_HOUR_SPAN_S,
    MEASURED,
    SHORT_GAP_S,
    Cleaner,
    Span,
    get_quality_flags,
)
from loadlens.models.channels import SOLAR
from loadlens.models.readings import DAY_S, HOUR_S, Stream

RECENT_LEVEL_COUNT = 8

MIN_NIGHT_S = 4 * HOUR_S
MIN_FIRST_NIGHT_S = 6 * HOUR_S  # without an earlier night to compare with
DEFAULT_NIGHT_S = 12 * HOUR_S
MAX_NIGHT_S = 20 * HOUR_S
MAX_TWILIGHT_SHIFT_S = 1.5 * HOUR_S  # from one day to the next; twice this at a low output
REGISTER_RESOLUTION_KWH = 0.1


class Gap(NamedTuple):
    """The time between two readings that exceeded the meter's timeout."""

    start_s: float
    end_s: float
    withheld: Span | None = None  # fills the gap if the next one shows that it was no outage
    is_suspect: bool = False  # the reading at `start_s` was rejected


def is_twilight(time_s: float, previous_s: float | None, is_low: bool) -> bool:
    """Return whether an inverter's dusk or dawn can be at `time_s`.

    `previous_s` is the same event on an earlier day. `is_low` says that the output is near zero.
    """
    if previous_s is None:
        return is_low
    shift_s = abs((time_s - previous_s + DAY_S / 2) % DAY_S - DAY_S / 2)
    return shift_s <= MAX_TWILIGHT_SHIFT_S * (2 if is_low else 1)


def compute_level_hold_s(
    levels: Sequence[Any], cleaner: Cleaner, longest_gap_s: float, stream: Stream
) -> float:
    """Return how long a gauge or state that reports on change stays valid, or 0 if it is polled.

    `levels` are its last RECENT_LEVEL_COUNT values, and `longest_gap_s` its longest irregular gap.
    """
    repeat_count = sum(before == after for before, after in pairwise(levels))
    is_periodic = has_periodic_gaps(cleaner.regularity, len(levels))
    if repeat_count and (is_periodic or 2 * repeat_count >= len(levels)):
        return 0.0
    if stream.kind == "state":
        return MAX_HOLD_S
    distinct_count = len(set(levels))
    if is_periodic:
        # A schedule switches between a few values at even gaps, but a measurement keeps varying.
        max_distinct_count = len(levels) - 1 if cleaner.period_s > 2 * HOUR_S else 2
        is_schedule = distinct_count <= max_distinct_count
        return MAX_HOLD_S if is_schedule and cleaner.period_s > MAX_QUARTER_HOUR_SPAN_S else 0.0
    if len(levels) < RECENT_LEVEL_COUNT or distinct_count <= 2 or longest_gap_s >= 6 * HOUR_S:
        return MAX_HOLD_S
    return 8 * longest_gap_s


def has_periodic_gaps(regularity: int, reading_count: int) -> bool:
    """Return whether all gaps between `reading_count` readings agree, or more than by chance."""
    return regularity >= max(min(reading_count - 2, 4), 1)


def split_idle_step(span: Span, kwh: float, cleaner: Cleaner, stream: Stream) -> list[Span]:
    """Return the spans of a register's step of `kwh`, with a night or an idle gap as measured zero.

    `span` spreads the step evenly. It is returned unchanged if the gap may hide any usage.
    """
    start_s, end_s, _, flags = span
    gap_s, period_s = end_s - start_s, max(cleaner.period_s, SHORT_GAP_S)
    if stream.channel != SOLAR or not max(MIN_NIGHT_S, 2 * period_s) <= gap_s <= MAX_NIGHT_S:
        return [span]
    # The step includes the generation since dawn, at most one period before the reading.
    if kwh > max(cleaner.peak_kw * period_s / HOUR_S, REGISTER_RESOLUTION_KWH * 1.001):
        return [span]
    dawn_s = end_s - period_s
    dawn_flags = flags & ~get_quality_flags(inf) | get_quality_flags(period_s)
    return [(start_s, dawn_s, 0.0, MEASURED), (dawn_s, end_s, kwh * HOUR_S / period_s, dawn_flags)]
