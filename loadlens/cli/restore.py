"""`loadlens restore`: replace the store with a backup."""

from pathlib import Path

import click

from loadlens.cli.options import config_option
lazy from loadlens.config.settings import load_config
lazy from loadlens.store.backup import restore_backup


@click.command()
@config_option
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def command(config_path: Path, file: Path) -> None:
    """Replace the store with the backup FILE.

    A running daemon pauses, and continues with the restored store. The replaced store is kept.
    """
    state_dir = load_config(config_path).state_dir
    replaced_directory = restore_backup(state_dir, file)
    click.echo(f"Restored {file} into {state_dir}")
    if replaced_directory:
        click.echo(f"The replaced store is in {replaced_directory}; delete it to free the space")
