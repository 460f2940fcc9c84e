"""InfluxDB ends with the store's results after config changes, restores and its own data loss."""

import random
import shutil
import sqlite3
import tarfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.endpoints import InfluxConfig
from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks.base import PermanentWriteError
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.sinks.influx.sink import InfluxSink
from loadlens.sinks.influx.writer import InfluxWriter
from loadlens.sinks.measurements import MEASUREMENTS, select_measurements
from loadlens.store import database, outbox, restores
from tests.support.influxdb_versions import serve_influxdb_version
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    flush_outbox,
    make_reading_message,
    read_influxdb_points,
)

STAND_INS = {
    "2 write-only": ("v2.7.12", {"can_read": False}),
    "no delete": ("v2.7.12", {"can_read": False, "can_delete": False}),
    "3": ("3.10.0", {}),
}
ALL_SERVERS = ("1", *STAND_INS)
DELETING_SERVERS = ("1", "2 write-only")
VERSION_1_ARCHIVE = Path(__file__).parents[2] / "store/data/version_1.tar.xz"
BUILDING_CONFIG = """
[[building]]
id = "a"
variables.mains = {topic = "homes/a/mains", kind = "register", unit = "kWh", value = "kwh", time = "time"}
"""  # noqa: E501


class Installation:
    """A pipeline that delivers to one kind of server, whose points end up in `backend`."""

    def __init__(self, directory, backend, kind, url):
        self.directory, self.backend, self.kind = directory, backend, kind
        name_key = "database" if kind == "1" else "bucket"
        self.influxdb_table = f'[influxdb]\nurl = "{url}"\n{name_key} = "{backend.database}"'
        self.config_path = directory / "loadlens.toml"
        self.pipeline = None

    def start(self, timezone="Europe/Berlin", detail="hourly", sites=FLEET_CONFIG, tables=""):
        self.stop()
        lines = (f'timezone = "{timezone}"', self.influxdb_table, f'detail = "{detail}"')
        self.config_path.write_text("\n".join([*lines, tables, sites]))
        self.pipeline = OfflinePipeline(self.config_path)

    def stop(self):
        if self.pipeline:
            self.pipeline.db.close()

    def deliver(self, messages=()):
        self.pipeline.ingest_messages(messages)
        flush_outbox(self.pipeline)

    def run_command(self, *arguments):
        return CliRunner().invoke(main, [*arguments, "--config", str(self.config_path)])

    def recreate_database(self):
        for verb in ("DROP", "CREATE"):
            self.backend.query(f"{verb} DATABASE {self.backend.database}")

    def read_all_points(self):
        return {name: read_influxdb_points(self.backend, name) for name in MEASUREMENTS}

    def assert_converged(self):
        """Compare every point, or its sum over all versions where none can be deleted."""
        for name, measurement in select_measurements(self.pipeline.config.influxdb.detail).items():
            expected = self.pipeline.read_points(name)
            if self.kind in DELETING_SERVERS:
                assert read_influxdb_points(self.backend, name) == expected, name
            elif measurement.period:
                tags = ("site", *measurement.tags)
                rows = self.backend.query(f"SELECT * FROM {name}")
                actual = [((*map(row.pop, tags), row.pop("time")), row) for row in rows]
                sums = sum_quantities(name, actual)
                assert sums == pytest.approx(sum_quantities(name, expected.items())), name


def sum_quantities(name, points):
    sums = Counter()
    for key, fields in points:
        for field, value in fields.items():
            if field in ("kwh", "cost", "low_kwh") or name.endswith("daily"):
                sums[key, field] += value or 0
    return {key: value for key, value in sums.items() if abs(value) > 1e-9}


@pytest.fixture
def installation(request, tmp_path, influxdb):
    kind = getattr(request, "param", "1")
    with ExitStack() as stack:
        server = influxdb
        if kind in STAND_INS:
            version, options = STAND_INS[kind]
            server = stack.enter_context(serve_influxdb_version(influxdb, version, **options))
        installation = Installation(tmp_path, influxdb, kind, server.url)
        stack.callback(installation.stop)
        yield installation


