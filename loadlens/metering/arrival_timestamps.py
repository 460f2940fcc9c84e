"""Timestamping of readings that have no valid timestamp."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, nextafter

from loadlens.metering.cleaner import NO_TIMESTAMP, PEAK_MARGIN
from loadlens.metering.clock import (
    MAX_DELIVERY_DELAY_S,
    MAX_DOWNTIME_S,
    MAX_DRIFT_S,
    MAX_RESTART_JUMP_S,
    MIN_SPACING_S,
    SiteClock,
)
from loadlens.metering.sample_cleaners import get_period_s
from loadlens.metering.stream_buffer import StreamBuffer
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Arrival

REPLAY_LAG_S = 2.5 * HOUR_S
# A restart that shows less downtime than this may be a boot with the saved clock.
MAX_SAVED_CLOCK_GAP_S = 2.5 * HOUR_S
# How long NTP may take to set the wall clock after such a restart, and after any other start.
SAVED_CLOCK_SYNC_TIMEOUT_S, DEFAULT_SYNC_TIMEOUT_S = 3 * DAY_S, QUARTER_S
MIN_BASE_LOAD_KW = 0.02


@dataclass(slots=True)
class BootClock:
    """The wall clock since the process started, while it may still be behind.

    A gateway without an RTC boots with the time of its shutdown, or in 1970.
    """

    restart_s: float  # time of the site's newest reading from before the start
    after_s: float  # arrival times after this one are provisional
    offset_s: float  # their difference from the process time
    deadline_s: float  # process time from which the wall clock counts as synchronized
    meter_lead_s: float | None = None  # how far a trusted meter's first timestamp was ahead


class ArrivalTimestamper:
    """Adds readings to a site's `buffers` at their arrival times, and updates its `clock`."""

    __slots__ = ("_restart_s", "amend_s", "boot_clock", "buffers", "clock")

    def __init__(self, clock: SiteClock, buffers: Sequence[StreamBuffer], amend_s: float) -> None:
        self.clock, self.buffers, self.amend_s = clock, buffers, amend_s
        self.boot_clock: BootClock | None = None
        self._restart_s: float | None = clock.newest_s  # None once the wall clock has been read

    def add_at_arrival_time(
        self,
        buffer: StreamBuffer,
        value: float | str,
        label: str | None,
        arrival: Arrival,
        delay_s: float = 0.0,
    ) -> float | None:
        """Add a reading `delay_s` before the wall clock's time, or at site time in a replay.

        In a replay or backlog of timestamped readings, it is added one period after the last.
        Returns the assigned Unix time, or None if the reading is discarded.
        """
        if arrival.retained:
            return None
        state, clock = buffer.state, self.clock
        has_timestamps = state.timestamps.accepted_count
        is_replay = clock.lag_s > (REPLAY_LAG_S if has_timestamps else self.amend_s)
        if (
            has_timestamps
            and (is_replay or arrival.backlog)
            and (gap_s := buffer.get_recent_period_s())
        ):
            time_s = min(state.last_s + gap_s, max(arrival.wall_s, state.last_s + MIN_SPACING_S))
            buffer.add_reading((time_s, value, label))
            return time_s
        if is_replay:
            now_s = arrival.uptime_s + clock.offset_s
        else:
            now_s = self.read_arrival_time(buffer, value, arrival)
            if now_s == -inf:
                message = "the gateway's clock is not set, so the reading cannot be timestamped"
                buffer.output.add_rejection(now_s, "no_clock", message)
                return None
            lag_s = clock.lag_s if now_s > arrival.wall_s else 0.0
            clock.advance_to(now_s, now_s, arrival)
            clock.lag_s = min(lag_s, 0.0)  # negative while a meter's clock replaces the wall clock
            now_s -= delay_s
        time_s = now_s if now_s > state.last_s + MIN_SPACING_S else state.last_s + MIN_SPACING_S
        if arrival.backlog and (kind := buffer.output.stream.kind) in ("register", "interval"):
            label = NO_TIMESTAMP
            if kind == "interval":
                time_s = _compute_queued_interval_end_s(buffer, time_s)
        if time_s < state.timestamps.run_start_s:
            state.timestamps.run_start_s = time_s
        buffer.add_reading((time_s, value, label))
        return time_s

    def read_arrival_time(
        self, buffer: StreamBuffer, value: float | str, arrival: Arrival
    ) -> float:
        """Return the Unix time at which `value` arrives for `buffer`, or -inf if it is unknown.

        If the wall clock has been corrected, the readings that it timestamped are shifted.
        """
        clock, boot, restart_s = self.clock, self.boot_clock, self._restart_s
        process_s = arrival.uptime_s + arrival.paused_s
        if boot and process_s < boot.deadline_s:
            error_s = process_s + boot.offset_s - arrival.wall_s
            if 0 < error_s < MAX_SAVED_CLOCK_GAP_S:
                clock.unconfirmed_since_s = inf  # fake-hwclock saves the time only once an hour
        is_after_downtime = (
            boot or restart_s is not None or arrival.backlog or arrival.paused_s > MAX_DOWNTIME_S
        )
        now_s, correction = clock.read_wall_clock(
            arrival, MAX_RESTART_JUMP_S if is_after_downtime else MAX_DOWNTIME_S
        )
        if restart_s is not None and now_s > -inf:
            self._restart_s = None
            self._start_boot_clock(restart_s, now_s, arrival)
        elif boot:
            step_s = now_s - process_s - boot.offset_s
            if step_s > MAX_DRIFT_S and not _has_register_advanced(buffer, value, now_s, step_s):
                if clock.jump:
                    clock.jump = min(clock.jump[0], boot.after_s), clock.jump[1]
                self.correct_boot_clock(boot, step_s, arrival)
                return now_s
            if abs(step_s) > MAX_DRIFT_S or (process_s > boot.deadline_s and now_s == arrival[0]):
                self.boot_clock = None
            boot.offset_s += step_s  # gradual drift is no step
        if correction:
            self._shift_arrival_times(correction[0], -correction[1], arrival)
        return now_s

    def correct_boot_clock(self, boot: BootClock, step_s: float, arrival: Arrival) -> None:
        """Shift the provisional arrival times of `boot` forward by `step_s`."""
        self.boot_clock = None
        self._shift_arrival_times(boot.after_s, step_s, arrival)

    def end_hold(self, buffer: StreamBuffer, arrival: Arrival) -> None:
        """End the held value of `buffer`, whose meter went offline at `arrival`."""
        last_s = buffer.state.last_s
        if last_s == -inf or buffer.output.stream.kind in ("register", "interval"):
            return
        now_s = arrival.uptime_s + self.clock.offset_s
        if (newest := buffer.get_reading_at(last_s)) is None or newest[1] is not None:
            # A stream that is days behind its site is being replayed separately.
            max_s = last_s + buffer.state.cleaner.get_max_silence_s(buffer.output.stream)
            time_s = now_s if last_s < now_s < max_s else nextafter(last_s, inf)
            buffer.add_reading((time_s, None, None))

    def rewind_clock(self, arrival: Arrival) -> None:
        """Set the site's time at `arrival` to that of the newest remaining reading."""
        newest_s = max(buffer.state.last_s for buffer in self.buffers)
        self.clock.newest_s, self.clock.offset_s = (
            newest_s - MIN_SPACING_S,
            newest_s - arrival.uptime_s,
        )

    def _start_boot_clock(self, restart_s: float, now_s: float, arrival: Arrival) -> None:
        if now_s - restart_s < MAX_SAVED_CLOCK_GAP_S or now_s != arrival.wall_s:
            timeout_s = SAVED_CLOCK_SYNC_TIMEOUT_S
        elif self.clock.newest_s == restart_s:
            timeout_s = DEFAULT_SYNC_TIMEOUT_S
        else:
            return
        process_s = arrival.uptime_s + arrival.paused_s
        after_s = max(now_s - MAX_DELIVERY_DELAY_S, restart_s)
        self.boot_clock = BootClock(restart_s, after_s, now_s - process_s, process_s + timeout_s)

    def _shift_arrival_times(self, after_s: float, offset_s: float, arrival: Arrival) -> None:
        for buffer in self.buffers:
            timestamps = buffer.state.timestamps
            invalid = timestamps.last_invalid
            if buffer.state.last_s > after_s and (invalid or not timestamps.accepted_count):
                shift_readings(buffer, after_s, offset_s)
                if invalid:
                    timestamps.last_invalid = invalid._replace(error_s=invalid.error_s - offset_s)
        self.rewind_clock(arrival)


