"""Infers the config of a meter without a preset from field names with units (`energy_kwh`)."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from itertools import pairwise
from typing import Any, NamedTuple

from loadlens.decoding.formats import PayloadError
from loadlens.decoding.paths import flatten_document
from loadlens.decoding.plan import PARSERS
from loadlens.decoding.presets import MeterSettings
from loadlens.decoding.timestamps import build_timestamp_parser
from loadlens.setup.topic_sampler import SampledMessage

UNITS = {"kwh": "kWh", "wh": "Wh", "kw": "kW", "w": "W", "watt": "W", "watts": "W"}
TIME_NAMES = ("time", "timestamp", "ts", "datetime")
TOTAL_WORDS = {"total", "register", "cumulative", "counter", "lifetime"}
INTERVAL_WORDS = {"interval", "delta", "period"}
MAX_LEAVES = 200
MAX_NET_DECREASE = 0.001  # as a fraction of the value
EXPORT_PATTERN = re.compile(r"(?i)export|return|reverse|feed.?in|produced")
IMPORT_PATTERN = re.compile(r"(?i)import|forward|delivered|consum")


class InferredMeter(NamedTuple):
    """Inferred config keys, the keys that the user must supply, and any assumption made."""

    keys: MeterSettings
    missing_keys: dict[str, str]
    warning: str | None = None


def split_words(name: str) -> list[str]:
    """Split `name` into lower-case words at non-letters and camelCase boundaries."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower())


def infer_meters(
    messages: list[SampledMessage], preset_keys: MeterSettings | None = None
) -> Iterator[InferredMeter]:
    """Yield a meter for each energy field of `messages`, or for each power field if none exists.

    `messages` are those of one topic. `preset_keys` are the keys of an envelope preset, which
    defines the payload format and the timestamp.
    """
    topic = messages[-1].topic
    rows = _parse_rows(messages, (preset_keys or {}).get("format", "json"))
    if not rows:
        return
    latest = rows[-1]
    time_path = next((path for path in latest if path.lower() in TIME_NAMES), None)
    times_s = _parse_timestamps_s([row.get(time_path) for row in rows]) if time_path else []
    meters = []
    for path in list(latest)[:MAX_LEAVES]:
        words = split_words(path or topic.rsplit("/", 1)[-1])
        numbers = [number for row in rows if (number := _parse_number(row.get(path))) is not None]
        if numbers and words and words[-1] in UNITS:
            keys: MeterSettings = {"topic": topic, "unit": UNITS[words[-1]]} | (
                {"value": path} if path else {}
            )
            if times_s and not preset_keys:
                keys["time"] = time_path
            meters.append(_infer_kind(keys, set(words), numbers, times_s))
    energy_meters = [meter for meter in meters if meter.keys["kind"] != "power"]
    yield from _merge_export_field(energy_meters or meters)


def _merge_export_field(meters: list[InferredMeter]) -> list[InferredMeter]:
    """Combine exactly one import and one export field of the same kind and unit into one meter."""
    if len(meters) != 2:
        return meters
    for meter, other in (meters, meters[::-1]):
        path, other_path = meter.keys["value"], other.keys["value"]
        is_pair = EXPORT_PATTERN.search(other_path) and IMPORT_PATTERN.search(path)
        if is_pair and other.keys | {"value": path} == meter.keys:
            return [meter._replace(keys=meter.keys | {"export": other_path})]
    return meters


def _infer_kind(
    keys: MeterSettings, words: set[str], numbers: list[float], times_s: list[float]
) -> InferredMeter:
    if keys["unit"] in ("W", "kW"):
        return InferredMeter(keys | {"kind": "power"}, {})
    if words & TOTAL_WORDS:
        return InferredMeter(keys | {"kind": "register"}, {})
    # A net register also decreases, but only by a minute fraction of its value.
    decrease_count = sum(
        previous - current > MAX_NET_DECREASE * abs(previous)
        for previous, current in pairwise(numbers)
    )
    if not (words & INTERVAL_WORDS or decrease_count > len(numbers) // 8):
        warning = 'Assumed to be a running total. For energy per period, set kind = "interval".'
        return InferredMeter(keys | {"kind": "register"}, {}, warning)
    keys |= {"kind": "interval"}
    gaps_s = {round(current - previous) for previous, current in pairwise(times_s)}
    if len(gaps_s) == 1 and (gap_s := gaps_s.pop()) >= 60 and gap_s % 60 == 0:
        warning = 'Timestamps are assumed to mark the period start. Otherwise set stamp = "end".'
        return InferredMeter(keys | {"period": f"{gap_s // 60}m"}, {}, warning)
    return InferredMeter(keys, {"period": "the time that each value covers, such as 15m"})


def _parse_rows(messages: list[SampledMessage], payload_format: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for message in messages:
        with suppress(PayloadError):
            rows += map(flatten_document, PARSERS[payload_format](message.payload))
    return rows


def _parse_number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        return None


def _parse_timestamps_s(timestamps: list[Any]) -> list[float]:
    parse_timestamp = build_timestamp_parser(None, UTC)
    try:
        return [parse_timestamp(timestamp, 0) for timestamp in timestamps]
    except PayloadError:
        return []
