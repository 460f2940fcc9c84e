"""The weekly summary of a site: its energy, cost, largest appliances and open alerts."""

import time
from collections.abc import Iterator
from datetime import datetime

import numpy as np

from loadlens.arrays import Floats
from loadlens.config.buildings import BuildingConfig
from loadlens.config.settings import Config
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.calendar import Week, get_local_week
from loadlens.models.categories import get_category_title
from loadlens.models.readings import HOUR_S, QUARTER_S
from loadlens.sinks.notifications.apprise_process import Message
from loadlens.store import alerts, appliances, records, sites
from loadlens.store.database import Db
from loadlens.store.home_costs import read_week_costs
from loadlens.store.home_statistics import read_metered_week
from loadlens.store.notifications import Notification
lazy from loadlens.models.habits.range_baseline import KWH_PER_RECORD

SEND_DELAY_S = 8 * HOUR_S  # after the end of the week: Monday at 08:00
MAX_SITES = 50
MAX_LISTED_NAMES = 3
MIN_COMPLETE_COVERAGE = 0.98


def iter_due_summaries(db: Db) -> Iterator[Notification]:
    """Yield the last finished week of the first MAX_SITES sites, unless it was imported."""
    for site_key in sites.list_site_keys(db, 0, MAX_SITES):
        site = sites.get_site_by_key(db, site_key)
        if not site.closed_until_s:
            continue
        end_s = get_local_week(site.closed_until_s - SEND_DELAY_S, site.zone).start_s
        start_s = get_local_week(end_s - 1, site.zone).start_s
        if site.imported_until_s < end_s and (
            site.kind != "home" or appliances.read_weekly_totals(db, site.key, start_s, end_s)
        ):
            yield Notification(site.key, "summary", "", "", start_s)


def build_weekly_summary(db: Db, config: Config, site: sites.Site, week: Week) -> Message | None:
    """Return the summary of `week`, or None if `site` has no energy readings in it."""
    entry = config.find_entry(site.id, site.source)
    if isinstance(entry, BuildingConfig):
        lines = list(_describe_building(db, site, week, config.get_record_units(entry)))
    else:
        lines = list(_describe_home(db, site, week, config.currency)) if entry else []
    if not lines:
        return None
    open_alerts = alerts.read_open_episodes(db, site.key)
    if titles := [alert.title for alert in open_alerts if alert.needs_attention(time.time())]:
        lines.append(f"Open alerts ({len(titles)}): {'; '.join(titles[:MAX_LISTED_NAMES])}.")
    start = datetime.fromtimestamp(week.start_s, site.zone)
    return Message(f"{site.id}: the week from {start.day} {start:%b %Y}", "\n".join(lines))


def _describe_home(db: Db, site: sites.Site, week: Week, currency: str) -> Iterator[str]:
    current, previous = (
        read_metered_week(db, site, get_local_week(time_s, site.zone))
        for time_s in (week.start_s, week.start_s - 1)
    )
    kwh, previous_kwh = current.compute_load_kwh(), previous.compute_load_kwh()
    if np.isnan(kwh).all():
        return
    yield f"Used {_describe_energy(kwh, previous_kwh)}."
    if (cost := read_week_costs(db, current).compute_net_cost()) is not None:
        yield f"Cost of the energy: {f'{cost:,.2f} {currency}'.rstrip()}."
    totals = appliances.read_weekly_totals(db, site.key, week.start_s, week.end_s)
    kwh_by_name = {name: total.kwh for name, total in totals.get(week.start_s, {}).items()}
    names = sorted(kwh_by_name.keys() - {OTHER}, key=lambda name: -kwh_by_name[name])
    if parts := [
        f"{get_category_title(name)} {kwh_by_name[name]:,.1f} kWh"
        for name in names[:MAX_LISTED_NAMES]
        if kwh_by_name[name] >= 0.05
    ]:
        yield f"Largest uses, estimated unless submetered: {', '.join(parts)}."


def _describe_building(
    db: Db, site: sites.Site, week: Week, units: dict[str, str]
) -> Iterator[str]:
    weeks = (week, get_local_week(week.start_s - 1, site.zone))
    rows_by_week = [dict(records.read_records(db, site.key, *span_s)) for span_s in weeks]
    meters = [name for name, unit in units.items() if unit in KWH_PER_RECORD]
    for name in meters[:MAX_LISTED_NAMES]:
        kwh, previous_kwh = (
            KWH_PER_RECORD[units[name]]
            * np.array(
                [rows.get(time_s, {}).get(name) for time_s in range(*span_s, QUARTER_S)], float
            )
            for span_s, rows in zip(weeks, rows_by_week, strict=True)
        )
        if not np.isnan(kwh).all():
            yield f"{name}: {_describe_energy(kwh, previous_kwh)}."


def _describe_energy(kwh: Floats, previous_kwh: Floats) -> str:
    """Describe a week of buckets. It is compared only if both weeks are complete."""
    coverage, previous_coverage = (np.isfinite(values).mean() for values in (kwh, previous_kwh))
    total_kwh, previous_total_kwh = np.nansum(kwh), np.nansum(previous_kwh)
    text = f"{total_kwh:,.1f} kWh"
    if coverage < MIN_COMPLETE_COVERAGE:
        return f"{text} in the {coverage:.0%} of the week that has readings"
    if previous_coverage < MIN_COMPLETE_COVERAGE or previous_total_kwh <= 0:
        return text
    return f"{text}, {total_kwh / previous_total_kwh - 1:+z.0%} on the week before"
