"""The life cycle of an alert: opening, updates, closing, and a user's review."""

import time
from dataclasses import replace
from typing import Literal

import structlog

from loadlens.errors import InputError
from loadlens.models.alert_episodes import AlertEpisode, AlertReview
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.readings import HOUR_S
from loadlens.models.tariffs import Pricing
from loadlens.sinks.notifications.sink import ALERT_TRANSITION
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import alerts, events
from loadlens.store.database import Db
from loadlens.store.sites import Site, get_imported_until_s

ReviewAction = Literal["acknowledge", "snooze", "note", "mark-false", "reset"]
MAX_NOTE_LENGTH = 2_000
MAX_SNOOZE_HOURS = 366 * 24

log = structlog.get_logger()


def write_alert(db: Db, outbox: Outbox, site: Site, point: AlertPoint) -> None:
    """Write and enqueue `point`, which opens, updates or closes an alert of `site`.

    A point that does not change the state of its series (kind and subject) replaces the last
    point and keeps its time. One that is dated before the last point is stored as it is.
    Only an opening or a closing after the imported history is notified.
    """
    if point.evidence.get("cost") is not None or point.evidence.get("cost_per_week") is not None:
        currency = Pricing.model_validate_json(site.pricing).currency
        point = point._replace(evidence={"currency": currency} | point.evidence)
    last = events.find_last_alert(db, site.key, point.kind, point.subject)
    is_update = False
    if last and point.time_s >= last.time_s:
        is_update = point.active == last.active
        time_s = last.time_s if is_update else max(point.time_s, last.time_s + 1)
        point = point._replace(time_s=time_s)
    events.write_alert(db, site.key, point)
    outbox.add_points(db, site.key, "alert", [point.time_s])
    if not is_update:
        log.warning("alert", site=site.id, active=point.active, detail=point.message)
        if point.time_s > get_imported_until_s(db, site.key):
            outbox.add_points(db, site.key, ALERT_TRANSITION, [point.time_s])


def review_alert(
    db: Db,
    outbox: Outbox,
    site: Site,
    alert_id: str,
    action: ReviewAction,
    *,
    snooze_hours: float = 24,
    note: str = "",
) -> AlertEpisode:
    """Apply `action` to one alert of `site` in the caller's transaction, and return the alert.

    `reset` undoes every action but `note`. Raises InputError for an invalid argument.
    """
    episode = alerts.get_episode(db, site, alert_id)
    review, wall_s = episode.review, int(time.time())
    match action:
        case "acknowledge":
            review = review._replace(acknowledged_wall_s=review.acknowledged_wall_s or wall_s)
        case "snooze":
            if episode.closed_s is not None:
                raise InputError(f"alert {alert_id} has closed, so it cannot be snoozed")
            if not 0 < snooze_hours <= MAX_SNOOZE_HOURS:
                raise InputError(f"hours must be above 0 and at most {MAX_SNOOZE_HOURS:,}")
            review = review._replace(snoozed_until_wall_s=wall_s + round(snooze_hours * HOUR_S))
        case "note":
            review = review._replace(note=_normalize_note(note))
        case "mark-false":
            review = review._replace(is_false=True)
        case "reset":
            review = AlertReview(note=review.note)
    episode = replace(episode, review=review)
    alerts.write_review(db, site.key, episode)
    outbox.add_points(db, site.key, "alert", [episode.opened_s])
    return episode


def _normalize_note(note: str) -> str:
    """Return `note` with Unix line ends and without control characters, which a terminal obeys."""
    lines = (
        "".join(char if char.isprintable() else " " for char in line) for line in note.splitlines()
    )
    note = "\n".join(lines).strip()
    if len(note) > MAX_NOTE_LENGTH:
        raise InputError(f"a note can have at most {MAX_NOTE_LENGTH:,} characters; shorten it")
    return note
