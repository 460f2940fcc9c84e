"""Metering of one site: converts samples to closed and amended buckets."""

from collections.abc import Sequence
from math import inf
from operator import itemgetter
from typing import Any

import msgspec

from loadlens.errors import InputError
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.channel import Channel
from loadlens.metering.cleaner import Rejection
from loadlens.metering.clock import MAX_CLOCK_SKEW_S, MAX_ZONE_LAG_S, MIN_ZONE_LAG_S, SiteClock
from loadlens.metering.journal import PageStorage, encode_state
from loadlens.metering.layout import ChannelLayout, group_streams
from loadlens.metering.meter_status import MeterStatus, build_meter_statuses
from loadlens.metering.removed_streams import extend_layouts, load_removed_streams
from loadlens.metering.sample_resolver import ResolverState, SampleResolver
from loadlens.metering.stream_buffer import StreamBuffer, StreamState
from loadlens.metering.timestamp_validation import TimestampValidator
from loadlens.models.channels import LOCAL_FLOWS, MAINS
from loadlens.models.readings import DAY_S, HOUR_S, Arrival, Bucket, Sample, Stream, StreamKind

__all__ = ["BucketTiming", "MeterStatus", "SiteMeters"]

VERSION = b"\x01"


class _SiteState(msgspec.Struct, array_like=True, gc=False):
    clock: SiteClock
    streams: dict[str, StreamState]
    closed_s: dict[str, int]
    resolver: ResolverState | None = None


_decode_state = msgspec.msgpack.Decoder(_SiteState).decode


