"""The `loadlens calibrate` command."""

from collections.abc import Collection
from pathlib import Path

import click

from loadlens.cli.file_options import add_file_options
from loadlens.cli.model_options import (
    INPUT_PATH,
    OUTPUT_PATH,
    validate_output_path,
)
from loadlens.cli.runtime import show_progress_bars
from loadlens.errors import InputError
lazy from loadlens.config.settings import load_config
lazy from loadlens.files.homes import read_homes
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.appliances.calibration import calibrate_model
lazy from loadlens.models.appliances.labels import get_measured_categories
lazy from loadlens.models.appliances.model_file import load_model, save_model
lazy from loadlens.pipeline.stored_calibration import calibrate_stored_home
lazy from loadlens.store import database, sites

MAX_LISTED_HOMES = 5


@click.command("calibrate")
@click.argument("files", nargs=-1, type=INPUT_PATH)
@click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Use the submeters and corrections in this config's store, instead of files.",
)
@click.option("--out", type=OUTPUT_PATH, required=True, help="The model file to write.")
@click.option(
    "--model", "model_path", type=INPUT_PATH, help="The initial model. Default: the shipped one."
)
@click.option("--home", "home_name", help="The home to calibrate, if there are several.")
@add_file_options
def command(
    files: tuple[Path, ...],
    config_path: Path | None,
    out: Path,
    model_path: Path | None,
    home_name: str | None,
    options: ReadOptions,
) -> None:
    """Adapt the appliance model to one home, from a few weeks of its mains and submeters."""
    if bool(files) == bool(config_path):
        raise click.UsageError("give either FILES or --config")
    validate_output_path(out, (*files, config_path, model_path))
    initial_model = load_model(model_path) if files or model_path else None
    if config_path:
        config = load_config(config_path)
        with database.open_store_read_only(config.state_dir) as db:
            stored = {site.id: site for site in sites.list_sites(db) if site.kind == "home"}
            home_name = _select_home(stored, home_name, config.state_dir)
            calibrated, names = calibrate_stored_home(db, config, stored[home_name], initial_model)
    else:
        homes = {home.home: home for home in read_homes(files, options)}
        home_name = _select_home(homes, home_name, files[0])
        assert initial_model is not None
        with show_progress_bars() as report_progress:
            calibrated = calibrate_model(initial_model, homes[home_name], report_progress)
        names = get_measured_categories(homes[home_name])
    save_model(calibrated, out)
    click.echo(f"{out}: model {calibrated.name} for {home_name}, calibrated on {', '.join(names)}")


def _select_home(names: Collection[str], name: str | None, path: Path) -> str:
    if not names:
        raise InputError(f"{path} has no home; record or import its readings first")
    if name is None and len(names) == 1:
        (name,) = names
    if name is None or name not in names:
        cause = f"has {len(names)} homes" if name is None else f"has no home {name!r}"
        examples = ", ".join(list(names)[:MAX_LISTED_HOMES])
        if len(names) > MAX_LISTED_HOMES:
            examples += ", ..."
        raise InputError(f"{path} {cause}; choose one with --home ({examples})")
    return name
