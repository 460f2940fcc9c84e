"""Candidates for the ranked list, each scored independently of the others."""

from dataclasses import astuple, dataclass

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.habits.counts import CountTable
from loadlens.models.habits.levels import ENERGY_WEIGHT, MISSING, Codes, Levels
from loadlens.models.habits.redundancy import find_redundant_pairs
from loadlens.models.habits.rule import Rule, RuleSet, Term, TermIds
from loadlens.models.habits.scales import Scale
from loadlens.models.habits.significance import MIN_ERROR_REDUCTION, assign_strata
from loadlens.solvers.item_table import MAX_ITEM_COUNT, NO_ITEM
from loadlens.solvers.mining import Thresholds, generic_rules
from loadlens.solvers.pair_counts import PairCounts, count_pairs, find_pair_rules

MAX_CANDIDATES = 3000
MAX_ITEMS_BY_VARIABLE_COUNT = ((18, 6), (22, 5), (40, 4), (100, 3))
MIN_LIFT = 1.1
MIN_WIDE_VARIABLE_COUNT = 40  # with more, counting all pairs is faster than the rule search
MAX_PAIR_LEVELS = 64

# Factors on a rule's score.
MIN_REDUNDANCY_FACTOR = 0.05  # for a rule between a redundant variable and its primary
SAME_VARIABLES_FACTOR = 0.5  # per selected rule on the same variables
WEATHER_FACTOR = 0.1  # for the weather as a consequence
EXTRA_STATE_FACTOR = 0.35  # per non-calendar item in the condition, after the first
SCHEDULE_FACTOR = 2.0  # for a condition of calendar items only, which is the easiest to act on


@dataclass(frozen=True)
class Candidates:
    """Rules in descending order of score. Each array has one row per rule."""

    rules: list[Rule]
    scores: Floats
    terms: list[Term]
    condition: TermIds  # indices into `terms`
    consequence: TermIds
    count: Ints
    consequence_variable: Ints
    variables: Ints  # of both sides, sorted
    repeat_factors: Floats  # on the score, per selected rule on the same variables
    is_schedule: Bools  # the condition has only calendar items
    states_redundancy: Bools  # links a redundant variable that has no other rules to its primary


def get_default_max_items(variable_count: int) -> int:
    """Return the default limit on a rule's items, both sides together."""
    limits = (
        items for max_count, items in MAX_ITEMS_BY_VARIABLE_COUNT if variable_count <= max_count
    )
    return next(limits, 2)


def find_candidates(
    table: CountTable, levels: Levels, thresholds: Thresholds, max_items: int
) -> Candidates:
    """Mine the most generic p-to-1 rules of `table`, and return those with the best scores.

    A rule's score is its information gain summed over its records, weighted by relevance.
    """
    codes = table.codes.copy()
    codes[:, [scale.tells_time for scale in levels.scales]] = MISSING
    # A variable with more levels is counted as having one, since nothing reads its pairs.
    level_counts = [n if (n := len(s.labels)) <= MAX_PAIR_LEVELS else 1 for s in levels.scales]
    is_wide = len(level_counts) > MIN_WIDE_VARIABLE_COUNT and max_items == 2
    fits_pairs = (
        sum(len(scale.labels) for scale in levels.scales) == sum(level_counts) <= MAX_ITEM_COUNT
    )
    if is_wide and fits_pairs:
        pairs = count_pairs(codes, table.weights, level_counts)
        mined = _mine_pair_rules(pairs, thresholds)
    else:
        mined = _mine_generic_rules(codes, table.weights, thresholds, max_items)
        pairs = count_pairs(codes, table.weights, level_counts)
    base_rates = mined.usual_ratio
    variable_by_item = np.array([term.variable for term in mined.terms] + [NO_ITEM])
    predictors = variable_by_item[mined.condition]
    targets = variable_by_item[mined.consequence[:, 0]]
    gains = _compute_information_gain(mined.count / mined.of, base_rates)
    scores = gains * mined.of * _compute_relevance(predictors, targets, levels)
    scores *= mined.count >= MIN_LIFT * base_rates * mined.of

    variables = np.sort(np.column_stack([predictors, targets]), axis=1)
    is_schedule = _count_states(predictors, levels) == 0
    repeat_factors = np.where(is_schedule, 1, SAME_VARIABLES_FACTOR)
    states_redundancy = np.zeros_like(is_schedule)
    for primary, redundant, similarity in find_redundant_pairs(pairs, levels):
        scale, rows = levels.scales[redundant], np.flatnonzero(variables == redundant)
        rows //= variables.shape[1]
        keeps_schedule = scale.is_energy or not scale.is_quantitative
        others = variables[rows]
        is_within_pair = ((others == NO_ITEM) | (others == primary) | (others == redundant)).all(1)
        pair_factor = max(1 - similarity, MIN_REDUNDANCY_FACTOR)
        scores[rows] *= np.where(
            is_schedule[rows] & keeps_schedule, 1, is_within_pair * pair_factor
        )
        states_redundancy[rows] |= is_within_pair & (not keeps_schedule)
        if scale.is_quantitative and scale.is_energy == levels.scales[primary].is_energy:
            repeat_factors[rows[is_within_pair]] = 0
    if is_wide and fits_pairs:
        is_exempt = is_schedule | states_redundancy
        scores *= is_exempt | _exceeds_shared_schedule(mined, table, levels)

    # Each class has its own quota, or the pairs among many variables would displace every schedule.
    top = np.concatenate([_find_top_rows(scores * mask) for mask in (is_schedule, ~is_schedule)])
    rule_set = mined.select_rows(top)
    rules = list(rule_set)
    # Ties are broken by name, so that the result is independent of column order and level codes.
    order = sorted(range(len(rules)), key=lambda j: (-scores[top[j]], _get_names(rules[j], levels)))
    top = top[order]
    return Candidates(
        rules=[rules[j] for j in order],
        scores=scores[top],
        terms=rule_set.terms,
        condition=rule_set.condition[order],
        consequence=rule_set.consequence[order, 0],
        count=rule_set.count[order],
        consequence_variable=targets[top],
        variables=variables[top],
        repeat_factors=repeat_factors[top],
        is_schedule=is_schedule[top],
        states_redundancy=states_redundancy[top],
    )


