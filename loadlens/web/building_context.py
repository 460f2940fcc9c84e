"""Reads the view models of a building from the store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from loadlens.config.buildings import BuildingConfig
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.models.alert_episodes import AlertEpisode
from loadlens.models.baseline.load import (
    build_hourly_load,
    find_load_variables,
    find_temperature_variable,
)
from loadlens.models.buildings import TEXT, Record, Records
from loadlens.models.calendar import Week, get_local_week, get_utc_offsets_s
from loadlens.models.checks.findings import check_records
from loadlens.models.checks.settings import CheckSettings
from loadlens.models.habits.history import to_records
from loadlens.models.habits.learner import HabitLearner
from loadlens.models.habits.settings import HabitSettings
from loadlens.models.interventions import Intervention
from loadlens.models.readings import DAY_S, QUARTER_S, WEEK_S
from loadlens.models.work_calendar import get_day_number
from loadlens.store import records, web_queries
from loadlens.store.building_baselines import read_baseline_hours
from loadlens.store.database import Db
from loadlens.store.interventions import read_interventions
from loadlens.store.prices import read_site_prices
from loadlens.store.sites import Site
from loadlens.web.building_view import BuildingView
from loadlens.web.check_view import build_check_view
from loadlens.web.savings_view import BASELINE_DAYS, SavingsView
from loadlens.web.week_calendar import WeekCalendar


def read_building_calendar(db: Db, site: Site, url_prefix: str) -> WeekCalendar:
    """Return the weeks with records of `site`. `url_prefix` starts each week's URL."""
    weeks: list[Week] = []
    until_s, from_s = site.closed_until_s or 0, 0
    while (start_s := web_queries.find_next_record_s(db, site.key, from_s)) and start_s < until_s:
        weeks.append(get_local_week(start_s, site.zone))
        from_s = weeks[-1].end_s
    return WeekCalendar(weeks, site.zone, until_s, url_prefix)


def find_default_week(db: Db, config: Config, site: Site, calendar: WeekCalendar) -> Week:
    """Return the newest week with enough readings of the main meter, or else of any variable."""
    for variable in (*find_load_variables(get_configured_units(config, site))[:1], None):
        last_s = web_queries.find_last_record_s(db, site.key, calendar.until_s, variable)
        if last_s is not None:
            weeks = [week for week in calendar.weeks if week.start_s <= last_s]
            return replace(calendar, weeks=weeks, until_s=last_s + QUARTER_S).get_default_week()
    return calendar.get_default_week()


def get_configured_units(config: Config, site: Site) -> dict[str, str]:
    """Return the unit of each variable of `site`, or nothing if it is no configured building."""
    entry = config.find_entry(site.id, site.source)
    if not isinstance(entry, BuildingConfig):
        return {}
    return dict.fromkeys(entry.variables, "") | config.get_record_units(entry)


def build_building_context(
    db: Db,
    config: Config,
    site: Site,
    calendar: WeekCalendar,
    weeks: Sequence[Week],
    alerts: list[AlertEpisode],
) -> dict[str, Any]:
    """Read `weeks` of `site`, and return the context variables of the building templates."""
    span_s = weeks[0].start_s, min(weeks[-1].end_s, calendar.until_s)
    rows = records.read_records(db, site.key, *span_s)
    configured_units = get_configured_units(config, site)
    latest_values: dict[str, Any] = dict.fromkeys(configured_units)
    for _, record in rows:
        latest_values |= record
    units = {
        name: TEXT if isinstance(value, str) else configured_units.get(name, "").replace(TEXT, "")
        for name, value in latest_values.items()
    }
    settings = _get_settings(config, site)
    habits = HabitLearner(settings, site.zone, units, records.read_habits(db, site.key)[0])
    table = _build_records(db, site, rows, units)
    building = BuildingView(
        table,
        habits.get_snapshot(),
        alerts,
        calendar,
        read_baseline_hours(db, site.key, *span_s),
        read_site_prices(db, site),
        settings.calendar,
    )
    check_settings = settings if isinstance(settings, CheckSettings) else CheckSettings()
    if not configured_units.items() <= units.items():  # a variable's kind has changed since
        table = _build_records(db, site, rows, configured_units)
    findings = check_records(
        table, check_settings, settings.calendar, building.prices, settings.unwatched
    )
    checks = build_check_view(findings, building.rule_view, table, check_settings, building.prices)
    return {
        "building": building,
        "checks": checks,
        "interventions": read_interventions(db, site.key),
    }


def read_savings_view(
    db: Db, config: Config, site: Site, interventions: Sequence[Intervention], meter: str | None
) -> SavingsView:
    """Read the records of `site` that `interventions` need, for `meter` or the main meter.

    Raises InputError if the config has no such meter.
    """
    units = get_configured_units(config, site)
    meters = find_load_variables(units)
    if not meters:
        raise InputError(f"the config has no energy or power meter for the building {site.id!r}")
    if meter and meter not in meters:
        raise InputError(f"{meter[:200]!r} is not one of the meters {', '.join(meters)}")
    meter, temperature = meter or meters[0], find_temperature_variable(units)
    units = {name: units[name] for name in (meter, temperature) if name}
    from_s = (get_day_number(min(interventions).day) - BASELINE_DAYS - 1) * DAY_S
    until_s = site.closed_until_s or 0
    # Decoded records have every variable and are large, so only a week of them is kept at a time.
    parts = [_build_records(db, site, [], units)]
    while (start_s := web_queries.find_next_record_s(db, site.key, from_s)) and start_s < until_s:
        from_s = min(start_s + WEEK_S, until_s)
        rows = records.read_records(db, site.key, start_s, from_s)
        parts.append(_build_records(db, site, rows, units))
    times_s = np.concatenate([part.start_s for part in parts if part.start_s is not None])
    table = Records(
        {
            name: np.concatenate([part.columns[name] for part in parts]).astype(np.float64)
            for name in units
        },
        units,
        times_s,
        get_utc_offsets_s(times_s, site.zone),
        QUARTER_S,
        {meter: np.concatenate([part.estimated[meter] for part in parts])},
    )
    calendar, prices = _get_settings(config, site).calendar, read_site_prices(db, site)
    load = build_hourly_load(table, meter, temperature)
    return SavingsView(load, meter, temperature, calendar, prices)


def _get_settings(config: Config, site: Site) -> HabitSettings:
    entry = config.find_entry(site.id, site.source)
    return entry if isinstance(entry, BuildingConfig) else HabitSettings()


def _build_records(
    db: Db, site: Site, rows: list[tuple[int, Record]], units: Mapping[str, str]
) -> Records:
    """Convert `rows` to columns of the variables in `units`, with their `estimated` masks."""
    table = to_records(rows, site.zone, units)
    assert table.start_s is not None
    span_s = (rows[0][0], rows[-1][0] + 1) if rows else (0, 0)
    names_by_start = web_queries.read_estimated_variables(db, site.key, *span_s)
    estimated = {
        name: np.isin(
            table.start_s, [start_s for start_s, names in names_by_start.items() if name in names]
        )
        for name in units
    }
    return replace(table, estimated=estimated)
