"""Discretization: the levels of a building's variables, and the encoding of records as levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, time
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Floats, Ints
from loadlens.errors import InputError
from loadlens.models.buildings import Column, Records
from loadlens.models.calendar import get_hour_of_week
from loadlens.models.habits.edges import learn_band_starts_min, learn_edges
from loadlens.models.habits.scales import SWITCH_LABELS, Scale
from loadlens.models.readings import DAY_S
from loadlens.models.work_calendar import EMPTY_CALENDAR, WorkCalendar

Codes = NDArray[np.int32]  # (records, variables)
TimeBands = Literal["learned", "paper"] | Sequence[time]

MISSING = -1
WEEKEND_START_HOUR = 120  # Saturday 00:00, as an hour of the week
ENERGY_WEIGHT = 4.0  # of a load, relative to other variables
MAX_LEVELS_FOR_BANDS = 12
LABELS_BY_LEVEL_COUNT = {
    1: ("steady",),
    2: ("low", "high"),
    3: ("low", "medium", "high"),
    4: ("low", "medium", "high", "very high"),
    5: ("very low", "low", "medium", "high", "very high"),
}
# The PVAD paper labels each band with the starts of its first and last quarter hours.
PAPER_BANDS = ("06:15-08:00", "08:15-12:00", "12:15-17:30", "17:45-23:00", "23:15-06:00")
DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY_LABELS = {*DAY_NAMES, *(name[:3] for name in DAY_NAMES), "weekday", "weekend"}


@dataclass(frozen=True)
class Levels:
    """One scale per variable. The field names are stored keys in the learner's state."""

    scales: tuple[Scale, ...]
    # The parts of `calendar`.
    holidays: tuple[date, ...] = ()
    holiday_regions: tuple[str, ...] = ()
    closures: tuple[tuple[date, date], ...] = ()

    @property
    def calendar(self) -> WorkCalendar:
        """The days off, which are treated as weekend days."""
        return WorkCalendar(self.holiday_regions, frozenset(self.holidays), self.closures)

    @property
    def edges(self) -> dict[str, tuple[float, ...]]:
        """The level edges of each numeric variable."""
        return {scale.name: scale.edges for scale in self.scales if scale.kind == "number"}

    @property
    def time_bands(self) -> tuple[time, ...]:
        """The local start time of each band."""
        starts_min = next((scale.edges for scale in self.scales if scale.kind == "time"), ())
        return tuple(time(*divmod(int(start_min), 60)) for start_min in starts_min)

    def encode_records(self, records: Records) -> Codes:
        """Return the levels of `records`, shape (records, scales), with MISSING for no value."""
        codes = np.full((len(records), len(self.scales)), MISSING, dtype=np.int32)
        for j, scale in enumerate(self.scales):
            if scale.kind == "time":
                next_bands = np.searchsorted(scale.edges, _compute_minutes(records), side="right")
                codes[:, j] = (next_bands - 1) % len(scale.edges)
            elif scale.kind == "day":
                codes[:, j] = _compute_day_types(records, self.calendar)
            elif scale.name in records.columns:
                codes[:, j] = _encode_column(scale, records.columns[scale.name])
        return codes


def learn_levels(
    records: Records,
    edges: Mapping[str, Sequence[float]] | None = None,
    time_bands: TimeBands = "learned",
    calendar: WorkCalendar = EMPTY_CALENDAR,
) -> Levels:
    """Return levels for the time of day, the day type and each non-empty column of `records`.

    `edges` fixes the level edges of the variables that it names. `time_bands` is "learned", "paper"
    or the bands' local start times. The days off in `calendar` are treated as weekend days.
    """
    scales = []
    for name, column in records.columns.items():
        fixed_edges, unit = (edges or {}).get(name), records.units.get(name, "")
        if column.dtype != object:
            values = np.asarray(column, dtype=np.float64)
            if fixed_edges is not None or np.isfinite(values).any():
                scale = _build_numeric_scale(name, values[np.isfinite(values)], fixed_edges, unit)
                scales.append(replace(scale, tells_time=_is_timestamp_component(values, records)))
        elif labels := {value for value in set(column.tolist()) if isinstance(value, str)}:
            if fixed_edges:
                raise InputError(f"{name} is a text variable and has no edges: remove its levels")
            is_day_name = records.start_s is not None and set(map(str.lower, labels)) <= DAY_LABELS
            scales.append(Scale(name, "text", tuple(sorted(labels)), tells_time=is_day_name))
    levels = Levels(
        tuple(scales), tuple(sorted(calendar.dates)), calendar.regions, calendar.closures
    )
    if records.start_s is None:
        return levels
    calendar_scales = [Scale(_make_unique_name("day_type", records), "day", ("weekday", "weekend"))]
    if time_bands != "learned" or (records.period_s or 0) < DAY_S:
        calendar_scales.insert(0, _build_time_scale(records, levels, time_bands))
    return replace(levels, scales=(*calendar_scales, *scales))


