"""The checks of one building: those that it declares, and the usual ones that its names allow."""

from collections.abc import Container, Mapping

from loadlens.models.checks import usual
from loadlens.models.checks.air_handler import iter_air_handler_checks
from loadlens.models.checks.check import Check
from loadlens.models.checks.conditions import validate_variable
from loadlens.models.checks.declared import build_declared_check
from loadlens.models.checks.equipment import Equipment
from loadlens.models.checks.points import Point, PointIndex
from loadlens.models.checks.settings import CheckSettings

CHECK_FINDERS = (
    usual.iter_setpoint_checks,
    usual.iter_simultaneous_checks,
    usual.iter_unoccupied_checks,
    usual.iter_cycling_checks,
    iter_air_handler_checks,
)


def build_declared_checks(settings: CheckSettings, units: Mapping[str, str]) -> list[Check]:
    """Return the checks that `settings` declare for the variables in `units`.

    `units` maps every variable to its unit, "" or TEXT. Raises ValueError, with the key at fault,
    if `settings` do not suit them.
    """
    checks, key, occupancy = [], "occupancy", settings.occupancy
    try:
        if isinstance(occupancy, str):
            validate_variable(occupancy, units)
        if settings.check and occupancy is None:
            occupancy = PointIndex(units).find_occupancy()
        for entry in settings.check:
            key = f"check {entry.name!r}"
            checks.append(build_declared_check(entry, units, occupancy))
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
    return checks


def build_checks(
    settings: CheckSettings, units: Mapping[str, str], unwatched: Container[str] = ()
) -> list[Check]:
    """Return the result of `build_declared_checks`, followed by the usual checks.

    A usual check is omitted if its variable is `unwatched`, or has a declared test of that kind.
    """
    index = PointIndex(units)
    points_by_words: dict[frozenset[str], list[Point]] = {}
    for point in index.points:
        points_by_words.setdefault(point.equipment, []).append(point)
    replaced = {
        ("setpoint" if entry.max_starts_per_hour is None else "short_cycling", entry.variable)
        for entry in settings.check
    }
    checks = build_declared_checks(settings, units)
    for words, points in points_by_words.items():
        occupancy = settings.occupancy or index.find_occupancy(words)
        equipment = Equipment(words, points, index, occupancy)
        checks += [
            check
            for iter_checks in CHECK_FINDERS
            for check in iter_checks(equipment)
            if check.kind in settings.usual_checks
            and check.subject not in unwatched
            and (check.kind, check.subject) not in replaced
        ]
    return checks
