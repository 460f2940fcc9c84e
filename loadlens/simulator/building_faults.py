"""Fault injection into a building's 15-minute records, with ground truth for each fault.

Magnitudes are fractions of a variable's interdecile range (the 90th minus the 10th percentile) in
the two weeks before the fault.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.buildings import Column, Records
from loadlens.models.calendar import FIRST_MONDAY_S
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, WEEK_S

MAGNITUDE_RANGE = (0.3, 0.8)  # of an extra load, relative to the interdecile range
# The final size relative to the mean load, the duration in days, and whether it grows linearly.
LASTING_FAULTS = {"step": (0.25, 12, False), "ramp": (0.4, 35, True), "drop": (-0.3, 12, False)}
_ROWS_PER_HOUR = HOUR_S // QUARTER_S
_ROWS_PER_DAY = 24 * _ROWS_PER_HOUR
_ROWS_PER_WEEK = 7 * _ROWS_PER_DAY
_MIN_CHANGED_ROWS = 4 * _ROWS_PER_HOUR
_MAX_ATTEMPTS = 20


@dataclass(frozen=True)
class VariableRoles:
    """The names of the columns that hold a building's load, heating and cooling."""

    load: str
    heating: str | None = None
    cooling: str | None = None
    scheduled: tuple[str, ...] = ()  # other columns that follow the opening hours


@dataclass(frozen=True)
class BuildingFault:
    """An injected fault, which changed `variables` from `start_s` until before `end_s`."""

    kind: str
    variables: tuple[str, ...]
    start_s: int
    end_s: int
    excess: float  # the sum of the changes to the first variable


@dataclass(frozen=True)
class _FaultWeek:
    """The unmodified columns, and the week that starts at `first_row` (Monday 00:00)."""

    columns: dict[str, Column]
    first_row: int
    roles: VariableRoles
    rng: np.random.Generator
    magnitude: float

    def sample_rows(
        self, start_h: tuple[int, int], duration_h: tuple[int, int], day: int = 0
    ) -> slice:
        first, length = (
            int(self.rng.integers(low * _ROWS_PER_HOUR, high * _ROWS_PER_HOUR + 1))
            for low, high in (start_h, duration_h)
        )
        first += self.first_row + day * _ROWS_PER_DAY
        return slice(first, first + length)

    def get_values(self, name: str) -> Floats:
        return np.asarray(self.columns[name], np.float64)

    def get_history(self, name: str, rows: slice) -> Floats:
        return self.get_values(name)[max(rows.start - 2 * _ROWS_PER_WEEK, 0) : rows.start]

    def add_offset(self, name: str, rows: slice, reference: Floats) -> Floats:
        valid = reference[~np.isnan(reference)]
        low, high = np.percentile(valid, [10, 90]) if len(valid) else (0, 0)
        return np.asarray(self.get_values(name)[rows] + self.magnitude * (high - low))


_Edit = tuple[slice, dict[str, Column]]


def _add_extra_load(week: _FaultWeek, rows: slice) -> _Edit:
    load = week.roles.load
    return rows, {load: week.add_offset(load, rows, week.get_history(load, rows))}


def _sample_overnight_load(week: _FaultWeek) -> _Edit:
    return _add_extra_load(week, week.sample_rows((19, 24), (4, 10), day=int(week.rng.integers(4))))


def _sample_weekend_load(week: _FaultWeek) -> _Edit:
    return _add_extra_load(week, week.sample_rows((0, 12), (8, 36), day=5))


def _sample_heating_with_cooling(week: _FaultWeek) -> _Edit:
    """Simulate a heating valve that leaks during cooling, which raises both loads."""
    heating, cooling = week.roles.heating, week.roles.cooling
    assert heating and cooling
    rows = week.sample_rows((8, 14), (4, 12), day=int(week.rng.integers(5)))
    if not np.all(week.get_values(cooling)[rows][:_MIN_CHANGED_ROWS] > 0):
        return rows, {}
    return rows, {
        # Heating is constant in summer, so the range of the whole series scales the leak.
        heating: week.add_offset(heating, rows, week.get_values(heating)),
        cooling: week.add_offset(cooling, rows, week.get_history(cooling, rows)),
    }


def _sample_shifted_schedule(week: _FaultWeek) -> _Edit:
    days = int(week.rng.integers(2, 5))
    rows = week.sample_rows((0, 0), (24 * days, 24 * days), day=int(week.rng.integers(2)))
    shift = int(
        week.rng.integers(2 * _ROWS_PER_HOUR, 4 * _ROWS_PER_HOUR + 1) * week.rng.choice([-1, 1])
    )
    roles = week.roles
    names = filter(None, (roles.load, roles.heating, roles.cooling, *roles.scheduled))
    return rows, {
        name: week.columns[name][rows.start - shift : rows.stop - shift] for name in names
    }


