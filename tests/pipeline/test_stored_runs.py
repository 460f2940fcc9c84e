import csv
from datetime import datetime
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.estimation.minutes import RunUpdate
from loadlens.models.calendar import format_iso_utc
from loadlens.models.runs import Run
from tests.support.installation import (
    MONDAY_S,
    OfflinePipeline,
    flush_outbox,
    read_influxdb_points,
    write_config,
)
from tests.support.minute_homes import (
    BASE_KW,
    DAY_MINUTES,
    NIGHT_TARIFF,
    format_minute_home,
    make_minute_messages,
    make_pulses,
)

WEEK_MINUTES = 7 * DAY_MINUTES


def read_file_runs(directory, kw_by_column, step):
    """Run `disaggregate --runs`. Return (duration_s, kwh, confidence) by (appliance, start_s)."""
    input_path, runs_path = directory / "home.csv", directory / "runs.csv"
    rows = np.column_stack([kw.reshape(-1, step).sum(axis=1) / 60 for kw in kw_by_column.values()])
    with input_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["timestamp", *(f"{name} (kWh)" for name in kw_by_column)])
        for index, row in enumerate(rows.tolist()):
            writer.writerow([format_iso_utc(MONDAY_S + 60 * step * index), *row])
    arguments = [str(input_path), "--timezone", "Europe/Berlin", "--runs", str(runs_path)]
    result = CliRunner().invoke(main, ["disaggregate", *arguments])
    assert result.exit_code == 0, result.output
    runs = {}
    for row in csv.DictReader(runs_path.read_text().splitlines()):
        assert row["start"].endswith("+01:00")
        start_s, end_s = (datetime.fromisoformat(row[key]).timestamp() for key in ("start", "end"))
        runs[row["appliance"], start_s] = (
            end_s - start_s,
            float(row["kwh"]),
            float(row["confidence"]),
        )
    return runs


@pytest.mark.parametrize("step", [1, 15])
def test_a_replay_gives_the_final_runs_of_the_file_across_a_week_boundary(tmp_path, step):
    minute_count = 2 * WEEK_MINUTES + 120
    washer_kw = make_pulses(minute_count, (600, 90, 0.9), (WEEK_MINUTES - 30, 75, 1.2))
    days = range(0, 13 * DAY_MINUTES, DAY_MINUTES)
    cycles = [(day + first, 15, 2.1) for day in days[::2] for first in (1200, 1245)]
    charges = [(day + 1380, 195, 7.2) for day in days[::3]]
    unmetered_kw = make_pulses(minute_count, *cycles) + make_pulses(minute_count, *charges)
    kw = {"mains": BASE_KW + washer_kw + unmetered_kw, "washer": washer_kw}
    entry = format_minute_home("a", "submeters.washer", period=f"{step}m")
    pipeline = OfflinePipeline(write_config(tmp_path, entry))
    ends = (0, WEEK_MINUTES - 120, WEEK_MINUTES + 15, WEEK_MINUTES + 135, minute_count)
    for first, end in pairwise(ends):
        pipeline.ingest_messages(make_minute_messages(kw, range(first, end), step=step))
        pipeline.run_pending_jobs()
    actual = {
        (appliance, start_s): (fields["duration_s"], fields["kwh"], fields["confidence"])
        for (_, appliance, start_s), fields in pipeline.read_points("appliance_run").items()
    }
    assert actual == read_file_runs(tmp_path, kw, step)
    assert actual["laundry", MONDAY_S + 60 * (WEEK_MINUTES - 30)] == (4500, 1.5, 1)
    assert any(confidence < 1 for *_, confidence in actual.values())


def test_a_run_is_priced_by_minute_and_an_amendment_retracts_it(tmp_path, influxdb):
    kw = {"dishwasher": make_pulses(720, (100, 30, 2), (165, 30, 1))}
    entry = format_minute_home("a", "submeters.dishwasher")
    config = write_config(tmp_path, entry, influxdb=influxdb, top_level_keys=NIGHT_TARIFF)
    pipeline = OfflinePipeline(config)

    def ingest_and_read_runs(*minute_ranges):
        for minutes in minute_ranges:
            pipeline.ingest_messages(make_minute_messages(kw, minutes))
        flush_outbox(pipeline)
        points = pipeline.read_points("appliance_run")
        assert read_influxdb_points(influxdb, "appliance_run") == points
        return {
            (key[-1] - MONDAY_S) // 60: fields
            for key, fields in points.items()
            if key[1] == "dishwasher" and fields["confidence"] == 1
        }

    assert ingest_and_read_runs(range(60), range(120, 190)) == {}  # it has not ended yet
    assert list(ingest_and_read_runs(range(190, 720))) == [120]
    # The late readings show that the run began earlier.
    assert ingest_and_read_runs(range(60, 120)) == {
        100: {
            "duration_s": 95 * 60,
            "kwh": 1.5,
            "peak_kw": 2,
            "cost": pytest.approx(2 / 3 * 0.4 + 5 / 6 * 0.1, abs=1e-3),
            "confidence": 1,
        }
    }


def test_a_revision_neither_loses_nor_duplicates_a_run_that_ends_near_its_start():
    def make_run(end_s):
        return Run("laundry", 0, end_s, 1, 1, 0.5, np.ones(end_s // 60))

    early, late = make_run(3000), make_run(4200)
    from_s = make_run(3600).settled_s
    assert RunUpdate([late], from_s, 10**5).apply_to_runs([early]) == [early]
    assert RunUpdate([early], from_s, 10**5).apply_to_runs([late]) == [early]
    assert RunUpdate([], from_s, 10**5).apply_to_runs([late]) == []
