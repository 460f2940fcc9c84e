"""`loadlens intervention`: mark changes to a building in the store, and show their savings."""

from pathlib import Path

import click

from loadlens.cli.options import config_option
from loadlens.cli.runtime import limit_blas_threads
from loadlens.errors import InputError
from loadlens.models.interventions import parse_intervention
lazy from loadlens.config.settings import Config, load_config
lazy from loadlens.pipeline.acceptance import accept_explained_drops
lazy from loadlens.store import database, interventions, sites
lazy from loadlens.web.building_context import read_savings_view


@click.group()
def command() -> None:
    """Mark a change to a building, and see the energy and cost that it avoided."""
    limit_blas_threads()


@command.command("add")
@config_option
@click.argument("building")
@click.argument("day", metavar="DATE")
@click.argument("name", default="")
def add_intervention(config_path: Path, building: str, day: str, name: str) -> None:
    """Mark a change from the start of the local DATE, and show the savings so far."""
    intervention, config = parse_intervention(day, name), load_config(config_path)
    with database.edit_existing_store(config.state_dir) as db:
        site = sites.get_site_by_id(db, building)
        interventions.write_intervention(db, site, intervention)
        accept_explained_drops(db, site)
    _print_savings(config, building, None)


@command.command("list")
@config_option
@click.argument("building")
@click.option("--meter", metavar="VARIABLE", help="Default: the main meter.")
def list_interventions(config_path: Path, building: str, meter: str | None) -> None:
    """Show each intervention with its savings, newest first."""
    _print_savings(load_config(config_path), building, meter)


@command.command("remove")
@config_option
@click.argument("building")
@click.argument("day", metavar="DATE")
def remove_intervention(config_path: Path, building: str, day: str) -> None:
    """Remove the intervention on DATE."""
    removed_day = parse_intervention(day).day
    with database.edit_existing_store(load_config(config_path).state_dir) as db:
        site = sites.get_site_by_id(db, building)
        if not interventions.delete_intervention(db, site.key, removed_day):
            raise InputError(
                f"{building!r} has no intervention on {removed_day}. "
                "`loadlens intervention list` shows the dates"
            )


def _print_savings(config: Config, building: str, meter: str | None) -> None:
    with database.open_store_read_only(config.state_dir) as db:
        site = sites.get_site_by_id(db, building)
        marked = interventions.read_interventions(db, site.key)
        if not marked:
            click.echo("No interventions. `loadlens intervention add` marks one.", err=True)
            return
        results = read_savings_view(db, config, site, marked, meter).build_results(marked)
    blocks = (
        "".join(f"{day} {name}".strip() + "\n" for day, name in result.interventions)
        + result.text.format_plain_text()
        for result in results
    )
    click.echo("\n\n".join(blocks))
