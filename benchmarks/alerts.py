"""Detection rate and false-alert rate, compared with a time-of-week and temperature regression."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import _buildings, _regression
from benchmarks._buildings import Site
from benchmarks.support import print_table, require_data_directory
from loadlens.models.alert_episodes import AlertEpisode
from loadlens.models.buildings import Records
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, WEEK_S
from loadlens.simulator.building_faults import (
    BUILDING_FAULT_KINDS,
    BuildingFault,
    inject_building_faults,
)
from tests.support.habits import LearnerHarness, get_units, to_rows

FIRST_SEED = 100
LEARNING_PERIOD_S, FIRST_FAULT_DELAY_S = 2 * WEEK_S, 3 * WEEK_S
DETECTION_GRACE_S = HOUR_S  # an alert that opens this long after a fault's end still detects it
SAME_ALERT_WINDOW_S = 2 * HOUR_S
THRESHOLDS = np.geomspace(1, 100, 50)


class Alert(NamedTuple):
    subject: str
    variables: set[str]
    opened_s: int  # the end of the record that opened it
    closed_s: float


Detector = Callable[[Records], list[Alert]]


def detect_with_learner(records: Records, zone: str = "UTC", **settings: int) -> list[Alert]:
    """Return the alerts that loadlens opens on `records`."""
    harness = LearnerHarness(get_units(records), zone, **settings)
    harness.ingest_rows(to_rows(records))
    return to_alerts(harness.episodes)


def to_alerts(episodes: list[AlertEpisode]) -> list[Alert]:
    return [
        Alert(a.subject, set(a.variables), a.opened_s + QUARTER_S, a.closed_s or np.inf)
        for a in episodes
    ]


def build_regression_detector(site: Site) -> Detector:
    """Fit to the unmodified records, with the lowest threshold that gives one alert per week."""
    baselines = _regression.fit_baselines(site.records, site.outdoor_variable)

    def detect_alerts(records: Records, threshold: float) -> list[Alert]:
        end_s = (site.records.start_s + QUARTER_S).tolist()
        intervals = sorted(
            (end_s[first], end_s[last], name)
            for name, (mean, std) in baselines.items()
            for first, last in _regression.find_alert_intervals(
                (records.columns[name] - mean) / std, threshold
            )
        )
        alerts: list[Alert] = []
        for opened_s, closed_s, name in intervals:  # grouped like the learner's alerts
            if alerts and opened_s - alerts[-1].opened_s <= SAME_ALERT_WINDOW_S:
                alerts[-1].variables.add(name)
            else:
                alerts.append(Alert(name, {name}, opened_s, closed_s))
        return alerts

    week_count = count_monitored_weeks(site.records, 0, np.inf)
    counts = [len(detect_alerts(site.records, threshold)) for threshold in THRESHOLDS]
    index = max((i + 1 for i, count in enumerate(counts) if count > week_count), default=0)
    return partial(detect_alerts, threshold=THRESHOLDS[index])


def is_detected(fault: BuildingFault, alerts: list[Alert], control_alerts: list[Alert]) -> bool:
    """Return whether one of `alerts` matches `fault` and has no counterpart in `control_alerts`."""
    return any(
        fault.start_s < alert.opened_s <= fault.end_s + DETECTION_GRACE_S
        and alert.variables.intersection(fault.variables)
        and not any(
            control.subject == alert.subject
            and control.opened_s - SAME_ALERT_WINDOW_S <= alert.opened_s <= control.closed_s
            for control in control_alerts
        )
        for alert in alerts
    )


def count_monitored_weeks(records: Records, from_s: float, until_s: float) -> float:
    """Count the weeks in which the first variable has values, after the learning period."""
    valid_s = records.start_s[~np.isnan(next(iter(records.columns.values())))]
    from_s = max(from_s, valid_s[0] + LEARNING_PERIOD_S)
    return np.count_nonzero((valid_s >= from_s) & (valid_s < until_s)) * QUARTER_S / WEEK_S


def measure_site(site: Site) -> Iterator[list[object]]:
    """Yield a table row for each method and period."""
    from_s = site.records.start_s[0] + FIRST_FAULT_DELAY_S
    seeds = range(FIRST_SEED, FIRST_SEED + site.seed_count)
    runs = [inject_building_faults(site.records, site.roles, seed, from_s) for seed in seeds]
    periods = {"held out": (site.tuned_until_s, np.inf), "tuned on": (0, site.tuned_until_s)}
    detectors = {
        "loadlens": partial(detect_with_learner, zone=site.zone),
        "regression": build_regression_detector(site),
    }
    for method, detect_alerts in detectors.items():
        control_alerts = detect_alerts(site.records)
        outcomes = []
        for records, faults in runs:
            alerts = detect_alerts(records)
            outcomes += [(fault, is_detected(fault, alerts, control_alerts)) for fault in faults]
        for period, (start_s, end_s) in periods.items():
            in_period = [(f.kind, hit) for f, hit in outcomes if start_s <= f.start_s < end_s]
            if not in_period:
                continue
            injected = Counter(kind for kind, _ in in_period)
            detected = Counter(kind for kind, hit in in_period if hit)
            false_count = sum(start_s <= alert.opened_s < end_s for alert in control_alerts)
            yield [
                site.name,
                period,
                method,
                f"{detected.total() / injected.total():.0%}",
                *(
                    f"{detected[kind]}/{injected[kind]}" if injected[kind] else ""
                    for kind in BUILDING_FAULT_KINDS
                ),
                f"{false_count / count_monitored_weeks(site.records, start_s, end_s):.2f}",
            ]


def measure_all_columns(directory: Path) -> Iterator[list[object]]:
    """Yield the false-alert rate of two buildings with all of their variables."""
    steel_plant = _buildings.read_files(directory, "steel-plant.csv")
    for name, records in (
        ("Steel plant", steel_plant),
        ("House", _buildings.read_house(directory)),
    ):
        rate = len(detect_with_learner(records)) / count_monitored_weeks(records, 0, np.inf)
        yield [name, len(records.columns), f"{rate:.2f}"]


def measure_air_handler(directory: Path) -> Iterator[list[object]]:
    """Learn from three of the four normal days, then evaluate one other day as the fourth."""
    records = _buildings.read_files(directory, "air-handler-faults.csv.gz")
    *signals, label = records.columns
    days = records.start_s // DAY_S
    is_faulty = {day: records.columns[label][days == day].mean() > 0.5 for day in np.unique(days)}
    normal_days = [day for day in is_faulty if not is_faulty[day]]
    monday_s = _buildings.parse_date_s("2017-09-04")
    trial_counts, alert_counts = Counter(), Counter()
    for held_out_day in normal_days:
        training_days = [day for day in normal_days if day != held_out_day]
        for test_day in is_faulty.keys() - set(training_days):
            rows = [np.flatnonzero(days == day) for day in (*training_days, test_day)]
            start_s = np.concatenate(
                [monday_s + n * DAY_S + records.start_s[r] % DAY_S for n, r in enumerate(rows)]
            )
            columns = {name: records.columns[name][np.concatenate(rows)] for name in signals}
            trial = Records(columns, {}, start_s)
            alerts = detect_with_learner(trial, learning_days=len(training_days))
            trial_counts[is_faulty[test_day]] += 1
            alert_counts[is_faulty[test_day]] += bool(alerts)
    yield ["faulty", trial_counts[True], alert_counts[True]]
    yield ["normal", trial_counts[False], alert_counts[False]]


def main() -> None:
    directory = require_data_directory() / "buildings"
    kinds = [kind.replace("_", " ").capitalize() for kind in BUILDING_FAULT_KINDS]
    print_table(
        ["Building", "Weeks", "Method", "Detected", *kinds, "False alerts per week"],
        (row for site in _buildings.load_sites(directory) for row in measure_site(site)),
    )
    print_table(["Building", "Variables", "False alerts per week"], measure_all_columns(directory))
    print_table(["Air-handler days", "Trials", "With an alert"], measure_air_handler(directory))


if __name__ == "__main__":
    main()
