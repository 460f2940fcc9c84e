"""Homes with an unmetered flow have the same complete results in the daemon and from files."""

from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.settings import load_config
from tests.support.installation import (
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    make_reading_message,
    read_stored_points,
    write_config,
)
from tests.support.pages import TARIFF_CONFIG, HtmlFragment, serve_pages
from tests.support.solar import make_solar_home
from tests.support.tables import write_lines

PRICE = 0.25
HOUR_COUNT = 336
REGISTER_KEYS = 'kind = "register", unit = "kWh", value = "kwh", time = "time"'
HEADERS = {"mains": "Import", "export": "Export", "solar": "PV", "dishwasher": "Dishwasher"}


def write_home_config(directory, channels):
    meters = (
        f"{'submeters.' * (name == 'dishwasher')}{name} = "
        f'{{topic = "homes/a/{name}", {REGISTER_KEYS}}}'
        for name in channels
    )
    sites = "\n".join(['[[home]]\nid = "a"', *meters])
    return write_config(directory, sites, top_level_keys=TARIFF_CONFIG)


def run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output


def sum_field(points, field, appliance=None):
    return sum(row.get(field, 0) for key, row in points.items() if appliance in (None, key[1]))


class SolarHome:
    """Two weeks of a home that meters import, a dishwasher and only one of the solar channels."""

    def __init__(self, directory, channel):
        load_kwh, flows_kwh = make_solar_home(5, 14)
        self.true_kwh = load_kwh.sum()
        self.flows_kwh = {name: flows_kwh[name] for name in ("mains", channel)}
        self.flows_kwh["dishwasher"] = np.tile(np.isin(range(24), (7, 12, 20)) * 0.3, 14)
        self.import_kwh = flows_kwh["mains"].sum()
        header = ",".join(["time", *(f"{HEADERS[name]} (kWh)" for name in self.flows_kwh)])
        rows = (
            ",".join(map(str, (MONDAY_S + hour * HOUR_S, *values)))
            for hour, values in enumerate(zip(*self.flows_kwh.values(), strict=True))
        )
        self.path = write_lines(directory, header, *rows)
        self.pipeline = OfflinePipeline(write_home_config(directory, self.flows_kwh))
        registers_kwh = {
            name: np.cumsum([100, *kwh, 0]).tolist() for name, kwh in self.flows_kwh.items()
        }
        for first_hour in range(0, HOUR_COUNT + 2, 13):
            self.pipeline.ingest_messages(
                make_reading_message("a", MONDAY_S + hour * HOUR_S, kwh[hour], name)
                for hour in range(first_hour, first_hour + 13)
                for name, kwh in registers_kwh.items()
            )
            self.pipeline.run_pending_jobs()


@pytest.fixture(scope="module", params=["solar", "export"])
def home(request, tmp_path_factory):
    return SolarHome(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.parametrize("measurement", ["appliance_energy", "appliance_energy_live"])
def test_appliances_cover_the_import_and_its_cost_without_exceeding_the_load(home, measurement):
    points = home.pipeline.read_points(measurement)
    assert len({time_s for *_, time_s in points}) == HOUR_COUNT
    assert home.import_kwh < sum_field(points, "kwh") <= home.true_kwh
    assert sum_field(points, "cost") == pytest.approx(home.import_kwh * PRICE)
    assert sum_field(points, "kwh", "dishwasher") == pytest.approx(14 * 0.9)


def test_live_final_and_weekly_totals_agree(home):
    totals_kwh = [
        sum_field(home.pipeline.read_points(name), "kwh")
        for name in ("appliance_energy", "appliance_energy_live", "appliance_week", "home_week")
    ]
    assert totals_kwh == pytest.approx(totals_kwh[:1] * 4)
    for row in home.pipeline.read_points("appliance_week").values():
        assert row["low_kwh"] - 1e-9 <= row["kwh"] <= row["high_kwh"] + 1e-9


def test_import_and_disaggregate_equal_the_daemon(home, tmp_path):
    config_path, output_path = write_home_config(tmp_path, home.flows_kwh), tmp_path / "out.csv"
    run_command("import", "--config", config_path, home.path)
    options = ("--timezone", "Europe/Berlin", "--flag-unsplit", "--out", output_path)
    run_command("disaggregate", home.path, *options)

    expected = home.pipeline.read_points("appliance_energy")
    imported = read_stored_points(load_config(config_path).state_dir, "appliance_energy")
    table = pl.read_csv(output_path)
    assert len(table) == HOUR_COUNT
    for name in table.columns[2:-1]:
        expected_kwh = pytest.approx(sum_field(expected, "kwh", name), abs=0.02)
        assert table[name].sum() == expected_kwh
        assert sum_field(imported, "kwh", name) == expected_kwh
    unsplit = table.filter(pl.col("unsplit_kwh") > 0)
    assert len(unsplit) > 100
    assert unsplit["unsplit_kwh"].to_list() == unsplit["other"].to_list()
    assert unsplit["hvac"].sum() == 0


def test_page_and_report_show_the_import_and_no_missing_hours(home, tmp_path):
    report_path = tmp_path / "report.html"
    options = ("--timezone", "Europe/Berlin", "--price", PRICE, "--currency", "€")
    run_command("report", home.path, *options, "--out", report_path)
    with serve_pages(home.pipeline.config) as server:
        page = server.get("site", id="a", week="")

    for html in (page, HtmlFragment(report_path.read_text())):
        assert html.get_rows("overall")[-1][-1] == f"€{home.import_kwh * PRICE:.2f}"
        assert f"You bought {home.import_kwh:.1f} kWh" in html.text
        assert "168 h measured" in html.text
        assert "missing" not in html.text
        assert "cannot be split" in html.text
        dishwasher_row = next(row for row in html.get_rows("breakdown") if "Dishwasher" in row[0])
        assert (dishwasher_row[0].split("% ")[1], dishwasher_row[1]) == ("measured", "6.3")


def test_unsplit_energy_is_flagged_in_a_field_of_other(home):
    points, weeks = map(home.pipeline.read_points, ("appliance_energy", "home_week"))
    flagged = [row for row in points.values() if row.get("unsplit_kwh")]
    assert len(flagged) > 100
    assert all(row["unsplit_kwh"] == pytest.approx(row["kwh"]) for row in flagged)
    assert sum_field(points, "unsplit_kwh", "other") == pytest.approx(
        sum_field(weeks, "unsplit_kwh")
    )
    measured_kwh = sum_field(weeks, "kwh") - sum_field(weeks, "estimated_self_use_kwh")
    assert home.import_kwh <= measured_kwh <= home.import_kwh + 14 * 0.9


def test_the_migration_recomputes_the_weeks_of_earlier_versions(home):
    pipeline, scripts = home.pipeline, files("loadlens.store.migrations").iterdir()
    expected_kwh = sum_field(pipeline.read_points("appliance_energy"), "kwh")
    pipeline.db.execute("UPDATE appliance_week SET kwh = zeroblob(length(kwh)) WHERE NOT live")
    assert sum_field(pipeline.read_points("appliance_energy"), "kwh") == 0

    pipeline.db.executescript(next(path for path in scripts if "solar" in path.name).read_text())
    pipeline.run_pending_jobs()

    assert sum_field(pipeline.read_points("appliance_energy"), "kwh") == pytest.approx(expected_kwh)
