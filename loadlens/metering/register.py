"""Classification of a register's steps: usage, dip, spike, reset, roll-back, jump or new device."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf, log10

from loadlens.metering.cleaner import (
    CONFIRMATION_MARGIN,
    HOUSEHOLD_LIMIT_KW,
    IMMEDIATE_LIMIT_KW,
    INFERRED,
    MAX_POWER_KW,
    MAX_REGULARITY,
    MAX_WAIT_S,
    PEAK_MARGIN,
    UNCONFIRMED_LIMIT_KW,
    CleanerOutput,
    Reading,
    get_quality_flags,
)
from loadlens.metering.register_state import (
    MIN_RATE_WINDOW_S,
    RegisterState,
    compute_mean_kw,
    compute_step_kwh,
)
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Stream

MAX_PENDING_READINGS = 3
MIN_SCALE_RATIO = 9.5
MIN_NET_DECREASES = 3  # this many in a row identify a net register
DEFAULT_LOAD_KW = 4.0
MAX_RESOLUTION_KWH = 10.0
EXTREME_LIMIT_FACTOR = 30  # this far above the limit, only an equal step confirms a step
MEAN_MARGIN = 3  # how far the mean load of a long gap may exceed the known mean
MAX_BURST_SPACING_S = 8 * DAY_S  # two similar rejected steps within this time confirm each other

REMEDIES = {
    "jump": ", which was not counted; if it was real usage, set max_kw",
    "fall": " and continues from there; if it wrapped around, set modulus or bits",
}


def is_rescaled(before_kwh: float, after_kwh: float) -> bool:
    if before_kwh <= 0 or after_kwh <= 0:
        return False
    decades = log10(after_kwh) - log10(before_kwh)
    return 1 <= abs(round(decades)) <= 3 and abs(decades - round(decades)) < 0.01


class RegisterCleaner(RegisterState, tag=0):
    """An implausible reading stays pending until the following readings classify it."""

    is_steady: bool = False  # regular, with nothing pending
    # An earlier anchor on the present baseline, from which the mean load follows.
    origin_s: float = inf
    origin_kwh: float = 0.0
    rejected_burst: tuple[float, float, float] | None = None  # start, end and kWh
    net_since_s: float = inf  # when a register that is not declared signed began to count down
    decrease_count: int = 0  # rejected decreases without an increase between them

    def _is_signed(self, stream: Stream) -> bool:
        return stream.signed or self.net_since_s < inf

    def get_mutable_from_s(self, time_s: float, stream: Stream) -> float:
        from_s = super().get_mutable_from_s(time_s, stream)
        burst = self.rejected_burst
        return min(from_s, burst[0]) if burst else from_s

    def add_reading(self, reading: Reading, output: CleanerOutput) -> None:
        time_s, kwh, serial = reading
        gap_s, step_kwh, period_s = time_s - self.last_s, kwh - self.anchor_kwh, self.period_s
        if (
            self.is_steady
            and 0.8 * period_s < gap_s < 1.2 * period_s
            and 0 <= step_kwh * HOUR_S <= self.peak_kw * max(gap_s, MIN_RATE_WINDOW_S)
            and serial == self.serial
        ):
            kw = step_kwh * HOUR_S / gap_s
            output.spans.append((self.last_s, time_s, kw, get_quality_flags(gap_s)))
            self.last_s = self.anchor_s = time_s
            self.anchor_kwh = kwh
            if step_kwh:
                self.changed_s = time_s
            return
        self._evaluate_reading(reading, output)
        self.update_period(time_s)
        self.is_steady = (
            self.regularity == MAX_REGULARITY
            and self.previous_baseline_s == self.backlog_s == inf
            and not (self.pending or self.rejected_burst)
            and self.peak_kw <= (output.stream.max_kw or inf)
        )

    def flush_pending(self, output: CleanerOutput) -> None:
        while self.pending:
            self._resolve_pending(output, final=True)
        self.flush_backlog(output)

    def _evaluate_reading(self, reading: Reading, output: CleanerOutput) -> None:
        if self.pending:
            self.pending += (reading,)
            self._resolve_pending(output, final=False)
            return
        if self.anchor_s == -inf:
            self.set_anchor(reading)
            return
        if self.anchor_kwh < self.origin_kwh or self.origin_s == inf:
            self.origin_s, self.origin_kwh = self.anchor_s, self.anchor_kwh
        if self.rejected_burst and reading[0] - self.rejected_burst[0] > MAX_BURST_SPACING_S:
            self.rejected_burst = None
        if reading[0] - self.previous_baseline_s > MAX_WAIT_S:
            self.clear_baseline()
        step_kwh = self.get_step_kwh(reading, output.stream)
        if step_kwh is None or not self._is_plausible(reading, step_kwh, output.stream):
            self.pending = (reading,)
            self._report_scale_change(reading, output)
        else:
            self.accept_step(reading, step_kwh, output)

    def _is_plausible(self, reading: Reading, step_kwh: float, stream: Stream) -> bool:
        time_s, kwh, _ = reading
        if step_kwh == 0:
            return True
        if kwh == 0 or (step_kwh < 0 and not self._is_signed(stream)):
            return False
        if self.previous_baseline_s < inf and (
            kwh == self.previous_baseline_kwh
            or self._get_resumed_kwh(reading, (), stream) is not None
        ):
            return False
        if self._exceeds_history(reading, step_kwh, (), stream) or self._repeats_burst(step_kwh):
            return False
        if 0 < MIN_SCALE_RATIO * self.anchor_kwh < kwh and step_kwh > 1:
            return False  # a small total times ten is within the power limits
        return compute_mean_kw(step_kwh, time_s - self.anchor_s) <= self.get_limit_kw(
            stream, IMMEDIATE_LIMIT_KW
        )

    def _report_scale_change(self, reading: Reading, output: CleanerOutput) -> None:
        """Report at once: a scale that is set while the reading is pending loses no energy."""
        time_s, kwh, _ = reading
        before_kwh = self.anchor_kwh
        if is_rescaled(before_kwh, kwh):
            scale = 10.0 ** -round(log10(kwh / before_kwh))
            remedy = f"if its scale changed, set scale = {scale:g}"
            output.add_rejection(
                time_s, "scale_change", f"{_describe_step(before_kwh, kwh)}; {remedy}"
            )

    def _resolve_pending(self, output: CleanerOutput, *, final: bool) -> None:
        """Drop the pending readings if the register has returned, or else classify the first."""
        pending = self.pending
        if len(pending) > 1 and self._has_returned(pending, output.stream):
            for time_s, kwh, _ in pending[:-1]:
                message = f"the register showed {kwh:.10g} kWh between readings near "
                output.add_rejection(
                    time_s, "glitch", f"{message}{self.anchor_kwh:.10g}; it was left out"
                )
            rest = pending[-1:]
        elif (
            final
            or len(pending) >= MAX_PENDING_READINGS
            or pending[-1][0] - pending[0][0] >= MAX_WAIT_S
        ):
            rest = pending[1:]
            self._classify_discontinuity(pending[0], rest, output)
        else:
            return
        self.pending = ()
        for reading in rest:
            self._evaluate_reading(reading, output)

    def _has_returned(self, pending: Sequence[Reading], stream: Stream) -> bool:
        excursion_kwh, step_kwh = (
            self.get_step_kwh(pending[0], stream),
            self.get_step_kwh(pending[-1], stream),
        )
        if step_kwh is None or (step_kwh < 0 and not self._is_signed(stream)):
            return False
        if excursion_kwh is None:
            return True
        if self._is_signed(stream):
            return abs(step_kwh) < abs(excursion_kwh) / 2
        if excursion_kwh > 0:
            return step_kwh < excursion_kwh
        rate_kw = compute_mean_kw(step_kwh, pending[-1][0] - self.anchor_s)
        if step_kwh > -excursion_kwh and rate_kw > self.get_limit_kw(stream, HOUSEHOLD_LIMIT_KW):
            return False
        return not self._is_counting_from_lower_baseline(pending)

    def _is_counting_from_lower_baseline(self, pending: Sequence[Reading]) -> bool:
        """Return whether a register that fell has risen past its old value by normal usage."""
        typical_kw = 2 * self.peak_kw or DEFAULT_LOAD_KW
        return len(pending) > 2 and all(
            after[1] > before[1]
            and compute_mean_kw(after[1] - before[1], after[0] - before[0]) <= typical_kw
            for before, after in pairwise(pending)
        )

    def _classify_discontinuity(
        self, reading: Reading, later: Sequence[Reading], output: CleanerOutput
    ) -> None:
        """Classify a pending `reading` from which the register has not returned in `later`."""
        (time_s, kwh, serial), stream, before_kwh = reading, output.stream, self.anchor_kwh
        step_kwh = self.get_step_kwh(reading, stream)
        description = _describe_step(before_kwh, kwh)
        if step_kwh is not None:
            self._detect_net_register((reading, *later), stream)
        if step_kwh is None:
            self.net_since_s = inf
            output.add_rejection(
                time_s, "meter_swap", f"the serial changed to {serial!r}, and {description}"
            )
            self.skip_step(reading, output)
            self.clear_baseline()
        elif (resumed_kwh := self._get_resumed_kwh(reading, later, stream)) is not None:
            # `is_final_before` requires that one reading alone changes no earlier time.
            self.accept_step(
                reading, resumed_kwh, output, from_s=self.previous_baseline_s if later else inf
            )
            self.clear_baseline()
        elif self._exceeds_history(reading, step_kwh if step_kwh > 0 else kwh, later, stream):
            message = f"{description} during a gap, which suggests another device"
            output.add_rejection(time_s, "meter_swap", f"{message}; if it was usage, set max_kw")
            self.skip_step(reading, output)
            self.clear_baseline()
        elif (later and self._restore_similar_burst(step_kwh, output)) or self._is_usage(
            reading, step_kwh, later, stream
        ):
            self.accept_step(reading, step_kwh, output)
        elif step_kwh > 0 and self._is_catching_up(time_s, step_kwh):
            self.accept_step(
                reading, step_kwh, output, from_s=self.get_unchanged_since_s() if later else inf
            )
        elif self._is_reset(reading, later, stream):
            self.save_baseline(0.0)
            self.origin_s = inf
            self.accept_step(reading, kwh, output, quality=INFERRED)
        else:
            if not is_rescaled(before_kwh, kwh):
                rate_kw = compute_mean_kw(step_kwh, time_s - self.anchor_s)
                is_burst = before_kwh and step_kwh > 0 and rate_kw <= UNCONFIRMED_LIMIT_KW
                if is_burst and not stream.max_kw:
                    start_s, end_s, burst_kwh = self.rejected_burst or (inf, inf, 0.0)
                    if end_s != self.anchor_s:
                        start_s, burst_kwh = self.anchor_s, 0.0
                    self.rejected_burst = start_s, time_s, burst_kwh + step_kwh
                reason = "jump" if kwh > before_kwh else "fall"
                output.add_rejection(time_s, reason, f"{description}{REMEDIES[reason]}")
            self.save_baseline(kwh)
            self.skip_step(reading, output)

    def _detect_net_register(self, readings: Sequence[Reading], stream: Stream) -> None:
        """Accept decreases from now on if `readings` continue a run of plausible decreases."""
        values = [(self.anchor_s, self.anchor_kwh), *(reading[:2] for reading in readings)]
        steps = [(b[0] - a[0], compute_step_kwh(a[1], b[1], stream)) for a, b in pairwise(values)]
        limit_kw = self.get_limit_kw(stream, IMMEDIATE_LIMIT_KW)
        if steps[0][1] >= 0 or any(
            kwh > 0 or compute_mean_kw(kwh, gap_s) > limit_kw for gap_s, kwh in steps
        ):
            self.decrease_count = 0
            return
        # A coarse register repeats each value, so its decreases are classified one at a time.
        if self.previous_baseline_s == inf or self.anchor_kwh > (
            self.previous_baseline_kwh - self.baseline_offset_kwh + 1e-9
        ):
            self.decrease_count = 0
        count = self.decrease_count + sum(b[1] < a[1] for a, b in pairwise(values))
        self.decrease_count += 1
        if count >= MIN_NET_DECREASES:
            self.net_since_s, self.decrease_count = min(self.net_since_s, self.anchor_s), 0
            self.clear_baseline()

    def skip_step(self, reading: Reading, output: CleanerOutput) -> None:
        super().skip_step(reading, output)
        self.origin_s, self.origin_kwh = self.anchor_s, self.anchor_kwh

    def _exceeds_history(
        self, reading: Reading, kwh: float, later: Sequence[Reading], stream: Stream
    ) -> bool:
        """Return whether `kwh` over a long gap is far more than this meter's mean load explains.

        The power limits cannot detect another device's total, since a long gap dilutes it.
        """
        gap_s, history_s = reading[0] - self.anchor_s, self.anchor_s - self.origin_s
        if gap_s <= max(MAX_WAIT_S, 2 * self.period_s) or stream.max_kw or not self.peak_kw:
            return False
        mean_kw = self.peak_kw
        if history_s >= DAY_S and not self._is_signed(stream):
            mean_kw = compute_mean_kw(self.anchor_kwh - self.origin_kwh, history_s)
        mean_kw = max(mean_kw, _get_confirmed_kw(reading, later, stream) or 0.0)
        burst_kwh = max(self.peak_kw, DEFAULT_LOAD_KW) * DAY_S / HOUR_S
        return kwh > MEAN_MARGIN * mean_kw * gap_s / HOUR_S + burst_kwh

    def _repeats_burst(self, step_kwh: float) -> bool:
        _, end_s, kwh = self.rejected_burst or (inf, inf, 0.0)
        return end_s < self.anchor_s and kwh / PEAK_MARGIN < step_kwh < kwh * PEAK_MARGIN

    def _restore_similar_burst(self, step_kwh: float, output: CleanerOutput) -> bool:
        """Accept the rejected step if this one repeats it, as a rarely used machine does."""
        if not (self.rejected_burst and self._repeats_burst(step_kwh)):
            return False
        start_s, end_s, kwh = self.rejected_burst
        duration_s, self.rejected_burst = end_s - start_s, None
        kw = kwh * HOUR_S / duration_s
        output.spans.append((start_s, end_s, kw, get_quality_flags(duration_s)))
        self.clear_baseline()
        return True

    def _get_resumed_kwh(
        self, reading: Reading, later: Sequence[Reading], stream: Stream
    ) -> float | None:
        """Return the missed usage if the register has jumped back to its previous baseline."""
        if self.previous_baseline_s == inf:
            return None
        time_s, step_kwh = reading[0], reading[1] - self.anchor_kwh
        missed_kwh: float = step_kwh - self.baseline_offset_kwh
        typical_kw = max(self.peak_kw, _get_confirmed_kw(reading, later, stream) or 0.0)
        is_sudden = compute_mean_kw(step_kwh, time_s - self.anchor_s) > 2 * typical_kw
        has_jumped = step_kwh < 0 if self.baseline_offset_kwh < 0 else is_sudden
        is_plausible = compute_mean_kw(
            missed_kwh, time_s - self.previous_baseline_s
        ) <= self.get_limit_kw(stream, IMMEDIATE_LIMIT_KW)
        return max(missed_kwh, 0.0) if has_jumped and is_plausible and missed_kwh > -1e-6 else None

    def _is_usage(
        self, reading: Reading, step_kwh: float, later: Sequence[Reading], stream: Stream
    ) -> bool:
        if step_kwh < 0 and not self._is_signed(stream):
            return False
        if self.backlog_s < inf:
            # A full broker queue drops the newest readings, so a step may span the whole downtime.
            mean_kw = compute_mean_kw(self.backlog_kwh + step_kwh, reading[0] - self.backlog_s)
            if mean_kw <= self.get_limit_kw(stream, IMMEDIATE_LIMIT_KW):
                return True
        rate_kw = compute_mean_kw(step_kwh, reading[0] - self.anchor_s)
        if stream.max_kw or rate_kw > MAX_POWER_KW:
            return rate_kw <= (stream.max_kw or MAX_POWER_KW)
        # A first reading of zero is the most common glitch.
        is_suspect = is_rescaled(self.anchor_kwh, reading[1]) or not (
            self.anchor_kwh or self.peak_kw
        )
        # A home does not draw its rated maximum for long.
        burst = 0 if is_suspect else min(QUARTER_S / (reading[0] - self.anchor_s), 1)
        limit_kw = self.get_limit_kw(
            stream, IMMEDIATE_LIMIT_KW + burst * (HOUSEHOLD_LIMIT_KW - IMMEDIATE_LIMIT_KW)
        )
        if rate_kw <= limit_kw:
            return True
        confirmed_kw = _get_confirmed_kw(reading, later, stream)
        if not confirmed_kw:
            return not (is_suspect or self.peak_kw) and rate_kw <= UNCONFIRMED_LIMIT_KW
        is_extreme = self.peak_kw and rate_kw > EXTREME_LIMIT_FACTOR * limit_kw
        return rate_kw <= (1.8 if is_extreme else CONFIRMATION_MARGIN) * confirmed_kw

    def _is_catching_up(self, time_s: float, step_kwh: float) -> bool:
        """A coarse or stuck register changes rarely, and then by the accumulated usage."""
        unchanged_s = self.get_unchanged_since_s()
        typical_kw = max(
            2 * self.peak_kw,
            IMMEDIATE_LIMIT_KW if step_kwh <= MAX_RESOLUTION_KWH else DEFAULT_LOAD_KW,
        )
        if not self.peak_kw and abs(step_kwh + self.baseline_offset_kwh) < 1e-6:
            typical_kw = UNCONFIRMED_LIMIT_KW  # the same step twice, and never another
        return (
            unchanged_s < self.anchor_s
            and compute_mean_kw(step_kwh, time_s - unchanged_s) <= typical_kw
        )

    def _is_reset(self, reading: Reading, later: Sequence[Reading], stream: Stream) -> bool:
        """Return whether the value is at most the plausible usage since the last reading."""
        time_s, kwh, _ = reading
        since_s = max(self.changed_s, self.anchor_s - QUARTER_S)
        confirmed_kw = _get_confirmed_kw(reading, later, stream) or 0.0
        typical_kw = max(self.peak_kw, 1.5 * confirmed_kw, DEFAULT_LOAD_KW)
        return bool(
            0 <= kwh < self.anchor_kwh / 2 and compute_mean_kw(kwh, time_s - since_s) <= typical_kw
        )


def _describe_step(before_kwh: float, after_kwh: float) -> str:
    return f"the register went from {before_kwh:.10g} to {after_kwh:.10g} kWh"


def _get_confirmed_kw(reading: Reading, later: Sequence[Reading], stream: Stream) -> float | None:
    """Return the lowest mean power from `reading` to any of the `later` readings."""
    return min(
        (
            compute_mean_kw(step_kwh, other[0] - reading[0])
            for other in later
            if (step_kwh := compute_step_kwh(reading[1], other[1], stream)) >= 0 or stream.signed
        ),
        default=None,
    )
