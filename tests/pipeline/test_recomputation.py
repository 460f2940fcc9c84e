"""A change of `absent`, of the model or of submeter names is applied to the stored history."""

import pytest

from loadlens.estimation import home_models
from loadlens.models.appliances.model_file import save_model
from loadlens.models.appliances.training import train_model
from loadlens.pipeline import home_worker
from loadlens.pipeline.job_runner import JobRunner
from loadlens.sinks.home_assistant.totals import TotalsTracker
from loadlens.store import database, jobs, recomputation, sites
from tests.pipeline.test_job_runner import build_interval_home_entry, simulate_messages
from tests.support.appliances import make_home
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    flush_outbox,
    make_reading_message,
    read_influxdb_points,
    write_config,
)
from tests.support.minute_homes import format_minute_home, make_minute_messages, make_pulses
from tests.support.pages import serve_pages

MEASUREMENTS = ("appliance_energy", "appliance_energy_live", "appliance_week")


def start_pipeline(directory, extra="", **config_options):
    entry = build_interval_home_entry(extra=extra)
    pipeline = OfflinePipeline(write_config(directory, entry, **config_options))
    pipeline.ingest_messages(simulate_messages(9)[1])
    pipeline.run_pending_jobs()
    return pipeline


def restart_with(pipeline, extra, **config_options):
    entry = build_interval_home_entry(extra=extra)
    write_config(pipeline.config_path.parent, entry, **config_options)
    pipeline.restart()


def read_positive_kwh(pipeline, measurement):
    points = pipeline.read_points(measurement)
    return {key: fields["kwh"] for key, fields in points.items() if fields["kwh"] > 0}


def test_absent_is_applied_to_past_and_open_weeks_in_the_store_and_influxdb(tmp_path, influxdb):
    pipeline = start_pipeline(tmp_path / "changed", influxdb=influxdb)
    flush_outbox(pipeline)
    before = {name: pipeline.read_points(name) for name in MEASUREMENTS}
    restart_with(pipeline, 'absent = ["refrigeration"]', influxdb=influxdb)
    flush_outbox(pipeline)
    expected = start_pipeline(tmp_path / "new", 'absent = ["refrigeration"]')
    for name in MEASUREMENTS:
        assert before[name] != pipeline.read_points(name) == expected.read_points(name)
        assert read_influxdb_points(influxdb, name) == expected.read_points(name)


def test_another_model_replaces_all_estimates_once(tmp_path):
    save_model(train_model([make_home(0)], "share"), tmp_path / "model")
    pipeline = start_pipeline(tmp_path / "changed")
    restart_with(pipeline, 'model = "../model"')
    pipeline.run_pending_jobs()
    expected = start_pipeline(tmp_path / "new", 'model = "../model"')
    for name in MEASUREMENTS:
        assert read_positive_kwh(pipeline, name) == pytest.approx(read_positive_kwh(expected, name))
    pipeline.restart()
    assert not JobRunner(pipeline.db, pipeline.config).run_step()


def test_a_request_and_a_new_release_each_recompute_the_history(tmp_path, monkeypatch):
    pipeline = start_pipeline(tmp_path)
    expected = pipeline.read_points("appliance_energy")
    pipeline.db.execute("DELETE FROM appliance_week WHERE NOT live")
    with database.write_transaction(pipeline.db):
        recomputation.request_recomputation(pipeline.db, sites.get_site_by_id(pipeline.db, "a"))
    pipeline.run_pending_jobs()
    assert pipeline.read_points("appliance_energy") == expected

    pipeline.db.execute("DELETE FROM appliance_week WHERE NOT live")
    monkeypatch.setattr(home_models, "_compute_fingerprint", lambda *_: "upgraded")
    pipeline.run_pending_jobs()
    assert pipeline.read_points("appliance_energy") == expected


def test_a_submeter_called_fridge_is_the_one_fridge_even_in_earlier_weeks(tmp_path):
    entry = build_interval_home_entry("submeters.fridge")
    # With the category absent, the submeter is stored under its own name.
    pipeline = OfflinePipeline(write_config(tmp_path, entry + 'absent = ["refrigeration"]'))
    pipeline.ingest_messages(
        make_reading_message("a", MONDAY_S + hour * HOUR_S, kwh, channel)
        for hour in range(171)
        for channel, kwh in (("mains", 0.4), ("fridge", 0.05))
    )
    pipeline.run_pending_jobs()
    assert read_positive_kwh(pipeline, "appliance_week")["a", "fridge", MONDAY_S] > 8
    write_config(tmp_path, entry)
    pipeline.restart()
    pipeline.run_pending_jobs()
    totals = read_positive_kwh(pipeline, "appliance_week")
    assert totals["a", "refrigeration", MONDAY_S] == pytest.approx(8.4)
    assert ("a", "fridge", MONDAY_S) not in totals
    with serve_pages(pipeline.config) as server:
        rows = server.get("site", id="a", week="2024-01-01").get_rows("breakdown")
    (title,) = [row[0] for row in rows if "fridge" in row[0].lower()]
    assert title == "Fridge and freezer 12% measured"


def test_published_totals_do_not_count_recomputed_hours_again(tmp_path):
    pipeline = start_pipeline(tmp_path)

    def publish_totals():
        tracker = TotalsTracker(pipeline.db, pipeline.config.amend_days)
        site = sites.get_site_by_id(pipeline.db, "a")
        totals = tracker.compute_totals(site, MONDAY_S, None)
        tracker.commit_totals({site.key: totals})
        return totals.published.kwh

    expected = publish_totals()
    assert expected["refrigeration"] > 1
    restart_with(pipeline, 'absent = ["refrigeration"]')
    pipeline.run_pending_jobs()
    assert publish_totals() == expected


def test_a_step_leaves_homes_with_minutes_beyond_its_limit_to_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(home_worker, "MINUTE_HOMES_PER_STEP", 2)
    pipeline = OfflinePipeline(write_config(tmp_path, "".join(map(format_minute_home, "abc"))))
    for site_id in "abc":
        pipeline.ingest_messages(make_minute_messages({"fan": make_pulses(70)}, site_id=site_id))
    runner = JobRunner(pipeline.db, pipeline.config)
    assert [runner.run_step() and jobs.count_jobs(pipeline.db) for _ in range(2)] == [1, 0]
