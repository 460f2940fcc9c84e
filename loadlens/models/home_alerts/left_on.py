"""A heater or an oven that stays on for much longer than anything did in the last weeks."""

import re
from functools import lru_cache

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.always_on import FLOOR_QUANTILE
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.models.home_alerts import statistics
from loadlens.models.home_alerts.detector import Detector
from loadlens.models.home_alerts.faults import Fault, FaultKind
from loadlens.models.homes import MinutePower
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.models.submeters import infer_category

REFERENCE_HOURS = 4 * HOURS_PER_WEEK
MIN_REFERENCE_HOURS = 4 * HOURS_PER_DAY
MAX_EXCLUDED_ALERTS = 1  # a load that has caused more alerts within the reference is a habit
MIN_HOURS = 3
# Mains. By duration in hours, the minimum excess that must last throughout.
MIN_EXCESS_KW = {MIN_HOURS: 1.2, 4: 0.8, 5: 0.5, 7: 0.45}
MIN_RECORD_RATIO = 1.2  # relative to the highest level that the reference has held for as long
MIN_STEADY_MARGIN_KW, MIN_HOURLY_MARGIN_KW = 0.3, 0.6
# A thermostat switches at least MIN_SWITCHED_KW this often in every hour.
MIN_SWITCHED_KW, MIN_SWITCH_COUNT, MIN_SWITCHING_HOURS = 0.7, 5, 5
MAX_HEATER_KW = 3.3  # the limit of a socket; a larger load is typically a car
MAX_CHARGING_HOURS = 16
# Submeters.
MIN_ON_KW = 0.2
MIN_SUBMETER_HOURS = 4
MIN_DURATION_RATIO = 1.5  # relative to the longest use of the reference

_SWITCHED_HEATER = re.compile(r"(?<![a-z])iron|(space|fan|room|oil).?heater|^heater|radiator|sauna")


@lru_cache(maxsize=1024)
def can_be_left_on(submeter: str) -> bool:
    """Return False for a `submeter` whose appliance runs for long periods by design."""
    category = infer_category(submeter)
    is_automatic = category in ("refrigeration", "ev", "hvac", "laundry", "dishwasher")
    return not is_automatic or bool(_SWITCHED_HEATER.search(submeter.lower()))


class _LeftOnDetector(Detector):
    kinds = (FaultKind.LEFT_ON,)
    max_open_s = 7 * DAY_S

    def find_end_s(self, fault: Fault, now_s: int) -> int | None:
        return now_s if self.read_last_kwh(1, now_s)[0] < fault.threshold else None

    def _mask_recent_faults(self, values: Floats, now_s: int) -> Floats:
        from_s = now_s - len(values) * HOUR_S
        alerts = [a for a in self.list_alerts(now_s) if a.opened_s > from_s and not a.is_accepted]
        return self.mask_faults(values, now_s, alerts if len(alerts) <= MAX_EXCLUDED_ALERTS else ())


class LeftOnSubmeterDetector(_LeftOnDetector):
    """Compares the duration of a submetered appliance's use with its longest one."""

    def find_fault(self, now_s: int) -> Fault | None:
        if not self.read_last_kwh(MIN_SUBMETER_HOURS, now_s).min() > MIN_ON_KW:
            return None
        kwh = self.read_last_kwh(REFERENCE_HOURS, now_s)
        hour_count = statistics.count_trailing(kwh > MIN_ON_KW)
        reference_kwh = self._mask_recent_faults(kwh, now_s)[:-hour_count]
        # No oven is in use for this long, whereas another appliance's habits must be known.
        is_oven = infer_category(self.subject) == "kitchen" and hour_count < HOURS_PER_DAY
        if statistics.count_known(reference_kwh) < (1 if is_oven else MIN_REFERENCE_HOURS):
            return None
        longest_hours = statistics.count_longest_run(reference_kwh > MIN_ON_KW)
        if hour_count <= MIN_DURATION_RATIO * longest_hours:
            return None
        idle_kw = statistics.compute_quantile(reference_kwh, FLOOR_QUANTILE)
        excess_kw = statistics.compute_quantile(kwh[-hour_count:], 0.5) - idle_kw
        since_s = now_s - hour_count * HOUR_S
        return Fault(FaultKind.LEFT_ON, self.subject, since_s, idle_kw, excess_kw, MIN_ON_KW)


