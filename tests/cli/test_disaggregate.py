import csv
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.models.appliances.model_file import load_model, save_model
from loadlens.models.appliances.training import train_model
from tests.support.appliances import make_home

TIDY_CSV = """home,timestamp,mains,sauna,pool
=a,2024-01-01T09:00:00-03:30,1.2345,,
=a,2024-01-01T10:00:00-03:30,,,
=a,2024-01-01T11:00:00-03:30,0.7,,
b,2024-01-01T20:00:00+01:00,3,0.5,1
"""


@pytest.fixture
def run_disaggregate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "homes.csv").write_text(TIDY_CSV)
    save_model(train_model([make_home(0)], "share"), tmp_path / "model")
    return lambda arguments: CliRunner().invoke(main, ["disaggregate", *arguments.split()])


def parse_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def sum_row_kwh(row):
    return sum(Decimal(cell) for cell in list(row.values())[2:])


def test_the_shipped_model_writes_a_row_that_sums_to_each_hour_of_mains(run_disaggregate, tmp_path):
    assert run_disaggregate("homes.csv --mains-only --out out.csv").exit_code == 0
    rows = parse_rows((tmp_path / "out.csv").read_text())
    assert list(rows[0]) == ["home", "timestamp", *load_model().categories]
    assert [(row["home"], row["timestamp"], sum_row_kwh(row)) for row in rows] == [
        ("'=a", "2024-01-01T09:00:00-03:30", Decimal("1.2345")),
        ("'=a", "2024-01-01T11:00:00-03:30", Decimal("0.7")),
        ("b", "2024-01-01T20:00:00+01:00", 3),
    ]


def test_submeters_of_a_later_home_are_used_and_add_a_column(run_disaggregate):
    first, _, last = parse_rows(run_disaggregate("homes.csv --model model").stdout)
    assert (float(last["sauna"]), float(last["pool"]), float(last["other"])) == (0.5, 1, 1.5)
    assert (float(first["pool"]), sum_row_kwh(first)) == (0, Decimal("1.2345"))


def test_an_absent_category_gets_zero(run_disaggregate):
    assert float(parse_rows(run_disaggregate("homes.csv --model model").stdout)[0]["laundry"]) > 0.5
    assert (
        float(
            parse_rows(run_disaggregate("homes.csv --model model --absent laundry").stdout)[0][
                "laundry"
            ]
        )
        == 0
    )


def test_the_repeated_autumn_hour_is_written_twice_with_its_offsets(run_disaggregate, tmp_path):
    times = [datetime(2024, 10, 27, tzinfo=UTC) + timedelta(hours=hour) for hour in range(3)]
    lines = ["home,timestamp,mains", *(f"h,{time.isoformat()},1" for time in times)]
    (tmp_path / "autumn.csv").write_text("\n".join(lines))
    rows = parse_rows(run_disaggregate("autumn.csv --model model --timezone Europe/Berlin").stdout)
    local_times = [row["timestamp"][11:] for row in rows]
    assert local_times == ["02:00:00+02:00", "02:00:00+01:00", "03:00:00+01:00"]


def test_hourly_readings_give_an_empty_run_file_and_a_warning(run_disaggregate, tmp_path):
    result = run_disaggregate("homes.csv --model model --runs runs.csv")
    assert (
        tmp_path / "runs.csv"
    ).read_text() == "home,appliance,start,end,kwh,peak_kw,confidence\n"
    assert "every 15 minutes or less" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("homes.csv --model homes.csv", "homes.csv: not a loadlens model"),
        ("homes.csv --absent dishwaser", "'dishwaser' cannot be absent"),
        ("plugs.csv", "plugs.csv"),
        ("homes.csv --runs out.csv", "is given for two outputs"),
        ("homes.csv --runs homes.csv", "is also an input"),
    ],
)
def test_bad_input_is_rejected_and_keeps_the_existing_output(
    run_disaggregate, tmp_path, arguments, message
):
    (tmp_path / "out.csv").write_text("old")
    (tmp_path / "plugs.csv").write_text("home,timestamp,mains,tv\na,2024-01-01T09:00:00,,1\n")
    result = run_disaggregate(f"{arguments} --out out.csv")
    assert (result.exit_code, (tmp_path / "out.csv").read_text()) == (2, "old")
    assert message in result.stderr
