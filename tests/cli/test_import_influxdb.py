"""`import --from influxdb`, against a real InfluxDB."""

import base64
import urllib.request
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

from loadlens.pipeline.history_importer import HistoryImporter
from loadlens.pipeline.pull import importer, influx_source
from tests.support.history_import import BUILDING_TABLE, HOME_TABLE, START_S, ImportTarget
from tests.support.http import serve_http
from tests.support.influxdb_versions import serve_influxdb_version
from tests.support.installation import DaemonProcess
from tests.support.waiting import wait_until

DAY_S = 86_400


@pytest.fixture(autouse=True)
def _skip_results(monkeypatch, request):
    """Estimates and rules take most of the time, and the tests named after them cover them."""
    if "results" not in request.node.name:
        monkeypatch.setattr(HistoryImporter, "process_pending_work", lambda *_: "")


def write_series(server, prefix, values, step_s, start_s=START_S, **parameters):
    """Write a point `prefix=value` for each of `values` that is not None."""
    lines = [
        f"{prefix}={value} {start_s + index * step_s}"
        for index, value in enumerate(values)
        if value is not None
    ]
    query = "".join(f"&{key}={value}" for key, value in parameters.items())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"{server.url}/write?db={server.database}&precision=s{query}"
    opener.open(url, "\n".join(lines).encode()).close()


def make_loads_kw(count, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 3, count).round(3)


def list_options(server):
    return ["--from", "influxdb", "--url", server.url, "--database", server.database]


def approx_hours(hourly_kwh):
    return pytest.approx(dict(enumerate(hourly_kwh)), abs=1e-6)


def test_results_reach_the_configured_database(influxdb, tmp_path):
    source_database, kw = influxdb.database, make_loads_kw(8 * 96)
    write_series(influxdb, "W,entity_id=grid value", 1000 * kw, 900)
    table = f'[influxdb]\nurl = "{influxdb.url}"\ndatabase = "{influxdb.create_database()}"'
    target = ImportTarget(tmp_path, table, HOME_TABLE)
    arguments = ["--from", "influxdb", "--database", source_database, "--series", "mains=W"]

    output = target.run_import(*arguments)

    assert "flat: 192 hours of mains, 2024-01-15 00:00 to 2024-01-23 00:00" in output
    assert "100%" in output
    (week,) = influxdb.query("SELECT sum(kwh) FROM appliance_energy")
    assert week["sum"] == pytest.approx(kw[: 7 * 96].sum() / 4, abs=0.01)
    assert "Nothing changed" in target.run_import(*arguments)


@pytest.mark.parametrize(
    ("prefix", "convert", "shift_s", "spec"),
    [
        ("meter power_w", lambda kw: 1000 * kw, 0, "meter"),
        (
            "meter a=1,p",
            lambda kw: [f'"{-value}"' for value in kw],
            0,
            "meter,field=p,unit=kW,scale=-1",
        ),
        ("kWh value", lambda kw: np.cumsum([5000, *kw / 12]), 0, "kWh"),
        ("meter e", lambda kw: 1000 * kw / 12, 0, "meter,unit=Wh,kind=interval"),
        ("meter e", lambda kw: kw / 12, 300, "meter,unit=kWh,kind=interval,stamp=end,period=5m"),
    ],
)
def test_each_kind_gives_the_energy(influxdb, tmp_path, prefix, convert, shift_s, spec):
    kw = make_loads_kw(48 * 12)
    write_series(influxdb, prefix, convert(kw), 300, START_S + shift_s)
    target = ImportTarget(tmp_path, HOME_TABLE)

    target.run_import(*list_options(influxdb), series=[f"mains={spec}"])

    assert target.read_hours() == approx_hours(kw.reshape(-1, 12).mean(axis=1))
    assert target.read_hours("export") == {}


def test_running_daemon_finds_the_runs_in_the_results(influxdb, mosquitto, tmp_path):
    is_running = np.arange(3 * 1440) % 1440 // 90 == 8
    write_series(influxdb, "W,id=grid value", 2000 * is_running + 100 * make_loads_kw(3 * 1440), 60)
    write_series(influxdb, "W,id=plug value", 2000 * is_running, 60)
    target = ImportTarget(tmp_path, f'[mqtt]\nurl = "{mosquitto.url}"', HOME_TABLE)

    with DaemonProcess(target.config_path) as daemon:
        daemon.wait_for_event("ready")
        specs = ["mains=W,tag.id=grid", "dishwasher=W,tag.id=plug"]
        assert "The running daemon" in target.run_import(*list_options(influxdb), series=specs)
        run_keys = [("flat", "dishwasher", START_S + day * DAY_S + 43_200) for day in range(3)]
        wait_until(lambda: target.read_points("appliance_run").keys() >= set(run_keys), "the runs")

    runs = target.read_points("appliance_run")
    assert [runs[key]["kwh"] for key in run_keys] == pytest.approx([3] * 3, rel=0.01)