class LeftOnMainsDetector(_LeftOnDetector):
    """Finds a load that lasts for hours in the part of mains that no submeter measures."""

    def read_kwh(self, from_s: int, until_s: int) -> Floats:
        kwh = super().read_kwh(from_s, until_s)
        for name in self.home.submeters:
            kwh = kwh - np.fmax(self.home.readings.read_kwh(name, from_s, until_s), 0)
        return kwh

    def find_fault(self, now_s: int) -> Fault | None:
        min_excess_kw = min(MIN_EXCESS_KW.values())
        if not self.read_last_kwh(MIN_HOURS, now_s).min() > min_excess_kw:
            return None
        week_kwh = self.read_last_kwh(HOURS_PER_WEEK, now_s)
        days_kwh = week_kwh.reshape(-1, HOURS_PER_DAY)
        usual_kwh = statistics.compute_column_quantiles(days_kwh[:-1], 0.4)
        excess_kwh = days_kwh[-1] - usual_kwh
        durations = [n for n, kw in MIN_EXCESS_KW.items() if excess_kwh[-n:].min() > kw / 2]
        is_away = any(
            alert.fault.kind == FaultKind.AWAY and alert.is_open_at(now_s)
            for alert in self.home.alerts
        )
        if not durations or is_away:
            return None
        # The week in memory rejects most candidates, so that the older weeks are rarely read.
        for hour_count in (HOURS_PER_WEEK, REFERENCE_HOURS):
            kwh = self.read_last_kwh(hour_count, now_s)
            if statistics.count_known(kwh[:-HOURS_PER_DAY]) < MIN_REFERENCE_HOURS:
                return None
            durations = self._select_record_durations(kwh, usual_kwh, durations, now_s)
            if not durations:
                return None
        return self._build_fault(week_kwh, usual_kwh, durations[0], now_s)

    def compute_excess_kwh(self, fault: Fault, until_s: int) -> Floats:
        return np.clip(super().compute_excess_kwh(fault, until_s), 0, fault.excess_kw)

    def _select_record_durations(
        self, kwh: Floats, usual_kwh: Floats, durations: list[int], now_s: int
    ) -> list[int]:
        """Return those of `durations` for which the last hours set a record within `kwh`."""
        kw = self._read_minutes(len(kwh), now_s)
        lowest_kw = kw.reshape(len(kwh), 4, -1).mean(axis=2, dtype=np.float64).min(axis=1)
        floor_kw = statistics.compute_quantile(lowest_kw[-HOURS_PER_WEEK:], 0.25)
        # A constant heater raises even the pauses of a heat pump. One with a thermostat raises
        # only the hourly energy, and switches regularly.
        steady_kw, hourly_kw, switch_counts = (
            self._mask_recent_faults(values, now_s)
            for values in (
                lowest_kw - floor_kw,
                kwh - np.resize(usual_kwh, len(kwh)),
                (np.abs(np.diff(kw)) > MIN_SWITCHED_KW).sum(axis=1) + 0 * kwh,
            )
        )
        return [
            n
            for n in durations
            if _is_record(steady_kw, n, MIN_EXCESS_KW[n], MIN_STEADY_MARGIN_KW)
            or _is_record(hourly_kw, n, MIN_EXCESS_KW[n], MIN_HOURLY_MARGIN_KW)
            or (n >= MIN_SWITCHING_HOURS and _is_record(switch_counts, n, MIN_SWITCH_COUNT, 2))
        ]

    def _read_minutes(self, hour_count: int, now_s: int) -> MinutePower:
        read_minutes, from_s = self.home.readings.read_minutes, now_s - hour_count * HOUR_S
        kw = read_minutes(self.subject, from_s, now_s)[0]
        for name in self.home.submeters:
            kw = kw - np.fmax(read_minutes(name, from_s, now_s)[0], 0)
        return kw

    def _build_fault(
        self, kwh: Floats, usual_kwh: Floats, duration: int, now_s: int
    ) -> Fault | None:
        floor_kw = statistics.compute_quantile(kwh[:-HOURS_PER_DAY], 0.25)
        excess_kw = min(
            float(kwh[-duration:].min()) - floor_kw,
            statistics.compute_quantile((kwh[-HOURS_PER_DAY:] - usual_kwh)[-duration:], 0.5),
        )
        threshold_kw = floor_kw + excess_kw / 2
        hour_count = statistics.count_trailing(kwh > floor_kw + 0.75 * excess_kw)
        if excess_kw > MAX_HEATER_KW and hour_count < MAX_CHARGING_HOURS:
            return None
        since_s = now_s - hour_count * HOUR_S
        return Fault(FaultKind.LEFT_ON, self.subject, since_s, floor_kw, excess_kw, threshold_kw)


def _is_record(values: Floats, duration: int, min_level: float, margin: float) -> bool:
    """Return whether the last `duration` hourly `values` stay above those of all earlier days."""
    level = values[-duration:].min()
    if not level >= min_level:
        return False
    levels = statistics.compute_rolling_minima(values[:-MAX_CHARGING_HOURS], duration)
    return bool(level > MIN_RECORD_RATIO * np.fmax.reduce(levels) + margin)
