import pytest

from tests.support.tables import (
    parse_unix_time,
    read_single_home,
    read_single_home_channels,
    write_lines,
)


def test_import_and_export_are_read_in_market_time(tmp_path):
    def make_channel_records(suffix, unit, value):
        yield f"200,NMI0000001,E1B1Q1,1,{suffix},N1,77,{unit},30,"
        yield "300,20240115" + f",{value}" * 48 + ",A,,,20240116010000,"

    records = (
        *make_channel_records("E1", "WH", 250),
        *make_channel_records("B1", "KWH", 0),
        *make_channel_records("Q1", "KVARH", 9),
    )
    path = write_lines(tmp_path, "100,NEM12,202401160100,FROM,TO", *records, "900")
    home = read_single_home(path)
    assert (home.home, home.start_s[0]) == ("NMI0000001", parse_unix_time("2024-01-15T00:00+10:00"))
    assert home.mains_kwh.tolist() == [0.5] * 24
    assert read_single_home_channels(path)["export"].value.tolist() == [0] * 24


def test_padded_interval_length_and_null_intervals(tmp_path):
    path = write_lines(
        tmp_path,
        "200,N,E1,1,E1,N1,7,KWH,05,",
        "300,20240115" + ",0.1" * 276 + ",0" * 12 + ",V",
        "400,1,276,A,,",
        "400,277,288,N,,",
    )
    assert read_single_home(path).mains_kwh == pytest.approx([1.2] * 23)
