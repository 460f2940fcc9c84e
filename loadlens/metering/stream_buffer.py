"""The journal, cleaner and resulting spans of one stream.

The spans are a function of the sorted, distinct readings, independent of their arrival order.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from statistics import median_low
from typing import NamedTuple

import msgspec

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.cleaner import CleanerOutput, Reading, Rejection, Span
from loadlens.metering.journal import (
    CLEANERS,
    READINGS_PER_PAGE,
    AnyCleaner,
    Page,
    PageStorage,
    decode_page,
    encode_state,
)
from loadlens.metering.sample_cleaners import get_period_s
from loadlens.models.readings import Stream

RECENT_READING_COUNT = 6


class InvalidTimestamp(NamedTuple):
    timestamp_s: float
    value: float | str
    error_s: float


class TimestampState(msgspec.Struct, array_like=True, gc=False):
    """The validation state of a meter's clock."""

    is_trusted: bool = False  # no fault or jump is pending
    accepted_count: int = 0  # since the last clock jump; saturates at MIN_TRUSTED_TIMESTAMPS
    run_start_s: float = inf  # the time of the first reading since that jump
    pending_jump: tuple[Reading, float] | None = None  # with its arrival uptime
    last_invalid: InvalidTimestamp | None = None  # the last replaced timestamp
    shifted_since_s: float = inf  # start of the readings shifted back by 1 or 2 hours
    # First timestamp that lags by a zone offset (inf if the wall clock jumped), and the offset.
    zone_lag: tuple[float, float] | None = None
    backfill_s: float = inf  # earliest time assigned to a backlog that has no predecessor


class StreamState(msgspec.Struct, array_like=True, gc=False):
    page: Page
    cleaner: AnyCleaner
    timestamps: TimestampState
    first_s: float = inf
    last_s: float = -inf
    late: list[Reading] = []  # deferred to a revision, since they may change closed buckets
    truncate_after_s: float = inf  # the next revision drops journal readings after this time


@dataclass(slots=True)
class Revision:
    """Pages with the late readings merged in. Spans may differ in [`from_s`, `until_s`)."""

    from_s: float = inf
    until_s: float = inf
    stale_page_starts_s: list[float] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)
    cleaner: AnyCleaner | None = None  # set if the last of the pages is the open one
    output: CleanerOutput | None = None


