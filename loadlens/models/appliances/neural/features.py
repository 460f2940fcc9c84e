"""The network's input features for an hour.

No feature encodes the date, the time zone or the location, and most features are ratios. The
order of the features is part of the model file format.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loadlens.arrays import AnyFloats, Floats, Floats32, Ints
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.appliances.nan_statistics import compute_nan_mean, compute_nan_quantiles
from loadlens.models.appliances.windows import HISTORY_WEEKS, SUMMARY_SIZE, Windows, summarize_hours
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.solvers.lasso import SparseCoder

DAYS_PER_WINDOW = 8  # enough for 169 hours that start at any time of day
LASSO_PENALTY_KWH = 0.1
EPSILON_KWH = 0.03  # stabilises ratios and logarithms of very small loads
MAX_KWH = 1e6
NEIGHBOUR_OFFSETS = (-24, -4, -3, -2, -1, 1, 2, 3, 4, 24)  # hours
WINDOW_QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
SATURDAY_SLOT = 5 * HOURS_PER_DAY


class DayGrid:
    """The (m, n) `kwh` of m windows, padded with NaN to whole local days.

    `slots` is (m, n), as in `Windows`. `columns` selects c hours per window, and `current_kwh`,
    `day_indices` and `hour_indices` describe those as (m, c) arrays.
    """

    def __init__(self, kwh: Floats, slots: Ints, columns: Ints) -> None:
        window_count, hour_count = kwh.shape
        day_count = max(DAYS_PER_WINDOW, (hour_count - 2) // HOURS_PER_DAY + 2)
        self.rows = np.arange(window_count)[:, None]
        first_hour = slots[:, :1] % HOURS_PER_DAY
        # An extra day at each end keeps offsets of up to 24 hours within the row.
        width = (day_count + 2) * HOURS_PER_DAY
        self._padded_kwh = np.full((window_count, width), np.nan, np.float32)
        self._padded_kwh[self.rows, HOURS_PER_DAY + first_hour + np.arange(hour_count)] = kwh
        self._flat_indices = self.rows * width + HOURS_PER_DAY + first_hour + columns
        self.day_indices, self.hour_indices = np.divmod(first_hour + columns, HOURS_PER_DAY)
        self.window_kwh = self._padded_kwh[:, HOURS_PER_DAY:-HOURS_PER_DAY]
        self.day_kwh = self.window_kwh.reshape(window_count, day_count, HOURS_PER_DAY)
        self.current_kwh = np.nan_to_num(self.get_shifted_kwh(0))

    def get_shifted_kwh(self, offset_hours: int) -> Floats32:
        """Return the (m, c) values `offset_hours` (-24 to 24) after the selected hours."""
        kwh: Floats32 = self._padded_kwh.take(self._flat_indices + offset_hours)
        return kwh


@dataclass(frozen=True)
class DayBases:
    """Non-negative daily load profiles for each category."""

    profiles: Floats  # (k, 24, bases per category)

    @cached_property
    def _coder(self) -> SparseCoder:
        return SparseCoder(np.hstack(list(self.profiles)), LASSO_PENALTY_KWH, threads=1)

    def estimate_categories(self, grid: DayGrid) -> Floats:
        """Sparse-code each day that has a selected hour, and return those hours' (k, m, c) kWh."""
        is_selected = np.zeros(grid.day_kwh.shape[:2], np.bool_)
        is_selected[grid.rows, grid.day_indices] = True
        category_count, _, basis_count = self.profiles.shape
        activations = self._coder.encode(grid.day_kwh[is_selected])
        day_kwh = np.einsum(
            "dkb,khb->kdh", activations.reshape(-1, category_count, basis_count), self.profiles
        )
        encoded_indices = np.cumsum(is_selected).reshape(is_selected.shape) - 1
        kwh: Floats = day_kwh[:, encoded_indices[grid.rows, grid.day_indices], grid.hour_indices]
        return kwh


def compute_hourly_features(windows: Windows, columns: Ints, bases: DayBases) -> Floats32:
    """Return the (m, c, f) features of the hours that the (m, c) `columns` select in `windows`.

    Submeters are subtracted from mains, except for the features that compare with past weeks.
    """
    mains_kwh = np.clip(windows.mains_kwh, 0, MAX_KWH)
    submetered_kwh = sum(
        np.fmax(kwh, 0) for name, kwh in windows.measured_kwh.items() if name != OTHER
    )
    grid = DayGrid(np.maximum(mains_kwh - submetered_kwh, 0), windows.slots, columns)
    features = [
        *_compute_basis_features(grid, bases),
        *_compute_neighbour_features(grid),
        *_compute_window_features(grid),
        *_compute_clock_features(windows.slots[grid.rows, columns]),
        *_compute_history_features(mains_kwh, mains_kwh[grid.rows, columns], windows.history),
    ]
    stacked = np.empty((len(features), *columns.shape), np.float32)
    for destination, feature in zip(stacked, features, strict=True):
        destination[:] = feature
    np.copyto(stacked, 0, where=np.isnan(stacked))
    return np.ascontiguousarray(stacked.transpose(1, 2, 0))


def _compute_contrast(kwh: AnyFloats, reference_kwh: AnyFloats) -> AnyFloats:
    """Return the normalised difference of two non-negative loads, in (-1, 1)."""
    return (kwh - reference_kwh) / (kwh + reference_kwh + 2 * EPSILON_KWH)


