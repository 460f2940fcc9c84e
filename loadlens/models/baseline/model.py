"""The expected-load model: a Gaussian process over days, plus temperature terms by hour.

docs/savings.md describes it. The constants were chosen on the development buildings of
benchmarks/baseline.py.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.errors import InputError
from loadlens.models.baseline.load import HourlyLoad
from loadlens.models.baseline.schedule import DayFeatures, Schedule, fit_schedule
from loadlens.models.baseline.temperature import LAG_HOURS as LAG_HOURS
from loadlens.models.baseline.temperature import YEAR_DAYS, TemperatureTerms, fit_temperature_terms
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.work_calendar import EMPTY_CALENDAR, WorkCalendar
from loadlens.solvers.profile_regression import ProfileRegression, fit_profiles

MIN_HOUR_COUNT = 240
MIN_HOURS_PER_DAY = 12
MAX_DAY_COUNT = 731  # the fit takes cubic time, and older days change it little
DAYS_PER_BLOCK = 64  # limits the memory of kernel matrices

# The kernel's terms: a variance, and a time constant in days.
DRIFT_TERMS = ((5.0, 1000), (0.3, 30), (0.5, 4))
SMOOTH_SEASON = 1.5, 50
SHARP_SEASON = 0.3, 7
ACTIVITY_INTERACTION = 2.0  # lets working days drift independently of days off
MEAN_VARIANCE, ACTIVITY_VARIANCE, WEEKDAY_VARIANCE = 30.0, 30.0, 10.0
COEFFICIENT_VARIANCE = 0.07  # relative to the variance of the load around its weekly profile

NORMAL_QUANTILE_90 = 1.2816
# The calibration of the intervals. Real drift has heavier tails than a normal distribution, so an
# 80% interval needs less than its variance.
HOURLY_DRIFT_FRACTION = 0.7
UNSEEN_DRIFT = 0.24
UNSEEN_SLOPE = 0.015  # of the mean load, per kelvin outside the fitted temperatures


class InsufficientDataError(InputError):
    """There are too few measured hours to fit a baseline."""


class Prediction(NamedTuple):
    """The expected energy of each hour, and its 80% interval."""

    expected_kwh: Floats
    low_kwh: Floats
    high_kwh: Floats


class FitStatistics(NamedTuple):
    """The goodness of fit on the baseline's own hours, as ASHRAE Guideline 14 defines it."""

    cv_rmse: float  # a fraction of the mean load
    nmbe: float  # likewise; positive if the load exceeds the model
    r_squared: float
    hour_count: int
    parameter_count: float  # the effective degrees of freedom
    autocorrelation: float  # of the residuals, at a lag of one hour
    mean_kwh: float