class StreamBuffer:
    """Journals and cleans the readings of `stream`, continuing from `state` if given."""

    __slots__ = (
        "_spans_from_s",
        "_storage",
        "_timing",
        "closed_until_s",
        "output",
        "shift_s",
        "state",
    )

    def __init__(
        self, stream: Stream, timing: BucketTiming, storage: PageStorage, state: StreamState | None
    ) -> None:
        cleaner = CLEANERS[stream.kind]
        self.state = state or StreamState(Page(cleaner()), cleaner(), TimestampState())
        self.output = CleanerOutput(stream)
        self.closed_until_s = -inf  # emitted buckets depend on the spans before this time
        stamped_at_start = stream.kind == "interval" and not stream.stamp_at_end
        self.shift_s = get_period_s(stream) if stamped_at_start else 0.0
        self._timing, self._storage = timing, storage
        self._spans_from_s = inf if state else -inf  # `output` has all spans that end later

    def add_reading(self, reading: Reading) -> None:
        """Append `reading`, or defer it to a revision if it can change a closed bucket."""
        state, time_s = self.state, reading[0]
        if time_s > state.last_s:
            state.last_s = time_s
            cleaner, output = state.cleaner, self.output
            if not state.late and cleaner.can_append(self.closed_until_s, reading, output.stream):
                page = state.page
                if len(page.readings) >= READINGS_PER_PAGE:
                    self._write_page(page)
                    page = state.page = Page(cleaner.copy_state(), page.end_s)
                elif state.first_s == inf:
                    state.first_s = time_s
                page.readings.append(reading)
                cleaner.add_reading(reading, output)
                return
        state.late.append(reading)

    def retract_readings(self, after_s: float, resume_s: float) -> list[Reading]:
        """Remove and return the readings after `after_s`.

        The caller must then add a reading at `resume_s` or later.
        """
        state = self.state
        journaled = [
            reading
            for reading in self.read_journal(after_s)
            if reading[0] <= state.truncate_after_s
        ]
        retracted = [reading for reading in journaled + state.late if reading[0] > after_s]
        state.late = [reading for reading in state.late if reading[0] <= after_s]
        state.truncate_after_s, state.last_s = (
            min(state.truncate_after_s, after_s),
            min(state.last_s, resume_s),
        )
        self.closed_until_s = inf
        return retracted

    def get_reading_at(self, time_s: float) -> Reading | None:
        """Return the reading whose time is exactly `time_s`, or None."""
        for reading in reversed(self.state.late[-READINGS_PER_PAGE:]):
            if reading[0] == time_s:
                return reading
        found = next(self.read_journal(time_s), None)
        return found if found and found[0] == time_s else None

    def get_last_readings(self, count: int) -> list[Reading]:
        """Return up to `count` of the journal's last readings, oldest first."""
        page = self.state.page
        pages = self._read_pages(page.end_s if len(page.readings) >= count else page.after_s)
        return [reading for page in pages for reading in page.readings[-count:]][-count:]

    def has_reading_between(self, from_s: float, until_s: float) -> bool:
        """Return whether the journal has a reading in [`from_s`, `until_s`]."""
        found = next(self.read_journal(from_s), None)
        return found is not None and found[0] <= until_s

    def get_recent_period_s(self) -> float:
        """Return the median gap of the newest readings, including late ones, or 0."""
        if self.output.stream.kind == "interval":
            return get_period_s(self.output.stream)
        return median_low([b - a for a, b in pairwise(self.get_recent_times_s())] or [0.0])

    def get_recent_times_s(self) -> list[float]:
        """Return the ascending times of the newest values, including late ones."""
        state, page = self.state, self.state.page
        from_s = page.end_s if len(page.readings) > RECENT_READING_COUNT else page.after_s
        readings = [reading for page in self._read_pages(from_s) for reading in page.readings]
        readings += state.late[-READINGS_PER_PAGE:]
        times_s = {time_s for time_s, value, _ in readings if value is not None}
        return sorted(time_s for time_s in times_s if time_s <= state.last_s)[
            -RECENT_READING_COUNT:
        ]

    def get_spans(self, from_s: float, until_s: float) -> list[Span]:
        """Return a superset of the spans in [`from_s`, `until_s`), assuming no further reading."""
        output = CleanerOutput(self.output.stream)
        if from_s < self._spans_from_s:
            for index, page in enumerate(self._read_pages(from_s)):
                if (
                    index
                    and page.cleaner.get_mutable_from_s(page.after_s, output.stream) >= until_s
                ):
                    return output.spans
                for reading in page.readings:
                    page.cleaner.add_reading(reading, output)
            self.output.spans, self._spans_from_s = output.spans, from_s
        output.spans, output.horizon_s = self.output.spans.copy(), until_s
        self.state.cleaner.copy_state().flush_pending(output)
        return output.spans

    def discard_spans(self, until_s: float) -> None:
        """Free the cached spans that end by `until_s`."""
        self.output.suspect_spans.clear()  # a revision replays them from the journal
        if until_s > self._spans_from_s:
            self.output.spans = [span for span in self.output.spans if span[1] > until_s]
            self._spans_from_s = until_s

    def pop_rejections(self) -> list[Rejection]:
        """Return and clear the rejections."""
        rejections, self.output.rejections = self.output.rejections, []
        return [rejection for _, rejection in rejections]

    def compute_revision(self) -> Revision | None:
        """Rerun the cleaner from the first late reading until its state converges.

        Returns None if there is no new late reading and no truncation.
        """
        state = self.state
        late = self._pop_new_late_readings()
        if not late and state.truncate_after_s == inf:
            return None
        late_s, merged_count = sorted(late), 0
        output = CleanerOutput(self.output.stream)
        revision, first_s = Revision(output=output), min([*late_s[:1], state.truncate_after_s])
        new_page: Page | None = None
        for page in self._read_pages(first_s):
            if new_page is None:
                cleaner, new_page = page.cleaner, Page(page.cleaner, page.after_s)
                merged_count = bisect_right(late_s, page.after_s)  # their pages were pruned
            elif (
                merged_count == len(late_s)
                and state.truncate_after_s == inf
                and cleaner == page.cleaner
            ):
                revision.until_s = page.after_s
                return revision
            is_open = page.readings is state.page.readings
            end_index = len(late_s) if is_open else bisect_right(late_s, page.end_s)
            merged = {
                reading[0]: reading
                for reading in page.readings
                if reading[0] <= state.truncate_after_s
            }
            merged.update((time_s, late[time_s]) for time_s in late_s[merged_count:end_index])
            merged_count = max(merged_count, end_index)
            if not is_open:
                revision.stale_page_starts_s.append(page.readings[0][0])
            page_size = (
                READINGS_PER_PAGE if is_open or len(merged) > 2 * READINGS_PER_PAGE else len(merged)
            )
            for index, time_s in enumerate(sorted(merged)):
                if index % page_size == 0:
                    new_page = Page(cleaner.copy_state(), new_page.end_s)
                    revision.pages.append(new_page)
                if time_s >= first_s and revision.from_s == inf:
                    revision.from_s = cleaner.get_mutable_from_s(first_s, output.stream)
                new_page.readings.append(merged[time_s])
                rejection_count = len(output.rejections)
                cleaner.add_reading(merged[time_s], output)
                if time_s not in late:
                    del output.rejections[rejection_count:]
        if new_page is not None and not revision.pages:
            revision.pages.append(Page(cleaner.copy_state(), new_page.end_s))
        revision.from_s = min(revision.from_s, cleaner.get_mutable_from_s(first_s, output.stream))
        revision.cleaner = cleaner
        return revision

    def apply_revision(self, revision: Revision) -> None:
        """Replace the journal's pages and the cleaner with those of `revision`."""
        state, pages = self.state, revision.pages
        for start_s in revision.stale_page_starts_s:
            self._storage.delete_page(self.output.stream.key, start_s)
        if pages[0].after_s == -inf:
            state.first_s = pages[0].readings[0][0] if pages[0].readings else inf
        self._spans_from_s, self.output.spans = inf, []
        if revision.output:
            self.output.rejections += revision.output.rejections
            if revision.cleaner:
                self._spans_from_s, self.output.spans = pages[0].after_s, revision.output.spans
        if revision.cleaner:
            state.page, state.cleaner = pages.pop(), revision.cleaner
        for page in pages:
            self._write_page(page)
        state.truncate_after_s, state.last_s = inf, state.page.end_s

    def _pop_new_late_readings(self) -> dict[float, Reading]:
        """Return the late readings not in the journal, by time. The last duplicate wins."""
        state = self.state
        late, state.late = {reading[0]: reading for reading in state.late}, []
        if late and (first_s := min(late)) <= state.page.end_s:
            last_s = min(max(late), state.truncate_after_s)
            for reading in self.read_journal(first_s):
                if reading[0] > last_s:
                    break
                if late.get(reading[0]) == reading:
                    del late[reading[0]]
        return late

    def read_journal(self, from_s: float) -> Iterator[Reading]:
        """Yield the stored readings from the Unix time `from_s` on, in order."""
        for page in self._read_pages(from_s):
            yield from (reading for reading in page.readings if reading[0] >= from_s)

    def _read_pages(self, from_s: float) -> Iterator[Page]:
        """Yield the pages from the one containing `from_s` on, with copies of their cleaners."""
        page = self.state.page
        if from_s <= page.after_s:
            for _, content in self._storage.read_pages(self.output.stream.key, from_s):
                yield decode_page(content)
        yield Page(page.cleaner.copy_state(), page.after_s, page.readings)

    def _write_page(self, page: Page) -> None:
        self._storage.write_page(
            self.output.stream.key, page.readings[0][0], page.end_s, encode_state(page)
        )
