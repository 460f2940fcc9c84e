from itertools import product

import numpy as np
import pytest

from loadlens.models.habits.rule import Rule, RuleSet, Term, merge_rule_set, merge_rules
from loadlens.models.habits.scales import Scale
from loadlens.solvers.mining import Thresholds, all_rules

CONSEQUENCE = (Term(9, (0,)),)


def make_rule(*levels, consequence=CONSEQUENCE):
    return Rule(tuple(Term(j, (level,)) for j, level in enumerate(levels)), consequence, 9, 10, 0.5)


def test_rules_that_differ_in_one_level_are_merged():
    assert merge_rules([make_rule(0, 0), make_rule(1, 1), make_rule(0, 2)]) == [
        Rule((Term(0, (0,)), Term(1, (0, 2))), CONSEQUENCE, 18, 20, 0.5),
        make_rule(1, 1),
    ]


def test_rules_with_different_consequences_are_not_merged():
    rules = [make_rule(0), make_rule(1, consequence=(Term(9, (1,)),))]
    assert merge_rules(rules) == rules


@pytest.mark.parametrize("seed", range(5))
def test_merged_rules_expand_to_the_original_rules_and_counts(seed):
    levels = np.random.default_rng(seed).integers(0, 3, (120, 4))
    rules = RuleSet.from_table(all_rules(levels, Thresholds(alpha=0.4, beta=2)))
    unmerged = {(r.condition, r.consequence): (r.count, r.of) for r in rules}
    merged = merge_rule_set(rules)
    assert len(merged) < len(rules)
    for merged_rule in merged:
        choices = [[Term(v, (level,)) for level in codes] for v, codes in merged_rule.condition]
        counts = [unmerged.pop((side, merged_rule.consequence)) for side in product(*choices)]
        assert np.sum(counts, axis=0).tolist() == [merged_rule.count, merged_rule.of]
    assert not unmerged


LOAD = Scale("load", "number", ("low", "medium", "high"), (10, 40.5), "kW")
BANDS = Scale("t", "time", ("06:00-12:00", "12:00-22:00", "22:00-06:00"), (360, 720, 1320))
MODE = Scale("mode", "text", ("heat", "cool", "off"))


@pytest.mark.parametrize(
    ("scale", "levels", "label", "phrase"),
    [
        (LOAD, (1,), "medium", "medium (10 to 40.5 kW)"),
        (LOAD, (0, 1), "low..medium", "low or medium (under 40.5 kW)"),
        (LOAD, (0, 2), "low/high", "low (under 10 kW) or high (40.5 kW or more)"),
        (LOAD, (0, 1, 2), "*", "at any level"),
        (BANDS, (0, 2), "22:00-12:00", "22:00-12:00"),
        (MODE, (0, 1), "cool/heat", "cool or heat"),
    ],
)
def test_merged_levels_are_formatted_as_ranges_alternatives_or_wildcard(
    scale, levels, label, phrase
):
    assert (scale.format_label(levels), scale.format_phrase(levels)) == (label, phrase)
