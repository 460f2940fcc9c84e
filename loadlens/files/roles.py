"""Assignment of a table's variables to the channels of a home, by their names and values."""

import numpy as np

from loadlens.arrays import Floats
from loadlens.files import header_patterns
from loadlens.files.diagnostics import quote_value, quote_values
from loadlens.files.energy_balance import (
    EnergyBalance,
    are_alternating,
    is_attribute,
    is_constant,
    is_increasing,
)
from loadlens.files.role_names import (
    LOAD_ROLES,
    are_components,
    get_normalized_name,
    get_stem,
    infer_role,
    is_component,
    is_power,
    is_tidy,
    matches_name,
    may_be_energy,
)
from loadlens.files.series import Series
from loadlens.files.table import Table, Variable
from loadlens.models.channels import (
    BATTERY,
    BUILT_IN_CHANNELS,
    EXPORT,
    LOCAL_FLOWS,
    SOLAR,
    TEMPERATURE,
)
from loadlens.models.homes import CATEGORIES
from loadlens.models.units import KW_PER_UNIT

MAINS_POWER_ROLE = "\0power"  # the power of a mains meter that also has an energy column


def assign_roles(table: Table, all_series: list[Series]) -> dict[Variable, str]:
    """Map the variables of `all_series` that have a role to its channel. Several may share one.

    An ambiguous mains meter raises InputError, and so does an unused column that may hold a part
    of the home's energy which no used column includes. Other unused columns are logged.
    """
    return RoleAssigner(table, all_series).assign()


