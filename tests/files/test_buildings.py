from datetime import datetime

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.files.buildings import read_records
from tests.support.tables import make_options, make_times, parse_unix_time, write_lines


def get_column_lists(records):
    return {name: values.tolist() for name, values in records.columns.items()}


@pytest.mark.parametrize(
    "lines",
    [
        ["Fan,Load", "on,None", "off,High", "on,"],
        ["Plant room", "", "Fan;Load", "on;None", "Fan;Load", "off;High", "on;#N/A"],
        [",Fan,Load", "0,on,None", "1,off,High", "2,on,"],
    ],
)
def test_text_columns_are_read_unchanged(tmp_path, lines):
    records = read_records([write_lines(tmp_path, *lines)])
    assert get_column_lists(records) == {"Fan": ["on", "off", "on"], "Load": ["None", "High", None]}
    assert records.start_s is None


def test_spelling_variants_are_normalized_to_one_state(tmp_path):
    path = write_lines(
        tmp_path, "Load,Zone", "Élevé,a", "ÉLEVÉ,A", "Élevé,a", "E\u0301leve\u0301.,a"
    )
    assert get_column_lists(read_records([path])) == {
        "Load": ["Élevé"] * 4,
        "Zone": ["a", "A", "a", "a"],
    }


def test_a_unit_in_brackets_is_not_part_of_the_name(tmp_path):
    rows = (
        f"{time},{watts},21.5,7" for time, watts in zip(make_times(2), (1500, 500), strict=True)
    )
    records = read_records([write_lines(tmp_path, "Time,Pump (W),Air [°C],Room (east)", *rows)])
    assert get_column_lists(records) == {
        "Pump": [1.5, 0.5],
        "Air": [21.5] * 2,
        "Room (east)": [7] * 2,
    }
    assert (records.units, records.period_s) == ({"Pump": "kW", "Air": "°C"}, 3600)


def test_quarter_hour_aggregation_depends_on_the_variable_kind(tmp_path):
    heat_and_mode = [("1,3", "on"), ("2,9", "off"), ("1,3", "on")] * 3
    rows = (
        f"{time},{heat_and_mode[index][0]},{900 + index},{index},{heat_and_mode[index][1]}"
        for index, time in enumerate(make_times(7, 5))
    )
    path = write_lines(tmp_path, "time,heat_kwh,fan_kw,meter_kwh,air,mode", *rows)
    first_two = {
        name: v[:2] for name, v in get_column_lists(read_records([path], period_s=900)).items()
    }
    assert first_two == {
        "heat_kwh": [4, 4],
        "fan_kw": [5, 5],
        "meter_kwh": [3, 3],
        "air": [1, 4],
        "mode": ["on", "on"],
    }


def test_hourly_energy_and_gauges_are_upsampled_without_the_estimated_flag(tmp_path):
    path = write_lines(
        tmp_path,
        "time,heat_kwh,air",
        *map("{},{},{}".format, make_times(2), (8, 4), (5, 6), strict=True),
    )
    records = read_records([path], period_s=900)
    assert get_column_lists(records) == {"heat_kwh": [2] * 4 + [1] * 4, "air": [5] * 4 + [6] * 4}
    assert not records.estimated


def test_long_format_is_pivoted_to_a_column_per_entity(tmp_path):
    states = [("air", 20, "00:00"), ("air", 23, "00:10"), ("air", 23, "00:30")]
    states += [("door", "shut", "00:00"), ("door", "open", "00:16")]
    rows = (f"{entity},{state},2024-01-15T{time}:00.000Z" for entity, state, time in states)
    records = read_records([write_lines(tmp_path, "entity_id,state,last_changed", *rows)])
    assert get_column_lists(records) == {"air": [21, 23], "door": ["shut", "open"]}


def test_timestamps_are_generated_from_first_time_and_step(tmp_path):
    path = write_lines(tmp_path, "kW,air", "4,20", "8,21")
    with pytest.raises(InputError, match="--first-time"):
        read_records([path], period_s=900)
    options = make_options("America/Phoenix", first_time=datetime(2024, 1, 15), step_s=3600)
    records = read_records([path], options, 900)
    assert records.start_s[0] == parse_unix_time("2024-01-15T00:00-07:00")
    assert get_column_lists(records)["kW"] == [4] * 4 + [8] * 4


def test_steel_plant_midnight_timestamps_end_their_day(data_dir):
    records = read_records([data_dir / "buildings/steel-plant.csv"])
    assert records.start_s.tolist() == list(
        range(parse_unix_time("2018-01-01"), parse_unix_time("2019-01-01"), 900)
    )
    # The NSM column is the number of seconds from midnight to the end of each row.
    assert records.columns["NSM"].tolist() == ((records.start_s + 900) % 86400).tolist()


def test_lbnl_headerless_files_are_joined_on_time(data_dir):
    paths = [data_dir / f"buildings/lbnl-{name}.csv" for name in ("kw", "temperature")]
    records = read_records(paths, make_options("America/Los_Angeles"))
    assert (records.start_s[0], records.period_s) == (
        parse_unix_time("2013-08-01T00:00-07:00"),
        900,
    )
    kw, temperatures = (np.genfromtxt(path, delimiter=",")[:, 1] for path in paths)
    assert records.columns["lbnl-kw"][: len(kw)] == pytest.approx(kw, nan_ok=True)
    assert records.columns["lbnl-temperature"] == pytest.approx(
        np.repeat(temperatures, 4), nan_ok=True
    )


@pytest.mark.parametrize(
    ("name", "row_count", "numeric_count", "period_s"),
    [
        ("air-handler-faults.csv.gz", 15839, 15, 60),
        ("asu-campus.csv", 23807, 12, None),
        ("house-29-columns.csv.gz", 19735, 28, 600),
        ("paper-example.csv", 2976, 0, None),
    ],
)
def test_published_tables_keep_every_row_and_column(
    data_dir, name, row_count, numeric_count, period_s
):
    records = read_records([data_dir / "buildings" / name])
    assert (len(records), records.period_s) == (row_count, period_s)
    assert sum(values.dtype == float for values in records.columns.values()) == numeric_count


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_numbered_sensor_columns_are_not_read_as_intervals_of_a_day(tmp_path, has_timestamps):
    names = [f"P{number + 1}" for number in range(24)]
    rows = (f"{time}," * has_timestamps + ",".join(["1"] * 24) for time in make_times(3))
    path = write_lines(tmp_path, "time," * has_timestamps + ",".join(names), *rows)
    assert list(read_records([path]).columns) == names


@pytest.mark.parametrize(
    ("header", "expected", "expected_unit"),
    [
        ("outdoor", None, None),
        ("dew_point", None, None),
        ("outdoor_lights", None, "kW"),
        ("lobby", {"load": "kW", "lobby": "°C"}, "°C"),
    ],
)
def test_the_unit_option_applies_only_to_energy(tmp_path, header, expected, expected_unit):
    rows = (f"2024-01-01T00:{minute:02}Z,2000,21" for minute in range(0, 60, 15))
    path = write_lines(tmp_path, f"time,load,{header}", *rows)
    records = read_records([path], make_options(unit="W"), expected=expected)
    assert (records.columns["load"][0], records.units.get(header)) == (2, expected_unit)
    assert records.columns[header][0] == (0.021 if expected_unit == "kW" else 21)
