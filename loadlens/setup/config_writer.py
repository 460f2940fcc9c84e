"""Renders the commented config file that `loadlens init` and the set-up page write."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from loadlens.config.endpoints import MqttConfig
from loadlens.config.topics import ID_PLACEHOLDER
from loadlens.models.channels import ENERGY_FLOWS
from loadlens.models.homes import CATEGORIES
from loadlens.setup.channel_assignment import is_fleet, propose_channel
from loadlens.setup.meter_detection import DetectedMeter
from loadlens.setup.toml_editing import build_inline_item

MAX_UNUSED_METERS = 40

_CONFIG_TEMPLATE = """\
# Test this config with `loadlens check`, and start the daemon with `loadlens run`.

timezone = {timezone}  # defines the boundaries of days and weeks
# state_dir = "state"  # the local store, relative to this file

{mqtt}
{influxdb}
[web]
port = 8321  # the web page, on 127.0.0.1
"""
_INFLUX_EXAMPLE = """\
# Results are always stored in state_dir. To send them to InfluxDB as well:
# [influxdb]
# url = "http://127.0.0.1:8086"
# database = "energy"  # 1.x. For 2.x and 3: org, bucket and token_file
"""
_UNUSED_METERS_HEADER = f"""\
# Other detected meters. To use one, uncomment it and name it solar, battery, or
# submeters.<name>, where the name is your own or one of:
# {", ".join(name for name in CATEGORIES if name != "other")}
"""


def render_base_config(
    timezone: str, mqtt: Mapping[str, Any] | None = None, influxdb: Mapping[str, Any] | None = None
) -> str:
    """Return the TOML text of a config without sites, with the arguments of `render_config`."""
    return _CONFIG_TEMPLATE.format(
        timezone=tomlkit.string(timezone).as_string(),
        mqtt=tomlkit.dumps({"mqtt": mqtt or {"url": MqttConfig().url}}),
        influxdb=tomlkit.dumps({"influxdb": influxdb}) if influxdb else _INFLUX_EXAMPLE,
    )


def render_config(
    timezone: str,
    mqtt: Mapping[str, Any],
    influxdb: Mapping[str, Any],
    meters: Mapping[str, DetectedMeter],
    unused: list[DetectedMeter],
) -> str:
    """Return the TOML text of a config with one home entry.

    `mqtt` and `influxdb` are the keys of those tables; an empty `influxdb` gives a commented
    example. `meters` maps channels to meters and must contain `mains`. The `unused` meters are
    appended as comments.
    """
    home_id = ID_PLACEHOLDER if is_fleet(meters["mains"]) else "home"
    sections = [
        render_base_config(timezone, mqtt, influxdb),
        f"[[home]]\nid = {tomlkit.string(home_id).as_string()}\n",
    ]
    for channel, meter in meters.items():
        sections.append(_format_comments(meter) + _format_meter_entry(channel, meter.keys))
    if unused:
        sections.append(_UNUSED_METERS_HEADER)
    for number, meter in enumerate(unused[:MAX_UNUSED_METERS], start=1):
        proposed = propose_channel(meter)
        channel = proposed if proposed and proposed not in meters else f"meter_{number}"
        keys = meter.keys | dict.fromkeys(meter.missing_keys, "?")
        sections.append(f"{_format_comments(meter)}# {_format_meter_entry(channel, keys)}")
    return "\n".join(sections)


def _format_comments(meter: DetectedMeter) -> str:
    lines = [f"{meter.title}, {meter.name}"]
    if meter.snapshot.last_decoded and not meter.missing_keys:
        lines[0] += f": {meter.format_reading()}"
    if meter.warning:
        lines.append(meter.warning)
    lines += [f"Set `{key}`: {description}" for key, description in meter.missing_keys.items()]
    return "".join(f"# {line}\n" for line in lines)


def _format_meter_entry(channel: str, keys: Mapping[str, Any]) -> str:
    """Return the entry of a meter as one line, so that a single `#` comments it out."""
    key = tomlkit.key(channel if channel in ENERGY_FLOWS else ["submeters", channel])
    return tomlkit.document().add(key, build_inline_item(dict(keys))).as_string()
