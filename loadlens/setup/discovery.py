"""Parses meters from Home Assistant and Tasmota MQTT discovery messages."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateSyntaxError, nodes
from pydantic import AliasChoices, BaseModel, Field, ValidationError
from pydantic_core import to_json

from loadlens.decoding.formats import PayloadError, parse_json
from loadlens.decoding.presets import MeterSettings
from loadlens.models.units import KW_PER_UNIT, KWH_PER_UNIT
from loadlens.setup.field_inference import EXPORT_PATTERN
from loadlens.setup.meter_snapshot import MessagesByTopic
from loadlens.setup.topic_sampler import SampledMessage

MAX_TEMPLATE_CHARACTERS = 300
IGNORED_FILTERS = {"float", "int", "round", "default", "is_defined", "trim"}
CONFIG_TOPIC = re.compile(r"[^/]+/(sensor|device)(/[\w-]+){1,2}/config")
OWN_ORIGIN = "loadlens"
PERIOD_PATTERN = re.compile(r"(?i)today|yesterday|daily|week|month|year|period")
TARIFF_PATTERN = re.compile(r"(?i)(tariff?|rate)[ _-]?\d")


class ValueExtraction(NamedTuple):
    """The JSON path and the scale factor that a value template applies."""

    path: str | None  # None if the payload is a bare number
    scale: float


def parse_value_template(template: str) -> ValueExtraction | None:
    """Return the path and scale of a Jinja `template`, or None if it does anything else.

    The template is untrusted input, so it is only parsed and never rendered.
    """
    if len(template) > MAX_TEMPLATE_CHARACTERS:
        return None
    try:
        body = Environment().parse(template.strip()).body
    except TemplateSyntaxError, RecursionError:
        return None
    match body:
        case [nodes.Output(nodes=[expression])]:
            return _parse_expression(expression)
    return None


def _parse_expression(node: nodes.Node) -> ValueExtraction | None:
    match node:
        case nodes.Name(name="value"):
            return ValueExtraction(None, 1.0)
        case nodes.Filter(name=name, node=nodes.Node() as inner) if name in IGNORED_FILTERS:
            return _parse_expression(inner)
        case (
            nodes.Mul(left=inner, right=nodes.Const(value=int() | float() as number))
            | nodes.Mul(left=nodes.Const(value=int() | float() as number), right=inner)
            | nodes.Div(left=inner, right=nodes.Const(value=int() | float() as number))
        ) if 0 < number < 1e12:
            extraction = _parse_expression(inner)
            factor = 1 / number if isinstance(node, nodes.Div) else number
            return extraction and extraction._replace(scale=extraction.scale * factor)
    keys = _parse_json_path(node)
    is_plain = keys and all(re.fullmatch(r"[^*?\[\]|]+", key) for key in keys)
    return ValueExtraction(".".join(keys), 1.0) if keys and is_plain else None


def _parse_json_path(node: nodes.Node) -> list[str] | None:
    match node:
        case nodes.Name(name="value_json"):
            return []
        case (
            nodes.Getattr(node=parent, attr=key)
            | nodes.Getitem(node=parent, arg=nodes.Const(value=key))
        ):
            keys = _parse_json_path(parent)
            return None if keys is None else [*keys, str(key)]
    return None


def _create_aliased_field(*names: str) -> Any:
    return Field(None, validation_alias=AliasChoices(*names))


class DeviceInfo(BaseModel):
    """The `device` or `origin` object of a discovery message."""

    name: str | None = None
    identifiers: str | list[str] | None = _create_aliased_field("identifiers", "ids")


class DiscoveryEntity(BaseModel):
    """The relevant fields of a discovery message, under their full or abbreviated names."""

    name: str | None = None
    base_topic: str | None = _create_aliased_field("~")
    state_topic: str | None = _create_aliased_field("state_topic", "stat_t")
    template: str | None = _create_aliased_field("value_template", "val_tpl")
    unit: str | None = _create_aliased_field("unit_of_measurement", "unit_of_meas")
    device_class: str | None = _create_aliased_field("device_class", "dev_cla")
    state_class: str | None = _create_aliased_field("state_class", "stat_cla")
    availability_topic: str | None = _create_aliased_field("availability_topic", "avty_t")
    device: DeviceInfo | None = _create_aliased_field("device", "dev")
    origin: DeviceInfo | None = _create_aliased_field("origin", "o")

    def expand_topic(self, topic: str) -> str:
        """Replace a leading or trailing `~` in `topic` with the base topic."""
        return re.sub(r"^~|~$", lambda _: self.base_topic or "~", topic)


class DiscoveredSensor(NamedTuple):
    name: str
    keys: MeterSettings


class DiscoveryResult(NamedTuple):
    meters: list[DiscoveredSensor]
    own_topics: set[str]  # state topics that loadlens itself publishes to
    unsupported_sensors: list[str]  # names of sensors with an unsupported template


def parse_discovery(messages_by_topic: MessagesByTopic) -> DiscoveryResult:
    """Return the energy and power meters in the latest message of each discovery topic."""
    result = DiscoveryResult([], set(), [])
    devices: dict[str, list[DiscoveredSensor]] = defaultdict(list)
    for topic in sorted(filter(CONFIG_TOPIC.fullmatch, messages_by_topic)):
        for entity in _parse_entities(_parse_json_object(messages_by_topic[topic][-1])):
            state_topic = entity.expand_topic(entity.state_topic or "")
            device = entity.device or DeviceInfo()
            name = " ".join(filter(None, (device.name, entity.name))) or state_topic
            if entity.origin and (entity.origin.name or "").lower() == OWN_ORIGIN:
                result.own_topics.add(state_topic)
            elif state_topic and (kind := _infer_kind(entity)):
                if keys := _build_meter_keys(entity, state_topic, kind):
                    devices[str(device.identifiers or topic)].append(DiscoveredSensor(name, keys))
                else:
                    result.unsupported_sensors.append(name)
    for sensors in devices.values():
        result.meters.extend(_merge_device_sensors(sensors))
    return result


def extract_tasmota_messages(messages_by_topic: MessagesByTopic) -> Iterator[SampledMessage]:
    """Yield the report that Tasmota retains in its discovery, as a message on its SENSOR topic.

    This avoids waiting for the next periodic report, which takes up to five minutes.
    """
    for topic in messages_by_topic:
        if re.fullmatch(r"tasmota/discovery/[^/]+/config", topic):
            config = _parse_json_object(messages_by_topic[topic][-1])
            for message in messages_by_topic.get(topic.removesuffix("config") + "sensors", [])[-1:]:
                match config, _parse_json_object(message):
                    case {"ft": str(full_topic), "t": str(name), "tp": [_, _, str(tele)]}, {
                        "sn": report
                    }:
                        base = full_topic.replace("%prefix%", tele).replace("%topic%", name)
                        if "%" not in base:
                            sensor = f"{base.rstrip('/')}/SENSOR"
                            yield SampledMessage(
                                sensor, to_json(report), message.wall_s, retained=True
                            )


def _parse_json_object(message: SampledMessage) -> dict[str, Any]:
    try:
        (document,) = parse_json(message.payload)
    except PayloadError:
        return {}
    return document if isinstance(document, dict) else {}


def _parse_entities(config: dict[str, Any]) -> Iterator[DiscoveryEntity]:
    components = config.get("cmps", config.get("components"))
    try:
        shared = DiscoveryEntity.model_validate(config)
    except ValidationError:
        return
    if not isinstance(components, dict):
        yield shared
        return
    for component in components.values():
        try:
            overrides = DiscoveryEntity.model_validate(component)
        except ValidationError:
            continue
        if component.get("p", component.get("platform")) == "sensor":
            fields = {name: getattr(overrides, name) for name in overrides.model_fields_set}
            yield shared.model_copy(update=fields)


def _infer_kind(entity: DiscoveryEntity) -> str | None:
    if entity.device_class not in (None, "energy", "power"):
        return None
    if entity.unit in KW_PER_UNIT:
        return "power"
    is_total = entity.state_class in ("total", "total_increasing")
    return "register" if is_total and entity.unit in KWH_PER_UNIT else None


def _build_meter_keys(entity: DiscoveryEntity, topic: str, kind: str) -> MeterSettings | None:
    extraction = parse_value_template(entity.template or "{{ value }}")
    if extraction is None:
        return None
    keys: MeterSettings = {"topic": topic, "kind": kind, "unit": entity.unit}
    if extraction.path:
        keys |= {"value": extraction.path, "partial": True}
    if extraction.scale != 1:
        keys["scale"] = extraction.scale
    if entity.availability_topic:
        keys["availability"] = entity.expand_topic(entity.availability_topic)
    return keys


def _merge_device_sensors(sensors: list[DiscoveredSensor]) -> list[DiscoveredSensor]:
    """Merge a device's tariff registers, export register and power sensor into one meter."""
    registers = [sensor for sensor in sensors if sensor.keys["kind"] == "register"]
    lifetime = [sensor for sensor in registers if not PERIOD_PATTERN.search(sensor.name)]
    registers = _merge_tariff_registers(lifetime or registers)
    powers = [sensor for sensor in sensors if sensor.keys["kind"] == "power"]
    exports = [sensor for sensor in registers if EXPORT_PATTERN.search(sensor.name)]
    imports = [sensor for sensor in registers if sensor not in exports]
    if len(imports) != 1:
        return registers or powers
    (meter,) = imports
    keys = dict(meter.keys)
    for name, candidates in (("export", exports), ("power", powers)):
        if len(candidates) == 1 and _has_same_shape(candidate_keys := candidates[0].keys, keys):
            keys[name] = {
                key: candidate_keys[key]
                for key in ("topic", "value", "unit")
                if key in candidate_keys
            }
            if candidate_keys.get("scale") != keys.get("scale"):
                keys[name]["scale"] = candidate_keys.get("scale", 1)
    return [DiscoveredSensor(meter.name, keys), *([] if "export" in keys else exports)]


def _merge_tariff_registers(registers: list[DiscoveredSensor]) -> list[DiscoveredSensor]:
    groups: dict[tuple[Any, ...], list[MeterSettings]] = defaultdict(list)
    for name, keys in registers:
        groups[TARIFF_PATTERN.sub("tariffs", name), keys["unit"], keys.get("scale")].append(keys)
    merged = []
    for (name, *_), group in groups.items():
        topics = list(dict.fromkeys(keys["topic"] for keys in group))
        paths = list(dict.fromkeys(keys.get("value") for keys in group))
        if "tariffs" in name and len(topics) == 1 and all(paths):
            merged.append(DiscoveredSensor(name, group[0] | {"value": " + ".join(map(str, paths))}))
        elif "tariffs" in name and len(paths) == 1:
            merged.append(DiscoveredSensor(name, group[0] | {"topic": topics}))
        else:
            merged += [DiscoveredSensor(name, keys) for keys in group]
    return merged


def _has_same_shape(first: MeterSettings, second: MeterSettings) -> bool:
    def get_shape(keys: MeterSettings) -> tuple[int, bool]:
        return len(keys["topic"]) if isinstance(keys["topic"], list) else 1, "value" in keys

    return get_shape(first) == get_shape(second)
