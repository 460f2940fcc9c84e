"""Stores into which an earlier version imported a row with a future date."""

from zoneinfo import ZoneInfo

import pytest

from loadlens.models.readings import DAY_S, WEEK_S, Bucket
from loadlens.pipeline.file_importer import extract_record_values
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.simulator.buildings import simulate_building
from loadlens.store import sites
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    NOW_S,
    OfflinePipeline,
    make_constant_load_messages,
    write_config,
)
from tests.support.pages import OFFICE_CONFIG, make_hourly_buckets, make_household_kwh

YEAR_2062_S = MONDAY_S + 2000 * WEEK_S


@pytest.fixture
def set_clock(monkeypatch):
    return lambda time_s: monkeypatch.setattr("time.time", lambda: time_s)


def import_hours(pipeline, buckets):
    with open_history_importer(pipeline.config) as importer:
        importer.add_hours("a", buckets)


@pytest.mark.parametrize("repairing_command", ["run", "import"])
def test_repaired_home_equals_one_without_the_misdated_row(tmp_path, set_clock, repairing_command):
    history, outcomes = make_hourly_buckets(make_household_kwh(1.5)), []
    for misdated in ([], [Bucket("mains", YEAR_2062_S, 0.7, 1.0)]):
        pipeline = OfflinePipeline(write_config(tmp_path / str(len(misdated))))
        set_clock(YEAR_2062_S + DAY_S)
        import_hours(pipeline, history + misdated)
        pipeline.run_pending_jobs()
        set_clock(NOW_S)
        if repairing_command == "run":
            pipeline.restart()
        else:
            import_hours(pipeline, history)
        pipeline.run_pending_jobs()
        pipeline.ingest_messages(make_constant_load_messages("a", 3, MONDAY_S + 252 * HOUR_S))
        pipeline.run_pending_jobs()
        measurements = ("energy_hourly", "appliance_energy_live", "appliance_week", "home_week")
        outcomes.append((sites.list_sites(pipeline.db), *map(pipeline.read_points, measurements)))
    assert outcomes[1] == outcomes[0]
    assert outcomes[1][0][0].closed_until_s == MONDAY_S + 255 * HOUR_S


def test_repaired_building_gets_its_rules_and_alerts(tmp_path, set_clock):
    office = simulate_building(1, MONDAY_S, 42, ZoneInfo("Europe/Berlin"))
    office.columns["electricity"][40 * 96 : 41 * 96] += 30
    values, estimated = extract_record_values(office)
    outcomes = []
    for misdated in ({}, {YEAR_2062_S: values[MONDAY_S]}):
        pipeline = OfflinePipeline(write_config(tmp_path / str(len(misdated)), OFFICE_CONFIG))
        set_clock(YEAR_2062_S + DAY_S)
        with open_history_importer(pipeline.config) as importer:
            importer.add_records("office", values | misdated, estimated)
        pipeline.run_pending_jobs()
        set_clock(NOW_S)
        pipeline.restart()
        pipeline.run_pending_jobs()
        outcomes.append([*map(pipeline.read_points, ("building_record", "association", "alert"))])
    assert outcomes[1] == outcomes[0]
    assert all(outcomes[1])


@pytest.mark.parametrize("wall_s", [0, NOW_S, NOW_S + 3 * WEEK_S])
def test_history_is_kept_when_the_gateway_clock_is_behind(tmp_path, set_clock, wall_s):
    pipeline, start_s = OfflinePipeline(write_config(tmp_path)), NOW_S - NOW_S % HOUR_S + 2 * WEEK_S
    set_clock(start_s + 6 * WEEK_S)
    import_hours(pipeline, make_hourly_buckets(make_household_kwh(5), start_s=start_s))
    set_clock(wall_s)
    pipeline.restart()
    assert len(pipeline.read_points("energy_hourly")) == 5 * 168
