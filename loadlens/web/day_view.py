"""The view model of one day of a home: the present state, totals, a chart and the runs."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from math import isnan
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.config.routes import SiteSource
from loadlens.config.settings import Config
from loadlens.estimation.activity import (
    CurrentState,
    HomeActivity,
    compute_current_state,
    get_site_time_s,
    read_activity,
)
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.calendar import Week, get_day_boundaries_s, get_local_week
from loadlens.models.categories import get_category_title
from loadlens.models.channels import ENERGY_FLOWS, EXPORT, MAINS, SOLAR
from loadlens.models.homes import MINUTES_PER_HOUR
from loadlens.models.readings import DAY_S, HOUR_S, MINUTE_S, Bucket
from loadlens.models.runs import Run
from loadlens.store.database import Db
from loadlens.store.home_costs import MinutePrices, read_minute_prices
from loadlens.store.home_ranges import read_channel_minutes
from loadlens.store.home_statistics import read_metered_week
from loadlens.store.open_hours import read_open_buckets
from loadlens.store.sites import Site
from loadlens.web.correction_view import CorrectionView, build_correction_view
from loadlens.web.home_history import assign_colour_indices
from loadlens.web.week_calendar import WeekCalendar, build_site_url, build_time_axis

MIN_SAVING = 0.005  # in the site's currency; less would be shown as zero
MIN_SHOWN_KWH = 0.005
MIN_COMPARED_MINUTES, COMPARED_DAY_COUNT = 120, 7


class CategoryUse(NamedTuple):
    """One category's row in the breakdown of a day."""

    category: str
    kwh: float
    cost: float | None
    is_measured: bool


class RunRow(NamedTuple):
    """A run with its cost, and the start and cost of the same run at the day's cheapest time."""

    run: Run
    is_running: bool
    cost: float | None
    cheapest: tuple[int, float] | None  # None without prices, or if the run is longer than the day

    @property
    def has_saving(self) -> bool:
        """Whether the cheapest time would have cost noticeably less."""
        return bool(self.cheapest and (self.cost or 0) - self.cheapest[1] >= MIN_SAVING)


@dataclass(frozen=True)
class DayView:
    """The figures and chart data that the templates show for the local `day`."""

    day: date
    from_s: int
    until_s: int
    first_day: date
    last_day: date
    is_today: bool
    url_prefix: str  # followed by a day's ISO date
    current: CurrentState | None  # only for today, and only while readings arrive
    current_flows_kw: dict[str, float]  # by channel; empty if the home has only a mains meter
    current_price: float | None
    measured_until_s: int | None
    has_minutes: bool
    kwh: float | None
    usual_kwh: float | None  # the mean of the same minutes in the 7 days before
    missing_minute_count: int
    flows_kwh: dict[str, float]
    cost: float | None  # of import, less the credit for export
    has_varying_price: bool
    peak: tuple[int, float] | None  # the Unix time and kW of the highest minute
    appliances: list[CategoryUse]
    runs: list[RunRow]
    corrections: CorrectionView | None  # None if the home is no longer configured
    colour_indices: dict[str, int]
    chart: dict[str, Any]

    def build_url(self, step: int) -> str | None:
        """Return the URL of the day `step` days later, or None if that is out of range."""
        day = self.day + timedelta(step)
        return f"{self.url_prefix}{day}" if self.first_day <= day <= self.last_day else None

    def get_position(self, time_s: float) -> float:
        """Return the position of `time_s` in the day, from 0 to 100."""
        return round(100 * min(max((time_s - self.from_s) / (self.until_s - self.from_s), 0), 1), 2)

    def list_hour_marks(self) -> list[tuple[int, float]]:
        """Return every third clock hour with its position, allowing for a clock change."""
        shift_s = self.until_s - self.from_s - DAY_S
        return [
            (hour, self.get_position(self.from_s + hour * HOUR_S + shift_s * (hour > 0)))
            for hour in range(0, 24, 3)
        ]


