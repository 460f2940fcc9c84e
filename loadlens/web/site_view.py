"""Builds the template context of a site's page from the store."""

from collections.abc import Sequence
from datetime import date, datetime
from functools import partial
from typing import Any

from loadlens.config.routes import SiteSource
from loadlens.config.settings import Config
from loadlens.models.always_on import ALWAYS_ON_MIN_HOURS
from loadlens.models.calendar import Week
from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.models.tariffs import Pricing
from loadlens.monitoring.status import MeterStatus, read_site_status
from loadlens.pipeline.result_writer import ALL_TIME_S
from loadlens.store import hours
from loadlens.store.alerts import read_episodes
from loadlens.store.database import Db, get_meta
from loadlens.store.meter_state import load_site_meters
from loadlens.store.minutes import has_minutes_before
from loadlens.store.sites import Site
from loadlens.web.away_forms import build_absence_views
from loadlens.web.day_view import DayView, build_day_view
from loadlens.web.home_history import HomeHistory
from loadlens.web.home_view import build_home_week_view
from loadlens.web.site_health import get_site_health
from loadlens.web.week_calendar import WeekCalendar, build_day_url, build_site_url

# This loads compiled code, which a daemon without buildings does not need.
lazy from loadlens.web import building_context

MAX_HOME_WEEKS, MAX_BUILDING_WEEKS = 52, 10  # read per request; 10 include the whole month
MAX_CLOSED_ALERTS = 30
MAX_INLINE_PRICED_WEEKS = 8  # pricing a week of minutes takes up to 25 ms
_HOME_LIMITS = {"ALWAYS_ON_MIN_HOURS": ALWAYS_ON_MIN_HOURS}

TemplateContext = dict[str, Any]


def build_site_context(
    db: Db,
    config: Config,
    site: Site,
    source: SiteSource | None,
    week_day: date | None,
    day: date | None = None,
    *,
    prefers_week: bool = False,
    needs_costs: bool = False,
) -> TemplateContext:
    """Return the context of site.html for the week of `week_day`, or for a home's `day`.

    Without either, a home with live readings gets its newest day unless `prefers_week`, and other
    sites get their default week. `source` is None for a site that is no longer configured. The
    context has a `day_view`, a `calendar`, or neither if the site has no results yet.

    Unless `needs_costs`, the costs of a long history of minutes are left to a second request.
    """
    alerts = read_episodes(db, site.key)
    meters = read_site_status(db, site, source).meters
    context = {
        "name": site.id,
        "kind": site.kind,
        "zone": site.zone,
        "health": get_site_health(db, site, source),
        "meters": meters,
        "source": source,
        "alerts": alerts[: sum(not alert.closed_s for alert in alerts) + MAX_CLOSED_ALERTS],
        "absences": build_absence_views(db, config, site),
    }
    url_prefix = f"{build_site_url(site.id)}&week="
    read_calendar = (
        read_home_calendar if site.kind == "home" else building_context.read_building_calendar
    )
    calendar = read_calendar(db, site, url_prefix)
    opens_on_today = not (week_day or prefers_week) and source and site.last_reading_s
    shows_day = site.kind == "home" and (day or opens_on_today)
    if shows_day and (day_view := build_day_view(db, config, site, source, calendar, day)):
        return context | _build_day_context(site, calendar, day_view)
    if not calendar.weeks:
        return context | _build_waiting_context(db, site, source, meters) | _HOME_LIMITS
    week = calendar.find_week(week_day) if week_day else calendar.get_default_week()
    if site.kind == "building" and not week_day:
        week = building_context.find_default_week(db, config, site, calendar)
    context |= {"calendar": calendar, "selected_week": week}
    if site.kind == "home":
        weeks = _select_weeks(calendar, week, MAX_HOME_WEEKS)
        context["day_url"] = _build_day_url(site, calendar, week)
        if not needs_costs and _is_pricing_slow(db, site):
            context["costs_url"] = f"{calendar.build_url(week.start_s)}&costs=1"
        return context | build_home_context(db, site, calendar, weeks)
    weeks = _select_weeks(calendar, week, MAX_BUILDING_WEEKS)
    return context | building_context.build_building_context(
        db, config, site, calendar, weeks, alerts
    )


