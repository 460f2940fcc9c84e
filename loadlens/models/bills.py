"""The cost of a load series: energy, export credit, standing charges and demand charges.

A series is given by `start_s`, the ascending Unix times of intervals of `step_s` seconds, and the
kWh of each interval, which is NaN where it was not measured. Amounts are in the site's currency.
"""

from math import isinf
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S
from loadlens.models.tariffs import DemandCharge

ONE_MONTH = np.timedelta64(1, "M")


class Bill(NamedTuple):
    """The parts of a bill. `unpriced_kwh` is the import that had no price and is not in it."""

    energy: float
    export_credit: float
    standing: float
    demand: float
    unpriced_kwh: float

    @property
    def total(self) -> float:
        """The amount to pay."""
        return self.energy - self.export_credit + self.standing + self.demand


def compute_bill(
    prices: SitePrices,
    start_s: Ints,
    step_s: int,
    import_kwh: Floats,
    export_kwh: Floats | None = None,
) -> Bill | None:
    """Return the bill of a series, or None if none of its measured intervals has a price.

    Standing charges cover the span of the series. Each local month that it touches has its whole
    demand charge.
    """
    import_prices = prices.compute_import_prices(start_s, step_s)
    if np.isnan(import_kwh * import_prices).all():
        return None
    export_credit = 0.0
    if export_kwh is not None:
        export_credit = float(np.nansum(export_kwh * prices.compute_export_prices(start_s, step_s)))
    return Bill(
        float(np.nansum(import_kwh * import_prices)),
        export_credit,
        compute_standing_charge(prices, int(start_s[0]), int(start_s[-1]) + step_s),
        compute_demand_charge(prices, start_s, step_s, import_kwh),
        float(np.nansum(import_kwh[np.isnan(import_prices)])),
    )


def compute_excess_cost(
    prices: SitePrices,
    start_s: Ints,
    step_s: int,
    actual_kwh: Floats,
    expected_kwh: Floats,
    other_peak_kw: float = 0.0,
) -> float | None:
    """Return the energy and demand cost of `actual_kwh` minus that of `expected_kwh`.

    Only intervals with both values count, and the result is None if none of them has a price.
    Negative energy is export. `other_peak_kw` is the peak of the same month outside the series;
    infinity omits demand charges.
    """
    is_valid = ~np.isnan(actual_kwh + expected_kwh)
    start_s = start_s[is_valid]
    import_prices = prices.compute_import_prices(start_s, step_s)
    export_prices = prices.compute_export_prices(start_s, step_s)
    if np.isnan(import_prices).all():
        return None

    def compute_cost(kwh: Floats) -> float:
        cost = float(np.nansum(kwh * np.where(kwh < 0, export_prices, import_prices)))
        if isinf(other_peak_kw):
            return cost
        return cost + compute_demand_charge(prices, start_s, step_s, kwh, other_peak_kw)

    return compute_cost(actual_kwh[is_valid]) - compute_cost(expected_kwh[is_valid])


def compute_standing_charge(prices: SitePrices, from_s: int, until_s: int) -> float:
    """Return the standing charges for the Unix times [from_s, until_s), pro rata by clock time."""
    first_s, last_s = prices.convert_to_local_s(np.array([from_s, until_s]))
    day_starts_s = np.arange(first_s // DAY_S * DAY_S, last_s, DAY_S)
    day_fractions = np.diff(np.clip(day_starts_s, first_s, last_s), append=last_s) / DAY_S
    months = _convert_to_months(day_starts_s)
    day_counts = (months + ONE_MONTH).astype("datetime64[D]") - months.astype("datetime64[D]")
    month_fractions = day_fractions / day_counts.astype(np.int64)
    return sum(
        tariff.standing_charge_per_day * float(day_fractions[is_active].sum())
        + tariff.standing_charge_per_month * float(month_fractions[is_active].sum())
        for tariff, is_active in prices.iter_active_tariffs(day_starts_s)
    )


def compute_demand_charge(
    prices: SitePrices, start_s: Ints, step_s: int, import_kwh: Floats, min_peak_kw: float = 0.0
) -> float:
    """Return the demand charges of a series, with a peak of at least `min_peak_kw` in each month.

    A tariff that applies for a part of a month charges that fraction of its price.
    """
    if not any(tariff.demand_charges for tariff in prices.pricing.tariffs):
        return 0.0
    is_measured = ~np.isnan(import_kwh)
    offsets_s = np.arange(0, step_s, QUARTER_S)
    times_s = (start_s[is_measured, None] + offsets_s).ravel()
    kwh = np.repeat(import_kwh[is_measured] / len(offsets_s), len(offsets_s))
    local_s, cost = prices.convert_to_local_s(times_s), 0.0
    months = _convert_to_months(local_s)
    for month in np.unique(months):
        days = np.arange(*np.array([month, month + ONE_MONTH], "datetime64[D]").astype(np.int64))
        for tariff, is_active_day in prices.iter_active_tariffs(days * DAY_S):
            rows = np.flatnonzero(months == month)
            rows = rows[is_active_day[local_s[rows] // DAY_S - days[0]]]
            for charge in tariff.demand_charges:
                in_window = rows[charge.contains_times(local_s[rows])]
                if len(in_window):
                    kw = _compute_billed_kw(
                        charge, times_s[in_window], local_s[in_window], kwh[in_window]
                    )
                    cost += charge.price_per_kw * max(kw, min_peak_kw) * float(is_active_day.mean())
    return cost


def _compute_billed_kw(charge: DemandCharge, times_s: Ints, local_s: Ints, kwh: Floats) -> float:
    interval_s = charge.minutes * 60
    # Unix time distinguishes the two occurrences of an hour at the end of daylight saving time.
    _, first_rows = np.unique(times_s - local_s % interval_s, return_index=True)
    kw = np.add.reduceat(kwh, first_rows) * HOUR_S / interval_s
    _, first_intervals = np.unique(local_s[first_rows] // DAY_S, return_index=True)
    daily_peaks_kw = np.sort(np.maximum.reduceat(kw, first_intervals))
    return max(float(daily_peaks_kw[-charge.peak_count :].mean()), charge.min_kw)


def _convert_to_months(local_s: Ints) -> np.typing.NDArray[np.datetime64]:
    return local_s.astype("datetime64[s]").astype("datetime64[M]")