def build_day_view(
    db: Db,
    config: Config,
    site: Site,
    source: SiteSource | None,
    calendar: WeekCalendar,
    requested_day: date | None,
) -> DayView | None:
    """Build the view of `requested_day`, or of the newest day. None if the home has no readings.

    `source` is None for a site that is no longer configured. A day outside the home's history is
    replaced by the nearest one.
    """
    zone = site.zone
    has_live_readings = bool(source and site.last_reading_s)
    closed_day = datetime.fromtimestamp(calendar.until_s, zone).date()
    # The runs of a day can last two days, so the open hours do not affect an earlier one.
    is_past = requested_day is not None and (closed_day - requested_day).days > 2
    open_buckets = read_open_buckets(db, site, config) if has_live_readings and not is_past else []
    starts_s = _list_outer_hours_s(db, site, calendar, open_buckets)
    if not starts_s:
        return None
    first_day, last_day = (datetime.fromtimestamp(f(starts_s), zone).date() for f in (min, max))
    day = min(max(requested_day or last_day, first_day), last_day)
    noon_s = int(datetime.combine(day, time(12), zone).timestamp())
    from_s, until_s = get_day_boundaries_s(get_local_week(noon_s, zone), zone)[day.weekday() :][:2]
    activity = read_activity(db, config, site, from_s, until_s, open_buckets)
    minutes = activity.get_slice(from_s, until_s)
    load_kw = activity.load_kw[minutes]
    has_load = ~np.isnan(load_kw)
    now_s = get_site_time_s(db, site, source) if source and has_live_readings else None
    current = compute_current_state(activity, now_s) if now_s and day == last_day else None
    _, channels = read_channel_minutes(db, site, from_s, until_s, open_buckets)
    flows_kw = {
        name: channels[name].kw.ravel().astype(float) for name in ENERGY_FLOWS if name in channels
    }
    day_runs = [run for run in activity.runs if run.end_s > from_s]
    priced_from_s = min([from_s, *(run.start_s for run in day_runs)])
    priced_until_s = max([until_s, *(run.end_s for run in day_runs)])
    prices = read_minute_prices(db, site, priced_from_s, priced_until_s, open_buckets)
    day_prices = _slice_prices(prices, from_s, until_s)
    colour_indices = assign_colour_indices([*activity.kw, *(run.appliance for run in day_runs)])
    now_index = (current.time_s - from_s) // MINUTE_S if current else -1
    # The minutes before the home's first reading and after its last one are not missing.
    first_index = int(has_load.argmax()) if day == first_day else 0
    end_s = max(activity.measured_until_s, from_s) if day == last_day else until_s
    end_index = (end_s - from_s) // MINUTE_S
    return DayView(
        day=day,
        from_s=from_s,
        until_s=until_s,
        first_day=first_day,
        last_day=last_day,
        is_today=bool(current or (now_s and from_s <= now_s < until_s)),
        url_prefix=f"{build_site_url(site.id)}&day=",
        current=current,
        current_flows_kw={
            name: _get_recent_kw(kw, now_index)
            for name, kw in flows_kw.items()
            if now_index >= 0 and len(flows_kw) > 1
        },
        current_price=_convert_nan(day_prices.import_prices[now_index]) if current else None,
        measured_until_s=activity.measured_until_s if has_load.any() else None,
        has_minutes=activity.has_minutes,
        kwh=_sum_minutes(load_kw),
        usual_kwh=_compute_usual_kwh(db, site, from_s, has_load),
        missing_minute_count=int((~has_load[first_index:end_index]).sum()),
        flows_kwh={
            name: _sum_minutes(kw) or 0 for name, kw in flows_kw.items() if len(flows_kw) > 1
        },
        cost=_compute_net_cost(flows_kw, day_prices),
        has_varying_price=bool(
            np.ptp(day_prices.supply_prices) > 1e-9 or day_prices.surplus_kw.any()
        ),
        peak=(
            (from_s + MINUTE_S * int(np.nanargmax(load_kw)), float(np.nanmax(load_kw)))
            if has_load.any()
            else None
        ),
        appliances=_build_breakdown(activity, minutes, day_prices.load_prices),
        runs=_build_run_rows(day_runs, current, prices, day_prices),
        corrections=build_correction_view(db, config, site, activity, from_s, until_s),
        colour_indices=colour_indices,
        chart={
            "kind": "day",
            "axis": build_time_axis(Week(from_s, until_s), zone, MINUTE_S),
            "recordedSteps": [first_index, end_index],
            "series": _build_series(activity, minutes, colour_indices),
            "solar": _convert_to_watts(flows_kw[SOLAR]) if SOLAR in flows_kw else None,
        },
    )


def _list_outer_hours_s(
    db: Db, site: Site, calendar: WeekCalendar, open_buckets: list[Bucket]
) -> list[int]:
    """Return the starts of the hours with readings in the first week, the last one, and since."""
    starts_s = [b.start_s for b in open_buckets if b.channel == MAINS and b.coverage]
    for week in {*calendar.weeks[:1], *calendar.weeks[-1:]}:
        is_covered = read_metered_week(db, site, week).find_covered_hours()
        starts_s += week.get_hour_starts_s()[is_covered].tolist()
    return starts_s


