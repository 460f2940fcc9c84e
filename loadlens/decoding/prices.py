"""Parsing of price feeds: JSON from suppliers, exchanges and Home Assistant, and CSV tables."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from math import isfinite, nan
from typing import Any, NamedTuple

import msgspec
import numpy as np

from loadlens.decoding.formats import PayloadError, format_excerpt
from loadlens.decoding.timestamps import build_timestamp_parser
from loadlens.models.prices import PRICE_STEP_S, PriceSeries
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.tariffs import PRICE_SCALES, PriceFeed, PriceUnit

REJECTION_REASON = "bad_prices"
MAX_JSON_DEPTH = 12
MAX_STEP_RATIO = 1.2  # local days and months differ in length
# Keys are compared in lower case, without separators. Earlier keys take precedence.
START_KEYS = (
    *("startsat", "starttimestamp", "deliverystart", "validfrom", "start", "starttime"),
    *("timestart", "timeutc", "hourutc", "from", "timestamp", "datetime", "time", "hour", "date"),
)
END_KEYS = ("endtimestamp", "deliveryend", "validto", "end", "endtime", "timeend", "till", "to")
VALUE_KEYS = (
    *("total", "valueincvat", "marketprice", "entryperarea", "price", "priceperkwh", "value"),
)
UNIT_KEYS = ("unit", "unitofmeasurement")
OPEN_END = "2100-01-01T00:00Z"  # replaces the null end of a price that applies until further notice
_START_HEADER = re.compile(r"start|from|time|date|datum|mtu|period|zeit|^von$|^hour", re.IGNORECASE)
_END_HEADER = re.compile(r"(?:\b|_|(?<=y))(?:end|to|until|bis)(?:\b|_)", re.IGNORECASE)
_PRICE_HEADER = re.compile(r"pri[cjs]|preis|rate|value|total|[km]wh", re.IGNORECASE)
_CENTS = re.compile(r"(?:^|[^a-zø])(?:c|ct|p|[öøo]re|rp|snt)(?:$|[^a-z])|cent|pence|¢")
_DAY_FIRST = re.compile(r"^(\d\d)[./](\d\d)[./](\d{4})")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d(?::\d\d)?")


class _Entry(NamedTuple):
    start: Any
    end: Any
    value: float  # NaN if the price is not published
    unit: PriceUnit
    is_utc: bool = False  # whether times without an offset are in UTC


def parse_prices(
    payload: bytes, feed: PriceFeed, zone: tzinfo, received_s: float | None = None
) -> PriceSeries:
    """Return the prices in `payload`, which is the content of `feed`.

    Times without an offset are in `zone`. A bare number is the price from the five minutes that
    contain the Unix time `received_s`. Raises PayloadError if no price is recognised.
    """
    encoding = "utf-16" if payload.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = payload.decode(encoding, errors="replace").strip()
    if text.startswith(("{", "[")):
        try:
            document = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise _build_error(f"the prices are not valid JSON: {error}") from None
        entries = list(_iter_json_entries(document, feed.value, "", 0))
    elif "\n" in text:
        entries = list(_iter_table_entries(text, feed.value))
    elif received_s is not None and text:
        start_s = round(received_s) // PRICE_STEP_S * PRICE_STEP_S
        entries = [_Entry(start_s, start_s + DAY_S, _parse_value(text), "per_kwh")]
    else:
        entries = []
    if not entries:
        raise _build_error(
            "no entry has both a start time and a price; set `value` to the price's key or column"
        )
    return _build_series(entries, zone)


def _iter_json_entries(node: Any, value_key: str | None, unit: str, depth: int) -> Iterator[_Entry]:
    """Yield the objects below `node` that have a start and a price. `unit` is a parent's unit."""
    if depth > MAX_JSON_DEPTH:
        return
    if isinstance(node, list):
        for child in node:
            yield from _iter_json_entries(child, value_key, unit, depth + 1)
    if not isinstance(node, dict):
        return
    fields = {_normalize_key(key): value for key, value in node.items()}
    unit = next((str(fields[key]) for key in UNIT_KEYS if fields.get(key)), unit)
    if fields.get("priceincents") is True:
        unit = "cents"
    if isinstance(times := fields.get("unixseconds"), list):  # Energy-Charts has parallel arrays
        if isinstance(values := fields.get("price"), list):
            for start, value in zip(times, values, strict=False):
                yield _Entry(start, None, _parse_value(value), _detect_unit(unit or "MWh"))
    elif entry := _read_json_entry(fields, value_key, unit):
        yield entry
        return
    for key, child in node.items():
        if key in ("blockPriceAggregates", "forecast"):  # means and predictions are not prices
            continue
        # Home Assistant's Nord Pool action returns a list for each bidding zone.
        is_zone = bool(re.fullmatch(r"[A-Z]{2,3}\d?", key)) and isinstance(child, list)
        if is_zone and _select_zone(node, value_key) is child:
            yield from _iter_json_entries(child, None, unit or "MWh", depth + 1)
        elif not is_zone:
            yield from _iter_json_entries(child, value_key, unit, depth + 1)


