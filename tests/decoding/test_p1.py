from datetime import UTC, datetime

import pytest

from loadlens.decoding.formats import PayloadError
from tests.support.payloads import build_telegram, decode_readings

P1 = {"preset": "p1", "topic": "p1"}
TOTAL = "1-0:1.8.0(000012.500*kWh)"


@pytest.mark.parametrize(
    ("timestamp", "utc"),
    [
        ("251026023000S", (2025, 10, 26, 0, 30)),
        ("251026023000W", (2025, 10, 26, 1, 30)),
        ("250701120000W", (2025, 7, 1, 11, 0)),  # a meter that reports standard time all year
    ],
)
def test_dst_flag_determines_utc_offset(timestamp, utc):
    (reading,) = decode_readings(P1, build_telegram(f"0-0:1.0.0({timestamp})", TOTAL))
    assert reading.time_s == datetime(*utc, tzinfo=UTC).timestamp()


def test_unset_clock_yields_reading_without_timestamp():
    body = build_telegram("0-0:1.0.0(000000000000W)", "0-0:96.1.1(4142)", TOTAL)
    assert decode_readings(P1, body) == [("mains", "register", 12.5, None, "4142")]


def test_units_come_from_the_telegram():
    assert decode_readings(P1, build_telegram("1-0:1.8.0(000012500*Wh)"))[0].value == 12.5


def test_converted_line_endings_pass_the_checksum():
    assert decode_readings(P1, build_telegram(TOTAL).replace("\r\n", "\n").strip())[0].value == 12.5


def test_checksum_is_optional_before_dsmr_4():
    assert decode_readings(P1, f"/OLD2\r\n\r\n{TOTAL}\r\n!\r\n")[0].value == 12.5


@pytest.mark.parametrize(
    ("corrupt_telegram", "reason"),
    [
        (build_telegram(TOTAL).replace("12.5", "92.5"), "bad_checksum"),
        (build_telegram(TOTAL)[:-6], "bad_checksum"),
        (build_telegram(TOTAL)[:-12], "not_p1"),
    ],
)
def test_corrupt_telegram_is_rejected(corrupt_telegram, reason):
    with pytest.raises(PayloadError) as error_info:
        decode_readings(P1, corrupt_telegram)
    assert error_info.value.reason == reason


@pytest.mark.parametrize("trailer", [b"", b"  1234\r\nDE0001\r\n", b"  1234\r\n\xff\xff\r\n"])
def test_easymeter_telegram_with_gateway_trailer_and_signed_power(trailer):
    lines = [
        "/ESY5Q3DB1024 V3.04",
        "",
        "1-0:1.8.0*255(00000012.5000000*kWh)",
        "1-0:1.7.0*255(-000250.00*W)",
        "0-0:96.1.255*255(1ESY42)",
        "!\r\n",
    ]
    readings = decode_readings(P1, "\r\n".join(lines).encode() + trailer)
    assert readings[:2] == [
        ("mains", "register", 12.5, None, "1ESY42"),
        ("mains", "power", -0.25, None, "1ESY42"),
    ]


def test_bytes_around_a_telegram_are_ignored():
    assert (
        decode_readings(P1, b"\0\xff" + build_telegram(TOTAL).encode() + b"\xff")[0].value == 12.5
    )