def test_phases_are_netted_and_a_new_meter_continues_them(influxdb, tmp_path):
    write_series(influxdb, "W,phase=a value", [-1500] * 96, 900)
    write_series(influxdb, "W,phase=b value", [1000, 2000] * 48, 900)
    write_series(influxdb, "W,phase=all value", [700] * 96, 900, START_S + DAY_S)
    target = ImportTarget(tmp_path, HOME_TABLE)

    specs = [f"mains=W,tag.phase={phase}" for phase in ("all", "a", "b")]
    target.run_import(*list_options(influxdb), series=specs)

    assert target.read_hours() == approx_hours([0.25] * 24 + [0.7] * 24)
    assert target.read_hours("export") == approx_hours([0.25] * 24)
    assert set(target.read_hours(field="coverage").values()) == {1}


def test_since_and_until_are_exact_and_an_outage_is_missing(influxdb, tmp_path):
    write_series(influxdb, "kW value", [1.5, 0.5] * 144 + [None] * 288 + [1.5, 0.5] * 144, 300)
    target = ImportTarget(tmp_path, HOME_TABLE)

    period = ["--since", "2024-01-15T06:00", "--until", "2024-01-17T12:00+02:00"]
    target.run_import(*list_options(influxdb), *period, series=["mains=kW"])

    complete_hours = [
        hour for hour, part in target.read_hours(field="coverage").items() if part == 1
    ]
    assert complete_hours == [*range(6, 24), *range(48, 58)]
    assert not target.read_hours().keys() & {*range(6), *range(25, 48), *range(58, 72)}


def write_faulty_register(server):
    """Write 20 days with a spike, a reset and a gap of 5 days, each at the start of a day."""
    totals = np.cumsum([900, *make_loads_kw(20 * 96) / 4]).round(5)
    totals[4 * 96] = 99_999
    totals[6 * 96 :] -= totals[6 * 96] - 0.1
    values = [None if 9 * 96 < index < 14 * 96 else total for index, total in enumerate(totals)]
    write_series(server, "kWh value", values, 900)
    write_series(server, "W value", 100 * make_loads_kw(20 * 96, seed=1), 900)
    return ["mains=kWh", "dishwasher=W"]


def test_pages_windows_and_an_interruption_do_not_change_the_result(
    influxdb, tmp_path, monkeypatch
):
    specs = write_faulty_register(influxdb)
    whole, resumed = (ImportTarget(tmp_path / name, HOME_TABLE) for name in ("whole", "resumed"))
    summary = whole.run_import(*list_options(influxdb), series=specs).splitlines()[-1]
    monkeypatch.setattr(influx_source, "PAGE_POINTS", 150)
    monkeypatch.setattr(importer, "MAX_WINDOW_READINGS", 400)
    write_checkpoint, checkpoints = HistoryImporter.write_checkpoint, []

    def write_and_stop_server(*arguments):
        write_checkpoint(*arguments)
        checkpoints.append(arguments[-1])
        if len(checkpoints) == 6:
            influxdb.stop()

    monkeypatch.setattr(HistoryImporter, "write_checkpoint", write_and_stop_server)

    output = resumed.run_import(*list_options(influxdb), series=specs, exit_code=2)
    assert "Run the same command again to resume" in output
    assert 6 * 48 <= len(resumed.read_hours()) < 480
    influxdb.start()
    output = resumed.run_import(*list_options(influxdb), series=specs)

    assert "Resuming at" in output
    assert summary.partition(". ")[0] in output
    assert resumed.read_points("energy_hourly") == whole.read_points("energy_hourly")
    assert len(whole.read_hours()) == 480
    assert max(whole.read_hours().values()) < 3
    assert whole.read_hours(field="estimated")[11 * 24]


