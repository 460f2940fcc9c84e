from collections import Counter
from fractions import Fraction
from functools import partial
from itertools import combinations

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.solvers import generic_rules, mining
from loadlens.solvers.mining import Thresholds, TooManyRulesError, all_rules


def mine_by_brute_force(levels, alpha, beta, gamma, max_items):
    """Return every established rule, as {(condition, consequence): (count, of)}."""
    alpha, gamma = Fraction(str(alpha)), Fraction(str(gamma))
    variables = range(levels.shape[1])

    def count_itemsets(side, required):
        complete = (levels[:, required] >= 0).all(axis=1)
        rows = levels[complete][:, side].tolist()
        return Counter(tuple(zip(side, row, strict=True)) for row in rows)

    sides = [s for size in range(1, max_items + 1) for s in combinations(variables, size)]
    counts_by_side = {side: count_itemsets(side, side) for side in sides}
    common = {
        s for t in counts_by_side.values() for s, count in t.items() if count > gamma * t.total()
    }
    rules = {}
    for rule_variables in sides:
        for condition_variables in (
            s for size in range(1, len(rule_variables)) for s in combinations(rule_variables, size)
        ):
            condition_counts = count_itemsets(condition_variables, rule_variables)
            for items, count in counts_by_side[rule_variables].items():
                condition = tuple(item for item in items if item[0] in condition_variables)
                consequence = tuple(item for item in items if item[0] not in condition_variables)
                established = count >= beta and count >= alpha * condition_counts[condition]
                if established and not {condition, consequence} & common:
                    rules[condition, consequence] = count, condition_counts[condition]
    return rules


def select_undominated(rules, dominates):
    conditions_by_consequence = {}
    for condition, consequence in rules:
        conditions_by_consequence.setdefault(consequence, []).append(set(condition))
    return {
        (condition, consequence): counts
        for (condition, consequence), counts in rules.items()
        if not any(
            dominates(other, set(condition)) for other in conditions_by_consequence[consequence]
        )
    }


def convert_to_dict(rules):
    actual = {
        (tuple(rules.pairs(rules.condition[j])), tuple(rules.pairs(rules.consequence[j]))): (
            rules.count[j],
            rules.of[j],
        )
        for j in range(len(rules))
    }
    assert len(actual) == len(rules)
    return actual


def generate_case(seed):
    """Generate correlated, skewed columns, with missing values for an odd `seed`."""
    rng = np.random.default_rng(seed)
    record_count, variables = rng.integers(1, 150), rng.integers(2, 7)
    levels = np.zeros((record_count, variables), dtype=int)
    for j in range(variables):
        probabilities = rng.dirichlet(np.full(rng.choice([1, 2, 3, 3, 4, 60]), 0.8))
        independent = rng.choice(len(probabilities), record_count, p=probabilities)
        copied = rng.random(record_count) < rng.choice([0, 0.7, 0.9, 1]) * (j > 0)
        levels[:, j] = np.where(copied, levels[:, rng.integers(max(j, 1))], independent)
    missing_fractions = rng.choice(
        [0, 0, 0.1, 0.5, 1], variables, p=[0.2, 0.2, 0.35, 0.2, 0.05]
    ) * (seed % 2)
    levels[rng.random(levels.shape) < missing_fractions] = -1
    thresholds = (
        rng.choice([0.3, 0.5, 0.8, 0.9, 1]),
        rng.choice([1, 1, 3, 8]),
        rng.choice([0.4, 0.7, 0.95, 1]),
    )
    return levels, thresholds, int(rng.choice([2, 3, variables, variables]))


@pytest.mark.parametrize("seed", range(80))
def test_every_selection_matches_brute_force(seed):
    levels, thresholds, max_items = generate_case(seed)
    expected = mine_by_brute_force(levels, *thresholds, max_items)
    generic = select_undominated(expected, set.__lt__)

    def search_rules(select):
        return convert_to_dict(
            all_rules(levels, Thresholds(*thresholds), max_items=max_items, select=select)
        )

    assert search_rules("all") == expected
    assert search_rules("generic") == generic
    assert search_rules("specific") == select_undominated(expected, set.__gt__)
    assert convert_to_dict(generic_rules(levels, *thresholds, max_items=max_items)) == {
        sides: counts for sides, counts in generic.items() if len(sides[1]) == 1
    }


