"""When a building's levels are learned: initially, and on growth, drift, backfill or config."""

from collections.abc import Mapping, Sequence
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from loadlens.arrays import Floats
from loadlens.models.buildings import TEXT
from loadlens.models.habits.changes import RecordChange
from loadlens.models.habits.history import SLOTS_PER_DAY, RecordArchive
from loadlens.models.habits.levels import learn_levels
from loadlens.models.habits.settings import HabitSettings
from loadlens.models.habits.window import CountWindow, LevelBoundaries
from loadlens.models.readings import DAY_S

CHECK_INTERVAL_DAYS = 7
MAX_OUT_OF_RANGE_FRACTION = 0.1  # of a week's values
RANGE_TOLERANCE = 0.1  # as a fraction of the training range
SUFFICIENT_SAMPLE_FRACTION = 0.75  # of the records in `learning_days`
MIN_GROWTH = 0.9  # counts as a doubling, since some records are missing
RANGE_QUANTILES = (0.01, 0.99)


class DiscretizerState(msgspec.Struct):
    """The persistent state of a `Discretizer`. The encoded field names are stored keys."""

    version: int = 0
    config: bytes = b""  # the encoded settings on which the boundaries depend
    boundaries: LevelBoundaries | None = msgspec.field(default=None, name="cuts")
    # By variable: the range and number of its training values, and the number backfilled since.
    ranges: dict[str, tuple[float, float]] = {}
    sample_counts: dict[str, int] = msgspec.field(default_factory=dict, name="learned_on")
    backfill_counts: dict[str, int] = msgspec.field(default_factory=dict, name="filled_in")
    checked_day: int | None = None
    # The number of records that the levels were learned from (0 if unknown), and of later ones.
    learned_record_count: int = 0
    added_record_count: int = 0


class Discretizer:
    """Decides when to learn the level boundaries, and learns them. It updates `state` in place.

    For each update, call `begin_update`, then `check_ranges` for each day on which it is due, and
    finally `resolve_boundaries`.
    """

    def __init__(
        self,
        settings: HabitSettings,
        zone: ZoneInfo,
        units: Mapping[str, str],
        state: DiscretizerState,
    ) -> None:
        self._settings, self._units, self._state = settings, units, state
        self._learned_variables = [
            name for name, unit in units.items() if unit != TEXT and name not in settings.levels
        ]
        self._config = msgspec.json.encode(
            (settings.levels, settings.time_bands, str(zone), units), order="sorted"
        )
        # One import may pass through many versions. Only the last one's boundaries are computed.
        self._training_window: CountWindow | None = None

    def begin_update(
        self,
        span_s: tuple[int, int],
        window: CountWindow,
        late_changes: Sequence[RecordChange],
        archive: RecordArchive,
    ) -> None:
        """Schedule learning if the learning period has ended, or the config or history changed.

        `span_s` is the interval of all records and `window` that of the counted ones.
        `late_changes` are the update's changes that precede the end of the previous span.
        """
        state, settings = self._state, self._settings
        learning_until_s = span_s[0] + settings.learning_days * DAY_S
        is_fully_configured = not self._learned_variables and settings.time_bands != "learned"
        if span_s[1] < learning_until_s and not is_fully_configured:
            state.boundaries = None
            return
        has_config_changed = state.boundaries and state.config != self._config
        if self._check_backfill(late_changes) or has_config_changed:
            self._training_window = window
        elif state.boundaries is None:
            self._training_window = CountWindow(span_s[0], learning_until_s)
        else:
            return
        state.version, state.config = state.version + 1, self._config
        state.ranges, state.sample_counts, state.backfill_counts = {}, {}, {}
        records = self._training_window.read_records(archive)
        state.learned_record_count = 0 if is_fully_configured else len(records)
        state.added_record_count = 0
        for name in self._learned_variables:
            self._extend_range(name, np.asarray(records.columns[name], np.float64))

    def is_check_due(self, day: int) -> bool:
        """Return whether `check_ranges` is due on the local `day`."""
        checked_day = self._state.checked_day
        return checked_day is None or day >= checked_day + CHECK_INTERVAL_DAYS

    def check_ranges(self, day: int, week: Floats, window: CountWindow) -> None:
        """Schedule learning from `window` if the history has doubled or a range has changed.

        `week` has the shape (variables, quarter hours) and covers the seven days before `day`.
        """
        has_doubled = self._check_growth(week)
        self._state.checked_day = day
        columns = dict(zip(self._units, week, strict=True))
        if has_doubled or any(
            self._is_out_of_range(name, columns[name]) for name in self._learned_variables
        ):
            self._state.version, self._training_window = self._state.version + 1, window
            for name in self._learned_variables:
                self._extend_range(name, columns[name])

    def resolve_boundaries(self, archive: RecordArchive) -> LevelBoundaries | None:
        """Run any scheduled learning, and return the boundaries: None in the learning period."""
        if self._training_window:
            settings = self._settings
            records = self._training_window.read_records(archive)
            edges = {n: e for n, e in settings.levels.items() if self._units.get(n) != TEXT}
            levels = learn_levels(records, edges, settings.time_bands, settings.calendar)
            self._state.boundaries = LevelBoundaries(levels.edges, levels.time_bands)
            self._training_window = None
        return self._state.boundaries

    def _check_growth(self, week: Floats) -> bool:
        """Count the records of `week`, and return whether the history has doubled."""
        state = self._state
        max_count = MIN_GROWTH * self._settings.window_days * SLOTS_PER_DAY
        # The week before the first check is part of the learning period.
        if state.checked_day is None or not 0 < state.learned_record_count < max_count / 2:
            return False
        state.added_record_count += int(np.isfinite(week).any(axis=0).sum())
        if state.added_record_count < MIN_GROWTH * state.learned_record_count:
            return False
        state.learned_record_count += state.added_record_count
        state.added_record_count = 0
        return True

    def _check_backfill(self, late_changes: Sequence[RecordChange]) -> bool:
        """Count the backfilled values, and return whether they require new levels.

        They do if they add a week of records, or double the sample of an undersampled variable.
        """
        state = self._state
        sufficient_count = SUFFICIENT_SAMPLE_FRACTION * self._settings.learning_days * SLOTS_PER_DAY
        for name in self._learned_variables:
            sample_count = state.sample_counts.get(name, 0)
            if sample_count < sufficient_count:
                added = sum(name in c.after and name not in (c.before or ()) for c in late_changes)
                state.backfill_counts[name] = state.backfill_counts.get(name, 0) + added
                if state.backfill_counts[name] >= max(sample_count, SLOTS_PER_DAY):
                    return True
        new_record_count = sum(change.before is None for change in late_changes)
        return new_record_count >= CHECK_INTERVAL_DAYS * SLOTS_PER_DAY

    def _is_out_of_range(self, name: str, values: Floats) -> bool:
        values = values[~np.isnan(values)]
        if name not in self._state.ranges:
            return len(values) > 0
        low, high = self._state.ranges[name]
        tolerance = RANGE_TOLERANCE * (high - low)
        outside_count = np.count_nonzero((values < low - tolerance) | (values > high + tolerance))
        return bool(outside_count > MAX_OUT_OF_RANGE_FRACTION * len(values))

    def _extend_range(self, name: str, values: Floats) -> None:
        state, values = self._state, values[~np.isnan(values)]
        state.sample_counts[name] = state.sample_counts.get(name, 0) + len(values)
        if len(values):
            bounds = (*np.quantile(values, RANGE_QUANTILES).tolist(), *state.ranges.get(name, ()))
            state.ranges[name] = min(bounds), max(bounds)
