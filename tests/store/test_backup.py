import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.store import database, restores
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    DaemonProcess,
    OfflinePipeline,
    make_constant_load_messages,
    publish_messages,
    read_stored_points,
    write_config,
)
from tests.support.waiting import wait_until

MESSAGES = make_constant_load_messages("a", 100)


@pytest.fixture
def pipeline(tmp_path):
    """A store with 49 closed hours."""
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages(MESSAGES[:51])
    return pipeline


def run_command(config_path, name, path, expected_exit_code=0):
    result = CliRunner().invoke(main, [name, "--config", str(config_path), str(path)])
    assert result.exit_code == expected_exit_code, result.output
    return result.output


def count_hours(state_dir):
    return len(read_stored_points(state_dir, "energy_hourly"))


def count_restores(state_dir):
    """Return the restore count that a starting daemon would see."""
    with closing(database.open_store(state_dir)) as db:
        restores.advance_generation(db, state_dir)
        return restores.get_restore_count(db)


def test_restore_keeps_the_replaced_store_and_records_the_gap(pipeline, tmp_path):
    state_dir = pipeline.config.state_dir
    run_command(pipeline.config_path, "backup", tmp_path / "backup.db")
    pipeline.ingest_messages(MESSAGES[51:81])
    assert count_restores(state_dir) == 0
    run_command(pipeline.config_path, "restore", tmp_path / "backup.db")
    assert count_hours(state_dir) == 49
    assert [count_hours(directory) for directory in state_dir.glob("replaced-*")] == [79]
    assert count_restores(state_dir) == 1

    pipeline.restart()
    gap_from_s = MONDAY_S + 49 * HOUR_S
    restores.close_restore_gaps(pipeline.db)
    assert restores.read_restore_gaps(pipeline.db, 1) == [(gap_from_s, restores.OPEN_GAP_UNTIL_S)]
    pipeline.ingest_messages(MESSAGES[60:61])
    restores.close_restore_gaps(pipeline.db)
    assert restores.read_restore_gaps(pipeline.db, 1) == [(gap_from_s, MONDAY_S + 61 * HOUR_S)]


@pytest.mark.parametrize("content", [b"", b"not a database" * 100, None])
def test_restore_replaces_an_empty_damaged_or_missing_store(pipeline, tmp_path, content):
    run_command(pipeline.config_path, "backup", tmp_path / "backup.db")
    pipeline.db.close()
    state_dir = pipeline.config.state_dir
    if content is None:
        shutil.rmtree(state_dir)
    else:
        (state_dir / database.STORE_FILE_NAME).write_bytes(content)
    run_command(pipeline.config_path, "restore", tmp_path / "backup.db")
    assert count_hours(state_dir) == 49
    assert count_restores(state_dir) == 1


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: b"",
        lambda data: b"text" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:8192] + b"\xa5" * 8192 + data[16384:],
    ],
)
def test_invalid_backup_is_refused(pipeline, tmp_path, corrupt_bytes):
    path = tmp_path / "backup.db"
    run_command(pipeline.config_path, "backup", path)
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    assert "not an intact loadlens backup" in run_command(pipeline.config_path, "restore", path, 2)
    assert count_hours(pipeline.config.state_dir) == 49


def test_backup_overwrites_only_an_earlier_backup(pipeline, tmp_path):
    config_path = pipeline.config_path
    for _ in range(2):
        run_command(config_path, "backup", tmp_path / "backup.db")
    assert "not a loadlens backup" in run_command(config_path, "backup", config_path, 2)
    store_path = pipeline.config.state_dir / database.STORE_FILE_NAME
    assert "the store itself" in run_command(config_path, "backup", store_path, 2)


def test_backup_copied_over_a_crashed_store_ignores_its_wal(pipeline, tmp_path):
    with closing(sqlite3.connect(pipeline.config.state_dir / database.STORE_FILE_NAME)) as db:
        db.execute("VACUUM INTO ?", (str(tmp_path / "backup.db"),))
    pipeline.ingest_messages(MESSAGES[51:])
    crashed_dir = shutil.copytree(pipeline.config.state_dir, tmp_path / "crashed")
    assert (crashed_dir / "loadlens.db-wal").stat().st_size
    shutil.copyfile(tmp_path / "backup.db", crashed_dir / database.STORE_FILE_NAME)
    database.check_integrity(crashed_dir)
    assert count_hours(crashed_dir) == 49
    assert [count_restores(crashed_dir), count_restores(crashed_dir)] == [1, 1]


def test_earlier_copy_of_the_store_file_is_detected(pipeline):
    state_dir = pipeline.config.state_dir
    pipeline.db.close()
    assert count_restores(state_dir) == 0
    earlier_bytes = (state_dir / database.STORE_FILE_NAME).read_bytes()
    assert count_restores(state_dir) == 0
    (state_dir / database.STORE_FILE_NAME).write_bytes(earlier_bytes)
    assert count_restores(state_dir) == 1


def test_restore_beside_the_daemon_and_checkpoint_on_exit(tmp_path, mosquitto):
    config_path = write_config(tmp_path, broker=mosquitto)
    with DaemonProcess(config_path) as daemon:

        def publish_until(messages, hour_count):
            publish_messages(mosquitto, messages)
            wait_until(lambda: count_hours(daemon.state_dir) == hour_count, f"{hour_count} hours")

        daemon.wait_for_event("ready")
        publish_until(MESSAGES[:51], 49)
        run_command(config_path, "backup", tmp_path / "backup.db")
        publish_until(MESSAGES[51:76], 74)
        run_command(config_path, "restore", tmp_path / "backup.db")
        assert count_hours(daemon.state_dir) == 49
        publish_until(MESSAGES[76:], 100)
        # An idle connection prevents the checkpoint that SQLite runs when the last one closes.
        with database.open_existing_store(daemon.state_dir):
            assert daemon.stop() == 0
            (tmp_path / "copy").mkdir()
            shutil.copy(daemon.state_dir / database.STORE_FILE_NAME, tmp_path / "copy")
    hours = read_stored_points(tmp_path / "copy", "energy_hourly").values()
    assert sum(hour["kwh"] for hour in hours) == pytest.approx(100)
