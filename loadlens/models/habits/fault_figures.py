"""The energy and the money that a meter's fault has cost, in total and per week."""

import re
from typing import NamedTuple

import numpy as np

from loadlens.models.baseline.load import GENERATION_NAME
from loadlens.models.bills import compute_demand_charge
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.models.habits.meter_monitor import FaultHours
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, HOUR_S, WEEK_S

WEEKS_PER_MONTH = 365.25 / 12 / 7
OTHER_FUEL_NAME = re.compile(
    r"(\b|_)(gas|oil)(\b|_)|steam|thermal|district|chilled|btu|heat.?meter", re.IGNORECASE
)


class FaultFigures(NamedTuple):
    """Totals and weekly rates, which are negative for a drop. The names are evidence keys."""

    excess_kwh: float
    kwh_per_week: float
    cost: float | None = None
    cost_per_week: float | None = None


def has_electricity_price(meter: str) -> bool:
    """Return False if the name `meter` denotes generation or a fuel that the tariff omits."""
    return not (GENERATION_NAME.search(meter) or OTHER_FUEL_NAME.search(meter))


def compute_fault_figures(
    hours: FaultHours, prices: SitePrices | None, has_demand_charge: bool
) -> FaultFigures:
    """Return the figures of `hours`, with money if `prices` cover them.

    The weekly rates extrapolate the fault's last week. Less than a day counts as one day, so that
    a night's fault is assumed to recur every night.
    """
    rows = np.flatnonzero(~np.isnan(hours.excess_kwh))
    excess_kwh, start_s = hours.excess_kwh[rows], hours.start_s[rows]
    recent = slice(-HOURS_PER_WEEK, None)
    # The hours after the last night of a nightly fault belong to its day.
    week_factor = 7 / np.ceil(len(excess_kwh[recent]) / HOURS_PER_DAY)
    if len(rows) > HOURS_PER_DAY and np.mean(excess_kwh / excess_kwh.mean() > 0.5) > 0.75:
        week_factor = HOURS_PER_WEEK / len(excess_kwh[recent])
    figures = FaultFigures(float(excess_kwh.sum()), float(excess_kwh[recent].sum() * week_factor))
    if not prices or np.isnan(price := prices.compute_import_prices(start_s, HOUR_S)).all():
        return figures
    costs = np.nan_to_num(excess_kwh * price)
    cost, cost_per_week = float(costs.sum()), float(costs[recent].sum() * week_factor)
    if has_demand_charge:
        normal_peak_kw = hours.peak_kw - np.nan_to_num(hours.peak_excess_kw)
        demand_cost = compute_demand_charge(prices, hours.start_s, HOUR_S, hours.peak_kw)
        demand_cost -= compute_demand_charge(prices, hours.start_s, HOUR_S, normal_peak_kw)
        local_s = prices.convert_to_local_s(start_s[[0, -1]])
        first_month, last_month = local_s.astype("datetime64[s]").astype("datetime64[M]")
        cost += demand_cost
        cost_per_week += demand_cost / (int(last_month - first_month) + 1) / WEEKS_PER_MONTH
    return figures._replace(cost=cost, cost_per_week=cost_per_week)


def estimate_fault_figures(
    excess_kwh: float, from_s: int, until_s: int, prices: SitePrices | None
) -> FaultFigures:
    """Return the figures of `excess_kwh`, spread evenly over the Unix times [from_s, until_s)."""
    week_factor = WEEK_S / max(until_s - from_s, DAY_S)
    figures = FaultFigures(excess_kwh, excess_kwh * week_factor)
    start_s = np.arange(from_s, until_s, HOUR_S)
    if not prices or np.isnan(price := prices.compute_import_prices(start_s, HOUR_S)).all():
        return figures
    cost = excess_kwh * float(np.nanmean(price))
    return figures._replace(cost=cost, cost_per_week=cost * week_factor)
