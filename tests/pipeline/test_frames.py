"""The DataFrame functions return the commands' tables, for pandas, polars and paths."""

import io
import json
from datetime import timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import loadlens
from loadlens.cli.main import main

ZONE = "Europe/Berlin"


def run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def mains_kwh():
    """Two weeks of hours around the end of daylight saving time."""
    home = loadlens.simulate_home(seed=3, start_s=1729461600, days=14, zone=ZoneInfo(ZONE))
    times = pd.to_datetime(home.start_s, unit="s", utc=True).tz_convert(ZONE)
    return pd.Series(home.mains_kwh.round(4), index=times)


@pytest.fixture(scope="module")
def home_path(mains_kwh, tmp_path_factory):
    path = tmp_path_factory.mktemp("frames") / "flat.csv"
    mains_kwh.rename("mains").rename_axis("timestamp").to_csv(path)
    return path


@pytest.fixture(scope="module")
def expected_estimates(home_path):
    output_path = home_path.with_name("estimates.csv")
    run_command("disaggregate", home_path, "--out", output_path)
    return pl.read_csv(output_path, try_parse_dates=True)


def convert_to_polars(series):
    times = pl.Series(series.index.tz_convert(None).to_numpy().astype("datetime64[us]"))
    times = times.dt.replace_time_zone("UTC").dt.convert_time_zone(ZONE)
    return pl.DataFrame({"timestamp": times, "mains": series.to_numpy()})


INPUT_BUILDERS = {
    "series": lambda series: series,
    "series with a name": lambda series: series.rename("house (kWh)"),
    "text index": lambda series: series.set_axis(series.index.astype(str)),
    "row number index": lambda series: (
        series.rename("mains").rename_axis("timestamp").reset_index().rename_axis("row")
    ),
    "time index": lambda series: series.to_frame("mains"),
    "time column": lambda series: series.rename("mains").rename_axis("timestamp").reset_index(),
    "nullable floats": lambda series: series.astype("Float64").to_frame("mains"),
    "reversed": lambda series: series.to_frame("mains")[::-1],
    "home and time index": lambda series: pd.concat({7: series}, names=["home", None]),
    "mixed offsets": lambda series: series.set_axis(
        [time.tz_convert(timezone(time.utcoffset())) for time in series.index]
    ),
    "polars": convert_to_polars,
    "polars lazy": lambda series: convert_to_polars(series).lazy(),
}


@pytest.mark.parametrize("layout", INPUT_BUILDERS)
def test_disaggregate_returns_the_table_of_the_command(layout, mains_kwh, expected_estimates):
    estimates = loadlens.disaggregate(INPUT_BUILDERS[layout](mains_kwh))

    assert type(estimates) is (pl.DataFrame if "polars" in layout else pd.DataFrame)
    assert list(estimates.columns) == expected_estimates.columns
    times = list(estimates["timestamp"])
    assert [time.timestamp() for time in times] == [time.timestamp() for time in mains_kwh.index]
    assert str(times[0].tzinfo) == ("UTC" if layout in ("mixed offsets", "text index") else ZONE)
    for category in expected_estimates.columns[2:]:
        np.testing.assert_allclose(estimates[category], expected_estimates[category], atol=1e-6)


@pytest.mark.parametrize("path_type", [str, lambda path: path, lambda path: [str(path)]])
def test_a_path_gives_polars(path_type, home_path, expected_estimates):
    estimates = loadlens.disaggregate(path_type(home_path))
    assert estimates.with_columns(pl.selectors.float().round(6)).equals(expected_estimates)


def test_documented_functions_accept_paths_as_strings(home_path, mains_kwh, tmp_path):
    path, model_path = str(home_path), str(tmp_path / "model.npz")
    loadlens.save_model(loadlens.load_model(), model_path)

    assert loadlens.load_model(model_path).categories == loadlens.load_model().categories
    assert len(loadlens.disaggregate(path, model_path)) == len(mains_kwh)
    for paths in (path, [path]):
        (home,) = loadlens.read_homes(paths)
        assert (home.home, len(loadlens.read_records(paths))) == ("flat", len(mains_kwh))


@pytest.mark.parametrize("zone", [None, timezone(timedelta(hours=5, minutes=30))])
def test_result_joins_to_input_with_naive_times_or_a_fixed_offset(zone, mains_kwh):
    series = mains_kwh[:100].tz_localize(None).tz_localize(zone)
    estimates = loadlens.disaggregate(series).set_index("timestamp").drop(columns="home")
    np.testing.assert_allclose(estimates.sum(axis=1) - series, 0, atol=1e-6)


def test_integer_home_ids_stay_integers(mains_kwh):
    fleet = pd.concat({7: mains_kwh[:48], 12: mains_kwh[:24]}, names=["home", None])
    assert loadlens.disaggregate(fleet)["home"].value_counts().to_dict() == {7: 48, 12: 24}


