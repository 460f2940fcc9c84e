"""Metering of one window of a site's series, and conversion to the store's buckets and records."""

from collections.abc import Mapping, Sequence
from math import inf

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import (
    BucketArrays,
    aggregate_series,
    convert_to_buckets,
    merge_by_coverage,
)
from loadlens.metering.cleaner import Rejection
from loadlens.metering.records import compute_record_value
from loadlens.models.channels import EXPORT, LOCAL_FLOWS
from loadlens.models.readings import HOUR_S, QUARTER_S, Bucket
from loadlens.models.units import KW_PER_UNIT, TO_KILO
from loadlens.pipeline.pull.reading_buffer import ReadingBuffer
from loadlens.pipeline.result_writer import EstimatedVariables, RecordValues


def group_concurrent_buffers(buffers: Sequence[ReadingBuffer]) -> list[list[ReadingBuffer]]:
    """Group the series of each channel that overlap in time, as phases and tariffs do.

    A series that starts when the others have ended is a new meter, and starts a new group.
    """
    groups: list[list[ReadingBuffer]] = []
    channel, end_s = "", -inf
    for buffer in sorted(buffers, key=lambda b: (b.source.stream.channel, b.source.series.first_s)):
        series, stream = buffer.source.series, buffer.source.stream
        is_successor = series.first_s >= end_s - HOUR_S and series.last_s > end_s + HOUR_S
        if stream.channel != channel or is_successor:
            groups.append([])
            channel, end_s = stream.channel, -inf
        elif stream.kind in ("gauge", "state"):
            raise series.spec.make_error(f"{channel} has two series, but cannot be a sum. Keep one")
        elif stream.kind != groups[-1][0].source.stream.kind:
            raise series.spec.make_error(
                f"{channel} would be the sum of a {stream.kind} and another kind of series, which "
                "counts twice if both are of one meter. Keep one"
            )
        groups[-1].append(buffer)
        end_s = max(end_s, series.last_s)
    return groups


def meter_group(
    group: Sequence[ReadingBuffer], from_s: int, until_s: int, timing: BucketTiming
) -> tuple[dict[str, BucketArrays], list[Rejection]]:
    """Return the buckets of `group` that start in [from_s, until_s), and its rejected readings."""
    readings = [
        buffer.build_stream_series(until_s, str(phase)) for phase, buffer in enumerate(group)
    ]
    channels, rejections = aggregate_series(
        readings, timing, with_minutes=timing.bucket_s == HOUR_S
    )
    return {
        channel: buckets.select_rows((buckets.start_s >= from_s) & (buckets.start_s < until_s))
        for channel, buckets in channels.items()
    }, rejections


def build_hours(metered: Sequence[Mapping[str, BucketArrays]], names: set[str]) -> list[Bucket]:
    """Merge the `metered` groups of a home whose config and series have the channels `names`."""
    channels: dict[str, BucketArrays] = {}
    for group in metered:
        for name, buckets in group.items():
            channels[name] = (
                merge_by_coverage(channels[name], buckets) if name in channels else buckets
            )
    if EXPORT in channels and names.isdisjoint(LOCAL_FLOWS):  # as for live readings
        channels[EXPORT] = channels[EXPORT].select_rows(channels[EXPORT].value != 0)
    return [bucket for item in channels.items() for bucket in convert_to_buckets(*item)]


def build_records(
    groups: Sequence[Sequence[ReadingBuffer]],
    metered: Sequence[Mapping[str, BucketArrays]],
    units: Mapping[str, str],
) -> tuple[RecordValues, EstimatedVariables]:
    """Return a building's values in `units`, and its estimated variables, by quarter hour."""
    values: dict[int, dict[str, float | str]] = {}
    estimated: dict[int, set[str]] = {}
    for group, channels in zip(groups, metered, strict=True):
        stream = group[0].source.stream
        name, unit, buckets = stream.channel, units[stream.channel], channels[stream.channel]
        column, is_valid = compute_record_value(
            stream.kind, buckets.value, buckets.coverage, QUARTER_S
        )
        if stream.kind not in ("gauge", "state"):
            hours = (QUARTER_S / HOUR_S) ** ((stream.kind == "power") - (unit in KW_PER_UNIT))
            column = column * (hours / TO_KILO[unit])
        rows = (array[is_valid].tolist() for array in (buckets.start_s, column, buckets.estimated))
        for start_s, value, is_estimated in zip(*rows, strict=True):
            values.setdefault(start_s, {})[name] = value
            if is_estimated:
                estimated.setdefault(start_s, set()).add(name)
    return values, estimated
