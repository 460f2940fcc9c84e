"""Engineering checks on synthetic equipment: which are offered, and what they find."""

import numpy as np
import pytest
from pydantic import ValidationError

from loadlens.errors import InputError
from loadlens.files.buildings import read_records
from loadlens.models.buildings import TEXT, Records
from loadlens.models.checks.catalog import build_checks
from loadlens.models.checks.findings import check_records
from loadlens.models.checks.monitor import CheckMonitor, MonitorState
from loadlens.models.checks.settings import CheckSettings
from tests.support.habits import MONDAY_S, get_time_s

STEPS = np.arange(14 * 96)
DAYS, HOURS = STEPS // 96, STEPS % 96 / 4
IS_OCCUPIED = (DAYS % 7 < 5) & (HOURS >= 7) & (HOURS < 18)
OFFICE_HOURS = {"from": "07:00", "to": "18:00", "days": ["mon", "tue", "wed", "thu", "fri"]}


def make_records(columns, units=None, period_s=900):
    count = max(np.size(column) for column in columns.values())
    arrays = {name: np.broadcast_to(column, count) for name, column in columns.items()}
    arrays = {n: a.astype(object if a.dtype.kind == "U" else float) for n, a in arrays.items()}
    start_s = MONDAY_S + period_s * np.arange(count)
    return Records(arrays, units or {}, start_s, 0 * start_s, period_s)


def select_hours(day, from_h, until_h):
    return (day == DAYS) & (from_h <= HOURS) & (until_h > HOURS)


def find_faults(records, **keys):
    """Return the day indices of the faults of each failed check, by kind and subject."""
    settings = CheckSettings.model_validate(keys)
    return {
        (finding.check.kind, finding.check.subject): [day.day - 1 for day in finding.days]
        for finding in check_records(records, settings, settings.calendar)
        if finding.faults
    }


def list_offers(names, **units):
    checks = build_checks(CheckSettings(), dict.fromkeys(names, "") | units)
    return {(check.kind, check.subject) for check in checks}


@pytest.mark.parametrize(
    "names",
    [
        ["ahu1_sat", "ahu1_sat_sp", "ahu2_sat"],
        ["AHU-1 Discharge Air Temp", "AHU-01 Discharge Air Temp Setpoint"],
        ["SaTemp", "SaTempSP"],
        ["supply_air", "supply_air_setpoint"],
        ["Zone 3 Temperature", "Zone 3 Cooling Set Point", "Zone 4 Temperature"],
        ["room_temp", "setpoint"],
        ["chw_supply_temp", "chw_supply_temp_sp", "hw_supply_temp"],
        ["DuctStatic", "DuctStaticSPt"],
        ["vav7.airflow", "vav7.airflow_stpt"],
    ],
)
def test_set_point_is_paired_with_its_measurement(names):
    assert list_offers(names) == {("setpoint", names[0])}


@pytest.mark.parametrize(
    "names",
    [
        ["ahu1_sat", "ahu2_sat_sp"],
        ["zone_temp", "zone_temp_max_sp", "zone_unocc_heating_sp"],
        ["ahu1_htg_vlv", "ahu2_clg_vlv"],
        ["outdoor_temp", "outdoor_temp_setpoint"],
        ["exterior_lights", "server_fan_speed", "occupancy"],
        ["lights", "electricity"],
        ["building_pressure", "building_pressure_sp"],
    ],
)
def test_unrelated_points_get_no_check(names):
    assert list_offers(names) == set()


def test_different_units_and_heat_meters_get_no_check():
    assert not list_offers([], sat="°C", sat_sp="°F", heating="kWh", cooling="kWh")


@pytest.mark.parametrize(("scale", "offset", "full_scale"), [(1, 0, 100), (1.8, 32, 1)])
def test_air_handler_faults_are_found_in_either_unit_and_start_up_is_not(scale, offset, full_scale):
    noise = np.random.default_rng(0).normal(0, 0.4, len(STEPS))
    supply = np.where(IS_OCCUPIED & (HOURS >= 7.75), 13, 24) + noise
    supply[select_hours(2, 10, 13)] += 5
    cooling, heating = 0.5 * IS_OCCUPIED, 0.4 * select_hours(8, 9, 12)
    mixed = np.where(select_hours(9, 12, 16), 32, 24.5)
    columns = {"sat": supply, "sat_sp": 13, "mat": mixed, "rat": 23, "oat": 33}
    columns = {f"ahu1_{name}": scale * value + offset for name, value in columns.items()}
    columns |= {"ahu1_clg_vlv": cooling * full_scale, "ahu1_htg_vlv": heating * full_scale}
    columns |= {"ahu1_oa_dmpr": 0.15 * full_scale, "occupied": IS_OCCUPIED}
    columns["ahu1_fan_status"] = np.where(IS_OCCUPIED | (DAYS == 5), "On", "Off")
    assert find_faults(make_records(columns)) == {
        ("setpoint", "ahu1_sat"): [2],
        ("running_unoccupied", "ahu1_fan_status"): [5],
        ("heating_with_cooling", "ahu1_htg_vlv"): [8],
        ("outdoor_damper", "ahu1_oa_dmpr"): [9],
    }


def test_coil_and_sensor_faults_are_found():
    valve = np.select([DAYS == 1, DAYS == 3], [100, 0], 50)
    supply = np.where(DAYS == 1, 23, 13)
    columns = {"sat": supply, "mat": np.where(DAYS == 4, 40, 24), "rat": 23, "oat": 28}
    assert find_faults(make_records(columns | {"cooling_valve": valve, "fan_status": 1})) == {
        ("ineffective_coil", "cooling_valve"): [1],
        ("passing_valve", "cooling_valve"): [3],
        ("mixed_air", "mat"): [4],
    }


