"""Removal of the pulses that a register's coarse steps would show at minute resolution.

Each hour is smoothed on its own, so that no later reading amends it and its energy is unchanged.
The functions use only what numba can compile. Live metering interprets them, so the loops over all
spans use conditional expressions, which are several times faster than `min` and `max`.
"""

from math import copysign, inf
from typing import Any

from loadlens.models.readings import HOUR_S, MINUTE_S, QUARTER_S

DECIMAL_STEPS_KWH = (1.0, 0.1, 0.01, 0.001)
MIN_PULSE_KWS, MAX_PULSE_KWS = 1.0, 20.0  # the step of a meter with 3600 to 180 pulses per kWh
STEP_TOLERANCE = 0.02  # of a step, for registers that are 32-bit floats
LEVEL_TOLERANCE = 1e-6
NEGLIGIBLE_PULSE_KW = 0.045

type Segment = tuple[float, float, float, float]  # start, end, kW and uncertainty in kW·s


def smooth_register_hour(spans: Any, start_s: float) -> tuple[list[Segment], float]:
    """Return the smoothed segments of the hour at `start_s`, and their resolution in seconds.

    `spans` are the register's spans that overlap the hour, ordered by start. The result has no
    segments if they need no smoothing.
    """
    from_s, until_s = max(spans[0][0], start_s), start_s
    total_kws, min_duration_s, change_count, is_contiguous = 0.0, inf, 0, True
    previous_end_s, hour_end_s = spans[0][0], start_s + HOUR_S
    for span_start_s, end_s, kw, _ in spans:
        is_contiguous = is_contiguous and span_start_s == previous_end_s
        previous_end_s, duration_s = end_s, end_s - span_start_s
        stop_s = end_s if end_s < hour_end_s else hour_end_s
        until_s = stop_s if stop_s > until_s else until_s
        total_kws += kw * (stop_s - (span_start_s if span_start_s > start_s else start_s))
        min_duration_s = duration_s if duration_s < min_duration_s else min_duration_s
        change_count += kw != 0
    flat = [(from_s, until_s, total_kws / (until_s - from_s), 0.0)]
    has_repeats = change_count < len(spans)
    if is_contiguous and change_count and not has_pulse(spans, min_duration_s):
        return flat[:0], 0.0
    if has_repeats and (change_count < 2 or not is_contiguous):
        return flat, float(HOUR_S)
    # A shortcut for fleets: in a quarter hour, a step below 0.1 kWh is negligible.
    first_step_count = spans[0][2] * (spans[0][1] - spans[0][0]) / (0.1 * HOUR_S)
    is_coarse = abs(first_step_count - round(first_step_count)) < STEP_TOLERANCE
    if min_duration_s * NEGLIGIBLE_PULSE_KW >= 0.01 * HOUR_S and not (has_repeats or is_coarse):
        return flat[:0], 0.0
    step_kws, is_stale, has_isolated_change = find_register_step(spans)
    is_fine = not has_repeats and step_kws <= NEGLIGIBLE_PULSE_KW * min_duration_s
    if is_fine or change_count < 2 or not is_contiguous:
        return flat[:0], 0.0
    segments, resolution_s = spread_steps(
        spans, from_s, until_s, step_kws, is_stale, has_isolated_change
    )
    segments = extend_first_level(compute_taut_string(segments))
    segments = extend_first_level(segments[::-1])[::-1]
    error_kws, magnitude_kws = total_kws, 0.0
    for a, b, kw, _ in segments:
        error_kws -= kw * (b - a)
        magnitude_kws += abs(kw) * (b - a)
    if not magnitude_kws:
        return flat, resolution_s
    ratio = error_kws / magnitude_kws
    return [(a, b, kw + ratio * abs(kw), 0.0) for a, b, kw, _ in segments], resolution_s


def has_pulse(spans: Any, min_duration_s: float) -> bool:
    """Return whether a level lasts for one span only, as that of a coarse or stale register does.

    Round changes alone do not show a coarse register: smoothing them would move a load's start.
    """
    if min_duration_s > 1.5 * QUARTER_S:  # half-hourly readings define billing intervals
        return False
    run_length = 1
    for index in range(1, len(spans)):
        kw, previous_kw = spans[index][2], spans[index - 1][2]
        if abs(kw - previous_kw) <= LEVEL_TOLERANCE * abs(kw):
            run_length += 1
        elif run_length == 1:
            return True
        else:
            run_length = 1
    return run_length == 1


def find_register_step(spans: Any) -> tuple[float, bool, bool]:
    """Return the step in kW·s that divides all changes in `spans`, or 0, and two properties.

    These are whether it is stale, repeating every value because it is published more often than it
    is refreshed, and whether any change is isolated between repeated values.
    """
    changes_kws, isolated_kws, is_stale, last = [0.0][:0], inf, True, len(spans) - 1
    pulse_kws, previous_kws = inf, 0.0
    for index in range(last + 1):
        start_s, end_s, kw, _ = spans[index]
        if kw:
            changes_kws.append(abs(kw) * (end_s - start_s))
            difference_kws = abs(changes_kws[-1] - previous_kws)
            if difference_kws > MIN_PULSE_KWS:
                pulse_kws = min(pulse_kws, difference_kws)
            previous_kws = changes_kws[-1]
            if index < last and spans[index + 1][2]:
                is_stale = False
            elif 0 < index < last and not spans[index - 1][2]:
                isolated_kws = min(isolated_kws, changes_kws[-1])
    has_isolated_change = isolated_kws < inf
    if has_isolated_change and divides_changes(isolated_kws, changes_kws):
        return isolated_kws, is_stale, True
    for step_kwh in DECIMAL_STEPS_KWH:
        if divides_changes(step_kwh * HOUR_S, changes_kws):
            return step_kwh * HOUR_S, is_stale, has_isolated_change
    is_pulse_counter = pulse_kws <= MAX_PULSE_KWS and divides_changes(pulse_kws, changes_kws)
    return pulse_kws if is_pulse_counter else 0.0, is_stale, has_isolated_change


