"""The daemon's lifecycle: ingestion in the calling thread, jobs and sinks in worker threads."""

import gc
import sqlite3
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from loadlens.config.endpoints import WebConfig
from loadlens.config.routes import TopicRouter
from loadlens.config.settings import Config
from loadlens.daemon.ingestion import IngestionLoop
from loadlens.daemon.maintenance import PriceFileMonitor, StoreMaintenance
from loadlens.daemon.systemd import SystemdNotifier
from loadlens.daemon.worker_thread import WorkerThread
from loadlens.errors import InputError
from loadlens.monitoring.health import HealthMonitor
from loadlens.pipeline.job_runner import JobRunner
from loadlens.pipeline.result_writer import ResultWriter
from loadlens.setup.config_editor import ConfigEditor
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.sinks.subscriptions import get_subscriptions
from loadlens.store import database, restores
from loadlens.store.backup import is_restore_running
from loadlens.store.deferred_commits import DeferringCommitter
lazy from loadlens.pipeline.adaptation_runner import AdaptationRunner
lazy from loadlens.setup.topic_sampler import SampledMessage
lazy from loadlens.solvers.jit import compile_in_subprocess
lazy from loadlens.web.server import run_web_server

# Work that is unfinished after this time stays in the store for the next start.
SHUTDOWN_TIMEOUT_S = 8.0
# paho releases the GIL three times per message, and each time waits this long if a worker runs.
GIL_SWITCH_INTERVAL_S = 0.0002
RESTORE_POLL_INTERVAL_S = SETUP_POLL_INTERVAL_S = 0.5

log = structlog.get_logger()


class _ConfigChange(NamedTuple):
    config: Config
    sampled_messages: Sequence[SampledMessage]
    result: Future[None]


