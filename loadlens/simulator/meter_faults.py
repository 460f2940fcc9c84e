"""Fault injection into the readings of a simulated or replayed meter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple, get_args

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.readings import DAY_S, HOUR_S, StreamKind
from loadlens.simulator.meters import SimulatedMeter

SEGMENT_LENGTH = 16  # readings; a segment holds at most one fault
FAULT_OFFSET = 4  # index of a fault's first reading within its segment


class MeterFault(NamedTuple):
    """An injected fault, whose first reading has the Unix timestamp `start_s`."""

    kind: str
    start_s: float
    max_lost_kwh: float  # upper bound on the energy that cannot be recovered from the readings


@dataclass
class _ReadingBuffer:
    """A mutable copy of a meter's readings. `meter` holds the unmodified values."""

    meter: SimulatedMeter
    sent_s: Floats
    timestamp_s: Floats
    values: Floats
    repeat_counts: Ints
    rng: np.random.Generator

    def sample_length(self, max_length: int) -> int:
        return int(self.rng.integers(1, max_length + 1))

    def compute_true_kwh(self, index: int, count: int = 1) -> float:
        """Return the true energy of `count` readings from `index` (a register's increments)."""
        true_values, spec = self.meter.values, self.meter.spec
        if spec.kind == "register":
            return float(true_values[index + count - 1] - true_values[index - 1])
        if spec.kind not in ("interval", "power"):
            return 0.0
        total = float(np.nansum(true_values[index : index + count]))
        if spec.kind == "interval":
            return total
        return total / self.units_per_kw * spec.period_s / HOUR_S

    def compute_lost_kwh(self, index: int, count: int) -> float:
        """Return the energy lost by dropping `count` readings. A register loses none."""
        return 0.0 if self.meter.spec.kind == "register" else self.compute_true_kwh(index, count)

    def rebase_register(self, index: int, kwh: float) -> float:
        """Make the register continue from `kwh` at `index`, and return the unrecoverable kWh.

        A decrease that the next two increments cancel is indistinguishable from a transient dip.
        """
        decrease_kwh = float(self.values[index - 1] - kwh)
        self.values[index:] += kwh - self.values[index]
        resembles_dip = 0 < decrease_kwh <= self.compute_true_kwh(index + 1, 2)
        return self.compute_true_kwh(index) + (decrease_kwh if resembles_dip else 0.0)

    @property
    def units_per_kw(self) -> float:
        return 1000.0 if self.meter.spec.unit == "W" else 1.0


def _inject_zero(buffer: _ReadingBuffer, index: int) -> float:
    buffer.values[index : index + buffer.sample_length(2)] = 0
    return 0.0


def _inject_dip(buffer: _ReadingBuffer, index: int) -> float:
    previous = buffer.values[index - 1]
    buffer.values[index : index + buffer.sample_length(2)] = previous - 0.08 * abs(previous)
    return 0.0


def _inject_spike(buffer: _ReadingBuffer, index: int) -> float:
    buffer.values[index] += buffer.rng.uniform(1e4, 1e5)
    return 0.0


def _inject_stale(buffer: _ReadingBuffer, index: int) -> float:
    buffer.values[index] = buffer.values[index - FAULT_OFFSET]
    return 0.0


def _inject_scale_change(buffer: _ReadingBuffer, index: int) -> float:
    """Scale two readings by 10, as if the scale were then corrected in the config."""
    buffer.values[index : index + 2] *= 10
    return 0.0


def _inject_reset(buffer: _ReadingBuffer, index: int) -> float:
    return buffer.rebase_register(index, 0.0)


def _inject_daily_counter(buffer: _ReadingBuffer, index: int) -> float:
    max_lost_kwh = _inject_reset(buffer, index)
    buffer.values[index + 1] = buffer.values[index - 1]
    return max_lost_kwh + buffer.compute_true_kwh(index + 1, 2)


def _inject_rollover(buffer: _ReadingBuffer, index: int) -> float:
    return buffer.rebase_register(index, buffer.rng.uniform() * buffer.compute_true_kwh(index))


def _inject_overflow(buffer: _ReadingBuffer, index: int) -> float:
    if buffer.values[index] < 0:  # it has overflowed already
        return 0.0
    return buffer.rebase_register(index, -(2**31) / 1000)


def _inject_roll_back(buffer: _ReadingBuffer, index: int) -> float:
    lost_kwh = buffer.rng.uniform(2, 20)
    return buffer.rebase_register(
        index, buffer.values[index - 1] - min(lost_kwh, 0.3 * abs(buffer.values[index - 1]))
    )


