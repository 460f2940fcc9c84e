"""A fridge whose compressor no longer cycles, detected in the minutes of mains.

A compressor that switches off lowers the load by the same step, day and night. If those steps
disappear, the minimum load shows whether the compressor has stayed on or off.
"""

from itertools import pairwise
from math import sqrt

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.models.home_alerts import statistics
from loadlens.models.home_alerts.detector import Detector
from loadlens.models.home_alerts.faults import FRIDGE_KINDS, Fault, FaultKind
from loadlens.models.homes import MinutePower
from loadlens.models.readings import HOUR_S, MINUTE_S

MAX_RESOLUTION_S = 5 * MINUTE_S
STEP_SIZES_KW = 0.032 * 1.04 ** np.arange(64)  # 32 to 380 W
STEP_TOLERANCE = 0.1  # relative
# The maximum change per minute on both sides of a step, below and from LARGE_STEP_KW.
PLATEAU_TOLERANCES_KW, LARGE_STEP_KW = (0.012, 0.03), 0.095
PEAK_WIDTH, MAX_DRIFT = 6, 4  # in elements of STEP_SIZES_KW
MIN_PROMINENCE = 2.0  # the ratio of a size's rate to that of the sizes PEAK_WIDTH away
WINDOW_HOURS = (12, 24, 36)
MIN_FAULT_HOURS = 9
MIN_REFERENCE_HOURS = 3 * HOURS_PER_DAY
MIN_STEPS_PER_DAY = 3
# Lights and pumps also cause a few equal steps a day, but they are on for less of the time.
MIN_DUTY_CYCLE, MIN_SLOW_DUTY_CYCLE, SLOW_RATE = 0.15, 0.4, 0.5  # the rate is in steps per hour
MIN_QUIET_RATIO = 0.6  # of the rate of steps in the quiet hours, to that in all hours
# The maximum ratio of observed to expected steps, and the minimum deficit in standard deviations.
MAX_STEP_RATIO, MIN_DEFICIT = 0.5, 3.5
MAX_RUNNING_STEP_RATIO, MIN_RUNNING_DEFICIT = 0.7, 2.0  # if the minimum load has risen by a step
MIN_RECOVERY_STEPS = 1.5  # above the threshold rate


