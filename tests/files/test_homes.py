import random
from itertools import accumulate

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.files.homes import is_home_file, read_homes
from tests.support.solar import make_solar_home
from tests.support.tables import (
    make_loads,
    make_options,
    make_times,
    parse_unix_time,
    read_single_home,
    read_single_home_channels,
    write_lines,
)


def read_mains(*paths):
    return read_single_home_channels(*paths)["mains"]


def write_table(directory, header, minutes, *columns, name="meter.csv"):
    rows = zip(make_times(len(columns[0]), minutes), *columns, strict=True)
    return write_lines(directory, header, *(",".join(map(str, row)) for row in rows), name=name)


@pytest.mark.parametrize("minutes", [1, 5, 15, 30, 60])
@pytest.mark.parametrize("kind", ["W", "kWh", "register"])
def test_power_intervals_and_registers_give_the_same_hours(tmp_path, minutes, kind):
    kwh = np.repeat(make_loads(30), 60 // minutes) * minutes / 60
    values = {
        "W": kwh * 60_000 / minutes,
        "kWh": kwh,
        "register": list(accumulate(kwh, initial=5000)),
    }[kind]
    path = write_table(tmp_path, f"time,Meter ({kind.replace('register', 'kWh')})", minutes, values)
    home = read_single_home(path)
    assert home.start_s[0] == parse_unix_time("2024-01-15")
    assert home.mains_kwh == pytest.approx(make_loads(30))
    assert read_mains(path).coverage.tolist() == [1] * 30


def test_an_error_code_among_power_readings_is_not_energy(tmp_path):
    path = write_table(tmp_path, "time,kW", 1, [0.6] * 30 + [-8388.608] + [0.6] * 29)
    assert read_single_home(path).mains_kwh == pytest.approx([0.6])


def test_a_register_glitch_is_filtered_as_in_the_daemon(tmp_path):
    path = write_table(tmp_path, "time,kWh", 15, [5000.0, 5000.2, 0, 5000.5, 5000.6])
    assert read_single_home(path, kind="register").mains_kwh == pytest.approx([0.6])


def test_an_ambiguous_daily_counter_requires_a_kind_or_a_known_header(tmp_path):
    daily_counter_kwh = [0.5 * (hour % 24) for hour in range(72)]
    with pytest.raises(InputError, match="--kind register if it is one"):
        read_single_home(write_table(tmp_path, "time,kWh", 60, daily_counter_kwh))
    assert (
        np.nanmax(
            read_single_home(
                write_table(tmp_path, "time,Today kWh", 60, daily_counter_kwh)
            ).mains_kwh
        )
        == 0.5
    )


def test_a_constant_register_is_not_read_as_interval_energy(tmp_path):
    header = "time,Import T1 kWh,Import T2 kWh,Export kWh"
    home = read_single_home(write_table(tmp_path, header, 60, [70] * 15, range(100, 115), [5] * 15))
    assert home.mains_kwh.tolist() == [1] * 14


def test_an_error_code_among_intervals_is_not_energy(tmp_path):
    home = read_single_home(write_table(tmp_path, "time,kWh", 60, [0.5, 0.25, 99999, 0.5, 0.25]))
    assert home.mains_kwh.tolist() == [0.5, 0.25, 0.5, 0.25]


def test_a_revision_date_column_is_not_used_as_the_timestamp(tmp_path):
    rows = (f"{time:%m/%d/%Y},02/01/2024 07:11:02,{time:%H:%M},0.25" for time in make_times(8, 15))
    home = read_single_home(
        write_lines(tmp_path, "USAGE_DATE,REVISION_DATE,USAGE_START_TIME,USAGE_KWH", *rows)
    )
    assert (home.start_s[0], home.mains_kwh.tolist()) == (parse_unix_time("2024-01-15"), [1, 1])


def test_the_utc_offset_is_read_from_the_header(tmp_path):
    home = read_single_home(
        write_table(tmp_path, "Time (UTC+2),kWh", 60, make_loads(3)), zone="Europe/London"
    )
    assert home.start_s[0] == parse_unix_time("2024-01-14T22:00")


def test_a_gap_is_interpolated_for_a_register_and_missing_for_power(tmp_path):
    def read_without_middle_rows(header, values):
        rows = list(map("{},{}".format, make_times(len(values), 15), values, strict=True))
        return read_mains(write_lines(tmp_path, header, *rows[:9], *rows[16:]))

    register = read_without_middle_rows("time,kWh", [100 + step / 4 for step in range(25)])
    assert register.value == pytest.approx([1] * 6)
    assert register.estimated.tolist() == [False, False, True, True, False, False]
    assert read_without_middle_rows("time,kW", [1] * 24).value == pytest.approx([1, 1, 0.25, 1, 1])


@pytest.mark.parametrize(("unit", "quarter_value"), [("kWh", 0.25), ("kW", 1)])
def test_a_file_may_change_its_step(tmp_path, unit, quarter_value):
    timestamps = make_times(24) + make_times(96, 15, make_times(25)[-1])
    rows = map("{},{}".format, timestamps, [1] * 24 + [quarter_value] * 96, strict=True)
    mains = read_mains(write_lines(tmp_path, f"time,{unit}", *rows))
    assert (mains.value.tolist(), mains.coverage.tolist()) == ([1] * 48, [1] * 48)


def test_the_peak_is_the_highest_quarter_hour(tmp_path):
    assert read_mains(write_table(tmp_path, "time,kWh", 15, [0.1, 0.5, 0.2, 0.1])).peak_kw == [2]


def test_a_register_is_continuous_across_files(tmp_path):
    rows = list(
        map("{},{}".format, make_times(49, 30), accumulate([0.5] * 48, initial=900), strict=True)
    )
    first = write_lines(tmp_path, "time,Import (kWh)", *rows[:24], name="1.csv")
    second = write_lines(tmp_path, "TIME,import [kWh]", *rows[24:], name="2.csv")
    home = read_single_home(second, first)
    assert home.mains_kwh.tolist() == [1] * 24
    assert not read_mains(second, first).estimated.any()


def test_a_later_file_overwrites_an_hour_with_a_warning(tmp_path, caplog):
    first = write_table(tmp_path, "time,kWh", 60, [0.5, 0.4, 0.1], name="1.csv")
    second = write_table(tmp_path, "time,kWh", 60, [0.5, 0.4, 0.7, 0.2], name="2.csv")
    assert read_single_home(first, second).mains_kwh.tolist() == [0.5, 0.4, 0.7, 0.2]
    assert "different values for 2024-01-15 02:00" in caplog.text


def test_an_unrecognized_home_column_raises_instead_of_merging_homes(tmp_path):
    rows = [f"{time},{flat},{kwh}" for time in make_times(9) for flat, kwh in (("x", 1), ("y", 2))]
    path = write_lines(tmp_path, "time,Wohnung,kWh", *rows)
    with pytest.raises(InputError, match="--column 'home=Wohnung'"):
        read_single_home(path)
    homes = read_homes([path], make_options(columns=(("home", "wohnung"),)))
    assert [(home.home, home.mains_kwh.sum()) for home in homes] == [("x", 9), ("y", 18)]


def test_homes_may_be_interleaved_and_split_across_files(tmp_path, monkeypatch):
    monkeypatch.setattr("loadlens.files.formats.delimited.BLOCK_CHARS", 9_000)
    monkeypatch.setattr("loadlens.files.external_sort.MAX_BUFFER_BYTES", 5_000)
    rows = [
        f"{home:03},{time},{home + hour / 100}"
        for hour, time in enumerate(make_times(50))
        for home in range(20)
    ]
    shuffled_rows = random.Random(1).sample(rows[400:], 600)
    paths = [
        write_lines(tmp_path, "home,timestamp,mains", *part, name=f"{number}.csv")
        for number, part in enumerate((rows[:400], shuffled_rows[:300], shuffled_rows[300:]))
    ]
    homes = list(read_homes(paths))
    assert [home.home for home in homes] == [f"{home:03}" for home in range(20)]
    for number, home in enumerate(homes):
        assert home.mains_kwh == pytest.approx(number + np.arange(50) / 100)


def test_the_home_name_defaults_to_the_file_name(tmp_path):
    paths = [
        write_table(tmp_path, "time,kWh", 60, make_loads(3), name=f"{name}.csv") for name in "ab"
    ]
    assert [home.home for home in read_homes(paths)] == ["a", "b"]


def test_a_tidy_file_has_custom_categories_and_gross_mains(tmp_path):
    header = "timestamp,mains,Sauna,laundry,ev,solar,outdoor_c"
    path = write_table(tmp_path, header, 60, [2, 3], [1, ""], [0, 1], ["", ""], [4, 0], [-2, 1])
    home, channels = read_single_home(path), read_single_home_channels(path)
    assert home.mains_kwh.tolist() == [2, 3]
    assert list(home.measured_kwh) == ["Sauna", "laundry"]
    assert np.array_equal(home.measured_kwh["Sauna"], [1, np.nan], equal_nan=True)
    assert channels["solar"].value.tolist() == [4, 0]
    assert channels["temperature"].value.tolist() == [-2, 1]


def test_import_export_and_solar_give_the_gross_load(tmp_path):
    header = "time,Grid import (kWh),Grid export (kWh),PV (kWh)"
    home = read_single_home(
        write_table(tmp_path, header, 60, [1, 0, 0.2], [0, 2, 0], [0, 2.5, 0.3])
    )
    assert home.mains_kwh == pytest.approx([1, 0.5, 0.5])


def test_an_hour_that_exports_without_metered_generation_is_unsplit(tmp_path, caplog):
    path = write_table(tmp_path, "time,Net (kWh)", 60, [0.4, 0.3, -2, 0.2])
    home = read_single_home(path)
    assert np.array_equal(home.mains_kwh, [0.4, 0.3, np.nan, 0.2], equal_nan=True)
    assert home.load_kwh.tolist() == [0.4, 0.3, 0.4, 0.2]
    assert "0.4 kWh of estimated self-consumption" in caplog.text
    assert read_single_home_channels(path)["export"].value.tolist() == [0, 0, 2, 0]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("L1 (kW),L2 (kW),L3 (kW)", ([1, 1], [0.5, 1], [0.5, 1])),
        ("Import T1 (kWh),Import T2 (kWh)", ([2, ""], ["", 3])),
        ("Import T1 (kW),Import T2 (kW)", ([2, ""], ["", 3])),
        ("Total (kW),L1 (kW),Voltage (V)", ([2, 3], [1, 1], [230, 231])),
        ("Usage (kWh),Max demand (kW),Cost", ([2, 3], [7, 9], ["$0.30", "$0.45"])),
    ],
)
def test_phases_and_tariffs_are_summed_unless_there_is_a_total(tmp_path, header, columns):
    mains = read_mains(write_table(tmp_path, f"time,{header}", 60, *columns))
    assert (mains.value.tolist(), mains.coverage.tolist()) == ([2, 3], [1, 1])


