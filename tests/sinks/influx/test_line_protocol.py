import numpy as np
import pytest

from loadlens.config.endpoints import InfluxConfig
from loadlens.sinks.influx.line_protocol import Point, format_line
from loadlens.sinks.influx.writer import InfluxWriter

SPECIAL_NAMES = ["a b", "a,b=c", 'say "hi"', "Küche", "50%25", "x kwh=9 1", "#1", "'; DROP--"]


def test_numbers_are_floats_regardless_of_their_python_type():
    point = Point("m", {"site": "a"}, {"zero": 0, "numpy": np.float64(1.5), "flag": True}, 7)
    assert format_line(point) == "m,site=a zero=0.0,numpy=1.5,flag=true 7"


def test_empty_tags_and_non_finite_fields_are_omitted():
    point = Point("m", {"site": ""}, {"a": float("nan"), "b": float("inf"), "c": 1.0, "d": ""}, 7)
    assert format_line(point) == 'm c=1.0,d="" 7'


def test_long_text_is_truncated_to_the_server_limit():
    assert len(format_line(Point("m", {}, {"text": "🔌" * 100_000}, 0)).encode()) < 65_535


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [(name, name) for name in SPECIAL_NAMES]
    + [("a\nm v=1", "a%0Am v=1"), ("end\\", "end%5C"), ("a\\,b", "a%5C,b")],
)
def test_special_characters_round_trip_through_a_real_server(influxdb, name, expected_name):
    writer = InfluxWriter(InfluxConfig(url=influxdb.url, database=influxdb.database))
    point = Point("m", {"site": name}, {name: 0.1, "text": name}, 10**9)

    assert writer.write_lines([format_line(point)]) == []

    text = name.replace("\n", " ")
    assert influxdb.query("SELECT * FROM /.*/") == [
        {"time": 1, "site": expected_name, expected_name: 0.1, "text": text}
    ]
