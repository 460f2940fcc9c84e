"""Detection and scoring of appliance runs in power by minute.

A run is a stretch of minutes above a threshold, which may contain pauses of a limited length.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.homes import MINUTES_PER_HOUR, HomeHours, MinutePower
from loadlens.models.readings import DAY_S, MINUTE_S, QUARTER_S

# Coarser mains readings do not show when an appliance starts.
MAX_RESOLUTION_S = QUARTER_S + MINUTE_S
# A stretch is divided at each local midnight that follows its first day, so that every run ends.
MAX_RUN_S = 2 * DAY_S
CONFIRMED_CONFIDENCE = 0.995  # of a run that a user has named; above that of any estimate


class RunRule(NamedTuple):
    """The definition of a run of one category."""

    min_kw: float  # a minute above this power is active
    max_pause_s: int  # a longer pause ends the run
    min_estimated_kwh: float  # a smaller estimate is more often an error than a run
    min_measured_kwh: float
    hold_s: int  # the pause after which an unfinished run no longer counts as running

    def get_min_kwh(self, is_measured: bool) -> float:
        """Return the energy below which a stretch is not a run."""
        return self.min_measured_kwh if is_measured else self.min_estimated_kwh


# The rule of the runs that estimates are scored against.
REFERENCE_RULE = RunRule(0.03, 40 * MINUTE_S, 0.3, 0.3, 0)
DEFAULT_RULE = RunRule(0.03, 10 * MINUTE_S, 0.1, 0.03, 2 * MINUTE_S)
RUN_RULES = {
    "dishwasher": RunRule(0.03, 40 * MINUTE_S, 0.3, 0.1, 20 * MINUTE_S),
    "laundry": RunRule(0.03, 40 * MINUTE_S, 0.3, 0.1, 10 * MINUTE_S),
    "ev": RunRule(0.03, 40 * MINUTE_S, 1.0, 0.1, 2 * MINUTE_S),
    "kitchen": RunRule(0.15, 10 * MINUTE_S, 0.06, 0.03, 2 * MINUTE_S),
    "water_heating": RunRule(0.15, 15 * MINUTE_S, 0.2, 0.05, 2 * MINUTE_S),
    "hvac": RunRule(0.2, 40 * MINUTE_S, 0.3, 0.1, 2 * MINUTE_S),
}
# These groups of devices draw power all day, so they have no runs.
CONTINUOUS_CATEGORIES = frozenset({"refrigeration", "lighting", "electronics", OTHER})


def get_run_rule(category: str) -> RunRule:
    """Return the rule of `category`, which may be a user's own name."""
    return RUN_RULES.get(category, DEFAULT_RULE)


@dataclass(frozen=True, slots=True)
class Run:
    """One use of an appliance in [start_s, end_s), in Unix seconds."""

    appliance: str
    start_s: int
    end_s: int
    kwh: float
    peak_kw: float  # the highest one-minute mean
    confidence: float  # 1 if a submeter measured it, otherwise between 0 and 1
    kw: Floats = field(compare=False, repr=False)  # one value per minute

    @property
    def settled_s(self) -> int:
        """The time until which readings are needed to know that the run has ended."""
        return self.end_s + get_run_rule(self.appliance).max_pause_s + MINUTE_S

    @property
    def is_measured(self) -> bool:
        return self.confidence == 1

    @property
    def is_confirmed(self) -> bool:
        return self.confidence == CONFIRMED_CONFIDENCE

    @property
    def has_min_energy(self) -> bool:
        """Whether the run would be reported if it did not continue."""
        return self.is_confirmed or self.kwh >= get_run_rule(self.appliance).get_min_kwh(
            self.is_measured
        )

    def overlaps_run(self, other: Run) -> bool:
        """Return whether `other` is of the same appliance and shares a minute with this run."""
        is_same_appliance = self.appliance == other.appliance
        return is_same_appliance and self.start_s < other.end_s and other.start_s < self.end_s


def can_detect_runs(home: HomeHours) -> bool:
    """Return whether `home` has a submeter with minutes, or mains of sufficient resolution."""
    if (minutes := home.minutes) is None or not len(home.start_s):
        return False
    return bool(minutes.measured_kw or (minutes.resolution_s <= MAX_RESOLUTION_S).any())


def detect_home_runs(
    home: HomeHours, split_kw: Mapping[str, MinutePower], *, keep_small: bool = False
) -> list[Run]:
    """Return the runs of `home`, ordered by start and appliance.

    `split_kw` has the (n, 60) estimated kW by category. It is used in the minutes that have no
    submeter reading and whose mains has a resolution of `MAX_RESOLUTION_S` or finer. `keep_small`
    includes the stretches below their rule's energy, such as a run that has just started.
    """
    if home.minutes is None:
        return []
    runs: list[Run] = []
    is_coarse = (home.minutes.resolution_s > MAX_RESOLUTION_S)[:, None]
    for category in split_kw.keys() - CONTINUOUS_CATEGORIES:
        kw = np.where(is_coarse, 0, split_kw[category])
        resolution_s = np.broadcast_to(home.minutes.resolution_s[:, None], kw.shape)
        if (measured_kw := home.minutes.measured_kw.get(category)) is not None:
            is_measured = ~np.isnan(measured_kw)
            kw = np.where(is_measured, measured_kw, kw)
            resolution_s = np.where(is_measured, 0, resolution_s)
        runs += detect_runs(
            category, home.start_s, kw, home.offset_s, resolution_s, keep_small=keep_small
        )
    return sorted(runs, key=lambda run: (run.start_s, run.appliance))


