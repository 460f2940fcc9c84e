"""The view model of one week of a home."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal, NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.metering.gross_load import FULL_COVERAGE, MAX_IDLE_KWH
from loadlens.models.always_on import (
    HOURS_PER_YEAR,
    AlwaysOnRise,
    find_always_on_rise,
    measure_quiet_hours,
)
from loadlens.models.calendar import HOURS_PER_WEEK, Week, get_hour_of_week, get_utc_offsets_s
from loadlens.models.channels import ENERGY_FLOWS, MAINS
from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.store.always_on import compute_unheated_kwh, read_always_on
from loadlens.store.database import Db
from loadlens.store.home_bills import MonthlyBill
from loadlens.store.home_statistics import (
    MeteredWeek,
    PeakDemand,
    find_peak_demand,
    get_month_bounds_s,
)
from loadlens.store.hours import get_hour_slice
from loadlens.web.formatting import format_week_start
from loadlens.web.home_history import DisaggregatedWeek, HomeHistory
from loadlens.web.week_calendar import build_day_url, build_time_axis

BASELINE_WEEKS = 4
MIN_COMPARED_HOURS = 12
CHEAP_HOUR_COUNT = 2  # the typical duration of a shiftable run
SHIFTABLE_CATEGORIES = ("laundry", "dishwasher", "water_heating", "ev")
# Smaller effects are within the estimation error, so they produce no advice.
MIN_SAVING_FRACTION, MIN_INCREASE_FRACTION = 0.02, 0.05


class EnergyChange(NamedTuple):
    """The difference `kwh` from `baseline_kwh`, the mean of the same hours in earlier weeks."""

    kwh: float
    baseline_kwh: float


class ApplianceRow(NamedTuple):
    """One category's row in the breakdown of a week. `range_kwh` is the 80% interval."""

    category: str
    source: Literal["measured", "partly measured", "estimated"]
    kwh: float
    range_kwh: tuple[float, float] | None
    cost: float | None
    change: EnergyChange | None
    daily_kwh: list[float | None]

    @property
    def range_cost(self) -> tuple[float, float] | None:
        """`range_kwh` at the category's energy-weighted mean price."""
        if not (self.range_kwh and self.cost and self.kwh):
            return None
        low, high = sorted(kwh * self.cost / self.kwh for kwh in self.range_kwh)
        return low, high


class AlwaysOnLoad(NamedTuple):
    kw: float
    load_fraction: float  # of the week's mean load
    yearly_kwh: float
    yearly_cost: float | None


class LoadShiftSaving(NamedTuple):
    """The `cost` that running `categories` in each day's cheapest hours would have saved."""

    categories: list[str]
    cost: float


class UnsplitLoad(NamedTuple):
    """The hours in which a local flow was not metered, and the `kwh` that they add to `other`."""

    hour_count: int
    kwh: float
    estimated_self_use_kwh: float


@dataclass(frozen=True)
class HomeWeekView:
    """The figures and chart data that the templates show for one week."""

    week: Week
    is_final: bool
    kwh: float
    daily_kwh: list[float | None]
    day_urls: list[str]
    unallocated_kwh: float
    unsplit: UnsplitLoad | None
    flows_kwh: dict[str, float]  # by channel; empty if the home has only a mains meter
    cost: float | None  # import cost minus export revenue
    import_cost: float
    load_cost: float | None
    is_partly_priced: bool
    has_price_feed: bool
    change: EnergyChange | None
    baseline_week_count: int
    appliances: list[ApplianceRow]
    always_on: AlwaysOnLoad | None
    always_on_rise: AlwaysOnRise | None
    heated_floor_kw: float | None  # the load of the quietest hours, if heating ran in them
    monthly_bill: MonthlyBill | None
    month_s: int
    peak: PeakDemand | None
    saving: LoadShiftSaving | None
    quality: str  # one code per hour; see _encode_quality
    chart: dict[str, Any]

    @property
    def has_data(self) -> bool:
        """Whether any load is known. Zero in unsplit hours is only a lower bound."""
        return any(kwh is not None for kwh in self.daily_kwh) and bool(self.kwh or not self.unsplit)

    @property
    def scale_kwh(self) -> float:
        """The energy that corresponds to the full width of a breakdown bar."""
        upper_bounds = (
            max(appliance.kwh, *(appliance.range_kwh or (0,))) for appliance in self.appliances
        )
        return max(upper_bounds, default=0) or 1

    @property
    def largest_increase(self) -> ApplianceRow | None:
        """The category that increased most, if it and the total exceed MIN_INCREASE_FRACTION."""
        min_kwh = MIN_INCREASE_FRACTION * self.kwh
        if not self.change or self.change.kwh <= min_kwh:
            return None
        # The model spreads a constant load over the categories, so estimates cannot outweigh it.
        rise_kwh = self.always_on_rise.kwh if self.always_on_rise else 0
        increased = [
            appliance
            for appliance in self.appliances
            if appliance.change
            and appliance.change.kwh > min_kwh + (appliance.source != "measured") * rise_kwh
        ]
        return max(increased, key=lambda appliance: appliance.change or (), default=None)


