"""What the name and unit of a variable say about its role in a home."""

import re
from functools import lru_cache

from loadlens.files import header_patterns
from loadlens.files.header_patterns import HEADER_UNITS, normalize_header, split_unit
from loadlens.files.table import Table, Variable
from loadlens.models.channels import BATTERY, LOCAL_FLOWS, TEMPERATURE
from loadlens.models.homes import CATEGORIES
from loadlens.models.submeters import infer_category

LOAD_ROLES = ("mains", "import")  # gross load, and grid import
DEVICE_HEADER_PATTERN = re.compile(r"([^\W_]+(?:_[^\W_]+)*)__[^\W_]")  # CATEGORY__device


def get_normalized_name(variable: Variable) -> str:
    """Return the assigned name or header of `variable`, normalized and without its unit."""
    return normalize_header(split_unit(variable.assigned_name or variable.header)[0])


def matches_name(pattern: re.Pattern[str], variable: Variable) -> bool:
    """Return whether the normalized name of `variable` contains `pattern`."""
    return bool(pattern.search(get_normalized_name(variable)))


def get_stem(variable: Variable) -> str:
    """Return the normalized name of `variable` without words such as `power` and `energy`."""
    return " ".join(header_patterns.QUANTITY.sub("", get_normalized_name(variable)).split())


def is_tidy(table: Table) -> bool:
    """Return whether `table` is a tidy home file, whose headers are channel or category names."""
    names = {
        normalize_header(split_unit(table.grid.headers[column])[0])
        for column in table.value_columns
    }
    categories = names & {normalize_header(category) for category in CATEGORIES}
    has_categories = bool(categories and table.site_column is not None)
    return "mains" in names or has_categories or has_device_columns(table)


def has_device_columns(table: Table) -> bool:
    """Return whether a header of `table` has the form CATEGORY__device."""
    matches = map(DEVICE_HEADER_PATTERN.match, table.grid.headers)
    return any(match and match[1].lower() in CATEGORIES for match in matches)


def is_candidate_variable(variable: Variable) -> bool:
    """Return whether `variable` could be a channel of a home, and therefore has to be parsed."""
    return bool(variable.assigned_name or _match_role_pattern(variable) or may_be_energy(variable))


def is_load_variable(variable: Variable) -> bool:
    """Return whether the name of `variable` denotes mains or grid import."""
    patterns = *header_patterns.MAINS[:2], header_patterns.FLOW_PATTERNS["import"]
    return any(matches_name(pattern, variable) for pattern in patterns) and may_be_energy(variable)


def is_discharge(variable: Variable) -> bool:
    """Return whether `variable` is the output of a battery, which counts as negative charging."""
    is_battery = _match_role_pattern(variable) == BATTERY
    return is_battery and bool(header_patterns.DISCHARGE.search(normalize_header(variable.header)))


def may_be_energy(variable: Variable) -> bool:
    """Return whether the name and unit of `variable` permit electric energy or power."""
    if variable.unit:
        is_excluded = matches_name(header_patterns.NOT_A_LOAD, variable)
        return variable.unit in HEADER_UNITS and not is_excluded
    is_named = bool(normalize_header(variable.header))
    return is_named and not matches_name(header_patterns.NOT_ENERGY, variable)


def is_power(variable: Variable) -> bool:
    """Return whether the unit of `variable`, or else its name, denotes power."""
    if variable.unit:
        return not variable.unit.endswith("h")
    return matches_name(header_patterns.POWER, variable)


def remove_component_words(variable: Variable) -> str:
    """Return the normalized name of `variable` without its phase or tariff."""
    name = get_normalized_name(variable)
    if header_patterns.NUMBERED_COMPONENT.search(name):
        name = re.sub(r"\b[1-3abc]\b", "", name)
    return " ".join(header_patterns.PHASE_OR_TARIFF.sub("", name).split())


def is_component(variable: Variable) -> bool:
    """Return whether the name of `variable` has a phase or a tariff."""
    return remove_component_words(variable) != get_normalized_name(variable)


def are_components(variables: list[Variable]) -> bool:
    """Return whether the names of `variables` differ only by a phase or a tariff."""
    stems = set(map(remove_component_words, variables))
    return len(stems) == 1 and all(map(is_component, variables))


def infer_role(table: Table, variable: Variable) -> str | None:
    """Return the channel that the name of `variable` denotes in `table`, if any."""
    base_name = split_unit(variable.assigned_name or variable.header)[0]
    name = get_normalized_name(variable)
    if name.replace(" ", "_") in (*LOAD_ROLES, *LOCAL_FLOWS, *CATEGORIES):
        return name.replace(" ", "_")
    matched_role = _match_role_pattern(variable)
    if variable.assigned_name:
        return matched_role if matched_role == TEMPERATURE else base_name
    if not is_tidy(table) or matched_role == TEMPERATURE:
        return matched_role
    if device := DEVICE_HEADER_PATTERN.match(base_name):
        return device[1].lower() if matched_role or may_be_energy(variable) else None
    if not may_be_energy(variable) or variable.header.startswith("column ") or not base_name:
        return None
    if matched_role in LOCAL_FLOWS and name in header_patterns.FLOW_ALIASES:
        return matched_role
    is_tariff = not remove_component_words(variable)
    if matched_role == "import" or is_tariff or header_patterns.MAINS_DUPLICATE.search(name):
        return None
    # If the mains header is capitalized, assume that the case of custom categories is incidental.
    return base_name if "mains" in table.grid.headers else base_name.lower()


@lru_cache(maxsize=4096)
def _match_role_pattern(variable: Variable) -> str | None:
    device = DEVICE_HEADER_PATTERN.match(variable.header)
    if device and device[1].lower() in CATEGORIES:
        return device[1].lower() if variable.unit in (None, *HEADER_UNITS) else None
    if matches_name(header_patterns.OUTDOOR_TEMPERATURE, variable):
        return TEMPERATURE
    if not may_be_energy(variable) or matches_name(header_patterns.CONTROLLED_LOAD, variable):
        return None
    name = get_normalized_name(variable)
    if (category := infer_category(name)) or name.startswith("device "):
        return category
    return next(
        (role for role, pattern in header_patterns.FLOW_PATTERNS.items() if pattern.search(name)),
        None,
    )
