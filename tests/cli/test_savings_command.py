import re

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from tests.support.baselines import simulate_load, write_load_csv

CUT_HOUR = 60 * 24  # 1 March


def run_savings(*arguments):
    return CliRunner().invoke(main, ["savings", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def load():
    load = simulate_load(80)
    load.kwh[CUT_HOUR:] *= 0.75
    return load


def test_output_has_every_hour_including_empty_cells(load, tmp_path):
    load.kwh[[0, 1500]] = load.kwh[-30:] = load.temperature_c[-3:] = np.nan
    path, out = write_load_csv(tmp_path / "office.csv", load), tmp_path / "out.csv"
    result = run_savings(
        path, "--baseline-until", "2024-03-01", "--country", "US", "--price", 0.5, "--out", out
    )
    table = pl.read_csv(out)
    assert table.columns == ["timestamp", "actual_kwh", "expected_kwh", "low_kwh", "high_kwh"]
    assert table["timestamp"][0] == "2024-01-01T00:00:00+00:00"
    np.testing.assert_allclose(table["actual_kwh"].to_numpy(), load.kwh, atol=1e-3)
    assert (table["low_kwh"] < table["expected_kwh"]).all(ignore_nulls=False)
    assert (table["expected_kwh"] < table["high_kwh"]).all(ignore_nulls=False)
    percent = re.search(r"kWh \((.*)%\) less than expected", result.stdout)[1]
    assert float(percent) == pytest.approx(25, abs=1)
    assert "Avoided cost" in result.stdout
    assert "Not counted: 1 hour without" in result.stdout


def test_rows_after_the_baseline_do_not_affect_the_prediction(load, tmp_path):
    predictions = []
    for factor in (1, np.nan):
        load.kwh[CUT_HOUR:] *= factor
        path, out = write_load_csv(tmp_path / "office.csv", load), tmp_path / "out.csv"
        result = run_savings(path, "--baseline-until", "2024-03-01T00:00:00", "--out", out)
        predictions.append(pl.read_csv(out).drop("actual_kwh"))
    assert predictions[0].equals(predictions[1])
    assert result.stdout.startswith("No hour has been measured since the baseline.")


def test_quarter_hourly_power_and_fahrenheit_match_hourly_energy(load, tmp_path):
    times = (load.start_s[:, None] + [0, 900, 1800, 2700]).ravel().astype("datetime64[s]")
    kw = np.repeat(load.kwh, 4)
    kw[-8:] = np.nan
    columns = {"time": times.astype(str), "Power (kW)": kw}
    columns["Outside temp (°F)"] = np.repeat(load.temperature_c * 1.8 + 32, 4)
    pl.DataFrame(columns, nan_to_null=True).write_csv(tmp_path / "fine.csv")
    tables = []
    for path in (tmp_path / "fine.csv", write_load_csv(tmp_path / "hourly.csv", load)):
        run_savings(path, "--baseline-until", "2024-03-01", "--out", tmp_path / "out.csv")
        tables.append(pl.read_csv(tmp_path / "out.csv"))
    np.testing.assert_allclose(tables[0]["expected_kwh"], tables[1]["expected_kwh"], rtol=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--baseline-until", "2024-01-04"], "there are 72. Give a later --baseline-until"),
        (["--baseline-until", "March"], "write a time as 2026-03-01"),
        (["--country", "XY"], "'XY' is neither a date nor a known ISO 3166 code"),
        (["--meter", "gas"], "--meter 'gas' is not one of its numeric variables"),
        (["--reporting-from", "2024-02-01"], "--reporting-from is before --baseline-until"),
    ],
)
def test_invalid_input_exits_with_the_remedy(load, tmp_path, arguments, message):
    path = write_load_csv(tmp_path / "office.csv", load)
    result = run_savings(path, "--baseline-until", "2024-03-01", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