def test_options_are_keyword_arguments(mains_kwh):
    watts = (1000 * mains_kwh).tz_convert("UTC").to_frame("p").assign(q=1.0, home="=flat")
    watts.iloc[5, 0] = np.nan
    estimates = loadlens.disaggregate(
        watts, timezone=ZONE, unit="W", columns={"mains": "p"}, ignore="q", absent="laundry"
    )

    assert list(estimates["timestamp"]) == list(mains_kwh.index.delete(5))
    assert set(estimates["home"]) == {"=flat"}
    assert estimates["laundry"].sum() == 0
    total_kwh = estimates.select_dtypes(float).to_numpy().sum()
    assert total_kwh == pytest.approx(mains_kwh.sum() - mains_kwh.iloc[5])
    assert list(watts.columns) == ["p", "q", "home"]


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"timezone": "Berlin"}, loadlens.InputError, "such as Europe/Berlin"),
        ({"unit": "watts"}, loadlens.InputError, "one of W, kW"),
        ({"absent": "sauna"}, loadlens.InputError, "sauna"),
        ({"time_zone": ZONE}, TypeError, "time_zone"),
        ({"data": np.ones(3)}, TypeError, "not ndarray"),
        ({"data": "missing.csv"}, FileNotFoundError, "missing.csv"),
        ({"data": pd.DataFrame()}, loadlens.InputError, "DataFrame"),
        ({"data": pd.Series([1.0, 2.0])}, loadlens.InputError, "(?s)no time column.*keyword"),
        ({"data": pd.DataFrame([[1, 2]], columns=["a", "a"])}, loadlens.InputError, "two columns"),
    ],
)
def test_invalid_input_names_its_cause(options, error_type, message, mains_kwh):
    with pytest.raises(error_type, match=message):
        loadlens.disaggregate(**{"data": mains_kwh} | options)


def test_detect_runs_returns_the_runs_of_the_command(tmp_path):
    times = pd.date_range("2024-06-03", periods=3 * 1440, freq="min", tz=ZONE, name="timestamp")
    is_charging = (times.hour >= 1) & (times.hour < 4)
    power = pd.DataFrame(
        {"mains (W)": 300 + 7000 * is_charging, "ev (W)": 7000 * is_charging}, times
    )
    power.to_csv(path := tmp_path / "flat.csv")
    run_command("disaggregate", path, "--out", tmp_path / "a.csv", "--runs", tmp_path / "runs.csv")
    expected = pd.read_csv(tmp_path / "runs.csv")

    runs = loadlens.detect_runs(power)

    assert list(runs.columns) == list(expected.columns)
    assert [time.isoformat() for time in runs["start"]] == list(expected["start"])
    assert list(runs["kwh"][runs["appliance"] == "ev"]) == pytest.approx([21, 21, 21])
    no_runs = loadlens.detect_runs(power[:60])
    assert (len(no_runs), list(no_runs.dtypes[2:])) == (0, list(runs.dtypes[2:]))


@pytest.fixture(scope="module")
def office():
    random = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=21 * 96, freq="15min", name="timestamp")
    is_open = (times.hour >= 8) & (times.hour < 18) & (times.day_of_week < 5)
    columns = {
        "load": 20 + 30 * is_open + random.normal(size=len(times)).round(2),
        "lights": pd.Categorical(np.where(is_open, "on", "off")),
    }
    return pd.DataFrame(columns, times)


@pytest.mark.parametrize("select", ["ranked", "all"])
def test_mine_rules_returns_the_rules_of_the_command(select, office, tmp_path):
    office.to_csv(path := tmp_path / "office.csv")
    lines = run_command("rules", path, "--json", "--select", select, "--alpha", 0.9).splitlines()
    expected = [json.loads(line) for line in lines]
    for rule in expected:
        for side in ("if", "then"):
            rule[side] = ", ".join(map("=".join, rule[side].items()))

    assert expected
    assert loadlens.mine_rules(office, select=select, alpha=0.9).to_dict("records") == expected
    for data in (str(path), pl.read_csv(io.StringIO(office.to_csv()))):
        assert loadlens.mine_rules(data, select=select, alpha=0.9).to_dicts() == expected


def test_mine_rules_labels_several_buildings_and_keeps_its_columns_without_rules(office):
    fleet = pd.concat({"north": office, "south": office}, names=["site"])
    assert set(loadlens.mine_rules(fleet)["site"]) == {"north", "south"}
    rules = loadlens.mine_rules(office, beta=10**6)
    assert (len(rules), list(rules.columns)) == (0, ["if", "then", "count", "of", "lift"])
    with pytest.raises(loadlens.InputError, match="alpha"):
        loadlens.mine_rules(office, alpha=80)


def test_fit_baseline_returns_the_table_of_the_command(tmp_path):
    random = np.random.default_rng(0)
    times = pd.date_range("2024-03-04", periods=70 * 24, freq="h", tz=ZONE, name="timestamp")
    celsius = 8 + 5 * np.sin(np.arange(len(times)) / 90)
    kwh = 60 - 2 * celsius + 30 * (times.day_of_week < 5) + random.normal(size=len(times))
    kwh[-30:] = np.nan
    load = pd.DataFrame({"electricity_kwh": kwh, "outdoor_celsius": celsius}, times).round(3)
    load.to_csv(path := tmp_path / "office.csv")
    options = ["--baseline-until=2024-04-22", "--country=DE", "--closure=2024-04-02..2024-04-05"]
    run_command("savings", path, *options, "--out", tmp_path / "savings.csv")
    expected = pd.read_csv(tmp_path / "savings.csv")
    calendar = {"country": "DE", "closures": [("2024-04-02", "2024-04-05")]}

    for data, until in ((load, times[49 * 24 - 1]), (str(path), "2024-04-22")):
        table = loadlens.fit_baseline(data, until, **calendar)
        assert list(table.columns) == list(expected.columns)
        assert [time.timestamp() for time in table["timestamp"]] == list(times.as_unit("s").asi8)
        for name in expected.columns[1:]:
            np.testing.assert_allclose(table[name].to_numpy(), expected[name], atol=1e-5)
    whole_fit = loadlens.fit_baseline(load["electricity_kwh"].rename(None), unit="kWh")
    assert whole_fit["expected_kwh"][:-30].sum() == pytest.approx(np.nansum(kwh), rel=0.01)
