"""The changes to a home's stored runs that result from one job."""

from loadlens.estimation.home_models import HomeModel
from loadlens.estimation.minutes import REVISION_S, RunUpdate, estimate_minutes
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.runs import MAX_RUN_S, can_detect_runs
from loadlens.pipeline.home_estimation import HomeWeek
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import runs
from loadlens.store.database import Db
from loadlens.store.sites import Site

MAX_WINDOW_S = 4 * DAY_S  # a longer span is estimated by week


def compute_run_update(db: Db, home_model: HomeModel, home_week: HomeWeek) -> RunUpdate:
    """Return the update of the runs whose end becomes known in the hours of `home_week.job`.

    A closed week replaces all of its runs with those that `disaggregate --runs` would find.
    """
    site, week, hours = home_week.site, home_week.week, home_week.hours
    from_s, until_s, by_week = week.start_s, min(week.end_s, site.closed_until_s or 0), True
    if hours.minutes and not home_week.is_closed:
        from_s = max(from_s, home_week.get_estimated_until_s() - REVISION_S)
        by_week = until_s - from_s + MAX_RUN_S > MAX_WINDOW_S
        if not by_week:
            hours = hours.select_hours(hours.start_s >= from_s - MAX_RUN_S)
    detected = []
    if can_detect_runs(hours):
        detected = estimate_minutes(db, site, home_model, hours, by_week=by_week).detect_runs()
    return RunUpdate(
        [run for run in detected if week.start_s < run.settled_s <= until_s], from_s, until_s
    )


def write_run_update(db: Db, outbox: Outbox, site: Site, update: RunUpdate) -> None:
    """Apply `update` to the runs of `site`, and enqueue those that changed or were retracted."""
    from_s = update.from_s - MAX_RUN_S - DAY_S  # includes every run that may overlap
    stored = runs.read_runs(db, site.key, from_s, update.until_s)
    changed_s = runs.replace_runs(db, site, stored, update.apply_to_runs(stored))
    outbox.add_points(db, site.key, "appliance_run", changed_s)
    if changed_s and site.has_tariff:  # a run determines the prices that its category pays
        for measurement in ("appliance_energy", "appliance_energy_live"):
            outbox.add(db, site.key, measurement, min(changed_s) - HOUR_S + 1, update.until_s)
