"""A submetered fridge that runs much more than usual, or has stopped."""

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.models.home_alerts import statistics
from loadlens.models.home_alerts.detector import Detector
from loadlens.models.home_alerts.faults import FRIDGE_KINDS, Fault, FaultKind
from loadlens.models.readings import HOUR_S, QUARTER_S

REFERENCE_HOURS = 2 * HOURS_PER_WEEK
MIN_REFERENCE_HOURS = 2 * HOURS_PER_DAY
MIN_FRIDGE_KW = 0.005  # a lower mean is a fridge that is switched off
STOPPED_RATIO = 0.3  # of the usual mean power; includes the standby of the electronics
MIN_STOPPED_HOURS = 3
MIN_PAUSE_RATIO = 1.5  # relative to the longest pause of the reference
# By window length in hours, the minimum ratio of the mean power to the usual one.
MIN_RUNNING_RATIOS = {6: 2.0, 12: 1.6, 24: 1.4}
MIN_RECORD_RATIO = 1.15  # relative to the highest window of the reference
# A fridge with a high duty cycle cannot add much, but its pauses disappear.
MIN_SUSTAINED_RATIO, MIN_SUSTAINED_HOURS = 1.15, 12
MIN_EXCESS_KW = 0.008
RECOVERY_HOURS = 12


class FridgeSubmeterDetector(Detector):
    """Compares the fridge's energy in the last hours with that of the two weeks before."""

    kinds = FRIDGE_KINDS

    def find_fault(self, now_s: int) -> Fault | None:
        kwh = self.read_last_kwh(HOURS_PER_WEEK, now_s)
        # A cheap test on the week in memory, which rejects most hours.
        usual_kw, recent_kw = map(statistics.compute_mean, (kwh[:-HOURS_PER_DAY], kwh[-6:]))
        is_low = kwh[-MIN_STOPPED_HOURS:].max() < usual_kw / 2
        if not (is_low or recent_kw > MIN_SUSTAINED_RATIO * usual_kw):
            return None
        kwh = self.read_last_kwh(REFERENCE_HOURS + HOURS_PER_DAY, now_s)
        kwh = self.mask_faults(kwh, now_s, self.list_alerts(now_s))
        reference_kwh = kwh[:-HOURS_PER_DAY]
        usual_kw = statistics.compute_mean(reference_kwh)
        if statistics.count_known(reference_kwh) < MIN_REFERENCE_HOURS or usual_kw < MIN_FRIDGE_KW:
            return None
        return self._find_stop(kwh, usual_kw, now_s) or self._find_rise(kwh, usual_kw, now_s)

    def find_end_s(self, fault: Fault, now_s: int) -> int | None:
        if fault.kind == FaultKind.FRIDGE_STOPPED:
            is_running = self.read_last_kwh(1, now_s)[0] > fault.threshold
            return now_s - HOUR_S if is_running else None
        kwh = self.read_last_kwh(RECOVERY_HOURS, now_s)
        has_stopped = kwh[-MIN_STOPPED_HOURS:].max() < STOPPED_RATIO * fault.expected_kw
        is_known = statistics.count_known(kwh) > RECOVERY_HOURS / 2
        if not (has_stopped or (is_known and statistics.compute_mean(kwh) < fault.threshold)):
            return None
        return now_s - HOUR_S * statistics.count_since_change(fault.threshold - kwh)

    def _find_stop(self, kwh: Floats, usual_kw: float, now_s: int) -> Fault | None:
        threshold_kw = STOPPED_RATIO * usual_kw
        hour_count = statistics.count_trailing(kwh < threshold_kw)
        pause_hours = statistics.count_longest_run(kwh[: len(kwh) - hour_count] < threshold_kw)
        if hour_count < min(MIN_STOPPED_HOURS + MIN_PAUSE_RATIO * pause_hours, HOURS_PER_DAY):
            return None
        excess_kw = statistics.compute_mean(kwh[-hour_count:]) - usual_kw
        since_s = now_s - hour_count * HOUR_S
        return Fault(
            FaultKind.FRIDGE_STOPPED, self.subject, since_s, usual_kw, excess_kw, threshold_kw
        )

    def _find_rise(self, kwh: Floats, usual_kw: float, now_s: int) -> Fault | None:
        if (kw := _measure_raised_kw(kwh, usual_kw)) is None:
            return None
        threshold_kw = (usual_kw + kw) / 2
        hour_count = statistics.count_since_change(kwh[-2 * HOURS_PER_DAY :] - threshold_kw)
        return Fault(
            FaultKind.FRIDGE_RUNNING,
            self.subject,
            now_s - hour_count * HOUR_S,
            usual_kw,
            statistics.compute_mean(kwh[-hour_count:]) - usual_kw,
            threshold_kw,
            self._measure_duty_cycles(hour_count, now_s),
        )

    def _measure_duty_cycles(self, hour_count: int, now_s: int) -> tuple[float, float] | None:
        """Return the duty cycle before and in the last `hour_count` hours, if it has risen."""
        from_s = now_s - HOURS_PER_WEEK * HOUR_S
        kw, resolution_s = self.home.readings.read_minutes(self.subject, from_s, now_s)
        kw = np.where((resolution_s < QUARTER_S)[:, None], kw, np.nan)
        # The first hour of the fault may be partly normal.
        before_kw, after_kw = kw[:-hour_count].ravel(), kw[-max(hour_count - 1, 1) :].ravel()
        threshold_kw = statistics.compute_quantile(before_kw, 0.9) / 2
        expected, observed = (
            statistics.compute_mean(np.heaviside(values - threshold_kw, 0))
            for values in (before_kw, after_kw)
        )
        return (expected, observed) if observed > expected + 0.1 else None


def _measure_raised_kw(kwh: Floats, usual_kw: float) -> float | None:
    """Return the power of the last hours of `kwh` if it is abnormally high, and otherwise None."""
    reference_kwh = kwh[:-HOURS_PER_DAY]
    for length, min_ratio in MIN_RUNNING_RATIOS.items():
        # The quantile ignores a defrost heater, and the hours after the door was open.
        recent_kwh = kwh[-length:]
        kw = min(statistics.compute_quantile(recent_kwh, 0.4), statistics.compute_mean(recent_kwh))
        if (
            kw > max(min_ratio * usual_kw, usual_kw + MIN_EXCESS_KW)
            and statistics.count_known(recent_kwh) >= 0.8 * length
        ):
            means_kw = statistics.compute_rolling_means(reference_kwh, length)
            if kw > MIN_RECORD_RATIO * statistics.compute_quantile(means_kw, 0.98):
                return kw
    is_high = kwh > max(MIN_SUSTAINED_RATIO * usual_kw, usual_kw + MIN_EXCESS_KW)
    hour_count = statistics.count_trailing(is_high)
    longest_hours = statistics.count_longest_run(is_high[: len(kwh) - hour_count])
    if hour_count >= MIN_SUSTAINED_HOURS + 2 * longest_hours:
        return statistics.compute_mean(kwh[-hour_count:])
    return None
