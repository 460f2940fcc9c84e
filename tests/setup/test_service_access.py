"""`init` and `check` as root, for a service that runs as `nobody`."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from loadlens.cli import init
from loadlens.cli.main import main
from loadlens.config import service_account
from loadlens.config.settings import load_config
from loadlens.errors import InputError
from loadlens.setup import service_access
from tests.support.installation import write_config
from tests.support.payloads import DEVICES, publish_retained

UNITS = Path(__file__).parents[2] / "deploy/systemd"

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="changing the user requires root")


@pytest.fixture
def config_directory(monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        (directory / "state").mkdir()
        shutil.chown(directory / "state", pwd.getpwnam("nobody").pw_uid)
        (directory / "private").mkdir(0o700)
        monkeypatch.setattr(service_account, "UNIT_DIRECTORY", UNITS)
        monkeypatch.setattr(service_account, "HIDDEN_DIRECTORIES", [directory / "hidden"])
        yield directory


def list_failures(config_path):
    results = service_access.check_service_access(config_path, load_config(config_path))
    return [result.message for result in results if result.status == "FAIL"]


@pytest.mark.parametrize(
    ("name", "mode", "is_readable"),
    [
        ("secret", 0o600, False),
        ("secret", 0o644, True),
        ("private/secret", 0o644, False),
        ("hidden/secret", 0o644, False),
        ("mqtt-password", 0o600, True),
        ("{directory}/mqtt-password", 0o600, False),  # an absolute path bypasses the credential
    ],
)
def test_check_reports_a_secret_that_the_service_cannot_read(
    config_directory, name, mode, is_readable
):
    name = name.format(directory=config_directory)
    (config_directory / name).parent.mkdir(exist_ok=True)
    (config_directory / name).touch(mode)
    keys = f'username = "me"\npassword_file = "{name}"'
    failures = list_failures(write_config(config_directory, broker="mqtt://host", mqtt_keys=keys))
    assert ["mqtt.password_file" in failure for failure in failures] == [True] * (not is_readable)


@pytest.mark.parametrize(
    ("top_level_keys", "password_file", "refused_key"),
    [
        ("", "secret", "mqtt.password_file"),
        ("", "state/link", "mqtt.password_file"),
        ('model = "secret"', "mqtt-password", "model"),
        ('tariff = [{ dynamic = { file = "secret" } }]', "mqtt-password", "dynamic.file"),
        ('state_dir = "private"', "mqtt-password", "state_dir"),
        ("", "mqtt-password", None),
    ],
)
def test_root_follows_a_config_that_the_service_can_edit_only_to_the_services_files(
    config_directory, top_level_keys, password_file, refused_key
):
    for name in ("secret", "mqtt-password"):
        (config_directory / name).touch(0o600)
    (config_directory / "state/link").symlink_to(config_directory / "secret")
    config_path = config_directory / "loadlens.toml"
    config_path.write_text(
        f'timezone = "UTC"\n{top_level_keys}\n'
        f'[mqtt]\nusername = "me"\npassword_file = "{password_file}"\n'
        '[[home]]\nid = "a"\nmains = { topic = "a", kind = "power", unit = "W" }\n'
    )
    assert load_config(config_path).home  # only root can edit it so far
    service_access.share_file(config_path, pwd.getpwnam("nobody"), write=True)
    if refused_key:
        with pytest.raises(InputError, match=f"{refused_key}: the user nobody cannot"):
            load_config(config_path)
        result = CliRunner().invoke(main, ["check", "--config", str(config_path)])
        assert (result.exit_code, result.output.splitlines()[-1][:13]) == (1, "FAIL  service")
    else:
        assert load_config(config_path).home


def test_check_reports_a_secret_that_is_only_in_the_environment(config_directory, monkeypatch):
    monkeypatch.setenv("LOADLENS_MQTT_PASSWORD", "hunter2")
    config_path = write_config(config_directory, broker="mqtt://host", mqtt_keys='username = "me"')
    (failure,) = list_failures(config_path)
    assert "Set mqtt.password_file" in failure


@pytest.mark.parametrize("source", ["prompt", "file", "environment"])
def test_init_gives_the_service_the_password(config_directory, mosquitto, monkeypatch, source):
    publish_retained(mosquitto, DEVICES["p1"].messages)
    config_path, secret_path = config_directory / "loadlens.toml", config_directory / "private/pw"
    secret_path.write_text("hunter2\n")
    arguments = ["init", "--config", config_path, "--broker", mosquitto.url, "--listen", "0.4"]
    arguments += ["--timezone", "UTC", "--username", "me"]
    arguments += ["--password-file", secret_path] if source == "file" else []
    monkeypatch.setattr(init, "is_terminal", lambda: source == "prompt")
    environment = {"LOADLENS_MQTT_PASSWORD": "hunter2"} if source == "environment" else {}
    result = CliRunner().invoke(main, list(map(str, arguments)), "hunter2\n", environment)
    assert result.exit_code == 0, result.output
    mqtt = load_config(config_path).mqtt
    assert (mqtt.read_password(), mqtt.password_file.stat().st_mode & 0o777) == ("hunter2", 0o640)
    assert list_failures(config_path) == []
