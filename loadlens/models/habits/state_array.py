"""The compiled fast path of anomaly detection, which handles most values without Python code."""

from collections.abc import Iterator, Mapping

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.habits.variable_state import MIN_REPEAT_LIMIT, VariableState
from loadlens.models.readings import HOUR_S
from loadlens.solvers.jit import kernel

MAX_GAP_S = 2 * HOUR_S  # a longer gap ends a run of violations or of equal values
DRIFT_TIME_CONSTANT = 24  # in records; the limits follow slower changes

FIELD_COUNT = 9
EVALUATED_S, VALUE, REPEAT_COUNT, REPEAT_START_S, REPEAT_LIMIT, DRIFT, SCORE, IN_ALERT, FLAG = (
    range(FIELD_COUNT)
)
CHECK_RANGE, CHECK_STUCK = 1, 2  # values of FLAG


class StateArray:
    """The frequently updated fields of `states`, as a (`variable_count`, FIELD_COUNT) array.

    `states` maps the index of each monitored variable to its state, in evaluation order.
    """

    def __init__(self, states: Mapping[int, VariableState], variable_count: int) -> None:
        self._states = states
        self._fields = np.zeros((variable_count, FIELD_COUNT))
        self._fields[:, EVALUATED_S] = np.inf  # skips the unmonitored variables
        for variable in states:
            self._load_state(variable)

    def scan_rows(
        self, first_row: int, start_s: Ints, values: Floats, lows: Floats, highs: Floats
    ) -> int:
        """Process rows from `first_row` on, and return the index of the last one processed.

        The scan stops after a row with a flagged variable, and after every row while an alert is
        open. `values`, `lows` and `highs` have the shape (records, variables). The limits `lows`
        and `highs` are adjusted for drift in place.
        """
        return _scan_rows(self._fields, first_row, start_s, values, lows, highs)

    def iterate_flagged(self) -> Iterator[tuple[int, VariableState, bool]]:
        """Yield the index and state of each flagged variable, and whether it needs a range check.

        Changes that the caller makes to a state are copied back when the iteration resumes.
        """
        flags = self._fields[:, FLAG].tolist()
        for variable, state in self._states.items():
            if flags[variable]:
                self._store_state(variable)
                yield variable, state, flags[variable] == CHECK_RANGE
                self._load_state(variable)

    def flush_states(self) -> None:
        """Copy the array to the states that are out of date."""
        evaluated_s = self._fields[:, EVALUATED_S].tolist()
        for variable, state in self._states.items():
            if state.evaluated_s != evaluated_s[variable]:
                self._store_state(variable)

    def _load_state(self, variable: int) -> None:
        state = self._states[variable]
        self._fields[variable, :FLAG] = (
            state.evaluated_s,
            state.value,
            state.repeat_count,
            state.repeat_start_s,
            state.repeat_limit,
            state.drift,
            state.score,
            state.subject is not None,
        )

    def _store_state(self, variable: int) -> None:
        state, fields = self._states[variable], self._fields[variable].tolist()
        state.evaluated_s, state.value = int(fields[EVALUATED_S]), fields[VALUE]
        state.repeat_count, state.repeat_limit = int(fields[REPEAT_COUNT]), fields[REPEAT_LIMIT]
        state.repeat_start_s = int(fields[REPEAT_START_S])
        state.drift, state.score = fields[DRIFT], fields[SCORE]


@kernel
def _scan_rows(
    fields: Floats, first_row: int, start_s: Ints, values: Floats, lows: Floats, highs: Floats
) -> int:
    for row in range(first_row, len(start_s)):
        should_stop = False
        for j in range(len(fields)):
            value, low, high = values[row, j], lows[row, j], highs[row, j]
            in_alert, fields[j, FLAG] = fields[j, IN_ALERT] > 0, 0
            should_stop |= in_alert
            if start_s[row] <= fields[j, EVALUATED_S] or np.isnan(value):
                continue
            if start_s[row] - fields[j, EVALUATED_S] > MAX_GAP_S:
                fields[j, VALUE], fields[j, SCORE] = np.nan, 0
            if value != fields[j, VALUE]:
                fields[j, VALUE], fields[j, REPEAT_COUNT] = value, 0
                fields[j, REPEAT_START_S] = start_s[row]
                fields[j, REPEAT_LIMIT] = MIN_REPEAT_LIMIT
            fields[j, REPEAT_COUNT] += 1
            fields[j, EVALUATED_S] = start_s[row]
            has_active_run = in_alert or fields[j, SCORE] > 0
            radius = (high - low) / 2
            if 0 < radius < np.inf:
                shift = fields[j, DRIFT] * radius
                lows[row, j], highs[row, j] = low + min(shift, 0), high + max(shift, 0)
                if not has_active_run:
                    offset = (value - low) / radius - 1
                    position = -1 if value < low else 1 if value > high else offset
                    fields[j, DRIFT] += (position - fields[j, DRIFT]) / DRIFT_TIME_CONSTANT
            if has_active_run or not lows[row, j] <= value <= highs[row, j]:
                fields[j, FLAG] = CHECK_RANGE
            elif fields[j, REPEAT_COUNT] > fields[j, REPEAT_LIMIT]:
                fields[j, FLAG] = CHECK_STUCK
            should_stop |= fields[j, FLAG] > 0
        if should_stop:
            return row
    return len(start_s) - 1
