"""The worker that turns pending home-week jobs into stored appliance estimates."""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import pairwise

import structlog

from loadlens.config.settings import Config
from loadlens.estimation.home_models import HomeModel, get_home_model, load_models
from loadlens.estimation.minutes import RunUpdate
from loadlens.models.calendar import get_day_boundaries_s
from loadlens.models.submeters import merge_submeters
from loadlens.pipeline.corrected_weeks import correct_final_week, correct_hours
from loadlens.pipeline.home_alerts import AlertUpdate, compute_alert_update, write_alert_update
from loadlens.pipeline.home_estimation import (
    FinalEstimates,
    HomeWeek,
    estimate_final_weeks,
    estimate_live_hours,
    read_home_week,
)
from loadlens.pipeline.run_estimation import compute_run_update, write_run_update
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import appliances, jobs, recomputation, sites
from loadlens.store.appliances import ApplianceWeek
from loadlens.store.database import Db, read_transaction, write_transaction
from loadlens.store.home_summaries import write_week

# Large enough to amortise a model call, and small enough not to delay ingestion.
LIVE_HOURS_PER_STEP = 200
MINUTE_HOMES_PER_STEP = 20  # each takes about 20 ms, and 0.2 MB per channel

log = structlog.get_logger()


class HomeWorker:
    """Estimates the appliances of the homes in `config`, in batches of jobs."""

    def __init__(self, db: Db, config: Config) -> None:
        self._db, self._config = db, config
        load_models(config)
        self._outbox = Outbox(config)
        self._last_site_key = 0
        self._last_verified_key = 0  # the fingerprints of the sites up to this key are current

    def get_pending_sites(self, skipped: Container[int]) -> list[int]:
        """Return the keys of the next batch of sites with a job, excluding `skipped`.

        Sites are taken round-robin, so that one home's long backlog does not starve the others.
        If no job is pending, the history of one home whose model has changed is enqueued.
        """
        keys = self._select_sites(skipped)
        while not keys and self._enqueue_outdated_home():
            keys = self._select_sites(skipped)
        return keys

    def _select_sites(self, skipped: Container[int]) -> list[int]:
        keys: list[int] = []
        total_hours = 0
        for after_key in (self._last_site_key, 0):
            for key, live_hours in jobs.iter_pending_sites(self._db, after_key):
                if key not in skipped:
                    keys.append(key)
                    total_hours += max(live_hours, 1)
                if total_hours >= LIVE_HOURS_PER_STEP:
                    break
            if keys:
                self._last_site_key = keys[-1]
                break
        return keys

    def _enqueue_outdated_home(self) -> bool:
        """Enqueue all weeks of the next home with an outdated fingerprint, if there is one."""
        db = self._db
        for key, fingerprint in recomputation.iter_fingerprints(db, self._last_verified_key):
            site = sites.get_site_by_key(db, key)
            home_model = get_home_model(db, self._config, site)
            if home_model and home_model.fingerprint != fingerprint:
                with write_transaction(db):
                    recomputation.request_recomputation(db, site)
                    recomputation.set_fingerprint(db, key, home_model.fingerprint)
                log.info("recomputing", site=site.id, model=home_model.model.name)
                return True
            self._last_verified_key = key
        return False

    def process_sites(self, site_keys: Sequence[int]) -> None:
        """Process the oldest job of each site, and commit the results with their outbox entries.

        After `MINUTE_HOMES_PER_STEP` homes with minutes, the other sites are left to the next step.
        """
        batches: dict[tuple[str, ...], tuple[HomeModel, list[HomeWeek]]] = {}
        run_updates: list[tuple[sites.Site, str, RunUpdate]] = []
        alert_updates: list[AlertUpdate | None] = []
        home_models: dict[int, HomeModel] = {}
        minute_home_count = 0
        with read_transaction(self._db):
            for key in site_keys:
                site = sites.get_site_by_key(self._db, key)
                home_model = get_home_model(self._db, self._config, site)
                assert home_model is not None
                home_models[key] = home_model
                week = read_home_week(self._db, site, jobs.get_oldest_job(self._db, key))
                alert_updates.append(compute_alert_update(self._db, self._config, week))
                hours = merge_submeters(week.hours, home_model.model.categories, home_model.absent)
                week = replace(week, hours=hours, metered_weeks=())
                batch_key = (home_model.fingerprint, *hours.measured_kwh)
                batches.setdefault(batch_key, (home_model, []))[1].append(week)
                update = compute_run_update(self._db, home_model, week)
                run_updates.append((site, home_model.fingerprint, update))
                minute_home_count += hours.minutes is not None
                if minute_home_count == MINUTE_HOMES_PER_STEP:
                    self._last_site_key = key
                    break
        live_results: list[tuple[HomeWeek, ApplianceWeek]] = []
        final_results: list[tuple[HomeWeek, FinalEstimates]] = []
        for home_model, weeks in batches.values():
            model, absent = home_model.model, home_model.absent
            live_results += zip(weeks, estimate_live_hours(model, absent, weeks), strict=True)
            if closed_weeks := [week for week in weeks if week.is_closed]:
                final_results += zip(
                    closed_weeks, estimate_final_weeks(model, absent, closed_weeks), strict=True
                )
        live_results = [
            (week, correct_hours(home_models[week.site.key], week, live, week.first_live_hour))
            for week, live in live_results
        ]
        final_results = [
            (week, correct_final_week(home_models[week.site.key], week, final))
            for week, final in final_results
        ]
        with write_transaction(self._db):
            for week, live in live_results:
                self._write_live_estimates(week, live)
                jobs.finish_job(self._db, week.job)
            for week, final in final_results:
                self._write_final_estimates(week, final)
            for alert_update in filter(None, alert_updates):
                write_alert_update(self._db, self._outbox, alert_update)
            for site, fingerprint, update in run_updates:
                write_run_update(self._db, self._outbox, site, update)
                if recomputation.merge_fingerprint(self._db, site.key, fingerprint):
                    self._last_verified_key = min(self._last_verified_key, site.key - 1)

    def _write_live_estimates(self, home_week: HomeWeek, live: ApplianceWeek) -> None:
        db, key, week = self._db, home_week.site.key, home_week.week
        change = appliances.write_estimates(
            db, key, week.start_s, live, home_week.first_live_hour, live=True
        )
        if change:
            self._outbox.add(db, key, "appliance_energy_live", change.from_s, change.until_s)
        if "energy_daily" in self._outbox.measurements and not home_week.is_closed:
            estimated_until_s = home_week.get_estimated_until_s()
            for day_start_s, day_end_s in pairwise(get_day_boundaries_s(week, home_week.site.zone)):
                if estimated_until_s < day_end_s <= (home_week.site.closed_until_s or 0):
                    self._outbox.add(db, key, "energy_daily", day_start_s, day_end_s)

    def _write_final_estimates(self, home_week: HomeWeek, final: FinalEstimates) -> None:
        db, key, week = self._db, home_week.site.key, home_week.week
        appliances.write_week_summary(db, key, week.start_s, final.summary)
        write_week(db, key, week.start_s, final.record, final.statistics)
        self._outbox.add(db, key, "energy_daily", *week)
        self._outbox.add(db, key, "home_week", *week)
        if change := appliances.write_estimates(
            db, key, week.start_s, final.estimates, 0, live=False
        ):
            self._outbox.add(db, key, "appliance_energy", change.from_s, change.until_s)
            self._outbox.add(db, key, "appliance_energy_daily", *week)
        # Another model may give the same estimates with other intervals.
        stored_totals = appliances.read_weekly_totals(db, key, *week).get(week.start_s)
        if change or (stored_totals and not final.totals.items() <= stored_totals.items()):
            appliances.write_weekly_totals(db, key, week.start_s, final.totals)
            self._outbox.add(db, key, "appliance_week", *week)
