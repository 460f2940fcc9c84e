"""The view model of the site list: search, ranking, pagination and health."""

import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from math import ceil
from typing import NamedTuple
from urllib.parse import urlencode

from loadlens.config.routes import TopicRouter
from loadlens.config.settings import Config
from loadlens.models.calendar import Week, get_local_week
from loadlens.models.categories import get_category_title
from loadlens.models.readings import DAY_S
from loadlens.store import appliances, sites, web_queries
from loadlens.store.appliances import WeeklyTotal
from loadlens.store.database import Db
from loadlens.store.sites import Site
from loadlens.web.formatting import format_week_start
from loadlens.web.site_health import (
    READINGS_REJECTED,
    REJECTION_WINDOW_S,
    SiteHealth,
    get_site_health,
)
from loadlens.web.statistic_filters import STATISTICS
from loadlens.web.week_calendar import build_site_url

SITES_PER_PAGE = 50
CATEGORY_SAMPLE_SIZE = 500  # homes sampled for the categories to rank by
ALL_WEEKS_S = web_queries.SiteFilter().weeks_s


class SiteQuery(NamedTuple):
    """The filters of the site list. `category` ranks homes by its energy; `*` is the total."""

    text: str = ""
    unhealthy_only: bool = False
    category: str = ""
    day: date | None = None  # any day of the week to rank by
    page: int = 1
    statistic: str = ""  # a key of `STATISTICS`; selects the homes that reach `minimum`
    minimum: float | None = None  # in the statistic's unit on the page

    def build_url(self, page: int) -> str:
        """Return the relative URL of page number `page` of this query."""
        parameters = {
            "q": self.text,
            "troubled": int(self.unhealthy_only),
            "rank": self.category,
            "week": self.day,
            "has": self.statistic,
            "min": None if self.minimum is None else repr(self.minimum),
            "page": page,
        }
        return f"sites?{urlencode({name: value for name, value in parameters.items() if value})}"


class SiteRow(NamedTuple):
    name: str
    kind: str
    url: str
    health: SiteHealth | None
    site: Site | None = None
    week: Week | None = None  # the last finished week
    totals: dict[str, WeeklyTotal] | None = None
    statistic_text: str = ""  # the value of the query's statistic

    @property
    def kwh(self) -> float:
        return sum(total.kwh for total in (self.totals or {}).values())

    @property
    def largest_category(self) -> str | None:
        """The category with the most energy, excluding `other`."""
        kwh_by_category = {
            name: total.kwh for name, total in (self.totals or {}).items() if name != "other"
        }
        if not any(kwh_by_category.values()):
            return None
        return max(kwh_by_category, key=kwh_by_category.__getitem__)


@dataclass(frozen=True)
class SiteList:
    """One page of the sites that match `query`, with counts over all sites."""

    query: SiteQuery
    rows: list[SiteRow]
    first_rank: int
    match_count: int
    page_count: int
    site_count: int
    unhealthy_count: int
    categories: list[str]


def list_pending_sites(db: Db, config: Config) -> list[Site]:
    """Return the configured sites that are not in the store yet. Their key, 0, matches no row."""
    return [
        Site(0, entry.id, entry.kind, entry.source_key, config.get_timezone(entry).key, "")
        for entry in config.entries
        if not (entry.is_fleet or sites.find_site_by_id(db, entry.id))
    ]


def build_site_row(
    db: Db, site: Site, health: SiteHealth | None, weeks_s: tuple[int, int] = ALL_WEEKS_S
) -> SiteRow:
    """Return the row of `site`, with its last finished week that starts in the range `weeks_s`."""
    row = SiteRow(site.id, site.kind, build_site_url(site.id), health, site)
    week_s = web_queries.find_last_week_s(db, site.key, *weeks_s)
    if week_s is None:
        return row
    totals = appliances.read_weekly_totals(db, site.key, week_s, week_s + 1)[week_s]
    return row._replace(week=get_local_week(week_s, site.zone), totals=totals)


def list_sites(db: Db, config: Config, router: TopicRouter, query: SiteQuery) -> SiteList:
    """Return the page of sites that `query` selects. The page number is clamped to its range."""

    def get_health(site: Site) -> SiteHealth:
        return get_site_health(db, site, router.find_source(site.id, site.source))

    rejected_since_s = time.time() - REJECTION_WINDOW_S
    weeks_s = (
        _compute_week_start_range_s(query.day) if query.day and query.category else ALL_WEEKS_S
    )
    site_filter = web_queries.SiteFilter(
        query.text, query.unhealthy_only, rejected_since_s, query.category, weeks_s
    )
    if statistic := STATISTICS.get(query.statistic):
        minimum = statistic.convert_minimum(query.minimum)
        site_filter = site_filter._replace(statistic=query.statistic, minimum=minimum)
    pending_sites = list_pending_sites(db, config)
    rejected_sites = [site for site in pending_sites if get_health(site) == READINGS_REJECTED]
    matches: list[Site | int] = [
        site
        for site in (rejected_sites if query.unhealthy_only else pending_sites)
        if web_queries.fold_case(query.text) in web_queries.fold_case(site.id)
        and not (query.category or statistic)
    ]
    matches += web_queries.find_sites(db, site_filter)
    page_count = max(ceil(len(matches) / SITES_PER_PAGE), 1)
    query = query._replace(page=min(max(query.page, 1), page_count))
    offset = (query.page - 1) * SITES_PER_PAGE
    rows = []
    for site_or_key in matches[offset : offset + SITES_PER_PAGE]:
        site = (
            sites.get_site_by_key(db, site_or_key) if isinstance(site_or_key, int) else site_or_key
        )
        row = build_site_row(db, site, get_health(site), weeks_s)
        if query.category and row.week:
            row = row._replace(url=f"{row.url}&week={format_week_start(row.week, site.zone)}")
        if (
            statistic
            and (value := web_queries.read_statistic(db, site.key, query.statistic)) is not None
        ):
            row = row._replace(statistic_text=statistic.format_value(value))
        rows.append(row)
    categories = {
        *web_queries.sample_categories(db, CATEGORY_SAMPLE_SIZE),
        *(name for row in rows for name in row.totals or ()),
        *(name for home in config.home for name in home.submeters),
    }
    return SiteList(
        query,
        rows,
        offset + 1,
        len(matches),
        page_count,
        sites.count_sites(db) + len(pending_sites),
        web_queries.count_sites_with_problems(db, rejected_since_s) + len(rejected_sites),
        sorted(categories, key=get_category_title),
    )


def _compute_week_start_range_s(day: date) -> tuple[int, int]:
    """Return a range of Unix seconds that contains the start of the week of `day` in any zone."""
    monday = datetime(day.year, day.month, day.day, tzinfo=UTC) - timedelta(day.weekday())
    return int(monday.timestamp()) - DAY_S, int(monday.timestamp()) + DAY_S
