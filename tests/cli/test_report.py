import re
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.models.readings import WEEK_S
from loadlens.simulator.buildings import simulate_building
from tests.support.installation import HOUR_S, MONDAY_S
from tests.support.pages import (
    HtmlFragment,
    make_hourly_buckets,
    make_household_kwh,
    populate_store,
    serve_pages,
)

BERLIN = ZoneInfo("Europe/Berlin")


def write_table(path, columns, start_s=MONDAY_S, step_s=HOUR_S):
    rows = range(len(next(iter(columns.values()))))
    times = [datetime.fromtimestamp(start_s + step_s * row, BERLIN).isoformat() for row in rows]
    pl.DataFrame({"timestamp": times, **columns}).write_csv(path)
    return path


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def run_report(*arguments):
    result = run_cli("report", *arguments)
    assert result.exit_code == 0, result.output
    return HtmlFragment(result.stdout)


def get_site_kind(page):
    return page.find_elements("span", 'class="muted"')[0].text


@pytest.fixture
def two_homes(tmp_path):
    home_table = pl.read_csv(write_table(tmp_path / "homes.csv", {"mains": make_household_kwh(1)}))
    homes = [
        home_table.with_columns(pl.col("mains") * factor, home=pl.lit(f"h{factor}"))
        for factor in (1, 2)
    ]
    pl.concat(homes).write_csv(tmp_path / "homes.csv")
    return tmp_path / "homes.csv"


@pytest.mark.parametrize("zone", [[], ["--timezone", "Europe/Berlin"]])
def test_a_report_has_the_same_figures_as_the_page(tmp_path, zone):
    kwh = make_household_kwh(2) + make_household_kwh(1, evening_kwh=2.2)
    with serve_pages(populate_store(tmp_path, {"flat": make_hourly_buckets(kwh)})) as server:
        page = server.get()

    source = write_table(tmp_path / "flat.csv", {"Consumption (kWh)": kwh})
    report = run_report(source, "--price", 0.25, "--currency", "€", *zone)

    assert report.get_figure("cost").startswith("Cost €22.40")
    for name in ("breakdown", "daily", "overall"):
        assert report.get_rows(name) == page.get_rows(name)
    assert report.get_charts()[0]["series"] == page.get_charts()[0]["series"]
    assert len(report.find_elements("template")) == 3


def test_quarter_hours_give_the_peak_and_monthly_files_are_one_home(tmp_path):
    first = write_table(tmp_path / "jan.csv", {"Usage (kWh)": [0.1] * 671 + [1.5]}, step_s=900)
    second = write_table(tmp_path / "b.csv", {"Usage (kWh)": [0.1] * 672}, MONDAY_S + WEEK_S, 900)

    report = run_report(first, second, "--site", "Mill Lane", "--absent", "ev")

    assert report.find_elements("h1")[0].text == "Mill Lane"
    assert report.get_figure("peak").startswith("Peak in January 6.00 kW")
    assert report.get_rows("overall")[-1] == ["Total", "136"]
    assert "Car charging" not in report.text


def test_without_a_zone_both_repeated_hours_are_counted(tmp_path):
    start_s = int(datetime(2024, 10, 21, tzinfo=BERLIN).timestamp())

    report = run_report(write_table(tmp_path / "a.csv", {"mains": [1.0] * 169}, start_s))

    assert report.get_rows("daily")[-1] == ["Total", *["24.0"] * 6, "25.0"]


def test_the_default_week_is_the_last_complete_one(tmp_path):
    kwh = make_household_kwh(1) + [None] * 100 + make_household_kwh(1)[:120]

    assert (
        run_report(write_table(tmp_path / "a.csv", {"mains": kwh})).find_elements("h2")[0].text
        == "1 – 7 Jan 2024"
    )


def test_several_homes_are_listed_or_one_is_selected(two_homes):
    assert [row[2] for row in run_report(two_homes).get_rows("sites")] == ["61.6", "123"]
    assert [
        heading.text for heading in run_report(two_homes, "--site", "h2").find_elements("h1")
    ] == ["h2"]