def test_password_and_row_limit(start_influxdb, tmp_path):
    server = start_influxdb("auth-enabled = true", "max-row-limit = 50")
    server.query("CREATE USER admin WITH PASSWORD 'secret' WITH ALL PRIVILEGES")
    server.database, credentials = "history", {"u": "admin", "p": "secret"}
    server.query("CREATE DATABASE history", **credentials)
    write_series(server, "kW value", kw := make_loads_kw(192), 900, **credentials)
    (password_path := tmp_path / "password").write_text("secret\n")
    target, arguments = ImportTarget(tmp_path, HOME_TABLE), list_options(server)

    assert "--password-file" in target.run_import(*arguments, series=["mains=kW"], exit_code=2)
    login = ["--username", "admin", "--password-file", password_path]
    target.run_import(*arguments, *login, series=["mains=kW"])

    assert target.read_hours() == approx_hours(kw.reshape(-1, 4).mean(axis=1))
    server.kill()


def test_a_bucket_is_read_with_a_token(influxdb, tmp_path):
    write_series(influxdb, "kW value", [1, 2] * 12, 900)
    (token_path := tmp_path / "token").write_text("token")
    target = ImportTarget(tmp_path, HOME_TABLE)
    with serve_influxdb_version(influxdb, "2.7.12") as server:
        options = ["--url", server.url, "--bucket", influxdb.database, "--token-file", token_path]
        target.run_import("--from", "influxdb", *options, series=["mains=kW"])
    assert target.read_hours() == approx_hours([1.5] * 6)


def test_a_building_is_converted_to_its_units(influxdb, tmp_path):
    write_series(influxdb, "kW value", [40, 44] * 48, 900)
    write_series(influxdb, "pump total", range(0, 97 * 500, 500), 900)
    write_series(influxdb, "°F value", [50, 68] * 48, 900)
    modes = ['"heat"', '"unavailable"', '"cool"', '"cool"']
    write_series(influxdb, "state,domain=climate,entity_id=a value=1,state", modes, 8 * 3600)
    target = ImportTarget(tmp_path, BUILDING_TABLE)

    specs = ["electricity=kW", "pump=pump,unit=Wh", "air=°F", "mode=state"]
    target.run_import(*list_options(influxdb), "--until", "2024-01-16", series=specs)

    records = target.read_points("building_record")
    assert len(records) == 96
    expected = {"electricity": 11, "pump": 2, "air": 20}
    for index, mode in ((31, {"mode": "heat"}), (33, {}), (95, {"mode": "cool"})):
        assert records["office", START_S + index * 900] == pytest.approx(expected | mode)


def test_names_with_quotes_are_text_in_queries(influxdb, tmp_path):
    write_series(influxdb, r"""a"b\,\ c;,it's=o'k\ \=\,\x" f"'x""", [1, 2] * 4, 900)
    write_series(influxdb, r"""a"b\,\ c;,it's=other f"'x""", [7] * 8, 900)
    target, source = ImportTarget(tmp_path, HOME_TABLE), r"""mains=a"b\, c;,field=f"'x,unit=kW"""

    for value in ("' OR ''='", r"\\' OR true --", "a\nb"):
        spec = f"{source},tag.it's={value}"
        assert "is never" in target.run_import(*list_options(influxdb), series=[spec], exit_code=2)
    target.run_import(*list_options(influxdb), series=[source + r""",tag.it's=o'k =\,\x" """[:-1]])

    assert target.read_hours() == approx_hours([1.5] * 2)


def test_an_ambiguous_series_is_refused_with_a_remedy_that_works(influxdb, tmp_path):
    for meter in ("a", "b"):
        write_series(influxdb, f"meter,id={meter},host=pi volts=230,energy", [1, 2] * 4, 900)
    target, spec = ImportTarget(tmp_path, HOME_TABLE), "mains=meter"

    for message, addition in (
        ("field=NAME with one of 'energy', 'volts'", "field=energy"),
        ("tag.id=VALUE, from 'a', 'b'", "tag.id=a"),
        ("unit=UNIT", "unit=kWh"),
        ("kind=interval", "kind=interval"),
    ):
        assert message in target.run_import(*list_options(influxdb), series=[spec], exit_code=2)
        spec += f",{addition}"
    target.run_import(*list_options(influxdb), series=[spec])

    assert target.read_hours() == approx_hours([6] * 2)