def _inject_jump(buffer: _ReadingBuffer, index: int) -> float:
    return buffer.rebase_register(index, buffer.values[index] + buffer.rng.uniform(2000, 4000))


def _inject_swap(buffer: _ReadingBuffer, index: int) -> float:
    """Replace the meter with a used one, without a serial number in the payload."""
    return buffer.rebase_register(index, buffer.rng.uniform(2e4, 9e4))


def _inject_other_device(buffer: _ReadingBuffer, index: int) -> float:
    """After an outage, continue with the lifetime total of another device."""
    buffer.repeat_counts[index : index + 7] = 0
    buffer.values[index + 7 :] += buffer.rng.uniform(2e4, 9e4)
    return buffer.compute_true_kwh(index, 8)


def _inject_frozen(buffer: _ReadingBuffer, index: int) -> float:
    """Stop the register for eight readings, after which it does not catch up."""
    buffer.values[index + 8 :] -= buffer.compute_true_kwh(index, 8)
    buffer.values[index : index + 8] = buffer.values[index - 1]
    return 0.0


def _inject_repeated_value(buffer: _ReadingBuffer, index: int) -> float:
    buffer.values[index] = buffer.values[index - 1]
    return 0.0


def _inject_cached(buffer: _ReadingBuffer, index: int) -> float:
    """Refresh the register only once an hour."""
    hours = buffer.meter.timestamp_s // HOUR_S
    buffer.values[:] = buffer.values[np.searchsorted(hours, hours)]
    return 0.0


def _inject_clock_behind(buffer: _ReadingBuffer, index: int) -> float:
    buffer.timestamp_s -= HOUR_S
    return 0.0


def _inject_on_change(buffer: _ReadingBuffer, index: int) -> float:
    buffer.repeat_counts[1:][buffer.values[1:] == buffer.values[:-1]] = 0
    return 0.0


def _inject_silent(buffer: _ReadingBuffer, index: int) -> float:
    buffer.repeat_counts[:] = 0
    return inf


def _inject_sentinel(buffer: _ReadingBuffer, index: int) -> float:
    buffer.values[index] = -8388.608 * buffer.units_per_kw
    return buffer.compute_true_kwh(index)


def _inject_unit_change(buffer: _ReadingBuffer, index: int) -> float:
    buffer.values[index : index + 4] *= 1000
    return buffer.compute_true_kwh(index, 4)


def _inject_unsigned(buffer: _ReadingBuffer, index: int) -> float:
    buffer.values[index : index + 2] = (2**32 - 2000) / 1000 * buffer.units_per_kw
    return buffer.compute_true_kwh(index, 2)


def _inject_unavailable(buffer: _ReadingBuffer, index: int) -> float:
    buffer.values[index : index + 3] = np.nan
    return buffer.compute_lost_kwh(index, 3)


def _inject_outage(buffer: _ReadingBuffer, index: int) -> float:
    buffer.repeat_counts[index : index + (count := buffer.sample_length(8))] = 0
    return buffer.compute_lost_kwh(index, count)


def _inject_duplicates(buffer: _ReadingBuffer, index: int) -> float:
    buffer.repeat_counts[index : index + buffer.sample_length(8)] = 2
    return 0.0


def _inject_reordering(buffer: _ReadingBuffer, index: int) -> float:
    buffer.rng.shuffle(buffer.sent_s[index : index + 8])
    return 0.0


def _inject_late(buffer: _ReadingBuffer, index: int) -> float:
    buffer.sent_s[index : index + buffer.sample_length(8)] += buffer.rng.uniform(HOUR_S, 3 * DAY_S)
    return 0.0


def _inject_factory_clock(buffer: _ReadingBuffer, index: int) -> float:
    buffer.timestamp_s[index : index + buffer.sample_length(3)] -= buffer.timestamp_s[index] - 12
    return 0.0


def _inject_clock_flip(buffer: _ReadingBuffer, index: int) -> float:
    buffer.timestamp_s[index] += HOUR_S
    return buffer.compute_lost_kwh(index, 1)


def _inject_wild_stamp(buffer: _ReadingBuffer, index: int) -> float:
    buffer.timestamp_s[index] += buffer.rng.choice([-1, 1]) * buffer.rng.uniform(100, 3000) * DAY_S
    return buffer.compute_lost_kwh(index, 1)


