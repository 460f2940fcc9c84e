"""The `HomeReadings` of arrays, for running the home detectors without a store."""

from datetime import UTC

import numpy as np

from loadlens.models.alert_episodes import build_alert_episodes
from loadlens.models.home_alerts.detector import MonitoredHome
from loadlens.models.home_alerts.monitor import HomeMonitor

START_S = 1_740_960_000  # Monday 3 March 2025, 00:00 UTC
PRICE = 0.3
DAY = 1440  # minutes
# (earliest hour, latest hour, mean minutes, mean kW)
DAILY_USES = [(6, 8, 3, 2), (12, 16, 4, 2), (17, 19, 45, 1.5), (18, 20, 180, 0.2), (8, 16, 60, 0.5)]


class ArrayReadings:
    """`kw_by_channel` has the kW of each `step_minutes` from START_S."""

    def __init__(self, kw_by_channel, step_minutes=1):
        self.step_minutes = step_minutes
        self.kw = {name: kw.reshape(-1, 60 // step_minutes) for name, kw in kw_by_channel.items()}
        self.kwh = {name: kw.mean(axis=1, dtype=float) for name, kw in self.kw.items()}

    def read_kwh(self, channel, from_s, until_s):
        return _select_hours(self.kwh[channel], from_s, until_s)

    def read_unheated_kwh(self, from_s, until_s):
        return self.read_kwh("mains", from_s, until_s)

    def read_minutes(self, channel, from_s, until_s):
        kw = np.repeat(_select_hours(self.kw[channel], from_s, until_s), self.step_minutes, axis=1)
        return kw, np.full(len(kw), 60 * self.step_minutes)

    def get_resolution_s(self, hour_s):
        return 60 * self.step_minutes

    def read_prices(self, from_s, until_s):
        return np.full((until_s - from_s) // 3600, PRICE)


def detect_alerts(kw_by_channel, step_minutes=1, away_periods=(), first_hour=0, disabled_kinds=()):
    """Return the alerts from `first_hour` on as episodes, in order of opening."""
    readings = ArrayReadings(kw_by_channel, step_minutes)
    submeters = sorted(kw_by_channel.keys() - {"mains"})
    monitor = HomeMonitor(MonitoredHome(readings, UTC, submeters, away_periods, []), disabled_kinds)
    until_s = START_S + 3600 * len(readings.kwh["mains"])
    points = monitor.check_hours(START_S + 3600 * first_hour, until_s)
    return sorted(build_alert_episodes(points), key=lambda episode: episode.opened_s)


def _select_hours(values, from_s, until_s):
    first, end = (from_s - START_S) // 3600, (until_s - START_S) // 3600
    if first >= 0:
        return values[first:end]
    padding = np.full((min(end, 0) - first, *values.shape[1:]), np.nan, values.dtype)
    return np.concatenate([padding, values[: max(end, 0)]])


def make_home_kw(day_count, seed=0, away_days=()):
    """Return kW by minute of `mains` and of its `fridge`, which takes 90 W at a duty of 33%."""
    rng = np.random.default_rng(seed)
    cycles = [np.arange(length) < length / 3 for length in rng.integers(42, 49, 40 * day_count)]
    fridge_kw = 0.09 * np.concatenate(cycles)[: day_count * DAY]
    mains_kw = 0.114 + fridge_kw + rng.normal(0, 0.002, len(fridge_kw))
    for day, day_kw in enumerate(mains_kw.reshape(-1, DAY)):
        for earliest, latest, minute_count, kw in DAILY_USES * (day not in away_days):
            first = rng.integers(60 * earliest, 60 * latest)
            end = first + round(minute_count * rng.uniform(0.7, 1.3))
            day_kw[first:end] += kw * rng.uniform(0.7, 1.3)
    return {"mains": mains_kw, "fridge": fridge_kw}
