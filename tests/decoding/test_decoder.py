from datetime import UTC, datetime

import pytest

from loadlens.decoding.formats import MAX_DOCUMENTS, MAX_JSON_DEPTH, MAX_PAYLOAD_BYTES, PayloadError
from tests.support.payloads import NOON_S, decode_readings

BARE = {"topic": "t", "kind": "register", "unit": "kWh"}
REGISTER = BARE | {"value": "e"}
TIMESTAMPED = REGISTER | {"time": "t"}
POWER = {"topic": "t", "kind": "power", "unit": "W"}


def decode_value(settings, payload, **options):
    (reading,) = decode_readings(settings, payload, **options)
    return reading.value


def get_rejection_reason(settings, payload, **options):
    with pytest.raises(PayloadError) as error_info:
        decode_readings(settings, payload, **options)
    return error_info.value.reason


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a.b", 1),
        ("$.a.b", 1),
        ("list.1", 20),
        ("list[1]", 20),
        ("list", 30),
        ("*.b", 1),
        ("obis.1.8.0", 4),
        ("A+", 5),
        ("a.b + text", 3.5),
        (["a.b", "text"], 3.5),
        ("list - a.b", 29),
        ("absent | nothing | text", 2.5),
        ("a.b + absent? + nothing?", 1),
    ],
)
def test_path_expression_selects_value(path, expected):
    payload = {"a": {"b": 1}, "list": [10, 20], "obis": {"1.8.0": 4}, "A+": 5, "text": "2.5"}
    assert decode_value(BARE | {"value": path}, payload | {"nothing": None}) == expected


def test_incomplete_sum_yields_no_reading():
    settings = BARE | {"value": "a + b"}
    assert decode_readings(settings, {"a": 1, "b": None}) == []
    assert decode_readings(REGISTER, {"e": [1, None]}) == []
    assert get_rejection_reason(settings, {"a": 1}) == "no_value"


@pytest.mark.parametrize(
    ("unit", "amount"),
    [("mWh", 2e6), ("Wh", 2000), ("MWh", 0.002), ("Wmin", 120_000), ("J", 7.2e6)],
)
def test_energy_is_converted_to_kwh(unit, amount):
    assert decode_value(BARE | {"unit": unit}, str(amount)) == pytest.approx(2)


def test_scale_applies_before_the_unit():
    assert decode_value(POWER | {"scale": 0.001}, " 400000\n") == pytest.approx(0.4)


@pytest.mark.parametrize("payload", ["", "nan", "NaN", "unavailable", "unknown", "null", "None"])
def test_null_strings_are_ignored(payload):
    assert decode_readings(BARE, payload) == decode_readings(TIMESTAMPED, payload) == []
    assert decode_readings(REGISTER, {"e": payload}) == []


def test_nan_in_unrelated_field_is_ignored():
    assert decode_value(REGISTER, '{"e": 2, "volts": NaN}') == 2


def test_unavailable_invalidates_held_power():
    assert decode_value(POWER, "unavailable") is None


def test_a_sentinel_is_ignored():
    assert decode_readings(POWER | {"invalid": [65535, -1]}, "65535") == []


def test_unsigned_power_is_decoded_as_twos_complement():
    assert decode_value(POWER | {"bits": 32}, "4294965296") == -2
    assert decode_value(POWER | {"bits": 32}, "1000") == 1


@pytest.mark.parametrize("width", [{"bits": 32, "step": 0.001}, {"modulus": 4294967.296}])
def test_signed_register_overflow_is_unwrapped(width):
    assert decode_value(BARE | width, "-2147483.296") == pytest.approx(2147484, abs=1e-6)


@pytest.mark.parametrize(
    "timestamp",
    [
        "2025-02-03T11:00:00Z",
        "2025-02-03T16:30:00+05:30",
        "2025-02-03 12:00:00",
        "20250203T110000Z",
        NOON_S,
        f"{NOON_S:.0f}",
        int(NOON_S) * 10**3,
        int(NOON_S) * 10**6,
        int(NOON_S) * 10**9,
    ],
)
def test_iso_and_unix_timestamps_are_detected(timestamp):
    assert decode_readings(TIMESTAMPED, {"e": 1, "t": timestamp})[0].time_s == NOON_S


def test_time_format_parses_custom_timestamps():
    settings = TIMESTAMPED | {"time_format": "%d.%m.%Y %H:%M", "timezone": "UTC"}
    assert decode_readings(settings, {"e": 1, "t": "03.02.2025 11:00"})[0].time_s == NOON_S
    assert (
        decode_readings(TIMESTAMPED | {"time_format": "epoch_ms"}, {"e": 1, "t": 9000})[0].time_s
        == 9
    )