class FridgeCycleDetector(Detector):
    """Compares the rate of the compressor's steps in the last hours with that of the week."""

    kinds = FRIDGE_KINDS
    check_hours = (6, 12, 18, 22)

    def find_fault(self, now_s: int) -> Fault | None:
        if (kw := self._read_fine_minutes(HOURS_PER_WEEK, now_s)) is None:
            return None
        is_normal = self.mask_faults(np.ones(len(kw)), now_s, self.list_alerts(now_s)) == 1
        counts, exposures = (a * is_normal[:, None] for a in _count_steps(kw, STEP_SIZES_KW))
        reference = slice(-WINDOW_HOURS[-1])
        if np.count_nonzero(exposures[reference, 0]) < MIN_REFERENCE_HOURS:
            return None
        weights = exposures[reference]
        rates = (weights * counts[reference]).sum(axis=0) / (weights**2).sum(axis=0)
        for index, rate in _select_compressor_steps(counts[reference], weights, rates):
            expected = rate * exposures[:, index]
            # A step that has drifted with the voltage or the temperature adds to a similar size.
            similar = [index - MAX_DRIFT, index + MAX_DRIFT]
            gains = counts[:, similar] - rates[similar] * exposures[:, similar]
            for length in WINDOW_HOURS:
                ratio, deficit = _compare_steps(
                    counts[-length:, index], gains[-length:], expected[-length:]
                )
                if ratio > MAX_RUNNING_STEP_RATIO or deficit < MIN_RUNNING_DEFICIT:
                    continue
                deviations = (1 + ratio) / 2 * expected - counts[:, index]
                hour_count = statistics.count_since_change(deviations[-2 * HOURS_PER_DAY :])
                if hour_count < MIN_FAULT_HOURS:
                    continue
                step_kw = float(STEP_SIZES_KW[index])
                # The estimated start may be too early, so only the later hours are used.
                rise = _measure_floor_rise(kw, step_kw, min(2 * hour_count // 3, HOURS_PER_DAY))
                is_missing = ratio < MAX_STEP_RATIO and deficit > MIN_DEFICIT
                is_raised = 0.7 < rise < 1.3 and min(length, hour_count) >= HOURS_PER_DAY
                if (is_missing or is_raised) and not np.isnan(rise):
                    duty_cycle = _estimate_duty_cycle(kw[reference].ravel(), step_kw)
                    if duty_cycle < (MIN_DUTY_CYCLE if rate > SLOW_RATE else MIN_SLOW_DUTY_CYCLE):
                        break
                    is_running = rise > 0.5
                    return Fault(
                        FaultKind.FRIDGE_RUNNING if is_running else FaultKind.FRIDGE_STOPPED,
                        self.subject,
                        now_s - hour_count * HOUR_S,
                        duty_cycle * step_kw,
                        (is_running - duty_cycle) * step_kw,
                        (1 + ratio) / 2 * rate,
                        (duty_cycle, float(is_running)),
                    )
        return None

    def find_end_s(self, fault: Fault, now_s: int) -> int | None:
        kw = self._read_fine_minutes(min((now_s - fault.since_s) // HOUR_S, HOURS_PER_DAY), now_s)
        if kw is None:
            return None
        assert fault.duty_cycles
        counts, exposures = _count_steps(kw, np.array([fault.expected_kw / fault.duty_cycles[0]]))
        surpluses = (counts - fault.threshold * exposures)[:, 0]
        hour_count = statistics.count_since_change(surpluses)
        if hour_count < 6 or surpluses[-hour_count:].sum() < MIN_RECOVERY_STEPS:
            return None
        return now_s - hour_count * HOUR_S

    def compute_excess_kwh(self, fault: Fault, until_s: int) -> Floats:
        return fault.excess_kw + 0 * self.read_kwh(fault.since_s, until_s)

    def _read_fine_minutes(self, hour_count: int, now_s: int) -> MinutePower | None:
        """Return the last hours with a column per reading, or None if the last is too coarse."""
        readings = self.home.readings
        if readings.get_resolution_s(now_s - HOUR_S) > MAX_RESOLUTION_S:
            return None
        kw, resolution_s = readings.read_minutes(self.subject, now_s - hour_count * HOUR_S, now_s)
        if resolution_s[-1] > MAX_RESOLUTION_S:  # that of the gross load also depends on solar
            return None
        step_minutes = int(np.median(resolution_s[resolution_s <= MAX_RESOLUTION_S])) // MINUTE_S
        kw = kw[:, ::step_minutes]
        # An hour with fewer readings has fewer steps, and 0 is a power outage.
        is_usable = (resolution_s < 1.5 * MINUTE_S * step_minutes)[:, None] & (kw > 0)
        return np.where(is_usable, kw, np.float32(np.nan))


def _get_plateau_tolerance_kw(step_kw: float) -> float:
    return PLATEAU_TOLERANCES_KW[step_kw >= LARGE_STEP_KW]


def _measure_drops_kw(kw: MinutePower, tolerance_kw: float) -> Floats:
    """Return for each minute of the flat `kw` the drop between two plateaus around it, or 0."""
    size_kw = -np.diff(kw, prepend=np.float32(np.nan))
    is_steady = np.abs(size_kw) < tolerance_kw
    # A step within a minute divides into two changes. The larger one marks it.
    is_step = (size_kw[2:-2] > size_kw[1:-3]) & (size_kw[2:-2] >= size_kw[3:-1])
    is_early = size_kw[1:-3] > size_kw[3:-1]
    is_step &= np.where(is_early, is_steady[:-4] & is_steady[3:-1], is_steady[1:-3] & is_steady[4:])
    drops_kw = np.zeros(len(kw))
    drops_kw[2:-2] = np.where(is_step, size_kw[2:-2] + np.maximum(size_kw[1:-3], size_kw[3:-1]), 0)
    return drops_kw


def _count_steps(kw: MinutePower, sizes_kw: Floats) -> tuple[Floats, Floats]:
    """Return the number of drops and the exposure, by hour and by element of `sizes_kw`.

    The exposure is the fraction of the hour in which other loads would not hide a step.
    """
    counts, exposures = np.zeros((2, len(kw), len(sizes_kw)))
    tolerances_kw = np.array(list(map(_get_plateau_tolerance_kw, sizes_kw.tolist())))
    changes_kw = np.abs(np.diff(kw))
    for tolerance_kw in set(tolerances_kw.tolist()):
        is_selected = tolerances_kw == tolerance_kw
        drops_kw = _measure_drops_kw(kw.ravel(), tolerance_kw)
        minutes = np.flatnonzero(drops_kw > 0.8 * sizes_kw[is_selected].min())
        is_match = np.abs(drops_kw[minutes, None] / sizes_kw - 1) < STEP_TOLERANCE
        steps, sizes = np.nonzero(is_match & is_selected)
        np.add.at(counts, (minutes[steps] // kw.shape[1], sizes), 1)
        is_steady = changes_kw < tolerance_kw
        is_exposed = is_steady[:, :-3] & is_steady[:, 3:]
        exposures[:, is_selected] = is_exposed.mean(axis=1, keepdims=True)
    return counts, exposures


def _select_compressor_steps(
    counts: Floats, exposures: Floats, rates: Floats
) -> list[tuple[int, float]]:
    """Return (column of `counts`, steps per exposed hour) for each size that a compressor causes.

    Such a size is a prominent maximum, and occurs on nearly every day and in the quiet hours.
    """
    is_known = exposures[:, 0] > 0
    counts, exposures = counts[is_known], exposures[is_known]
    is_quiet = exposures[:, 0] >= np.median(exposures[:, 0])
    quiet_rates = counts[is_quiet].sum(axis=0) / exposures[is_quiet].sum(axis=0)
    days = np.array_split(counts, len(counts) // HOURS_PER_DAY)
    is_regular = np.all([day_counts.any(axis=0) for day_counts in days], axis=0)
    is_regular &= quiet_rates > np.maximum(MIN_QUIET_RATIO * rates, MIN_STEPS_PER_DAY / 24)
    selected: list[int] = []
    for index in sorted(np.flatnonzero(is_regular).tolist(), key=lambda index: -rates[index]):
        # Equal rates form a plateau, whose centre is the size of the step.
        width = int(np.argmin(np.append(rates[index:], -1) == rates[index]))
        centre = index + (width - 1) // 2
        if not PEAK_WIDTH <= centre < len(rates) - PEAK_WIDTH:
            continue
        neighbours = rates[centre - PEAK_WIDTH : centre + PEAK_WIDTH + 1]
        # A double step is that of two compressors which stop together.
        ratios = STEP_SIZES_KW[centre] / STEP_SIZES_KW[selected]
        if (
            rates[index] >= neighbours[2:-2].max()
            and rates[index] > MIN_PROMINENCE * neighbours[[0, -1]].min()
            and not (np.abs(ratios[:, None] / (1, 2) - 1) < 1.5 * STEP_TOLERANCE).any()
        ):
            selected.append(centre)
    return [(index, float(min(rates[index], quiet_rates[index]))) for index in selected]


def _compare_steps(counts: Floats, gains: Floats, expected: Floats) -> tuple[float, float]:
    """Return the ratio of the hourly `counts` to `expected`, and the deficit.

    The column of `gains` with the highest positive sum is added to `counts`. Hours are weighted
    by their exposure. The deficit is in standard deviations of a Poisson count.
    """
    if not expected.any():
        return 1.0, 0.0
    ratio = float((expected @ counts + (expected @ gains).max(initial=0)) / (expected @ expected))
    effective_count = float((expected @ expected) ** 2 / (expected**3).sum())
    return ratio, 2 * sqrt(effective_count) * (1 - sqrt(ratio))


def _measure_floor_rise(kw: MinutePower, step_kw: float, length: int) -> float:
    """Return the minimum load of the last `length` hours above the usual one, in steps.

    The result is NaN if it is high at a time of day at which it usually is.
    """
    days_kw = kw.reshape(-1, HOURS_PER_DAY, kw.shape[1])
    daily_floors_kw, floors_kw = (
        statistics.compute_column_quantiles(values.reshape(len(days_kw), -1).T, 0.02)
        for values in (days_kw, days_kw[:, -length:])
    )
    usual_kw = statistics.compute_quantile(daily_floors_kw[:-2], 0.5)
    rise = (float(floors_kw[-1]) - usual_kw) / step_kw
    usual_rise = (statistics.compute_quantile(floors_kw[:-2], 0.7) - usual_kw) / step_kw
    return rise if rise < 0.5 or usual_rise < 0.4 else np.nan


def _estimate_duty_cycle(kw: MinutePower, step_kw: float) -> float:
    """Return the duty cycle, from the median lengths of a run and of the interval between runs."""
    drops_kw = _measure_drops_kw(kw, _get_plateau_tolerance_kw(step_kw))
    ends = np.flatnonzero(np.abs(drops_kw / step_kw - 1) < STEP_TOLERANCE)
    run_minutes = [
        statistics.count_trailing(kw[start:end] > kw[end + 1] + step_kw / 2)
        for start, end in pairwise(ends)
    ]
    return float(np.clip(np.median(run_minutes) / np.median(np.diff(ends)), 0.1, 0.9))
