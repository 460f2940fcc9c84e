"""The commands and HTTP endpoints that an operator uses on a running daemon."""

import base64
import csv
import io
import json
import urllib.error
import urllib.request

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.settings import load_config
from loadlens.monitoring.health import HealthMonitor
from loadlens.web.server import run_web_server
from tests.support.http import StubResponse, serve_posts
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    DaemonProcess,
    OfflinePipeline,
    make_constant_load_messages,
    make_reading_message,
    publish_messages,
    read_stored_points,
    write_config,
)
from tests.support.waiting import wait_until

WEB_CONFIG = "[web]\nport = 0\n"


def run_command(config, *command):
    result = CliRunner().invoke(main, [*command, "--config", str(config)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def get_http_status(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers)) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_status_metrics_and_export_work_while_running_and_sigterm_commits(tmp_path, mosquitto):
    with serve_posts(
        lambda post: StubResponse(401 if "kwh" in post.body else 204)
    ) as stub_influxdb:
        config = write_config(
            tmp_path, WEB_CONFIG + FLEET_CONFIG, broker=mosquitto, influxdb=stub_influxdb
        )
        with DaemonProcess(config) as daemon:
            daemon.wait_for_event("ready")
            health_url = daemon.wait_for_event("serving")["url"] + "healthz"
            assert get_http_status(health_url) == 200
            publish_messages(
                mosquitto, [("homes/=a/mains", b"{"), *make_constant_load_messages("=a", 30)]
            )
            wait_until(lambda: daemon.read_metric("loadlens_readings_total") == 32, "the commit")
            assert daemon.wait_for_event("alarm")["part"] == "influxdb"
            assert get_http_status(health_url) == 503

            status = json.loads(run_command(config, "status", "--json"))
            assert status["running"]
            assert status["outbox_entries"] > 0
            (meter,) = status["sites"][0]["meters"]
            assert (meter["last_reading_s"], meter["coverage"]) == (MONDAY_S + 30.25 * HOUR_S, 1)
            text = run_command(config, "status")
            assert "ALARM influxdb: InfluxDB answered 401" in text
            assert "rejected 1 × not_json" in text

            rows = list(csv.reader(io.StringIO(run_command(config, "export", "energy_hourly"))))
            assert rows[0] == ["time", "site", "channel", "kwh", "coverage", "estimated"]
            assert rows[1] == ["2023-12-31T23:00:00+00:00", "'=a", "mains", "1.0", "1.0", "false"]
            assert len(rows) == 31

            publish_messages(
                mosquitto,
                [make_reading_message("=a", MONDAY_S + m * 60, 100 + m / 60) for m in (1860, 1870)],
            )
            assert daemon.stop() == 0
    assert len(read_stored_points(tmp_path / "state", "energy_hourly")) == 31
    assert "not running" in run_command(config, "status")


def test_export_filters_by_site_and_time_range(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages(
        make_constant_load_messages("a", 60) + make_constant_load_messages("b", 60)
    )
    time_range = ["--since", "2024-01-02", "--until", "2024-01-02T03:00:00+01:00"]
    text = run_command(pipeline.config_path, "export", "energy_hourly", "--site", "b", *time_range)
    assert [line.split(",")[:2] for line in text.splitlines()[1:]] == [
        ["2024-01-02T00:00:00+00:00", "b"],
        ["2024-01-02T01:00:00+00:00", "b"],
    ]


def test_output_to_a_full_disk_exits_with_2(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages(make_constant_load_messages("a", 2))
    command = ["export", "energy_hourly", "--config", str(pipeline.config_path)]
    result = CliRunner().invoke(main, [*command, "--out", "/dev/full"])
    assert result.exit_code == 2
    assert "No space left" in result.stderr


def test_two_daemons_partition_a_fleet_by_topic_filter(tmp_path, mosquitto):
    north, south = (
        write_config(
            tmp_path / region,
            WEB_CONFIG + FLEET_CONFIG.replace("homes/", f"{region}/"),
            broker=mosquitto,
        )
        for region in ("north", "south")
    )
    with DaemonProcess(north) as first, DaemonProcess(south) as second:
        first.wait_for_event("ready"), second.wait_for_event("ready")
        for region, home in (("north", "a"), ("south", "b"), ("south", "c")):
            publish_messages(
                mosquitto,
                [(t.replace("homes", region), p) for t, p in make_constant_load_messages(home, 30)],
            )
        wait_until(lambda: first.read_metric("loadlens_readings_total") == 32, "the north readings")
        wait_until(
            lambda: second.read_metric("loadlens_readings_total") == 64, "the south readings"
        )
    assert {key[0] for key in read_stored_points(first.state_dir, "energy_hourly")} == {"a"}
    assert {key[0] for key in read_stored_points(second.state_dir, "energy_hourly")} == {"b", "c"}


@pytest.mark.parametrize(("password", "status"), [(None, 401), ("wrong", 401), ("geheim€", 200)])
def test_password_protects_health_and_metrics_endpoints(tmp_path, monkeypatch, password, status):
    monkeypatch.setenv("LOADLENS_WEB_PASSWORD", "geheim€")
    config = load_config(
        OfflinePipeline(write_config(tmp_path, WEB_CONFIG + FLEET_CONFIG)).config_path
    )
    credentials = base64.b64encode(f"anyone:{password}".encode()).decode()
    headers = {"Authorization": f"Basic {credentials}"} if password else {}
    with run_web_server(config, config.web, HealthMonitor(tmp_path)) as url:
        assert {get_http_status(url + path, **headers) for path in ("healthz", "metrics")} == {
            status
        }


def test_only_loopback_host_headers_are_accepted_without_a_password(tmp_path):
    config = load_config(write_config(tmp_path, WEB_CONFIG + FLEET_CONFIG))
    with run_web_server(config, config.web, HealthMonitor(tmp_path)) as url:
        assert get_http_status(url + "healthz", Host="localhost") == 200
        assert get_http_status(url + "healthz", Host="rebound.example") == 400
