"""Routing of MQTT topics to sites and decoders."""

from dataclasses import dataclass, field
from typing import NamedTuple
from zoneinfo import ZoneInfo

from loadlens.config.buildings import BuildingConfig
from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.config.topics import (
    ID_PLACEHOLDER,
    compile_topic_pattern,
    compute_subscription_filters,
    is_literal_topic,
    is_output_topic,
)
from loadlens.decoding.decoder import TopicDecoder
from loadlens.decoding.plan import SitePlan
from loadlens.metering.site import BucketTiming
from loadlens.models.calendar import get_hour_phase_s
from loadlens.models.channels import EXPORT, LOCAL_FLOWS
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S


@dataclass(eq=False)
class SiteSource:
    """A config entry with its resolved time zone, plan and bucket timing."""

    entry: HomeConfig | BuildingConfig
    zone: ZoneInfo
    plan: SitePlan
    timing: BucketTiming
    sparse_channels: tuple[str, ...]  # channels whose zero buckets are not written
    # Channels without a valid reading so far, each with the last payload received, if any.
    pending_meters: dict[str, bytes | None] = field(default_factory=dict)


class Route(NamedTuple):
    """A site that receives a topic, and the decoder for its messages."""

    source: SiteSource
    site_id: str
    decoder: TopicDecoder


class TopicRouter:
    """Maps topics to routes, and lists the topic filters that `config` requires."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.sources = {entry.source_key: build_source(config, entry) for entry in config.entries}
        decoders = [
            (source, decoder)
            for source in self.sources.values()
            for decoder in source.plan.decoders
        ]
        self._price_topics = {feed.topic for feed in config.price_feed_zones if feed.topic}
        self.topic_filters = compute_subscription_filters(
            [*(decoder.topic for _, decoder in decoders), *self._price_topics]
        )
        self.keepalive_topics = {
            topic for source in self.sources.values() for topic in source.plan.keepalive_topics
        }
        self._wildcard_routes = [
            (compile_topic_pattern(decoder.topic), source, decoder)
            for source, decoder in decoders
            if not is_literal_topic(decoder.topic)
        ]
        self._literal_routes: dict[str, list[Route]] = {}
        for source, decoder in decoders:
            if is_literal_topic(decoder.topic):
                route = Route(source, source.entry.id, decoder)
                self._literal_routes.setdefault(decoder.topic, []).append(route)

    def find_routes(self, topic: str) -> list[Route]:
        """Return the routes of a message published on `topic`."""
        if is_output_topic(topic):
            return []
        routes = list(self._literal_routes.get(topic, ()))
        if topic in self._price_topics:
            return routes
        literal_site_ids = {route.site_id for route in routes}
        for pattern, source, decoder in self._wildcard_routes:
            if match := pattern.fullmatch(topic):
                site_id = source.entry.id.replace(ID_PLACEHOLDER, match.groupdict().get("id", ""))
                # An explicit entry takes precedence over a fleet entry for the same site.
                if not (source.entry.is_fleet and site_id in literal_site_ids):
                    routes.append(Route(source, site_id, decoder))
        return routes

    def find_source(self, site_id: str, source_key: str) -> SiteSource | None:
        """Return the source for `site_id` and its stored `source_key`, or None if unconfigured."""
        entry = self._config.find_entry(site_id, source_key)
        return self.sources[entry.source_key] if entry else None


def build_source(config: Config, entry: HomeConfig | BuildingConfig) -> SiteSource:
    """Return the source of the sites that `entry` of `config` defines."""
    zone = config.get_timezone(entry)
    is_home = isinstance(entry, HomeConfig)
    timing = BucketTiming(
        bucket_s=HOUR_S if is_home else QUARTER_S,
        offset_s=get_hour_phase_s(zone) if is_home else 0,
        grace_s=round(config.grace_minutes * 60),
        amend_s=config.amend_days * DAY_S,
    )
    plan = config.build_plan(entry)
    # Any mains meter can measure export, but without generation it is almost always zero.
    sparse_channels = () if entry.meters.keys() & LOCAL_FLOWS else (EXPORT,)
    return SiteSource(entry, zone, plan, timing, sparse_channels, dict.fromkeys(entry.meters))
