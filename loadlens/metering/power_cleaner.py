"""The cleaner of power readings."""

from bisect import insort
from math import inf
from operator import itemgetter
from typing import Any

from loadlens.metering.cleaner import (
    MAX_HOLD_S,
    MAX_HOURLY_SPAN_S,
    MEASURED,
    ON_CHANGE,
    SHORT_GAP_S,
    CleanerOutput,
    Reading,
)
from loadlens.metering.hold_cleaner import MIN_PERIODIC_REGULARITY, HoldCleaner
from loadlens.metering.idle_gaps import (
    DEFAULT_NIGHT_S,
    MAX_NIGHT_S,
    MIN_FIRST_NIGHT_S,
    MIN_NIGHT_S,
    Gap,
    is_twilight,
)
from loadlens.metering.outlier_filter import ReadingPredicate
from loadlens.metering.suspect_runs import MAX_RUN_AGE_READINGS
from loadlens.models.channels import BATTERY, MAINS, SOLAR
from loadlens.models.readings import DAY_S, HOUR_S, Stream

MAX_BRIDGED_GAP_S = 600.0  # maximum hold of the previous level across one invalid reading
UNCHANGED_FRACTION = 0.05  # meters that report on change do not report a smaller difference
IDLE_FRACTION = 0.1  # of the meter's peak
MAX_IDLE_GAP_S = 8 * DAY_S
MAX_RUNNING_GAP_S = 36 * HOUR_S
MAX_NIGHT_AGE_S = 3 * DAY_S


def is_unchanged(earlier_kw: Any, previous_kw: Any, kw: Any) -> Any:
    """Return whether three consecutive readings, numbers or arrays, are about equal."""
    tolerance_kw = UNCHANGED_FRACTION * abs(kw)
    return (abs(kw - previous_kw) <= tolerance_kw) & (abs(kw - earlier_kw) <= tolerance_kw)


def _is_step(before_kw: float, after_kw: float, ratio: float) -> bool:
    return abs(after_kw - before_kw) > (1 - 1 / ratio) * max(abs(before_kw), abs(after_kw))


