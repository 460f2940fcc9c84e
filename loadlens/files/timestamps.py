"""Parsing of dates, times of day and timestamps into clock times and UTC offsets."""

import re
from collections.abc import Callable, Collection
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from loadlens.arrays import Floats, Ints
from loadlens.files.grid import factorize
from loadlens.files.header_patterns import normalize_header
from loadlens.models.readings import DAY_S, HOUR_S

DATE_ORDERS = ("dmy", "mdy", "ymd")
MONTH_PREFIXES = (
    "jan|ene|gen",
    "feb|fev",
    "mar|mrz|maa|mrt",
    "apr|avr|abr",
    "may|mai|mei|mag",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|aou|ago",
    "sep|set",
    "oct|okt|ott",
    "nov",
    "dec|dez|dic",
)
MONTH_PATTERN = re.compile("|".join(rf"\b({names})[a-z]*" for names in MONTH_PREFIXES))
NUMERIC_DATE_PATTERN = re.compile(r"(?:[^\W\d]+\.?,? )?(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?")
COMPACT_DATE_PATTERN = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
UNIX_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


@lru_cache(maxsize=65536)
def parse_epoch_day(text: str, order: str) -> int | None:
    """Return `text` as days since 1970, or None if it is invalid in the field `order`.

    A date that starts with a four-digit year is valid in every order.
    """
    parts = _split_date(text, order) if len(text) <= 40 else None
    if parts is None or len(parts[0]) not in (2, 4):
        return None
    year, month, day = map(int, parts)
    if len(parts[0]) == 2:
        year += 2000 if year < 70 else 1900
    try:
        return date(year, month, day).toordinal() - UNIX_EPOCH_ORDINAL
    except ValueError:
        return None


def _split_date(text: str, order: str) -> tuple[str, str, str] | None:
    if match := COMPACT_DATE_PATTERN.fullmatch(text):
        return match[1], match[2], match[3]
    if match := NUMERIC_DATE_PATTERN.fullmatch(text):
        numbers = match[1], match[3], match[4]
        fields = dict(zip("ymd" if len(match[1]) == 4 else order, numbers, strict=True))
        return fields["y"], fields["m"], fields["d"]
    normalized = normalize_header(re.sub(r"(\d+)(st|nd|rd|th)?", r" \1 ", text))
    numbers_in_text = re.findall(r"\d+", normalized)
    months = list(MONTH_PATTERN.finditer(normalized))
    if len(numbers_in_text) != 2 or not months:
        return None
    day, year = numbers_in_text if len(numbers_in_text[0]) <= 2 else reversed(numbers_in_text)
    return year, str(months[-1].lastindex), day  # last match: "mardi" also matches "mar"


def is_date(text: str) -> bool:
    """Return whether `text` is a valid date in any of DATE_ORDERS."""
    return any(parse_epoch_day(text, order) is not None for order in DATE_ORDERS)


def find_valid_date_orders(texts: Collection[str]) -> list[str]:
    """Return the orders that parse the most `texts`, omitting those with duplicate results."""
    order_by_days: dict[tuple[int | None, ...], str] = {}
    for order in DATE_ORDERS:
        order_by_days.setdefault(tuple(parse_epoch_day(text, order) for text in texts), order)
    min_invalid_count = min(days.count(None) for days in order_by_days)
    return [order for days, order in order_by_days.items() if days.count(None) == min_invalid_count]


def narrow_date_orders(texts: Collection[str], orders: list[str]) -> list[str]:
    """Return the subset of `orders` in which `texts` best form consecutive days.

    Ties are resolved by convention: dots imply day first, and slashes exclude year first.
    """
    consecutive_counts = {}
    for order in orders:
        days = {day for text in texts if (day := parse_epoch_day(text, order)) is not None}
        consecutive_counts[order] = sum(day + 1 in days for day in days)
    max_count = max(consecutive_counts.values())
    remaining = [order for order in orders if 2 * consecutive_counts[order] >= max_count]
    if "dmy" in remaining and all("." in text for text in texts if is_date(text)):
        return ["dmy"]
    if len(remaining) > 1 and all("/" in text for text in texts if is_date(text)):
        return [order for order in remaining if order != "ymd"]
    return remaining


