"""Reads a home's disaggregated weeks from the store, and aggregates them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.calendar import Week, get_local_week
from loadlens.models.categories import get_category_title
from loadlens.models.channels import MAINS
from loadlens.models.homes import CATEGORIES, MIN_SUBMETER_COVERAGE
from loadlens.models.submeters import group_stored_channels
from loadlens.store import appliances, home_bills
from loadlens.store.appliances import WeeklyTotal
from loadlens.store.cost_cache import compute_cached
from loadlens.store.database import Db
from loadlens.store.home_costs import WeekCosts, read_week_costs
from loadlens.store.home_statistics import MeteredWeek, read_metered_week
from loadlens.store.sites import Site
from loadlens.web.formatting import format_date_range, format_week_start
from loadlens.web.week_calendar import MIN_COMPLETE_WEEK_COVERAGE, WeekCalendar

COLOUR_COUNT = 16  # classes c0 to c15 in page.css; the lowest indices follow CATEGORIES
MIN_CHART_WEEKS = 8


@dataclass(frozen=True)
class DisaggregatedWeek:
    """The metered load and the appliance estimates of one week. Arrays have one value per hour."""

    metered: MeteredWeek
    costs: WeekCosts
    load_kwh: Floats
    kwh: dict[str, Floats]  # hourly energy by category; NaN where there is no estimate
    totals: dict[str, WeeklyTotal]  # empty until the estimates are final

    @cached_property
    def appliance_costs(self) -> dict[str, Floats]:
        return self.costs.compute_appliance_costs(self.kwh)

    @cached_property
    def fully_covered_mask(self) -> Bools:
        return ~np.isnan(self.metered.compute_fully_measured_kwh())

    @cached_property
    def unallocated_kwh(self) -> Floats:
        """The load of the hours that have no estimate yet, and NaN in the other hours."""
        is_pending = np.isnan(next(iter(self.kwh.values()), np.nan))
        return np.where(is_pending, self.load_kwh, np.nan)

    def get_submetered_mask(self, category: str) -> Bools:
        """Return the hours in which a submeter measured `category`. `other` is never measured."""
        is_measured = np.zeros(len(self.load_kwh), np.bool_)
        for channel in self._submeters.get(category, ()):
            is_measured |= ~np.isnan(self.metered.get_channel_kwh(channel, MIN_SUBMETER_COVERAGE))
        return is_measured

    @cached_property
    def _submeters(self) -> dict[str, list[str]]:
        return group_stored_channels(self.metered.channels, self.kwh)

    def compute_cost(self, category: str | None = None) -> float | None:
        """Return the cost of `category` (None: the whole load), or None if no hour has a price."""
        return self._cost_totals.get(category)

    @cached_property
    def _cost_totals(self) -> dict[str | None, float]:
        def sum_costs() -> dict[str | None, float]:
            costs = replace(self.costs)  # a copy, so that its arrays are freed
            if np.isnan(costs.load_cost).all():
                return {}
            hourly_costs = [
                (None, costs.load_cost),
                *costs.compute_appliance_costs(self.kwh).items(),
            ]
            return {name: float(np.nansum(cost)) for name, cost in hourly_costs}

        if not (site := self.metered.site).has_tariff:
            return {}
        return compute_cached(self.costs.db, site, "week", self.metered.week, sum_costs)


def read_disaggregated_week(db: Db, site: Site, week: Week) -> DisaggregatedWeek:
    """Read `week` of `site` with its final estimates, or with the live ones if it has none."""
    metered = read_metered_week(db, site, week)
    load_kwh = metered.compute_load_kwh()
    final_estimates = appliances.read_estimates(db, site.key, week.start_s, live=False)
    estimates = final_estimates or appliances.read_estimates(db, site.key, week.start_s, live=True)
    kwh: dict[str, Floats] = {}
    if estimates:
        hourly_kwh = np.full((len(estimates.categories), week.hour_count), np.nan)
        hourly_kwh[:, : len(estimates.kwh)] = estimates.kwh.T
        hourly_kwh[:, np.isnan(load_kwh)] = np.nan
        kwh = dict(zip(estimates.categories, hourly_kwh, strict=True))
    totals = appliances.read_weekly_totals(db, site.key, *week).get(week.start_s, {})
    return DisaggregatedWeek(metered, read_week_costs(db, metered), load_kwh, kwh, totals)


class CategoryTotal(NamedTuple):
    category: str
    kwh: float
    cost: float | None


class Supply(NamedTuple):
    import_kwh: float
    estimated_self_use_kwh: float


def assign_colour_indices(names: Collection[str]) -> dict[str, int]:
    """Return a colour index for each category in `names`. Standard categories have fixed ones."""
    indices = {name: CATEGORIES.index(name) for name in names if name in CATEGORIES}
    unused_indices = cycle(
        [index for index in reversed(range(COLOUR_COUNT)) if index not in indices.values()]
    )
    return indices | {name: next(unused_indices) for name in sorted({*names} - indices.keys())}


class HomeHistory:
    """The given `weeks` of a home, and a colour index for each category in them."""

    def __init__(self, db: Db, site: Site, weeks: Sequence[Week]) -> None:
        self._db, self._site = db, site
        self.read_monthly_bill = cache(partial(home_bills.read_monthly_bill, db, site))
        self.weeks = {week: read_disaggregated_week(db, site, week) for week in weeks}
        names = dict.fromkeys(name for week in self.weeks.values() for name in week.kwh)
        self.colour_indices = assign_colour_indices(names)

    def build_series(self, kwh: dict[str, Floats], unallocated_kwh: Floats) -> list[dict[str, Any]]:
        """Return the non-zero series of a stacked chart, with the base loads at the bottom."""
        order = sorted(kwh, key=lambda name: (name != "other", name != "refrigeration", name))
        series = [
            (get_category_title(name), f"c{self.colour_indices[name]}", kwh[name]) for name in order
        ]
        series.append(("Not split yet", "unallocated", unallocated_kwh))
        return [
            {"label": label, "colour": colour, "values": values.round(3).tolist()}
            for label, colour, values in series
            if (values > 0).any()
        ]

    def compute_category_totals(self, with_costs: bool) -> list[CategoryTotal]:
        """Return the non-zero totals by category over all weeks, in descending order of energy."""
        totals = []
        for name in self.colour_indices:
            weeks = [week for week in self.weeks.values() if name in week.kwh]
            weekly_costs = (week.compute_cost(name) for week in weeks if with_costs)
            costs = [cost for cost in weekly_costs if cost is not None]
            kwh = sum(float(np.nansum(week.kwh[name])) for week in weeks)
            totals.append(CategoryTotal(name, kwh, sum(costs) if costs else None))
        return sorted((total for total in totals if total.kwh), key=lambda total: -total.kwh)

    def compare_tariffs(self) -> home_bills.TariffComparison | None:
        """Return the cost of the last year under each alternative tariff, if there are any."""
        return home_bills.compare_tariffs(self._db, self._site)

    def compute_supply(self) -> Supply | None:
        """Return the import and the estimated self-consumption, or None without local flows."""
        weeks = [week.metered for week in self.weeks.values()]
        if not any(week.has_local_flows for week in weeks):
            return None
        return Supply(
            sum(float(np.nansum(week.get_channel_kwh(MAINS))) for week in weeks),
            sum(float(week.load.estimated_kwh.sum()) for week in weeks),
        )

    def build_chart(self, calendar: WeekCalendar) -> dict[str, Any]:
        """Return chart data with a bar for each week in range, including weeks without readings."""
        zone, last = calendar.zone, max(self.weeks)
        weeks = [min(self.weeks)]
        while weeks[-1] < last:
            weeks.append(get_local_week(weeks[-1].end_s, zone))
        kwh = {name: np.full(len(weeks), np.nan) for name in self.colour_indices}
        unallocated_kwh, coverage = np.zeros((2, len(weeks)))
        for index, week in enumerate(weeks):
            if disaggregated := self.weeks.get(week):
                for name, hours in disaggregated.kwh.items():
                    kwh[name][index] = np.nansum(hours)
                unallocated_kwh[index] = np.nansum(disaggregated.unallocated_kwh)
                coverage[index] = np.mean(~np.isnan(disaggregated.load_kwh))
        return {
            "kind": "weeks",
            "slotCount": max(len(weeks), MIN_CHART_WEEKS),
            "titles": [format_date_range(*week, zone) for week in weeks],
            "weekStarts": [format_week_start(week, zone) for week in weeks],
            "urls": [calendar.build_url(week.start_s) for week in weeks],
            "quality": "".join(
                np.select([coverage == 0, coverage < MIN_COMPLETE_WEEK_COVERAGE], ["x", "p"], "m")
            ),
            "series": self.build_series(kwh, unallocated_kwh),
        }
