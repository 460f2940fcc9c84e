import random

import pytest

from loadlens.decoding.meter_config import MeterConfig
from loadlens.setup.channel_assignment import merge_fleet, propose_channel, rank_mains_candidates
from loadlens.setup.meter_detection import detect_meters
from loadlens.setup.topic_sampler import MessageBuffer, SampledMessage
from tests.support.payloads import (
    AUTO_DETECTED_DEVICES,
    DEVICES,
    NOON_S,
    TWO_CLAMP_STATE,
    ZONE,
    encode_payload,
    mutate_payload,
)

ENERGY = {"dev_cla": "energy", "unit_of_meas": "kWh", "stat_cla": "total_increasing"}
POWER = {"device_class": "power", "unit_of_measurement": "W"}
TASMOTA_DISCOVERY = {
    "tasmota/discovery/A1/config": {
        "t": "hall",
        "ft": "%topic%/%prefix%/",
        "tp": ["c", "s", "tele"],
    },
    "tasmota/discovery/A1/sensors": {"sn": {"ENERGY": {"Total": 4.5}}, "ver": 1},
}


def detect_from_messages(messages):
    buffer = MessageBuffer()
    for topic, payload in messages.items() if isinstance(messages, dict) else messages:
        buffer.add_message(SampledMessage(topic, encode_payload(payload), NOON_S))
    return detect_meters(buffer.get_messages_by_topic(), ZONE)[0]


def make_discovery_message(name, topic, keys):
    config = keys | {"name": name, "stat_t": topic, "dev": {"ids": "d1", "name": "Box"}}
    return {f"homeassistant/sensor/box/{name.replace(' ', '_')}/config": config}


def resolve_keys(keys):
    return MeterConfig(**keys).model_dump(exclude={"preset"})


@pytest.mark.parametrize("device", AUTO_DETECTED_DEVICES.values(), ids=AUTO_DETECTED_DEVICES)
def test_a_device_is_detected_once_from_its_messages(device):
    (meter,) = detect_from_messages(device.messages)
    assert resolve_keys(meter.keys) == resolve_keys(device.settings)
    assert meter.missing_keys == {}


@pytest.mark.parametrize("name", ["things-stack", "chirpstack", "telegraf"])
def test_a_reading_in_an_envelope_is_detected_by_field_name(name):
    (meter,) = detect_from_messages(DEVICES[name].messages)
    ((label, value),) = DEVICES[name].values.items()
    assert meter.keys["preset"] == name
    assert meter.snapshot.sum_values(*label.split()) == pytest.approx(value)


@pytest.mark.parametrize(
    ("name", "missing_keys"),
    [("esphome power", ["unit"]), ("rtlamr2mqtt", ["unit"]), ("rtl_433", ["where", "unit"])],
)
def test_a_missing_unit_is_never_inferred(name, missing_keys):
    (meter,) = detect_from_messages(DEVICES[name].messages)
    assert list(meter.missing_keys) == missing_keys


def test_first_clamp_of_a_two_clamp_meter_is_proposed_as_mains():
    messages = {"zigbee2mqtt/clamps": TWO_CLAMP_STATE, "zigbee2mqtt/desk": {"energy": 900}}
    assert [meter.keys for meter in rank_mains_candidates(detect_from_messages(messages))] == [
        {"preset": "zigbee2mqtt", "topic": "zigbee2mqtt/clamps"},
        {"preset": "zigbee2mqtt", "topic": "zigbee2mqtt/desk"},
        {"preset": "zigbee2mqtt", "topic": "zigbee2mqtt/clamps", "input": 2},
    ]


def test_a_slowly_decreasing_field_is_a_net_register():
    (meter,) = detect_from_messages([("m", {"net_kwh": 812.5 - 0.01 * step}) for step in range(9)])
    assert meter.keys["kind"] == "register"


def test_import_and_export_fields_are_one_meter():
    (meter,) = detect_from_messages({"m": {"export_kwh": 900, "import_kwh": 400}})
    assert (meter.keys["value"], meter.keys["export"]) == ("import_kwh", "export_kwh")


def test_other_traffic_is_not_detected_as_a_meter():
    messages = {
        "tele/shed/SENSOR": {"DS18B20": {"Temperature": 3}},
        "zigbee2mqtt/lamp": {"state": "ON", "brightness": 9},
        "radio/status": {"wifi": {"Power": 17}},
        "camera/frame": b"\xff\xd8\xff",
        "weather/outside": "7.5",
    }
    assert detect_from_messages(messages) == []


def test_the_output_of_loadlens_is_ignored():
    discovery_config = {
        "o": {"name": "loadlens"},
        "stat_t": "elsewhere/home/state",
        "cmps": {"tv": {"p": "sensor", "val_tpl": "{{ value_json.tv_kwh }}"} | ENERGY},
    }
    messages = {
        "homeassistant/device/home/config": discovery_config,
        "elsewhere/home/state": {"tv_kwh": 3},
        "loadlens/home/state": {"tv_kwh": 3},
    }
    assert detect_from_messages(messages) == []
    discovery_config["o"]["name"] = "another"
    assert [meter.format_reading() for meter in detect_from_messages(messages)] == ["3.000 kWh"]


