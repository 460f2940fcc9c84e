"""The `loadlens train` command."""

from dataclasses import replace
from pathlib import Path

import click
lazy import polars as pl

from loadlens.cli.file_options import add_file_options
from loadlens.cli.model_options import (
    METHOD_CHOICE,
    OUTPUT_PATH,
    add_training_options,
    home_files_argument,
    train_also_option,
    validate_output_path,
)
from loadlens.cli.runtime import show_progress_bars
from loadlens.errors import InputError
lazy from loadlens.files.homes import read_homes
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.appliances.estimator import TrainingOptions
lazy from loadlens.models.appliances.model_file import save_model
lazy from loadlens.models.appliances.sparse_coding import CURVE_COLUMNS
lazy from loadlens.models.appliances.training import train_model


@click.command("train")
@home_files_argument
@click.option(
    "--method",
    type=METHOD_CHOICE,
    help="Default: unet for readings finer than an hour, otherwise sc+net.",
)
@click.option("--out", type=OUTPUT_PATH, required=True, help="The model file to write.")
@click.option("--curve", type=OUTPUT_PATH, help="Write DDSC's scores per round to this CSV file.")
@train_also_option
@add_training_options
@add_file_options
def command(
    files: tuple[Path, ...],
    method: str | None,
    out: Path,
    curve: Path | None,
    train_also: tuple[Path, ...],
    training: TrainingOptions,
    options: ReadOptions,
) -> None:
    """Train an appliance model on homes that measured some of their appliances."""
    validate_output_path(out, files + train_also)
    if curve:
        validate_output_path(curve, files + train_also)
        if not (method and method.startswith("ddsc")):
            raise InputError(
                f"{method or 'the default method'} has no discriminative rounds; "
                "--curve needs a ddsc method"
            )
    homes = list(read_homes(files, options))
    supplementary_homes = list(read_homes(train_also, options)) if train_also else []
    with show_progress_bars() as report_progress:
        model = train_model(
            homes, method, replace(training, progress=report_progress), supplementary_homes
        )
    save_model(model, out)
    if curve:
        table = pl.DataFrame(model.estimator.to_arrays()["curve"], CURVE_COLUMNS, orient="row")
        table.fill_nan(None).with_row_index("round").write_csv(curve, float_precision=4)
    click.echo(f"{out}: model {model.name} with the categories {', '.join(model.categories)}")
