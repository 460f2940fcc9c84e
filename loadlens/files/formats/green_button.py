"""Reader for Green Button XML, an Atom feed of ESPI resources."""

import re
from calendar import Calendar
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple
from xml.etree.ElementTree import Element, ParseError, iterparse

import polars as pl

from loadlens.errors import InputError
from loadlens.files.diagnostics import Diagnostics
from loadlens.files.grid import Grid, add_line_numbers, get_site_name
from loadlens.files.limits import MAX_UNCOMPRESSED_BYTES
from loadlens.files.timestamps import MAX_OFFSET_S
from loadlens.models.readings import DAY_S, HOUR_S

HEADERS = ["home", "channel", "unit", "start", "value"]
UNITS = {"72": "Wh", "38": "W"}
DIRECTIONS = {"1": "import", "19": "export", "4": "net"}
ELECTRICITY_COMMODITIES = ("0", "1", "2")  # not stated, secondary metered, primary metered
CUMULATIVE_BEHAVIOURS = ("1", "3", "9")  # bulk quantity, cumulative, summation
NO_DST_RULE = "FFFFFFFF"
NORTH_AMERICAN_DST_RULES = ["360E2000", "B40E2000"]
OFFSET_PATTERN = re.compile(r"[-+]\d\d:?\d\d")


class FeedEntry(NamedTuple):
    """One ESPI resource. `kind` is its element name."""

    kind: str
    links: dict[str, list[str]]  # by relation
    fields: dict[str, str]
    readings: list[tuple[int, int, float, str]]  # start, duration, value, UTC offset as ±HHMM


def read_green_button(path: Path, has_zone: bool) -> Grid:
    """Read the electricity readings of at most one hour in `path` as a long-format grid.

    Unless `has_zone`, which means that --timezone is given, the file must define its local time.
    """
    if path.stat().st_size > MAX_UNCOMPRESSED_BYTES:
        raise InputError(f"{path}: over {MAX_UNCOMPRESSED_BYTES} bytes. Download a shorter period.")
    try:
        with path.open("rb") as file:
            rows = list(_build_rows(list(_iter_entries(file)), path, has_zone))
    except InputError:
        raise
    except (ParseError, ValueError, LookupError, OverflowError, OSError) as error:
        problem = f"this is not well-formed Green Button XML ({str(error)[:200]})"
        raise InputError(f"{path}: {problem}. Download it again.") from None
    if not rows:
        raise InputError(
            f"{path}: no electricity readings of an hour or less. "
            "Download Green Button interval data, not daily or billing totals."
        )
    cells = pl.DataFrame(rows, orient="row")
    return Grid(path, HEADERS, lambda: iter([add_line_numbers(cells, 1)]), position_label="reading")


def _iter_entries(file: BinaryIO) -> Iterator[FeedEntry]:
    for _, element in iterparse(file):
        element.tag = element.tag.rpartition("}")[2]
        if element.tag != "entry":
            continue
        links: dict[str, list[str]] = {}
        for link in element.iterfind("link"):
            links.setdefault(link.get("rel", ""), []).append(link.get("href", "").rstrip("/"))
        for resource in element.iterfind("content/*"):
            fields = {child.tag: (child.text or "").strip() for child in resource}
            readings = [
                _parse_reading(reading)
                for reading in resource.iter("IntervalReading")
                if reading.findtext("value")
            ]
            yield FeedEntry(resource.tag, links, fields, readings)
        element.clear()


def _parse_reading(element: Element) -> tuple[int, int, float, str]:
    period = {part.tag: part.text or "" for part in element.iterfind("timePeriod/*")}
    value, offset = float(element.findtext("value", "")), period.get("timezone", "").strip()
    return int(period["start"]), int(period["duration"]), value, offset


def _build_rows(
    entries: list[FeedEntry], path: Path, has_zone: bool
) -> Iterator[tuple[str, str, str, str, float]]:
    """Return rows that match HEADERS.

    Each interval block is joined to its meter and reading type by its links or, without links, to
    the most recent entry of that kind.
    """
    by_link = {
        (entry.kind, href): entry
        for entry in entries
        for relation in ("self", "related")
        for href in entry.links.get(relation, ())
    }
    latest = {entry.kind: entry for entry in reversed(entries)}

    def resolve_link(kind: str, hrefs: list[str]) -> FeedEntry:
        matches = (by_link[kind, href] for href in hrefs if (kind, href) in by_link)
        return next(matches, latest.get(kind, FeedEntry(kind, {}, {}, [])))

    rows, diagnostics = [], Diagnostics(path)
    is_utc_aligned = all(entry.readings[0][0] % DAY_S == 0 for entry in entries if entry.readings)
    for entry in entries:
        latest[entry.kind] = entry
        if not entry.readings:
            continue
        meter = resolve_link("MeterReading", _list_parent_links(entry))
        usage_point = resolve_link("UsagePoint", _list_parent_links(meter))
        reading_type = resolve_link("ReadingType", meter.links.get("related", [])).fields
        local_time = resolve_link(
            "LocalTimeParameters", usage_point.links.get("related", [])
        ).fields
        name = usage_point.links.get("self", [""])[0].rpartition("/")[2]
        clock = _resolve_clock(local_time, is_utc_aligned, has_zone, diagnostics)
        for channel, unit, start_s, offset, value in _iter_block_rows(entry, reading_type):
            if not (clock or OFFSET_PATTERN.fullmatch(offset)):
                problem = "the file does not define its local time. Give --timezone ZONE"
                raise InputError(f"{path}: {problem}, as in --timezone America/New_York.")
            zone = clock(start_s) if clock else datetime.strptime(offset, "%z").tzinfo
            start = datetime.fromtimestamp(start_s, zone or UTC).replace(tzinfo=zone)
            rows.append((name, channel, unit, start.isoformat(), value))
    has_multiple_sites = len({row[0] for row in rows}) > 1
    return (row if has_multiple_sites else (get_site_name(path), *row[1:]) for row in rows)


