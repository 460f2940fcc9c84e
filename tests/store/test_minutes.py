"""A home's stored minutes, and those of its open hour."""

import json

import numpy as np
import pytest

from loadlens.metering.minute_codec import encode_profile
from loadlens.models.readings import DAY_S, Arrival, Bucket
from loadlens.pipeline.history_importer import HistoryImporter
from loadlens.store import backup, database, sites
from loadlens.store.deferred_commits import DeferringCommitter
from loadlens.store.home_ranges import read_home_hours
from loadlens.store.minutes import write_minutes
from loadlens.store.open_hours import read_open_buckets
from loadlens.store.retention import apply_retention
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    read_stored_minutes,
    write_config,
)
from tests.support.metering import NOW_S

UNITS = {"power": "kW", "register": "kWh", "gauge": "°C"}
PROFILE_KW = np.arange(60) / 59


def start_home(tmp_path, zone="UTC", **kinds):
    lines = ["[[home]]", 'id = "a"', f'timezone = "{zone}"']
    for name, kind in (kinds or {"mains": "power"}).items():
        keys = f'topic = "{name}", kind = "{kind}", unit = "{UNITS[kind]}", value = "v", time = "t"'
        lines.append(f"{'submeters.' * (name == 'laundry')}{name} = {{ {keys} }}")
    return OfflinePipeline(write_config(tmp_path, "\n".join(lines)))


def build_message(topic, elapsed_s, value):
    return topic, json.dumps({"v": value, "t": MONDAY_S + elapsed_s}).encode()


