"""A home's monthly bill, its forecast, and the cost of its history under other tariffs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.bill_forecast import HISTORY_S, forecast_bill_total
from loadlens.models.bills import Bill, compute_bill, compute_demand_charge
from loadlens.models.channels import EXPORT, MAINS
from loadlens.models.prices import PRICE_STEP_S, SitePrices
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S
from loadlens.models.tariffs import Pricing
from loadlens.store import hours
from loadlens.store.cost_cache import compute_cached
from loadlens.store.database import Db
from loadlens.store.home_costs import SLOTS_PER_HOUR, read_week_costs
from loadlens.store.home_statistics import get_month_bounds_s, read_metered_week
from loadlens.store.prices import read_site_prices
from loadlens.store.sites import Site

COMPARISON_S = 365 * DAY_S
SLOTS_PER_QUARTER = QUARTER_S // PRICE_STEP_S


class GridSeries(NamedTuple):
    """A home's grid energy in kWh by slots of PRICE_STEP_S. NaN was not measured."""

    start_s: Ints
    import_kwh: Floats
    export_kwh: Floats
    demand_kwh: Floats  # `import_kwh`, redistributed to show the peak of hours without minutes

    def select_slots(self, rows: slice | np.typing.NDArray[np.bool_]) -> GridSeries:
        """Return the slots `rows`."""
        return GridSeries._make(values[rows] for values in self)

    def compute_bill(self, prices: SitePrices) -> Bill | None:
        """Return the bill of all slots under `prices`, or None if none has a price."""
        start_s = self.start_s
        bill = compute_bill(prices, start_s, PRICE_STEP_S, self.import_kwh, self.export_kwh)
        demand = compute_demand_charge(prices, start_s, PRICE_STEP_S, self.demand_kwh)
        return bill and bill._replace(demand=demand)


class MonthlyBill(NamedTuple):
    """The bill of the month that starts at `month_s`, up to the end of the results."""

    month_s: int
    is_open: bool
    bill: Bill
    import_kwh: float
    missing_hour_count: int  # hours without readings, whose energy is only in the forecast
    forecast_total: float | None  # None for a finished month, or with too few readings


class TariffComparison(NamedTuple):
    """The bills of one period by tariff name, cheapest first. The name "" is the actual tariff."""

    from_s: int
    until_s: int
    import_kwh: float
    bills: list[tuple[str, Bill]]
    unpriced_names: list[str]  # alternatives that have no price in the period


def read_monthly_bill(db: Db, site: Site, time_s: int) -> MonthlyBill | None:
    """Return the bill of the local month that contains `time_s`, or None if nothing is priced."""
    if not site.has_tariff:
        return None
    prices = read_site_prices(db, site)
    month_s, end_s = get_month_bounds_s(time_s, site.zone)
    until_s = min(end_s, site.closed_until_s or 0)
    is_open = until_s < end_s
    from_s = min(month_s, until_s - HISTORY_S) if is_open else month_s
    series = read_grid_series(db, site, from_s, end_s)
    month = series.select_slots((series.start_s >= month_s) & (series.start_s < until_s))
    if (bill := month.compute_bill(prices)) is None:
        return None
    forecast_total = None
    if is_open:
        forecast_total = forecast_bill_total(
            prices, series.start_s, PRICE_STEP_S, month_s, *series[1:]
        )
    missing_hour_count = int(np.isnan(month.import_kwh).sum()) // SLOTS_PER_HOUR
    import_kwh = float(np.nansum(month.import_kwh))
    return MonthlyBill(month_s, is_open, bill, import_kwh, missing_hour_count, forecast_total)


def compare_tariffs(db: Db, site: Site) -> TariffComparison | None:
    """Price the last year of `site` under its tariffs and each alternative, if it has any.

    Energy counts only where all of them have a price, so that their bills are comparable.
    """
    prices, until_s = read_site_prices(db, site), site.closed_until_s or 0
    if not (prices.pricing.alternatives and until_s):
        return None
    span_s = max(until_s - COMPARISON_S, 0), until_s
    return compute_cached(
        db,
        site,
        "comparison",
        span_s,
        lambda: _compare_bills(prices, read_grid_series(db, site, *span_s)),
    )


def _compare_bills(prices: SitePrices, series: GridSeries) -> TariffComparison | None:
    series = series.select_slots(~np.isnan(series.import_kwh))
    candidates = [("", prices)] * prices.has_tariff + [
        (tariff.name, replace(prices, pricing=Pricing(tariffs=(tariff,))))
        for tariff in prices.pricing.alternatives
    ]
    priced_candidates, unpriced_names = [], []
    for name, candidate in candidates:
        is_priced = ~np.isnan(candidate.compute_import_prices(series.start_s))
        if is_priced.any():
            series = series.select_slots(is_priced)
            priced_candidates.append((name, candidate))
        else:
            unpriced_names.append(name)
    if not len(series.start_s):
        return None
    bills = [
        (name, bill)
        for name, candidate in priced_candidates
        if (bill := series.compute_bill(candidate))
    ]
    return TariffComparison(
        int(series.start_s[0]),
        int(series.start_s[-1]) + PRICE_STEP_S,
        float(series.import_kwh.sum()),
        sorted(bills, key=lambda item: item[1].total),
        list(filter(None, unpriced_names)),
    )


def read_grid_series(db: Db, site: Site, from_s: int, until_s: int) -> GridSeries:
    """Return every slot of the home `site` in the Unix times [from_s, until_s)."""
    start_s = np.arange(from_s, until_s, PRICE_STEP_S)
    kwh = np.full((3, len(start_s)), np.nan)
    for week in hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s):
        costs = read_week_costs(db, read_metered_week(db, site, week))
        if (mains := costs.metered.channels.get(MAINS)) is None:
            continue
        import_kwh = costs.compute_slot_kwh(MAINS)
        demand_kwh = _restore_peaks(import_kwh, mains["peak_kw"])
        rows = np.flatnonzero((start_s >= week.start_s) & (start_s < week.end_s))
        slots = np.reshape([import_kwh, costs.compute_slot_kwh(EXPORT), demand_kwh], (3, -1))
        kwh[:, rows] = slots[:, (start_s[rows] - week.start_s) // PRICE_STEP_S]
    return GridSeries(start_s, *kwh)


def _restore_peaks(slot_kwh: Floats, peaks_kw: Floats) -> Floats:
    """Give the first quarter of each evenly divided hour its stored peak, keeping the total."""
    rows = (np.ptp(slot_kwh, axis=1) < 1e-9) & (peaks_kw > 0)
    peak_kwh = np.minimum(peaks_kw[rows] * QUARTER_S / HOUR_S, slot_kwh[rows].sum(axis=1))[:, None]
    other_kwh = slot_kwh[rows].sum(axis=1, keepdims=True) - peak_kwh
    demand_kwh = slot_kwh.copy()
    demand_kwh[rows, :SLOTS_PER_QUARTER] = peak_kwh / SLOTS_PER_QUARTER
    demand_kwh[rows, SLOTS_PER_QUARTER:] = other_kwh / (SLOTS_PER_HOUR - SLOTS_PER_QUARTER)
    return demand_kwh
