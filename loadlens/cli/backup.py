"""`loadlens backup`: copy the store to one file."""

from pathlib import Path

import click

from loadlens.cli.options import config_option
lazy from loadlens.config.settings import load_config
lazy from loadlens.store.backup import write_backup


@click.command()
@config_option
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(config_path: Path, file: Path) -> None:
    """Write a verified copy of the store to FILE.

    The daemon may be running. An earlier backup at FILE is replaced once the new one is complete.
    """
    write_backup(load_config(config_path).state_dir, file)
    click.echo(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB)")
