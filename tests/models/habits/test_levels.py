from dataclasses import replace
from datetime import date, time

import numpy as np

from loadlens.models.buildings import Records
from loadlens.models.habits.levels import learn_levels
from loadlens.models.work_calendar import build_calendar
from tests.support.records import (
    MONDAY_S,
    make_office_records,
    make_start_times_s,
    make_text_column,
    make_timed_records,
)


def get_labels(levels, records, variable):
    codes = levels.encode_records(records)[:, variable]
    return [levels.scales[variable].labels[code] for code in codes]


def test_learned_bands_match_the_opening_hours():
    assert learn_levels(make_office_records()).time_bands == (time(8), time(18))


def test_paper_bands_include_their_labelled_times():
    minutes = np.array([0, 360, 375, 480, 495, 1380, 1395])
    records = make_timed_records(MONDAY_S + 60 * minutes, a=np.zeros(7))
    assert get_labels(learn_levels(records, time_bands="paper"), records, 0) == [
        *["23:15-06:00"] * 2,
        *["06:15-08:00"] * 2,
        *["08:15-12:00", "17:45-23:00", "23:15-06:00"],
    ]


def test_bands_and_day_types_use_local_time():
    sunday_night = replace(
        make_timed_records(np.array([MONDAY_S]), a=np.zeros(1)), offset_s=np.array([-3600])
    )
    levels = learn_levels(sunday_night, time_bands=[time(0), time(22)])
    assert get_labels(levels, sunday_night, 0) == ["22:00-00:00"]
    assert get_labels(levels, sunday_night, 1) == ["weekend"]


def test_holiday_is_encoded_as_a_weekend():
    records = make_timed_records(make_start_times_s(7)[::96], a=np.zeros(7))
    levels = learn_levels(records, calendar=build_calendar([date(2026, 1, 6)]))
    assert levels.encode_records(records)[:, 1].tolist() == [0, 1, 0, 0, 0, 1, 1]


def test_edge_value_takes_the_upper_level_and_nan_is_missing():
    records = Records(
        {"a": np.array([9.9, 10, 20, np.nan]), "b": make_text_column(["y", None, "x", "y"])}
    )
    codes = learn_levels(records, {"a": [10, 20]}).encode_records(records)
    assert codes.T.tolist() == [[0, 1, 2, -1], [1, -1, 0, 1]]


def test_learned_edges_reproduce_the_levels():
    levels = learn_levels(make_office_records())
    assert learn_levels(make_office_records(7), levels.edges, levels.time_bands) == levels


def test_columns_derived_from_the_timestamp_are_detected():
    start_s = make_start_times_s(14)
    day = (start_s - MONDAY_S) // 86400 % 7
    records = make_office_records(
        14,
        seconds=start_s % 86400.0,
        name=make_text_column(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])[day],
        night_light=(start_s % 86400 < 6 * 3600) * 1.0,
    )
    assert [s.name for s in learn_levels(records).scales if s.tells_time] == ["seconds", "name"]


def test_calendar_variable_is_renamed_on_a_name_collision():
    levels = learn_levels(make_office_records(1, day_type=make_text_column(["x"] * 96)))
    assert [s.name for s in levels.scales] == [
        "time_of_day",
        "day_type_",
        "electricity",
        "day_type",
    ]
