import json

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.models.buildings import Records
from loadlens.models.homes import HomeHours
from loadlens.simulator.meters import build_building_meters, build_home_meter

START_S = 1_735_689_600  # 2025-01-01 00:00 UTC


def make_home(mains_kwh, name="a"):
    start_s = START_S + 3600 * np.arange(len(mains_kwh))
    return HomeHours(name, start_s, np.zeros_like(start_s), np.array(mains_kwh))


def decode_readings(meter):
    """Return (send time in minutes, HH:MM of the timestamp, value) for each message."""
    payloads = [(sent_s, json.loads(payload)) for sent_s, _, payload in meter.iter_messages()]
    key = meter.spec.value_key
    return [((sent_s - START_S) / 60, body["time"][11:16], body[key]) for sent_s, body in payloads]


def test_default_message_matches_the_sample_config():
    assert next(build_home_meter(make_home([0.5]), "register").iter_messages())[1:] == (
        "homes/a/mains",
        b'{"kwh":1000.0,"time":"2025-01-01T00:00:00+00:00"}',
    )


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        (
            "register",
            [
                (0, "00:00", 1000),
                (60, "01:00", 1000.5),
                (120, "02:00", 1000.5),
                (180, "03:00", 1002.5),
            ],
        ),
        ("interval", [(60, "00:00", 0.5), (180, "02:00", 2)]),
        (
            "power",
            [
                (0, "00:00", 500),
                (60, "01:00", "unavailable"),
                (120, "02:00", 2000),
                (180, "03:00", "unavailable"),
            ],
        ),
    ],
)
def test_each_encoding_sends_measured_hours_and_adds_no_energy_in_a_gap(encoding, expected):
    assert decode_readings(build_home_meter(make_home([0.5, np.nan, 2.0]), encoding)) == expected


@pytest.mark.parametrize(
    ("encoding", "values"),
    [
        ("register", [1000, 1000.25, 1000.5]),
        ("interval", [0.25, 0.25]),
        ("power", [500, 500, "unavailable"]),
    ],
)
def test_shorter_period_divides_each_hour_evenly(encoding, values):
    assert [
        value for *_, value in decode_readings(build_home_meter(make_home([0.5]), encoding, 1800))
    ] == values


def test_period_that_does_not_divide_an_hour_is_rejected():
    with pytest.raises(InputError, match="--every: 7 s"):
        build_home_meter(make_home([0.5]), "register", 7)


def test_site_id_is_escaped_to_one_topic_level():
    assert (
        build_home_meter(make_home([1.0], "a/b+#\n"), "register").format_topic()
        == "homes/a%2Fb%2B%23%0A/mains"
    )


def test_building_meter_kind_follows_the_column_type_and_unit():
    columns = {
        "e": np.array([1.0, 2.0]),
        "p": np.array([4.0, 0.0]),
        "air": np.array([np.nan, -3.0]),
        "fan": np.array(["on", None], object),
    }
    start_s = START_S + np.array([0, 900])
    records = Records(columns, {"e": "kWh", "p": "kW", "air": "°C"}, start_s, 0 * start_s, 900)

    meters = build_building_meters("b", records, "interval")

    assert [meter.spec.kind for meter in meters] == ["interval", "power", "gauge", "state"]
    assert [[value for *_, value in decode_readings(meter)] for meter in meters] == [
        [1, 2],
        [4, 0, "unavailable"],
        [-3, "unavailable"],
        ["on", "unavailable"],
    ]
