"""Detects meters in the messages sampled from a broker."""

import re
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import cache, lru_cache

from pydantic import ValidationError

from loadlens.config.topics import is_literal_topic
from loadlens.decoding.meter_config import MeterConfig
from loadlens.decoding.presets import MeterSettings, PresetVariant, iter_variants
from loadlens.setup.discovery import CONFIG_TOPIC, extract_tasmota_messages, parse_discovery
from loadlens.setup.field_inference import infer_meters
from loadlens.setup.meter_snapshot import (
    MessagesByTopic,
    MeterSnapshot,
    build_snapshot,
    format_message,
    sanitize_text,
)

OWN_PREFIX = "loadlens/"
MAX_CANDIDATE_TOPICS = 3000
# Placeholders for keys that the user must supply, sufficient to test whether a payload decodes.
PLACEHOLDER_KEYS: MeterSettings = {"unit": "kWh", "where": {}, "period": "15m"}


@dataclass
class DetectedMeter:
    """A meter on the broker, with its config `keys` and the keys that the user must supply."""

    title: str
    name: str
    keys: MeterSettings
    snapshot: MeterSnapshot
    missing_keys: dict[str, str] = field(default_factory=dict)  # description by key
    warning: str | None = None
    is_grid_meter: bool = False

    @property
    def topics(self) -> set[str]:
        return {decoder.topic for decoder in self.snapshot.plan.decoders if decoder.readers}

    def merge_keys(self, keys: MeterSettings) -> DetectedMeter:
        """Return a copy with the user's `keys`. Raises ValidationError if they are invalid."""
        missing_keys = {
            key: description for key, description in self.missing_keys.items() if key not in keys
        }
        _validate_meter_keys(self.keys | keys, missing_keys)
        # The snapshot was decoded without these keys, so its values are stale.
        snapshot = replace(self.snapshot, last_decoded=None)
        return replace(
            self,
            keys=self.keys | keys,
            missing_keys=missing_keys,
            snapshot=snapshot,
            warning=None,
        )

    def format_reading(self) -> str:
        """Format the latest values, or the missing keys and the raw payload."""
        last = self.snapshot.last_decoded
        if last is None:
            return "no reading yet"
        if self.missing_keys:
            payload = format_message(last).split("  ", 1)[1]
            return f"needs {' and '.join(self.missing_keys)}: {payload[:60]}"
        return self.snapshot.format_values() + (" (retained)" if last.retained else "")


def detect_meters(
    messages_by_topic: MessagesByTopic, zone: tzinfo
) -> tuple[list[DetectedMeter], list[str]]:
    """Return the detected meters, and the names of discovered sensors that are unsupported.

    For each topic, the order of precedence is: a complete preset, a discovery message, a preset
    with missing keys, inference from field names. `zone` applies to timestamps without an offset.
    """
    discovered = parse_discovery(messages_by_topic)
    messages_by_topic = {
        message.topic: [message] for message in extract_tasmota_messages(messages_by_topic)
    } | dict(messages_by_topic)
    topics = [
        topic
        for topic in sorted(messages_by_topic)
        if not (topic.startswith(OWN_PREFIX) or CONFIG_TOPIC.fullmatch(topic))
        and not topic.startswith("tasmota/discovery/")
        and topic not in discovered.own_topics
        and is_literal_topic(topic)
    ][:MAX_CANDIDATE_TOPICS]

    meters: list[DetectedMeter] = []
    covered_topics: set[str] = set()

    def add_meters(detected: list[DetectedMeter]) -> None:
        meters.extend(detected)
        covered_topics.update(*(meter.topics for meter in detected))

    for topic in topics:
        if topic not in covered_topics:
            add_meters(_detect_by_preset(topic, messages_by_topic, zone, complete=True))
    candidates = (
        _build_candidate("Announced sensor", name, keys, {}, messages_by_topic, zone)
        for name, keys in discovered.meters
    )
    add_meters(
        [
            meter
            for meter in filter(None, candidates)
            if covered_topics.isdisjoint(meter.topics)
            and not any(topic.startswith(OWN_PREFIX) for topic in meter.topics)
        ]
    )
    for topic in topics:
        if topic not in covered_topics:
            add_meters(
                _detect_by_preset(topic, messages_by_topic, zone, complete=False)
                or _detect_by_field_names(topic, messages_by_topic, zone)
            )
    return meters, [sanitize_text(name) for name in discovered.unsupported_sensors]


