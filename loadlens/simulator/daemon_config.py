"""Generation of the daemon config that subscribes to replayed meters."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from zoneinfo import ZoneInfo

import tomlkit
from tomlkit.items import AoT, InlineTable, Table

from loadlens.config.endpoints import MqttConfig
from loadlens.config.settings import Config, load_config
from loadlens.config.topics import ID_PLACEHOLDER
from loadlens.decoding.decoder import SAMPLE_AND_HOLD_KINDS
from loadlens.errors import InputError
from loadlens.simulator.meters import POWER_KEY, SimulatedMeter

# Replayed readings are never late, so the last bucket can close sooner than by default.
GRACE_MINUTES = 0.1


def write_daemon_config(
    path: Path,
    meters: Sequence[SimulatedMeter],
    zone: ZoneInfo,
    mqtt: MqttConfig,
    **top_level_keys: object,
) -> Config:
    """Write a config for `meters` to the new file `path`, and return it as the daemon loads it.

    One `{id}` entry covers all homes, and each building has an entry with its own variables.
    Raises `InputError` if `path` exists or the config is invalid, for example in a site id.
    """
    if path.exists():
        raise InputError(f"{path} exists; remove it or choose another name")
    document = {
        "timezone": zone.key,
        "state_dir": "state",
        "grace_minutes": GRACE_MINUTES,
        **top_level_keys,
        "mqtt": mqtt.model_dump(mode="json", exclude_unset=True, exclude_none=True),
    }
    if home := next((meter for meter in meters if meter.site_kind == "home"), None):
        mains = _build_meter_table(home, home.format_topic(ID_PLACEHOLDER))
        document["home"] = [{"id": ID_PLACEHOLDER, "mains": mains}]
    building_meters = (meter for meter in meters if meter.site_kind == "building")
    if buildings := [
        _build_building_table(site, site_meters)
        for site, site_meters in groupby(building_meters, lambda meter: meter.site)
    ]:
        document["building"] = AoT(buildings)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")
    return load_config(path)


def _build_building_table(site: str, meters: Iterable[SimulatedMeter]) -> Table:
    table = tomlkit.table()
    table["id"] = site
    for meter in meters:
        key = tomlkit.key(["variables", meter.channel])
        table.append(key, _build_meter_table(meter, meter.format_topic()))
    return table


def _build_meter_table(meter: SimulatedMeter, topic: str) -> InlineTable:
    spec = meter.spec
    keys = {
        "topic": topic,
        "kind": spec.kind,
        "period": f"{spec.period_s}s" if spec.kind == "interval" else None,
        "max_gap": f"{spec.period_s}s" if spec.kind in SAMPLE_AND_HOLD_KINDS else None,
        "unit": spec.unit,
        "value": spec.value_key,
        "time": "time",
        "power": None if meter.power_w is None else {"value": POWER_KEY, "unit": "W"},
    }
    table = tomlkit.inline_table()
    table.update({key: value for key, value in keys.items() if value})
    return table
