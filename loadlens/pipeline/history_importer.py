"""Writing imported history and accept requests to the store, with or without a running daemon."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from loadlens.config.buildings import BuildingConfig
from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.config.sites import SiteKind, validate_name
from loadlens.errors import InputError
from loadlens.models.calendar import format_local_time, get_hour_phase_s
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Bucket
from loadlens.monitoring.health import HealthMonitor
from loadlens.pipeline.acceptance import request_acceptance
from loadlens.pipeline.coarse_records import drop_coarser_values
from loadlens.pipeline.import_repair import FUTURE_TOLERANCE_S
from loadlens.pipeline.job_runner import JobRunner
from loadlens.pipeline.price_feeds import PriceFeedLoader
from loadlens.pipeline.result_writer import (
    EstimatedVariables,
    RecordValues,
    ResultWriter,
)
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.sinks.influx.sink import InfluxSink
from loadlens.store import database, jobs, sites
lazy from loadlens.pipeline.home_alerts import accept_home_alerts

CHECKPOINT_META_PREFIX = "import_checkpoint:"
VALUES_PER_STEP = 2_000_000  # every step ranks the rules, so fewer steps are faster


class HistoryImporter:
    """Writes to the store on behalf of a command. Call `process_pending_work` afterwards."""

    def __init__(self, db: database.Db, config: Config) -> None:
        self._db, self._config = db, config
        self._writer = ResultWriter(db, config)

    def add_hours(self, site_id: str, buckets: Iterable[Bucket], history_end_s: int = 0) -> int:
        """Write a home's hourly `buckets`, of any channels. Return the number of changed weeks.

        If more hours follow, `history_end_s` is the Unix time at which they end.
        """
        hours = list(buckets)
        with database.write_transaction(self._db):
            site = self._get_or_create_site(site_id, "home")
            phase_s = get_hour_phase_s(site.zone)
            if any(hour.start_s % HOUR_S != phase_s for hour in hours):
                raise InputError(
                    f"{site_id}: the file's hours are not aligned with those of {site.timezone}. "
                    "Give --timezone, or correct the site's timezone in the config"
                )
            end_s = max((hour.start_s for hour in hours), default=0) + HOUR_S
            end_s = _limit_to_present(site, end_s, HOUR_S)
            week_count = self._writer.write_hourly_buckets(
                site, hours, max(end_s, history_end_s, site.closed_until_s or 0), imported=True
            )
            if week_count:
                self._advance_imported_time(site, end_s)
        return week_count

    def add_records(self, site_id: str, values: RecordValues, estimated: EstimatedVariables) -> int:
        """Write a building's `values` by quarter hour, and return the number of changed records.

        `estimated` names the variables of each quarter hour whose values were not measured.
        """
        with database.write_transaction(self._db):
            site = self._get_or_create_site(site_id, "building")
            end_s = _limit_to_present(site, max(values, default=0) + QUARTER_S, QUARTER_S)
            values, estimated = drop_coarser_values(self._db, site, values, estimated)
            record_count = self._writer.write_records(site, values, estimated, imported=True)
            if record_count:
                self._advance_imported_time(site, end_s)
        return record_count

    def find_entry(self, site_id: str) -> HomeConfig | BuildingConfig | None:
        """Return the config's entry for `site_id`, which need not be in the store yet."""
        site = sites.find_site_by_id(self._db, site_id)
        return self._config.find_entry(site_id, site.source if site else "")

    def read_checkpoint(self, site_id: str) -> bytes:
        """Return the progress of an unfinished import of `site_id`, or b"" if there is none."""
        return bytes(database.get_meta(self._db, CHECKPOINT_META_PREFIX + site_id, b""))

    def write_checkpoint(self, site_id: str, checkpoint: bytes) -> None:
        """Save the `checkpoint` that `read_checkpoint` returns."""
        with database.write_transaction(self._db):
            database.set_meta(self._db, CHECKPOINT_META_PREFIX + site_id, checkpoint)

    def accept_alerts(self, site_id: str, variable: str | None = None) -> list[AlertPoint]:
        """Request that a site's alerts, or that of `variable`, be accepted, and return them."""
        with database.write_transaction(self._db):
            site = sites.get_site_by_id(self._db, site_id)
            if site.kind == "home":
                return accept_home_alerts(self._db, self._writer.outbox, site, variable)
            return request_acceptance(self._db, site, variable)

    def process_pending_work(
        self, report_progress: Callable[[str, int, int], None] | None = None
    ) -> str:
        """Compute and deliver the results, unless a running daemon will.

        `report_progress(stage, completed, total)` is called between steps.
        Return a message about the work that remains, or an empty string if there is none.
        """
        config = self._config
        with suppress(database.StoreBusyError), database.lock_state_directory(config.state_dir):
            with database.write_transaction(self._db):
                self._writer.reconcile_config()
            price_errors = PriceFeedLoader(self._db, config).load_files()
            # The readings are already durable, and results lost in a power failure are recomputed.
            self._db.execute("PRAGMA synchronous = NORMAL")
            runner = JobRunner(self._db, config, VALUES_PER_STEP)
            job_count = jobs.count_jobs(self._db)
            while runner.run_step():
                if report_progress:
                    completed_count = job_count - jobs.count_jobs(self._db)
                    report_progress("Computing results", completed_count, job_count)
            is_delivered = True
            if config.influxdb:
                health = HealthMonitor(config.state_dir)
                with closing(Dispatcher(self._db, InfluxSink, config, health)) as dispatcher:
                    is_delivered = dispatcher.drain_outbox()
            if runner.failures:
                return f"The results of {', '.join(runner.failures)} could not be computed."
            if not is_delivered:
                return "The daemon will deliver the results when InfluxDB responds."
            return " ".join(price_errors)
        return "The running daemon is computing the results. Restart it if the config has changed."

    def _advance_imported_time(self, site: sites.Site, end_s: int) -> None:
        self._writer.advance_closed_time(site, end_s)
        sites.set_imported_until(self._db, site.key, end_s)

    def _get_or_create_site(self, site_id: str, kind: SiteKind) -> sites.Site:
        try:
            site = sites.find_site_by_id(self._db, validate_name(site_id))
        except ValueError as error:
            raise InputError(f"{site_id[:200]!r}: {error}. Choose another with --site") from None
        entry = self._config.find_entry(site_id, site.source if site else kind)
        if entry is None or entry.kind != kind or (site and site.kind != kind):
            site_ids = ", ".join(other.id for other in self._config.entries if other.kind == kind)
            raise InputError(
                f"the config has no {kind} {site_id!r}. "
                f"Name one with --site ({site_ids or 'none yet'})"
            )
        if site:
            return self._writer.repair_site(site)
        return sites.add_site(self._db, site_id, self._config, entry)


def _limit_to_present(site: sites.Site, end_s: int, bucket_s: int) -> int:
    """Return `end_s`, or the end of the current bucket if that is earlier.

    Raises InputError if `end_s` is over FUTURE_TOLERANCE_S ahead of the wall clock.
    """
    ahead_s = end_s - int(time.time())
    if ahead_s > FUTURE_TOLERANCE_S + DAY_S:  # the file reader's limit is on clock times
        raise InputError(
            f"{site.id}: the history ends in the future, on {format_local_time(end_s, site.zone)}. "
            "Correct its times, or set this computer's clock"
        )
    return end_s - max(ahead_s, 0) // bucket_s * bucket_s


@contextmanager
def open_history_importer(config: Config) -> Iterator[HistoryImporter]:
    """Open the store of `config` for durable writes, preserving the ownership of its files."""
    with (
        database.translate_sqlite_errors(config.state_dir),
        closing(database.open_store(config.state_dir, durable=True)) as db,
    ):
        database.restore_file_ownership(config.state_dir)
        try:
            yield HistoryImporter(db, config)
        finally:
            database.restore_file_ownership(config.state_dir)
