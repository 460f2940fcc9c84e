"""The layouts of real exports give the right energy at the right time, without numpy warnings."""

import zipfile
from datetime import timedelta

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.files.buildings import read_records
from loadlens.files.homes import read_homes
from tests.support.exports import EXPORTS, HOURLY_KWH, START, Export, iter_intervals
from tests.support.tables import (
    make_loads,
    make_options,
    make_times,
    parse_unix_time,
    read_single_home,
    write_lines,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def write_export(directory, header, row, name="meter.csv"):
    return write_lines(directory, Export(header, 60, row).build_text(), name=name)


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_export_gives_the_hourly_load(tmp_path, export):
    home = read_single_home(write_lines(tmp_path, export.build_text()), **export.options)
    assert home.mains_kwh == pytest.approx(HOURLY_KWH, abs=1e-3)
    assert home.start_s[0] == parse_unix_time(str(START)) - 3600 * export.utc_offset_h
    assert set(home.offset_s) == {3600 * export.utc_offset_h}


def test_energy_dashboard_sums_tariffs_and_flows(tmp_path):
    rows = list(iter_intervals(60))

    def format_row(prefix, get_kwh):
        return ",".join([prefix, *(str(get_kwh(row)) for row in rows)])

    path = write_lines(
        tmp_path,
        format_row("entity_id,type,unit", lambda r: f"{r.start:%FT%T}.000Z"),
        format_row("sensor.a,grid_consumption,kWh", lambda r: r.imported / 2 if r.day else ""),
        format_row("sensor.b,grid_consumption,kWh", lambda r: "" if r.day else r.imported / 2),
        format_row("sensor.c,grid_consumption_cost,EUR", lambda r: 9),
        format_row("sensor.d,grid_return,kWh", lambda r: r.exported / 2),
        format_row("sensor.e,battery_in,kWh", lambda r: r.exported / 2),
        format_row("sensor.f,battery_out,kWh", lambda r: r.imported / 2),
        format_row("sensor.g,solar_production,kWh", lambda r: r.solar),
        format_row("sensor.h,gas_consumption,kWh", lambda r: 3),
        format_row("sensor.dishwasher_energy,device_consumption,kWh", lambda r: r.kwh / 4),
        format_row("sensor.pv_cabinet_fan,device_consumption,kWh", lambda r: 0.01),
        format_row(",calculated_total_consumption,kWh", lambda r: r.kwh),
    )
    home = read_single_home(path)
    assert home.mains_kwh == pytest.approx(HOURLY_KWH)
    assert home.measured_kwh["dishwasher"] == pytest.approx(np.array(HOURLY_KWH) / 4)


@pytest.mark.parametrize(
    "header", ["Meter B (kWh)", "Tariff 2 (kWh)", "Garage (kWh)", "Heat pump (kWh)"]
)
def test_unexplained_energy_column_is_an_error(tmp_path, header):
    path = write_export(
        tmp_path, f"time,Usage (kWh),{header}", lambda r: f"{r.start},{r.kwh},{2 + r.solar}"
    )
    with pytest.raises(InputError, match="may be energy that 'Usage"):
        read_single_home(path)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp,mains,solar,consumed", "{r.start},{r.imported},{r.solar},{r.kwh}"),
        ("timestamp,mains,mains_t2", "{r.start},{r.kwh},0.1"),
        ("timestamp,mains,tariff2", "{r.start},{r.kwh},0.1"),
    ],
)
def test_tidy_file_with_a_total_or_a_second_tariff_is_an_error(tmp_path, header, row):
    with pytest.raises(InputError, match="may be energy that 'mains'"):
        read_single_home(write_export(tmp_path, header, row))


@pytest.mark.parametrize(
    ("header", "get_value"),
    [
        ("floor_area", lambda r: 120),
        ("sqm", lambda r: 120),
        ("has_ev", lambda r: 1),
        ("ev", lambda r: 3),
        ("away", lambda r: int(r.start.hour == 3)),
        ("hdd", lambda r: 0.1),
        ("wind", lambda r: 2.5 + r.solar),
    ],
)
def test_column_that_cannot_be_a_submeter_is_not_one(tmp_path, header, get_value):
    path = write_export(
        tmp_path,
        f"timestamp,mains,sauna,{header}",
        lambda r: f"{r.start},{r.kwh},{r.kwh / 2},{get_value(r)}",
    )
    assert list(read_single_home(path).measured_kwh) == ["sauna"]


@pytest.mark.parametrize("zone", [None, "America/Chicago"])
@pytest.mark.parametrize("header", ["start", "end"])
def test_repeated_hour_that_begins_with_the_old_offset_keeps_its_rows(tmp_path, header, zone):
    times = make_times(16, 15, START.replace(2024, 11, 3))
    times = [*times[:9], *times[5:]]
    path = write_lines(tmp_path, f"{header},kWh", *(f"{time},0.25" for time in times))
    assert read_single_home(path, zone=zone).mains_kwh.sum() == pytest.approx(5)


def test_block_of_zeros_between_repeated_titles_is_dropped(tmp_path):
    title = (
        "Interval Blockdata for period starting:, 2024-01-15 00:00  for 2 days\nPeriod,Usage (kWh)"
    )
    blocks = [Export(title, 60, row).build_text() for row in ("{r.start},{r.kwh}", "{r.start},0")]
    assert read_single_home(write_lines(tmp_path, *blocks)).mains_kwh.tolist() == HOURLY_KWH