def _read_json_entry(fields: Mapping[str, Any], value_key: str | None, unit: str) -> _Entry | None:
    start_key = next((key for key in START_KEYS if key in fields), None)
    keys = [_normalize_key(value_key), "entryperarea"] if value_key else VALUE_KEYS
    key = next((key for key in keys if key in fields), None)
    if start_key is None or key is None or isinstance(fields[key], list):
        return None
    value = fields[key]
    if key == "entryperarea" and isinstance(value, dict):
        value = _select_zone(value, value_key)
    if key in ("entryperarea", "marketprice"):
        unit = unit or "MWh"
    elif key in ("valueincvat", "valueexcvat") and start_key == "validfrom":
        if fields.get("paymentmethod") == "NON_DIRECT_DEBIT":  # Octopus lists both methods
            return None
        unit = unit or "pence"
    end = next((fields[end_key] for end_key in END_KEYS if end_key in fields), None)
    if end is None and "validto" in fields:
        end = OPEN_END
    unit_name = _detect_unit(unit or value_key or key)
    return _Entry(fields[start_key], end, _parse_value(value), unit_name, "utc" in start_key)


def _select_zone(values: Mapping[str, Any], zone_name: str | None) -> Any:
    if zone_name in values:
        return values[zone_name or ""]
    if zone_name is None and len(values) == 1:
        return next(iter(values.values()))
    raise _build_error(f"set `value` to a bidding zone: one of {format_excerpt(list(values))}")


def _iter_table_entries(text: str, value_header: str | None) -> Iterator[_Entry]:
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if not lines:
        return
    delimiter = next((mark for mark in "\t;" if mark in lines[0]), ",")
    try:
        header, *rows = csv.reader(lines, delimiter=delimiter)
    except csv.Error as error:
        raise _build_error(f"the prices are not valid CSV: {error}") from None
    header = [name.strip() for name in header]
    if header[0][:1].isdecimal() and len(header) == 2:
        header, rows = ["start", "price"], [header, *rows]
    end_indices = [index for index, name in enumerate(header) if _END_HEADER.search(name)]
    time_indices = [
        index
        for index, name in enumerate(header)
        if _START_HEADER.search(name) and index not in end_indices and "wh" not in name.lower()
    ] or [0]
    start_index = next((index for index in time_indices if "utc" in header[index].lower()), None)
    is_utc, start_index = start_index is not None, start_index or time_indices[0]
    value_index = _find_value_column(header, {*time_indices, *end_indices}, value_header)
    unit = _detect_unit(header[value_index])
    if "valid_from" in header and header[value_index].endswith("_vat"):
        unit = "cents_per_kwh"
    for row in rows:
        cells = [cell.strip() for cell in row] + [""] * len(header)
        start, _, end = cells[start_index].partition(" - ")  # ENTSO-E has both in one cell
        end = end or (cells[end_indices[0]] if end_indices else "")
        if _TIME_OF_DAY.fullmatch(cells[start_index + 1]):
            start = f"{start} {cells[start_index + 1]}"
        end = "" if _TIME_OF_DAY.fullmatch(end) else end
        yield _Entry(start, end or None, _parse_value(cells[value_index]), unit, is_utc)


