from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.config.settings import load_config
from loadlens.simulator.buildings import simulate_building
from tests.support.installation import MONDAY_S, write_config
from tests.support.pages import OFFICE_CONFIG, populate_store, serve_pages

BERLIN = ZoneInfo("Europe/Berlin")
RECORDS_PER_DAY, RECORDS_PER_WEEK = 96, 672
NIGHT = slice(
    2 * RECORDS_PER_WEEK + 2 * RECORDS_PER_DAY, 2 * RECORDS_PER_WEEK + 2 * RECORDS_PER_DAY + 20
)  # Wednesday 00:00-05:00


@pytest.fixture(scope="module")
def office():
    records = simulate_building(1, MONDAY_S, 21, BERLIN)
    records.columns["electricity"][NIGHT] += 10
    records.columns["outdoor"][2 * RECORDS_PER_WEEK + 10 : 2 * RECORDS_PER_WEEK + 20] = np.nan
    return replace(
        records, estimated={"heating": np.arange(3 * RECORDS_PER_WEEK) == 2 * RECORDS_PER_WEEK + 5}
    )


@pytest.fixture(scope="module")
def config(office, tmp_path_factory):
    return populate_store(
        tmp_path_factory.mktemp("office"), buildings={"office": office}, sites=OFFICE_CONFIG
    )


@pytest.fixture(scope="module")
def page(config):
    with serve_pages(config) as server:
        return server.get()


def test_each_variable_is_drawn_with_its_gaps_estimates_and_levels(page, office):
    charts = {chart["label"]: chart for chart in page.get_charts()}

    electricity = office.columns["electricity"][2 * RECORDS_PER_WEEK :]
    assert list(charts) == ["electricity", "heating", "outdoor", "ventilation", "cooling"]
    assert charts["electricity"]["values"] == pytest.approx(electricity, abs=0.006)
    assert f"{electricity.sum():,.0f} kWh in all" in page.text
    assert [step for step, value in enumerate(charts["outdoor"]["values"]) if value is None] == [
        *range(10, 20)
    ]
    assert (charts["heating"]["estimated"], charts["outdoor"]["estimated"]) == ([5], [])
    assert f"low under {charts['electricity']['edges'][0]:g} kWh" in page.text
    states = [
        charts["ventilation"]["states"][int(value)] for value in charts["ventilation"]["values"]
    ]
    assert states == office.columns["ventilation"][2 * RECORDS_PER_WEEK :].tolist()


def test_the_heat_map_has_each_local_hours_mean(page, office):
    kwh = office.columns["electricity"].reshape(3, 7, 24, 4).sum(axis=3).mean(axis=0)

    days = page.find_elements("table", 'aria-label="electricity by')[0].find_elements("tr")[1:]

    displayed = [
        [float(cell.split()[0]) for cell in day.source.split('title="')[1:]] for day in days
    ]
    assert np.array(displayed) == pytest.approx(kwh, rel=0.006)


def test_rules_appear_as_text_and_in_the_network(page):
    rules = [rule.text for rule in page.find_elements("ol", 'class="rules"')[0].find_elements("li")]

    assert any(
        rule.startswith("On weekends, ventilation is off . In 100% of 576") for rule in rules
    )
    assert "ventilation is off" in page.find_elements("svg", "Associative network")[0].text


def test_an_alert_shows_its_evidence_and_its_span(page):
    (alert,) = page.find_elements("article")

    assert alert.text.startswith("electricity broke a habit Wed 17 Jan 2024, 00:00 to Wed 17 Jan")
    facts = (float(value.text.split()[0].lstrip("€")) for value in alert.find_elements("dd"))
    expected, seen, excess, cost = facts
    assert cost == pytest.approx(0.25 * excess, rel=0.01)
    assert seen - expected == pytest.approx(10, abs=1)
    assert excess == pytest.approx(200, abs=15)
    spans = {chart["label"]: chart["alerts"] for chart in page.get_charts()}
    assert spans["electricity"][0][0] == 2 * RECORDS_PER_DAY
    assert spans["heating"] == []


def test_expected_range_contains_the_usual_load_but_not_the_fault(page):
    chart = page.get_charts()[0]
    kwh = np.reshape(chart["values"], (-1, 4)).mean(axis=1)
    is_within = (kwh >= chart["expected"]["low"]) & (kwh <= chart["expected"]["high"])

    assert is_within.mean() > 0.6
    assert not is_within[48:53].any()


def test_chart_with_an_alert_is_never_folded(config, monkeypatch):
    monkeypatch.setattr("loadlens.web.building_view.VISIBLE_CHART_COUNT", 0)
    with serve_pages(config) as server:
        charts = server.get().find_elements("details")
    folded = [chart["label"] for element in charts for chart in element.get_charts()]

    assert "outdoor" in folded
    assert "electricity" not in folded


def test_the_end_of_the_learning_period_is_shown(tmp_path):
    buildings = {"office": simulate_building(1, MONDAY_S, 2, BERLIN)}
    with serve_pages(populate_store(tmp_path, buildings=buildings, sites=OFFICE_CONFIG)) as server:
        page = server.get()

    assert "Levels, rules and alerts are due on Mon 15 Jan 2024, 00:00" in page.text
    assert page.get_charts()[0]["recordedSteps"] == [0, 2 * RECORDS_PER_DAY]


def test_a_building_removed_from_the_config_keeps_its_page(config, tmp_path):
    config_without_building = load_config(
        write_config(tmp_path, top_level_keys=f'state_dir = "{config.state_dir}"')
    )
    with serve_pages(config_without_building) as server:
        page = server.get("site", id="office")

    assert "Not in the config" in page.text
    assert "ventilation is off" in page.text