class RoleAssigner:
    """The steps of `assign_roles`, which edit `_roles` in order."""

    def __init__(self, table: Table, all_series: list[Series]) -> None:
        self._table = table
        self._series = {series.variable: series for series in all_series}
        self._roles = {v: role for v in self._series if (role := infer_role(table, v))}

    def assign(self) -> dict[Variable, str]:
        self._drop_duplicate_measurements()
        mains = self._select_mains()
        if not mains:
            if (unused := self._list_unused()) and not is_tidy(self._table):
                raise self._make_mains_error(f"cannot determine which of {_quote(unused)} is")
        else:
            self._balance = EnergyBalance(list(self._series.values()), mains[0])
            is_explicit = bool(mains[0].assigned_name)
            has_gross_column = self._resolve_flows(mains, is_explicit)
            mains = self._list_by_role(*LOAD_ROLES)
            if not is_explicit:
                mains += self._add_tariffs(mains)
            oversized = self._drop_invalid_submeters(mains)
            if not is_explicit:
                self._check_unused(mains, oversized if has_gross_column else self._list_unused())
            if power := self._find_mains_power(mains):
                self._roles[power] = MAINS_POWER_ROLE
        if unused := self._list_unused():
            self._table.diagnostics.warn_once("unused", f"{_quote(unused)} not used (see --column)")
        return self._roles

    def _list_by_role(self, *roles: str) -> list[Variable]:
        return [variable for variable, role in self._roles.items() if role in roles]

    def _list_unused(self) -> list[Variable]:
        return [v for v in self._series if v not in self._roles and may_be_energy(v)]

    def _drop_duplicate_measurements(self) -> None:
        """Keep a device's energy rather than its power, and a total rather than its components."""
        roles = list(self._roles.values())
        for role in {role for role in roles if roles.count(role) > 1} - {*LOAD_ROLES, TEMPERATURE}:
            group = [v for v in self._list_by_role(role) if not v.assigned_name]
            energy_stems = {get_stem(v) for v in group if not is_power(v)}
            duplicates = [v for v in group if is_power(v) and get_stem(v) in energy_stems]
            group = [variable for variable in group if variable not in duplicates]
            if len(group) > 1 and role in LOCAL_FLOWS:
                balance = EnergyBalance(list(self._series.values()), group[0])
                for total in (v for v in group if not is_component(v)):
                    others = [variable for variable in group if variable != total]
                    if balance.is_derived(others, [total]) and not _differ_by_number(group):
                        duplicates += others
                        break
            for variable in duplicates:
                del self._roles[variable], self._series[variable]

    def _select_mains(self) -> list[Variable]:
        """Keep as load roles only the variables that sum to the mains, and return them.

        Explicit assignments come first. Otherwise energy is preferred to power, and a total to its
        phases or tariffs.
        """
        loads = self._list_by_role(*LOAD_ROLES) or self._find_mains_candidates()
        selected = [variable for variable in loads if variable.assigned_name]
        if not selected:
            selected = loads
            for is_preferred in (
                lambda v: get_normalized_name(v) == "mains",
                lambda v: bool(v.unit) or not is_attribute(self._series[v]),
                lambda v: not matches_name(header_patterns.PART_OF_LOAD, v),
                lambda v: not is_power(v),
                lambda v: is_component(v) or self._has_readings(v),
                lambda v: not matches_name(header_patterns.NET, v),
                lambda v: not is_component(v) and self._has_readings(v),
                lambda v: is_component(v) or matches_name(header_patterns.WHOLE_HOME, v),
            ):
                if len(selected) > 1:
                    selected = list(filter(is_preferred, selected)) or selected
            if len(selected) > 1 and not self._are_summed(selected):
                balance = EnergyBalance(list(self._series.values()), selected[0])
                if not all(balance.is_derived([other], selected[:1]) for other in selected[1:]):
                    raise self._make_mains_error(f"{_quote(selected)} could each be")
                selected = selected[:1]
        for variable in loads:
            role = self._roles.pop(variable, "mains")
            if variable in selected:
                self._roles[variable] = role
        return selected

    def _has_readings(self, variable: Variable) -> bool:
        return bool(np.nanmax(np.abs(self._series[variable].numbers)))

    def _are_summed(self, variables: list[Variable]) -> bool:
        return are_components(variables) or (
            len({variable.unit for variable in variables}) == 1
            and are_alternating([self._series[variable] for variable in variables])
            and not self._table.is_home_assistant
        )

    def _find_mains_candidates(self) -> list[Variable]:
        unused = [
            v for v in self._list_unused() if not matches_name(header_patterns.CONTROLLED_LOAD, v)
        ]
        for pattern in header_patterns.MAINS:
            if matches := [variable for variable in unused if matches_name(pattern, variable)]:
                return matches
        if is_tidy(self._table) and set(self._roles.values()) - {TEMPERATURE}:
            return []
        unused = [v for v in unused if v.unit] or unused
        unused = [v for v in unused if not is_power(v)] or unused
        if not are_components(unused):  # a constant is an identifier or a code
            unused = [v for v in unused if not is_constant(self._series[v])] or unused
        return unused if len(unused) == 1 or (unused and self._are_summed(unused)) else []

    def _make_mains_error(self, subject: str) -> Exception:
        remedy = "Give --column mains=HEADER, repeatedly if they should be summed"
        if label_header := self._table.label_header:
            option = quote_value(f"home={label_header}")
            remedy += f". If they are different homes, give --column {option}"
        return self._table.grid.make_error(f"{subject} the mains meter. {remedy}")

    def _resolve_flows(self, mains: list[Variable], is_explicit: bool) -> bool:
        """Decide between the flows and a column of the gross load. Return whether that is used."""
        sum_hourly, are_equal = self._balance.sum_hourly, self._balance.are_equal
        unused = self._list_unused()
        # Next to a net column, generation is measured at the grid meter, so it is export.
        if any(get_normalized_name(variable) == "net" for variable in unused):
            for variable in self._list_by_role(SOLAR):
                if get_normalized_name(variable) == "generation" and not variable.assigned_name:
                    self._roles[variable] = EXPORT
        if is_explicit or not (unused or self._list_by_role(EXPORT)):
            return False
        solar_kwh, export_kwh = (np.abs(sum_hourly(self._list_by_role(r))) for r in (SOLAR, EXPORT))
        mains_kwh = sum_hourly(mains)
        gross = None
        if self._roles[mains[0]] == "import":
            load_kwh = mains_kwh + solar_kwh - export_kwh - sum_hourly(self._list_by_role(BATTERY))
            has_local_flows = bool(self._list_by_role(*LOCAL_FLOWS))
            for variable in (v for v in unused if self._may_be_gross_load(v, mains[0])):
                kwh = sum_hourly([variable])
                if are_equal(kwh, load_kwh) and abs(kwh.sum() - load_kwh.sum()) < 0.01 * kwh.sum():
                    return False
                is_net = are_equal(kwh, mains_kwh) or are_equal(kwh, mains_kwh - export_kwh)
                # Import that is exported again, or lost in a battery, is not a part of the load.
                min_kwh = (0.75 if has_local_flows else 1) * (mains_kwh - export_kwh).sum()
                if kwh.sum() > max(min_kwh, 0) and not is_net:
                    gross = [variable]
                    break
        elif (is_exporting := (solar_kwh > 0) & (2 * export_kwh > solar_kwh)).any():
            # While a home exports most of its generation, its import is far below its own use.
            self_consumed_kwh = (solar_kwh - export_kwh)[is_exporting]
            if self_consumed_kwh.any() and are_equal(mains_kwh[is_exporting], self_consumed_kwh):
                gross = mains
        if gross:
            for variable in self._list_by_role(*LOAD_ROLES, EXPORT, BATTERY):
                del self._roles[variable]
            self._roles |= dict.fromkeys(gross, "mains")
        return bool(gross)

    def _may_be_gross_load(self, variable: Variable, imported: Variable) -> bool:
        # Home Assistant's history has no units, so its entities cannot be compared.
        is_comparable = (
            is_power(variable) <= is_power(imported) and not self._table.is_home_assistant
        )
        is_total = header_patterns.GROSS_LOAD.search(get_stem(variable))
        return (
            is_comparable
            and bool(is_total)
            and not matches_name(header_patterns.PART_OF_LOAD, variable)
        )

    def _add_tariffs(self, mains: list[Variable]) -> list[Variable]:
        """Add to mains, and return, the unused tariff columns that it cannot include."""
        added = []
        for variable in self._list_unused():
            pair = [self._series[variable], self._series[mains[0]]]
            if is_power(variable) != is_power(mains[0]) or not self._has_readings(variable):
                continue
            if matches_name(header_patterns.CONTROLLED_LOAD, variable):
                is_separate = not matches_name(header_patterns.WHOLE_HOME, mains[0])
            else:
                is_separate = is_component(variable) and are_alternating(pair, zero_is_missing=True)
            if is_separate:
                added.append(variable)
        if added:
            self._table.diagnostics.warn_once("tariff", f"{_quote(added)} added to mains")
        self._roles |= dict.fromkeys(added, self._roles[mains[0]])
        return added

    def _compute_max_load_kwh(self, mains: list[Variable]) -> Floats:
        """Return an upper bound on each hour's load. The peak export stands for unmetered solar."""
        mains_kwh = self._balance.sum_hourly(mains)
        solar_kwh, export_kwh, battery_kwh = (
            np.abs(self._balance.sum_hourly(self._list_by_role(role))) for role in LOCAL_FLOWS
        )
        peak_export_kwh = max(export_kwh.max(), -mains_kwh.min())
        if self._roles[mains[0]] == "mains" and not peak_export_kwh:
            return mains_kwh
        return np.maximum(mains_kwh, 0) + solar_kwh + battery_kwh + peak_export_kwh  # type: ignore[no-any-return]

    def _drop_invalid_submeters(self, mains: list[Variable]) -> list[Variable]:
        """Unassign the columns that cannot be a part of mains. Return those that exceed it."""
        oversized, reference = [], self._series[mains[0]]
        is_tidy_table, mean = is_tidy(self._table), np.nanmean(reference.numbers)
        for variable, role in list(self._roles.items()):
            if role in (*BUILT_IN_CHANNELS, "import") or variable.assigned_name:
                continue
            series, is_category = self._series[variable], role in CATEGORIES
            # A category's own header is trusted unless it is far off, which also saves time.
            if is_category and is_tidy_table and not variable.unit:
                if np.nanmean(series.numbers) <= 1.5 * mean and not is_increasing(series):
                    continue
            elif not variable.unit and self._table.is_home_assistant:
                continue
            if not (variable.unit or is_category) and is_attribute(series):
                del self._roles[variable]
            elif self._balance.exceeds(variable, self._compute_max_load_kwh(mains)):
                del self._roles[variable]
                oversized.append(variable)
        return oversized

    def _check_unused(self, mains: list[Variable], unused: list[Variable]) -> None:
        """Raise InputError if one of `unused` is energy that mains is not known to include."""
        unused = [variable for variable in unused if self._may_be_separate(variable, mains[0])]
        sources = self._list_by_role(*LOAD_ROLES, *LOCAL_FLOWS)
        for variable in unused:
            siblings = [other for other in unused if are_components([variable, other])]
            if any(
                self._balance.is_derived(part, sources) for part in ([variable], siblings) if part
            ):
                continue
            # A smaller column is a part of the whole home, but a tariff only of a stated total.
            pattern = (
                header_patterns.TOTAL if is_component(variable) else header_patterns.WHOLE_HOME
            )
            is_whole = all(matches_name(pattern, part) for part in mains)
            if not is_whole or self._balance.exceeds(variable, self._compute_max_load_kwh(mains)):
                options = (
                    f"--column {quote_value(f'mains={v.header}')}" for v in (*mains, variable)
                )
                raise self._table.grid.make_error(
                    f"{_quote([variable])} may be energy that {_quote(mains)} does not include. To "
                    f"sum them, give {' '.join(options)}. To exclude it, give "
                    f"--ignore {_quote([variable])}"
                )

    def _may_be_separate(self, variable: Variable, mains: Variable) -> bool:
        """Return whether `variable` is clearly energy, and is not named as a part of mains."""
        is_named = matches_name(header_patterns.LOAD, variable)
        if self._table.is_home_assistant:
            is_energy = is_named and is_component(variable)
        else:
            is_energy = (
                bool(variable.unit) or is_named or (is_component(variable) and not mains.unit)
            )
        has_own_unit = variable.unit and not self._table.has_labels
        return (
            is_energy
            and is_power(variable) <= is_power(mains)
            and not matches_name(header_patterns.PART_OF_LOAD, variable)
            and bool(has_own_unit or not is_attribute(self._series[variable]))
            and bool(self._balance.sum_hourly([variable]).any())
        )

    def _find_mains_power(self, mains: list[Variable]) -> Variable | None:
        """Return the one power column that measures the same as a single mains energy column."""
        if len(mains) != 1 or is_power(mains[0]):
            return None
        candidates = [
            variable
            for variable in self._series
            if variable not in self._roles
            and variable.unit in KW_PER_UNIT
            and {*get_normalized_name(variable).split()}
            <= {*get_normalized_name(mains[0]).split(), "active", "power"}
        ]
        return candidates[0] if len(candidates) == 1 else None


def _differ_by_number(variables: list[Variable]) -> bool:
    """Return whether `variables` are numbered like two identical inverters."""
    return len({"".join(filter(str.isalpha, v.header)) for v in variables}) == 1


def _quote(variables: list[Variable]) -> str:
    return quote_values([variable.header for variable in variables])
