"""The alerts that result from a home's job, and a user's acceptance of one."""

from typing import NamedTuple

import numpy as np

from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.models.alert_episodes import AlertEpisode, build_alert_episodes
from loadlens.models.channels import MAINS
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.home_alerts.detector import MonitoredHome
from loadlens.models.home_alerts.faults import HomeAlert
from loadlens.models.home_alerts.monitor import (
    HomeMonitor,
    build_accepted_point,
    convert_to_home_alerts,
)
from loadlens.models.readings import HOUR_S, WEEK_S
from loadlens.pipeline.alert_writer import write_alert
from loadlens.pipeline.away_periods import list_away_periods
from loadlens.pipeline.home_estimation import HomeWeek
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import alerts, events, home_alerts
from loadlens.store.database import Db
from loadlens.store.home_readings import StoredHomeReadings
from loadlens.store.sites import Site


class AlertUpdate(NamedTuple):
    """The `points` for the hours of `site` before `until_s`, given its `previous_alerts`."""

    site: Site
    points: list[AlertPoint]
    until_s: int
    previous_alerts: list[HomeAlert]


def compute_alert_update(db: Db, config: Config, home_week: HomeWeek) -> AlertUpdate | None:
    """Evaluate the closed hours of `home_week` that have not been evaluated. None if none changed.

    The evaluation stops at the last hour with mains, so that a delayed backlog is not skipped.
    """
    site, week, amended_from_s = home_week.site, home_week.week, home_week.job.live_from_s
    entry = config.find_entry(site.id, site.source)
    assert isinstance(entry, HomeConfig)
    readings = StoredHomeReadings(db, site, home_week.metered_weeks)
    closed_until_s = site.closed_until_s or 0
    known_hours = np.flatnonzero(~np.isnan(home_week.metered_weeks[-1].get_channel_kwh(MAINS)))
    if not len(known_hours):
        return None
    until_s = min(week.start_s + HOUR_S * (int(known_hours[-1]) + 1), closed_until_s)
    checked_until_s = home_alerts.get_checked_until_s(db, site.key)
    if checked_until_s is None or checked_until_s > closed_until_s:  # or its clock was corrected
        checked_until_s = week.start_s
    if min(checked_until_s, amended_from_s) >= until_s:
        return None
    episodes = alerts.read_episodes(db, site.key)
    # Not every home of a fleet has all of its submeters.
    channels = {name for metered in home_week.metered_weeks for name in metered.channels}
    home = MonitoredHome(
        readings,
        site.zone,
        sorted(entry.submeters.keys() & channels if entry.is_fleet else entry.submeters),
        list_away_periods(db, site, entry),
        convert_to_home_alerts(episodes),
    )
    monitor, points = HomeMonitor(home, entry.disabled_alerts), []
    if amended_from_s < checked_until_s:
        points = monitor.withdraw_amended_alerts(amended_from_s, checked_until_s)
    if checked_until_s < until_s:
        points += monitor.check_hours(max(checked_until_s, week.start_s - WEEK_S), until_s)
    until_s = max(checked_until_s, until_s)
    return AlertUpdate(site, points, until_s, convert_to_home_alerts(episodes))


def write_alert_update(db: Db, outbox: Outbox, update: AlertUpdate) -> None:
    """Write `update`, unless a user has changed an alert meanwhile. The next job repeats it."""
    site = update.site
    if update.points and (
        convert_to_home_alerts(alerts.read_episodes(db, site.key)) != update.previous_alerts
    ):
        return
    for point in update.points:
        write_alert(db, outbox, site, point)
    home_alerts.set_checked_until(db, site.key, update.until_s)


def accept_home_alert(db: Db, outbox: Outbox, site: Site, episode: AlertEpisode) -> None:
    """Close the open alert `episode` of the home `site`, whose deviation then counts as normal."""
    if episode.closed_s is not None or not episode.evidence.get("acceptable"):
        raise InputError(
            f"alert {episode.id} cannot be accepted: only an open alert about a fridge or the "
            "always-on load can. Mark it as false instead"
        )
    now_s = max(home_alerts.get_checked_until_s(db, site.key) or 0, episode.opened_s)
    write_alert(db, outbox, site, build_accepted_point(episode, now_s))


def accept_home_alerts(db: Db, outbox: Outbox, site: Site, subject: str | None) -> list[AlertPoint]:
    """Accept every open alert of the home `site` that can be, or only those about `subject`.

    Returns the opening points of the accepted alerts.
    """
    accepted = [
        point
        for point in events.read_open_alerts(db, site.key)
        if point.evidence.get("acceptable") and subject in (None, point.subject)
    ]
    for episode in build_alert_episodes(accepted):
        accept_home_alert(db, outbox, site, episode)
    return accepted
