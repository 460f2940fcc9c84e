"""The settings of engineering checks, from a command's options."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
lazy from pydantic import ValidationError

from loadlens.errors import InputError
lazy from loadlens.config.settings import load_config
lazy from loadlens.models.checks.settings import CheckSettings
lazy from loadlens.models.tariffs import WEEKDAYS, TimeWindow

HOURS = re.compile(r"(\d?\d:\d\d)\s*-\s*(\d?\d:\d\d)")


def add_check_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of checks to `command`, which receives `check_settings: CheckSettings`."""

    @click.option(
        "--occupancy",
        metavar="VARIABLE|HH:MM-HH:MM",
        help="When a building is occupied: a column, or the hours from Monday to Friday.",
    )
    @click.option(
        "--config",
        "config_path",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Use the checks, occupancy and holidays of a building in this config.",
    )
    @click.option("--building", metavar="ID", help="That building, if the config has several.")
    @wraps(command)
    def call_with_settings(
        occupancy: str | None, config_path: Path | None, building: str | None, **kwargs: Any
    ) -> None:
        command(check_settings=_load_check_settings(config_path, building, occupancy), **kwargs)

    return call_with_settings


def _load_check_settings(
    config_path: Path | None, building: str | None, occupancy: str | None
) -> CheckSettings:
    """Return the settings of `building` in the config at `config_path`, or else the defaults.

    `occupancy` overrides theirs: it is a variable, or the hours from Monday to Friday.
    """
    settings = CheckSettings()
    if config_path:
        entries = {entry.id: entry for entry in load_config(config_path).building}
        building = building or (next(iter(entries)) if len(entries) == 1 else "")
        if building not in entries:
            ids = ", ".join(entries) or "none"
            raise InputError(f"--building: name one of the buildings in {config_path}: {ids}")
        values = {key: getattr(entries[building], key) for key in CheckSettings.model_fields}
        settings = settings.model_copy(update=values)
    elif building:
        raise InputError("--building names an entry of a config: give --config too")
    if occupancy and (match := HOURS.fullmatch(occupancy.strip())):
        hours = {"from": match[1].zfill(5), "to": match[2].zfill(5).replace("24:00", "00:00")}
        try:
            window = TimeWindow.model_validate(hours | {"days": WEEKDAYS[:5]})
        except ValidationError:
            raise InputError("--occupancy: give quarter hours, such as 07:30-18:00") from None
        return settings.model_copy(update={"occupancy": (window,)})
    return settings.model_copy(update={"occupancy": occupancy or settings.occupancy})
