"""The handler of the forms under each alert."""

from typing import cast, get_args

from loadlens.pipeline.alert_writer import ReviewAction, review_alert
from loadlens.sinks.subscriptions import Outbox
from loadlens.web.requests import PageRequest


def submit_review(request: PageRequest) -> None:
    """Acknowledge, snooze, annotate, mark as false or reset the alert `alert` of the site `id`."""
    site = request.get_site()
    alert_id = request.require_parameter("alert", str, "an alert's id")
    action = request.require_parameter("action", _parse_action, " or ".join(get_args(ReviewAction)))
    hours = request.parse_parameter("hours", float, "a number")
    with request.write_transaction() as db:
        review_alert(
            db,
            Outbox(request.config),
            site,
            alert_id,
            action,
            snooze_hours=24 if hours is None else hours,
            note=request.parameters.get("note", ""),
        )


def _parse_action(text: str) -> ReviewAction:
    if text not in get_args(ReviewAction):
        raise ValueError(text)
    return cast(ReviewAction, text)
