"""The `status` command."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import click
lazy import msgspec

from loadlens.cli.options import config_option
lazy from loadlens.config.settings import load_config
lazy from loadlens.monitoring.status import DaemonStatus, SiteStatus, read_status


@click.command()
@config_option
@click.option("--site", "site_ids", multiple=True, help="Only this site. May be repeated.")
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="Sites shown.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(config_path: Path, site_ids: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Show alarms, pending deliveries and the state of each meter."""
    status = read_status(load_config(config_path), site_ids, limit)
    click.echo(msgspec.json.encode(status) if as_json else "\n".join(_format_status(status)))


def _format_status(status: DaemonStatus) -> Iterator[str]:
    yield f"daemon: {'running' if status.running else 'not running'}"
    for part, message in status.alarms.items():
        yield f"ALARM {part}: {message}"
    yield f"jobs waiting: {status.jobs}"
    age = f", the oldest for {status.outbox_age_s:.0f} s" if status.outbox_entries else ""
    yield f"outbox: {status.outbox_entries} waiting{age}"
    if status.refused_line_count:
        yield f"lines that InfluxDB refused: {status.refused_line_count}, the newest:"
    for line, reason in status.refused_lines:
        yield f"  {line}\n    {reason}"
    for rejection in status.refused_sites:
        yield f"refused {rejection.times} × {rejection.reason}: {rejection.message}"
    for site in status.sites:
        yield from _format_site_status(site)
    if omitted_count := status.site_count - len(status.sites):
        yield f"\n{omitted_count} more sites: choose one with --site, or raise --limit"


def _format_site_status(site: SiteStatus) -> Iterator[str]:
    yield f"\n{site.kind} {site.id}"
    for alert in site.alerts:
        yield f"  ALERT {alert}"
    for meter in site.meters:
        if meter.last_reading_s:
            local_time = datetime.fromtimestamp(meter.last_reading_s, ZoneInfo(site.timezone))
            last_reading = f"last reading {local_time.isoformat(timespec='seconds')}"
        else:
            last_reading = f"no reading yet on {', '.join(meter.topics)}".removesuffix(" on ")
        coverage = "" if meter.coverage is None else f", coverage {meter.coverage:.0%}"
        yield f"  {meter.channel}: {last_reading}{coverage}"
        for rejection in meter.rejections:
            yield f"    rejected {rejection.times} × {rejection.reason}: {rejection.message}"
