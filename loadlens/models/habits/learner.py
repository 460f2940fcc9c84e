"""Incremental rule mining and anomaly detection for one building."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from loadlens.errors import InputError
from loadlens.models.buildings import Records
from loadlens.models.habits.alert_lifecycle import DetectorState
from loadlens.models.habits.alerts import AnomalyDetector
from loadlens.models.habits.changes import (
    AlertPoint,
    AssociationPoint,
    HabitChanges,
    RecordChange,
    RecordReader,
)
from loadlens.models.habits.discretizer import Discretizer, DiscretizerState
from loadlens.models.habits.history import SLOTS_PER_DAY, DayCache, RecordArchive, to_records
from loadlens.models.habits.levels import Levels, compute_local_times_s
from loadlens.models.habits.range_baseline import BASELINE_DAYS
from loadlens.models.habits.ranking import rank_rules
from loadlens.models.habits.rule import Rule
from loadlens.models.habits.settings import HabitSettings
from loadlens.models.habits.window import CountWindow, WindowCounts
from loadlens.models.habits.wording import format_condition, format_consequence
from loadlens.models.prices import SitePrices
from loadlens.models.readings import DAY_S, QUARTER_S
from loadlens.solvers.mining import Thresholds

FORMAT_VERSION = 1


@dataclass(frozen=True)
class HabitSnapshot:
    """The learner's results as of its last update."""

    learning_until_s: int | None  # the end of the learning period; None before the first record
    window: CountWindow | None
    levels: Levels | None  # None until learned
    rules: list[Rule]  # in rank order


class _LearnerState(msgspec.Struct):
    """The persistent state. It omits the counts, which are large and are rebuilt from the store.

    It is encoded by field name at every depth, including the dataclasses `Levels`, `Scale` and
    `Rule`. An unknown key is ignored and a missing one takes its default, so keys must not change.
    """

    span_s: tuple[int, int] | None = None  # from the first record's start to the last one's end
    discretizer: DiscretizerState = msgspec.field(
        default_factory=DiscretizerState, name="levelling"
    )
    detector: DetectorState = msgspec.field(default_factory=DetectorState, name="watch")
    levels: Levels | None = None
    rules: list[Rule] = []
    associations: list[AssociationPoint] = []


