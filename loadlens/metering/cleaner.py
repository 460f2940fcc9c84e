"""The base class of cleaners, which convert one stream's sorted readings to spans."""

from math import ceil, inf, log2
from typing import Any, NamedTuple, Self

import msgspec

from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Stream

# Time, value (a number, text, or None for "offline") and the meter's serial or NO_TIMESTAMP.
Reading = tuple[float, Any, str | None]
NO_TIMESTAMP = "?"  # marks a reading from the broker's backlog that has no timestamp

# Start, end, level (kW, a gauge's value or a state) and quality flags. Overlaps add up.
Span = tuple[float, float, Any, int]
MEASURED = 0
COARSE = 1  # too long to resolve a quarter hour's peak
INTERPOLATED = 2  # the total is measured, but not its distribution over buckets
INFERRED = 4  # the total itself is an assumption, as across a reset
NO_COVERAGE = 8  # adds only energy to a sum of phases
NO_ENERGY = 16  # adds only coverage and quality flags to a sum of phases
ON_CHANGE = 32  # long because the level did not change, so its resolution is fine
MAX_QUARTER_HOUR_SPAN_S = 1.1 * QUARTER_S
MAX_HOURLY_SPAN_S = 1.1 * HOUR_S  # a longer span is a gap, not a reporting period

IMMEDIATE_LIMIT_KW = 25.0  # accepted from any meter without confirmation
HOUSEHOLD_LIMIT_KW = 60.0  # accepted from any meter unless the next reading contradicts it
UNCONFIRMED_LIMIT_KW = 1000.0  # accepted from a new meter if there is no second reading
PEAK_MARGIN = 4  # multiple of a meter's peak that is accepted without confirmation
CONFIRMATION_MARGIN = 8  # maximum ratio of a pending load to the reading that confirms it
MAX_POWER_KW = 2e6  # just under 2**31 W

MAX_WAIT_S = 6 * HOUR_S
MAX_HOLD_S = 35.0 * DAY_S  # of a value that is reported on change
SHORT_GAP_S = 300.0  # a gap up to this length is never an outage
BURST_GAP_S = 0.4  # a shorter gap results from buffering, not from the reporting period
MAX_REGULARITY = 12


def get_quality_flags(duration_s: Any) -> Any:
    """Return the flags of a total measured over `duration_s`, a number or an array."""
    is_coarse = duration_s > MAX_QUARTER_HOUR_SPAN_S
    return COARSE * is_coarse + INTERPOLATED * (duration_s > MAX_HOURLY_SPAN_S)


class Rejection(NamedTuple):
    """A rejected reading of `channel`, with a `reason` code and a `message` for the user."""

    channel: str
    reason: str
    message: str


class CleanerOutput:
    """Collects the spans and rejections that a cleaner produces for `stream`.

    `suspect_spans` has the time and the span of each rejected reading that later ones may restore.
    `horizon_s` is the time up to which the stream is known to have sent no further reading.
    """

    __slots__ = ("has_restored", "horizon_s", "rejections", "spans", "stream", "suspect_spans")

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.has_restored = False
        self.horizon_s = -inf
        self.spans: list[Span] = []
        self.suspect_spans: list[tuple[float, Span]] = []
        self.rejections: list[tuple[float, Rejection]] = []

    def add_rejection(self, time_s: float, reason: str, message: str) -> None:
        """Record the rejection of the reading at `time_s`."""
        self.rejections.append((time_s, Rejection(self.stream.channel, reason, message)))


class Cleaner(msgspec.Struct, array_like=True, gc=False):
    """Fields are immutable values, so a shallow copy is a snapshot.

    Learned values are quantised, so that a replay after a late reading soon converges to the
    saved state. Fields are serialised by position.
    """

    last_s: float = -inf
    period_s: float = 0.0
    regularity: int = 0
    peak_kw: float = 0.0
    pending: tuple[Reading, ...] = ()  # an unconfirmed reading and its successors

    def add_reading(self, reading: Reading, output: CleanerOutput) -> None:
        """Process `reading`, which is later than all previous ones, and append to `output`."""
        raise NotImplementedError

    def flush_pending(self, output: CleanerOutput) -> None:
        """Resolve all pending state into `output`, assuming that the stream has ended."""
        raise NotImplementedError

    def is_final_before(self, edge_s: float, time_s: float, stream: Stream) -> bool:
        """Return whether one more reading at `time_s` cannot change any span before `edge_s`."""
        return self.get_mutable_from_s(time_s, stream) >= edge_s

    def can_append(self, edge_s: float, reading: Reading, stream: Stream) -> bool:
        """Return whether `reading` can be added without amending any span before `edge_s`."""
        return self.is_final_before(edge_s, reading[0], stream)

    def reports_on_change(self, stream: Stream) -> bool:
        """Return whether the last value stays valid without readings, so silence is no fault."""
        return False

    def get_max_silence_s(self, stream: Stream) -> float:
        """Return the longest gap after which an offline message can still end the held value."""
        return MAX_HOLD_S if self.reports_on_change(stream) else DAY_S

    def get_mutable_from_s(self, time_s: float, stream: Stream) -> float:
        """Return the earliest time whose spans readings at `time_s` or later can change."""
        raise NotImplementedError

    def get_watermark(self, stream: Stream) -> tuple[float, float]:
        """Return the end of the known spans, and the time at which the next reading times out."""
        raise NotImplementedError

    def copy_state(self) -> Self:
        """Return an independent snapshot of the cleaner."""
        return msgspec.structs.replace(self)

    def get_limit_kw(self, stream: Stream, floor_kw: float) -> float:
        """Return `stream.max_kw`, or else the learned limit, which is at least `floor_kw`."""
        return stream.max_kw or max(floor_kw, PEAK_MARGIN * self.peak_kw)

    def update_peak(self, kw: float) -> None:
        """Raise `peak_kw` to the next power of two at or above `kw`."""
        if kw > self.peak_kw:
            self.peak_kw = 2.0 ** ceil(log2(kw))

    def update_period(self, time_s: float) -> None:
        """Update the period estimate with a reading at `time_s`."""
        self.period_s, self.regularity = estimate_period(
            self.period_s, self.regularity, time_s - self.last_s
        )
        self.last_s = time_s


def estimate_period(period_s: float, regularity: int, gap_s: float) -> tuple[float, int]:
    """Return the reporting period and its regularity score after one more gap of `gap_s`."""
    if 0.8 * period_s < gap_s < 1.2 * period_s:
        return period_s, min(regularity + 1, MAX_REGULARITY)
    if not BURST_GAP_S < gap_s < inf:
        return period_s, regularity
    if regularity >= 2:
        return period_s, regularity - 2
    return float(round(gap_s)) or gap_s, 0
