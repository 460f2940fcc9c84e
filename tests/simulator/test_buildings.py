from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.simulator.building_faults import (
    BUILDING_FAULT_KINDS,
    VariableRoles,
    inject_building_faults,
)
from loadlens.simulator.buildings import sample_office, simulate_building
from tests.support.habits import get_time_s

ZONE = ZoneInfo("Asia/Kolkata")


def test_shorter_simulation_is_a_prefix_of_a_longer_one():
    short, long = (simulate_building(1, get_time_s(0), days, ZONE) for days in (3, 9))
    for name, column in short.columns.items():
        np.testing.assert_array_equal(column, long.columns[name][: len(column)])


def test_ventilation_follows_local_opening_hours_and_holidays():
    records, office = (
        simulate_building(2, get_time_s(0), 7, ZONE, [date(2024, 1, 3)]),
        sample_office(2),
    )
    local_s = (records.start_s + records.offset_s)[records.columns["ventilation"] == "on"]
    days, hours = np.divmod((local_s - get_time_s(0)) / 3600, 24)
    assert set(days) == {0, 1, 3, 4}
    assert (hours.min(), hours.max() + 0.25) == (office.opening_h, office.closing_h)


def test_faults_change_only_the_reported_rows_and_variables():
    clean = simulate_building(4, get_time_s(60), 165, ZONE)
    roles = VariableRoles("electricity", "heating", "cooling", ("ventilation",))
    faulty, faults = inject_building_faults(clean, roles, 0, get_time_s(174))
    assert {fault.kind for fault in faults} == set(BUILDING_FAULT_KINDS)
    allowed = {name: np.zeros(len(clean), bool) for name in clean.columns}
    for fault in faults:
        rows = (clean.start_s >= fault.start_s) & (clean.start_s < fault.end_s)
        difference = (faulty.columns[fault.variables[0]] - clean.columns[fault.variables[0]])[rows]
        assert np.count_nonzero(difference) >= 16 and difference.sum() == pytest.approx(
            fault.excess
        )
        for name in fault.variables:
            allowed[name] |= rows
    for name, rows in allowed.items():
        np.testing.assert_array_equal(faulty.columns[name][~rows], clean.columns[name][~rows])
