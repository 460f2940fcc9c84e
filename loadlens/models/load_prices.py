"""The effective price of a consumed kWh in a home with generation or a battery.

Generation is free, and energy from the battery costs what charging it cost. Arrays have the shape
(hours, slots per hour), with energy in kWh.
"""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.calendar import HOURS_PER_DAY

MIN_EFFICIENCY = 0.7
MIN_EFFICIENCY_HOURS = 3 * HOURS_PER_DAY


class EnergyFlows(NamedTuple):
    """A home's flows by slot, with zero where unknown, and its import price per kWh."""

    import_kwh: Floats
    export_kwh: Floats
    solar_kwh: Floats
    battery_kwh: Floats  # positive while charging
    import_prices: Floats


class LoadCosts(NamedTuple):
    """The load of each slot, its cost, and the price per kWh of energy from grid and battery."""

    kwh: Floats
    cost: Floats
    supply_prices: Floats


def compute_load_costs(flows: EnergyFlows, history_hour_count: int = 0) -> LoadCosts:
    """Divide the cost of import between the load and the battery, and add that of discharging.

    The first `history_hour_count` hours only determine the battery's efficiency and contents, and
    are not in the result. An hour's cost does not depend on later hours.
    """
    import_kwh, export_kwh, solar_kwh, battery_kwh, import_prices = flows
    charge_kwh, discharge_kwh = np.maximum(battery_kwh, 0), np.maximum(-battery_kwh, 0)
    # The energy that the load and the charger share.
    total_kwh = np.maximum(import_kwh + np.maximum(solar_kwh + discharge_kwh - export_kwh, 0), 0)
    charge_shares = _divide(charge_kwh, np.maximum(total_kwh, charge_kwh), 0.0)
    used_discharge_kwh = np.clip(total_kwh - import_kwh, 0, discharge_kwh)
    cost = import_kwh * import_prices
    if discharge_kwh.any():
        battery_prices = _compute_battery_prices(
            flows,
            np.nansum(cost * charge_shares, axis=1),
            _estimate_efficiency(battery_kwh[:history_hour_count]),
        )
        cost = cost + np.where(discharge_kwh > 0, used_discharge_kwh * battery_prices[:, None], 0)
    costs = LoadCosts(
        total_kwh * (1 - charge_shares),
        cost * (1 - charge_shares),
        _divide(cost, import_kwh + used_discharge_kwh, import_prices),
    )
    return LoadCosts._make(values[history_hour_count:] for values in costs)


def _estimate_efficiency(battery_kwh: Floats) -> float:
    """Return the round-trip efficiency: losses make the net charge grow with the total charge."""
    net_kwh = np.cumsum(battery_kwh.sum(axis=1))
    charged_kwh = np.cumsum(np.maximum(battery_kwh, 0).sum(axis=1))
    active_hours = np.flatnonzero(battery_kwh.any(axis=1))
    if not len(active_hours) or np.ptp(active_hours) < MIN_EFFICIENCY_HOURS:
        return 1.0
    # Comparing the same time of day cancels the daily cycle of the state of charge.
    first_hours = np.arange(active_hours[0], active_hours[0] + HOURS_PER_DAY)
    last_hours = first_hours + (active_hours[-1] - first_hours[-1]) // HOURS_PER_DAY * HOURS_PER_DAY
    charge_kwh = float((charged_kwh[last_hours] - charged_kwh[first_hours]).sum())
    loss_kwh = float((net_kwh[last_hours] - net_kwh[first_hours]).sum())
    return min(max(1 - loss_kwh / charge_kwh, MIN_EFFICIENCY), 1.0) if charge_kwh else 1.0


def _compute_battery_prices(flows: EnergyFlows, charge_costs: Floats, efficiency: float) -> Floats:
    """Return for each hour the mean cost per kWh of the battery's contents."""
    charge_kwh = np.maximum(flows.battery_kwh, 0).sum(axis=1) * efficiency
    discharge_kwh = np.maximum(-flows.battery_kwh, 0).sum(axis=1)
    first_hour = int(np.argmax(discharge_kwh > 0))
    # The initial contents were charged before the readings begin: by the sun, or when cheapest.
    first_day = slice(max(first_hour - HOURS_PER_DAY, 0), first_hour + 1)
    lowest_price = float(np.fmin.reduce(flows.import_prices[first_day], axis=None))
    price = 0.0 if flows.solar_kwh[first_day].any() or np.isnan(lowest_price) else lowest_price
    stored_kwh, prices = 0.0, []
    for charged_kwh, cost, discharged_kwh in zip(
        charge_kwh.tolist(), charge_costs.tolist(), discharge_kwh.tolist(), strict=True
    ):
        if charged_kwh:
            price = (price * stored_kwh + cost) / (stored_kwh + charged_kwh)
        stored_kwh = max(stored_kwh + charged_kwh - discharged_kwh, 0.0)
        prices.append(price)
    return np.array(prices)


def _divide(dividend: Floats, divisor: Floats, default: Floats | float) -> Floats:
    return np.where(divisor > 0, dividend / np.where(divisor > 0, divisor, 1), default)