def _sample_stuck_sensor(week: _FaultWeek) -> _Edit:
    numeric_names = [name for name, column in week.columns.items() if column.dtype != object]
    name = str(week.rng.choice(numeric_names))
    rows = week.sample_rows((0, 6 * 24), (4, 24))
    return rows, {name: np.full(rows.stop - rows.start, week.columns[name][rows.start - 1])}


_EDIT_SAMPLERS: dict[str, Callable[[_FaultWeek], _Edit]] = {
    "overnight": _sample_overnight_load,
    "weekend": _sample_weekend_load,
    "heating_with_cooling": _sample_heating_with_cooling,
    "shifted_schedule": _sample_shifted_schedule,
    "stuck_sensor": _sample_stuck_sensor,
}
BUILDING_FAULT_KINDS = tuple(_EDIT_SAMPLERS)


def inject_building_faults(
    records: Records,
    roles: VariableRoles,
    seed: int,
    from_s: int,
    kinds: Sequence[str] = BUILDING_FAULT_KINDS,
    magnitude_range: tuple[float, float] = MAGNITUDE_RANGE,
) -> tuple[Records, list[BuildingFault]]:
    """Inject one fault into each complete local week that starts at or after `from_s`.

    `records` must have a row for every 15 minutes, and `roles` names its columns. The faults cycle
    through `kinds`, with magnitudes drawn uniformly from `magnitude_range`. A fault that would
    change less than four hours of values (in a gap, or a heater stuck at zero in July) is drawn
    again. Returns a modified copy of `records` and the injected faults.
    """
    assert records.start_s is not None and records.offset_s is not None
    rng = np.random.default_rng(seed)
    applicable_kinds = [
        kind
        for kind in kinds
        if kind != "heating_with_cooling" or (roles.heating and roles.cooling)
    ]
    kind_cycle = cycle(np.roll(applicable_kinds, seed).tolist())
    local_s = records.start_s + records.offset_s
    week_start_rows = np.flatnonzero(
        ((local_s - FIRST_MONDAY_S) % WEEK_S == 0) & (records.start_s >= from_s)
    )
    columns = {name: column.copy() for name, column in records.columns.items()}
    faults = []
    week_start_rows = week_start_rows[week_start_rows + _ROWS_PER_WEEK < len(records)]
    for first_row, kind in zip(week_start_rows.tolist(), kind_cycle, strict=False):
        week = _FaultWeek(records.columns, first_row, roles, rng, rng.uniform(*magnitude_range))
        for rows, values in _iter_effective_edits(week, kind):
            first = next(iter(values))
            excess = np.nansum(np.asarray(values[first], np.float64) - week.get_values(first)[rows])
            for name, column in values.items():
                columns[name][rows] = column
            start_s, end_s = records.start_s[[rows.start, rows.stop]].tolist()
            faults.append(BuildingFault(kind, tuple(values), start_s, end_s, float(excess)))
            break
    return replace(records, columns=columns), faults


def _iter_effective_edits(week: _FaultWeek, kind: str) -> Iterator[_Edit]:
    for _ in range(_MAX_ATTEMPTS):
        rows, values = _EDIT_SAMPLERS[kind](week)
        if values:
            name, edited = next(iter(values.items()))
            change = np.abs(np.asarray(edited, np.float64) - week.get_values(name)[rows])
            if np.count_nonzero(change > 0) >= _MIN_CHANGED_ROWS:
                yield rows, values


def inject_lasting_fault(
    records: Records, load: str, kind: str, start_s: int
) -> tuple[Records, BuildingFault]:
    """Add one of the LASTING_FAULTS to the column `load`, from `start_s` on.

    Returns the records of the fault's duration, and the fault. A drop ends at a load of zero.
    """
    assert records.start_s is not None
    fraction, day_count, is_ramp = LASTING_FAULTS[kind]
    end_s = start_s + day_count * DAY_S
    mean = np.nanmean(np.asarray(records.columns[load], np.float64))
    records = records.select_rows(slice(*records.start_s.searchsorted((start_s, end_s))))
    assert records.start_s is not None
    progress = (records.start_s - start_s) / (end_s - start_s) if is_ramp else 1
    values = np.asarray(records.columns[load], np.float64)
    faulty_values = np.maximum(values + fraction * mean * progress, np.minimum(values, 0))
    fault = BuildingFault(kind, (load,), start_s, end_s, float(np.nansum(faulty_values - values)))
    return replace(records, columns=records.columns | {load: faulty_values}), fault
