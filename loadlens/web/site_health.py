"""The health label of a site, for the site list and the site's page."""

import time
from typing import NamedTuple

from loadlens.config.routes import SiteSource
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.pipeline.meter_timeouts import SILENT_ALERT_KIND, compute_timeout_s
from loadlens.store import sites
from loadlens.store.alerts import read_open_episodes
from loadlens.store.database import Db
from loadlens.store.meter_state import load_site_meters
from loadlens.store.sites import Site
from loadlens.web.formatting import format_count

REJECTION_WINDOW_S = DAY_S  # how long a rejected reading counts unless a valid one follows


class SiteHealth(NamedTuple):
    severity: str  # a CSS class: good, waiting, warning or bad
    text: str


READINGS_REJECTED = SiteHealth("warning", "Readings rejected")


def get_site_health(db: Db, site: Site, source: SiteSource | None) -> SiteHealth:
    """Return the most severe health condition of `site`. `source` is None if it is unconfigured."""
    if source is None:
        return SiteHealth("waiting", "Not in the config")
    alerts = [
        alert for alert in read_open_episodes(db, site.key) if alert.needs_attention(time.time())
    ]
    if timeout_count := sum(alert.kind == SILENT_ALERT_KIND for alert in alerts):
        return SiteHealth("bad", format_count(timeout_count, "silent meter"))
    if alerts:
        return SiteHealth("bad", format_count(len(alerts), "open alert"))
    if any(
        rejection.is_current and rejection.last_wall_s >= time.time() - REJECTION_WINDOW_S
        for rejection in sites.read_rejections(db, site.id)
    ):
        return READINGS_REJECTED
    if site.last_reading_s is None:
        text = "Imported history" if site.imported_until_s else "Waiting for readings"
        return SiteHealth("waiting", text)
    return _get_reporting_health(db, site, source)


def _get_reporting_health(db: Db, site: Site, source: SiteSource) -> SiteHealth:
    """Compare the readings with the wall clock, which the site's clock lags after a backlog."""
    entry, now_s = source.entry, time.time()
    meters = load_site_meters(db, site.key, source)
    statuses = meters.get_meter_status()
    last_times_s = {
        channel: status.last_reading_s
        for channel, status in statuses.items()
        if channel in entry.meters and status.last_reading_s is not None
    }
    required_channels = list(entry.meters)[: 1 if entry.is_fleet else None]
    if missing := [channel for channel in required_channels if channel not in last_times_s]:
        subject = missing[0] if len(missing) == 1 else format_count(len(missing), "meter")
        return SiteHealth("waiting", f"Waiting for {subject}")
    age_s = now_s - max(last_times_s.values())
    timeout_s = min(compute_timeout_s(entry, name, statuses[name]) for name in last_times_s)
    is_replay = meters.lag_s > source.timing.amend_s
    if is_replay or age_s < timeout_s:
        return SiteHealth("good", "Receiving")
    return SiteHealth("waiting", f"Readings {_format_age(age_s)} old")


def _format_age(age_s: float) -> str:
    for unit_s, unit in ((365 * DAY_S, "year"), (DAY_S, "day"), (HOUR_S, "hour")):
        if age_s >= 2 * unit_s:
            return format_count(int(age_s // unit_s), unit)
    return format_count(int(age_s // 60), "minute")
