"""Files go through `loadlens replay`, Mosquitto and `loadlens run` into InfluxDB."""

import csv
import gzip
import json
from collections import defaultdict
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.models.calendar import format_iso_utc
from loadlens.simulator.buildings import simulate_building
from loadlens.simulator.homes import simulate_home
from loadlens.store import database, jobs, outbox, sites
from tests.support.installation import DaemonProcess
from tests.support.waiting import wait_until

ZONE = ZoneInfo("Europe/Berlin")
TIME_BANDS = ["08:00", "18:00"]


class Case(NamedTuple):
    """The paths of a tidy homes file and a building's table, and their expected contents."""

    homes_path: Path
    building_path: Path
    mains_kwh: dict  # keyed by (home, start of the hour)
    variable: str
    values: list  # the column of `variable`
    edges: dict
    building_end_s: int


def parse_midnight_s(day):
    return int(datetime.fromisoformat(day).replace(tzinfo=ZONE).timestamp())


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def make_case(directory, home_rows, building_rows, edges, building_start_s):
    mains_kwh = {
        (row["home"], datetime.fromisoformat(row["timestamp"]).timestamp()): float(row["mains"])
        for row in home_rows
    }
    variable = next(iter(edges))
    return Case(
        write_csv(directory / "homes.csv", home_rows),
        write_csv(directory / "plant.csv", building_rows),
        mains_kwh,
        variable,
        [float(row[variable]) for row in building_rows],
        edges,
        building_start_s + 900 * len(building_rows),
    )


@pytest.fixture
def measured(data_dir, tmp_path):
    """Homes in Konstanz in two weeks that include the start of summer time, and a steel plant."""
    with gzip.open(data_dir / "homes" / "measured-opsd.csv.gz", "rt") as file:
        home_rows = [
            {key: row[key] for key in ("home", "timestamp", "mains")}
            for row in csv.DictReader(file)
            if "2016-03-21" <= row["timestamp"] < "2016-04-04" and row["mains"]
        ]
    with (data_dir / "buildings" / "steel-plant.csv").open(encoding="utf-8-sig") as file:
        columns = ("date", "Usage_kWh", "Lagging_Current_Power_Factor", "Load_Type")
        rows = islice(csv.DictReader(file), 21 * 96)
        building_rows = [{key: row[key] for key in columns} for row in rows]
    edges = {"Usage_kWh": [10.005, 60.005], "Lagging_Current_Power_Factor": [80.005]}
    return make_case(tmp_path, home_rows, building_rows, edges, parse_midnight_s("2018-01-01"))


@pytest.fixture
def simulated(tmp_path):
    """Simulated homes in two weeks that include the end of summer time, and an office."""
    start_s, end_s = parse_midnight_s("2024-10-21"), parse_midnight_s("2024-11-04")
    home_rows = [
        {"home": home.home, "timestamp": format_iso_utc(hour_s), "mains": kwh}
        for home in (simulate_home(seed, start_s, 15, ZONE) for seed in (1, 2))
        for hour_s, kwh in zip(home.start_s.tolist(), home.mains_kwh.tolist(), strict=True)
        if hour_s < end_s
    ]
    office = simulate_building(1, start_s, 21, ZONE)
    building_rows = [
        {"timestamp": format_iso_utc(time_s), "power_kWh": kwh, "outdoor": outdoor_c, "fan": fan}
        for time_s, kwh, outdoor_c, fan in zip(
            office.start_s.tolist(),
            *(office.columns[name].tolist() for name in ("electricity", "outdoor", "ventilation")),
            strict=True,
        )
    ]
    edges = {"power_kWh": [18.0005], "outdoor": [8.05]}
    return make_case(tmp_path, home_rows, building_rows, edges, start_s)


