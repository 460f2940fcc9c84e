"""Formats numbers and times for display. A missing value is shown as MISSING_TEXT."""

from datetime import datetime, tzinfo
from math import isnan

from loadlens.models.calendar import Week, format_local_time
from loadlens.models.readings import HOUR_S

MISSING_TEXT = "–"
NBSP = "\N{NO-BREAK SPACE}"


def format_decimal(value: float | None) -> str:
    """Format `value` with one decimal place, or with none from a magnitude of 100."""
    if value is None or isnan(value):
        return MISSING_TEXT
    return _format_fixed_point(value, 0 if abs(value) >= 99.95 else 1)


def format_quantity(value: float | str | None, unit: str = "") -> str:
    """Format `value` and `unit` with three significant digits, or as an integer from 100."""
    if value is None or isinstance(value, str):
        return value or MISSING_TEXT
    if abs(value) >= 100:
        number = _format_fixed_point(value, 0)
    else:
        number = f"{value + 0.0:.3g}".replace("-", "−")
    return f"{number}{NBSP}{unit}" if unit else number


def format_money(value: float | None, currency: str, decimals: int = 2) -> str:
    """Format `value` after a `currency` symbol (€2.00) or before a code (2.00 EUR)."""
    if value is None or isnan(value):
        return MISSING_TEXT
    number = _format_fixed_point(value, decimals)
    if currency[-1:].isalpha() or currency.endswith("."):
        return f"{number}{NBSP}{currency}"
    return f"−{currency}{number[1:]}" if number.startswith("−") else f"{currency}{number}"


def format_signed(value: float) -> str:
    """Format `value` like `format_decimal`, with a plus sign if it is positive."""
    number = format_decimal(value)
    return f"+{number}" if round(value, 1) > 0 else number


def format_percent(fraction: float) -> str:
    """Format `fraction` (1 is 100%) as an integer percentage, or as `<1%`."""
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_datetime(time_s: float | None, zone: tzinfo) -> str:
    """Format Unix time `time_s` in `zone` with `format_local_time`, or None as missing."""
    return MISSING_TEXT if time_s is None else format_local_time(time_s, zone)


def format_time(time_s: float, zone: tzinfo, pattern: str) -> str:
    """Format Unix time `time_s` in `zone` with the strftime `pattern`."""
    return datetime.fromtimestamp(time_s, zone).strftime(pattern)


def format_date_range(from_s: int, until_s: int, zone: tzinfo) -> str:
    """Format the local dates from `from_s` to `until_s` (exclusive), as in `3 – 9 Mar 2025`.

    Both bounds are moved one hour inward, because a week boundary is not at midnight in every zone.
    """
    first = datetime.fromtimestamp(from_s + HOUR_S, zone)
    last = datetime.fromtimestamp(max(until_s - HOUR_S, from_s + HOUR_S), zone)
    start = str(first.day)
    if first.year != last.year:
        start += f" {first:%b %Y}"
    elif first.month != last.month:
        start += f" {first:%b}"
    end = f"{last.day} {last:%b %Y}"
    return end if first.date() == last.date() else f"{start} – {end}"


def format_week_start(week: Week, zone: tzinfo) -> str:
    """Return the ISO date of the Monday of `week`, which identifies the week in URLs."""
    return datetime.fromtimestamp(week.start_s + HOUR_S, zone).date().isoformat()


def _format_fixed_point(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0.0:,.{decimals}f}".replace("-", "−")
