"""A home's gross load, computed from grid import and the flows of its generator and battery.

The channels bound each hour's load. If a flow is not metered, the bounds differ, and the load is
the home's base load clipped to them. The base load comes from earlier hours only, so an hour's live
and final values are equal.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.models.channels import BATTERY, BUILT_IN_CHANNELS, EXPORT, LOCAL_FLOWS, MAINS, SOLAR
from loadlens.models.homes import MIN_SUBMETER_COVERAGE
from loadlens.models.readings import HOUR_S, WEEK_S

FULL_COVERAGE = 0.99
NOISE_FLOOR_KWH = 0.005  # less energy in an hour is measurement noise
MAX_IDLE_KWH = 0.02  # per hour; more than a register's last step, spread over a night
MIN_GENERATION_KWH = 0.1  # in an hour; more than a meter's offset or a register's step
# An hour whose generation is at most this fraction of its import is assumed to export nothing.
MAX_SURPLUS_PER_IMPORT = 0.5
# Low, because nighttime heating or car charging must not inflate the daytime load.
BASE_LOAD_QUANTILE = 0.1
MIN_GAP_HOURS = 4  # a shorter interpolation still approximates the course of the day


class HourlyChannel(NamedTuple):
    """A channel's energy (NaN without a reading), coverage and `estimated` flag, by hour."""

    kwh: Floats
    coverage: Floats
    estimated: Bools | None = None


class GrossLoad(NamedTuple):
    """A home's load by hour. `kwh` is NaN exactly where import is."""

    kwh: Floats
    is_unsplit: Bools  # a flow was not metered, so `kwh` is too uncertain to disaggregate
    estimated_kwh: Floats  # the part of `kwh` above its measured lower bound

    @property
    def measured_kwh(self) -> Floats:
        """The load of the hours in which the meters determine it, and NaN in the others."""
        return np.where(self.is_unsplit, np.nan, self.kwh)

    @property
    def unsplit_kwh(self) -> Floats | None:
        """The load of the unsplit hours and NaN in the others, or None if there are none."""
        return np.where(self.is_unsplit, self.kwh, np.nan) if self.is_unsplit.any() else None


def detect_generation(channels_kwh: Iterable[Floats]) -> bool:
    """Return whether any of the hourly generation and export `channels_kwh` is more than noise."""
    return any((kwh > MIN_GENERATION_KWH).any() for kwh in channels_kwh)


def compute_gross_load(start_s: Ints, channels: Mapping[str, HourlyChannel]) -> GrossLoad:
    """Return import + generation - export - battery charging for the ascending hours `start_s`.

    `channels` has `mains` (grid import) and any of the local flows and submeters, aligned with
    `start_s`. The load is at least the import that did not charge the battery. It is also at least
    the sum of the submeters, unless mains alone measures the load for the whole hour.
    """
    mains = channels[MAINS]
    import_kwh = np.maximum(mains.kwh, 0.0)
    submetered_kwh = zeros = np.zeros(len(start_s))
    for name, (kwh, coverage, _) in channels.items():
        if name not in BUILT_IN_CHANNELS and name != OTHER:
            submetered_kwh = submetered_kwh + np.fmax(kwh, 0) * (coverage >= MIN_SUBMETER_COVERAGE)
    if channels.keys().isdisjoint(LOCAL_FLOWS):
        if submetered_kwh is not zeros:
            import_kwh = np.maximum(import_kwh, submetered_kwh * (mains.coverage < FULL_COVERAGE))
        return GrossLoad(import_kwh, np.zeros(len(start_s), np.bool_), zeros)

    flows = _drop_one_sided_gaps(channels)
    low_kwh, high_kwh, has_unmetered_source = _compute_bounds(start_s, import_kwh, flows)
    low_kwh, high_kwh = np.maximum([low_kwh, high_kwh], submetered_kwh)
    is_unsplit = high_kwh > low_kwh + NOISE_FLOOR_KWH
    has_profile = ~_find_long_gaps(mains)
    is_reference = has_profile & ~is_unsplit & (mains.coverage >= FULL_COVERAGE)
    reference_kwh = np.where(is_reference, high_kwh - submetered_kwh, np.nan)
    base_kwh = _compute_base_load_kwh(
        start_s, reference_kwh, has_unmetered_source & has_profile, is_unsplit
    )
    load_kwh = np.where(is_unsplit, np.clip(submetered_kwh + base_kwh, low_kwh, high_kwh), high_kwh)
    return GrossLoad(load_kwh, is_unsplit, np.where(is_unsplit, load_kwh - low_kwh, 0.0))


