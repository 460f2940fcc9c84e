"""Compatibility with saved learner states of format 1.

Revision fe2060d wrote the fixture from the first SAVED_ROW_COUNT rows of `make_rows`, with one
`accept` after day 18. It has an accepted anomaly, a transient, a closed alert, and an open alert of
each kind. The expected points are those that the same revision produced from the remaining rows,
except that it gave 121 kWh for the injected 120.
Do not regenerate the fixture: it stands for the states in existing stores.
"""

from datetime import date
from pathlib import Path

import msgspec
import pytest

from loadlens.models.habits.changes import AlertPoint
from loadlens.models.habits.learner import HabitLearner
from tests.support.habits import (
    OFFICE_UNITS,
    LearnerHarness,
    add_load,
    edit_rows,
    get_time_s,
    make_office_rows,
)

SAVED_STATE = (Path(__file__).parent / "data" / "learner_state_v1.bin").read_bytes()
SAVED_ROW_COUNT = 26 * 96 + 94

EXPECTED_ALERTS = [
    (
        (get_time_s(27, 22.75), "habit", "electricity", False),
        "electricity is back to its habits. "
        "Affected from 2024-01-27 18:00: electricity (an excess of 120 kWh).",
    ),
    (
        (get_time_s(28), "stuck", "air", False),
        "air is back to its habits. Affected from 2024-01-27 02:00: air.",
    ),
    (
        (get_time_s(31, 23), "habit", "electricity", True),
        "electricity has broken a habit since 2024-02-01 22:00. "
        "On weekdays 22:30-23:45, electricity is at most 5.23 kWh (92% of 60 records). "
        "Expected about 5.01 kWh, seen 11 kWh: an excess of 29.5 kWh so far.",
    ),
    (
        (get_time_s(32, 5.25), "habit", "electricity", False),
        "electricity is back to its habits. "
        "Affected from 2024-02-01 22:00: electricity (an excess of 143 kWh).",
    ),
]
EXPECTED_ASSOCIATIONS = [  # condition, consequence, count, of, lift, level_version
    ("On weekdays 08:00-18:00", "electricity is high (10 kWh or more)", 960, 960, 3.09, 1),
    ("During 18:00-08:00", "electricity is low (under 10 kWh)", 1788, 1848, 1.43, 1),
    ("On weekends", "electricity is low (under 10 kWh)", 840, 864, 1.44, 1),
    ("On weekdays 08:00-18:00", "mode is day", 960, 960, 3.3, 1),
    ("During 18:00-08:00", "mode is night", 1820, 1848, 1.43, 1),
    ("On weekends", "mode is night", 864, 864, 1.45, 1),
]


def make_rows():
    rows = make_office_rows(0, 33, closed_days=[9])
    rows = [(t, record | {"air": 20 + i * 7 % 31 / 10}) for i, (t, record) in enumerate(rows)]
    rows = edit_rows(rows, get_time_s(17, 1), get_time_s(17, 8), mode=lambda _: "boost")
    rows = edit_rows(rows, get_time_s(26, 2), get_time_s(28), air=lambda _: 21.5)
    for day, from_h, hours in ((19, 12, 1), (25, 19, 4), (26, 18, 5), (31, 22, 6)):
        rows = add_load(rows, day, from_h, hours)
    return rows


def flatten_tree(node, path=()):
    """Return the leaves of nested dicts and lists by path. An empty container is a leaf."""
    if not (node and isinstance(node, dict | list)):
        return {path: node}
    leaves = {}
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        leaves |= flatten_tree(child, (*path, key))
    return leaves


@pytest.fixture
def harness():
    units = OFFICE_UNITS | {"air": "°C"}
    harness = LearnerHarness(units, "Europe/London", holidays=[date(2024, 1, 10)])
    harness.store_rows(make_rows()[:SAVED_ROW_COUNT])
    harness.learner = HabitLearner(harness.settings, harness.zone, units, SAVED_STATE)
    return harness


def test_every_stored_key_and_value_survives_loading(harness):
    expected, actual = (
        flatten_tree(msgspec.msgpack.decode(state[1:]))
        for state in (SAVED_STATE, harness.learner.serialize_state())
    )
    assert {path: actual[path] for path in expected if path in actual} == expected


def test_open_alert_of_a_loaded_state_reports_a_growing_excess(harness):
    message = "electricity has broken a habit since 18:00. Seen 11 kWh: an excess of 30 kWh so far."
    opening = AlertPoint(get_time_s(26, 19), "habit", "electricity", message, True, {})
    harness.learner.restore_opening_points([opening])
    rows = add_load(make_rows(), 26, from_h=23, hours=999)[SAVED_ROW_COUNT : 29 * 96]
    (update,) = harness.ingest_rows(rows).alert_updates
    assert update[:3] == opening[:3] and "Seen 11 kWh: an excess of 1,2" in update.message
    assert update.evidence["excess_kwh"] == pytest.approx(53.5 * 24, rel=0.02)


def test_loaded_state_produces_the_same_alerts_and_rules(harness):
    assert harness.ingest_rows([]).alerts == []
    harness.ingest_rows(make_rows()[SAVED_ROW_COUNT:])
    alerts = [((p.time_s, p.kind, p.subject, p.active), p.message) for p in harness.alerts]
    assert alerts == EXPECTED_ALERTS
    assert [
        (p.condition, p.consequence, p.count, p.of, p.lift, p.level_version)
        for p in harness.associations
    ] == EXPECTED_ASSOCIATIONS
