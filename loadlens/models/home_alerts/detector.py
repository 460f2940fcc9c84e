"""The interface of a fault detector, and that of the readings which it evaluates.

A detector keeps no state. Its result at `now_s` depends only on earlier readings and alerts, so it
is the same after a restart and for any batch size. All times are hour boundaries in Unix seconds.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import ClassVar, Protocol

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.alert_episodes import Outcome
from loadlens.models.home_alerts.faults import AwayPeriod, Fault, FaultKind, HomeAlert
from loadlens.models.homes import MinutePower
from loadlens.models.readings import HOUR_S, WEEK_S


class HomeReadings(Protocol):
    """A home's hours in [from_s, until_s). NaN is unknown, and `mains` is the gross load."""

    def read_kwh(self, channel: str, from_s: int, until_s: int) -> Floats:
        """Return the kWh of the fully measured hours of `channel`."""
        ...

    def read_unheated_kwh(self, from_s: int, until_s: int) -> Floats:
        """Return the hourly load from which the always-on load is computed."""
        ...

    def read_minutes(self, channel: str, from_s: int, until_s: int) -> tuple[MinutePower, Ints]:
        """Return the (n, 60) kW of `channel`, and each hour's resolution in seconds."""
        ...

    def get_resolution_s(self, hour_s: int) -> int:
        """Return the resolution of mains in the hour at `hour_s`, without decoding any minutes."""
        ...

    def read_prices(self, from_s: int, until_s: int) -> Floats:
        """Return the price of a kWh that is consumed in each hour."""
        ...


@dataclass(frozen=True)
class MonitoredHome:
    """The inputs of the detectors. `alerts` is in order of opening, and the monitor extends it."""

    readings: HomeReadings
    zone: tzinfo
    submeters: Sequence[str]
    away_periods: Sequence[AwayPeriod]
    alerts: list[HomeAlert]


@dataclass(frozen=True)
class Detector(ABC):
    """Detects the faults of `kinds` in the channel `subject` of `home`."""

    home: MonitoredHome
    subject: str

    kinds: ClassVar[tuple[FaultKind, ...]]
    check_hours: ClassVar[Sequence[int]] = range(24)  # local hours at whose start it runs
    max_open_s: ClassVar[int] = 4 * WEEK_S  # a longer fault is accepted as normal

    @abstractmethod
    def find_fault(self, now_s: int) -> Fault | None:
        """Return the fault that is in progress at `now_s`, if any."""

    @abstractmethod
    def find_end_s(self, fault: Fault, now_s: int) -> int | None:
        """Return the time at which `fault` ended, or None if it may continue at `now_s`."""

    def compute_excess_kwh(self, fault: Fault, until_s: int) -> Floats:
        """Return the energy that `fault` added in each hour from its start to `until_s`."""
        return self.read_kwh(fault.since_s, until_s) - fault.expected_kw

    def read_kwh(self, from_s: int, until_s: int) -> Floats:
        """Return the hourly kWh that the detector evaluates."""
        return self.home.readings.read_kwh(self.subject, from_s, until_s)

    def read_last_kwh(self, hour_count: int, until_s: int) -> Floats:
        """Return `read_kwh` for the `hour_count` hours before `until_s`."""
        return self.read_kwh(until_s - hour_count * HOUR_S, until_s)

    def list_alerts(self, before_s: int) -> list[HomeAlert]:
        """Return the detector's alerts that opened before `before_s`."""
        return [
            alert
            for alert in self.home.alerts
            if alert.fault.kind in self.kinds and alert.fault.subject == self.subject
            if alert.opened_s < before_s
        ]

    def mask_faults(self, values: Floats, until_s: int, alerts: Sequence[HomeAlert]) -> Floats:
        """Return the hourly `values` that end at `until_s`, with NaN where they are not normal.

        That is during each of `alerts` unless it was false, and before an accepted one.
        """
        masked = values.copy()
        start_s = until_s - HOUR_S * np.arange(len(values), 0, -1)
        for alert in alerts:
            if alert.is_accepted:
                masked[start_s < alert.fault.since_s] = np.nan
            elif alert.closed_s and alert.outcome == Outcome.RECOVERED and not alert.is_false:
                masked[(alert.fault.since_s <= start_s) & (start_s < alert.closed_s)] = np.nan
        return masked