def _drop_one_sided_gaps(channels: Mapping[str, HourlyChannel]) -> Mapping[str, HourlyChannel]:
    """Return `channels` without the hours in which only one of solar and export has a long gap.

    The gap's energy is spread evenly over day and night, so it cannot offset the other channel.
    """
    if SOLAR not in channels or EXPORT not in channels:
        return channels
    solar, export = channels[SOLAR], channels[EXPORT]
    in_solar_gap, in_export_gap = _find_long_gaps(solar), _find_long_gaps(export)
    is_solar_dropped = in_solar_gap & ~in_export_gap & ~np.isnan(export.kwh)
    return {
        **channels,
        SOLAR: solar._replace(kwh=np.where(is_solar_dropped, np.nan, solar.kwh)),
        EXPORT: export._replace(kwh=np.where(in_export_gap & ~in_solar_gap, np.nan, export.kwh)),
    }


def _find_long_gaps(channel: HourlyChannel) -> Bools:
    """Return a mask of the runs of `MIN_GAP_HOURS` or more equal, interpolated, non-idle hours."""
    kwh = channel.kwh
    if channel.estimated is None or not channel.estimated.any():
        return np.zeros(len(kwh), np.bool_)
    is_interpolated = channel.estimated & (kwh > MAX_IDLE_KWH)
    run_ids = np.cumsum(~(is_interpolated & np.isclose(kwh, np.roll(kwh, 1), rtol=1e-3)))
    is_long: Bools = np.bincount(run_ids)[run_ids] >= MIN_GAP_HOURS
    return is_interpolated & is_long


def _compute_bounds(
    start_s: Ints, import_kwh: Floats, channels: Mapping[str, HourlyChannel]
) -> tuple[Floats, Floats, Bools]:
    """Return each hour's lower and upper bound in kWh, and whether its generation is unmetered."""
    missing = HourlyChannel(np.full(len(start_s), np.nan), np.zeros(len(start_s)))
    solar, export, battery = (channels.get(name, missing) for name in (SOLAR, EXPORT, BATTERY))
    # Inverters send nothing at night, and export meters nothing while they measure zero.
    solar_kwh, export_kwh, battery_kwh = (
        np.nan_to_num(channel.kwh) for channel in (solar, export, battery)
    )
    charge_kwh = np.maximum(battery_kwh, 0)
    min_kwh = np.maximum(import_kwh - charge_kwh, 0)
    balance_kwh = np.maximum(import_kwh + solar_kwh - export_kwh - battery_kwh, min_kwh)

    # Export is not metered: the generation that was not stored may have left the home.
    surplus_kwh = np.maximum(solar_kwh - charge_kwh, 0)
    is_idle = (import_kwh <= NOISE_FLOOR_KWH) & (np.abs(battery_kwh) <= NOISE_FLOOR_KWH)
    # A power meter without a sign reports zero in both directions while the home exports.
    is_import_only = _is_recent(start_s, is_idle & (surplus_kwh > NOISE_FLOOR_KWH)) & ~_is_recent(
        start_s, export_kwh > 0
    )
    export_coverage = np.where(np.isnan(export.kwh) | is_import_only, 0, export.coverage)
    unmetered_kwh = surplus_kwh * np.where(export_coverage < FULL_COVERAGE, 1 - export_coverage, 0)
    unmetered_kwh[unmetered_kwh <= MAX_SURPLUS_PER_IMPORT * import_kwh] = 0
    low_kwh = np.maximum(balance_kwh - unmetered_kwh, min_kwh)

    # Generation is not metered: the home exported more than its metered sources supplied.
    has_unmetered_source = export_kwh > solar_kwh + np.maximum(-battery_kwh, 0) + NOISE_FLOOR_KWH
    rows = np.flatnonzero(has_unmetered_source)
    high_kwh = balance_kwh.copy()
    # The peak export indicates the generator's size, and so limits the self-consumption.
    indices, is_in_window = _index_trailing_weeks(start_s, rows)
    high_kwh[rows] += export_kwh[indices].max(axis=1, where=is_in_window, initial=0)

    # The battery's meter stopped while it was active: it may be charging, or supplying the home.
    last_rows = _find_last_rows(~np.isnan(battery.kwh))
    is_offline = (
        np.isnan(battery.kwh)
        & _is_recent(start_s, ~np.isnan(battery.kwh))
        & (np.abs(battery_kwh[last_rows]) > NOISE_FLOOR_KWH)
    )
    low_kwh[is_offline] = min_kwh[is_offline]
    high_kwh[is_offline & is_idle & (solar_kwh <= NOISE_FLOOR_KWH)] = np.inf
    return low_kwh, high_kwh, has_unmetered_source