def test_night_setback_and_a_warm_heated_room_are_not_faults():
    setpoint = np.where(IS_OCCUPIED, 21, 15)
    assert not find_faults(make_records({"zone_temp": 20, "zone_temp_sp": setpoint}))
    assert not find_faults(make_records({"zone_temp": 27, "heating_setpoint": setpoint}))
    assert find_faults(make_records({"zone_temp": 17, "heating_setpoint": setpoint}))


@pytest.mark.parametrize(("cycle_minutes", "is_fault"), [(6, True), (10, True), (20, False)])
def test_short_cycling_is_found_in_a_meter(cycle_minutes, is_fault):
    kw = np.where(np.arange(600) % cycle_minutes < cycle_minutes / 2, 8, 0.2)
    records = make_records({"compressor_1": kw}, {"compressor_1": "kW"}, period_s=60)
    assert bool(find_faults(records)) == is_fault


def test_load_on_a_holiday_is_unoccupied_and_its_energy_is_summed():
    records = make_records({"lighting": np.where(IS_OCCUPIED, 4, 0.2)}, {"lighting": "kW"})
    settings = CheckSettings(occupancy=OFFICE_HOURS, holidays="2024-01-03")
    (finding,) = check_records(records, settings, settings.calendar)
    assert finding.faults == [(get_time_s(2, 7), get_time_s(2, 18))]
    assert finding.totals.kwh == 44


@pytest.mark.parametrize(
    ("keys", "expected_days"),
    [
        ({"variable": "a b", "setpoint": "c", "tolerance": 2}, [1, 5]),
        ({"variable": "a b", "setpoint": "c", "tolerance": 2, "while": "occupied"}, [1]),
        ({"variable": "a b", "setpoint": 20, "tolerance": 2, "minutes": 30}, [1, 3, 5]),
        ({"variable": "a b", "setpoint": 20, "tolerance": 3}, None),
        ({"variable": "a b", "max": "c + 2.5"}, [1]),
        ({"variable": "a b", "min": 18, "while": ["mode = NIGHT", "c >= 20"]}, [5]),
        ({"never": ["a b<c - 1", "unoccupied"]}, [5]),
        ({"never": ["not mode != day", "a b > 21"]}, [1]),
    ],
)
def test_declared_check(keys, expected_days):
    values = 20.0 + 3 * (select_hours(1, 9, 10) | select_hours(3, 9, 9.75))
    values[select_hours(5, 9, 11)], values[DAYS == 8] = 17, np.nan
    records = make_records({"a b": values, "c": 20, "mode": np.where(IS_OCCUPIED, "day", "night")})
    faults = find_faults(records, check=[{"name": "x", **keys}], occupancy=OFFICE_HOURS)
    assert faults.get(("check", "x")) == expected_days


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"variable": "air", "setpoint": 1}, "tolerance is missing"),
        ({"variable": "air"}, "give one test"),
        ({"variable": "air", "min": 3, "max": 2}, "swap them"),
        ({"variable": "ait", "max": 2}, "'ait' is not a variable; the most similar ones are air"),
        ({"variable": "mode", "max": 2}, "mode is text"),
        ({"variable": "air", "max": 2, "while": "occupied"}, "set the building's occupancy"),
        ({"variable": "air", "max": 2, "wastes": "air"}, "air is not a meter"),
        ({"never": "air > 1 and air < 2"}, "several comparisons"),
        ({"never": "air > nan"}, "'nan' is not a variable"),
        ({"never": "print(air)"}, "neither a variable nor a comparison"),
        ({"never": "mode > 1"}, "only with = or !="),
    ],
)
def test_invalid_check_names_its_cause(keys, message):
    with pytest.raises((InputError, ValidationError), match=message):
        find_faults(make_records({"air": [1], "mode": ["a"]}), check=[{"name": "x", **keys}])


def test_declared_test_replaces_the_usual_one_and_usual_checks_can_be_disabled():
    units, check = (
        {"sat": "", "sat_sp": "", "fan": TEXT},
        {"name": "x", "variable": "sat", "max": 9},
    )
    for usual, expected in ((True, ["check", "short_cycling"]), (False, ["check"])):
        settings = CheckSettings(check=[check], usual_checks=usual)
        assert [check.kind for check in build_checks(settings, units)] == expected


def monitor_records(records, batch_size):
    settings, state, points = CheckSettings(), MonitorState(), []
    checks = build_checks(settings, dict.fromkeys(records.columns, ""))
    for first in range(0, len(records), batch_size):
        batch = records.select_rows(slice(first, first + batch_size))
        points += CheckMonitor(checks, settings.calendar, state).evaluate_records(batch, 2**40)
    return list({point[:3]: point for point in points}.values())


def test_alerts_stay_open_overnight_and_do_not_depend_on_batches():
    is_faulty = (DAYS <= 1) | ((DAYS >= 3) & (DAYS <= 7) & (HOURS >= 15))
    records = make_records({"sat": 13 + 6 * is_faulty, "sat_sp": 13, "occupied": IS_OCCUPIED})
    points = monitor_records(records, len(records))
    assert [(point.time_s, point.active) for point in points] == [
        (get_time_s(0, 7.75), True),
        (get_time_s(2, 8.75), False),
        (get_time_s(3, 15.75), True),  # recurs each afternoon, so passing mornings do not close it
        (get_time_s(11, 17.75), False),
    ]
    assert "22 hours, 6 degrees too high on average" in points[1].message
    assert monitor_records(records, 3) == points


def test_labelled_air_handler_days(data_dir):
    records = read_records([data_dir / "buildings/air-handler-faults.csv.gz"])
    days = {day + 1 for days in find_faults(records).values() for day in days}
    assert days == {11, 12, 14, 15, 22}  # the faults of 18 and 19 September are missed
