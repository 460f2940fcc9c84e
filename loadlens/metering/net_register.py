"""Conversion of a net register, which counts down during export, to two rising registers."""

from math import inf

import msgspec

from loadlens.metering.clock import MAX_CLOCK_SKEW_S
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S

MIN_STEP_KWH = 0.005  # smaller steps are dominated by rounding
MAX_ANCHOR_AGE_S = 120.0  # small export steps accumulate for this long while the mains rises
POWER_TOLERANCE = 0.25  # as a fraction of the energy step
MAX_UNSAMPLED_EXPORT_KW = 1.0  # the mean export between two readings of positive power
MAX_LATENESS_S = 35 * DAY_S  # an older timestamp comes from an unset clock

# The evidence that a register is net is a bounded score, so that one coincidence changes nothing.
MAX_NET_SCORE = 4
MIN_NET_SCORE = 2


class RegisterPair(msgspec.Struct, array_like=True, gc=False):
    """The mains register, export register and power (if any) of one message."""

    time_s: float
    mains_kwh: float
    export_kwh: float
    kw: float | None


class PairedRegisters(msgspec.Struct, array_like=True, gc=False):
    """Learns from the export register whether the mains register is net, and adds export back."""

    anchor: RegisterPair
    score: int = 0
    offset_kwh: float = 0.0  # export that was added back before `net_since_kwh`
    net_since_kwh: float = inf  # the export register's value since which the mains is net
    is_power_unsigned: bool = False  # the power is positive during export

    def get_offset_kwh(self, export_kwh: float) -> float:
        """Return the energy to add to the mains register at the export total `export_kwh`."""
        return self.offset_kwh + max(export_kwh - self.net_since_kwh, 0.0)

    def add_pair(self, pair: RegisterPair) -> None:
        """Update the classification with the step from the anchor to `pair`."""
        anchor = self.anchor
        export_kwh = pair.export_kwh - anchor.export_kwh
        if 0 < export_kwh < MIN_STEP_KWH and (
            pair.mains_kwh <= anchor.mains_kwh or 0 < pair.time_s - anchor.time_s < MAX_ANCHOR_AGE_S
        ):
            return
        self.anchor = pair
        if export_kwh < MIN_STEP_KWH:
            return
        if pair.mains_kwh <= anchor.mains_kwh and _matches_power(
            anchor, pair, export_kwh, 2 * export_kwh
        ):
            self.is_power_unsigned = True
        score = self.score + _score_step(anchor, pair)
        self.score = max(-MAX_NET_SCORE, min(score, MAX_NET_SCORE))
        is_net = self.score >= MIN_NET_SCORE
        # An export register that was reset is below `net_since_kwh`, and starts a new offset.
        if is_net != (anchor.export_kwh >= self.net_since_kwh):
            self.offset_kwh = self.get_offset_kwh(anchor.export_kwh)
            self.net_since_kwh = anchor.export_kwh if is_net else inf


def _score_step(before: RegisterPair, after: RegisterPair) -> int:
    """Return the evidence in a step with export: positive for net, negative for import only."""
    mains_kwh, export_kwh = after.mains_kwh - before.mains_kwh, after.export_kwh - before.export_kwh
    if -1.5 * export_kwh <= mains_kwh <= -MIN_STEP_KWH / 2:
        return 2 * MAX_NET_SCORE
    if _matches_power(before, after, mains_kwh - export_kwh, export_kwh):
        return -3
    if mains_kwh == 0:
        return -1
    # One phase exports while the others import more, so a net register still rises.
    return int(_matches_power(before, after, mains_kwh, min(abs(mains_kwh), export_kwh)))


def _matches_power(before: RegisterPair, after: RegisterPair, kwh: float, scale_kwh: float) -> bool:
    """Return whether the power at both ends of a step gives `kwh`, relative to `scale_kwh`."""
    duration_s = after.time_s - before.time_s
    return 0 < duration_s <= QUARTER_S and all(
        kw is not None and abs(kw * duration_s / HOUR_S - kwh) < POWER_TOLERANCE * scale_kwh
        for kw in (before.kw, after.kw)
    )


class DecreaseCounter(msgspec.Struct, array_like=True, gc=False):
    """Sums the decreases of a register that negative power confirms as export."""

    level_kwh: float  # the last value, ignoring decreases below MIN_STEP_KWH
    level_s: float
    last_s: float
    min_kw: float = 0.0  # the most negative power since `level_s`
    peak_export_kw: float = 0.0
    total_kwh: float = 0.0
    first_decrease_s: float = inf
    last_decrease_s: float = -inf

    def add_power(self, kw: float) -> None:
        """Record a power reading, which is negative during export."""
        if kw < self.min_kw:
            self.min_kw = kw
            self.peak_export_kw = max(self.peak_export_kw, -kw)

    def add_reading(self, time_s: float, wall_s: float, kwh: float, kw: float) -> float | None:
        """Return the sum of the decreases until a reading of `kwh`, with `kw` the latest power.

        The result is None for a late reading, if that sum has changed since its `time_s`.
        """
        if self.last_s - MAX_LATENESS_S < time_s <= self.last_s:
            if time_s >= self.last_decrease_s:
                return self.total_kwh
            return 0.0 if time_s < self.first_decrease_s else None
        if not self.last_s < time_s <= wall_s + MAX_CLOCK_SKEW_S:
            time_s = max(self.last_s, wall_s)
        self.last_s, decrease_kwh = time_s, self.level_kwh - kwh
        if 0 < decrease_kwh < MIN_STEP_KWH:
            return self.total_kwh
        if decrease_kwh > 0 and kwh and self._is_export(decrease_kwh, time_s - self.level_s):
            self.total_kwh += decrease_kwh
            self.first_decrease_s, self.last_decrease_s = min(self.first_decrease_s, time_s), time_s
        self.level_kwh, self.level_s, self.min_kw = kwh, time_s, min(kw, 0.0)
        return self.total_kwh

    def _is_export(self, decrease_kwh: float, duration_s: float) -> bool:
        if self.min_kw < 0 or (self.total_kwh and duration_s > QUARTER_S):
            limit_kw = max(2 * self.peak_export_kw, 2 * MAX_UNSAMPLED_EXPORT_KW)
        elif self.total_kwh:
            limit_kw = MAX_UNSAMPLED_EXPORT_KW
        else:
            return False
        return decrease_kwh <= limit_kw * duration_s / HOUR_S + 0.1 * (self.min_kw < 0)
