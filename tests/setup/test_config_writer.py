import tomllib
from dataclasses import replace

import pytest

from loadlens.setup.config_writer import render_config
from loadlens.setup.meter_detection import detect_meters
from loadlens.setup.topic_sampler import SampledMessage
from tests.support.payloads import NOON_S, ZONE

SPECIAL_TEXT = 'a "b" \\ {c} #d\n\x1b\x7f é'
NESTED_KEYS = {
    "topic": ["l1", SPECIAL_TEXT],
    "partial": True,
    "scale": 1e-5,
    "where": {"meter.id": 3},
    "export": {"topic": ["e1", "e2"], "unit": "Wh"},
}


@pytest.fixture
def meter():
    messages_by_topic = {"m": [SampledMessage("m", b'{"total_kwh": 1}', NOON_S)]}
    (detected,), _ = detect_meters(messages_by_topic, ZONE)
    return replace(detected, keys=NESTED_KEYS)


def test_special_characters_and_nested_keys_round_trip(meter):
    mqtt = {"url": "mqtt://127.0.0.1", "username": SPECIAL_TEXT}
    influxdb = {"url": "http://127.0.0.1:8086", "database": SPECIAL_TEXT}
    meters = {"mains": meter, "pool pump.2": meter, "solar": meter}

    config = tomllib.loads(render_config("Europe/Berlin", mqtt, influxdb, meters, []))

    home = {"mains": NESTED_KEYS, "submeters": {"pool pump.2": NESTED_KEYS}, "solar": NESTED_KEYS}
    assert config == {
        "timezone": "Europe/Berlin",
        "mqtt": mqtt,
        "influxdb": influxdb,
        "web": {"port": 8321},
        "home": [{"id": "home", **home}],
    }


def test_an_unused_meter_with_nested_keys_is_one_comment_line(meter):
    text = render_config("UTC", {"url": "mqtt://127.0.0.1"}, {}, {"mains": meter}, [meter])

    uncommented = text.replace("# submeters.meter_1", "submeters.tv")

    assert "submeters" not in tomllib.loads(text)["home"][0]
    assert tomllib.loads(uncommented)["home"][0]["submeters"] == {"tv": NESTED_KEYS}