def _mine_generic_rules(
    codes: Codes, weights: Ints, thresholds: Thresholds, max_items: int
) -> RuleSet:
    mined = generic_rules(codes, *astuple(thresholds), weights=weights, max_items=max_items)
    items, rules = mined.table, RuleSet.from_table(mined)
    present_counts = items.record_count - items.totals[len(items.column) + items.column]
    base_rates = items.totals[: len(present_counts)] / present_counts
    rules.usual_ratio[:] = base_rates[mined.consequence[:, 0]]
    return rules


def _mine_pair_rules(pairs: PairCounts, thresholds: Thresholds) -> RuleSet:
    condition, consequence, count, of = find_pair_rules(pairs, thresholds)
    totals = pairs.joint.diagonal()
    base_rates = totals / pairs.sum_by_variable(totals)[pairs.variable].clip(1)
    items = zip(pairs.variable.tolist(), pairs.level.tolist(), strict=True)
    terms = [Term(variable, (level,)) for variable, level in items]
    sides = condition[:, None].astype(np.int32), consequence[:, None].astype(np.int32)
    return RuleSet(terms, *sides, count, of, base_rates[consequence])


def _exceeds_shared_schedule(rules: RuleSet, table: CountTable, levels: Levels) -> Bools:
    """Return which 1-to-1 `rules` have clearly fewer counterexamples than the calendar predicts.

    The significance test would reject the others, which are too many to test.
    """
    strata = assign_strata(table, levels)
    stratum_count, counts, rates = int(strata.max()) + 1, [], []
    for scale, column in zip(levels.scales, np.ascontiguousarray(table.codes.T), strict=True):
        cell_count = (len(scale.labels) + 1) * stratum_count
        cells = np.bincount((column + 1) * stratum_count + strata, table.weights, cell_count)
        counts.append(cells.reshape(-1, stratum_count)[1:])
        rates.append(counts[-1] / counts[-1].sum(axis=0).clip(1))
    condition_counts = np.concatenate(counts)[rules.condition[:, 0]]
    expected_hits = (condition_counts * np.concatenate(rates)[rules.consequence[:, 0]]).sum(axis=1)
    expected_errors = 1 - expected_hits / condition_counts.sum(axis=1)
    is_better: Bools = 1 - rules.count / rules.of < (1 - MIN_ERROR_REDUCTION) * expected_errors
    return is_better


def _find_top_rows(scores: Floats) -> Ints:
    """Return the rows of the MAX_CANDIDATES highest positive `scores`, and of their ties."""
    rows = np.flatnonzero(scores > 0)
    if len(rows) > MAX_CANDIDATES:
        rows = rows[scores[rows] >= np.partition(scores[rows], -MAX_CANDIDATES)[-MAX_CANDIDATES]]
    return rows


def _compute_information_gain(ratios: Floats, base_rates: Floats) -> Floats:
    """Return the KL divergence of Bernoulli(`ratios`) from Bernoulli(`base_rates`), in nats."""
    posterior, prior = np.stack([ratios, 1 - ratios]), np.stack([base_rates, 1 - base_rates])
    nats: Floats = (posterior * np.log(posterior.clip(1e-12) / prior.clip(1e-12))).sum(axis=0)
    return nats


def _count_states(predictors: Ints, levels: Levels) -> Ints:
    """Return the number of non-calendar variables in each row of `predictors`."""
    is_state = np.array([not scale.is_calendar for scale in levels.scales] + [False])
    state_counts: Ints = is_state[predictors].sum(axis=1)
    return state_counts


def _compute_relevance(predictors: Ints, targets: Ints, levels: Levels) -> Floats:
    """Return a weight per rule that favours schedules, short rules and rules about loads."""
    state_counts = _count_states(predictors, levels)
    target_weights = np.array([_get_consequence_weight(scale) for scale in levels.scales])
    condition_weights = np.where(
        state_counts == 0, SCHEDULE_FACTOR, EXTRA_STATE_FACTOR ** (state_counts - 1.0)
    )
    relevance: Floats = condition_weights * target_weights[targets]
    is_indoor = np.array([not (s.is_calendar or s.is_weather) for s in levels.scales] + [False])
    is_anticausal = is_indoor[predictors].any(axis=1) & ~is_indoor[targets]
    return relevance * np.where(is_anticausal, WEATHER_FACTOR, 1)


def _get_consequence_weight(scale: Scale) -> float:
    """The calendar and the weather are exogenous, so rules that predict them are of little use."""
    if scale.is_calendar:
        return 0
    return ENERGY_WEIGHT if scale.is_energy else WEATHER_FACTOR if scale.is_weather else 1


def _get_names(rule: Rule, levels: Levels) -> list[list[tuple[str, str]]]:
    scales = levels.scales
    return [
        sorted((scales[variable].name, scales[variable].labels[code]) for variable, (code,) in side)
        for side in (rule.condition, rule.consequence)
    ]
