"""The usual checks of any equipment: set points, heating with cooling, schedules and cycling."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import inf

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.buildings import TEXT
from loadlens.models.checks.check import (
    Assessment,
    Check,
    assess_range,
    assess_start_rate,
    list_distinct_names,
)
from loadlens.models.checks.equipment import (
    COIL_ROLES,
    FAULT_DURATION_S,
    Equipment,
    TemperatureDifference,
)
from loadlens.models.checks.points import Point
from loadlens.models.checks.signals import Signals
from loadlens.models.readings import HOUR_S

SETPOINT_TOLERANCE = TemperatureDifference(2, 3)
RELATIVE_TOLERANCES = {"pressure": 0.2, "flow": 0.3, "co2": 0.1}  # of the set point
MIN_OPEN_FRACTION = 0.1  # of a valve's travel
MAX_STARTS_PER_HOUR = 5
UNOCCUPIED_DURATION_S = 4 * HOUR_S  # longer than an optimal start or a night cycle
MODE_WORDS = {"heating", "cooling"}
SCHEDULED_WORDS = {"fan", "lights", "pump", "chiller", "ahu", "rtu", "hvac", "ventilation"}
CYCLING_WORDS = {"compressor", "chiller", "boiler", "burner", "fan", "pump"}
# Equipment with one of these words runs at night, or cycles, by design.
CONTINUOUS_WORDS = {
    *("outdoor", "exhaust", "emergency", "security", "parking", "street", "car", "garage"),
    *("server", "it", "data", "fridge", "freezer", "refrigeration", "sump", "booster", "dhw"),
    *("condensate", "fire", "lab", "fume"),
}
QUANTITY_WORDS = {"setpoint", "temp", "valve", "damper", "position", *RELATIVE_TOLERANCES}


def iter_setpoint_checks(equipment: Equipment) -> Iterator[Check]:
    """Yield a check for each measurement of `equipment` that has one or two set points."""
    setpoints_by_point: dict[Point, dict[str, Point]] = {}
    for setpoint in equipment.points:
        if "setpoint" in setpoint.role and (match := _match_setpoint(setpoint, equipment)):
            setpoints_by_point.setdefault(match[0], {})[match[1]] = setpoint
    for point, setpoints in setpoints_by_point.items():
        quantity = next(iter(point.role & RELATIVE_TOLERANCES.keys()), "temp")
        low = setpoints.get("heating") or setpoints.get("")
        high = setpoints.get("cooling") or setpoints.get("")
        if low == high and quantity in ("temp", "co2"):
            # Equipment that only heats cannot correct a high value, and vice versa.
            modes = {"cooling"} if quantity == "co2" else _find_modes(point, equipment)
            low, high = low if "heating" in modes else None, high if "cooling" in modes else None
        tolerance = RELATIVE_TOLERANCES.get(quantity)
        margin = SETPOINT_TOLERANCE.format_text() if tolerance is None else f"{tolerance:.0%}"
        limits = {"away from": low} if low == high else {"below": low, "above": high}
        sides = " or ".join(f"{side} {limit.name}" for side, limit in limits.items() if limit)
        guard = equipment.build_operating_guard(point)
        yield Check(
            "setpoint",
            point.name,
            f"{point.name} misses its set point",
            f"{point.name} is more than {margin} {sides} while {guard.text}",
            "Look for a stuck valve or damper, a plant that is off, or a manual override.",
            list_distinct_names(
                [point.name, low and low.name, high and high.name, *guard.variables]
            ),
            partial(_assess_setpoint, point, low, high, tolerance),
            FAULT_DURATION_S,
            guard.predicates,
            point.unit or ("degrees" if quantity == "temp" else ""),
        )


def _match_setpoint(setpoint: Point, equipment: Equipment) -> tuple[Point, str] | None:
    """Return the measurement that `setpoint` controls, and its mode: heating, cooling or ""."""
    role = setpoint.role - {"setpoint", "occupancy"}
    for mode in ("", *(role & MODE_WORDS)):
        words = " ".join(role - {mode})
        roles = [words, f"{words} temp"] + ["zone temp"] * (words in ("", "temp"))
        point = equipment.index.find_number(setpoint.equipment, *roles)
        if not (point and setpoint.unit != TEXT and point.role & QUANTITY_WORDS):
            continue
        unit_letters = {unit[-1].lower() for unit in (point.unit, setpoint.unit) if unit}
        is_measurement = point.role & {"temp", *RELATIVE_TOLERANCES} and "outdoor" not in point.role
        # A room's pressure set point is so small that wind exceeds any relative tolerance.
        is_room_pressure = "pressure" in point.role and (
            "zone" in point.role or "building" in point.name.casefold()
        )
        if is_measurement and len(unit_letters) < 2 and not is_room_pressure:
            return point, mode
    return None


def _find_modes(point: Point, equipment: Equipment) -> set[str]:
    """Return the subset of MODE_WORDS that can act on the temperature `point`."""
    if modes := MODE_WORDS & point.role:
        return modes
    if "boiler" in point.equipment or "chiller" in point.equipment:
        return {"heating" if "boiler" in point.equipment else "cooling"}
    if "zone" in point.role:
        return {mode for mode in MODE_WORDS if equipment.find_coil(mode)} or MODE_WORDS
    return MODE_WORDS


def _assess_setpoint(
    point: Point, low: Point | None, high: Point | None, fraction: float | None, signals: Signals
) -> Assessment:
    values = signals.get_values(point.name)
    lows, highs = (
        signals.get_values(limit.name) if limit else np.full(len(values), default)
        for limit, default in ((low, -inf), (high, inf))
    )
    # Controllers publish a set point of 0 while their loop is disabled.
    lows, highs = np.where(lows == 0, -inf, lows), np.where(highs == 0, inf, highs)
    if fraction is None:
        tolerance = SETPOINT_TOLERANCE.convert_to_unit(signals, point.name)
    else:
        tolerance = fraction * np.abs(np.where(np.isfinite(highs), highs, lows))
    result = assess_range(values, lows, highs, tolerance)
    return result._replace(applies=result.applies & (np.isfinite(lows) | np.isfinite(highs)))


def iter_simultaneous_checks(equipment: Equipment) -> Iterator[Check]:
    """Yield a check if `equipment` has a heating and a cooling valve or status."""
    heating, cooling = (
        equipment.index.find_point(equipment.words, *map(" ".join, product([mode], COIL_ROLES)))
        for mode in ("heating", "cooling")
    )
    if not (heating and cooling) or heating.is_meter or cooling.is_meter:
        return

    def assess_coils(signals: Signals) -> Assessment:
        openings = np.array([_get_opening(point, signals) for point in (heating, cooling)])
        is_open = openings > MIN_OPEN_FRACTION
        return Assessment(
            ~np.isnan(openings).any(axis=0) & is_open.any(axis=0), is_open.all(axis=0)
        )

    yield Check(
        "heating_with_cooling",
        heating.name,
        f"{heating.name} and {cooling.name} are on together",
        f"{heating.name} and {cooling.name} are both above {MIN_OPEN_FRACTION:.0%}",
        "Unless the unit is dehumidifying, look for overlapping set points or a hunting loop.",
        (heating.name, cooling.name),
        assess_coils,
        FAULT_DURATION_S,
    )


def _get_opening(point: Point, signals: Signals) -> Floats:
    """Return the signal `point` as 0 to 1. One named only `heating` may be a load: it is a 0/1."""
    if len(point.role) > 1 or point.unit == "%":
        return signals.get_fraction(point.name)
    return np.where(
        signals.compute_ranges(point.name)[1] <= 1, signals.get_values(point.name), np.nan
    )


def iter_unoccupied_checks(equipment: Equipment) -> Iterator[Check]:
    """Yield a check for each machine of `equipment` that should stop outside occupied hours."""
    if (occupancy := equipment.occupancy) is None:
        return
    for points in _group_machine_points(equipment, SCHEDULED_WORDS):
        speed = next((point for point in points if "speed" in point.role), None)
        meter = next((point.name for point in points if point.is_meter), None)
        point = speed or min(points, key=lambda point: point.is_meter)

        def assess_state(signals: Signals, point: Point = point) -> Assessment:
            states = equipment.get_running_state(point, signals)
            return Assessment(~np.isnan(states), states == 1)

        yield Check(
            "running_unoccupied",
            point.name,
            f"{point.name} is on while unoccupied",
            f"{point.name} is {equipment.describe_running_state(point)} while unoccupied",
            "Look for a manual override, a wrong time schedule or a zone that keeps requesting it.",
            list_distinct_names([point.name, meter, occupancy]),
            assess_state,
            UNOCCUPIED_DURATION_S,
            (lambda signals: signals.get_occupancy(occupancy) == 0,),
            wasted_power=meter,
        )


def iter_cycling_checks(equipment: Equipment) -> Iterator[Check]:
    """Yield a check for each machine of `equipment` that frequent starts wear out."""
    for points in _group_machine_points(equipment, CYCLING_WORDS):
        if switches := [point for point in points if "speed" not in point.role]:
            name = min(switches, key=lambda point: point.is_meter).name
            yield Check(
                "short_cycling",
                name,
                f"{name} is short cycling",
                f"{name} starts more than {MAX_STARTS_PER_HOUR} times an hour",
                "Look for a narrow dead band, a tripping safety switch or an oversized stage.",
                (name,),
                partial(assess_start_rate, name=name, max_starts=MAX_STARTS_PER_HOUR),
                FAULT_DURATION_S,
                unit="starts an hour",
                counts_starts=True,
            )


def _group_machine_points(equipment: Equipment, machine_words: set[str]) -> list[list[Point]]:
    """Group the status, speed and meter points of each machine with one of `machine_words`."""
    groups: dict[frozenset[str], list[Point]] = {}
    for point in equipment.points:
        words = point.role | point.equipment
        machine = point.role - {"status", "command", "speed", "power"}
        is_named = (machine or point.equipment) & machine_words
        is_state = point.is_meter or point.unit in ("", "%", TEXT)
        is_switch = point.role & {"status", "command", "speed"} or words <= machine_words | {
            "supply"
        }
        if (
            is_named
            and is_state
            and (is_switch or point.is_meter or all(map(str.isdigit, words - machine_words)))
            and not words & (CONTINUOUS_WORDS | QUANTITY_WORDS)
            and (point.is_meter or "power" not in point.role)
        ):
            groups.setdefault(machine, []).append(point)
    return list(groups.values())
