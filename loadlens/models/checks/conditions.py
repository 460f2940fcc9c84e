"""The conditions of declared checks, such as `fan_speed > 20`. They are parsed, never executed."""

import operator
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from math import isfinite
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.buildings import TEXT
from loadlens.models.checks.signals import Signals
from loadlens.models.tariffs import TimeWindow

type Occupancy = str | tuple[TimeWindow, ...]  # a variable or a schedule

OPERATORS: dict[str, Callable[[Floats, Floats | float], Bools]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
COMPARISON = re.compile(f"(.+?)({'|'.join(OPERATORS)})(.+)")
OFFSET = re.compile(r"(.+)([+-])\s*(\d+(?:\.\d+)?)")


class Condition(NamedTuple):
    """A parsed condition. `evaluate` returns 1, 0 or NaN (unknown) for each record."""

    variables: tuple[str, ...]
    evaluate: Callable[[Signals], Floats]
    is_occupancy: bool = False

    def holds(self, signals: Signals) -> Bools:
        """Return where the condition is known to be true."""
        is_true: Bools = self.evaluate(signals) == 1
        return is_true


class Operand(NamedTuple):
    """The value of `variable`, or 0 without one, plus `offset`."""

    variable: str | None
    offset: float

    def evaluate(self, signals: Signals) -> Floats | float:
        """Return the operand's value for each record of `signals`."""
        return signals.get_values(self.variable) + self.offset if self.variable else self.offset


def parse_condition(text: str, units: Mapping[str, str], occupancy: Occupancy | None) -> Condition:
    """Parse `occupied`, `unoccupied`, `NAME`, `NAME OPERATOR VALUE`, or `not` before any of them.

    `units` maps each variable to its unit or TEXT. Raises ValueError if `text` is invalid.
    """
    text = text.strip()
    if text in units:
        return Condition((text,), lambda signals: signals.get_on_state(text), text == occupancy)
    if text == "unoccupied" or text.startswith("not "):
        inner_text = "occupied" if text == "unoccupied" else text.removeprefix("not ")
        inner = parse_condition(inner_text, units, occupancy)
        return inner._replace(evaluate=lambda signals: 1 - inner.evaluate(signals))
    if text == "occupied":
        if occupancy is None:
            raise ValueError(
                "the occupied hours are unknown; set the building's occupancy to a variable, or to "
                'a schedule such as [{ from = "07:00", to = "18:00", days = ["mon", "tue"] }]'
            )
        return build_occupancy_condition(occupancy)
    if not (match := COMPARISON.fullmatch(text)):
        raise ValueError(
            f"{text!r} is neither a variable nor a comparison; write a condition such as "
            '"occupied", "fan_status" or "fan_speed > 20"'
        )
    name, symbol, value = (part.strip() for part in match.groups())
    if re.search("[<>=]", value) and value not in units:
        raise ValueError(f"{text!r} has several comparisons; list each as its own condition")
    if units[validate_variable(name, units)] != TEXT:
        return _build_comparison(name, symbol, parse_operand(value, units))
    if symbol not in ("=", "==", "!="):
        raise ValueError(f"{name} is text, so it can be compared only with = or !=")
    state, is_negated = value.strip("\"'"), symbol == "!="
    return Condition((name,), lambda signals: np.abs(is_negated - signals.match_text(name, state)))


def build_occupancy_condition(occupancy: Occupancy) -> Condition:
    """Return the condition that the variable or schedule `occupancy` is occupied."""
    variables = (occupancy,) if isinstance(occupancy, str) else ()
    return Condition(variables, lambda signals: signals.get_occupancy(occupancy), True)


def parse_operand(value: str | float, units: Mapping[str, str]) -> Operand:
    """Parse a number, `NAME` or `NAME ± NUMBER`. Raises ValueError for anything else."""
    if value not in units:
        try:
            if isfinite(number := float(value)):
                return Operand(None, number)
        except ValueError:
            if match := OFFSET.fullmatch(str(value)):
                name = validate_numeric_variable(match[1].strip(), units)
                return Operand(name, float(match[2] + match[3]))
    return Operand(validate_numeric_variable(str(value), units), 0)


def validate_variable(name: str, units: Mapping[str, str]) -> str:
    """Return `name`, or raise ValueError if it is not a key of `units`."""
    if name not in units:
        similar_names = ", ".join(get_close_matches(name, units, n=5, cutoff=0))
        raise ValueError(f"{name!r} is not a variable; the most similar ones are {similar_names}")
    return name


def validate_numeric_variable(name: str, units: Mapping[str, str]) -> str:
    """Return `name`, or raise ValueError if it is not a numeric variable of `units`."""
    if units[validate_variable(name, units)] == TEXT:
        raise ValueError(f"{name} is text; name a numeric variable")
    return name


def _build_comparison(name: str, symbol: str, operand: Operand) -> Condition:
    def compare_values(signals: Signals) -> Floats:
        left, right = signals.get_values(name), operand.evaluate(signals)
        return np.where(np.isnan(left + right), np.nan, OPERATORS[symbol](left, right))

    return Condition((name, *filter(None, [operand.variable])), compare_values)
