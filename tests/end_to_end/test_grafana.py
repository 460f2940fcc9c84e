"""Every query of the shipped dashboards returns rows from an InfluxDB filled by a replay."""

import json
import time
from pathlib import Path

from click.testing import CliRunner

from loadlens.cli.main import main
from tests.support.installation import DaemonProcess, make_constant_load_messages, publish_messages
from tests.support.waiting import wait_until

DASHBOARDS = Path(__file__).parents[2] / "deploy/grafana/dashboards"
NON_FIELD_COLUMNS = {"time", "appliance", "channel", "installation"}
SITE_OPTIONS = "--homes 1 --days 22 --every 900 --building-fault all --timezone Europe/Berlin"


def test_every_dashboard_query_returns_rows(tmp_path, mosquitto, influxdb):
    config, day_s = tmp_path / "loadlens.toml", 86_400
    first_day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 25 * day_s))
    replay = f"replay --broker {mosquitto.url} --start {first_day} {SITE_OPTIONS}".split()
    assert CliRunner().invoke(main, [*replay, "--write-config", str(config)]).exit_code == 0
    tables = f'[influxdb]\nurl = "{influxdb.url}"\ndatabase = "{influxdb.database}"'
    config.write_text(f"{config.read_text()}\n{tables}\n[[tariff]]\nprice = 0.3\n")
    # One sensor keeps reporting while the other times out.
    gauge_keys = 'kind = "gauge", value = "kwh", time = "time"'
    timeout_site = '[[building]]\nid = "annex"\n' + "\n".join(
        f'variables.{name} = {{topic = "annex/{name}", {gauge_keys}}}'
        for name in ("active", "inactive")
    )
    config.write_text(f"{config.read_text()}{timeout_site}\n")
    readings = [
        payload for _, payload in make_constant_load_messages("", 20, int(time.time()) - 2 * day_s)
    ]

    def query_rows(query, site=""):
        for name, value in (("${site:regex}", site), ("$__interval", "1h")):
            query = query.replace(name, value)
        rows = influxdb.query(query.replace("$timeFilter", "time > now() - 30d"))
        return [
            row
            for row in rows
            if any(row[key] is not None for key in row.keys() - NON_FIELD_COLUMNS)
        ]

    def list_empty_panels():
        empty = []
        for path in DASHBOARDS.glob("*.json"):
            dashboard = json.loads(path.read_text())
            sites = [
                row["value"]
                for variable in dashboard["templating"]["list"]
                for row in query_rows(variable["query"])
            ]
            for panel in dashboard["panels"]:
                (target,) = panel["targets"]
                if not any(query_rows(target["query"], site) for site in sites or [""]):
                    empty.append(panel["title"])
        return empty

    assert len(list_empty_panels()) == 17
    with DaemonProcess(config) as daemon:
        daemon.wait_for_event("ready")
        publish_messages(mosquitto, [("annex/inactive", payload) for payload in readings[:3]])
        publish_messages(mosquitto, [("annex/active", payload) for payload in readings])
        assert CliRunner().invoke(main, replay).exit_code == 0
        wait_until(
            lambda: not list_empty_panels(),
            "rows in every panel",
            timeout_s=120,
            poll_interval_s=0.5,
        )


def test_every_dashboard_query_has_a_time_bound():
    for path in DASHBOARDS.glob("*.json"):
        dashboard = json.loads(path.read_text())
        targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
        for target in (*targets, *dashboard["templating"]["list"]):
            assert "$timeFilter" in target["query"], target["query"]
