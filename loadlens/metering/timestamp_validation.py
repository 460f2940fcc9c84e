"""Validation of meter timestamps, and replacement of invalid ones."""

from math import inf

from loadlens.metering.arrival_timestamps import ArrivalTimestamper, shift_readings
from loadlens.metering.cleaner import Reading
from loadlens.metering.clock import (
    MAX_CLOCK_SKEW_S,
    MAX_DRIFT_S,
    MAX_RESTART_JUMP_S,
    MIN_SPACING_S,
    is_factory_date,
    match_zone_offset_s,
)
from loadlens.metering.stream_buffer import InvalidTimestamp, StreamBuffer
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Arrival, Sample

MIN_TRUSTED_TIMESTAMPS = 3
STILL_WRONG = "still wrong"
DST_SHIFTS_S = (HOUR_S, 2 * HOUR_S)
# The label of a reading that was moved back, and its shift. Only registers have serial numbers.
SHIFTS_BY_LABEL: dict[str | None, int] = {f"+{shift_s}": shift_s for shift_s in DST_SHIFTS_S}
DST_SHIFT_TOLERANCE_S = 120.0
ZONE_CONFIRMATION_S = 240.0  # a lag of exactly a zone offset for this long is a clock error
MAX_INSTANTANEOUS_PERIOD_S = 600.0  # a slower value may be the mean of the period that it starts


