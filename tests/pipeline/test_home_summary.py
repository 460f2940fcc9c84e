"""The summary of a home from files, from DataFrames and in the site list."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import loadlens
from loadlens.cli.main import main
from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.model_file import load_model
from loadlens.models.appliances.sequence.estimator import Network
from loadlens.models.appliances.training import train_model
from loadlens.models.homes import HomeHours
from loadlens.models.summary.history import split_and_summarize
from loadlens.models.summary.weather_response import WeatherResponse, fit_weather_response
from tests.support.appliances import make_home, make_hour_timestamps, write_homes
from tests.support.pages import make_hourly_buckets, populate_store, serve_pages

HOURS = np.arange(4 * 168)
DAYS, HOUR_OF_DAY = np.divmod(HOURS, 24)
RNG = np.random.default_rng(0)
HOUSEHOLD_KWH = 0.15 + RNG.gamma(2, 0.02 + 0.1 * (HOUR_OF_DAY > 6) + 0.15 * (HOUR_OF_DAY > 16))
CHARGER_KWH = 2.3 * (DAYS % 7 % 3 == 0) * np.clip(4.4 + DAYS % 4 - HOUR_OF_DAY, 0, 1)
CHARGER_KWH = np.roll(CHARGER_KWH, 20)
STORAGE_KWH = sum(
    kw * np.clip(RNG.uniform(3, 7, 28)[DAYS] - HOUR_OF_DAY, 0, 1) for kw in (1.7, 2.5, 3.4)
)
SOLAR_KWH = RNG.uniform(0.5, 3, 28)[DAYS] * np.maximum(np.cos((HOUR_OF_DAY - 12.5) / 3), 0)
SOLAR_KWH *= abs(HOUR_OF_DAY - 12.5) < 6
LOADS_KWH = {
    "plain": HOUSEHOLD_KWH,
    "ev": HOUSEHOLD_KWH + CHARGER_KWH,
    "electric_heating": HOUSEHOLD_KWH + STORAGE_KWH,
    "solar": np.maximum(HOUSEHOLD_KWH - SOLAR_KWH, 0),
}


def build_home(kwh, name="home", start="2024-01-01", **fields):
    return HomeHours(name, *make_hour_timestamps(start, len(kwh)), kwh, **fields)


def summarize_home(home, absent=()):
    return split_and_summarize(load_model(), home, absent)[1]


@pytest.mark.parametrize("has_own_model", [False, True])
def test_each_home_is_likely_to_own_only_its_equipment(has_own_model):
    model = train_model([make_home(0)], "share") if has_own_model else load_model()
    for name, kwh in LOADS_KWH.items():
        _, summary = split_and_summarize(model, build_home(kwh))
        for equipment in ("ev", "electric_heating", "solar"):
            assert (summary[f"{equipment}_probability"] > 0.5) == (equipment == name), summary


def test_the_summary_needs_no_further_forward_pass(monkeypatch):
    calls, run = [], Network.run
    monkeypatch.setattr(Network, "run", lambda *arguments: calls.append(1) or run(*arguments))
    home = build_home(LOADS_KWH["ev"])
    expected_split, call_count = split_home(load_model(), home), len(calls)
    split, _ = split_and_summarize(load_model(), home)
    assert len(calls) == 2 * call_count > 0
    np.testing.assert_equal(split, expected_split)


def test_submeters_and_absent_categories_override_inference():
    measured_kwh = {"wallbox": 0.05 + 0 * HOUSEHOLD_KWH, "water_heating": 0 * HOUSEHOLD_KWH}
    summary = summarize_home(build_home(HOUSEHOLD_KWH, measured_kwh=measured_kwh), ["hvac"])
    assert summary["ev_probability"] == 1
    assert summary["electric_water_heating_probability"] == 0
    assert summary["electric_heating_probability"] == summary["hvac_yearly_high_kwh"] == 0


def test_heating_with_a_submeter_is_recognised():
    home = build_home(LOADS_KWH["electric_heating"], measured_kwh={"hvac": STORAGE_KWH})
    assert summarize_home(home)["electric_heating_probability"] > 0.5


def test_temperature_tells_heating_in_the_afternoon_from_cooling():
    hours = np.arange(26 * 168)  # from January to June
    rng = np.random.default_rng(0)
    celsius = hours / 200 + rng.normal(0, 2.5, 182)[hours // 24]
    kwh = np.resize(HOUSEHOLD_KWH, len(hours))
    kwh += 0.15 * np.maximum(15 - celsius, 0) * (hours % 24 >= 12)
    summary = summarize_home(build_home(kwh, temperature_c=celsius))
    assert summary["electric_heating_probability"] > 0.5
    assert summarize_home(build_home(kwh))["electric_heating_probability"] > 0.1


def test_the_yearly_interval_contains_the_energy_of_a_slow_charger():
    summary = summarize_home(build_home(LOADS_KWH["ev"]))
    assert summary["ev_yearly_low_kwh"] < 8760 * CHARGER_KWH.mean() < summary["ev_yearly_high_kwh"]


def test_summer_weeks_do_not_rule_out_heating():
    winter, summer = (
        summarize_home(build_home(HOUSEHOLD_KWH, start=start))["electric_heating_probability"]
        for start in ("2024-01-01", "2024-07-01")
    )
    assert summer > max(2 * winter, 0.1)


def test_a_season_that_is_recorded_twice_counts_once_in_the_year():
    model = train_model([make_home(0)], "share")
    year_kwh = np.where(np.arange(8760) < 2000, 3.0, 1.0)
    home = build_home(np.append(year_kwh, year_kwh[:2000]))
    _, summary = split_and_summarize(model, home)
    assert summary["year_fraction"] == 1
    for key in ("yearly_kwh", "yearly_low_kwh", "yearly_high_kwh"):
        assert summary[key] == pytest.approx(year_kwh.sum())
    category_kwh = [summary[f"{name}_yearly_kwh"] for name in model.categories]
    assert sum(category_kwh) == pytest.approx(year_kwh.sum())


def test_base_load_and_peak_exclude_the_effects_of_heating_and_solar():
    heating_kwh = (DAYS < 14) * np.random.default_rng(1).uniform(0.5, 2, len(HOURS))
    for kwh in (HOUSEHOLD_KWH + heating_kwh, LOADS_KWH["solar"]):
        summary = summarize_home(build_home(kwh))
        assert summary["base_load_kw"] == pytest.approx(0.16, abs=0.03)
        assert summary["peak_kw"] == pytest.approx(kwh.max())


@pytest.mark.parametrize(
    ("heating", "cooling", "temperature_range_c", "expected"),
    [
        (2, 3, (-5, 32), (2, 14, 3, 22)),
        (2, 0, (-5, 32), (2, 14, 0, None)),
        (0, 0, (-5, 32), (0, None, 0, None)),
        (2, 3, (-5, 8), (2, None, None, None)),  # a winter does not show the balance point
        (2, 3, (15, 21), (None, None, None, None)),
    ],
)
def test_slopes_and_balance_points(heating, cooling, temperature_range_c, expected):
    rng = np.random.default_rng(0)
    celsius = rng.uniform(*temperature_range_c, 300)
    kwh = 10 + heating * np.maximum(14 - celsius, 0) + cooling * np.maximum(celsius - 22, 0)
    response = fit_weather_response(kwh + rng.normal(0, 1.5, 300), celsius)
    np.testing.assert_allclose(np.array(response, float), np.array(expected, float), rtol=0.05)
    assert fit_weather_response(kwh, celsius * np.nan) == WeatherResponse()


def test_the_command_writes_a_row_for_each_home_with_mains(tmp_path):
    homes = [
        build_home(HOUSEHOLD_KWH[:1], "=short"),
        replace(make_home(0), home="submetered"),
        build_home(HOUSEHOLD_KWH[:3] * np.nan, "empty", measured_kwh={"sauna": np.ones(3) / 2}),
    ]
    path, summary_path = write_homes(tmp_path / "homes.csv", homes), tmp_path / "summary.csv"
    result = CliRunner().invoke(main, ["disaggregate", str(path), "--summary", str(summary_path)])
    assert result.exit_code == 0, result.output
    table = pl.read_csv(summary_path)
    assert table["home"].to_list() == ["'=short", "submetered"]
    assert table["ev_probability"][0] == pytest.approx(0.25)
    assert (table["base_load_kw"][0], table["sauna_yearly_kwh"][0]) == (None, 0)
    assert table["heating_balance_c"].null_count() == 2
    assert (table["yearly_low_kwh"] < table["yearly_kwh"]).all()
    assert (table["hvac_yearly_kwh"] < table["hvac_yearly_high_kwh"]).all()
    frame = loadlens.summarize_homes(path)
    assert frame.drop("home").equals(table.drop("home").cast(pl.Float64))


def test_temperature_and_export_columns_are_used():
    celsius = 2.0 * (DAYS % 12)
    frame = pl.DataFrame(
        {
            "timestamp": build_home(HOUSEHOLD_KWH).start_s,
            "mains": HOUSEHOLD_KWH + 0.1 * np.maximum(14 - celsius, 0),
            "outdoor_celsius": celsius,
            "solar": SOLAR_KWH,
        }
    ).with_columns(pl.from_epoch("timestamp"))
    row = loadlens.summarize_homes(frame).row(0, named=True)
    assert row["solar_probability"] == 1
    row = loadlens.summarize_homes(frame.drop("solar")).row(0, named=True)
    assert row["heating_kwh_per_degree_day"] == pytest.approx(2.4, rel=0.1)
    assert row["heating_balance_c"] == pytest.approx(14, abs=1)


def test_the_site_list_filters_by_the_statistics_that_files_give(tmp_path):
    homes = {name: make_hourly_buckets(kwh.tolist()) for name, kwh in LOADS_KWH.items()}
    config = populate_store(tmp_path, homes)
    expected = summarize_home(build_home(LOADS_KWH["ev"]))
    with serve_pages(config) as server:

        def list_homes(**query):
            return [row[0].split()[0] for row in server.get("sites", **query).get_rows("sites")]

        for name in ("ev", "electric_heating", "solar"):
            assert list_homes(has=f"{name}_probability") == [name]
        assert list_homes(has="ev_probability", min=0)[0] == "ev"
        assert list_homes(has="peak_kw", min=HOUSEHOLD_KWH.max() + 0.1) == [
            "electric_heating",
            "ev",
        ]
        assert len(list_homes(has="peak_kw", min=50, min_of="ev_probability")) == 4
        row = server.get("sites", has="ev_probability").get_rows("sites")[0]
        assert row[1] == f"{min(expected['ev_probability'], 0.99):.0%}"
        assert "No site matches" in server.get("sites", has="heating_balance_c").text
        assert server.get("sites", has="' OR 1=1").status == 400
