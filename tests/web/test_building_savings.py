"""The cost figures and the savings of a building: on the page, in commands and in the report."""

import re
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.models.buildings import Records
from loadlens.models.calendar import get_utc_offsets_s
from tests.support.baselines import simulate_load, write_load_csv
from tests.support.installation import MONDAY_S
from tests.support.pages import HtmlFragment, populate_store, serve_pages

SITE_CONFIG = """
[[building]]
id = "lab"
holidays = "DE"
variables.electricity = {topic = "l/e", kind = "power", unit = "kW"}
variables.outdoor = {topic = "l/o", kind = "gauge", unit = "°C"}
"""
TARIFF_CONFIG = 'currency = "€"\n[[tariff]]\nprice = 0.5\ndemand_charges = [{price_per_kw = 10}]\n'
DAY_COUNT, METERED_DAY_COUNT, CUT_DAY = 42, 28, 21  # from Monday 1 January 2024


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """A load of 8 kW, and of 20 kW on working days from 06:00 to 20:00, which drops by 25%."""
    steps = np.arange(DAY_COUNT * 96)
    days, hours = steps // 96, steps % 96 // 4
    is_open = (days % 7 < 5) & (days > 0) & (hours >= 6) & (hours < 20)
    kw = np.where(is_open, 20.0, 8.0) * np.where(days >= CUT_DAY, 0.75, 1)
    kw[2 * 96 + 49] = 31
    kw[days >= METERED_DAY_COUNT] = kw[(days == 22) & (hours >= 6) & (hours < 20)] = np.nan
    start_s = MONDAY_S + 900 * steps
    records = Records(
        {"electricity": kw, "outdoor": 5 + np.sin(steps / 50)},
        {"electricity": "kW", "outdoor": "°C"},
        start_s,
        get_utc_offsets_s(start_s, ZoneInfo("Europe/Berlin")),
        900,
    )
    directory = tmp_path_factory.mktemp("lab")
    return populate_store(directory, (), {"lab": records}, SITE_CONFIG, TARIFF_CONFIG)


@pytest.fixture(scope="module")
def server(config):
    with serve_pages(config) as server:
        yield server


def run_loadlens(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def get_avoided_percent(text):
    return float(re.search(r"kWh \(([\d.]+)%\) less than expected", text)[1])


def test_default_week_is_the_last_with_meter_readings(server):
    assert (
        "22 – 28 Jan 2024"
        in server.get("site", id="lab").find_elements("div", "week-heading")[0].text
    )


def test_week_shows_the_monthly_peak_and_the_cost_of_off_hours(server):
    page = server.get("site", id="lab", week="2024-01-22")

    assert page.get_figure("peak").startswith("Peak in January 31.0 kW Wed 3 Jan 2024, 12:15 €310")
    assert "588 kWh €294" in page.get_figure("off-hours")  # 98 hours at 6 kW
    assert "6.0 kW 30,681 kWh or €15,34" in page.get_figure("base-load")


def test_holiday_counts_as_off_hours(server):
    assert "896 kWh" in server.get("site", id="lab", week="2024-01-01").get_figure("off-hours")


def test_totals_name_the_missing_quarter_hours(server):
    page = server.get("site", id="lab", week="2024-01-22")
    chart = page.get_charts()[0]

    assert "Without 56 missing quarter hours" in page.get_figure("used")
    assert chart["summary"].endswith("kWh measured, at most 15\xa0kW; 56 quarter hours missing")
    assert chart["daySummaries"][5] == "144\xa0kWh in all, at most 6\xa0kW"


def test_marked_intervention_shows_savings_until_it_is_removed(server):
    name = "<b>LED</b> lighting"
    page = server.post("intervention", id="lab", day="2024-01-22", name=name)

    assert get_avoided_percent(page.text) == pytest.approx(25, abs=1)
    assert name in page.text
    assert "Avoided cost €" in page.text
    (chart,) = page.get_charts()
    assert chart["interventionStep"] == CUT_DAY
    assert chart["actual"][CUT_DAY] == pytest.approx(0.75 * chart["expected"][CUT_DAY], rel=0.02)
    assert f"{name}: savings since 22 Jan 2024" in server.get("site", id="lab").text
    assert not server.post("intervention", id="lab", day="2024-01-22", remove=1).get_charts()


@pytest.mark.parametrize(
    ("day", "message"),
    [("2023-06-01", "There is no baseline"), ("2024-03-01", "No hour has been measured since")],
)
def test_intervention_outside_the_readings_is_explained(server, day, message):
    assert message in server.post("intervention", id="lab", day=day).text
    server.post("intervention", id="lab", day=day, remove=1)


@pytest.mark.parametrize(
    "fields", [{"day": "22 January"}, {"day": "2024-01-22", "name": "x" * 101}]
)
def test_invalid_intervention_is_rejected(server, fields):
    assert server.post("intervention", id="lab", **fields).status == 400


def test_command_adds_lists_and_removes_an_intervention(config):
    def run_intervention(action, *arguments):
        config_path = config.state_dir.parent / "loadlens.toml"
        return run_loadlens("intervention", action, "--config", config_path, "lab", *arguments)

    added = run_intervention("add", "2024-01-22", "LED").stdout
    assert added.startswith("2024-01-22 LED\n")
    assert get_avoided_percent(added) == pytest.approx(25, abs=1)
    assert run_intervention("list").stdout == added
    assert "not one of the meters electricity" in run_intervention("list", "--meter", "gas").stderr
    assert run_intervention("remove", "2024-01-22").exit_code == 0
    assert "has no intervention on 2024-01-22" in run_intervention("remove", "2024-01-22").stderr


def test_report_measures_each_intervention_against_the_load_before_it(tmp_path):
    load = simulate_load(63)
    load.kwh[21 * 24 :] *= 0.75
    load.kwh[56 * 24 :] *= 0.9
    path, out = write_load_csv(tmp_path / "office.csv", load), tmp_path / "report.html"
    interventions = "--intervention", "2024-01-22=LED", "--intervention", "2024-02-26"
    run_loadlens("report", path, *interventions, "--country", "US", "--price", 0.3, "--out", out)

    sections = HtmlFragment(out.read_text()).find_elements("section", 'data-figure="savings"')
    percentages = [get_avoided_percent(section.text) for section in sections]
    assert percentages == pytest.approx([10, 25], abs=1.5)
    assert "Avoided cost" in sections[0].text