def _convert_nan(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _sum_minutes(rates: Floats) -> float | None:
    """Return the total of the hourly `rates` of each minute, or None if all are NaN."""
    return None if np.isnan(rates).all() else float(np.nansum(rates)) / MINUTES_PER_HOUR


def _get_recent_kw(kw: Floats, index: int) -> float:
    """Return the newest value in the five minutes up to `index`. An idle meter may send none."""
    recent_kw = kw[max(index - 4, 0) : index + 1]
    return float(np.append(0, recent_kw[~np.isnan(recent_kw)])[-1])


def _convert_to_watts(kw: Floats) -> list[int | None]:
    watts = np.nan_to_num(1000 * kw).round().astype(int).astype(object)
    watts[np.isnan(kw)] = None
    return list(watts)


def _slice_prices(prices: MinutePrices, from_s: int, until_s: int) -> MinutePrices:
    """Return a view of the minutes of `prices` in [from_s, until_s)."""
    first, end = ((time_s - prices.start_s) // MINUTE_S for time_s in (from_s, until_s))
    return MinutePrices(from_s, *(values[first:end] for values in prices[1:]))


def _compute_net_cost(flows_kw: dict[str, Floats], prices: MinutePrices) -> float | None:
    cost = _sum_minutes(flows_kw.get(MAINS, np.nan) * prices.import_prices)
    credit = _sum_minutes(flows_kw.get(EXPORT, np.nan) * prices.export_prices)
    return None if cost is None else cost - (credit or 0)


def _compute_usual_kwh(db: Db, site: Site, from_s: int, has_load: Bools) -> float | None:
    """Return the mean energy of the minutes `has_load` in the 7 days before `from_s`, if known."""
    if has_load.sum() < MIN_COMPARED_MINUTES:
        return None
    week = get_local_week(from_s, site.zone)
    weeks = (get_local_week(week.start_s - 1, site.zone), week)
    kwh = np.concatenate([read_metered_week(db, site, week).compute_load_kwh() for week in weeks])
    weights = has_load.reshape(-1, MINUTES_PER_HOUR).mean(axis=1)
    totals_kwh = []
    for day_s in [day_s for w in weeks for day_s in get_day_boundaries_s(w, site.zone)[:-1]]:
        if 0 < round((from_s - day_s) / DAY_S) <= COMPARED_DAY_COUNT:
            day_kwh = kwh[(day_s - weeks[0].start_s) // HOUR_S :][: len(weights)]
            totals_kwh.append(float(np.sum(day_kwh * weights, where=weights > 0)))
    return fmean(known) if (known := [kwh for kwh in totals_kwh if not isnan(kwh)]) else None


def _build_breakdown(activity: HomeActivity, minutes: slice, prices: Floats) -> list[CategoryUse]:
    rows = []
    for category, span_kw in activity.kw.items():
        kw = span_kw[minutes]
        if (kwh := _sum_minutes(kw) or 0) >= MIN_SHOWN_KWH:
            is_measured = activity.is_measured.get(category, np.zeros(len(span_kw), np.bool_))
            measured_kwh = _sum_minutes(kw * is_measured[minutes]) or 0
            rows.append(
                CategoryUse(category, kwh, _sum_minutes(kw * prices), measured_kwh > 0.95 * kwh)
            )
    return sorted(rows, key=lambda row: (row.category == OTHER, -row.kwh))


def _build_run_rows(
    runs: list[Run], current: CurrentState | None, prices: MinutePrices, day_prices: MinutePrices
) -> list[RunRow]:
    """Return the rows of `runs`, newest first. A small stretch is shown only while it runs."""
    states = current.appliances.values() if current else ()
    running = {state.run for state in states}
    rows = []
    for run in reversed(runs):
        if run in running or run.has_min_energy:
            cost = prices.compute_cost(run.start_s, run.kw)
            cheapest = None if cost is None else day_prices.find_cheapest_start(run.kw)
            rows.append(RunRow(run, run in running, cost, cheapest))
    return rows


def _build_series(
    activity: HomeActivity, minutes: slice, colour_indices: dict[str, int]
) -> list[dict[str, Any]]:
    """Return the non-zero series of the stacked chart in W, with the base loads at the bottom."""
    load_kw = activity.load_kw[minutes]
    order = sorted(activity.kw, key=lambda name: (name != OTHER, name != "refrigeration", name))
    series = [
        (
            get_category_title(name),
            f"c{colour_indices[name]}",
            np.nan_to_num(activity.kw[name])[minutes],
        )
        for name in order
    ]
    series.append(
        ("Not split yet", "unallocated", np.fmax(load_kw - sum(kw for *_, kw in series), 0))
    )
    return [
        {"label": label, "colour": colour, "values": _convert_to_watts(kw + 0 * load_kw)}
        for label, colour, kw in series
        if (kw >= 0.001).any()
    ]
