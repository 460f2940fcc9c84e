from dataclasses import replace

import numpy as np
import pytest

from loadlens.models.appliances.home_adaptation import adapt_model
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.model_file import load_model
from loadlens.models.corrections import Correction, apply_corrections, estimate_span_kw
from loadlens.models.homes import HomeHours
from loadlens.models.runs import find_reference_runs
from tests.support.appliances import make_minute_home, score_model

SPLIT_KW = {"kitchen": 0.6, "laundry": 1.0, "ev": 0.0, "other": 0.4}


def correct_minute(*corrections, absent=(), **measured_kwh):
    """Return the corrected kW of minute 10, after checking that minute 9 is unchanged."""
    measured = {name: np.array([kwh]) for name, kwh in measured_kwh.items()}
    home = HomeHours("a", np.array([3600]), np.array([0]), np.array([2.0]), measured)
    split_kw = {name: np.full((1, 60), kw, np.float32) for name, kw in SPLIT_KW.items()}
    corrections = [Correction(4200, new, old, np.float32([kw])) for new, old, kw in corrections]
    corrected = apply_corrections(split_kw, home, corrections, absent)
    assert all(kw[0, 9] == split_kw[name][0, 9] for name, kw in corrected.items())
    return pytest.approx([kw[0, 10] for kw in corrected.values()], abs=1e-6)


def test_corrections_move_power_and_keep_the_sum():
    assert correct_minute(("ev", "laundry", 1)) == [0.6, 0, 1, 0.4]
    assert correct_minute(("other", "laundry", 1)) == [0.6, 0, 0, 1.4]
    assert correct_minute(("ev", None, 1)) == [0.3, 0.5, 1, 0.2]
    assert correct_minute(("ev", None, 9)) == [0, 0, 2, 0]
    assert correct_minute(("ev", "laundry", 1), ("laundry", "ev", 1)) == [0.6, 1, 0, 0.4]


def test_a_correction_changes_no_measurement_and_no_absent_category():
    assert correct_minute(("ev", "laundry", 9), laundry=1.0) == [0, 1, 1, 0]
    assert correct_minute(("ev", "laundry", 1), absent=["ev"]) == [0.6, 0, 0, 1.4]


def test_a_marked_span_gets_the_excess_load_without_a_concurrent_small_run():
    split_kw = {name: np.zeros(200) for name in ("kitchen", "hvac", "ev", "other")}
    split_kw["other"][:], split_kw["hvac"][50:150], split_kw["kitchen"][70:73] = 0.3, 3, 2
    kw = estimate_span_kw(sum(split_kw.values()), split_kw, slice(45, 155), "ev", ())
    assert kw == pytest.approx(split_kw["hvac"][45:155], abs=1e-6)


def make_sauna_corrections(home, appliances):
    runs = find_reference_runs("sauna", home.start_s, home.minutes.measured_kw["sauna"])
    return [
        Correction(run.start_s, new, old, run.kw.astype(np.float32))
        for run, (new, old) in zip(runs, appliances, strict=False)
    ]


def test_six_consistent_corrections_improve_other_weeks():
    home, model = make_minute_home(0, weeks=1), load_model()
    corrections = make_sauna_corrections(home, [("dishwasher", None)] * 6)
    adaptation = adapt_model(model, drop_submeters(home), corrections)
    assert adaptation.categories == ("dishwasher",)
    assert adaptation.adapted_error_kwh < 0.5 * adaptation.initial_error_kwh
    later = make_minute_home(1, weeks=1)
    later = replace(drop_submeters(later), measured_kwh={"dishwasher": later.measured_kwh["sauna"]})
    initial, adapted = (score_model(m, later).hourly_overlap for m in (model, adaptation.model))
    assert adapted > initial + 0.3


@pytest.mark.parametrize(
    "appliances",
    [
        [("dishwasher", None)] * 2,  # too few to hold out
        [("dishwasher", None), ("lighting", None), ("refrigeration", None)],
    ],
)
def test_corrections_that_do_not_predict_each_other_leave_the_model_unchanged(appliances):
    home = make_minute_home(0, weeks=1)
    corrections = make_sauna_corrections(home, appliances)
    assert adapt_model(load_model(), drop_submeters(home), corrections).model is None