def test_discovery_supplies_units_and_merges_the_sensors_of_a_device():
    (meter,) = detect_from_messages(
        make_discovery_message(
            "Energy", "~/sensor/energy/state", ENERGY | {"~": "box", "avty_t": "~/status"}
        )
        | make_discovery_message("Energy today", "box/sensor/today/state", ENERGY)
        | make_discovery_message(
            "Energy returned", "box/sensor/returned/state", ENERGY | {"unit_of_meas": "Wh"}
        )
        | make_discovery_message("Power", "box/sensor/power/state", POWER)
        | {f"box/sensor/{name}/state": "500" for name in ("energy", "returned", "power")}
    )
    assert meter.format_reading() == "500.000 kWh, 500 W, export 0.500 kWh"
    assert meter.keys["availability"] == "box/status"


@pytest.mark.parametrize("topics", [("p1/low", "p1/high"), ("p1/all", "p1/all")])
def test_discovered_tariff_registers_are_summed(topics):
    messages = {}
    for number, topic in enumerate(topics, start=1):
        path = f"t{number}" if topic == "p1/all" else "t"
        keys = ENERGY | {"val_tpl": f"{{{{ value_json.{path} }}}}"}
        messages |= make_discovery_message(f"Used tariff {number}", topic, keys)
        messages[topic] = {"t": number * 10, "t1": 10, "t2": 20}
    assert [meter.format_reading() for meter in detect_from_messages(messages)] == ["30.000 kWh"]


@pytest.mark.parametrize(
    ("template", "payload", "readings"),
    [
        ("{{ value|float/60 }}", "120", ["2.000 kWh"]),
        (
            "{{ (value_json['a'].b[0] | float(0) * 0.5) | round(2) }}",
            {"a": {"b": [4]}},
            ["2.000 kWh"],
        ),
        ("{{ value|float + 100 }}", "2", []),
        ("{{ 60 / value|float }}", "2", []),
        ("{{ value|abs }}", "2", []),
        ("{% if value %}1{% endif %}", "2", []),
        ("{{ value", "2", []),
    ],
)
def test_only_templates_with_a_path_and_a_scale_are_supported(template, payload, readings):
    messages = make_discovery_message("Energy", "box/e", ENERGY | {"val_tpl": template}) | {
        "box/e": payload
    }
    assert [meter.format_reading() for meter in detect_from_messages(messages)] == readings


def test_a_preset_takes_precedence_over_discovery():
    plug = DEVICES["zigbee2mqtt"]
    discovery_messages = make_discovery_message(
        "Energy", plug.settings["topic"], ENERGY | {"val_tpl": "{{value_json.energy}}"}
    )
    assert [meter.keys for meter in detect_from_messages(discovery_messages | plug.messages)] == [
        plug.settings
    ]


def test_tasmota_is_detected_before_its_first_report():
    (meter,) = detect_from_messages(TASMOTA_DISCOVERY)
    assert meter.keys == {"preset": "tasmota", "topic": "hall/tele/SENSOR"}
    assert meter.format_reading() == "4.500 kWh (retained)"


@pytest.mark.parametrize(
    ("series", "keys"),
    [([1, 2, 3], {"kind": "register"}), ([2, 1, 3], {"kind": "interval", "period": "15m"})],
)
def test_an_unknown_meter_is_inferred_with_a_warning(series, keys):
    (meter,) = detect_from_messages(
        ("m", {"kWh": value, "time": NOON_S + 900 * index}) for index, value in enumerate(series)
    )
    assert meter.keys == {"topic": "m", "value": "kWh", "unit": "kWh", "time": "time"} | keys
    assert meter.warning


def test_the_grid_meter_is_proposed_as_mains_before_larger_ones():
    plugs = {f"zigbee2mqtt/{name}": {"energy": 9000} for name in ("desk", "Heat pump", "roof_pv")}
    meters = rank_mains_candidates(detect_from_messages(plugs | DEVICES["p1"].messages))
    assert meters[0].keys["preset"] == "p1"
    assert [propose_channel(meter) for meter in meters] == [None, None, "hvac", "solar"]


def test_many_homes_become_one_fleet():
    (fleet,) = merge_fleet(
        detect_from_messages({f"homes/{index}/mains": {"kwh": index} for index in range(5)})
    )
    assert fleet.keys["topic"] == "homes/{id}/mains"


def test_malformed_messages_do_not_abort_detection():
    rng = random.Random(0)
    messages = {
        topic: body for device in DEVICES.values() for topic, body in device.messages.items()
    }
    messages |= TASMOTA_DISCOVERY | make_discovery_message(
        "E", "box/e", ENERGY | {"val_tpl": "{{ value * 2 }}"}
    )
    messages |= {
        "homeassistant/device/d/config": {"stat_t": "a", "cmps": {"x": {"p": "sensor"} | POWER}}
    }
    messages |= {"m": {"kwh": 1, "time": NOON_S}}
    lines = [
        meter.name + meter.format_reading()
        for _ in range(25)
        for meter in rank_mains_candidates(
            detect_from_messages(
                {topic: mutate_payload(body, rng) for topic, body in messages.items()}
            )
        )
    ]
    assert len(lines) > 25
    assert all(map(str.isprintable, lines))


@pytest.mark.parametrize("payload", [b"1200", b'{"power_w": 1200}'])
def test_a_meter_without_timestamps_gets_no_time_key(payload):
    messages = [SampledMessage("pv/power_w", payload, NOON_S)]

    (meter,), _ = detect_meters({"pv/power_w": messages}, ZONE)

    assert "time" not in meter.keys
