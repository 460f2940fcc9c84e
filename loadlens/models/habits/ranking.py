"""Greedy selection of a short list of significant, non-redundant rules.

The candidates are the most generic p-to-1 rules. Each step takes the candidate with the highest
score on the records that no selected rule covers, and keeps it if it passes the significance test.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.habits.candidates import (
    MIN_WIDE_VARIABLE_COUNT,
    Candidates,
    find_candidates,
    get_default_max_items,
)
from loadlens.models.habits.counts import CooccurrenceCounts, CountTable
from loadlens.models.habits.levels import Levels
from loadlens.models.habits.rule import Rule, Term
from loadlens.models.habits.significance import SignificanceTest
from loadlens.solvers.item_table import NO_ITEM
from loadlens.solvers.mining import Thresholds, TooManyRulesError

MAX_RULES = 20
MAX_TESTS = 400  # of schedules, and of other rules
MAX_WIDE_TESTS = 100  # replaces it for rules of two items among many variables
MIN_UNCOVERED_FRACTION = 0.4  # of a rule's records
MIN_RELATIVE_GAIN = 0.005  # relative to the best rule's
DAY_TYPE_FAILURE_MARGIN = 0.1  # how far below α a ratio must be to exclude a day type
SAME_CONSEQUENCE_FACTOR = 0.8  # on the score, per selected rule that predicts the same variable


def rank_rules(counts: CooccurrenceCounts, levels: Levels, thresholds: Thresholds) -> list[Rule]:
    """Return up to MAX_RULES rules from `counts`: those on loads first, each group best first."""
    return rank_rules_with_limit(counts, levels, thresholds, None)[0]


def rank_rules_with_limit(
    counts: CooccurrenceCounts, levels: Levels, thresholds: Thresholds, max_items: int | None
) -> tuple[list[Rule], int]:
    """Return the ranked rules of at most `max_items` items, and the limit that was used.

    If `max_items` is None, the default limit is lowered until the search stays within its bounds.
    Otherwise a search that exceeds them raises TooManyRulesError.
    """
    table, limit = counts.to_table(), max_items or get_default_max_items(len(levels.scales))
    while True:
        try:
            return _select_rules(table, levels, thresholds, limit), limit
        except TooManyRulesError:
            if max_items or limit == 2:
                raise
            limit -= 1


def _select_rules(
    table: CountTable, levels: Levels, thresholds: Thresholds, max_items: int
) -> list[Rule]:
    candidates = find_candidates(table, levels, thresholds, max_items)
    if not candidates.rules:
        return []
    coverage, test = _Coverage(table, candidates), SignificanceTest(table, levels)
    scores, uncovered_fractions = candidates.scores.copy(), np.ones(len(candidates.rules))
    selected: list[Rule] = []
    min_gain = 0.0
    is_wide = len(levels.scales) > MIN_WIDE_VARIABLE_COUNT and max_items == 2
    max_tests, test_counts = MAX_WIDE_TESTS if is_wide else MAX_TESTS, Counter[bool]()
    while True:
        gains = scores * uncovered_fractions * (uncovered_fractions >= MIN_UNCOVERED_FRACTION)
        best = int(gains.argmax())
        if gains[best] <= min_gain or len(selected) == MAX_RULES:
            break
        scores[best], is_schedule = 0, bool(candidates.is_schedule[best])
        test_counts[is_schedule] += 1
        if test_counts[is_schedule] == max_tests:
            scores[candidates.is_schedule == is_schedule] = 0
        rule = candidates.rules[best]
        # A redundant variable's own schedule is omitted, so sharing its primary's is informative.
        if not test.is_significant(rule, stratify=not candidates.states_redundancy[best]):
            continue
        restricted = _restrict_to_day_type(rule, table, levels, thresholds)
        if restricted and len(restricted.condition) < max_items and test.is_significant(restricted):
            rule = restricted
        selected.append(rule)
        min_gain = max(min_gain, MIN_RELATIVE_GAIN * gains[best])
        affected, fractions = coverage.add_rule(best)
        uncovered_fractions[affected] = fractions
        same_target = candidates.consequence_variable == candidates.consequence_variable[best]
        same_variables = (candidates.variables == candidates.variables[best]).all(axis=1)
        scores *= np.where(same_target, SAME_CONSEQUENCE_FACTOR, 1)
        scores *= np.where(same_variables, candidates.repeat_factors, 1)
    return sorted(selected, key=lambda r: not levels.scales[r.consequence[0].variable].is_energy)


def _restrict_to_day_type(
    rule: Rule, table: CountTable, levels: Levels, thresholds: Thresholds
) -> Rule | None:
    """Return `rule` limited to one day type, if it has a time band and fails on the other type."""
    kinds = [scale.kind for scale in levels.scales]
    condition_kinds = {kinds[term.variable] for term in rule.condition}
    if "time" not in condition_kinds or "day" in condition_kinds:
        return None
    day_variable, ((target, (level,)),) = kinds.index("day"), rule.consequence
    matches = table.codes[:, target] >= 0
    for variable, (code,) in rule.condition:
        matches &= table.codes[:, variable] == code
    day_types, weights = table.codes[matches, day_variable], table.weights[matches]
    totals = np.bincount(day_types, weights, 2)
    counts = np.bincount(day_types, weights * (table.codes[matches, target] == level), 2)
    margins = counts - thresholds.alpha * totals
    day_type = int(margins.argmax())
    holds_on_both = margins.min() > -DAY_TYPE_FAILURE_MARGIN * totals[1 - day_type] - 1
    if holds_on_both or counts[day_type] < thresholds.beta:
        return None
    condition = tuple(sorted([*rule.condition, Term(day_variable, (day_type,))]))
    return replace(rule, condition=condition, count=int(counts[day_type]), of=int(totals[day_type]))


class _Coverage:
    """For each item, a bitset of the records that the selected rules do not cover."""

    def __init__(self, table: CountTable, candidates: Candidates) -> None:
        self._candidates = candidates
        self._items = np.column_stack([candidates.condition, candidates.consequence])
        word_count = int(table.weights.sum()) // 64 + 1
        self._matches = np.zeros((len(candidates.terms) + 1, word_count), dtype=np.uint64)
        self._matches[NO_ITEM] = ~self._matches[NO_ITEM]
        for item in np.setdiff1d(self._items, [NO_ITEM]):
            variable, (level,) = candidates.terms[item]
            bits = np.packbits(np.repeat(table.codes[:, variable] == level, table.weights))
            self._matches[item].view(np.uint8)[: len(bits)] = bits
        # Layer 0 is coverage by any rule. Layer 1 is coverage by schedules only, because a schedule
        # is useful even where another variable predicts the same records.
        self._uncovered = np.stack([self._matches, self._matches])

    def add_rule(self, index: int) -> tuple[Ints, Floats]:
        """Cover the records of candidate `index`, for its condition's items as well.

        Return the indices of the affected candidates and the uncovered fraction of their records.
        Covering the condition keeps the converse rule off the list.
        """
        candidates, items = self._candidates, self._items[index][self._items[index] != NO_ITEM]
        covered_layers = slice(1 + int(candidates.is_schedule[index]))
        self._uncovered[covered_layers, items] &= ~np.bitwise_and.reduce(self._matches[items])
        affected = np.flatnonzero(np.isin(candidates.consequence, items))
        layers = candidates.is_schedule[affected].astype(np.intp)
        uncovered = self._uncovered[layers, candidates.consequence[affected]]
        for column in candidates.condition[affected].T:
            uncovered &= self._matches[column]
        return affected, np.bitwise_count(uncovered).sum(axis=1) / candidates.count[affected]
