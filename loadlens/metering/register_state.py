"""The state of a register, and the conversion of its accepted steps to spans."""

from math import inf

from loadlens.metering.cleaner import (
    BURST_GAP_S,
    COARSE,
    INTERPOLATED,
    MAX_WAIT_S,
    NO_TIMESTAMP,
    SHORT_GAP_S,
    Cleaner,
    CleanerOutput,
    Reading,
    get_quality_flags,
)
from loadlens.metering.idle_gaps import split_idle_step
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Stream

MAX_INTERPOLATED_GAP_S = 366 * DAY_S
MIN_RATE_WINDOW_S = 60.0  # over a shorter time, a register's resolution would look like power


def compute_mean_kw(kwh: float, gap_s: float) -> float:
    """Return the magnitude of the mean power of a step of `kwh` over `gap_s`."""
    return abs(kwh) * HOUR_S / (QUARTER_S if gap_s < BURST_GAP_S else max(gap_s, MIN_RATE_WINDOW_S))


def compute_step_kwh(before_kwh: float, after_kwh: float, stream: Stream) -> float:
    """Return the difference of two register values, allowing for the modulus and for rounding."""
    step_kwh = after_kwh - before_kwh
    if modulus_kwh := stream.modulus_kwh:
        step_kwh -= modulus_kwh * round(step_kwh / modulus_kwh)
    return 0.0 if _is_rounding_error(step_kwh, after_kwh) and not stream.signed else step_kwh


def _is_rounding_error(step_kwh: float, kwh: float) -> bool:
    """A 32-bit float, or a sum of rounded tariffs, may decrease in its last digit."""
    return kwh != 0 and -0.005 - 2e-7 * abs(kwh) < step_kwh < 0


class RegisterState(Cleaner):
    """Steps are measured from the anchor, the last accepted reading."""

    anchor_s: float = -inf
    anchor_kwh: float = 0.0
    serial: str | None = None
    changed_s: float = -inf
    # The anchor before the last discontinuity, in case the register returns to that baseline.
    previous_baseline_s: float = inf
    previous_baseline_kwh: float = 0.0
    baseline_offset_kwh: float = 0.0
    # The usage in a backlog without timestamps, which is interpolated once the backlog has ended.
    backlog_s: float = inf
    backlog_kwh: float = 0.0

    def is_final_before(self, edge_s: float, time_s: float, stream: Stream) -> bool:
        if self.pending or self.backlog_s < inf or self.anchor_s == -inf:
            return self.get_mutable_from_s(time_s, stream) >= edge_s
        return self.anchor_s >= edge_s

    def get_mutable_from_s(self, time_s: float, stream: Stream) -> float:
        if self.anchor_s == -inf:
            return time_s
        return min(self.get_unchanged_since_s(), self.previous_baseline_s, self.backlog_s)

    def get_watermark(self, stream: Stream) -> tuple[float, float]:
        known_s = min(self.anchor_s, self.backlog_s)
        if self.pending:
            return known_s, self.pending[0][0] + MAX_WAIT_S
        return known_s, self.last_s + min(1.5 * (self.period_s or HOUR_S), MAX_WAIT_S)

    def get_step_kwh(self, reading: Reading, stream: Stream) -> float | None:
        """Return the step from the anchor to `reading`, or None if the serial number differs."""
        _, kwh, serial = reading
        if self.serial and serial and serial not in (self.serial, NO_TIMESTAMP):
            return None
        return compute_step_kwh(self.anchor_kwh, kwh, stream)

    def get_unchanged_since_s(self) -> float:
        return max(self.changed_s, self.anchor_s - MAX_WAIT_S)

    def accept_step(
        self,
        reading: Reading,
        kwh: float,
        output: CleanerOutput,
        from_s: float = inf,
        quality: int = 0,
    ) -> None:
        """Interpolate `kwh` since the anchor or `from_s`, whichever is earlier."""
        time_s, from_s = reading[0], min(from_s, self.anchor_s)
        gap_s = time_s - from_s
        self.update_peak(compute_mean_kw(kwh, time_s - min(from_s, self.backlog_s)))
        if reading[2] == NO_TIMESTAMP or self.backlog_s < inf:
            self.backlog_s = min(self.backlog_s, from_s)
            self.backlog_kwh += kwh
        elif gap_s <= MAX_INTERPOLATED_GAP_S:
            quality |= get_quality_flags(gap_s)
            if gap_s > max(2.5 * (self.period_s or inf), SHORT_GAP_S) or from_s < self.anchor_s:
                quality |= INTERPOLATED
            span = (from_s, time_s, kwh * HOUR_S / gap_s, quality)
            output.spans += split_idle_step(span, kwh, self, output.stream)
        step_kwh = reading[1] - self.anchor_kwh
        if kwh == 0 and (step_kwh == 0 or _is_rounding_error(step_kwh, reading[1])):
            self.anchor_s = time_s
        else:
            self.set_anchor(reading)
        if self.backlog_s < inf and reading[2] != NO_TIMESTAMP:
            self.flush_backlog(output)

    def skip_step(self, reading: Reading, output: CleanerOutput) -> None:
        """Move the anchor to `reading`, and leave the time since the previous anchor missing."""
        if reading[2] == NO_TIMESTAMP:
            self.backlog_s = min(self.backlog_s, self.anchor_s)
        else:
            self.flush_backlog(output)
        self.set_anchor(reading)

    def flush_backlog(self, output: CleanerOutput) -> None:
        if self.backlog_s < self.anchor_s:
            kw = self.backlog_kwh * HOUR_S / (self.anchor_s - self.backlog_s)
            output.spans.append((self.backlog_s, self.anchor_s, kw, COARSE | INTERPOLATED))
        self.backlog_s, self.backlog_kwh = inf, 0.0

    def set_anchor(self, reading: Reading) -> None:
        self.anchor_s, self.anchor_kwh, serial = reading
        self.changed_s = self.anchor_s
        if serial and serial != NO_TIMESTAMP:
            self.serial = serial

    def save_baseline(self, new_kwh: float) -> None:
        self.previous_baseline_s, self.previous_baseline_kwh = self.anchor_s, self.anchor_kwh
        self.baseline_offset_kwh = self.anchor_kwh - new_kwh

    def clear_baseline(self) -> None:
        self.previous_baseline_s = inf
        self.previous_baseline_kwh = self.baseline_offset_kwh = 0.0
