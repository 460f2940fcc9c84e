import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.settings import load_config
from tests.support.servers import reserve_port
from tests.support.subscriber import collect_messages
from tests.support.waiting import wait_until

HOMES_CSV = """home,timestamp,mains,laundry
a,2025-01-06T00:00:00+01:00,0.5,0.1
a,2025-01-06T01:00:00+01:00,0.25,
"""


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Run the command next to homes.csv. The default broker is an unused loopback port."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "homes.csv").write_text(HOMES_CSV)
    unused_url = f"mqtt://127.0.0.1:{reserve_port()}"
    return lambda options: CliRunner().invoke(
        main, ["replay", "--broker", unused_url, *options.split()], catch_exceptions=False
    )


def capture_replay(replay, broker, options):
    with collect_messages(broker.url) as received:
        result = replay(f"{options} --broker {broker.url}")
        message_count = int(result.stdout.split("Sent ")[1].split()[0].replace(",", ""))
        wait_until(lambda: len(received) == message_count, "every message")
    return result.stdout, [(topic, json.loads(payload)) for topic, payload in received]


def test_tidy_file_is_sent_in_the_format_of_the_sample_config(replay, mosquitto):
    assert capture_replay(replay, mosquitto, "homes.csv")[1] == [
        ("homes/a/mains", {"kwh": 1000.0, "time": "2025-01-05T23:00:00+00:00"}),
        ("homes/a/mains", {"kwh": 1000.5, "time": "2025-01-06T00:00:00+00:00"}),
        ("homes/a/mains", {"kwh": 1000.75, "time": "2025-01-06T01:00:00+00:00"}),
    ]


def test_simulation_starts_on_a_monday_and_ends_in_the_past(replay, mosquitto):
    _, messages = capture_replay(replay, mosquitto, "--homes 2 --buildings 0 --days 2")
    times = [datetime.fromisoformat(payload["time"]) for _, payload in messages]

    assert {topic for topic, _ in messages} == {"homes/home-1/mains", "homes/home-2/mains"}
    assert (times[0].weekday(), times[0].hour, len(times)) == (0, 0, 2 * 49)
    assert times[-1] < datetime.now(UTC)


def test_meter_fault_is_sent_at_the_printed_time(replay, mosquitto):
    stdout, messages = capture_replay(
        replay, mosquitto, "--homes 1 --buildings 0 --days 2 --meter-fault zero"
    )
    first_zero = next(payload for _, payload in messages if payload["kwh"] == 0)
    assert stdout.startswith(f"home-1: zero in mains at {first_zero['time']}\n")


def test_building_faults_start_after_the_learning_period(replay):
    options = (
        "--homes 0 --start 2025-01-06 --days 22 --building-fault weekend --write-config c.toml"
    )
    assert replay(options).stdout.startswith("office-1: weekend in electricity from 2025-01-25T")


def test_written_config_matches_the_encoding_and_overwrites_no_file(replay, tmp_path):
    options = "homes.csv --timezone Europe/Berlin --as interval --every 900 --write-config c.toml"

    assert replay(options).exit_code == 0

    config = load_config(tmp_path / "c.toml")
    (mains,) = (home.mains for home in config.home)
    assert (config.timezone.key, mains.kind, mains.period) == ("Europe/Berlin", "interval", 900)
    assert "c.toml exists" in replay(options).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("homes.csv", "--broker: cannot reach"),
        ("--broker localhost", "start with mqtt://"),
        ("homes.csv --days 3", "--days is for simulated sites"),
        ("homes.csv --write-config c.toml", "give --timezone"),
        ("--homes 0 --buildings 0", "nothing to send"),
        ("--homes 1000000", "the limit is 100,000,000"),
        ("--start 1970-01-01", "--start: choose a day"),
        ("--days 1 --meter-fault typo", "unknown fault 'typo'"),
        ("--speed nan", "--speed"),
    ],
)
def test_invalid_input_exits_with_2_and_names_the_remedy(replay, options, message):
    result = replay(options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_written_config_preserves_variable_names_that_need_quoting(replay, tmp_path):
    names = ["fan 1.speed", "Büro", "co2"]
    rows = [f"2025-01-06T00:{minute:02}:00+00:00,1,2,3" for minute in (0, 15, 30)]
    (tmp_path / "plant.csv").write_text("\n".join([",".join(["timestamp", *names]), *rows]))

    result = replay("plant.csv --write-config c.toml")

    assert result.exit_code == 0, result.stderr
    (building,) = load_config(tmp_path / "c.toml").building
    assert list(building.variables) == names
