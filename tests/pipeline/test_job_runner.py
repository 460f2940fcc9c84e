import csv
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.pipeline import home_worker
from loadlens.pipeline.job_runner import JobRunner
from loadlens.simulator.homes import simulate_home
from loadlens.store import jobs
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    make_reading_message,
    write_config,
)

RESULT_MEASUREMENTS = (
    "energy_hourly",
    "appliance_energy",
    "appliance_energy_live",
    "appliance_week",
)
CSV_RESOLUTION_KWH = 1e-6


def build_interval_home_entry(*channels, extra=""):
    meters = "\n".join(
        f'{key} = {{ topic = "homes/{{id}}/{key.split(".")[-1]}", kind = "interval",'
        ' period = "1h", unit = "kWh", value = "kwh", time = "time" }'
        for key in ("mains", *channels)
    )
    return f'[[home]]\nid = "{{id}}"\n{meters}\n{extra}'


def simulate_messages(days, start_s=MONDAY_S, zone="Europe/Berlin"):
    home = simulate_home(1, start_s, days, ZoneInfo(zone))
    pairs = zip(home.start_s.tolist(), home.mains_kwh.tolist(), strict=True)
    return home, [make_reading_message("a", *pair) for pair in pairs]


def group_kwh_by_category(points):
    categories = {}
    for (_, category, _), fields in sorted(points.items()):
        categories.setdefault(category, []).append(fields["kwh"])
    return {category: np.array(kwh) for category, kwh in categories.items()}


def disaggregate_file(directory, home, zone):
    """Run `loadlens disaggregate` on the mains of `home`. Return kWh by (category, start_s)."""
    input_path, output_path = directory / "home.csv", directory / "estimates.csv"
    with input_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["home", "timestamp", "mains"])
        for start_s, kwh in zip(home.start_s.tolist(), home.mains_kwh.tolist(), strict=True):
            writer.writerow(["a", datetime.fromtimestamp(start_s, ZoneInfo(zone)).isoformat(), kwh])
    arguments = ["disaggregate", str(input_path), "--timezone", zone, "--out", str(output_path)]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    with output_path.open(newline="") as file:
        return {
            (category, datetime.fromisoformat(row["timestamp"]).timestamp()): float(kwh)
            for row in csv.DictReader(file)
            for category, kwh in row.items()
            if category not in ("home", "timestamp")
        }


@pytest.mark.parametrize(
    ("zone", "monday", "closed_hour_count"),
    [
        ("Europe/Berlin", "2024-03-18", 335),
        ("Europe/Berlin", "2024-10-14", 337),
        ("Asia/Kolkata", "2024-03-18", 336),
    ],
)
def test_closed_weeks_equal_the_disaggregate_command(tmp_path, zone, monday, closed_hour_count):
    start_s = int(datetime.fromisoformat(monday).replace(tzinfo=ZoneInfo(zone)).timestamp())
    home, messages = simulate_messages(15, start_s, zone)
    pipeline = OfflinePipeline(
        write_config(tmp_path, build_interval_home_entry(extra=f'timezone = "{zone}"'))
    )
    pipeline.ingest_messages(messages)
    pipeline.run_pending_jobs()
    closed_until_s = start_s + closed_hour_count * HOUR_S
    expected = {
        (category, time_s): kwh
        for (category, time_s), kwh in disaggregate_file(tmp_path, home, zone).items()
        if time_s < closed_until_s
    }
    actual = {
        (category, time_s): fields["kwh"]
        for (_, category, time_s), fields in pipeline.read_points("appliance_energy").items()
    }
    assert len({time_s for _, time_s in actual}) == closed_hour_count
    assert actual == pytest.approx(expected, abs=CSV_RESOLUTION_KWH)
    live = np.array(
        list(group_kwh_by_category(pipeline.read_points("appliance_energy_live")).values())
    )
    assert live.min() >= 0
    assert live.shape[1] == len(pipeline.read_points("energy_hourly")) > closed_hour_count
    assert live.sum(axis=0) == pytest.approx(home.mains_kwh[: live.shape[1]], abs=1e-9)


