"""The `away` command: declare or end a home's absence."""

from contextlib import closing
from datetime import date
from pathlib import Path

import click

from loadlens.cli.options import config_option
lazy from loadlens.config.settings import load_config
lazy from loadlens.models.calendar import format_local_time
lazy from loadlens.models.home_alerts.faults import parse_away_time
lazy from loadlens.pipeline import away_periods
lazy from loadlens.store import database, home_alerts, sites


def _parse_time(_context: click.Context, _option: click.Parameter, text: str | None) -> date | None:
    try:
        return parse_away_time(text) if text else None
    except ValueError:
        raise click.BadParameter("give a local time such as 2025-07-05T09:00, or a date") from None


@click.command()
@config_option
@click.argument("home")
@click.option("--from", "departure", callback=_parse_time, help="The departure. Default: now.")
@click.option("--to", "arrival", callback=_parse_time, help="The return. Default: until --back.")
@click.option("--back", "is_back", is_flag=True, help="End the current absence.")
def command(
    config_path: Path, home: str, departure: date | None, arrival: date | None, is_back: bool
) -> None:
    """Declare that nobody is at HOME, so that unusual use raises an alert."""
    if is_back and (departure or arrival):
        raise click.UsageError("--back ends the absence now; remove --from and --to")
    config = load_config(config_path)
    with database.open_existing_store(config.state_dir) as db:
        site = sites.get_site_by_id(db, home)
    with (
        database.translate_sqlite_errors(config.state_dir),
        closing(database.open_store(config.state_dir, durable=True)) as db,
        database.write_transaction(db),
    ):
        database.restore_file_ownership(config.state_dir)
        if is_back:
            now_s = away_periods.get_home_time_s(db, config, site)
            was_away = home_alerts.end_away_period(db, site.key, now_s)
            message = "is no longer away" if was_away else "has no absence that --back can end"
        else:
            from_s, until_s = away_periods.declare_absence(db, config, site, departure, arrival)
            end = format_local_time(until_s, site.zone) if arrival else "`loadlens away --back`"
            message = f"is away from {format_local_time(from_s, site.zone)} until {end}"
    click.echo(f"{home} {message}.")