def _compute_basis_features(grid: DayGrid, bases: DayBases) -> Iterator[AnyFloats]:
    """Yield the categories' shares according to sparse coding, and its reconstruction error."""
    kwh = bases.estimate_categories(grid).astype(np.float32)
    total_kwh = sum(kwh[1:], kwh[0])
    yield from np.sqrt(kwh / (total_kwh + EPSILON_KWH))
    yield _compute_contrast(total_kwh, grid.current_kwh)


def _compute_neighbour_features(grid: DayGrid) -> Iterator[AnyFloats]:
    """Compare each hour with its neighbours. A missing neighbour takes the hour's own value."""
    current_kwh = grid.current_kwh
    yield np.log(current_kwh + EPSILON_KWH)
    yield np.sqrt(current_kwh)
    neighbours_kwh = {}
    for offset in NEIGHBOUR_OFFSETS:
        kwh = grid.get_shifted_kwh(offset)
        is_missing = np.isnan(kwh)
        neighbours_kwh[offset] = np.where(is_missing, current_kwh, kwh)
        yield _compute_contrast(neighbours_kwh[offset], current_kwh)
        if abs(offset) <= 2:
            yield np.tanh(current_kwh - neighbours_kwh[offset])
        if offset in (-1, 1, 3):
            yield is_missing.astype(np.float32)
    min_kwh = max_kwh = current_kwh
    for radius in (1, 2, 3, 4):
        min_kwh = np.minimum(min_kwh, np.minimum(neighbours_kwh[-radius], neighbours_kwh[radius]))
        max_kwh = np.maximum(max_kwh, np.maximum(neighbours_kwh[-radius], neighbours_kwh[radius]))
        if radius != 3:
            yield _compute_contrast(min_kwh, current_kwh)
            yield np.sqrt(current_kwh - min_kwh)
    yield _compute_contrast(max_kwh, current_kwh)


def _compute_window_features(grid: DayGrid) -> Iterator[AnyFloats]:
    """Compare each hour with its window, with its day, and with the same hour of the other days."""
    current_kwh = grid.current_kwh
    mean_kwh = compute_nan_mean(grid.window_kwh)[:, None]
    window_quantiles = compute_nan_quantiles(grid.window_kwh, WINDOW_QUANTILES).T[..., None]
    base_kwh, median_kwh = window_quantiles[1], window_quantiles[3]
    yield from _compute_contrast(window_quantiles, current_kwh)
    yield _compute_contrast(mean_kwh, current_kwh)
    yield np.sqrt(np.maximum(current_kwh - median_kwh, 0))
    yield np.log(mean_kwh + EPSILON_KWH)
    yield np.log(base_kwh + EPSILON_KWH)
    yield np.sqrt((~np.isnan(grid.window_kwh)).sum(axis=1, keepdims=True) / HOURS_PER_WEEK)

    day_quantiles = np.moveaxis(compute_nan_quantiles(grid.day_kwh, (0.1, 0.5, 1)), 2, 0)
    day_quantiles = day_quantiles[:, grid.rows, grid.day_indices]
    yield from _compute_contrast(day_quantiles, current_kwh)
    yield _compute_contrast(day_quantiles[0], base_kwh)
    yield _compute_contrast(compute_nan_mean(grid.day_kwh)[grid.rows, grid.day_indices], mean_kwh)

    hour_kwh = np.ascontiguousarray(grid.day_kwh.transpose(0, 2, 1))
    hour_quantiles = np.moveaxis(compute_nan_quantiles(hour_kwh, (0, 0.5, 1)), 2, 0)
    hour_quantiles = hour_quantiles[:, grid.rows, grid.hour_indices]
    yield from _compute_contrast(hour_quantiles, current_kwh)
    yield np.tanh(current_kwh - hour_quantiles[1])
    yield _compute_contrast(compute_nan_mean(hour_kwh)[grid.rows, grid.hour_indices], mean_kwh)


def _compute_clock_features(slots: Ints) -> Iterator[AnyFloats]:
    """Yield two harmonics of the time of day, and a weekend indicator."""
    angle = slots.astype(np.float32) * (2 * np.pi / HOURS_PER_DAY)
    for harmonic in (1, 2):
        yield np.sin(harmonic * angle)
        yield np.cos(harmonic * angle)
    yield (slots >= SATURDAY_SLOT).astype(np.float32)


def _compute_history_features(
    mains_kwh: Floats, current_kwh: Floats, history: Floats | None
) -> Iterator[AnyFloats]:
    """Compare each window with the 10% and 90% quantiles of past weeks, to expose seasonal load."""
    summary = summarize_hours(mains_kwh)[:, None]
    summaries = summary
    if history is not None:
        summaries = np.hstack([summary, np.clip(history[..., :SUMMARY_SIZE], 0, MAX_KWH)])
    yield np.sqrt((~np.isnan(summaries[:, 1:, 0])).sum(axis=1, keepdims=True) / HISTORY_WEEKS)
    low, high = compute_nan_quantiles(summaries.transpose(0, 2, 1), (0.1, 0.9)).T[..., None]
    yield from _compute_contrast(low, summary.transpose(2, 0, 1))
    yield from _compute_contrast(high, summary.transpose(2, 0, 1))
    yield from _compute_contrast(low.astype(np.float32), current_kwh.astype(np.float32))