def shift_readings(buffer: StreamBuffer, after_s: float, offset_s: float) -> None:
    """Shift the readings after `after_s` by `offset_s`, keeping them after all earlier ones."""
    state, stream = buffer.state, buffer.output.stream
    resume_s = -inf if state.first_s > after_s else after_s
    for time_s, value, label in buffer.retract_readings(after_s, resume_s):
        time_s = max(time_s + offset_s, state.last_s + MIN_SPACING_S)
        if label == NO_TIMESTAMP and stream.kind == "interval" and state.last_s > -inf:
            time_s = min(time_s, state.last_s + get_period_s(stream))
        buffer.add_reading((time_s, value, label))


def _has_register_advanced(
    buffer: StreamBuffer, kwh: float | str, now_s: float, step_s: float
) -> bool:
    """Return whether a register shows that a clock step of `step_s` was real elapsed time.

    That is so when a virtual machine resumes: the monotonic clock has stopped with it.
    """
    state = buffer.state
    if buffer.output.stream.kind != "register" or not state.cleaner.peak_kw:
        return False
    if (newest := buffer.get_reading_at(state.last_s)) is None:
        return False
    max_step_kws = PEAK_MARGIN * state.cleaner.peak_kw * (now_s - step_s - state.last_s)
    return bool((kwh - newest[1]) * HOUR_S > max_step_kws + MIN_BASE_LOAD_KW * step_s)


def _compute_queued_interval_end_s(buffer: StreamBuffer, now_s: float) -> float:
    """Return the end time of a queued interval without a timestamp that arrives at `now_s`.

    A full queue drops the newest messages, so it follows the previous interval. Without a previous
    one, intervals are assigned backwards from `now_s`, which preserves their sum.
    """
    state, length_s = buffer.state, get_period_s(buffer.output.stream)
    timestamps = state.timestamps
    if state.last_s == -inf:
        timestamps.backfill_s = now_s
    elif timestamps.backfill_s == timestamps.run_start_s and now_s - state.last_s < length_s:
        timestamps.backfill_s -= length_s
    else:
        return min(state.last_s + length_s, now_s)
    return timestamps.backfill_s
