import numpy as np
import pytest

from loadlens.solvers.mining import Thresholds, generic_rules
from loadlens.solvers.pair_counts import count_pairs, find_pair_rules


@pytest.mark.parametrize("thresholds", [(0.8, 50, 0.95), (0.4, 1, 0.6)])
def test_pair_rules_equal_those_of_the_search(thresholds):
    random = np.random.default_rng(0)
    shared = random.choice(3, (300, 1), p=[0.7, 0.2, 0.1])
    is_copy = random.random((300, 12)) < np.linspace(0.3, 1, 12)
    codes = np.where(is_copy, shared, random.integers(-1, 3, (300, 12))).astype(np.int32)
    weights = random.integers(1, 4, 300)

    pairs = count_pairs(codes, weights, [3] * 12)
    items = list(zip(pairs.variable.tolist(), pairs.level.tolist(), strict=True))
    rows = zip(*find_pair_rules(pairs, Thresholds(*thresholds)), strict=True)
    actual = {(items[first], items[second], hits, of) for first, second, hits, of in rows}

    rules = generic_rules(codes, *thresholds, weights=weights, max_items=2)
    rows = zip(rules.condition, rules.consequence, rules.count, rules.of, strict=True)
    expected = {(*rules.pairs(a), *rules.pairs(b), hits, of) for a, b, hits, of in rows}
    assert len(expected) > 20
    assert actual == expected
