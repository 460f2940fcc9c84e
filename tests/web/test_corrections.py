import re

import numpy as np
import pytest

from loadlens.config.settings import load_config
from loadlens.models.corrections import Correction
from loadlens.store import corrections, sites
from loadlens.store.backup import restore_backup, write_backup
from loadlens.store.database import write_transaction
from tests.support.installation import MONDAY_S, OfflinePipeline, write_config
from tests.support.minute_homes import (
    BASE_KW,
    DAY_MINUTES,
    format_minute_home,
    ingest_now,
    make_minute_messages,
    make_pulses,
)
from tests.support.pages import make_hourly_buckets, make_household_kwh, populate_store, serve_pages

MONDAY = {"id": "a", "day": "2024-01-01"}
SPAN = {"appliance": "ev", "from": "10:20", "until": "11:50"}
RUN_START_S = MONDAY_S + 620 * 60


@pytest.fixture
def pipeline(tmp_path):
    """A home with an unmetered 2 kW load in `SPAN`, and a metered dishwasher within it."""
    entry = format_minute_home("a", "submeters.dishwasher", period="5m")
    pipeline = OfflinePipeline(write_config(tmp_path, entry))
    dishwasher_kw = make_pulses(DAY_MINUTES + 600, (640, 30, 1))
    mains_kw = BASE_KW + dishwasher_kw + make_pulses(len(dishwasher_kw), (620, 90, 2))
    ingest_now(
        pipeline, make_minute_messages({"mains": mains_kw, "dishwasher": dishwasher_kw}, step=5)
    )
    return pipeline


def sum_kwh(pipeline, measurement, category):
    points = pipeline.read_points(measurement)
    return sum(fields["kwh"] for key, fields in points.items() if key[1] == category)


def get_runs_text(server):
    return server.get("site", **MONDAY).find_elements("ol", 'class="runs"')[0].text


def test_a_span_is_marked_relabelled_and_undone_on_the_page_and_in_the_store(pipeline):
    initial_points = pipeline.read_points("appliance_energy_live")
    with serve_pages(pipeline.config) as server:
        for _ in range(2):  # as after a double click
            server.post("mark-span", **MONDAY, **SPAN)
        assert re.search(
            r"Car charging confirmed (2\.[89]|3\.0). kWh 10:20 – 11:50", get_runs_text(server)
        )
        pipeline.run_pending_jobs()
        marked_kwh = sum_kwh(pipeline, "appliance_energy_live", "ev")
        assert marked_kwh == pytest.approx(3, abs=0.2)
        assert sum_kwh(pipeline, "appliance_energy_live", "dishwasher") == pytest.approx(0.5)

        fields = {"replaced": "ev", "start_s": RUN_START_S, "appliance": "water_heating"}
        assert server.post("correct-run", **MONDAY, **fields).status == 200
        assert "Car charging confirmed" not in get_runs_text(server)
        pipeline.run_pending_jobs()
        assert sum_kwh(pipeline, "appliance_energy_live", "ev") == 0
        assert sum_kwh(pipeline, "appliance_run", "water_heating") == pytest.approx(
            marked_kwh, abs=0.1
        )
        points = pipeline.read_points("appliance_energy_live")
        totals_kwh = [sum(p["kwh"] for p in each.values()) for each in (points, initial_points)]
        assert totals_kwh[0] == pytest.approx(totals_kwh[1], abs=1e-3)

        ids = re.findall(r'name="correction" value="(\d+)"', server.get("site", **MONDAY).source)
        assert len(ids) == 2
        for correction_id in ids:
            server.post("undo-correction", id="a", correction=correction_id)
    pipeline.run_pending_jobs()
    points = pipeline.read_points("appliance_energy_live")
    for key, fields in initial_points.items():
        assert points[key]["kwh"] == pytest.approx(fields["kwh"], abs=1e-3)


def test_invalid_corrections_are_rejected_with_the_reason(pipeline):
    with serve_pages(pipeline.config) as server:
        for fields, message in [
            ({"appliance": "<b>"}, "Give appliance as one of"),
            ({"appliance": "dishwasher"}, "has its own meter"),
            ({"from": "25:00"}, "a time such as 18:30"),
            ({"until": "10:20"}, "differs from the start"),
            ({"day": "2023-06-01"}, "no readings for that time"),
            ({"day": "9999-12-31"}, "a date such as"),
            ({"from": "03:00", "until": "04:00"}, "no more power"),
        ]:
            page = server.post("mark-span", **MONDAY | SPAN | fields)
            assert (page.status, message in page.text) == (400, True), fields
        assert (
            server.post("correct-run", **MONDAY, replaced="ev", start_s=1, appliance="ev").status
            == 409
        )
        assert "Undo" not in server.get("site", **MONDAY).text


def test_an_overnight_span_of_hourly_readings_corrects_a_closed_week_and_survives_a_restore(
    tmp_path,
):
    kwh = make_household_kwh(1.5, evening_kwh=0.2)
    kwh[23:25] = 3.2, 3.2
    config = populate_store(tmp_path, {"a": make_hourly_buckets(kwh)})
    with serve_pages(config) as server:
        fields = {"appliance": "dishwasher", "from": "23:10", "until": "00:40"}
        assert server.post("mark-span", **MONDAY, **fields).status == 200
    write_backup(config.state_dir, tmp_path / "backup")
    restore_backup(config.state_dir, tmp_path / "backup")
    pipeline = OfflinePipeline(tmp_path / "loadlens.toml")
    pipeline.run_pending_jobs()
    points = pipeline.read_points("appliance_energy")
    hourly_kwh = [points["a", "dishwasher", MONDAY_S + 3600 * hour]["kwh"] for hour in (23, 24)]
    assert hourly_kwh == pytest.approx([3, 3], abs=0.15)
    total = pipeline.read_points("appliance_week")["a", "dishwasher", MONDAY_S]
    assert total["kwh"] == pytest.approx(
        sum_kwh(pipeline, "appliance_energy", "dishwasher"), abs=1e-3
    )
    assert total["low_kwh"] <= total["kwh"] <= total["high_kwh"]


def test_an_absent_appliance_is_written_to_the_config_and_can_be_restored(pipeline):
    path = pipeline.config_path
    for fields, expected in (({}, {"ev"}), ({"owned": "1"}, set())):
        with serve_pages(load_config(path), config_path=path) as server:
            assert server.post("declare-absent", id="a", appliance="ev", **fields).status == 200
        assert load_config(path).home[0].absent == expected


def test_a_corrected_run_is_reported_below_the_energy_threshold_of_estimates(pipeline):
    with write_transaction(pipeline.db):
        site = sites.get_site_by_id(pipeline.db, "a")
        corrections.add_correction(
            pipeline.db, site, Correction(MONDAY_S + 3600, "ev", None, np.full(10, 0.06))
        )
    pipeline.run_pending_jobs()
    run = pipeline.read_points("appliance_run")["a", "ev", MONDAY_S + 3600]
    assert (run["kwh"], run["confidence"]) == (0.01, 0.995)
