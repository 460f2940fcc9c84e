import numpy as np
import pytest

from loadlens.models.homes import HomeHours, HomeMinutes
from loadlens.models.runs import RunScore, detect_home_runs, find_reference_runs, score_runs

DAY_MINUTES = 1440


def make_power(*pulses, days=1):
    """Return (n, 60) kW with a pulse for each (first minute, minute count, kW)."""
    kw = np.zeros(days * DAY_MINUTES, np.float32)
    for first, count, level in pulses:
        kw[first : first + count] = level
    return kw.reshape(-1, 60)


def detect(split_kw, measured_kw=None, resolution_s=60, offset_s=0, hours=slice(None), **options):
    mains_kw = sum(split_kw.values())
    start_s = 3600 * np.arange(len(mains_kw))[hours]
    minutes = HomeMinutes(mains_kw[hours], np.full(len(start_s), resolution_s), measured_kw or {})
    home = HomeHours("h", start_s, 0 * start_s + offset_s, mains_kw[hours].mean(1), minutes=minutes)
    return detect_home_runs(home, {name: kw[hours] for name, kw in split_kw.items()}, **options)


def get_minute_spans(runs):
    return [(run.start_s // 60, run.end_s // 60) for run in runs]


@pytest.mark.parametrize(
    ("pause", "expected"), [(40, [(100, 180)]), (41, [(100, 120), (161, 181)])]
)
def test_a_pause_of_over_40_minutes_ends_a_run(pause, expected):
    runs = detect({"dishwasher": make_power((100, 20, 1.8), (120 + pause, 20, 1.5))})
    assert get_minute_spans(runs) == expected
    assert sum(run.kwh for run in runs) == pytest.approx(1.1)
    assert runs[0].peak_kw == 1.8


def test_small_stretches_and_continuous_categories_are_not_runs():
    split_kw = {"laundry": make_power((0, 10, 1)), "refrigeration": make_power((0, 600, 0.1))}
    assert detect(split_kw) == []
    (started,) = detect(split_kw, keep_small=True)
    assert (started.appliance, started.has_min_energy) == ("laundry", False)


def test_a_missing_hour_ends_a_run():
    runs = detect({"ev": make_power((0, 180, 7))}, hours=[0, 2])
    assert get_minute_spans(runs) == [(0, 60), (120, 180)]


def test_a_long_stretch_is_divided_at_local_midnights_after_its_first_day():
    runs = detect({"hvac": make_power((600, 3 * DAY_MINUTES, 1), days=4)}, offset_s=3600)
    assert get_minute_spans(runs) == [(600, 2820), (2820, 4260), (4260, 4920)]


def test_a_submeter_replaces_the_estimate_even_if_mains_is_hourly():
    measured_kw = {"laundry": make_power((300, 60, 0.15))}
    (run,) = detect({"laundry": make_power((0, 60, 2))}, measured_kw, resolution_s=3600)
    assert (run.start_s, run.kwh, run.confidence) == (300 * 60, 0.15, 1)


def test_confidence_falls_with_the_resolution_and_hours_give_no_runs():
    split_kw = {"dishwasher": make_power((0, 45, 1.5))}
    (fine,), (coarse,), hourly = (detect(split_kw, resolution_s=step) for step in (60, 900, 3600))
    assert 1 > fine.confidence > coarse.confidence > 0
    assert hourly == []


def test_each_reported_run_matches_one_reference_run_of_its_appliance():
    def find_runs(category, *pulses):
        return find_reference_runs(category, 3600 * np.arange(24), make_power(*pulses))

    reference = find_runs("laundry", (0, 30, 2), (100, 30, 2), (400, 30, 2), (900, 5, 2))
    reported = find_runs("laundry", (10, 110, 1), (700, 30, 1)) + find_runs("ev", (400, 30, 2))
    score = score_runs(reference, reported)
    assert score == RunScore(matched_count=1, reported_count=3, reference_count=3)
    assert (score + score_runs(reference, reference)).f1 == pytest.approx(2 / 3)