def _detect_by_preset(
    topic: str, messages_by_topic: MessagesByTopic, zone: tzinfo, complete: bool
) -> list[DetectedMeter]:
    """Apply the first preset that decodes `topic`; if `complete`, one that needs no more keys."""
    for variant, config_topic in _match_variants(topic):
        if bool(variant.required_keys) == complete or "value" in variant.required_keys:
            continue
        meters = []
        for number in variant.inputs or (None,):
            keys: MeterSettings = {"preset": variant.preset, "topic": config_topic}
            if number is not None and number != variant.inputs[0]:
                keys["input"] = number
            name = config_topic + (f" input {number}" if "input" in keys else "")
            meter = _build_candidate(
                variant.title, name, keys, variant.required_keys, messages_by_topic, zone
            )
            if meter and (message := meter.snapshot.last_decoded) and topic in meter.topics:
                has_grid_key = f'"{variant.grid_meter_key}"'.encode() in message.payload
                meter.is_grid_meter = variant.is_grid_meter or (
                    variant.grid_meter_key is not None and has_grid_key and "input" not in keys
                )
                meters.append(meter)
        if meters:
            return meters
    return []


def _detect_by_field_names(
    topic: str, messages_by_topic: MessagesByTopic, zone: tzinfo
) -> list[DetectedMeter]:
    envelope = next(
        (variant for variant, _ in _match_variants(topic) if "value" in variant.required_keys), None
    )
    meters = []
    for keys, missing_keys, warning in infer_meters(
        messages_by_topic[topic], envelope.settings if envelope else None
    ):
        name = f"{topic} {keys.get('value', '').rsplit('.', 1)[-1]}".strip()
        title = envelope.title if envelope else "Described meter"
        preset = {"preset": envelope.preset} if envelope else {}
        meter = _build_candidate(title, name, preset | keys, missing_keys, messages_by_topic, zone)
        if meter and meter.snapshot.last_decoded:
            meter.warning = warning
            meters.append(meter)
    return meters


def _build_candidate(
    title: str,
    name: str,
    keys: MeterSettings,
    missing_keys: dict[str, str],
    messages_by_topic: MessagesByTopic,
    zone: tzinfo,
) -> DetectedMeter | None:
    try:
        meter = _validate_meter_keys(keys, missing_keys)
    except ValidationError:
        return None
    if not all(map(is_literal_topic, meter.topic)):
        return None
    return DetectedMeter(
        title,
        sanitize_text(name),
        keys,
        build_snapshot(meter, messages_by_topic, zone),
        dict(missing_keys),
    )


def _validate_meter_keys(keys: MeterSettings, missing_keys: dict[str, str]) -> MeterConfig:
    return MeterConfig.model_validate({key: PLACEHOLDER_KEYS[key] for key in missing_keys} | keys)


@lru_cache(MAX_CANDIDATE_TOPICS)
def _match_variants(topic: str) -> list[tuple[PresetVariant, str]]:
    """Return the preset variants that match `topic`, each with the topic to configure."""
    matches = []
    for variant, detection_pattern, topic_pattern in _compile_variant_patterns():
        if match := detection_pattern.fullmatch(topic):
            config_topic = match.groupdict().get("topic", topic)
            if topic_pattern.fullmatch(config_topic):
                matches.append((variant, config_topic))
    return matches


@cache
def _compile_variant_patterns() -> list[tuple[PresetVariant, re.Pattern[str], re.Pattern[str]]]:
    return [
        (variant, re.compile(variant.detection_pattern), re.compile(variant.topic_pattern))
        for variant in iter_variants()
    ]