def test_a_missing_unit_raises_an_error_that_names_the_option(tmp_path):
    path = write_table(tmp_path, "time,value", 15, [400, 200, 600, 400])
    with pytest.raises(InputError, match=r"'value' names no unit. Give --unit"):
        read_single_home(path)
    assert read_single_home(path, unit="W").mains_kwh == pytest.approx([0.4])
    assert read_single_home(path, unit="Wh").mains_kwh == pytest.approx([1.6])
    assert read_single_home(path, columns=(("mains (Wh)", "value"),)).mains_kwh == pytest.approx(
        [1.6]
    )


@pytest.mark.parametrize(
    ("header", "minutes", "values", "options", "message"),
    [
        ("time,mains", 60, [[400, 380, 950]], {}, "too much for a home's kWh.*--unit"),
        ("time,A (kWh),B (kWh)", 60, [[1, 2], [2, 1]], {}, "which of .* --column mains=HEADER"),
        ("time,kWh", 1440, [make_loads(9)], {}, "a row every 24 hours"),
        ("time,mains", 1440, [make_loads(9)], {}, "a row every 24 hours"),
        ("time,kWh", 60, [[1, 2]], {"ignore": ("kwhh",)}, "no column 'kwhh'"),
        ("time,value", 60, [[1, 2]], {"unit": "W", "kind": "register"}, "--kind register needs"),
        ("time,kWh,kWh", 60, [[1, 2], [2, 1]], {}, "two columns are called"),
    ],
)
def test_ambiguous_input_raises_an_input_error(tmp_path, header, minutes, values, options, message):
    with pytest.raises(InputError, match=message):
        read_single_home(write_table(tmp_path, header, minutes, *values), **options)


