"""The measurement registry: the definition of each measurement and the reader of its rows."""

from collections.abc import Callable, Iterator
from datetime import tzinfo
from functools import cache, partial
from itertools import pairwise
from math import isnan, nan
from typing import Literal, NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.calendar import HOURS_PER_WEEK, Week, get_day_boundaries_s, get_local_week
from loadlens.models.channels import EXPORT, MAINS, TEMPERATURE
from loadlens.models.readings import HOUR_S, QUARTER_S
from loadlens.store import appliances, events, hours, records, runs
from loadlens.store.always_on import read_always_on
from loadlens.store.building_baselines import read_baseline_hours
from loadlens.store.database import Db
from loadlens.store.events import Fields
from loadlens.store.home_costs import WeekCosts, read_minute_prices, read_week_costs
from loadlens.store.home_statistics import find_peak_demand, read_metered_week
from loadlens.store.outbox import ALERTS, ASSOCIATIONS, HOME_WEEKS, RECORDS, SourceTable
from loadlens.store.sites import Site

type Period = Literal["minute", "quarter", "hour", "day", "week"]
type Detail = Literal["hourly", "daily"]
# The timestamp in Unix seconds, the values of the tags after `site`, and the fields.
type Row = tuple[int, tuple[str, ...], Fields]


class Measurement(NamedTuple):
    """The definition of one measurement, for the sinks, the outbox, `export` and `check`."""

    read_rows: Callable[[Db, Site, int, int], Iterator[Row]]  # the points in [from_s, until_s)
    tags: tuple[str, ...] = ()  # in addition to `site`
    fields: tuple[str, ...] = ()  # the columns that every export has; rows may have more
    source: SourceTable = HOME_WEEKS
    detail: Detail | None = None  # the `influxdb.detail` that includes it; None for both
    # If a home has `required_channel`, each of its series has `points_per_week` points.
    required_channel: str | None = None
    points_per_week: int = 0
    period: Period | None = "hour"  # the bucket of a point; None for an event
    closes_weekly: bool = False  # whether a point is first written when its week closes

    def get_bucket_end_s(self, time_s: int, zone: tzinfo) -> int:
        """Return the end of the bucket that starts at `time_s`, for a site in `zone`."""
        if self.period in ("day", "week"):
            week = get_local_week(time_s, zone)
            ends_s = get_day_boundaries_s(week, zone) if self.period == "day" else week
            return next(end_s for end_s in ends_s if end_s > time_s)
        return time_s + {"minute": 60, "quarter": QUARTER_S}.get(self.period or "", HOUR_S)

    def get_closing_s(self, time_s: int, zone: tzinfo) -> int:
        """Return the site time at which the point at `time_s` is first written."""
        if self.closes_weekly:
            return get_local_week(time_s, zone).end_s
        return self.get_bucket_end_s(time_s, zone)


def _drop_missing(**fields: float | None) -> Fields:
    return {name: value for name, value in fields.items() if value is not None and not isnan(value)}