def test_reading_without_a_time_is_not_taken_for_a_total(tmp_path):
    path = write_export(tmp_path, "time,kWh", lambda r: f"{r.start if r.solar < 3 else ''},{r.kwh}")
    with pytest.raises(InputError, match="line 14: '' is not a time"):
        read_single_home(path)


def test_files_of_one_phase_each_are_summed(tmp_path):
    paths = [
        write_export(
            tmp_path, f"time,Active energy kWh ({phase})", "{r.start},{r.kwh}", f"{phase}.csv"
        )
        for phase in "ABC"
    ]
    assert read_single_home(*paths).mains_kwh == pytest.approx(3 * np.array(HOURLY_KWH))


def test_archive_is_one_home_without_its_gas_file(tmp_path):
    header, *lines = EXPORTS["n3rgy"].build_text().splitlines()
    with zipfile.ZipFile(tmp_path / "usage.zip", "w") as archive:
        archive.writestr("../electric_1.csv", "\n".join([header, *lines[:48]]))
        archive.writestr("data/electric_2.csv", "\n".join([header, *lines[48:]]))
        archive.writestr("natural_gas.csv", "\n".join([header, *(f"{line}9" for line in lines)]))
        archive.writestr("__MACOSX/._electric_1.csv", b"\0\5")
    (home,) = read_homes(str(tmp_path / "usage.zip"))
    assert (home.home, home.mains_kwh.tolist()) == ("usage", pytest.approx(HOURLY_KWH))
    assert not (tmp_path / "electric_1.csv").exists()
    with pytest.raises(InputError, match="not a readable zip archive"):
        read_single_home(write_lines(tmp_path, "text", name="broken.zip"))


def write_point(directory, name, values, start=START):
    rows = zip(make_times(len(values), 15, start), values, strict=True)
    lines = (f"{time:%d-%b-%y %I:%M:%S %p} CDT,{{}},{{ok}},{value}" for time, value in rows)
    return write_lines(
        directory, "history:Station/Point\n\nTimestamp,Trend Flags,Status,Value", *lines, name=name
    )


def test_files_of_one_point_each_are_named_after_the_file(tmp_path):
    paths = [
        write_point(
            tmp_path, f"{name}_2024-01-{15 + day}.csv", [base + day] * 96, START + timedelta(day)
        )
        for day in (0, 1)
        for name, base in (("zone", 20), ("supply", 14))
    ]
    columns = read_records(paths).columns
    assert (columns["zone"][[0, -1]].tolist(), columns["supply"][-1]) == ([20, 21], 15)
    assert set(columns) == {"zone", "supply"}
    assert list(read_records(paths, period_s=900, expected={"zone": None}).columns) == ["zone"]


def test_consecutive_files_of_one_point_stay_one_variable(tmp_path):
    paths = [
        write_point(tmp_path, name, make_loads(96), START + timedelta(day))
        for day, name in enumerate(("old.csv", "new.csv"))
    ]
    assert len(read_records(paths).columns["Value"]) == 192


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        (
            "#group,false,false,true,true,false,false,true,true,true\n"
            ",result,table,_start,_stop,_time,_value,_field,_measurement,room",
            ",,{index},2024-01-01T00:00:00Z,2024-02-01T00:00:00Z,{time:%FT%T}Z,{value},co2,air,{name}",
            ["a", "b"],
        ),
        (
            "Date / Time,Name Path Reference,Object Name,Object Value",
            "{time:%m/%d/%Y %I:%M:%S %p},NAE1/FC-1.{index}.Present Value,ZN-T-{name},{value}",
            ["ZN-T-a", "ZN-T-b"],
        ),
        ("time,zone,co2", "{time},{name},{value}", ["a co2", "b co2"]),
    ],
    ids=["influxdb", "metasys", "tag"],
)
def test_text_columns_that_distinguish_rows_name_the_variables(tmp_path, header, row, names):
    lines = [
        row.format(index=index, name=name, time=time, value=index + value)
        for index, name in enumerate("ab")
        for time, value in zip(make_times(30, 15), make_loads(30), strict=True)
    ]
    records = read_records(write_lines(tmp_path, header, *lines), make_options())
    assert list(records.columns) == names
    assert records.columns[names[1]] == pytest.approx(1 + np.array(make_loads(30)))


def test_spellings_of_a_label_are_one_variable(tmp_path):
    labels = ["Grid import", "GRID\N{NO-BREAK SPACE}IMPORT."]
    path = write_export(
        tmp_path, "time,type,kWh", lambda r: f"{r.start},{labels[r.start.hour == 3]},{r.kwh}"
    )
    assert read_single_home(path).mains_kwh.tolist() == HOURLY_KWH


def test_spellings_of_a_home_stay_apart_with_a_warning(tmp_path, caplog):
    path = write_export(tmp_path, "home,timestamp,mains", "flat,{r.start},1\nFlat,{r.start},2")
    assert [home.home for home in read_homes(path)] == ["flat", "Flat"]
    assert "'flat', 'Flat' are read as different homes" in caplog.text