def on_servers(*kinds):
    return pytest.mark.parametrize("installation", kinds, indirect=True)


def make_messages(hour_count, step_s=HOUR_S):
    """Return register readings of a random load, by index of `step_s`."""
    generator, kwh, messages = random.Random(1), 100.0, []
    for time_s in range(MONDAY_S, MONDAY_S + hour_count * HOUR_S + 1, step_s):
        messages.append(make_reading_message("a", time_s, round(kwh, 3)))
        kwh += generator.uniform(0.2, 1.5) * step_s / HOUR_S
    return messages


def format_tariff(start):
    return f"[[tariff]]\nprice = 0.3\nstart = {start}"


@on_servers(*ALL_SERVERS)
@pytest.mark.parametrize("detail", ["hourly", "daily"])
def test_changed_time_zone_leaves_no_old_point(installation, detail):
    messages = make_messages(360)
    for timezone in ("UTC", "Europe/Berlin", "America/Denver"):
        installation.start(timezone, detail)
        installation.deliver(messages)
        messages = ()
        installation.assert_converged()


@on_servers(*ALL_SERVERS)
def test_cost_is_retracted_where_a_tariff_no_longer_applies(installation):
    messages = make_messages(200)
    for tables in (format_tariff("2023-01-01"), format_tariff("2024-01-08"), ""):
        installation.start(tables=tables)
        installation.deliver(messages)
        messages = ()
        installation.assert_converged()


@on_servers("3")
def test_sum_and_last_version_of_an_amended_hour_are_right_on_influxdb_3(installation):
    messages = make_messages(8)
    installation.start()
    installation.deliver(messages[:2] + messages[5:])
    for late_message in messages[2:5]:
        installation.deliver([late_message])
    assert installation.run_command("resend").exit_code == 0

    installation.assert_converged()
    expected = [
        point["kwh"] for point in installation.pipeline.read_points("energy_hourly").values()
    ]
    time_range = f"time >= {MONDAY_S}s AND time < {MONDAY_S + len(expected) * HOUR_S}s"
    rows = installation.backend.query(
        f"SELECT last(kwh), count(kwh) FROM energy_hourly WHERE {time_range} GROUP BY time(1h)"
    )
    assert [row["last"] for row in rows] == expected
    assert rows[0]["count"] == 1 < rows[3]["count"]


@on_servers("3")
def test_energy_of_an_amended_building_record_is_right_on_influxdb_3(installation):
    messages = make_messages(4, 900)
    installation.start(sites=BUILDING_CONFIG)
    installation.deliver(messages[:4] + messages[6:])
    installation.deliver(messages[4:6])
    (row,) = installation.backend.query("SELECT sum(mains), count(mains) FROM building_record")
    records = installation.pipeline.read_points("building_record").values()
    assert row["sum"] == pytest.approx(sum(record["mains"] for record in records))
    assert row["count"] > len(records)


@on_servers(*ALL_SERVERS)
@pytest.mark.parametrize(
    ("old", "new"), [("Europe/Berlin", "Europe/London"), ("price = 0.3", "price = 0.2")]
)
def test_points_that_an_earlier_release_sent_are_retracted(installation, old, new):
    installation.start(tables=format_tariff("2023-01-01"))
    installation.deliver(make_messages(200))
    installation.pipeline.db.executescript(
        "DELETE FROM sent_points; INSERT INTO untracked_history"
        f" SELECT key, {MONDAY_S}, closed_until_s, pricing FROM site"
    )
    installation.config_path.write_text(installation.config_path.read_text().replace(old, new))
    installation.pipeline.restart()
    installation.deliver()
    installation.assert_converged()