# Modifies the buffer from the given index, and returns `MeterFault.max_lost_kwh`.
FaultInjector = Callable[[_ReadingBuffer, int], float]
_REGISTER_FAULTS = (
    _inject_zero,
    _inject_dip,
    _inject_spike,
    _inject_stale,
    _inject_scale_change,
    _inject_reset,
    _inject_daily_counter,
    _inject_rollover,
    _inject_overflow,
    _inject_roll_back,
    _inject_jump,
    _inject_swap,
    _inject_other_device,
)
_POWER_FAULTS = (_inject_sentinel, _inject_unit_change, _inject_unsigned)
_COMMON_FAULTS = (
    _inject_unavailable,
    _inject_outage,
    _inject_duplicates,
    _inject_reordering,
    _inject_late,
    _inject_factory_clock,
    _inject_clock_flip,
    _inject_wild_stamp,
)
# Only the power that the same messages carry reveals these.
_REGISTER_WITH_POWER_FAULTS = (_inject_frozen, _inject_repeated_value)
# These affect all of a meter's readings, and apply to the given kinds of meter.
_PERMANENT_FAULTS: dict[FaultInjector, tuple[StreamKind, ...]] = {
    _inject_cached: ("register",),
    _inject_on_change: ("power", "gauge", "state"),
    _inject_clock_behind: get_args(StreamKind),
    _inject_silent: get_args(StreamKind),
}
# The function names define the values of `--meter-fault`.
_FAULTS: dict[str, FaultInjector] = {
    inject.__name__.removeprefix("_inject_"): inject
    for inject in (
        *_REGISTER_FAULTS,
        *_REGISTER_WITH_POWER_FAULTS,
        *_POWER_FAULTS,
        *_COMMON_FAULTS,
        *_PERMANENT_FAULTS,
    )
}
METER_FAULT_KINDS = tuple(_FAULTS)
PERMANENT_FAULT_KINDS = tuple(name for name in _FAULTS if _FAULTS[name] in _PERMANENT_FAULTS)


def list_applicable_faults(kind: StreamKind, *, has_power: bool = False) -> list[str]:
    """Return the names of the transient faults that apply to a meter of `kind`."""
    specific_faults = {"register": _REGISTER_FAULTS, "power": _POWER_FAULTS}.get(kind, ())
    faults = (*specific_faults, *_COMMON_FAULTS, *_REGISTER_WITH_POWER_FAULTS * has_power)
    return [name for name, inject in _FAULTS.items() if inject in faults]


def inject_meter_faults(
    meter: SimulatedMeter, kinds: Sequence[str], rng: np.random.Generator
) -> tuple[SimulatedMeter, list[MeterFault]]:
    """Inject each fault in `kinds` once, at a position drawn from `rng`.

    Faults that do not apply to the kind of `meter` are skipped, as are those for which no free
    segment remains. Returns the modified meter and the injected faults in chronological order.
    """
    transient_kinds = list_applicable_faults(meter.spec.kind, has_power=meter.power_w is not None)
    applicable_kinds = [kind for kind in kinds if kind in transient_kinds]
    segments = rng.permutation(len(meter.values) // SEGMENT_LENGTH).tolist()
    buffer = _ReadingBuffer(
        meter,
        meter.sent_s.astype(float),
        meter.timestamp_s.astype(float),
        meter.values.copy(),  # type: ignore[arg-type]
        np.ones(len(meter.values), np.int64),
        rng,
    )
    faults = []
    for segment, kind in sorted(zip(segments, applicable_kinds, strict=False)):
        index = segment * SEGMENT_LENGTH + FAULT_OFFSET
        faults.append(
            MeterFault(kind, float(meter.timestamp_s[index]), _FAULTS[kind](buffer, index))
        )
    for kind in dict.fromkeys(kinds):
        if meter.spec.kind in _PERMANENT_FAULTS.get(_FAULTS[kind], ()):
            faults.insert(
                0, MeterFault(kind, float(meter.timestamp_s[0]), _FAULTS[kind](buffer, 0))
            )
    send_order = np.argsort(buffer.sent_s, kind="stable")
    send_order = np.repeat(send_order, buffer.repeat_counts[send_order])
    faulty = replace(
        meter,
        sent_s=buffer.sent_s[send_order],
        timestamp_s=buffer.timestamp_s[send_order],
        values=buffer.values[send_order],
        power_w=None if meter.power_w is None else meter.power_w[send_order],
    )
    return faulty, faults
