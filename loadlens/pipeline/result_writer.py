"""Writing of closed buckets and alerts, with their jobs and outbox entries."""

import time
from collections.abc import Container, Iterable, Mapping, Set
from zoneinfo import ZoneInfo

import structlog

from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.metering.records import compute_record_value
from loadlens.models.calendar import Week, get_hour_phase_s, get_local_week
from loadlens.models.channels import EXPORT, MAINS
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.readings import DAY_S, QUARTER_S, WEEK_S, Bucket, StreamKind
from loadlens.pipeline import alert_writer
from loadlens.pipeline.import_repair import repair_future_import
from loadlens.pipeline.invalid_readings import INVALID_ALERT_KIND, METER_ALERT_KINDS
from loadlens.pipeline.meter_timeouts import build_closing_alert
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import events, hours, jobs, meter_health, records, sites
from loadlens.store.database import Db
from loadlens.store.retention import apply_retention
from loadlens.store.sites import Site

ALL_TIME_S = (0, 2**35)

RecordValues = Mapping[int, Mapping[str, float | str | None]]
EstimatedVariables = Mapping[int, Set[str]]  # the estimated variables of each record

log = structlog.get_logger()


class ResultWriter:
    """Writes the results of the daemon and of `import`, within the caller's transaction."""

    def __init__(self, db: Db, config: Config) -> None:
        self._db = db
        self._config = config
        self.outbox = Outbox(config)

    def write_hourly_buckets(
        self,
        site: Site,
        buckets: Iterable[Bucket],
        closed_until_s: int,
        sparse_channels: Container[str] = (),
        *,
        imported: bool = False,
    ) -> int:
        """Write a home's hourly `buckets`, enqueue their jobs, and return the changed week count.

        `closed_until_s` is the site's closed time in Unix seconds. In `sparse_channels`, a zero
        creates no hour. If `imported`, only the last week gets live estimates.
        """
        db, zone = self._db, site.zone
        overlap_until_s = self._get_overlap_until_s(site, closed_until_s, imported)
        groups: dict[tuple[Week, str], list[Bucket]] = {}
        week = Week(0, 0)
        for bucket in buckets:
            if not week.start_s <= bucket.start_s < week.end_s:
                week = get_local_week(bucket.start_s, zone)
            groups.setdefault((week, bucket.channel), []).append(bucket)
        changed_from_s: dict[Week, int] = {}
        for (week, channel), group in groups.items():
            span = hours.write_hours(
                db,
                site.key,
                week,
                channel,
                group,
                overlap_until_s,
                sparse=channel in sparse_channels,
            )
            if span and channel == "temperature":
                self.outbox.add(db, site.key, "temperature_hourly", *span)
            elif span:
                self.outbox.add(db, site.key, "energy_hourly", *span)
                changed_from_s[week] = min(span[0], changed_from_s.get(week, span[0]))
        if not changed_from_s:
            return 0
        # The estimates of later weeks depend on these hours, so they are recomputed too.
        first_s, first_week = min(changed_from_s.values()), min(changed_from_s)
        weeks = set(changed_from_s)
        if first_week.end_s < closed_until_s:
            weeks.update(hours.list_stored_weeks(db, site.key, zone, first_s, closed_until_s))
        live_from_s = max(first_s, closed_until_s - WEEK_S) if imported else first_s
        for week in weeks:
            jobs.add_job(db, site.key, week.start_s, max(live_from_s, week.start_s))
        return len(changed_from_s)

    def write_records(
        self,
        site: Site,
        values: RecordValues,
        estimated: EstimatedVariables,
        closed_until_s: int = 0,
        *,
        imported: bool = False,
    ) -> int:
        """Write a building's `values` by quarter hour, and return the changed record count."""
        if not values:
            return 0
        overlap_until_s = self._get_overlap_until_s(site, closed_until_s, imported)
        changed_s = records.write_records(self._db, site.key, values, estimated, overlap_until_s)
        self.outbox.add_points(self._db, site.key, "building_record", changed_s)
        return len(changed_s)

    def write_alert(self, site: Site, alert: AlertPoint) -> None:
        """Write and enqueue `alert`, which opens, updates or closes an alert of `site`."""
        alert_writer.write_alert(self._db, self.outbox, site, alert)

    def advance_closed_time(self, site: Site, closed_until_s: int) -> None:
        """Advance `site` to `closed_until_s`. At a week boundary, enqueue final jobs and prune."""
        db, zone = self._db, site.zone
        previous_closed_s = sites.get_site_by_key(db, site.key).closed_until_s
        if previous_closed_s is not None and previous_closed_s >= closed_until_s:
            return
        sites.set_closed_until(db, site.key, closed_until_s)
        open_week_s = get_local_week(closed_until_s, zone).start_s
        if previous_closed_s is None or previous_closed_s >= open_week_s:
            return
        for week in hours.list_stored_weeks(db, site.key, zone, previous_closed_s, open_week_s):
            jobs.add_job(db, site.key, week.start_s, week.end_s)
        apply_retention(db, site, self._config, closed_until_s)

    def repair_site(self, site: Site) -> Site:
        """Delete any imported rows of `site` that are dated in the future, and return its row."""
        if repair_future_import(self._db, self.outbox, site, time.time()):
            return sites.get_site_by_key(self._db, site.key)
        return site

    def reconcile_config(self) -> None:
        """Apply changes of time zone, pricing, meters and sinks in the config to the store."""
        alerted_site_keys = events.find_sites_with_alerts(self._db)
        for site in map(self.repair_site, sites.list_sites(self._db)):
            entry = self._config.find_entry(site.id, site.source)
            if entry and entry.kind != site.kind:
                raise InputError(
                    f"id: {site.id!r} is stored as a {site.kind}. Give the {entry.kind} another id"
                )
            if entry and (zone := self._config.get_timezone(entry)).key != site.timezone:
                self._change_timezone(site, zone)
            if entry and (pricing := self._config.get_pricing_json(entry)) != site.pricing:
                sites.set_pricing(self._db, site.key, pricing)
                self.outbox.add_all(self._db, site.key)
            if site.key in alerted_site_keys:
                self._close_orphaned_meter_alerts(site, entry.meters if entry else ())
        self.outbox.reconcile_sinks(self._db)

    def _get_overlap_until_s(self, site: Site, closed_until_s: int, imported: bool) -> int:
        """Return the Unix time before which a stored bucket of higher quality is kept."""
        if imported:
            return ALL_TIME_S[1]
        # Metering no longer has the readings of older buckets, so it cannot improve on them.
        amendable_from_s = closed_until_s - self._config.amend_days * DAY_S
        return max(sites.get_imported_until_s(self._db, site.key), amendable_from_s)

    def _close_orphaned_meter_alerts(self, site: Site, meters: Container[str]) -> None:
        """Close the meter alerts of channels that are not in `meters`."""
        for alert in events.read_open_alerts(self._db, site.key):
            # A home's mains meter also feeds the export channel.
            is_export = alert[1:3] == (INVALID_ALERT_KIND, EXPORT) and MAINS in meters
            if alert.kind in METER_ALERT_KINDS and alert.subject not in meters and not is_export:
                message = f"{alert.subject} is no longer in the config"
                meter_health.delete_rejection_span(self._db, site.key, alert.subject)
                self.write_alert(
                    site, build_closing_alert(alert, site.closed_until_s or 0, message)
                )

    def _change_timezone(self, site: Site, zone: ZoneInfo) -> None:
        """Regroup a home's hours into the weeks of `zone`, and enqueue their jobs."""
        buckets = list(hours.read_buckets(self._db, site.key, site.zone, *ALL_TIME_S))
        if buckets and get_hour_phase_s(zone) != get_hour_phase_s(site.zone):
            raise InputError(
                f"timezone: {site.id!r} has hours stored for {site.timezone}, and those of "
                f"{zone.key} start at a different minute. Keep timezone, or change the home's id"
            )
        self.outbox.prepare_deletion(self._db, site)
        sites.set_zone(self._db, site.key, zone)
        self.write_hourly_buckets(
            site._replace(timezone=zone.key), buckets, site.closed_until_s or 0
        )


def build_record_values(
    buckets: Iterable[Bucket], kinds: Mapping[str, StreamKind]
) -> tuple[RecordValues, EstimatedVariables]:
    """Convert a building's `buckets` to record values: kWh, mean kW, a mean or a state."""
    values: dict[int, dict[str, float | str | None]] = {}
    estimated_variables: dict[int, set[str]] = {}
    for channel, start_s, value, coverage, estimated, _, _ in buckets:
        value, is_valid = compute_record_value(kinds[channel], value, coverage, QUARTER_S)
        values.setdefault(start_s, {})[channel] = value if is_valid else None
        if is_valid and estimated:
            estimated_variables.setdefault(start_s, set()).add(channel)
    return values, estimated_variables