def test_utility_export_with_a_preamble_and_type_and_unit_columns(tmp_path):
    rows = [
        f"{kind} usage,{time:%Y-%m-%d,%H:00,%H:59},{kwh},{unit},$0.15,"
        for kind, unit in (("Electric", "kWh"), ("Natural gas", "therms"))
        for time, kwh in zip(make_times(30), make_loads(30), strict=True)
    ]
    preamble = ("Name,A CUSTOMER", 'Address,"1 MAIN ST, TOWN"', "Account Number,123", "")
    header = "TYPE,DATE,START TIME,END TIME,USAGE,UNITS,COST,NOTES"
    assert read_single_home(
        write_lines(tmp_path, *preamble, header, *rows)
    ).mains_kwh.tolist() == make_loads(30)


def test_utility_export_with_the_unit_in_the_preamble(tmp_path):
    rows = (
        f'"77","{time:%m/%d/%Y","%I:%M %p}","15","0.2500","0.0000","0.2500"'
        for time in make_times(96, 15)
    )
    preamble = ("Meter Number,77", "Reading Start,1/15/2024 00:00", "Total Usage,24", "UOM,kWh")
    header = "Meter Number,Date,Start Time,Duration,Consumption,Generation,Net"
    home = read_single_home(write_lines(tmp_path, *preamble, header, *rows))
    assert (home.home, home.mains_kwh.tolist()) == ("77", [1] * 24)


