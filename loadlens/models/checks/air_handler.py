"""The usual checks of an air handler's temperatures, after ASHRAE Guideline 36's fault conditions.

Each tolerance combines the guideline's default sensor errors: 1 °C (2 °F) for supply and return
air, 3 °C (5 °F) for mixed and outdoor air, and 1 °C (2 °F) of fan heat.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf

import numpy as np

from loadlens.models.buildings import TEXT
from loadlens.models.checks.check import Assessment, Check, assess_range, list_distinct_names
from loadlens.models.checks.equipment import FAULT_DURATION_S, Equipment, TemperatureDifference
from loadlens.models.checks.points import Point
from loadlens.models.checks.signals import Signals

MIXING_TOLERANCE = TemperatureDifference(6, 10)  # the errors of mixed and outdoor air, summed
OPEN_DAMPER_TOLERANCE = TemperatureDifference(4, 7)  # their root sum of squares
# The root sum of squares of the errors of supply and mixed air, plus or minus the fan heat.
COIL_TOLERANCES = {
    "heating": TemperatureDifference(4.2, 7.4),
    "cooling": TemperatureDifference(2.2, 3.4),
}
MIN_MIXING_DIFFERENCE = TemperatureDifference(6, 10)  # for a meaningful outdoor air fraction
MIN_COIL_EFFECT = TemperatureDifference(5, 9)  # under half of a usual design difference
CLOSED_VALVE_FRACTION, OPEN_VALVE_FRACTION = 0.02, 0.95
OPEN_DAMPER_FRACTION, MIN_DAMPER_FRACTION = 0.9, 0.25
MAX_OUTDOOR_FRACTION = MIN_DAMPER_FRACTION + 0.3  # the guideline's airflow error is 30%
DAMPER_ROLES = ("outdoor damper command", "outdoor damper", "outdoor damper position")


def iter_air_handler_checks(equipment: Equipment) -> Iterator[Check]:
    """Yield the checks that compare the mixed air of `equipment` with its other temperatures."""
    find_number = partial(equipment.index.find_number, equipment.words)
    if not (mixed := find_number("mixed temp")):
        return
    guard = equipment.build_operating_guard(mixed)

    def build_check(
        kind: str,
        points: list[Point],
        title: str,
        criterion: str,
        advice: str,
        test: Callable[..., Assessment],
    ) -> Check:
        names = [point.name for point in points]
        return Check(
            kind,
            names[0],
            f"{names[0]} {title}",
            f"{criterion}, while {guard.text}",
            advice,
            list_distinct_names([*names, *guard.variables]),
            lambda signals: test(signals, *names),
            FAULT_DURATION_S,
            guard.predicates,
            mixed.unit or "degrees",
        )

    outdoor = equipment.index.find_point(equipment.words, "outdoor temp", is_shared=True)
    supply, returned = find_number("supply temp"), find_number("return temp")
    if outdoor and returned and _have_one_unit(mixed, outdoor, returned):
        yield build_check(
            "mixed_air",
            [mixed, outdoor, returned],
            "is not between outdoor and return air",
            f"{mixed.name} is more than {MIXING_TOLERANCE.format_text()} outside the range of "
            f"{outdoor.name} and {returned.name}",
            "One of the three sensors is wrong or badly placed. Compare them with a thermometer.",
            _assess_mixing,
        )
        if damper := find_number(*DAMPER_ROLES):
            yield build_check(
                "outdoor_damper",
                [damper, mixed, outdoor, returned],
                "disagrees with the mixed air",
                f"{mixed.name} is more than {OPEN_DAMPER_TOLERANCE.format_text()} from "
                f"{outdoor.name} with the damper open, or shows over {MAX_OUTDOOR_FRACTION:.0%} of "
                "outdoor air with it at its minimum",
                "The outdoor or return air damper may be stuck. Inspect its actuator and linkage.",
                _assess_damper,
            )
    for mode, tolerance in COIL_TOLERANCES.items():
        if supply and (valve := equipment.find_coil(mode)) and _have_one_unit(mixed, supply):
            side, verb = ("above", "heated") if mode == "heating" else ("below", "cooled")
            yield build_check(
                "passing_valve",
                [valve, supply, mixed],
                f"is closed, but the air is {verb}",
                f"{supply.name} is more than {tolerance.format_text()} {side} {mixed.name} with "
                f"the {mode} valve closed",
                f"The {mode} valve may be leaking, stuck open or bypassed. Inspect it.",
                partial(_assess_closed_coil, mode),
            )
            yield build_check(
                "ineffective_coil",
                [valve, supply, mixed],
                f"is open, but the air is hardly {verb}",
                f"{supply.name} is less than {MIN_COIL_EFFECT.format_text()} {side} {mixed.name} "
                f"with the {mode} valve fully open",
                f"The {mode} valve may be stuck closed, or its water may not flow or be {verb}.",
                partial(_assess_open_coil, mode),
            )


def _have_one_unit(*points: Point) -> bool:
    units = {point.unit for point in points} - {""}
    return TEXT not in units and len({unit[-1].upper() for unit in units}) < 2


def _assess_mixing(signals: Signals, mixed: str, outdoor: str, returned: str) -> Assessment:
    tolerance = MIXING_TOLERANCE.convert_to_unit(signals, returned)
    mixed_air, outdoor_air, return_air = map(signals.get_values, (mixed, outdoor, returned))
    return assess_range(mixed_air, outdoor_air, return_air, tolerance)


def _assess_damper(
    signals: Signals, damper: str, mixed: str, outdoor: str, returned: str
) -> Assessment:
    mixed_air, outdoor_air, return_air = map(signals.get_values, (mixed, outdoor, returned))
    opening, span = signals.get_fraction(damper), outdoor_air - return_air
    open_tolerance = OPEN_DAMPER_TOLERANCE.convert_to_unit(signals, returned)
    # A stuck damper is invisible while outdoor and return air are alike.
    is_open = (opening >= OPEN_DAMPER_FRACTION) & (np.abs(span) > open_tolerance)
    is_at_minimum = (opening <= MIN_DAMPER_FRACTION) & (
        np.abs(span) >= MIN_MIXING_DIFFERENCE.convert_to_unit(signals, returned)
    )
    has_excess = (mixed_air - return_air) * span > MAX_OUTDOOR_FRACTION * span**2
    return Assessment(
        (is_open | is_at_minimum) & ~np.isnan(mixed_air),
        np.where(is_open, np.abs(mixed_air - outdoor_air) > open_tolerance, has_excess),
        mixed_air,
        return_air + opening.clip(0, 1) * span,
    )


def _assess_closed_coil(
    mode: str, signals: Signals, valve: str, supply: str, mixed: str
) -> Assessment:
    mixed_air = signals.get_values(mixed)
    low, high = (-inf, mixed_air) if mode == "heating" else (mixed_air, inf)
    tolerance = COIL_TOLERANCES[mode].convert_to_unit(signals, supply)
    result = assess_range(signals.get_values(supply), low, high, tolerance)
    is_closed = signals.get_fraction(valve) <= CLOSED_VALVE_FRACTION
    return result._replace(applies=result.applies & is_closed)


def _assess_open_coil(
    mode: str, signals: Signals, valve: str, supply: str, mixed: str
) -> Assessment:
    effect = MIN_COIL_EFFECT.convert_to_unit(signals, supply)
    mixed_air = signals.get_values(mixed)
    low, high = (mixed_air + effect, inf) if mode == "heating" else (-inf, mixed_air - effect)
    result = assess_range(signals.get_values(supply), low, high, 0)
    is_open = signals.get_fraction(valve) >= OPEN_VALVE_FRACTION
    # A repaired coil has its effect before its valve is fully open, which must count as a pass.
    return result._replace(applies=result.applies & (is_open | ~result.fails))
