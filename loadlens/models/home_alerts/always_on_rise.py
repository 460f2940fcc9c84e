"""A lasting rise of the always-on load, by the criteria of the weekly page."""

import numpy as np

from loadlens.arrays import Floats
from loadlens.models import always_on
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.models.home_alerts import statistics
from loadlens.models.home_alerts.detector import Detector
from loadlens.models.home_alerts.faults import Fault, FaultKind
from loadlens.models.readings import HOUR_S, WEEK_S

REFERENCE_WEEK_COUNT = 4
MIN_RISE_KW = 0.05
MIN_RECORD_KW = 0.03  # above the highest week of the reference, which may include a holiday


class AlwaysOnDetector(Detector):
    """Compares the quietest hours of the last days with those of up to four earlier weeks."""

    kinds = (FaultKind.ALWAYS_ON,)
    check_hours = (7,)

    def read_kwh(self, from_s: int, until_s: int) -> Floats:
        return self.home.readings.read_unheated_kwh(from_s, until_s)

    def find_fault(self, now_s: int) -> Fault | None:
        kwh = self.read_last_kwh((REFERENCE_WEEK_COUNT + 1) * HOURS_PER_WEEK, now_s)
        weeks_kwh = self.mask_faults(kwh, now_s, self.list_alerts(now_s)).reshape(
            -1, HOURS_PER_WEEK
        )
        kwh, recent = weeks_kwh[-1], always_on.measure_quiet_hours(kwh[-always_on.MIN_RISE_HOURS :])
        earlier = list(filter(None, map(always_on.measure_quiet_hours, weeks_kwh[:-1])))
        if not earlier:  # a new home has only the start of this week
            earlier = list(filter(None, [always_on.measure_quiet_hours(kwh[: -3 * HOURS_PER_DAY])]))
        if not (recent and earlier):
            return None
        floors_kw = [week.floor_kw for week in earlier]
        if recent.floor_kw < max(floors_kw) + MIN_RECORD_KW:
            return None
        rise = always_on.find_always_on_rise(kwh, earlier)
        if rise is None or rise.kw < MIN_RISE_KW or self._is_explained(rise.kw, now_s):
            return None
        if always_on.estimate_always_on(recent, reversed(earlier)).has_heating:
            return None
        expected_kw = float(np.median(floors_kw))
        threshold_kw = expected_kw + rise.kw / 2
        hour_count = statistics.count_trailing(~(kwh < threshold_kw))
        since_s = now_s - HOUR_S * max(hour_count, always_on.MIN_RISE_HOURS)
        return Fault(FaultKind.ALWAYS_ON, self.subject, since_s, expected_kw, rise.kw, threshold_kw)

    def find_end_s(self, fault: Fault, now_s: int) -> int | None:
        is_low = self.read_last_kwh(HOURS_PER_DAY, now_s) < fault.threshold
        if np.count_nonzero(is_low) < 2:
            return None
        return now_s - HOUR_S * (HOURS_PER_DAY - int(is_low.argmax()))

    def compute_excess_kwh(self, fault: Fault, until_s: int) -> Floats:
        return fault.excess_kw + 0 * self.read_kwh(fault.since_s, until_s)

    def _is_explained(self, rise_kw: float, now_s: int) -> bool:
        """Return whether the alerts of other kinds account for most of `rise_kw`."""
        from_s = now_s - REFERENCE_WEEK_COUNT * WEEK_S
        explained_kw = sum(
            max(alert.fault.excess_kw, 0)
            for alert in self.home.alerts
            if alert.fault.kind not in self.kinds and alert.opened_s <= now_s
            if (alert.closed_s or now_s) > (from_s if alert.is_accepted else now_s - 12 * HOUR_S)
        )
        return rise_kw - explained_kw < max(MIN_RISE_KW, rise_kw / 2)
