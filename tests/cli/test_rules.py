import json

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.errors import InputError
from loadlens.models.habits import formatting
from loadlens.solvers import mining
from tests.support.records import make_office_records

AFTERNOON = {"T": "12:15-17:30", "C": "High"}
HIGH_COOLING = {"C": "High"}
# Tables 1 to 3 of Ye et al.: the condition, its record count, and each consequence's count.
PAPER_COUNTS = [
    (HIGH_COOLING, 128, {"T=12:15-17:30": 62, "T=17:45-23:00": 55, "T=08:15-12:00": 11}),
    (HIGH_COOLING, 128, {"E=High": 25, "E=Medium": 103, "H=Low": 94, "H=Medium": 34}),
    (HIGH_COOLING, 128, {"A=High": 123, "A=Medium": 5}),
    (HIGH_COOLING, 128, {"E=Medium H=Low": 87, "E=Medium A=High": 103, "H=Low A=High": 94}),
    (AFTERNOON, 62, {"E=High": 3, "E=Medium": 59, "H=Low": 59, "H=Medium": 3}),
    (AFTERNOON, 62, {"A=High": 62, "A=Medium": None}),
]


def run_rules(*arguments):
    return CliRunner().invoke(main, ["rules", *map(str, arguments)], catch_exceptions=False)


def read_json_lines(*arguments):
    return [json.loads(line) for line in run_rules(*arguments, "--json").stdout.splitlines()]


def get_consequence_counts(rules, condition):
    return {
        " ".join(map("=".join, rule["then"].items())): (rule["count"], rule["of"])
        for rule in rules
        if rule["if"] == condition
    }


@pytest.fixture
def paper_example(data_dir):
    return data_dir / "buildings" / "paper-example.csv"


@pytest.fixture
def office_csv(tmp_path):
    records, path = make_office_records(), tmp_path / "office.csv"
    rows = zip(records.start_s.astype("datetime64[s]"), records.columns["electricity"], strict=True)
    path.write_text("timestamp,load\n" + "".join(f"{time},{kw:.2f}\n" for time, kw in rows))
    return path


def test_candidate_counts_match_the_paper(paper_example):
    rules = read_json_lines(paper_example, "--select", "all", "--alpha", 0.001, "--beta", 1)
    for condition, of, counts in PAPER_COUNTS:
        actual = get_consequence_counts(rules, condition)
        assert {then: actual.get(then) for then in counts} == {
            then: count and (count, of) for then, count in counts.items()
        }


def test_established_rules_match_the_paper(paper_example):
    rules = read_json_lines(paper_example, "--select", "all")
    assert {"if": {"C": "High"}, "then": {"A": "High"}, "count": 123, "of": 128} in rules
    assert set(get_consequence_counts(rules, HIGH_COOLING)) == {
        "E=Medium",
        "A=High",
        "E=Medium A=High",
    }
    assert {"E=Medium", "H=Low", "A=High"} <= set(get_consequence_counts(rules, AFTERNOON))


def test_sorted_table_yields_significant_rules(paper_example):
    assert " 1. When C is High, A is High: 96% of 128 records" in run_rules(paper_example).stdout


def test_noise_columns_are_associated_only_with_each_other(data_dir):
    rules = read_json_lines(data_dir / "buildings" / "house-29-columns.csv.gz")
    variables = [{*rule["if"], *rule["then"]} for rule in rules]
    assert variables[0] == {"time_of_day", "Appliances"}
    assert all(names == {"rv1", "rv2"} for names in variables if names & {"rv1", "rv2"})


def test_default_output_is_a_ranked_list_with_its_length_limit(office_csv):
    lines = run_rules(office_csv).stdout.splitlines()
    assert lines[0] == (
        " 1. On weekdays 08:00-18:00, load is high (40 or more): 100% of 800 records, lift 3.4"
    )
    assert "rules of up to 6 items" in " ".join(lines)


def test_json_is_unmerged_and_the_table_is_merged(office_csv):
    options = (office_csv, "--select", "all", "--time-bands", "18:00,0:00,08:00")
    night_conditions = [
        r["if"] for r in read_json_lines(*options) if list(r["if"]) == ["time_of_day"]
    ]
    assert night_conditions == [{"time_of_day": "00:00-08:00"}, {"time_of_day": "18:00-00:00"}]
    assert (
        " 100%     1568     1568  time_of_day=18:00-08:00 -> load=low\n"
        in run_rules(*options).stdout
    )


def test_show_levels_prints_value_ranges(office_csv):
    output = run_rules(office_csv, "--levels", "load=30,55.5", "--show-levels").stdout
    assert "low (under 30), medium (30 to 55.5), high (55.5 or more)" in output
    assert read_json_lines(office_csv, "--show-levels")[2]["edges"] == [40]


def test_holidays_count_as_weekends(office_csv):
    assert read_json_lines(office_csv, "--holiday", "2026-01-06,2026-01-07")[0]["of"] == 720
    assert read_json_lines(office_csv, "--closure", "2026-01-06..2026-01-07")[0]["of"] == 720
    by_region = read_json_lines(office_csv, "--country", "DE-BY")
    assert by_region == read_json_lines(office_csv, "--holiday", "2026-01-06")


def test_rules_and_network_are_written_to_files(office_csv, tmp_path):
    out, svg, dot = (tmp_path / name for name in ("rules.txt", "net.svg", "net.dot"))
    assert run_rules(office_csv, "--out", out, "--svg", svg, "--dot", dot).stdout == ""
    assert out.read_text() == run_rules(office_csv).stdout
    assert svg.read_text().count('class="link"') == dot.read_text().count("->") == 3


def test_failed_write_preserves_the_existing_output_file(office_csv, tmp_path, monkeypatch):
    def fail_after_one_line(analysis):
        yield "partial output\n"
        raise InputError("simulated failure")

    monkeypatch.setattr(formatting, "format_rule_text_lines", fail_after_one_line)
    out = tmp_path / "rules.txt"
    out.write_text("previous output\n")
    assert "simulated failure" in run_rules(office_csv, "--out", out).stderr
    assert out.read_text() == "previous output\n"
    assert set(tmp_path.iterdir()) == {office_csv, out}


def test_input_file_is_never_overwritten(office_csv):
    before = office_csv.read_text()
    assert run_rules(office_csv, "--svg", office_csv).exit_code == 2
    assert office_csv.read_text() == before


def test_oversized_search_exits_with_the_options_to_change(office_csv, monkeypatch):
    monkeypatch.setattr(mining, "MAX_STEPS", 10)
    result = run_rules(office_csv, "--select", "all")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "lower --max-items, raise --beta" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--levels", "lode=3"], "'lode', but the variables are: load"),
        (["--levels", "load=5,3"], "--levels: give load ascending edges"),
        (["--levels", "load=many"], "--levels 'many'"),
        (["--levels", "30"], "NAME=EDGE"),
        (["--time-bands", "08:00"], "--time-bands: give two or more"),
        (["--time-bands", "08:00,25:00"], "--time-bands '25:00'"),
        (["--holiday", "6 January"], "--holiday"),
        (["--alpha", "80"], "--alpha"),
        (["--gamma", "nan"], "--gamma"),
    ],
)
def test_invalid_option_is_named_in_the_error(office_csv, options, message):
    result = run_rules(office_csv, *options)
    assert result.exit_code == 2
    assert message in result.stderr
