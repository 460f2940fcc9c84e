"""Command-line options of the commands that read files."""

from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

lazy from loadlens.files.options import ReadOptions


def _parse_timezone(
    _context: click.Context, _option: click.Parameter, name: str | None
) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise click.BadParameter(f"{name!r} is not a zone name such as Europe/Berlin") from None


def _parse_column_mappings(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    parts = [text.partition("=") for text in texts]
    if not all(name.strip() and header.strip() for name, _, header in parts):
        raise click.BadParameter("write NAME=HEADER, such as mains=Aggregate")
    return tuple((name.strip(), header.strip()) for name, _, header in parts)


FILE_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "timezone": (
        "--timezone",
        {
            "metavar": "ZONE",
            "callback": _parse_timezone,
            "help": "The site's zone. Without it, a timestamp's own clock time is local time.",
        },
    ),
    "unit": (
        "--unit",
        {
            "type": click.Choice(["W", "kW", "Wh", "kWh", "MWh"], case_sensitive=False),
            "help": "The unit of energy or power columns whose header names none.",
        },
    ),
    "kind": (
        "--kind",
        {
            "type": click.Choice(["interval", "register", "power"]),
            "help": "Whether values are energy in each interval, a running total or power.",
        },
    ),
    "stamp": (
        "--stamp",
        {
            "type": click.Choice(["start", "end"]),
            "help": "Which end of its interval a row's time marks.",
        },
    ),
    "date_order": (
        "--date-order",
        {"type": click.Choice(["dmy", "mdy", "ymd"]), "help": "How to read 01/02/03."},
    ),
    "decimal": (
        "--decimal",
        {"type": click.Choice(["point", "comma"]), "help": "The decimal mark in 1,234 and 1.234."},
    ),
    "columns": (
        "--column",
        {
            "metavar": "NAME=HEADER",
            "multiple": True,
            "callback": _parse_column_mappings,
            "help": "What a column holds: timestamp, home, mains, solar, a category... Repeatable.",
        },
    ),
    "ignore": (
        "--ignore",
        {"metavar": "HEADER", "multiple": True, "help": "A column to exclude. Repeatable."},
    ),
    "sheet": ("--sheet", {"metavar": "NAME", "help": "The sheet of a workbook."}),
    "encoding": (
        "--encoding",
        {"metavar": "NAME", "default": "utf-8-sig", "help": "The text encoding, if not UTF-8."},
    ),
    "first_time": (
        "--first-time",
        {
            "type": datetime.fromisoformat,
            "metavar": "TIME",
            "help": "The ISO time of the first row, for a table without times.",
        },
    ),
    "step_s": (
        "--step",
        {
            "type": click.IntRange(1, 3600),
            "metavar": "SECONDS",
            "help": "The time from one row to the next, where the file does not show it.",
        },
    ),
}


def add_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with FILE_OPTIONS, which it receives as `options: ReadOptions`."""

    @wraps(command)
    def call_with_options(*args: Any, **kwargs: Any) -> None:
        options = ReadOptions(**{name: kwargs.pop(name) for name in FILE_OPTIONS})
        command(*args, options=options, **kwargs)

    decorated: Callable[..., None] = call_with_options
    for name, (flag, settings) in reversed(FILE_OPTIONS.items()):
        decorated = click.option(flag, name, **settings)(decorated)
    return decorated


scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Distribute the sites of Parquet data sets to the workers of this Dask scheduler.",
)