def test_resend_removes_obsolete_points_that_an_earlier_release_left(installation):
    with tarfile.open(VERSION_1_ARCHIVE) as archive:
        archive.extractall(installation.directory)
    backend, config_path = installation.backend, installation.config_path
    config_text = config_path.read_text().replace("http://127.0.0.1:8086", backend.url)
    config_path.write_text(config_text.replace('"energy"', f'"{backend.database}"'))
    with closing(sqlite3.connect(config_path.parent / "state/loadlens.db", autocommit=True)) as db:
        database.set_meta(db, "destination", f"{backend.url} {backend.database} hourly")
    time_ns = (MONDAY_S + (14 * 24 + 1) * HOUR_S) * 10**9  # an hour after the start of a week
    InfluxWriter(InfluxConfig(url=backend.url, database=backend.database)).write_lines(
        [
            f"home_week,site=flat kwh=99.0 {time_ns}",
            f"energy_hourly,site=flat,channel=mains removed=1.0 {time_ns}",
        ]
    )
    assert installation.run_command("resend").exit_code == 0
    installation.pipeline = OfflinePipeline(config_path)
    installation.assert_converged()


def lose_a_week(installation, *, is_recorded, step_s=HOUR_S, **config):
    """Back up on day 3, restore on day 9, and read from day 10. Return the points of day 9."""
    messages, per_day = make_messages(24 * 11, step_s), 24 * HOUR_S // step_s
    state_dir, backup_dir = installation.directory / "state", installation.directory / "backup"
    installation.start(**config)
    installation.deliver(messages[: 3 * per_day])
    with closing(sqlite3.connect(installation.directory / "backup.db")) as backup:
        installation.pipeline.db.backup(backup)
    installation.deliver(messages[3 * per_day : 9 * per_day])
    points = installation.read_all_points()
    installation.stop()
    state_dir.rename(backup_dir)
    state_dir.mkdir()
    shutil.copy(installation.directory / "backup.db", state_dir / database.STORE_FILE_NAME)
    installation.start(**config)
    if is_recorded:
        restores.record_restore(installation.pipeline.db)
    installation.pipeline.ingest_messages([messages[10 * per_day]])
    restores.close_restore_gaps(installation.pipeline.db)
    installation.deliver(messages[10 * per_day + 1 :])
    return points


def assert_points_are_kept(installation, expected_points, names):
    actual_points = installation.read_all_points()
    for name in names:
        assert expected_points[name], name
        assert {key: actual_points[name][key] for key in expected_points[name]} == expected_points[
            name
        ], name


@pytest.mark.parametrize(
    ("installation", "is_recorded"),
    [("1", True), ("1", False), ("2 write-only", True), ("3", False)],
    indirect=["installation"],
)
def test_measurements_survive_the_estimate_of_a_restored_store(installation, is_recorded):
    points = lose_a_week(installation, is_recorded=is_recorded)
    names = ("energy_hourly", "appliance_energy_live", "appliance_week", "home_week")
    assert_points_are_kept(installation, points, names)
    assert installation.run_command("resend").exit_code == 0
    assert_points_are_kept(installation, points, names)

    stored = installation.pipeline.read_points("energy_hourly")
    assert sum(point["estimated"] for point in stored.values()) > 144
    missing_keys = stored.keys() - installation.read_all_points()["energy_hourly"].keys()
    # Without a query, the hours in which the daemon was down cannot be told from the measured.
    assert len(missing_keys) <= (27 if installation.kind == "2 write-only" else 0)


@on_servers(*DELETING_SERVERS)
@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"detail": "daily"}, "energy_daily"),
        ({"sites": BUILDING_CONFIG, "step_s": 900}, "building_record"),
    ],
)
def test_days_and_records_survive_a_restore_until_a_forced_resend(installation, config, name):
    points = lose_a_week(installation, is_recorded=True, **config)
    assert_points_are_kept(installation, points, [name])

    assert installation.run_command("resend", "--force").exit_code == 0
    assert installation.read_all_points()[name] == installation.pipeline.read_points(name)


@on_servers("1", "2 write-only", "3")
def test_withheld_week_is_not_counted_twice_after_a_change_of_time_zone(installation):
    lose_a_week(installation, is_recorded=True)
    installation.start("Europe/London")
    installation.deliver()
    (row,) = installation.backend.query("SELECT sum(kwh) FROM home_week")
    weeks = installation.pipeline.read_points("home_week").values()
    assert row["sum"] == pytest.approx(sum(week["kwh"] for week in weeks), rel=0.1)

    assert installation.run_command("resend", "--force").exit_code == 0
    installation.assert_converged()


