"""Which streams make up a channel, and the summation of its phases."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.metering.aggregation import Aggregation
from loadlens.metering.cleaner import NO_COVERAGE, NO_ENERGY, Span
from loadlens.models.readings import Stream

# The columns of an array of spans, in the order of `Span`.
START, END, LEVEL, FLAGS = range(4)


class Phase(NamedTuple):
    """One summand of a channel, by the indices of its streams in the site."""

    source: int
    power: int | None = None  # gives the profile of `source`, and precedes its first reading
    sign: int = 1  # -1 for an export register that is netted against the import


class ChannelLayout(NamedTuple):
    """The phases of a channel. A second aggregation takes the negative values."""

    primary: Stream
    phases: tuple[Phase, ...]
    aggregations: tuple[Aggregation, ...]
    net_aggregation: Aggregation | None = None  # applies only if the register has counted down

    def select_power(self, power: list[Span], source: Stream, first_s: float) -> list[Span]:
        """Drop the negative `power` that an export register counts after `first_s`."""
        if source.signed or self.phases[-1].sign > 0:
            return power
        from_s = first_s if self.phases[-1].power is None else -inf
        return [(a, b, max(kw, 0.0) if a >= from_s else kw, flags) for a, b, kw, flags in power]

    def select_aggregations(self, spans: Floats) -> tuple[Aggregation, ...]:
        """Return the aggregations that apply to all the `spans` of a series, of shape (n, 4)."""
        if self.net_aggregation and (spans[:, LEVEL] < 0).any():
            return *self.aggregations, self.net_aggregation
        return self.aggregations

    def sum_phases(self, phase_spans: Sequence[Floats]) -> Floats:
        """Combine each phase's spans, of shape (n, 4), into the spans of the channel."""
        spans = np.concatenate(phase_spans)
        signs = np.repeat([phase.sign for phase in self.phases], list(map(len, phase_spans)))
        spans[:, LEVEL] *= signs
        spans[signs < 0, FLAGS] = NO_COVERAGE
        is_netted = self.primary.net_phases and self.aggregations[0].direction
        if not (is_netted and (spans[:, LEVEL] < 0).any()):
            return spans
        net_spans = _sum_overlapping_spans(spans)
        spans[:, FLAGS] += NO_ENERGY  # they still determine the coverage and the quality flags
        # A gap between spans has level 0, and aggregating one of years would take seconds.
        return np.concatenate([spans, net_spans[net_spans[:, LEVEL] != 0]])


@lru_cache(maxsize=1024)
def group_streams(streams: tuple[Stream, ...]) -> tuple[ChannelLayout, ...]:
    """Group a site's streams by channel and phase."""
    indices: dict[str, dict[str, list[int]]] = {}
    for index, stream in enumerate(streams):
        indices.setdefault(stream.channel, {}).setdefault(stream.phase, []).append(index)
    channels = {
        channel: [
            Phase(*sorted(phase_indices, key=lambda index: streams[index].kind == "power")[:2])
            for phase_indices in indices_by_phase.values()
        ]
        for channel, indices_by_phase in indices.items()
    }
    layouts, netted_channels = [], set()
    for channel, phases in channels.items():
        primary, phase_count = streams[phases[0].source], len(phases)
        negative_channel, net_aggregation = primary.negative_channel, None
        if negative_channel and negative_channel in channels:
            if primary.kind == "register" and primary.net_phases:
                phases = phases + [phase._replace(sign=-1) for phase in channels[negative_channel]]
                netted_channels.add(negative_channel)
            else:
                negative_channel = None
        elif negative_channel and primary.kind == "register" and not primary.signed:
            net_aggregation = Aggregation(negative_channel, -1, phase_count)
            negative_channel = None
        aggregations = [Aggregation(channel, 1, phase_count)]
        if primary.kind in ("gauge", "state"):
            aggregations = [Aggregation(channel, 0, is_mean=True)]
        elif negative_channel:
            aggregations.append(Aggregation(negative_channel, -1, phase_count))
        elif primary.signed:
            aggregations = [Aggregation(channel, 0, phase_count)]
        layouts.append(ChannelLayout(primary, tuple(phases), tuple(aggregations), net_aggregation))
    return tuple(layout for layout in layouts if layout.primary.channel not in netted_channels)


def _sum_overlapping_spans(spans: Floats) -> Floats:
    """Return disjoint spans with the instantaneous sum of the levels, flagged `NO_COVERAGE`."""
    # The times are a few sorted runs, which the stable sort merges in linear time.
    times_s = np.sort(spans[:, [START, END]].T, axis=None, kind="stable")
    edges_s = times_s[np.append(True, times_s[1:] > times_s[:-1])]
    first = np.searchsorted(edges_s, spans[:, START])
    counts = np.maximum(np.searchsorted(edges_s, spans[:, END]) - first, 0)
    segments = np.arange(counts.sum()) + np.repeat(first + counts - np.cumsum(counts), counts)
    levels = np.bincount(segments, np.repeat(spans[:, LEVEL], counts), len(edges_s) - 1)
    return np.column_stack([edges_s[:-1], edges_s[1:], levels, np.full(len(levels), NO_COVERAGE)])
