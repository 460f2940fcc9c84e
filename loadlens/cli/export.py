"""`loadlens export`: print a stored measurement as CSV."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

import click

from loadlens.cli.options import config_option
from loadlens.errors import InputError
lazy from loadlens.config.settings import load_config
lazy from loadlens.pipeline.result_writer import ALL_TIME_S
lazy from loadlens.sinks.export import export_csv
lazy from loadlens.store.database import open_store_read_only

DATETIME_TYPE = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S"])


@click.command()
@config_option
@click.argument("measurement")
@click.option("--site", "site_ids", multiple=True, help="Export only this site. Repeatable.")
@click.option(
    "--since", type=DATETIME_TYPE, default="1971-01-01", help="UTC, unless it has an offset."
)
@click.option(
    "--until", type=DATETIME_TYPE, default="2999-01-01", help="The exclusive end of the range."
)
@click.option("--out", type=click.File("w", encoding="utf-8", lazy=True), default="-")
def command(
    config_path: Path,
    measurement: str,
    site_ids: tuple[str, ...],
    since: datetime,
    until: datetime,
    out: TextIO,
) -> None:
    """Print a measurement from the local store as CSV.

    MEASUREMENT is energy_hourly, appliance_energy, appliance_energy_live, appliance_run,
    building_record, association, alert, or another measurement in docs/measurements.md.
    """
    config = load_config(config_path)
    times_s = (
        int(bound.replace(tzinfo=bound.tzinfo or UTC).timestamp()) for bound in (since, until)
    )
    from_s, until_s = (min(max(time_s, ALL_TIME_S[0]), ALL_TIME_S[1]) for time_s in times_s)
    with open_store_read_only(config.state_dir) as db:
        try:
            export_csv(db, measurement, out, site_ids, from_s, until_s)
        except click.FileError as error:
            raise InputError(f"--out: {error.format_message()}") from None
