"""The `loadlens disaggregate` command."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import click

from loadlens.atomic_write import open_atomic
from loadlens.cli.file_options import add_file_options, scheduler_option
from loadlens.cli.model_options import (
    INPUT_PATH,
    OUTPUT_PATH,
    home_files_argument,
    validate_output_path,
)
from loadlens.cli.runtime import limit_blas_threads
from loadlens.errors import InputError
lazy from loadlens.files.fleet.executor import map_homes
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.appliances.model_file import load_model
lazy from loadlens.pipeline.estimate_writer import CsvChunk, write_estimates
lazy from loadlens.pipeline.home_outputs import OutputOptions
lazy from loadlens.pipeline.run_table import RUN_CSV_HEADER


@click.command("disaggregate")
@home_files_argument
@click.option(
    "--model", "model_path", type=INPUT_PATH, help="A model file. Default: the shipped one."
)
@click.option("--out", type=OUTPUT_PATH, help="The CSV file to write. Default: standard output.")
@click.option(
    "--runs",
    "runs_path",
    type=OUTPUT_PATH,
    help="Also write each appliance run to this CSV file. Needs readings every 15 minutes.",
)
@click.option(
    "--summary",
    "summary_path",
    type=OUTPUT_PATH,
    help="Also write a row per home to this CSV file: what it probably owns, its yearly energy, "
    "base load, peak and response to outdoor temperature.",
)
@click.option(
    "--absent", multiple=True, metavar="CATEGORY", help="Set a category to zero. Repeatable."
)
@click.option(
    "--mains-only", is_flag=True, help="Estimate even the categories that the file has measured."
)
@click.option(
    "--flag-unsplit",
    is_flag=True,
    help="Add the column unsplit_kwh: the part of `other` that could not be disaggregated.",
)
@scheduler_option
@add_file_options
def command(
    files: tuple[Path, ...],
    model_path: Path | None,
    out: Path | None,
    runs_path: Path | None,
    summary_path: Path | None,
    absent: tuple[str, ...],
    mains_only: bool,
    flag_unsplit: bool,
    scheduler: str | None,
    options: ReadOptions,
) -> None:
    """Split each hour of homes' mains into appliance categories, in kWh."""
    limit_blas_threads()  # must precede the lazy import of NumPy
    out = out if out != Path("-") else None
    _validate_output_paths([*files, model_path], out, runs_path, summary_path)
    model = load_model(model_path)
    absent = tuple(name.strip() for names in absent for name in names.split(","))
    model.validate_absent(absent)
    output_options = OutputOptions(
        model, absent, mains_only, flag_unsplit, runs_path is not None, summary_path is not None
    )
    summary_rows: list[CsvChunk] = []

    def generate_chunks(runs_file: IO[bytes] | None) -> Iterator[CsvChunk]:
        has_hours, coarse_home_count = False, 0
        for outputs in map_homes(output_options.format_home, files, options, scheduler):
            has_hours |= len(outputs.estimates.data) > 0
            if runs_file:
                runs_file.write(outputs.runs or b"")
                coarse_home_count += outputs.runs is None
            if row := outputs.summary:
                if summary_rows and row.columns == summary_rows[-1].columns:
                    row = row._replace(columns=summary_rows[-1].columns)  # saves 3 kB a home
                summary_rows.append(row)
            yield outputs.estimates
        if not has_hours:
            raise InputError(f"{files[0]}: no hour has mains; name its column with --column")
        if coarse_home_count:
            click.echo(
                f"--runs: {coarse_home_count:,} of the homes have no runs, because detecting them "
                "needs a reading every 15 minutes or less. Export finer readings.",
                err=True,
            )

    with ExitStack() as stack:
        runs_file = None
        if runs_path:
            runs_file = stack.enter_context(open_atomic(runs_path))
            runs_file.write(RUN_CSV_HEADER)
        summary_file = summary_path and stack.enter_context(open_atomic(summary_path))
        write_estimates(generate_chunks(runs_file), stack.enter_context(open_atomic(out)))
        if summary_file:
            write_estimates(summary_rows, summary_file)


def _validate_output_paths(inputs: list[Path | None], *outputs: Path | None) -> None:
    """Raise InputError unless the `outputs` that are not None are writable, distinct files."""
    resolved_paths: set[Path] = set()
    for path in filter(None, outputs):
        if path == Path("-"):
            raise InputError("only --out can be standard output; give the other outputs a file")
        validate_output_path(path, inputs)
        if path.resolve() in resolved_paths and not path.is_char_device():
            raise InputError(f"{path} is given for two outputs; write each to its own file")
        resolved_paths.add(path.resolve())
