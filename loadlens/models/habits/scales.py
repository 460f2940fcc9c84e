"""One variable's mapping from values to levels, and the labels of those levels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import Literal

import numpy as np

ScaleKind = Literal["number", "text", "time", "day"]

SWITCH_LABELS = ("off", "on")
ENERGY_UNIT = re.compile(r"[kM]?Wh?|[kMG]J|(k|mm)?btu(/h)?|therms?", re.IGNORECASE)
ENERGY_NAME = re.compile(
    r"kw|btu|energy|power|electric|usage|consumption|demand|load|appliance|light|plug|gas|steam"
    r"|heating|cooling|chill|chw|hvac",
    re.IGNORECASE,
)
NOT_ENERGY_NAME = re.compile(r"factor|reactive|kvar|temp|set.?point|humid", re.IGNORECASE)
WEATHER_NAME = re.compile(
    r"outdoor|outside|ambient|weather|(\b|_)out\b|dew|wet.?bulb|wind(?!ow)|visib|rain|cloud"
    r"|irradia|baro|altimeter|level.pressure|mm.?hg|^(air.?)?temp(erature)?([^a-z]+[cf]?\W*)?$",
    re.IGNORECASE,
)
NOT_WEATHER_NAME = re.compile(r"damper|valve|fan|flow|light", re.IGNORECASE)


@dataclass(frozen=True)
class Scale:
    """The levels of one variable. The field names are stored keys in the learner's state."""

    name: str
    kind: ScaleKind
    labels: tuple[str, ...]  # by level
    # For a number, level i is edges[i - 1] <= value < edges[i].
    # For the time of day, band i starts edges[i] minutes after midnight.
    edges: tuple[float, ...] = ()
    unit: str = ""
    tells_time: bool = False  # the column is derived from the timestamp, such as the day's name

    @property
    def is_calendar(self) -> bool:
        """Whether this is the time of day or the day type."""
        return self.kind in ("time", "day")

    @property
    def is_energy(self) -> bool:
        """Whether the unit or the name indicates a load."""
        return self.kind == "number" and _is_load(self.name, self.unit)

    @property
    def is_weather(self) -> bool:
        """Whether the name indicates a weather variable."""
        is_equipment = self.is_energy or NOT_WEATHER_NAME.search(self.name)
        return bool(WEATHER_NAME.search(self.name)) and not is_equipment

    @property
    def is_quantitative(self) -> bool:
        """Whether the levels are value ranges rather than categories."""
        return self.kind == "number" and self.labels != SWITCH_LABELS

    def format_label(self, levels: Sequence[int]) -> str:
        """Return `levels` in compact notation: `low`, `low..medium`, `low/high` or `*`."""
        if len(levels) == len(self.labels) > 1:
            return "*"
        runs = self._find_runs(levels)
        return "/".join(self._format_run(first, last, "..") for first, last in runs)

    def format_phrase(self, levels: Sequence[int]) -> str:
        """Return `levels` as a phrase with their value range: `low (under 41 kW)`."""
        if len(levels) == len(self.labels) > 1:
            return "at any level"
        parts = []
        for first, last in self._find_runs(levels):
            label = self._format_run(first, last, " or " if last == first + 1 else " to ")
            suffix = f" ({self._format_range(first, last)})" if self.is_quantitative else ""
            parts.append(label + suffix)
        return " or ".join(parts)

    def _find_runs(self, levels: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Yield the first and last of each run of adjacent `levels`. Time bands wrap around."""
        if self.kind in ("text", "day"):
            yield from ((level, level) for level in sorted(levels, key=self.labels.__getitem__))
            return
        # An extra, absent level prevents the wrap-around.
        modulus = len(self.labels) + (self.kind == "number" or len(levels) == len(self.labels))
        for first in sorted(levels):
            if (first - 1) % modulus not in levels:
                last = first
                while (last + 1) % modulus in levels:
                    last = (last + 1) % modulus
                yield first, last

    def _format_run(self, first: int, last: int, separator: str) -> str:
        if first == last:
            return self.labels[first]
        if self.kind == "time":
            return f"{self.labels[first].split('-')[0]}-{self.labels[last].split('-')[1]}"
        return f"{self.labels[first]}{separator}{self.labels[last]}"

    def _format_range(self, first: int, last: int) -> str:
        low, high = (-inf, *self.edges)[first], (*self.edges, inf)[last]
        unit = f" {self.unit}".rstrip()
        if low == -inf:
            return "any value" if high == inf else f"under {_format_number(high)}{unit}"
        if high == inf:
            return f"{_format_number(low)}{unit} or more"
        return f"{_format_number(low)} to {_format_number(high)}{unit}"


@lru_cache(maxsize=4096)
def _is_load(name: str, unit: str) -> bool:
    is_energy = ENERGY_UNIT.fullmatch(unit) or ENERGY_NAME.search(name)
    return bool(is_energy) and not NOT_ENERGY_NAME.search(name)


def _format_number(value: float) -> str:
    """Return the shortest decimal notation that round-trips to `value`."""
    return np.format_float_positional(value + 0.0, trim="-")
