import pytest
from pydantic import ValidationError

from loadlens.decoding.meter_config import MeterConfig
from loadlens.decoding.plan import build_site_plan
from loadlens.errors import InputError
from tests.support.payloads import DEVICES, ZONE, build_meter_plan, decode_readings

TASMOTA = DEVICES["tasmota"].settings
POWER = {"topic": "t", "kind": "power", "unit": "W"}
REGISTER = {"topic": "t", "kind": "register", "unit": "Wh"}


def build_plan(is_home=True, **meters):
    return build_site_plan(
        {name: MeterConfig(**settings) for name, settings in meters.items()}, ZONE, is_home
    )


def test_only_home_mains_adds_an_export_channel():
    assert build_plan(mains=TASMOTA).units == {"mains": "kWh", "export": "kWh"}
    assert build_plan(dishwasher=TASMOTA).units == {"dishwasher": "kWh"}
    assert build_plan(is_home=False, mains=TASMOTA).units == {"mains": "kWh"}


def test_explicit_export_meter_overrides_the_preset():
    streams = build_plan(mains=TASMOTA, export=POWER).streams
    assert [(stream.key, stream.negative_channel) for stream in streams] == [
        ("mains/register/", None),
        ("mains/power/", None),
        ("export/power/", None),
    ]


def test_meters_on_one_topic_share_a_decoder_with_isolated_errors():
    air, fan = ({"topic": "t", "kind": "gauge", "value": name} for name in ("air", "fan"))
    (decoder,) = build_plan(is_home=False, air=air, fan=fan).decoders
    assert decoder.decode_payload(b'{"air": "warm", "fan": 3}', 0) == [(1, None, 3, None)]


def test_limits_are_converted_to_stream_units():
    settings = REGISTER | {"modulus": 838860.8, "max_kw": 90, "max_gap": "2h"}
    (stream,) = build_meter_plan(settings).streams
    assert (stream.modulus_kwh, stream.max_kw, stream.max_gap_s) == pytest.approx(
        (838.8608, 90, 7200)
    )


def test_power_phases_are_netted_by_default():
    settings, phases = POWER | {"value": "p"}, {"p": [-1500, 600, 400]}
    assert [(r.channel, r.value) for r in decode_readings(settings, phases)] == [("mains", -0.5)]
    assert build_meter_plan(settings).streams[0].negative_channel == "export"
    per_phase = decode_readings(settings | {"net_phases": False}, phases)
    assert [(r.channel, r.value) for r in per_phase] == [("mains", 1.0), ("export", 1.5)]


def test_registers_are_netted_only_with_net_phases():
    settings = DEVICES["shelly pro 3em"].settings
    assert build_meter_plan(settings).streams[0].negative_channel is None
    assert build_meter_plan(settings | {"net_phases": True}).streams[0].negative_channel == "export"


def test_a_battery_is_read_from_its_signed_power():
    (stream,) = build_plan(battery=TASMOTA).streams
    assert (stream.kind, stream.signed) == ("power", True)


@pytest.mark.parametrize("returned_wh", [0, 4990])
def test_solar_uses_the_larger_register(returned_wh):
    status = {"aenergy": {"total": 5000}, "ret_aenergy": {"total": returned_wh}}
    (reading,) = decode_readings(DEVICES["shelly relay"].settings, status, channel="solar")
    assert reading.value == pytest.approx(max(returned_wh, 5000 - returned_wh) / 1000)


def test_home_temperature_is_converted_to_celsius():
    settings = {"topic": "t", "kind": "gauge", "unit": "°F"}
    assert decode_readings(settings, "50", channel="temperature")[0].value == pytest.approx(10)
    assert decode_readings(settings, "50", channel="variable")[0].value == 50


def test_a_gauge_cannot_be_the_mains():
    with pytest.raises(InputError, match="mains: `kind` must be"):
        build_plan(mains={"topic": "t", "kind": "gauge"})


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"kind": "power", "unit": "W"}, "`topic` is missing"),
        ({"topic": "t", "unit": "W"}, "give a `preset`, or a `kind`"),
        ({"topic": "t", "knd": "power"}, "knd"),
        (POWER | {"unit": "kWh"}, "the power units are mW, W, kW, MW"),
        ({"topic": "t", "kind": "register"}, "`unit` is missing"),
        (REGISTER | {"kind": "interval"}, "`period`"),
        (REGISTER | {"kind": "interval", "period": "a while"}, "not a duration"),
        (POWER | {"time": "t"}, "a bare number has no paths"),
        (POWER | {"value": "a..b"}, "not a path"),
        (POWER | {"scale": 0}, "cannot be 0"),
        (POWER | {"topic": ["a", "a"]}, "twice"),
        (POWER | {"topic": "a/b#"}, "whole level"),
        (POWER | {"topic": "$share/g/a"}, "shared subscription"),
        (POWER | {"timezone": "Mars"}, "not a time zone"),
        (POWER | {"value": "p", "time_format": "%H:%M"}, "year, month and day"),
        (REGISTER | {"power": {"topic": "p"}}, "`power.unit` is missing"),
        (REGISTER | {"export": {"scale": 2}}, "requires a distinct"),
    ],
)
def test_invalid_meter_settings_report_the_cause(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        MeterConfig(**settings)