def get_load_kw(elapsed_s):
    return 0.4 + 2.0 * (elapsed_s // 60 % 25 >= 20)


def read_hours(db, config, *, with_open=True):
    site = sites.get_site_by_id(db, "a")
    open_buckets = read_open_buckets(db, site, config) if with_open else ()
    return read_home_hours(db, site, MONDAY_S - DAY_S, MONDAY_S + DAY_S, open_buckets)


def import_hour(pipeline, kwh, profile_kw=None, start_s=MONDAY_S, coverage=1.0):
    minutes = None if profile_kw is None else encode_profile(profile_kw.tolist(), 60)
    bucket = Bucket("mains", start_s, kwh, coverage, minutes=minutes)
    return HistoryImporter(pipeline.db, pipeline.config).add_hours("a", [bucket])


def read_mains_kw(state_dir, start_s=MONDAY_S):
    return read_stored_minutes(state_dir, "a", start_s, start_s + HOUR_S)["mains"].kw[0]


def test_a_solar_home_has_its_gross_load_until_the_current_minute(tmp_path):
    pipeline = start_home(
        tmp_path, mains="power", solar="register", laundry="power", temperature="gauge"
    )
    messages = []
    for elapsed_s in range(0, 96 * 60 + 30, 10):
        load_kw = get_load_kw(elapsed_s)
        messages += [
            build_message("mains", elapsed_s, load_kw - 1.5),
            build_message("laundry", elapsed_s, load_kw - 0.4),
        ]
        if elapsed_s % 300 == 0:
            messages.append(build_message("solar", elapsed_s, 70 + 1.5 * elapsed_s / HOUR_S))
            messages.append(build_message("temperature", elapsed_s, 7.0))
    pipeline.ingest_messages(messages)
    expected_kw = np.append(get_load_kw(60 * np.arange(97)), [np.nan] * 23)

    hours = read_hours(pipeline.db, pipeline.config)
    np.testing.assert_allclose(hours.minutes.mains_kw.ravel(), expected_kw, atol=0.003)
    np.testing.assert_allclose(
        hours.minutes.measured_kw["laundry"].ravel(), expected_kw - 0.4, 1e-3
    )
    assert hours.minutes.resolution_s.tolist() == [60, 60]
    assert hours.temperature_c.tolist() == [7, 7]
    assert read_hours(pipeline.db, pipeline.config, with_open=False).start_s.tolist() == [MONDAY_S]


@pytest.mark.parametrize("minute_count", [62, 68, 100])
def test_a_slow_inverter_is_held_until_the_last_reading_of_mains(tmp_path, minute_count):
    pipeline, messages = start_home(tmp_path, mains="register", solar="register"), []
    for minute in range(minute_count + 1):
        messages.append(build_message("mains", 60 * minute, 9 + 0.71 * minute / 60))
        if minute % 15 == 0:
            messages.append(build_message("solar", 60 * minute, 9 + 0.31 * minute / 60))
    pipeline.ingest_messages(messages)
    pipeline.ingest_messages(after_s=30)
    kw = read_hours(pipeline.db, pipeline.config).minutes.mains_kw.ravel()
    np.testing.assert_allclose(kw, [1.02] * minute_count + [np.nan] * (120 - minute_count), 0.005)


@pytest.mark.parametrize("period_s", [10, 900])
def test_a_registers_open_hour_ends_at_its_last_reading(tmp_path, period_s):
    pipeline = start_home(tmp_path, mains="register")
    times_s = range(0, 90 * 60 + 21, period_s)
    pipeline.ingest_messages(build_message("mains", t, 9 + 1.23 * t / HOUR_S) for t in times_s)
    pipeline.ingest_messages(after_s=120)
    count = -(-times_s[-1] // 60)
    kw = read_hours(pipeline.db, pipeline.config).minutes.mains_kw.ravel()
    np.testing.assert_allclose(kw, [1.23] * count + [np.nan] * (120 - count), atol=0.005)


def test_the_open_hour_includes_readings_that_are_only_in_the_redo_log(tmp_path, monkeypatch):
    monkeypatch.setattr("loadlens.store.deferred_commits.MIN_DEFERRED_INTERVAL_S", 0)
    pipeline = start_home(tmp_path)
    state_dir = pipeline.config.state_dir
    committer = DeferringCommitter(pipeline.db, state_dir)
    for minute in range(22):
        arrival = Arrival(NOW_S + 60 * minute, 60.0 * minute)
        batch = [
            (*build_message("mains", t, get_load_kw(t)), 0, False, arrival)
            for t in range(60 * minute, 60 * minute + 60, 5)
        ]
        with committer.write_transaction(len(batch)):
            pipeline.processor.process_batch(batch, *arrival[:2])
    assert "write_page" in dict(database.read_deferred_writes(pipeline.db, state_dir))
    expected_kw = np.append(get_load_kw(60 * np.arange(22)), [np.nan] * 38)
    with database.open_store_read_only(state_dir) as snapshot:
        for db in (snapshot, pipeline.db):
            kw = read_hours(db, pipeline.config).minutes.mains_kw
            np.testing.assert_allclose(kw, [expected_kw], atol=0.002)


def test_an_hourly_import_does_not_replace_minutes_of_equal_coverage(tmp_path):
    pipeline = start_home(tmp_path)
    state_dir = pipeline.config.state_dir
    assert import_hour(pipeline, 0.4) == 1
    assert import_hour(pipeline, 0.5, PROFILE_KW) == 1
    assert import_hour(pipeline, 0.5, PROFILE_KW) == 0
    assert [import_hour(pipeline, kwh) for kwh in (0.51, 2.0)] == [0, 0]
    np.testing.assert_allclose(read_mains_kw(state_dir), PROFILE_KW, atol=0.001)
    assert import_hour(pipeline, 1.0, 2 * PROFILE_KW) == 1
    np.testing.assert_allclose(read_mains_kw(state_dir), 2 * PROFILE_KW, atol=0.001)


@pytest.mark.parametrize(("kwh", "expected_kw"), [(0.51, 1.02 * PROFILE_KW), (2.0, [2.0] * 60)])
def test_a_more_complete_hour_keeps_the_minutes_that_agree_with_it(tmp_path, kwh, expected_kw):
    pipeline = start_home(tmp_path)
    import_hour(pipeline, 0.5, PROFILE_KW, coverage=0.98)
    import_hour(pipeline, kwh)
    np.testing.assert_allclose(read_mains_kw(pipeline.config.state_dir), expected_kw, atol=0.001)


@pytest.mark.parametrize("hour", [-1, 0, 23])
def test_minutes_of_hours_that_start_on_the_half_hour(tmp_path, hour):
    pipeline, start_s = start_home(tmp_path, "Asia/Kolkata"), MONDAY_S + hour * HOUR_S + 1800
    import_hour(pipeline, 0.5, PROFILE_KW, start_s)
    kw = read_mains_kw(pipeline.config.state_dir, start_s)
    np.testing.assert_allclose(kw, PROFILE_KW, atol=0.001)


def test_minutes_survive_a_change_of_time_zone_and_a_restore(tmp_path):
    import_hour(start_home(tmp_path), 0.5, PROFILE_KW)
    state_dir = start_home(tmp_path, "America/Chicago").config.state_dir
    backup.write_backup(state_dir, tmp_path / "backup.db")
    backup.restore_backup(tmp_path / "restored", tmp_path / "backup.db")
    np.testing.assert_allclose(read_mains_kw(tmp_path / "restored"), PROFILE_KW, atol=0.001)


def test_a_damaged_row_leaves_flat_hours_and_can_be_written_again(tmp_path):
    pipeline = start_home(tmp_path)
    import_hour(pipeline, 0.5, PROFILE_KW)
    pipeline.db.execute("UPDATE channel_minutes SET minutes = substr(minutes, 1, 30)")
    assert read_mains_kw(pipeline.config.state_dir).tolist() == [0.5] * 60
    import_hour(pipeline, 0.5, PROFILE_KW)
    np.testing.assert_allclose(read_mains_kw(pipeline.config.state_dir), PROFILE_KW, atol=0.001)


def test_a_noisy_meter_takes_under_3_kb_a_day(tmp_path):
    pipeline, day_count = start_home(tmp_path), 60
    kw = np.random.default_rng(0).normal(3, 0.15, (24 * day_count, 60))
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    (empty_bytes,) = pipeline.db.execute(query).fetchone()
    with database.write_transaction(pipeline.db):
        for hour, hour_kw in enumerate(kw.tolist()):
            bucket = Bucket("mains", hour * HOUR_S, 3.0, 1.0, minutes=encode_profile(hour_kw, 60))
            write_minutes(pipeline.db, 1, "mains", [bucket], 0)
    assert (pipeline.db.execute(query).fetchone()[0] - empty_bytes) / day_count < 3000


def test_minutes_expire_with_their_hours(tmp_path):
    pipeline = start_home(tmp_path)
    for week in range(16):
        import_hour(pipeline, 0.5, PROFILE_KW, MONDAY_S + week * 7 * DAY_S)
    pipeline.db.executescript("DELETE FROM job; DELETE FROM outbox")
    config = pipeline.config.model_copy(update={"retention_weeks": 10})
    site = sites.get_site_by_id(pipeline.db, "a")
    apply_retention(pipeline.db, site, config, site.closed_until_s)
    for table in ("channel_week", "channel_minutes"):
        assert pipeline.db.execute(f"SELECT count(*) FROM {table}").fetchone() == (10,)
