"""The costs of a home's stored energy, priced at the resolution of its readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from loadlens.arrays import Floats
from loadlens.models.always_on import HOURS_PER_YEAR
from loadlens.models.calendar import Week, get_local_week
from loadlens.models.channels import BATTERY, EXPORT, MAINS, SOLAR
from loadlens.models.homes import MINUTES_PER_HOUR, MinutePower
from loadlens.models.load_prices import EnergyFlows, LoadCosts, compute_load_costs
from loadlens.models.prices import PRICE_STEP_S, SitePrices
from loadlens.models.readings import HOUR_S, Bucket
from loadlens.models.runs import MAX_RUN_S
from loadlens.models.submeters import group_stored_channels
from loadlens.models.tariffs import Pricing
from loadlens.store.database import Db
from loadlens.store.home_statistics import MeteredWeek, read_metered_week
from loadlens.store.minutes import read_profiles
from loadlens.store.prices import read_site_prices
from loadlens.store.runs import read_runs
from loadlens.store.sites import Site

SLOTS_PER_HOUR = HOUR_S // PRICE_STEP_S
MINUTES_PER_SLOT = MINUTES_PER_HOUR // SLOTS_PER_HOUR
MIN_PRICE_RANGE = 1e-9  # a smaller variation within an hour is rounding error
CONSTANT_CATEGORY = "refrigeration"  # its use does not follow the rest of the load


@dataclass(frozen=True)
class WeekCosts:
    """The costs of the week `metered`, computed on demand from `db`. NaN is an unknown cost.

    A slot is PRICE_STEP_S long. Arrays by slot have the shape (hours, SLOTS_PER_HOUR).
    """

    db: Db
    metered: MeteredWeek
    prices: SitePrices

    @cached_property
    def slot_prices(self) -> tuple[Floats, Floats]:
        """The import and the export price per kWh, by slot."""
        if self.prices.has_feed:
            return _compute_slot_prices(self.prices, self.metered.week)
        return _compute_fixed_slot_prices(
            self.prices.pricing, self.metered.site.zone, self.metered.week
        )

    @cached_property
    def import_cost(self) -> Floats:
        """The cost of each hour's import."""
        return self._compute_channel_cost(MAINS, self.slot_prices[0])

    @cached_property
    def export_credit(self) -> Floats:
        """The credit for each hour's export."""
        return self._compute_channel_cost(EXPORT, self.slot_prices[1])

    @cached_property
    def load_cost(self) -> Floats:
        """The cost of each hour's gross load. See `models.load_prices`."""
        if not self.metered.has_local_flows:
            return self.import_cost
        cost = self._slot_costs.cost.sum(axis=1)
        return np.where(np.isnan(self.metered.compute_load_kwh()), np.nan, cost)

    @cached_property
    def load_prices(self) -> Floats:
        """The effective price of a consumed kWh by slot. Without readings, the import price."""
        import_prices = self.slot_prices[0]
        if not self.metered.has_local_flows:
            return import_prices
        kwh, cost, _ = self._slot_costs
        prices = np.divide(cost, kwh, self._slot_costs.supply_prices.copy(), where=kwh > 0)
        # Without all flows, only the hour's total load is estimated.
        is_unsplit, load_kwh = self.metered.load.is_unsplit, self.metered.compute_load_kwh()
        is_unsplit = is_unsplit & (load_kwh > 0)
        prices[is_unsplit] = (self.load_cost[is_unsplit] / load_kwh[is_unsplit])[:, None]
        return np.where(np.isnan(load_kwh)[:, None], import_prices, prices)

    @property
    def supply_prices(self) -> Floats:
        """The price per kWh of additional load that generation does not cover, by slot."""
        if BATTERY not in self.metered.channels:
            return self.slot_prices[0]
        return self._slot_costs.supply_prices

    def compute_net_cost(self) -> float | None:
        """Return the cost of import minus the credit for export, or None if nothing is priced."""
        if np.isnan(self.import_cost).all():
            return None
        return float(np.nansum(self.import_cost) - np.nansum(self.export_credit))

    def compute_yearly_cost(self, kw: float) -> float | None:
        """Return the yearly cost of a constant `kw` at this week's effective prices, if any."""
        prices = self.load_prices
        if self.metered.has_local_flows:
            prices = prices[~np.isnan(self.metered.compute_load_kwh())]
        return None if np.isnan(prices).all() else kw * HOURS_PER_YEAR * float(np.nanmean(prices))

    def compute_appliance_costs(self, kwh_by_category: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return the hourly cost of each category, given its kWh in the first hours of the week.

        Where the price changes within an hour, a category pays for the slots in which it is known
        to have run, and the other categories share the remainder of `load_cost`.
        """
        hour_count = max(map(len, kwh_by_category.values()), default=0)
        prices = self.load_prices[:hour_count]
        load_kwh, load_cost = self.metered.compute_load_kwh(), self.load_cost
        mean_prices = np.divide(
            load_cost, load_kwh, self.load_prices[:, 0].copy(), where=load_kwh > 0
        )
        costs = {name: kwh * mean_prices[:hour_count] for name, kwh in kwh_by_category.items()}
        is_varying = (np.ptp(prices, axis=1) > MIN_PRICE_RANGE) & (load_kwh[:hour_count] > 0)
        if not is_varying.any():
            return costs
        load_shares = self._get_load_shares()
        remaining_kwh = (load_shares * load_kwh[:, None])[:hour_count]
        is_assigned = {}
        for name, shares in self._get_category_shares(kwh_by_category).items():
            kwh = np.nan_to_num(kwh_by_category[name])
            is_assigned[name] = ~np.isnan(shares[:hour_count, 0])
            slot_kwh = _fit_into(np.nan_to_num(shares[:hour_count]) * kwh[:, None], remaining_kwh)
            remaining_kwh = remaining_kwh - slot_kwh
            rows = is_varying & is_assigned[name] & (kwh > 0)
            costs[name][rows] = (kwh * (_normalize(slot_kwh) * prices).sum(axis=1))[rows]
        remainder_prices = (_normalize(remaining_kwh) * prices).sum(axis=1)
        for name, kwh in kwh_by_category.items():
            rows = is_varying & ~is_assigned.get(name, np.False_)
            costs[name][rows] = (kwh * remainder_prices)[rows]
        return costs

    def compute_slot_kwh(self, channel: str) -> Floats:
        """Return the kWh of `channel` by slot. An hour without finer readings is divided evenly."""
        kwh = self.metered.get_channel_kwh(channel)[:, None]
        if (slot_kwh := self._measured_slot_kwh.get(channel)) is None:
            return np.repeat(kwh / SLOTS_PER_HOUR, SLOTS_PER_HOUR, axis=1)
        # The hour's stored value is more precise than its minutes.
        if channel == BATTERY:
            return slot_kwh + (kwh - slot_kwh.sum(axis=1, keepdims=True)) / SLOTS_PER_HOUR
        return kwh * _normalize(slot_kwh)

    @cached_property
    def _measured_slot_kwh(self) -> dict[str, Floats]:
        """The slots of the channels that have minutes."""
        metered, week = self.metered, self.metered.week
        if not metered.profiles:
            profiles = read_profiles(self.db, metered.site.key, week.start_s, week.hour_count)
            metered = replace(metered, profiles=profiles)
        return {name: _sum_slots(metered.get_channel_minutes(name).kw) for name in metered.profiles}

    @cached_property
    def _slot_costs(self) -> LoadCosts:
        flows, history_hour_count = self._get_flows(), 0
        if BATTERY in self.metered.channels and self.metered.previous_channels:
            site = self.metered.site
            week = get_local_week(self.metered.week.start_s - 1, site.zone)
            metered = MeteredWeek(site, week, self.metered.previous_channels)
            previous_flows = WeekCosts(self.db, metered, self.prices)._get_flows()
            flows = EnergyFlows._make(map(np.concatenate, zip(previous_flows, flows, strict=True)))
            history_hour_count = week.hour_count
        return compute_load_costs(flows, history_hour_count)

    def _get_flows(self) -> EnergyFlows:
        import_kwh, export_kwh, solar_kwh, battery_kwh = (
            np.nan_to_num(self.compute_slot_kwh(name)) for name in (MAINS, EXPORT, SOLAR, BATTERY)
        )
        return EnergyFlows(import_kwh, export_kwh, solar_kwh, battery_kwh, self.slot_prices[0])

    def _get_load_shares(self) -> Floats:
        has_flows = self.metered.has_local_flows
        return _normalize(self._slot_costs.kwh if has_flows else self.compute_slot_kwh(MAINS))

    def _get_category_shares(self, kwh_by_category: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return each slot's share of its hour by category, most reliable first; NaN if unknown."""
        metered, shares = self.metered, {}
        for name, channels in sorted(
            group_stored_channels(metered.channels, kwh_by_category).items()
        ):
            if name in kwh_by_category and self._measured_slot_kwh.keys() & channels:
                slot_kwh = np.nansum(
                    [self.compute_slot_kwh(channel) for channel in channels], axis=0
                )
                shares[name] = _normalize_if_dominant(slot_kwh, kwh_by_category[name])
        week, run_kw = metered.week, dict[str, Floats]()
        for run in read_runs(self.db, metered.site.key, week.start_s - MAX_RUN_S, week.end_s):
            if run.appliance in kwh_by_category and run.appliance not in shares:
                kw = run_kw.setdefault(run.appliance, np.zeros(week.hour_count * MINUTES_PER_HOUR))
                first_minute = (run.start_s - week.start_s) // 60
                in_week_kw = run.kw[max(-first_minute, 0) : len(kw) - first_minute]
                kw[max(first_minute, 0) :][: len(in_week_kw)] += in_week_kw
        for name, kw in sorted(run_kw.items()):
            shares[name] = _normalize_if_dominant(_sum_slots(kw), kwh_by_category[name])
        if CONSTANT_CATEGORY in kwh_by_category:
            shares.setdefault(CONSTANT_CATEGORY, _normalize(np.ones_like(self.slot_prices[0])))
        return shares

    def _compute_channel_cost(self, channel: str, prices: Floats) -> Floats:
        cost: Floats = self.metered.get_channel_kwh(channel) * prices[:, 0]
        is_varying = np.ptp(prices, axis=1) != 0
        if (is_varying & ~np.isnan(cost)).any():
            cost[is_varying] = (self.compute_slot_kwh(channel) * prices).sum(axis=1)[is_varying]
        return cost


class MinutePrices(NamedTuple):
    """A home's prices per kWh in each minute from the Unix time `start_s`. NaN is unknown."""

    start_s: int
    import_prices: Floats
    export_prices: Floats
    load_prices: Floats  # the effective price of a consumed kWh
    supply_prices: Floats  # the price of additional load that `surplus_kw` does not cover
    surplus_kw: Floats  # the exported power

    def compute_cost(self, start_s: int, kw: Floats) -> float | None:
        """Return the cost of the power `kw` by minute from `start_s`, or None without prices."""
        index = (start_s - self.start_s) // 60
        prices = self.load_prices[max(index, 0) : index + len(kw)]
        if len(prices) < len(kw) or np.isnan(prices).any():
            return None
        return float(prices @ kw) / MINUTES_PER_HOUR

    def find_cheapest_start(self, kw: Floats) -> tuple[int, float] | None:
        """Return the earliest start at which the power `kw` by minute costs least, and that cost.

        It ends within the span, and uses exported power for free. None if it fits nowhere.
        """
        if not 0 < len(kw) <= len(self.supply_prices):
            return None
        costs = np.correlate(self.supply_prices, kw)
        if self.surplus_kw.any():
            surplus_kw, prices = (
                sliding_window_view(values, len(kw))
                for values in (self.surplus_kw, self.supply_prices)
            )
            costs -= np.einsum("ij,ij->i", np.minimum(surplus_kw, kw), prices)
        if np.isnan(costs).all():
            return None
        index = int(np.nanargmin(costs.round(9)))
        return self.start_s + 60 * index, float(costs[index]) / MINUTES_PER_HOUR


def read_week_costs(db: Db, metered: MeteredWeek) -> WeekCosts:
    """Return the costs of the week `metered` under its site's tariffs."""
    return WeekCosts(db, metered, read_site_prices(db, metered.site))


def read_minute_prices(
    db: Db, site: Site, from_s: int, until_s: int, open_buckets: Sequence[Bucket] = ()
) -> MinutePrices:
    """Return the prices of the home `site` for the minutes that overlap [from_s, until_s).

    `open_buckets` are the hours that are not closed yet, from `read_open_buckets`.
    """
    first_week = week = get_local_week(from_s, site.zone)
    weekly_slots: list[list[Floats]] = []
    while not weekly_slots or week.start_s < until_s:
        metered = read_metered_week(
            db, site, week, with_minutes=bool(open_buckets), open_buckets=open_buckets
        )
        costs = read_week_costs(db, metered)
        surplus_kw = np.nan_to_num(costs.compute_slot_kwh(EXPORT)) * SLOTS_PER_HOUR
        weekly_slots.append(
            [*costs.slot_prices, costs.load_prices, costs.supply_prices, surplus_kw]
        )
        week = get_local_week(week.end_s, site.zone)
    slots = np.concatenate(weekly_slots, axis=1).reshape(len(weekly_slots[0]), -1)
    start_s = from_s // 60 * 60
    indices = (np.arange(start_s, until_s, 60) - first_week.start_s) // PRICE_STEP_S
    return MinutePrices(start_s, *slots[:, indices])


def _compute_slot_prices(prices: SitePrices, week: Week) -> tuple[Floats, Floats]:
    times_s = np.arange(week.start_s, week.end_s, PRICE_STEP_S)
    return (
        prices.compute_import_prices(times_s).reshape(-1, SLOTS_PER_HOUR),
        prices.compute_export_prices(times_s).reshape(-1, SLOTS_PER_HOUR),
    )


@lru_cache(maxsize=64)
def _compute_fixed_slot_prices(
    pricing: Pricing, zone: ZoneInfo, week: Week
) -> tuple[Floats, Floats]:
    return _compute_slot_prices(SitePrices(pricing, zone), week)


def _normalize(slot_kwh: Floats) -> Floats:
    """Return each slot's share of its hour's energy; equal shares if the hour has none."""
    kwh = np.fmax(slot_kwh, 0)
    totals = kwh.sum(axis=1, keepdims=True)
    shares: Floats = np.divide(
        kwh, totals, np.full(kwh.shape, 1 / SLOTS_PER_HOUR), where=totals > 0
    )
    return shares


def _normalize_if_dominant(slot_kwh: Floats, hourly_kwh: Floats) -> Floats:
    """Return the shares of `slot_kwh`, and NaN where it is under half of `hourly_kwh`."""
    slot_kwh = slot_kwh[: len(hourly_kwh)]
    is_dominant = slot_kwh.sum(axis=1) > hourly_kwh / 2
    return np.where(is_dominant[:, None], _normalize(slot_kwh), np.nan)


def _sum_slots(kw: Floats | MinutePower) -> Floats:
    """Convert the power by minute (NaN: unknown) of whole hours to kWh by slot."""
    kw_by_slot = kw.reshape(-1, SLOTS_PER_HOUR, MINUTES_PER_SLOT)
    kwh: Floats = np.nansum(kw_by_slot, axis=2, dtype=np.float64) / MINUTES_PER_HOUR
    return kwh


def _fit_into(slot_kwh: Floats, available_kwh: Floats) -> Floats:
    """Move the part of `slot_kwh` above `available_kwh` to the other slots of its hour."""
    fitted_kwh = np.minimum(slot_kwh, available_kwh)
    excess_kwh = (slot_kwh - fitted_kwh).sum(axis=1, keepdims=True)
    return fitted_kwh + excess_kwh * _normalize(available_kwh - fitted_kwh)