def divides_changes(step_kws: float, changes_kws: list[float]) -> bool:
    """Return whether each of `changes_kws` is a positive multiple of `step_kws`."""
    for change_kws in changes_kws:
        ratio = change_kws / step_kws
        if ratio < 0.5 or abs(ratio - round(ratio)) > STEP_TOLERANCE:
            return False
    return True


def spread_steps(
    spans: Any, from_s: float, until_s: float, step_kws: float, is_stale: bool, has_base_load: bool
) -> tuple[list[Segment], float]:
    """Spread one step of each change, or all of it if `is_stale`, since the previous change.

    Without `has_base_load`, the repeated values next to a change of several steps are zero load.
    Returns contiguous segments from `from_s` to `until_s`, and their resolution in seconds.
    """
    changes = [(span[0], span[1], span[2]) for span in spans if span[2]]
    segments, value_count = [(0.0, 0.0, 0.0, 0.0)][:0], 0.0
    changed_s = spans[0][0]
    spread_kws = spread_kw = period_s = duration_s = 0.0
    is_quantized = False
    for start_s, end_s, kw in changes:
        duration_s, elapsed_s = end_s - start_s, end_s - changed_s
        change_kws = abs(kw) * duration_s
        is_quantized = is_stale or change_kws < 1.5 * step_kws
        spread_kws = change_kws if is_quantized else step_kws * has_base_load
        spread_kw, period_s = spread_kws / elapsed_s, elapsed_s if is_quantized else duration_s
        if not segments:  # the previous change is before the hour, so the next one gives the rate
            next_start_s, next_end_s, next_kw = changes[1]
            next_period_s = next_end_s - end_s
            spread_kw = min(spread_kw, abs(next_kw) * (next_end_s - next_start_s) / next_period_s)
            period_s = max(period_s, next_period_s) if is_quantized else period_s
        a = changed_s if changed_s > from_s else from_s
        b, c = start_s if start_s > from_s else from_s, end_s if end_s < until_s else until_s
        level_kw = spread_kw + (change_kws - spread_kws) / duration_s
        if is_quantized:
            b = a
        elif a < b:
            segments.append((a, b, copysign(spread_kw, kw), 0.0))
        segments.append((b, c, copysign(level_kw, kw), min(step_kws, level_kw * duration_s) / 2))
        value_count += (c - a) / (period_s if period_s > MINUTE_S else MINUTE_S)
        changed_s = end_s
    if changed_s < until_s:  # less than one change has accumulated since the last
        idle_s = until_s - changed_s
        tail_kw = min(spread_kw, spread_kws / idle_s / (1 if is_quantized else 2))
        segments.append((changed_s, until_s, copysign(tail_kw, changes[-1][2]), 0.0))
        value_count += idle_s / max(period_s, idle_s * is_quantized, MINUTE_S)
    return segments, (until_s - from_s) / value_count


def compute_taut_string(segments: list[Segment]) -> list[Segment]:
    """Return the levels of least variation whose running energy stays within the uncertainties."""
    count, running_kws, widths_kws = len(segments), [0.0], [0.0]
    for index in range(count):
        start_s, end_s, kw, width_kws = segments[index]
        running_kws.append(running_kws[-1] + kw * (end_s - start_s))
        is_free = index + 1 < count and kw != 0 and segments[index + 1][2] != 0
        widths_kws.append(max(width_kws, segments[index + 1][3]) if is_free else 0.0)
    result, knot, knot_kws = segments[:0], 0, 0.0
    while knot < count:
        knot_s, min_kw, max_kw = segments[knot][0], -inf, inf
        min_index = max_index = knot + 1
        is_bending_up = False
        for index in range(knot + 1, count + 1):
            elapsed_s, kws = segments[index - 1][1] - knot_s, running_kws[index] - knot_kws
            low_kw = (kws - widths_kws[index]) / elapsed_s
            high_kw = (kws + widths_kws[index]) / elapsed_s
            if low_kw > max_kw or high_kw < min_kw:
                is_bending_up = low_kw > max_kw
                break
            if low_kw >= min_kw:
                min_kw, min_index = low_kw, index
            if high_kw <= max_kw:
                max_kw, max_index = high_kw, index
        end, kw = (max_index, max_kw) if is_bending_up else (min_index, min_kw)
        end_s = segments[end - 1][1]
        result.append((knot_s, end_s, kw, max(widths_kws[knot + 1], widths_kws[end - 1])))
        knot, knot_kws = end, knot_kws + kw * (end_s - knot_s)
    return result


def extend_first_level(segments: list[Segment]) -> list[Segment]:
    """Give the first `segments` the level of a longer successor, within their uncertainty.

    The register's fraction of a step at the edge of the hour is unknown, and would show as a pulse.
    """
    count, level_kw = 0, segments[0][2]
    elapsed_s = kws = width_kws = 0.0
    for index in range(len(segments)):
        start_s, end_s, kw, own_width_kws = segments[index]
        width_kws = max(width_kws, own_width_kws)
        if end_s - start_s > elapsed_s:
            if abs(kws - kw * elapsed_s) > 2 * width_kws or (index and not level_kw):
                break
            count, level_kw = index, kw
        elapsed_s += end_s - start_s
        kws += kw * (end_s - start_s)
    return [(a, b, level_kw, width) for a, b, _, width in segments[:count]] + segments[count:]
