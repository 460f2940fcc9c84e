"""Per-variable detector state: runs of violations, repeated values and recovery."""

from collections.abc import Iterable
from math import inf, nan
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from loadlens.arrays import Floats, find_equal_runs
from loadlens.models.buildings import TEXT
from loadlens.models.habits.history import SLOTS_PER_DAY
from loadlens.models.habits.range_baseline import BASELINE_DAYS
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S

type Span = tuple[int, int]  # the Unix times [from, until)

NEVER_S = -(2**40)  # earlier than any record

# A violation adds 1 to the anomaly score, and a value within the limits subtracts 1.
METER_EXCESS_THRESHOLD, DEFAULT_THRESHOLD = 7, 12
MAX_THRESHOLD = 19  # 3.5 hours of large violations
# A violation adds more if it is large, or if the same time of day was violated the day before.
LARGE_DEVIATION, DEVIATION_WEIGHT, RECURRENCE_WEIGHT = 0.2, 0.4, 0.6
# Transients (runs that ended without an alert) raise the threshold around their time of day.
TRANSIENT_RETENTION_S, TRANSIENT_RADIUS_S = 28 * DAY_S, 3 * HOUR_S
IGNORED_TRANSIENT_COUNT, TRANSIENT_FACTOR, MIN_TRANSIENT_SCORE = 1, 2.5, 2
MAX_REGULAR_TRANSIENT_COUNT = 4

MIN_LASTING_S = 3 * DAY_S
RECOVERY_RECORD_COUNT = 6
MIN_RECURRENCE_GAP_S = 6 * HOUR_S  # an anomaly that returns after a longer gap is taken as daily

MIN_REPEAT_LIMIT, REPEAT_LIMIT_FACTOR = 15, 2.0
MIN_DISTINCT_VALUES = 10
SATURATION_VALUES = (0, 100)


class ClosedAnomaly(NamedTuple):
    """The Unix times and the side of an anomaly, which is 0 for a stuck value."""

    from_s: int
    until_s: int
    side: int


