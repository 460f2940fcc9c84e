"""Decodes sampled messages with a meter's config, and keeps the latest values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo

from loadlens.config.topics import compile_topic_pattern, is_literal_topic
from loadlens.decoding.decoder import TopicDecoder
from loadlens.decoding.formats import PayloadError
from loadlens.decoding.meter_config import MeterConfig
from loadlens.decoding.plan import SitePlan, build_site_plan
from loadlens.models.readings import StreamKind
from loadlens.setup.topic_sampler import SampledMessage

MessagesByTopic = Mapping[str, list[SampledMessage]]

MAX_PAYLOAD_CHARACTERS = 240
MAX_TOPICS_DECODED = 200  # per topic filter


@dataclass
class MeterSnapshot:
    """The latest decoded values of one meter. For a fleet, they come from an arbitrary site."""

    channel: str
    plan: SitePlan
    values: dict[int, float | str] = field(default_factory=dict)  # by stream index
    site_ids: set[str] = field(default_factory=set)
    last_decoded: SampledMessage | None = None
    last_undecoded: SampledMessage | None = None
    decode_error: PayloadError | None = None
    clock_skew_s: float | None = None
    is_offline: bool = False

    def sum_values(self, channel: str, kind: StreamKind) -> float | None:
        """Sum the streams of `channel` and `kind` (in kWh or kW), or return None if none exists."""
        parts = [
            value
            for index, value in self.values.items()
            if (self.plan.streams[index].channel, self.plan.streams[index].kind) == (channel, kind)
            and isinstance(value, float)
        ]
        return sum(parts) if parts else None

    def format_values(self) -> str:
        """Format the values with their units, as in `30.750 kWh, 300 W, export 3.000 kWh`."""
        first = self.plan.streams[0]
        if first.kind in ("gauge", "state"):
            value = self.values.get(0, "")
            unit = self.plan.units[self.channel]
            return sanitize_text(value if isinstance(value, str) else f"{value:g} {unit}".strip())
        parts = []
        for channel in self.plan.units:
            label = "" if channel == self.channel else f"{channel} "
            if (kwh := self.sum_values(channel, "register")) is not None:
                parts.append(f"{label}{kwh:,.3f} kWh")
            if (kwh := self.sum_values(channel, "interval")) is not None:
                parts.append(f"{label}{kwh:,.3f} kWh in {(first.period_s or 0) / 60:g} min")
            if (kw := self.sum_values(channel, "power")) is not None and not label:
                parts.append(f"{kw * 1000:,.0f} W")
        return ", ".join(parts)

    def apply_message(self, decoder: TopicDecoder, message: SampledMessage) -> None:
        """Decode `message` with `decoder`, and record its values or its decoding error."""
        try:
            samples = decoder.decode_payload(message.payload, message.wall_s)
        except PayloadError as error:
            self.last_undecoded, self.decode_error = message, error
            return
        if not decoder.readers:
            self.is_offline = bool(samples)
        elif self.decode_error is None and all(value is None for _, _, value, _ in samples):
            self.last_undecoded = message
        for index, time_s, value, _ in samples:
            if value is not None:
                self.values[index] = value
                if index == 0 or 0 not in self.values:
                    self.last_decoded = message
                if index == 0 and time_s is not None and not message.retained:
                    self.clock_skew_s = time_s - message.wall_s


def build_snapshot(
    meter: MeterConfig,
    messages_by_topic: MessagesByTopic,
    zone: tzinfo,
    channel: str = "mains",
    is_home: bool = True,
) -> MeterSnapshot:
    """Decode the messages on the topics of `meter`, as `channel` of a site in `zone`."""
    snapshot = MeterSnapshot(channel, build_site_plan({channel: meter}, zone, is_home))
    for decoder in snapshot.plan.decoders:
        topics = match_topics(decoder.topic, messages_by_topic)
        if decoder.readers:
            snapshot.site_ids.update(filter(None, topics.values()))
        for topic in list(topics)[:MAX_TOPICS_DECODED]:
            for message in messages_by_topic[topic]:
                snapshot.apply_message(decoder, message)
    return snapshot


def match_topics(topic_filter: str, messages_by_topic: MessagesByTopic) -> dict[str, str | None]:
    """Map each received topic that matches `topic_filter` to its `{id}` level, or to None."""
    if is_literal_topic(topic_filter):
        return {topic_filter: None} if topic_filter in messages_by_topic else {}
    matches = filter(None, map(compile_topic_pattern(topic_filter).fullmatch, messages_by_topic))
    return {match[0]: match.groupdict().get("id") for match in matches}


def sanitize_text(text: str) -> str:
    """Replace unprintable characters, so that `text` is safe in a terminal or a TOML comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_message(message: SampledMessage) -> str:
    """Return the topic and the truncated payload of `message` on one sanitized line."""
    text = sanitize_text(message.payload[: 4 * MAX_PAYLOAD_CHARACTERS].decode(errors="replace"))
    if len(text) > MAX_PAYLOAD_CHARACTERS:
        text = text[:MAX_PAYLOAD_CHARACTERS] + "..."
    return f"{sanitize_text(message.topic)}  {text or '(empty)'}"