def _find_value_column(header: Sequence[str], time_indices: set[int], name: str | None) -> int:
    indices = [index for index in range(len(header)) if index not in time_indices]
    if name:
        matches = [index for index in indices if header[index] == name] or [
            index for index in indices if name.lower() in header[index].lower()
        ]
    else:
        matches = (
            [index for index in indices if _normalize_key(header[index]) in VALUE_KEYS[:2]]
            or [index for index in indices if _PRICE_HEADER.search(header[index])]
            or indices
        )
    if len(matches) != 1:
        names = [header[index] for index in matches or indices]
        raise _build_error(
            f"set `value` to the column of the price: one of {format_excerpt(names)}"
        )
    return matches[0]


def _build_series(entries: Sequence[_Entry], zone: tzinfo) -> PriceSeries:
    """Sort `entries`. One without an end lasts as long as the spacing of its neighbours."""
    parsers = [build_timestamp_parser(None, time_zone) for time_zone in (zone, UTC)]

    def parse_time_s(timestamp: Any, is_utc: bool, reference_s: float) -> int:
        if isinstance(timestamp, str):
            timestamp = _DAY_FIRST.sub(r"\3-\2-\1", timestamp.partition(" (")[0])
        try:
            return round(parsers[is_utc](timestamp, reference_s))
        except PayloadError:
            message = f"the time {format_excerpt(timestamp)} is not ISO 8601, D.M.Y or Unix time"
            raise _build_error(message) from None

    rows: dict[int, tuple[float, float, float]] = {}
    for start, end, value, unit, is_utc in entries:
        start_s = parse_time_s(start, is_utc, 0)
        if start_s in rows:  # a repeated local time, at the end of daylight saving time
            start_s = parse_time_s(start, is_utc, start_s + HOUR_S)
        end_s = nan if end is None else parse_time_s(end, is_utc, start_s + HOUR_S / 2 + 1)
        rows[start_s] = (end_s if end_s > start_s else nan, value, PRICE_SCALES[unit])
    starts_s = np.array(sorted(rows), np.int64)
    ends_s, values, scales = np.array([rows[start_s] for start_s in starts_s.tolist()]).T
    steps_s = np.diff(starts_s)
    durations_s = np.full(len(starts_s), HOUR_S)
    if len(steps_s):
        # A step that is longer than both of its neighbours is a gap.
        padded_s = np.pad(steps_s, 1, "reflect")
        usual_s = np.minimum(steps_s, np.maximum(padded_s[:-2], padded_s[2:]))
        usual_s = np.where(steps_s > MAX_STEP_RATIO * usual_s, usual_s, steps_s)
        durations_s = np.append(usual_s, usual_s[-1])
    ends_s = np.where(np.isnan(ends_s), starts_s + durations_s, ends_s).astype(np.int64)
    ends_s[:-1] = np.minimum(ends_s[:-1], starts_s[1:])
    is_published = ~np.isnan(values)
    return PriceSeries._make(column[is_published] for column in (starts_s, ends_s, values, scales))


def _parse_value(value: Any) -> float:
    if value is None or value in ("", "-", "n/e", "N/A", "unknown", "unavailable"):
        return nan
    text = str(value).replace("−", "-").replace("\N{NO-BREAK SPACE}", "").replace(" ", "")
    if text.rfind(",") > text.rfind("."):
        text = text.replace(".", "").replace(",", ".")
    try:
        number = float(text.replace(",", ""))
    except ValueError:
        number = nan
    if not isfinite(number):
        raise _build_error(f"the price {format_excerpt(value)} is not a number")
    return number


def _detect_unit(label: str) -> PriceUnit:
    label = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", label).lower()
    if "mwh" in label.replace(" ", ""):
        return "per_mwh"
    return "cents_per_kwh" if _CENTS.search(label) else "per_kwh"


def _normalize_key(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


def _build_error(message: str) -> PayloadError:
    return PayloadError(REJECTION_REASON, message)