@on_servers("3")
def test_new_store_replaces_the_versions_of_an_earlier_one_on_influxdb_3(installation):
    for price in (0.3, 0.2, 0.1):
        installation.stop()
        shutil.rmtree(installation.directory / "state", ignore_errors=True)
        installation.start(tables=f"[[tariff]]\nprice = {price}")
        installation.deliver(make_messages(30))
    installation.assert_converged()
    assert installation.run_command("resend").exit_code == 0
    (row,) = installation.backend.query("SELECT count(kwh) FROM energy_hourly")
    assert row["count"] == 5 * len(installation.pipeline.read_points("energy_hourly"))


def test_recreated_database_is_detected_and_filled(installation):
    messages = make_messages(221)
    installation.start()
    installation.deliver(messages[:-3])
    installation.recreate_database()
    installation.deliver(messages[-3:])
    installation.assert_converged()


def test_idle_sink_detects_a_recreated_database(installation):
    installation.start()
    installation.deliver(make_messages(30))
    installation.recreate_database()
    pipeline = installation.pipeline
    health = HealthMonitor(pipeline.config.state_dir)
    with closing(Dispatcher(pipeline.db, InfluxSink, pipeline.config, health)) as dispatcher:
        dispatcher.run_iteration()
        assert dispatcher.drain_outbox()
    installation.assert_converged()


def test_write_only_user_of_influxdb_1_converges(tmp_path, start_influxdb):
    server = start_influxdb("auth-enabled = true")
    server.query("CREATE USER admin WITH PASSWORD 'secret' WITH ALL PRIVILEGES")
    query = server.query
    server.query = lambda statement: query(statement, u="admin", p="secret")
    server.create_database()
    server.query("CREATE USER meter WITH PASSWORD 'meter-secret'")
    server.query(f"GRANT WRITE ON {server.database} TO meter")
    (tmp_path / "password").write_text("meter-secret")
    installation = Installation(tmp_path, server, "1", server.url)
    installation.influxdb_table += '\nusername = "meter"\npassword_file = "password"'
    messages = make_messages(200)
    installation.start("UTC")
    installation.deliver(messages[:-4])
    installation.start("Europe/Berlin")
    installation.deliver()
    installation.assert_converged()

    server.query(f"DROP DATABASE {server.database}")
    with pytest.raises(AssertionError):
        installation.deliver(messages[-4:])
    server.query(f"CREATE DATABASE {server.database}")
    server.query(f"GRANT WRITE ON {server.database} TO meter")
    installation.deliver()
    installation.assert_converged()


@on_servers("2 write-only")
def test_resend_fills_a_database_whose_loss_cannot_be_detected(installation):
    installation.start()
    installation.deliver(make_messages(170))
    outbox.confirm_entries(installation.pipeline.db, "influxdb", 0, [("line", "reason")])
    installation.recreate_database()

    assert "no site 'b'" in installation.run_command("resend", "--site", "b").stderr
    assert installation.run_command("resend").stdout == "All results were sent.\n"
    installation.assert_converged()


def test_resend_without_a_destination_names_the_remedy(tmp_path):
    (tmp_path / "loadlens.toml").write_text(f'timezone = "UTC"\n{FLEET_CONFIG}')
    result = CliRunner().invoke(main, ["resend", "--config", str(tmp_path / "loadlens.toml")])
    assert result.exit_code == 2
    assert "Add [influxdb]" in result.stderr


@pytest.mark.parametrize("name_key", ["database", "bucket"])
def test_check_does_not_create_a_mistyped_database_on_influxdb_3(influxdb, name_key):
    with serve_influxdb_version(influxdb, "3.10.0") as server:
        with pytest.raises(PermanentWriteError, match=f"'enrgy' .*{influxdb.database}"):
            InfluxWriter(InfluxConfig(url=server.url, **{name_key: "enrgy"})).check_connection()
        InfluxWriter(InfluxConfig(url=server.url, bucket=influxdb.database)).check_connection()
    assert "enrgy" not in server.databases