def read_home_calendar(db: Db, site: Site, url_prefix: str) -> WeekCalendar:
    """Return the weeks with stored hours of `site`. `url_prefix` starts each week's URL."""
    weeks = hours.list_stored_weeks(db, site.key, site.zone, *ALL_TIME_S)
    # A meter clock that jumped forward and back leaves trailing weeks of retracted hours.
    while weeks and not any(
        stored["coverage"].any()
        for stored in hours.read_week(db, site.key, weeks[-1].start_s).values()
    ):
        weeks.pop()
    return WeekCalendar(weeks, site.zone, site.closed_until_s or 0, url_prefix)


def build_home_context(
    db: Db, site: Site, calendar: WeekCalendar, weeks: Sequence[Week]
) -> TemplateContext:
    """Read `weeks` of `site`, and return the context variables of the home templates."""
    history = HomeHistory(db, site, weeks)
    build_week_view = partial(build_home_week_view, db, history, first_week=calendar.weeks[0])
    currency = Pricing.model_validate_json(site.pricing).currency
    return {
        "history": history,
        "build_week_view": build_week_view,
        "currency": currency,
        **_HOME_LIMITS,
    }


def _is_pricing_slow(db: Db, site: Site) -> bool:
    pricing = Pricing.model_validate_json(site.pricing)
    until_s = (site.closed_until_s or 0) - MAX_INLINE_PRICED_WEEKS * WEEK_S
    return bool(pricing.tariffs or pricing.alternatives) and has_minutes_before(
        db, site.key, until_s
    )


def _build_day_context(site: Site, calendar: WeekCalendar, view: DayView) -> TemplateContext:
    return {
        "day_view": view,
        "week_url": calendar.build_url(view.from_s) if calendar.weeks else None,
        "has_live_readings": site.last_reading_s is not None,
        "currency": Pricing.model_validate_json(site.pricing).currency,
    }


def _build_day_url(site: Site, calendar: WeekCalendar, week: Week) -> str:
    """Return the URL of today if `week` is a recent one of a live home, else of its last day."""
    if site.last_reading_s and week >= calendar.get_default_week():
        return build_site_url(site.id)
    last_day = datetime.fromtimestamp(week.end_s - HOUR_S, site.zone).date()
    return build_day_url(site.id, last_day)


def _select_weeks(calendar: WeekCalendar, week: Week, count: int) -> list[Week]:
    """Return the weeks of a `count`-week window centred on `week`, or ending at the newest week."""
    end_s = min(calendar.weeks[-1].start_s, week.start_s + count // 2 * WEEK_S)
    return [
        candidate
        for candidate in calendar.weeks
        if 0 <= round((end_s - candidate.start_s) / WEEK_S) < count
    ]


def _build_waiting_context(
    db: Db,
    site: Site,
    source: SiteSource | None,
    meters: Sequence[MeterStatus],
) -> TemplateContext:
    """Return the variables of no_results.html. `first_result_s` is None unless it can be met."""
    unreported = [meter for meter in meters if meter.topics and meter.last_reading_s is None]
    # A home's results need its mains, which is the first meter. A building's need any meter.
    times_s = [meter.last_reading_s for meter in meters[: 1 if site.kind == "home" else None]]
    last_reading_s, first_result_s = max(filter(None, times_s), default=None), None
    if last_reading_s and source:
        timing = source.timing
        due_s = timing.floor_to_bucket(last_reading_s) + timing.bucket_s + timing.grace_s
        now_s = load_site_meters(db, site.key, source).get_time_s(get_meta(db, "steady_s", 0.0))
        first_result_s = due_s if now_s and now_s < due_s else None
    return {
        "has_readings": last_reading_s is not None,
        "first_result_s": first_result_s,
        "unreported_meters": unreported,
    }