def detect_runs(
    category: str,
    start_s: Ints,
    kw: MinutePower,
    offset_s: Ints,
    resolution_s: Ints,
    *,
    keep_small: bool = False,
) -> Iterator[Run]:
    """Yield the runs in the (n, 60) power `kw` of `category`, in which NaN counts as a pause.

    `start_s` and `offset_s` have the Unix time and the UTC offset of the n ascending hours.
    `resolution_s` has, for each minute, the interval of the mains readings from which it was
    estimated, or 0 if it was measured. `keep_small` is as in `detect_home_runs`.
    """
    rule = get_run_rule(category)
    for first_s, indices, run_kw in _iter_stretches(rule, start_s, kw, offset_s):
        kwh = _compute_kwh(run_kw)
        if keep_small or kwh >= rule.min_measured_kwh:
            is_active = run_kw > rule.min_kw
            confidence = _compute_confidence(rule, kwh, resolution_s.flat[indices][is_active])
            run = _build_run(category, first_s, run_kw, confidence)
            if keep_small or run.has_min_energy:
                yield run


def find_reference_runs(category: str, start_s: Ints, kw: MinutePower) -> list[Run]:
    """Return the runs by `REFERENCE_RULE` in the measured (n, 60) `kw` of the hours `start_s`."""
    return [
        _build_run(category, first_s, run_kw, 1.0)
        for first_s, _, run_kw in _iter_stretches(REFERENCE_RULE, start_s, kw, None)
        if _compute_kwh(run_kw) >= REFERENCE_RULE.min_measured_kwh
    ]


@dataclass(frozen=True)
class RunScore:
    """The numbers of matched, reported and reference runs. Adding scores pools their runs."""

    matched_count: int = 0
    reported_count: int = 0
    reference_count: int = 0

    def __add__(self, other: RunScore) -> RunScore:
        return RunScore(
            self.matched_count + other.matched_count,
            self.reported_count + other.reported_count,
            self.reference_count + other.reference_count,
        )

    @property
    def precision(self) -> float:
        return self.matched_count / (self.reported_count or np.nan)

    @property
    def recall(self) -> float:
        return self.matched_count / (self.reference_count or np.nan)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall. NaN without any run."""
        return 2 * self.matched_count / (self.reported_count + self.reference_count or np.nan)


def score_runs(reference: Iterable[Run], reported: Iterable[Run]) -> RunScore:
    """Match each `reported` run with at most one overlapping `reference` run of its appliance.

    Pass only the runs of the appliances and periods that were measured. The matching is maximal,
    provided that the runs of one appliance within each argument do not overlap.
    """
    expected, actual = (
        sorted(runs, key=lambda run: (run.appliance, run.end_s)) for runs in (reference, reported)
    )
    reported_count, reference_count, matched_count = len(actual), len(expected), 0
    while expected and actual:
        if expected[-1].overlaps_run(actual[-1]):
            matched_count += 1
            del expected[-1], actual[-1]
        else:
            max(expected, actual, key=lambda runs: (runs[-1].appliance, runs[-1].end_s)).pop()
    return RunScore(matched_count, reported_count, reference_count)


def _iter_stretches(
    rule: RunRule, start_s: Ints, kw: MinutePower, offset_s: Ints | None
) -> Iterator[tuple[int, slice, MinutePower]]:
    """Yield the start, the indices in the flattened `kw` and the power of each stretch.

    With `offset_s`, stretches are divided as described for `MAX_RUN_S`.
    """
    flat_kw = np.fmax(kw, 0, dtype=np.float32).ravel()
    active = np.flatnonzero(flat_kw > np.float32(rule.min_kw))
    if not len(active):
        return
    hours, minutes = np.divmod(active, MINUTES_PER_HOUR)
    times_s = start_s[hours] + MINUTE_S * minutes
    is_first = np.append(True, np.diff(times_s) > rule.max_pause_s + MINUTE_S)
    if offset_s is not None:
        local_s = times_s + offset_s[hours]
        stretch_starts_s = local_s[is_first][np.cumsum(is_first) - 1]
        midnights_s = local_s // DAY_S * DAY_S
        is_new_day = np.append(False, np.diff(midnights_s) > 0)
        is_first |= is_new_day & (midnights_s >= stretch_starts_s + DAY_S)
    firsts = np.flatnonzero(is_first)
    ends = active[np.append(firsts[1:], len(active)) - 1] + 1
    for first_s, first, end in zip(
        times_s[firsts].tolist(), active[firsts].tolist(), ends.tolist(), strict=True
    ):
        yield first_s, slice(first, end), flat_kw[first:end]


def _compute_kwh(kw: MinutePower) -> float:
    return round(float(kw.sum(dtype=np.float64)) / MINUTES_PER_HOUR, 3)


def _build_run(category: str, start_s: int, kw: MinutePower, confidence: float) -> Run:
    end_s, peak_kw = start_s + MINUTE_S * len(kw), round(float(kw.max()), 3)
    return Run(category, start_s, end_s, _compute_kwh(kw), peak_kw, confidence, kw.astype(float))


def _compute_confidence(rule: RunRule, kwh: float, resolution_s: Ints) -> float:
    """Return a score that rises with `kwh` and falls with the active minutes' `resolution_s`."""
    if not resolution_s.any():
        return 1.0
    energy_score = 1 - 0.5 ** (kwh / rule.min_estimated_kwh)
    resolution_scores = np.interp(resolution_s, (MINUTE_S, QUARTER_S), (0.95, 0.65))
    scores = np.where(resolution_s, energy_score * resolution_scores, 1)
    return min(max(round(float(scores.mean()), 2), 0.01), 0.99)