class SiteMeters:
    """Meters a site's `streams`, continuing from the `saved` result of `serialize_state`."""

    __slots__ = (
        "_buffers",
        "_channels",
        "_due_s",
        "_next_s",
        "_resolver",
        "_state",
        "_timing",
        "_validator",
    )

    def __init__(
        self,
        streams: Sequence[Stream],
        timing: BucketTiming,
        storage: PageStorage,
        saved: bytes | None = None,
    ) -> None:
        if saved and not saved.startswith(VERSION):
            raise InputError("state_dir: the meters' state is from a newer loadlens; upgrade")
        # Streams removed from the config keep their state, since they may be added again.
        state = self._state = _decode_state(saved[1:]) if saved else _SiteState(SiteClock(), {}, {})
        self._timing = timing
        self._buffers = []
        for stream in streams:
            buffer = StreamBuffer(stream, timing, storage, state.streams.get(key := stream.key))
            state.streams[key] = buffer.state
            self._buffers.append(buffer)
        self._channels = self._create_channels(streams, storage)
        self._resolver = None
        if SampleResolver.is_required(streams):
            state.resolver = state.resolver or ResolverState()
            self._resolver = SampleResolver(streams, state.resolver)
        self._validator = TimestampValidator(state.clock, self._buffers, timing.amend_s)
        self._next_s = self._due_s = -inf  # site times of the earliest close and the next deadline

    def add_samples(self, samples: Sequence[Sample], arrival: Arrival) -> None:
        """Add the `samples` of one message, received at `arrival`."""
        if self._resolver:
            samples = self._resolver.resolve_samples(samples, arrival)
        for sample in samples:
            index, timestamp_s, value, label = sample
            buffer = self._buffers[index]
            state = buffer.state
            if state.timestamps.is_trusted and timestamp_s is not None and value is not None:
                time_s = timestamp_s + buffer.shift_s
                lag_s = arrival[0] - timestamp_s
                if 0 < time_s - state.last_s < DAY_S and (
                    lag_s > MAX_ZONE_LAG_S or -MAX_CLOCK_SKEW_S <= lag_s < MIN_ZONE_LAG_S
                ):
                    buffer.add_reading((time_s, value, label))
                    self._state.clock.advance_to(time_s, arrival[0], arrival)
                    continue
            self._validator.add_sample(sample, arrival)

    def close_buckets(self, wall_s: float, uptime_s: float) -> list[Bucket]:
        """Return the buckets closed or amended since the last call, in chronological order."""
        now_s, timing = uptime_s + self._state.clock.offset_s, self._timing
        buckets: list[Bucket] = []
        for buffer in self._buffers:
            if buffer.state.late or buffer.state.truncate_after_s < inf:
                buckets = self._amend_buckets(now_s)
                break
        if now_s >= self._next_s and now_s > -inf:
            self._due_s = inf
            for channel in self._channels:
                closed, due_s = channel.close_buckets(now_s)
                buckets += closed
                self._due_s = min(self._due_s, due_s)
            self._next_s = self._save_closed_times() + timing.bucket_s + timing.grace_s
            self._due_s = max(self._due_s, self._next_s)
        if len(buckets) > 1:
            buckets.sort(key=itemgetter(1, 0))
        return buckets

    def compute_open_buckets(self, uptime_s: float) -> list[Bucket]:
        """Return a home's hours that are not closed at `uptime_s`. The last one is partial."""
        # The second after the newest reading lets its power count.
        now_s = max(uptime_s + self._state.clock.offset_s, self._state.clock.newest_s + 1)
        if now_s == -inf:
            return []
        buckets, mains_until_s = [], now_s
        for channel in sorted(self._channels, key=lambda c: c.layout.primary.channel != MAINS):
            name = channel.layout.primary.channel
            # The gross load sums mains and the flows, which must therefore end together.
            own, known_s = channel.compute_open_buckets(
                mains_until_s if name in LOCAL_FLOWS else now_s
            )
            buckets += own
            if name == MAINS and known_s > now_s - HOUR_S:
                mains_until_s = known_s
        return buckets

    def read_level_readings(self, channel: str, from_s: float) -> list[tuple[float, Any]]:
        """Return (time_s, value) from `from_s` on for a power, gauge or state of `channel`."""
        for buffer in self._buffers:
            stream = buffer.output.stream
            if stream.channel == channel and stream.kind in ("power", "gauge", "state"):
                return [reading[:2] for reading in buffer.read_journal(from_s)]
        return []

    def get_due_uptime_s(self) -> float:
        """Return the uptime at which to call `close_buckets` if no reading arrives."""
        offset_s = self._state.clock.offset_s
        # The margin prevents an early call due to rounding.
        return self._due_s - offset_s + 1e-3 if offset_s > -inf else inf

    def get_time_s(self, uptime_s: float) -> float | None:
        """Return the site's Unix time at `uptime_s`, or None before its first reading."""
        time_s = uptime_s + self._state.clock.offset_s
        return time_s if time_s > -inf else None

    @property
    def closed_until_s(self) -> int | None:
        """The time until which all channels are closed. Decreases only on a clock correction."""
        channels = self._channels
        if len(channels) == 1:
            return channels[0].closed_s or None
        return min([channel.closed_s for channel in channels], default=0) or None

    @property
    def kinds_by_channel(self) -> dict[str, StreamKind]:
        """The kind of each channel's primary stream, including removed ones with open buckets."""
        streams = [channel.layout.primary for channel in self._channels]
        return {stream.channel: stream.kind for stream in streams}

    def pop_rejections(self) -> list[Rejection]:
        """Return and clear the rejections of all streams."""
        rejections = []
        for buffer in self._buffers:
            if buffer.output.rejections:
                rejections += buffer.pop_rejections()
        return rejections

    def get_meter_status(self) -> dict[str, MeterStatus]:
        """Return the reporting state of each channel."""
        return build_meter_statuses(self._buffers)

    @property
    def lag_s(self) -> float:
        """The age of the newest live reading on arrival, in seconds. It is large in a replay."""
        return self._state.clock.lag_s

    def serialize_state(self) -> bytes:
        """Return the state to pass as `saved` after a restart."""
        return VERSION + encode_state(self._state)

    def _create_channels(self, streams: Sequence[Stream], storage: PageStorage) -> list[Channel]:
        state, timing, buffers = self._state, self._timing, self._buffers
        layouts: Sequence[ChannelLayout] = group_streams(tuple(streams))
        removed: dict[str, StreamState] = {}
        if len(state.streams) > len(streams):
            keys = {stream.key for stream in streams}
            removed = {key: saved for key, saved in state.streams.items() if key not in keys}
            removed_buffers = load_removed_streams(
                removed, state.closed_s, buffers, timing, storage
            )
            layouts = extend_layouts(layouts, removed_buffers, len(buffers))
            buffers = buffers + removed_buffers
        channels = []
        for layout in layouts:
            name = layout.primary.channel
            handover_times_s = tuple(
                saved.last_s for key, saved in removed.items() if key.startswith(f"{name}/")
            )
            closed_s = state.closed_s.get(name, 0)
            channels.append(Channel(layout, buffers, timing, closed_s, handover_times_s))
        return channels

    def _amend_buckets(self, now_s: float) -> list[Bucket]:
        is_rewound = any(buffer.state.truncate_after_s < inf for buffer in self._buffers)
        open_s = self._timing.floor_to_bucket(now_s - self._timing.grace_s) if is_rewound else inf
        buckets = []
        for channel in self._channels:
            if is_rewound or any(buffer.state.late for buffer in channel.buffers):
                buckets += channel.amend_buckets(int(min(channel.closed_s, open_s)))
        self._next_s = -inf
        return buckets

    def _save_closed_times(self) -> int:
        for channel in self._channels:
            self._state.closed_s[channel.layout.primary.channel] = channel.closed_s
        return self.closed_until_s or 0
