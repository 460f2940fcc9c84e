"""The changes to a building whose savings are measured."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from loadlens.errors import InputError

MIN_SEPARATION_DAYS = 28  # closer interventions leave no baseline between them
MAX_NAME_LENGTH = 100
MIN_YEAR, MAX_YEAR = 1971, 2199


class Intervention(NamedTuple):
    """A change to a building that applies from the start of the local `day`."""

    day: date
    name: str = ""


def parse_intervention(day_text: str, name: str = "") -> Intervention:
    """Return the intervention `name` on the ISO date `day_text`, or raise InputError."""
    try:
        day = date.fromisoformat(day_text.strip())
    except ValueError:
        day = date.min
    if not MIN_YEAR <= day.year <= MAX_YEAR:
        raise InputError(f"{day_text[:40]!r} is not a valid date; write it as 2026-03-01")
    name = " ".join(name.split())
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"an intervention's name has at most {MAX_NAME_LENGTH} visible characters")
    return Intervention(day, name)


def group_interventions(interventions: Sequence[Intervention]) -> list[list[Intervention]]:
    """Sort `interventions`, and group those within `MIN_SEPARATION_DAYS` of the previous one."""
    groups: list[list[Intervention]] = []
    for intervention in sorted(interventions):
        if not groups or (intervention.day - groups[-1][-1].day).days >= MIN_SEPARATION_DAYS:
            groups.append([])
        groups[-1].append(intervention)
    return groups
