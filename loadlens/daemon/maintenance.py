"""The daemon's periodic upkeep of the store."""

import time
from pathlib import Path

from loadlens.config.settings import Config
from loadlens.models.readings import HOUR_S
from loadlens.monitoring.health import HealthMonitor
from loadlens.pipeline.price_feeds import PriceFeedLoader
from loadlens.store import restores
from loadlens.store.database import Db
from loadlens.store.quarantine import build_quarantine_alarm

GENERATION_INTERVAL_S = HOUR_S  # a copy of the store that is older than this is always detected


class PriceFileMonitor:
    """Loads the price files of `config` when they change, and reports their errors to `health`."""

    def __init__(self, db: Db, config: Config, health: HealthMonitor) -> None:
        self._loader, self._health = PriceFeedLoader(db, config), health

    def run_step(self) -> bool:
        """Load the changed files, and return False, as no work is left."""
        if errors := self._loader.load_files():
            self._health.raise_alarm("prices", errors[0])
        else:
            self._health.clear_alarm("prices")
        return False


class StoreMaintenance:
    """Reports quarantined data to `health`, and maintains the records of `store.restores`."""

    def __init__(self, db: Db, state_dir: Path, health: HealthMonitor) -> None:
        self._db, self._state_dir, self._health = db, state_dir, health
        self._next_generation_s = 0.0

    def run_step(self) -> bool:
        """Do all work that is due, and return False, as none is left."""
        if message := build_quarantine_alarm(self._db):
            self._health.raise_alarm("quarantine", message)
        else:
            self._health.clear_alarm("quarantine")
        restores.close_restore_gaps(self._db)
        if time.monotonic() >= self._next_generation_s:
            restores.advance_generation(self._db, self._state_dir)
            self._next_generation_s = time.monotonic() + GENERATION_INTERVAL_S
        self._health.clear_alarm("maintenance")
        return False
