"""`import --from home-assistant`, against a real Home Assistant."""

from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

from loadlens.models.calendar import format_iso_utc
from loadlens.pipeline.history_importer import HistoryImporter
from loadlens.pipeline.pull import home_assistant_source, importer
from tests.support.history_import import BUILDING_TABLE, HOME_TABLE, START_S, ImportTarget
from tests.support.http import serve_http
from tests.support.waiting import wait_until

UNIT_CLASSES = {"Wh": "energy", "kWh": "energy", "W": "power", "°F": "temperature", "m³": "volume"}


@pytest.fixture(autouse=True)
def _skip_results(monkeypatch):
    monkeypatch.setattr(HistoryImporter, "process_pending_work", lambda *_: "")


def add_statistic(server, statistic_id, unit, column, values):
    """Store the hourly `values` that are not None as the `column`, "sum" or "mean"."""
    metadata = {
        "statistic_id": statistic_id,
        "source": "recorder",
        "name": None,
        "unit_of_measurement": unit,
        "unit_class": UNIT_CLASSES[unit],
        "has_sum": column == "sum",
        "mean_type": int(column == "mean"),
    }
    rows = [
        {"start": format_iso_utc(START_S + 3600 * hour), column: float(value)}
        for hour, value in enumerate(values)
        if value is not None
    ]
    server.run_command("recorder/import_statistics", metadata=metadata, stats=rows)
    query = {"statistic_ids": [statistic_id], "start_time": rows[-1]["start"], "period": "hour"}
    wait_until(lambda: server.run_command("recorder/statistics_during_period", **query), "the rows")


def list_options(server):
    return ["--from=home-assistant", "--url", server.url, "--token-file", server.user_token_path]


def approx_hours(hourly_kwh):
    return pytest.approx(dict(enumerate(hourly_kwh)), abs=1e-6)


def test_the_energy_dashboard_is_the_default(home_assistant, tmp_path):
    kwh, hours = np.random.default_rng(0).uniform(0.2, 2, 48).round(3), np.arange(12, 60) % 24
    is_day = (hours >= 8) & (hours < 20)
    flows_kwh = {
        "day_tariff": kwh * is_day,
        "night_tariff": kwh * ~is_day,
        "returned": 0.5 * is_day,
        "generated": 2.0 * is_day,
        "charged": 0.6 * is_day,
        "discharged": 0.4 * ~is_day,
    }
    for name, flow_kwh in flows_kwh.items():
        add_statistic(home_assistant, f"sensor.{name}", "Wh", "sum", 1000 * flow_kwh.cumsum())
    table = f'url = "{home_assistant.url}"\ntoken_file = "{home_assistant.admin_token_path}"'
    target = ImportTarget(tmp_path, "[home_assistant]", table, HOME_TABLE)
    home_assistant.run_command("energy/save_prefs", energy_sources=[])
    assert "--series mains=STATISTIC" in target.run_import("--from=home-assistant", exit_code=2)
    grid = {"type": "grid", "cost_adjustment_day": 0}
    sources = [
        grid | {"stat_energy_from": "sensor.day_tariff", "stat_energy_to": "sensor.returned"},
        grid | {"stat_energy_from": "sensor.night_tariff"},
        {"type": "solar", "stat_energy_from": "sensor.generated"},
        {
            "type": "battery",
            "stat_energy_from": "sensor.discharged",
            "stat_energy_to": "sensor.charged",
        },
    ]
    home_assistant.run_command("energy/save_prefs", energy_sources=sources)

    output = target.run_import("--from=home-assistant")

    home_assistant.run_command("energy/save_prefs", energy_sources=[])
    assert "mains from 'sensor.day_tariff'" in output
    assert target.read_hours() == approx_hours(kwh)
    assert target.read_hours("export") == approx_hours(flows_kwh["returned"])
    assert target.read_hours("solar") == approx_hours(flows_kwh["generated"])
    assert target.read_hours("battery") == approx_hours(np.where(is_day, 0.6, -0.4))


def test_gaps_and_faults_are_metered_across_pages(home_assistant, tmp_path, monkeypatch):
    monkeypatch.setattr(home_assistant_source, "PAGE_S", 2 * 86_400)
    monkeypatch.setattr(importer, "MAX_WINDOW_S", 4 * 86_400)
    kwh = np.random.default_rng(1).uniform(0.2, 2, 20 * 24).round(3)
    sums = 12_000 + kwh.cumsum()
    sums[300:] += 12_000  # the sensor reported 0 once, so its total was added again
    add_statistic(
        home_assistant, "sensor.faulty", "kWh", "sum", [*sums[:94], *[None] * 4, *sums[98:]]
    )
    add_statistic(home_assistant, "sensor.plug", "W", "mean", [100, 0] * 30 + [None] * 2 + [50] * 3)
    target = ImportTarget(tmp_path, HOME_TABLE)

    specs = ["mains=sensor.faulty", "dishwasher=sensor.plug"]
    output = target.run_import(*list_options(home_assistant), series=specs)

    expected = dict(enumerate(kwh)) | dict.fromkeys(range(94, 99), kwh[94:99].mean())
    del expected[0], expected[300]
    assert target.read_hours() == pytest.approx(expected, abs=1e-6)
    assert [hour for hour, flag in target.read_hours(field="estimated").items() if flag] == [
        *range(94, 99)
    ]
    assert "mains: " in output
    plug_kwh = dict(enumerate([0.1, 0] * 30)) | dict.fromkeys(range(62, 65), 0.05)
    assert target.read_hours("dishwasher") == pytest.approx(plug_kwh)