def run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write_replay_config(replay, case, influxdb, edges):
    """Write replay's config, and append keys to its last table, which is the building's."""
    path = case.homes_path.with_name("loadlens.toml")
    run_command(*replay, "--write-config", path)
    with path.open("a") as config:
        config.write(f"time_bands = {json.dumps(TIME_BANDS)}\n")
        config.writelines(f"levels.{name} = {values}\n" for name, values in edges.items())
        config.write(f'[influxdb]\nurl = "{influxdb.url}"\ndatabase = "{influxdb.database}"\n')
    path.write_text(path.read_text().replace("grace_minutes = 0.1", "grace_minutes = 0.01"))
    return path


def is_fully_delivered(daemon, case):
    last_hours_s = dict(sorted(case.mains_kwh))
    assert daemon.process.poll() is None, daemon.log_path.read_text()
    with database.open_store_read_only(daemon.state_dir) as db:
        closed_s = {site.id: site.closed_until_s or 0 for site in sites.list_sites(db)}
        return (
            all(closed_s.get(home, 0) > hour_s for home, hour_s in last_hours_s.items())
            and closed_s.get("plant", 0) >= case.building_end_s
            and not jobs.count_jobs(db)
            and not outbox.get_backlog(db)[0]
        )


def query_kwh_by_hour(influxdb, measurement):
    hours = defaultdict(list)
    for row in influxdb.query(f"SELECT kwh, site FROM {measurement}"):
        hours[row["site"], row["time"]].append(row["kwh"])
    return hours


def mine_rules_from_file(case):
    """Run `loadlens rules` on the building's table, with the daemon's level edges."""
    options = ["--timezone", ZONE.key, "--time-bands", ",".join(TIME_BANDS)]
    for name, edges in case.edges.items():
        options += ["--levels", f"{name}={','.join(map(str, edges))}"]
    lines = run_command("rules", case.building_path, *options, "--json").splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("source", "encoding"),
    [("measured", "register"), ("simulated", "interval"), ("simulated", "power")],
)
def test_influxdb_holds_the_input_energy_its_disaggregation_and_the_rules(
    source, encoding, request, mosquitto, influxdb
):
    case = request.getfixturevalue(source)
    replay = ["replay", case.homes_path, case.building_path, "--broker", mosquitto.url]
    replay += ["--timezone", ZONE.key, "--as", encoding]
    scale = 4 if encoding == "power" else 1  # a power meter's records are in kW
    edges = case.edges | {case.variable: [scale * edge for edge in case.edges[case.variable]]}

    with DaemonProcess(write_replay_config(replay, case, influxdb, edges)) as daemon:
        daemon.wait_for_event("ready")
        run_command(*replay)
        wait_until(
            lambda: is_fully_delivered(daemon, case), "every result", 120, poll_interval_s=0.2
        )
        assert daemon.stop() == 0

    mains_kwh = {
        hour: sum(kwh) for hour, kwh in query_kwh_by_hour(influxdb, "energy_hourly").items()
    }
    assert mains_kwh == pytest.approx(case.mains_kwh, abs=1e-6)

    for measurement in ("appliance_energy", "appliance_energy_live"):
        appliance_kwh = query_kwh_by_hour(influxdb, measurement)
        assert {hour: sum(kwh) for hour, kwh in appliance_kwh.items()} == pytest.approx(
            mains_kwh, abs=1e-6
        )
        assert all(len(kwh) > 1 and min(kwh) >= 0 for kwh in appliance_kwh.values())

    records = influxdb.query("SELECT * FROM building_record")
    values = [record[case.variable] / scale for record in records]
    assert values == pytest.approx(case.values, abs=1e-6)

    latest = {row["rule"]: row for row in influxdb.query("SELECT * FROM association")}
    associations = [row for _, row in sorted(latest.items()) if row["count"]]
    rules = mine_rules_from_file(case)
    assert len(rules) >= 3
    assert [(row["count"], row["of"]) for row in associations] == [
        (rule["count"], rule["of"]) for rule in rules
    ]
    for row, rule in zip(associations, rules, strict=True):
        for text, side in ((row["condition"], rule["if"]), (row["consequence"], rule["then"])):
            assert all(level in text for level in side.values()), (text, side)
