"""Parser for raw P1 telegrams (Dutch DSMR and compatible meters)."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any

from dsmr_parser.exceptions import InvalidChecksumError, ParseError
from dsmr_parser.parsers import CosemParser, TelegramParser, ValueParser

from loadlens.decoding.formats import PayloadError, decode_text, format_excerpt
from loadlens.models.units import TO_KILO

MAX_TELEGRAM_BYTES = 16 * 1024
TIME_CODE = "0-0:1.0.0"
SERIAL_CODES = ["0-0:96.1.1", "0-0:96.1.255"]
REGISTER_CODES = [f"1-0:{direction}.8.{tariff}" for direction in (1, 2) for tariff in range(5)]
POWER_CODES = [f"1-0:{quantity}.7.0" for quantity in (1, 2, 16, 21, 22, 41, 42, 61, 62)]
SCALE_BY_UNIT = {unit.lower(): TO_KILO[unit] for unit in ("Wh", "kWh", "W", "kW")}
# Gateways add bytes before the telegram, and lines after its checksum.
_TELEGRAM_PATTERN = re.compile(rb"[^/]*+(/[^!]*+![ -~]*+)")


def _build_line_spec(code: str, value_pattern: str) -> dict[str, Any]:
    return {
        "obis_reference": rf"^{re.escape(code)}(?:\*255)?\({value_pattern}\)\r\n",
        "value_parser": CosemParser(ValueParser(str)),
        "value_name": code,
    }


# National variants share the electricity lines, so one specification covers all of them.
_LINE_SPECS = [
    _build_line_spec(TIME_CODE, r"[0-9]{12}[SW]?"),
    *(_build_line_spec(code, "[0-9A-Za-z]+") for code in SERIAL_CODES),
    *(
        _build_line_spec(code, r"[+-]?[0-9]+(?:\.[0-9]+)?\*(?i:k?Wh?)")
        for code in REGISTER_CODES + POWER_CODES
    ),
]
_PARSER = TelegramParser({"checksum_support": False, "objects": _LINE_SPECS})


def parse_p1(zone: tzinfo, payload: bytes) -> Sequence[Any]:
    """Parse the telegram in `payload` into one document, keyed by OBIS code.

    Values are in kWh and kW. `zone` provides the UTC offset for the timestamp's DST flag.
    """
    match = _TELEGRAM_PATTERN.match(payload) if len(payload) <= MAX_TELEGRAM_BYTES else None
    if match is None or not match[1].isascii():
        raise PayloadError(
            "not_p1", f"{format_excerpt(payload)} is not a complete P1 telegram, from / to !"
        )
    # The checksum covers CRLF line endings, which some bridges convert.
    text = "\r\n".join(decode_text(match[1]).splitlines()) + "\r\n"
    # Before DSMR 4 there was neither a version line nor a checksum.
    if ":0.2.8(" in text or not text.endswith("!\r\n"):
        try:
            _PARSER.validate_checksum(text)
        except InvalidChecksumError, ParseError, ValueError:
            raise PayloadError(
                "bad_checksum", "the P1 telegram fails its checksum; check the cable if this recurs"
            ) from None
    document: dict[str, Any] = {
        code: float(line.value) * SCALE_BY_UNIT[line.unit.lower()] if line.unit else line.value
        for code, line in _PARSER.parse(text)
    }
    if TIME_CODE in document:
        document[TIME_CODE] = _convert_timestamp_to_iso(document[TIME_CODE], zone)
    return (document,)


def _convert_timestamp_to_iso(timestamp: str, zone: tzinfo) -> str | None:
    try:
        meter_time = datetime.strptime(f"20{timestamp[:12]}", "%Y%m%d%H%M%S")
    except ValueError:
        return None  # an unset clock sends 000000000000W
    if dst_flag := timestamp[12:]:
        # Use the flag, not the zone's DST rules: Swedish meters report standard time all year.
        offsets = [zone.utcoffset(datetime(meter_time.year, month, 1)) for month in (1, 7)]
        offset = (max if dst_flag == "S" else min)(offset or timedelta() for offset in offsets)
        meter_time = meter_time.replace(tzinfo=timezone(offset))
    return meter_time.isoformat()
