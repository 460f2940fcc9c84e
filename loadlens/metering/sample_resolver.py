"""Resolution of samples whose meaning depends on a meter's earlier messages.

Decoding is stateless, so it cannot tell a net register from an import register, or know that a
preferred alternative of a `ranked` value arrives in other messages.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from loadlens.metering.net_register import DecreaseCounter, PairedRegisters, RegisterPair
from loadlens.models.channels import EXPORT, MAINS
from loadlens.models.readings import HOUR_S, Arrival, Sample, Stream, split_rank

RANK_TIMEOUT_S = 2 * HOUR_S

# The roles of a phase's streams.
REGISTER, POWER, EXPORT_REGISTER, EXPORT_POWER = range(4)


class PhaseState(msgspec.Struct, array_like=True, gc=False):
    """What is known about the flow directions that one phase's readings count."""

    pair: PairedRegisters | None = None
    decreases: DecreaseCounter | None = None
    kw: float = 0.0
    has_separate_export: bool = False  # the export register arrives in messages of its own


class ResolverState(msgspec.Struct, array_like=True, gc=False):
    """The saved state of a `SampleResolver`, by stream key."""

    phases: dict[str, PhaseState] = {}
    ranks: dict[str, tuple[int, float]] = {}  # the best recent rank, and its latest uptime


class _PhaseStreams(NamedTuple):
    key: str
    roles: dict[int, int]  # by stream index
    export_index: int | None


class SampleResolver:
    """Filters and converts the samples of a site's `streams`. It updates `state` in place."""

    __slots__ = ("_phases", "_ranked_keys", "_state")

    def __init__(self, streams: Sequence[Stream], state: ResolverState) -> None:
        self._phases, self._ranked_keys = _index_streams(tuple(streams))
        self._state = state

    @staticmethod
    def is_required(streams: Sequence[Stream]) -> bool:
        """Return whether any sample of `streams` can need resolution."""
        return any(_index_streams(tuple(streams)))

    def resolve_samples(self, samples: Sequence[Sample], arrival: Arrival) -> Sequence[Sample]:
        """Return one message's `samples` without outranked ones, and with rising registers."""
        if self._ranked_keys:
            samples = self._filter_by_rank(samples, arrival.uptime_s)
        for phase in self._phases:
            samples = self._resolve_phase(samples, phase, arrival.wall_s)
        return samples

    def _filter_by_rank(self, samples: Sequence[Sample], uptime_s: float) -> list[Sample]:
        ranks, accepted = self._state.ranks, []
        for index, time_s, value, serial in samples:
            if value is not None and (key := self._ranked_keys.get(index)):
                rank, serial = split_rank(serial)
                best_rank, received_s = ranks.get(key, (rank, uptime_s))
                if rank > best_rank and 0 <= uptime_s - received_s < RANK_TIMEOUT_S:
                    continue
                ranks[key] = rank, uptime_s
            accepted.append((index, time_s, value, serial))
        return accepted

    def _resolve_phase(
        self, samples: Sequence[Sample], phase: _PhaseStreams, wall_s: float
    ) -> Sequence[Sample]:
        resolved: list[Sample] = []
        rows: list[list[Any]] = []  # a sample per role, for each reading that the payload batches
        for sample in samples:
            if (role := phase.roles.get(sample[0])) is None or sample[2] is None:
                resolved.append(sample)
                continue
            if not rows or rows[-1][role]:
                rows.append([None] * 4)
            rows[-1][role] = sample
        if not rows:
            return samples
        if (state := self._state.phases.get(phase.key)) is None:
            state = self._state.phases[phase.key] = PhaseState()
        for row in rows:
            _resolve_row(row, state, phase.export_index, wall_s)
            resolved += filter(None, row)
        return resolved


def _resolve_row(
    row: list[Any], state: PhaseState, export_index: int | None, wall_s: float
) -> None:
    """Replace the samples in `row`, which is indexed by role."""
    register, power, export, _ = row
    if power:
        state.kw = power[2]
        if state.decreases:
            state.decreases.add_power(state.kw)
        if state.pair and state.kw < 0:
            state.pair.is_power_unsigned = False
    was_power_unsigned = state.pair is not None and state.pair.is_power_unsigned
    if register:
        time_s = wall_s if register[1] is None else register[1]
        if export:
            pair = RegisterPair(time_s, register[2], export[2], power and power[2])
            state.pair, state.has_separate_export = state.pair or PairedRegisters(pair), False
            state.pair.add_pair(pair)
        _convert_registers(row, state, export_index, time_s, wall_s)
    elif export:
        state.has_separate_export = True
    if state.pair and state.pair.is_power_unsigned:
        # Its direction is unknown, so the registers alone give the energy. None ends its hold.
        for role in (POWER, EXPORT_POWER):
            if sample := row[role]:
                row[role] = None if was_power_unsigned else (sample[0], sample[1], None, None)


def _convert_registers(
    row: list[Any], state: PhaseState, export_index: int | None, time_s: float, wall_s: float
) -> None:
    """Add the export that a net register has subtracted to it, and to the export register."""
    index, timestamp_s, kwh, serial = row[REGISTER]
    export, pair = row[EXPORT_REGISTER], state.pair
    export_kwh = export[2] if export else pair.anchor.export_kwh if pair else 0.0
    if pair:
        kwh += pair.get_offset_kwh(export_kwh)
    decreases = state.decreases = state.decreases or DecreaseCounter(kwh, time_s, time_s)
    if state.has_separate_export or (pair and pair.score < 0):
        decreases.level_kwh = kwh  # the export register already counts all export
    decrease_kwh = decreases.add_reading(time_s, wall_s, kwh, state.kw)
    if decrease_kwh is None:
        row[REGISTER] = row[EXPORT_REGISTER] = None
        return
    if (kwh := kwh + decrease_kwh) != row[REGISTER][2]:
        row[REGISTER] = index, timestamp_s, round(kwh, 9), serial
    if decrease_kwh and export_index is not None and not state.has_separate_export:
        export_kwh = round(export_kwh + decrease_kwh, 9)
        row[EXPORT_REGISTER] = export_index, timestamp_s, export_kwh, serial


@lru_cache(maxsize=1024)
def _index_streams(streams: tuple[Stream, ...]) -> tuple[list[_PhaseStreams], dict[int, str]]:
    """Return the registers that have a power or export stream, and the ranked streams' keys."""
    indices: dict[tuple[str, ...], int] = {
        (s.channel, s.kind, s.phase): index for index, s in enumerate(streams)
    }
    phases = []
    for stream in streams:
        if stream.kind != "register" or stream.channel == EXPORT:
            continue
        names = [(stream.channel, "register"), (stream.channel, "power")]
        if stream.channel == MAINS:
            names += [(EXPORT, "register"), (EXPORT, "power")]
        role_indices = [indices.get((*name, stream.phase)) for name in names]
        roles = {index: role for role, index in enumerate(role_indices) if index is not None}
        if len(roles) > 1 and not (stream.signed or stream.modulus_kwh):
            export_index = role_indices[EXPORT_REGISTER] if stream.channel == MAINS else None
            phases.append(_PhaseStreams(stream.key, roles, export_index))
    return phases, {index: stream.key for index, stream in enumerate(streams) if stream.ranked}
