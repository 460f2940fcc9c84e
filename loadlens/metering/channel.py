"""Closing and amending the buckets of one live channel."""

from collections.abc import Sequence
from math import inf

import numpy as np

from loadlens.metering.aggregation import BucketTiming, aggregate_numbers, aggregate_states
from loadlens.metering.cleaner import INTERPOLATED, Span
from loadlens.metering.layout import ChannelLayout, Phase
from loadlens.metering.live_minutes import attach_minutes
from loadlens.metering.minute_arrays import PhaseSpans
from loadlens.metering.open_buckets import finish_open_bucket
from loadlens.metering.reconciliation import (
    MAX_REFRESH_LAG_S,
    MAX_STEP_S,
    MISMATCH_MESSAGE,
    MISMATCH_REASON,
    Reconciler,
    Step,
    group_steps,
)
from loadlens.metering.register import RegisterCleaner
from loadlens.metering.stream_buffer import StreamBuffer
from loadlens.models.channels import LOCAL_FLOWS
from loadlens.models.readings import HOUR_S, Bucket

STEP_MARGIN_S = MAX_STEP_S + HOUR_S  # how far away a reading can affect a reconciled bucket
MAX_LOOKBACK_S = 2 * STEP_MARGIN_S


class Channel:
    """Emits the buckets that the journals give, up to `closed_s`, and again when they change.

    `handover_times_s` are the last readings of the channel's streams that have left the config.
    """

    __slots__ = ("_handover_times_s", "_site_buffers", "_timing", "buffers", "closed_s", "layout")

    def __init__(
        self,
        layout: ChannelLayout,
        buffers: Sequence[StreamBuffer],
        timing: BucketTiming,
        closed_s: int,
        handover_times_s: tuple[float, ...] = (),
    ) -> None:
        self.layout, self._site_buffers, self._timing = layout, buffers, timing
        self.buffers = [buffers[i] for phase in layout.phases for i in phase[:2] if i is not None]
        self.closed_s, self._handover_times_s = closed_s, handover_times_s
        self._update_watermarks()

    def amend_buckets(self, closed_s: int) -> list[Bucket]:
        """Insert late readings, reopen from `closed_s`, and return the buckets that changed."""
        revisions = [
            (buffer, revision) for buffer in self.buffers if (revision := buffer.compute_revision())
        ]
        timing, margin_s = self._timing, STEP_MARGIN_S * self._has_power_streams()
        from_s = min([closed_s, *(revision.from_s - margin_s for _, revision in revisions)])
        until_s = max([from_s, *(revision.until_s + margin_s for _, revision in revisions)])
        for phase in self.layout.phases:
            if phase.power is not None and revisions:  # a step's scale applies to all of it
                for step in self._get_steps(phase, from_s, min(until_s, closed_s)):
                    if not step.is_open:
                        from_s, until_s = min(from_s, step.start_s), max(until_s, step.end_s)
        if closed_s < self.closed_s or until_s >= self.closed_s:
            until_s = self.closed_s
        else:
            until_s = timing.floor_to_bucket(until_s) + timing.bucket_s
        from_s = timing.floor_to_bucket(from_s)
        before = {bucket[:2]: bucket for bucket in self._compute_buckets(from_s, until_s)}
        provisional_from_s = self._find_provisional_start_s() if revisions else inf
        for buffer, revision in revisions:
            buffer.apply_revision(revision)
        self.closed_s = closed_s
        changed = [
            bucket
            for bucket in self._compute_buckets(from_s, min(until_s, closed_s))
            if before.pop(bucket[:2], None) != bucket or bucket.start_s >= provisional_from_s
        ]
        self._update_watermarks()
        return changed + [Bucket(channel, start_s, 0.0, 0.0) for channel, start_s in before]

    def close_buckets(self, now_s: float) -> tuple[list[Bucket], float]:
        """Return the buckets that close by site time `now_s`, and the time at which more may."""
        timing = self._timing
        until_s = timing.floor_to_bucket(now_s - timing.grace_s)
        due_s = max(until_s, self.closed_s) + timing.bucket_s + timing.grace_s
        for phase in self.layout.phases:
            buffer = self._site_buffers[phase.source]
            if phase.power is not None and buffer.state.first_s == inf:
                buffer = self._site_buffers[phase.power]
            known_s, timeout_s = buffer.state.cleaner.get_watermark(buffer.output.stream)
            if known_s < until_s and now_s < timeout_s + timing.grace_s:
                until_s = timing.floor_to_bucket(known_s)
                due_s = min(due_s, timeout_s + timing.grace_s)
        if until_s <= self.closed_s:
            return [], due_s
        from_s = min(self.closed_s, self._find_provisional_start_s())
        buckets = self._compute_buckets(from_s, until_s)
        self.closed_s = until_s
        self._update_watermarks()
        return buckets, due_s

    def compute_open_buckets(self, now_s: float) -> tuple[list[Bucket], float]:
        """Return the hours from `closed_s` to site time `now_s`, and the end of their readings."""
        # An inverter that is slower than mains must not look switched off since its last reading.
        is_held = self.layout.primary.channel in LOCAL_FLOWS
        from_s = self.closed_s - HOUR_S * is_held
        until_s = self._timing.floor_to_bucket(now_s) + HOUR_S

        def clip_spans(spans: list[Span]) -> list[Span]:
            return [(a, min(b, now_s), level, flags) for a, b, level, flags in spans if a < now_s]

        phases = [
            PhaseSpans(clip_spans(spans), is_register, power and clip_spans(power))
            for spans, is_register, power in self._get_phase_spans(from_s, until_s, now_s)
        ]
        known_s = max((span[1] for phase in phases for span in phase.spans), default=now_s)
        buckets: list[Bucket] = []
        for bucket in self._aggregate_phases(phases, from_s, until_s):
            if known_s > bucket.start_s + HOUR_S or self.layout.aggregations[0].is_mean:
                buckets.append(bucket)
            else:
                buckets += finish_open_bucket(bucket, known_s, now_s, is_held=is_held)
        return [bucket for bucket in buckets if bucket.start_s >= self.closed_s], known_s

    def _has_power_streams(self) -> bool:
        return len(self.buffers) > len(self.layout.phases)

    def _find_provisional_start_s(self) -> float:
        """Return the first closed bucket that a later register step or power reading may change."""
        closed_s, start_s = self.closed_s, inf
        for phase in self.layout.phases:
            if (
                phase.power is None
                or not closed_s
                or self._is_long_idle(phase, closed_s, closed_s + 1)
            ):
                continue
            steps = self._get_steps(phase, closed_s, closed_s + 1)
            step = next((step for step in steps if step.start_s < closed_s <= step.end_s), None)
            if step and (step.is_open or step.end_s > closed_s + self._timing.grace_s):
                is_recent = step.start_s > closed_s - STEP_MARGIN_S
                start_s = min(start_s, step.start_s if is_recent else inf)
        return self._timing.floor_to_bucket(start_s) if start_s < inf else inf

    def _update_watermarks(self) -> None:
        for source, power, _ in self.layout.phases:
            buffer = self._site_buffers[source]
            buffer.closed_until_s = self.closed_s
            if power is None:
                buffer.discard_spans(self.closed_s)
                continue
            # Power after the edge still gives the profile of the register's step across it, and
            # confirms the held value that replaces a missing register.
            power_buffer = self._site_buffers[power]
            is_confirmed = (
                power_buffer.state.page.end_s >= self.closed_s or buffer.state.first_s == inf
            )
            power_buffer.closed_until_s = max(self.closed_s, buffer.state.last_s)
            if not is_confirmed:
                power_buffer.closed_until_s = inf
            buffer.discard_spans(self.closed_s - HOUR_S - MAX_REFRESH_LAG_S)
            power_buffer.discard_spans(self.closed_s - HOUR_S - MAX_REFRESH_LAG_S)

    def _compute_buckets(self, from_s: float, until_s: float) -> list[Bucket]:
        if from_s >= until_s:
            return []
        return self._aggregate_phases(self._get_phase_spans(from_s, until_s), from_s, until_s)

    def _get_phase_spans(
        self, from_s: float, until_s: float, now_s: float = -inf
    ) -> list[PhaseSpans]:
        """Return each phase's spans. Power stands in for a register that lags, up to `now_s`."""
        phases = []
        for phase in self.layout.phases:
            is_register = self._site_buffers[phase.source].output.stream.kind == "register"
            if phase.power is None:
                spans, power = self._get_spans(phase, from_s, until_s), None
            else:
                spans, power = self._get_reconciled_spans(
                    phase, phase.power, from_s, until_s, now_s
                )
            phases.append(PhaseSpans(spans, is_register, power))
        return phases

    def _aggregate_phases(
        self, phases: Sequence[PhaseSpans], from_s: float, until_s: float
    ) -> list[Bucket]:
        layout, timing = self.layout, self._timing
        if layout.primary.kind == "state":
            spans = [span for phase in phases for span in phase.spans]
            return aggregate_states(layout.primary.channel, spans, from_s, until_s, timing)
        spans = phases[0].spans
        if len(phases) > 1:
            arrays = [np.array(phase.spans, float).reshape(-1, 4) for phase in phases]
            spans = layout.sum_phases(arrays).tolist()
        ranges = [(aggregation, from_s) for aggregation in layout.aggregations]
        if layout.net_aggregation and (net_since_s := self._get_net_since_s()) < until_s:
            ranges.append(
                (layout.net_aggregation, max(from_s, timing.floor_to_bucket(net_since_s)))
            )
        buckets: list[Bucket] = []
        for aggregation, start_s in ranges:
            own = aggregate_numbers(aggregation, spans, start_s, until_s, timing)
            if own and timing.bucket_s == HOUR_S and not aggregation.is_mean:
                own = attach_minutes(own, layout, phases, aggregation.direction)
            buckets += own
        return buckets

    def _get_net_since_s(self) -> float:
        """Return the time at which any of the registers began to count down, or infinity."""
        cleaners = [buffer.state.cleaner for buffer in self.buffers]
        return min([c.net_since_s for c in cleaners if isinstance(c, RegisterCleaner)], default=inf)

    def _get_spans(self, phase: Phase, from_s: float, until_s: float) -> list[Span]:
        spans = self._site_buffers[phase.source].get_spans(from_s, until_s)
        # A register's gap is not interpolated over the time that another stream has measured.
        for handover_s in self._handover_times_s:
            spans = [
                (handover_s if flags & INTERPOLATED and a < handover_s < b else a, b, level, flags)
                for a, b, level, flags in spans
            ]
        return spans

    def _get_steps(self, phase: Phase, from_s: float, until_s: float) -> list[Step]:
        """Return the steps that touch a time range, reading back only as far as the first needs."""
        stream = self._site_buffers[phase.source].output.stream
        lookbacks_s: list[float] = [MAX_REFRESH_LAG_S, MAX_LOOKBACK_S]
        constant_s = from_s - self._get_changed_s(phase) + MAX_REFRESH_LAG_S
        if MAX_REFRESH_LAG_S < constant_s < MAX_LOOKBACK_S:
            lookbacks_s.insert(1, constant_s)
        elif self._is_long_idle(phase, from_s, until_s):
            del lookbacks_s[1]
        for lookback_s in lookbacks_s:
            spans = self._get_spans(phase, from_s - lookback_s, until_s + STEP_MARGIN_S)
            if any(kw and end_s < from_s for _, end_s, kw, _ in spans):
                break
        steps = group_steps(spans, stream)
        return [step for step in steps if step.end_s >= from_s and step.start_s < until_s]

    def _get_changed_s(self, phase: Phase) -> float:
        """Return the time since which the register of `phase` is constant, or infinity."""
        cleaner = self._site_buffers[phase.source].state.cleaner
        if isinstance(cleaner, RegisterCleaner) and not cleaner.pending:
            return cleaner.changed_s if cleaner.backlog_s == inf else inf
        return inf

    def _is_long_idle(self, phase: Phase, from_s: float, until_s: float) -> bool:
        """Return whether the range has no flow, and the register no change in MAX_LOOKBACK_S."""
        is_constant = self._get_changed_s(phase) < from_s - MAX_LOOKBACK_S
        if not is_constant or phase.power is None:
            return False
        power = self._site_buffers[phase.power].get_spans(from_s - HOUR_S, until_s)
        has_flow = any(kw > 0 and end_s > from_s - HOUR_S for _, end_s, kw, _ in power)
        return not (has_flow or self._site_buffers[phase.source].output.stream.signed)

    def _get_reconciled_spans(
        self, phase: Phase, power_index: int, from_s: float, until_s: float, now_s: float
    ) -> tuple[list[Span], list[Span]]:
        """Return the reconciled spans of `phase`, and the spans of its power."""
        source, power_buffer = self._site_buffers[phase.source], self._site_buffers[power_index]
        steps = self._get_steps(phase, from_s, until_s)
        power = power_buffer.get_spans(
            min([from_s, *(step.start_s for step in steps)]) - MAX_REFRESH_LAG_S,
            max([until_s, *(step.end_s for step in steps)]),
        )
        power = self.layout.select_power(power, source.output.stream, source.state.first_s)
        last_power_s = max(power_buffer.state.page.end_s, source.state.first_s, now_s)
        reconciler = Reconciler(source.output.stream, power, self._timing)
        spans = reconciler.reconcile_steps(steps, from_s, until_s, last_power_s)
        if any(
            self.closed_s < end_s and start_s < until_s for start_s, end_s in reconciler.mismatches
        ):
            source.output.add_rejection(until_s, MISMATCH_REASON, MISMATCH_MESSAGE)
        return spans, power
