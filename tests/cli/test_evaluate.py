import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from matplotlib.image import imread

from loadlens.cli.evaluate import _list_default_methods
from loadlens.cli.main import main
from loadlens.models.appliances.model_file import save_model
from loadlens.models.appliances.training import train_model
from tests.support.appliances import make_home, make_minute_home, write_homes


@pytest.fixture
def run_evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_homes(tmp_path / "homes.csv", [make_home(seed, weeks=2) for seed in range(3)])
    path.write_text(path.read_text().replace("home-", "$\\toy$[/b]-"))
    write_homes(tmp_path / "one.csv", [make_home(8)])
    return lambda arguments: CliRunner().invoke(main, ["evaluate", *arguments.split()])


def test_the_table_contains_the_means_of_the_per_home_scores(run_evaluate):
    arguments = "homes.csv --method sc --bases 2 --no-search"
    rows = [line.split("|")[1:-1] for line in run_evaluate(arguments).stdout.splitlines()]
    table = {row[0].strip(): row[1:] for row in rows if row}
    homes = [json.loads(line) for line in run_evaluate(f"{arguments} --json").stdout.splitlines()]
    assert [home["method"] for home in homes] == 3 * ["mean"] + 3 * ["share"] + 3 * ["sc"]
    for column, name in enumerate(["error", "week_accuracy", "hourly_overlap"]):
        mean = sum(home["scores"][name] for home in homes[6:]) / 3
        assert float(table["sc"][column]) == pytest.approx(mean, abs=0.005)
    assert int(table["sauna"][0]) == 3


def test_figures_option_writes_four_images(run_evaluate, tmp_path):
    run_evaluate("homes.csv --method ddsc --bases 2 --rounds 2 --folds 2 --figures figures")
    for name in ("week", "breakdown", "bases", "curve"):
        assert imread(tmp_path / "figures" / f"{name}.png")[..., :3].std() > 0.05


def test_a_model_file_can_be_scored_on_a_single_home(run_evaluate, tmp_path):
    save_model(model := train_model([make_home(0)], "share"), tmp_path / "m")
    record = json.loads(run_evaluate("one.csv --model m --json").stdout)
    assert (record["method"], record["home"]) == (f"m ({model.name})", "home-8")
    assert record["scores"]["hourly_overlap"] > 0.9


def test_figures_without_matplotlib_fail_before_reading_input(run_evaluate, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    (tmp_path / "invalid.csv").write_text("")
    result = run_evaluate("invalid.csv --figures figures")
    assert (result.exit_code, (tmp_path / "figures").exists()) == (2, False)
    assert 'pip install ".[plots]"' in result.stderr


def test_tables_need_no_matplotlib(tmp_path):
    path = write_homes(tmp_path / "homes.csv", [make_home(seed, weeks=1) for seed in range(2)])
    code = "import runpy, sys; sys.modules['matplotlib'] = None; runpy.run_module('loadlens')"
    command = [sys.executable, "-c", code, "evaluate", path, "--method", "share"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "share by category" in result.stdout


def test_unet_is_a_default_method_only_for_sub_hourly_readings_and_names_its_pretraining(tmp_path):
    homes = [make_minute_home(seed, weeks=1) for seed in range(2)]
    assert _list_default_methods(homes)[-1] == "unet"
    assert "unet" not in _list_default_methods([make_home(0)])
    path = write_homes(tmp_path / "homes.csv", homes)
    result = CliRunner().invoke(main, ["evaluate", str(path), "--method", "unet"])
    assert (result.exit_code, "unet" in result.stdout) == (0, True)
    assert "trained on the public homes" in result.stderr
