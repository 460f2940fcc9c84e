import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from tests.support.fleets import make_building_table

NAMES = ["north", 'a "b"', "7"]


@pytest.fixture(scope="module")
def fleet():
    return pl.concat(make_building_table(name, seed, 15) for seed, name in enumerate(NAMES))


@pytest.fixture
def run_rules(tmp_path):
    def write_and_run(table, *options):
        table.write_csv(tmp_path / "table.csv")
        return CliRunner().invoke(main, ["rules", str(tmp_path / "table.csv"), *options])

    return write_and_run


def parse_json_lines(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("header", "options"),
    [("site", ()), ("Building ID", ()), ("campus", ("--column", "site=campus"))],
)
def test_fleet_rules_equal_single_building_rules(run_rules, fleet, header, options):
    interleaved = fleet.sort("timestamp", maintain_order=True).rename({"site": header})
    expected = [
        {"site": name, **rule}
        for name in NAMES
        for rule in parse_json_lines(run_rules(fleet.filter(site=name).drop("site"), "--json"))
    ]
    assert len(expected) > 10
    assert parse_json_lines(run_rules(interleaved, "--json", *options)) == expected


def test_text_output_has_a_heading_per_building(run_rules, fleet):
    sections = [
        f"== {name} ==\n{run_rules(fleet.filter(site=name).drop('site')).stdout}" for name in NAMES
    ]
    assert run_rules(fleet).stdout == "\n".join(sections)


def test_single_building_output_omits_site(run_rules, fleet):
    north = fleet.filter(site="north")
    assert parse_json_lines(run_rules(north, "--json")) == parse_json_lines(
        run_rules(north.drop("site"), "--json")
    )


@pytest.mark.parametrize("kind", ["load", "watts", "state"])
def test_variable_named_building_is_not_a_site_column(run_rules, fleet, kind):
    load = pl.col("electricity")
    state = pl.when(pl.col("ventilation") == "on").then(pl.lit("open")).otherwise(pl.lit("shut"))
    cells = {"load": load, "watts": (load * 4000).cast(int), "state": state}[kind]
    table = fleet.filter(site="north").select("timestamp", "outdoor", building=cells)
    levels = parse_json_lines(run_rules(table, "--show-levels", "--json"))
    assert [line["variable"] for line in levels][-2:] == ["outdoor", "building"]


def test_renamed_site_column_is_a_variable(run_rules):
    table = pl.DataFrame({"site": ["a", "b"] * 100, "fan": ["on", "off"] * 100})
    mined_rules = parse_json_lines(
        run_rules(table, "--json", "--select", "all", "--column", "place=site")
    )
    assert {"if": {"place": "a"}, "then": {"fan": "on"}, "count": 100, "of": 100} in mined_rules


def test_site_column_is_detected_without_timestamps(run_rules):
    on = np.random.default_rng(0).choice(["on", "off"], 400)
    table = pl.DataFrame({"site": ["a", "b"] * 200, "fan": on, "pump": on})
    mined_rules = parse_json_lines(run_rules(table, "--json", "--select", "all"))
    assert {(rule["site"], *rule["if"], *rule["then"]) for rule in mined_rules} == {
        (site, *sides) for site in "ab" for sides in (("fan", "pump"), ("pump", "fan"))
    }


def test_levels_apply_to_the_buildings_that_have_the_variable(run_rules, fleet):
    table = fleet.with_columns(pl.when(site="north").then("heating").alias("heating"))
    levels = parse_json_lines(run_rules(table, "--show-levels", "--json", "--levels", "heating=2"))
    configured = [(line["site"], line["edges"]) for line in levels if line["variable"] == "heating"]
    assert configured == [("north", [2])]
    assert "'heatin', which no site has" in run_rules(table, "--levels", "heatin=2").stderr


def test_error_names_the_site_and_writes_no_output(run_rules, fleet):
    emptied = fleet.with_columns(
        pl.when(pl.col("site") != "7").then(pl.nth(range(2, 7))).name.keep()
    )
    result = run_rules(emptied)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "no values (site '7')" in result.stderr


def test_svg_rejects_multiple_buildings(run_rules, fleet, tmp_path):
    assert "holds several buildings" in run_rules(fleet, "--svg", str(tmp_path / "a.svg")).stderr
