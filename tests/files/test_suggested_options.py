"""Every option that an error suggests resolves that error."""

import re
import shlex
from datetime import datetime

import click
import numpy as np
import pytest

from loadlens.cli.file_options import add_file_options
from loadlens.errors import InputError
from loadlens.files.homes import read_homes
from tests.support.tables import make_loads, make_times, write_lines

ROWS = list(zip(make_times(30), make_loads(30), strict=True))
SPRING, AUTUMN = datetime(2024, 3, 31), datetime(2024, 10, 27)


def format_table(header, row, rows=ROWS):
    return "\n".join([header, *(row.format(t=t, k=k, twice=2 * k, w=1000 * k) for t, k in rows)])


# The file, the options that cause the error, and values for the placeholders in its message.
CASES = {
    "unit": (format_table("time,value", "{t},{k}"), "", {}),
    "unit of a tidy file": (
        format_table("timestamp,mains", "{t},{w}"),
        "",
        {"--unit": "W", "--kind": "power"},
    ),
    "mains": (format_table("time,a kWh,b kWh", "{t},{k},{twice}"), "", {"HEADER": "a kWh"}),
    "no readings": (format_table("time,quality", "{t},{k}"), "--unit kWh", {"HEADER": "quality"}),
    "second meter": (format_table("time,Usage kWh,Barn kWh", "{t},{k},{twice}"), "", {}),
    "homes": (format_table("time,flat,kWh", "{t},x,{k}\n{t},y,{twice}"), "", {"HEADER": "x"}),
    "numbered homes": (
        format_table("timestamp,flat,mains", "{t},1,{k}\n{t},2,{twice}"),
        "",
        {"HEADER": "flat"},
    ),
    "malformed number": (
        format_table("timestamp,mains,laundry", "{t},{k},0.1") + "\n2024-02-01 00:00,1,0.1.2",
        "",
        {},
    ),
    "malformed mains": (
        format_table("home,timestamp,mains", "a,{t},{k}") + "\na,2024-02-01 00:00,0.1.2",
        "",
        None,
    ),
    "timestamp without times": (format_table("timestamp,mains", "soon,{k}"), "", None),
    "decimal mark": ("time\tWh\n2024-01-15 00:00\t1,234\n2024-01-15 01:00\t1,100", "", {}),
    "date order": ("time,kWh\n01/02/2024 00:00,1\n01/02/2024 01:00,2", "", {}),
    "register": (format_table("time,kWh", "{t},{t.hour}", ROWS[:9]), "", {}),
    "one row": (format_table("time,kWh", "{t},{k}", ROWS[:1]), "", {"--step": "3600"}),
    "missing rows": (format_table("time,kWh", "{t},{k}", ROWS[::2]), "", {"--step": "3600"}),
    "unnamed Unix times": (
        format_table("n,mains", "{t:%s},{k}"),
        "",
        {"HEADER": "n", "--first-time": "2024-01-15T00:00", "--step": "3600"},
    ),
    "nonexistent hour": (
        format_table("time,kWh", "{t},{k}", [(t, 1) for t in make_times(5, 60, SPRING)]),
        "--timezone Europe/Berlin",
        {},
    ),
    "mixed offsets": (
        "time,kWh\n2024-01-15 00:00+01:00,1\n2024-01-15 01:00,2",
        "",
        {"--timezone": "Europe/Berlin"},
    ),
    "25 hours": (
        "\n".join(["date,hour,kWh", *(f"{AUTUMN:%F},{hour + 1},1" for hour in range(25))]),
        "",
        {"--timezone": "Europe/Berlin"},
    ),
}
OPTION_PATTERN = re.compile(
    r"(--[a-z-]+)"
    r"( '[^']*'| \w+=HEADER| (?:k?Wh?|point|comma|[dmy]{3}|register|interval|\w+/\S+)\b)?"
)


@click.command()
@add_file_options
def read_command(options):
    homes = list(read_homes(click.get_current_context().obj, options))
    assert all(np.nansum(home.mains_kwh) > 0 for home in homes)


def read_file(path, arguments):
    read_command.main(shlex.split(arguments), standalone_mode=False, obj=path)


def list_suggestions(message, placeholders):
    """Return the alternative sets of options in `message` as command-line text."""
    suggestions = []
    for alternative in re.split(r"\. |,? or (?=(?:\w+ )*--)", message):
        options = [
            f"{flag} {value or placeholders[flag]}"
            for flag, value in OPTION_PATTERN.findall(alternative)
        ]
        if options:
            suggestions.append(
                " ".join(options).replace("HEADER", shlex.quote(placeholders.get("HEADER", "")))
            )
    return suggestions


@pytest.mark.parametrize(("text", "arguments", "placeholders"), CASES.values(), ids=CASES)
def test_suggested_options_resolve_the_error(tmp_path, text, arguments, placeholders):
    path = write_lines(tmp_path, text)
    with pytest.raises(InputError) as raised:
        read_file(path, arguments)
    suggestions = list_suggestions(str(raised.value), placeholders or {})
    assert bool(suggestions) == (placeholders is not None)
    for suggestion in suggestions:
        read_file(path, f"{arguments} {suggestion}")
