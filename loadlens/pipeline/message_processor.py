"""Processing of message batches: decoding, metering, and writing the closed buckets.

The result depends only on the messages, the clock arguments and the store.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from sys import intern

import numpy as np

from loadlens.config.routes import Route, SiteSource, TopicRouter
from loadlens.config.settings import Config
from loadlens.config.sites import validate_name
from loadlens.decoding.decoder import TopicDecoder
from loadlens.decoding.formats import PayloadError
from loadlens.metering.site import SiteMeters
from loadlens.models.calendar import Week, get_local_week
from loadlens.models.readings import Arrival, Sample
from loadlens.pipeline.deduplication import RedeliveryFilter
from loadlens.pipeline.meter_alerts import MeterAlerts, SiteAlertState
from loadlens.pipeline.price_feeds import PriceFeedLoader
from loadlens.pipeline.rejections import RejectionCounter, format_payload_prefix
from loadlens.pipeline.result_writer import ResultWriter, build_record_values
from loadlens.store import sites
from loadlens.store.database import Db, set_meta
from loadlens.store.meter_state import load_site_meters

# Topic, payload, packet id (0 at QoS 0), the MQTT DUP flag, and arrival.
Message = tuple[str, bytes, int, bool, Arrival]

NO_WEEK = Week(0, 0)
MAX_CACHED_TOPICS = 1_000_000
SCAN_KEY = 0  # no site has this key; it schedules the scan for sites without readings


class SiteSchedule:
    """The uptime at which each site must be processed even without a reading.

    Times are stored in an array indexed by site key: scanning 100,000 sites takes microseconds.
    """

    def __init__(self, due_times: Iterable[tuple[int, float]]) -> None:
        self._due_s = np.full(64, np.inf)
        for key, uptime_s in due_times:
            self.set_due_time(key, uptime_s)

    def set_due_time(self, site_key: int, uptime_s: float) -> None:
        """Schedule `site_key` at `uptime_s`. Infinity unschedules it."""
        if site_key >= len(self._due_s):
            self._due_s = np.concatenate([self._due_s, np.full(site_key, np.inf)])
        self._due_s[site_key] = uptime_s

    def get_due_sites(self, uptime_s: float, limit: int) -> list[int]:
        """Return the keys of up to `limit` sites that are due at `uptime_s`."""
        keys: list[int] = np.flatnonzero(self._due_s <= uptime_s)[:limit].tolist()
        return keys


@dataclass(slots=True, eq=False)
class ActiveSite:
    """The in-memory state of a site that has been loaded from the store."""

    row: sites.Site
    source: SiteSource
    meters: SiteMeters
    alert_state: SiteAlertState
    open_week: Week = NO_WEEK


class MessageProcessor:
    """Applies message batches to the store, within the caller's transaction.

    After a rollback its cached state is invalid, and the caller must create a new instance.
    """

    def __init__(
        self, db: Db, config: Config, router: TopicRouter, rejections: RejectionCounter
    ) -> None:
        self._db = db
        self._config = config
        self._router = router
        self._result_writer = ResultWriter(db, config)
        self._alerts = MeterAlerts(db, config, self._result_writer)
        self._rejections = rejections
        rejections.load_unresolved_channels(db)
        self._price_feeds = PriceFeedLoader(db, config)
        self.redelivery_filter = RedeliveryFilter(db)
        self._site_count = sites.count_sites(db)
        self._sites: dict[int, ActiveSite] = {}
        self._targets_by_topic: dict[str, tuple[tuple[ActiveSite, TopicDecoder], ...]] = {}
        self.schedule = SiteSchedule(sites.read_due_times(db))
        self.schedule.set_due_time(SCAN_KEY, self._alerts.next_scan_uptime_s)

    def process_batch(
        self,
        messages: Sequence[Message],
        wall_s: float,
        uptime_s: float,
        due_site_keys: Sequence[int] = (),
    ) -> int:
        """Process `messages`, advance the clocks of `due_site_keys`, and write closed buckets.

        `wall_s` and `uptime_s` are the current values of the clocks in `Arrival`. Returns the
        number of readings, counted once per message and site.
        """
        self._alerts.advance_clocks(wall_s, uptime_s)
        self._price_feeds.process_messages(messages, self._rejections)
        updated_sites, reading_count = self._process_messages(messages)
        if SCAN_KEY in due_site_keys:
            due_site_keys = sorted({*due_site_keys, *self._alerts.find_unreported_sites()})[1:]
            self.schedule.set_due_time(SCAN_KEY, self._alerts.next_scan_uptime_s)
        due_sites = [
            site
            for key in due_site_keys
            if (site := self._get_site_by_key(key)) and site not in updated_sites
        ]
        rows = []
        for site in (*updated_sites, *due_sites):
            try:
                rows.append(
                    self._close_buckets(
                        site, wall_s, uptime_s, has_new_readings=site in updated_sites
                    )
                )
            except sqlite3.Error:
                raise
            except Exception as error:
                self._roll_back_site(site, error)
        sites.write_meter_states(self._db, rows)
        self._rejections.save_counts(self._db, wall_s)
        self.redelivery_filter.save_fingerprints(self._db)
        set_meta(self._db, "steady_s", uptime_s)
        return reading_count

    def _process_messages(self, messages: Iterable[Message]) -> tuple[dict[ActiveSite, None], int]:
        updated_sites: dict[ActiveSite, None] = {}
        reading_count = 0
        targets_by_topic, unresolved = self._targets_by_topic, self._rejections.unresolved_channels
        for topic, payload, packet_id, redelivered, arrival in messages:
            is_duplicate = None
            for site, decoder in targets_by_topic.get(topic) or self._resolve_topic(topic):
                meters, pending_meters = site.meters, site.source.pending_meters
                try:
                    samples = decoder.decode_payload(
                        payload, meters.get_time_s(arrival[1]) or arrival[0]
                    )
                    if decoder.channel in pending_meters:
                        pending_meters[decoder.channel] = payload
                    if not samples:
                        continue
                    if packet_id and samples[0][1] is None:
                        if is_duplicate is None:
                            is_duplicate = self.redelivery_filter.is_duplicate(
                                packet_id, topic, payload, redelivered=redelivered
                            )
                        if is_duplicate:
                            continue
                    updated_sites[site] = None
                    meters.add_samples(samples, arrival)
                except sqlite3.Error:
                    raise
                except Exception as error:
                    self._reject_message(site, decoder, payload, error)
                    continue
                if samples[0][2] is not None:
                    reading_count += 1
                    if pending_meters:
                        self._record_first_readings(site.source, samples)
                    if unresolved and site.row.id in unresolved:
                        self._resolve_rejections(site, decoder, samples)
        return updated_sites, reading_count

    def _resolve_rejections(
        self, site: ActiveSite, decoder: TopicDecoder, samples: Iterable[Sample]
    ) -> None:
        channels: list[str | None] = ["", decoder.channel]
        for sample in samples:
            stream = site.source.plan.streams[sample[0]]
            channels += stream.channel, stream.negative_channel
        self._rejections.resolve_channels(site.row.id, channels)

    def _record_first_readings(self, source: SiteSource, samples: Iterable[Sample]) -> None:
        for sample in samples:
            if (channel := source.plan.streams[sample[0]].channel) in source.pending_meters:
                del source.pending_meters[channel]
                self._alerts.record_first_reading(source, channel)

    def _reject_message(
        self, site: ActiveSite, decoder: TopicDecoder, payload: bytes, error: Exception
    ) -> None:
        """Count a rejection. Internal errors count too, so that the other meters continue."""
        if isinstance(error, PayloadError):
            reason, cause = error.reason, str(error)
        else:
            reason, cause = "internal_error", repr(error)
        message = f"{cause}; the payload starts with {format_payload_prefix(payload)}"
        self._rejections.record_rejection(site.row.id, decoder.channel, reason, message)
        if decoder.channel in site.source.pending_meters:
            site.source.pending_meters[decoder.channel] = payload

    def _roll_back_site(self, site: ActiveSite, error: Exception) -> None:
        """Restore the saved meter state. Raising would redeliver the batch at every restart."""
        message = f"this batch's readings could not be written: {error!r}"
        self._rejections.record_rejection(site.row.id, "", "internal_error", message)
        site.meters = load_site_meters(self._db, site.row.key, site.source)
        self.schedule.set_due_time(site.row.key, inf)

    def _resolve_topic(self, topic: str) -> tuple[tuple[ActiveSite, TopicDecoder], ...]:
        routes = self._router.find_routes(topic)
        targets = tuple(
            (site, route.decoder) for route in routes if (site := self._get_or_create_site(route))
        )
        if targets and len(targets) == len(routes):
            if len(self._targets_by_topic) >= MAX_CACHED_TOPICS:
                self._targets_by_topic.clear()
            self._targets_by_topic[topic] = targets
        return targets

    def _get_or_create_site(self, route: Route) -> ActiveSite | None:
        """Return the route's site, inserting it if it is new, or None if it is rejected."""
        source, site_id, decoder = route
        row = sites.find_site_by_id(self._db, site_id)
        if rejection := self._find_rejection_reason(route, row):
            reason, message = rejection
            self._rejections.record_rejection(
                "", decoder.channel, reason, f"{site_id[:200]!r}: {message}"
            )
            return None
        if row is None:
            if not decoder.readers:  # an availability message does not create a site
                return None
            row = sites.add_site(self._db, site_id, self._config, source.entry)
            self._site_count += 1
        return self._sites.get(row.key) or self._load_site(row, source)

    def _find_rejection_reason(
        self, route: Route, row: sites.Site | None
    ) -> tuple[str, str] | None:
        source, site_id, _ = route
        try:
            validate_name(site_id)
        except ValueError as error:
            return "bad_id", str(error)
        source_key = row.source if row else source.entry.source_key
        if self._router.find_source(site_id, source_key) != source:
            return "id_taken", "another entry has this id; give one of them a prefix"
        if row is None and self._site_count >= self._config.max_sites:
            return "too_many_sites", f"max_sites is {self._config.max_sites}; increase it"
        return None

    def _get_site_by_key(self, key: int) -> ActiveSite | None:
        if key in self._sites:
            return self._sites[key]
        row = sites.get_site_by_key(self._db, key)
        source = self._router.find_source(row.id, row.source)
        if source is None:
            self.schedule.set_due_time(key, inf)
            return None
        return self._load_site(row, source)

    def _load_site(self, row: sites.Site, source: SiteSource) -> ActiveSite:
        meters = load_site_meters(self._db, row.key, source)
        alert_state = self._alerts.load_site(row, meters)
        # Intern the strings, which are mostly identical across the sites of a fleet.
        interned_row = sites.Site._make(
            intern(value) if isinstance(value, str) else value for value in row
        )
        site = self._sites[row.key] = ActiveSite(interned_row, source, meters, alert_state)
        return site

    def _close_buckets(
        self, site: ActiveSite, wall_s: float, uptime_s: float, *, has_new_readings: bool
    ) -> sites.MeterRow:
        meters, row = site.meters, site.row
        buckets = meters.close_buckets(wall_s, uptime_s)
        closed_until_s = meters.closed_until_s
        if buckets and row.kind == "home":
            self._result_writer.write_hourly_buckets(
                row, buckets, closed_until_s or 0, site.source.sparse_channels
            )
        elif buckets:
            self._result_writer.write_records(
                row, *build_record_values(buckets, meters.kinds_by_channel), closed_until_s or 0
            )
        if closed_until_s and not site.open_week.start_s <= closed_until_s < site.open_week.end_s:
            self._result_writer.advance_closed_time(row, closed_until_s)
            site.open_week = get_local_week(closed_until_s, site.source.zone)
        rejections = meters.pop_rejections()
        for channel, reason, message in rejections:
            self._rejections.record_rejection(row.id, channel, reason, message)
        self._alerts.check_rejections(row, site.source, meters, site.alert_state, rejections)
        next_check_s = self._alerts.check_timeouts(
            row, site.source, meters, site.alert_state, has_new_readings=has_new_readings
        )
        time_s, due_s = meters.get_time_s(uptime_s), min(meters.get_due_uptime_s(), next_check_s)
        self.schedule.set_due_time(row.key, due_s)
        return (
            meters.serialize_state(),
            closed_until_s,
            time_s if has_new_readings else None,
            due_s,
            row.key,
        )
