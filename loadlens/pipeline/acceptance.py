"""A user's request to accept a building's alerts as normal. The building worker carries it out."""

from datetime import datetime

from loadlens.models.habits.changes import AlertPoint
from loadlens.pipeline.result_writer import ALL_TIME_S
from loadlens.store import events, records
from loadlens.store.database import Db
from loadlens.store.interventions import read_interventions
from loadlens.store.sites import Site
lazy from loadlens.models.habits.learner import find_alerts_to_accept

# An intervention explains a drop that begins this many days after its date, which is approximate.
EXPLAINED_DAYS = range(-2, 8)


def request_acceptance(db: Db, site: Site, variable: str | None) -> list[AlertPoint]:
    """Queue the acceptance of the alerts of `site`, or of one `variable`, in a write transaction.

    Returns the opening points of the alerts that will be accepted.
    """
    saved_state, _ = records.read_habits(db, site.key)
    points = events.read_alerts(db, site.key, *ALL_TIME_S)
    alerts = find_alerts_to_accept(saved_state, site.closed_until_s or 0, points, variable)
    if alerts:
        records.request_accept(db, site.key, variable)
    return alerts


def accept_explained_drops(db: Db, site: Site) -> None:
    """Queue the acceptance of each open alert of a lower load that began at an intervention."""
    if not (interventions := read_interventions(db, site.key)):
        return
    for alert in events.read_open_alerts(db, site.key):
        is_lower = alert.kind == "habit" and (alert.evidence.get("excess_kwh") or 0) < 0
        if alert.kind == "drop" or is_lower:
            since = datetime.fromtimestamp(alert.evidence.get("since_s", alert.time_s), site.zone)
            if any((since.date() - day).days in EXPLAINED_DAYS for day, _ in interventions):
                records.request_accept(db, site.key, alert.subject)
