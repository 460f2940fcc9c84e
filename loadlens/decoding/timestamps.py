"""Parsing of payload timestamps. Plausibility checks are in `loadlens.metering`."""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from loadlens.decoding.formats import PayloadError, format_excerpt

MIN_YEAR, MAX_YEAR = 1900, 2199
MIN_TIME_S = datetime(MIN_YEAR, 1, 1, tzinfo=UTC).timestamp()
MAX_TIME_S = datetime(MAX_YEAR + 1, 1, 1, tzinfo=UTC).timestamp()
TICKS_PER_SECOND = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}

TimestampParser = Callable[[Any, float], float]


def parse_timezone(name: str) -> tzinfo:
    """Return the time zone for an IANA `name` or a fixed offset such as +01:00."""
    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(
            f'{name!r} is not a time zone; use a name ("Europe/Berlin") or an offset ("+01:00")'
        ) from None


def build_timestamp_parser(time_format: str | None, zone: tzinfo) -> TimestampParser:
    """Return a function `(timestamp, reference_time_s)` that gives Unix time in seconds.

    `time_format` is the meter's config key; None detects ISO 8601 and Unix time. Naive timestamps
    are interpreted in `zone`, and `reference_time_s` (the site's current time) resolves ambiguous
    ones. The function raises PayloadError for an invalid or out-of-range timestamp.
    """
    ticks_per_second = TICKS_PER_SECOND.get(time_format or "")
    pattern = time_format if time_format and "%" in time_format else None
    parse_iso = datetime.fromisoformat

    def parse_timestamp(timestamp: Any, reference_time_s: float) -> float:
        try:
            if pattern:
                parsed_time = datetime.strptime(str(timestamp), pattern)
            elif type(timestamp) is str and ("-" in timestamp or "T" in timestamp):
                parsed_time = parse_iso(timestamp)
            else:
                parsed_time = None
            if parsed_time is None:
                time_s = _convert_epoch_time(timestamp, ticks_per_second)
            elif parsed_time.tzinfo is None:
                time_s = _convert_local_time(parsed_time, zone, reference_time_s)
            else:
                time_s = parsed_time.timestamp()
        except ValueError, TypeError, OverflowError:
            expected = time_format or "ISO 8601 or Unix time"
            raise PayloadError(
                "bad_time",
                f"the time {format_excerpt(timestamp)} is not {expected}; set `time_format`",
            ) from None
        if not MIN_TIME_S <= time_s < MAX_TIME_S:
            raise PayloadError(
                "time_out_of_range",
                f"the time {format_excerpt(timestamp)} is outside the years "
                f"{MIN_YEAR} to {MAX_YEAR}; set the meter's clock, or `time_format`",
            )
        return time_s

    return parse_timestamp


def _convert_epoch_time(timestamp: Any, ticks_per_second: int | None) -> float:
    if type(timestamp) is bool:
        raise TypeError
    tick_count = float(timestamp)
    if ticks_per_second is None:
        # For dates after 1973, the magnitude distinguishes s, ms, µs and ns.
        ticks_per_second = 1
        while tick_count >= 1e11 * ticks_per_second and ticks_per_second < 10**9:
            ticks_per_second *= 1000
    return tick_count / ticks_per_second


def _convert_local_time(local_time: datetime, zone: tzinfo, reference_time_s: float) -> float:
    """Convert to Unix time. At a DST fold, choose the instant nearest to `reference_time_s`."""
    first_s = local_time.replace(tzinfo=zone).timestamp()
    second_s = local_time.replace(tzinfo=zone, fold=1).timestamp()
    is_first_nearer = abs(first_s - reference_time_s) <= abs(second_s - reference_time_s)
    return first_s if is_first_nearer else second_s
