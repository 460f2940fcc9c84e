"""The handler of the button that accepts an alert as normal."""

from loadlens.pipeline.acceptance import request_acceptance
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import alerts
from loadlens.web.requests import PageRequest, RequestError
lazy from loadlens.pipeline.home_alerts import accept_home_alert


def submit_acceptance(request: PageRequest) -> None:
    """Accept the alert `alert` of the site `id`. For a building, its worker does so."""
    site = request.get_site()
    alert_id = request.require_parameter("alert", str, "an alert's id")
    with request.write_transaction() as db:
        episode = alerts.get_episode(db, site, alert_id)
        if site.kind == "home":
            accept_home_alert(db, Outbox(request.config), site, episode)
            return
        openings = request_acceptance(db, site, episode.subject)
        # The exception rolls the request back.
        if [point[:3] for point in openings] != [(episode.opened_s, episode.kind, episode.subject)]:
            raise RequestError(
                409,
                "This alert cannot be accepted",
                f"Only the newest alert of {episode.subject} can be accepted, and only once.",
            )
