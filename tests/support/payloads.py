"""Synthetic messages in each device's format, and helpers that decode them."""

import json
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from paho.mqtt import publish

from loadlens.config.topics import compile_topic_pattern
from loadlens.decoding.meter_config import MeterConfig
from loadlens.decoding.plan import build_site_plan

ZONE = ZoneInfo("Europe/Amsterdam")
NOON_S = datetime(2025, 2, 3, 12, tzinfo=ZONE).timestamp()


class Reading(NamedTuple):
    channel: str
    kind: str
    value: object
    time_s: float | None
    serial: str | None


def encode_payload(payload):
    if isinstance(payload, bytes):
        return payload
    return (payload if isinstance(payload, str) else json.dumps(payload)).encode()


def build_meter_plan(settings, channel="mains", zone=ZONE):
    is_home = channel != "variable"
    return build_site_plan({channel: MeterConfig.model_validate(settings)}, zone, is_home)


def decode_readings(
    settings, payload, topic=None, channel="mains", reference_time_s=NOON_S, zone=ZONE
):
    """Decode `payload` for a meter with `settings`. `topic` defaults to its first topic."""
    plan = build_meter_plan(settings, channel, zone)
    decoders = [
        decoder
        for decoder in plan.decoders
        if compile_topic_pattern(decoder.topic).fullmatch(topic or "")
    ]
    return [
        Reading(plan.streams[index].channel, plan.streams[index].kind, value, time_s, serial)
        for decoder in (decoders if topic else plan.decoders[:1])
        for index, time_s, value, serial in decoder.decode_payload(
            encode_payload(payload), reference_time_s
        )
    ]


def build_telegram(*lines):
    body = "\r\n".join(["/TST5 kitchen-table", "", "1-3:0.2.8(50)", *lines, "!"])
    crc = 0
    for byte in body.encode():
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return f"{body}{crc:04X}\r\n"


class Device(NamedTuple):
    settings: dict
    messages: dict
    values: dict  # "channel kind": kWh or kW, summed over the phases
    time_s: float | None = None  # of the first value


def _build_device(preset, topic, payload, values, time_s=None, **settings):
    return Device({"preset": preset, "topic": topic, **settings}, {topic: payload}, values, time_s)


def _build_expected_values(register=None, export=None, power=None):
    values = {"mains register": register, "export register": export, "mains power": power}
    return {name: value for name, value in values.items() if value is not None}


def _build_shelly_notification(component, **values):
    return {"method": "NotifyStatus", "params": {"ts": NOON_S, component: values}}


_LOCAL, _UTC = "2025-02-03T12:00:00", "2025-02-03T11:00:00Z"
_PHASES = {"a_act_power": 100, "b_act_power": -700.0, "c_act_power": 250, "total_act_power": -350}
_GLOW = {
    "timestamp": _UTC,
    "energy": {"import": {"cumulative": 77.5, "day": 2}, "export": {"cumulative": 1.5}},
    "power": {"value": 0.25, "units": "kW"},
}
_DSMR = {
    "timestamp": _UTC,
    "electricity_delivered_1": "100.250",
    "electricity_delivered_2": "50.500",
    "electricity_returned_1": "3.000",
    "electricity_returned_2": "4.000",
    "electricity_currently_delivered": "0.000",
    "electricity_currently_returned": "1.200",
}
_TELEGRAM = build_telegram(
    "0-0:1.0.0(250203120000W)",
    "0-0:96.1.1(4142)",
    "1-0:1.8.1(000010.500*kWh)",
    "1-0:1.8.2(000020.250*kWh)",
    "1-0:2.8.1(000001.000*kWh)",
    "1-0:2.8.2(000002.000*kWh)",
    "1-0:1.7.0(00.300*kW)",
    "1-0:2.7.0(00.000*kW)",
    "0-1:24.2.1(250203115500W)(00912.000*m3)",
)

TWO_CLAMP_STATE = {
    "energy_a": 40.0,
    "energy_produced_a": 20.0,
    "energy_flow_a": "producing",
    "power_a": 800,
    "energy_b": 0.4,
    "energy_produced_b": 70.0,
    "energy_flow_b": "producing",
    "power_b": 1500,
    "power_ab": -2300,
}

