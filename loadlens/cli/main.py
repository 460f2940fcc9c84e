"""The `loadlens` command."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from loadlens.errors import InputError

COMMAND_MODULES = {
    "demo": "demo",
    "init": "init",
    "check": "check",
    "run": "run",
    "status": "status",
    "import": "import_history",
    "export": "export",
    "resend": "resend",
    "alerts": "alerts",
    "away": "away",
    "accept": "accept",
    "intervention": "intervention",
    "backup": "backup",
    "restore": "restore",
    "report": "report",
    "disaggregate": "disaggregate",
    "rules": "rules",
    "savings": "savings",
    "train": "train",
    "calibrate": "calibrate",
    "evaluate": "evaluate",
    "replay": "replay",
}


class BadInputError(click.ClickException):
    """An error in the user's input, printed without a traceback."""

    exit_code = 2


class LazyCommandGroup(click.Group):
    """Imports each command's module on demand, and exits with 2 on input and I/O errors."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            return None
        command: click.Command = import_module(f"loadlens.cli.{COMMAND_MODULES[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise BadInputError(str(error)) from error
        except OSError as error:
            if isinstance(error, BrokenPipeError):  # click exits silently, as `| head` expects
                raise
            cause = error.strerror or str(error)
            raise BadInputError(
                f"{error.filename}: {cause}" if error.filename else cause
            ) from error


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="loadlens")
def main() -> None:
    """Appliance energy and building habits from smart-meter readings."""
    # Imports and batches allocate many objects but few reference cycles, so collect rarely.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)  # skips the slow collection of numba's objects at exit
