"""The `loadlens evaluate` command."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import click

from loadlens.cli.file_options import add_file_options
from loadlens.cli.model_options import (
    METHOD_CHOICE,
    add_training_options,
    home_files_argument,
    train_also_option,
)
from loadlens.cli.runtime import show_progress_bars
from loadlens.errors import InputError
from loadlens.models.appliances.methods import (
    BASELINE_METHODS,
    METHODS,
    SUB_HOURLY_METHOD,
    select_default_method,
)
lazy from loadlens.cli.score_plots import save_figures
lazy from loadlens.cli.score_tables import encode_json_lines, print_tables
lazy from loadlens.files.homes import read_homes
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.appliances.estimator import TrainingOptions
lazy from loadlens.models.appliances.evaluation import (
    ResultsByMethod,
    cross_validate,
    evaluate_model,
)
lazy from loadlens.models.appliances.labels import is_labelled
lazy from loadlens.models.appliances.model_file import load_model
lazy from loadlens.models.homes import HomeHours

PRETRAINING_NOTE = (
    "Note: unet starts from the shipped networks, which were trained on the public homes listed in "
    "docs/model-card.md. Their scores on those homes are not held-out scores."
)


@click.command("evaluate")
@home_files_argument
@click.option(
    "--method",
    "methods",
    type=METHOD_CHOICE,
    multiple=True,
    help="A method to evaluate. Repeatable. Default: all, but unet only for readings finer than "
    "an hour. The baselines are always included.",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="FILE|shipped",
    help="Score a model that was trained on other homes. Repeatable.",
)
@train_also_option
@click.option("--folds", type=click.IntRange(2), default=4, show_default=True)
@click.option(
    "--figures",
    "figure_directory",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Plot a week, its breakdown, the bases and the learning curve into this directory. "
    "Needs the `plots` extra.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each method and home.")
@add_training_options
@add_file_options
def command(
    files: tuple[Path, ...],
    methods: tuple[str, ...],
    models: tuple[str, ...],
    train_also: tuple[Path, ...],
    folds: int,
    figure_directory: Path | None,
    as_json: bool,
    training: TrainingOptions,
    options: ReadOptions,
) -> None:
    """Score methods on homes that they were not trained on."""
    if figure_directory and find_spec("matplotlib") is None:
        raise InputError(
            "--figures needs matplotlib, which is not installed; "
            'run `pip install ".[plots]"` in the loadlens source directory, or omit --figures'
        )
    loaded_models = {name: load_model(None if name == "shipped" else Path(name)) for name in models}
    if figure_directory:
        figure_directory.mkdir(parents=True, exist_ok=True)
    homes = list(read_homes(files, options))
    supplementary_homes = list(read_homes(train_also, options)) if train_also else []

    results: ResultsByMethod = {}
    # A model file can be scored on one home, but the baselines need a second one for training.
    if methods or not models or sum(map(is_labelled, homes + supplementary_homes)) > 1:
        requested = methods if methods or models else _list_default_methods(homes)
        all_methods = list(dict.fromkeys([*BASELINE_METHODS, *requested]))
        with show_progress_bars() as report_progress:
            training = replace(training, progress=report_progress)
            results = cross_validate(homes, all_methods, folds, training, supplementary_homes)
    for name, model in loaded_models.items():
        results[f"{name} ({model.name})"] = evaluate_model(model, homes)

    if SUB_HOURLY_METHOD in results or "shipped" in models:
        click.echo(PRETRAINING_NOTE, err=True)
    selected_method = list(results)[-1]
    if as_json:
        for line in encode_json_lines(results):
            click.echo(line)
    else:
        print_tables(results, selected_method)
    if figure_directory:
        for path in save_figures(results, selected_method, figure_directory):
            click.echo(f"Wrote {path}", err=True)


def _list_default_methods(homes: list[HomeHours]) -> list[str]:
    """Return the methods up to the default one for `homes`, whose scores are shown by category."""
    methods = list(METHODS)
    return methods[: methods.index(select_default_method(homes)) + 1]
