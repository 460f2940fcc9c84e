"""Avoided energy and cost after an intervention (IPMVP option C)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.baseline.load import HourlyLoad
from loadlens.models.baseline.model import Baseline, FitStatistics, Prediction, fit_baseline
from loadlens.models.bills import compute_demand_charge, compute_excess_cost
from loadlens.models.calendar import HOURS_PER_WEEK, get_utc_offsets_s
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.work_calendar import EMPTY_CALENDAR, WorkCalendar

CONFIDENCE = 0.9
CONFIDENCE_QUANTILE = 1.645  # of the normal distribution, two-sided
# ASHRAE Guideline 14's limits for a model of hourly data.
MAX_CV_RMSE, MAX_NMBE = 0.30, 0.10
ONE_MONTH = np.timedelta64(1, "M")


class AvoidedCost(NamedTuple):
    """The avoided cost in `currency`. `uncertainty` is the half-width at `CONFIDENCE`."""

    energy: float
    demand: float
    uncertainty: float
    currency: str
    unpriced_hour_count: int  # counted hours without a price, which `energy` omits

    @property
    def total(self) -> float:
        """The avoided energy cost and demand charges."""
        return self.energy + self.demand


@dataclass(frozen=True)
class Savings:
    """The comparison of `load` with its baseline. Positive savings are a lower load."""

    load: HourlyLoad
    baseline: Baseline
    prediction: Prediction  # for every hour of `load`
    is_reported: Bools  # by hour: in the reporting period
    uncertainty_kwh: float  # the half-width of `avoided_kwh` at `CONFIDENCE`
    cost: AvoidedCost | None  # None without a price

    @property
    def is_counted(self) -> Bools:
        """By hour: in the reporting period and measured."""
        return self.is_reported & np.isfinite(self.load.kwh)

    @property
    def actual_kwh(self) -> float:
        """The energy of the counted hours."""
        return float(self.load.kwh[self.is_counted].sum())

    @property
    def expected_kwh(self) -> float:
        """The baseline's energy for the counted hours."""
        return float(self.prediction.expected_kwh[self.is_counted].sum())

    @property
    def avoided_kwh(self) -> float:
        """`expected_kwh` minus `actual_kwh`."""
        return self.expected_kwh - self.actual_kwh

    @property
    def is_significant(self) -> bool:
        """Whether the interval of `avoided_kwh` excludes zero."""
        return abs(self.avoided_kwh) > self.uncertainty_kwh

    @property
    def missing_hour_count(self) -> int:
        """The number of unmeasured hours between the first and the last counted hour."""
        start_s = self.load.start_s[self.is_counted]
        span_hour_count = int(np.ptp(start_s)) // HOUR_S + 1 if len(start_s) else 0
        return span_hour_count - int(self.is_counted.sum())

    @property
    def baseline_day_count(self) -> int:
        """The number of days that the baseline was fitted on."""
        return len(self.baseline.fitted_days.days)


def meets_guideline_14(statistics: FitStatistics) -> bool:
    """Return whether `statistics` are within `MAX_CV_RMSE` and `MAX_NMBE`."""
    return statistics.cv_rmse <= MAX_CV_RMSE and abs(statistics.nmbe) <= MAX_NMBE


def estimate_savings(
    load: HourlyLoad,
    is_baseline: Bools,
    is_reported: Bools,
    calendar: WorkCalendar = EMPTY_CALENDAR,
    prices: SitePrices | None = None,
) -> Savings:
    """Fit the hours `is_baseline` of `load`, and compare the hours `is_reported` with the fit.

    Raises InsufficientDataError if the baseline is too short.
    """
    baseline = fit_baseline(load, calendar, ~is_baseline)
    prediction = baseline.predict(load)
    is_counted = is_reported & np.isfinite(load.kwh)
    uncertainty_kwh, cost = 0.0, None
    if is_counted.any():
        deviation_kwh = baseline.compute_total_deviation_kwh(load, is_counted)
        uncertainty_kwh = CONFIDENCE_QUANTILE * deviation_kwh
        if prices and prices.has_tariff:
            counted, expected_kwh = load.select_rows(is_counted), prediction.expected_kwh
            residuals_kwh = _repeat_residuals(load, load.kwh - expected_kwh, is_baseline)
            cost = _compute_avoided_cost(
                prices,
                counted,
                expected_kwh[is_counted],
                residuals_kwh[is_counted],
                uncertainty_kwh,
            )
    return Savings(load, baseline, prediction, is_reported, uncertainty_kwh, cost)


def _repeat_residuals(load: HourlyLoad, residuals_kwh: Floats, is_baseline: Bools) -> Floats:
    """Return for each hour the residual of a baseline hour a whole number of weeks away, or 0."""
    hours, is_known = load.local_s // HOUR_S, is_baseline & np.isfinite(residuals_kwh)
    week_count = min(max(int(np.ptp(hours[is_known]) + 1) // HOURS_PER_WEEK, 1), 52)
    indices = hours % (week_count * HOURS_PER_WEEK)
    cycle_kwh = np.zeros(week_count * HOURS_PER_WEEK)
    cycle_kwh[indices[is_known]] = residuals_kwh[is_known]
    return cycle_kwh[indices]


def _compute_avoided_cost(
    prices: SitePrices,
    load: HourlyLoad,
    expected_kwh: Floats,
    residuals_kwh: Floats,
    uncertainty_kwh: float,
) -> AvoidedCost | None:
    # A file without a zone has its own UTC offsets, and the tariff applies to its clock time.
    times_s = load.local_s - get_utc_offsets_s(load.start_s, prices.zone)
    energy = compute_excess_cost(prices, times_s, HOUR_S, expected_kwh, load.kwh, np.inf)
    if energy is None:
        return None
    # A mean has lower peaks than a real load, so the counterfactual gets the baseline's residuals.
    counterfactual_kwh = expected_kwh + residuals_kwh
    months = (load.local_s // DAY_S).astype("datetime64[D]").astype("datetime64[M]")
    demand = expected_demand = 0.0
    for month in np.unique(months):
        rows = months == month
        month_hour_count = len(np.arange(month, month + ONE_MONTH, dtype="datetime64[h]"))
        expected_charge, actual_charge = (
            compute_demand_charge(prices, times_s[rows], HOUR_S, kwh[rows])
            * min(int(rows.sum()) / month_hour_count, 1)
            for kwh in (counterfactual_kwh, load.kwh)
        )
        demand += expected_charge - actual_charge
        expected_demand += expected_charge
    import_prices = prices.compute_import_prices(times_s, HOUR_S)
    weights_kwh = np.abs(expected_kwh)
    mean_price = (np.nansum(weights_kwh * import_prices) + expected_demand) / (
        weights_kwh.sum() or 1
    )
    uncertainty = float(abs(mean_price)) * uncertainty_kwh
    return AvoidedCost(
        energy, demand, uncertainty, prices.currency, int(np.isnan(import_prices).sum())
    )
