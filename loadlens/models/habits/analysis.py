"""Partial-value association discovery (PVAD) on a table of records."""

from dataclasses import dataclass
from typing import Literal

from loadlens.errors import InputError
from loadlens.models.buildings import Records
from loadlens.models.habits.candidates import get_default_max_items
from loadlens.models.habits.counts import CooccurrenceCounts, assign_blocks
from loadlens.models.habits.levels import Levels, learn_levels
from loadlens.models.habits.ranking import rank_rules_with_limit
from loadlens.models.habits.rule import RuleSet
from loadlens.models.habits.settings import HabitSettings
from loadlens.solvers.mining import Selection, Thresholds, all_rules

RuleSelection = Literal["ranked"] | Selection


@dataclass(frozen=True)
class Analysis:
    """The result of `analyse`, with the parameters that produced it."""

    rules: RuleSet  # before merging
    levels: Levels
    record_count: int
    thresholds: Thresholds
    select: RuleSelection
    max_items: int


def resolve_levels(records: Records, settings: HabitSettings) -> Levels:
    """Return the levels that `settings` specifies, and learn the others from `records`."""
    for name in settings.levels.keys() - records.columns.keys():
        variables = ", ".join(records.columns)
        raise InputError(f"levels are given for {name!r}, but the variables are: {variables}")
    if records.start_s is None and (settings.calendar or settings.time_bands != "learned"):
        raise InputError("time bands and holidays require timestamps, and the table has none")
    return learn_levels(records, settings.levels, settings.time_bands, settings.calendar)


def analyse(
    records: Records,
    settings: HabitSettings | None = None,
    select: RuleSelection = "ranked",
    max_items: int | None = None,
) -> Analysis:
    """Discretize `records` and mine their association rules.

    `settings` supplies the thresholds and any fixed levels. `select` is "ranked", "all", "generic"
    or "specific". `max_items` limits the number of items on both sides of a rule together; its
    default depends on the number of variables.
    """
    settings = settings or HabitSettings()
    levels = resolve_levels(records, settings)
    if len(levels.scales) < 2:
        raise InputError("rules need two variables, or one and a timestamp column")
    codes = levels.encode_records(records)
    thresholds = Thresholds(settings.alpha, settings.beta, settings.gamma)
    if select == "ranked":
        counts = CooccurrenceCounts(len(levels.scales))
        counts.add_records(assign_blocks(records), codes)
        ranked, max_items = rank_rules_with_limit(counts, levels, thresholds, max_items)
        rules = RuleSet.from_rules(ranked)
    else:
        max_items = max_items or get_default_max_items(len(levels.scales))
        table = all_rules(codes, thresholds, max_items=max_items, select=select)
        rules = RuleSet.from_table(table)
    return Analysis(rules, levels, len(records), thresholds, select, max_items)
