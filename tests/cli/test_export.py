import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from tests.support.installation import OfflinePipeline, make_constant_load_messages, write_config


@pytest.fixture
def run_export(tmp_path):
    pipeline = OfflinePipeline(write_config(tmp_path))
    pipeline.ingest_messages(make_constant_load_messages("a", 3))
    command = ["export", "--config", str(pipeline.config_path), "energy_hourly"]
    return lambda *options: CliRunner().invoke(main, [*command, *options])


@pytest.mark.parametrize(
    ("since", "until", "expected_row_count"),
    [
        ("0001-01-01", "9999-12-31", 3),
        ("9999-12-31", "9999-12-31", 0),
        ("2024-01-01", "2024-01-01T02:00:00+01:00", 1),
    ],
)
def test_time_range_selects_the_hours_that_start_in_it(
    run_export, since, until, expected_row_count
):
    result = run_export("--since", since, "--until", until)
    assert (result.exit_code, len(result.stdout.splitlines()) - 1) == (0, expected_row_count)


def test_invalid_site_or_output_path_exits_with_2(run_export, tmp_path):
    for option, value in (("--site", "\udcff"), ("--out", str(tmp_path / "none" / "out.csv"))):
        result = run_export(option, value)
        assert result.exit_code == 2
        assert repr(value) in result.stderr
