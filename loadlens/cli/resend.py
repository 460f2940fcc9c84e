"""`loadlens resend`: send the stored results to their destinations again."""

from pathlib import Path

import click

from loadlens.cli.options import config_option
lazy from loadlens.config.settings import load_config
lazy from loadlens.daemon.logs import configure_logging
lazy from loadlens.pipeline.resending import resend_results


@click.command()
@config_option
@click.option("--site", "site_ids", multiple=True, metavar="ID", help="Only this site. Repeatable.")
@click.option(
    "--force",
    "forced",
    is_flag=True,
    help="Also replace measurements in InfluxDB that a restored store has only as estimates.",
)
def command(config_path: Path, site_ids: tuple[str, ...], forced: bool) -> None:
    """Send all stored results to InfluxDB and Home Assistant again.

    It is safe to repeat, and works while the daemon runs.
    """
    configure_logging()
    click.echo(resend_results(load_config(config_path), site_ids, forced=forced))
