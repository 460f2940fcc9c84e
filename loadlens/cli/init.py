"""`loadlens init`: detect meters and write a config."""

import shlex
import sys
from pathlib import Path
from pwd import struct_passwd
from typing import Any
from zoneinfo import ZoneInfo

import click
lazy from pydantic import ValidationError

from loadlens.cli.options import config_option, listen_option
from loadlens.errors import InputError
lazy from loadlens.cli.init_prompts import format_validation_errors, scan_broker, select_meters
lazy from loadlens.config.endpoints import ConfigTable, InfluxConfig, MqttConfig
lazy from loadlens.config.service_account import can_access, find_service_account
lazy from loadlens.setup.config_file import get_machine_timezone, is_blank
lazy from loadlens.setup.config_writer import render_config
lazy from loadlens.setup.service_access import share_file

LOCAL_BROKER = "mqtt://127.0.0.1:1883"
PASSWORD_VARIABLE = "LOADLENS_MQTT_PASSWORD"
EXISTING_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
MQTT_KEYS = ("username", "password_file", "ca_file", "cert_file", "key_file")
INFLUX_KEYS = ("database", "org", "bucket", "token_file")


@click.command()
@config_option
@click.option("--broker", metavar="URL", help=f"[default: {LOCAL_BROKER}]")
@click.option("--username", help="For the broker.")
@click.option("--password-file", type=EXISTING_FILE, help=f"Or set {PASSWORD_VARIABLE}.")
@click.option("--ca-file", type=EXISTING_FILE, help="For a broker with a private certificate.")
@click.option("--cert-file", type=EXISTING_FILE, help="A client certificate.")
@click.option("--key-file", type=EXISTING_FILE, help="The client certificate's key.")
@click.option("--topic", default="#", show_default=True, help="Listen only to this filter.")
@listen_option
@click.option("--mains", metavar="TOPIC", help="The meter of the whole home.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="A key for that meter.")
@click.option("--timezone", help="The home's zone.  [default: this machine's]")
@click.option("--influxdb", metavar="URL", help="Also send results to this InfluxDB.")
@click.option("--database", help="For InfluxDB 1.x.")
@click.option("--org", help="For InfluxDB 2.x.")
@click.option("--bucket", help="For InfluxDB 2.x and 3.")
@click.option("--token-file", type=EXISTING_FILE, help="For InfluxDB 2.x and 3.")
@click.option("--yes", "-y", is_flag=True, help="Accept the proposals without prompting.")
@click.option("--force", is_flag=True, help="Replace an existing config.")
def command(
    config_path: Path,
    broker: str | None,
    topic: str,
    listen_s: float,
    mains: str | None,
    settings: tuple[str, ...],
    timezone: str | None,
    influxdb: str | None,
    yes: bool,
    force: bool,
    **keys: str | None,
) -> None:
    """Find the meters on a broker and write a config."""
    interactive = not yes and is_terminal()
    if not config_path.absolute().parent.is_dir():
        raise InputError(f"{config_path.parent}: no such directory; create it, or change --config")
    overwrite = _confirm_overwrite(config_path, force or is_blank(config_path), interactive)
    zone = _resolve_timezone(timezone, interactive)
    if interactive and broker is None:
        broker = click.prompt("The broker", LOCAL_BROKER)
        keys["username"] = keys["username"] or click.prompt("Its username, if any", "") or None
    mqtt_keys = _collect_keys(broker or LOCAL_BROKER, keys, MQTT_KEYS)
    mqtt = _validate_table(MqttConfig, mqtt_keys, "--broker")
    if interactive and mqtt.username and not (mqtt.password_file or mqtt.read_password()):
        mqtt_keys["password_file"] = str(_prompt_password(config_path, force))
        mqtt = _validate_table(MqttConfig, mqtt_keys, "--broker")
    if influx_keys := _collect_keys(influxdb, keys, INFLUX_KEYS):
        _validate_table(InfluxConfig, influx_keys, "--influxdb")

    detected = scan_broker(mqtt, topic, listen_s, zone)
    meters, unused = select_meters(detected, mains, settings, interactive)
    account = find_service_account(config_path)
    if account:
        if mqtt.username and not mqtt.password_file and (password := mqtt.read_password()):
            # The service does not inherit this command's environment.
            path = _write_secret(config_path, "mqtt-password", password.encode(), force)
            mqtt_keys["password_file"] = str(path)
        _share_secrets(config_path, "mqtt", mqtt_keys, account, force)
        _share_secrets(config_path, "influxdb", influx_keys, account, force)
    text = render_config(zone.key, mqtt_keys, influx_keys, meters, unused)
    is_new = not config_path.exists()  # an existing file keeps the permission to edit it
    with config_path.open("w" if overwrite else "x", encoding="utf-8") as file:
        file.write(text)
    if account:
        share_file(config_path, account, write=is_new)

    click.echo(f"\nWrote {config_path}, in the time zone {zone.key}:")
    for channel, meter in meters.items():
        click.echo(f"  {channel}: {meter.name}" + (f". {meter.warning}" if meter.warning else ""))
    if not (interactive or mains):
        click.echo("If that is not the whole home's meter, choose with --mains TOPIC --force.")
    option = f"--config {shlex.quote(str(config_path))}"
    start_command = f"loadlens run {option}"
    if account and config_path.with_name("state").is_symlink():  # as the installer made it
        instance = "" if config_path.stem == "loadlens" else f"@{config_path.stem}"
        start_command = f"systemctl enable --now loadlens{instance}"
    click.echo(f"Next: `loadlens check {option}`, then `{start_command}`")


def is_terminal() -> bool:
    """Return whether standard input is a terminal, so that prompts are possible."""
    return sys.stdin.isatty()


def _confirm_overwrite(path: Path, force: bool, interactive: bool) -> bool:
    """Return whether `path` may be overwritten. Raises InputError if it exists and may not be."""
    if force or not path.exists():
        return force
    if interactive and click.confirm(f"{path} exists. Replace it?"):
        return True
    raise InputError(f"{path} exists; give --force, or another --config")


def _prompt_password(config_path: Path, force: bool) -> Path:
    """Prompt for the password, write it beside the config, and return the path."""
    password = click.prompt("Its password (to be kept beside the config)", hide_input=True)
    return _write_secret(config_path, "mqtt-password", f"{password}\n".encode(), force, True)


def _write_secret(
    config_path: Path, suffix: str, content: bytes, force: bool, interactive: bool = False
) -> Path:
    """Write `content` with mode 0600 to `config_path` with another `suffix`. Return that path."""
    path = config_path.absolute().with_suffix(f".{suffix}")
    _confirm_overwrite(path, force, interactive)
    path.unlink(missing_ok=True)
    path.touch(0o600, exist_ok=False)
    path.write_bytes(content)
    return path


def _share_secrets(
    config_path: Path, table: str, keys: dict[str, Any], account: struct_passwd, force: bool
) -> None:
    """Make each `*_file` in `keys` readable by `account`, through a copy beside the config."""
    for key, value in keys.items():
        if key.endswith("_file") and not can_access(account, path := Path(value)):
            suffix = f"{table}-{key.removesuffix('_file')}"
            if path != config_path.absolute().with_suffix(f".{suffix}"):
                path = _write_secret(config_path, suffix, path.read_bytes(), force)
                click.echo(f"Copied {value} to {path}, where the service can read it")
            share_file(path, account)
            keys[key] = str(path)


def _resolve_timezone(name: str | None, interactive: bool) -> ZoneInfo:
    try:
        if name is None:
            name = get_machine_timezone()
            name = click.prompt("The home's time zone", name) if interactive else name
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise InputError("--timezone: give a zone's name, such as Europe/Berlin") from None


def _collect_keys(
    url: str | None, keys: dict[str, str | None], names: tuple[str, ...]
) -> dict[str, Any]:
    selected = {"url": url} | {name: keys[name] for name in names}
    return {name: value for name, value in selected.items() if value is not None}


def _validate_table[AnyTable: ConfigTable](
    table: type[AnyTable], keys: dict[str, Any], option: str
) -> AnyTable:
    try:
        return table.model_validate(keys)
    except ValidationError as error:
        raise InputError(f"{option}: {format_validation_errors(error)}") from None
