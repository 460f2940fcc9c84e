"""Validated pydantic field types for the meter configuration."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from loadlens.decoding.paths import parse_expression
from loadlens.decoding.timestamps import TICKS_PER_SECOND, parse_timezone

SECONDS_PER_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
MAX_TOPIC_BYTES = 1024


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _parse_duration_s(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)", value)
    if match is None:
        raise ValueError(f'{value!r} is not a duration; write it like "30s", "15m", "1h" or "1d"')
    return float(match[1]) * SECONDS_PER_UNIT[match[2]]


def _validate_topic(topic: str) -> str:
    levels = topic.split("/")
    if not topic or not topic.isprintable() or len(topic.encode()) > MAX_TOPIC_BYTES:
        raise ValueError(f"a topic must be 1 to {MAX_TOPIC_BYTES} bytes of printable text")
    if levels[0] in ("$share", "$queue"):
        raise ValueError(
            "a shared subscription distributes one meter's readings across daemons; "
            "give each daemon its own topics instead"
        )
    for wildcard in ("{id}", "+", "#"):
        if any(wildcard in level and level != wildcard for level in levels):
            raise ValueError(f"{wildcard} must be a whole level of {topic!r}, between slashes")
    if "#" in levels[:-1] or levels.count("{id}") > 1:
        raise ValueError(f"{topic!r} may contain {{id}} only once, and # only at its end")
    return topic


def _join_paths(value: Any) -> Any:
    """Convert a list of paths to a sum expression, and a column index to a path."""
    paths = _wrap_in_list(value)
    return " + ".join(map(str, paths)) if all(type(path) in (str, int) for path in paths) else value


def _validate_expression(expression: str) -> str:
    parse_expression(expression)
    return expression


def _validate_time_format(time_format: str) -> str:
    if time_format == "iso" or time_format in TICKS_PER_SECOND:
        return time_format
    sample_time = datetime(2021, 3, 14, 15, tzinfo=UTC)
    try:
        parsed_time = datetime.strptime(sample_time.strftime(time_format), time_format)
        if parsed_time.date() == sample_time.date():
            return time_format
    except ValueError, re.PatternError:
        pass
    raise ValueError(
        f"use iso, {', '.join(TICKS_PER_SECOND)}, or a strptime pattern with year, month and day, "
        'such as "%d.%m.%Y %H:%M:%S"'
    )


def _validate_timezone(name: str) -> str:
    parse_timezone(name)
    return name


PositiveNumber = Annotated[float, Field(gt=0, lt=1e20, strict=True)]
Seconds = Annotated[PositiveNumber, BeforeValidator(_parse_duration_s)]
Topic = Annotated[str, AfterValidator(_validate_topic)]
Topics = Annotated[tuple[Topic, ...], BeforeValidator(_wrap_in_list)]
Expression = Annotated[str, BeforeValidator(_join_paths), AfterValidator(_validate_expression)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_wrap_in_list)]
Conditions = dict[
    Expression, Annotated[tuple[str | int | float | bool, ...], BeforeValidator(_wrap_in_list)]
]
TimeFormat = Annotated[str, AfterValidator(_validate_time_format)]
TimezoneName = Annotated[str, AfterValidator(_validate_timezone)]
