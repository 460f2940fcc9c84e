"""Co-occurrence counts over a sliding window of records, updated incrementally."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import time
from typing import NamedTuple
from zoneinfo import ZoneInfo

from loadlens.models.buildings import TEXT, Record, Records
from loadlens.models.habits.changes import RecordChange, RecordReader
from loadlens.models.habits.counts import CooccurrenceCounts, assign_blocks
from loadlens.models.habits.history import RecordArchive, to_records
from loadlens.models.habits.levels import learn_levels
from loadlens.models.habits.settings import HabitSettings

MAX_STATES = 50  # a text variable with more distinct values is treated as free text and omitted


class CountWindow(NamedTuple):
    """The records that start in [`from_s`, `until_s`)."""

    from_s: int
    until_s: int

    def read_records(self, archive: RecordArchive) -> Records:
        """Return the window's records from `archive`."""
        return archive.read_range(self.from_s, self.until_s)


class LevelBoundaries(NamedTuple):
    """Level edges by variable, and the starts of the time bands. Stored by position."""

    edges: dict[str, tuple[float, ...]]
    time_bands: tuple[time, ...]


class WindowCounts:
    """The `levels` and `cooccurrences` of the records in `window`, initially read from `archive`.

    Numeric variables that have no edges in `boundaries` are omitted.
    """

    def __init__(
        self,
        settings: HabitSettings,
        zone: ZoneInfo,
        units: Mapping[str, str],
        boundaries: LevelBoundaries,
        window: CountWindow,
        archive: RecordArchive,
    ) -> None:
        self.boundaries, self._zone, self._units, self._window = boundaries, zone, units, window
        records = window.read_records(archive)
        self._label_counts = {n: Counter(records.columns[n]) for n, u in units.items() if u == TEXT}
        self._labels = self._get_current_labels()
        edges, time_bands = boundaries
        columns = {n: c for n, c in records.columns.items() if self._labels.get(n, n in edges)}
        self.levels = learn_levels(
            replace(records, columns=columns), edges, time_bands, settings.calendar
        )
        self.cooccurrences = CooccurrenceCounts(len(self.levels.scales))
        self.cooccurrences.add_records(assign_blocks(records), self.levels.encode_records(records))

    def move_window(
        self, window: CountWindow, changes: Sequence[RecordChange], read_rows: RecordReader
    ) -> bool:
        """Update the counts to `window` and `changes`, reading only the records that differ.

        Return False if a text variable gained or lost a label. The object must then be rebuilt.
        """
        old_window, self._window = self._window, window
        after = dict(read_rows(old_window.from_s, min(window.from_s, old_window.until_s)))
        after.update((change.start_s, change.after) for change in changes)
        before = after | {change.start_s: change.before for change in changes}
        removed = self._select_records(before, old_window)
        added = self._select_records(after, window)
        for name, label_counts in self._label_counts.items():
            label_counts.update(added.columns[name])
            label_counts -= Counter(removed.columns[name])
        if self._get_current_labels() != self._labels:
            return False
        encode_records = self.levels.encode_records
        self.cooccurrences.remove_records(assign_blocks(removed), encode_records(removed))
        self.cooccurrences.add_records(assign_blocks(added), encode_records(added))
        return True

    def _select_records(self, records: Mapping[int, Record | None], window: CountWindow) -> Records:
        rows = [
            (start_s, record)
            for start_s, record in records.items()
            if record and window.from_s <= start_s < window.until_s
        ]
        return to_records(rows, self._zone, self._units)

    def _get_current_labels(self) -> dict[str, set[str]]:
        labels = {name: counts.keys() - {None} for name, counts in self._label_counts.items()}
        return {name: seen if len(seen) <= MAX_STATES else set() for name, seen in labels.items()}