@pytest.mark.parametrize("utc_hour", [0, 1])
def test_ambiguous_dst_time_resolves_nearest_to_reference_time(utc_hour):
    expected_s = datetime(2025, 10, 26, utc_hour, 30, tzinfo=UTC).timestamp()
    (reading,) = decode_readings(
        TIMESTAMPED, {"e": 1, "t": "2025-10-26T02:30:00"}, reference_time_s=expected_s - 600
    )
    assert reading.time_s == expected_s


def test_optional_timestamp_may_be_absent():
    assert decode_readings(REGISTER | {"time": "t?"}, {"e": 1})[0].time_s is None


def test_json_array_yields_multiple_readings():
    readings = decode_readings(TIMESTAMPED, [{"e": 1, "t": NOON_S}, {"e": 2, "t": NOON_S + 60}])
    assert [(r.time_s, r.value) for r in readings] == [(NOON_S, 1), (NOON_S + 60, 2)]
    assert decode_value(BARE | {"value": "1.e"}, [{"e": 1}, {"e": 2}]) == 2


def test_csv_columns_are_selected_by_index():
    settings = BARE | {"format": "csv", "value": [1, 2], "time": 0}
    assert decode_readings(settings, f'{NOON_S}, 1.5,"2"\n') == [
        ("mains", "register", 3.5, NOON_S, None)
    ]


def test_multiple_meters_in_one_payload_require_a_filter():
    settings = REGISTER | {"format": "line_protocol"}
    lines = "m,name=A\\,\\ 1 e=1\n# comment\nm,name=B e=2u"
    assert decode_value(settings | {"where": {"name": "A, 1"}}, lines) == 1
    assert decode_value(settings | {"skip": {"name": ["A, 1", "C"]}}, lines) == 2
    assert get_rejection_reason(settings, lines) == "several_meters"


@pytest.mark.parametrize(
    ("raw_value", "state"), [("Heating", "Heating"), (True, "true"), (2.0, "2")]
)
def test_state_is_converted_to_string(raw_value, state):
    settings = {"topic": "t", "kind": "state", "value": "s"}
    assert decode_value(settings, {"s": raw_value}, channel="variable") == state


def test_senml_relative_time_is_added_to_reference_time():
    settings = {"preset": "senml", "topic": "t"}
    assert decode_readings(settings, [{"bu": "Wh", "bv": 1000, "v": 500, "t": -30}]) == [
        ("mains", "register", 1.5, NOON_S - 30, None)
    ]
    assert get_rejection_reason(settings, [{"u": "Wh", "v": 1, "critical_": 1}]) == "not_senml"


@pytest.mark.parametrize(
    ("settings", "payload", "reason"),
    [
        (BARE, "12,5", "not_a_number"),
        (BARE, b"\xff\xfe", "not_text"),
        (BARE, "inf", "out_of_range"),
        (REGISTER, '{"e": 1', "not_json"),
        (REGISTER, {"f": 1}, "no_value"),
        (REGISTER, {"e": True}, "not_a_number"),
        (REGISTER, {"e": {"a": 1}}, "not_a_number"),
        (REGISTER, {"e": 10**400}, "out_of_range"),
        (REGISTER, {"e": 1e300}, "out_of_range"),
        (TIMESTAMPED, {"e": 1}, "no_time"),
        (TIMESTAMPED, {"e": 1, "t": "yesterday"}, "bad_time"),
        (TIMESTAMPED, {"e": 1, "t": "2200-01-01T00:00:00Z"}, "time_out_of_range"),
        (TIMESTAMPED, {"e": 1, "t": "1899-12-31T23:59:59Z"}, "time_out_of_range"),
        (TIMESTAMPED, '{"e": 1, "t": NaN}', "time_out_of_range"),
        (REGISTER | {"format": "line_protocol"}, "m e=", "not_line_protocol"),
    ],
)
def test_invalid_payload_is_rejected_with_reason(settings, payload, reason):
    assert get_rejection_reason(settings, payload) == reason


def test_payload_size_limit():
    assert decode_value(BARE, "1".ljust(MAX_PAYLOAD_BYTES)) == 1
    assert get_rejection_reason(BARE, "1".ljust(MAX_PAYLOAD_BYTES + 1)) == "too_large"


def test_document_count_limit():
    rows = [{"e": 1, "t": NOON_S + n} for n in range(MAX_DOCUMENTS + 1)]
    assert len(decode_readings(TIMESTAMPED, rows[1:])) == MAX_DOCUMENTS
    assert get_rejection_reason(TIMESTAMPED, rows) == "too_large"


def test_json_depth_limit():
    def build_nested_json(depth):
        return '{"e": 1, "x": ' + "[" * (depth - 1) + "1" + "]" * (depth - 1) + "}"

    assert decode_value(REGISTER, build_nested_json(MAX_JSON_DEPTH)) == 1
    assert get_rejection_reason(REGISTER, build_nested_json(MAX_JSON_DEPTH + 1)) == "too_deep"
