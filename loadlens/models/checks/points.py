"""Recognition of HVAC points by name, such as `AHU1 Supply Air Temp` or `ahu_1_sat`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from loadlens.models.buildings import TEXT
from loadlens.models.units import TO_CELSIUS, TO_KILO

# Each key is the canonical form of its spellings. A key of several words expands an abbreviation.
SPELLINGS = {
    "setpoint": "sp stpt spt setpt stp setpoints target desired",
    "temp": "temperature tmp t",
    "supply": "sa discharge da sup disch leaving",
    "return": "ra ret",
    "mixed": "ma mix",
    "outdoor": "oa outside ambient external exterior economizer economiser",
    "zone": "room space zn rm indoor",
    "supply temp": "sat dat",
    "return temp": "rat",
    "mixed temp": "mat",
    "outdoor temp": "oat",
    "zone temp": "znt zat",
    "supply temp setpoint": "satsp datsp",
    "heating": "heat htg hw hhw hot heater preheat",
    "cooling": "cool clg chw chilled",
    "heating valve": "hcv hwv",
    "cooling valve": "ccv chwv",
    "valve": "vlv",
    "damper": "dpr dmpr",
    "outdoor damper": "oad",
    "supply fan": "sf saf",
    "compressor": "comp",
    "lights": "light lighting",
    "speed": "spd vfd",
    "status": "sts stat state on run running",
    "command": "cmd signal sig output",
    "position": "pos feedback",
    "occupancy": "occ occupied",
    "pressure": "press static",
    "flow": "airflow cfm",
    "power": "kw kwh energy electricity elec",
    # Words that distinguish nothing.
    "": "air coil control mode indicator sensor value actual current measured effective active pct "
    "percent deg degf degc f c celsius fahrenheit building site",
}
CANONICAL_WORDS = {
    spelling: tuple(words.split())
    for words, spellings in SPELLINGS.items()
    for spelling in spellings.split()
}
ROLE_WORDS = {word for words in SPELLINGS for word in words.split()} | {"co2", "water", "pump"}
# A point with one of these words is neither a measurement nor a command.
EXCLUDED_WORDS = {
    *("min", "max", "minimum", "maximum", "limit", "offset", "reset", "deadband", "error"),
    *("alarm", "fault", "enable", "override", "unocc", "unoccupied", "hours", "runtime", "lockout"),
}
SETPOINT_WORDS = {"setpoint", "heating", "cooling"}
AIR_STREAMS = ({"supply"}, {"return"}, {"mixed"}, {"outdoor"})  # alone, they name a temperature
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
WORD = re.compile(r"co2|[^\W\d_]+|\d+")


class Point(NamedTuple):
    """A variable, with the words of its name that give its role and those that identify it."""

    name: str
    unit: str
    role: frozenset[str]  # such as {"supply", "temp"}
    equipment: frozenset[str]  # such as {"ahu", "1"}

    @property
    def is_meter(self) -> bool:
        return self.unit in TO_KILO


def parse_point(name: str, unit: str) -> Point:
    """Split `name` into words, and classify them. A temperature `unit` implies that role."""
    text = CAMEL_CASE_BOUNDARY.sub(" ", name.replace("SPt", "Sp")).casefold()
    text = re.sub(r"set[\W_]*(point|pt)", " setpoint ", text)
    text = re.sub(r"heat[\W_]*pump", " compressor ", text)
    words = {word for part in WORD.findall(text) for word in CANONICAL_WORDS.get(part, (part,))}
    is_air_stream = "air" in text and ((words & ROLE_WORDS) - SETPOINT_WORDS) in AIR_STREAMS
    if unit.replace("deg", "") in TO_CELSIUS or (is_air_stream and not unit):
        words.add("temp")
    role = frozenset(words & ROLE_WORDS)
    return Point(name, unit, role, frozenset(word.lstrip("0") or "0" for word in words - role))


class PointIndex:
    """Finds related points among the variables of `units`, which maps each to its unit or TEXT."""

    def __init__(self, units: Mapping[str, str]) -> None:
        points = (parse_point(name, unit) for name, unit in units.items())
        self.points = [point for point in points if not point.equipment & EXCLUDED_WORDS]
        self._points_by_role: dict[frozenset[str], list[Point]] = {}
        for point in self.points:
            self._points_by_role.setdefault(point.role, []).append(point)

    def list_points(self, *roles: str) -> list[Point]:
        """Return the points that have exactly the words of one of `roles`, in that order."""
        keys = (frozenset(role.split()) for role in roles)
        return [point for key in keys for point in self._points_by_role.get(key, ())]

    def find_point(
        self, equipment: frozenset[str], *roles: str, is_shared: bool = False
    ) -> Point | None:
        """Return the point of `equipment` that has the first possible of `roles`.

        With `is_shared`, it may belong to a parent, whose words are a subset of `equipment`.
        """
        points = [
            point
            for point in self.list_points(*roles)
            if point.equipment == equipment or (is_shared and point.equipment < equipment)
        ]
        return max(points, key=lambda point: len(point.equipment), default=None)

    def find_number(self, equipment: frozenset[str], *roles: str) -> Point | None:
        """Return the result of `find_point` if it is numeric and no meter."""
        point = self.find_point(equipment, *roles)
        return point if point and point.unit != TEXT and not point.is_meter else None

    def find_occupancy(self, equipment: frozenset[str] = frozenset()) -> str | None:
        """Return the occupancy variable of `equipment` or of a parent, or else the only one."""
        roles = ("occupancy", "occupancy status", "occupancy command")
        if point := self.find_point(equipment, *roles, is_shared=True):
            return point.name
        points = self.list_points(*roles)
        is_unique = len(points) == 1 and not any(map(str.isdigit, points[0].equipment))
        return points[0].name if is_unique else None