def test_utility_export_of_mean_power_with_end_timestamps(tmp_path):
    rows = [
        f"1000,55,{kw},Active {direction} Interval (kW),{time:%d-%m-%Y %H:%M}"
        for time in make_times(5, 30)[:0:-1]
        for direction, kw in (("Import", time.hour + 1), ("Export", 0))
    ]
    header = "MPRN,Meter Serial Number,Read Value,Read Type,Read Date and End Time"
    home = read_single_home(write_lines(tmp_path, header, *rows))
    assert (home.start_s[0], home.mains_kwh.tolist()) == (parse_unix_time("2024-01-15"), [1.5, 2.5])


def write_history(directory, *states):
    rows = (
        f"sensor.{entity},{state},2024-01-15T{time_of_day}:00.000Z"
        for entity, state, time_of_day in states
    )
    return write_lines(directory, "entity_id,state,last_changed", *rows)


def test_home_assistant_states_hold_until_they_change_or_are_unavailable(tmp_path):
    path = write_history(
        tmp_path,
        ("house_power", 500, "00:00"),
        ("house_power", 2500, "02:30"),
        ("house_power", "unavailable", "03:00"),
        ("house_power", 400, "04:00"),
        ("house_power", 300, "05:00"),
        ("dishwasher_power", 0, "00:00"),
        ("dishwasher_power", 2.0, "02:30"),
        ("dishwasher_power", 0, "03:00"),
        ("door", "open", "01:00"),
    )
    home = read_single_home(path)
    assert home.mains_kwh == pytest.approx([0.5, 0.5, 1.5, np.nan, 0.4], nan_ok=True)
    assert home.measured_kwh["dishwasher"] == pytest.approx([0, 0, 1, 0, 0])


def test_home_assistant_hourly_means_have_end_timestamps(tmp_path):
    means = [("power", watts, f"0{hour}:00") for hour, watts in ((1, 100), (2, 200), (3, 300))]
    home = read_single_home(
        write_history(tmp_path, *means, ("power", 800, "03:30"), ("power", 0, "04:00"))
    )
    assert home.start_s[0] == parse_unix_time("2024-01-15")
    assert home.mains_kwh == pytest.approx([0.1, 0.2, 0.3, 0.4])


