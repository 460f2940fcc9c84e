"""A building's public holidays and closures."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainValidator, ValidationError
lazy import holidays as holiday_library

from loadlens.arrays import Bools, Ints
from loadlens.errors import InputError

REGULAR, HOLIDAY, CLOSURE = range(3)
EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
RANGE_SEPARATOR = re.compile(r"\s*(?:\.\.|/)\s*")
CLOSURE_EXAMPLE = "[2026-12-24, 2027-01-02] or 2026-12-24..2027-01-02"


@dataclass(frozen=True)
class WorkCalendar:
    """The days, other than weekends, on which a building does not follow its weekly schedule."""

    regions: tuple[str, ...] = ()  # ISO 3166 codes, such as "US" or "DE-BY"
    dates: frozenset[date] = frozenset()  # additional holidays
    closures: tuple[tuple[date, date], ...] = ()  # the first and the last day of each

    def __bool__(self) -> bool:
        return bool(self.regions or self.dates or self.closures)

    def get_day_kinds(self, days: Ints) -> Ints:
        """Return REGULAR, HOLIDAY or CLOSURE for each of `days`, in local days since 1970."""
        kinds = np.full(len(days), REGULAR, np.int64)
        if not (self and len(days)):
            return kinds
        kinds[np.isin(days, list(self.find_holidays(int(days.min()), int(days.max()))))] = HOLIDAY
        for first, last in self.closures:
            kinds[(days >= get_day_number(first)) & (days <= get_day_number(last))] = CLOSURE
        return kinds

    def find_holidays(self, first_day: int, last_day: int) -> dict[int, str]:
        """Return the names, by day, of at least the holidays from `first_day` to `last_day`."""
        names = dict.fromkeys(map(get_day_number, self.dates), "")
        for year in range(get_date(first_day).year, get_date(last_day).year + 1):
            for region in self.regions:
                names |= _get_public_holidays(region, year)
        return names

    def is_day_off(self, days: Ints) -> Bools:
        """Return whether each of `days`, in local days since 1970, is a holiday or a closure."""
        is_off: Bools = self.get_day_kinds(days) != REGULAR
        return is_off


EMPTY_CALENDAR = WorkCalendar()


def get_day_number(day: date) -> int:
    """Return the number of days from 1 January 1970 to `day`."""
    return day.toordinal() - EPOCH_ORDINAL


def get_date(day_number: int) -> date:
    """Return the date that is `day_number` days after 1 January 1970."""
    return date.fromordinal(day_number + EPOCH_ORDINAL)


@lru_cache(maxsize=1024)
def _get_public_holidays(region: str, year: int) -> dict[int, str]:
    country, _, subdivision = region.partition("-")
    days = holiday_library.country_holidays(country, subdivision or None, years=year)
    # A substitute day, such as "Independence Day (observed)", has its holiday's name.
    return {get_day_number(day): name.partition(" (")[0] for day, name in days.items()}


def _parse_region(text: str) -> str:
    """Return `text` as `COUNTRY` or `COUNTRY-SUBDIVISION`, in the holidays library's spelling."""
    country, _, subdivision = text.strip().replace("_", "-").partition("-")
    country = country.upper()
    try:
        if not re.fullmatch("[A-Z]{2,3}", country):
            raise NotImplementedError
        entity = holiday_library.country_holidays(country)
    except NotImplementedError:
        raise ValueError(
            f"{text!r} is neither a date nor a known ISO 3166 code; give a country such as US, "
            "a region such as DE-BY, or a date such as 2027-01-01"
        ) from None
    if not subdivision:
        return country
    codes = {code.upper(): code for code in entity.subdivisions}
    codes |= {alias.upper(): code for alias, code in entity.subdivisions_aliases.items()}
    if subdivision.upper() not in codes:
        choices = ", ".join(entity.subdivisions)
        remedy = f"choose from {choices}" if choices else f"write {country} alone"
        raise ValueError(f"{country} has no region {subdivision!r}; {remedy}")
    return f"{country}-{codes[subdivision.upper()]}"


class _Day(BaseModel):
    day: date


def _parse_date(value: Any) -> date:
    try:
        return _Day(day=value).day
    except ValidationError:
        raise ValueError(f"{value!r} is not a date; write it as 2027-01-01") from None


def _parse_holiday(value: Any) -> date | str:
    is_region = isinstance(value, str) and not value.strip()[:1].isdigit()
    return _parse_region(value) if is_region else _parse_date(value)


def _parse_closure(value: Any) -> tuple[date, date]:
    bounds = RANGE_SEPARATOR.split(value.strip()) if isinstance(value, str) else value
    if isinstance(bounds, date):
        bounds = [bounds]
    if not isinstance(bounds, list | tuple) or len(bounds) not in (1, 2):
        raise ValueError(f"give the first and the last day, as {CLOSURE_EXAMPLE}")
    first, last = _parse_date(bounds[0]), _parse_date(bounds[-1])
    if last < first:
        raise ValueError(f"the last day, {last}, is before the first, {first}; swap them")
    return first, last


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | date) else value


def _validate_closure_list(value: Any) -> Any:
    # [first, last] could be one range or two single days.
    if isinstance(value, list) and len(value) == 2 and all(isinstance(v, date) for v in value):
        first, last = value
        raise ValueError(
            f"write [[{first}, {last}]] for one range, or [[{first}], [{last}]] for two days"
        )
    return _wrap_scalar(value)


type Holiday = Annotated[date | str, PlainValidator(_parse_holiday)]
type Closure = Annotated[tuple[date, date], BeforeValidator(_parse_closure)]


class CalendarSettings(BaseModel):
    """The keys of a `[[building]]` entry that define its `WorkCalendar`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    holidays: Annotated[frozenset[Holiday], BeforeValidator(_wrap_scalar)] = frozenset()
    closures: Annotated[tuple[Closure, ...], BeforeValidator(_validate_closure_list)] = ()

    @property
    def calendar(self) -> WorkCalendar:
        """The calendar that `holidays` and `closures` define."""
        return WorkCalendar(
            tuple(sorted(entry for entry in self.holidays if isinstance(entry, str))),
            frozenset(entry for entry in self.holidays if isinstance(entry, date)),
            tuple(sorted(self.closures)),
        )


def build_calendar(
    holidays: str | Iterable[date | str] = (), closures: Iterable[str | tuple[date, date]] = ()
) -> WorkCalendar:
    """Return the calendar of `holidays` (region codes and dates) and `closures` (date ranges).

    Raises InputError for an invalid entry.
    """
    try:
        return CalendarSettings.model_validate(
            {"holidays": holidays, "closures": closures}
        ).calendar
    except ValidationError as error:
        details = error.errors()[0]
        message = details["msg"].removeprefix("Value error, ")
        raise InputError(f"{details['loc'][0]}: {message}") from None