# Devices that require only `preset` and `topic`.
AUTO_DETECTED_DEVICES = {
    "tasmota": _build_device(
        "tasmota",
        "tele/cellar/SENSOR",
        {"Time": _LOCAL, "ENERGY": {"Total": [5, 6.5], "ExportActive": [1, 0], "Power": [40, 60]}},
        _build_expected_values(11.5, 1, 0.1),
        NOON_S,
    ),
    "tasmota sml": _build_device(
        "tasmota",
        "reader/tele/SENSOR",
        {"Time": _LOCAL, "MT681": {"Total_in": 900.5, "Total_out": 20, "Power_curr": -50}},
        _build_expected_values(900.5, 20, -0.05),
        NOON_S,
    ),
    "shelly em": Device(
        {"preset": "shelly", "topic": "shellies/shellyem-01/emeter/1"},
        {
            "shellies/shellyem-01/emeter/1/total": "2500.0",
            "shellies/shellyem-01/emeter/1/total_returned": "500",
            "shellies/shellyem-01/emeter/1/power": "-20",
        },
        _build_expected_values(2.5, 0.5, -0.02),
    ),
    "shelly 3em": Device(
        {"preset": "shelly", "topic": "shellies/shellyem3-02"},
        {f"shellies/shellyem3-02/emeter/{n}/total": f"{n + 1}000" for n in range(3)},
        _build_expected_values(6),
    ),
    "shelly plug": _build_device(
        "shelly", "shellies/plug-03/relay/0/energy", "120000", _build_expected_values(2)
    ),
    "shelly pro 3em": Device(
        {"preset": "shelly", "topic": "pro3em/status/em:0"},
        {
            "pro3em/status/emdata:0": {"id": 0, "total_act": 8000.0, "total_act_ret": 250.0},
            "pro3em/status/em:0": _PHASES,
        },
        _build_expected_values(8, 0.25, -0.35),
    ),
    "shelly pro em": _build_device(
        "shelly",
        "proem/status/em1data:1",
        {"total_act_energy": 1500, "total_act_ret_energy": 0},
        _build_expected_values(1.5, 0),
    ),
    "shelly relay": _build_device(
        "shelly",
        "plus1pm/status/switch:0",
        {
            "apower": 9,
            "aenergy": {"total": 700, "minute_ts": NOON_S},
            "ret_aenergy": {"total": 200},
        },
        _build_expected_values(0.5, 0.2, 0.009),
        NOON_S,
    ),
    "shelly events": _build_device(
        "shelly",
        "pro3em/events/rpc",
        _build_shelly_notification("emdata:0", total_act=8000, total_act_ret=250),
        _build_expected_values(8, 0.25),
        NOON_S,
    ),
    "zigbee2mqtt": _build_device(
        "zigbee2mqtt",
        "zigbee2mqtt/back room/plug",
        {"energy": 3.25, "power": 15, "last_seen": NOON_S * 1000},
        _build_expected_values(3.25, power=0.015),
        NOON_S,
    ),
    "dsmr-reader": _build_device(
        "dsmr-reader", "dsmr/json", _DSMR, _build_expected_values(150.75, 7, -1.2), NOON_S
    ),
    "dsmr-reader split": _build_device(
        "dsmr-reader",
        "dsmr/reading/electricity_currently_delivered",
        "0.400",
        _build_expected_values(power=0.4),
    ),
    "p1": _build_device(
        "p1", "p1/telegram", _TELEGRAM, _build_expected_values(30.75, 3, 0.3), NOON_S
    ),
    "amsreader": Device(
        {"preset": "amsreader", "topic": "han/cabin"},
        {
            "han/cabin/list3": {
                "t": NOON_S + 10,
                "data": {"P": 0, "PO": 800, "tPI": 410.5, "tPO": 9.0, "rtc": NOON_S},
            }
        },
        _build_expected_values(410.5, 9, -0.8),
        NOON_S,
    ),
    "amsreader raw": _build_device(
        "amsreader", "han/meter/import/active/accumulated", "8.5", _build_expected_values(8.5)
    ),
    "emonhub": _build_device(
        "emonhub",
        "emon/tx4",
        {"P1": 90, "E1": 4500, "time": NOON_S},
        _build_expected_values(4.5, power=0.09),
        NOON_S,
    ),
    "emonhub value": _build_device(
        "emonhub", "emon/pi/power2", "310", _build_expected_values(power=0.31)
    ),
    "emonhub csv": _build_device(
        "emonhub", "emonhub/rx/10/values", "310,5,241.2", _build_expected_values(power=0.31)
    ),
    "glow": _build_device(
        "glow",
        "glow/0011/SENSOR/electricitymeter",
        {"electricitymeter": _GLOW},
        _build_expected_values(77.5, 1.5, 0.25),
        NOON_S,
    ),
    "victron": Device(
        {"preset": "victron", "topic": "N/c0ffee/grid/31"},
        {
            "N/c0ffee/grid/31/Ac/Energy/Forward": {"value": 61.5},
            "N/c0ffee/grid/31/Ac/Energy/Reverse": {"value": 2},
            "N/c0ffee/grid/31/Ac/Power": {"value": 450},
        },
        _build_expected_values(61.5, 2, 0.45),
    ),
    "linky": _build_device(
        "linky",
        "teleinfo/0099",
        {"HCHC": {"value": 1000}, "HCHP": {"value": 2500}, "PAPP": {"value": 900}},
        _build_expected_values(3.5),
    ),
    "senml": _build_device(
        "senml",
        "sensors/senml",
        [
            {"bn": "m:", "bt": NOON_S - 60, "n": "volt", "u": "V", "v": 229},
            {"u": "W", "t": 60, "s": 7.2e6, "v": 80},
        ],
        _build_expected_values(2, power=0.08),
        NOON_S,
    ),
}

