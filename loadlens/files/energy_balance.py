"""Comparisons between the columns of one table by their approximate hourly energy.

They decide which columns are totals, parts or duplicates of others, before any is metered.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.files.header_patterns import HEADER_UNITS
from loadlens.files.series import Series
from loadlens.files.table import Variable
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.units import TO_KILO

MAX_RELATIVE_ERROR = 0.05  # rounding, and the tolerance between two meters
MAX_EXCESS = 0.2  # the fraction of a submeter's energy that may lie above the home's load


class EnergyBalance:
    """The hourly energy of the series of one table, computed on demand.

    A series without a unit is assumed to have the unit of `reference`.
    """

    def __init__(self, all_series: Sequence[Series], reference: Variable) -> None:
        self._series = {series.variable: series for series in all_series}
        self._reference = self._series[reference]
        self._hourly_kwh: dict[Variable, Floats] = {}
        self._has_register = False  # among the series computed so far

    def sum_hourly(self, variables: Iterable[Variable]) -> Floats:
        """Return the sum of `variables` in each hour. Missing values count as zero."""
        return sum(map(self._get_hourly_kwh, variables), np.zeros(len(self._hours)))

    def is_derived(self, variables: Sequence[Variable], sources: Sequence[Variable]) -> bool:
        """Return whether the sum of `variables` is a sum or difference of some `sources`."""
        kwh, basis = self.sum_hourly(variables), np.array(list(map(self._get_hourly_kwh, sources)))
        signs = np.clip(np.round(np.linalg.lstsq(basis.T, kwh)[0]), -1, 1)
        return any(self.are_equal(kwh, other) for other in (signs @ basis, *basis))

    def are_equal(self, kwh: Floats, other_kwh: Floats) -> bool:
        """Return whether two hourly profiles from `sum_hourly` agree."""
        total_kwh = np.abs(kwh).sum()
        if not self._has_register:
            return bool(np.abs(kwh - other_kwh).sum() <= MAX_RELATIVE_ERROR * total_kwh)
        # A register lags or leads the intervals of the same rows, and lacks one of them.
        tolerance_kwh = min(MAX_RELATIVE_ERROR * total_kwh + np.abs(kwh).max(), 0.2 * total_kwh)
        errors_kwh = (np.abs(kwh - np.roll(other_kwh, lag)).sum() for lag in (0, -1, 1))
        return bool(
            abs(kwh.sum() - other_kwh.sum()) <= tolerance_kwh and min(errors_kwh) <= 0.3 * total_kwh
        )

    def exceeds(self, variable: Variable, load_kwh: Floats) -> bool:
        """Return whether `variable` is too large to be a part of the hourly `load_kwh`."""
        kwh = np.abs(self._get_hourly_kwh(variable))[self._has_reference]
        return bool(
            np.maximum(kwh - load_kwh[self._has_reference], 0).sum() > MAX_EXCESS * kwh.sum()
        )

    @cached_property
    def _hours(self) -> Floats:
        first_s = min(series.time_s[0] for series in self._series.values())
        last_s = max(series.time_s[-1] for series in self._series.values())
        return np.arange(first_s // HOUR_S - 1, last_s // HOUR_S + 1)

    @cached_property
    def _has_reference(self) -> Bools:
        return self._bin_by_hour(self._reference, ~np.isnan(self._reference.numbers)) > 0

    def _get_hourly_kwh(self, variable: Variable) -> Floats:
        if variable not in self._hourly_kwh:
            series = self._series[variable]
            unit = variable.unit or series.table.options.unit or self._reference.variable.unit
            unit = unit if unit in HEADER_UNITS else "kWh"
            is_known = ~np.isnan(series.numbers)
            numbers = np.where(is_known, series.numbers, 0)
            if not unit.endswith("h"):
                kwh = self._bin_by_hour(series, numbers) / np.maximum(
                    self._bin_by_hour(series, is_known), 1
                )
            elif is_increasing(series) or (is_constant(series) and is_increasing(self._reference)):
                self._has_register = True
                totals = np.append(0, np.maximum(np.diff(numbers[is_known]), 0).cumsum())
                kwh = np.diff(
                    np.interp(self._hours * HOUR_S, series.time_s[is_known], totals),
                    append=totals[-1],
                )
            else:
                kwh = self._bin_by_hour(series, numbers)
            self._hourly_kwh[variable] = kwh * TO_KILO[unit]
        return self._hourly_kwh[variable]

    def _bin_by_hour(self, series: Series, weights: Floats | Bools) -> Floats:
        indices = (series.time_s - series.stamp_at_end) // HOUR_S - self._hours[0]
        return np.bincount(indices.astype(np.int64), weights, len(self._hours))


def is_increasing(series: Series) -> bool:
    """Return whether nearly all changes of `series` are increases, as in a register."""
    changes = np.diff(series.numbers[~np.isnan(series.numbers)])
    return int((changes > 0).sum()) > max(4 * int((changes < 0).sum()), 1)


def is_constant(series: Series) -> bool:
    """Return whether all known values of `series` are equal."""
    return bool(np.nanmin(series.numbers) == np.nanmax(series.numbers))


def is_attribute(series: Series) -> bool:
    """Return whether `series` is a flag, or a nonzero integer that changes at most once a day."""
    values = series.numbers[~np.isnan(series.numbers)]
    if not values.any() or (values % 1).any():
        return False
    day_count = (series.time_s[-1] - series.time_s[0]) / DAY_S
    is_daily = (
        day_count >= 1 and values.all() and np.count_nonzero(np.diff(values)) <= day_count + 1
    )
    return bool(is_daily or (values.min() == 0 and values.max() == 1))


def are_alternating(all_series: Sequence[Series], *, zero_is_missing: bool = False) -> bool:
    """Return whether at most one of `all_series` has a value at a time, as tariffs do."""
    times_s = np.concatenate(
        [s.time_s[np.abs(s.numbers) > (0 if zero_is_missing else -1)] for s in all_series]
    )
    return len(np.unique(times_s)) >= 0.99 * len(times_s)
