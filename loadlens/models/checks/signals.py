"""A building's records as the quantities that checks compare: numbers, states and start rates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.buildings import Records
from loadlens.models.readings import HOUR_S, QUARTER_S
from loadlens.models.tariffs import TimeWindow
from loadlens.models.units import KW_PER_UNIT, TO_KILO
from loadlens.models.work_calendar import EMPTY_CALENDAR, WorkCalendar

ON_STATES = {"on", "true", "1", "yes", "occupied", "occ", "running", "run", "active", "detected"}
OFF_STATES = {
    *("off", "false", "0", "no", "unoccupied", "unocc", "vacant"),
    *("stopped", "stop", "idle", "inactive", "clear"),
}
ON_THRESHOLD = 0.5  # for a 0/1 status, whose record is the fraction of the time that it was on
MAX_FRACTION = 1.1  # a control signal that has exceeded this is in percent
MIN_FAHRENHEIT = 45  # a temperature without a unit that has exceeded this is in °F
RUNNING_FRACTION = 0.25  # of a load's highest value
MIN_RUNNING_KW = 0.1

type Range = tuple[float, float]


@dataclass(frozen=True)
class Signals:
    """Derives arrays with one element per record from `records`, with NaN for an unknown value.

    A result depends only on the records up to its own, so batch boundaries do not affect it.
    `earlier_ranges` has the lowest and highest value of variables before `records`. `starts_s` has
    the Unix times at which variables switched on, if they are known more exactly than by record.
    """

    records: Records
    calendar: WorkCalendar = EMPTY_CALENDAR
    earlier_ranges: Mapping[str, Range] = field(default_factory=dict)
    starts_s: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def start_s(self) -> Ints:
        assert self.records.start_s is not None
        return self.records.start_s

    @property
    def local_s(self) -> Ints:
        offset_s = self.records.offset_s
        return self.start_s if offset_s is None else self.start_s + offset_s

    @property
    def period_s(self) -> int:
        return self.records.period_s or QUARTER_S

    def get_values(self, name: str) -> Floats:
        """Return the measured values of `name`. Text is 1 for an on state and 0 for an off one."""
        column = self.records.columns[name]
        if column.dtype == object:
            texts = column.tolist()
            value_by_text = {text: parse_state(text) for text in set(texts)}
            values = np.array([value_by_text[text] for text in texts], np.float64)
        else:
            values = np.asarray(column, np.float64)
        return np.where(np.isfinite(values) & self._is_measured(name), values, np.nan)

    def match_text(self, name: str, text: str) -> Floats:
        """Return 1 where the text variable `name` equals `text` in any case, and 0 elsewhere."""
        states, text = self.records.columns[name].tolist(), text.casefold()
        matches = [np.nan if state is None else state.casefold() == text for state in states]
        return np.where(self._is_measured(name), np.array(matches, np.float64), np.nan)

    def compute_ranges(self, name: str) -> tuple[Floats, Floats]:
        """Return the lowest and the highest value of `name` up to each record."""
        values, (low, high) = self.get_values(name), self.earlier_ranges.get(name, (np.nan, np.nan))
        return np.fmin(np.fmin.accumulate(values), low), np.fmax(np.fmax.accumulate(values), high)

    def get_fraction(self, name: str) -> Floats:
        """Return the control signal `name`, which is in percent, volts or 0 to 1, as 0 to 1."""
        if full_scale := {"%": 100, "V": 10}.get(self.records.units.get(name, "")):
            return self.get_values(name) / full_scale
        return self.get_values(name) / np.where(self.compute_ranges(name)[1] > MAX_FRACTION, 100, 1)

    def get_kw(self, name: str) -> Floats:
        """Return the mean power of the meter `name`."""
        unit = self.records.units[name]
        kw_per_unit = TO_KILO[unit] * (1 if unit in KW_PER_UNIT else HOUR_S / self.period_s)
        return self.get_values(name) * kw_per_unit

    def get_on_state(self, name: str) -> Floats:
        """Return 1 where the status, count or load `name` is on, and 0 where it is off.

        A load is on above RUNNING_FRACTION of its highest value. Its state is unknown until it has
        also been below that, because a constant load may be standby power.
        """
        values = self.get_values(name)
        if self.records.units.get(name) not in TO_KILO:
            return np.where(np.isnan(values), np.nan, values > ON_THRESHOLD)
        low, high = self.compute_ranges(name)
        is_on = (values > RUNNING_FRACTION * high) & (self.get_kw(name) >= MIN_RUNNING_KW)
        return np.where(~np.isnan(values) & (low <= RUNNING_FRACTION * high), is_on, np.nan)

    def is_fahrenheit(self, name: str) -> Bools:
        """Return whether the temperature `name` is in °F, by its unit or else by its values."""
        if (letter := self.records.units.get(name, "")[-1:].upper()) in ("C", "F", "K"):
            return np.full(len(self.start_s), letter == "F")
        return self.compute_ranges(name)[1] > MIN_FAHRENHEIT

    def get_occupancy(self, source: str | tuple[TimeWindow, ...]) -> Floats:
        """Return 1 where the variable or the schedule `source` is occupied, and 0 elsewhere."""
        if isinstance(source, str):
            return self.get_on_state(source)
        is_scheduled = np.any([window.contains_times(self.local_s) for window in source], axis=0)
        is_day_off = self.calendar.is_day_off(self.local_s // (24 * HOUR_S))
        return np.asarray(is_scheduled & ~is_day_off, np.float64)

    def count_hourly_starts(self, name: str) -> Floats:
        """Return how often `name` switched on in the hour up to the end of each record."""
        states, end_s = self.get_on_state(name), self.start_s + self.period_s
        starts_s = self.starts_s.get(name)
        if starts_s is None:
            starts_s = find_start_times_s(self.start_s, states)
        counts = np.searchsorted(starts_s, end_s) - np.searchsorted(starts_s, end_s - HOUR_S)
        return np.where(np.isnan(self.get_values(name)), np.nan, counts)

    def _is_measured(self, name: str) -> Bools | bool:
        return ~self.records.estimated[name] if name in self.records.estimated else True


def parse_state(text: str | None) -> float:
    """Return 1 if `text` is one of ON_STATES, 0 if it is one of OFF_STATES, and otherwise NaN."""
    state = (text or "").strip().casefold()
    return 1.0 if state in ON_STATES else 0.0 if state in OFF_STATES else np.nan


def find_start_times_s(times_s: Ints | Floats, states: Floats) -> Floats:
    """Return the elements of `times_s` at which `states` (0, 1 or NaN) change from 0 to 1."""
    is_known = ~np.isnan(states)
    return np.asarray(times_s[is_known][1:][np.diff(states[is_known]) > 0], np.float64)
