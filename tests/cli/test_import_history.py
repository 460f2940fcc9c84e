import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.store import database
from tests.support.installation import (
    FLEET_CONFIG,
    DaemonProcess,
    read_influxdb_points,
    read_stored_points,
    write_config,
)
from tests.support.tables import make_loads, make_times, parse_unix_time, write_lines
from tests.support.waiting import wait_until

START_S = parse_unix_time("2024-01-15T00:00+01:00")
FLAT_CONFIG = """
[[home]]
id = "flat"
mains = {topic = "flat/mains", kind = "power", unit = "W"}
"""
SOLAR_CONFIG = 'solar = {topic = "flat/pv", kind = "power", unit = "W"}\n'
OFFICE_CONFIG = """
[[building]]
id = "office"
variables.electricity = {topic = "e", kind = "interval", period = "15m", unit = "kWh"}
variables.pump = {topic = "p", kind = "power", unit = "W"}
variables.air = {topic = "a", kind = "gauge", unit = "°C"}
variables.mode = {topic = "m", kind = "state"}
"""


def run_import(config, *arguments, exit_code=0):
    result = CliRunner().invoke(main, ["import", "--config", *map(str, (config, *arguments))])
    assert result.exit_code == exit_code, result.output
    return result.output


def write_hourly_file(directory, hours):
    return write_lines(
        directory,
        "time,Usage (kWh)",
        *map("{},{}".format, make_times(hours), make_loads(hours), strict=True),
    )


def read_hourly_kwh(directory, site, channel="mains"):
    rows = read_stored_points(directory / "state", "energy_hourly").items()
    return {time_s: fields["kwh"] for (*tags, time_s), fields in rows if tags == [site, channel]}


def test_import_delivers_appliance_energy_and_is_idempotent(tmp_path, influxdb):
    config, path = (
        write_config(tmp_path, FLAT_CONFIG, influxdb=influxdb),
        write_hourly_file(tmp_path, 168),
    )
    assert "flat: 168 hours of mains, 2024-01-15 00:00 to 2024-01-22 00:00" in run_import(
        config, path
    )
    assert read_hourly_kwh(tmp_path, "flat") == {
        START_S + 3600 * hour: kwh for hour, kwh in enumerate(make_loads(168))
    }
    appliances = read_influxdb_points(influxdb, "appliance_energy")
    assert sum(row["kwh"] for row in appliances.values()) == pytest.approx(
        sum(make_loads(168)), 1e-4
    )

    def dump_store():
        with database.open_store_read_only(tmp_path / "state") as db:
            return list(db.iterdump())

    before = dump_store()
    assert "Nothing changed." in run_import(config, path)
    assert dump_store() == before


def test_running_daemon_disaggregates_the_imported_week(tmp_path, mosquitto):
    config = write_config(tmp_path, FLAT_CONFIG, broker=mosquitto)
    with DaemonProcess(config) as daemon:
        daemon.wait_for_event("ready")
        assert "The running daemon" in run_import(config, write_hourly_file(tmp_path, 168))
        estimates = wait_until(
            lambda: read_stored_points(daemon.state_dir, "appliance_energy"), "the week"
        )
    assert sum(row["kwh"] for row in estimates.values()) == pytest.approx(
        sum(make_loads(168)), 1e-4
    )


def test_fleet_import_matches_homes_by_id_and_filters_by_site(tmp_path):
    config = write_config(tmp_path, FLEET_CONFIG)
    rows = (f"{home},{time},{kwh}" for time in make_times(2) for home, kwh in (("a", 1), ("b", 2)))
    path = write_lines(tmp_path, "home,timestamp,mains", *rows, name="fleet.csv")
    run_import(config, path, "--site", "b")
    assert (read_hourly_kwh(tmp_path, "a"), sum(read_hourly_kwh(tmp_path, "b").values())) == ({}, 4)
    run_import(config, path)
    assert sum(read_hourly_kwh(tmp_path, "a").values()) == 2
    assert "Give --site" in run_import(config, write_hourly_file(tmp_path, 2), exit_code=2)


@pytest.mark.parametrize(
    ("meters", "mains"), [(FLAT_CONFIG, [2, 3]), (FLAT_CONFIG + SOLAR_CONFIG, [0, 2])]
)
def test_generation_is_not_added_twice_to_a_gross_load(tmp_path, meters, mains):
    rows = map("{},{},{}".format, make_times(2), (2, 3), (5, 1), strict=True)
    run_import(
        write_config(tmp_path, meters), write_lines(tmp_path, "timestamp,mains,solar", *rows)
    )
    imported, generated, exported = (
        read_hourly_kwh(tmp_path, "flat", name) for name in ("mains", "solar", "export")
    )
    assert list(imported.values()) == mains
    assert [
        kwh + generated.get(time_s, 0) - exported.get(time_s, 0) for time_s, kwh in imported.items()
    ] == [2, 3]


def test_building_columns_are_converted_to_the_configured_units(tmp_path):
    config = write_config(tmp_path, FLAT_CONFIG + OFFICE_CONFIG)
    rows = (f"{time},8,250,21.5,2,7" for time in make_times(4, 15))
    path = write_lines(tmp_path, "time,Main (kW),Pump (Wh),AIR,mode,noise", *rows)
    assert "office: 4 quarter hours" in run_import(config, path, "--column", "electricity=Main")
    record = read_stored_points(tmp_path / "state", "building_record")["office", START_S]
    assert record == {"electricity": 2, "pump": 1, "air": 21.5, "mode": "2"}
    assert "Nothing changed." in run_import(config, path, "--column", "electricity=Main")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("time,pump", "'pump' is kept in kW, and the file names no unit"),
        ("time,air (°F)", "'air' is kept in °C, and the file names °F"),
        ("time,noise", "--column VARIABLE=HEADER"),
    ],
)
def test_incompatible_building_column_is_rejected(tmp_path, header, message):
    path = write_lines(tmp_path, header, *(f"{time},70" for time in make_times(4, 15)))
    assert message in run_import(write_config(tmp_path, OFFICE_CONFIG), path, exit_code=2)


@pytest.mark.parametrize("sites", [FLAT_CONFIG, OFFICE_CONFIG], ids=["home", "building"])
@pytest.mark.parametrize(
    ("index", "year", "problem"),
    [(9, "2062", "in the future"), (23, "2062", "in the future"), (9, "2014", "in another year")],
)
def test_misdated_row_is_named_and_nothing_is_stored(tmp_path, sites, index, year, problem):
    times = list(map(str, make_times(24)))
    times[index] = times[index].replace("2024", year)
    path = write_lines(tmp_path, "time,electricity (kWh)", *(f"{time},0.5" for time in times))
    output = run_import(write_config(tmp_path, sites), path, exit_code=2)
    assert f"line {index + 2}: {year}-01-15 {index:02}:00 is {problem}" in output
    with database.open_store_read_only(tmp_path / "state") as db:
        assert db.execute("SELECT count(*) FROM site").fetchone() == (0,)


def test_future_placeholder_rows_are_skipped(tmp_path):
    rows = [
        *(f"{time},0.5" for time in make_times(4)),
        "2061-01-01 00:00:00,0.0",
        "2061-01-01 01:00:00,",
    ]
    run_import(
        write_config(tmp_path, FLAT_CONFIG), write_lines(tmp_path, "time,Usage (kWh)", *rows)
    )
    assert list(read_hourly_kwh(tmp_path, "flat").values()) == [0.5] * 4