class Daemon:
    """The service for `config`. `ready` is set once it has subscribed to all topics.

    With `config_path`, the page can edit that file through `config_editor`. A session is one run of
    the loop and the worker threads with one config.
    """

    def __init__(self, config: Config, config_path: Path | None = None) -> None:
        self._config = config
        self._stop_requested = False
        self._threads: list[WorkerThread] = []
        self._changes: deque[_ConfigChange] = deque()
        self._server_stack = ExitStack()
        self._served_web: WebConfig | None = None
        self.health = HealthMonitor(config.state_dir)
        self.ready = threading.Event()
        self.url: str | None = None  # of the web page, once it is served
        self.config_editor = (
            ConfigEditor(config_path, config, self._request_change) if config_path else None
        )

    def stop(self) -> None:
        """Request a clean shutdown. Safe to call from a signal handler or any thread."""
        self._stop_requested = True

    def run(self) -> None:
        """Run until `stop` is called. Re-raises the fatal error of a worker thread."""
        notifier = SystemdNotifier()
        sys.setswitchinterval(GIL_SWITCH_INTERVAL_S)
        while not self._stop_requested:
            if is_restore_running(self._config.state_dir):
                notifier.ping_watchdog()
                time.sleep(RESTORE_POLL_INTERVAL_S)
            else:
                self._run_sessions(notifier)
        log.info("stopped", readings=self.health.readings_total)

    def _request_change(self, config: Config, messages: Sequence[SampledMessage]) -> Future[None]:
        self._changes.append(change := _ConfigChange(config, messages, Future()))
        return change.result

    def _run_sessions(self, notifier: SystemdNotifier) -> None:
        """Hold the state directory until `stop` is called or `loadlens restore` needs it."""
        state_dir = self._config.state_dir
        with database.lock_state_directory(state_dir), ExitStack() as stack:
            stack.callback(self._serve_page, None)
            stack.enter_context(database.translate_sqlite_errors(state_dir))
            database.check_integrity(state_dir)
            self._run_session(notifier)
            while self._changes and not self._must_release_store():
                self._apply_change(notifier)
            while self._changes:  # they are in the file, and take effect at the next start
                self._config, _, result = self._changes.popleft()
                result.set_result(None)

    def _apply_change(self, notifier: SystemdNotifier) -> None:
        """Run a session with the next config, or with the previous one if that cannot start."""
        previous_config, (self._config, messages, result) = self._config, self._changes.popleft()
        for component, _ in self.health.iter_problems():
            self.health.clear_alarm(component)
        self._threads = []
        gc.collect()

        def report_start() -> None:
            log.info("config_applied")
            result.set_result(None)

        try:
            self._run_session(notifier, report_start, messages)
        except InputError as error:
            if result.done():
                raise
            log.warning("config_reverted", detail=str(error))
            self._config, failure = previous_config, error
            self._run_session(notifier, lambda: result.set_exception(failure))

    def _run_session(
        self,
        notifier: SystemdNotifier,
        on_start: Callable[[], None] = lambda: None,
        sampled_messages: Sequence[SampledMessage] = (),
    ) -> None:
        """Run until the config changes or the store must be released."""
        config = self._config
        self.ready.clear()
        self.health.record_progress()
        with ExitStack() as stack:
            db = stack.enter_context(closing(database.open_store(config.state_dir, durable=True)))
            self._commit_redo_log(db)
            self.health.write_alarms()
            if not config.entries:
                self._serve_page(config.web)
                on_start()
                self._wait_for_sites(notifier)
                return
            with database.write_transaction(db):
                ResultWriter(db, config).reconcile_config()
            ingestion = IngestionLoop(
                db, config, TopicRouter(config), self.health, self._wake_threads
            )
            ingestion.add_sampled_messages(sampled_messages)
            self._threads = [
                WorkerThread(name, run_step, ingestion.idle_event, self.health)
                for name, run_step in self._create_tasks(stack)
            ]
            self._serve_page(config.web)
            for thread in self._threads:
                thread.start()
            # Sent before connecting, so that an unreachable broker is not a failed start.
            notifier.send_message("READY=1")
            on_start()
            try:
                self._run_loop(ingestion, notifier)
                if self._stop_requested:
                    notifier.send_message("STOPPING=1")
                ingestion.drain_and_commit()
            finally:
                ingestion.connection.close()
                ingestion.idle_event.set()
                self._stop_threads(notifier)
            if self._must_release_store():
                self._checkpoint_store(db)

    def _must_release_store(self) -> bool:
        return self._stop_requested or is_restore_running(self._config.state_dir)

    def _serve_page(self, web: WebConfig | None) -> None:
        """Start, replace or stop the web server. It outlives a session if `web` is unchanged."""
        if web != self._served_web:
            self._served_web = None
            self._server_stack.close()
            if web:
                server = run_web_server(self._config, web, self.health, self.config_editor)
                self.url, self._served_web = self._server_stack.enter_context(server), web

    def _wait_for_sites(self, notifier: SystemdNotifier) -> None:
        """Wait until the page changes the config, or `loadlens init` adds a site to its file."""
        notifier.send_message("READY=1")
        log.info("setup_required", url=self.url, detail="the config has no site; open the URL")
        while not (self._changes or self._must_release_store()):
            self.health.record_progress()
            notifier.ping_watchdog()
            time.sleep(SETUP_POLL_INTERVAL_S)
            if self.config_editor:
                self.config_editor.apply_external_sites()

    def _commit_redo_log(self, db: database.Db) -> None:
        """Bring `db` up to date at the start or end of a session, and detect a restored copy."""
        DeferringCommitter(db, self._config.state_dir).commit_deferred_writes()
        with suppress(sqlite3.OperationalError):  # a full disk; StoreMaintenance retries
            restores.advance_generation(db, self._config.state_dir)

    def _checkpoint_store(self, db: database.Db) -> None:
        """Leave every commit in the main file, so that a copy of it alone is complete."""
        try:
            self._commit_redo_log(db)
            if not database.checkpoint_wal(db):
                log.warning("checkpoint_failed", detail="another process is reading the store")
        except (sqlite3.OperationalError, OSError) as error:
            log.warning("checkpoint_failed", detail=str(error))

    def _run_loop(self, ingestion: IngestionLoop, notifier: SystemdNotifier) -> None:
        restore_check_s = 0.0
        while not self._stop_requested:
            if (now_s := time.monotonic()) >= restore_check_s:
                restore_check_s = now_s + RESTORE_POLL_INTERVAL_S
                if is_restore_running(self._config.state_dir):
                    log.info("paused", detail="`loadlens restore` is replacing the store")
                    return
            if self._changes and self._cancel_threads():
                return
            ingestion.run_iteration()
            notifier.ping_watchdog()
            if not self.ready.is_set() and ingestion.connection.is_subscribed:
                log.info("ready", state_dir=str(self._config.state_dir))
                self.ready.set()
            for thread in self._threads:
                if thread.fatal_error:
                    raise thread.fatal_error

    def _create_tasks(self, stack: ExitStack) -> list[tuple[str, Callable[[], bool]]]:
        """Return the name and step function of each worker thread, producers before consumers."""
        config = self._config
        job_runner = JobRunner(self._open_worker_store(stack), config)
        maintenance = StoreMaintenance(
            self._open_worker_store(stack), config.state_dir, self.health
        )

        def run_jobs() -> bool:
            with compile_in_subprocess():
                has_worked = job_runner.run_step()
            for site_id, failure in list(job_runner.failures.items())[:1]:
                self.health.raise_alarm("sites", f"{site_id} cannot be analysed: {failure}")
            if not job_runner.failures:
                self.health.clear_alarm("sites")
            if has_worked:
                self._wake_threads()
            return has_worked

        tasks: list[tuple[str, Callable[[], bool]]] = [
            ("analysis", run_jobs),
            ("maintenance", maintenance.run_step),
        ]
        if config.home:
            adaptation = AdaptationRunner(self._open_worker_store(stack), config)
            stack.callback(adaptation.close)
            tasks.insert(0, ("adaptation", adaptation.run_step))
        if any(feed.file for feed in config.price_feed_zones):
            price_files = PriceFileMonitor(self._open_worker_store(stack), config, self.health)
            tasks.insert(0, ("prices", price_files.run_step))
        for sink_type in get_subscriptions(config):
            dispatcher = Dispatcher(self._open_worker_store(stack), sink_type, config, self.health)
            stack.callback(dispatcher.close)
            tasks.append(("delivery", dispatcher.run_iteration))
        return tasks

    def _wake_threads(self) -> None:
        for thread in self._threads:
            thread.wake()

    def _open_worker_store(self, stack: ExitStack) -> database.Db:
        db = database.open_store(self._config.state_dir)

        @stack.callback
        def close_unless_in_use() -> None:
            if not any(thread.is_alive() for thread in self._threads):
                db.close()

        return db

    def _cancel_threads(self) -> bool:
        """Return whether the workers have ended. Ingestion continues until they have."""
        for thread in self._threads:
            thread.cancel()
        return not any(thread.is_alive() for thread in self._threads)

    def _stop_threads(self, notifier: SystemdNotifier) -> None:
        deadline_s = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for thread in self._threads:
            thread.request_stop()
            thread.join(max(0, deadline_s - time.monotonic()))
            thread.cancel()
        # A step that began on the replaced store must not commit to the restored one.
        for thread in self._threads:
            while thread.is_alive() and not (self._stop_requested or sys.exception()):
                notifier.ping_watchdog()
                thread.join(RESTORE_POLL_INTERVAL_S)
