"""The `replay` command."""

from math import inf, isnan
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click
from click.core import ParameterSource
lazy from numpy.random import default_rng
lazy from pydantic import ValidationError

from loadlens.cli.file_options import add_file_options
from loadlens.cli.runtime import show_progress_bars
from loadlens.errors import InputError
lazy from loadlens.config.endpoints import MqttConfig
lazy from loadlens.config.settings import format_validation_error
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.calendar import format_iso_utc
lazy from loadlens.simulator.building_faults import BUILDING_FAULT_KINDS
lazy from loadlens.simulator.daemon_config import write_daemon_config
lazy from loadlens.simulator.meter_faults import (
    METER_FAULT_KINDS,
    PERMANENT_FAULT_KINDS,
    inject_meter_faults,
)
lazy from loadlens.simulator.meters import SimulatedMeter
lazy from loadlens.simulator.replay import ReplayPublisher, replay_meters
lazy from loadlens.simulator.scenario import Scenario, find_recent_monday, load_recorded_meters

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
SIMULATION_OPTIONS = ("homes", "buildings", "days", "start", "building_fault")


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--broker", metavar="URL", required=True, help="Such as mqtt://127.0.0.1:1883.")
@click.option("--username", help="The user name for the broker.")
@click.option("--password-file", type=EXISTING_FILE, help="A file with the broker's password.")
@click.option("--ca-file", type=EXISTING_FILE, help="Trust this certificate for mqtts://.")
@click.option(
    "--speed",
    type=click.FloatRange(min=0),
    default=0,
    metavar="N",
    help="N times real time: 3600 is one hour per second. The default, 0, is full speed.",
)
@click.option(
    "--as",
    "energy_encoding",
    type=click.Choice(["register", "interval", "power", "register+power"]),
    default="register",
    show_default=True,
    help="The encoding of energy readings.",
)
@click.option(
    "--every",
    "every_s",
    type=click.IntRange(1, 3600),
    metavar="SECONDS",
    help="The reporting period. The default is the step of the data.",
)
@click.option(
    "--write-config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the config that reads these meters, and send nothing.",
)
@click.option("--building", metavar="ID", help="Treat FILES as one building with this id.")
@click.option("--homes", type=click.IntRange(0), default=3, help="Homes to simulate (3).")
@click.option("--buildings", type=click.IntRange(0), default=1, help="Offices to simulate (1).")
@click.option("--days", type=click.IntRange(1, 3660), default=28, help="Days to simulate (28).")
@click.option("--start", type=click.DateTime(["%Y-%m-%d"]), help="The first day to simulate.")
@click.option("--seed", type=click.IntRange(0), default=1, help="The random seed (1).")
@click.option(
    "--building-fault",
    metavar="NAME",
    multiple=True,
    help="A fault for simulated offices, or all. Repeatable.",
)
@click.option(
    "--meter-fault",
    metavar="NAME",
    multiple=True,
    help="A fault for every meter to which it applies, or all. Repeatable.",
)
@add_file_options
def command(files: tuple[Path, ...], options: ReadOptions, **params: Any) -> None:
    """Publish FILES, or simulated sites, to a broker as meters would."""
    if isnan(params["speed"]):
        raise InputError("--speed: give a number")
    mqtt = _build_mqtt_config(params)
    zone = options.timezone or ZoneInfo("UTC")
    meters = _load_meters(files, options, params) if files else _simulate_meters(zone, params)
    if params["meter_fault"]:
        meters = _add_meter_faults(meters, params["meter_fault"], params["seed"])
    reading_count = sum(len(meter.values) for meter in meters)
    if not reading_count:
        raise InputError("nothing to send: give sites to simulate, or files that hold readings")
    if params["write_config"]:
        write_daemon_config(params["write_config"], meters, zone, mqtt)
        return
    with ReplayPublisher(mqtt) as publisher, show_progress_bars() as progress:
        replay = replay_meters(meters, publisher, params["speed"] or inf)
        for sent_count, _ in enumerate(replay, start=1):
            progress("Sending readings", sent_count, reading_count)
    click.echo(f"Sent {reading_count:,} readings from {len(meters):,} meters.")


def _build_mqtt_config(params: dict[str, Any]) -> MqttConfig:
    keys = {key: params[key] for key in ("username", "password_file", "ca_file")}
    try:
        return MqttConfig(url=params["broker"], **keys)
    except ValidationError as error:
        raise InputError(f"--broker: {format_validation_error(error.errors()[0])}") from None


def _load_meters(
    files: tuple[Path, ...], options: ReadOptions, params: dict[str, Any]
) -> list[SimulatedMeter]:
    for name in SIMULATION_OPTIONS:
        if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            raise InputError(f"--{name.replace('_', '-')} is for simulated sites, not for files")
    meters, has_offsets = load_recorded_meters(
        files, options, params["building"], params["energy_encoding"], params["every_s"]
    )
    if params["write_config"] and has_offsets and options.timezone is None:
        raise InputError(
            "the timestamps have UTC offsets, but a config needs a zone: give --timezone"
        )
    return meters


def _simulate_meters(zone: ZoneInfo, params: dict[str, Any]) -> list[SimulatedMeter]:
    if params["building"]:
        raise InputError("--building names the building in FILES; --buildings simulates some")
    start, day_count = params["start"], params["days"]
    scenario = Scenario(
        home_count=params["homes"],
        building_count=params["buildings"],
        first_day=start.date() if start else find_recent_monday(day_count, zone),
        day_count=day_count,
        zone=zone,
        seed=params["seed"],
        building_faults=_resolve_fault_names(
            "--building-fault", params["building_fault"], BUILDING_FAULT_KINDS
        ),
    )
    meters, faults = scenario.build_meters(params["energy_encoding"], params["every_s"])
    for site, fault in faults:
        span = f"from {format_iso_utc(fault.start_s)} to {format_iso_utc(fault.end_s)}"
        click.echo(f"{site}: {fault.kind} in {', '.join(fault.variables)} {span}")
    return meters


def _add_meter_faults(
    meters: list[SimulatedMeter], names: tuple[str, ...], seed: int
) -> list[SimulatedMeter]:
    kinds = _resolve_fault_names("--meter-fault", names, METER_FAULT_KINDS)
    kinds = tuple(kind for kind in kinds if kind in names or kind not in PERMANENT_FAULT_KINDS)
    rng = default_rng(seed)
    injected = [inject_meter_faults(meter, kinds, rng) for meter in meters]
    for meter, faults in injected:
        for fault in faults:
            click.echo(
                f"{meter.site}: {fault.kind} in {meter.channel} at {format_iso_utc(fault.start_s)}"
            )
    return [meter for meter, _ in injected]


def _resolve_fault_names(
    option: str, names: tuple[str, ...], valid_names: tuple[str, ...]
) -> tuple[str, ...]:
    for name in sorted(set(names) - {*valid_names, "all"}):
        raise InputError(f"{option}: unknown fault {name!r}; use all, {', '.join(valid_names)}")
    return valid_names if "all" in names else names
