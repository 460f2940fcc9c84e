import pytest

from loadlens.daemon.maintenance import StoreMaintenance
from loadlens.monitoring.health import HealthMonitor
from loadlens.monitoring.status import read_status
from loadlens.store import quarantine
from loadlens.store.checksums import HEADER_SIZE
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    make_constant_load_messages,
    make_reading_message,
    write_config,
)


def zero_bytes(blob, offset):
    return blob[:offset] + bytes(16) + blob[offset + 16 :]


def read_alarm(pipeline):
    health = HealthMonitor(pipeline.config.state_dir)
    StoreMaintenance(pipeline.db, pipeline.config.state_dir, health).run_step()
    return dict(health.iter_problems()).get("quarantine")


def read_hourly_kwh(pipeline, site_id):
    points = pipeline.read_points("energy_hourly")
    return [fields["kwh"] for key, fields in sorted(points.items()) if key[0] == site_id]


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize("offset", [0, 1, 40, 300])
def test_damaged_meter_state_affects_one_site_and_no_stored_hour(tmp_path, has_checksum, offset):
    pipeline = OfflinePipeline(write_config(tmp_path))
    messages = {site_id: make_constant_load_messages(site_id, 100) for site_id in "ab"}
    pipeline.ingest_messages(messages["a"][:60] + messages["b"][:60])
    assert read_alarm(pipeline) is None
    (blob,) = pipeline.db.execute("SELECT meters FROM site WHERE id = 'a'").fetchone()
    damaged_blob = zero_bytes(blob if has_checksum else blob[HEADER_SIZE:], offset)
    pipeline.db.execute("UPDATE site SET meters = ? WHERE id = 'a'", (damaged_blob,))
    assert len(read_status(pipeline.config, (), 10).sites) == 2

    pipeline.restart()
    pipeline.ingest_messages(messages["a"][57:] + messages["b"][57:])
    assert read_hourly_kwh(pipeline, "a") == read_hourly_kwh(pipeline, "b") == [1] * 100
    assert "the meter state of a" in read_alarm(pipeline)
    assert pipeline.db.execute("SELECT content FROM quarantine").fetchall() == [(damaged_blob,)]


@pytest.mark.parametrize("has_checksum", [True, False])
def test_damaged_page_is_skipped_and_no_stored_hour_gets_worse(tmp_path, monkeypatch, has_checksum):
    pipeline = OfflinePipeline(write_config(tmp_path))
    messages = make_constant_load_messages("a", 150)
    pipeline.ingest_messages(messages[:120])
    rowid, blob = pipeline.db.execute("SELECT rowid, readings FROM page LIMIT 1, 1").fetchone()
    damaged_blob = zero_bytes(blob if has_checksum else blob[HEADER_SIZE:], 300)
    pipeline.db.execute("UPDATE page SET readings = ? WHERE rowid = ?", (damaged_blob, rowid))
    late_messages = [
        make_reading_message("a", MONDAY_S + hour * HOUR_S, 100 + hour) for hour in (20.5, 40.5)
    ]
    pipeline.ingest_messages(late_messages)
    pipeline.ingest_messages(messages[120:])
    assert read_hourly_kwh(pipeline, "a") == [1] * 150
    assert not any(hour["estimated"] for hour in pipeline.read_points("energy_hourly").values())
    assert "raw readings of a" in read_alarm(pipeline)
    monkeypatch.setattr(quarantine, "ALARM_DURATION_S", 0)
    assert read_alarm(pipeline) is None
