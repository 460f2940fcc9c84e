import polars as pl
import pytest

from loadlens.errors import InputError
from loadlens.files.formats.parquet import build_frame_grid
from loadlens.files.homes import read_homes
from tests.support.tables import (
    make_loads,
    make_times,
    parse_unix_time,
    read_single_home,
    write_lines,
)


def test_column_time_zone_defines_local_time(tmp_path):
    timestamps = pl.Series(make_times(5)).dt.replace_time_zone("Europe/Berlin")
    mains = pl.Series(make_loads(5), dtype=pl.Float32)
    pl.DataFrame({"home": 7, "timestamp": timestamps, "mains": mains}).write_parquet(
        tmp_path / "[a].parquet"
    )
    home = read_single_home(tmp_path / "[a].parquet")
    assert (home.home, home.start_s[0], home.offset_s[0]) == (
        "7",
        parse_unix_time("2024-01-14T23:00"),
        3600,
    )
    assert home.mains_kwh.tolist() == make_loads(5)


def test_partitioned_dataset_is_read_as_one_table(tmp_path):
    for day in (0, 1):
        for home in ("007", "a%20b"):
            directory = tmp_path / f"day={day}/home={home}"
            directory.mkdir(parents=True)
            rows = pl.DataFrame({"timestamp": make_times(48), "mains": make_loads(48)}).slice(
                24 * day, 24
            )
            rows.write_parquet(directory / "0.parquet")
    write_lines(tmp_path, name="_SUCCESS")
    homes = {home.home: home.mains_kwh.tolist() for home in read_homes([tmp_path])}
    assert homes == {"007": make_loads(48), "a b": make_loads(48)}


def test_invalid_parquet_is_rejected(tmp_path):
    with pytest.raises(InputError, match="holds no Parquet files"):
        read_single_home(tmp_path)
    with pytest.raises(InputError, match="not a readable Parquet file"):
        read_single_home(write_lines(tmp_path, "time,kWh", name="a.parquet"))


def test_in_memory_frame_is_read_like_a_file():
    frame = pl.DataFrame({"timestamp": make_times(5), "mains": make_loads(5), "tags": [[1]] * 5})
    (home,) = read_homes([build_frame_grid(frame, "frame")])
    assert (home.home, home.mains_kwh.tolist()) == ("frame", make_loads(5))


@pytest.mark.parametrize("minutes", [1, 15])
@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_sub_hourly_tidy_file_is_in_watts_and_sums_devices(tmp_path, name, minutes):
    row_count = 120 // minutes
    frame = pl.DataFrame(
        {"timestamp": make_times(row_count, minutes), "mains": [300.0, 700.0] * (row_count // 2)}
    ).with_columns(outdoor_celsius=5.0, laundry__washer=100.0, laundry__gas_dryer=50.0, tv=20.0)
    (frame.write_csv if name.endswith("csv") else frame.write_parquet)(tmp_path / name)
    home = read_single_home(tmp_path / name)
    assert home.mains_kwh == pytest.approx([0.5, 0.5])
    measured_kwh = {name: kwh.sum() for name, kwh in home.measured_kwh.items()}
    assert measured_kwh == pytest.approx({"laundry": 0.3, "tv": 0.04})
