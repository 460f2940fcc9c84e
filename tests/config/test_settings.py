from pathlib import Path

import pytest
from click.testing import CliRunner

from loadlens.cli.main import main
from loadlens.config.settings import load_config
from loadlens.errors import InputError
from tests.support.installation import FLEET_CONFIG, write_config

METER = '{ topic = "m", kind = "power", unit = "W" }'
HOME = f'[[home]]\nid = "flat"\nmains = {METER}\n'
BUILDING = f'[[building]]\nid = "office"\nvariables.air = {METER}\n'


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (f"colour = 1\n{HOME}", "colour: unknown key"),
        (f"[mqtt]\nport = 1\n{HOME}", "mqtt.port: unknown key"),
        (f'[mqtt]\nurl = "127.0.0.1"\n{HOME}', "mqtt.url: start with mqtt://"),
        (f'[mqtt]\nurl = "mqtt://127.0.0.1:port"\n{HOME}', "mqtt.url"),
        (f'[mqtt]\nca_file = "ca.pem"\n{HOME}', "need a url that starts with mqtts://"),
        (f'[mqtt]\nusername = "u"\npassword_file = "none"\n{HOME}', "mqtt.password_file"),
        (f'[influxdb]\nurl = "http://127.0.0.1"\n{HOME}', "influxdb: give either database"),
        (f'[web]\nhost = "0.0.0.0"\n{HOME}', "web.password_file"),
        (f"retention_weeks = 3\n{HOME}", "retention_weeks"),
        (f'model = "none.npz"\n{HOME}', "none.npz"),
        (HOME.replace("[[home]]", "[home]"), "double brackets"),
        (HOME + HOME, "2 entries have the id 'flat'"),
        (HOME + 'timezone = "Mars/Olympus"', "home[0].timezone: unknown time zone"),
        (HOME + 'absent = ["dishwaser"]', "home[0].absent"),
        (HOME + f"submeters.mains = {METER}", "submeters.mains"),
        (HOME.replace("flat", "a\\\\"), "home[0].id"),
        (HOME.replace("flat", "{id}"), "mains.topic"),
        (HOME.replace('"W"', '"kWh"'), "home[0].mains"),
        (HOME.replace('"m"', '"$share/all/m"'), "home[0].mains.topic"),
        (HOME.replace('"power", unit = "W"', '"gauge"'), "home[0].mains"),
        (BUILDING.replace(".air", ".time"), "building[0].variables"),
        (BUILDING + "levels.water = [1]", "levels: water is not one of air"),
        ("id = ", "not valid TOML"),
        pytest.param("id = " + "[" * 2000, "not valid TOML", id="deep"),
        pytest.param("max_sites = " + "9" * 5000, "not valid TOML", id="long"),
        (f'state_dir = "~no such user/state"\n{HOME}', "state_dir: ~no such user is"),
        (f'state_dir = "a\\u0000"\n{HOME}', "state_dir"),
    ],
)
def test_invalid_config_exits_with_2_and_names_the_key(tmp_path, text, expected_message):
    result = CliRunner().invoke(main, ["run", "--config", str(write_config(tmp_path, text))])
    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_a_command_other_than_run_needs_a_site(tmp_path):
    result = CliRunner().invoke(main, ["status", "--config", str(write_config(tmp_path, ""))])
    assert result.exit_code == 2
    assert "add a [[home]] or a [[building]]" in result.stderr


def test_run_refuses_a_named_config_that_does_not_exist(tmp_path):
    result = CliRunner().invoke(main, ["run", "--config", str(tmp_path / "mistyped.toml")])
    assert result.exit_code == 2
    assert "mistyped.toml: no such file" in result.stderr


@pytest.mark.parametrize(
    "table",
    [
        '[mqtt]\nurl = "mqtt://me:hunter2@127.0.0.1"',
        '[mqtt]\npassword = "hunter2"',
        '[influxdb]\ndatabase = "e"\nurl = "http://127.0.0.1/?p=hunter2"',
    ],
)
def test_inline_secret_is_rejected_and_not_echoed(tmp_path, table):
    with pytest.raises(InputError) as error_info:
        load_config(write_config(tmp_path, f"{table}\n{HOME}"))
    assert "hunter2" not in str(error_info.value)


def test_secrets_come_from_credentials_files_or_the_environment(tmp_path, monkeypatch):
    def load_password(settings):
        path = write_config(
            tmp_path, broker="mqtt://127.0.0.1", mqtt_keys=f'username = "u"\n{settings}'
        )
        return load_config(path).mqtt.read_password()

    monkeypatch.setenv("LOADLENS_MQTT_PASSWORD", "from the environment")
    assert load_password("") == "from the environment"
    (tmp_path / "secret").write_text("beside the config\r\n")
    assert load_password('password_file = "secret"') == "beside the config"
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials/secret").write_text("from systemd")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "credentials"))
    assert load_password('password_file = "secret"') == "from systemd"


def test_config_with_bom_and_crlf_is_parsed_identically(tmp_path):
    path = write_config(tmp_path, FLEET_CONFIG)
    expected = load_config(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config(path) == expected
    assert expected.state_dir == tmp_path / "state"


def test_the_sample_config_is_valid_with_its_commented_sites(tmp_path):
    sample = (Path(__file__).parents[2] / "deploy/loadlens.toml").read_text()
    head, sites = sample.split("[[home]]")
    path = tmp_path / "loadlens.toml"
    path.write_text(f"{head}[[home]]{sites.replace('# ', '')}")
    assert [entry.id for entry in load_config(path).entries] == ["home", "office"]
