import sqlite3

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.store import database, schema
from tests.support.installation import OfflinePipeline, make_constant_load_messages, write_config
from tests.support.servers import reserve_port


@pytest.fixture
def store_path(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, broker=f"mqtt://127.0.0.1:{reserve_port()}"))
    pipeline.ingest_messages(make_constant_load_messages("a", 400))
    pipeline.db.close()
    return tmp_path / "state" / database.STORE_FILE_NAME


def run_refused_command(store_path, *command):
    original_bytes = store_path.read_bytes()
    result = CliRunner().invoke(
        main, [*command, "--config", str(store_path.parent / "../loadlens.toml")]
    )
    assert result.exit_code == 2
    assert store_path.read_bytes() == original_bytes
    return result.stderr


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:8192] + b"\xa5" * 8192 + data[16384:],
    ],
)
def test_corrupt_store_is_reported_and_not_modified(store_path, corrupt_bytes):
    store_path.write_bytes(corrupt_bytes(store_path.read_bytes()))
    assert "is damaged" in run_refused_command(store_path, "run")


@pytest.mark.parametrize("command", [["run"], ["status"], ["export", "alert"]])
def test_newer_store_is_refused(store_path, command):
    db = sqlite3.connect(store_path)
    db.execute(f"PRAGMA user_version = {schema.get_latest_version() + 1}")
    db.close()
    assert "Upgrade loadlens" in run_refused_command(store_path, *command)


@pytest.mark.parametrize("command", [["run"], ["status"], ["accept", "office"]])
def test_empty_store_file_is_reported_and_not_replaced(store_path, command):
    store_path.write_bytes(b"")
    assert "the file is empty" in run_refused_command(store_path, *command)


def test_database_of_another_program_is_refused(store_path):
    store_path.unlink()
    db = sqlite3.connect(store_path)
    db.execute("CREATE TABLE recipes (name)")
    db.close()
    assert "not a loadlens store" in run_refused_command(store_path, "run")


def test_second_daemon_on_one_state_directory_is_refused(store_path):
    with database.lock_state_directory(store_path.parent):
        assert "another loadlens is using" in run_refused_command(store_path, "run")
