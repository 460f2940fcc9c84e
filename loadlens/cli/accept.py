"""`loadlens accept`: accept a site's anomalies as normal."""

from pathlib import Path

import click

from loadlens.cli.options import config_option
lazy from loadlens.config.settings import load_config
lazy from loadlens.daemon.logs import configure_logging
lazy from loadlens.pipeline.history_importer import open_history_importer


@click.command()
@config_option
@click.argument("site")
@click.argument("variable", required=False)
def command(config_path: Path, site: str, variable: str | None) -> None:
    """Accept a site's open alerts as its new normal, or only the alert on VARIABLE.

    For a building with no open alert, the last of the past week, or of VARIABLE, is accepted.
    """
    configure_logging()
    with open_history_importer(load_config(config_path)) as importer:
        alerts = importer.accept_alerts(site, variable)
        for alert in alerts:
            click.echo(f"Accepted: {alert.message}")
        if not alerts and variable:
            click.echo(f"{site} has no alert on {variable} to accept.")
        elif not alerts:
            click.echo(f"{site} has no open alert, and none from the past week to accept.")
        elif pending_message := importer.process_pending_work():
            click.echo(pending_message, err=True)
