"""A `HabitLearner` with an in-memory store, and synthetic office records as rows."""

from bisect import bisect_left
from copy import copy
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.models.alert_episodes import build_alert_episodes
from loadlens.models.buildings import TEXT
from loadlens.models.habits.changes import RecordChange
from loadlens.models.habits.learner import HabitLearner
from loadlens.models.habits.settings import HabitSettings

MONDAY_S = 1_704_067_200  # 2024-01-01 00:00 UTC
OFFICE_UNITS = {"electricity": "kWh", "mode": TEXT}


class LearnerHarness:
    """Calls a learner as the building worker does, and collects its points."""

    def __init__(self, units, zone="UTC", **settings):
        self.units, self.zone, self.settings = units, ZoneInfo(zone), HabitSettings(**settings)
        self.learner = HabitLearner(self.settings, self.zone, units)
        self.records, self._starts_s = {}, []
        self.alerts, self._association_by_key = [], {}
        self.prices, self.baselines, self._stored_alerts = None, {}, {}

    @property
    def snapshot(self):
        return self.learner.get_snapshot()

    @property
    def opening_points(self):
        return [alert for alert in self.alerts if alert.active]

    @property
    def stored_alerts(self):
        """The alert points with their updates applied, as in the store."""
        return sorted(self._stored_alerts.values(), key=lambda point: point[:3])

    @property
    def episodes(self):
        """The alerts, ordered by their openings."""
        return sorted(build_alert_episodes(self.stored_alerts), key=lambda alert: alert.opened_s)

    @property
    def associations(self):
        """The last point of each rank that has a rule."""
        return [point for point in self._association_by_key.values() if point.count]

    def read_rows(self, from_s, until_s):
        starts_s = self._starts_s
        selected = starts_s[bisect_left(starts_s, from_s) : bisect_left(starts_s, until_s)]
        return [(start_s, self.records[start_s]) for start_s in selected]

    def store_rows(self, rows):
        self.records.update(rows)
        self._starts_s = sorted(self.records)

    def ingest_rows(self, rows, estimated=frozenset()):
        changes = [RecordChange(t, self.records.get(t), record, estimated) for t, record in rows]
        self.store_rows(rows)
        return self._collect_points(
            self.learner.apply_changes(changes, self.read_rows, self.prices)
        )

    def accept_anomalies(self, variable=None):
        now_s = self._starts_s[-1] + 900
        changes = self.learner.accept_anomalies(now_s, self.read_rows, self.stored_alerts, variable)
        return self._collect_points(changes)

    def restart_learner(self, units=None, **settings):
        self.units = units or self.units
        self.settings = HabitSettings(**self.settings.model_dump() | settings)
        saved_state = self.learner.serialize_state()
        self.learner = HabitLearner(self.settings, self.zone, self.units, saved_state)
        return self.ingest_rows([])

    def fork_learner(self):
        """Return an independent harness with this one's records, alerts and saved state."""
        fork = copy(self)
        fork.learner = HabitLearner(
            self.settings, self.zone, self.units, self.learner.serialize_state()
        )
        fork.records, fork.alerts, fork.baselines = dict(self.records), [*self.alerts], {}
        fork._stored_alerts, fork._association_by_key = dict(self._stored_alerts), {}
        return fork

    def _collect_points(self, changes):
        self.alerts += changes.alerts
        self._stored_alerts |= {point[:3]: point for point in changes.merge_alert_points()}
        self.baselines |= {hour[:2]: hour for hour in changes.baselines}
        self._association_by_key |= {point.key: point for point in changes.associations}
        return changes


def to_rows(records):
    """Convert columns to the store's (start_s, record) rows, dropping missing values."""
    values = zip(*(column.tolist() for column in records.columns.values()), strict=True)
    rows = [
        {n: v for n, v in zip(records.columns, row, strict=True) if v is not None and v == v}
        for row in values
    ]
    return [(t, row) for t, row in zip(records.start_s.tolist(), rows, strict=True) if row]


def get_units(records):
    return {
        name: TEXT if column.dtype == object else records.units.get(name, "")
        for name, column in records.columns.items()
    }


def get_time_s(day, hour=0.0):
    return MONDAY_S + round((24 * day + hour) * 3600)


def make_office_rows(first_day, end_day, closed_days=()):
    """5 kWh per quarter hour, and 20 kWh on weekdays from 08:00 to 18:00, plus seeded noise."""
    rows = []
    for day in range(first_day, end_day):
        noise = np.random.default_rng(day).normal(0, 0.15, 96).tolist()
        for slot in range(96):
            is_open = day % 7 < 5 and 32 <= slot < 72 and day not in closed_days
            record = {
                "electricity": 5 + 15 * is_open + noise[slot],
                "mode": "day" if is_open else "night",
            }
            rows.append((get_time_s(day, slot / 4), record))
    return rows


def edit_rows(rows, from_s, until_s, **edits):
    """Apply `edits`, a function per variable, to the rows in [`from_s`, `until_s`)."""
    return [
        (t, record | {name: edit(record.get(name)) for name, edit in edits.items()})
        if from_s <= t < until_s
        else (t, record)
        for t, record in rows
    ]


def add_load(rows, day, from_h=22, hours=6, kwh=6):
    """Add `kwh` to each quarter hour's electricity for `hours` from `from_h` on `day`."""
    interval_s = get_time_s(day, from_h), get_time_s(day, from_h + hours)
    return edit_rows(rows, *interval_s, electricity=lambda value: value + kwh)
