"""The cleaners of gauges and states, and of interval energy."""

from math import inf
from typing import Any

from loadlens.metering.cleaner import (
    INFERRED,
    MAX_HOLD_S,
    MAX_WAIT_S,
    MEASURED,
    NO_TIMESTAMP,
    SHORT_GAP_S,
    CleanerOutput,
    Reading,
    get_quality_flags,
)
from loadlens.metering.hold_cleaner import HoldCleaner
from loadlens.metering.idle_gaps import (
    RECENT_LEVEL_COUNT,
    compute_level_hold_s,
    has_periodic_gaps,
)
from loadlens.metering.outlier_filter import OutlierFilter
from loadlens.models.readings import HOUR_S, QUARTER_S, Stream


class LevelCleaner(HoldCleaner, tag=2):
    """Holds a gauge's or a state's values, without outlier rejection."""

    recent_levels: tuple[Any, ...] = ()

    def add_reading(self, reading: Reading, output: CleanerOutput) -> None:
        self.emit_reading(reading, output)
        if reading[1] is not None:
            self.recent_levels = (*self.recent_levels[1 - RECENT_LEVEL_COUNT :], reading[1])
            self.update_period(reading[0])

    def emit_reading(
        self, reading: Reading, output: CleanerOutput, is_suspect: bool = False
    ) -> None:
        time_s, level, _ = reading
        if self.level is not None:
            output.spans.append(self.build_held_span(time_s, output))
            gap_s = time_s - self.since_s
            if max(self.longest_gap_s, SHORT_GAP_S) < gap_s < inf and not has_periodic_gaps(
                self.regularity, len(self.recent_levels)
            ):
                self.longest_gap_s = min(gap_s, MAX_HOLD_S)
        self.since_s, self.level = time_s, level

    def get_idle_hold_s(self, stream: Stream) -> float:
        if not self.recent_levels:
            return 0.0  # the state was saved before the levels were recorded
        return compute_level_hold_s(self.recent_levels, self, self.longest_gap_s, stream)


def get_period_s(stream: Stream) -> float:
    """Return the length of one interval of `stream`, in seconds."""
    return stream.period_s or QUARTER_S


class IntervalCleaner(OutlierFilter, tag=3):
    """A reading's time is the end of its period."""

    def convert_to_kw(self, value: Any, stream: Stream) -> Any:
        return value * HOUR_S / get_period_s(stream)

    def get_limit_factor(self) -> float:
        """Intervals are computed by the meter, so they rarely contain outliers."""
        return 10.0

    def emit_reading(
        self, reading: Reading, output: CleanerOutput, is_suspect: bool = False
    ) -> None:
        end_s, kwh, label = reading
        length_s = get_period_s(output.stream)
        quality = get_quality_flags(length_s) | (INFERRED if label == NO_TIMESTAMP else MEASURED)
        span = (end_s - length_s, end_s, kwh * HOUR_S / length_s, quality)
        if is_suspect:
            output.suspect_spans.append((end_s, span))
        else:
            output.spans.append(span)

    def is_final_before(self, edge_s: float, time_s: float, stream: Stream) -> bool:
        return (self.pending[0][0] if self.pending else time_s) - get_period_s(stream) >= edge_s

    def get_mutable_from_s(self, time_s: float, stream: Stream) -> float:
        end_s = min(self.pending[0][0] if self.pending else time_s, self.get_suspect_from_s())
        return end_s - get_period_s(stream)

    def get_watermark(self, stream: Stream) -> tuple[float, float]:
        length_s = get_period_s(stream)
        last_s = self.pending[0][0] if self.pending else self.last_s
        return last_s - length_s * len(self.pending), last_s + min(1.5 * length_s, MAX_WAIT_S)
