"""The statistics of each week from which a home's summary is computed, in files and the store."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Floats
from loadlens.models.always_on import measure_quiet_hours
from loadlens.models.appliances.nan_statistics import compute_nan_mean, compute_nan_quantiles
from loadlens.models.appliances.windows import WeeklyWindows
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.homes import HomeHours
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.submeters import merge_submeters

# The store keeps these records as bytes, so a change needs a migration.
WEEK_DTYPE = np.dtype(
    [
        ("hour_count", "<f4"),
        ("season", "<f4"),  # from 1 in midwinter to -1 in midsummer
        ("logits", "<f4", 3),  # of OWNERSHIP_NAMES
        ("mean_kw", "<f4"),
        ("peak_kw", "<f4"),
        ("floor_kw", "<f4"),  # this and the next are `QuietHours`
        ("spread_kw", "<f4"),
        ("dark_floor_kw", "<f4"),  # a low quantile of the hours without sunlight
        ("night_kw", "<f4"),
        ("nightly_excess_kw", "<f4"),  # the night's peak above the median load, on most nights
        ("block_kw", "<f4"),  # the largest load above the median that lasts three hours
        # The largest and the mean excess over the hour's usual load that lasts three hours.
        ("irregular_peak_kw", "<f4"),
        ("irregular_mean_kw", "<f4"),
        ("midday_low_fraction", "<f4"),  # of the midday hours far below `dark_floor_kw`
        ("midday_floor_kw", "<f4"),
        ("has_generation", "<f4"),
        ("measured_kw", "<f4", 2),  # of MEASURED_CATEGORIES; NaN without a submeter
        ("daily_kw", "<f4", 7),  # NaN for an incomplete day
        ("daily_c", "<f4", 7),
    ]
)
MEASURED_CATEGORIES = ("ev", "water_heating")
MIDWINTER_DAY = 20  # of the year, in the northern hemisphere
DAYS_PER_YEAR = 365.2425
MIN_SOUTHERN_OFFSET_S = 9.5 * HOUR_S  # most homes this far east are in Australia or New Zealand
MIN_DAY_HOURS = 22
MIN_CHARGER_KW = 1.1
MIN_TEMPERATURE_HOURS = 4  # in a day; weather services often report every three or six hours
NIGHT_HOURS, MIDDAY_HOURS, DARK_HOURS = np.s_[:6], np.s_[10:16], np.r_[:5, 21:24]

type WeekRecords = NDArray[np.void]  # of WEEK_DTYPE; NaN is unknown


def describe_weeks(hours: HomeHours, weekly: WeeklyWindows, logits: Floats) -> WeekRecords:
    """Return a record for each of the m windows of `weekly`, which was built from `hours`.

    `logits` is the (m, 3) result of `split_with_logits`.
    """
    windows, hour_indices = weekly

    def arrange_hours(values: Floats) -> Floats:
        grid = np.full(windows.slots.shape, np.nan)
        grid[hour_indices] = values
        return grid

    def arrange_days(grid: Floats) -> Floats:
        return windows.average_by_slot(grid).reshape(len(windows), 7, HOURS_PER_DAY)

    def compute_quantile(values: Floats, quantile: float) -> Floats:
        return compute_nan_quantiles(values.reshape(len(values), -1), (quantile,))[:, 0]

    def compute_daily_means(days: Floats, min_hour_count: int) -> Floats:
        is_complete = np.isfinite(days).sum(axis=2) >= min_hour_count
        return np.where(is_complete, compute_nan_mean(days), np.nan)

    load_kw = arrange_hours(np.maximum(hours.load_kwh, 0))
    days_kw, median_kw = arrange_days(load_kw), compute_quantile(load_kw, 0.5)
    local_days = (hours.start_s + hours.offset_s) / DAY_S
    season = np.cos(2 * np.pi * (local_days - MIDWINTER_DAY) / DAYS_PER_YEAR)
    season[hours.offset_s >= MIN_SOUTHERN_OFFSET_S] *= -1

    weeks = np.full(len(windows), np.nan, WEEK_DTYPE)
    weeks["hour_count"] = np.isfinite(load_kw).sum(axis=1)
    weeks["season"] = compute_nan_mean(arrange_hours(season))
    weeks["logits"] = logits
    weeks["mean_kw"] = compute_nan_mean(load_kw)
    weeks["peak_kw"] = np.fmax.reduce(load_kw, axis=1)
    for row, week_kw in enumerate(load_kw):
        if quiet_hours := measure_quiet_hours(week_kw):
            weeks["floor_kw"][row], weeks["spread_kw"][row] = quiet_hours
    weeks["dark_floor_kw"] = dark_floor_kw = compute_quantile(days_kw[..., DARK_HOURS], 0.1)
    weeks["night_kw"] = compute_nan_mean(compute_nan_mean(days_kw[..., NIGHT_HOURS]))
    night_peaks_kw = np.fmax.reduce(days_kw[..., NIGHT_HOURS], axis=2)
    weeks["nightly_excess_kw"] = compute_quantile(night_peaks_kw, 0.2) - median_kw
    weeks["block_kw"] = np.fmax.reduce(_compute_sustained_kw(load_kw), axis=1) - median_kw
    usual_kw = compute_nan_quantiles(days_kw.mT, (0.3,)).mT
    irregular_kw = _compute_sustained_kw((days_kw - usual_kw).reshape(len(windows), -1))
    weeks["irregular_peak_kw"] = np.fmax.reduce(irregular_kw, axis=1)
    weeks["irregular_mean_kw"] = compute_nan_mean(
        np.where(irregular_kw < MIN_CHARGER_KW, 0, irregular_kw)
    )
    midday_kw = days_kw[..., MIDDAY_HOURS].reshape(len(windows), -1)
    is_low = midday_kw < 0.4 * dark_floor_kw[:, None]
    weeks["midday_low_fraction"] = compute_nan_mean(np.where(np.isnan(midday_kw), np.nan, is_low))
    weeks["midday_floor_kw"] = compute_quantile(midday_kw, 0.1)
    weeks["has_generation"] = hours.has_generation
    measured_kwh = merge_submeters(replace(hours, minutes=None), MEASURED_CATEGORIES).measured_kwh
    for column, name in enumerate(MEASURED_CATEGORIES):
        if name in measured_kwh:
            weeks["measured_kw"][:, column] = compute_nan_mean(arrange_hours(measured_kwh[name]))
    weeks["daily_kw"] = compute_daily_means(days_kw, MIN_DAY_HOURS)
    if hours.temperature_c is not None:
        days_c = arrange_days(arrange_hours(hours.temperature_c))
        weeks["daily_c"] = compute_daily_means(days_c, MIN_TEMPERATURE_HOURS)
    return weeks


def _compute_sustained_kw(load_kw: Floats) -> Floats:
    """Return the minimum of every three consecutive hours of the (m, n) `load_kw`."""
    return np.minimum(np.minimum(load_kw[:, 2:], load_kw[:, 1:-1]), load_kw[:, :-2])
