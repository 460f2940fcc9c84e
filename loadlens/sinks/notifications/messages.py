"""Composes one message from the pending notifications and the present contents of the store."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from urllib.parse import urlencode

from loadlens.config.settings import Config
from loadlens.models.alert_episodes import AlertEpisode, Outcome
from loadlens.models.calendar import get_local_week
from loadlens.models.readings import DAY_S
from loadlens.sinks.notifications.apprise_process import Message
from loadlens.sinks.notifications.weekly_summary import build_weekly_summary
from loadlens.store import alerts, sites
from loadlens.store.database import Db
from loadlens.store.notifications import Notification

MAX_LISTED_ITEMS = 10
_CLOSING_PREFIXES: dict[str | None, str] = {
    Outcome.ACCEPTED: "Accepted",
    Outcome.ACCEPTED_AUTOMATICALLY: "Accepted automatically",
    Outcome.WITHDRAWN: "Withdrawn",
}


def compose_message(
    db: Db, config: Config, notifications: Sequence[Notification], omitted_count: int, wall_s: float
) -> Message | None:
    """Return one message for `notifications`, or None if none of them is still of interest.

    `omitted_count` further notifications are only counted.
    """
    items = [
        *_iter_alert_messages(db, config, notifications, wall_s),
        *_iter_summaries(db, config, notifications),
    ]
    count = len(items) + omitted_count
    if count <= 1:
        return items[0] if items else None
    paragraphs = [f"{item.title}\n{item.body}" for item in items[:MAX_LISTED_ITEMS]]
    if count > len(paragraphs):
        paragraphs.append(f"And {count - len(paragraphs):,} more: see the page.")
    title = f"{items[0].title}, and {count - 1:,} more" if items else f"{count:,} notifications"
    has_warning = any(item.severity == "warning" for item in items)
    return Message(title, "\n\n".join(paragraphs), "warning" if has_warning else "info")


def _iter_alert_messages(
    db: Db, config: Config, notifications: Sequence[Notification], wall_s: float
) -> Iterator[Message]:
    """Yield one message per alert, in its present state: open ones first, by priority."""
    read_episodes = cache(partial(alerts.read_episodes, db))
    selected: dict[tuple[int, str], tuple[sites.Site, AlertEpisode, str]] = {}
    for notification in notifications:
        site = sites.get_site_by_key(db, notification.site_key)
        for episode in read_episodes(site.key):
            if _is_about(notification, episode) and _is_of_interest(config, site, episode, wall_s):
                selected.setdefault((site.key, episode.id), (site, episode, notification.event))
    for site, episode, event in sorted(
        selected.values(), key=lambda item: (not item[1].closed_s, item[1].priority), reverse=True
    ):
        yield _build_alert_message(config, site, episode, is_reminder=event == "reminder")


def _is_about(notification: Notification, episode: AlertEpisode) -> bool:
    if (notification.kind, notification.subject) != (episode.kind, episode.subject):
        return False
    if notification.event == "reminder":
        return not episode.closed_s and episode.review.snoozed_until_wall_s == notification.time_s
    return notification.time_s in (episode.opened_s, episode.closed_s)


def _is_of_interest(config: Config, site: sites.Site, episode: AlertEpisode, wall_s: float) -> bool:
    if episode.closed_s is None:
        return episode.needs_attention(wall_s)
    is_recomputed_history = (
        episode.closed_s < (site.closed_until_s or 0) - config.amend_days * DAY_S
    )
    if episode.review.is_false or is_recomputed_history:
        return False
    return episode.outcome == Outcome.ACCEPTED_AUTOMATICALLY or not (
        episode.review.is_snoozed(wall_s) or episode.opened_s <= site.imported_until_s
    )


def _build_alert_message(
    config: Config, site: sites.Site, episode: AlertEpisode, *, is_reminder: bool
) -> Message:
    if episode.closed_s is None:
        prefix, severity = "Still open" if is_reminder else "", "warning"
        sentences = [episode.message, episode.describe_cost(), episode.evidence.get("advice")]
    else:
        prefix = _CLOSING_PREFIXES.get(episode.outcome, "Ended")
        severity = "warning" if episode.outcome == Outcome.ACCEPTED_AUTOMATICALLY else "success"
        sentences = [episode.closing_message, episode.describe_cost()]
    title = ": ".join(filter(None, (site.id, prefix, episode.title)))
    body = " ".join(f"{sentence.rstrip('.')}." for sentence in sentences if sentence)
    return Message(title, (body or title) + _format_link(config, site), severity)


def _iter_summaries(
    db: Db, config: Config, notifications: Sequence[Notification]
) -> Iterator[Message]:
    for notification in notifications:
        if notification.event == "summary":
            site = sites.get_site_by_key(db, notification.site_key)
            week = get_local_week(notification.time_s, site.zone)
            if summary := build_weekly_summary(db, config, site, week):
                yield summary._replace(body=summary.body + _format_link(config, site))


def _format_link(config: Config, site: sites.Site) -> str:
    page_url = config.notifications and config.notifications.page_url
    return f"\n{page_url}/site?{urlencode({'id': site.id})}" if page_url else ""
