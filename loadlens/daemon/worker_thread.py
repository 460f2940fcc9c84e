"""A background thread that runs a task in short steps and yields to ingestion."""

import sqlite3
import threading
from collections.abc import Callable

from loadlens.monitoring.health import HealthMonitor
from loadlens.store.database import is_corruption_error

# Other processes (`import`, `accept`) add work to the store without waking this thread.
POLL_INTERVAL_S = 1.0
MAX_YIELD_S = 6.0


class WorkerThread(threading.Thread):
    """Calls `run_step` until it returns False, then waits for `wake` or POLL_INTERVAL_S.

    Before each step, it waits up to MAX_YIELD_S for `ingestion_idle`. A recoverable SQLite error
    raises the alarm called `name`. Any other exception sets `fatal_error` and ends the thread.
    """

    def __init__(
        self,
        name: str,
        run_step: Callable[[], bool],
        ingestion_idle: threading.Event,
        health: HealthMonitor,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self._run_step, self._ingestion_idle, self._health = run_step, ingestion_idle, health
        self._wake_event = threading.Event()
        self._stop_requested = self._is_cancelled = False
        self.fatal_error: Exception | None = None

    def wake(self) -> None:
        """Signal that there may be new work."""
        self._wake_event.set()

    def request_stop(self) -> None:
        """End the thread once no work is left."""
        self._stop_requested = True
        self.wake()

    def cancel(self) -> None:
        """End the thread after its current step."""
        self._is_cancelled = True
        self.request_stop()

    def run(self) -> None:
        while not self._is_cancelled:
            self._ingestion_idle.wait(MAX_YIELD_S)
            self._wake_event.clear()
            is_last_iteration = self._stop_requested
            try:
                if self._run_step():
                    self._health.clear_alarm(self.name)
                    continue
            except Exception as error:
                if is_corruption_error(error) or not isinstance(error, sqlite3.Error):
                    self.fatal_error = error
                    return
                self._health.raise_alarm(self.name, f"the store cannot be written: {error}")
            if is_last_iteration:
                return
            self._wake_event.wait(POLL_INTERVAL_S)
