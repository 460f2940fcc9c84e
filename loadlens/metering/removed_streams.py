"""Completion of the open buckets of streams that have been removed from the config.

The saved state names such a stream by its key, which has its channel, kind and phase.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import cast, get_args

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.cleaner import Span
from loadlens.metering.journal import PageStorage
from loadlens.metering.layout import ChannelLayout, Phase, group_streams
from loadlens.metering.stream_buffer import StreamBuffer, StreamState
from loadlens.models.channels import BATTERY
from loadlens.models.readings import HOUR_S, Stream, StreamKind

ENERGY_KINDS = ("register", "interval", "power")
KEY_SEPARATOR = re.compile(f"/({'|'.join(get_args(StreamKind))})/")  # names may contain slashes


class RemovedStreamBuffer(StreamBuffer):
    """A stream whose last value is not held, since its successor measures that time."""

    __slots__ = ()

    def get_spans(self, from_s: float, until_s: float) -> list[Span]:
        last_s = self.state.last_s
        return [
            (start_s, min(end_s, last_s), level, flags)
            for start_s, end_s, level, flags in super().get_spans(from_s, until_s)
            if start_s < last_s
        ]


def parse_stream_key(key: str, state: StreamState, timing: BucketTiming) -> Stream:
    """Reconstruct the stream that was saved as `key` with `state`."""
    channel, kind, phase = KEY_SEPARATOR.split(key, maxsplit=1)
    is_home = timing.bucket_s == HOUR_S
    return Stream(
        channel,
        cast(StreamKind, kind),
        phase,
        period_s=state.cleaner.period_s or None,
        signed=channel == BATTERY if is_home else kind in ("power", "interval"),
    )


def load_removed_streams(
    states: Mapping[str, StreamState],
    closed_s: Mapping[str, int],
    buffers: Sequence[StreamBuffer],
    timing: BucketTiming,
    storage: PageStorage,
) -> list[StreamBuffer]:
    """Return a buffer for each of the removed streams' `states` that has an open bucket.

    `closed_s` is the closed time by channel, and `buffers` are those of the configured streams.
    """
    removed: list[StreamBuffer] = []
    for key, state in states.items():
        stream = parse_stream_key(key, state, timing)
        # One closed bucket more, since the successor's readings may amend it.
        is_open = state.last_s > closed_s.get(stream.channel, 0) - timing.bucket_s
        if is_open and not _is_redundant(stream, state, buffers):
            removed.append(RemovedStreamBuffer(stream, timing, storage, state))
    return removed


def extend_layouts(
    layouts: Iterable[ChannelLayout], removed: Sequence[StreamBuffer], first_index: int
) -> list[ChannelLayout]:
    """Add the `removed` streams, indexed from `first_index`, to the configured `layouts`."""
    by_channel = {layout.primary.channel: layout for layout in layouts}
    output_channels = {a.channel for layout in by_channel.values() for a in layout.aggregations}
    for old in group_streams(tuple(buffer.output.stream for buffer in removed)):
        channel = old.primary.channel
        phases = tuple(
            Phase(source + first_index, None if power is None else power + first_index)
            for source, power, _ in old.phases
        )
        if channel not in output_channels:
            by_channel[channel] = old._replace(phases=phases)
        elif (new := by_channel.get(channel)) and _is_same_quantity(old.primary, new.primary):
            by_channel[channel] = new._replace(phases=phases + new.phases)
    return list(by_channel.values())


def _is_redundant(stream: Stream, state: StreamState, buffers: Sequence[StreamBuffer]) -> bool:
    """Return whether a configured stream measured the same phase in the last hour of `state`."""
    return any(
        (buffer.output.stream.channel, buffer.output.stream.phase) == (stream.channel, stream.phase)
        and buffer.has_reading_between(state.last_s - HOUR_S, state.last_s)
        for buffer in buffers
    )


def _is_same_quantity(first: Stream, second: Stream) -> bool:
    return first.kind == second.kind or (first.kind in ENERGY_KINDS and second.kind in ENERGY_KINDS)