@dataclass(frozen=True)
class Baseline:
    """The fitted expected load of one meter. It can be pickled."""

    schedule: Schedule
    temperature_terms: TemperatureTerms | None
    fitted_days: DayFeatures
    regression: ProfileRegression
    feature_means: Floats
    # The 10% and 90% quantiles of a new day's residuals: 2 × (day off, working day) × hours.
    residual_quantiles_kwh: Floats
    held_out_variances: Floats  # by hour: the signal's variance that those quantiles include
    temperature_variances: Floats  # by hour: the variance of the temperature terms
    scale_kwh: float  # the mean magnitude of the load, without absurd readings
    spread_kwh: float  # the root mean square residual, likewise
    min_kwh: float  # 0, or −∞ for a meter that exports
    first_s: int  # the first fitted hour, in Unix time
    last_s: int
    statistics: FitStatistics

    @property
    def uses_temperature(self) -> bool:
        """Whether the fit had outdoor temperatures."""
        return self.temperature_terms is not None

    def predict(self, load: HourlyLoad, level_s: int | None = None) -> Prediction:
        """Predict every hour of `load` from its time and the temperatures of `LAG_HOURS` before.

        `load.kwh` is not read. Within the fitted period, the prediction follows the load's drift.
        With the Unix time `level_s`, every day has the drift and the season of that time instead.
        """
        if not len(load):
            return Prediction(np.empty(0), np.empty(0), np.empty(0))
        days, cells = _index_cells(load)
        day_features = self.schedule.describe_days(days)
        kernel_days = day_features
        if level_s is not None:
            kernel_days = day_features._replace(days=np.full(len(days), level_s // DAY_S))
        profiles, variances = [], []
        for start in range(0, len(days), DAYS_PER_BLOCK):
            block = kernel_days.select_days(slice(start, start + DAYS_PER_BLOCK))
            cross_kernel = _compute_kernel(block, self.fitted_days)
            prior_variances = _compute_kernel(block, block).diagonal()
            profiles.append(self.regression.predict_profiles(cross_kernel))
            variances.append(
                self.regression.compute_signal_variances(cross_kernel, prior_variances)
            )
        expected = np.vstack(profiles)[cells]
        drift = np.vstack(variances) @ self.regression.basis.T**2 - self.held_out_variances
        variance = HOURLY_DRIFT_FRACTION * np.maximum(drift, 0)
        variance += self._compute_unseen_drift(kernel_days.days)[:, None] ** 2
        variance = (variance + self.schedule.compute_closure_variances(day_features))[cells]
        features, deviations_kwh = self._build_temperature_features(load, day_features, cells)
        expected += features @ self.regression.coefficients
        variance += (features @ self.regression.coefficient_covariance * features).sum(axis=1)
        variance += deviations_kwh**2
        is_working = _is_working_day(day_features).astype(np.int64)
        quantiles = self.residual_quantiles_kwh[:, is_working[cells[0]], cells[1]]
        below, above = np.sqrt(quantiles**2 + NORMAL_QUANTILE_90**2 * variance)
        return Prediction(*np.maximum([expected, expected - below, expected + above], self.min_kwh))

    def compute_total_deviation_kwh(self, load: HourlyLoad, is_counted: Bools) -> float:
        """Return the standard deviation of the error in the total of the hours `is_counted`.

        It sums the covariances of all pairs of hours, so it includes autocorrelation and drift.
        """
        days, cells = _index_cells(load)
        day_features, regression = self.schedule.describe_days(days), self.regression
        weights = np.bincount(cells[0], is_counted, len(days)) / HOURS_PER_DAY
        cross_kernel, prior_variance = np.zeros(len(self.fitted_days.days)), 0.0
        for start in range(0, len(days), DAYS_PER_BLOCK):
            rows = slice(start, start + DAYS_PER_BLOCK)
            block = day_features.select_days(rows)
            cross_kernel += weights[rows] @ _compute_kernel(block, self.fitted_days)
            prior_variance += float(weights[rows] @ _compute_kernel(block, day_features) @ weights)
        drift = regression.compute_signal_variances(cross_kernel[None], np.array([prior_variance]))
        by_component = drift[0] + weights.sum() * regression.noise_variances
        variance = by_component @ regression.basis.sum(axis=0) ** 2
        variance += (HOURS_PER_DAY * weights @ self._compute_unseen_drift(days)) ** 2
        closure_deviations = np.sqrt(self.schedule.compute_closure_variances(day_features))
        variance += weights @ closure_deviations.sum(axis=1) ** 2
        features, deviations_kwh = self._build_temperature_features(load, day_features, cells)
        totals = features[is_counted].sum(axis=0)
        variance += totals @ regression.coefficient_covariance @ totals
        variance += deviations_kwh[is_counted].sum() ** 2
        return float(np.sqrt(variance))

    def _compute_unseen_drift(self, days: Ints) -> Floats:
        """Return the standard deviation, by day, of changes that the fitted period did not show."""
        fitted = self.fitted_days.days
        distances = np.maximum(np.maximum(days - fitted[-1], fitted[0] - days), 0)
        scale_kwh = np.sqrt(self.scale_kwh * self.spread_kwh)
        deviations: Floats = UNSEEN_DRIFT * scale_kwh * np.cbrt(distances / len(fitted))
        return deviations

    def _build_temperature_features(
        self, load: HourlyLoad, day_features: DayFeatures, cells: tuple[Ints, Ints]
    ) -> tuple[Floats, Floats]:
        """Return the features (hours × features), and each hour's additional standard deviation.

        That is the error from a temperature that is missing, or outside the fitted range.
        """
        terms = self.temperature_terms
        if terms is None:
            return np.empty((len(load), 0)), np.zeros(len(load))
        lagged = terms.climate.compute_lagged_temperatures(load)
        occupancy = self.schedule.compute_occupancy(day_features)[cells]
        features = terms.build_features(lagged.celsius, cells[1], occupancy) - self.feature_means
        missing_kwh = lagged.missing_fractions * np.sqrt(self.temperature_variances[cells[1]])
        slope_kwh = UNSEEN_SLOPE * self.scale_kwh
        return features, np.hypot(
            missing_kwh, slope_kwh * terms.compute_extrapolation_c(lagged.celsius)
        )


def fit_baseline(
    load: HourlyLoad, calendar: WorkCalendar = EMPTY_CALENDAR, excluded: Bools | None = None
) -> Baseline:
    """Fit the expected load on the measured hours of `load` that are not `excluded`.

    Only the last `MAX_DAY_COUNT` days that have `MIN_HOURS_PER_DAY` such hours are used. Raises
    InsufficientDataError if those have fewer than `MIN_HOUR_COUNT` hours.
    """
    is_fitted = np.isfinite(load.kwh) & (True if excluded is None else ~excluded)
    all_days, (day_indices, hours) = _index_cells(load)
    hour_counts = np.bincount(day_indices[is_fitted], minlength=len(all_days))
    days = all_days[hour_counts >= MIN_HOURS_PER_DAY][-MAX_DAY_COUNT:]
    is_fitted &= np.isin(all_days, days)[day_indices]
    if is_fitted.sum() < MIN_HOUR_COUNT:
        raise InsufficientDataError(
            f"a baseline needs {MIN_HOUR_COUNT} measured hours, on days that have at least "
            f"{MIN_HOURS_PER_DAY}, and there are {is_fitted.sum()}"
        )
    cells = np.searchsorted(days, all_days[day_indices[is_fitted]]), hours[is_fitted]
    kwh = load.kwh[is_fitted]
    low, high = np.quantile(kwh, [0.01, 0.99])
    profiles = np.full((len(days), HOURS_PER_DAY), np.nan)
    # Huber's threshold is relative to the residuals, which one absurd reading would dominate.
    profiles[cells] = np.clip(kwh, 2 * low - high, 2 * high - low)

    schedule = fit_schedule(calendar, days, profiles)
    day_features = schedule.describe_days(days)
    initial = day_features.weekday_weights @ schedule.profiles_kwh
    initial_variance = float(np.nanvar(profiles - initial))
    initial += np.nanmean(profiles - initial, axis=1, keepdims=True) * np.isnan(profiles)
    terms = fit_temperature_terms(load, is_fitted)
    hour_features = np.empty((len(kwh), 0))
    if terms:
        lagged_c = terms.climate.compute_lagged_temperatures(load).celsius[:, is_fitted]
        occupancy = schedule.compute_occupancy(day_features)[cells]
        hour_features = terms.build_features(lagged_c, cells[1], occupancy)
    feature_means = hour_features.mean(axis=0)
    features = np.zeros((*profiles.shape, len(feature_means)))
    features[cells] = hour_features - feature_means
    fit = fit_profiles(
        profiles,
        initial,
        _compute_kernel(day_features, day_features),
        features,
        COEFFICIENT_VARIANCE * initial_variance + 1e-12,
    )
    first_s, last_s = load.start_s[is_fitted][[0, -1]].tolist()
    residuals = kwh - (profiles - fit.residuals)[cells]
    return Baseline(
        schedule,
        terms,
        day_features,
        fit.regression,
        feature_means,
        _compute_residual_quantiles(fit.held_out_residuals, _is_working_day(day_features)),
        fit.held_out_signal_variances,
        (features @ fit.regression.coefficients).var(axis=0),
        float(np.nanmean(np.abs(profiles))),
        float(np.sqrt(np.nansum(fit.residuals**2) / max(len(kwh) - fit.parameter_count, 1))),
        0.0 if low >= 0 else -np.inf,
        first_s,
        last_s,
        _compute_statistics(kwh, residuals, fit.parameter_count),
    )


def _index_cells(load: HourlyLoad) -> tuple[Ints, tuple[Ints, Ints]]:
    """Return the local days of `load`, and each hour's day index and hour of the day."""
    days, day_indices = np.unique(load.local_s // DAY_S, return_inverse=True)
    return days, (day_indices, load.local_s % DAY_S // HOUR_S)


def _is_working_day(features: DayFeatures) -> Bools:
    return features.activity > -0.1


def _compute_kernel(rows: DayFeatures, columns: DayFeatures) -> Floats:
    """Return the prior covariance between the days `rows` and the days `columns`."""
    distances = np.abs(rows.days[:, None] - columns.days)
    lags = np.arange(distances.max() + 1)
    phases = np.abs((lags + YEAR_DAYS / 2) % YEAR_DAYS - YEAR_DAYS / 2)
    by_lag = SMOOTH_SEASON[0] * np.exp(-0.5 * (phases / SMOOTH_SEASON[1]) ** 2)
    by_lag += SHARP_SEASON[0] * np.exp(-phases / SHARP_SEASON[1])
    for variance, time_constant in DRIFT_TERMS:
        by_lag += variance * np.exp(-lags / time_constant)
    activity = np.outer(rows.activity, columns.activity)
    kernel: Floats = by_lag[distances] * (1 + ACTIVITY_INTERACTION * activity)
    kernel += MEAN_VARIANCE + ACTIVITY_VARIANCE * activity + rows.offsets @ columns.offsets.T
    kernel += WEEKDAY_VARIANCE * rows.weekday_weights @ columns.weekday_weights.T
    return kernel


def _compute_residual_quantiles(residuals: Floats, is_working_day: Bools) -> Floats:
    """Return `Baseline.residual_quantiles_kwh` from `residuals` (days × hours, NaN if missing)."""
    is_measured = np.isfinite(residuals)
    magnitudes = np.abs(np.where(is_measured, residuals, 0))
    hours = np.arange(HOURS_PER_DAY)
    smoothing = np.exp(-1.5 * np.abs(hours[:, None] - hours))
    # Each type of day borrows the weight of two days from the other type.
    weights = np.array([~is_working_day, is_working_day]) + 2 / len(residuals)
    scales = (weights @ magnitudes @ smoothing) / (weights @ is_measured @ smoothing) + 1e-12
    standardized = (residuals / scales[is_working_day.astype(np.int64)])[is_measured]
    scales *= 1 + 2 / len(residuals)  # a short fit underestimates the spread
    quantiles: Floats = np.quantile(standardized, [0.1, 0.9])[:, None, None] * scales
    return quantiles


def _compute_statistics(kwh: Floats, residuals: Floats, parameter_count: float) -> FitStatistics:
    degrees_of_freedom = max(len(kwh) - parameter_count, 1)
    squared_error, scale_kwh = residuals @ residuals, abs(kwh.mean()) or 1.0
    return FitStatistics(
        cv_rmse=float(np.sqrt(squared_error / degrees_of_freedom) / scale_kwh),
        nmbe=float(residuals.sum() / degrees_of_freedom / scale_kwh),
        r_squared=float(1 - squared_error / (len(kwh) * kwh.var() or 1)),
        hour_count=len(kwh),
        parameter_count=float(parameter_count),
        autocorrelation=float(residuals[1:] @ residuals[:-1] / (squared_error or 1)),
        mean_kwh=float(kwh.mean()),
    )
