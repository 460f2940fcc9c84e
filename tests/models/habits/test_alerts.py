from datetime import date

import numpy as np
import pytest

from tests.support.habits import (
    OFFICE_UNITS,
    LearnerHarness,
    add_load,
    edit_rows,
    get_time_s,
    make_office_rows,
)


def run_learner(rows, units=OFFICE_UNITS, **settings):
    harness = LearnerHarness(units, **settings)
    harness.ingest_rows(rows)
    return harness


def test_normal_operation_opens_no_alert():
    assert run_learner(make_office_rows(0, 60)).alerts == []


def test_overnight_load_opens_one_alert_with_rule_and_excess():
    opening, closing = run_learner(add_load(make_office_rows(0, 24), 22)).alerts
    assert (opening.kind, opening.subject, opening.active) == ("habit", "electricity", True)
    assert opening.time_s == get_time_s(22, 23)
    assert opening.message.startswith(
        "electricity has broken a habit since 2024-01-23 22:00. "
        "On weekdays 22:30-23:45, electricity is at most 5."
    )
    evidence = opening.evidence
    assert evidence["count"] / evidence["of"] >= 0.8
    assert (evidence["expected"], evidence["seen"]) == pytest.approx((5, 11), abs=0.3)
    assert evidence["excess_kwh"] == pytest.approx(5 * 6, abs=1)
    assert f"an excess of {evidence['excess_kwh']:.3g} kWh" in opening.message
    assert (closing.active, closing.time_s) == (False, get_time_s(23, 5.25))
    assert closing.evidence["excess_kwh"] == pytest.approx(24 * 6, abs=3)


def test_excess_power_is_converted_to_energy():
    rows = add_load(make_office_rows(0, 24), 22)
    closing = run_learner(rows, OFFICE_UNITS | {"electricity": "kW"}).alerts[-1]
    assert closing.evidence["excess_kwh"] == pytest.approx(6 * 6, abs=1)


def test_one_hour_violation_opens_no_alert():
    assert run_learner(add_load(make_office_rows(0, 24), 22, hours=1)).alerts == []


def test_transients_raise_the_threshold_at_their_time_of_day():
    rows = make_office_rows(0, 32)
    for day in (15, 21, 24):
        rows = add_load(rows, day, from_h=19, hours=1)
    rows = add_load(add_load(rows, 29, from_h=20.5, hours=2), 31, from_h=2, hours=2)
    assert [alert.evidence["since_s"] for alert in run_learner(rows).opening_points] == [
        get_time_s(31, 2)
    ]


def test_daytime_values_do_not_close_a_night_alert():
    rows = make_office_rows(0, 27)
    for day in (21, 22, 23):
        rows = add_load(rows, day, from_h=18, hours=14)
    opening, closing = run_learner(rows).alerts
    assert opening.time_s < get_time_s(22)
    assert get_time_s(24, 18) < closing.time_s < get_time_s(25, 8)
    assert closing.evidence["until_s"] == get_time_s(24, 8)


def test_daily_recurring_anomaly_stays_open():
    rows = make_office_rows(0, 31)
    for day in range(21, 25):
        rows = add_load(rows, day)
    alerts = run_learner(rows).alerts
    assert [alert.active for alert in alerts] == [True, False, True, False]
    assert alerts[-1].time_s > get_time_s(25, 4)


def test_closed_anomalies_do_not_mask_later_ones():
    rows = make_office_rows(0, 33)
    for day in (21, 24, 30):
        rows = add_load(rows, day)
    assert len(run_learner(rows).opening_points) == 3


def test_weekly_recurring_load_opens_no_alert():
    rows = make_office_rows(0, 50)
    for day in range(3, 50, 7):
        rows = add_load(rows, day, from_h=18, hours=4)
    assert run_learner(rows).alerts == []


def test_values_of_an_open_alert_are_counted():
    harness = run_learner(add_load(make_office_rows(0, 25), 21, from_h=20, hours=100))
    assert harness.alerts[-1].active
    night = next(p for p in harness.associations if p.condition == "During 18:00-08:00")
    assert night.of == 25 * 56 and night.count < night.of


def test_persistent_change_is_accepted_automatically():
    rows = add_load(make_office_rows(0, 56), 21, from_h=20, hours=35 * 24)
    opening, closing = run_learner(rows, accept_after_days=10).alerts
    assert closing.time_s == opening.evidence["since_s"] + 10 * 86400
    assert "lasted 10 days" in closing.message


def test_accepted_change_becomes_the_baseline():
    rows = add_load(add_load(make_office_rows(0, 40), 21, from_h=20, hours=19 * 24), 37)
    harness = run_learner(rows[: 23 * 96])
    (closing,) = harness.accept_anomalies().alerts
    assert not closing.active and "accepted" in closing.message
    opening, _ = harness.ingest_rows(rows[23 * 96 :]).alerts
    assert opening.evidence["since_s"] == get_time_s(37, 22)
    assert opening.evidence["expected"] == pytest.approx(11, abs=0.3)


def test_accept_applies_to_the_last_closed_anomaly():
    rows = make_office_rows(0, 40)
    for day in range(21, 40):
        rows = add_load(rows, day)
    harness = run_learner(rows[: 22 * 96 + 48])
    assert not harness.alerts[-1].active
    harness.accept_anomalies()
    assert harness.ingest_rows(rows[22 * 96 + 48 :]).alerts == []


