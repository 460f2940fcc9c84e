"""The same readings give the same buckets and minutes as MQTT messages and as an imported file."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    read_stored_minutes,
    read_stored_points,
    write_config,
)

UNITS = {"register": "kWh", "interval": "kWh", "power": "kW", "gauge": "°C", "state": ""}


def format_meter(kind, topics, period_s):
    keys = f'topic = {json.dumps(topics)}, kind = "{kind}", value = "v", time = "t"'
    keys += f', unit = "{UNITS[kind]}"' * (kind != "state")
    return "{ " + keys + f', period = "{period_s}s"' * (kind == "interval") + " }"


def write_columns(path, kind, name, columns, period_s):
    """Write a CSV file with a column for each phase. NaN is a missing reading."""
    names = [name] if len(columns) == 1 else [f"{name} L{n + 1}" for n in range(len(columns))]
    unit = f" ({UNITS[kind]})" * (kind != "state")
    lines = [",".join(["time", *(name + unit for name in names)])]
    for index, row in enumerate(zip(*columns, strict=True)):
        if any(value == value for value in row):
            time = datetime.fromtimestamp(MONDAY_S + index * period_s, UTC).isoformat()
            lines.append(",".join([time, *(str(value) if value == value else "" for value in row)]))
    path.write_text("\n".join(lines))
    return path


def run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result


def read_metered_points(state_dir, measurement):
    """Omit hours without export, which the daemon stores only in weeks that have some."""
    points = read_stored_points(state_dir, measurement)
    return {key: row for key, row in points.items() if key[1] != "export" or row["kwh"]}


def meter_both_ways(directory, kind, columns, period_s, is_home=True):
    """Assert that both inputs store equal points, and return those points."""
    topics = [f"meter/{phase}" for phase in range(len(columns))]
    meter = format_meter(kind, topics, period_s)
    sites = f'[[home]]\nid = "site"\nmains = {meter}'
    if not is_home:
        sites = f'[[building]]\nid = "site"\nvariables.load = {meter}'
    measurement = "energy_hourly" if is_home else "building_record"

    live = OfflinePipeline(write_config(directory / "live", sites))
    messages = []
    for index, row in enumerate(zip(*columns, strict=True)):
        if any(value == value for value in row):
            for topic, value in zip(topics, row, strict=True):
                payload = {"v": value if value == value else None, "t": MONDAY_S + index * period_s}
                messages.append((topic, json.dumps(payload).encode()))
    for start in range(0, len(messages), 50):
        live.ingest_messages(messages[start : start + 50])
    live.ingest_messages(after_s=25 * HOUR_S)
    live_points = read_metered_points(live.config.state_dir, measurement)

    config_path = write_config(directory / "file", sites)
    path = write_columns(
        directory / "meter.csv", kind, "Mains" if is_home else "load", columns, period_s
    )
    options = ["--kind", kind] if kind in ("register", "interval") else []
    run_command("import", "--config", config_path, "--stamp", "start", *options, path)
    file_points = read_metered_points(config_path.parent / "state", measurement)

    assert live_points.keys() == file_points.keys()
    for key, fields in live_points.items():
        assert file_points[key] == pytest.approx(fields, abs=1e-7), key
    if is_home:
        until_s = MONDAY_S + len(columns[0]) * period_s
        live_minutes, file_minutes = (
            read_stored_minutes(state_dir, "site", MONDAY_S, until_s)
            for state_dir in (live.config.state_dir, config_path.parent / "state")
        )
        np.testing.assert_equal(live_minutes["mains"][1], file_minutes["mains"][1])
        for channel in live_minutes.keys() & file_minutes.keys():
            live_kw, file_kw = live_minutes[channel].kw, file_minutes[channel].kw
            if channel == "export":  # the daemon omits hours without any
                live_kw, file_kw = np.nan_to_num(live_kw), np.nan_to_num(file_kw)
            np.testing.assert_allclose(live_kw, file_kw, rtol=1e-4, atol=2e-3, err_msg=channel)
    return live_points


def get_fields(points, name):
    return [fields[name] for _, fields in sorted(points.items())]


def disaggregate_hourly_totals(path):
    run_command("disaggregate", path, "--out", path.with_name("out.csv"))
    rows = path.with_name("out.csv").read_text().splitlines()[1:]
    return [sum(map(float, row.split(",")[2:])) for row in rows]


def test_an_error_code_among_intervals_is_rejected(tmp_path, caplog):
    kwh = [0.25, 0.27] * 8
    kwh[6] = 16.38375  # 65,535 W
    points = meter_both_ways(tmp_path, "interval", [kwh], 900)
    assert sum(get_fields(points, "kwh")) == pytest.approx(3.91)
    assert "65.535 kW is an error code" in caplog.text


def test_phases_with_opposite_signs_are_netted(tmp_path):
    points = meter_both_ways(tmp_path, "power", [[2.0] * 12, [-1.5] * 12], 900)
    assert get_fields(points, "kwh") == [0.5] * 3
    assert disaggregate_hourly_totals(tmp_path / "meter.csv") == pytest.approx([0.5] * 3, abs=1e-3)


@pytest.mark.parametrize(("kind", "value"), [("power", 1.0), ("interval", 0.25)])
def test_a_missing_phase_halves_the_coverage(tmp_path, kind, value):
    columns = [[value] * 16, [value] * 8 + [np.nan] * 4 + [value] * 4]
    points = meter_both_ways(tmp_path, kind, columns, 900)
    assert get_fields(points, "coverage") == [1, 1, 0.5, 1]
    assert get_fields(points, "kwh") == [2, 2, 1, 2]


def generate_faulty_readings(rng, kind, period_s, count):
    """Return one phase's readings, with faults anywhere but in the first and last 20."""
    if kind == "state":
        return np.repeat(rng.choice(["on", "off", "auto"], count), 7)[:count].tolist()
    kw = rng.lognormal(rng.uniform(-2, 3), 0.7, count)
    if kind != "register" and rng.random() < 0.5:
        kw -= kw.mean() * np.sin(np.arange(count) / 20).clip(0) * 2
    values = kw if kind in ("power", "gauge") else kw * period_s / HOUR_S
    unit_kw = 1 if kind != "interval" else period_s / HOUR_S
    values = (900 + values.cumsum() if kind == "register" else values).round(4)
    for index in rng.integers(20, count - 30, 5):
        match rng.integers(5):
            case 0:
                values[index] = rng.choice([0, 65.535, 91000, -8388.608]) * unit_kw
            case 1:
                values[index : index + rng.integers(1, 10)] = np.nan
            case 2 if kind == "register":
                values[index:] -= np.nan_to_num(values[index])
            case 3 if kind == "register":
                values[index:] += rng.choice([-3, 5000])
            case _:
                values[index : index + rng.integers(1, 10)] *= 1000
    return values.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_random_meters_with_faults_give_equal_buckets(tmp_path, seed):
    rng = np.random.default_rng(seed)
    is_home = seed % 3 > 0
    kinds = list(UNITS)[: 3 if is_home else 5]
    kind, period_s = kinds[seed // 3 % len(kinds)], int(rng.choice([60, 300, 900, 1800, HOUR_S]))
    count = 360
    phase_count = rng.integers(1, 4) if is_home else 1
    columns = [generate_faulty_readings(rng, kind, period_s, count) for _ in range(phase_count)]
    assert len(meter_both_ways(tmp_path, kind, columns, period_s, is_home)) >= 5
