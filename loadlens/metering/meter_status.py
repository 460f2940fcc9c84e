"""The reporting state of each channel, derived from the recent readings of its streams."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from loadlens.metering.cleaner import BURST_GAP_S
from loadlens.metering.stream_buffer import StreamBuffer
from loadlens.models.readings import HOUR_S

RECENT_READING_COUNT = 4
IDLE_PEAK_FRACTION = 0.03  # the last reading of an inverter at dusk is small, but rarely zero


class MeterStatus(NamedTuple):
    """The state of one channel. Times are Unix seconds on the site's clock."""

    first_reading_s: float | None = None
    last_reading_s: float | None = None
    period_s: float = 0.0  # the learned reporting period; 0 if it is unknown
    last_gap_s: float = 0.0  # between the last two readings
    reports_on_change: bool = False  # the last value is held, and no message is expected
    is_idle: bool = False  # the last load was about zero
    register_kwh: float | None = None  # the last register values, summed over the phases
    unreported_phases: tuple[str, ...] = ()  # the topics of phases that have never reported


def build_meter_statuses(buffers: Iterable[StreamBuffer]) -> dict[str, MeterStatus]:
    """Return the status of each channel that has a stream in `buffers`."""
    buffers_by_channel: dict[str, list[StreamBuffer]] = {}
    for buffer in buffers:
        buffers_by_channel.setdefault(buffer.output.stream.channel, []).append(buffer)
    return {channel: _build_status(group) for channel, group in buffers_by_channel.items()}


def _build_status(buffers: Sequence[StreamBuffer]) -> MeterStatus:
    reporting = [buffer for buffer in buffers if buffer.state.cleaner.last_s > -inf]
    if not reporting:
        return MeterStatus()
    newest = max(reporting, key=lambda buffer: buffer.state.cleaner.last_s)
    cleaner = newest.state.cleaner
    recent = {buffer: _get_recent_readings(buffer) for buffer in reporting}
    gaps_s = [b[0] - a[0] for a, b in pairwise(recent[newest])]
    registers = [buffer for buffer in reporting if buffer.output.stream.kind == "register"]
    register_values = [kwh for b in registers for _, kwh in recent[b][-1:]]
    held = [buffer for buffer in reporting if buffer.output.stream.kind == "power"] or reporting
    phases = {buffer.output.stream.phase for buffer in buffers}
    return MeterStatus(
        first_reading_s=min(buffer.state.first_s for buffer in reporting),
        last_reading_s=cleaner.last_s,
        period_s=cleaner.period_s,
        last_gap_s=next((gap_s for gap_s in reversed(gaps_s) if gap_s > BURST_GAP_S), 0.0),
        reports_on_change=all(b.state.cleaner.reports_on_change(b.output.stream) for b in held),
        is_idle=all(_is_idle(buffer, recent[buffer]) for buffer in held),
        register_kwh=sum(register_values) if register_values else None,
        unreported_phases=tuple(sorted(phases - {b.output.stream.phase for b in reporting})),
    )


def _get_recent_readings(buffer: StreamBuffer) -> list[tuple[float, float]]:
    """Return the times and values of the last readings, without offline markers."""
    readings = buffer.get_last_readings(RECENT_READING_COUNT)
    return [(reading[0], reading[1]) for reading in readings if reading[1] is not None]


def _is_idle(buffer: StreamBuffer, readings: Sequence[tuple[float, float]]) -> bool:
    stream = buffer.output.stream
    if stream.kind in ("gauge", "state") or not readings:
        return False
    (first_s, first_value), (last_s, last_value) = readings[-2:][0], readings[-1]
    if stream.kind == "power":
        kw = last_value
    elif stream.kind == "interval":
        kw = last_value * HOUR_S / (stream.period_s or HOUR_S)
    elif last_s > first_s:
        kw = (last_value - first_value) * HOUR_S / (last_s - first_s)
    else:
        return False
    return abs(kw) <= IDLE_PEAK_FRACTION * buffer.state.cleaner.peak_kw
