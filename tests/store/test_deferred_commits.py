"""The redo log, with a meter that reports every second and a commit per ten readings."""

import errno
import os
import random
from itertools import accumulate, batched

import pytest

from loadlens.models.readings import Arrival
from loadlens.monitoring.status import read_status
from loadlens.store import backup, database, deferred_commits, redo_log
from loadlens.store.deferred_commits import DeferringCommitter
from loadlens.store.pages import PageArchive
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    NOW_S,
    OfflinePipeline,
    make_reading_message,
    write_config,
)

START_S = MONDAY_S + HOUR_S // 2
_generator = random.Random(1)
TOTALS_KWH = list(accumulate(_generator.randrange(9) / 1e4 for _ in range(2 * HOUR_S)))


@pytest.fixture(autouse=True)
def _defer_at_any_rate(monkeypatch):
    monkeypatch.setattr(deferred_commits, "MIN_DEFERRED_INTERVAL_S", 0)


class DeferringPipeline(OfflinePipeline):
    def restart(self):
        """Recover as the daemon does after a crash."""
        super().restart()
        self.committer = DeferringCommitter(self.db, self.config.state_dir)
        self.committer.commit_deferred_writes()

    def ingest_seconds(self, seconds):
        for batch in batched(seconds, 10, strict=True):
            arrival = Arrival(NOW_S + batch[-1], batch[-1])
            messages = [
                (*make_reading_message("a", START_S + s, 100 + TOTALS_KWH[s]), 0, False, arrival)
                for s in batch
            ]
            with self.committer.write_transaction(len(messages)):
                self.processor.process_batch(messages, arrival.wall_s, batch[-1])

    def read_last_second(self):
        return read_status(self.config, (), 1).sites[0].meters[0].last_reading_s - START_S

    def read_metering_rows(self):
        """Return the state, and the journal regardless of how its pages are compressed."""
        self.committer.commit_deferred_writes()
        archive = PageArchive(self.db, 1)
        streams = self.db.execute("SELECT DISTINCT stream FROM page").fetchall()
        return [
            self.db.execute("SELECT meters, closed_until_s, heard_s FROM site").fetchall(),
            [list(archive.read_pages(stream, 0)) for (stream,) in streams],
            self.read_points("energy_hourly"),
        ]


@pytest.fixture
def pipeline(tmp_path):
    return DeferringPipeline(write_config(tmp_path / "deferring"))


def test_crashes_change_nothing_compared_with_direct_commits(pipeline, tmp_path, monkeypatch):
    for from_s in range(0, len(TOTALS_KWH), 1440):
        pipeline.ingest_seconds(range(from_s, from_s + 1440))
        assert database.read_deferred_writes(pipeline.db, pipeline.config.state_dir)
        pipeline.restart()
    monkeypatch.setattr(deferred_commits, "MAX_DEFERRED_MESSAGES", 0)
    direct = DeferringPipeline(write_config(tmp_path / "direct"))
    direct.ingest_seconds(range(len(TOTALS_KWH)))
    assert len(direct.read_points("energy_hourly")) == 2
    assert pipeline.read_metering_rows() == direct.read_metering_rows()


def test_readings_reach_sqlite_only_with_a_result_or_a_full_log(pipeline):
    pipeline.ingest_seconds(range(100))
    observer, versions = database.open_store(pipeline.config.state_dir), set()
    for from_s in range(100, 100 + HOUR_S, 10):
        pipeline.ingest_seconds(range(from_s, from_s + 10))
        versions.add(observer.execute("PRAGMA data_version").fetchone())
        if from_s == HOUR_S // 2 + 300:  # the end of the first hour's grace period
            assert len(pipeline.read_points("energy_hourly")) == 1
    assert len(versions) <= 6


def test_status_and_backup_include_deferred_readings(pipeline, tmp_path):
    pipeline.ingest_seconds(range(200))
    assert pipeline.read_last_second() == 199
    backup.write_backup(pipeline.config.state_dir, tmp_path / "backup.db")
    pipeline.ingest_seconds(range(200, 300))
    backup.restore_backup(pipeline.config.state_dir, tmp_path / "backup.db")
    pipeline.restart()
    assert pipeline.read_last_second() == 199


def test_torn_record_loses_only_its_unacknowledged_batch(pipeline):
    pipeline.ingest_seconds(range(200))
    path = pipeline.config.state_dir / redo_log.REDO_LOG_FILE_NAME
    content = path.read_bytes().rstrip(b"\0")
    path.write_bytes(content[:-20] + bytes(redo_log.BLOCK_SIZE))
    pipeline.restart()
    assert pipeline.read_last_second() == 189


def test_failed_append_commits_to_sqlite(pipeline, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    pipeline.ingest_seconds(range(200))
    monkeypatch.setattr(os, "pwrite", raise_disk_full)
    pipeline.ingest_seconds(range(200, 210))
    assert pipeline.db.execute("SELECT heard_s FROM site").fetchone() == (
        pytest.approx(START_S + 209, abs=1),
    )


def test_failed_transaction_keeps_earlier_deferred_writes(pipeline):
    pipeline.ingest_seconds(range(200))
    with pytest.raises(ZeroDivisionError), pipeline.committer.write_transaction(1):
        database.set_meta(pipeline.db, "value", 1 / 0)
    pipeline.committer.commit_deferred_writes()
    assert not database.read_deferred_writes(pipeline.db, pipeline.config.state_dir)
    assert pipeline.read_last_second() == 199
