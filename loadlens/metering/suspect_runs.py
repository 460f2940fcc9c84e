"""Runs of rejected readings, and the evidence that shows them to be a real load."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from loadlens.metering.cleaner import IMMEDIATE_LIMIT_KW, SHORT_GAP_S
from loadlens.models.readings import DAY_S, HOUR_S

MAX_RUN_COUNT = 8
MAX_RESTORED_KW = 50_000.0
# Restoring replays the journal, so both limits bound its time and memory.
MAX_RUN_AGE_S = 15 * DAY_S
MAX_RUN_AGE_READINGS = 200_000
MIN_DUTY = 0.001  # a load that recurs more rarely is a series of spikes

STRICT_RATIO = 1.1
EQUAL_LEVEL_RATIO = 1.25
SIMILAR_LEVEL_RATIO = 2.5
MIN_LASTING_LOAD_S = 2 * HOUR_S

WRAP_KW = 65.536  # 2**16 W
MAX_SMOOTH_CROSSING_KW = 1.5
SOLAR_DAY_S = 12 * HOUR_S  # includes a sunrise or a sunset


class SuspectRun(NamedTuple):
    """Consecutive readings that were rejected for one `reason`, from `start_s` to `end_s`.

    All readings rejected as "unsigned" share one run, because their evidence spans a day.
    """

    reason: str
    start_s: float
    end_s: float  # the time of the reading after the last rejected one
    level_kw: float = 0.0  # the largest magnitude
    last_kw: float = 0.0  # the last magnitude
    reading_count: int = 0  # saturates at 2
    is_open: bool = True
    is_rescaled: bool = False  # a reading divided by 1000 is within the meter's usual range
    crossing_kw: float = inf  # if "unsigned" is export: the smallest step across zero
    export_kw: float = 0.0  # if "unsigned" is export: the largest export


def expire_runs(
    runs: Sequence[SuspectRun], time_s: float, period_s: float
) -> tuple[SuspectRun, ...]:
    """Return the part of `runs` that can still be restored at `time_s`, given the `period_s`."""
    oldest_s = time_s - min(MAX_RUN_AGE_S, MAX_RUN_AGE_READINGS * max(period_s, 1.0))
    return tuple(
        run if run.start_s >= oldest_s else run._replace(start_s=oldest_s)
        for run in runs[-MAX_RUN_COUNT:]
        if run.end_s > oldest_s and time_s - run.end_s <= (run.end_s - run.start_s) / MIN_DUTY
    )


def is_real_load(
    run: SuspectRun, earlier_runs: Sequence[SuspectRun], time_s: float, *, has_steady_base: bool
) -> bool:
    """Return whether, at `time_s`, `run` has lasted or recurred as no fault of its kind does.

    `has_steady_base` says that the meter's accepted readings lie within a narrow range.
    """
    if run.level_kw > MAX_RESTORED_KW:
        return False
    elapsed_s = time_s - run.start_s
    if run.reason == "unsigned":
        # Solar export starts and ends near zero, whereas a load switches at its full level.
        is_solar = run.crossing_kw < min(run.export_kw / 2, MAX_SMOOTH_CROSSING_KW)
        return elapsed_s >= SOLAR_DAY_S and not is_solar
    if run.reason == "unit_change" and not run.is_rescaled and run.reading_count > 1:
        min_duration_s = MIN_LASTING_LOAD_S if run.is_open else SHORT_GAP_S
        if elapsed_s >= min_duration_s:
            return True
    ratios = [
        max(run.level_kw, other.level_kw) / min(run.level_kw, other.level_kw)
        for other in earlier_runs
    ]
    similar_runs = [
        other
        for other, ratio in zip(earlier_runs, ratios, strict=True)
        if ratio <= SIMILAR_LEVEL_RATIO
    ]
    if run.is_rescaled and not has_steady_base and run.level_kw > IMMEDIATE_LIMIT_KW:
        # Two unit changes of a varying load can have equal levels by chance.
        return (
            sum(ratio <= STRICT_RATIO for ratio in ratios) >= 2
            or _is_evenly_spaced([*similar_runs[-2:], run])
            or len(similar_runs) >= 5
        )
    return any(ratio <= EQUAL_LEVEL_RATIO for ratio in ratios) or len(similar_runs) >= 2


def is_explained_by(run: SuspectRun, accepted_kw: float, limit_kw: float) -> bool:
    """Return whether an accepted load of `accepted_kw`, and the new `limit_kw`, validate `run`."""
    if run.reason == "unsigned":
        return run.level_kw <= EQUAL_LEVEL_RATIO * accepted_kw
    return run.level_kw <= (SIMILAR_LEVEL_RATIO * accepted_kw if run.is_rescaled else limit_kw)


def _is_evenly_spaced(runs: Sequence[SuspectRun]) -> bool:
    cycles_s = [later.start_s - earlier.start_s for earlier, later in pairwise(runs)]
    return len(cycles_s) > 1 and max(cycles_s) <= STRICT_RATIO * min(cycles_s)
