"""The points of one piece of equipment, and the conditions under which it is operating."""

from dataclasses import dataclass
from datetime import time
from itertools import product
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.checks.check import Predicate, list_distinct_names
from loadlens.models.checks.conditions import Occupancy
from loadlens.models.checks.points import Point, PointIndex
from loadlens.models.checks.signals import Signals
from loadlens.models.readings import HOUR_S
from loadlens.models.tariffs import WEEKDAYS, TimeWindow

FAULT_DURATION_S = HOUR_S  # ASHRAE Guideline 36: 30 minutes after a mode change, then 30 of fault
MIN_FAN_SPEED = 0.2  # a drive's usual minimum; many controllers idle their signal below it
# The hours in which nearly any building is in use, for equipment whose operation is unknown.
CORE_HOURS = (TimeWindow.model_validate({"from": time(9), "to": time(17), "days": WEEKDAYS[:5]}),)
# The words that follow "heating", "cooling" or a machine in a point's role, the preferred first.
VALVE_ROLES = ("valve command", "valve", "valve position", "water valve command", "water valve")
COIL_ROLES = (*VALVE_ROLES, "water valve position", "command", "status", "")
MACHINE_ROLES = ("speed command", "speed", "status", "command", "power", "")


class TemperatureDifference(NamedTuple):
    """A tolerance in °C and in °F, each rounded as engineers state it."""

    celsius: float
    fahrenheit: float

    def convert_to_unit(self, signals: Signals, name: str) -> Floats:
        """Return the tolerance for each record, in the unit of the temperature `name`."""
        return np.where(signals.is_fahrenheit(name), self.fahrenheit, self.celsius)

    def format_text(self) -> str:
        """Return the tolerance in both units."""
        return f"{self.celsius:g} °C ({self.fahrenheit:g} °F)"


class OperatingGuard(NamedTuple):
    """The `predicates` on `variables` that restrict a check, and their description."""

    text: str
    variables: tuple[str, ...]
    predicates: tuple[Predicate, ...]


@dataclass(frozen=True)
class Equipment:
    """The `points` of `index` whose names have the identifying `words`."""

    words: frozenset[str]
    points: list[Point]
    index: PointIndex
    occupancy: Occupancy | None

    def find_coil(self, mode: str) -> Point | None:
        """Return the valve of the coil for `mode`, which is heating or cooling."""
        return self.index.find_number(self.words, *(f"{mode} {role}" for role in VALVE_ROLES))

    def build_operating_guard(self, point: Point) -> OperatingGuard:
        """Return the guard that the fan or pump which serves `point` runs, in occupied hours."""
        machines = ("pump",) if "water" in point.role else ("supply fan", "fan", "pump")
        roles = (f"{machine} {role}" for machine, role in product(machines, MACHINE_ROLES))
        machine = self.index.find_point(self.words, *roles) or (
            self.index.find_point(self.words, "status") if self.words else None
        )
        # A room's set point and its fan need not be active when it is empty.
        is_known = self.occupancy is not None or (machine and "zone" not in point.role)
        occupancy = self.occupancy if is_known else CORE_HOURS
        texts, predicates = [], list[Predicate]()
        if machine:
            texts.append(f"{machine.name} is {self.describe_running_state(machine)}")
            predicates.append(lambda signals: self.get_running_state(machine, signals) == 1)
        if occupancy is not None:
            texts.append("occupied" if is_known else "it is 09:00-17:00 on a working day")
            predicates.append(lambda signals: signals.get_occupancy(occupancy) == 1)
        variables = list_distinct_names([machine and machine.name, occupancy])
        return OperatingGuard(" and ".join(texts), variables, tuple(predicates))

    @staticmethod
    def describe_running_state(point: Point) -> str:
        """Return the state of `point` that `get_running_state` tests."""
        return f"above {MIN_FAN_SPEED:.0%}" if "speed" in point.role else "on"

    @staticmethod
    def get_running_state(point: Point, signals: Signals) -> Floats:
        """Return 1 where the speed, status or load `point` shows a running machine, else 0."""
        if "speed" not in point.role:
            return signals.get_on_state(point.name)
        speeds = signals.get_fraction(point.name)
        return np.where(np.isnan(speeds), np.nan, speeds > MIN_FAN_SPEED)
