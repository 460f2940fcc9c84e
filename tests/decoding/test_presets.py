from collections import Counter

import pytest
from pydantic import ValidationError

from loadlens.decoding.formats import PayloadError
from loadlens.decoding.presets import iter_variants
from tests.support import payloads
from tests.support.devices import MIDNIGHT_S, meter_messages
from tests.support.payloads import DEVICES, NOON_S, build_meter_plan

TASMOTA = {"preset": "tasmota", "topic": "tele/m/SENSOR"}
REPORT = {"Time": "2025-02-03T12:00:00", "ENERGY": {"Total": 8.0, "Period": 30, "Power": 500}}


def decode_message(*arguments, **options):
    """Decode readings, omitting the export power, which is the negated mains power."""
    return [
        reading
        for reading in payloads.decode_readings(*arguments, **options)
        if reading[:2] != ("export", "power")
    ]


def decode_values(*arguments, **options):
    return [
        (reading.channel, reading.kind, pytest.approx(reading.value))
        for reading in decode_message(*arguments, **options)
    ]


@pytest.mark.parametrize("device", DEVICES.values(), ids=DEVICES)
def test_device_payloads_yield_expected_readings(device):
    readings = [
        reading
        for topic, body in device.messages.items()
        for reading in decode_message(device.settings, body, topic)
    ]
    totals = Counter()
    for reading in readings:
        totals[f"{reading.channel} {reading.kind}"] += reading.value
    assert totals == pytest.approx(device.values)
    assert readings[0].time_s == device.time_s


def test_every_preset_has_a_test_device():
    tested_presets = {device.settings["preset"].replace("_", "-") for device in DEVICES.values()}
    assert tested_presets == {variant.preset for variant in iter_variants()}


@pytest.mark.parametrize(
    ("device", "topic", "offline", "online"),
    [
        ("tasmota", "tele/cellar/LWT", "Offline", "Online"),
        ("tasmota sml", "reader/tele/LWT", "Offline", "Online"),
        ("shelly em", "shellies/shellyem-01/online", "false", "true"),
        ("shelly events", "pro3em/online", "false", "true"),
        ("zigbee2mqtt", "zigbee2mqtt/back room/plug/availability", {"state": "offline"}, "online"),
        ("zigbee2mqtt", "zigbee2mqtt/bridge/state", "offline", {"state": "online"}),
        ("esphome power", "shed/status", "offline", "online"),
        ("amsreader", "han/cabin/status", "offline", "online"),
    ],
)
def test_offline_message_invalidates_only_the_held_power(device, topic, offline, online):
    settings = DEVICES[device].settings
    assert decode_message(settings, offline, topic) == [("mains", "power", None, None, None)]
    assert decode_message(settings, online, topic) == []


def test_id_placeholder_is_preserved_in_derived_topics():
    plan = build_meter_plan({"preset": "zigbee2mqtt", "topic": "zigbee2mqtt/{id}"})
    assert [decoder.topic for decoder in plan.decoders] == [
        "zigbee2mqtt/{id}",
        "zigbee2mqtt/{id}/availability",
    ]


def test_any_key_can_be_overridden():
    settings = TASMOTA | {"unit": "Wh", "timezone": "+03:00", "power": False, "export": False}
    assert decode_message(settings, REPORT) == [("mains", "register", 0.008, NOON_S - 7200, None)]
    assert decode_message(TASMOTA | {"time": False}, REPORT)[0].time_s is None
    assert decode_values(TASMOTA | {"power": {"unit": "kW"}}, REPORT)[1] == ("mains", "power", 500)


def test_overriding_kind_selects_another_reading():
    assert decode_values(TASMOTA | {"kind": "power"}, REPORT) == [("mains", "power", 0.5)]
    interval = {"kind": "interval", "value": "ENERGY.Period", "unit": "Wh", "period": "5m"}
    assert decode_values(TASMOTA | interval, REPORT) == [("mains", "interval", 0.03)]


def test_overriding_value_disables_the_preset_power():
    settings = {"preset": "zigbee2mqtt", "topic": "zigbee2mqtt/clamp", "value": "energy_b"}
    assert decode_values(settings, {"energy": 1, "energy_b": 2, "power": 50}) == [
        ("mains", "register", 2)
    ]


