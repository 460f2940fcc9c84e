"""A channel's minutes as arrays: combination of phases and power, and fitting to the hours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.metering.layout import ChannelLayout
from loadlens.metering.reconciliation import MIN_POWER_SHARE, MIN_PROFILED_S
from loadlens.models.homes import MINUTES_PER_HOUR, MinutePower
from loadlens.models.readings import HOUR_S

MAX_MINUTES_WITHOUT_POWER = 6


class ChannelMinutes(NamedTuple):
    """The minutes of n hours of one channel."""

    kw: MinutePower  # (n, 60) a minute's energy divided by 60 s; NaN if it was not measured
    resolution_s: Ints  # (n,) as in `HomeMinutes`

    def select_rows(self, rows: Ints | Bools | slice) -> ChannelMinutes:
        """Return the hours `rows`."""
        return ChannelMinutes(self.kw[rows], self.resolution_s[rows])


class PhaseSpans(NamedTuple):
    """The spans of one phase, and those of its power stream if it has one."""

    spans: Any
    is_register: bool
    power: Any = None


# Takes spans, whether they are a register's, and a direction. Returns the minutes of n hours.
type Profiler = Callable[[Any, bool, int], ChannelMinutes]


def build_flat_minutes(kwh: Floats) -> ChannelMinutes:
    """Return the minutes of hours that have only their energy `kwh`, of shape (n,)."""
    kw = np.repeat(kwh.astype(np.float32)[:, None], MINUTES_PER_HOUR, axis=1)
    return ChannelMinutes(kw, np.full(len(kwh), HOUR_S))


def concatenate_minutes(parts: Sequence[ChannelMinutes]) -> ChannelMinutes:
    """Join the hours of `parts` in order."""
    return ChannelMinutes._make(map(np.concatenate, zip(*parts, strict=True)))


def fit_to_hours(minutes: ChannelMinutes, kwh: Floats) -> ChannelMinutes:
    """Return `minutes` with the sums `kwh`, corrected in proportion to each minute's magnitude.

    An hour without a finer resolution, or without any minute, becomes flat.
    """
    kw, resolution_s = minutes
    is_flat = (resolution_s >= HOUR_S) | np.isnan(kw).all(axis=1) | np.isnan(kwh)
    kw = np.where(is_flat[:, None], np.float32(0), kw)
    weights = np.abs(kw)
    weights += ~(weights > 0).any(axis=1, keepdims=True)
    error_kw = kwh * MINUTES_PER_HOUR - _sum_minutes(kw)
    weights *= (error_kw / _sum_minutes(weights))[:, None].astype(np.float32)
    kw += weights
    kw[kwh == 0] *= 0
    return ChannelMinutes(kw, np.where(is_flat, HOUR_S, resolution_s))


def select_main_resolution_s(parts: Sequence[ChannelMinutes]) -> Ints:
    """Return for each hour the resolution of the one of `parts` that carries the most energy."""
    if len(parts) == 1:
        return parts[0].resolution_s
    resolutions_s = np.array([part.resolution_s for part in parts])
    weights = np.array([_sum_minutes(np.abs(part.kw)) for part in parts]) + 1e-9 / resolutions_s
    selected_s: Ints = resolutions_s[weights.argmax(axis=0), np.arange(weights.shape[1])]
    return selected_s


def compute_channel_minutes(
    layout: ChannelLayout,
    phases: Sequence[PhaseSpans],
    direction: int,
    kwh: Floats,
    profiler: Profiler,
) -> ChannelMinutes:
    """Return the minutes of the hours whose energy in `direction` is `kwh`, of shape (n,).

    `phases` has the spans of each phase of `layout`.
    """
    is_netted = len(phases) > 1 and layout.primary.net_phases and direction != 0
    parts = [_profile_phase(phase, 0 if is_netted else direction, profiler) for phase in phases]
    kw = parts[0].kw
    if len(parts) > 1:
        signed_kw = np.array([p.kw * q.sign for p, q in zip(parts, layout.phases, strict=True)])
        kw = np.where(np.isnan(signed_kw).all(axis=0), np.nan, np.nansum(signed_kw, axis=0))
    if is_netted:
        # The hours also count flows in both directions within a minute, whose time is unknown.
        kw = np.maximum(kw * direction, 0)
        missing_kw = np.maximum(kwh * MINUTES_PER_HOUR - _sum_minutes(kw), 0)
        is_two_way = (np.fmin.reduce(kw, axis=1) <= 0) & (missing_kw > 0.1 * _sum_minutes(kw))
        kw += (is_two_way * missing_kw / MINUTES_PER_HOUR)[:, None]
    return fit_to_hours(ChannelMinutes(kw, select_main_resolution_s(parts)), kwh)


def _profile_phase(phase: PhaseSpans, direction: int, profiler: Profiler) -> ChannelMinutes:
    """Return the phase's minutes, with the shape of its power in the hours where that is fine."""
    own = profiler(phase.spans, phase.is_register, direction)
    if phase.power is None:
        return own
    power_kw, power_resolution_s = profiler(phase.power, False, direction)
    if not direction:  # negative power is export, which another register may count
        power_kw = np.where((own.kw < 0).any(axis=1)[:, None], power_kw, np.maximum(power_kw, 0))
    is_missing = np.isnan(power_kw)
    kw = np.where(is_missing | np.isnan(own.kw), own.kw, power_kw)
    own_sum_kw, power_sum_kw = _sum_minutes(np.abs(own.kw)), _sum_minutes(np.abs(kw))
    is_shaped = (
        (power_resolution_s <= np.maximum(MIN_PROFILED_S, own.resolution_s // 2))
        & ((is_missing & ~np.isnan(own.kw)).sum(axis=1) <= MAX_MINUTES_WITHOUT_POWER)
        & (power_sum_kw > MIN_POWER_SHARE * own_sum_kw)
    )
    kw *= np.divide(own_sum_kw, power_sum_kw, np.ones(len(kw)), where=is_shaped)[:, None]
    return ChannelMinutes(
        np.where(is_shaped[:, None], kw, own.kw),
        np.where(is_shaped, power_resolution_s, own.resolution_s),
    )


def _sum_minutes(kw: MinutePower) -> Floats:
    total_kw: Floats = np.add.reduce(kw, axis=1, dtype=np.float64, where=kw == kw)
    return total_kw
