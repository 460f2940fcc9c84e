from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.models.appliances.model_file import load_model, save_model
from loadlens.models.appliances.training import train_model
from tests.support.appliances import make_home, score_model, write_homes


def run_calibrate(directory, homes, *arguments):
    path = write_homes(directory / "submeters.csv", homes)
    command = ["calibrate", path, "--out", directory / "mine.npz", *arguments]
    return CliRunner().invoke(main, list(map(str, command)))


def test_four_submetered_weeks_halve_the_error_on_other_weeks(tmp_path):
    homes = [make_home(0, 4, ["laundry"]), make_home(1, 1, ["laundry"])]
    assert run_calibrate(tmp_path, homes, "--home", "home-0").exit_code == 0
    test_home = make_home(2, 8, ["laundry"])
    model = load_model(tmp_path / "mine.npz")
    assert model.categories == load_model().categories
    assert score_model(model, test_home).error < 0.5 * score_model(load_model(), test_home).error


def test_a_moved_submeter_calibrates_an_existing_and_a_new_category(tmp_path):
    home = make_home(0, 8)
    is_first_period = np.arange(len(home.start_s)) < 4 * 168
    submeters = {
        "laundry": np.where(is_first_period, home.measured_kwh["laundry"], np.nan),
        "sauna": np.where(is_first_period, np.nan, home.measured_kwh["sauna"]),
    }
    assert run_calibrate(tmp_path, [replace(home, measured_kwh=submeters)]).exit_code == 0
    model = load_model(tmp_path / "mine.npz")
    assert model.categories[-2:] == ("sauna", "other")
    scores = score_model(model, make_home(2, 8)).by_category
    assert scores["laundry"].hourly_overlap > 0.8
    assert scores["sauna"].hourly_overlap > 0.85


def make_briefly_measured_home():
    home = make_home(0)
    sauna_kwh = np.where(np.arange(len(home.start_s)) < 30, home.measured_kwh["sauna"], np.nan)
    return replace(home, measured_kwh={**home.measured_kwh, "sauna": sauna_kwh})


@pytest.mark.parametrize(
    ("homes", "arguments", "message"),
    [
        ([make_home(0), make_home(1)], [], "has 2 homes; choose one with --home (home-0, home-1)"),
        ([make_home(0)], ["--home", "flat"], "has no home 'flat'"),
        ([make_home(0, measured=[])], [], "has no measured appliance"),
        ([make_briefly_measured_home()], [], "30 hours with both mains and 'sauna'"),
    ],
)
def test_unusable_submeters_are_rejected_with_the_reason(tmp_path, homes, arguments, message):
    result = run_calibrate(tmp_path, homes, *arguments)
    assert (result.exit_code, (tmp_path / "mine.npz").exists()) == (2, False)
    assert message in result.stderr


def test_a_model_of_another_method_is_rejected(tmp_path):
    save_model(train_model([make_home(0)], "share"), tmp_path / "share.npz")
    result = run_calibrate(tmp_path, [make_home(0)], "--model", tmp_path / "share.npz")
    assert result.exit_code == 2
    assert "a share model cannot be calibrated" in result.stderr


def test_an_sc_net_model_is_calibrated_with_its_own_method(tmp_path):
    path = Path(__file__).parents[1] / "models/appliances/format_1/sc_net.npz"
    assert run_calibrate(tmp_path, [make_home(0, 4, ["laundry"])], "--model", path).exit_code == 0
    model, test_home = load_model(tmp_path / "mine.npz"), make_home(2, 4, ["laundry"])
    assert model.method == "sc+net"
    assert score_model(model, test_home).error < score_model(load_model(path), test_home).error
