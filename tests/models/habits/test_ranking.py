from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.models.buildings import Records
from loadlens.models.habits.analysis import analyse
from loadlens.models.habits.wording import format_condition, format_consequence, sentence
from loadlens.simulator.buildings import simulate_building
from loadlens.solvers import mining
from tests.support.records import (
    MONDAY_S,
    is_open,
    make_office_records,
    make_start_times_s,
    make_text_column,
    make_timed_records,
    simulate_ar1,
)


def mine_clauses(records):
    result = analyse(records)
    formatters = (format_condition, format_consequence)
    return [
        tuple(format_side(rule, result.levels) for format_side in formatters)
        for rule in result.rules
    ]


@pytest.mark.parametrize("days", [14, 200])
def test_office_yields_only_its_schedule(days):
    assert set(mine_clauses(make_office_records(days))) == {
        ("On weekdays 08:00-18:00", "electricity is high (40 kW or more)"),
        ("During 18:00-08:00", "electricity is low (under 40 kW)"),
        ("On weekends", "electricity is low (under 40 kW)"),
    }


def test_rule_reports_its_ratio_and_lift():
    result = analyse(make_office_records())
    best = next(iter(result.rules))
    assert sentence(best, result.levels) == (
        "On weekdays 08:00-18:00, electricity is high (40 kW or more): 100% of 800 records"
    )
    assert best.lift == pytest.approx(168 / 50)


@pytest.mark.parametrize("time_constant", [1, 100, 1000, 1e9])
@pytest.mark.parametrize("days", [14, 120])
def test_independent_autocorrelated_sensors_yield_no_rules(days, time_constant):
    rng, start_s = np.random.default_rng(0), make_start_times_s(days)
    records = make_timed_records(
        start_s, **{k: simulate_ar1(rng, len(start_s), time_constant) for k in "abcdefg"}
    )
    assert len(analyse(records, select="all").rules) > 0 or time_constant == 1
    assert mine_clauses(records) == []


def test_true_association_is_found_among_spurious_ones():
    rng, start_s = np.random.default_rng(0), make_start_times_s(120)
    columns = {name: simulate_ar1(rng, len(start_s), 100) for name in "abcdefg"}
    columns["b"] = columns["a"] + 0.3 * columns["b"]
    result = mine_clauses(make_timed_records(start_s, **columns))
    assert result
    pairs = {frozenset((condition[5], consequence[0])) for condition, consequence in result}
    assert pairs == {frozenset("ab")}


def test_two_item_condition_is_found_without_timestamps():
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(make_text_column(["x", "y", "z"]), 1500) for name in "abcdef"}
    columns["c"][(columns["a"] == "x") & (columns["b"] == "z")] = "y"
    assert mine_clauses(Records(columns)) == [("When a is x and b is z", "c is y")]


def test_time_band_rule_is_restricted_to_weekdays():
    start_s = make_start_times_s(112)
    hours = start_s % 86400 / 3600
    busy_weekend = (hours >= 8) & (hours < 18) & np.isin(start_s // 86400 % 14, (2, 3))
    result = mine_clauses(
        make_timed_records(start_s, electricity=20.0 + 40 * (is_open(start_s) | busy_weekend))
    )
    conditions = [condition for condition, consequence in result if "high" in consequence]
    assert conditions == ["On weekdays 08:00-18:00"]


def test_redundant_variable_does_not_duplicate_rules():
    records = make_office_records(56, co2=make_office_records(56).columns["electricity"] * 0.4)
    co2_rules = [
        " ".join(clauses) for clauses in mine_clauses(records) if "co2" in " ".join(clauses)
    ]
    assert all("electricity" in clauses for clauses in co2_rules)
    assert set(mine_clauses(make_office_records(56))) <= set(mine_clauses(records))


def test_sensor_that_shares_the_load_schedule_appears_once():
    air = np.where(make_office_records(56).columns["electricity"] > 40, 800.0, 400.0)
    (air_rule,) = [
        clauses
        for clauses in mine_clauses(make_office_records(56, air=air))
        if "air" in " ".join(clauses)
    ]
    assert "electricity" in " ".join(air_rule)


def test_rules_are_independent_of_column_order():
    building = simulate_building(1, MONDAY_S, 60, ZoneInfo("UTC"))
    building.columns["air"] = building.columns["outdoor"]
    reordered = replace(building, columns=dict(reversed(building.columns.items())))
    assert len(mine_clauses(building)) > 5
    assert mine_clauses(reordered) == mine_clauses(building)


def test_missing_values_are_excluded_from_both_counts():
    records = make_office_records()
    records.columns["electricity"][::4] = np.nan
    best = next(iter(analyse(records).rules))
    assert (best.count, best.of) == (600, 600)


def test_default_max_items_is_lowered_when_the_search_exceeds_its_bounds(monkeypatch):
    rng = np.random.default_rng(0)
    records = make_office_records(**{name: rng.random(28 * 96) for name in "abcdef"})
    monkeypatch.setattr(mining, "MAX_STEPS", 1_000_000)
    with pytest.raises(mining.TooManyRulesError):
        analyse(records, max_items=6)
    result = analyse(records)
    assert (len(result.rules), result.max_items) == (3, 3)


@pytest.mark.parametrize("value", [np.nan, 1.0])
def test_empty_or_constant_variable_has_no_effect(value):
    records = make_office_records(idle=np.full(28 * 96, value))
    assert mine_clauses(records) == mine_clauses(make_office_records())


@pytest.mark.parametrize(
    "flip_rate", [0, 0.07]
)  # redundant copies, and merely correlated variables
def test_schedules_are_found_among_300_variables(flip_rate):
    random, start_s = np.random.default_rng(0), make_start_times_s(28)
    values = random.normal(0, 0.5, (300, len(start_s)))
    values[::3] += 10 * (is_open(start_s) ^ (random.random(values[::3].shape) < flip_rate))
    columns = {f"point {index}": column for index, column in enumerate(values)}
    result = analyse(Records(columns, {}, start_s, 0 * start_s, 900))
    names = [
        {result.levels.scales[term.variable].name for term in rule.condition + rule.consequence}
        for rule in result.rules
    ]
    assert any(pair & {"time_of_day", "day_type"} for pair in names)
    scheduled = {"time_of_day", "day_type", *(f"point {index}" for index in range(0, 300, 3))}
    assert all(pair <= scheduled for pair in names)
