"""`loadlens report`: render input files as one HTML document."""

import logging
import sys
from pathlib import Path

import click

from loadlens.atomic_write import open_atomic
from loadlens.cli.calendar_options import add_calendar_options
from loadlens.cli.check_options import add_check_options
from loadlens.cli.file_options import add_file_options
from loadlens.cli.model_options import INPUT_PATH, OUTPUT_PATH, validate_output_path
from loadlens.cli.runtime import limit_blas_threads
from loadlens.cli.tariff_options import add_tariff_options
from loadlens.models.interventions import parse_intervention
lazy from loadlens.daemon.logs import configure_logging
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.checks.settings import CheckSettings
lazy from loadlens.models.tariffs import Pricing
lazy from loadlens.models.work_calendar import WorkCalendar
lazy from loadlens.reports.buildings import build_building_section
lazy from loadlens.reports.document import render_report
lazy from loadlens.reports.homes import build_home_sections
lazy from loadlens.reports.site_classification import is_home_data


@click.command()
@click.argument("files", nargs=-1, required=True, type=INPUT_PATH)
@click.option("--out", type=OUTPUT_PATH, help="The HTML file to write. Default: standard output.")
@click.option(
    "--as",
    "site_kind",
    type=click.Choice(["home", "building"]),
    help="Default: inferred from the columns and the load.",
)
@click.option("--site", metavar="NAME", help="The home to select from several, or the title.")
@click.option("--absent", multiple=True, metavar="CATEGORY", help="Fix it at zero. Repeatable.")
@click.option("--model", type=INPUT_PATH, help="A model file. Default: the shipped one.")
@click.option(
    "--intervention",
    "intervention_texts",
    metavar="DATE[=NAME]",
    multiple=True,
    help="A change to a building, whose savings are shown. Repeatable.",
)
@add_calendar_options
@add_check_options
@add_tariff_options
@add_file_options
def command(
    files: tuple[Path, ...],
    out: Path | None,
    site_kind: str | None,
    site: str | None,
    absent: tuple[str, ...],
    model: Path | None,
    intervention_texts: tuple[str, ...],
    calendar: WorkCalendar,
    check_settings: CheckSettings,
    pricing: Pricing,
    options: ReadOptions,
) -> None:
    """Turn a home's export or a building's table into one HTML file.

    A building's readings are resampled to quarter hours, as with `rules --period 15`.
    """
    limit_blas_threads()
    configure_logging(logging.ERROR)  # the report itself shows the alerts
    if out:
        validate_output_path(out, [*files, model])
    elif sys.stdout.isatty():
        raise click.UsageError("name the file to write, as in --out report.html")
    interventions = [parse_intervention(*text.split("=", 1)) for text in intervention_texts]
    calendar = calendar or check_settings.calendar
    is_building = bool(interventions or calendar or check_settings != CheckSettings())
    if is_building and site_kind == "home":
        raise click.UsageError(
            "--intervention, --country and --closure apply only to buildings, as do --occupancy "
            "and --config"
        )
    if site_kind == "home" or (not (site_kind or is_building) and is_home_data(files, options)):
        absent = tuple(name.strip() for names in absent for name in names.split(","))
        sections = build_home_sections(files, options, site, pricing, model, absent)
    else:
        sections = [
            build_building_section(
                files, options, site, pricing, calendar, interventions, check_settings
            )
        ]
        if not (site_kind or is_building) or absent or model:
            note = "Read as a building, which has no appliances. For those give --as home."
            click.echo(note, err=True)
    html = render_report(sections, files).encode(errors="replace")
    with open_atomic(out) as file:
        file.write(html)
