"""A site's alerts as episodes, with their reviews."""

from collections.abc import Iterable
from dataclasses import replace

from loadlens.errors import InputError
from loadlens.models.alert_episodes import AlertEpisode, AlertReview, build_alert_episodes
from loadlens.models.habits.changes import AlertPoint
from loadlens.store import events
from loadlens.store.database import Db
from loadlens.store.sites import Site


def read_episodes(db: Db, site_key: int) -> list[AlertEpisode]:
    """Return the site's open alerts by priority, followed by its closed ones, newest first."""
    return _build_reviewed_episodes(db, site_key, events.read_alerts(db, site_key, 0, 2**62))


def read_open_episodes(db: Db, site_key: int) -> list[AlertEpisode]:
    """Return the site's open alerts by priority, including snoozed and false ones."""
    return _build_reviewed_episodes(db, site_key, events.read_open_alerts(db, site_key))


def get_episode(db: Db, site: Site, alert_id: str) -> AlertEpisode:
    """Return the alert of `site` whose `id` is `alert_id`, or raise InputError."""
    for episode in read_episodes(db, site.key):
        if episode.id == alert_id:
            return episode
    raise InputError(
        f"{site.id} has no alert {alert_id[:40]!r}. `loadlens alerts list --all` lists its alerts"
    )


def write_review(db: Db, site_key: int, episode: AlertEpisode) -> None:
    """Store `episode.review`."""
    row = (site_key, episode.kind, episode.subject, episode.opened_s, *episode.review)
    db.execute("INSERT OR REPLACE INTO alert_review VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def _build_reviewed_episodes(
    db: Db, site_key: int, points: Iterable[AlertPoint]
) -> list[AlertEpisode]:
    episodes = build_alert_episodes(points)
    if not episodes:
        return []
    rows = db.execute("SELECT * FROM alert_review WHERE site = ?", (site_key,))
    reviews = {row[1:4]: AlertReview(row[4], row[5], bool(row[6]), row[7]) for row in rows}
    return [
        replace(episode, review=review)
        if (review := reviews.get((episode.kind, episode.subject, episode.opened_s)))
        else episode
        for episode in episodes
    ]
