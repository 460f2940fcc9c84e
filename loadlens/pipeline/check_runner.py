"""The step of the building worker that evaluates a building's engineering checks."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from loadlens.arrays import Floats
from loadlens.config.buildings import BuildingConfig
from loadlens.config.routes import build_source
from loadlens.config.settings import Config
from loadlens.models.buildings import TEXT, Records
from loadlens.models.checks.catalog import build_checks
from loadlens.models.checks.monitor import CheckMonitor, MonitorState
from loadlens.models.checks.signals import Signals, find_start_times_s
from loadlens.models.habits.changes import AlertPoint, RecordChange
from loadlens.models.habits.history import to_records
from loadlens.models.prices import SitePrices
from loadlens.models.readings import HOUR_S
from loadlens.models.units import TO_KILO
from loadlens.store.database import Db, get_meta, set_meta
from loadlens.store.meter_state import load_site_meters
from loadlens.store.sites import Site

STATE_META_PREFIX = "checks:"
JOURNAL_MARGIN_S = 2 * HOUR_S  # the hour in which starts are counted, and the state before it


class CheckRunner:
    """Evaluates the checks of the building `site`, continuing from their stored state."""

    def __init__(self, db: Db, config: Config, site: Site) -> None:
        entry = config.find_entry(site.id, site.source)
        assert isinstance(entry, BuildingConfig)
        self._db, self._site, self._source = db, site, build_source(config, entry)
        units = config.get_record_units(entry)
        checks = build_checks(entry, units, entry.unwatched)
        self._units = {name: units[name] for check in checks for name in check.variables}
        self._switches = {check.variables[0] for check in checks if check.counts_starts}
        self._meta_name = f"{STATE_META_PREFIX}{site.key}"
        self._saved_state: bytes | None = get_meta(db, self._meta_name)
        self._state = MonitorState()
        if self._saved_state:
            self._state = msgspec.msgpack.decode(self._saved_state, type=MonitorState)
        self._monitor = CheckMonitor(checks, entry.calendar, self._state)

    def apply_changes(
        self, changes: Sequence[RecordChange], closed_until_s: int, prices: SitePrices | None
    ) -> list[AlertPoint]:
        """Evaluate `changes`, which are in time order, and return the resulting alert points."""
        points = self._monitor.remove_obsolete_checks(closed_until_s)
        if not (changes and self._units):
            return points
        records = to_records([(c.start_s, c.after) for c in changes], self._site.zone, self._units)
        estimated_names = frozenset[str]().union(*(change.estimated for change in changes))
        estimated = {
            name: np.array([name in change.estimated for change in changes])
            for name in estimated_names & self._units.keys()
        }
        starts_s = self._read_start_times_s(changes[0].start_s - JOURNAL_MARGIN_S)
        records = replace(records, estimated=estimated)
        return points + self._monitor.evaluate_records(records, closed_until_s, prices, starts_s)

    def write_state(self) -> None:
        """Store the state in the caller's transaction, if it has changed."""
        state = msgspec.msgpack.encode(self._state)
        if self._state.checks and state != self._saved_state:
            set_meta(self._db, self._meta_name, state)
            self._saved_state = state

    def _read_start_times_s(self, from_s: int) -> dict[str, Floats]:
        """Return the starts of each machine in its raw readings, which quarter-hour means hide."""
        if not self._switches:
            return {}
        meters, starts_s = load_site_meters(self._db, self._site.key, self._source), {}
        for name in self._switches:
            readings, unit = meters.read_level_readings(name, from_s), self._units[name]
            values = np.array([value for _, value in readings], object if unit == TEXT else float)
            records = Records({name: values}, {name: "kW"} if unit in TO_KILO else {})
            states = Signals(records, earlier_ranges=self._state.ranges).get_on_state(name)
            starts_s[name] = find_start_times_s(
                np.array([time_s for time_s, _ in readings]), states
            )
        return starts_s
