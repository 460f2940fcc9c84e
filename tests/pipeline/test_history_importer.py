"""Imports and `accept` on a store that a daemon also uses."""

from contextlib import closing
from zoneinfo import ZoneInfo

import pytest

from loadlens.config.settings import load_config
from loadlens.models.readings import Bucket
from loadlens.pipeline.building_worker import load_learner
from loadlens.pipeline.file_importer import extract_record_values
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.pipeline.job_runner import JobRunner
from loadlens.simulator.buildings import simulate_building
from loadlens.store import database, records, sites
from tests.support import pages
from tests.support.http import StubResponse, serve_posts
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    flush_outbox,
    make_constant_load_messages,
    make_reading_message,
    read_stored_points,
    write_config,
)

OFFICE_CONFIG = '[[building]]\nid = "office"\nvariables.air = { topic = "air", kind = "gauge" }'
METERED_OFFICE_CONFIG = FLEET_CONFIG.replace("home]", "building]").replace(
    "mains =", "variables.e ="
)


def import_hours(config_path, site_id, kwh_by_hour):
    buckets = [Bucket("mains", MONDAY_S + h * HOUR_S, kwh, 1.0) for h, kwh in kwh_by_hour.items()]
    with open_history_importer(load_config(config_path)) as importer:
        importer.add_hours(site_id, buckets)


def test_imported_hours_are_not_overwritten_by_gap_interpolation(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages(
        make_reading_message("a", MONDAY_S + step * 900, 100 + step / 4) for step in range(5)
    )
    import_hours(pipeline.config_path, "a", {1: 0.5, 2: 2.0, 3: 0.5})
    pipeline.ingest_messages(
        make_reading_message("a", MONDAY_S + step * 900, 100 + step / 4) for step in range(16, 22)
    )
    kwh = [hour["kwh"] for hour in pipeline.read_points("energy_hourly").values()]
    assert kwh == [1, 0.5, 2, 0.5, 1]


@pytest.mark.parametrize("import_first", [True, False])
def test_measured_records_take_precedence_over_estimated_ones_in_either_order(
    tmp_path, import_first
):
    pipeline = OfflinePipeline(write_config(tmp_path, METERED_OFFICE_CONFIG))
    pipeline.ingest_messages(
        make_reading_message("office", MONDAY_S + step * 900, 100 + step) for step in range(3)
    )

    def import_records():
        values = {MONDAY_S + step * 900: {"e": kwh} for step, kwh in ((2, 0.5), (3, 2), (4, 0.5))}
        with open_history_importer(pipeline.config) as importer:
            importer.add_records("office", values, {})
            importer.add_records("office", {MONDAY_S: {"e": 9}}, {MONDAY_S: {"e"}})

    def resume_ingestion():
        pipeline.ingest_messages(
            make_reading_message("office", MONDAY_S + step * 900, 100 + step)
            for step in range(5, 8)
        )

    for step in (import_records, resume_ingestion)[:: 1 if import_first else -1]:
        step()
    kwh = [record["e"] for record in pipeline.read_points("building_record").values()]
    assert kwh == [1, 1, 0.5, 2, 0.5, 1]


def test_database_configured_after_startup_receives_all_points_after_a_restart(tmp_path):
    with serve_posts(lambda _: StubResponse()) as old, serve_posts(lambda _: StubResponse()) as new:
        pipeline = OfflinePipeline(write_config(tmp_path, influxdb=old))
        pipeline.ingest_messages(make_constant_load_messages("a", 2))
        import_hours(write_config(tmp_path, influxdb=new), "b", {0: 1.0})
        flush_outbox(pipeline)
        pipeline.restart()
        flush_outbox(pipeline)
    lines = [line for request in new.requests for line in request.body.splitlines()]
    assert sum("energy_hourly" in str(line) for line in lines) == 3


def test_site_missing_from_the_running_config_requests_a_restart(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, FLEET_CONFIG.replace("{id}", "a")))
    runner = JobRunner(pipeline.db, pipeline.config)
    import_hours(write_config(tmp_path), "b", {0: 1.0})
    runner.run_step()
    assert "restart the daemon" in runner.failures["b"]


def test_rules_and_alerts_are_independent_of_the_step_size(tmp_path):
    office = simulate_building(1, MONDAY_S, 50, ZoneInfo("Europe/Berlin"))
    office.columns["electricity"][40 * 96 : 41 * 96] += 30
    outcomes = []
    for values_per_step in (10**9, 5000):
        config = load_config(write_config(tmp_path / str(values_per_step), pages.OFFICE_CONFIG))
        with open_history_importer(config) as importer:
            importer.add_records("office", *extract_record_values(office))
        with closing(database.open_store(config.state_dir)) as db:
            step_count = len(list(iter(JobRunner(db, config, values_per_step).run_step, False)))
            site = sites.get_site_by_id(db, "office")
            learner = load_learner(config, site, records.read_habits(db, site.key)[0])
        alerts = read_stored_points(config.state_dir, "alert")
        outcomes.append((step_count, learner.get_snapshot().rules, alerts))
    (single_count, *expected), (multiple_count, *actual) = outcomes
    assert (single_count, multiple_count) == (1, 5)
    assert actual == expected
    assert all(expected)


def test_record_changed_during_a_step_remains_uncounted(tmp_path):
    config = load_config(write_config(tmp_path, OFFICE_CONFIG))
    first_s, second_s, third_s = (MONDAY_S + step * 900 for step in range(3))
    with (
        open_history_importer(config) as importer,
        closing(database.open_store(config.state_dir)) as db,
    ):
        importer.add_records("office", {first_s: {"air": 1.0}, third_s: {"air": 3.0}}, {})
        key = sites.get_site_by_id(db, "office").key
        uncounted = records.UncountedRecords(db, key, third_s + 900)
        importer.add_records("office", {first_s: {"air": 5.0}, second_s: {"air": 2.0}}, {})
        with database.write_transaction(db):
            uncounted.mark_counted()
        changes = records.UncountedRecords(db, key, third_s + 900).get_changes()
    remaining = [change[:3] for change in changes]
    assert remaining == [(first_s, {"air": 1.0}, {"air": 5.0}), (second_s, None, {"air": 2.0})]
