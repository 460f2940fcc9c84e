"""The base class of the cleaners whose values hold until the next reading."""

from math import inf
from typing import Any

from loadlens.metering.cleaner import (
    COARSE,
    MAX_QUARTER_HOUR_SPAN_S,
    MAX_WAIT_S,
    MEASURED,
    ON_CHANGE,
    SHORT_GAP_S,
    CleanerOutput,
    Reading,
    Span,
)
from loadlens.metering.outlier_filter import OutlierFilter
from loadlens.models.readings import DAY_S, HOUR_S, Stream

MIN_PERIODIC_REGULARITY = 6  # fewer gaps can agree by chance on a meter that reports on change


class HoldCleaner(OutlierFilter):
    """Holds `level` from `since_s` until the next reading, an offline message or a timeout."""

    since_s: float = inf
    level: Any = None
    longest_gap_s: float = 0.0  # among the gaps that were attributed to reporting on change

    def convert_to_kw(self, value: Any, stream: Stream) -> Any:
        return value

    def get_idle_hold_s(self, stream: Stream) -> float:
        """Return how long `level` holds because the meter reports on change; 0 if it does not."""
        raise NotImplementedError

    def get_gap_mutable_from_s(self, time_s: float, stream: Stream) -> float:
        """Return the earliest time that a reading at `time_s` can change by ending a gap."""
        if self.level is not None:
            return self.since_s
        return self.pending[0][0] if self.pending else time_s

    def reports_on_change(self, stream: Stream) -> bool:
        if self.level is None or stream.max_gap_s:
            return False
        return self.get_idle_hold_s(stream) > self.get_periodic_limits_s(stream)[1]

    def flush_pending(self, output: CleanerOutput) -> None:
        super().flush_pending(output)
        self.emit_reading((inf, None, None), output)

    def can_append(self, edge_s: float, reading: Reading, stream: Stream) -> bool:
        if edge_s <= self.since_s < reading[0] <= self.since_s + SHORT_GAP_S:
            return not self.suspect_runs or not self.restores_runs(reading, stream)
        if reading[1] is None and self.level is None and not self.pending:
            return True
        return super().can_append(edge_s, reading, stream)

    def is_final_before(self, edge_s: float, time_s: float, stream: Stream) -> bool:
        since_s = self.since_s
        if not self.pending and self.level is not None:
            hold_s, timeout_s = self.get_periodic_limits_s(stream)
            if time_s - since_s <= timeout_s:
                return min(time_s, since_s + hold_s) >= edge_s
        return self.get_gap_mutable_from_s(time_s, stream) >= edge_s

    def get_mutable_from_s(self, time_s: float, stream: Stream) -> float:
        return min(self.get_gap_mutable_from_s(time_s, stream), self.get_suspect_from_s())

    def get_watermark(self, stream: Stream) -> tuple[float, float]:
        if self.level is None and not self.pending:
            return inf, -inf
        hold_s, timeout_s = self.get_periodic_limits_s(stream)
        if self.pending:
            return self.pending[0][0], self.pending[0][0] + min(timeout_s, MAX_WAIT_S)
        hold_s = max(hold_s, 0.0 if stream.max_gap_s else self.get_idle_hold_s(stream))
        return self.since_s + hold_s, self.since_s + max(hold_s, timeout_s)

    def get_hold_flags(self) -> int:
        """Return the quality flags of a held value."""
        return COARSE if self.period_s > MAX_QUARTER_HOUR_SPAN_S else MEASURED

    def get_gap_flags(self, gap_s: float, stream: Stream) -> int:
        """Return the quality flags of a value that is held until a reading `gap_s` later."""
        is_period = (
            gap_s <= SHORT_GAP_S
            or not self.period_s
            or 0.8 * self.period_s < gap_s < 1.2 * self.period_s
            or (self.period_s > 0.9 * SHORT_GAP_S and self.is_regular())
            or (stream.max_gap_s and gap_s % SHORT_GAP_S == 0)  # a file's step has changed
        )
        return self.get_hold_flags() | (MEASURED if is_period else ON_CHANGE)

    def is_regular(self) -> bool:
        """Return whether the meter's recent gaps agree with `period_s`."""
        return self.regularity >= (
            1 if self.period_s > 0.9 * SHORT_GAP_S else MIN_PERIODIC_REGULARITY
        )

    def get_periodic_limits_s(self, stream: Stream) -> tuple[float, float]:
        """Return the hold time at the start of an outage, and the gap that counts as one."""
        if stream.max_gap_s:
            return stream.max_gap_s, stream.max_gap_s
        if self.is_regular():
            return self.period_s, max(1.5 * self.period_s, SHORT_GAP_S)
        if stream.kind == "state":
            return DAY_S, DAY_S
        return HOUR_S, HOUR_S + SHORT_GAP_S

    def build_held_span(self, time_s: float, output: CleanerOutput) -> Span:
        """Return the span of `level`, given that the next reading is at `time_s` or never (inf)."""
        since_s, stream, end_s = self.since_s, output.stream, time_s
        flags = self.get_hold_flags()
        if time_s - since_s > SHORT_GAP_S or stream.max_gap_s:
            flags = self.get_gap_flags(time_s - since_s, stream)
            hold_s, timeout_s = self.get_periodic_limits_s(stream)
            if time_s - since_s > timeout_s:
                idle_hold_s = 0.0 if stream.max_gap_s else self.get_idle_hold_s(stream)
                if time_s == inf:
                    idle_hold_s = min(idle_hold_s, max(output.horizon_s - since_s, DAY_S))
                end_s = min(since_s + max(hold_s, idle_hold_s), time_s)
        return since_s, end_s, self.level, flags
