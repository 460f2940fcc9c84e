"""Reconciliation of a meter's energy readings with its power readings.

The register gives the total while it agrees with the power, and the power gives the shape. Where
the register is missing, frozen or far too slow, the power gives the total too.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from math import inf
from operator import itemgetter
from typing import NamedTuple

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.cleaner import COARSE, INFERRED, MAX_WAIT_S, Span
from loadlens.metering.net_register import MAX_UNSAMPLED_EXPORT_KW
from loadlens.models.channels import MAINS
from loadlens.models.readings import HOUR_S, QUARTER_S, Stream

MAX_STEP_S = MAX_WAIT_S  # a register that is constant for longer no longer scales the power
MIN_PROFILED_S = 120.0  # a shorter step is fine enough without a profile
MIN_POWER_COVERAGE = 0.9
MIN_POWER_COUNT = 10  # a bucket needs more power readings than this to overrule a moving register
MIN_POWER_SHARE = 0.25  # of a step's energy, so that one phase of three still gives the profile
MIN_AGREEMENT = 0.8  # register ÷ power over a step in which the register was constant
MIN_MOVING_AGREEMENT = 1 / 3  # the same for a moving register, which sparse power rarely overrules
MAX_DISAGREEMENT = 300  # beyond this, a wrong unit of the power is as likely
NEGLIGIBLE_KWH = 0.02
FROZEN_KWH = 1.2  # more than the resolution of a whole-kWh register
FROZEN_S = 2.2 * HOUR_S  # more than an hourly register that repeats one value
MAX_REFRESH_LAG_S = 1200.0  # of a register that is read on the hour and published later

MISMATCH_REASON = "register_mismatch"
MISMATCH_MESSAGE = (
    "the energy register counts much less than the power shows, so the power is used instead; "
    "restart the meter, or check the register's value, unit and scale"
)


class Step(NamedTuple):
    """The register's spans from one change of its value to the next."""

    start_s: float
    end_s: float
    spans: list[Span]
    is_overlapping: bool = False  # it adds energy to earlier steps, after a temporary baseline

    @property
    def is_open(self) -> bool:
        """Whether the change that ends the step has not been seen."""
        return not self.spans[-1][2]


def group_steps(spans: Sequence[Span], stream: Stream) -> list[Step]:
    """Join each run of a register's zero spans with the change that follows it."""
    steps: list[Step] = []
    for span in spans:
        start_s, end_s, own_spans = span[0], span[1], [span]
        if stream.kind == "register" and steps and steps[-1].is_open and start_s <= steps[-1].end_s:
            constant = steps.pop()
            start_s, own_spans = min(start_s, constant.start_s), constant.spans
            own_spans.append(span)
        steps.append(Step(start_s, end_s, own_spans, bool(steps) and start_s < steps[-1].end_s))
    return steps