def _list_parent_links(entry: FeedEntry) -> list[str]:
    hrefs = entry.links.get("up", []) + entry.links.get("self", [])
    return [href.rsplit("/", levels)[0] for href in hrefs for levels in (0, 1, 2)]


def _iter_block_rows(
    block: FeedEntry, reading_type: dict[str, str]
) -> Iterator[tuple[str, str, int, str, float]]:
    unit = UNITS.get(reading_type.get("uom", ""), "") if reading_type else ""
    channel = DIRECTIONS.get(reading_type.get("flowDirection") or "1", "import")
    if reading_type and not (
        unit and (reading_type.get("commodity") or "0") in ELECTRICITY_COMMODITIES
    ):
        return
    if reading_type.get("accumulationBehaviour") in CUMULATIVE_BEHAVIOURS:
        channel += " total"
    scale = 10.0 ** int(reading_type.get("powerOfTenMultiplier") or 0)
    for start_s, duration_s, value, offset in block.readings:
        if duration_s <= HOUR_S:
            yield channel, unit, start_s, offset, value * scale


def _resolve_clock(
    local_time: dict[str, str], is_utc_aligned: bool, has_zone: bool, diagnostics: Diagnostics
) -> Callable[[int], timezone | None] | None:
    """Return a function of Unix time that gives its zone, or None if `local_time` defines none.

    The function gives None if the file's times are clock times. `is_utc_aligned` means that every
    block starts at midnight UTC.
    """
    rules = [local_time.get(key, "").upper() for key in ("dstStartRule", "dstEndRule")]
    standard_s, dst_s = (
        int(text) if re.fullmatch(r"[-+]?\d{1,5}", text := local_time.get(key, "")) else None
        for key in ("tzOffset", "dstOffset")
    )
    if standard_s == 0 and rules[0].startswith(NORTH_AMERICAN_DST_RULES[0][:4]):  # no such zone
        standard_s = None
        if is_utc_aligned:
            reason = "as the file has American daylight saving rules but a UTC offset of 0"
            diagnostics.warn_once("clock", f"times are read as local clock times, {reason}")
            return lambda _: None
    if has_zone:
        return lambda _: UTC
    if standard_s is None or abs(standard_s) > MAX_OFFSET_S:
        return None
    if not dst_s or any(rule.strip("0") in ("", NO_DST_RULE) for rule in rules):
        return lambda _: timezone(timedelta(seconds=standard_s))
    if not all(map(_is_valid_dst_rule, rules)):
        if not -9 * HOUR_S <= standard_s <= -3.5 * HOUR_S:
            return None
        rules = NORTH_AMERICAN_DST_RULES
        diagnostics.warn_once("dst", "malformed daylight saving rules are replaced by America's")
    return lambda time_s: timezone(
        timedelta(seconds=_compute_utc_offset_s(time_s, standard_s, dst_s, rules))
    )


def _is_valid_dst_rule(rule: str) -> bool:
    try:
        return len(rule) == 8 and bool(_decode_dst_rule(rule, 2024))
    except ValueError, LookupError:
        return False


def _compute_utc_offset_s(time_s: int, standard_s: int, dst_s: int, rules: list[str]) -> int:
    year = datetime.fromtimestamp(time_s, UTC).year
    dst_start_s = _decode_dst_rule(rules[0], year) - standard_s
    dst_end_s = _decode_dst_rule(rules[1], year) - standard_s - dst_s
    is_dst = (dst_start_s <= time_s) ^ (dst_end_s <= time_s) ^ (dst_end_s < dst_start_s)
    return standard_s + dst_s * is_dst


@lru_cache
def _decode_dst_rule(text: str, year: int) -> float:
    """Return the clock time, in seconds since 1970, of ESPI's bit-packed DST rule in `year`."""
    rule = int(text, 16)
    month, operator, day = rule >> 28, rule >> 25 & 7, rule >> 20 & 31
    weekday, hour, second = (rule >> 17 & 7) - 1, rule >> 12 & 31, rule & 0xFFF
    days = [
        month_day
        for month_day, day_of_week in Calendar().itermonthdays2(year, month)
        if month_day and day_of_week == weekday
    ]
    if operator == 1:
        day = min(month_day for month_day in days if month_day >= day)
    elif operator > 1:
        day = days[-1 if operator == 7 else operator - 2]
    return datetime(year, month, day, hour, tzinfo=UTC).timestamp() + second
