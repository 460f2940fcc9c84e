"""The status of the daemon and its meters, read from the state directory.

The dataclass field names are the keys of `loadlens status --json`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from loadlens.config.routes import SiteSource, TopicRouter
from loadlens.config.settings import Config
from loadlens.config.sites import SiteConfig
from loadlens.config.topics import fill_id_placeholder
from loadlens.models.readings import WEEK_S
from loadlens.monitoring.health import read_alarms
from loadlens.store import database, jobs, meter_health, outbox, sites
from loadlens.store.alerts import read_open_episodes
from loadlens.store.database import Db
from loadlens.store.meter_state import load_site_meters

MAX_REPORTED_LINES = 10


@dataclass
class MeterStatus:
    """One meter's last reading time, coverage, rejection counts and topics."""

    channel: str
    last_reading_s: float | None = None
    coverage: float | None = None  # fraction of the site's last seven days
    rejections: list[sites.RejectionCount] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)


@dataclass
class SiteStatus:
    """One site's meters and the messages of its open alerts, the most costly first."""

    id: str
    kind: str
    meters: list[MeterStatus]
    alerts: list[str]
    timezone: str


@dataclass
class DaemonStatus:
    """The daemon's alarms and queue sizes, and the status of the selected sites."""

    running: bool
    alarms: dict[str, str]
    jobs: int
    outbox_entries: int
    outbox_age_s: float
    refused_line_count: int
    refused_lines: list[tuple[str, str]]
    refused_sites: list[sites.RejectionCount]
    site_count: int
    sites: list[SiteStatus]


def read_status(config: Config, site_ids: Sequence[str], max_sites: int) -> DaemonStatus:
    """Read the status with up to `max_sites` stored sites: `site_ids`, or all if it is empty.

    Without `site_ids`, configured sites that have no readings yet are included too.
    """
    router, running = TopicRouter(config), database.is_state_directory_locked(config.state_dir)
    with database.open_store_read_only(config.state_dir) as db:
        selected_sites = [sites.get_site_by_id(db, site_id) for site_id in site_ids]
        stored_sites = selected_sites or sites.list_sites(db)
        site_statuses = [
            read_site_status(db, site, router.find_source(site.id, site.source))
            for site in stored_sites[:max_sites]
        ]
        pending_statuses = [
            SiteStatus(
                entry.id,
                entry.kind,
                _list_meters(entry, entry.id),
                [],
                config.get_timezone(entry).key,
            )
            for entry in config.entries
            if not (site_ids or entry.is_fleet or sites.find_site_by_id(db, entry.id))
        ]
        return DaemonStatus(
            running,
            read_alarms(config.state_dir) if running else {},
            jobs.count_jobs(db),
            *outbox.get_backlog(db),
            *outbox.read_refused_lines(db, MAX_REPORTED_LINES),
            sites.read_rejections(db, ""),
            len(stored_sites) + len(pending_statuses),
            site_statuses + pending_statuses,
        )


def read_site_status(db: Db, site: sites.Site, source: SiteSource | None) -> SiteStatus:
    """Read the status of `site`. `source` is None if the site is no longer configured."""
    meters = {m.channel: m for m in (_list_meters(source.entry, site.id) if source else ())}
    if source:
        statuses = load_site_meters(db, site.key, source).get_meter_status()
        coverage = _compute_coverage(db, site, source)
        for channel, meter in meters.items():
            meter.last_reading_s = statuses[channel].last_reading_s if channel in statuses else None
            meter.coverage = coverage.get(channel, 0) if coverage else None
    for rejection in sites.read_rejections(db, site.id):
        meter = meters.setdefault(rejection.channel, MeterStatus(rejection.channel))
        meter.rejections.append(rejection)
    alerts = [
        f"{alert.message} {alert.describe_cost()}".rstrip()
        for alert in read_open_episodes(db, site.key)
    ]
    return SiteStatus(site.id, site.kind, list(meters.values()), alerts, site.timezone)


def _list_meters(entry: SiteConfig, site_id: str) -> list[MeterStatus]:
    return [
        MeterStatus(
            channel, topics=[fill_id_placeholder(t, entry.id, site_id) for t in meter.topic]
        )
        for channel, meter in entry.meters.items()
    ]


def _compute_coverage(db: Db, site: sites.Site, source: SiteSource) -> dict[str, float]:
    """Return each channel's coverage of the last seven days, from their first bucket onwards."""
    until_s = site.closed_until_s or 0
    span_s = (max(until_s - WEEK_S, 0), until_s)
    bucket_coverages = meter_health.read_bucket_coverages(db, site, source.plan.units, *span_s)
    coverage_by_channel: dict[str, float] = {}
    first_s = min(bucket_coverages, default=(0,))[0]
    for _, channel, coverage in bucket_coverages:
        fraction = coverage * source.timing.bucket_s / (until_s - first_s)
        coverage_by_channel[channel] = coverage_by_channel.get(channel, 0) + fraction
    return {
        channel: min(round(fraction, 4), 1) for channel, fraction in coverage_by_channel.items()
    }
