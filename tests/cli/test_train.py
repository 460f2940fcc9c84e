import csv

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.models.appliances.model_file import load_model
from tests.support.appliances import make_home, write_homes


@pytest.fixture
def run_train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_homes(tmp_path / "homes.csv", [make_home(seed) for seed in range(3)])
    write_homes(tmp_path / "mains.csv", [make_home(9, measured=[])])
    return lambda arguments: CliRunner().invoke(main, ["train", *arguments.split()])


def test_train_writes_the_model_and_the_learning_curve(run_train, tmp_path):
    result = run_train("homes.csv --method ddsc+tep --bases 3 --rounds 2 --out m --curve curve.csv")
    model = load_model(tmp_path / "m")
    assert (model.method, model.categories) == ("ddsc+tep", ("laundry", "sauna", "other"))
    assert model.estimator.bases.shape == (168, 9)
    assert model.name in result.stdout
    assert "Learning bases" in result.stderr
    rows = list(csv.DictReader((tmp_path / "curve.csv").read_text().splitlines()))
    assert [row["round"] for row in rows] == ["0", "1", "2"]
    validation_errors = [float(row["validation_error"]) for row in rows]
    assert validation_errors == pytest.approx(model.estimator.curve[:, 2], abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mains.csv --out m", "no home has an hour with both"),
        ("homes.csv --out nowhere/m", "nowhere/m: its directory is missing"),
        ("homes.csv --out homes.csv", "also an input"),
        ("homes.csv --method sc --curve c --out m", "needs a ddsc method"),
        ("homes.csv --method magic --out m", "ddsc+tep+gl"),
    ],
)
def test_bad_input_is_rejected_without_writing_a_model(run_train, tmp_path, arguments, message):
    result = run_train(arguments)
    assert (result.exit_code, (tmp_path / "m").exists()) == (2, False)
    assert message in result.stderr
