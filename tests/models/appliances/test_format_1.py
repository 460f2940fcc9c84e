"""Model files of format version 1 keep loading, with the same estimates.

Commit fe2060d wrote everything in `format_1/`, so it must never be regenerated. The models were
trained on simulated homes. `input.npz` is a simulated home with missing hours, a partial submeter
and a clock change. `expected.npz` holds that commit's results for it, rounded to float32.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.model_file import build_model, load_model, save_model
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.homes import HomeHours

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
# The features are float32, and their rounding depends on the processor.
TOLERANCES = {"rtol": 1e-4, "atol": 1e-5}

pytestmark = pytest.mark.parametrize(
    "name", ["mean", "share", "sc", "ddsc_tep_gl", "sisc", "sc_net", "calibrated"]
)


def read_arrays(path):
    with np.load(path) as archive:
        return dict(archive)


@pytest.fixture(scope="module")
def home():
    arrays = read_arrays(FIXTURE_DIRECTORY / "input.npz")
    return HomeHours("home", measured_kwh={"laundry": arrays.pop("laundry_kwh")}, **arrays)


@pytest.fixture(scope="module")
def expected():
    return read_arrays(FIXTURE_DIRECTORY / "expected.npz")


def test_hourly_estimates_are_unchanged(name, home, expected):
    model = load_model(FIXTURE_DIRECTORY / f"{name}.npz")
    split = split_home(model, home)
    assert tuple(split) == model.categories
    assert_allclose(list(split.values()), expected[f"{name}.hourly_kwh"], **TOLERANCES)


def test_weekly_intervals_are_unchanged(name, home, expected):
    model = load_model(FIXTURE_DIRECTORY / f"{name}.npz")
    windows = build_weekly_windows(home).windows
    intervals = model.compute_weekly_intervals(windows, model.split_mains(windows))
    assert_allclose(list(intervals.values()), expected[f"{name}.intervals_kwh"], **TOLERANCES)


def test_saving_reproduces_the_stored_arrays_name_and_checksum(name, tmp_path):
    path = FIXTURE_DIRECTORY / f"{name}.npz"
    model = load_model(path)
    save_model(build_model(model.method, model.estimator), tmp_path / "saved.npz")
    assert_equal(read_arrays(tmp_path / "saved.npz"), read_arrays(path))