def _read_energy_hourly(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    zone = site.zone

    @cache
    def read_costs(week: Week) -> WeekCosts:
        return read_week_costs(db, read_metered_week(db, site, week))

    for hour in hours.read_buckets(db, site.key, zone, from_s, until_s):
        if hour.channel == TEMPERATURE:
            continue
        fields: Fields = {"kwh": hour.value, "coverage": hour.coverage, "estimated": hour.estimated}
        if hour.peak_kw and hour.channel == MAINS:
            fields["peak_kw"] = hour.peak_kw
        if site.has_tariff and hour.channel in (MAINS, EXPORT):
            week = get_local_week(hour.start_s, zone)
            costs, index = read_costs(week), (hour.start_s - week.start_s) // HOUR_S
            if not hour.coverage:  # a retracted hour overwrites its earlier cost
                cost = 0 * costs.slot_prices[0][index, 0]
            else:
                cost = (
                    costs.import_cost[index]
                    if hour.channel == MAINS
                    else -costs.export_credit[index]
                )
            fields |= _drop_missing(cost=float(cost))
        yield hour.start_s, (hour.channel,), fields


def _read_temperature_hourly(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    for hour in hours.read_buckets(db, site.key, site.zone, from_s, until_s):
        if hour.channel == TEMPERATURE and hour.coverage:
            yield hour.start_s, (), {"celsius": hour.value, "coverage": hour.coverage}


def _read_appliance_energy(
    db: Db, site: Site, from_s: int, until_s: int, *, live: bool
) -> Iterator[Row]:
    for week in hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s):
        estimates = appliances.read_estimates(db, site.key, week.start_s, live=live)
        if estimates is None:
            continue
        hour_slice = hours.get_hour_slice(week.start_s, from_s, until_s)
        tags = [(category,) for category in estimates.categories]
        model: Fields = {} if live else {"model": estimates.model}
        metered_week = read_metered_week(db, site, week)
        costs = {}
        if site.has_tariff:
            kwh_by_category = dict(zip(estimates.categories, estimates.kwh.T, strict=True))
            costs = read_week_costs(db, metered_week).compute_appliance_costs(kwh_by_category)
        # Written even if zero, so that a late reading overwrites it in the sinks.
        unsplit_kwh = metered_week.compute_unsplit_kwh() if metered_week.has_local_flows else None
        for index, row in enumerate(estimates.kwh[hour_slice].tolist(), hour_slice.start):
            for tag, kwh in zip(tags, row, strict=True):
                if not isnan(kwh):
                    fields: Fields = {"kwh": kwh, **model}
                    if costs and not isnan(cost := float(costs[tag[0]][index])):
                        fields["cost"] = cost
                    if unsplit_kwh is not None and tag == (OTHER,):
                        fields["unsplit_kwh"] = min(float(unsplit_kwh[index]), kwh)
                    yield week.start_s + index * HOUR_S, tag, fields


def _read_appliance_week(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    for week_s, totals in appliances.read_weekly_totals(db, site.key, from_s, until_s).items():
        for category, total in totals.items():
            yield week_s, (category,), _drop_missing(**total._asdict())


def _read_appliance_run(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    for week in hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s):
        week_runs = runs.read_runs(
            db, site.key, max(from_s, week.start_s), min(until_s, week.end_s)
        )
        prices = None
        if week_runs and site.has_tariff:
            end_s = max(run.end_s for run in week_runs)
            prices = read_minute_prices(db, site, week_runs[0].start_s, end_s)
        for run in week_runs:
            fields = _drop_missing(
                duration_s=float(run.end_s - run.start_s),
                kwh=run.kwh,
                peak_kw=run.peak_kw,
                cost=prices.compute_cost(run.start_s, run.kw) if prices else None,
                confidence=run.confidence,
            )
            yield run.start_s, (run.appliance,), fields


def _read_home_week(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    for week in hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s):
        if week.start_s < from_s or week.end_s > (site.closed_until_s or 0):
            continue
        metered_week = read_metered_week(db, site, week)
        always_on, peak = read_always_on(db, metered_week), find_peak_demand(db, site, *week)
        always_on_kw = always_on.kw if always_on else None
        costs = read_week_costs(db, metered_week)
        fields = _drop_missing(
            kwh=float(np.nansum(metered_week.compute_load_kwh())),
            cost=costs.compute_net_cost(),
            always_on_kw=always_on_kw,
            always_on_yearly_cost=always_on_kw and costs.compute_yearly_cost(always_on_kw),
            peak_kw=peak.kw if peak else None,
        )
        if metered_week.has_local_flows:
            fields["unsplit_kwh"] = float(metered_week.compute_unsplit_kwh().sum())
            fields["estimated_self_use_kwh"] = float(metered_week.load.estimated_kwh.sum())
        yield week.start_s, (), fields


def _read_channel_hours(db: Db, site: Site, week: Week) -> tuple[list[str], Floats] | None:
    channels = hours.read_week(db, site.key, week.start_s)
    columns = {name: array["value"] for name, array in channels.items() if name != TEMPERATURE}
    if MAINS in channels:
        # Adding 0 * kWh propagates the NaN of missing hours.
        columns["hours_covered"] = channels[MAINS]["coverage"] + 0 * columns[MAINS]
    return (list(columns), np.column_stack(list(columns.values()))) if columns else None


def _read_final_estimates(db: Db, site: Site, week: Week) -> tuple[list[str], Floats] | None:
    estimates = appliances.read_estimates(db, site.key, week.start_s, live=False)
    return (estimates.categories, estimates.kwh) if estimates else None


def _read_daily_sums(
    read_hourly_columns: Callable[[Db, Site, Week], tuple[list[str], Floats] | None],
    db: Db,
    site: Site,
    from_s: int,
    until_s: int,
) -> Iterator[Row]:
    """Yield one row per closed local day, with one field per column of `read_hourly_columns`."""
    for week in hours.list_stored_weeks(db, site.key, site.zone, from_s, until_s):
        if (columns := read_hourly_columns(db, site, week)) is None:
            continue
        names, values = columns
        boundaries_s = get_day_boundaries_s(week, site.zone)
        first_hours = [(day_s - week.start_s) // HOUR_S for day_s in boundaries_s[:-1]]
        sums = np.add.reduceat(np.where(np.isnan(values), 0, values), first_hours)
        sums[np.logical_and.reduceat(np.isnan(values), first_hours)] = nan
        for (day_s, end_s), row in zip(pairwise(boundaries_s), sums.tolist(), strict=True):
            fields = _drop_missing(**dict(zip(names, row, strict=True)))
            if fields and from_s <= day_s < until_s and end_s <= (site.closed_until_s or 0):
                yield day_s, (), fields


def _read_building_record(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    for start_s, record in records.read_records(db, site.key, from_s, until_s):
        if record:
            yield start_s, (), dict(record)


def _read_building_baseline(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    for hour in read_baseline_hours(db, site.key, from_s, until_s):
        fields = hour._asdict()
        yield fields.pop("start_s"), (fields.pop("variable"),), _drop_missing(**fields)


def _read_association(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    for time_s, rule, fields in events.read_associations(db, site.key, from_s, until_s):
        yield time_s, (rule,), fields


_OPTIONAL_ALERT_FIELDS = {
    "excess_kwh": float,
    "cost": float,
    "cost_per_week": float,
    "outcome": str,
}


def _read_alert(db: Db, site: Site, from_s: int, until_s: int) -> Iterator[Row]:
    for alert in events.read_alerts(db, site.key, from_s, until_s):
        fields: Fields = {"message": alert.message, "active": alert.active}
        for name, convert in _OPTIONAL_ALERT_FIELDS.items():
            if (value := alert.evidence.get(name)) is not None:
                fields[name] = convert(value)
        yield alert.time_s, (alert.kind, alert.subject), fields


MEASUREMENTS = {
    "energy_hourly": Measurement(
        _read_energy_hourly,
        tags=("channel",),
        fields=("kwh", "coverage", "estimated"),
        detail="hourly",
        required_channel=MAINS,
        points_per_week=HOURS_PER_WEEK,
    ),
    "appliance_energy": Measurement(
        partial(_read_appliance_energy, live=False),
        tags=("appliance",),
        fields=("kwh", "model"),
        closes_weekly=True,
        detail="hourly",
        required_channel=MAINS,
        points_per_week=HOURS_PER_WEEK,
    ),
    "appliance_energy_live": Measurement(
        partial(_read_appliance_energy, live=True),
        tags=("appliance",),
        fields=("kwh",),
        detail="hourly",
        required_channel=MAINS,
        points_per_week=HOURS_PER_WEEK,
    ),
    "appliance_week": Measurement(
        _read_appliance_week,
        tags=("appliance",),
        fields=("kwh", "low_kwh", "high_kwh"),
        detail="hourly",
        required_channel=MAINS,
        points_per_week=1,
        period="week",
    ),
    "appliance_run": Measurement(
        _read_appliance_run,
        tags=("appliance",),
        fields=("duration_s", "kwh", "peak_kw", "cost", "confidence"),
        detail="hourly",
        period="minute",
    ),
    "home_week": Measurement(
        _read_home_week, required_channel=MAINS, points_per_week=1, period="week"
    ),
    "temperature_hourly": Measurement(
        _read_temperature_hourly,
        fields=("celsius", "coverage"),
        detail="hourly",
        required_channel=TEMPERATURE,
        points_per_week=HOURS_PER_WEEK,
    ),
    "energy_daily": Measurement(
        partial(_read_daily_sums, _read_channel_hours),
        detail="daily",
        required_channel=MAINS,
        points_per_week=7,
        period="day",
    ),
    "appliance_energy_daily": Measurement(
        partial(_read_daily_sums, _read_final_estimates),
        closes_weekly=True,
        detail="daily",
        required_channel=MAINS,
        points_per_week=7,
        period="day",
    ),
    "building_record": Measurement(_read_building_record, source=RECORDS, period="quarter"),
    "building_baseline": Measurement(
        _read_building_baseline,
        tags=("variable",),
        fields=("kwh", "expected_kwh", "low_kwh", "high_kwh"),
        source=SourceTable("building_baseline", "start_s", 1),
    ),
    "association": Measurement(
        _read_association,
        tags=("rule",),
        fields=("condition", "consequence", "ratio", "count"),
        source=ASSOCIATIONS,
        period=None,
    ),
    "alert": Measurement(
        _read_alert,
        tags=("kind", "subject"),
        fields=("message", "active", *_OPTIONAL_ALERT_FIELDS),
        source=ALERTS,
        period=None,
    ),
}


def select_measurements(detail: Detail) -> dict[str, Measurement]:
    """Return the measurements that InfluxDB receives at `detail`, by name."""
    return {name: entry for name, entry in MEASUREMENTS.items() if entry.detail in (None, detail)}
