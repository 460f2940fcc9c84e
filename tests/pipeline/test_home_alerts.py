"""Home alerts from stored readings: the worker, restarts, imports, the page and the config."""

from datetime import date

import numpy as np
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.settings import load_config
from loadlens.errors import InputError
from loadlens.sinks.notifications.sink import ALERT_TRANSITION
from loadlens.store import alerts, database, recomputation, sites
from tests.support.home_readings import DAY, make_home_kw
from tests.support.installation import MONDAY_S, OfflinePipeline, write_config
from tests.support.minute_homes import (
    NIGHT_TARIFF,
    format_minute_home,
    ingest_now,
    make_minute_messages,
)
from tests.support.pages import serve_pages

HEATER = 8 * DAY + 60  # from 01:00 on Tuesday 9 January 2024, for six hours


def write_home_config(directory, *channels, extra_keys=""):
    (directory / "urls").write_text("json://127.0.0.1:1\n")
    entry = format_minute_home("a", *channels, period="1h", extra_keys=extra_keys)
    notifications = '[notifications]\nurls_file = "urls"\n'
    return write_config(directory, notifications + entry, top_level_keys=NIGHT_TARIFF)


def make_heater_kw():
    kw = make_home_kw(10)["mains"]
    kw[HEATER : HEATER + 360] += 2.0
    return {"mains": kw}


def ingest_minutes(pipeline, kw, first, end):
    ingest_now(pipeline, make_minute_messages(kw, range(first, end), step=60))


def read_alerts(pipeline):
    return alerts.read_episodes(pipeline.db, sites.get_site_by_id(pipeline.db, "a").key)


def count_notifications(db):
    query = "SELECT count(*) FROM outbox WHERE measurement = ?"
    return db.execute(query, (ALERT_TRANSITION,)).fetchone()[0]


def test_alerts_are_the_same_in_one_batch_and_with_restarts_and_a_recomputation(tmp_path_factory):
    kw = make_heater_kw()
    whole, stepped = (
        OfflinePipeline(write_home_config(tmp_path_factory.mktemp("home"))) for _ in range(2)
    )
    ingest_minutes(whole, kw, 0, 9 * DAY)
    ingest_minutes(stepped, kw, 0, HEATER)
    open_kwh = []
    for first in range(HEATER, HEATER + 600, 120):
        stepped.restart()
        ingest_minutes(stepped, kw, first, first + 120)
        open_kwh += [a.evidence["excess_kwh"] for a in read_alerts(stepped) if not a.closed_s]
    ingest_minutes(stepped, kw, HEATER + 600, 9 * DAY)
    with database.write_transaction(stepped.db):
        recomputation.request_recomputation(stepped.db, sites.get_site_by_id(stepped.db, "a"))
    stepped.run_pending_jobs()
    (alert,) = read_alerts(whole)
    assert read_alerts(stepped) == [alert]
    assert open_kwh == pytest.approx([6, 10], rel=0.05)
    assert (alert.kind, alert.since_s) == ("left_on", MONDAY_S + 60 * HEATER)
    # Three of the six hours are at the night rate.
    assert alert.evidence["cost"] == pytest.approx(6 * 0.1 + 6 * 0.4, rel=0.05)
    assert count_notifications(stepped.db) == 2


def test_imported_history_has_its_alerts_but_no_notification(tmp_path):
    kwh = make_heater_kw()["mains"].reshape(-1, 60).mean(axis=1)
    times = np.datetime64("2024-01-01T00:00") + np.arange(len(kwh)).astype("m8[h]")
    rows = (f"{time},{value:.4f}\n" for time, value in zip(times, kwh, strict=True))
    (tmp_path / "a.csv").write_text("timestamp,mains_kwh\n" + "".join(rows))
    config_path = write_home_config(tmp_path)
    arguments = ["import", "--config", config_path, "--site", "a", tmp_path / "a.csv"]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    pipeline = OfflinePipeline(config_path)
    assert [alert.kind for alert in read_alerts(pipeline)] == ["left_on"]
    assert count_notifications(pipeline.db) == 0


def test_an_alert_is_withdrawn_if_its_readings_are_amended(tmp_path):
    pipeline = OfflinePipeline(write_home_config(tmp_path))
    ingest_minutes(pipeline, make_heater_kw(), 0, HEATER + 300)
    assert read_alerts(pipeline)[0].closed_s is None
    ingest_minutes(pipeline, {"mains": make_home_kw(10)["mains"]}, HEATER, HEATER + 300)
    assert [alert.outcome for alert in read_alerts(pipeline)] == ["withdrawn"]