def test_more_than_64_items_match_brute_force():
    rng = np.random.default_rng(0)
    levels = rng.integers(0, [50, 3, 50, 40], (400, 4))
    levels[:, 3] = (levels[:, 0] + levels[:, 1]) % 40
    expected = mine_by_brute_force(levels, 0.8, 2, 0.95, 4)
    generic = select_undominated(expected, set.__lt__)
    assert len(generic) > 100
    assert convert_to_dict(all_rules(levels, Thresholds(beta=2), select="generic")) == generic
    assert convert_to_dict(generic_rules(levels, beta=2)) == {
        sides: counts for sides, counts in generic.items() if len(sides[1]) == 1
    }


def test_generic_rules_have_no_default_length_limit():
    bits = np.indices([2] * 8).reshape(8, -1).T
    rules = generic_rules(np.column_stack([bits, bits.sum(axis=1) % 2]), beta=1)
    assert len(rules) == 9 * 256
    assert (rules.condition >= 0).sum(axis=1).tolist() == [8] * len(rules)


def test_rule_exactly_at_alpha_is_established():
    levels = np.array([[0, 0]] * 55 + [[0, 1]] * 45 + [[1, 1]] * 5)
    assert 0.55 * 100 > 55
    assert convert_to_dict(generic_rules(levels, alpha=0.55, gamma=1))[((0, 0),), ((1, 0),)] == (
        55,
        100,
    )


def test_missing_value_excludes_a_record_only_from_rules_with_that_variable():
    levels = np.array([[0, 0, 0]] * 6 + [[0, 0, -1]] * 4 + [[1, 1, 1]] * 10)
    actual = convert_to_dict(generic_rules(levels, beta=5))
    assert actual[((0, 0),), ((1, 0),)] == (10, 10)
    assert actual[((0, 0),), ((2, 0),)] == (6, 6)


def test_weights_are_equivalent_to_repeated_rows():
    rng = np.random.default_rng(1)
    levels, weights = rng.integers(0, 2, (30, 4)), rng.integers(1, 9, 30)
    repeated = convert_to_dict(generic_rules(np.repeat(levels, weights, axis=0), beta=5))
    assert repeated
    assert convert_to_dict(generic_rules(levels, beta=5, weights=weights)) == repeated


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64, np.bool_])
def test_any_integer_dtype_and_memory_layout_is_accepted(dtype):
    levels = np.asfortranarray(np.array([[0, 0, 1], [1, 1, 0]] * 50, dtype=dtype))
    assert len(generic_rules(levels)) == 12


@pytest.mark.parametrize("shape", [(0, 3), (100, 1), (100, 0)])
def test_fewer_than_two_columns_or_no_records_give_no_rules(shape):
    levels = np.zeros(shape, dtype=int)
    assert (
        len(generic_rules(levels, gamma=1))
        == len(all_rules(levels, Thresholds(), select="specific"))
        == 0
    )


@pytest.mark.parametrize("limit_name", ["MAX_RULES", "MAX_TREE_BYTES", "MAX_STEPS"])
@pytest.mark.parametrize(
    "search", [partial(generic_rules, beta=1), partial(all_rules, thresholds=Thresholds(beta=1))]
)
def test_exceeding_a_search_limit_raises_too_many_rules_error(monkeypatch, limit_name, search):
    monkeypatch.setattr(mining, limit_name, 500)
    with pytest.raises(TooManyRulesError, match=r"up to 8 items.*lower max_items"):
        search(np.random.default_rng(0).integers(0, 3, (300, 8)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"levels": [[0.5, 1.0]]}, "integer array"),
        ({"levels": [[0, 1]], "alpha": 80}, "alpha is 80"),
        ({"levels": [[0, 1]], "max_items": 1}, "at least 2 items"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        generic_rules(**arguments)