class VariableState(Struct):
    """One variable's persistent detector state.

    The encoded field names are stored keys: a changed key would load as the field's default.
    """

    unit: str
    evaluated_s: int = field(default=NEVER_S, name="judged_s")  # start of the last evaluated record
    baseline_from_s: int = field(default=NEVER_S, name="normal_from_s")  # last accepted change

    # The current run of equal values. The limit is raised from the history once it is exceeded.
    value: float = nan
    repeat_count: int = field(default=0, name="still_records")
    repeat_start_s: int = field(default=NEVER_S, name="still_from_s")
    repeat_limit: float = field(default=MIN_REPEAT_LIMIT, name="still_allowed")

    drift: float = 0.0  # moving average of the position between the limits, from -1 to 1
    # Peak scores by start time, and the sides of the last 24 hours' violations by time.
    transient_scores: dict[int, float] = field(default_factory=dict, name="brief_runs")
    violation_sides: dict[int, int] = field(default_factory=dict, name="misses")

    # The current run of violations.
    score: float = field(default=0.0, name="evidence")
    peak_score: float = field(default=0.0, name="peak_evidence")
    side: int = 0  # 1 above the upper limit, -1 below the lower limit
    run_start_s: int = field(default=NEVER_S, name="first_s")
    run_end_s: int = field(default=NEVER_S, name="last_s")
    observed_value: float = field(default=0.0, name="seen")  # exponential moving average
    excess: float = 0.0  # sum of the differences from the typical value, in `unit`

    subject: str | None = None  # of the open alert that includes this variable
    anomaly_side: int = 0  # `side` when it entered the alert
    is_stuck: bool = field(default=False, name="stuck")
    is_recurring: bool = field(default=False, name="recurring")
    has_weekend_violation: bool = field(default=False, name="missed_on_weekend")
    # Values within the limits since the last violation: those that rule out the anomaly, and all.
    conclusive_count: int = field(default=0, name="telling_records")
    in_range_count: int = field(default=0, name="clean_records")
    last_anomaly_s: tuple[int, int] = field(default=(NEVER_S, NEVER_S), name="last_fault_s")
    closed_anomalies: list[ClosedAnomaly] = []  # the recent ones that have not been accepted
    accepted_recurrences: list[ClosedAnomaly] = []  # one example of each accepted schedule

    def record_violation(
        self, side: int, relative_deviation: float, excess: float, is_weekend: bool
    ) -> None:
        """Add the current value, which violates the upper (`side` 1) or lower (-1) limit.

        `relative_deviation` is its distance from the limit, divided by the variable's spread.
        `excess` is its difference from the typical value.
        """
        if self.subject is None and (not self.score or side != self.side):
            self._start_run()
        is_same_side = side == self.side
        self.observed_value = (
            0.75 * self.observed_value + 0.25 * self.value if is_same_side else self.value
        )
        self.side, self.run_end_s = side, self.evaluated_s
        self.excess += excess
        self.has_weekend_violation |= is_weekend
        self.conclusive_count = self.in_range_count = 0
        day_before_s = self.evaluated_s - DAY_S
        self.score += 1 + DEVIATION_WEIGHT * min(relative_deviation / LARGE_DEVIATION, 1)
        self.score += RECURRENCE_WEIGHT * (self.violation_sides.get(day_before_s) == side)
        self.peak_score = max(self.peak_score, self.score)
        self.violation_sides = _drop_expired(self.violation_sides, day_before_s)
        self.violation_sides[self.evaluated_s] = side

    def is_anomalous(self, is_meter: bool) -> bool:
        """Return whether the score has reached the alert threshold."""
        threshold = METER_EXCESS_THRESHOLD if is_meter and self.side > 0 else DEFAULT_THRESHOLD
        nearby_scores = self._get_nearby_scores(self.run_start_s)
        normal_score = max(sorted(nearby_scores, reverse=True)[IGNORED_TRANSIENT_COUNT:], default=0)
        return self.score >= min(max(threshold, TRANSIENT_FACTOR * normal_score), MAX_THRESHOLD)

    def update_recovery(self, low: float, high: float, is_weekend: bool) -> bool:
        """Count a value within [`low`, `high`], and return whether the variable has recovered.

        The value is conclusive only if the anomalous value would violate these limits: a load left
        on overnight is within the daytime limits whether or not it has been switched off.
        """
        self.in_range_count += self.has_weekend_violation or not is_weekend
        observed = self.observed_value
        would_violate = observed > high if self.side > 0 else observed < low
        if self.unit == TEXT:
            would_violate = not low <= observed <= high
        self.conclusive_count += would_violate and not self.is_recurring
        return (
            self.conclusive_count >= RECOVERY_RECORD_COUNT or self.in_range_count >= SLOTS_PER_DAY
        )

    def restart_run(self, since_s: int, side: int) -> None:
        """Replace the current run by a deviation from the expected load since `since_s`."""
        if self.subject is None:
            self.score = self.peak_score = self.excess = 0.0
        self.run_start_s, self.run_end_s, self.side = since_s, self.evaluated_s, side

    def begin_anomaly(self, is_stuck: bool) -> None:
        """Mark the current run as an anomaly."""
        self.is_stuck, self.anomaly_side = is_stuck, 0 if is_stuck else self.side
        self.is_recurring = MIN_RECURRENCE_GAP_S < self.run_start_s - self.last_anomaly_s[1] < DAY_S

    def end_anomaly(self, until_s: int, is_significant: bool) -> None:
        """End the current run at `until_s`. If it `is_significant`, the ranges will omit it."""
        cutoff_s = until_s - BASELINE_DAYS * DAY_S
        self.closed_anomalies = [a for a in self.closed_anomalies if a.until_s > cutoff_s]
        # Where the load is irregular, its ranges would narrow with every extreme that they omit.
        transient_count = len(self._get_nearby_scores((self.run_start_s + until_s) // 2))
        is_lasting = until_s - self.run_start_s >= MIN_LASTING_S
        is_regular = transient_count <= MAX_REGULAR_TRANSIENT_COUNT
        if self.is_stuck or (is_significant and (is_lasting or is_regular)):
            self.closed_anomalies.append(
                ClosedAnomaly(self.run_start_s, until_s, self.anomaly_side)
            )
        self.is_stuck, self.score, self.violation_sides = False, 0.0, {}
        self.last_anomaly_s = (self.run_start_s, until_s - QUARTER_S)

    def accept_last_anomaly(self) -> None:
        """Restart the baseline at the start of the last anomaly."""
        self.baseline_from_s, self.last_anomaly_s = self.last_anomaly_s[0], (NEVER_S, NEVER_S)
        self.drift, self.closed_anomalies = 0.0, []

    def _get_nearby_scores(self, time_s: int) -> list[float]:
        """Return the scores of the transients around the time of day of `time_s`."""
        return [
            score
            for start_s, score in self.transient_scores.items()
            if (start_s - time_s + TRANSIENT_RADIUS_S) % DAY_S <= 2 * TRANSIENT_RADIUS_S
        ]

    def _start_run(self) -> None:
        if MIN_TRANSIENT_SCORE <= self.peak_score < MAX_THRESHOLD:
            self.transient_scores[self.run_start_s] = self.peak_score
        cutoff_s = self.evaluated_s - TRANSIENT_RETENTION_S
        self.transient_scores = _drop_expired(self.transient_scores, cutoff_s)
        self.score = self.peak_score = self.excess = 0.0
        self.run_start_s, self.side, self.has_weekend_violation = self.evaluated_s, 0, False


def _drop_expired[Value](value_by_time: dict[int, Value], cutoff_s: int) -> dict[int, Value]:
    return {time_s: value for time_s, value in value_by_time.items() if time_s > cutoff_s}


def merge_spans(spans_s: Iterable[Span]) -> list[Span]:
    """Return the union of `spans_s` as ascending, disjoint spans."""
    merged_s: list[Span] = []
    for from_s, until_s in sorted(spans_s):
        if merged_s and from_s <= merged_s[-1][1]:
            merged_s[-1] = merged_s[-1][0], max(merged_s[-1][1], until_s)
        else:
            merged_s.append((from_s, until_s))
    return merged_s


def compute_normal_repeat_count(history: Floats, value: float) -> float:
    """Return for how many consecutive records `value` may repeat, given a variable's `history`.

    The result is infinite for SATURATION_VALUES and for a variable with few distinct values.
    """
    if value in SATURATION_VALUES:
        return inf
    starts, lengths = find_equal_runs(history)
    values = history[starts]
    lengths, values = lengths[~np.isnan(values)], values[~np.isnan(values)]
    if len(np.unique(values)) < MIN_DISTINCT_VALUES:
        return inf
    longest_at_value = lengths[values == value].max(initial=0)
    # The two values with the longest runs, typically off and full load, do not represent the rest.
    for _ in range(2):
        is_other = values != values[lengths.argmax()]
        lengths, values = lengths[is_other], values[is_other]
    return float(max(longest_at_value, lengths.max()))
