"""The report section of a building, computed by the same learner as in the daemon."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
from markupsafe import Markup

from loadlens.errors import InputError
from loadlens.files.buildings import build_records, read_records
from loadlens.files.options import ReadOptions
from loadlens.files.sources import list_sources
from loadlens.files.table import Table
from loadlens.models.alert_episodes import build_alert_episodes
from loadlens.models.baseline.load import (
    build_hourly_load,
    find_temperature_variable,
    get_variable_units,
)
from loadlens.models.buildings import TEXT, Record, Records
from loadlens.models.calendar import get_local_week
from loadlens.models.checks.findings import check_records, list_checks
from loadlens.models.checks.settings import CheckSettings
from loadlens.models.habits.analysis import analyse
from loadlens.models.habits.changes import HabitChanges, RecordChange
from loadlens.models.habits.learner import HabitLearner, HabitSnapshot
from loadlens.models.habits.levels import compute_local_times_s, learn_levels
from loadlens.models.habits.settings import HabitSettings
from loadlens.models.interventions import Intervention
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, QUARTER_S, WEEK_S
from loadlens.models.tariffs import Pricing
from loadlens.models.work_calendar import WorkCalendar
from loadlens.pipeline.file_importer import extract_record_values
from loadlens.pipeline.savings_table import load_building_prices
from loadlens.reports.document import ReportSection, check_size, render_site_section
from loadlens.web.building_view import BuildingView
from loadlens.web.check_view import build_check_view
from loadlens.web.rendering import render_template
from loadlens.web.rule_view import RuleView
from loadlens.web.savings_view import SavingsView
from loadlens.web.week_calendar import WeekCalendar


def build_building_section(
    paths: Sequence[Path],
    options: ReadOptions,
    name: str | None,
    pricing: Pricing,
    days_off: WorkCalendar,
    interventions: Sequence[Intervention],
    check_settings: CheckSettings,
) -> ReportSection:
    """Read one building from `paths`, and render its section.

    The title is `name`, or by default the first file's name. The savings of `interventions` are
    those of the main meter. A table without timestamps gets only levels and rules. Raises
    InputError if no quarter hour is complete.
    """
    title = name or paths[0].name.partition(".")[0]
    tables = [Table(path, options, for_homes=False) for path in list_sources(paths)]
    if not (interventions or any(table.has_time for table in tables)):
        analysis = analyse(build_records(tables, None))
        rule_view = RuleView(analysis.levels, list(analysis.rules))
        body = render_template(
            "building_without_timestamps.html",
            name=title,
            record_count=analysis.record_count,
            rule_view=rule_view,
        )
        return ReportSection(title, Markup(body))
    records = build_records(tables, QUARTER_S)
    if not len(records):
        raise InputError(f"{paths[0]}: no quarter hour in it is complete. Export a longer period.")
    zone = options.timezone or ZoneInfo("UTC")
    records = records if options.timezone else _reindex_to_local_time(records)
    assert records.start_s is not None
    until_s = int(records.start_s[-1]) + QUARTER_S
    weeks = [get_local_week(int(records.start_s[0]), zone)]
    while (row := np.searchsorted(records.start_s, weeks[-1].end_s)) < len(records):
        weeks.append(get_local_week(int(records.start_s[row]), zone))
    check_size(paths[0], (until_s - weeks[0].start_s) / WEEK_S)
    calendar = WeekCalendar(weeks, zone, until_s, "#1/")
    prices = load_building_prices(pricing, options)
    day_count = (until_s - weeks[0].start_s) // DAY_S + 1
    habits, changes = _fit_habits(records, zone, day_count, days_off, prices)
    alerts = build_alert_episodes(changes.merge_alert_points())
    building = BuildingView(records, habits, alerts, calendar, changes.baselines, prices, days_off)
    checked_records = records
    if any(check.counts_starts for check in list_checks(records, check_settings)):
        # Quarter-hour means hide short cycles, so the checks get the rows as they are.
        rows = read_records(paths, options)
        checked_records = rows if options.timezone else _reindex_to_local_time(rows, 1)
    findings = check_records(checked_records, check_settings, days_off, prices)
    checks = build_check_view(findings, building.rule_view, records, check_settings, prices)
    savings_results = []
    if interventions:
        if building.main_meter is None:
            raise InputError(f"{paths[0]}: --intervention needs a meter; give its unit with --unit")
        load = build_hourly_load(records, building.main_meter)
        temperature = find_temperature_variable(get_variable_units(records))
        view = SavingsView(load, building.main_meter, temperature, days_off, prices)
        savings_results = view.build_results(interventions)
    values_per_record = sum(~np.isnan(variable.values) for variable in building.variables)
    week_start_rows = np.searchsorted(records.start_s, [week.start_s for week in weeks])
    value_counts = np.add.reduceat(values_per_record, week_start_rows).tolist()
    return render_site_section(
        title,
        "building",
        calendar,
        value_counts,
        alerts=alerts,
        building=building,
        savings_results=savings_results,
        checks=checks,
    )


def _reindex_to_local_time(records: Records, step_s: int = QUARTER_S) -> Records:
    """Treat local time as UTC, for lack of a zone. Keep the first of two repeated hours."""
    start_s, rows = np.unique(compute_local_times_s(records) // step_s * step_s, return_index=True)
    return replace(records.select_rows(rows), start_s=start_s, offset_s=np.zeros_like(start_s))


def _fit_habits(
    records: Records, zone: ZoneInfo, days: int, days_off: WorkCalendar, prices: SitePrices
) -> tuple[HabitSnapshot, HabitChanges]:
    """Learn levels and rules from all `records`, which span `days`, and detect alerts."""
    levels = learn_levels(records, calendar=days_off)
    overrides: dict[str, object] = {
        "levels": levels.edges,
        "time_bands": levels.time_bands,
        "window_days": days,
    }
    overrides |= {"holidays": days_off.dates.union(days_off.regions), "closures": days_off.closures}
    units = {
        name: unit
        for name, unit in get_variable_units(records).items()
        if unit == TEXT or name in levels.edges
    }
    values, estimated_by_start = extract_record_values(records)
    starts_s, rows = list(values), list(values.items())

    def read_rows(from_s: int, until_s: int) -> list[tuple[int, Record]]:
        return rows[bisect_left(starts_s, from_s) : bisect_left(starts_s, until_s)]

    habits = HabitLearner(HabitSettings().model_copy(update=overrides), zone, units)
    changes = [
        RecordChange(start_s, None, record, frozenset(estimated_by_start.get(start_s, ())))
        for start_s, record in rows
    ]
    habit_changes = habits.apply_changes(changes, read_rows, prices)
    return habits.get_snapshot(), habit_changes
