"""The kinds of a home's faults, and the record of one fault."""

from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo
from enum import StrEnum
from typing import NamedTuple

from loadlens.models.alert_episodes import Outcome

OPEN_END_S = 2**35  # the end of an absence until further notice


class FaultKind(StrEnum):
    """The `kind` of a home alert."""

    FRIDGE_RUNNING = "fridge_running"
    FRIDGE_STOPPED = "fridge_stopped"
    ALWAYS_ON = "always_on"
    LEFT_ON = "left_on"
    AWAY = "away"


FRIDGE_KINDS = (FaultKind.FRIDGE_RUNNING, FaultKind.FRIDGE_STOPPED)


class AwayPeriod(NamedTuple):
    """The Unix times [from_s, until_s) in which nobody is at home."""

    from_s: int
    until_s: int


@dataclass(frozen=True)
class Fault:
    """A deviation as measured at its detection. It is stored by field name in the evidence."""

    kind: FaultKind
    subject: str  # a submeter, or mains
    since_s: int  # the start of the first affected hour
    expected_kw: float
    excess_kw: float  # negative for a fridge that has stopped
    threshold: float  # the level at which it ends: kW, or a compressor's steps per hour
    duty_cycles: tuple[float, float] | None = None  # of a fridge: expected, and observed


@dataclass
class HomeAlert:
    """A fault from its detection at `opened_s` to `closed_s`, which is None while it is open."""

    fault: Fault
    opened_s: int
    closed_s: int | None = None
    outcome: str | None = None
    is_false: bool = False

    def is_open_at(self, time_s: int) -> bool:
        """Return whether the alert had opened by `time_s`, and had not closed."""
        return self.opened_s <= time_s < (self.closed_s or OPEN_END_S)

    @property
    def is_accepted(self) -> bool:
        """Whether the alert was closed because its deviation is the new normal."""
        return self.outcome in (Outcome.ACCEPTED, Outcome.ACCEPTED_AUTOMATICALLY)


def convert_to_away_bound_s(value: date, zone: tzinfo, *, is_start: bool) -> int:
    """Return the Unix time of the start or end `value` of an absence, by default in `zone`.

    A date without a time is a day of travel, which is not part of the absence.
    """
    if not isinstance(value, datetime):
        clock_time = time(23, 59, 59) if is_start else time()
        return int(datetime.combine(value, clock_time, zone).timestamp()) + is_start
    return int(value.replace(tzinfo=value.tzinfo or zone).timestamp())


def parse_away_time(text: str) -> date:
    """Return the ISO 8601 date, or date and time, in `text`. Raises ValueError for other text."""
    try:
        return date.fromisoformat(text)
    except ValueError:
        return datetime.fromisoformat(text)
