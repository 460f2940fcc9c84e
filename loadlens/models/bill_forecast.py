"""The forecast of a month's bill, from the recent load by time of week."""

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.bills import compute_demand_charge, compute_standing_charge
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, WEEK_S

HISTORY_S = 3 * WEEK_S
MIN_HISTORY_S = 2 * DAY_S


def forecast_bill_total(
    prices: SitePrices,
    start_s: Ints,
    step_s: int,
    month_s: int,
    import_kwh: Floats,
    export_kwh: Floats,
    demand_kwh: Floats,
) -> float | None:
    """Return the expected total of the month from `month_s` to the end of the regular `start_s`.

    Unmeasured energy and unpublished prices (NaN) take their mean at the same time of the week in
    the last HISTORY_S of readings. The result is None with less than MIN_HISTORY_S of them.
    `demand_kwh` is the import from which demand charges are computed.
    """
    is_measured = ~np.isnan(import_kwh)
    if is_measured.sum() * step_s < MIN_HISTORY_S:
        return None
    is_recent = is_measured & (start_s > start_s[is_measured][-1] - HISTORY_S)
    local_s, in_month = prices.convert_to_local_s(start_s), start_s >= month_s

    def fill_gaps(values: Floats) -> Floats:
        is_reference = is_recent & ~np.isnan(values)
        for period_s in (WEEK_S, DAY_S, step_s):
            slots = local_s % period_s // step_s
            counts, sums = (
                np.bincount(slots[is_reference], weights, period_s // step_s)
                for weights in (None, values[is_reference])
            )
            means = sums / np.where(counts > 0, counts, np.nan)
            values = np.where(np.isnan(values), means[slots], values)
        return values[in_month]

    export_kwh = np.where(is_measured, np.nan_to_num(export_kwh), np.nan)
    has_tariff = np.zeros(in_month.sum(), np.bool_)
    for _, is_active in prices.iter_active_tariffs(local_s[in_month]):
        has_tariff |= is_active
    costs = fill_gaps(import_kwh) * fill_gaps(prices.compute_import_prices(start_s, step_s))
    credits = fill_gaps(export_kwh) * fill_gaps(prices.compute_export_prices(start_s, step_s))
    if not has_tariff.any() or np.isnan(costs[has_tariff]).any():
        return None
    # Means hide the peaks, so the demand charge assumes that the last week repeats.
    slots, last_week_kwh = local_s % WEEK_S // step_s, np.full(WEEK_S // step_s, np.nan)
    for week in np.unique(local_s[is_recent] // WEEK_S):
        rows = is_recent & (local_s // WEEK_S == week)
        last_week_kwh[slots[rows]] = demand_kwh[rows]
    peak_kwh = np.where(is_measured, demand_kwh, last_week_kwh[slots])[in_month]
    return (
        float(np.nansum(costs[has_tariff]) - np.nansum(credits[has_tariff]))
        + compute_standing_charge(prices, month_s, int(start_s[-1]) + step_s)
        + compute_demand_charge(prices, start_s[in_month], step_s, peak_kwh)
    )