def compute_local_times_s(records: Records) -> Ints:
    """Return the local clock time of each of `records`, in seconds since 1970."""
    if records.start_s is None:
        raise InputError("the records have no timestamps: use a table with a time column")
    return records.start_s if records.offset_s is None else records.start_s + records.offset_s


def _compute_minutes(records: Records) -> Ints:
    """Return each record's local minute of the day."""
    return compute_local_times_s(records) % DAY_S // 60


def _compute_day_types(records: Records, calendar: WorkCalendar) -> Ints:
    """Return 0 for each record on a weekday, and 1 on a weekend, holiday or closure."""
    times_s = compute_local_times_s(records)
    is_weekend = get_hour_of_week(times_s) >= WEEKEND_START_HOUR
    return (is_weekend | calendar.is_day_off(times_s // DAY_S)).astype(np.int64)


def _encode_column(scale: Scale, column: Column) -> Ints:
    if scale.kind == "text":
        code_by_label = {label: code for code, label in enumerate(scale.labels)}
        return np.array([code_by_label.get(text, MISSING) for text in column.tolist()], np.int64)
    values = np.asarray(column, dtype=np.float64)
    return np.where(np.isfinite(values), np.searchsorted(scale.edges, values, "right"), MISSING)


def _make_unique_name(name: str, records: Records) -> str:
    return _make_unique_name(f"{name}_", records) if name in records.columns else name


def _build_numeric_scale(
    name: str, values: Floats, fixed_edges: Sequence[float] | None, unit: str
) -> Scale:
    edges = learn_edges(values) if fixed_edges is None else tuple(map(float, fixed_edges))
    if edges == (0.5,) and not unit and np.isin(values, (0, 1)).all():
        return Scale(name, "number", SWITCH_LABELS, edges)
    level_count = len(edges) + 1
    numbered_labels = tuple(f"level {level + 1}" for level in range(level_count))
    labels = LABELS_BY_LEVEL_COUNT.get(level_count, numbered_labels)
    return Scale(name, "number", labels, edges, unit)


def _is_timestamp_component(values: Floats, records: Records) -> bool:
    """Return whether `values` map one-to-one to the time of day, hour, day of the week or month."""
    if records.start_s is None or not _is_evenly_spaced(values):
        return False
    start_s = compute_local_times_s(records)
    components = [start_s % DAY_S]
    for times_s in (start_s, start_s + (records.period_s or 0)):
        months = times_s.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12
        components += [times_s % DAY_S // 3600, times_s // DAY_S % 7, months]
    for component in components:
        lookup = np.full(component.max() + 1, np.nan)
        lookup[component] = values
        mapped_values = np.sort(lookup[np.isfinite(lookup)])
        if np.array_equal(lookup[component], values) and np.diff(mapped_values).all():
            return True
    return False


def _is_evenly_spaced(values: Floats) -> bool:
    steps = np.diff(np.sort(values[np.isfinite(values)]))
    steps = steps[steps > 0]
    return len(steps) > 1 and np.allclose(steps, steps[0])


def _build_time_scale(records: Records, levels: Levels, bands: TimeBands) -> Scale:
    name = _make_unique_name("time_of_day", records)
    starts_min: tuple[int, ...] = (0,)
    if bands == "paper":
        bands = [time.fromisoformat(band[:5]) for band in PAPER_BANDS]
    if not isinstance(bands, str):
        starts_min = tuple(sorted({60 * start.hour + start.minute for start in bands})) or (0,)
    elif len(records):
        codes = levels.encode_records(records).astype(np.int64)
        columns = [
            (codes[:, j], ENERGY_WEIGHT if scale.is_energy else 1.0)
            for j, scale in enumerate(levels.scales)
            if not scale.tells_time and len(scale.labels) <= MAX_LEVELS_FOR_BANDS
        ]
        day_types = _compute_day_types(records, levels.calendar)
        starts_min = learn_band_starts_min(_compute_minutes(records), day_types, columns)
    starts = [f"{start_min // 60:02}:{start_min % 60:02}" for start_min in starts_min]
    ends = starts[1:] + starts[:1]
    labels = tuple(f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
    is_paper = starts == [band[:5] for band in PAPER_BANDS]
    return Scale(name, "time", PAPER_BANDS if is_paper else labels, tuple(map(float, starts_min)))