class Reconciler:
    """Combines one phase's energy spans with `power`, the ascending spans of its power stream.

    `mismatches` collects the time ranges in which the register is evidently wrong.
    """

    def __init__(self, stream: Stream, power: Sequence[Span], timing: BucketTiming) -> None:
        self._stream, self._power, self._timing = stream, power, timing
        self.mismatches: list[tuple[float, float]] = []

    def reconcile_steps(
        self, steps: Sequence[Step], from_s: float, until_s: float, last_power_s: float
    ) -> list[Span]:
        """Return the spans between two bucket edges: those of `steps`, and else of the power.

        `last_power_s` is the time of the last power reading, which is not extrapolated.
        """
        spans: list[Span] = []
        covered_until_s = from_s
        for step in sorted(steps, key=itemgetter(0)):
            if step.start_s > covered_until_s:
                spans += self._slice_power(covered_until_s, min(step.start_s, last_power_s))
            if step.is_overlapping:
                spans += step.spans
            elif self._stream.signed or step.spans[-1][2] < 0:
                spans += self._reconcile_signed_step(step)
            else:
                spans += self._reconcile_step(step)
            covered_until_s = max(covered_until_s, step.end_s)
        spans += self._slice_power(covered_until_s, min(until_s, last_power_s))
        return spans if self._stream.signed else self._replace_slow_buckets(spans, from_s, until_s)

    def _reconcile_signed_step(self, step: Step) -> Sequence[Span]:
        """Use the power only where a net register is frozen, or rolls back during import."""
        start_s, end_s, kw, _ = step.spans[-1]
        if step.is_open or start_s - step.start_s > MAX_STEP_S:
            return self._reconcile_step(step)
        if kw < -MAX_UNSAMPLED_EXPORT_KW and self._stream.signed and end_s - start_s <= QUARTER_S:
            power = self._slice_power(start_s, end_s + 1)
            if power and all(level > 0 for _, _, level, _ in power):
                return step.spans[:-1] + self._slice_power(start_s, end_s)
        return step.spans

    def _reconcile_step(self, step: Step) -> Sequence[Span]:
        start_s, end_s, spans, _ = step
        if step.is_open and self._stream.kind == "register":
            return self._replace_constant_run(step)
        if end_s - start_s <= MIN_PROFILED_S:
            return spans
        if len(spans) > 1 and spans[-2][1] - start_s > MAX_STEP_S:
            return self._reconcile_long_step(step)
        power = self._slice_power(start_s, end_s)
        register_kwh, power_kwh = _sum_kwh(spans), _sum_kwh(power)
        covered_s = sum(b - a for a, b, _, _ in power)
        if len(power) < 2 or covered_s < MIN_POWER_COVERAGE * (end_s - start_s):
            return spans
        mean_kw = register_kwh * HOUR_S / (end_s - start_s)
        covered_kwh = mean_kw * covered_s / HOUR_S
        if power_kwh <= max(MIN_POWER_SHARE * covered_kwh, 1e-12):
            return spans
        scale = covered_kwh / power_kwh
        if len(spans) > 1:
            scale = min(scale, self._get_hourly_scale(step), key=lambda value: abs(value - 1))
            if scale * power_kwh < MIN_AGREEMENT * _sum_robust_kwh(power) - NEGLIGIBLE_KWH:
                self.mismatches.append((start_s, end_s))
                return power
        return list(_scale_power(power, step, scale, mean_kw))

    def _get_hourly_scale(self, step: Step) -> float:
        """Return register ÷ power if the values are those of the preceding full hours."""
        start_lag_s, end_lag_s = ((edge_s - self._timing.offset_s) % HOUR_S for edge_s in step[:2])
        if max(start_lag_s, end_lag_s) > MAX_REFRESH_LAG_S or step.end_s - step.start_s < 3000:
            return inf
        power_kwh = _sum_kwh(self._slice_power(step.start_s - start_lag_s, step.end_s - end_lag_s))
        return _sum_kwh(step.spans) / power_kwh if power_kwh else inf

    def _reconcile_long_step(self, step: Step) -> list[Span]:
        """Keep the final change only if the power has not already accounted for it."""
        *constant, change = step.spans
        changed_s = constant[-1][1]
        spans = self._replace_constant_run(Step(step.start_s, changed_s, constant))
        recent = self._slice_power(changed_s - MAX_STEP_S, changed_s)
        if self._is_live(recent) and _sum_robust_kwh(recent) > 2 * NEGLIGIBLE_KWH:
            return spans + self._slice_power(changed_s, step.end_s)
        return [*spans, change]

    def _replace_constant_run(self, step: Step) -> list[Span]:
        """Use the power in each bucket in which it shows a load while the register is constant."""
        spans, timing, (start_s, end_s) = [], self._timing, step[:2]
        while start_s < end_s:
            stop_s = min(timing.floor_to_bucket(start_s) + timing.bucket_s, end_s)
            power = self._slice_power(start_s, stop_s)
            since_s = max(step.start_s, stop_s - MAX_STEP_S)
            has_flow = _sum_kwh(power) > 0 or (self._stream.signed and power)
            if has_flow and self._is_live(recent := self._slice_power(since_s, stop_s)):
                spans += power
                if stop_s - step.start_s > FROZEN_S and _sum_kwh(recent) > FROZEN_KWH:
                    self.mismatches.append((start_s, stop_s))
            else:
                spans += _slice_spans(step.spans, start_s, stop_s)
            start_s = stop_s
        return spans

    def _replace_slow_buckets(self, spans: list[Span], from_s: float, until_s: float) -> list[Span]:
        """Use the power in each bucket in which the register counts a fraction of it."""
        timing, ordered = self._timing, sorted(spans, key=itemgetter(1))
        power = self._slice_power(from_s, until_s)
        starts_s = sorted({timing.floor_to_bucket(span[0]) for span in power[::MIN_POWER_COUNT]})
        slow_starts_s = [start_s for start_s in starts_s if self._is_slow(ordered, start_s)]
        if not slow_starts_s:
            return spans
        result: list[Span] = []
        for span in spans:
            time_s, end_s, kw, flags = span
            first = bisect_right(slow_starts_s, time_s - timing.bucket_s)
            for start_s in slow_starts_s[first : bisect_left(slow_starts_s, end_s)]:
                result.append((time_s, start_s, kw, flags))
                time_s = start_s + timing.bucket_s
            result.append((time_s, end_s, kw, flags))
        for start_s in slow_starts_s:
            self.mismatches.append((start_s, start_s + timing.bucket_s))
            result += self._slice_power(start_s, start_s + timing.bucket_s)
        return [span for span in result if span[0] < span[1]]

    def _is_slow(self, spans: Sequence[Span], start_s: float) -> bool:
        bucket_s = self._timing.bucket_s
        power = self._slice_power(start_s, start_s + bucket_s)
        power_kwh = _sum_robust_kwh(power) if len(power) > MIN_POWER_COUNT else 0.0
        if power_kwh < 5 * NEGLIGIBLE_KWH * bucket_s / HOUR_S or not self._is_live(power):
            return False
        spans = _slice_spans(spans, start_s, start_s + bucket_s)
        # An interpolated total says nothing about one bucket.
        measured_s = sum(b - a for a, b, _, flags in spans if not flags & COARSE)
        is_covered = measured_s > MIN_POWER_COVERAGE * bucket_s
        return (
            is_covered and 1 / MAX_DISAGREEMENT < _sum_kwh(spans) / power_kwh < MIN_MOVING_AGREEMENT
        )

    def _is_live(self, power: Sequence[Span]) -> bool:
        """Return whether `power` is more credible than a constant register.

        One unchanging value may be the cached power of a device that is off. A home is never off.
        """
        if self._stream.channel == MAINS:
            return True
        is_varying = len({kw for _, _, kw, _ in power if kw}) > 1
        return is_varying and _sum_robust_kwh(power) > NEGLIGIBLE_KWH

    def _slice_power(self, from_s: float, until_s: float) -> list[Span]:
        return _slice_spans(self._power, from_s, until_s)


