"""Model input: windows of consecutive hours, and the only code that builds them from a home.

A final estimate uses the window of a local week. A live estimate uses the trailing 168 hours.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.appliances.nan_statistics import compute_nan_mean, compute_nan_quantiles
from loadlens.models.appliances.signatures import SIGNATURE_SIZE, compute_signatures
from loadlens.models.calendar import FIRST_MONDAY_S, HOURS_PER_WEEK, get_hour_of_week
from loadlens.models.homes import HomeHours, HomeMinutes, MinutePower
from loadlens.models.readings import HOUR_S, WEEK_S

MAX_WEEK_HOURS = 169
LOOKBACK_HOURS = HOURS_PER_WEEK - 1
MIN_SUMMARY_HOURS = 72
SUMMARY_QUANTILES = (0.1, 0.5, 0.9)
HISTORY_WEEKS = 52
SUMMARY_SIZE = 1 + len(SUMMARY_QUANTILES)
HISTORY_SHAPE = (HISTORY_WEEKS, SUMMARY_SIZE + SIGNATURE_SIZE)


@dataclass(frozen=True)
class Windows:
    """m rows of n consecutive hours. NaN is a missing hour or padding.

    `history[i, j]` is `summarize_weeks` of the week j + 1 weeks before the one that contains the
    last hour of row i.
    """

    slots: Ints  # (m, n) hour of the local week; Monday 00:00 is 0
    mains_kwh: Floats  # (m, n)
    measured_kwh: dict[str, Floats] = field(default_factory=dict)  # (m, n) per submeter
    history: Floats | None = None  # (m, *HISTORY_SHAPE)
    minutes: HomeMinutes | None = None  # its arrays start with the axes (m, n)
    temperature_c: Floats | None = None  # (m, n)

    def __len__(self) -> int:
        return len(self.slots)

    def select_hours(self, index: Any, history: Floats | None) -> Windows:
        """Return the hours that the NumPy `index` into the axes (m, n) selects, with `history`."""
        return Windows(
            self.slots[index],
            self.mains_kwh[index],
            {name: kwh[index] for name, kwh in self.measured_kwh.items()},
            history,
            self.minutes and self.minutes.map_arrays(lambda values: values[index]),
            None if self.temperature_c is None else self.temperature_c[index],
        )

    def select_rows(self, rows: slice | Ints | Bools) -> Windows:
        """Return the windows that the slice, indices or mask `rows` select."""
        return self.select_hours(rows, None if self.history is None else self.history[rows])

    def select_last_hours(self, hour_count: int) -> Windows:
        """Return the last `hour_count` columns of every window."""
        return self.select_hours(np.s_[:, -hour_count:], self.history)

    def drop_submeters(self) -> Windows:
        """Return these windows with only mains."""
        minutes = self.minutes and replace(self.minutes, measured_kw={})
        return replace(self, measured_kwh={}, minutes=minutes)

    def subtract_submeters(self) -> tuple[Floats, MinutePower | None]:
        """Return the (m, n) kWh and the (m, n, 60) kW of mains that no submeter measured."""

        def subtract(mains: NDArray[Any], measured: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
            parts = (np.fmax(values, 0) for name, values in measured.items() if name != "other")
            remainder: NDArray[Any] = np.maximum(mains - sum(parts), 0)
            return remainder

        minutes_kw = None
        if self.minutes:
            minutes_kw = subtract(self.minutes.mains_kw, self.minutes.measured_kw)
        return subtract(self.mains_kwh, self.measured_kwh), minutes_kw

    def average_by_slot(self, kwh: Floats) -> Floats:
        """Reindex the (m, n) `kwh` by slot, as (m, 168). A repeated hour is averaged."""
        is_known = ~np.isnan(kwh)
        bins = (np.arange(len(self))[:, None] * HOURS_PER_WEEK + self.slots)[is_known]
        size = len(self) * HOURS_PER_WEEK
        with np.errstate(invalid="ignore"):
            means = np.bincount(bins, kwh[is_known], size) / np.bincount(bins, minlength=size)
        return means.reshape(len(self), HOURS_PER_WEEK)


class WeeklyWindows(NamedTuple):
    """A window per local week, and the (row, column) of each hour that they were built from."""

    windows: Windows
    hour_indices: tuple[Ints, Ints]


def build_weekly_windows(home: HomeHours) -> WeeklyWindows:
    """Return a window for each local week in which `home` has an hour, with the home's history."""
    weeks = (_get_local_ends_s(home) - FIRST_MONDAY_S) // WEEK_S
    week_numbers, rows = np.unique(np.maximum.accumulate(weeks), return_inverse=True)
    windows, hour_indices = arrange_weeks(home, rows, len(week_numbers))
    history = _build_histories(week_numbers, summarize_weeks(windows))
    return WeeklyWindows(replace(windows, history=history), hour_indices)


