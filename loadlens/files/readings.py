"""A file's rows as the readings that a meter would have sent, for `metering` to aggregate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loadlens.arrays import Floats
from loadlens.files.series import Series, is_known
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import BucketArrays, StreamSeries, aggregate_series
from loadlens.metering.power_cleaner import IDLE_FRACTION, MAX_IDLE_GAP_S, MAX_RUNNING_GAP_S
from loadlens.models.readings import DAY_S, HOUR_S, Stream

MAX_STATE_HOLD_S = 35 * DAY_S  # for rows whose end the file states
MIN_ROWS_AT_OTHER_STEP = 8


def convert_rows(series: Series, stream: Stream, scale: float = 1.0) -> StreamSeries:
    """Return the rows of `series`, multiplied by `scale`, as the readings of `stream`."""
    if stream.kind != "state":
        series = replace(series, values=series.numbers * scale)
    if stream.kind == "power" and series.is_repeated_hour.any():
        if not _has_regular_step(series):
            problem = "this hour comes twice, as when clocks go back. Give --timezone"
            line = series.lines[series.is_repeated_hour.argmax()]
            raise series.table.grid.make_error(problem, line)
        # Intervals may overlap, so the clock hour gets the energy of both passes.
        series = replace(series, values=series.numbers * _compute_durations_s(series) / HOUR_S)
        stream = replace(stream, kind="interval")
    if stream.kind == "interval":
        period_s = min(series.step_s or HOUR_S, HOUR_S)
        stream = replace(stream, period_s=period_s, stamp_at_end=series.stamp_at_end)
        return StreamSeries(stream, series.time_s, series.values, _compute_durations_s(series))
    if series.is_repeated_hour.any():
        series = series.select_rows(~series.is_repeated_hour)
    if stream.kind == "register":
        return StreamSeries(stream, series.time_s, series.values)
    return _convert_held_rows(series, stream)


def join_alternating_columns(components: list[StreamSeries]) -> list[StreamSeries]:
    """Join a channel's columns into one stream if only one has a value at a time, as tariffs do."""
    if len(components) == 1 or len({series.stream.kind for series in components}) > 1:
        return components
    stream, rows = components[0].stream, []
    for own_stream, time_s, values, duration_s in components:
        if duration_s is not None:
            start_s = time_s - duration_s * own_stream.stamp_at_end
            rows.append(np.stack([start_s, duration_s, values])[:, is_known(values)])
        elif stream.kind == "power":
            duration_s = np.diff(time_s, append=time_s[-1])
            kwh = values * duration_s / HOUR_S
            rows.append(np.stack([time_s, duration_s, kwh])[:, is_known(values)])
        else:
            return components
    time_range_s = max(c.time_s[-1] for c in components) - min(c.time_s[0] for c in components)
    if sum(part[1].sum() for part in rows) > time_range_s + HOUR_S:
        return components
    joined = np.concatenate(rows, axis=1)
    start_s, duration_s, kwh = joined[:, np.argsort(joined[0], kind="stable")]
    if (start_s[:-1] + duration_s[:-1] > start_s[1:] + 1e-3).any():
        return components
    period_s = float(np.median(duration_s))
    stream = replace(stream, kind="interval", period_s=period_s, stamp_at_end=False)
    return [StreamSeries(stream, start_s, kwh, duration_s)]


def meter_columns(
    columns: Sequence[StreamSeries],
    series: Series,
    timing: BucketTiming,
    *,
    with_minutes: bool = False,
) -> dict[str, BucketArrays]:
    """Aggregate `columns`, and report rejected readings for the table of `series`."""
    channels, rejections = aggregate_series(columns, timing, with_minutes=with_minutes)
    for channel, reason, message in rejections:
        series.table.diagnostics.warn_once(channel + reason, f"{channel}: {message}")
    return channels


def _has_regular_step(series: Series) -> bool:
    step_s = series.step_s
    if not step_s or step_s < 60 or series.table.is_home_assistant:
        return False
    gap_s = np.diff(series.time_s)
    return not len(gap_s) or bool(np.mean(gap_s % min(step_s, 300) == 0) >= 0.9)


def _compute_durations_s(series: Series) -> Floats:
    return series.compute_durations_s(min(series.step_s or HOUR_S, HOUR_S))


def _convert_held_rows(series: Series, stream: Stream) -> StreamSeries:
    """Convert power, gauge or state rows, with an offline reading where a value is known to end."""
    if series.table.is_home_assistant:
        start_s, duration_s = _compute_home_assistant_spans(series)
        has_explicit_ends = True
    elif stream.kind == "power" and series.is_sparse_change_log:
        series = series.select_rows(is_known(series.values))
        start_s, has_explicit_ends = series.time_s, True
        is_idle = np.abs(series.numbers) <= IDLE_FRACTION * np.abs(series.numbers).max()
        max_hold_s = np.where(is_idle, MAX_IDLE_GAP_S, MAX_RUNNING_GAP_S)
        duration_s = np.minimum(np.diff(start_s, append=start_s[-1]), max_hold_s)
    elif _has_regular_step(series):
        duration_s = _compute_durations_s(series)
        start_s = series.time_s - duration_s * series.stamp_at_end
        # A cleaner needs several readings to follow a change of step, which the file shows at once.
        is_other_step = np.abs(duration_s / np.median(duration_s) - 1) > 0.2
        has_explicit_ends = int(is_other_step.sum()) >= MIN_ROWS_AT_OTHER_STEP
    else:
        series = series.select_rows(is_known(series.values))  # blanks are other columns' rows
        start_s, duration_s = series.time_s, np.array([min(series.step_s or 1, HOUR_S)])
        has_explicit_ends = False
    offline = None if stream.kind == "state" else np.nan
    if not has_explicit_ends:
        time_s = np.append(start_s, start_s[-1:] + duration_s[-1])
        return StreamSeries(stream, time_s, np.append(series.values, [offline] * bool(len(time_s))))
    end_s, values = start_s + duration_s, series.values.copy()
    values[duration_s <= 0] = offline
    is_last = (end_s < np.append(start_s[1:], np.inf) - 1e-3) & (duration_s > 0)
    indices = np.flatnonzero(is_last) + 1
    return StreamSeries(
        replace(stream, max_gap_s=MAX_STATE_HOLD_S),
        np.insert(start_s, indices, end_s[is_last]),
        np.insert(values, indices, offline),  # type: ignore[arg-type]
    )


def _compute_home_assistant_spans(series: Series) -> tuple[Floats, Floats]:
    """Return each row's start and duration. A state holds until the next row of its entity."""
    table, time_s = series.table, series.time_s
    # States that the recorder has purged are exported as hourly means, stamped at their end.
    is_mean = np.logical_and.accumulate(time_s % HOUR_S == 0) & (table.options.stamp != "start")
    if is_mean.sum() < 2 or (np.diff(time_s[is_mean]) == HOUR_S).mean() < 0.5:
        is_mean[:] = False
    held_s = np.clip(np.diff(time_s, append=table.latest_time_s), 0, MAX_STATE_HOLD_S)
    return time_s - HOUR_S * is_mean, np.where(is_mean, HOUR_S, held_s)
