"""A home's absences, from the config and from the store, and their declaration."""

from datetime import date

from loadlens.config.homes import HomeConfig
from loadlens.config.routes import build_source
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.models.home_alerts.faults import OPEN_END_S, AwayPeriod, convert_to_away_bound_s
from loadlens.store import home_alerts
from loadlens.store.database import Db
from loadlens.store.sites import Site
lazy from loadlens.estimation.activity import get_site_time_s


def list_away_periods(db: Db, site: Site, entry: HomeConfig) -> list[AwayPeriod]:
    """Return the absences of the home `site` that its config `entry` or the store declares."""
    configured = [away.convert_to_period(site.zone) for away in entry.away]
    return sorted([*configured, *home_alerts.read_away_periods(db, site.key)])


def get_home_time_s(db: Db, config: Config, site: Site) -> int:
    """Return the present in the time of `site`. Raises InputError unless it is a stored home."""
    entry = config.find_entry(site.id, site.source)
    if not isinstance(entry, HomeConfig) or site.closed_until_s is None:
        raise InputError(f"{site.id!r} is not a configured home with readings. Name one that is")
    return int(get_site_time_s(db, site, build_source(config, entry)))


def declare_absence(
    db: Db, config: Config, site: Site, departure: date | None, arrival: date | None
) -> AwayPeriod:
    """Store and return an absence of the home `site`, by default from now until further notice."""
    now_s = get_home_time_s(db, config, site)
    period = AwayPeriod(
        convert_to_away_bound_s(departure, site.zone, is_start=True) if departure else now_s,
        convert_to_away_bound_s(arrival, site.zone, is_start=False) if arrival else OPEN_END_S,
    )
    if period.until_s <= max(period.from_s, now_s):
        raise InputError("the return must be in the future and after the departure; correct it")
    home_alerts.add_away_period(db, site.key, period)
    return period