def test_holiday_is_evaluated_as_a_weekend():
    holidays = {"holidays": [date(2024, 1, 24)]}
    closed, working = make_office_rows(0, 26, closed_days=[23]), make_office_rows(0, 26)
    assert run_learner(closed, **holidays).alerts == []
    assert "less than usual" in run_learner(closed).opening_points[0].message
    assert "On weekends" in run_learner(working, **holidays).opening_points[0].message


def test_simultaneous_anomalies_share_one_alert():
    rows = edit_rows(
        add_load(make_office_rows(0, 24), 22),
        get_time_s(22, 22),
        get_time_s(23, 4),
        mode=lambda _: "day",
    )
    opening, closing = run_learner(rows).alerts
    assert opening.subject == "electricity"
    assert closing.evidence["variables"] == ["electricity", "mode"]


def test_text_alert_names_expected_and_observed_values():
    rows = edit_rows(
        make_office_rows(0, 24), get_time_s(22, 20), get_time_s(23, 4), mode=lambda _: "boost"
    )
    assert "Expected night, seen boost." in run_learner(rows).opening_points[0].message


def test_rule_between_variables_applies_at_any_hour():
    """The press runs at random times, and the fan runs whenever the press does."""
    running = np.repeat(np.random.default_rng(0).random(30 * 4) < 0.5, 24)
    running[28 * 96 : 29 * 96] = True
    rows = [
        (get_time_s(0, i / 4), {"press": "on" if on else "off", "fan": 3.0 * on})
        for i, on in enumerate(running.tolist())
    ]
    rows = edit_rows(rows, get_time_s(28, 6), get_time_s(28, 12), fan=lambda _: 0.0)
    harness = run_learner(rows, {"press": "text", "fan": "kWh"})
    (opening,) = [p for p in harness.opening_points if p.evidence["since_s"] == get_time_s(28, 6)]
    assert "When press is on, fan is at least 3 kWh (100% of" in opening.message


def test_weather_allowance_does_not_mask_excess_load():
    outdoor_c = 20 + 4 * np.sin(np.arange(40) * 2.0)
    outdoor_c[[30, 37]] = 29, 16
    rows = [
        (t, {"electricity": r["electricity"] + outdoor_c[i // 96], "outdoor": outdoor_c[i // 96]})
        for i, (t, r) in enumerate(make_office_rows(0, 40))
    ]
    rows = add_load(rows, 37, from_h=1, kwh=10)
    units = {"electricity": "kWh", "outdoor": "°C"}
    (opening,) = run_learner(rows, units, unwatched=["outdoor"]).opening_points
    assert opening.evidence["since_s"] == get_time_s(37, 1) and "when outdoor is" in opening.message


def test_stuck_alert_closes_when_the_value_changes():
    rows = edit_rows(
        make_office_rows(0, 24), get_time_s(22, 0), get_time_s(22, 6), electricity=lambda _: 5.0
    )
    opening, closing = run_learner(rows).alerts
    assert (opening.kind, opening.time_s, closing.time_s) == (
        "stuck",
        get_time_s(22, 3.75),
        get_time_s(22, 6),
    )


@pytest.mark.filterwarnings("error")
def test_extreme_value_does_not_disable_detection():
    rows = edit_rows(
        make_office_rows(0, 24),
        get_time_s(20, 1),
        get_time_s(20, 1.25),
        electricity=lambda _: 1e308,
    )
    assert [point.kind for point in run_learner(add_load(rows, 22)).opening_points] == [
        "peak",
        "habit",
    ]


def test_estimated_values_are_not_evaluated():
    rows = add_load(make_office_rows(0, 23), 22, from_h=0)
    harness = run_learner(rows[: 22 * 96])
    assert harness.ingest_rows(rows[22 * 96 :], estimated=frozenset(["electricity"])).alerts == []


def test_late_values_are_evaluated():
    rows = add_load(make_office_rows(0, 24), 22, from_h=0)
    harness = run_learner(rows[: 22 * 96] + [(t, {"mode": r["mode"]}) for t, r in rows[22 * 96 :]])
    assert harness.ingest_rows(rows[22 * 96 :]).alerts == run_learner(rows).alerts != []


def test_alert_closes_when_its_variable_becomes_unwatched():
    harness = run_learner(add_load(make_office_rows(0, 23), 22, from_h=20))
    (closing,) = harness.restart_learner(unwatched=["electricity"]).alerts
    assert not closing.active


def test_large_building_still_alerts_on_the_level_of_a_neighbouring_variable():
    """Only `z valve`, which switches at random times, shows that `z water` is wrong."""
    random, names = np.random.default_rng(0), [f"sensor {index:02}" for index in range(50)]
    values = random.normal(20, 1, (21 * 96, 50)).tolist()
    is_open = np.repeat(random.random(21 * 24) < 0.5, 4)
    is_open[20 * 96 :] = True
    water = 20 + 40 * is_open + random.normal(0, 0.5, len(is_open))
    water[20 * 96 + 24 :] -= 40
    rows = [
        (
            900 * step,
            dict(zip(names, row, strict=True)) | {"z valve": float(valve), "z water": value},
        )
        for step, (row, valve, value) in enumerate(
            zip(values, is_open, water.tolist(), strict=True)
        )
    ]
    harness = LearnerHarness(dict.fromkeys(rows[0][1], ""))
    harness.ingest_rows(rows)
    assert any("z water" in p.message and "z valve" in p.message for p in harness.opening_points)