def test_late_hours_and_restarts_match_in_order_results(tmp_path):
    _, messages = simulate_messages(16)
    in_order, out_of_order = (
        OfflinePipeline(write_config(tmp_path / n, build_interval_home_entry())) for n in "ab"
    )
    in_order.ingest_messages(messages)
    in_order.run_pending_jobs()
    for batch in (messages[:100], messages[110:200], messages[190:], messages[100:110]):
        out_of_order.ingest_messages(batch)
        out_of_order.run_pending_jobs()
        out_of_order.restart()
    for measurement in RESULT_MEASUREMENTS:
        assert out_of_order.read_points(measurement) == in_order.read_points(measurement)


def test_week_closes_without_readings_and_gap_stays_missing(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path, build_interval_home_entry()))
    pipeline.ingest_messages(simulate_messages(7)[1][:160])
    pipeline.ingest_messages(after_s=2 * HOUR_S)
    pipeline.run_pending_jobs()
    assert pipeline.read_points("appliance_energy") == {}
    pipeline.ingest_messages(after_s=9 * HOUR_S)
    pipeline.run_pending_jobs()
    assert len(group_kwh_by_category(pipeline.read_points("appliance_energy"))["other"]) == 160


def test_estimates_respect_submeters_absent_categories_and_solar(tmp_path):
    channels = {"mains": 0.4, "solar": 1.5, "export": 0.6, "pool": 0.3}
    entry = build_interval_home_entry(
        "solar", "export", "submeters.pool", extra='absent = ["hvac"]'
    )
    pipeline = OfflinePipeline(write_config(tmp_path, entry))
    pipeline.ingest_messages(
        make_reading_message("a", MONDAY_S + hour * HOUR_S, kwh, channel)
        for hour in range(171)
        for channel, kwh in channels.items()
    )
    pipeline.run_pending_jobs()
    for measurement in ("appliance_energy", "appliance_energy_live"):
        kwh_by_category = group_kwh_by_category(pipeline.read_points(measurement))
        assert sum(kwh_by_category.values()) == pytest.approx(1.3)
        assert kwh_by_category["pool"] == pytest.approx(0.3)
        assert not kwh_by_category["hvac"].any()


def test_failed_site_keeps_its_job_and_does_not_block_others(tmp_path, monkeypatch):
    estimate_live_hours = home_worker.estimate_live_hours

    def fail_for_site_b(model, absent, weeks):
        if any(week.site.id == "b" for week in weeks):
            raise ArithmeticError
        return estimate_live_hours(model, absent, weeks)

    monkeypatch.setattr(home_worker, "estimate_live_hours", fail_for_site_b)
    pipeline = OfflinePipeline(write_config(tmp_path, build_interval_home_entry()))
    pipeline.ingest_messages(
        make_reading_message(home, MONDAY_S + hour * HOUR_S, 1)
        for home in "abc"
        for hour in range(4)
    )
    runner = JobRunner(pipeline.db, pipeline.config)
    while runner.run_step():
        pass
    assert {site for site, *_ in pipeline.read_points("appliance_energy_live")} == {"a", "c"}
    assert list(runner.failures) == ["b"]
    assert jobs.count_jobs(pipeline.db) == 1


def test_building_with_hourly_meter_raises_alerts(tmp_path):
    entry = (
        build_interval_home_entry()
        .replace("[[home]]", "[[building]]")
        .replace("mains =", "variables.e =")
    )
    pipeline = OfflinePipeline(write_config(tmp_path, entry))
    hours = np.arange(24 * 24)
    kwh = np.where((hours % 24 // 2 - 4) % 12 < 5, 50.0, 10.0)
    kwh += np.random.default_rng(0).normal(0, 1, len(hours))
    fault_start_hour = 22 * 24 + 20
    kwh[fault_start_hour : fault_start_hour + 8] += 25
    pipeline.ingest_messages(
        make_reading_message("o", MONDAY_S + hour * HOUR_S, kwh[hour]) for hour in hours.tolist()
    )
    pipeline.run_pending_jobs()
    (opened_s,) = [
        key[-1] for key, alert in pipeline.read_points("alert").items() if alert["active"]
    ]
    assert fault_start_hour <= (opened_s - MONDAY_S) / HOUR_S < fault_start_hour + 3
