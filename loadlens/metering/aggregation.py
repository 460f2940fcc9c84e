"""Aggregation of cleaned spans into buckets.

`accumulate_spans` and `summarize_cell` use only what numba can compile. Live readings run them
in the interpreter on a few spans, and `batch.py` runs the same code compiled on a whole series.
"""

from collections import defaultdict
from collections.abc import Iterable
from math import nan
from typing import Any, NamedTuple

from loadlens.metering.cleaner import COARSE, INFERRED, INTERPOLATED, NO_COVERAGE, NO_ENERGY, Span
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Bucket

DECIMALS = 9  # removes the rounding error of subtracting large registers
NEGLIGIBLE_FRACTION = 0.01  # a flagged span that covers less of a bucket does not flag the bucket

# A cell holds a bucket's kW·s for each quarter hour, followed by these three durations.
COVERED_S, ESTIMATED_S, COARSE_S = 4, 5, 6
CELL_SIZE = 7


class BucketTiming(NamedTuple):
    """Buckets start at `offset_s + k * bucket_s`; both are multiples of a quarter hour.

    A bucket closes `grace_s` after its end, and late readings amend it for `amend_s`.
    """

    bucket_s: int
    offset_s: int = 0
    grace_s: float = 300
    amend_s: float = 35 * DAY_S

    def floor_to_bucket(self, time_s: float) -> int:
        """Return the start of the bucket that contains `time_s`."""
        return int((time_s - self.offset_s) // self.bucket_s) * self.bucket_s + self.offset_s


class Aggregation(NamedTuple):
    """How spans become the buckets of one channel."""

    channel: str
    direction: int  # 1 keeps positive values, -1 negative ones (as positive), 0 both with sign
    phase_count: int = 1  # coverage is the mean over this many phases
    is_mean: bool = False  # a gauge's time-weighted mean instead of kWh


def accumulate_spans(
    spans: Any,
    cells: Any,
    direction: int,
    from_s: float,
    until_s: float,
    origin_s: int,
    bucket_s: int,
) -> None:
    """Add the part of each span within [`from_s`, `until_s`) to `cells[bucket index]`.

    `spans` is a list of `Span` or an array of shape (n, 4). Bucket 0 starts at `origin_s`.
    """
    quarters_per_bucket = bucket_s // QUARTER_S
    for start_s, end_s, level, span_flags in spans:
        flags = int(span_flags)
        kw = direction * level if direction else level
        if (direction and kw < 0) or flags & NO_ENERGY:
            kw = 0.0
        time_s = start_s if start_s > from_s else from_s
        stop_s = end_s if end_s < until_s else until_s
        while time_s < stop_s:
            quarter = int((time_s - origin_s) // QUARTER_S)
            next_s = origin_s + (quarter + 1) * QUARTER_S
            duration_s = (next_s if next_s < stop_s else stop_s) - time_s
            index = quarter // quarters_per_bucket
            cell = cells[index]
            cell[quarter % quarters_per_bucket] += kw * duration_s
            if not flags & NO_COVERAGE:
                cell[COVERED_S] += duration_s
            if flags:
                edge_s = origin_s + index * bucket_s
                if flags & INFERRED:
                    cell[ESTIMATED_S] += bucket_s
                elif flags & INTERPOLATED and (start_s < edge_s or end_s > edge_s + bucket_s):
                    cell[ESTIMATED_S] += duration_s
                if flags & COARSE and level:
                    cell[COARSE_S] += duration_s
            time_s = next_s


def summarize_cell(
    cell: Any, bucket_s: int, phase_count: int, is_mean: bool
) -> tuple[float, float, bool, float]:
    """Return a covered cell's value, coverage, estimated flag and peak kW (NaN if unknown)."""
    total = cell[0] + cell[1] + cell[2] + cell[3]
    coverage = compute_coverage(cell[COVERED_S] / phase_count, bucket_s)
    if is_mean:
        return round(total / cell[COVERED_S], DECIMALS) + 0.0, coverage, False, nan
    negligible_s = NEGLIGIBLE_FRACTION * bucket_s
    peak_kw = nan
    if cell[COARSE_S] <= negligible_s:
        peak_kw = round(max(cell[0], cell[1], cell[2], cell[3]) / QUARTER_S, DECIMALS)
    kwh = round(total / HOUR_S, DECIMALS) + 0.0  # adding 0.0 turns -0.0 into 0.0
    return kwh, coverage, cell[ESTIMATED_S] > negligible_s, peak_kw


def compute_coverage(covered_s: float, bucket_s: int) -> float:
    """Return the covered fraction of a bucket, never rounded to 0, which would delete it."""
    return 1.0 if covered_s >= bucket_s else max(round(covered_s / bucket_s, 4), 1e-4)


def aggregate_numbers(
    aggregation: Aggregation,
    spans: Iterable[Span],
    from_s: float,
    until_s: float,
    timing: BucketTiming,
) -> list[Bucket]:
    """Return the buckets in [`from_s`, `until_s`) that `spans` cover, in no particular order."""
    channel, direction, phase_count, is_mean = aggregation
    bucket_s, origin_s = timing.bucket_s, timing.offset_s
    cells: dict[int, list[float]] = defaultdict(([0.0] * CELL_SIZE).copy)
    accumulate_spans(spans, cells, direction, from_s, until_s, origin_s, bucket_s)
    buckets = []
    for index, cell in cells.items():
        if cell[COVERED_S]:
            value, coverage, estimated, peak = summarize_cell(cell, bucket_s, phase_count, is_mean)
            start_s, peak_kw = origin_s + index * bucket_s, peak if peak == peak else None
            buckets.append(Bucket(channel, start_s, value, coverage, estimated, peak_kw))
    return buckets


def aggregate_states(
    channel: str, spans: Iterable[Span], from_s: float, until_s: float, timing: BucketTiming
) -> list[Bucket]:
    """Return the state that held longest in each bucket of [`from_s`, `until_s`)."""
    bucket_s = timing.bucket_s
    durations_by_bucket: dict[int, dict[str, float]] = defaultdict(dict)
    for start_s, end_s, state, _ in spans:
        time_s, stop_s = max(start_s, from_s), min(end_s, until_s)
        while time_s < stop_s:
            edge_s = timing.floor_to_bucket(time_s)
            next_s = min(edge_s + bucket_s, stop_s)
            durations_s = durations_by_bucket[edge_s]
            durations_s[state] = durations_s.get(state, 0.0) + next_s - time_s
            time_s = next_s
    return [
        Bucket(
            channel,
            edge_s,
            max(durations_s, key=durations_s.__getitem__),
            compute_coverage(sum(durations_s.values()), bucket_s),
        )
        for edge_s, durations_s in durations_by_bucket.items()
    ]
