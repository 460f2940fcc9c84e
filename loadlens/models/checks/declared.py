"""Conversion of a `[[building.check]]` entry to a `Check`."""

from collections.abc import Callable, Mapping
from functools import partial
from math import inf

import numpy as np

from loadlens.models.checks.check import (
    Assessment,
    Check,
    assess_range,
    assess_start_rate,
    list_distinct_names,
)
from loadlens.models.checks.conditions import (
    Condition,
    Occupancy,
    Operand,
    parse_condition,
    parse_operand,
    validate_numeric_variable,
    validate_variable,
)
from loadlens.models.checks.settings import DECLARED_KIND, DeclaredCheck
from loadlens.models.checks.signals import Signals
from loadlens.models.units import TO_KILO


def build_declared_check(
    entry: DeclaredCheck, units: Mapping[str, str], occupancy: Occupancy | None
) -> Check:
    """Return the check that `entry` declares. Raises ValueError if it does not suit `units`."""
    guards = [parse_condition(text, units, occupancy) for text in entry.guards]
    if (
        isinstance(entry.wastes, str)
        and units[validate_variable(entry.wastes, units)] not in TO_KILO
    ):
        raise ValueError(f"wastes: {entry.wastes} is not a meter; name one, or give a power in kW")
    name, unit = entry.variable or "", ""
    test: Callable[[Signals], Assessment]
    if entry.never:
        conditions = [parse_condition(text, units, occupancy) for text in entry.never]
        inputs: list[str | None] = [name for term in conditions for name in term.variables]
        if not inputs:
            raise ValueError("never must name a variable")
        test, criterion = partial(_assess_conditions, conditions), " and ".join(entry.never)
    elif (max_starts := entry.max_starts_per_hour) is not None:
        inputs, unit = [validate_variable(name, units)], "starts an hour"
        test = partial(assess_start_rate, name=name, max_starts=max_starts)
        criterion = f"{name} starts more than {max_starts} times an hour"
    else:
        unit = units[validate_numeric_variable(name, units)]
        low, high = (
            Operand(None, default) if limit is None else parse_operand(limit, units)
            for limit, default in zip(_get_limits(entry), (-inf, inf), strict=True)
        )
        inputs = [name, low.variable, high.variable]
        test = partial(_assess_limits, name, low, high, entry.tolerance or 0)
        criterion = _describe_limits(entry)
    inputs += [name for guard in guards for name in guard.variables]
    return Check(
        DECLARED_KIND,
        entry.name,
        entry.name,
        " while ".join(filter(None, [criterion, " and ".join(entry.guards)])),
        entry.advice,
        list_distinct_names([*inputs, entry.wastes]),
        test,
        60 * entry.minutes,
        tuple(guard.holds for guard in guards),
        unit,
        entry.wastes,
        counts_starts=entry.max_starts_per_hour is not None,
    )


def _get_limits(entry: DeclaredCheck) -> tuple[float | str | None, float | str | None]:
    return (entry.min, entry.max) if entry.setpoint is None else (entry.setpoint, entry.setpoint)


def _describe_limits(entry: DeclaredCheck) -> str:
    limits = {"away from": entry.setpoint, "below": entry.min, "above": entry.max}
    phrases = [
        f"{relation} {limit if isinstance(limit, str) else format(limit, 'g')}"
        for relation, limit in limits.items()
        if limit is not None
    ]
    margin = f"more than {entry.tolerance:g} " if entry.tolerance else ""
    return f"{entry.variable} is {margin}{' or '.join(phrases)}"


def _assess_limits(
    name: str, low: Operand, high: Operand, tolerance: float, signals: Signals
) -> Assessment:
    values = signals.get_values(name)
    return assess_range(values, low.evaluate(signals), high.evaluate(signals), tolerance)


def _assess_conditions(conditions: list[Condition], signals: Signals) -> Assessment:
    """Fail where all `conditions` hold.

    The test applies where those on occupancy hold, so that the start of the occupied hours
    does not count as the recovery from a fault in the unoccupied ones.
    """
    results = np.array([condition.evaluate(signals) for condition in conditions])
    is_scheduled = np.all(results[[term.is_occupancy for term in conditions]] == 1, axis=0)
    return Assessment(~np.isnan(results).any(axis=0) & is_scheduled, (results == 1).all(axis=0))
