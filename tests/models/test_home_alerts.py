"""The home detectors on seeded synthetic homes."""

import numpy as np
import pytest

from loadlens.models.home_alerts.faults import AwayPeriod
from loadlens.models.home_alerts.left_on import can_be_left_on
from tests.support.home_readings import DAY, PRICE, START_S, detect_alerts, make_home_kw

FAULT = 9 * DAY + 14 * 60  # the first faulty minute


def get_minute(time_s):
    return (time_s - START_S) // 60


def replace_fridge(kw, first, end, level_kw):
    kw["mains"][first:end] += level_kw - kw["fridge"][first:end]
    kw["fridge"][first:end] = level_kw


def resample_channels(kw, step_minutes, *names):
    return {name: kw[name].reshape(-1, step_minutes).mean(axis=1) for name in ("mains", *names)}


@pytest.mark.parametrize("step_minutes", [1, 5, 15, 60])
@pytest.mark.parametrize("submeters", [(), ("fridge",)])
def test_a_normal_home_has_no_alert(step_minutes, submeters):
    kw = resample_channels(make_home_kw(21, seed=step_minutes), step_minutes, *submeters)
    assert detect_alerts(kw, step_minutes) == []


@pytest.mark.parametrize("submeters", [(), ("fridge",)])
def test_a_fridge_without_pauses_has_one_alert_with_its_excess(submeters):
    kw = make_home_kw(15)
    replace_fridge(kw, FAULT, FAULT + 3 * DAY, 0.09)
    (alert,) = detect_alerts(resample_channels(kw, 1, *submeters))
    assert (alert.kind, alert.outcome) == ("fridge_running", "recovered")
    assert alert.title.endswith("runs without a pause")
    assert "100% of the time instead of 3" in alert.message
    assert get_minute(alert.opened_s) - FAULT <= DAY
    assert alert.evidence["excess_kwh"] == pytest.approx(0.06 * 72, rel=0.15)
    assert alert.evidence["cost"] == pytest.approx(PRICE * alert.evidence["excess_kwh"], abs=0.01)


def test_a_submetered_fridge_that_runs_twice_as_long_has_an_alert():
    kw = make_home_kw(12)
    replace_fridge(kw, FAULT, None, 0.09 * (np.arange(12 * DAY - FAULT) % 45 < 30))
    (alert,) = detect_alerts(kw)
    assert (alert.title, alert.closed_s) == ("The fridge runs much more than usual", None)


@pytest.mark.parametrize(
    ("step_minutes", "submeters", "max_hours"),
    [(1, ("fridge",), 4), (60, ("fridge",), 4), (1, (), 24), (5, (), 24)],
)
def test_a_stopped_fridge_has_an_alert_without_a_saving(step_minutes, submeters, max_hours):
    kw = make_home_kw(13)
    replace_fridge(kw, FAULT, FAULT + 2 * DAY, 0)
    (alert,) = detect_alerts(resample_channels(kw, step_minutes, *submeters), step_minutes)
    assert (alert.kind, alert.outcome) == ("fridge_stopped", "recovered")
    assert get_minute(alert.opened_s) - FAULT <= 60 * max_hours
    assert "cost" not in alert.evidence


@pytest.mark.parametrize("submeters", [(), ("fridge",)])
def test_missing_readings_are_not_a_stopped_fridge(submeters):
    kw = make_home_kw(13)
    for values in kw.values():
        values[FAULT : FAULT + 2 * DAY] = np.nan
    assert detect_alerts(resample_channels(kw, 1, *submeters)) == []


@pytest.mark.parametrize("step_minutes", [1, 60])
def test_a_rise_of_the_always_on_load_has_its_size_and_weekly_cost(step_minutes):
    kw = make_home_kw(14)
    kw["mains"][FAULT:] += 0.12
    (alert,) = detect_alerts(resample_channels(kw, step_minutes), step_minutes)
    assert (alert.kind, alert.closed_s) == ("always_on", None)
    assert alert.evidence["fault"]["excess_kw"] == pytest.approx(0.12, abs=0.005)
    assert alert.cost_per_week == pytest.approx(0.12 * 168 * PRICE, rel=0.05)


def test_a_permanent_rise_is_accepted_after_four_weeks_and_a_further_one_has_an_alert():
    kw = resample_channels(make_home_kw(56), 60)
    kw["mains"][FAULT // 60 :] += 0.12
    kw["mains"][50 * 24 :] += 0.12
    first, second = detect_alerts(kw, 60)
    assert first.outcome == "accepted_automatically"
    assert second.evidence["fault"]["excess_kw"] == pytest.approx(0.12, abs=0.005)


@pytest.mark.parametrize("step_minutes", [1, 15, 60])
def test_a_heater_that_is_left_on_has_one_alert_with_its_energy(step_minutes):
    kw = make_home_kw(12)
    kw["mains"][FAULT + 20 : FAULT + 620] += 2.0
    (alert,) = detect_alerts(resample_channels(kw, step_minutes), step_minutes)
    assert (alert.kind, alert.subject, alert.outcome) == ("left_on", "mains", "recovered")
    assert get_minute(alert.opened_s) - FAULT <= 4 * 60
    assert alert.evidence["excess_kwh"] == pytest.approx(20, rel=0.08)


@pytest.mark.parametrize("subject", ["mains", "oven"])
def test_an_oven_that_is_left_on_has_one_alert(subject):
    kw = make_home_kw(12)
    oven_kw = np.zeros(12 * DAY)
    oven_kw[FAULT : FAULT + 720] = 2.4 * (np.arange(720) % 10 < 3)
    channels = {subject: oven_kw} | {"mains": kw["mains"] + oven_kw}
    (alert,) = detect_alerts(channels)
    assert (alert.kind, alert.subject) == ("left_on", subject)
    assert alert.evidence["excess_kwh"] == pytest.approx(0.72 * 12, rel=0.15)


def test_nightly_storage_heating_and_a_car_are_not_left_on():
    kw = make_home_kw(14)["mains"]
    kw.reshape(-1, DAY)[:, :300] += 2.0
    kw[FAULT : FAULT + 360] += 7.0
    assert detect_alerts({"mains": kw}) == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [("oven", True), ("space_heater", True), ("iron", True), ("heat_pump", False), ("ev", False)],
)
def test_appliances_that_run_for_long_by_design_are_not_left_on(name, expected):
    assert can_be_left_on(name) == expected


@pytest.mark.parametrize(("minute_count", "added_kw"), [(0, 0), (3, 2.0), (240, 0.3)])
def test_only_use_beyond_the_unattended_load_is_unusual_while_away(minute_count, added_kw):
    kw = make_home_kw(14, away_days=range(8, 14))["mains"]
    kw.reshape(-1, DAY)[:, 17 * 60 : 18 * 60] += 2.0  # a water heater with a timer
    kw[FAULT + DAY - 480 :][:minute_count] += added_kw
    absence = AwayPeriod(START_S + 8 * DAY * 60, START_S + 14 * DAY * 60)
    alerts = detect_alerts({"mains": kw}, away_periods=[absence])
    assert [alert.kind for alert in alerts] == ["away"] * (minute_count > 0)
    assert detect_alerts({"mains": kw}) == []