@pytest.mark.parametrize(
    ("weekday_kwh", "weekend_kwh", "options", "expected"),
    [
        (1, 0.5, [], "home"),
        (4, 4.1, [], "home"),
        (5, 2, [], "building"),
        (40, 41, [], "building"),
        (40, 41, ["--as", "home"], "home"),
        (1, 0.5, ["--as", "building"], "building"),
    ],
)
def test_the_load_classifies_a_site_as_home_or_building(
    tmp_path, weekday_kwh, weekend_kwh, options, expected
):
    week = [weekday_kwh] * 120 + [weekend_kwh] * 48
    kwh = [value + hour % 3 / 10 for hour, value in enumerate(week)]

    assert (
        get_site_kind(run_report(write_table(tmp_path / "a.csv", {"Usage (kWh)": kwh}), *options))
        == expected
    )


def test_a_building_gets_the_rules_of_the_rules_command_and_its_alerts(tmp_path):
    office = simulate_building(1, MONDAY_S, 21, BERLIN)
    office.columns["electricity"][1536:1556] += 10
    columns = {
        f"{name} ({office.units[name]})" if name in office.units else name: column.tolist()
        for name, column in office.columns.items()
    }
    source = write_table(tmp_path / "office.csv", columns, step_s=900)

    report = run_report(source)

    expected = re.findall(r"^ ?\d+\. (.*): \d+% of", run_cli("rules", source).stdout, re.M)
    displayed = [
        item.text.partition(" . In ")[0]
        for rule_list in report.find_elements("ol")
        for item in rule_list.find_elements("li")
    ]
    assert displayed == expected
    assert len(displayed) > 3
    assert "electricity broke a habit Wed 17 Jan 2024, 00:00" in report.text


def test_a_table_without_times_still_gets_its_rules(tmp_path):
    is_on = [row * row % 7 == 1 for row in range(700)]
    states = {
        "pump": ["on" if value else "off" for value in is_on],
        "valve": ["a" if value else "b" for value in is_on],
    }
    pl.DataFrame(states).write_csv(tmp_path / "plant.csv")

    report = run_report(tmp_path / "plant.csv")

    assert "700 records have no times" in report.text
    assert re.search("When pump is on, valve is a|When valve is a, pump is on", report.text)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--site", "h3"], "Give --site one of 'h1', 'h2'"),
        (["--price", "nan"], "give a number"),
        (["--export-price", "1"], "needs --price"),
        (["--currency", "x" * 9], "at most 8 characters"),
        (["--absent", "sauna"], "'sauna' cannot be absent"),
    ],
)
def test_invalid_options_are_rejected_and_write_nothing(two_homes, options, expected_text):
    out = two_homes.with_suffix(".html")

    result = run_cli("report", two_homes, "--out", out, *options)

    assert (result.exit_code, out.exists()) == (2, False)
    assert expected_text in result.stderr


def test_an_existing_report_is_replaced_atomically(two_homes):
    out = two_homes.with_suffix(".html")
    out.write_text("previous report")
    out.chmod(0o640)

    with out.open() as open_reader:
        assert run_cli("report", two_homes, "--out", out).exit_code == 0
        assert open_reader.read() == "previous report"

    assert out.read_text().endswith("</html>")
    assert out.stat().st_mode & 0o777 == 0o640
    assert set(out.parent.iterdir()) == {two_homes, out}


def test_the_input_is_never_overwritten(two_homes):
    assert "is also an input" in run_cli("report", two_homes, "--out", two_homes).stderr


def test_too_many_weeks_are_rejected(two_homes, monkeypatch):
    monkeypatch.setattr("loadlens.reports.document.MAX_WEEKS", 2)

    assert "Select one home with --site" in run_cli("report", two_homes).stderr


def test_a_week_without_a_known_hour_is_not_shown_as_zero(tmp_path):
    kwh = {"import (kWh)": [0.0] * 168, "export (kWh)": [1.0] * 168}

    report = run_report(write_table(tmp_path / "a.csv", kwh))

    assert report.get_figure("used").startswith("Used – ")
    assert "With readings of generation in every hour" in report.text


@pytest.mark.parametrize("header", ["Usage (k Wh)", "Usage K Wh", "usage_k_wh", "Usage [kW h]"])
def test_a_unit_with_a_separator_keeps_its_prefix(tmp_path, header):
    report = run_report(write_table(tmp_path / "a.csv", {header: make_household_kwh(1)}))

    assert report.get_figure("used").startswith("Used 61.6 kWh")


def test_a_table_within_the_learning_period_reports_no_alert_status(tmp_path):
    report = run_report(write_table(tmp_path / "a.csv", {"load (kW)": [40, 90] * 300}, step_s=900))

    assert "Too early to tell" in report.text