def test_another_retention_policy_is_read(influxdb, tmp_path):
    influxdb.query(f"CREATE RETENTION POLICY old ON {influxdb.database} DURATION INF REPLICATION 1")
    write_series(influxdb, "kW value", [1, 2] * 4, 900, rp="old")
    target = ImportTarget(tmp_path, HOME_TABLE)
    target.run_import(*list_options(influxdb), series=["mains=kW,retention_policy=old"])
    assert target.read_hours() == approx_hours([1.5, 1.5])


def test_changed_tags_of_one_meter_are_joined(influxdb, tmp_path):
    write_series(influxdb, "kW,host=old value", [1, 2] * 4, 900)
    write_series(influxdb, "kW,host=new value", [2, 3] * 4, 900, START_S + 7200)
    target = ImportTarget(tmp_path, HOME_TABLE)
    target.run_import(*list_options(influxdb), series=["mains=kW"])
    assert target.read_hours() == approx_hours([1.5, 1.5, 2.5, 2.5])


def test_invalid_requests_name_their_cause(influxdb, tmp_path):
    write_series(influxdb, "kW,id=a value", [-1, -2] * 4, 900)
    write_series(influxdb, "weather value", range(60, 68), 900)
    target = ImportTarget(tmp_path, HOME_TABLE)
    for arguments, message in (
        ([], "The measurements are: 'kW'"),
        (["--series=mains"], "write NAME=SOURCE"),
        (["--series=mains=kW,id=a"], "tag.KEY for a tag"),
        (["--series=mains=kW,period=soon"], "not a duration"),
        (["--series=mains=kW,tag.di=a"], "none of the tags 'id'"),
        (["--series=mains=kW,kind=register"], "its unit is kW"),
        (["--series=mains=kW,retention_policy=old"], "retention"),
        (["--series=mains=power"], "no such measurement among 'kW'"),
        (["--series=sauna=kW"], "flat has no 'sauna'"),
        (["--series=solar=kW"], "Add scale=-1"),
        (["--series=temperature=kW"], "stored in °C"),
        (["--series=temperature=weather"], "Add unit=F"),
        (["--series=mains=kW", "--series=mains=weather,unit=Wh"], "counts twice"),
        (["--series=mains=kW"] * 2, "given twice"),
        (["--series=mains=kW", "--since=2025-01-01"], "no series has readings"),
        (["--series=mains=kW", "--since=2999-01-01"], "--since must be"),
        (["--series=mains=kW", "--database=missing"], "--database"),
        (["--series=mains=kW", "--site=barn"], "no site 'barn'"),
        (["--series=mains=kW", "--unit=W"], "do not apply to --from"),
        (["--url=http://user:secret@127.0.0.1"], "must not contain credentials"),
        ([target.config_path], "either FILES or --from"),
    ):
        assert message in target.run_import(*list_options(influxdb), *arguments, exit_code=2)
    assert target.read_hours() == {}


class _RedirectingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.authorizations.append(self.headers.get("Authorization"))
        self.send_response(307)
        self.send_header("Location", self.server.location)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        ('bucket = "a"', [], "Token secret"),
        ('bucket = "a"\ntoken_file = "secret"', [], "Token secret"),
        ('database = "a"\nusername = "me"', ["--username=me"], "Basic me:secret"),
    ],
)
def test_secrets_go_only_to_the_configured_url(tmp_path, monkeypatch, keys, options, expected):
    monkeypatch.setenv("LOADLENS_INFLUXDB_TOKEN", "secret")
    monkeypatch.setenv("LOADLENS_INFLUXDB_PASSWORD", "secret")
    (tmp_path / "secret").write_text("secret")

    def decode_headers(server):
        return [
            f"Basic {base64.b64decode(text[6:]).decode()}" if text[:5] == "Basic" else text
            for text in filter(None, server.authorizations)
        ]

    with serve_http(_RedirectingHandler) as configured, serve_http(_RedirectingHandler) as other:
        for server in (configured, other):
            server.authorizations, server.location = [], f"{other.url}/query"
        target = ImportTarget(tmp_path, f'[influxdb]\nurl = "{configured.url}"\n{keys}', HOME_TABLE)

        target.run_import("--from=influxdb", exit_code=2)
        assert (decode_headers(configured), other.authorizations) == ([expected], [])
        target.run_import(
            "--from=influxdb", "--url", other.url, "--bucket=a", *options, exit_code=2
        )

    assert len(other.authorizations) == 1
    assert "secret" not in str(decode_headers(other))
