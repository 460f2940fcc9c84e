"""The worker that applies changed building records to each building's learner."""

from collections.abc import Container, Sequence

from loadlens.config.buildings import BuildingConfig
from loadlens.config.settings import Config
from loadlens.models.buildings import Record
from loadlens.models.habits.changes import HabitChanges
from loadlens.models.habits.learner import HabitLearner
from loadlens.pipeline.acceptance import accept_explained_drops
from loadlens.pipeline.check_runner import CheckRunner
from loadlens.pipeline.result_writer import ALL_TIME_S, ResultWriter
from loadlens.store import building_baselines, events, records, sites
from loadlens.store.database import Db, read_transaction, write_transaction
from loadlens.store.prices import read_site_prices


def load_learner(config: Config, site: sites.Site, saved_state: bytes | None) -> HabitLearner:
    """Return the learner of the building `site`, restored from `saved_state` if there is one."""
    entry = config.find_entry(site.id, site.source)
    assert isinstance(entry, BuildingConfig)
    return HabitLearner(entry, site.zone, config.get_record_units(entry), saved_state)


class BuildingWorker:
    """Updates the rules and alerts of one building at a time.

    A step reads about `values_per_step` new values at most, which bounds the memory that a long
    import needs.
    """

    def __init__(self, db: Db, config: Config, values_per_step: int) -> None:
        self._db, self._config, self._values_per_step = db, config, values_per_step
        self._writer = ResultWriter(db, config)
        self._learners: dict[int, HabitLearner] = {}
        self._check_runners: dict[int, CheckRunner] = {}
        # Every building is processed once after a start, because its settings may have changed.
        self._queue = records.find_sites_with_habits(db)

    def get_pending_sites(self, skipped: Container[int]) -> list[int]:
        """Return the key of one building that has pending work and is not in `skipped`, if any."""
        queue = self._queue or records.find_sites_with_pending_work(self._db)
        self._queue = [key for key in queue if key not in skipped]
        return [self._queue.pop()] if self._queue else []

    def process_sites(self, site_keys: Sequence[int]) -> None:
        """Run one step for each of `site_keys`, and commit its state together with its results."""
        for key in site_keys:
            self._process_site(key)

    def _process_site(self, key: int) -> None:
        db = self._db
        with read_transaction(db):
            site = sites.get_site_by_key(db, key)
            saved_state, accept_count = records.read_habits(db, key)
            # The learner is uncached until the commit, so that a failure reloads the saved state.
            if not (learner := self._learners.pop(key, None)):
                learner = load_learner(self._config, site, saved_state)
                learner.restore_opening_points(events.read_open_alerts(db, key))
            end_s = self._compute_step_end_s(site, learner)

            def read_rows(from_s: int, until_s: int) -> list[tuple[int, Record]]:
                return records.read_records(db, key, from_s, min(until_s, end_s))

            uncounted = records.UncountedRecords(db, key, end_s)
            changes, prices = uncounted.get_changes(), read_site_prices(db, site)
            results = [learner.apply_changes(changes, read_rows, prices)]
            checks = self._check_runners.pop(key, None) or CheckRunner(db, self._config, site)
            check_points = checks.apply_changes(changes, site.closed_until_s or 0, prices)
            variables = records.read_accept_requests(db, key)
            if end_s < (site.closed_until_s or 0):
                accept_count, variables = 0, []  # accept requests are deferred to the last step
            for variable in [*variables, None] if accept_count else variables:
                points = [*events.read_alerts(db, key, *ALL_TIME_S)]
                points += [point for result in results for point in result.alerts]
                results.append(learner.accept_anomalies(end_s, read_rows, points, variable))
        new_state = learner.serialize_state()
        with write_transaction(db):
            uncounted.mark_counted()
            records.write_habits(db, key, new_state, accept_count)
            records.delete_accept_requests(db, key, variables)
            for result in results:
                self._write_points(site, result)
            if changes and end_s >= (site.closed_until_s or 0):
                accept_explained_drops(db, site)
            checks.write_state()
            for point in check_points:
                self._writer.write_alert(site, point)
        self._learners[key], self._check_runners[key] = learner, checks

    def _compute_step_end_s(self, site: sites.Site, learner: HabitLearner) -> int:
        """Return the time until which this step processes records.

        Only records after the learner's window are limited. Changes to earlier ones cannot be
        deferred, because a recount would read them from the store.
        """
        window, closed_until_s = learner.get_snapshot().window, site.closed_until_s or 0
        max_record_count = max(self._values_per_step // max(learner.variable_count, 1), 1)
        end_s = records.find_uncounted_record_s(
            self._db, site.key, window.until_s if window else 0, max_record_count
        )
        return closed_until_s if end_s is None else min(end_s, closed_until_s)

    def _write_points(self, site: sites.Site, changes: HabitChanges) -> None:
        for point in changes.associations:
            fields = point._asdict()
            time_s, rule = fields.pop("time_s"), fields.pop("key")
            events.write_association(self._db, site.key, time_s, rule, fields)
        times_s = [point.time_s for point in changes.associations]
        self._writer.outbox.add_points(self._db, site.key, "association", times_s)
        for alert in changes.alerts:
            self._writer.write_alert(site, alert)
        for alert in changes.alert_updates:
            events.write_alert(self._db, site.key, alert)
            self._writer.outbox.add_points(self._db, site.key, "alert", [alert.time_s])
        building_baselines.write_baseline_hours(self._db, site.key, changes.baselines)
        hours_s = [hour.start_s for hour in changes.baselines]
        self._writer.outbox.add_points(self._db, site.key, "building_baseline", hours_s)
