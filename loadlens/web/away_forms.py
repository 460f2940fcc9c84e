"""The forms with which a user declares and ends an absence, and what the page shows of it."""

from typing import NamedTuple

from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.models.home_alerts.faults import OPEN_END_S, FaultKind, parse_away_time
from loadlens.pipeline import away_periods
from loadlens.store import home_alerts
from loadlens.store.database import Db
from loadlens.store.sites import Site
from loadlens.web.requests import PageRequest

_TIME_FORMAT = "a local time such as 2025-07-05T09:00"


class AbsenceView(NamedTuple):
    """A current or planned absence. `until_s` is None if it lasts until further notice."""

    from_s: int
    until_s: int | None
    is_current: bool
    is_editable: bool  # False if the config declares it


def build_absence_views(db: Db, config: Config, site: Site) -> list[AbsenceView] | None:
    """Return the absences of `site` that have not ended, or None if it cannot declare any."""
    entry = config.find_entry(site.id, site.source)
    if not isinstance(entry, HomeConfig) or FaultKind.AWAY in entry.disabled_alerts:
        return None
    if site.closed_until_s is None or site.last_reading_s is None:
        return None
    now_s = away_periods.get_home_time_s(db, config, site)
    stored = home_alerts.read_away_periods(db, site.key)
    return [
        AbsenceView(
            period.from_s,
            period.until_s if period.until_s < OPEN_END_S else None,
            period.from_s <= now_s,
            period in stored,
        )
        for period in away_periods.list_away_periods(db, site, entry)
        if period.until_s > now_s
    ]


def submit_absence(request: PageRequest) -> None:
    """Declare that the home `id` is empty between the optional local times `from` and `to`."""
    site = request.get_site()
    departure, arrival = (
        request.parse_parameter(name, parse_away_time, _TIME_FORMAT) for name in ("from", "to")
    )
    with request.write_transaction() as db:
        away_periods.declare_absence(db, request.config, site, departure, arrival)


def submit_return(request: PageRequest) -> None:
    """End the absence of the home `id` that starts at `from_s`, or cancel it if it is planned."""
    site = request.get_site()
    from_s = request.require_parameter("from_s", int, "a whole number")
    with request.write_transaction() as db:
        now_s = away_periods.get_home_time_s(db, request.config, site)
        for period in home_alerts.read_away_periods(db, site.key):
            if period.from_s == from_s and period.until_s > now_s:
                home_alerts.end_away_period(db, site.key, max(from_s, now_s))
