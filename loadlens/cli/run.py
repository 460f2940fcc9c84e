"""The `run` command."""

import signal
from pathlib import Path

import click
from click.core import ParameterSource

from loadlens.cli.options import config_option
from loadlens.cli.runtime import limit_blas_threads
from loadlens.errors import InputError
lazy from loadlens.daemon.logs import configure_logging
lazy from loadlens.daemon.service import Daemon
lazy from loadlens.setup.config_file import load_draft_config


@click.command()
@config_option
def command(config_path: Path) -> None:
    """Run the daemon until SIGTERM or Ctrl-C.

    Without a config, or if it has no site, the page at http://127.0.0.1:8321/ sets one up.
    """
    limit_blas_threads()
    configure_logging()
    source = click.get_current_context().get_parameter_source("config_path")
    if source != ParameterSource.DEFAULT and not config_path.exists():  # probably mistyped
        raise InputError(
            f"{config_path}: no such file. Correct the path, or create an empty file to set "
            "loadlens up on its page"
        )
    daemon = Daemon(load_draft_config(config_path), config_path)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: daemon.stop())
    daemon.run()
