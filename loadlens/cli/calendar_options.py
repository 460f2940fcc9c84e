"""The options that define a building's holidays and closures."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

lazy from loadlens.models.work_calendar import build_calendar


def add_calendar_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the calendar's options to `command`, which receives them as `calendar: WorkCalendar`."""

    @click.option(
        "--country",
        "--holiday",
        "holidays",
        metavar="CODE|DATE,...",
        multiple=True,
        help="A building's holidays: a country or region, such as US or DE-BY, or dates. "
        "Repeatable.",
    )
    @click.option(
        "--closure",
        "closures",
        metavar="FIRST..LAST",
        multiple=True,
        help="A range of dates on which the building is closed. Repeatable.",
    )
    @wraps(command)
    def call_with_calendar(
        holidays: tuple[str, ...], closures: tuple[str, ...], **kwargs: Any
    ) -> None:
        entries = [entry for text in holidays for entry in text.split(",") if entry.strip()]
        command(calendar=build_calendar(entries, closures), **kwargs)

    return call_with_calendar
