import pickle
from dataclasses import replace

import numpy as np
import pytest

from loadlens.models.baseline.load import HourlyLoad, find_load_variables, find_temperature_variable
from loadlens.models.baseline.model import LAG_HOURS, Baseline, InsufficientDataError, fit_baseline
from loadlens.models.work_calendar import build_calendar
from tests.support.baselines import US_CALENDAR, simulate_load


def compute_rmse(baseline: Baseline, load: HourlyLoad, rows: slice) -> float:
    return float(np.sqrt(np.mean((baseline.predict(load).expected_kwh - load.kwh)[rows] ** 2)))


def test_next_year_follows_schedule_holidays_and_temperature():
    load = simulate_load(730)
    baseline = fit_baseline(load.select_rows(slice(8760)), US_CALENDAR)
    assert compute_rmse(baseline, load, slice(8760, None)) < 1.5


def test_excluded_hours_do_not_affect_the_fit():
    load = simulate_load(60)
    excluded = np.arange(len(load)) // 168 == 4
    faulty_load = replace(load, kwh=load.kwh + 100 * excluded)
    np.testing.assert_array_equal(
        fit_baseline(faulty_load, excluded=excluded).predict(load),
        fit_baseline(load, excluded=excluded).predict(load),
    )


def test_deserialised_baseline_predicts_the_same_values():
    load = simulate_load(30)
    baseline = fit_baseline(load, US_CALENDAR)
    restored = pickle.loads(pickle.dumps(baseline))
    np.testing.assert_array_equal(restored.predict(load), baseline.predict(load))
    assert restored.statistics == baseline.statistics


def test_one_week_is_insufficient():
    with pytest.raises(InsufficientDataError, match="there are 168"):
        fit_baseline(simulate_load(7))


def get_day_mask(load: HourlyLoad, day: str) -> np.ndarray:
    return load.local_s.astype("datetime64[s]").astype("datetime64[D]") == np.datetime64(day)


def test_interval_covers_about_80_percent_of_the_next_weeks():
    load = simulate_load(200)
    prediction = fit_baseline(load.select_rows(slice(180 * 24)), US_CALENDAR).predict(load)
    is_covered = (load.kwh >= prediction.low_kwh) & (load.kwh <= prediction.high_kwh)
    assert 0.75 < is_covered[180 * 24 :].mean() < 0.96


def test_each_holiday_has_its_own_closed_fraction():
    load = simulate_load(730)
    columbus_days = get_day_mask(load, "2024-10-14") | get_day_mask(load, "2025-10-13")
    is_noon = load.local_s % 86400 == 12 * 3600
    hours = load.local_s % 86400 // 3600
    load = replace(load, kwh=load.kwh + 30 * (columbus_days & (hours >= 8) & (hours < 18)))
    expected_kwh = fit_baseline(load.select_rows(slice(8784)), US_CALENDAR).predict(load)[0]
    for day in ("2025-10-13", "2025-11-27"):
        rows = get_day_mask(load, day) & is_noon
        assert expected_kwh[rows] == pytest.approx(load.kwh[rows], abs=9)


def test_closing_on_new_year_does_not_imply_closing_in_december():
    load = simulate_load(366)
    expected_kwh = fit_baseline(load.select_rows(slice(350 * 24))).predict(load).expected_kwh
    assert expected_kwh[get_day_mask(load, "2024-12-27")].max() > 45


def test_future_closure_is_predicted_like_a_weekend():
    load = simulate_load(70)
    calendar = build_calendar("US", ["2024-03-05..2024-03-06"])
    expected_kwh = fit_baseline(load.select_rows(slice(56 * 24)), calendar).predict(load)[0]
    assert expected_kwh[get_day_mask(load, "2024-03-06")].max() < 25
    assert expected_kwh[get_day_mask(load, "2024-03-07")].max() > 45


def test_absurd_readings_and_a_short_fault_barely_affect_the_fit():
    load = simulate_load(150)
    kwh = load.kwh.copy()
    kwh[[500, 900]] = 1e9, -1e6
    kwh[1200:1248] += 25
    is_later = np.arange(len(load)) >= 140 * 24
    clean, faulty = (
        np.array(fit_baseline(fitted, US_CALENDAR, is_later).predict(load))[:, is_later]
        for fitted in (load, replace(load, kwh=kwh))
    )
    expected_change, *bound_changes = np.abs(faulty / clean - 1).mean(axis=1)
    assert expected_change < 0.06
    assert max(bound_changes) < 0.15


def test_prediction_is_causal_and_depends_only_on_lag_hours():
    load = simulate_load(60)
    load.temperature_c[1000:1030] = np.nan
    baseline = fit_baseline(load.select_rows(slice(900)))
    batch = baseline.predict(load.select_rows(slice(1010 - LAG_HOURS, 1020)))
    np.testing.assert_allclose(
        np.array(batch)[:, LAG_HOURS:], np.array(baseline.predict(load))[:, 1010:1020]
    )


def test_missing_temperature_widens_the_interval():
    load = simulate_load(240).select_rows(slice(150 * 24, None))
    baseline = fit_baseline(load, US_CALENDAR)
    measured, missing = baseline.predict(load), baseline.predict(replace(load, temperature_c=None))
    assert np.mean(missing.high_kwh - missing.low_kwh) > 2 * np.mean(
        measured.high_kwh - measured.low_kwh
    )
    assert missing.expected_kwh.mean() == pytest.approx(load.kwh.mean(), rel=0.03)


def test_temperature_outside_the_fitted_range_widens_the_interval():
    load = simulate_load(60)
    baseline = fit_baseline(load, US_CALENDAR)
    usual = baseline.predict(load)
    hot = baseline.predict(replace(load, temperature_c=load.temperature_c + 20))
    assert np.mean(hot.high_kwh - hot.low_kwh) > 2 * np.mean(usual.high_kwh - usual.low_kwh)


def test_level_s_holds_one_level_across_a_step():
    load = simulate_load(56)
    load = replace(load, kwh=load.kwh + 10 * (np.arange(len(load)) >= 28 * 24))
    baseline = fit_baseline(load, US_CALENDAR)
    residuals = load.kwh - baseline.predict(load, level_s=baseline.last_s).expected_kwh
    assert residuals[: 21 * 24].mean() == pytest.approx(-10, abs=1.5)
    assert residuals[35 * 24 :].mean() == pytest.approx(0, abs=1.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kwh", [0.0, 5.0, -3.0])
def test_constant_load_is_predicted_exactly(kwh):
    load = simulate_load(20)
    load = replace(load, kwh=np.full(len(load), kwh), temperature_c=np.zeros(len(load)))
    np.testing.assert_allclose(fit_baseline(load, US_CALENDAR).predict(load), kwh, atol=1e-3)


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        ({"zone_temp": "°C", "Outdoor Air Temperature": "F"}, "Outdoor Air Temperature"),
        ({"T1": "", "RH_out": "", "T_out": "", "Tdewpoint": ""}, "T_out"),
        ({"power": "kW", "site-temperature": ""}, "site-temperature"),
        ({"outdoor": "", "outdoor_damper": "%"}, "outdoor"),
        ({"room_temperature": "°C", "outdoor_humidity": "%"}, None),
    ],
)
def test_outdoor_temperature_is_found_by_name(units, expected):
    assert find_temperature_variable(units) == expected


def test_main_meter_precedes_submeters_and_generation():
    units = {"solar_power": "kW", "lights": "kWh", "co2": "ppm", "electricity": "kWh"}
    assert find_load_variables(units) == ["electricity", "lights", "solar_power"]
