"""Use during a declared absence that exceeds what the home uses unattended."""

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK, get_utc_offset_s
from loadlens.models.home_alerts import statistics
from loadlens.models.home_alerts.detector import Detector
from loadlens.models.home_alerts.faults import AwayPeriod, Fault, FaultKind
from loadlens.models.readings import HOUR_S
from loadlens.models.submeters import infer_category

REFERENCE_HOURS = 2 * HOURS_PER_WEEK
MIN_REFERENCE_HOURS = 6
NIGHT_HOURS = (1, 2, 3, 4)  # local hours in which nobody is assumed to use anything
DEPARTURE_HOURS = 2  # a dishwasher may still finish its programme
MIN_LEARNED_HOURS = 30  # an absence of this length shows what the home does unattended
RECENT_HOURS = 6  # these may contain the fault, so they are not part of the reference
UNATTENDED_QUANTILE = 0.98
TIMER_QUANTILE = 0.2  # of a time of day; a load that recurs on nearly all days may have a timer
MIN_WEEKLY_TIMER_KW = 2.0  # such as the disinfection of a hot-water tank
# By duration in hours, the minimum excess over the unattended load that must last throughout.
MIN_EXCESS_KW = {1: 0.4, 2: 0.2, 3: 0.1}
MIN_PEAK_EXCESS_KW = 1.0  # in a single minute, as of a kettle
MIN_RATIO = 1.3
RECOVERY_HOURS = 6
UNATTENDED_CATEGORIES = ("hvac", "water_heating", "refrigeration")


class AwayDetector(Detector):
    """Compares each hour of an absence with the nights, the timers and the absence so far."""

    kinds = (FaultKind.AWAY,)

    def read_kwh(self, from_s: int, until_s: int) -> Floats:
        kwh = super().read_kwh(from_s, until_s)
        for name in self.home.submeters:
            if infer_category(name) in UNATTENDED_CATEGORIES:
                kwh = kwh - self.home.readings.read_kwh(name, from_s, until_s)
        return kwh

    def find_fault(self, now_s: int) -> Fault | None:
        if (period := self._find_period(now_s)) is None:
            return None
        away_hours = (now_s - period.from_s) // HOUR_S - DEPARTURE_HOURS
        kwh = self.read_last_kwh(REFERENCE_HOURS, now_s)
        is_reference = self._select_reference_hours(away_hours, now_s) & ~np.isnan(kwh)
        if away_hours < 1 or np.count_nonzero(is_reference) < MIN_REFERENCE_HOURS:
            return None
        if not (duration := self._find_unusual_duration(kwh, is_reference, away_hours, now_s)):
            return None
        expected_kw = statistics.compute_quantile(kwh[is_reference], 0.5)
        excess_kw = float(kwh[-duration:].mean()) - expected_kw
        threshold_kw = expected_kw + max(excess_kw / 2, min(MIN_EXCESS_KW.values()))
        since_s = now_s - duration * HOUR_S
        if not excess_kw > 0:
            return None
        return Fault(FaultKind.AWAY, self.subject, since_s, expected_kw, excess_kw, threshold_kw)

    def find_end_s(self, fault: Fault, now_s: int) -> int | None:
        if self._find_period(now_s) is None:
            return now_s - HOUR_S
        is_quiet = self.read_last_kwh(RECOVERY_HOURS, now_s) < fault.threshold
        # A thermostat or a timer may raise one of the hours.
        if not is_quiet[-1] or np.count_nonzero(~is_quiet) > 1:
            return None
        end_s = now_s - RECOVERY_HOURS * HOUR_S
        return end_s if end_s > fault.since_s else None

    def compute_excess_kwh(self, fault: Fault, until_s: int) -> Floats:
        return np.maximum(super().compute_excess_kwh(fault, until_s), 0)

    def _select_reference_hours(self, away_hours: int, now_s: int) -> Bools:
        """Return a mask of the last REFERENCE_HOURS in which the home was unattended."""
        ages = np.arange(REFERENCE_HOURS, 0, -1)
        local_hour = (now_s + get_utc_offset_s(now_s, self.home.zone)) // HOUR_S
        is_night = np.isin((local_hour - ages) % HOURS_PER_DAY, NIGHT_HOURS)
        is_selected = (ages <= away_hours) | (is_night & (away_hours < MIN_LEARNED_HOURS))
        # Use that has recurred after an alert has a timer or a thermostat.
        alerts = self.list_alerts(now_s)
        alerts = [alert for alert in alerts if alert.opened_s > now_s - away_hours * HOUR_S]
        values = self.mask_faults(np.ones(len(ages)), now_s, alerts if len(alerts) == 1 else ())
        is_reference: Bools = is_selected & (ages > RECENT_HOURS) & (values == 1)
        return is_reference

    def _find_unusual_duration(
        self, kwh: Floats, is_reference: Bools, away_hours: int, now_s: int
    ) -> int:
        """Return the number of hours at the end of `kwh` that prove unusual use, or 0."""
        weekly_kw = kwh[-HOURS_PER_WEEK - 3 : -HOURS_PER_WEEK + 2].max()
        if weekly_kw > MIN_WEEKLY_TIMER_KW and kwh[-1] > MIN_WEEKLY_TIMER_KW > kwh[-3]:
            return 0
        kw, _ = self.home.readings.read_minutes(self.subject, now_s - len(kwh) * HOUR_S, now_s)
        criteria = [(1, kw.max(axis=1).astype(np.float64), MIN_PEAK_EXCESS_KW)]
        criteria += [(n, kwh, min_kw) for n, min_kw in MIN_EXCESS_KW.items() if n <= away_hours]
        for duration, values, min_excess_kw in reversed(criteria):
            padded = np.concatenate([np.full(duration - 1, np.nan), values])
            levels_kw = statistics.compute_rolling_minima(padded, duration)
            days_kw = levels_kw.reshape(-1, HOURS_PER_DAY)[:-1]
            timers_kw = statistics.compute_column_quantiles(days_kw, TIMER_QUANTILE)
            has_timer = timers_kw > statistics.compute_quantile(timers_kw, 0.5) + min_excess_kw
            # A timer's load is expected only at its own time of day.
            untimed_kw = levels_kw[is_reference & ~np.resize(has_timer, len(kwh))]
            limit_kw = statistics.compute_quantile(untimed_kw, UNATTENDED_QUANTILE)
            timer_kw = timers_kw[-1]
            if away_hours >= MIN_LEARNED_HOURS:
                timer_kw = statistics.compute_quantile(
                    days_kw[-((away_hours - 1) // HOURS_PER_DAY) :, -1], TIMER_QUANTILE
                )
            if levels_kw[-1] > MIN_RATIO * np.fmax(limit_kw, timer_kw) + min_excess_kw:
                return duration
        return 0

    def _find_period(self, now_s: int) -> AwayPeriod | None:
        """Return the earliest absence that contains the whole hour before `now_s`."""
        periods = self.home.away_periods
        return min((p for p in periods if p.from_s + HOUR_S <= now_s <= p.until_s), default=None)
