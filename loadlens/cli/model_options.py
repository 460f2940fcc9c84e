"""Arguments and options shared by the commands that use appliance models."""

import os
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from loadlens.errors import InputError
from loadlens.models.appliances.methods import METHODS
lazy from loadlens.models.appliances.estimator import TrainingOptions

INPUT_PATH = click.Path(exists=True, path_type=Path)
OUTPUT_PATH = click.Path(dir_okay=False, writable=True, path_type=Path)
METHOD_CHOICE = click.Choice(list(METHODS), case_sensitive=False)

home_files_argument = click.argument("files", nargs=-1, required=True, type=INPUT_PATH)
train_also_option = click.option(
    "--train-also",
    type=INPUT_PATH,
    multiple=True,
    help="Homes to train on but never validate on or score, such as simulated ones. Repeatable.",
)


def add_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the training options to `command`, which receives them as `training: TrainingOptions`."""

    @click.option("--bases", type=click.IntRange(1, 200), help="Number of bases per category.")
    @click.option(
        "--rounds",
        type=click.IntRange(0, 1000),
        default=50,
        show_default=True,
        help="Maximum number of DDSC's discriminative rounds.",
    )
    @click.option(
        "--search/--no-search",
        default=True,
        help="Tune the sparse coding methods' hyperparameters on validation homes (the default).",
    )
    @click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
    @wraps(command)
    def invoke_command(
        bases: int | None, rounds: int, search: bool, seed: int, **kwargs: Any
    ) -> None:
        command(training=TrainingOptions(seed, bases, rounds, search), **kwargs)

    return invoke_command


def validate_output_path(path: Path, inputs: Iterable[Path | None]) -> None:
    """Raise `InputError` before long work if `path` is one of `inputs` or cannot be created."""
    if path.exists():
        if any(path.samefile(input_path) for input_path in inputs if input_path):
            raise InputError(f"{path} is also an input; write to another file")
    elif not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"{path}: its directory is missing or read-only; choose another path")
