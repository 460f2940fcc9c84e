"""Metering of whole series, as files have them, with the code that meters live readings."""

from collections.abc import Sequence
from functools import partial
from math import inf, isnan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Bools, Floats, Ints
from loadlens.metering.aggregation import Aggregation, BucketTiming, aggregate_states
from loadlens.metering.cleaner import CleanerOutput, Rejection, Span, get_quality_flags
from loadlens.metering.journal import CLEANERS
from loadlens.metering.layout import END, FLAGS, START, group_streams
from loadlens.metering.live_minutes import profile_hours
from loadlens.metering.minute_arrays import (
    ChannelMinutes,
    PhaseSpans,
    build_flat_minutes,
    compute_channel_minutes,
    concatenate_minutes,
)
from loadlens.metering.minute_codec import encode_minutes
from loadlens.metering.minute_profile import MAX_PROFILE_RESOLUTION_S
from loadlens.metering.reconciliation import (
    MISMATCH_MESSAGE,
    MISMATCH_REASON,
    Reconciler,
    group_steps,
)
from loadlens.metering.sample_cleaners import get_period_s
from loadlens.metering.vectorized import clean_series
from loadlens.models.channels import TEMPERATURE
from loadlens.models.readings import HOUR_S, Bucket, Stream
lazy from loadlens.metering.compiled import (
    aggregate_span_array,
    fill_profiles,
    fill_register_profiles,
)

# Fewer take 0.1 s in the interpreter, which saves seconds of compilation after an installation.
MIN_COMPILED_REGISTER_SPANS = 20_000


class StreamSeries(NamedTuple):
    """All readings of one stream, with valid timestamps in ascending order.

    `values` are in kWh or kW, or are a gauge's numbers or a state's text. NaN, or None for a
    state, is an offline message. `duration_s` overrides the stream's period for each interval.
    """

    stream: Stream
    time_s: Floats
    values: NDArray[Any]
    duration_s: Floats | None = None


class BucketArrays(NamedTuple):
    """The fields of a channel's covered buckets, in ascending order. An unknown peak is NaN."""

    start_s: Ints
    value: NDArray[Any]
    coverage: Floats
    estimated: Bools
    peak_kw: Floats
    minutes: ChannelMinutes | None = None  # None unless the buckets are hours with finer readings

    def select_rows(self, rows: Ints | Bools) -> BucketArrays:
        """Return the buckets `rows`."""
        minutes = self.minutes and self.minutes.select_rows(rows)
        return BucketArrays._make([*(array[rows] for array in self[:-1]), minutes])

    def get_minutes(self) -> ChannelMinutes:
        """Return `minutes`, or else the mean power of each hour."""
        return self.minutes or build_flat_minutes(self.value)


def aggregate_series(
    all_series: Sequence[StreamSeries], timing: BucketTiming, *, with_minutes: bool = False
) -> tuple[dict[str, BucketArrays], list[Rejection]]:
    """Return the buckets of each channel that `all_series` feed, and the rejected readings.

    `with_minutes` adds the minutes of energy channels. It requires hourly buckets.
    """
    channels = {}
    rejections: list[Rejection] = []
    for layout in group_streams(tuple(series.stream for series in all_series)):
        inputs = [all_series[phase.source] for phase in layout.phases]
        if layout.primary.kind == "state":
            channels[layout.primary.channel] = _aggregate_state_series(inputs, timing)
            continue
        phases = []
        for series, phase in zip(inputs, layout.phases, strict=True):
            spans, power = _compute_spans(series, rejections), None
            if phase.power is not None:
                power = _compute_spans(all_series[phase.power], rejections)
                spans = _reconcile_spans(spans, series.stream, power, timing, rejections)
            phases.append(PhaseSpans(spans, series.stream.kind == "register", power))
        phase_spans = [phase.spans for phase in phases]
        spans = layout.sum_phases(phase_spans) if len(inputs) > 1 else phase_spans[0]
        for aggregation in layout.select_aggregations(spans):
            buckets = _aggregate_spans(aggregation, spans, timing)
            if with_minutes and not aggregation.is_mean and _has_short_spans(spans):
                profiler, direction = (
                    partial(_profile_hours, buckets.start_s),
                    aggregation.direction,
                )
                minutes = compute_channel_minutes(
                    layout, phases, direction, buckets.value, profiler
                )
                if (minutes.resolution_s < HOUR_S).any():
                    buckets = buckets._replace(minutes=minutes)
            channels[aggregation.channel] = buckets
    return channels, rejections


def merge_by_coverage(first: BucketArrays, second: BucketArrays) -> BucketArrays:
    """Merge two measurements of one channel, taking each bucket from the one that covers more."""
    combined = BucketArrays._make(
        [*map(np.concatenate, zip(first[:-1], second[:-1], strict=True)), None]
    )
    if first.minutes or second.minutes:
        minutes = concatenate_minutes([first.get_minutes(), second.get_minutes()])
        combined = combined._replace(minutes=minutes)
    order = np.lexsort((~combined.estimated, combined.coverage, combined.start_s))
    return combined.select_rows(order[np.diff(combined.start_s[order], append=-1) != 0])


def convert_to_buckets(channel: str, arrays: BucketArrays) -> list[Bucket]:
    """Return each row of `arrays` as a `Bucket` of `channel`."""
    minutes = encode_minutes(arrays.minutes) if arrays.minutes else [None] * len(arrays.start_s)
    return [
        Bucket(channel, start_s, value, coverage, estimated, None if isnan(kw) else kw, profile)
        for start_s, value, coverage, estimated, kw, profile in zip(
            *(array.tolist() for array in arrays[:-1]), minutes, strict=True
        )
    ]