class HabitLearner:
    """Maintains a building's levels, ranked rules and alerts as its records change.

    `units` maps every variable to its unit: for example "kWh" or "kW" for a meter, and "text" for
    a categorical variable. `saved_state` is a result of `serialize_state`.
    """

    def __init__(
        self,
        settings: HabitSettings,
        zone: ZoneInfo,
        units: Mapping[str, str],
        saved_state: bytes | None = None,
    ) -> None:
        self._settings, self._zone, self._units = settings, zone, dict(sorted(units.items()))
        self._state = _deserialize_state(saved_state)
        self._day_cache = DayCache(self._units, zone)
        self._discretizer = Discretizer(settings, zone, self._units, self._state.discretizer)
        self._detector = AnomalyDetector(
            settings, zone, self._units, self._state.detector, self._day_cache.text_by_code
        )
        self._window_counts: WindowCounts | None = None

    @property
    def variable_count(self) -> int:
        return len(self._units)

    def apply_changes(
        self,
        changes: Sequence[RecordChange],
        read_rows: RecordReader,
        prices: SitePrices | None = None,
    ) -> HabitChanges:
        """Apply `changes`, which are in time order, and return the resulting points.

        The store that `read_rows` reads must already include the changes. `prices` give the
        alerts their costs.
        """
        state, lifecycle = self._state, self._detector.lifecycle
        lifecycle.set_prices(prices)
        records = self._to_records(changes)
        late_count = sum(bool(state.span_s and c.start_s < state.span_s[1]) for c in changes)
        is_appended = np.array([bool(change.after) for change in changes], bool)
        is_appended[:late_count] = False
        appended = records.select_rows(is_appended)
        archive = RecordArchive(read_rows, self._zone, self._units, appended)
        self._detector.begin_update(changes, archive)
        self._shrink_span_after_withdrawal(changes, read_rows)
        old_span_s = state.span_s
        if starts_s := [change.start_s for change in changes if change.after]:
            bounds_s = (starts_s[0], starts_s[-1] + QUARTER_S, *(old_span_s or ()))
            state.span_s = min(bounds_s), max(bounds_s)
        if state.span_s is None:
            return HabitChanges()
        now_s = old_span_s[1] if old_span_s else state.span_s[0]
        lifecycle.reconcile_config(self._detector.monitored_units, now_s)
        late_changes = [c for c in changes if old_span_s and c.start_s < old_span_s[1]]
        window = self._get_window(state.span_s[1])
        self._discretizer.begin_update(state.span_s, window, late_changes, archive)
        self._evaluate_records(changes, records, archive)
        return self._refresh_rules(changes, archive)

    def accept_anomalies(
        self,
        now_s: int,
        read_rows: RecordReader,
        points: Iterable[AlertPoint],
        variable: str | None = None,
    ) -> HabitChanges:
        """Accept the result of `find_alerts_to_accept`, and return the resulting points."""
        if self._state.span_s is None:
            return HabitChanges()
        archive = RecordArchive(read_rows, self._zone, self._units, self._to_records([]))
        self._detector.begin_update([], archive)
        for opening, closing in self._state.detector.select_alerts(now_s, variable, points):
            self._detector.lifecycle.accept_alert(opening, closing, now_s)
        return self._refresh_rules([], archive)

    def restore_opening_points(self, points: Iterable[AlertPoint]) -> None:
        """Supply the stored `points` of the open alerts, which an earlier release's state lacks."""
        self._detector.lifecycle.registry.restore_opening_points(points)

    def serialize_state(self) -> bytes:
        """Return the state as one byte of FORMAT_VERSION followed by MessagePack."""
        return bytes([FORMAT_VERSION]) + msgspec.msgpack.encode(self._state)

    def get_snapshot(self) -> HabitSnapshot:
        """Return the results of the last update."""
        state = self._state
        return HabitSnapshot(
            self._learning_until_s if state.span_s else None,
            self._get_window(state.span_s[1]) if state.span_s else None,
            state.levels,
            state.rules,
        )

    @property
    def _learning_until_s(self) -> int:
        assert self._state.span_s
        return self._state.span_s[0] + self._settings.learning_days * DAY_S

    def _shrink_span_after_withdrawal(
        self, changes: Sequence[RecordChange], read_rows: RecordReader
    ) -> None:
        """Recompute the span if its first or last record was withdrawn, as after a clock error."""
        span_s = self._state.span_s
        if span_s is None or not changes or changes[0].start_s >= span_s[1]:
            return
        is_first_withdrawn = changes[0].start_s == span_s[0] and not changes[0].after
        has_last = any(record for _, record in read_rows(span_s[1] - QUARTER_S, span_s[1]))
        if is_first_withdrawn or not has_last:
            added_s = {change.start_s for change in changes if change.before is None}
            remaining_s = [t for t, record in read_rows(*span_s) if record and t not in added_s]
            end_s = remaining_s[-1] + QUARTER_S if remaining_s else changes[0].start_s
            self._state.span_s = (remaining_s[0], end_s) if remaining_s else None
            self._detector.lifecycle.rewind_state(end_s)
            self._state.discretizer.checked_day = self._window_counts = None
            self._day_cache.evict_all_days()

    def _get_window(self, until_s: int) -> CountWindow:
        from_s = until_s - self._settings.window_days * DAY_S
        return CountWindow(from_s, until_s)

    def _to_records(self, changes: Sequence[RecordChange]) -> Records:
        return to_records([(c.start_s, c.after) for c in changes], self._zone, self._units)

    def _evaluate_records(
        self, changes: Sequence[RecordChange], records: Records, archive: RecordArchive
    ) -> None:
        """Run the anomaly detector and the weekly range check on `records`, day by day."""
        assert records.start_s is not None
        days, slots = np.divmod(compute_local_times_s(records) // QUARTER_S, SLOTS_PER_DAY)
        self._day_cache.evict_days(set(days.tolist()))
        values = self._day_cache.to_matrix(records)
        for row, change in enumerate(changes):
            if change.estimated:
                values[row, [name in change.estimated for name in self._units]] = np.nan
        first_row = int(np.searchsorted(records.start_s, self._learning_until_s))
        day_steps = np.diff(days[first_row:], prepend=-np.inf, append=np.inf)
        for start, end in pairwise((first_row + np.flatnonzero(day_steps)).tolist()):
            day, start_s = int(days[start]), records.start_s[start:end]
            history = self._day_cache.get_days_before(day, BASELINE_DAYS, archive)
            if self._discretizer.is_check_due(day):
                week = history.values[:, -7 * SLOTS_PER_DAY :]
                week = self._detector.mask_excluded_values(week, day)
                self._discretizer.check_ranges(day, week, self._get_window(int(start_s[0])))
            self._detector.evaluate_day(day, history, start_s, slots[start:end], values[start:end])
        if len(days):
            self._day_cache.evict_expired_days(int(days[-1]))

    def _refresh_rules(
        self, changes: Sequence[RecordChange], archive: RecordArchive
    ) -> HabitChanges:
        """Update the counts, incrementally if possible, and rank the rules."""
        state, settings = self._state, self._settings
        assert state.span_s
        boundaries = self._discretizer.resolve_boundaries(archive)
        if boundaries is None:
            state.levels, state.rules = None, []
        else:
            window, counts = self._get_window(state.span_s[1]), self._window_counts
            if not (
                counts
                and counts.boundaries == boundaries
                and counts.move_window(window, changes, archive.read_rows)
            ):
                counts = WindowCounts(
                    settings, self._zone, self._units, boundaries, window, archive
                )
            self._window_counts, state.levels = counts, counts.levels
            thresholds = Thresholds(settings.alpha, settings.beta, settings.gamma)
            state.rules = rank_rules(counts.cooccurrences, counts.levels, thresholds)
        associations = self._update_associations(state.span_s[1] - QUARTER_S)
        alerts, updates = self._detector.lifecycle.drain_points()
        return HabitChanges(
            associations, alerts, updates, self._detector.end_update(state.span_s[1])
        )

    def _update_associations(self, time_s: int) -> list[AssociationPoint]:
        """Return a point at `time_s` for each rank whose rule appeared, changed or ended."""
        state = self._state
        levels, version = state.levels or Levels(()), state.discretizer.version
        current, changed = [], []
        for rank, (rule, previous) in enumerate(zip_longest(state.rules, state.associations), 1):
            if rule is None:
                changed.append(previous._replace(time_s=time_s, ratio=0.0, count=0, of=0, lift=0.0))
                continue
            sides = format_condition(rule, levels), format_consequence(rule, levels)
            lift = round(rule.lift, 2)  # unrounded, it would change with every record
            point = AssociationPoint(
                time_s, f"{rank:02}", *sides, rule.ratio, rule.count, rule.of, lift, version
            )
            if previous and previous._replace(time_s=time_s) == point:
                point = previous
            else:
                changed.append(point)
            current.append(point)
        state.associations = current
        return changed


def find_alerts_to_accept(
    saved_state: bytes | None,
    now_s: int,
    points: Iterable[AlertPoint],
    variable: str | None = None,
) -> list[AlertPoint]:
    """Return the opening points of the alerts that a learner with `saved_state` accepts at `now_s`.

    `points` are the building's alert points so far, in time order. `variable` selects one alert.
    Raises InputError if it is not watched.
    """
    detector = _deserialize_state(saved_state).detector
    if variable is not None and variable not in detector.variables:
        names = ", ".join(detector.variables) or "none yet"
        raise InputError(f"{variable[:200]!r} is not a watched variable. Name one of: {names}")
    selected = detector.select_alerts(now_s, variable, points)
    return [opening for opening, _ in selected]


def _deserialize_state(saved_state: bytes | None) -> _LearnerState:
    if not saved_state:
        return _LearnerState()
    if saved_state[0] != FORMAT_VERSION:
        raise InputError(
            f"the saved learner state has format {saved_state[0]}, and this version reads format "
            f"{FORMAT_VERSION}: upgrade loadlens"
        )
    return msgspec.msgpack.decode(saved_state[1:], type=_LearnerState)
