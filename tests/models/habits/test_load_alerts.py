"""Alerts on a meter's differences from its expected load."""

from itertools import pairwise
from math import isnan
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.models.alert_episodes import Outcome
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.tariffs import DemandCharge, Pricing, Tariff
from tests.support.habits import (
    OFFICE_UNITS,
    LearnerHarness,
    add_load,
    edit_rows,
    get_time_s,
    make_office_rows,
)

AIR_UNITS = OFFICE_UNITS | {"air": "°C"}


def run_learner(rows, units=OFFICE_UNITS, tariff=None, **settings):
    harness = LearnerHarness(units, **settings)
    if tariff:
        harness.prices = SitePrices(Pricing(currency="EUR", tariffs=(tariff,)), ZoneInfo("UTC"))
    harness.ingest_rows(rows)
    return harness


def make_noisy_rows(day_count):
    """Records with wide ranges, whose noise cancels within each half hour."""
    rows = make_office_rows(0, day_count)
    noise = np.random.default_rng(0).uniform(0, 4, (len(rows) // 2, 1)) * [1, -1]
    return [
        (t, record | {"electricity": record["electricity"] + offset})
        for (t, record), offset in zip(rows, noise.ravel().tolist(), strict=True)
    ]


def add_ramp(rows, day, day_count, final_kwh):
    slope = final_kwh / (day_count * DAY_S)
    return [
        (t, r | {"electricity": r["electricity"] + slope * max(t - get_time_s(day), 0)})
        for t, r in rows
    ]


def add_air(rows):
    return [(t, record | {"air": 20 + i * 7 % 31 / 10}) for i, (t, record) in enumerate(rows)]


@pytest.mark.parametrize("kwh", [2.4, -3])
def test_lasting_change_stays_open_with_its_whole_excess(kwh):
    rows = add_load(make_noisy_rows(42), 30, from_h=10, hours=999, kwh=kwh)
    (alert,) = run_learner(rows).episodes
    assert alert.closed_s is None
    assert alert.since_s == pytest.approx(get_time_s(30, 10), abs=3 * HOUR_S)
    assert alert.evidence["excess_kwh"] == pytest.approx(kwh * 4 * 278, rel=0.03)
    assert alert.evidence["kwh_per_week"] == pytest.approx(kwh * 4 * 168, rel=0.03)


@pytest.mark.parametrize(("kwh", "kind"), [(2.2, "step"), (-2.8, "drop")])
def test_change_within_the_ranges_is_found_in_the_residuals(kwh, kind):
    rows = add_load(make_office_rows(0, 34), 30, from_h=10, hours=999, kwh=kwh)
    # Cycling within the hour widens the ranges, and its low values keep any violation short.
    rows = [
        (t, r | {"electricity": r["electricity"] + i % 4 * 3 - 4.5})
        for i, (t, r) in enumerate(rows)
    ]
    (alert,) = run_learner(rows).episodes
    assert (alert.kind, alert.since_s, alert.closed_s) == (kind, get_time_s(30, 10), None)
    assert "its expected load since 2024-01-31 10:00" in alert.message


def test_ramp_is_not_accepted_while_it_grows():
    (alert,) = run_learner(add_ramp(make_noisy_rows(63), 28, 35, final_kwh=4)).episodes
    assert alert.closed_s is None
    assert alert.since_s == pytest.approx(get_time_s(28), abs=4 * DAY_S)
    assert alert.evidence["excess_kwh"] == pytest.approx(2 * 96 * 35, rel=0.1)


def test_partial_repair_leaves_the_alert_open():
    rows = add_load(make_office_rows(0, 28), 21, from_h=20, hours=999, kwh=1.5)
    (alert,) = run_learner(add_load(rows, 21, from_h=20, hours=48, kwh=4.5)).episodes
    assert alert.closed_s is None
    assert alert.evidence["excess_kwh"] == pytest.approx(4 * (1.5 * 148 + 4.5 * 48), rel=0.03)


def test_one_hour_above_the_maximum_is_a_peak_with_a_demand_charge():
    tariff = Tariff(price=0.2, demand_charges=(DemandCharge(price_per_kw=10),))
    rows = add_load(make_office_rows(0, 24), 22, from_h=14.5, hours=1, kwh=8)
    (alert,) = run_learner(rows, tariff=tariff).episodes
    assert (alert.kind, alert.outcome) == ("peak", Outcome.RECOVERED)
    assert "electricity reached a new peak of 11" in alert.message
    assert alert.evidence["excess_kwh"] == pytest.approx(32, abs=2)
    assert alert.evidence["cost"] == pytest.approx(32 * 0.2 + 32 * 10, rel=0.06)


def test_nightly_fault_is_one_alert_whose_excess_and_cost_grow():
    rows = make_office_rows(0, 32)
    for day in range(21, 31):
        rows = add_load(rows, day, from_h=18, hours=11, kwh=3)
    harness = run_learner(rows[: 22 * 96 + 20], tariff=Tariff(price=0.25))
    assert harness.episodes[0].evidence["excess_kwh"] == pytest.approx(132, rel=0.03)
    harness.ingest_rows(rows[22 * 96 + 20 : 31 * 96 + 20])
    (alert,) = harness.episodes
    assert alert.closed_s is None and "an excess of 1,3" in alert.message
    assert alert.evidence["cost"] == pytest.approx(1320 * 0.25, rel=0.03)
    assert alert.cost_per_week == pytest.approx(7 * 132 * 0.25, rel=0.03)


def test_second_fault_opens_its_own_alert():
    rows = add_load(make_office_rows(0, 27), 21, from_h=20, hours=999, kwh=3)
    first, second = run_learner(add_load(rows, 25, from_h=0, hours=5)).episodes
    assert (first.closed_s, second.kind, second.since_s) == (None, "surge", get_time_s(25))
    assert second.closing_message.startswith("electricity no longer surges.")
    assert second.evidence["excess_kwh"] == pytest.approx(120, rel=0.03)


def test_excess_does_not_grow_after_the_fault_has_ended():
    # The load then stays a little higher than expected, as it may on any day.
    rows = add_load(make_office_rows(0, 25), 21, from_h=18, hours=14)
    rows = add_load(rows, 22, from_h=8, hours=30, kwh=0.4)
    harness, figures = run_learner(rows[: 22 * 96 + 32]), set()
    for row in range(22 * 96 + 32, len(rows), 24):
        figures.add(harness.episodes[0].evidence["excess_kwh"])
        harness.ingest_rows(rows[row : row + 24])
    assert harness.episodes[0].outcome == Outcome.RECOVERED
    assert list(figures) == [pytest.approx(14 * 24, rel=0.02)]


def test_repeated_fault_raises_equal_alerts():
    rows = make_office_rows(0, 31)
    for day in (15, 17, 22, 24, 29):
        rows = add_load(rows, day)
    excess_kwh = [alert.evidence["excess_kwh"] for alert in run_learner(rows).episodes]
    assert excess_kwh == pytest.approx([144] * 5, rel=0.03)


def test_fifth_recurrence_is_accepted_automatically():
    rows = make_office_rows(0, 59)
    for day in range(15, 59, 7):
        rows = add_load(rows, day)
    *_, alert = alerts = run_learner(rows).episodes
    assert [alert.outcome for alert in alerts] == [Outcome.RECOVERED] * 4 + [
        Outcome.ACCEPTED_AUTOMATICALLY
    ]
    assert "it has occurred 5 times in 28 days" in alert.closing_message


def test_automatic_acceptance_keeps_the_cost_and_skips_days_without_readings():
    rows = add_load(make_office_rows(0, 45), 21, from_h=20, hours=999)
    rows = [row for row in rows if not get_time_s(23) <= row[0] < get_time_s(26)]
    harness = run_learner(rows, tariff=Tariff(price=0.5), accept_after_days=5)
    (alert,) = harness.episodes
    assert (alert.outcome, alert.closed_s) == (Outcome.ACCEPTED_AUTOMATICALLY, get_time_s(29, 20))
    assert "was accepted automatically" in alert.closing_message
    assert alert.evidence["cost"] == pytest.approx(5 * 96 * 6 * 0.5, rel=0.02)
    hour = harness.baselines[get_time_s(44, 2), "electricity"]
    assert hour.expected_kwh == pytest.approx(44, abs=1)


@pytest.mark.parametrize("stuck_value", [21.5, 80.0])
def test_stuck_sensor_has_its_own_alert_beside_a_load_fault(stuck_value):
    rows = add_load(add_air(make_office_rows(0, 25)), 22, from_h=20)
    rows = edit_rows(rows, get_time_s(22, 21), get_time_s(24, 14), air=lambda _: stuck_value)
    load, sensor = run_learner(rows, AIR_UNITS).episodes
    assert (load.evidence["variables"], load.closed_s) == (["electricity"], get_time_s(23, 3.25))
    assert (sensor.kind, sensor.subject, sensor.closed_s) == ("stuck", "air", get_time_s(24, 14))


def test_accepting_one_variable_leaves_the_other_alert_open():
    rows = add_load(add_air(make_office_rows(0, 24)), 22, from_h=20, hours=999)
    rows = edit_rows(rows, get_time_s(22, 21), get_time_s(24), air=lambda _: 21.5)
    harness = run_learner(rows, AIR_UNITS)
    harness.accept_anomalies("electricity")
    assert [alert.outcome for alert in harness.episodes] == [Outcome.ACCEPTED, None]


def test_each_closed_hour_has_the_expected_load_that_the_alert_used():
    rows = add_load(make_office_rows(0, 24), 22)
    harness = run_learner(rows[:-1])
    hours = list(harness.baselines.values())
    assert [hour.start_s for hour in hours] == [*range(get_time_s(14), get_time_s(23, 23), HOUR_S)]
    faulty = [hour for hour in hours if get_time_s(22, 22) <= hour.start_s < get_time_s(23, 4)]
    excess_kwh = sum(hour.kwh - hour.expected_kwh for hour in faulty)
    assert harness.episodes[0].evidence["excess_kwh"] == pytest.approx(excess_kwh, abs=0.01)
    assert np.mean([hour.low_kwh <= hour.kwh <= hour.high_kwh for hour in hours]) > 0.7
    (amendment,) = harness.ingest_rows([(get_time_s(20), {"electricity": 105.0})]).baselines
    assert amendment.kwh == pytest.approx(120, abs=1) and isnan(amendment.expected_kwh)


def test_interpolated_outage_opens_no_alert():
    rows = make_office_rows(0, 36)
    harness = run_learner(rows[: 28 * 96])
    outage = edit_rows(rows[28 * 96 : 33 * 96], 0, get_time_s(33), electricity=lambda _: 11.25)
    harness.ingest_rows(outage, estimated=frozenset(["electricity"]))
    harness.ingest_rows(rows[33 * 96 :])
    assert harness.alerts == []


def test_ramp_is_independent_of_batches_and_restarts():
    rng = np.random.default_rng(1)
    rows = add_ramp(make_noisy_rows(50), 24, 35, final_kwh=5)
    rows = [
        (t, r | {"outdoor": 8 + 6 * np.sin(t / 3e5)} if i % 700 > 30 else r)
        for i, (t, r) in enumerate(rows)
    ]
    units, tariff = OFFICE_UNITS | {"outdoor": "°C"}, Tariff(price=0.3)
    expected = run_learner(rows, units, tariff, unwatched=["outdoor"])
    batched = run_learner([], units, tariff, unwatched=["outdoor"])
    for start, end in pairwise([0, *sorted(rng.integers(14 * 96, len(rows), 8)), len(rows)]):
        batched.ingest_rows(rows[start:end])
        if rng.random() < 0.5:
            batched.restart_learner()
    assert batched.stored_alerts == expected.stored_alerts != []
    assert batched.baselines == expected.baselines