def test_an_alert_closes_when_its_kind_is_disabled(tmp_path):
    pipeline, kw = OfflinePipeline(write_home_config(tmp_path)), make_heater_kw()
    ingest_minutes(pipeline, kw, 0, HEATER + 300)
    write_home_config(tmp_path, extra_keys='disabled_alerts = ["left_on"]')
    pipeline.restart()
    ingest_minutes(pipeline, kw, HEATER + 300, HEATER + 420)
    assert [alert.outcome for alert in read_alerts(pipeline)] == ["unwatched"]


def test_a_rise_agrees_with_the_weekly_page_and_stays_closed_once_accepted(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, format_minute_home("a", period="1h")))
    kw = make_home_kw(18)["mains"]
    kw[7 * DAY :] += 0.12
    ingest_minutes(pipeline, {"mains": kw}, 0, 14 * DAY + 120)
    (alert,) = read_alerts(pipeline)
    with serve_pages(pipeline.config) as server:
        page = server.get("site", id="a", week="2024-01-08")
        assert alert.title in page.find_elements("article")[0].text
        weekly_w = int(page.text.rpartition("Always-on rose by ")[2].split()[0])
        assert 1000 * alert.evidence["fault"]["excess_kw"] == pytest.approx(weekly_w, abs=3)
        command = ["accept", "--config", str(pipeline.config_path), "a", "mains"]
        assert "Accepted: The always-on load" in CliRunner().invoke(main, command).stdout
        assert server.post("accept", id="a", alert=alert.id).status == 400
    ingest_minutes(pipeline, {"mains": kw}, 14 * DAY + 120, 18 * DAY)
    assert [alert.outcome for alert in read_alerts(pipeline)] == ["accepted"]


@pytest.mark.parametrize("method", ["page", "command", "config"])
def test_a_declared_absence_makes_ordinary_use_unusual(tmp_path, method):
    keys = "away = [{ from = 2024-01-08, to = 2024-01-20 }]" if method == "config" else ""
    pipeline = OfflinePipeline(write_home_config(tmp_path, extra_keys=keys))
    kw = {"mains": make_home_kw(11, away_days=(8, 9))["mains"]}
    ingest_minutes(pipeline, kw, 0, 8 * DAY)
    command = ["away", "--config", str(pipeline.config_path), "a"]
    with serve_pages(pipeline.config) as server:
        if method == "page":
            assert server.post("away", id="a", to="2023-01-01T10:00").status == 400
            server.post("away", id="a")
        elif method == "command":
            assert "a is away from" in CliRunner().invoke(main, command).output
        ingest_minutes(pipeline, kw, 8 * DAY, 10 * DAY)
        assert read_alerts(pipeline) == []
        ingest_minutes(pipeline, kw, 10 * DAY, 10 * DAY + 22 * 60)
        assert read_alerts(pipeline)[0].kind == "away"
        (form,) = server.get("site", id="a").find_elements("form", 'class="form absence"')
        assert ("m back" in form.text) == (method != "config")
        if method == "page":
            from_s = form.source.partition('"from_s" value="')[2].partition('"')[0]
            server.post("away-end", id="a", from_s=from_s)
        elif method == "command":
            assert "no longer away" in CliRunner().invoke(main, [*command, "--back"]).output
        assert ("Away since" in server.get("site", id="a").text) == (method == "config")


def test_days_of_travel_are_not_part_of_a_configured_absence(tmp_path):
    keys = 'away = [{ from = 2023-12-31, to = "2024-01-03" }]'
    config = load_config(write_home_config(tmp_path, extra_keys=keys))
    (away,) = config.home[0].away
    assert away.arrival == date(2024, 1, 3)
    assert away.convert_to_period(config.timezone) == (MONDAY_S, MONDAY_S + 2 * 86400)
    keys = "away = [{ from = 2024-01-02, to = 2024-01-03 }]"
    with pytest.raises(InputError, match="a whole day between"):
        load_config(write_home_config(tmp_path, extra_keys=keys))


def test_a_stopped_fridge_is_found_from_mains_in_a_fleet_home_without_its_submeter(tmp_path):
    fleet = format_minute_home("{id}", "submeters.fridge", period="5m")
    pipeline = OfflinePipeline(write_config(tmp_path, fleet))
    kw = make_home_kw(8)
    kw["mains"][6 * DAY :] -= kw["fridge"][6 * DAY :]
    ingest_now(pipeline, make_minute_messages({"mains": kw["mains"]}, step=5))
    assert [alert.title for alert in read_alerts(pipeline) if alert.kind != "silent"] == [
        "A fridge or freezer seems to have stopped"
    ]