def arrange_weeks(
    hours: HomeHours, rows: Ints, row_count: int, history: Floats | None = None
) -> WeeklyWindows:
    """Return `row_count` weekly windows, in which hour i of `hours` is in row `rows[i]`.

    `rows` is non-decreasing, and the hours of a row belong to one local week of one home. Columns
    follow elapsed time, so a week with a clock change keeps its 167 or 169 hours.
    """
    first_hours = np.searchsorted(rows, np.arange(row_count))
    columns = _compute_columns(hours, first_hours[rows], get_hour_of_week(_get_local_ends_s(hours)))
    return WeeklyWindows(_build_grid(hours, rows, columns, first_hours, history), (rows, columns))


def build_trailing_windows(
    hours: HomeHours, rows: Ints, last_hours: Ints, history: Floats | None = None
) -> Windows:
    """Return, for each index in `last_hours`, the window of 168 hours that ends with that hour.

    `rows` is the non-decreasing number of the home that each of `hours` belongs to. `history` has
    an entry for each window.
    """
    first_hours = np.searchsorted(rows, np.arange(rows.max(initial=-1) + 1))
    columns = _compute_columns(hours, first_hours[rows], np.full(len(rows), LOOKBACK_HOURS))
    grid = _build_grid(hours, rows, columns, first_hours, None)
    window_rows = rows[last_hours, None]
    window_columns = columns[last_hours, None] + np.arange(-LOOKBACK_HOURS, 1)
    return grid.select_hours((window_rows, window_columns), history)


def summarize_weeks(weeks: Windows) -> Floats:
    """Return each week's entry in the history: `summarize_levels`, then its signature."""
    resolution_s = weeks.minutes.resolution_s if weeks.minutes else None
    signatures = compute_signatures(weeks.slots, *weeks.subtract_submeters(), resolution_s)
    return np.hstack([summarize_levels(weeks.mains_kwh), signatures])


def summarize_levels(mains_kwh: Floats) -> Floats:
    """Return `summarize_hours` of (m, n) weeks, NaN for those under `MIN_SUMMARY_HOURS` hours."""
    hour_counts = (~np.isnan(mains_kwh)).sum(axis=1, keepdims=True)
    return np.where(hour_counts >= MIN_SUMMARY_HOURS, summarize_hours(mains_kwh), np.nan)


def summarize_hours(mains_kwh: Floats) -> Floats:
    """Return (m, 4) kWh: the mean and the `SUMMARY_QUANTILES` of each row of `mains_kwh`."""
    quantiles = compute_nan_quantiles(mains_kwh, SUMMARY_QUANTILES)
    return np.column_stack([compute_nan_mean(mains_kwh), quantiles])


def _get_local_ends_s(hours: HomeHours) -> Ints:
    """Return each hour's last second in local time, which sets its week, as in `get_local_week`."""
    return hours.start_s + hours.offset_s + (HOUR_S - 1)


def _compute_columns(hours: HomeHours, anchors: Ints, anchor_columns: Ints) -> Ints:
    """Return for hour i `anchor_columns[anchors[i]]` plus the hours elapsed since that anchor."""
    # Rounding up keeps hours distinct where the clock changes by half an hour.
    elapsed = np.cumsum(-(-np.diff(hours.start_s, prepend=hours.start_s[:1]) // HOUR_S))
    columns: Ints = elapsed + (anchor_columns - elapsed)[anchors]
    return columns


def _build_grid(
    hours: HomeHours, rows: Ints, columns: Ints, first_hours: Ints, history: Floats | None
) -> Windows:
    """Scatter `hours` to (`rows`, `columns`). `first_hours` indexes the first hour of each row."""
    shape = (len(first_hours), max(MAX_WEEK_HOURS, int(columns.max(initial=0)) + 1))
    flat_indices = rows * shape[1] + columns

    def scatter_values(values: NDArray[Any]) -> NDArray[Any]:
        missing = np.nan if values.dtype.kind == "f" else HOUR_S  # the integers are resolutions
        grid = np.full((shape[0] * shape[1], *values.shape[1:]), missing, values.dtype)
        grid[flat_indices] = values
        return grid.reshape(*shape, *values.shape[1:])

    # A missing hour takes the UTC offset of the previous hour of its row, or else of the first.
    source_hours = np.repeat(first_hours[:, None], shape[1], axis=1)
    source_hours.ravel()[flat_indices] = np.arange(len(rows))
    shifts = np.append(get_hour_of_week(hours.start_s + hours.offset_s) - columns, 0)
    slots = np.arange(shape[1]) + shifts[np.maximum.accumulate(source_hours, axis=1)]
    return Windows(
        slots % HOURS_PER_WEEK,
        scatter_values(hours.mains_kwh),
        {name: scatter_values(kwh) for name, kwh in hours.measured_kwh.items()},
        history,
        hours.minutes and hours.get_minutes().map_arrays(scatter_values),
        None if hours.temperature_c is None else scatter_values(hours.temperature_c),
    )


def _build_histories(week_numbers: Ints, summaries: Floats) -> Floats:
    """Return, for each of the sorted `week_numbers`, the `summaries` of the weeks before it."""
    past_numbers = week_numbers[:, None] - np.arange(1, HISTORY_WEEKS + 1)
    indices = np.searchsorted(week_numbers, past_numbers)
    return np.where((week_numbers[indices] == past_numbers)[..., None], summaries[indices], np.nan)
