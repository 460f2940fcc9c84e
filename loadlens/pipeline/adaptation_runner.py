"""Scheduling of the adaptation of homes' models, one at a time, in a subprocess.

The subprocess keeps SciPy and the labelled weeks out of the daemon's memory.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, NamedTuple

import structlog

from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.estimation.adapted_models import is_adaptable
from loadlens.estimation.home_models import get_home_model, load_models
from loadlens.models.readings import WEEK_S
from loadlens.store import corrections, hours, recomputation, sites
from loadlens.store.corrections import AdaptationRecord
from loadlens.store.database import Db, read_transaction, write_transaction
from loadlens.store.open_hours import read_open_buckets

SCAN_INTERVAL_S = 60  # for the homes without a new correction; a scan starts at most one adaptation
SITES_PER_SCAN = 100
TIMEOUT_S = 600
MIN_SUBMETER_WEEKS = 2
SEASON_WEEKS = 13
COMMAND = [sys.executable, "-P", "-m", "loadlens.pipeline.adaptation_process"]

log = structlog.get_logger()


class _Attempt(NamedTuple):
    site: sites.Site
    record: AdaptationRecord
    process: subprocess.Popen[bytes]
    output: IO[bytes]
    deadline_s: float


class AdaptationRunner:
    """Adapts a home's model after its corrections change, and as its submeters' history grows."""

    def __init__(self, db: Db, config: Config) -> None:
        self._db, self._config = db, config
        self._attempt: _Attempt | None = None
        self._stack = ExitStack()
        self._versions: dict[int, tuple[int, int]] = {}  # of the corrections that were examined
        self._failed: set[tuple[int, str]] = set()  # site keys and inputs
        self._next_scan_s, self._last_scanned_key = 0.0, 0

    def run_step(self) -> bool:
        """Start an adaptation or store its result, without waiting. Return whether it stored."""
        if attempt := self._attempt:
            if time.monotonic() > attempt.deadline_s:
                attempt.process.kill()
            return attempt.process.poll() is not None and self._store_result(attempt)
        versions = corrections.read_correction_versions(self._db)
        for key in sorted(versions.keys() | self._versions.keys()):
            if (version := versions.get(key, (0, 0))) != self._versions.get(key):
                self._versions[key] = version
                if self._start_if_outdated(key):
                    return False
        if time.monotonic() >= self._next_scan_s:
            self._next_scan_s = time.monotonic() + SCAN_INTERVAL_S
            keys = sites.list_site_keys(self._db, self._last_scanned_key + 1, sys.maxsize)
            for key in keys[:SITES_PER_SCAN]:
                self._last_scanned_key = key if key != keys[-1] else 0
                if self._start_if_outdated(key):
                    break
        return False

    def close(self) -> None:
        """End a running adaptation. It is repeated in the next session."""
        self._stack.close()
        self._attempt = None

    def _start_if_outdated(self, site_key: int) -> bool:
        db, config = self._db, self._config
        with read_transaction(db):
            site = sites.get_site_by_key(db, site_key)
            entry = config.find_entry(site.id, site.source)
            if not isinstance(entry, HomeConfig) or not entry.adapt:
                return False
            model_path = entry.model or config.model
            model = load_models(config)[model_path]
            ids = [correction.id for correction in corrections.read_corrections(db, site_key)]
            stage, stored = (
                _compute_submeter_stage(db, site),
                corrections.read_adaptation(db, site_key),
            )
            inputs = repr((model.name, sorted(entry.absent), len(ids), sum(ids), stage))
            is_current = stored.inputs == inputs if stored else not (ids or stage)
            if is_current or not is_adaptable(model) or (site_key, inputs) in self._failed:
                return False
            open_buckets = read_open_buckets(db, site, config) if site.last_reading_s else []
        request = (config.state_dir, site, model, entry.absent, open_buckets, bool(stage))
        try:
            process, output = self._stack.enter_context(_run_subprocess(request))
        except OSError as error:
            log.warning("adaptation_failed", site=site.id, detail=str(error))
            return False
        record = AdaptationRecord(inputs, model.name)
        self._attempt = _Attempt(site, record, process, output, time.monotonic() + TIMEOUT_S)
        return True

    def _store_result(self, attempt: _Attempt) -> bool:
        db, site = self._db, attempt.site
        if attempt.process.returncode:
            log.warning("adaptation_failed", site=site.id, exit_status=attempt.process.returncode)
            self._failed.add((site.key, attempt.record.inputs))
            self.close()
            return False
        attempt.output.seek(0)
        *results, adapters = pickle.load(attempt.output)
        record = AdaptationRecord._make([*attempt.record[:2], *results])
        with write_transaction(db):
            previous = get_home_model(db, self._config, site)
            corrections.write_adaptation(db, site.key, record, adapters)
            current = get_home_model(db, self._config, site)
            if previous and current and previous.fingerprint != current.fingerprint:
                recomputation.request_recomputation(db, site)
                recomputation.set_fingerprint(db, site.key, current.fingerprint)
        self.close()
        log.info(
            "adapted" if record.model else "adaptation_discarded",
            site=site.id,
            model=record.model or record.initial_model,
            categories=list(record.categories),
            error_ratio=record.error_ratio,
        )
        return True


@contextmanager
def _run_subprocess(request: object) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
    """Yield the subprocess for `request` and the file of its output. It is killed on exit."""
    # Unlike pipes, files need no thread to keep either process from blocking.
    with tempfile.TemporaryFile() as input_file, tempfile.TemporaryFile() as output_file:
        pickle.dump(request, input_file)
        input_file.seek(0)
        with subprocess.Popen(COMMAND, stdin=input_file, stdout=output_file) as process:
            try:
                yield process, output_file
            finally:
                process.kill()


def _compute_submeter_stage(db: Db, site: sites.Site) -> int:
    """Return a number that changes after 2, 4 and 8 weeks with a submeter, then every season.

    It is 0 before `MIN_SUBMETER_WEEKS`.
    """
    until_s = (site.closed_until_s or 0) - WEEK_S
    weeks_s = hours.list_submetered_weeks(db, site.key, until_s)
    if len(weeks_s) >= SEASON_WEEKS:
        return weeks_s[-1] // (SEASON_WEEKS * WEEK_S)
    return len(weeks_s).bit_length() if len(weeks_s) >= MIN_SUBMETER_WEEKS else 0