def build_home_week_view(
    db: Db, history: HomeHistory, week: Week, first_week: Week
) -> HomeWeekView:
    """Build the view of `week`, which must be in `history`.

    `first_week` is the site's first week with readings. Its hours before the first reading do not
    count as missing.
    """
    current = history.weeks[week]
    metered, site = current.metered, current.metered.site
    baseline_weeks = [
        disaggregated
        for other, disaggregated in history.weeks.items()
        if 0 < round((week.start_s - other.start_s) / WEEK_S) <= BASELINE_WEEKS
    ]
    is_valid = ~np.isnan(current.load_kwh)
    last_s = week.start_s + HOUR_S * int(np.flatnonzero(is_valid).max(initial=0))
    month = get_month_bounds_s(last_s, site.zone)
    days = _get_day_indices(metered)
    monday = date.fromisoformat(format_week_start(week, site.zone))

    def sum_by_day(kwh: Floats) -> list[float | None]:
        hours, sums = (
            np.bincount(days, weights, 7) for weights in (~np.isnan(kwh), np.nan_to_num(kwh))
        )
        return [float(total) if count else None for total, count in zip(sums, hours, strict=True)]

    appliances = [
        ApplianceRow(
            name,
            _classify_source(current, name),
            float(np.nansum(kwh)),
            _get_range_kwh(current, name),
            current.compute_cost(name),
            _compute_change(current, baseline_weeks, name),
            sum_by_day(kwh),
        )
        for name, kwh in current.kwh.items()
    ]
    appliances = [row for row in appliances if row.kwh or row.range_kwh or row.source == "measured"]
    quality = _encode_quality(current, week == first_week)
    flows_kwh = {
        name: metered.get_channel_kwh(name) for name in ENERGY_FLOWS if name in metered.channels
    }
    always_on = read_always_on(db, metered)
    always_on_kw, has_heating = (
        (always_on.kw, always_on.has_heating) if always_on else (None, False)
    )
    return HomeWeekView(
        week=week,
        is_final=bool(current.totals),
        kwh=float(np.nansum(current.load_kwh)),
        daily_kwh=sum_by_day(current.load_kwh),
        day_urls=[build_day_url(site.id, monday + timedelta(index)) for index in range(7)],
        unallocated_kwh=float(np.nansum(current.unallocated_kwh)),
        unsplit=_summarize_unsplit_hours(current),
        flows_kwh={
            name: float(np.nansum(kwh)) for name, kwh in flows_kwh.items() if len(flows_kwh) > 1
        },
        cost=current.costs.compute_net_cost(),
        import_cost=float(np.nansum(current.costs.import_cost)),
        load_cost=current.compute_cost(),
        is_partly_priced=bool(np.isnan(current.costs.import_cost[is_valid]).any()),
        has_price_feed=current.costs.prices.has_feed,
        change=_compute_change(current, baseline_weeks, None),
        baseline_week_count=len(baseline_weeks),
        appliances=sorted(appliances, key=lambda row: (row.category == "other", -row.kwh)),
        always_on=None if always_on_kw is None else _compute_always_on_load(current, always_on_kw),
        always_on_rise=None if has_heating else _find_always_on_rise(current, baseline_weeks),
        heated_floor_kw=always_on.floor_kw if always_on and has_heating else None,
        monthly_bill=history.read_monthly_bill(month[0]),
        month_s=month[0],
        peak=find_peak_demand(db, site, *month),
        saving=_compute_load_shift_saving(current),
        quality=quality,
        chart={
            "kind": "hours",
            "axis": build_time_axis(week, site.zone, HOUR_S),
            "quality": quality,
            "series": history.build_series(current.kwh, current.unallocated_kwh),
        },
    )


def _get_day_indices(metered: MeteredWeek) -> Ints:
    starts_s = metered.week.get_hour_starts_s()
    return get_hour_of_week(starts_s + get_utc_offsets_s(starts_s, metered.site.zone)) // 24


def _summarize_unsplit_hours(week: DisaggregatedWeek) -> UnsplitLoad | None:
    load = week.metered.load
    if not load.is_unsplit.any():
        return None
    return UnsplitLoad(
        int(load.is_unsplit.sum()),
        float(week.metered.compute_unsplit_kwh().sum()),
        float(load.estimated_kwh.sum()),
    )


def _classify_source(
    week: DisaggregatedWeek, name: str
) -> Literal["measured", "partly measured", "estimated"]:
    measured = week.get_submetered_mask(name)[~np.isnan(week.kwh[name])]
    if not measured.any():
        return "estimated"
    return "measured" if measured.all() else "partly measured"


def _get_range_kwh(week: DisaggregatedWeek, name: str) -> tuple[float, float] | None:
    _, low, high = week.totals.get(name, (0, None, None))
    return (low, high) if low is not None and high is not None and low < high else None


