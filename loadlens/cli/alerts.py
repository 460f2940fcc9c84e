"""The `alerts` command: list alerts, and review them one by one."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from textwrap import indent
from typing import Any

import click
lazy import msgspec

from loadlens.cli.options import config_option
lazy from loadlens.config.settings import load_config
lazy from loadlens.models.alert_episodes import AlertEpisode
lazy from loadlens.models.calendar import format_iso_utc, format_local_time
lazy from loadlens.pipeline.alert_writer import ReviewAction, review_alert
lazy from loadlens.sinks.subscriptions import Outbox
lazy from loadlens.store import alerts, database, events, sites


@click.group()
def command() -> None:
    """List alerts, and acknowledge, snooze or annotate them, or mark them as false."""


@command.command("list")
@config_option
@click.option("--site", "site_id", help="Only this site.")
@click.option("--all", "include_closed", is_flag=True, help="Also closed alerts.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per alert.")
def list_alerts(
    config_path: Path, site_id: str | None, include_closed: bool, as_json: bool
) -> None:
    """List the open alerts, the highest cost per week first."""
    read_episodes = alerts.read_episodes if include_closed else alerts.read_open_episodes
    with database.open_store_read_only(load_config(config_path).state_dir) as db:
        selected_sites = (
            [sites.get_site_by_key(db, key) for key in sorted(events.find_sites_with_alerts(db))]
            if site_id is None
            else [sites.get_site_by_id(db, site_id)]
        )
        rows = [(site, alert) for site in selected_sites for alert in read_episodes(db, site.key)]
    rows.sort(key=lambda row: () if row[1].closed_s else row[1].priority, reverse=True)
    for site, episode in rows:
        if as_json:
            click.echo(msgspec.json.encode(_build_json_object(site, episode)))
        else:
            click.echo(_format_alert(site, episode))
    if not rows:
        click.echo("No alerts." if include_closed else "No open alerts.", err=True)


def _add_alert_arguments(function: Callable[..., None]) -> Callable[..., None]:
    function = click.argument("alert_id", metavar="ALERT")(function)
    return config_option(click.argument("site_id", metavar="SITE")(function))


@command.command("acknowledge")
@_add_alert_arguments
def acknowledge_alert(**arguments: Any) -> None:
    """Record that someone has seen an alert. It stays open."""
    _run_action("acknowledge", **arguments)


@command.command("snooze")
@_add_alert_arguments
@click.option("--hours", "snooze_hours", default=24.0, show_default=True, help="The duration.")
def snooze_alert(**arguments: Any) -> None:
    """Silence an alert for a time. If it is still open afterwards, it is notified again."""
    _run_action("snooze", **arguments)


@command.command("note")
@_add_alert_arguments
@click.argument("note", metavar="TEXT")
def annotate_alert(**arguments: Any) -> None:
    """Set the note of an alert. An empty TEXT removes it."""
    _run_action("note", **arguments)


@command.command("mark-false")
@_add_alert_arguments
def mark_alert_false(**arguments: Any) -> None:
    """Mark an alert as a false alarm, which silences it."""
    _run_action("mark-false", **arguments)


@command.command("reset")
@_add_alert_arguments
def reset_alert(**arguments: Any) -> None:
    """Undo acknowledge, snooze and mark-false. The note is kept."""
    _run_action("reset", **arguments)


def _run_action(
    action: ReviewAction, config_path: Path, site_id: str, alert_id: str, **options: Any
) -> None:
    config = load_config(config_path)
    with database.edit_existing_store(config.state_dir) as db:
        site = sites.get_site_by_id(db, site_id)
        episode = review_alert(db, Outbox(config), site, alert_id, action, **options)
    click.echo(_format_alert(site, episode))


def _format_alert(site: sites.Site, episode: AlertEpisode) -> str:
    details = [episode.message, episode.closing_message, episode.describe_cost()]
    if episode.review.note:
        details.append(f"Note: {episode.review.note}")
    states = "; ".join(_iter_states(site, episode))
    body = indent("\n".join(dict.fromkeys(filter(None, details))), "  ")
    return f"{site.id} {episode.id}  {episode.title} ({states})\n{body}"


def _iter_states(site: sites.Site, episode: AlertEpisode) -> Iterator[str]:
    review = episode.review
    if episode.closed_s is None:
        yield f"open since {format_local_time(episode.since_s, site.zone)}"
    else:
        outcome = (episode.outcome or "closed").replace("_", " ")
        yield f"{outcome} on {format_local_time(episode.closed_s, site.zone)}"
    if review.acknowledged_wall_s:
        yield "acknowledged"
    if review.is_snoozed(time.time()) and episode.closed_s is None:
        yield f"snoozed until {format_local_time(review.snoozed_until_wall_s or 0, site.zone)}"
    if review.is_false:
        yield "marked false"


def _build_json_object(site: sites.Site, episode: AlertEpisode) -> dict[str, Any]:
    review = episode.review
    times_s = {
        "since": episode.since_s,
        "closed": episode.closed_s,
        "acknowledged": review.acknowledged_wall_s,
        "snoozed_until": review.snoozed_until_wall_s,
    }
    figures = ("excess_kwh", "cost", "kwh_per_week", "cost_per_week", "currency")
    return (
        {"site": site.id}
        | {key: getattr(episode, key) for key in ("id", "kind", "subject", "title", "message")}
        | {key: time_s and format_iso_utc(time_s) for key, time_s in times_s.items()}
        | {key: episode.evidence.get(key) for key in figures}
        | {"outcome": episode.outcome, "false": review.is_false, "note": review.note}
    )