def test_home_assistant_energy_sensors_are_registers(tmp_path):
    states = [(1500.0, "00:00"), ("unknown", "00:20"), (1500.4, "01:00"), (1501.0, "02:00")]
    home = read_single_home(write_history(tmp_path, *(("grid_energy", *state) for state in states)))
    assert home.mains_kwh == pytest.approx([0.4, 0.6])


def test_a_building_table_is_not_classified_as_a_home_file(tmp_path):
    assert is_home_file(write_table(tmp_path, "time,Aggregate", 60, [1, 2]))
    assert not is_home_file(write_table(tmp_path, "time,Usage_kWh,lights", 60, [1, 2], [0, 1]))


def test_opsd_registers_give_the_gross_load(data_dir):
    path = data_dir / "exports/opsd-residential-4.csv"
    deltas_kwh = np.diff(
        np.genfromtxt(path, delimiter=",", skip_header=1, usecols=(5, 6, 8)), axis=0
    )
    home = read_single_home(path)
    assert (home.start_s[0], home.offset_s[0], home.offset_s[-1]) == (
        parse_unix_time("2015-10-04T01"),
        7200,
        3600,
    )
    submetered_kwh = np.nansum(list(home.measured_kwh.values()), axis=0)
    load_kwh = np.max([deltas_kwh @ [-1, 1, 1], deltas_kwh[:, 1], submetered_kwh], axis=0)
    is_known = ~np.isnan(load_kwh + home.mains_kwh)
    assert is_known.sum() > 2700
    assert home.mains_kwh[is_known] == pytest.approx(load_kwh[is_known])
    assert set(home.measured_kwh) == {"dishwasher", "ev", "refrigeration", "hvac", "laundry"}


def test_plegma_power_matches_the_tidy_file(data_dir):
    home = read_single_home(data_dir / "exports/plegma-house-6.csv")
    tidy = read_single_home(data_dir / "homes/measured-plegma.csv.gz")
    assert home.mains_kwh[:13] == pytest.approx(tidy.mains_kwh[:13], abs=0.01)
    for category, kwh in tidy.measured_kwh.items():
        assert home.measured_kwh[category][:13] == pytest.approx(kwh[:13], abs=0.01)


def test_refit_power_is_integrated_with_a_zero_order_hold(data_dir):
    path = data_dir / "exports/refit-house-2.csv"
    time_s, watts = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
    home = read_single_home(path, zone="Europe/London")
    assert (home.start_s[0], home.offset_s[0]) == (parse_unix_time("2013-09-17T22:00"), 3600)
    assert home.mains_kwh.sum() == pytest.approx(np.diff(time_s) @ watts[:-1] / 3.6e6, rel=0.002)


def test_decreases_of_a_net_register_are_export(tmp_path):
    _, flows_kwh = make_solar_home(2, 3)
    net_kwh = np.repeat(flows_kwh["mains"] - flows_kwh["export"], 4) / 4
    path = write_table(tmp_path, "time,Meter (kWh)", 15, np.cumsum([5000, *net_kwh]).round(5))
    channels = read_single_home_channels(path, kind="register")
    for name in ("mains", "export"):
        assert channels[name].value.sum() == pytest.approx(flows_kwh[name].sum(), rel=0.01)


@pytest.mark.parametrize(
    "register_kwh", [[57.3] * 13, [50.0] * 4 + [50.4] * 4 + [52.8] * 4 + [53.4]]
)
def test_a_frozen_or_cached_register_is_corrected_by_its_power(tmp_path, register_kwh):
    watts = [400] * 4 + [2400] * 4 + [600] * 5
    path = write_table(tmp_path, "time,Energy (kWh),Power (W)", 15, register_kwh, watts)
    assert read_single_home(path, kind="register").mains_kwh == pytest.approx([0.4, 2.4, 0.6])