def _slice_spans(spans: Sequence[Span], from_s: float, until_s: float) -> list[Span]:
    """Return the parts of the ascending `spans` that lie between two times."""
    if from_s >= until_s:
        return []
    first = bisect_right(spans, from_s, key=itemgetter(1))
    part = list(spans[first : bisect_left(spans, until_s, first, key=itemgetter(0))])
    if part:
        part[0] = (max(part[0][0], from_s), *part[0][1:])
        start_s, end_s, kw, flags = part[-1]
        part[-1] = (start_s, min(end_s, until_s), kw, flags)
    return part


def _sum_kwh(spans: Sequence[Span]) -> float:
    return sum([(b - a) * kw for a, b, kw, _ in spans if kw > 0], 0.0) / HOUR_S


def _sum_robust_kwh(power: Sequence[Span]) -> float:
    """Omit the largest span, since one sample may have caught a load that lasted only a moment."""
    largest_kws = max([(b - a) * kw for a, b, kw, _ in power if kw > 0], default=0.0)
    return _sum_kwh(power) - float(largest_kws) / HOUR_S


def _scale_power(power: Sequence[Span], step: Step, scale: float, mean_kw: float) -> Iterator[Span]:
    """Yield the scaled `power` of `step`, and the step's mean wherever the power is unknown."""
    time_s, step_flags = step.start_s, step.spans[-1][3] & INFERRED
    for start_s, end_s, kw, flags in power:
        if start_s > time_s:
            yield time_s, start_s, mean_kw, step_flags
        yield start_s, end_s, max(kw, 0.0) * scale, flags | step_flags
        time_s = end_s
    if time_s < step.end_s:
        yield time_s, step.end_s, mean_kw, step_flags
