"""An alert from its opening to its closing point, with what a user has done about it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from hashlib import sha256
from typing import Any, NamedTuple

from loadlens.models.habits.changes import AlertPoint

# The titles of an open and of a closed alert whose evidence has none.
_TITLES = {
    "habit": ("broke a habit", "broke a habit"),
    "stuck": ("seems stuck", "seemed stuck"),
    "silent": ("fell silent", "fell silent"),
    "unreported": ("has never reported", "had not reported"),
    "invalid": ("sends wrong readings", "sent wrong readings"),
}


class Outcome(StrEnum):
    """How an alert ended: the evidence key `outcome` of its closing point."""

    RECOVERED = "recovered"
    ACCEPTED = "accepted"
    ACCEPTED_AUTOMATICALLY = "accepted_automatically"
    WITHDRAWN = "withdrawn"  # its readings were amended or retracted
    UNWATCHED = "unwatched"  # its subject was removed from the config


class AlertReview(NamedTuple):
    """What a user has entered about one alert. Times are wall-clock Unix seconds."""

    acknowledged_wall_s: int | None = None
    snoozed_until_wall_s: int | None = None
    is_false: bool = False
    note: str = ""

    def is_snoozed(self, wall_s: float) -> bool:
        """Return whether a snooze is in effect at `wall_s`."""
        return wall_s < (self.snoozed_until_wall_s or 0)


@dataclass(frozen=True)
class AlertEpisode:
    """One alert from `since_s` to `closed_s` (Unix seconds; None while it is open).

    `opened_s` is the time of its opening point, which identifies it within its kind and subject.
    """

    kind: str
    subject: str
    opened_s: int
    since_s: int
    message: str
    evidence: dict[str, Any]
    closed_s: int | None = None
    closing_message: str = ""
    review: AlertReview = field(default_factory=AlertReview)

    @property
    def id(self) -> str:
        """A short identifier for forms and commands, unique within a site."""
        return sha256(f"{self.kind} {self.subject} {self.opened_s}".encode()).hexdigest()[:8]

    @property
    def variables(self) -> list[str]:
        """The subject, followed by the other affected variables."""
        return [self.subject, *self.evidence.get("variables", ())]

    @property
    def title(self) -> str:
        """The heading, such as `mains fell silent`."""
        kind = self.kind if self.evidence.get("has_reported", True) else "unreported"
        predicate = _TITLES.get(kind, (kind, kind))[self.closed_s is not None]
        return self.evidence.get("title") or f"{self.subject} {predicate}"

    @property
    def cost_per_week(self) -> float | None:
        return self.evidence.get("cost_per_week")

    @property
    def outcome(self) -> str | None:
        """An `Outcome`, or None if the alert is open or its closing point names none."""
        return self.evidence.get("outcome") if self.closed_s is not None else None

    @property
    def priority(self) -> tuple[float, float]:
        """The cost and the kWh per week, 0 if unknown. A higher value ranks first."""
        return self.cost_per_week or 0.0, self.evidence.get("kwh_per_week") or 0.0

    def needs_attention(self, wall_s: float) -> bool:
        """Return whether the alert is open, and neither false nor snoozed at `wall_s`."""
        return self.closed_s is None and not (
            self.review.is_false or self.review.is_snoozed(wall_s)
        )

    def describe_cost(self) -> str:
        """Return the known costs as a sentence, or "" if there are none."""
        is_open, currency = self.closed_s is None, self.evidence.get("currency", "")
        parts = [
            " ".join(filter(None, (f"{value:,.2f}", currency, suffix)))
            for value, suffix in (
                (self.evidence.get("cost"), "so far" if is_open else "in all"),
                (self.cost_per_week if self.is_ongoing else None, "a week"),
            )
            if value is not None
        ]
        return f"Cost: {', '.join(parts)}." if parts else ""

    @property
    def is_ongoing(self) -> bool:
        """Whether the deviation is not known to have ended: the alert is open or was accepted."""
        accepted_outcomes = (Outcome.ACCEPTED, Outcome.ACCEPTED_AUTOMATICALLY)
        had_recovered = "accepted_s" in self.evidence  # before it was accepted
        return self.closed_s is None or (self.outcome in accepted_outcomes and not had_recovered)


def build_alert_episodes(points: Iterable[AlertPoint]) -> list[AlertEpisode]:
    """Pair `points`, which are in ascending time order, by kind and subject.

    Returns the open episodes by priority and then the closed ones. Ties are newest first.
    """
    open_episodes: dict[tuple[str, str], AlertEpisode] = {}
    closed_episodes = []
    for time_s, kind, subject, message, active, evidence in points:
        # Retention may have deleted the opening point of a closed alert.
        episode = open_episodes.pop((kind, subject), None) or AlertEpisode(
            kind, subject, time_s, time_s, message, {}
        )
        evidence = evidence if active else episode.evidence | evidence
        since_s = evidence.get("since_s", episode.since_s)
        episode = replace(episode, since_s=since_s, evidence=evidence)
        if active:
            open_episodes[kind, subject] = replace(episode, message=message)
        else:
            closed_episodes.append(replace(episode, closed_s=time_s, closing_message=message))
    return [
        *sorted(open_episodes.values(), key=lambda item: (item.priority, item.since_s))[::-1],
        *sorted(closed_episodes, key=lambda item: -item.since_s),
    ]
