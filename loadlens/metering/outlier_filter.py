"""Rejection of error codes, spikes and unit changes in power and interval readings."""

from collections.abc import Callable
from math import floor, inf, log2
from operator import itemgetter
from typing import Any

from loadlens.metering.cleaner import (
    CONFIRMATION_MARGIN,
    HOUSEHOLD_LIMIT_KW,
    IMMEDIATE_LIMIT_KW,
    MAX_POWER_KW,
    PEAK_MARGIN,
    UNCONFIRMED_LIMIT_KW,
    Cleaner,
    CleanerOutput,
    Reading,
)
from loadlens.metering.suspect_runs import (
    WRAP_KW,
    SuspectRun,
    expire_runs,
    is_explained_by,
    is_real_load,
)
from loadlens.models.readings import Stream

LOW_ERROR_KW = 8.388608  # 2**23 mW: within a home's range, so only the exact value is rejected
# Integer range limits, which meters send for "no value", in units from mW to kW.
ERROR_CODES_KW = frozenset(
    kw
    for bits in (15, 16, 23, 24, 31, 32)
    for offset in (0, 1)
    for units_per_kw in (1, 10, 100, 1000, 10**6)
    if (kw := round((2**bits - offset) / units_per_kw, 3)) > IMMEDIATE_LIMIT_KW
)
MIN_RESCALED_KW = 10.0  # a standby load of 10 W, scaled by 1000
MIN_WRAPPED_KW = 55.5  # a home's largest export, read as an unsigned 16-bit number
MAX_WRAP_STEP_KW = 5.0  # a home's largest step from import to the first export
STEADY_BASE_RATIO = 8  # maximum `peak_kw` / `min_kw` of a standby load

REMEDIES = {
    "error_code": "is an error code",
    "unit_change": "is about 1000 times the usual; if the unit changed, set unit, or else max_kw",
    "unsigned": "looks like a negative number sent unsigned; set bits, or max_kw if it is real",
    "implausible": "is far beyond this meter's range; if it is real, set max_kw",
}

# Takes a reading's time and its power in kW.
ReadingPredicate = Callable[[float, float], bool]


class _SuspectRunState(Cleaner, kw_only=True):
    """Keyword-only fields are serialised last, so older state keeps its field positions."""

    suspect_runs: tuple[SuspectRun, ...] = ()


