"""A sliding window over the pages of one series."""

from dataclasses import replace

import numpy as np

from loadlens.metering.batch import StreamSeries
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.pipeline.pull.series import Page
from loadlens.pipeline.pull.streams import SeriesStream

# Metering evaluates a reading by its neighbours, so a window has this much context on each side.
CONTEXT_S = DAY_S
CONTEXT_READINGS = 200


class ReadingBuffer:
    """Holds the readings of `source` from `from_s` on, and fetches pages as they are needed."""

    def __init__(self, source: SeriesStream, from_s: float) -> None:
        self.source, self._from_s = source, from_s
        self._pages = source.series.iter_pages(from_s)
        self._is_exhausted = False
        dtype = object if source.stream.kind == "state" else float
        self._readings = Page(np.empty(0), np.empty(0, dtype))

    @property
    def first_s(self) -> float:
        """The `from_s` with which a new buffer would continue like this one."""
        return float(self._readings.time_s[0]) if len(self._readings.time_s) else self._from_s

    def fetch_window(self, from_s: int, until_s: int, max_readings: int) -> int:
        """Fetch [from_s, until_s) and its context, and return the end of that window.

        A window with over `max_readings` is shortened to a whole number of days, at least one.
        """
        while True:
            time_s = self._readings.time_s
            limit_index = np.searchsorted(time_s, from_s) + max_readings
            if limit_index < len(time_s):
                day_count = max(int(time_s[limit_index] - from_s) // DAY_S, 1)
                until_s = min(until_s, from_s + day_count * DAY_S)
            if self._is_exhausted or self._find_context_end(until_s) < len(time_s):
                return until_s
            self._fetch_page()

    def build_stream_series(self, until_s: int, phase: str) -> StreamSeries:
        """Return the readings up to the context after `until_s`, as those of the given `phase`."""
        _, stream, scale, offset = self.source
        end = self._find_context_end(until_s)
        time_s, values = (array[:end] for array in self._readings)
        values = values if stream.kind == "state" else values * scale + offset
        is_held = stream.kind not in ("register", "interval")
        if is_held and end > len(self._readings.time_s) > 1:
            # The last value of the series holds for one step, as the last row of a file does.
            step_s = min(float(np.median(np.diff(time_s[-CONTEXT_READINGS:]))), HOUR_S)
            time_s = np.append(time_s, time_s[-1] + step_s)
            values = np.append(values, np.array([None], values.dtype))
        return StreamSeries(replace(stream, phase=phase), time_s, values)

    def discard_before(self, from_s: int) -> None:
        """Discard the readings that precede the context of a window that starts at `from_s`."""
        by_time, by_count = np.searchsorted(self._readings.time_s, [from_s - CONTEXT_S, from_s])
        start = max(min(by_time, by_count - CONTEXT_READINGS), 0)
        self._readings = Page(*(array[start:] for array in self._readings))

    def _find_context_end(self, until_s: int) -> int:
        by_time, by_count = np.searchsorted(self._readings.time_s, [until_s + CONTEXT_S, until_s])
        return int(max(by_time, by_count + CONTEXT_READINGS))

    def _fetch_page(self) -> None:
        if (page := next(self._pages, None)) is None:
            self._is_exhausted = True
            return
        time_s, values = map(np.concatenate, zip(self._readings, page, strict=True))
        is_last_at_time = np.diff(time_s, append=np.inf) > 0
        self._readings = Page(time_s[is_last_at_time], values[is_last_at_time])