def shift_buckets(buckets: Sequence[Bucket], starts_s: Sequence[int]) -> list[Bucket]:
    """Move a home's `buckets` to `starts_s`, summing the energy of those that then coincide."""
    shifted: dict[tuple[str, int], Bucket] = {}
    for bucket, start_s in zip(buckets, starts_s, strict=True):
        channel, _, value, coverage, estimated, peak_kw, minutes = bucket
        if (other := shifted.get((channel, start_s))) and channel != TEMPERATURE:
            value = float(value) + float(other.value)
            estimated = estimated or other.estimated
            coverage = (coverage + other.coverage) / 2
            peak_kw = max(peak_kw or 0, other.peak_kw or 0) or None
            minutes = None
        shifted[channel, start_s] = Bucket(
            channel, start_s, value, coverage, estimated, peak_kw, minutes
        )
    return list(shifted.values())


def _compute_spans(series: StreamSeries, rejections: list[Rejection]) -> Floats:
    stream, time_s, values, duration_s = series
    time_s, values = time_s.astype(float), np.where(np.isfinite(values), values, np.nan)
    if stream.kind == "interval":
        period_s = get_period_s(stream)
        if duration_s is not None:
            values *= period_s / duration_s  # the cleaner then sees each interval's mean power
        if not stream.stamp_at_end:
            time_s += period_s if duration_s is None else duration_s
    is_known = ~np.isnan(values)
    rows = is_known if stream.kind in ("register", "interval") else slice(None)
    spans = clean_series(stream, time_s[rows], values[rows], rejections)
    if duration_s is not None and (duration_s != stream.period_s).any():
        span_duration_s = duration_s[np.searchsorted(time_s, spans[:, END])]
        spans[:, START] = spans[:, END] - span_duration_s
        spans[:, FLAGS] = get_quality_flags(span_duration_s)
    return spans


def _reconcile_spans(
    spans: Floats,
    stream: Stream,
    power_spans: Floats,
    timing: BucketTiming,
    rejections: list[Rejection],
) -> Floats:
    """Check the `spans` of the register `stream` against `power_spans`."""
    if not len(power_spans):
        return spans
    from_s, last_power_s = power_spans[[0, -1], START]
    reconciler = Reconciler(stream, list(map(_make_span, power_spans.tolist())), timing)
    steps = group_steps(list(map(_make_span, spans.tolist())), stream)
    result = reconciler.reconcile_steps(steps, timing.floor_to_bucket(from_s), inf, last_power_s)
    if reconciler.mismatches:
        rejections.append(Rejection(stream.channel, MISMATCH_REASON, MISMATCH_MESSAGE))
    return np.array(result, float).reshape(-1, 4)


def _make_span(row: list[float]) -> Span:
    return row[0], row[1], row[2], int(row[3])


def _aggregate_spans(aggregation: Aggregation, spans: Floats, timing: BucketTiming) -> BucketArrays:
    origin_s = timing.floor_to_bucket(spans[:, START].min()) if len(spans) else 0
    bucket_count = int((spans[:, END].max(initial=origin_s) - origin_s) // timing.bucket_s) + 1
    start_s, value, coverage, estimated, peak_kw = aggregate_span_array(
        spans, origin_s, timing.bucket_s, bucket_count, *aggregation[1:]
    )
    return BucketArrays(start_s.astype(np.int64), value, coverage, estimated > 0, peak_kw)


def _has_short_spans(spans: Floats) -> bool:
    return bool((spans[:, END] - spans[:, START] <= MAX_PROFILE_RESOLUTION_S).any())


def _profile_hours(
    start_s: Ints, spans: Floats, is_register: bool, direction: int
) -> ChannelMinutes:
    """Return the minutes that `spans` give in the ascending hours `start_s`."""
    if is_register and len(start_s) and len(spans) < MIN_COMPILED_REGISTER_SPANS:
        return profile_hours(start_s.tolist(), spans.tolist(), is_register, direction)
    if (spans[:, END] <= spans[:, START]).any() or (np.diff(spans[:, START]) < 0).any():
        spans = spans[spans[:, END] > spans[:, START]]
        spans = spans[np.argsort(spans[:, START], kind="stable")]
    first = np.searchsorted(np.maximum.accumulate(spans[:, END]), start_s, side="right")
    stop = np.searchsorted(spans[:, START], start_s + HOUR_S)
    hours = np.column_stack([np.arange(len(start_s)), start_s, first, stop])[first < stop]
    minutes = build_flat_minutes(np.full(len(start_s), np.nan))
    (fill_register_profiles if is_register else fill_profiles)(spans, hours, direction, *minutes)
    return minutes


def _aggregate_state_series(inputs: Sequence[StreamSeries], timing: BucketTiming) -> BucketArrays:
    output = CleanerOutput(inputs[0].stream)
    for series in inputs:
        cleaner = CLEANERS["state"]()
        for time_s, state in zip(series.time_s.tolist(), series.values.tolist(), strict=True):
            cleaner.add_reading((time_s, state, None), output)
        cleaner.flush_pending(output)
    buckets = sorted(aggregate_states("", output.spans, -inf, inf, timing))
    return BucketArrays(
        np.array([bucket.start_s for bucket in buckets], np.int64),
        np.array([bucket.value for bucket in buckets], object),
        np.array([bucket.coverage for bucket in buckets]),
        np.zeros(len(buckets), bool),
        np.full(len(buckets), np.nan),
    )