class TimestampValidator(ArrivalTimestamper):
    """Handles every sample except the in-order ones of a stream with a trusted clock."""

    __slots__ = ()

    def add_sample(self, sample: Sample, arrival: Arrival) -> None:
        """Add `sample` to its stream at its own timestamp if valid, or at a corrected time."""
        index, timestamp_s, value, label = sample
        buffer = self.buffers[index]
        if value is None:
            self._add_offline_marker(buffer, timestamp_s, arrival)
        elif timestamp_s is None:
            self.add_at_arrival_time(buffer, value, label, arrival)
        else:
            timestamps = buffer.state.timestamps
            reading = timestamp_s + buffer.shift_s, value, label
            if self.boot_clock and timestamps.last_invalid:
                self.read_arrival_time(buffer, value, arrival)
            if timestamp_s > arrival.wall_s + MAX_CLOCK_SKEW_S:
                self._adopt_meter_clock(buffer, timestamp_s, arrival)
            if fault := self._detect_clock_fault(buffer, timestamp_s, reading, arrival):
                self._replace_timestamp(buffer, timestamp_s, reading, arrival, fault)
            else:
                if not (arrival.backlog or arrival.retained):
                    timestamps.last_invalid, timestamps.shifted_since_s = None, inf
                self._add_at_timestamp(buffer, reading, arrival)
            is_unconfirmed = (
                timestamps.pending_jump or timestamps.last_invalid or timestamps.zone_lag
            )
            timestamps.is_trusted = (
                timestamps.accepted_count >= MIN_TRUSTED_TIMESTAMPS and not is_unconfirmed
            )

    def _add_offline_marker(
        self, buffer: StreamBuffer, timestamp_s: float | None, arrival: Arrival
    ) -> None:
        """End the held value, at `timestamp_s` if that is valid: the message may be queued."""
        state, present_s = buffer.state, self.clock.get_latest_valid_s(arrival)
        max_silence_s = state.cleaner.get_max_silence_s(buffer.output.stream)
        if (
            timestamp_s is not None
            and buffer.output.stream.kind not in ("register", "interval")
            and state.timestamps.accepted_count
            and not state.timestamps.last_invalid
            and timestamp_s != state.last_s
            and state.last_s - self.amend_s
            < timestamp_s
            < min(state.last_s + max_silence_s, present_s + MAX_CLOCK_SKEW_S)
        ):
            buffer.add_reading((timestamp_s, None, None))
            self.clock.advance_to(timestamp_s, present_s, arrival)
        else:
            self.end_hold(buffer, arrival)

    def _adopt_meter_clock(
        self, buffer: StreamBuffer, timestamp_s: float, arrival: Arrival
    ) -> None:
        """Follow a trusted meter that is ahead of the wall clock ever since a restart."""
        state, clock, boot = buffer.state, self.clock, self.boot_clock
        lead_s, invalid = timestamp_s - arrival.wall_s, state.timestamps.last_invalid
        if arrival.backlog or arrival.retained or clock.get_latest_valid_s(arrival) == inf:
            return
        if state.timestamps.is_trusted:
            # Its backlog has already been accepted ahead of the wall clock.
            last_timestamp_s = state.last_s - buffer.shift_s
            if not arrival.wall_s + MAX_CLOCK_SKEW_S < last_timestamp_s < timestamp_s:
                return
            if timestamp_s - last_timestamp_s > MAX_RESTART_JUMP_S:
                return
        elif (
            boot
            and invalid
            and invalid.timestamp_s < timestamp_s
            and abs(lead_s - (boot.meter_lead_s or inf)) < MAX_DRIFT_S
        ):
            self.correct_boot_clock(boot, invalid.error_s + buffer.shift_s, arrival)
        else:
            return
        clock.offset_s, clock.lag_s = timestamp_s - arrival.uptime_s, -lead_s

    def _detect_clock_fault(
        self, buffer: StreamBuffer, timestamp_s: float, reading: Reading, arrival: Arrival
    ) -> str:
        """Return a description of the meter's clock fault, or an empty string."""
        state = buffer.state
        if is_factory_date(timestamp_s) and not 0 < reading[0] - state.last_s < DAY_S:
            return "at a factory date"
        present_s, last_invalid = (
            self.clock.get_latest_valid_s(arrival),
            state.timestamps.last_invalid,
        )
        if (
            last_invalid
            and abs(last_invalid.error_s) > MAX_CLOCK_SKEW_S
            and self.clock.lag_s < MAX_CLOCK_SKEW_S
        ):
            # A clock error from before a downtime most likely persists.
            since_s = arrival.wall_s - MAX_CLOCK_SKEW_S
            if arrival.backlog or arrival.retained:
                since_s = state.last_s - DAY_S
            elif last_invalid.error_s < 0 and timestamp_s < since_s:
                since_s = min(since_s, state.last_s - HOUR_S)  # the message may be delayed
            if since_s < timestamp_s - last_invalid.error_s < arrival.wall_s + MAX_CLOCK_SKEW_S:
                return STILL_WRONG
        if timestamp_s > present_s + MAX_CLOCK_SKEW_S:
            # After a power cut it is more often the gateway's clock that is behind.
            is_continuation = (
                state.timestamps.is_trusted and timestamp_s - state.last_s < self.amend_s
            )
            return "" if arrival.backlog and is_continuation else "in the future"
        if arrival.backlog or arrival.retained or buffer.output.stream.kind == "interval":
            return ""
        if reading[0] <= state.last_s:
            return (
                "an hour or two behind" if self._is_shifted_back(buffer, reading, arrival) else ""
            )
        return "in another zone" if self._is_in_wrong_zone(buffer, timestamp_s, arrival) else ""

    def _is_shifted_back(self, buffer: StreamBuffer, reading: Reading, arrival: Arrival) -> bool:
        """Return whether `reading` is the next expected one, with a timestamp 1 or 2 h early."""
        state, (time_s, value, _) = buffer.state, reading
        is_live, is_register = (
            abs(self.clock.lag_s) < MAX_CLOCK_SKEW_S,
            buffer.output.stream.kind == "register",
        )
        if state.last_s - time_s > DST_SHIFTS_S[-1] or not (is_live or is_register):
            return False
        if (known := buffer.get_reading_at(time_s)) == reading:
            return False
        gap_s = buffer.get_recent_period_s()
        expected_s = arrival.wall_s if is_live else state.last_s + gap_s
        if expected_s - state.last_s < 0.5 * gap_s or not any(
            abs(expected_s - time_s - shift_s) < DST_SHIFT_TOLERANCE_S for shift_s in DST_SHIFTS_S
        ):
            return False
        newest = buffer.get_reading_at(state.last_s)
        if is_register and not (newest and value >= newest[1]):
            return False
        # In a replay, a persistent backward shift is more likely the end of a forward shift.
        state.timestamps.shifted_since_s = min(state.timestamps.shifted_since_s, expected_s)
        return is_live or (known is not None and time_s < state.timestamps.shifted_since_s)

    def _is_in_wrong_zone(self, buffer: StreamBuffer, timestamp_s: float, arrival: Arrival) -> bool:
        """Return whether live timestamps lag by a zone offset. If so, shift the earlier ones."""
        state, zone_s = buffer.state, match_zone_offset_s(arrival.wall_s - timestamp_s)
        timestamps, gap_s = state.timestamps, timestamp_s - state.last_s
        zone_lag, timestamps.zone_lag = timestamps.zone_lag, None
        if zone_s <= 0:
            return False
        if buffer.output.stream.kind != "register" and gap_s > MAX_INSTANTANEOUS_PERIOD_S:
            period_s = buffer.get_recent_period_s() or gap_s
            if abs(period_s - zone_s) < MAX_DRIFT_S:
                return False
        since_s = zone_lag[0] if zone_lag and zone_lag[1] == zone_s else timestamp_s
        if timestamps.is_trusted and self._has_wall_clock_jumped(timestamp_s, zone_s, arrival):
            since_s = inf
        if timestamp_s - since_s < ZONE_CONFIRMATION_S:
            timestamps.zone_lag = since_s, zone_s
            return False
        if since_s - state.first_s < 1.5 * gap_s:
            since_s = min(since_s, state.first_s)  # a retained first reading shows no lag
        shift_readings(buffer, since_s - MIN_SPACING_S, zone_s)
        self.clock.lag_s = 0.0
        return True

    def _has_wall_clock_jumped(self, timestamp_s: float, zone_s: float, arrival: Arrival) -> bool:
        """Return whether a lag of `zone_s` is new although the meter's clock ran continuously."""
        clock = self.clock
        return abs(arrival.uptime_s + clock.offset_s - timestamp_s) < MAX_CLOCK_SKEW_S and (
            abs(clock.lag_s) < MAX_CLOCK_SKEW_S
            or any(buffer.state.timestamps.zone_lag == (inf, zone_s) for buffer in self.buffers)
        )

    def _replace_timestamp(
        self,
        buffer: StreamBuffer,
        timestamp_s: float,
        reading: Reading,
        arrival: Arrival,
        fault: str,
    ) -> None:
        """Add `reading` at its arrival time or, if queued, corrected by the last clock error."""
        state, (_, value, label) = buffer.state, reading
        last_invalid = state.timestamps.last_invalid
        is_delayed = (
            fault == STILL_WRONG
            and last_invalid is not None
            and timestamp_s - last_invalid.error_s < arrival.wall_s - MAX_CLOCK_SKEW_S
        )
        if last_invalid is None:
            message = f"the meter's clock is {fault}, so arrival times are used"
            buffer.output.add_rejection(
                state.last_s, "wrong_clock", f"{message}; set the clock, or set timezone"
            )
        elif timestamp_s == last_invalid.timestamp_s:
            if value == last_invalid.value and (is_delayed or self._is_duplicate(buffer, arrival)):
                return
        elif arrival.backlog or arrival.retained or is_delayed:
            time_s = timestamp_s - last_invalid.error_s
            if state.last_s - DAY_S < time_s <= state.last_s + MIN_SPACING_S:
                return
            if state.last_s < time_s <= arrival.wall_s + MAX_CLOCK_SKEW_S:
                buffer.add_reading((time_s, value, label))
                self.clock.advance_to(time_s, arrival.wall_s, arrival)
                return
        lag_s, previous_s = arrival.wall_s - reading[0], state.last_s
        zone_s = match_zone_offset_s(lag_s)
        delay_s = lag_s - zone_s if zone_s else 0.0
        assigned_s = self.add_at_arrival_time(buffer, value, label, arrival, delay_s)
        if assigned_s is None or arrival.backlog:
            return
        state.timestamps.last_invalid = InvalidTimestamp(
            timestamp_s, value, timestamp_s - assigned_s
        )
        boot = self.boot_clock
        # A lead of a zone offset suggests that the meter lost its settings in the power cut.
        is_possible_downtime = not zone_s and 0 < -lag_s < MAX_RESTART_JUMP_S
        is_trusted = state.timestamps.is_trusted
        if boot and is_trusted and is_possible_downtime and previous_s <= boot.restart_s:
            boot.meter_lead_s = timestamp_s - arrival.wall_s

    def _is_duplicate(self, buffer: StreamBuffer, arrival: Arrival) -> bool:
        """Return whether a repeated reading came too early to be a new one of a stopped clock."""
        elapsed_s = arrival.uptime_s + self.clock.offset_s - buffer.state.last_s
        return elapsed_s < 0.5 * max(buffer.get_recent_period_s(), 1.0)

    def _add_at_timestamp(self, buffer: StreamBuffer, reading: Reading, arrival: Arrival) -> None:
        """Add `reading`. A jump of over `amend_s` is pending until the next reading confirms it."""
        state, clock, time_s = buffer.state, self.clock, reading[0]
        timestamps, known_s = state.timestamps, max(state.last_s, arrival.uptime_s + clock.offset_s)
        jump, timestamps.pending_jump = timestamps.pending_jump, None
        is_forward = known_s > -inf and time_s > known_s + self.amend_s
        if not is_forward and time_s >= state.last_s - self.amend_s:
            if jump and jump[0][0] > known_s:
                if time_s <= state.last_s:
                    timestamps.pending_jump = jump  # a late reading is no evidence
                else:
                    _add_in_empty_slot(buffer, jump[0], time_s)
            if time_s <= state.last_s and buffer.output.stream.kind != "register":
                self._resolve_forward_shift(buffer, reading, arrival)
            self._accept_timestamp(buffer, reading, arrival)
            return
        if jump and 0 < (step_s := time_s - jump[0][0]) <= self.amend_s:
            if is_forward or self._retract_run(buffer, jump[0][0], arrival):
                timestamps.accepted_count, timestamps.run_start_s = 0, inf
                self._accept_timestamp(buffer, jump[0], arrival)
                self._accept_timestamp(buffer, reading, arrival)
                return
            is_real_time = abs(arrival.uptime_s - jump[1] - step_s) < 0.2 * step_s
            if is_real_time and abs(clock.lag_s) < MAX_CLOCK_SKEW_S:
                self._replace_timestamp(
                    buffer, time_s - buffer.shift_s, reading, arrival, "set far back"
                )
                return
        timestamps.pending_jump = reading, arrival.uptime_s
        if not is_forward:
            message = f"a reading is over {self.amend_s / DAY_S:g} days older than the newest"
            buffer.output.add_rejection(
                time_s, "too_old", f"{message}; use `loadlens import` for history"
            )

    def _resolve_forward_shift(self, buffer: StreamBuffer, late: Reading, arrival: Arrival) -> None:
        """Move the newest reading back by 1 or 2 h if that fills the only empty slot before `late`.

        A replay has no arrival times that would reveal the shift. If the slot's own reading
        arrives later, the readings were only reordered, and the move is undone.
        """
        time_s, last_s = late[0], buffer.state.last_s
        if occupant := buffer.get_reading_at(time_s):
            shift_s = SHIFTS_BY_LABEL.get(occupant[2])
            if shift_s and not buffer.get_reading_at(time_s + shift_s):
                buffer.add_reading((time_s + shift_s, occupant[1], None))
            return
        times_s = buffer.get_recent_times_s()
        if len(times_s) < MIN_TRUSTED_TIMESTAMPS or times_s[-1] != last_s:
            return
        period_s = times_s[-2] - times_s[-3]
        slot_s = times_s[-2] + period_s
        # With a longer period, the same pattern is ordinary reordering.
        is_shifted = period_s <= QUARTER_S and last_s - slot_s in DST_SHIFTS_S
        if is_shifted and time_s == slot_s + period_s:
            for _, value, _ in buffer.retract_readings(slot_s, times_s[-2]):
                buffer.add_reading((slot_s, value, f"+{last_s - slot_s:.0f}"))
            self.rewind_clock(arrival)

    def _accept_timestamp(self, buffer: StreamBuffer, reading: Reading, arrival: Arrival) -> None:
        timestamps = buffer.state.timestamps
        if timestamps.accepted_count < MIN_TRUSTED_TIMESTAMPS and reading[0] != buffer.state.last_s:
            timestamps.accepted_count, timestamps.run_start_s = (
                timestamps.accepted_count + 1,
                min(timestamps.run_start_s, reading[0]),
            )
        buffer.add_reading(reading)
        self.clock.advance_to(reading[0], self.clock.get_latest_valid_s(arrival), arrival)

    def _retract_run(self, buffer: StreamBuffer, time_s: float, arrival: Arrival) -> bool:
        """Retract an unconfirmed run of readings far after `time_s`. Return whether it did."""
        state = buffer.state
        if (
            state.timestamps.accepted_count >= MIN_TRUSTED_TIMESTAMPS
            or state.last_s - state.timestamps.run_start_s > DAY_S
        ):
            return False
        buffer.retract_readings(time_s + self.amend_s, time_s)
        self.rewind_clock(arrival)
        return True


def _add_in_empty_slot(buffer: StreamBuffer, outlier: Reading, next_s: float) -> None:
    """Add `outlier` one period after the last reading, if that slot before `next_s` is empty."""
    last_s, gap_s = buffer.state.last_s, buffer.get_recent_period_s()
    buffer.output.add_rejection(
        last_s, "wrong_clock", "one timestamp was far ahead of its neighbours"
    )
    if last_s < last_s + gap_s < next_s - 0.5 * gap_s:
        buffer.add_reading((last_s + gap_s, outlier[1], outlier[2]))