def _compute_change(
    current: DisaggregatedWeek, baseline_weeks: Sequence[DisaggregatedWeek], name: str | None
) -> EnergyChange | None:
    """Compare category `name` (None: the whole load) with its mean in `baseline_weeks`.

    Only hours that are fully covered on both sides are compared, so gaps and partial weeks cause no
    change. Returns None if too few hours are comparable.
    """
    kwh = np.full((1 + len(baseline_weeks), HOURS_PER_WEEK + 1), np.nan)
    measured = np.zeros(kwh.shape, np.bool_)
    for row, week in enumerate((current, *baseline_weeks)):
        hours = week.load_kwh if name is None else week.kwh.get(name, np.nan)
        kwh[row, : len(week.load_kwh)] = np.where(week.fully_covered_mask, hours, np.nan)
        if name:
            measured[row, : len(week.load_kwh)] = week.get_submetered_mask(name)
    # Never compare a measurement with an estimate: a new submeter would appear as a change.
    kwh[measured != measured[0]] = np.nan
    counts = (~np.isnan(kwh[1:])).sum(axis=0)
    is_comparable = ~np.isnan(kwh[0]) & (counts > 0)
    if is_comparable.sum() < max(MIN_COMPARED_HOURS, current.fully_covered_mask.sum() / 2):
        return None
    baseline_kwh = float((np.nansum(kwh[1:], axis=0)[is_comparable] / counts[is_comparable]).sum())
    return EnergyChange(float(kwh[0, is_comparable].sum()) - baseline_kwh, baseline_kwh)


def _compute_always_on_load(week: DisaggregatedWeek, kw: float) -> AlwaysOnLoad:
    load_fraction = min(kw / float(week.load_kwh[week.fully_covered_mask].mean()), 1) if kw else 0
    return AlwaysOnLoad(kw, load_fraction, kw * HOURS_PER_YEAR, week.costs.compute_yearly_cost(kw))


def _find_always_on_rise(
    current: DisaggregatedWeek, baseline_weeks: Sequence[DisaggregatedWeek]
) -> AlwaysOnRise | None:
    earlier = (measure_quiet_hours(compute_unheated_kwh(week.metered)) for week in baseline_weeks)
    return find_always_on_rise(compute_unheated_kwh(current.metered), list(filter(None, earlier)))


def _compute_load_shift_saving(week: DisaggregatedWeek) -> LoadShiftSaving | None:
    """Return the cost of SHIFTABLE_CATEGORIES in excess of each day's cheapest hours."""
    if not (cost := week.compute_cost()) or cost < 0:
        return None
    hourly_prices = week.costs.supply_prices.mean(axis=1)
    days = _get_day_indices(week.metered)
    lowest_prices = np.full(len(hourly_prices), np.nan)
    for day in range(7):
        cheapest = np.sort(hourly_prices[days == day])[:CHEAP_HOUR_COUNT]
        lowest_prices[days == day] = cheapest.mean()
    savings = {
        name: float(
            np.nansum(np.maximum(week.appliance_costs[name] - week.kwh[name] * lowest_prices, 0))
        )
        for name in SHIFTABLE_CATEGORIES
        if name in week.kwh
    }
    savings = {
        name: saving for name, saving in savings.items() if saving > MIN_SAVING_FRACTION * cost
    }
    return LoadShiftSaving(list(savings), sum(savings.values())) if savings else None


def _encode_quality(week: DisaggregatedWeek, is_first_week: bool) -> str:
    """Return one quality code per hour.

    The codes are `m` (measured), `e` (estimated over a gap), `p` (partly measured), `x` (missing)
    and `-` (before the first reading, or not closed yet).
    """
    metered = week.metered
    interpolated = np.zeros(metered.week.hour_count, np.bool_)
    for name in metered.channels.keys() & ENERGY_FLOWS:
        stored = metered.channels[name]
        # A local flow's meter may send nothing while idle. That is not a gap, and neither are the
        # adjacent hours, in which it stops and starts.
        is_idle = stored["estimated"] & (np.abs(stored["value"]) <= MAX_IDLE_KWH) & (name != MAINS)
        interpolated |= stored["estimated"] & ~np.convolve(is_idle, [True] * 3, "same")
    missing = np.isnan(week.load_kwh)
    is_partial = np.isnan(metered.get_channel_kwh(MAINS, FULL_COVERAGE))
    codes = np.select([missing, interpolated, is_partial], ["x", "e", "p"], "m")
    open_hours = get_hour_slice(
        metered.week.start_s, metered.site.closed_until_s or 0, metered.week.end_s
    )
    codes[open_hours] = np.where(missing[open_hours], "-", codes[open_hours])
    if is_first_week:
        codes[: np.argmax(~np.isnan(metered.get_channel_kwh("mains")))] = "-"
    return "".join(codes)