def test_input_selects_register_and_power():
    settings = {"preset": "emonhub", "topic": "emon/tx4", "input": 2}
    assert decode_values(settings, {"E1": 1000, "P1": 1, "E2": 3000, "P2": 20}) == [
        ("mains", "register", 3),
        ("mains", "power", 0.02),
    ]


def test_topic_list_creates_streams_per_phase():
    plan = build_meter_plan({"preset": "shelly", "topic": [f"em/status/em1:{n}" for n in range(2)]})
    assert {stream.key for stream in plan.streams} == {
        f"{name}/em/status/em1data:{n}"
        for name in ("mains/register", "mains/power", "export/register", "export/power")
        for n in range(2)
    }


def test_initial_zeros_of_a_smart_meter_script_are_skipped():
    initial = {"SML": {"Total_in": 0.0, "Total_out": 0.0, "Power_curr": 0, "Meter_number": ""}}
    assert decode_message(TASMOTA, initial) == []
    updated = {"SML": initial["SML"] | {"Total_in": 5, "Meter_number": "0a01"}}
    assert decode_message(TASMOTA, updated)[0] == ("mains", "register", 5, None, "0a01")


def test_a_plug_that_was_reset_reads_zero():
    assert decode_values(TASMOTA, {"ENERGY": {"Total": 0}}) == [("mains", "register", 0)]


def test_glow_power_sentinel_is_ignored():
    body = {"energy": {"import": {"cumulative": 7}}, "power": {"value": -8388.608}}
    assert decode_values(DEVICES["glow"].settings, {"electricitymeter": body}) == [
        ("mains", "register", 7)
    ]


def test_a_missing_key_in_a_shelly_event_is_not_zero():
    event = {"params": {"ts": NOON_S, "switch:0": {"output": True}}}
    assert decode_message(DEVICES["shelly events"].settings, event) == []


def test_where_filters_out_other_meters():
    assert decode_message(DEVICES["rtl_433"].settings, {"id": 556, "consumption_data": 1}) == []


def test_victron_has_a_keepalive_topic():
    assert build_meter_plan(DEVICES["victron"].settings).keepalive_topics == ("R/c0ffee/keepalive",)


def test_missing_value_error_contains_path_and_payload():
    with pytest.raises(PayloadError, match=r"ENERGY\.Total.*DS18B20"):
        decode_message(TASMOTA, {"DS18B20": {"Temperature": 4}})


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"preset": "tasmotta", "topic": "t"}, "choose from .*tasmota"),
        ({"preset": "victron", "topic": "grid"}, "expects N/<portal>/grid"),
        ({"preset": "esphome", "topic": "n/sensor/e/state"}, "needs `unit`"),
        ({"preset": "rtl_433", "topic": "r/events", "unit": "Wh"}, "neighbours"),
        (TASMOTA | {"input": 1}, "takes no `input`"),
        (TASMOTA | {"scael": 2}, "scael"),
    ],
)
def test_invalid_preset_settings_report_the_cause(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        build_meter_plan(settings)


@pytest.mark.parametrize("component", ["light:0", "cover:0"])
def test_shelly_events_of_dimmers_and_covers_are_read(component):
    event = {"params": {"ts": NOON_S, component: {"aenergy": {"total": 300}, "apower": 40}}}
    assert decode_values(DEVICES["shelly events"].settings, event) == [
        ("mains", "register", 0.3),
        ("mains", "power", 0.04),
    ]


def test_other_telegraf_metrics_on_the_topic_are_ignored():
    assert decode_message(DEVICES["telegraf"].settings, "modbus,type=coil relay=1i") == []


@pytest.mark.parametrize(
    ("device", "template"),
    [
        ("telegraf", "modbus,slave_id={number} total_wh={wh}i"),
        ("senml", '[{{"n": "meter{number}", "u": "Wh", "v": {wh}}}]'),
    ],
)
def test_difference_between_two_meters_on_one_topic_is_not_usage(device, template):
    settings = DEVICES[device].settings
    messages = [
        (
            MIDNIGHT_S + 900 * step,
            settings["topic"],
            template.format(number=step // 8 % 2, wh=5000 + 2000 * (step // 8 % 2) + 10 * step),
        )
        for step in range(48)
    ]
    harness = meter_messages(settings, messages)
    assert harness.get_total() <= 0.47
    assert set(harness.reasons) == {"meter_swap"}
