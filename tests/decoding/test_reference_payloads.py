"""Decoding of the reference payload collection, which is stored next to the data sets."""

import json
from datetime import datetime

import pytest

from loadlens.decoding.formats import PayloadError
from tests.support.data import get_data_directory
from tests.support.payloads import ZONE, decode_readings

COLLECTION_PATH = get_data_directory().parent / "meters" / "payloads.jsonl"
LINES = COLLECTION_PATH.read_text().splitlines() if COLLECTION_PATH.exists() else []
CASES = [pytest.param(case, id=case["id"]) for case in map(json.loads, LINES)]
SKIPPED_CASE = pytest.param(
    None, marks=pytest.mark.skip(f"no {COLLECTION_PATH}; set LOADLENS_DATA")
)

SCALE_BY_UNIT = {
    "kWh": 1,
    "kW": 1,
    "Wh": 1e-3,
    "W": 1e-3,
    "count": 0.01,
    "Wmin": 1 / 6e4,
    "J": 1 / 3.6e6,
}
FACTORY_DATES_END_S = datetime(2001, 1, 1, tzinfo=ZONE).timestamp()

# Preset names by case id prefix.
PRESETS = {
    "sml": "tasmota",
    "shelly1": "shelly",
    "shelly2": "shelly",
    "z2m": "zigbee2mqtt",
    "dsmr": "dsmr-reader",
    "ams": "amsreader",
    "emon": "emonhub",
    "rtlamr": "rtlamr2mqtt",
    "rtl433": "rtl_433",
    "tts": "things-stack",
    "lp": "telegraf",
    "ha": "zigbee2mqtt",
}
INTERVAL = {"kind": "interval", "period": "5m"}
# Settings that the payload does not contain, and the main topics of auxiliary topics.
SETTINGS_BY_CASE = {
    "tasmota-period": INTERVAL | {"value": "ENERGY.Period", "unit": "Wh"},
    "tasmota-lwt": {"topic": "tele/plug_a1/SENSOR"},
    "shelly1-returned": {"topic": "shellies/shellyem3-AABBCC000001"},
    "shelly1-online": {"topic": "shellies/shellyem3-AABBCC000001"},
    "z2m-availability": {"topic": "zigbee2mqtt/freezer"},
    "esphome-power": {"unit": "W"},
    "esphome-nan": {"unit": "W"},
    "rtlamr-formatted": {"unit": "kWh"},
    "rtl433-scm": {"where": {"id": 10000009}, "unit": "Wh", "scale": 10},
    "tts-uplink": {"kind": "register", "value": "energy_wh", "unit": "Wh"},
    "chirpstack-uplink": INTERVAL | {"value": "interval_wh", "unit": "Wh"},
    "lp-escaped-tag": {"kind": "register", "value": "energy_wh", "unit": "Wh"},
    "lp-interval": INTERVAL | {"value": "interval_kwh", "unit": "kWh"},
}


def decode_case(case):
    family = case["id"].split("-")[0]
    settings = {
        "preset": PRESETS.get(family, family),
        "topic": case["topic"],
    } | SETTINGS_BY_CASE.get(case["id"], {})
    try:
        readings = decode_readings(settings, case["payload"], case["topic"])
    except PayloadError as error:
        assert (case["id"], error.reason) == ("p1-bad-crc", "bad_checksum")
        return []
    return [reading for reading in readings if reading.value is not None]


@pytest.mark.parametrize("case", CASES or [SKIPPED_CASE])
def test_reference_payload_yields_expected_reading(case):
    expected, readings = case["expect"], decode_case(case)
    if expected["kind"] == "ignore":
        assert readings == []
        return
    channel = "export" if case["id"] == "shelly1-returned" else "mains"
    (reading,) = (r for r in readings if (r.channel, r.kind) == (channel, expected["kind"]))
    assert reading.value == pytest.approx(
        expected["value"] * SCALE_BY_UNIT[expected["unit"]], rel=1e-12
    )
    if expected["timestamp"] is None:
        # The decoder returns factory-default dates unchanged; metering replaces them.
        assert reading.time_s is None or reading.time_s < FACTORY_DATES_END_S
    else:
        expected_time = datetime.fromisoformat(expected["timestamp"])
        expected_s = expected_time.replace(tzinfo=expected_time.tzinfo or ZONE).timestamp()
        assert reading.time_s == pytest.approx(expected_s, abs=1e-5, rel=0)
    if case["id"] == "glow-power-sentinel":
        assert "power" not in [r.kind for r in readings]
