"""Options that several commands share."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="loadlens.toml",
    envvar="LOADLENS_CONFIG",
    show_default=True,
    help="The config file.",
)


listen_option = click.option(
    "--listen",
    "listen_s",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="The maximum time to wait for readings.",
)