ISO_PREFIX_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]"
DATE_TIME_PATTERN = (
    r"(?is)^(.*?)(?:(?:[\s,_]+|T|:)([0-9]{1,2}(?:[:h][0-9]{2}.*|\s*[ap]m.*|\.[0-9]{2}$)))?$"
)
COMPACT_TIMESTAMP_PATTERN = (
    r"^((?:19|20)[0-9]{6})[T ]?([0-9]{2})([0-9]{2})([0-9]{2})?(Z|[+-][0-9:]+)?$"
)
TIME_OF_DAY_PATTERN = (
    r"(?i)^(?<hour>[0-9]{1,2})(?:[:h.](?<minute>[0-9]{2}))?(?::(?<second>[0-9]{2}(?:[.,][0-9]+)?))?"
    r"\s*(?:(?<meridiem>[ap])\.?m\.?)?\s*(?:(?:-\s|–|to\s).*|(?<zone>[a-z]{1,4})?\s*"
    r"(?:(?<sign>[+-])(?<hours>[0-9]{1,2}):?(?<minutes>[0-5][0-9])?)?(?:\[.*\]|\s[a-z]+|\*)?)$"
)
# CST and IST are ambiguous, so times with those abbreviations are treated as naive.
ZONE_OFFSET_HOURS = (
    {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "BST": 1, "WEST": 1}
    | {"CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2, "EEST": 3}
    | {"EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
    | {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
)
MAX_OFFSET_S = 14 * HOUR_S
UNIX_EPOCH_SERIAL_DAY = 25569

type DateParser = Callable[[list[str]], Floats]


class ParsedTimes(NamedTuple):
    """Clock times as written, in seconds. NaN marks an invalid time or a missing offset."""

    clock_s: Floats
    offset_s: Floats
    has_hour_24: bool = False


def split_timestamps(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Split `texts` into a series of dates and a series of times of day."""
    if texts.str.contains(ISO_PREFIX_PATTERN).all():
        return texts.str.head(10), texts.str.slice(11)
    expanded = texts.str.strip_chars().str.replace(
        COMPACT_TIMESTAMP_PATTERN, "${1} ${2}:${3}:${4}${5}"
    )
    dates, times = expanded.str.extract_groups(DATE_TIME_PATTERN).struct.unnest()
    return dates, times.str.replace(r":($|[Z+-])", "${1}")


def parse_times_of_day(texts: pl.Series, allow_ranges: bool = False) -> ParsedTimes:
    """Parse `texts` as seconds since midnight, with their UTC offsets.

    With `allow_ranges`, 00:00-00:15 is an interval rather than a time with an offset.
    """
    uniques, codes = factorize(texts)
    normalized = uniques.str.strip_chars().str.replace(r"^(1899-12-3[01]|1904-01-01) ", "")
    normalized = normalized.str.replace(r"^1900-01-01 00", "24")  # how spreadsheets store 24:00
    if allow_ranges:
        normalized = normalized.str.replace(r"^([0-9]{1,2}:[0-9]{2})-[0-9]{1,2}:[0-9]{2}$", "${1}")
    parts = normalized.str.extract_groups(TIME_OF_DAY_PATTERN).struct.unnest()

    def parse_group(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64)

    hour, meridiem = parse_group("hour"), pl.col("meridiem").str.to_lowercase()
    minute, second = parse_group("minute").fill_null(0), parse_group("second").fill_null(0)
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "p"))
    time_s = hour * HOUR_S + minute * 60 + second
    numeric_offset_s = parse_group("hours") * HOUR_S + parse_group("minutes").fill_null(0) * 60
    named_offset_s = (
        pl.col("zone").str.to_uppercase().replace_strict(ZONE_OFFSET_HOURS, default=None) * HOUR_S
    )
    offset_s = pl.when(pl.col("sign") == "-").then(-numeric_offset_s).otherwise(numeric_offset_s)
    valid = (time_s <= DAY_S) & (minute < 60) & (second < 61)
    time, offset = parts.select(
        time=pl.when(valid & (numeric_offset_s.fill_null(0) <= MAX_OFFSET_S)).then(time_s),
        offset=offset_s.fill_null(named_offset_s),
    )
    if not allow_ranges and offset.n_unique() > 6:
        return parse_times_of_day(texts, allow_ranges=True)
    return ParsedTimes(
        time.to_numpy()[codes], offset.to_numpy()[codes], bool((time == DAY_S).any())
    )


def parse_timestamps(texts: pl.Series, parse_dates: DateParser) -> ParsedTimes:
    """Parse dates with an optional time. `parse_dates` maps unique dates to epoch days."""
    codes: Ints | slice
    has_repeats = texts.approx_n_unique() < len(texts) / 2  # type: ignore[operator]
    uniques, codes = factorize(texts) if has_repeats else (texts.fill_null(""), slice(None))
    dates, times = split_timestamps(uniques)
    days, day_codes = factorize(dates)
    time = parse_times_of_day(times.fill_null("0"))
    clock_s = parse_dates(days.to_list())[day_codes] * DAY_S + time.clock_s
    return ParsedTimes(clock_s[codes], time.offset_s[codes], time.has_hour_24)


def convert_numeric_times(numbers: Floats) -> ParsedTimes:
    """Convert Unix times (s, ms, µs or ns) or spreadsheet serial days."""
    is_unix = numbers >= 1e8
    with np.errstate(all="ignore"):
        scale_exponent = np.clip(np.floor((np.log10(numbers) - 8) / 3), 0, 3)
        serial_s = np.round((numbers - UNIX_EPOCH_SERIAL_DAY) * DAY_S)
    return ParsedTimes(
        np.where(is_unix, numbers / 1000**scale_exponent, serial_s), np.where(is_unix, 0.0, np.nan)
    )


def convert_temporal_column(times: pl.Series) -> ParsedTimes:
    """Convert a polars Date or Datetime column."""
    if isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone:
        clock_s = _to_epoch_seconds(times.dt.replace_time_zone(None))
        return ParsedTimes(clock_s, np.round(clock_s - _to_epoch_seconds(times)))
    return ParsedTimes(_to_epoch_seconds(times), np.full(len(times), np.nan))


def _to_epoch_seconds(times: pl.Series) -> Floats:
    return (times.dt.epoch("ms") / 1000).to_numpy()
