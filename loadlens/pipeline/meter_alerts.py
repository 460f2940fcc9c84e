"""Runs the checks of the meter alerts, and maintains the state that all sites share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf

from loadlens.config.routes import SiteSource
from loadlens.config.settings import Config
from loadlens.metering.cleaner import Rejection
from loadlens.metering.meter_status import MeterStatus
from loadlens.metering.site import SiteMeters
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.readings import HOUR_S, QUARTER_S
from loadlens.pipeline.invalid_readings import ENERGY_LOSS_REASONS, InvalidReadingCheck
from loadlens.pipeline.meter_timeouts import CheckTime, MeterTimeoutMonitor, compute_timeout_s
from loadlens.pipeline.result_writer import ResultWriter
from loadlens.store import events, meter_health, sites
from loadlens.store.database import Db, get_meta, set_meta

MIN_DOWNTIME_S = 600.0


@dataclass(slots=True)
class SiteAlertState:
    """The in-memory alert state of one site. Times are on the site's clock."""

    timeout_monitor: MeterTimeoutMonitor
    loaded_s: float | None  # None if the site had no reading when it was loaded
    closed_until_s: int | None  # at the last check
    has_rejection_spans: bool


class MeterAlerts:
    """Opens and closes the meter alerts of all sites, within the caller's transaction."""

    def __init__(self, db: Db, config: Config, writer: ResultWriter) -> None:
        self._db, self._config, self._writer = db, config, writer
        self._uptime_s: float = get_meta(db, "steady_s", 0.0)
        self._started_uptime_s = self._uptime_s
        self._wall_s = 0.0
        self._wall_offset_s: float | None = get_meta(db, "wall_offset_s")
        self._resumed_uptime_s: float = get_meta(db, "resumed_uptime_s", -inf)
        self._scan_interval_s = min(
            [QUARTER_S, *(entry.silence_hours * HOUR_S for entry in config.entries)]
        )
        self.next_scan_uptime_s = self._uptime_s + self._scan_interval_s

    def advance_clocks(self, wall_s: float, uptime_s: float) -> None:
        """Begin a batch at `wall_s` and `uptime_s`. A change in their difference is a downtime."""
        self._uptime_s, self._wall_s = uptime_s, wall_s
        offset_s, previous_offset_s = wall_s - uptime_s, self._wall_offset_s
        if previous_offset_s is None or abs(offset_s - previous_offset_s) > MIN_DOWNTIME_S:
            self._wall_offset_s = offset_s
            set_meta(self._db, "wall_offset_s", offset_s)
            if previous_offset_s is not None:
                self._resumed_uptime_s = uptime_s
                set_meta(self._db, "resumed_uptime_s", uptime_s)

    def find_unreported_sites(self) -> list[int]:
        """Return the keys of the unscheduled sites without any reading, and schedule the next scan.

        An explicit entry gets its site here once its first meter is overdue, to hold the alert.
        """
        self.next_scan_uptime_s = self._uptime_s + self._scan_interval_s
        for entry in self._config.entries:
            timeout_s = min(compute_timeout_s(entry, name, MeterStatus()) for name in entry.meters)
            is_overdue = self._uptime_s - self._started_uptime_s >= timeout_s
            if is_overdue and not (entry.is_fleet or sites.find_site_by_id(self._db, entry.id)):
                sites.add_site(self._db, entry.id, self._config, entry)
        return meter_health.find_unmonitored_sites(self._db)

    def load_site(self, site: sites.Site, meters: SiteMeters) -> SiteAlertState:
        """Return the alert state of `site`, before the current batch is added to its `meters`."""
        return SiteAlertState(
            MeterTimeoutMonitor(events.read_open_alerts(self._db, site.key)),
            meters.get_time_s(self._uptime_s),
            meters.closed_until_s,
            bool(meter_health.read_rejection_spans(self._db, site.key)),
        )

    def record_first_reading(self, source: SiteSource, channel: str) -> None:
        """Record that some site of `source` has reported `channel`, so that its topic is valid."""
        if source.entry.is_fleet:
            set_meta(self._db, _build_reported_key(source, channel), 1)

    def check_timeouts(
        self,
        site: sites.Site,
        source: SiteSource,
        meters: SiteMeters,
        state: SiteAlertState,
        *,
        has_new_readings: bool,
    ) -> float:
        """Write the timeout alerts of `site` that are due. Return the uptime of the next check."""
        monitor, site_time_s = state.timeout_monitor, meters.get_time_s(self._uptime_s)
        now_s = self._wall_s if site_time_s is None else site_time_s
        if monitor.is_check_due(now_s):
            statuses = meters.get_meter_status()
            expected_since_s = self._update_expected_meters(site, source, state, statuses, now_s)
            behind_s = max(self._wall_s - meters.lag_s - now_s, 0)
            time = CheckTime(now_s, behind_s, self._uptime_s - self._resumed_uptime_s)
            for alert in monitor.check_timeouts(
                site,
                source.entry,
                statuses,
                expected_since_s,
                time,
                has_new_readings=has_new_readings,
            ):
                self._write_alert(site, alert)
        # The margin prevents an early check due to rounding.
        return self._uptime_s + monitor.next_check_s - now_s + 1e-3

    def check_rejections(
        self,
        site: sites.Site,
        source: SiteSource,
        meters: SiteMeters,
        state: SiteAlertState,
        rejections: Sequence[Rejection],
    ) -> None:
        """Record the batch's `rejections`, and write the alerts that the closed buckets imply."""
        previous_closed_s, state.closed_until_s = state.closed_until_s, meters.closed_until_s
        losses = [rejection for rejection in rejections if rejection.reason in ENERGY_LOSS_REASONS]
        has_advanced = state.closed_until_s != previous_closed_s
        if not (losses or (state.has_rejection_spans and has_advanced)):
            return
        check = InvalidReadingCheck(self._db, site, source.timing, meters.get_meter_status())
        if losses and (now_s := meters.get_time_s(self._uptime_s)) is not None:
            check.add_rejections(losses, previous_closed_s or 0, now_s)
        for alert in check.evaluate_spans(state.closed_until_s or 0):
            self._write_alert(site, alert)
        state.has_rejection_spans = bool(check.spans)

    def _update_expected_meters(
        self,
        site: sites.Site,
        source: SiteSource,
        state: SiteAlertState,
        statuses: Mapping[str, MeterStatus],
        now_s: float,
    ) -> dict[str, float]:
        """Return the site time from which each meter that has not reported is expected."""
        entry = source.entry
        first_times_s = [s.first_reading_s for s in statuses.values() if s.first_reading_s]
        waited_s = 0 if entry.is_fleet else self._uptime_s - self._started_uptime_s
        default_s = state.loaded_s or min(first_times_s, default=now_s - waited_s)
        stored_since_s, since_s = meter_health.read_expected_meters(self._db, site.key), {}
        for index, channel in enumerate(entry.meters):
            status = statuses.get(channel, MeterStatus())
            if status.last_reading_s is not None and not status.unreported_phases:
                continue
            # Not every site of a fleet has all of its meters.
            if (
                index
                and entry.is_fleet
                and get_meta(self._db, _build_reported_key(source, channel))
            ):
                continue
            # A replay sets the clock of a site back, which was the wall clock until then.
            since_s[channel] = min(stored_since_s.get(channel, inf), default_s, now_s)
        if since_s != stored_since_s:
            meter_health.write_expected_meters(self._db, site.key, since_s)
        return since_s

    def _write_alert(self, site: sites.Site, alert: AlertPoint) -> None:
        """Write `alert` as the last point of its series, because that point gives the state."""
        last = events.find_last_alert(self._db, site.key, alert.kind, alert.subject)
        time_s = max(alert.time_s, last.time_s) if last else alert.time_s
        self._writer.write_alert(site, alert._replace(time_s=time_s))


def _build_reported_key(source: SiteSource, channel: str) -> str:
    return f"reported {source.entry.id} {source.entry.meters[channel].topic[0]}"
