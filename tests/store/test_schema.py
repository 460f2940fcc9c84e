import csv
import json
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.endpoints import InfluxConfig
from loadlens.errors import InputError
from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.sinks.influx.sink import InfluxSink
from loadlens.sinks.influx.writer import InfluxWriter
from loadlens.store import database, events, outbox, schema, sites
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    read_influxdb_points,
)
from tests.support.waiting import wait_until

ARCHIVE_PATH = Path(__file__).with_name("data") / "version_1.tar.xz"
OPEN_HOUR_S = MONDAY_S + (23 * 24 + 4) * HOUR_S


@pytest.fixture
def config_path(tmp_path):
    """The config of an unpacked version 1 installation."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path)
    return tmp_path / "loadlens.toml"


@pytest.fixture
def store_path(config_path):
    return config_path.parent / "state" / database.STORE_FILE_NAME


def dump_store(store_path):
    with closing(sqlite3.connect(store_path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def run_command(config_path, *arguments):
    return CliRunner().invoke(main, [*arguments, "--config", str(config_path)])


def assert_exports_are_unchanged(config_path):
    expected_paths = list(config_path.parent.glob("exports/*.csv"))
    assert len(expected_paths) == 11
    for path in expected_paths:
        output = run_command(config_path, "export", path.stem).stdout
        expected_rows = list(csv.reader(path.read_text().splitlines()))
        # Later versions may append columns.
        rows = [row[: len(expected_rows[0])] for row in csv.reader(output.splitlines())]
        assert rows == expected_rows


def resume_ingestion(config_path):
    pipeline = OfflinePipeline(config_path)
    pipeline.steady_s = database.get_meta(pipeline.db, "steady_s")
    messages = json.loads(config_path.with_name("next_messages.json").read_text())
    return pipeline, [(topic, payload.encode()) for topic, payload in messages]


def list_open_alerts(db):
    return [
        (site.id, alert.kind, alert.subject)
        for site in sites.list_sites(db)
        for alert in events.read_open_alerts(db, site.key)
    ]


def test_migration_scripts_are_numbered_consecutively():
    numbers = [int(path.name[:4]) for path in files("loadlens.store.migrations").iterdir()]
    assert sorted(numbers) == list(range(1, schema.get_latest_version() + 1))


def test_migration_preserves_every_export(config_path, store_path):
    OfflinePipeline(config_path).db.close()
    assert dump_store(store_path)[0] == schema.get_latest_version()
    assert_exports_are_unchanged(config_path)


def test_open_buckets_close_with_the_right_energy_after_migration(config_path):
    pipeline, messages = resume_ingestion(config_path)
    assert ("flat", "mains", OPEN_HOUR_S) not in pipeline.read_points("energy_hourly")

    pipeline.ingest_messages(messages)

    # The first reading is in the migrated meter state only. The second is in `messages`.
    start_kwh, end_kwh = 367.152, 367.31
    point = pipeline.read_points("energy_hourly")["flat", "mains", OPEN_HOUR_S]
    assert point["kwh"] == pytest.approx(end_kwh - start_kwh)
    assert (point["coverage"], point["estimated"]) == (1, False)
    record = pipeline.read_points("building_record")["office", OPEN_HOUR_S + 1800]
    assert record.keys() == {"electricity", "heating", "outdoor", "ventilation"}


def test_open_alerts_stay_open_and_can_close_after_migration(config_path):
    pipeline, messages = resume_ingestion(config_path)
    pipeline.run_pending_jobs()
    expected = [("cabin", "silent", "mains"), ("office", "habit", "electricity")]
    assert list_open_alerts(pipeline.db) == expected

    pipeline.ingest_messages(messages)
    pipeline.run_pending_jobs()

    assert list_open_alerts(pipeline.db) == []


def test_exactly_the_pending_entries_are_delivered_after_migration(
    config_path, store_path, influxdb
):
    # The test server replaces the destination in both places, so that it does not count as new.
    config_text = config_path.read_text().replace("http://127.0.0.1:8086", influxdb.url)
    config_path.write_text(config_text.replace('"energy"', f'"{influxdb.database}"'))
    with closing(sqlite3.connect(store_path, isolation_level=None)) as db:
        database.set_meta(db, "destination", f"{influxdb.url} {influxdb.database} hourly")
    pipeline = OfflinePipeline(config_path)
    assert outbox.get_backlog(pipeline.db, "influxdb")[0] == 22
    assert outbox.read_refused_lines(pipeline.db, 0)[0] == 1
    expected_lines = config_path.with_name("pending_lines.txt").read_text().splitlines()
    names = {line.partition(",")[0] for line in expected_lines}
    health = HealthMonitor(pipeline.config.state_dir)

    with closing(Dispatcher(pipeline.db, InfluxSink, pipeline.config, health)) as dispatcher:
        assert dispatcher.drain_outbox()

    delivered = {name: read_influxdb_points(influxdb, name) for name in names}
    for fields in delivered["alert"].values():
        fields.pop("excess_kwh", None)  # version 1 did not send this field
    reference_config = InfluxConfig(url=influxdb.url, database=influxdb.create_database())
    assert InfluxWriter(reference_config).write_lines(expected_lines) == []
    assert delivered == {name: read_influxdb_points(influxdb, name) for name in names}
    assert all(delivered.values())
    assert outbox.get_backlog(pipeline.db) == (0, 0)


def test_read_only_commands_work_beside_an_older_daemon_and_do_not_migrate(config_path, store_path):
    before = dump_store(store_path)
    with closing(sqlite3.connect(store_path)) as daemon_db:
        daemon_db.execute("SELECT * FROM meta").fetchall()
        assert_exports_are_unchanged(config_path)
        status = json.loads(run_command(config_path, "status", "--json").stdout)
    assert (status["outbox_entries"], status["site_count"]) == (22, 3)
    assert dump_store(store_path) == before


def test_migration_is_refused_while_an_older_daemon_has_the_store_open(
    config_path, store_path, monkeypatch
):
    monkeypatch.setattr(database, "EXCLUSIVE_ACCESS_TIMEOUT_S", 0.2)
    before = dump_store(store_path)
    with closing(sqlite3.connect(store_path)) as daemon_db:
        daemon_db.execute("SELECT * FROM meta").fetchall()
        result = run_command(config_path, "accept", "office")
    assert result.exit_code == 2
    assert "Restart the daemon" in result.stderr
    assert dump_store(store_path) == before


def test_failed_migration_leaves_the_old_version_intact(store_path, monkeypatch):
    before = dump_store(store_path)
    failing_script = "DELETE FROM alert; INSERT INTO missing_table VALUES (1)"
    monkeypatch.setattr(schema, "MIGRATION_SCRIPTS", [*schema.MIGRATION_SCRIPTS, failing_script])
    with pytest.raises(InputError, match="missing_table"):
        database.open_store(store_path.parent)
    assert dump_store(store_path) == before


def test_killed_migration_leaves_the_old_version_intact(store_path):
    before = dump_store(store_path)
    # The extra script overflows the page cache into the WAL, and then never finishes.
    code = """if True:
        import pathlib, sys
        from loadlens.store import database, schema
        schema.MIGRATION_SCRIPTS.append(
            "UPDATE site SET meters = zeroblob(4000000);"
            "WITH RECURSIVE loop AS (SELECT 1 UNION ALL SELECT 1 FROM loop)"
            " SELECT count(*) FROM loop"
        )
        database.open_store(pathlib.Path(sys.argv[1]))
    """
    with subprocess.Popen([sys.executable, "-c", code, store_path.parent]) as process:
        try:
            wait_until(lambda: get_wal_size(store_path) > 2**20, "uncommitted pages in the WAL")
        finally:
            process.kill()
    assert dump_store(store_path) == before
    database.open_store(store_path.parent).close()
    assert dump_store(store_path)[0] == schema.get_latest_version()


def get_wal_size(store_path):
    try:
        return Path(f"{store_path}-wal").stat().st_size
    except FileNotFoundError:
        return 0


@pytest.mark.parametrize("has_store", [True, False])
def test_concurrent_processes_migrate_or_create_the_store_once(store_path, has_store):
    if not has_store:
        store_path.unlink()
    # Each process keeps its connection open until all have opened the store.
    code = """if True:
        import pathlib, sys
        from loadlens.store import database
        print("imported", flush=True)
        sys.stdin.readline()
        db = database.open_store(pathlib.Path(sys.argv[1]))
        print(db.execute("SELECT count(*) FROM sink").fetchone()[0], flush=True)
        sys.stdin.readline()
    """
    command = [sys.executable, "-c", code, store_path.parent]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(4)]
        assert [process.stdout.readline() for process in processes] == [b"imported\n"] * 4
        for process in processes:
            process.stdin.write(b"\n")
        sink_counts = [int(process.stdout.readline()) for process in processes]
    assert sink_counts == [int(has_store)] * 4
