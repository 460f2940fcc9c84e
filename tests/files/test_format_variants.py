"""Formatting variants of a file give the same result as the canonical file."""

import gzip
import re
from datetime import datetime

import pytest

from loadlens.errors import InputError
from tests.support.tables import (
    START,
    make_loads,
    make_times,
    parse_unix_time,
    read_single_home,
    write_lines,
)

TIMES, KWH = make_times(60), make_loads(60)
HEADER = "home,timestamp,mains"
ROWS = [f"a,{time.isoformat()},{kwh}" for time, kwh in zip(TIMES, KWH, strict=True)]
CANONICAL = "\n".join([HEADER, *ROWS]) + "\n"


def assert_canonical_result(home):
    assert home.start_s.tolist() == [parse_unix_time(time.isoformat()) for time in TIMES]
    assert home.mains_kwh == pytest.approx(KWH)
    assert not home.measured_kwh


VARIANTS = {
    "clean": CANONICAL,
    "byte-order mark": "\ufeff" + CANONICAL,
    "Windows line ends": CANONICAL.replace("\n", "\r\n"),
    "old Mac line ends": CANONICAL.replace("\n", "\r"),
    "no last line end": CANONICAL.rstrip(),
    "semicolons and decimal commas": CANONICAL.replace(",", ";").replace(".", ","),
    "tabs": CANONICAL.replace(",", "\t"),
    "spaces after commas": CANONICAL.replace(",", ", "),
    "all in quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CANONICAL),
    "quoted decimal commas": re.sub(r"(\d)\.(\d+)", r'"\1,\2"', CANONICAL),
    "separator line": "sep=;\n" + CANONICAL.replace(",", ";"),
    "title rows": "Usage, by the hour\nAccount,12345\nFrom,2024-01-15,\n\n" + CANONICAL,
    "row of groups": "Meter,,Energy\n" + CANONICAL,
    "row of units": CANONICAL.replace("mains\n", "mains\n,,kWh\n"),
    "capitals": CANONICAL.replace(HEADER, "HOME , Timestamp,Mains"),
    "unit in the header": CANONICAL.replace("mains", "Mains [kWh]"),
    "unit in the cells": re.sub(r"\.\d+", r"\g<0> kWh", CANONICAL),
    "watt-hours": re.sub(r"\d\.\d+", lambda n: f"{float(n[0]) * 1000:.0f}", CANONICAL).replace(
        "mains", "mains_wh"
    ),
    "blank rows": CANONICAL.replace("\n", "\n\n,,\n  \n"),
    "empty last column": CANONICAL.replace("\n", ",\n"),
    "column of remarks": CANONICAL.replace("\n", ',"read, twice"\n').replace(
        '"read, twice"', "x", 1
    ),
    "column of costs": CANONICAL.replace("\n", ",0.31\n").replace("0.31", "cost", 1),
    "totals and a footer": CANONICAL + "Total,,55.1\nExported on 2024-02-01\n",
    "newest first": "\n".join([HEADER, *reversed(ROWS)]),
    "sorted by value": "\n".join([HEADER, *sorted(ROWS, key=lambda row: row[-5:])]),
    "overlapping exports": "\n".join([HEADER, *ROWS[:48], HEADER, *ROWS[24:]]),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_formatting_variants_give_the_same_result(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert_canonical_result(read_single_home(tmp_path / "a.csv"))


def test_gzip_file_is_decompressed(tmp_path):
    (tmp_path / "a.CSV.GZ").write_bytes(gzip.compress(CANONICAL.encode()))
    assert_canonical_result(read_single_home(tmp_path / "a.CSV.GZ"))


@pytest.mark.parametrize(
    ("header", "time_format"),
    [
        ("time", "%Y-%m-%d %H:%M"),
        ("time", "%Y-%m-%dT%H:%M:%S.000Z"),
        ("time", "%Y-%m-%d %H:%M:%S UTC"),
        ("time", "%Y/%m/%d %H:%M:%S"),
        ("time", "%d/%m/%Y %H:%M"),
        ("time", "%m/%d/%y %I:%M %p"),
        ("Zeitpunkt", "%d.%m.%Y %H:%M"),
        ("Zeitraum", "%d.%m.%y %H:%M - later"),
        ("time", "%d-%b-%Y %H:%M"),
        ("time", '"%a, %B %d, %Y %I%p"'),
        ("time", "%Y%m%d%H%M"),
        ("time", "%Y%m%dT%H%M%SZ"),
        ("Date,Time", "%d/%m/%Y,%H:%M"),
        ("Date,Start,End", "%Y-%m-%d,%H:00,%H:59"),
        ("Date,Interval", "%Y-%m-%d,%H:00-%H:59"),
        ("Date,Hour", "%Y%m%d,%H"),
        ("Year,Month,Day,Hour", "%Y,%m,%d,%H"),
    ],
)
def test_timestamp_formats(tmp_path, header, time_format):
    rows = (f"{time:{time_format}},{kwh}" for time, kwh in zip(TIMES, KWH, strict=True))
    assert_canonical_result(read_single_home(write_lines(tmp_path, f"{header},kWh", *rows)))


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1000, 0), (10**9, 0), (1 / 86400, 25569)])
def test_unix_times_and_spreadsheet_serials(tmp_path, scale, shift):
    numbers = (parse_unix_time(time.isoformat()) * scale + shift for time in TIMES)
    assert_canonical_result(
        read_single_home(
            write_lines(tmp_path, "time,kWh", *map("{},{}".format, numbers, KWH, strict=True))
        )
    )