class OutlierFilter(_SuspectRunState):
    """Keeps an implausible reading pending until the next reading confirms or contradicts it.

    A rejected reading that may be a real load is a suspect: its span is withheld, and is restored
    if the load lasts or recurs. Only `add_reading` restores, never `flush_pending`.
    """

    last_kw: float = 0.0  # magnitude of the last accepted non-zero reading
    min_kw: float = inf
    rejection_reason: str = ""  # of the previous reading; "unit_change" until the old unit returns

    def convert_to_kw(self, value: Any, stream: Stream) -> Any:
        """Return the mean power of a reading's value, or of an array of values."""
        raise NotImplementedError

    def emit_reading(
        self, reading: Reading, output: CleanerOutput, is_suspect: bool = False
    ) -> None:
        """Append the spans that `reading` completes to `output`."""
        raise NotImplementedError

    def drop_reading(self, reading: Reading, next_s: float | None, output: CleanerOutput) -> None:
        """Handle an invalid `reading`. `next_s` is the next reading's time if it is plausible."""

    def restore_held_readings(self, is_restored: ReadingPredicate) -> None:
        """Clear the suspect mark of restored readings whose spans have not been emitted."""

    def get_limit_factor(self) -> float:
        """Return the multiplier of IMMEDIATE_LIMIT_KW and HOUSEHOLD_LIMIT_KW."""
        return 1.0

    def get_suspect_from_s(self) -> float:
        """Return the time of the earliest reading that may still be restored, or infinity."""
        return min([run.start_s for run in self.suspect_runs], default=inf)

    def restores_runs(self, reading: Reading, stream: Stream) -> bool:
        """Return whether adding `reading` would restore suspects, which takes a revision."""
        trial_output = CleanerOutput(stream)
        self.copy_state().add_reading(reading, trial_output)
        return trial_output.has_restored

    def can_append(self, edge_s: float, reading: Reading, stream: Stream) -> bool:
        if self.suspect_runs and self.restores_runs(reading, stream):
            return False
        return self.is_final_before(edge_s, reading[0], stream)

    def add_reading(self, reading: Reading, output: CleanerOutput) -> None:
        if self.pending:
            self._resolve_pending(reading, output)
        value = reading[1]
        if value is None:
            self.emit_reading(reading, output)
            return
        magnitude_kw = abs(self.convert_to_kw(value, output.stream))
        if self._is_plausible(magnitude_kw, output.stream):
            self._accept_reading(reading, magnitude_kw, output)
            if self.suspect_runs:
                self._review_runs(reading[0], magnitude_kw, output)
        else:
            self.pending = (reading,)

    def flush_pending(self, output: CleanerOutput) -> None:
        if self.pending:
            self._resolve_pending(None, output)

    def update_range(self, magnitude_kw: float) -> None:
        """Extend `min_kw` and `peak_kw`, both powers of two, to include `magnitude_kw`."""
        self.update_peak(magnitude_kw)
        self.min_kw = min(self.min_kw, 2.0 ** floor(log2(magnitude_kw)))

    def _is_plausible(self, magnitude_kw: float, stream: Stream) -> bool:
        if magnitude_kw == LOW_ERROR_KW or magnitude_kw > MAX_POWER_KW:
            return False
        if magnitude_kw <= self.peak_kw:
            return magnitude_kw <= (stream.max_kw or magnitude_kw)
        if _is_error_code(magnitude_kw):
            return magnitude_kw <= min(2 * self.peak_kw, stream.max_kw or magnitude_kw)
        if stream.max_kw:
            return magnitude_kw <= stream.max_kw
        if self.rejection_reason == "unit_change":
            return magnitude_kw <= max(2 * self.peak_kw, MIN_RESCALED_KW)
        limit_kw = self.get_limit_kw(stream, IMMEDIATE_LIMIT_KW * self.get_limit_factor())
        return magnitude_kw <= limit_kw and not self._is_wrapped(magnitude_kw, stream)

    def _accept_reading(self, reading: Reading, magnitude_kw: float, output: CleanerOutput) -> None:
        # Zero, and any value that both units can produce, does not show that the old unit is back.
        if self.rejection_reason and (
            self.rejection_reason != "unit_change" or 0 < magnitude_kw < 500 * self.min_kw
        ):
            self.rejection_reason = ""
        if magnitude_kw:
            self.last_kw = magnitude_kw
            if not self.min_kw <= magnitude_kw <= self.peak_kw:
                self.update_range(magnitude_kw)
        self.emit_reading(reading, output)
        self.update_period(reading[0])

    def _resolve_pending(self, next_reading: Reading | None, output: CleanerOutput) -> None:
        (reading,), stream, self.pending = self.pending, output.stream, ()
        time_s, kw, next_kw = reading[0], self.convert_to_kw(reading[1], stream), None
        if next_reading and next_reading[1] is not None:
            next_kw = abs(self.convert_to_kw(next_reading[1], stream))
        reason = self._get_rejection_reason(kw, next_kw, stream)
        is_suspect = reason not in ("", "error_code") and not stream.max_kw and kw <= MAX_POWER_KW
        if is_suspect and next_reading:
            self._extend_run(reason, time_s, next_reading[0], abs(kw))
            if self._restore_real_run(time_s, output):
                reason = ""
        if not reason:
            self._accept_reading(reading, abs(kw), output)
            if self.suspect_runs and next_reading:
                self._review_runs(time_s, abs(kw), output)
            return
        if self.rejection_reason != "unit_change":
            self.rejection_reason = reason
        output.add_rejection(time_s, reason, f"a load of {kw:.10g} kW {REMEDIES[reason]}")
        if is_suspect:
            self.emit_reading(reading, output, is_suspect=True)
        elif next_reading and next_kw is not None and self._is_plausible(next_kw, stream):
            self.drop_reading(reading, next_reading[0], output)
        else:
            self.drop_reading(reading, None, output)
        self.update_period(time_s)

    def _get_rejection_reason(self, kw: float, next_kw: float | None, stream: Stream) -> str:
        magnitude_kw, household_kw = abs(kw), HOUSEHOLD_LIMIT_KW * self.get_limit_factor()
        if magnitude_kw > MAX_POWER_KW:
            return "unsigned" if kw > 0 else "error_code"
        if _is_error_code(magnitude_kw):
            return "error_code"
        if stream.max_kw:
            return "implausible" if magnitude_kw > stream.max_kw else ""
        if self.rejection_reason == "unit_change":
            return "unit_change"
        if self._is_wrapped(kw, stream):
            return "unsigned"
        if self._is_thousandfold(magnitude_kw, household_kw):
            return "unit_change"
        if magnitude_kw <= max(household_kw, CONFIRMATION_MARGIN * self.last_kw):
            return ""
        if next_kw:
            is_confirmed = magnitude_kw <= CONFIRMATION_MARGIN * next_kw and next_kw <= MAX_POWER_KW
            return "" if is_confirmed and not _is_error_code(next_kw) else "implausible"
        return "" if not self.peak_kw and magnitude_kw <= UNCONFIRMED_LIMIT_KW else "implausible"

    def _is_wrapped(self, kw: float, stream: Stream) -> bool:
        """Return whether `kw` may be a home's export, sent as an unsigned 16-bit number of W."""
        if stream.kind != "power" or not 0 < self.peak_kw < MIN_WRAPPED_KW < kw < WRAP_KW:
            return False
        return self.last_kw + WRAP_KW - kw <= MAX_WRAP_STEP_KW or any(
            run.reason == "unsigned" for run in self.suspect_runs
        )

    def _is_thousandfold(self, magnitude_kw: float, household_kw: float) -> bool:
        growth = magnitude_kw / self.last_kw if self.last_kw else 0.0
        if magnitude_kw <= household_kw:
            return 500 < growth < 2000
        return growth > 300 or (growth > 50 and magnitude_kw > 500 * self.min_kw)

    def _extend_run(self, reason: str, time_s: float, next_s: float, magnitude_kw: float) -> None:
        """Add the suspect reading at `time_s` to its run, which becomes the last one."""
        runs = list(expire_runs(self.suspect_runs, time_s, self.period_s))
        run = SuspectRun(reason, time_s, next_s, is_open=False)
        for index, other in enumerate(runs):
            if other.reason == reason and (other.is_open or reason == "unsigned"):
                run = runs.pop(index)
                break
        if reason == "unsigned":
            export_kw = WRAP_KW - magnitude_kw
            crossing_kw = inf if run.is_open else self.last_kw + export_kw
            run = run._replace(
                crossing_kw=min(run.crossing_kw, crossing_kw),
                export_kw=max(run.export_kw, export_kw),
            )
        elif reason == "unit_change" and not run.is_rescaled:
            kw = magnitude_kw / 1000
            is_continuous = self.last_kw / 1.4 < kw < self.last_kw * 1.4
            run = run._replace(is_rescaled=is_continuous or self.min_kw <= kw <= self.peak_kw)
        run = run._replace(
            end_s=next_s,
            level_kw=max(run.level_kw, magnitude_kw),
            last_kw=magnitude_kw,
            reading_count=min(run.reading_count + 1, 2),
            is_open=True,
        )
        self.suspect_runs = (*(other._replace(is_open=False) for other in runs), run)

    def _review_runs(self, time_s: float, accepted_kw: float, output: CleanerOutput) -> None:
        """Update the runs after an accepted reading, and restore those that it validates."""
        runs = self.suspect_runs = expire_runs(self.suspect_runs, time_s, self.period_s)
        if runs and (run := runs[-1]).is_open:
            if run.reason == "unsigned":
                crossing_kw = accepted_kw + WRAP_KW - run.last_kw
                run = run._replace(crossing_kw=min(run.crossing_kw, crossing_kw))
            self.suspect_runs = (*runs[:-1], run._replace(is_open=bool(self.rejection_reason)))
            self._restore_real_run(time_s, output)
        self._restore_runs(accepted_kw, output)

    def _restore_real_run(self, time_s: float, output: CleanerOutput) -> bool:
        """Restore the last run and its like if it is a real load, and return whether it is."""
        *earlier_runs, run = self.suspect_runs
        has_steady_base = self.peak_kw <= STEADY_BASE_RATIO * self.min_kw
        if not is_real_load(run, earlier_runs, time_s, has_steady_base=has_steady_base):
            return False
        self.rejection_reason = ""
        self.update_peak(run.level_kw)
        self._restore_runs(run.level_kw, output)
        return True

    def _restore_runs(self, accepted_kw: float, output: CleanerOutput) -> None:
        """Release the withheld spans of the runs that a load of `accepted_kw` validates."""
        limit_kw = PEAK_MARGIN * self.peak_kw
        restored = [run for run in self.suspect_runs if is_explained_by(run, accepted_kw, limit_kw)]
        if not restored:
            return
        self.suspect_runs = tuple(run for run in self.suspect_runs if run not in restored)

        def is_restored(time_s: float, kw: float) -> bool:
            return any(
                run.start_s <= time_s < run.end_s and abs(kw) <= run.level_kw for run in restored
            )

        self.restore_held_readings(is_restored)
        withheld, output.suspect_spans = output.suspect_spans, []
        for time_s, span in withheld:
            if is_restored(time_s, span[2]):
                output.spans.append(span)
            else:
                output.suspect_spans.append((time_s, span))
        output.spans.sort(key=itemgetter(0))
        output.rejections[:] = [
            (time_s, rejection)
            for time_s, rejection in output.rejections
            if rejection.reason == "error_code" or not is_restored(time_s, 0.0)
        ]
        output.has_restored = True


def _is_error_code(magnitude_kw: float) -> bool:
    return magnitude_kw == LOW_ERROR_KW or round(magnitude_kw, 3) in ERROR_CODES_KW
