"""Engineering checks in the daemon's pipeline, on the page and in commands."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.settings import load_config
from loadlens.errors import InputError
from loadlens.store import sites
from loadlens.store.alerts import read_episodes
from tests.support.installation import HOUR_S, MONDAY_S, OfflinePipeline, write_config
from tests.support.pages import HtmlFragment, serve_pages

BUILDING_CONFIG = """
[[building]]
id = "lab"
variables.freezer = { topic = "lab", kind = "gauge", unit = "°C", value = "freezer", time = "t" }
variables.compressor = { topic = "lab", kind = "state", value = "compressor", time = "t" }
"""
CHECK_CONFIG = """
[[building.check]]
name = "The <b>freezer</b> is warm"
variable = "freezer"
max = -15
wastes = 2
"""
TARIFF_CONFIG = 'currency = "€"\n[[tariff]]\nprice = 0.5\n'


def ingest_hours(pipeline, first_hour, end_hour, freezer=-20, cycle_minutes=30):
    for hour in range(first_hour, end_hour):
        messages = []
        for minute in range(60):
            state = "ON" if minute % cycle_minutes < cycle_minutes / 2 else "OFF"
            time_s = MONDAY_S + hour * HOUR_S + 60 * minute
            payload = {"freezer": freezer, "compressor": state, "t": time_s}
            messages.append(("lab", json.dumps(payload).encode()))
        pipeline.ingest_messages(messages, after_s=HOUR_S)
        pipeline.run_pending_jobs()
    episodes = read_episodes(pipeline.db, sites.get_site_by_id(pipeline.db, "lab").key)
    return {episode.kind: episode for episode in episodes}


def run_loadlens(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_alerts_open_update_close_and_appear_on_the_page(tmp_path):
    def write_sites(sites):
        return write_config(tmp_path, sites, top_level_keys=TARIFF_CONFIG)

    pipeline = OfflinePipeline(write_sites(BUILDING_CONFIG + CHECK_CONFIG))
    assert not ingest_hours(pipeline, 0, 3)
    episodes = ingest_hours(pipeline, 3, 7, freezer=-5, cycle_minutes=6)
    assert episodes["check"].since_s == MONDAY_S + 3 * HOUR_S
    assert episodes["short_cycling"].closed_s is None
    with serve_pages(pipeline.config) as server:
        text = server.get("site", id="lab").text
    assert "The <b>freezer</b> is warm" in text
    assert "compressor is short cycling" in text
    assert "1 of 2 engineering checks failed" in text

    pipeline.restart()
    episodes = ingest_hours(pipeline, 7, 11, freezer=-20, cycle_minutes=6)
    assert episodes["check"].outcome == "recovered"
    assert (episodes["check"].evidence["excess_kwh"], episodes["check"].evidence["cost"]) == (8, 4)

    write_sites(BUILDING_CONFIG + "usual_checks = false")
    pipeline.restart()
    assert ingest_hours(pipeline, 11, 12)["short_cycling"].outcome == "unwatched"


def test_config_error_names_the_check(tmp_path):
    path = write_config(tmp_path, BUILDING_CONFIG + CHECK_CONFIG.replace('"freezer"', '"fridge"'))
    with pytest.raises(InputError, match=r"building\[0\].check 'The .*'fridge' is not a variable"):
        load_config(path)


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    """Four weeks, in which the lighting is left on at 3 kW on one Saturday."""
    steps = np.arange(28 * 96)
    days, hours = steps // 96, steps % 96 / 4
    is_open = (days % 7 < 5) & (hours >= 7) & (hours < 19)
    columns = {
        "time": np.datetime64("2024-01-01T00:00") + 15 * steps,
        "process (kW)": np.where(is_open, 50, 10),
        "lighting (kW)": np.where(is_open, 9, 3 * (days == 5)),
        "freezer": np.where(days == 9, -5, -20),
    }
    path = tmp_path_factory.mktemp("checks") / "lab.csv"
    rows = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    path.write_text("\n".join([",".join(columns), *rows]))
    return path


def test_rules_reports_checks_and_savings_and_keeps_its_json_format(table_path):
    arguments = ("rules", table_path, "--occupancy", "7:00-19:00")
    text = run_loadlens(*arguments).stdout
    assert "lighting is on while unoccupied: 24 hours, 72 kWh, on 1 day: 2024-01-06." in text
    assert "up to 18 kWh a week" in text
    result = run_loadlens(*arguments, "--json", "--rank", "savings")
    rules = list(map(json.loads, result.stdout.splitlines()))
    assert all(list(rule) == ["if", "then", "count", "of", "lift"] for rule in rules)
    assert rules[0]["then"] == {"lighting": "low"}
    assert "Engineering checks: 1 failed" in result.stderr


def test_declared_checks_apply_to_a_file(table_path, tmp_path):
    config_path = write_config(tmp_path, BUILDING_CONFIG + CHECK_CONFIG)
    output = run_loadlens("rules", table_path, "--config", config_path, "--checks", "--json").stdout
    assert json.loads(output)["faults"] == [["2024-01-10T00:00:00", "2024-01-11T00:00:00"]]
    html = run_loadlens("report", table_path, "--config", config_path, "--price", 0.5).stdout
    text = HtmlFragment(html).text
    assert "The <b>freezer</b> is warm 24 hours, 10 too high on average, 48 kWh" in text
    assert "Rules by what they could save" in text
