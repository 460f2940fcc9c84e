from contextlib import closing

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.settings import load_config
from loadlens.models.habits.changes import AlertPoint
from loadlens.monitoring.status import read_status
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.pipeline.meter_timeouts import SILENT_ALERT_KIND
from loadlens.store import alerts, database, events, records, sites
from loadlens.store.building_baselines import read_baseline_hours
from tests.support.habits import add_load, edit_rows, get_time_s, make_office_rows
from tests.support.installation import FLEET_CONFIG, write_config
from tests.support.pages import serve_pages

OFFICE_CONFIG = """
[[building]]
id = "office"
timezone = "UTC"
variables.electricity = { topic = "electricity", kind = "register", unit = "kWh" }
variables.mode = { topic = "mode", kind = "state" }
"""
NOTHING_TO_ACCEPT = "office has no open alert, and none from the past week to accept."


@pytest.fixture
def config_path(tmp_path):
    return write_config(tmp_path, OFFICE_CONFIG + FLEET_CONFIG)


@pytest.fixture
def db(config_path):
    with closing(database.open_store(load_config(config_path).state_dir)) as db:
        yield db


def import_rows(config_path, rows):
    with open_history_importer(load_config(config_path)) as importer:
        importer.add_records("office", dict(rows), {})
        assert importer.process_pending_work() == ""


def run_accept(config_path, site_id="office", *variable):
    return CliRunner().invoke(main, ["accept", "--config", str(config_path), site_id, *variable])


def get_accepted_anomalies(config_path):
    """Run `accept`, and return the first sentence of each line that it prints."""
    return [line.split(". ")[0] for line in run_accept(config_path).stdout.splitlines()]


def set_mode(rows, day, from_h, hours):
    interval_s = get_time_s(day, from_h), get_time_s(day, from_h + hours)
    return edit_rows(rows, *interval_s, mode=lambda _: "boost")


def test_open_alert_is_printed_once_and_closed(config_path, db):
    import_rows(config_path, set_mode(add_load(make_office_rows(0, 23), 22, 19), 22, 19, 6))
    assert get_accepted_anomalies(config_path) == [
        "Accepted: electricity has broken a habit since 2024-01-23 19:00"
    ]
    _, closing_point = events.read_alerts(db, sites.get_site_by_id(db, "office").key, 0, 2**40)
    assert "the change was accepted" in closing_point.message
    assert closing_point.evidence["variables"] == ["electricity", "mode"]
    assert get_accepted_anomalies(config_path) == [NOTHING_TO_ACCEPT]


@pytest.mark.parametrize(
    ("days_ago", "expected", "request_count"),
    [
        (6, "Accepted: electricity has broken a habit since 2024-01-22", 1),
        (8, NOTHING_TO_ACCEPT, 0),
    ],
)
def test_closed_alert_is_accepted_within_a_week(config_path, db, days_ago, expected, request_count):
    import_rows(config_path, add_load(make_office_rows(0, 21 + days_ago), 21, from_h=0))
    with database.lock_state_directory(load_config(config_path).state_dir):  # as a daemon does
        (line,) = get_accepted_anomalies(config_path)
    assert line.startswith(expected)
    assert records.read_habits(db, sites.get_site_by_id(db, "office").key)[1] == request_count


def test_each_run_prints_the_anomaly_that_the_learner_accepts(config_path):
    # Mode outlasts the first anomaly of electricity, and gets its own alert.
    rows = set_mode(add_load(make_office_rows(0, 26), 21, from_h=0, hours=3), 21, 0, 7)
    import_rows(config_path, add_load(rows, 24, from_h=19, hours=3))
    assert [get_accepted_anomalies(config_path) for _ in range(3)] == [
        ["Accepted: electricity has broken a habit since 2024-01-25 19:00"],
        ["Accepted: mode has broken a habit since 2024-01-22 00:00"],
        [NOTHING_TO_ACCEPT],
    ]


def test_closed_alert_of_one_variable_keeps_a_trace_of_its_acceptance(config_path, db):
    rows = set_mode(add_load(make_office_rows(0, 18), 15, from_h=0, hours=3), 17, 19, 5)
    import_rows(config_path, rows)
    assert run_accept(config_path, "office", "electricity").stdout.count("Accepted: ") == 1
    mode, electricity = alerts.read_episodes(db, sites.get_site_by_id(db, "office").key)
    assert (mode.outcome, electricity.outcome) == (None, "accepted")
    assert "was accepted on 2024-01-19 00:00. Affected from" in electricity.closing_message
    result = run_accept(config_path, "office", "electric")
    assert result.exit_code == 2 and "Name one of: electricity, mode" in result.stderr


def test_button_accepts_an_alert_whose_excess_has_grown_in_the_store(config_path, db):
    rows, config = add_load(make_office_rows(0, 18), 15, 20, hours=999), load_config(config_path)
    import_rows(config_path, rows[: 16 * 96])
    import_rows(config_path, rows[16 * 96 :])
    site_key = sites.get_site_by_id(db, "office").key
    (alert,) = alerts.read_episodes(db, site_key)
    hours = read_baseline_hours(db, site_key, alert.since_s, 2**40)
    excess_kwh = sum(hour.kwh - hour.expected_kwh for hour in hours)
    assert excess_kwh == pytest.approx(52 * 24, rel=0.02)
    assert (
        f"an excess of {excess_kwh:,.0f} kWh so far"
        in read_status(config, [], 1).sites[0].alerts[0]
    )
    with serve_pages(config) as server:
        server.post("accept", id="office", alert=alert.id)
        with open_history_importer(config) as importer:
            importer.process_pending_work()
        assert "Accepted as normal" in server.get("site", id="office").text
        assert server.post("accept", id="office", alert=alert.id).status == 409


def test_meter_timeout_alert_is_not_accepted(config_path, db):
    import_rows(config_path, make_office_rows(0, 1))
    site_key = sites.get_site_by_id(db, "office").key
    for hour, is_active in ((1, True), (2, False), (3, True)):
        point = AlertPoint(get_time_s(0, hour), SILENT_ALERT_KIND, "mode", "silent", is_active, {})
        events.write_alert(db, site_key, point)
    assert get_accepted_anomalies(config_path) == [NOTHING_TO_ACCEPT]


def test_a_home_without_alerts_has_nothing_to_accept(config_path):
    with open_history_importer(load_config(config_path)) as importer:
        importer.add_hours("a", [])
    result = run_accept(config_path, "a")
    assert result.exit_code == 0
    assert "a has no open alert" in result.stdout
