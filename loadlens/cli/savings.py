"""`loadlens savings`: compare a building's load with its baseline."""

from datetime import datetime
from pathlib import Path

import click

from loadlens.atomic_write import open_atomic
from loadlens.cli.calendar_options import add_calendar_options
from loadlens.cli.file_options import add_file_options
from loadlens.cli.model_options import INPUT_PATH, OUTPUT_PATH, validate_output_path
from loadlens.cli.runtime import limit_blas_threads
from loadlens.cli.tariff_options import add_tariff_options
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.tariffs import Pricing
lazy from loadlens.models.work_calendar import WorkCalendar
lazy from loadlens.pipeline.estimate_writer import DECIMALS
lazy from loadlens.pipeline.savings_table import (
    build_savings_table,
    estimate_file_savings,
)
lazy from loadlens.web.savings_text import describe_savings


def _parse_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text.strip())
    except ValueError:
        raise click.BadParameter("write a time as 2026-03-01 or 2026-03-01T18:00") from None


@click.command()
@click.argument("files", nargs=-1, required=True, type=INPUT_PATH)
@click.option(
    "--baseline-until",
    required=True,
    metavar="TIME",
    callback=_parse_time,
    help="The time of the intervention. The baseline is fitted on the rows before it.",
)
@click.option(
    "--reporting-from",
    metavar="TIME",
    callback=_parse_time,
    help="The time from which savings count, if the work took a while. Default: --baseline-until.",
)
@click.option("--meter", metavar="NAME", help="The load's column. Default: the main meter.")
@click.option("--temperature", metavar="NAME", help="The outdoor temperature's column.")
@click.option("--out", type=OUTPUT_PATH, help="Write the actual and expected kWh by hour as CSV.")
@add_calendar_options
@add_tariff_options
@add_file_options
def command(
    files: tuple[Path, ...],
    baseline_until: datetime,
    reporting_from: datetime | None,
    meter: str | None,
    temperature: str | None,
    out: Path | None,
    calendar: WorkCalendar,
    pricing: Pricing,
    options: ReadOptions,
) -> None:
    """Measure the energy and cost that a building avoided. Several FILES are joined on time."""
    limit_blas_threads()

    if out:
        validate_output_path(out, files)
    result = estimate_file_savings(
        files,
        options,
        baseline_until,
        calendar,
        pricing,
        reporting_from=reporting_from,
        meter=meter,
        temperature=temperature,
    )
    if out:
        with open_atomic(out) as file:
            build_savings_table(result.savings).write_csv(file, float_precision=DECIMALS)
    click.echo(describe_savings(*result).format_plain_text())
