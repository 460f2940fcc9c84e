"""Input and output types of `HabitLearner`. The store imports them without the learner."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loadlens.models.buildings import Record

LEARNER_ALERT_KINDS = ("habit", "stuck", "peak", "step", "ramp", "drop")

# Returns (start_s, record) for the stored records that start in [from_s, until_s), in time order.
RecordReader = Callable[[int, int], list[tuple[int, Record]]]


class RecordChange(NamedTuple):
    """A new, amended or withdrawn quarter-hour record."""

    start_s: int
    before: Record | None  # the version that the learner last received; None for a new record
    after: Record  # empty for a withdrawn record
    estimated: frozenset[str] = frozenset()  # interpolated variables: counted but not evaluated


class AssociationPoint(NamedTuple):
    """The rule at one rank. A vacated rank has a ratio and a count of 0.

    The fields are stored by position in the learner's state, and by name in the measurement.
    """

    time_s: int
    key: str  # the rank, as two digits
    condition: str
    consequence: str
    ratio: float
    count: int  # type: ignore[assignment]
    of: int
    lift: float
    level_version: int


class AlertPoint(NamedTuple):
    """The opening (`active`) or closing of an alert."""

    time_s: int
    kind: str
    subject: str  # a variable's name
    message: str
    active: bool
    evidence: dict[str, Any]


class BaselineHour(NamedTuple):
    """A meter's energy in one hour, with the expected energy and its 80% interval.

    `kwh` is NaN if the hour is incomplete. The other values are NaN in an amendment, which changes
    only the `kwh` of an existing hour.
    """

    start_s: int
    variable: str
    kwh: float
    expected_kwh: float
    low_kwh: float
    high_kwh: float


@dataclass(frozen=True)
class HabitChanges:
    """The points that one update of the learner produced.

    `alerts` open and close alerts. Each of `alert_updates` replaces the point with its time, kind
    and subject. A later element of `baselines` replaces an earlier one for its hour and variable.
    """

    associations: list[AssociationPoint] = field(default_factory=list)
    alerts: list[AlertPoint] = field(default_factory=list)
    alert_updates: list[AlertPoint] = field(default_factory=list)
    baselines: list[BaselineHour] = field(default_factory=list)

    def merge_alert_points(self) -> list[AlertPoint]:
        """Return `alerts` with `alert_updates` applied."""
        return list({point[:3]: point for point in (*self.alerts, *self.alert_updates)}.values())