def test_ambiguous_date_requires_date_order(tmp_path):
    path = write_lines(tmp_path, "time,kWh", "03/04/2024 00:00,0.5", "03/04/2024 01:00,0.4")
    with pytest.raises(InputError, match=r"line 2: '03/04/2024'.*--date-order dmy or .* mdy"):
        read_single_home(path)
    assert read_single_home(path, date_order="dmy").start_s[0] == parse_unix_time("2024-04-03")
    assert read_single_home(path, date_order="mdy").start_s[0] == parse_unix_time("2024-03-04")


@pytest.mark.parametrize("time_format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_date_order_is_inferred_from_consecutive_days_with_warning(tmp_path, time_format, caplog):
    rows = (f"{time:{time_format}},0.5" for time in make_times(72, start=datetime(2024, 3, 4)))
    assert read_single_home(write_lines(tmp_path, "time,kWh", *rows)).start_s[
        -1
    ] == parse_unix_time("2024-03-06T23:00")
    assert "--date-order" in caplog.text


def test_date_order_is_inferred_from_later_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("loadlens.files.formats.delimited.BLOCK_CHARS", 200)
    rows = [f"03/{day:02}/2024 {hour}:00,0.5" for day in (4, 9, 20) for hour in range(24)]
    days = read_single_home(write_lines(tmp_path, "time,kWh", *rows)).start_s[::24]
    assert days.tolist() == [parse_unix_time(f"2024-03-{day:02}") for day in (4, 9, 20)]


def write_hourly_cells(directory, *cells, separator=";"):
    rows = map(f"{{}}{separator}{{}}".format, make_times(len(cells)), cells, strict=True)
    return write_lines(directory, f"time{separator}Wh", *rows)


@pytest.mark.parametrize(
    "cell", ["1.234,5", "1,234.5", "1 234,5", "1'234.5", "1.2345e3", "\uff11234.5"]
)
def test_thousands_separators(tmp_path, cell):
    assert read_single_home(write_hourly_cells(tmp_path, "7", cell)).mains_kwh == pytest.approx(
        [0.007, 1.2345]
    )


def test_ambiguous_decimal_mark_requires_option(tmp_path):
    path = write_hourly_cells(tmp_path, "870", "1.250", "640")
    with pytest.raises(InputError, match=r"line 3: '1.250'.*--decimal"):
        read_single_home(path)
    assert read_single_home(path, decimal="comma").mains_kwh == pytest.approx([0.87, 1.25, 0.64])


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "-", "#VALUE!", "inf", "No Data"])
def test_non_numeric_cell_is_missing_not_zero(tmp_path, cell):
    home = read_single_home(write_hourly_cells(tmp_path, "500", cell, "300", "400"))
    assert (home.start_s - parse_unix_time(START.isoformat())).tolist() == [0, 7200, 10800]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,2024-01-17T12:00:00,about 5", r"line 62: 'about 5' in column 'mains' is not a number"),
        ("a,2024-01-17T12:00:00,0,5", r"line 62: more cells than the header's 3"),
        ('a,2024-01-17T12:00:00,"0.5', r"line 62: a quotation mark"),
        ("a,2024-02-30T12:00:00,0.5", r"line 62: '2024-02-30T12:00:00' is not a time"),
        ("a,,0.5", r"line 62: '' is not a time"),
        ("a,1970-01-01T00:00:09,0.5", r"line 62: .* is not in the years 1971 to 2099"),
        (",2024-01-17T12:00:00,0.5", r"line 62: a home's name"),
        ("a,2024-01-17T12:00:00,1e99", r"line 62: '1e99' .* is over"),
    ],
)
def test_invalid_row_error_names_the_line(tmp_path, row, message):
    with pytest.raises(InputError, match=rf"meter\.csv, {message}"):
        read_single_home(write_lines(tmp_path, CANONICAL + row))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_file_requires_encoding(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(CANONICAL.replace("\na,", "\nMüller,"), encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_single_home(tmp_path / "a.csv")
    assert read_single_home(tmp_path / "a.csv", encoding=encoding).home == "Müller"
