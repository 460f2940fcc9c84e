"""The handlers of the forms that correct a home's estimates on the page of a day."""

from datetime import date, datetime, time, timedelta

from loadlens.estimation.activity import HomeActivity, read_activity
from loadlens.estimation.home_models import HomeModel, get_home_model
from loadlens.estimation.span_corrections import correct_run, list_correctable_categories, mark_span
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.calendar import get_day_boundaries_s, get_local_week
from loadlens.models.corrections import Correction
from loadlens.models.readings import MINUTE_S
from loadlens.store import corrections
from loadlens.store.open_hours import read_open_buckets
from loadlens.store.sites import Site
from loadlens.web.requests import PageRequest, RequestError
from loadlens.web.setup_view import get_config_editor

YEARS = range(1971, 3000)


def submit_run(request: PageRequest) -> None:
    """Give the run of `replaced` from `start_s`, shown on `day`, to `appliance`, or confirm it."""
    site, home_model = _get_home(request)
    appliance = _require_category(request, list_correctable_categories(home_model))
    key = (
        request.parameters.get("replaced"),
        request.require_parameter("start_s", int, "a Unix time"),
    )
    activity = _read_day(request, site, _require_day(request))
    run = next((run for run in activity.runs if (run.appliance, run.start_s) == key), None)
    if run:
        _add_correction(request, site, correct_run(activity, run, appliance))
    # A form that was sent twice has already removed its run.
    elif not any(
        (c.replaced, c.start_s, c.appliance) == (*key, appliance) for c in home_model.corrections
    ):
        raise RequestError(409, "This run has changed", "Go back, reload the page and try again.")


def submit_span(request: PageRequest) -> None:
    """Mark that `appliance` ran from the time `from` on `day` until the next time `until`."""
    site, home_model = _get_home(request)
    appliance = _require_category(request, list_correctable_categories(home_model)[:-1])
    day = _require_day(request)
    start, end = (
        request.require_parameter(name, time.fromisoformat, "a time such as 18:30").replace(
            tzinfo=None
        )
        for name in ("from", "until")
    )
    last_day = day + timedelta(end < start)
    from_s, until_s = (
        int(datetime.combine(*parts, site.zone).timestamp()) // MINUTE_S * MINUTE_S
        for parts in ((day, start), (last_day, end))
    )
    if until_s <= from_s:
        raise RequestError(400, "That time is empty", "Give an end that differs from the start.")
    activity = _read_day(request, site, last_day)
    _add_correction(request, site, mark_span(activity, home_model, from_s, until_s, appliance))


def submit_removal(request: PageRequest) -> None:
    """Delete the correction `correction` of the home `id`."""
    site = request.get_site()
    correction_id = request.require_parameter("correction", int, "a whole number")
    with request.write_transaction() as db:
        corrections.delete_correction(db, site, correction_id)


def submit_absence(request: PageRequest) -> None:
    """Add `appliance` to the home's `absent` in the config file, or remove it if `owned` is set."""
    site, home_model = _get_home(request)
    categories = {*home_model.model.categories, *home_model.absent} - {OTHER}
    appliance = _require_category(request, sorted(categories))
    is_owned = bool(request.parameters.get("owned"))
    absent = home_model.absent - {appliance} if is_owned else home_model.absent | {appliance}
    get_config_editor(request).set_absent(site.id, absent, site.source)


def _get_home(request: PageRequest) -> tuple[Site, HomeModel]:
    site = request.get_site()
    home_model = get_home_model(request.db, request.config, site)
    if home_model is None:
        raise RequestError(404, "No such home", f"The config has no home called “{site.id}”.")
    return site, home_model


def _require_category(request: PageRequest, categories: list[str]) -> str:
    expected = f"one of {', '.join(categories)}"
    return categories[request.require_parameter("appliance", categories.index, expected)]


def _require_day(request: PageRequest) -> date:
    def parse_day(text: str) -> date:
        if (day := date.fromisoformat(text)).year not in YEARS:
            raise ValueError(f"the year of {text} is out of range")
        return day

    return request.require_parameter("day", parse_day, "a date such as 2025-03-03")


def _read_day(request: PageRequest, site: Site, day: date) -> HomeActivity:
    """Return the activity that the page of `day` shows, which includes the day before."""
    db, config, zone = request.db, request.config, site.zone
    week = get_local_week(int(datetime.combine(day, time(12), zone).timestamp()), zone)
    from_s, until_s = get_day_boundaries_s(week, zone)[day.weekday() :][:2]
    open_buckets = read_open_buckets(db, site, config) if site.last_reading_s else []
    return read_activity(db, config, site, from_s, until_s, open_buckets)


def _add_correction(request: PageRequest, site: Site, correction: Correction) -> None:
    """Store `correction` in place of an identical one, which a repeated form has created."""
    with request.write_transaction() as db:
        for stored in corrections.read_corrections(db, site.key):
            if (stored.start_s, stored.end_s, stored.appliance, stored.replaced) == (
                correction.start_s,
                correction.end_s,
                correction.appliance,
                correction.replaced,
            ):
                corrections.delete_correction(db, site, stored.id)
        corrections.add_correction(db, site, correction)