class PowerCleaner(HoldCleaner, tag=1):
    """Holds each power until the next, and fills the gaps in which the meter had no news.

    One gap does not tell that from an outage, so its span is withheld until a second one does.
    """

    previous_level: float | None = None
    unchanged_kw: float = inf  # the lowest magnitude that the meter has reported without a change
    is_level_suspect: bool = False
    is_on_change: bool = False
    last_gap: Gap | None = None
    last_night: Gap | None = None

    def emit_reading(
        self, reading: Reading, output: CleanerOutput, is_suspect: bool = False
    ) -> None:
        time_s, kw, _ = reading
        level, previous_kw, stream = self.level, self.previous_level, output.stream
        if level is not None:
            span = self.build_held_span(time_s, output)
            if self.is_level_suspect:
                output.suspect_spans.append((self.since_s, span))
            else:
                output.spans.append(span)
            if time_s - self.since_s > SHORT_GAP_S and not stream.max_gap_s:
                self._fill_gap(span[1], reading, output)
            if (
                kw is not None
                and abs(kw) < self.unchanged_kw
                and previous_kw is not None
                and is_unchanged(previous_kw, level, kw)
            ):
                self.unchanged_kw = abs(kw)
        elif self._is_inverter_offline(stream):
            if kw is None and time_s < inf:
                return  # the night starts at the first offline message
            self._fill_night(self.since_s, reading, output)
        self.since_s, self.level, self.previous_level = time_s, kw, level
        self.is_level_suspect = is_suspect

    def drop_reading(self, reading: Reading, next_s: float | None, output: CleanerOutput) -> None:
        if next_s is None or next_s - reading[0] > MAX_BRIDGED_GAP_S:
            self.emit_reading((reading[0], None, None), output)

    def restore_held_readings(self, is_restored: ReadingPredicate) -> None:
        if self.is_level_suspect and is_restored(self.since_s, self.level):
            self.is_level_suspect = False
        if (gap := self.last_gap) and gap.withheld and is_restored(gap.start_s, gap.withheld[2]):
            self.last_gap = gap._replace(is_suspect=False)

    def reports_on_change(self, stream: Stream) -> bool:
        if self.level is None or stream.max_gap_s:
            return False
        return (
            super().reports_on_change(stream)
            or (self.is_on_change and self._is_change_report(stream))
            or self._is_dusk(stream)
        )

    def get_idle_hold_s(self, stream: Stream) -> float:
        if self.level != 0:
            return 0.0  # a meter that has failed must not keep adding energy
        if stream.channel == BATTERY and (self.unchanged_kw or self.previous_level):
            return MAX_HOLD_S
        if self.is_regular() and (stream.channel in (MAINS, SOLAR) or not self.unchanged_kw):
            return 0.0
        return MAX_IDLE_GAP_S if self.is_on_change else DAY_S

    def get_gap_mutable_from_s(self, time_s: float, stream: Stream) -> float:
        from_s = super().get_gap_mutable_from_s(time_s, stream)
        if self._is_inverter_offline(stream):
            from_s = self.since_s
        for gap in (self._get_recent_gap(), self._get_recent_night()):
            if gap and gap.withheld:
                from_s = min(from_s, gap.start_s)
        return from_s

    def _fill_gap(self, held_until_s: float, reading: Reading, output: CleanerOutput) -> None:
        """Fill the time from `held_until_s` to `reading`, unless it was an outage."""
        (time_s, kw, _), since_s, level = reading, self.since_s, self.level
        gap_s = time_s - since_s
        if gap_s <= self.get_periodic_limits_s(output.stream)[1]:
            return
        if self._fill_night(held_until_s, reading, output) or time_s == inf:
            return
        previous_gap, self.last_gap = self._get_recent_gap(), None
        if not self._is_change_report(output.stream, previous_gap):
            self.is_on_change = False
            return
        max_gap_s = MAX_IDLE_GAP_S if self._is_idle(level) else MAX_RUNNING_GAP_S
        is_too_long = gap_s > max(max_gap_s, 2 * self.longest_gap_s)
        flags = self.get_hold_flags() | ON_CHANGE
        span = None if is_too_long else (held_until_s, time_s, level, flags)
        gap = Gap(since_s, time_s, span, self.is_level_suspect)
        if not self.is_on_change:
            # A reading that ends the silence of a meter that reports on change has a new value.
            is_consecutive = previous_gap is not None and previous_gap.end_s == since_s
            if kw is None or not _is_step(level, kw, self._get_min_step_ratio(is_consecutive)):
                return
            if previous_gap is None:
                self.last_gap = gap
                return
            self.is_on_change = True
            _release_gap(previous_gap, output)
        self.longest_gap_s = min(max(self.longest_gap_s, gap_s), MAX_IDLE_GAP_S / 2)
        _release_gap(gap, output)

    def _is_change_report(self, stream: Stream, previous_gap: Gap | None = None) -> bool:
        """Return whether `level` can have been sent because it changed, and not periodically."""
        if 2 * abs(self.level) >= self.unchanged_kw:
            return False
        if self.regularity >= MIN_PERIODIC_REGULARITY and self.period_s <= MAX_HOURLY_SPAN_S:
            # A periodic meter stops reporting only when its load has switched off.
            is_switched_off = abs(self.level) < IDLE_FRACTION * abs(self.previous_level or 0.0)
            return is_switched_off and stream.channel != MAINS
        if self.is_on_change:
            return True
        if self.previous_level is None:
            return not self.is_regular()
        is_consecutive = previous_gap is not None and previous_gap.end_s == self.since_s
        return _is_step(self.previous_level, self.level, self._get_min_step_ratio(is_consecutive))

    def _get_min_step_ratio(self, is_after_gap: bool) -> float:
        if self.is_regular():
            return 4.0
        if is_after_gap or self.previous_level is None:
            return 1 + UNCHANGED_FRACTION
        return 1.25 if self.period_s > SHORT_GAP_S else 2.0

    def _fill_night(self, from_s: float, reading: Reading, output: CleanerOutput) -> bool:
        """Emit zero from `from_s` to `reading` if the gap is a night, and return whether it is."""
        (time_s, kw, _), since_s, stream = reading, self.since_s, output.stream
        gap_s, is_solar = time_s - since_s, stream.channel == SOLAR
        if gap_s < MIN_NIGHT_S or not (is_solar or self._has_ramped_down(stream)):
            return False
        previous, is_dusk = self._get_recent_night(), self._is_dusk(stream)
        is_known = previous is not None and previous.withheld is None
        if gap_s <= MAX_NIGHT_S:
            is_low = kw is None or self._is_idle(kw)
            night = Gap(since_s, time_s, (from_s, time_s, 0.0, MEASURED))
            is_recurring = (
                previous is not None
                and is_twilight(since_s, previous.start_s, self._is_low_output())
                and is_twilight(time_s, previous.end_s, is_low)
            )
            if is_recurring or (is_dusk and is_low and not is_known and gap_s >= MIN_FIRST_NIGHT_S):
                if previous and is_recurring:
                    _release_gap(previous, output)
                _release_gap(night, output)
                self.last_night = Gap(since_s, time_s)
                return True
            if not is_known:
                self.last_night = night
        if not (is_dusk and (is_known or time_s == inf)):
            return False
        # The dawn is late or still to come, so only the usual length of a night is zero.
        night_s = previous.end_s - previous.start_s if previous and is_known else DEFAULT_NIGHT_S
        _release_gap(
            Gap(since_s, time_s, (from_s, min(since_s + night_s, time_s), 0.0, MEASURED)), output
        )
        return True

    def _is_dusk(self, stream: Stream) -> bool:
        """Return whether the last reading can be an inverter's last of the day."""
        night = self._get_recent_night()
        if night and night.withheld is None:
            return is_twilight(self.since_s, night.start_s, self._is_low_output())
        # An inverter that repeats zero may also report at night.
        return stream.channel == SOLAR and self.unchanged_kw > 0 and self._is_low_output()

    def _has_ramped_down(self, stream: Stream) -> bool:
        """Return whether a channel other than `solar` ended as generation does at dusk."""
        previous_kw = abs(self.previous_level or 0.0)
        return (
            stream.channel != MAINS
            and self._is_idle(self.level)
            and abs(self.level) < 0.75 * previous_kw
            and previous_kw <= 3 * IDLE_FRACTION * self.peak_kw
        )

    def _is_inverter_offline(self, stream: Stream) -> bool:
        return (
            self.level is None
            and self.previous_level is not None
            and stream.channel == SOLAR
            and not stream.max_gap_s
        )

    def _is_low_output(self) -> bool:
        return self._is_idle(self.previous_level if self.level is None else self.level)

    def _is_idle(self, kw: Any) -> bool:
        return bool(abs(kw) <= IDLE_FRACTION * self.peak_kw)

    def _get_recent_gap(self) -> Gap | None:
        max_age_s = min(MAX_IDLE_GAP_S, MAX_RUN_AGE_READINGS * max(self.period_s, 1.0))
        gap = self.last_gap
        return gap if gap and self.since_s - gap.end_s <= max_age_s else None

    def _get_recent_night(self) -> Gap | None:
        night = self.last_night
        return night if night and self.since_s - night.end_s <= MAX_NIGHT_AGE_S else None


def _release_gap(gap: Gap, output: CleanerOutput) -> None:
    span = gap.withheld
    if span is None or span[0] >= span[1]:
        return
    if gap.is_suspect:
        output.suspect_spans.append((gap.start_s, span))
    else:
        insort(output.spans, span, key=itemgetter(0))