DEVICES = AUTO_DETECTED_DEVICES | {
    "esphome energy": _build_device(
        "esphome", "shed/sensor/energy/state", "1250", _build_expected_values(1.25), unit="Wh"
    ),
    "esphome power": _build_device(
        "esphome", "shed/sensor/power/state", "75.0", _build_expected_values(power=0.075), unit="W"
    ),
    "rtlamr2mqtt": _build_device(
        "rtlamr2mqtt",
        "rtlamr/555/state",
        {"reading": "000123.45", "lastseen": "2025-02-03T06:00:00-05:00"},
        _build_expected_values(123.45),
        NOON_S,
        unit="kWh",
    ),
    "rtl_433": _build_device(
        "rtl_433",
        "rtl_433/attic/events",
        {"time": "2025-02-03 12:00:00", "id": 555, "consumption_data": 12345},
        _build_expected_values(123.45),
        NOON_S,
        where={"id": 555},
        unit="Wh",
        scale=10,
    ),
    "things-stack": _build_device(
        "things-stack",
        "v3/farm@ttn/devices/barn/up",
        {
            "received_at": "2025-02-03T11:00:00.000000001Z",
            "uplink_message": {"decoded_payload": {"total_wh": 640}},
        },
        _build_expected_values(0.64),
        NOON_S,
        value="total_wh",
        kind="register",
        unit="Wh",
    ),
    "chirpstack": _build_device(
        "chirpstack",
        "application/7/device/0a/event/up",
        {"time": _UTC, "object": {"load_kw": 2.5}},
        _build_expected_values(power=2.5),
        NOON_S,
        value="object.load_kw",
        kind="power",
        unit="kW",
    ),
    "telegraf": _build_device(
        "telegraf",
        "telegraf/gw/modbus",
        f'modbus,name=East\\ wing note="a b,c=1",total_wh=9100i {NOON_S:.0f}000000000\n',
        _build_expected_values(9.1),
        NOON_S,
        value="total_wh",
        kind="register",
        unit="Wh",
    ),
}


EDGE_CASE_VALUES = [
    *(None, True, False, 0, -1, 0.5, 1e19, 1e308, 10**400, float("nan"), float("-inf")),
    *("", "nan", "unavailable", "x" * 500, "\0\n\x1b[2J", "²", "1e999", "-", "$x", "%"),
    *("0001-01-01T00:00:00", "9999-12-31T23:59:59-23:00", [], [[]], [1, "a"], {}, {"": {}}),
]


def mutate_payload(payload, rng):
    """Return `payload` with one value replaced by an edge case, or with a few bytes changed."""

    def replace_value(node):
        if not (isinstance(node, dict | list) and node) or rng.random() < 0.1:
            return rng.choice(EDGE_CASE_VALUES)
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        mutated_node = node.copy()
        mutated_node[key] = replace_value(node[key])
        return mutated_node

    if rng.random() < 0.6:
        return encode_payload(replace_value(payload))
    data = bytearray(encode_payload(payload))
    for _ in range(rng.randint(0, 3)):
        start = rng.randint(0, len(data))
        noise = rng.choice([rng.randbytes(2), bytes(rng.sample(b'019-.e,"\\ =!\n', 2))])
        data[start : start + rng.randint(0, 4)] = noise[: rng.randint(0, 2)]
    return bytes(data)


def publish_retained(broker, messages, **options):
    """Publish `messages`, a dict of payloads by topic, with the retain flag."""
    packets = [(topic, encode_payload(payload), 1, True) for topic, payload in messages.items()]
    publish.multiple(packets, "127.0.0.1", broker.port, **options)
