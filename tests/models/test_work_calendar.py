import tomllib
from datetime import date

import numpy as np
import pytest
from pydantic import ValidationError

from loadlens.errors import InputError
from loadlens.models.work_calendar import (
    CLOSURE,
    HOLIDAY,
    REGULAR,
    CalendarSettings,
    build_calendar,
)


def get_kinds(toml: str, *days: str) -> list[int]:
    calendar = CalendarSettings.model_validate(tomllib.loads(toml)).calendar
    return calendar.get_day_kinds(np.array(days, "datetime64[D]").astype(np.int64)).tolist()


@pytest.mark.parametrize(
    ("toml", "holiday", "regular_day"),
    [
        ('holidays = "US"', "2013-07-04", "2013-07-05"),
        ('holidays = "us"', "2040-11-22", "2040-11-21"),
        ('holidays = "DE-BY"', "2027-01-06", "2027-01-07"),
        ('holidays = "de-bayern"', "2027-01-06", "2027-01-07"),
        ('holidays = "DE"', "2027-01-01", "2027-01-06"),
        ("holidays = [2027-01-04]", "2027-01-04", "2027-01-01"),
        ('holidays = ["2027-01-04"]', "2027-01-04", "2027-01-01"),
        ('holidays = ["US", 2027-01-04]', "2027-01-04", "2027-01-05"),
    ],
)
def test_holidays_accept_regions_and_dates(toml, holiday, regular_day):
    assert get_kinds(toml, holiday, regular_day) == [HOLIDAY, REGULAR]


@pytest.mark.parametrize(
    "closures",
    ["[[2026-12-24, 2027-01-02]]", '["2026-12-24..2027-01-02"]', '"2026-12-24/2027-01-02"'],
)
def test_closure_includes_its_first_and_last_day(closures):
    days = "2026-12-23", "2026-12-24", "2027-01-02", "2027-01-03"
    assert get_kinds(f"closures = {closures}", *days) == [REGULAR, CLOSURE, CLOSURE, REGULAR]


def test_flat_pair_of_closure_dates_is_rejected_as_ambiguous():
    with pytest.raises(ValidationError, match=r"\[\[2026-12-24, 2027-01-02\]\] for one range"):
        get_kinds("closures = [2026-12-24, 2027-01-02]")


@pytest.mark.parametrize(
    ("holidays", "closures", "message"),
    [
        ("XX", (), "holidays: 'XX' is neither a date nor a known ISO 3166 code"),
        ("utils", (), "holidays: 'utils' is neither"),
        ("DE-ZZ", (), "DE has no region 'ZZ'; choose from BB, BE"),
        (["2027-02-30"], (), "'2027-02-30' is not a date"),
        ((), ["2027-01-02..2026-12-24"], "closures: the last day, 2026-12-24, is before the first"),
    ],
)
def test_invalid_entry_error_names_the_remedy(holidays, closures, message):
    with pytest.raises(InputError, match=message):
        build_calendar(holidays, closures)


def test_settings_survive_a_json_round_trip():
    settings = CalendarSettings(holidays=["US", date(2027, 1, 4)], closures=["2027-08-01"])
    assert CalendarSettings.model_validate_json(settings.model_dump_json()) == settings
