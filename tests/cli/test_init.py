import pytest
from click.testing import CliRunner

from loadlens.cli import init
from loadlens.cli.main import main
from loadlens.config.settings import load_config
from tests.support.payloads import DEVICES, publish_retained

HOME_MESSAGES = DEVICES["p1"].messages | {
    "zigbee2mqtt/dishwasher": {"energy": 80.5, "power": 0},
    'zigbee2mqtt/[bold]"desk"': {"energy": 3.5},
}


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "loadlens.toml"


@pytest.fixture
def run_init(mosquitto, config_path, monkeypatch):
    def invoke_init(*options, answers=None):
        monkeypatch.setattr(init, "is_terminal", lambda: answers is not None)
        arguments = ["init", "--config", config_path, "--broker", mosquitto.url, "--listen", "0.4"]
        arguments += ["--timezone", "Europe/Amsterdam", *options]
        return CliRunner().invoke(main, list(map(str, arguments)), input=answers)

    return invoke_init


def read_topics_by_channel(config_path):
    return {
        channel: meter.topic[0]
        for channel, meter in load_config(config_path).home[0].meters.items()
    }


def test_non_interactive_init_writes_a_config_that_check_accepts(
    run_init, mosquitto, influxdb, config_path
):
    publish_retained(mosquitto, HOME_MESSAGES)
    result = run_init("--influxdb", influxdb.url, "--database", influxdb.database)
    assert result.exit_code == 0
    assert "30.750 kWh, 300 W, export 3.000 kWh" in result.stdout
    assert '[bold]"desk"' in result.stdout
    assert read_topics_by_channel(config_path) == {
        "mains": "p1/telegram",
        "dishwasher": "zigbee2mqtt/dishwasher",
    }
    check_result = CliRunner().invoke(main, ["check", "--config", str(config_path)])
    assert check_result.exit_code == 0
    assert f"InfluxDB: {influxdb.url} accepts writes" in check_result.stdout


def test_an_unused_meter_works_when_uncommented(run_init, mosquitto, config_path):
    publish_retained(mosquitto, HOME_MESSAGES)
    run_init()
    config_path.write_text(
        config_path.read_text().replace("# submeters.meter_1", "submeters.computer")
    )
    assert read_topics_by_channel(config_path)["computer"] == 'zigbee2mqtt/[bold]"desk"'


def test_prompts_assign_the_channels(run_init, mosquitto, config_path):
    publish_retained(mosquitto, HOME_MESSAGES)
    run_init(answers="2\nmains\nsolar\n-\n")
    assert read_topics_by_channel(config_path) == {
        "mains": 'zigbee2mqtt/[bold]"desk"',
        "solar": "p1/telegram",
    }


def test_the_mains_option_selects_the_mains_meter(run_init, mosquitto, config_path):
    publish_retained(mosquitto, HOME_MESSAGES)
    assert run_init("--mains", "nowhere").exit_code == 2
    run_init("--mains", "zigbee2mqtt/dishwasher")
    assert read_topics_by_channel(config_path) == {"mains": "zigbee2mqtt/dishwasher"}


def test_a_missing_unit_is_prompted_for_or_set_by_option(run_init, mosquitto, config_path):
    publish_retained(mosquitto, DEVICES["esphome power"].messages)
    rejected = run_init()
    assert (rejected.exit_code, config_path.exists()) == (2, False)
    assert "needs `unit`" in rejected.stderr
    run_init(answers="volts\nW\n")
    assert load_config(config_path).home[0].mains.unit == "W"
    run_init("--set", "unit=kW", "--force")
    assert load_config(config_path).home[0].mains.unit == "kW"


def test_a_fleet_becomes_one_entry(run_init, mosquitto, config_path):
    publish_retained(mosquitto, {f"homes/{index}/mains": {"kwh": index} for index in range(4)})
    assert "Assumed to be a running total" in run_init().stdout
    assert load_config(config_path).home[0].id == "{id}"


@pytest.mark.parametrize("answers", [None, "n\n"])
def test_a_config_is_not_overwritten_without_confirmation(
    run_init, mosquitto, config_path, answers
):
    publish_retained(mosquitto, HOME_MESSAGES)
    config_path.write_text("mine")
    assert (run_init(answers=answers).exit_code, config_path.read_text()) == (2, "mine")


def test_received_messages_are_shown_if_no_meter_is_detected(run_init, mosquitto, config_path):
    publish_retained(mosquitto, {"porch/light": "on\x1b[2J"})
    result = run_init()
    assert (result.exit_code, config_path.exists()) == (2, False)
    assert "porch/light  on [2J" in result.stderr


def test_a_typed_password_is_kept_private_and_out_of_the_config(run_init, mosquitto, config_path):
    publish_retained(mosquitto, DEVICES["p1"].messages)
    result = run_init("--username", "me", answers="hunter2\n")
    mqtt = load_config(config_path).mqtt
    assert (mqtt.read_password(), mqtt.password_file.stat().st_mode & 0o777) == ("hunter2", 0o600)
    assert "hunter2" not in config_path.read_text() + result.output


def test_an_unreachable_broker_is_reported(run_init, mosquitto):
    mosquitto.stop()
    result = run_init()
    assert result.exit_code == 2
    assert f"cannot reach {mosquitto.url}" in result.stderr


def test_a_password_in_the_url_is_rejected_and_not_printed(run_init, mosquitto):
    result = run_init("--broker", mosquitto.url.replace("//", "//me:hunter2@"))
    assert result.exit_code == 2
    assert "hunter2" not in result.output
