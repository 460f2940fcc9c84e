import re
import zipfile
from datetime import timedelta

import pytest
import xlsxwriter

from loadlens.errors import InputError
from tests.support.tables import (
    make_loads,
    make_times,
    parse_unix_time,
    read_single_home,
    write_lines,
)


def write_workbook(directory, **sheets):
    with xlsxwriter.Workbook(
        directory / "a.xlsx", {"default_date_format": "d/m/yy h:mm"}
    ) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 2, 1, row)
    return directory / "a.xlsx"


TIME_FORMATS = {
    "datetimes": (["Time"], lambda time: [time]),
    "drifted datetimes": (["Time"], lambda time: [time - timedelta(milliseconds=2)]),
    "dates and times": (["Date", "Time"], lambda time: [time.date(), time.time()]),
    "text": (["Time"], lambda time: [f"{time:%d.%m.%Y %H:%M}"]),
}


@pytest.mark.parametrize(("header", "cells"), TIME_FORMATS.values(), ids=TIME_FORMATS)
def test_table_is_detected_despite_title_and_notes_sheet(tmp_path, header, cells):
    rows = [[*cells(time), kwh] for time, kwh in zip(make_times(30), make_loads(30), strict=True)]
    path = write_workbook(
        tmp_path, Notes=[["Read me"]] * 9, Data=[["Usage"], [], [*header, "kWh"], *rows]
    )
    home = read_single_home(path)
    assert (home.start_s[0], home.mains_kwh.tolist()) == (
        parse_unix_time("2024-01-15"),
        make_loads(30),
    )


def test_day_table_with_time_cells_as_headers(tmp_path):
    labels = [time.time() for time in make_times(24)]
    path = write_workbook(
        tmp_path, Data=[["Date", *labels], [make_times(1)[0].date(), *make_loads(24)]]
    )
    assert read_single_home(path, unit="kWh").mains_kwh.tolist() == make_loads(24)


def test_multiple_tables_require_sheet_and_errors_name_the_row(tmp_path):
    rows = [["Time", "kWh"], *([time, 0.5] for time in make_times(5))]
    path = write_workbook(tmp_path, Flat=rows, Shop=[*rows, [make_times(6)[-1], "0.5?"]])
    with pytest.raises(InputError, match=r"'Flat', 'Shop' all hold tables.*--sheet"):
        read_single_home(path)
    assert read_single_home(path, sheet="Flat").mains_kwh.tolist() == [0.5] * 5
    with pytest.raises(InputError, match=r"row 9: '0.5\?'"):
        read_single_home(path, sheet="Shop")


def remove_dimensions(path):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, re.sub(rb"<dimension [^>]*>", b"", content))


@pytest.mark.parametrize("cell", ["XFD1048576", "C1048576"])
def test_distant_value_is_rejected_before_loading(tmp_path, cell):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "time")
        sheet.write(cell, 1)
    remove_dimensions(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="too large"):
        read_single_home(tmp_path / "a.xlsx")


def test_shared_string_counts_once_for_each_cell(tmp_path):
    with pytest.raises(InputError, match=r"too large.*characters"):
        read_single_home(write_workbook(tmp_path, Data=[["x" * 32_000] * 10] * 400))


def test_distant_formatted_cell_without_a_value_is_ignored(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["time", *map(str, make_times(30))])
        sheet.write_column("B1", ["kWh", *make_loads(30)])
        sheet.write_blank("AZ1048576", None, workbook.add_format({"bold": True}))
    assert read_single_home(tmp_path / "a.xlsx").mains_kwh.tolist() == make_loads(30)


def test_invalid_workbook_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not a readable workbook"):
        read_single_home(write_lines(tmp_path, "time,kWh", name="a.xlsx"))
