"""`loadlens check`: test a config against its broker, meters and InfluxDB."""

from itertools import chain
from pathlib import Path

import click

from loadlens.cli.options import config_option, listen_option
lazy from loadlens.config.service_account import find_restricting_account
lazy from loadlens.config.settings import load_config
lazy from loadlens.setup.checks import run_checks
lazy from loadlens.setup.service_access import check_service_access

STATUS_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command()
@config_option
@listen_option
@click.option("--homes", type=click.IntRange(min=1), help="Size InfluxDB for this many homes.")
@click.option("--notify", is_flag=True, help="Send a test message to each notification service.")
def command(config_path: Path, listen_s: float, homes: int | None, notify: bool) -> None:
    """Test a config: its broker, each meter and its outputs.

    Safe beside a running daemon. Exits with 1 if anything fails, and with 2 for a bad config.
    """
    config = load_config(config_path, check_access=False)
    click.echo(f"{click.style('ok  ', fg='green')}  config: {config_path} is valid")
    failed = False
    access_results = list(check_service_access(config_path, config))
    # The other checks would send a file that only root can read to the config's addresses.
    must_stop = find_restricting_account(config_path) and any(
        result.status == "FAIL" for result in access_results
    )
    results = chain(
        access_results, () if must_stop else run_checks(config, listen_s, homes, notify=notify)
    )
    for status, subject, message, details in results:
        label = click.style(status.ljust(4), fg=STATUS_COLOURS[status])
        click.echo(f"{label}  {subject}: {message}")
        for detail in details:
            click.echo(f"        {detail}")
        failed |= status == "FAIL"
    if failed:
        raise SystemExit(1)
