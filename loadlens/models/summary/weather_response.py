"""A home's response to outdoor temperature: a change-point regression of its daily energy."""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats

HEATING_BALANCES_C = np.arange(4, 22.1, 0.5)
COOLING_BALANCES_C = np.arange(12, 30.1, 0.5)
MIN_DAY_COUNT = 14
MIN_SIDE_DAYS = 7  # beyond a balance point
MIN_DEGREE_DAY_DEVIATION = 1.0  # less variation in the weather does not determine a slope
MIN_FLAT_DAYS = 5  # on the other side, without which the balance point is not determined
# Of the information criterion, per slope. It is high because consecutive days are correlated.
SLOPE_PENALTY = 16
# A slope of zero is reported only if MIN_SIDE_DAYS were colder or warmer than these.
COLD_DAY_C, WARM_DAY_C = 10, 23


class WeatherResponse(NamedTuple):
    """Slopes in kWh per day and kelvin of daily mean temperature. None is not determined."""

    heating_kwh_per_degree_day: float | None = None
    heating_balance_c: float | None = None
    cooling_kwh_per_degree_day: float | None = None
    cooling_balance_c: float | None = None


def fit_weather_response(daily_kwh: Floats, daily_c: Floats) -> WeatherResponse:
    """Fit `daily_kwh` as a constant plus heating and cooling degree days. NaN days are ignored.

    The balance points are searched on a grid. A slope must be positive and significant.
    """
    is_known = np.isfinite(daily_kwh + daily_c)
    kwh, celsius = daily_kwh[is_known], daily_c[is_known]
    if len(kwh) < MIN_DAY_COUNT:
        return WeatherResponse()
    kwh = kwh - kwh.mean()
    heating_c, heating = _build_degree_days(HEATING_BALANCES_C, celsius, 1)
    cooling_c, cooling = _build_degree_days(COOLING_BALANCES_C, celsius, -1)

    # The 2 x 2 normal equations of every pair of balance points, as (heating, cooling) arrays.
    heating_squares = np.maximum((heating**2).sum(axis=1), 1e-9)[:, None]
    cooling_squares = np.maximum((cooling**2).sum(axis=1), 1e-9)
    products, heating_sums, cooling_sums = (
        heating @ cooling.T,
        (heating @ kwh)[:, None],
        cooling @ kwh,
    )
    determinants = np.maximum(heating_squares * cooling_squares - products**2, 1e-30)
    heating_slopes = (cooling_squares * heating_sums - products * cooling_sums) / determinants
    cooling_slopes = (heating_squares * cooling_sums - products * heating_sums) / determinants
    errors = kwh @ kwh - heating_slopes * heating_sums - cooling_slopes * cooling_sums
    has_heating, has_cooling = np.isfinite(heating_c)[:, None], np.isfinite(cooling_c)
    scores = len(kwh) * np.log(np.maximum(errors, 1e-6)) + SLOPE_PENALTY * (
        1.0 * has_heating + has_cooling
    )
    scores[(heating_slopes < 0) | (cooling_slopes < 0) | (heating_c[:, None] > cooling_c)] = np.inf
    row, column = best = np.unravel_index(scores.argmin(), scores.shape)

    def describe_side(
        slope: float, balance_c: float, sign: int, limit_c: float
    ) -> tuple[float | None, float | None]:
        if np.isnan(balance_c):
            is_excluded = np.sum(sign * (limit_c - celsius) > 0) >= MIN_SIDE_DAYS
            has_variation = (
                np.maximum(sign * (limit_c - celsius), 0).std() >= MIN_DEGREE_DAY_DEVIATION
            )
            return 0.0 if is_excluded and has_variation else None, None
        is_determined = np.sum(sign * (celsius - balance_c) > 0) >= MIN_FLAT_DAYS
        return float(slope), balance_c if is_determined else None

    return WeatherResponse(
        *describe_side(heating_slopes[best], float(heating_c[row]), 1, COLD_DAY_C),
        *describe_side(cooling_slopes[best], float(cooling_c[column]), -1, WARM_DAY_C),
    )


def _build_degree_days(balances_c: Floats, celsius: Floats, sign: int) -> tuple[Floats, Floats]:
    """Return the usable balance points, and the centred degree days of each by day.

    `sign` is 1 for heating and -1 for cooling. The first point is NaN, and has no degree days.
    """
    degree_days = np.maximum(sign * (balances_c[:, None] - celsius), 0)
    is_usable = (degree_days > 0).sum(axis=1) >= MIN_SIDE_DAYS
    is_usable &= degree_days.std(axis=1) >= MIN_DEGREE_DAY_DEVIATION
    degree_days = np.vstack([0 * celsius, degree_days[is_usable]])
    return np.append(np.nan, balances_c[is_usable]), degree_days - degree_days.mean(1)[:, None]
