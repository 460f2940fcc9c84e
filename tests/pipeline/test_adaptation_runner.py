import sys

import numpy as np
import pytest
from click.testing import CliRunner
from structlog.testing import capture_logs

from loadlens.cli.main import main
from loadlens.models.appliances.model_file import load_model
from loadlens.models.corrections import Correction
from loadlens.pipeline import adaptation_runner
from loadlens.pipeline.adaptation_runner import AdaptationRunner
from loadlens.store import corrections, sites
from loadlens.store.database import write_transaction
from tests.support.installation import FLEET_CONFIG, MONDAY_S, OfflinePipeline
from tests.support.pages import make_hourly_buckets, populate_store
from tests.support.waiting import wait_until

LOAD_KWH = [1.5 * (hour % 24 == 9) for hour in range(3 * 168)]
MAINS = make_hourly_buckets([0.2 + kwh for kwh in LOAD_KWH])
SUBMETER = make_hourly_buckets(LOAD_KWH[: 2 * 168], "dishwasher")  # removed after two weeks


def start_home(directory, buckets, sites=FLEET_CONFIG):
    populate_store(directory, {"a": buckets}, sites=sites)
    return OfflinePipeline(directory / "loadlens.toml")


def run_adaptation(pipeline):
    runner = AdaptationRunner(pipeline.db, pipeline.config)
    wait_until(runner.run_step, "the adaptation", timeout_s=120)
    pipeline.run_pending_jobs()


def read_last_run(pipeline):
    """Return the dishwasher's point for the hour of the load on the last day."""
    return pipeline.read_points("appliance_energy")["a", "dishwasher", MONDAY_S + 489 * 3600]


def test_corrections_adapt_the_model_and_its_history_until_they_are_deleted(tmp_path):
    pipeline = start_home(tmp_path, MAINS)
    initial, site = read_last_run(pipeline), sites.get_site_by_id(pipeline.db, "a")
    with write_transaction(pipeline.db):
        for day in range(9):
            start_s = MONDAY_S + (24 * day + 9) * 3600
            correction = Correction(start_s, "dishwasher", None, np.full(60, 1.5))
            corrections.add_correction(pipeline.db, site, correction)
    run_adaptation(pipeline)
    assert read_last_run(pipeline)["kwh"] > initial["kwh"] + 0.3
    assert read_last_run(pipeline)["model"] != initial["model"]

    with write_transaction(pipeline.db):
        for correction in corrections.read_corrections(pipeline.db, site.key):
            corrections.delete_correction(pipeline.db, site, correction.id)
    run_adaptation(pipeline)
    assert read_last_run(pipeline) == initial


def test_a_submeter_adapts_the_model_once_and_calibrates_it_from_the_store(tmp_path, monkeypatch):
    pipeline = start_home(tmp_path, MAINS + SUBMETER)
    run_adaptation(pipeline)
    assert read_last_run(pipeline)["kwh"] == pytest.approx(1.5, abs=0.3)
    monkeypatch.setattr(adaptation_runner, "_run_subprocess", pytest.fail)
    assert not AdaptationRunner(pipeline.db, pipeline.config).run_step()

    arguments = ["--config", str(pipeline.config_path), "--out", str(tmp_path / "a.npz")]
    result = CliRunner().invoke(main, ["calibrate", *arguments])
    assert f"{load_model(tmp_path / 'a.npz').name} for a, calibrated on dishwasher" in result.stdout


def test_a_home_without_labels_is_neither_adapted_nor_calibrated(tmp_path, monkeypatch):
    pipeline = start_home(tmp_path, MAINS)
    monkeypatch.setattr(adaptation_runner, "_run_subprocess", pytest.fail)
    assert not AdaptationRunner(pipeline.db, pipeline.config).run_step()
    arguments = ["--config", str(pipeline.config_path), "--out", str(tmp_path / "a.npz")]
    result = CliRunner().invoke(main, ["calibrate", *arguments])
    assert (result.exit_code, "has no submeter with 72 hours" in result.stderr) == (2, True)


def test_a_failed_subprocess_is_logged_and_changes_nothing(tmp_path, monkeypatch):
    pipeline = start_home(tmp_path, MAINS + SUBMETER)
    monkeypatch.setattr(adaptation_runner, "COMMAND", [sys.executable, "-c", "exit(3)"])
    runner = AdaptationRunner(pipeline.db, pipeline.config)
    with capture_logs() as logs:
        wait_until(lambda: runner.run_step() or logs, "the failure")
    assert [(entry["event"], entry["exit_status"]) for entry in logs] == [("adaptation_failed", 3)]
    assert not pipeline.db.execute("SELECT * FROM adaptation").fetchall()
