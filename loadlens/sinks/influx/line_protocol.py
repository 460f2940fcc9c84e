"""InfluxDB line protocol, in the subset that versions 1, 2 and 3 parse identically."""

import math
from functools import lru_cache
from typing import NamedTuple

# A string field is limited to 64 KB, and a character takes up to four bytes.
MAX_TEXT_CHARACTERS = 16_000

# Names cannot escape control characters or backslashes, so these are percent-encoded.
PERCENT_ESCAPES = {chr(code): f"%{code:02X}" for code in (*range(32), ord("\\"))}
NAME_ESCAPES = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ "} | PERCENT_ESCAPES)
TEXT_ESCAPES = str.maketrans({'"': r"\"", "\\": r"\\", "\n": " ", "\r": " "})


class Point(NamedTuple):
    """One InfluxDB point. Numeric fields are always written as floats."""

    measurement: str
    tags: dict[str, str]
    fields: dict[str, float | bool | str]
    time_ns: int


def format_line(point: Point) -> str:
    """Return `point` as one line, omitting empty tags and non-finite numbers, which are invalid."""
    tags = [f",{escape_name(key)}={escape_name(tag)}" for key, tag in point.tags.items() if tag]
    fields = [
        f"{escape_name(key)}={text}"
        for key, value in point.fields.items()
        if (text := _format_field_value(value))
    ]
    return f"{point.measurement}{''.join(tags)} {','.join(fields)} {point.time_ns}"


@lru_cache(maxsize=4096)
def escape_name(name: str) -> str:
    """Escape a tag key, tag value or field key."""
    return name.translate(NAME_ESCAPES)


def _format_field_value(value: float | bool | str) -> str:
    if isinstance(value, str):
        return f'"{value[:MAX_TEXT_CHARACTERS].translate(TEXT_ESCAPES)}"'
    if isinstance(value, bool):
        return "true" if value else "false"
    return repr(float(value)) if math.isfinite(value) else ""
