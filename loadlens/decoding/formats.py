"""Payload parsers. Each converts a payload to a sequence of documents, one per reading."""

import csv
import re
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from loadlens.models.units import KW_PER_UNIT, KWH_PER_UNIT

MAX_PAYLOAD_BYTES = 256 * 1024
MAX_DOCUMENTS = 5000
MAX_JSON_DEPTH = 200  # the recursion limit of `from_json`
SENML_RELATIVE_TIME_LIMIT_S = 2**28

PayloadParser = Callable[[bytes], Sequence[Any]]

_excerpt_repr = reprlib.Repr(maxlevel=2, maxstring=80, maxother=80)

# InfluxDB line protocol
_NAME_PATTERN = r"(?:[^\\ ,=]|\\.)++"
_FIELD_VALUE_PATTERN = r'"(?:[^"\\]|\\.)*+"|[^ ,"]++'
_FIELD_PATTERN = re.compile(rf"({_NAME_PATTERN})=({_FIELD_VALUE_PATTERN})")
_TAG_PATTERN = re.compile(rf",({_NAME_PATTERN})=({_NAME_PATTERN})")
_LINE_PATTERN = re.compile(
    rf"(?P<measurement>(?:[^\\ ,]|\\.)++)(?P<tags>(?:,{_NAME_PATTERN}={_NAME_PATTERN})*+) +"
    rf"(?P<fields>{_NAME_PATTERN}=(?:{_FIELD_VALUE_PATTERN})"
    rf"(?:,{_NAME_PATTERN}=(?:{_FIELD_VALUE_PATTERN}))*+)"
    r"(?: +(?P<time>-?\d+))?"
)


class PayloadError(Exception):
    """A payload that cannot be decoded.

    `reason` is the label of the rejection counter, from the fixed set in docs/meters.md.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def format_excerpt(value: object) -> str:
    """Return a truncated repr of `value`, without control characters, for error messages."""
    return _excerpt_repr.repr(value)


def decode_text(payload: bytes) -> str:
    """Decode `payload` as UTF-8 and strip whitespace, null characters and a byte order mark."""
    try:
        return payload.decode().strip("\ufeff\0 \t\r\n")
    except UnicodeDecodeError:
        raise PayloadError(
            "not_text", f"{format_excerpt(payload)} is not UTF-8 text; check the topic"
        ) from None


def parse_text(payload: bytes) -> Sequence[Any]:
    """Parse `payload` as one bare value: a string without its enclosing quotes."""
    return (decode_text(payload).strip('"'),)


def parse_json(payload: bytes) -> Sequence[Any]:
    """Parse `payload` as one JSON document."""
    try:
        return (from_json(payload),)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise PayloadError(
                "too_deep", f"the JSON nesting depth exceeds {MAX_JSON_DEPTH}"
            ) from None
        raise PayloadError(
            "not_json",
            f"{format_excerpt(payload)} is not JSON ({error}); check the topic, or set `format`",
        ) from None


def parse_json_batch(payload: bytes) -> Sequence[Any]:
    """Parse `payload` as JSON, treating each item of a top-level array as a document."""
    documents = parse_json(payload)
    return documents[0] if type(documents[0]) is list else documents


def parse_csv(payload: bytes) -> Sequence[Any]:
    """Parse `payload` as CSV. Each row is a document: a list of strings."""
    try:
        return list(csv.reader(decode_text(payload).splitlines(), skipinitialspace=True))
    except csv.Error as error:
        raise PayloadError("not_csv", f"{format_excerpt(payload)} is not CSV ({error})") from None


def parse_line_protocol(payload: bytes) -> Sequence[Any]:
    """Parse InfluxDB line protocol into a dict per line: tags, fields, `measurement`, `time`."""
    documents = []
    for line in decode_text(payload).splitlines():
        if not line or line.startswith("#"):
            continue
        match = _LINE_PATTERN.fullmatch(line)
        if match is None:
            raise PayloadError(
                "not_line_protocol", f"{format_excerpt(line)} is not InfluxDB line protocol"
            )
        document = {"measurement": _unescape_text(match["measurement"]), "time": match["time"]}
        for name, value in _TAG_PATTERN.findall(match["tags"]):
            document[_unescape_text(name)] = _unescape_text(value)
        for name, value in _FIELD_PATTERN.findall(match["fields"]):
            is_text = value.startswith('"')
            document[_unescape_text(name)] = (
                _unescape_text(value[1:-1]) if is_text else value.rstrip("iu")
            )
        documents.append(document)
    return documents


def _unescape_text(text: str) -> str:
    return re.sub(r'\\([ ,="\\])', r"\1", text)


class RelativeTime(NamedTuple):
    """A SenML timestamp that is relative to the current time."""

    offset_s: float


def parse_senml(payload: bytes) -> Sequence[Any]:
    """Parse a JSON SenML pack (RFC 8428) into resolved records.

    Each record has `n` and `u`, and `v`, `s` and `t` if present. A record with a power or energy
    unit also has the converted value as `kw` or `kwh`.
    """
    (pack,) = parse_json(payload)
    base_fields: dict[str, Any] = {"bn": "", "bt": 0, "bu": None, "bv": 0, "bs": 0}
    records = []
    try:
        for record in pack:
            if any(label.endswith("_") for label in record):
                raise PayloadError(
                    "not_senml", f"{format_excerpt(record)} requires an unsupported SenML extension"
                )
            base_fields |= {label: record[label] for label in base_fields if label in record}
            records.append(_resolve_senml_record(base_fields | record))
    except TypeError, AttributeError, OverflowError:
        raise PayloadError("not_senml", f"{format_excerpt(payload)} is not a SenML pack") from None
    return records


def _resolve_senml_record(record: dict[str, Any]) -> dict[str, Any]:
    unit = record.get("u", record["bu"])
    resolved = {"n": record["bn"] + record.get("n", ""), "u": unit}
    if time_s := 0.0 + record["bt"] + record.get("t", 0):
        resolved["t"] = RelativeTime(time_s) if time_s < SENML_RELATIVE_TIME_LIMIT_S else time_s
    if "v" in record:
        resolved["v"] = value = 0.0 + record["bv"] + record["v"]
        if unit in KW_PER_UNIT:
            resolved["kw"] = value * KW_PER_UNIT[unit]
        elif unit in KWH_PER_UNIT:
            resolved["kwh"] = value * KWH_PER_UNIT[unit]
    elif "vs" in record or "vb" in record:
        resolved["v"] = record.get("vs", record.get("vb"))
    if "s" in record:
        resolved["s"] = total = 0.0 + record["bs"] + record["s"]
        if unit in KW_PER_UNIT:  # `s` is the time integral of `v`, in unit-seconds
            resolved["kwh"] = total * KW_PER_UNIT[unit] / 3600
    return resolved
