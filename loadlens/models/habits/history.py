"""Columnar access to a building's stored records, and a cache of the most recent days."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise, repeat
from types import NoneType
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.buildings import TEXT, Column, Record, Records
from loadlens.models.calendar import get_utc_offsets_s
from loadlens.models.habits.changes import RecordReader
from loadlens.models.habits.levels import compute_local_times_s
from loadlens.models.readings import DAY_S, QUARTER_S
from loadlens.solvers.sliding_sort import argsort_rows, update_sort_order

SLOTS_PER_DAY = DAY_S // QUARTER_S
DAYS_PER_READ = 14  # records take ten times as much memory in rows as in columns
MAX_CACHED_DAYS = 80
MAX_MAGNITUDE = 1e15  # some sensors send the largest float as an error code, and its sums overflow


def to_records(
    rows: Sequence[tuple[int, Record]], zone: ZoneInfo, units: Mapping[str, str]
) -> Records:
    """Convert `rows` of (start_s, record) to one column for each variable in `units`."""
    start_s = np.array([start for start, _ in rows], np.int64)
    records = [record for _, record in rows]
    columns: dict[str, Column] = {}
    for name, unit in units.items():
        is_text = unit == TEXT
        values = list(map(dict.get, records, repeat(name)))
        # A value of the other type was stored before the variable's kind changed.
        if set(map(type, values)) - {NoneType, str if is_text else float}:
            values = [value if isinstance(value, str) == is_text else None for value in values]
        columns[name] = np.array(values, object if is_text else np.float64)
    numeric_units = {name: unit for name, unit in units.items() if unit != TEXT}
    return Records(columns, numeric_units, start_s, get_utc_offsets_s(start_s, zone), QUARTER_S)


class RecordArchive:
    """Reads stored records as columns.

    `newest` holds the last stored records, which are served from memory instead of `read_rows`.
    """

    def __init__(
        self, read_rows: RecordReader, zone: ZoneInfo, units: Mapping[str, str], newest: Records
    ) -> None:
        self.read_rows, self._zone, self._units, self._newest = read_rows, zone, units, newest

    def read_range(self, from_s: int, until_s: int) -> Records:
        """Return the non-empty records that start in [`from_s`, `until_s`)."""
        start_s = self._newest.start_s
        assert start_s is not None
        first, end = start_s.searchsorted((from_s, until_s)).tolist()
        read_until_s = int(start_s[:1].min(initial=until_s))
        boundaries_s = [*range(from_s, read_until_s, DAYS_PER_READ * DAY_S), read_until_s]
        chunks = [
            to_records(rows, self._zone, self._units)
            for interval_s in pairwise(boundaries_s)
            if (rows := [row for row in self.read_rows(*interval_s) if row[1]])
        ]
        chunks.append(self._newest.select_rows(slice(first, end)))
        return _concatenate_records(chunks) if len(chunks) > 1 else chunks[0]


def _concatenate_records(chunks: Sequence[Records]) -> Records:
    def concatenate_arrays(arrays: Iterable[Any]) -> Any:
        return np.concatenate(list(arrays))

    names = chunks[0].columns
    return replace(
        chunks[0],
        columns={n: concatenate_arrays(chunk.columns[n] for chunk in chunks) for n in names},
        start_s=concatenate_arrays(chunk.start_s for chunk in chunks),
        offset_s=concatenate_arrays(chunk.offset_s for chunk in chunks),
    )


class SortedHistory(NamedTuple):
    """Consecutive local days. Both arrays have the shape (variables, quarter hours)."""

    values: Floats
    order: Ints  # the argsort of each variable's values


class DayCache:
    """A cache of recent local days, each as a (variables, SLOTS_PER_DAY) array.

    A day is identified by its number since 1970-01-01.
    """

    def __init__(self, units: Mapping[str, str], zone: ZoneInfo) -> None:
        self._units, self._zone = units, zone
        self._values_by_day: dict[int, Floats] = {}
        self._last_sort: tuple[range, Ints] | None = None  # the last requested days and their order
        self.text_by_code: dict[float, str] = {}

    def to_matrix(self, records: Records) -> Floats:
        """Return `records` as a (records, variables) array.

        Text is encoded as its CRC-32, so that a code is independent of the other values seen.
        """
        matrix = np.empty((len(records), len(records.columns)))
        for j, column in enumerate(records.columns.values()):
            if column.dtype == object:
                texts = column.tolist()
                codes = {text: float(zlib.crc32(text.encode())) for text in set(texts) - {None}}
                self.text_by_code.update({code: text for text, code in codes.items()})
                matrix[:, j] = [codes.get(text, np.nan) for text in texts]
            else:
                matrix[:, j] = column
        return matrix.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE, out=matrix)

    def get_days_before(self, day: int, day_count: int, archive: RecordArchive) -> SortedHistory:
        """Return the `day_count` days before `day`, reading uncached ones from `archive`."""
        days = range(day - day_count, day)
        if uncached := [earlier for earlier in days if earlier not in self._values_by_day]:
            self._load_days(uncached[0], uncached[-1] + 1, archive)
        values = np.concatenate([self._values_by_day[earlier] for earlier in days], axis=1)
        if self._last_sort and self._last_sort[0] == days:
            order = self._last_sort[1]
        elif self._last_sort and self._last_sort[0] == range(days.start - 1, day - 1):
            newest_order = argsort_rows(self._values_by_day[day - 1])
            order = update_sort_order(values, self._last_sort[1], newest_order)
        else:
            order = argsort_rows(values)
        self._last_sort = days, order
        return SortedHistory(values, order)

    def evict_days(self, days: Iterable[int]) -> None:
        """Remove `days` from the cache."""
        for day in days:
            self._values_by_day.pop(day, None)
            if self._last_sort and day in self._last_sort[0]:
                self._last_sort = None

    def evict_all_days(self) -> None:
        """Remove every day from the cache."""
        self.evict_days(list(self._values_by_day))

    def evict_expired_days(self, today: int) -> None:
        """Remove the days over MAX_CACHED_DAYS before `today`, and bound `text_by_code`."""
        self.evict_days([day for day in self._values_by_day if day < today - MAX_CACHED_DAYS])
        if len(self.text_by_code) > MAX_CACHED_DAYS * SLOTS_PER_DAY * len(self._units):
            self.evict_all_days()
            self.text_by_code.clear()

    def _load_days(self, first_day: int, end_day: int, archive: RecordArchive) -> None:
        records = archive.read_range(self._get_midnight_s(first_day), self._get_midnight_s(end_day))
        grid = np.full((len(self._units), (end_day - first_day) * SLOTS_PER_DAY), np.nan)
        slots = compute_local_times_s(records) // QUARTER_S - first_day * SLOTS_PER_DAY
        # Some zones change their UTC offset at midnight.
        in_range = (slots >= 0) & (slots < grid.shape[1])
        grid[:, slots[in_range]] = self.to_matrix(records)[in_range].T
        days = grid.reshape(len(grid), -1, SLOTS_PER_DAY).swapaxes(0, 1)
        self._values_by_day.update(enumerate(days, first_day))

    def _get_midnight_s(self, day: int) -> int:
        return int((datetime(1970, 1, 1, tzinfo=self._zone) + timedelta(day)).timestamp())