def test_since_does_not_count_the_earlier_total_as_an_hour(home_assistant, tmp_path):
    add_statistic(home_assistant, "sensor.late", "kWh", "sum", [1, 2, *[None] * 998, 2, 4, 6, 8])
    target = ImportTarget(tmp_path, HOME_TABLE)
    options = [*list_options(home_assistant), "--since=2024-02-20"]
    target.run_import(*options, series=["mains=sensor.late"])
    assert target.read_hours() == pytest.approx({1001: 2, 1002: 2, 1003: 2})


def test_a_building_is_converted_to_its_units(home_assistant, tmp_path):
    add_statistic(home_assistant, "sensor.office", "kWh", "sum", np.arange(1, 25) * 40)
    add_statistic(home_assistant, "sensor.pump", "W", "mean", [1500, 2500] * 12)
    add_statistic(home_assistant, "sensor.air", "°F", "mean", [50, 68] * 12)
    add_statistic(home_assistant, "sensor.gas", "m³", "sum", range(24))
    target, options = ImportTarget(tmp_path, BUILDING_TABLE), list_options(home_assistant)

    for spec, message in (
        ("electricity=sensor.offcie", "most similar are: 'sensor.office'"),
        ("electricity=sensor.gas", "its unit is m³"),
        ("electricity=sensor.air", "is energy or power"),
        ("electricity=sensor.office,field=sum", "only for --from influxdb"),
        ("mode=sensor.air", "no statistics of states"),
    ):
        assert message in target.run_import(*options, series=[spec], exit_code=2)
    specs = ["electricity=sensor.office", "pump=sensor.pump", "air=sensor.air"]
    target.run_import(*options, series=specs)

    records = target.read_points("building_record")
    assert len(records) == 96
    assert records["office", START_S] == pytest.approx({"electricity": 10, "pump": 1.5, "air": 10})
    last_record = records["office", START_S + 95 * 900]
    assert last_record == pytest.approx({"electricity": 10, "pump": 2.5, "air": 20})


def test_hourly_statistics_do_not_replace_finer_readings(home_assistant, tmp_path):
    add_statistic(home_assistant, "sensor.coarse", "W", "mean", [1000, 2000, 3000])
    target = ImportTarget(tmp_path, HOME_TABLE, BUILDING_TABLE)
    rows = [f"{format_iso_utc(START_S + 60 * minute)},{500 + 20 * minute}" for minute in range(60)]
    for site, name in (("flat", "mains"), ("office", "pump")):
        (path := tmp_path / "minutes.csv").write_text("\n".join([f"time,{name} (W)", *rows]))
        target.run_import(path, "--site", site)
        target.run_import(
            *list_options(home_assistant), "--site", site, series=[f"{name}=sensor.coarse"]
        )

    assert target.read_hours() == approx_hours([1.09, 2, 3])
    pump_kw = [record["pump"] for record in target.read_points("building_record").values()]
    assert pump_kw == pytest.approx([0.64, 0.94, 1.24, 1.54] + [2] * 4 + [3] * 4)


class _RedirectingHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.request_count += 1
        self.send_response(307)
        self.send_header("Location", self.server.location)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def test_the_token_goes_only_to_its_own_url(home_assistant, tmp_path, monkeypatch):
    monkeypatch.setenv("LOADLENS_HOME_ASSISTANT_TOKEN", home_assistant.user_token_path.read_text())
    (tmp_path / "wrong").write_text("wrong")
    with serve_http(_RedirectingHandler) as server:
        server.request_count = 0
        server.location = f"{home_assistant.url.replace('http', 'ws')}/api/websocket"
        target = ImportTarget(tmp_path, f'[home_assistant]\nurl = "{server.url}"', HOME_TABLE)

        assert "307" in target.run_import("--from=home-assistant", exit_code=2)
        other_server = ["--from=home-assistant", "--url", home_assistant.url]
        assert "needs --url and --token-file" in target.run_import(*other_server, exit_code=2)
        output = target.run_import(*other_server, "--token-file", tmp_path / "wrong", exit_code=2)

    assert "refused the token" in output
    assert server.request_count == 1
