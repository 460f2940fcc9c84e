"""The `import` command."""

import logging
import sys
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from loadlens.cli.file_options import add_file_options
from loadlens.cli.options import config_option
from loadlens.cli.runtime import limit_blas_threads, show_progress_bars
lazy from loadlens.config.settings import load_config
lazy from loadlens.daemon.logs import configure_logging
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.pipeline.file_importer import import_files
lazy from loadlens.pipeline.history_importer import open_history_importer
lazy from loadlens.pipeline.import_repair import FUTURE_TOLERANCE_S
lazy from loadlens.pipeline.pull.importer import HistoryPull, PullRequest
lazy from loadlens.pipeline.pull.servers import ServerOptions
lazy from loadlens.store.retention import build_retention_warning

SECRET_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@config_option
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--site", metavar="ID", help="The home or building, if the files name none.")
@click.option(
    "--from",
    "source_name",
    type=click.Choice(["influxdb", "home-assistant"]),
    help="Read the history from this server instead of FILES.",
)
@click.option(
    "--series",
    metavar="NAME=SOURCE[,KEY=VALUE...]",
    multiple=True,
    help="The measurement or statistic of a channel or variable, such as mains=sensor.grid or "
    "mains=meter,field=power,unit=W,tag.id=3. Repeatable. Default: the Energy dashboard's.",
)
@click.option("--since", type=datetime.fromisoformat, metavar="TIME", help="An ISO date or time.")
@click.option("--until", type=datetime.fromisoformat, metavar="TIME", help="Likewise, exclusive.")
@click.option("--url", metavar="URL", help="The server. Default: that of the config.")
@click.option("--database", "--bucket", metavar="NAME", help="InfluxDB's database or bucket.")
@click.option("--username", metavar="NAME", help="The user of InfluxDB 1.x.")
@click.option("--password-file", type=SECRET_PATH, help="A file with that user's password.")
@click.option("--token-file", type=SECRET_PATH, help="A file with the server's access token.")
@click.option("--ca-file", type=SECRET_PATH, help="The certificate that signed the server's.")
@add_file_options
def command(
    config_path: Path,
    files: tuple[Path, ...],
    site: str | None,
    source_name: str | None,
    series: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    options: ReadOptions,
    **server_options: Any,
) -> None:
    """Import history from FILES, InfluxDB or Home Assistant.

    Timestamps without an offset are in the site's time zone. The daemon may be running. Importing
    the same history again changes nothing, and an interrupted import from a server is resumed.
    """
    if bool(files) == bool(source_name):
        raise click.UsageError("give either FILES or --from")
    if files and any((series, since, until, *server_options.values())):
        raise click.UsageError("--series, --since, --until and a server's options need --from")
    if source_name and options != ReadOptions():
        raise click.UsageError(
            "the options for files do not apply to --from. Give a unit, kind or stamp as in "
            "--series mains=SOURCE,unit=Wh,kind=interval,stamp=end"
        )
    configure_logging()
    limit_blas_threads()
    configure_logging(logging.ERROR)  # do not log historical alerts as warnings
    config = load_config(config_path)
    with open_history_importer(config) as importer:
        if source_name:
            server = ServerOptions(**server_options)
            request = PullRequest(source_name, server, series, site, since, until)
            # Unlike click.echo, print uses the stream that the progress bars have redirected.
            pull = HistoryPull(importer, config, request, lambda text: print(text, file=sys.stderr))
            with show_progress_bars() as report_progress:
                summary = pull.import_history(report_progress)
                pending_message = importer.process_pending_work(report_progress)
            click.echo(summary)
        else:
            options = replace(options, max_time_s=time.time() + FUTURE_TOLERANCE_S)
            for summary in import_files(importer, config, files, options, site):
                click.echo(summary)
            pending_message = importer.process_pending_work()
    if pending_message:
        click.echo(pending_message)
    if warning := build_retention_warning(config):
        click.echo(warning, err=True)
