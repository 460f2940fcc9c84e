"""The handlers of the site list and of a site's page."""

from datetime import date

from loadlens.store import sites
from loadlens.web import site_list
from loadlens.web.requests import PageRequest
from loadlens.web.site_view import build_site_context
from loadlens.web.statistic_filters import STATISTICS, parse_statistic_name
lazy from loadlens.web.setup_view import render_setup


def render_index(request: PageRequest) -> str:
    """Render the site's page if there is exactly one site, otherwise the site list.

    Until the config has a site, render the set-up page.
    """
    if not request.config.entries:
        return render_setup(request)
    db = request.db
    if sites.count_sites(db) <= 1:
        all_sites = [*sites.list_sites(db), *site_list.list_pending_sites(db, request.config)]
        if len(all_sites) == 1:
            return render_site(request, all_sites[0].id)
    return render_site_list(request)


def render_site_list(request: PageRequest) -> str:
    """Render one page of the filtered and ranked site list."""
    db, config, parameters = request.db, request.config, request.parameters
    query = site_list.SiteQuery(
        parameters.get("q", "").strip(),
        bool(parameters.get("troubled")),
        parameters.get("rank", ""),
        _parse_week_parameter(request),
        request.parse_parameter("page", int, "a whole number") or 1,
        request.parse_parameter("has", parse_statistic_name, f"one of {', '.join(STATISTICS)}")
        or "",
        request.parse_parameter("min", float, "a number"),
    )
    if parameters.get("min_of", query.statistic) != query.statistic:
        query = query._replace(minimum=None)  # the form kept it from another statistic
    page = site_list.list_sites(db, config, request.router, query)
    rejection_counts = {} if page.site_count else sites.count_rejections_by_reason(db)
    return request.render_page(
        "sites.html",
        name="Sites",
        site_list=page,
        statistics=STATISTICS,
        fleets=[entry for entry in config.entries if entry.is_fleet],
        rejection_count=sum(rejection_counts.values()),
    )


def render_site(request: PageRequest, site_id: str | None = None) -> str:
    """Render the page of the site `site_id`, by default that of the parameter `id`."""
    site = request.get_site(site_id)
    source = request.router.find_source(site.id, site.source)
    week = _parse_week_parameter(request)
    day = request.parse_parameter("day", date.fromisoformat, "a date such as 2025-03-03")
    context = build_site_context(
        request.db,
        request.config,
        site,
        source,
        week,
        day,
        prefers_week="week" in request.parameters,
        needs_costs="costs" in request.parameters,
    )
    return request.render_page("site.html", **context)


def _parse_week_parameter(request: PageRequest) -> date | None:
    return request.parse_parameter("week", date.fromisoformat, "a date such as 2025-03-03")
