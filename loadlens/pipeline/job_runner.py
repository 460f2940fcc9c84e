"""Execution of pending jobs by the home and building workers, with per-site fault isolation."""

import sqlite3
import time
from collections.abc import Container, Sequence
from math import inf
from typing import Protocol

import structlog

from loadlens.config.settings import Config
from loadlens.store import sites
from loadlens.store.database import Db
lazy from loadlens.pipeline.building_worker import BuildingWorker
lazy from loadlens.pipeline.home_worker import HomeWorker

FAILED_SITE_RETRY_DELAY_S = 600
MAX_VALUES_PER_STEP = 50_000  # per building; about 10 MB, which the allocator may retain

log = structlog.get_logger()


class Worker(Protocol):
    """Processes the jobs of one kind of site."""

    def get_pending_sites(self, skipped: Container[int]) -> list[int]:
        """Return the keys of the next sites to process, excluding those in `skipped`."""
        ...

    def process_sites(self, site_keys: Sequence[int]) -> None:
        """Process pending jobs of `site_keys` and commit the results."""
        ...


class JobRunner:
    """Runs the workers that `config` requires. A failed site is retried after a delay.

    `values_per_step` limits the number of a building's values that one step loads.
    """

    def __init__(self, db: Db, config: Config, values_per_step: int = MAX_VALUES_PER_STEP) -> None:
        self._db, self._config = db, config
        self._workers: list[Worker] = []
        # The workers are imported lazily, because each loads compiled kernels.
        if config.home:
            self._workers.append(HomeWorker(db, config))
        if config.building:
            self._workers.append(BuildingWorker(db, config, values_per_step))
        # The jobs of unconfigured sites stay in the store until the site is configured again.
        self._skipped_until_s = {
            site.key: inf
            for site in sites.list_sites(db)
            if not config.find_entry(site.id, site.source)
        }
        self.failures: dict[str, str] = {}  # error messages by site id

    def run_step(self) -> bool:
        """Process one batch of jobs per worker. Return False if no job was pending."""
        now_s = time.monotonic()
        skipped_keys = {key for key, until_s in self._skipped_until_s.items() if until_s > now_s}
        did_work = False
        for worker in self._workers:
            if keys := worker.get_pending_sites(skipped_keys):
                self._run_worker(worker, keys)
                did_work = True
        return did_work

    def _run_worker(self, worker: Worker, keys: Sequence[int]) -> None:
        try:
            worker.process_sites(keys)
        except sqlite3.Error:
            raise
        except Exception as error:
            if len(keys) > 1:
                for key in keys:
                    self._run_worker(worker, [key])
                return
            site = sites.get_site_by_key(self._db, keys[0])
            if self._config.find_entry(site.id, site.source):
                log.exception("analysis_failed", site=site.id)
                self.failures[site.id] = repr(error)
            else:  # `loadlens import` added the site with a newer config
                self.failures[site.id] = "it is not in the daemon's config; restart the daemon"
            self._skipped_until_s[keys[0]] = time.monotonic() + FAILED_SITE_RETRY_DELAY_S
        else:
            for key in self._skipped_until_s.keys() & keys:
                del self._skipped_until_s[key]
                del self.failures[sites.get_site_by_key(self._db, key).id]