def _compute_base_load_kwh(
    start_s: Ints, reference_kwh: Floats, has_unmetered_source: Bools, is_selected: Bools
) -> Floats:
    """Return `BASE_LOAD_QUANTILE` of `reference_kwh` over the week up to each selected hour.

    With less than a day of values the result is their minimum. It is zero without any, and in the
    hours that are not selected.
    """
    rows = np.flatnonzero(is_selected)
    indices, is_in_window = _index_trailing_weeks(start_s, rows)
    # Unmetered generation reduces import at and next to the times of day that have export.
    hours_of_day = (start_s // HOUR_S % HOURS_PER_DAY)[indices]
    exports = has_unmetered_source[indices] & is_in_window
    is_daylight = np.zeros((len(rows), HOURS_PER_DAY), np.bool_)
    is_daylight[exports.nonzero()[0], hours_of_day[exports]] = True
    is_daylight |= np.roll(is_daylight, 1, axis=1) | np.roll(is_daylight, -1, axis=1)
    is_usable = is_in_window & ~np.take_along_axis(is_daylight, hours_of_day, axis=1)
    sorted_kwh = np.sort(np.where(is_usable, reference_kwh[indices], np.nan), axis=1)
    counts = (~np.isnan(sorted_kwh)).sum(axis=1)
    ranks = np.where(counts >= HOURS_PER_DAY, BASE_LOAD_QUANTILE * counts, 0).astype(np.int64)
    base_kwh = np.zeros(len(start_s))
    base_kwh[rows] = np.nan_to_num(sorted_kwh[np.arange(len(rows)), ranks])
    return base_kwh


def _index_trailing_weeks(start_s: Ints, rows: Ints) -> tuple[Ints, Bools]:
    """Return the (len(rows), 168) indices up to each of `rows`, and a mask of those in its week."""
    indices = rows[:, None] - np.arange(HOURS_PER_WEEK)
    first_rows = np.searchsorted(start_s, start_s[rows] - WEEK_S, side="right")
    return np.maximum(indices, 0), indices >= first_rows[:, None]


def _find_last_rows(mask: Bools) -> Ints:
    """Return for each row the index of the last true value of `mask` up to it, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))


def _is_recent(start_s: Ints, mask: Bools) -> Bools:
    """Return for each hour whether `mask` is true in the week that ends with it."""
    last_rows = _find_last_rows(mask)
    is_recent: Bools = (last_rows >= 0) & (start_s - start_s[last_rows] < WEEK_S)
    return is_recent
