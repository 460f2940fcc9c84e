"""The energy that an engineer could save in the records that each rule describes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from textwrap import fill
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.baseline.load import GENERATION_NAME, get_variable_units
from loadlens.models.building_costs import BASE_LOAD_QUANTILE, find_off_hours
from loadlens.models.buildings import Records
from loadlens.models.checks.points import PointIndex
from loadlens.models.checks.settings import CheckSettings
from loadlens.models.checks.signals import Signals
from loadlens.models.habits.fault_figures import has_electricity_price
from loadlens.models.habits.levels import Levels
from loadlens.models.habits.rule import Rule
from loadlens.models.prices import SitePrices
from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.models.units import TO_KILO

MIN_SAVING_FRACTION = 0.005  # of the meter's energy
MAX_LISTED_RULES = 5
SAVINGS_NOTE = (
    "Each figure is an upper bound: the energy above the base load in unoccupied hours, plus that "
    "above the rule's level in occupied ones. Rules overlap, so the figures do not add up."
)


class RuleSaving(NamedTuple):
    """What the rule at `index` could save on `meter`, of which `fraction` is the share."""

    index: int  # type: ignore[assignment]
    meter: str
    kwh_per_week: float
    cost_per_week: float | None
    fraction: float


def rank_rule_savings(
    rules: Sequence[Rule],
    levels: Levels,
    records: Records,
    settings: CheckSettings,
    prices: SitePrices | None = None,
) -> list[RuleSaving]:
    """Return the saving of each of `rules` that is about a meter, the largest first.

    It is the avoidable energy (see SAVINGS_NOTE) of the `records` that match the rule's condition.
    Without an occupancy in `settings` or `records`, nights and days off are the unoccupied hours.
    """
    if records.start_s is None or (records.period_s or 0) > HOUR_S:
        return []
    signals, savings = Signals(records, levels.calendar), []
    get_unoccupied = cache(lambda: _find_unoccupied_records(signals, settings))

    @cache
    def get_codes(variable: int) -> Floats:
        codes = replace(levels, scales=(levels.scales[variable],)).encode_records(records)
        return codes[:, 0].astype(np.float64)

    for index, rule in enumerate(rules):
        scale, top_level = (
            levels.scales[rule.consequence[0].variable],
            max(rule.consequence[0].levels),
        )
        if records.units.get(scale.name) not in TO_KILO or GENERATION_NAME.search(scale.name):
            continue
        values, kw = signals.get_values(scale.name), signals.get_kw(scale.name)
        is_known, is_unoccupied = ~np.isnan(kw), get_unoccupied()
        if not (is_known & is_unoccupied).any() or (total_kw := np.nansum(kw)) <= 0:
            continue
        base = max(np.quantile(values[is_known & is_unoccupied], BASE_LOAD_QUANTILE), 0)
        limits = np.where(is_unoccupied, base, (*scale.edges, np.inf)[top_level])
        matches = [np.isin(get_codes(variable), codes) for variable, codes in rule.condition]
        rows = np.flatnonzero(np.all(matches, axis=0) & (values > np.maximum(limits, 0)))
        excess_kw = kw[rows] * (1 - limits[rows] / values[rows])
        weekly_kwh = excess_kw * (WEEK_S / HOUR_S) / is_known.sum()
        if (fraction := float(excess_kw.sum() / total_kw)) < MIN_SAVING_FRACTION:
            continue
        cost = None
        if prices and prices.has_tariff and has_electricity_price(scale.name):
            price = prices.compute_import_prices(signals.start_s[rows], signals.period_s)
            cost = None if np.isnan(price).any() else float(weekly_kwh @ price)
        savings.append(RuleSaving(index, scale.name, float(weekly_kwh.sum()), cost, fraction))
    return sorted(savings, key=lambda saving: -saving.kwh_per_week)


def format_saving_text_lines(savings: Sequence[RuleSaving]) -> Iterator[str]:
    """Yield a list of the largest `savings`, which names each rule by its rank."""
    yield "Rules by what they could save:\n"
    for saving in savings[:MAX_LISTED_RULES]:
        kwh = saving.kwh_per_week
        yield (
            f" - Rule {saving.index + 1}: up to {kwh:,.{int(kwh < 10)}f} kWh a week, "
            f"{saving.fraction:.1%} of its meter's energy\n"
        )
    yield fill(SAVINGS_NOTE, 100) + "\n"


def _find_unoccupied_records(signals: Signals, settings: CheckSettings) -> Bools:
    occupancy = (
        settings.occupancy or PointIndex(get_variable_units(signals.records)).find_occupancy()
    )
    if occupancy and (is_unoccupied := signals.get_occupancy(occupancy) == 0).any():
        return np.asarray(is_unoccupied, np.bool_)
    return find_off_hours(signals.local_s, signals.calendar)
