"""The mean power in each minute of one hour, from one stream's spans.

The functions use only what numba can compile, like those of `aggregation.py`.
"""

from math import nan
from typing import Any

from loadlens.metering.cleaner import ON_CHANGE
from loadlens.metering.register_smoothing import smooth_register_hour
from loadlens.models.readings import HOUR_S, MINUTE_S, QUARTER_S

MIN_QUARTER_RESOLUTION_S = 0.9 * QUARTER_S  # from here on, an hour has one value per quarter
MAX_PROFILE_RESOLUTION_S = 0.6 * HOUR_S  # beyond this, an hour has no profile

# The kW of 60 minutes or 4 quarter hours (NaN if not covered), and the resolution in seconds.
type Profile = tuple[list[float], int]


def compute_profile(spans: Any, start_s: float, direction: int) -> Profile:
    """Return the profile of the hour at `start_s` from the `spans` that overlap it.

    `spans` is a list of `Span` or an array of shape (n, 4). `direction` is that of `Aggregation`.
    """
    covered_s = value_count = 0.0
    for span_start_s, end_s, _, flags in spans:
        stop_s = end_s if end_s < start_s + HOUR_S else start_s + HOUR_S
        overlap_s = stop_s - (span_start_s if span_start_s > start_s else start_s)
        period_s = end_s - span_start_s
        if period_s < MINUTE_S or (flags and int(flags) & ON_CHANGE):
            period_s = MINUTE_S
        covered_s += overlap_s
        value_count += overlap_s / period_s
    return accumulate_profile(spans, start_s, direction, covered_s / value_count)


def compute_register_profile(spans: Any, start_s: float, direction: int) -> Profile:
    """Return `compute_profile` of a register's `spans`, ordered by start, without its steps."""
    segments, resolution_s = smooth_register_hour(spans, start_s)
    if segments:
        return accumulate_profile(segments, start_s, direction, resolution_s)
    return compute_profile(spans, start_s, direction)


def accumulate_profile(spans: Any, start_s: float, direction: int, resolution_s: float) -> Profile:
    """Divide the energy of `spans` among the minutes or quarters that suit `resolution_s`."""
    cell_s = QUARTER_S if resolution_s >= MIN_QUARTER_RESOLUTION_S else MINUTE_S
    cells_kw = [nan] * (HOUR_S // cell_s)
    for span_start_s, end_s, level, _ in spans:
        kw = direction * level if direction else level
        if direction and kw < 0:
            kw = 0.0
        time_s = span_start_s - start_s if span_start_s > start_s else 0.0
        stop_s = end_s - start_s if end_s < start_s + HOUR_S else HOUR_S
        index = int(time_s // cell_s)
        while time_s < stop_s:
            next_s = (index + 1) * cell_s
            added_kw = kw * ((next_s if next_s < stop_s else stop_s) - time_s) / cell_s
            old_kw = cells_kw[index]
            cells_kw[index] = old_kw + added_kw if old_kw == old_kw else added_kw
            time_s, index = next_s, index + 1
    return cells_kw, round_resolution_s(resolution_s)


def round_resolution_s(resolution_s: float) -> int:
    """Round to whole minutes, so that the jitter of a 5-minute meter still gives 300."""
    if resolution_s > MAX_PROFILE_RESOLUTION_S:
        return HOUR_S
    if MIN_QUARTER_RESOLUTION_S <= resolution_s < 1.1 * QUARTER_S:
        return QUARTER_S
    return min(int(resolution_s / MINUTE_S + 0.49) * MINUTE_S, HOUR_S // 2)
