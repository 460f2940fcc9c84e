"""Inject faults into measured homes, and report the share found and the false alerts per month.

Usage: python -m benchmarks.home_alerts [development|test]
The thresholds were chosen on the development fold of scripts/appliance_model/corpus.py.
"""

import re
import sys
import time
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.support import print_table, require_data_directory
from loadlens.models.home_alerts.faults import AwayPeriod, FaultKind
from loadlens.models.home_alerts.statistics import compute_quantile
from loadlens.pipeline.home_alerts import compute_alert_update, write_alert_update
from loadlens.pipeline.home_estimation import read_home_week
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import database, home_alerts, sites
from loadlens.store.jobs import Job
from scripts.appliance_model.corpus import read_corpus
from tests.support.home_readings import DAY, START_S, detect_alerts, make_home_kw
from tests.support.installation import MONDAY_S, OfflinePipeline, write_config
from tests.support.minute_homes import format_minute_home, make_minute_messages

TRIALS_PER_HOME = {1: 12, 5: 12, 15: 6, 60: 4}  # by step in minutes, for each fault
MIN_HISTORY_HOURS, HISTORY_HOURS = 7 * 24, 35 * 24
MIN_COVERAGE = 0.9  # of a trial's hours, and of the week before them
HOURS_PER_MONTH = 730.5
STEP_NAMES = {1: "1 minute", 5: "5 minutes", 15: "15 minutes", 60: "1 hour"}
MIN_ABSENCE_DAYS = 3
MIN_VISIT_KWH = 1.0


class Home(NamedTuple):
    name: str
    step_minutes: int
    kw: dict[str, np.ndarray]  # mains and the submeters, as (hours, steps per hour)
    absences: list[range]  # hours


class Scenario(NamedTuple):
    """`kind` must open within `hour_count` hours, which is also the duration of the fault."""

    name: str
    kind: FaultKind
    hour_count: int
    submeter: str | None = None
    is_metered: bool = False


SCENARIOS = [
    Scenario("Fridge runs without a pause, submeter", FaultKind.FRIDGE_RUNNING, 48, "fridge", True),
    Scenario("Fridge stops, submeter", FaultKind.FRIDGE_STOPPED, 24, "fridge", True),
    Scenario("Fridge runs without a pause, mains", FaultKind.FRIDGE_RUNNING, 48, "fridge"),
    Scenario("Fridge stops, mains", FaultKind.FRIDGE_STOPPED, 48, "fridge"),
    Scenario("Always-on rises by 120 W", FaultKind.ALWAYS_ON, 96),
    Scenario("Oven left on, submeter", FaultKind.LEFT_ON, 8, "oven", True),
    Scenario("Oven left on, mains", FaultKind.LEFT_ON, 8),
    Scenario("Heater left on, mains", FaultKind.LEFT_ON, 8),
]


def select_homes(recordings, fold):
    """Return the measured homes of `fold`. Sceaux, which trained no detector, is a test home."""
    homes = []
    for recording in recordings:
        is_used = re.match(r"ampds2|ukdale|ideal|refit|wpuq|opsd|sceaux", recording.name)
        is_development = recording.fold == "development"
        # The appliance model trains on these hourly homes, so they have no fold.
        if recording.name.startswith("refit-unidentified"):
            is_development = int(recording.name.rpartition("-")[2]) % 2 == 1
        if not is_used or recording.mains_kw is None or is_development != (fold == "development"):
            continue
        kw = {"mains": recording.mains_kw}
        for (category, _), device_kw in sorted(recording.devices_kw.items(), reverse=True):
            if category == "refrigeration" and np.nanmean(device_kw) > 0.01:
                kw.setdefault("fridge", device_kw)
        if (kitchen_kw := recording.sum_categories().get("kitchen")) is not None:
            kw["oven"] = kitchen_kw
        kw = {name: values.reshape(-1, 60 // recording.step_minutes) for name, values in kw.items()}
        if np.isfinite(kw["mains"].mean(axis=1)).sum() > 2 * MIN_HISTORY_HOURS:
            homes.append(Home(recording.name, recording.step_minutes, kw, find_absences(recording)))
    return homes + [
        home._replace(
            step_minutes=5, kw={name: average_steps(kw, 5) for name, kw in home.kw.items()}
        )
        for home in homes
        if home.step_minutes == 1
    ]


def average_steps(kw, count):
    """Return the means of each `count` consecutive values along the last axis of `kw`."""
    return kw.reshape(*kw.shape[:-1], -1, count).mean(axis=-1)


def select_fridges(recordings, fold):
    """Return every second tracebase fridge that cycles, as the kW of its complete days."""
    fridges = []
    for recording in recordings:
        if recording.name.startswith("tracebase-refrigerator"):
            days_kw = next(iter(recording.devices_kw.values())).reshape(-1, 1440)
            days_kw = days_kw[np.isfinite(days_kw).mean(axis=1) > 0.99]
            if len(days_kw) >= 2:
                fridges.append(np.nan_to_num(days_kw).ravel())
    return [kw for kw in fridges[fold != "development" :: 2] if (kw < 0.02).mean() > 0.1]


def find_absences(recording):
    """Return the runs of days on which no appliance that needs a person was used.

    WPuQ has one household circuit, and there a day counts if its peak is under a quarter of usual.
    """
    categories_kw = recording.sum_categories()
    if recording.name.startswith("wpuq"):
        attended_kw = recording.mains_kw - categories_kw["hvac"]
    elif "kitchen" in categories_kw:
        attended_kw = sum(categories_kw.get(c, 0) for c in ("kitchen", "laundry", "dishwasher"))
    else:
        return []
    days_kw = attended_kw.reshape(-1, 1440 // recording.step_minutes)
    peaks_kw = np.fmax.reduce(days_kw, axis=1)
    is_known = np.isfinite(days_kw + recording.mains_kw.reshape(days_kw.shape)).mean(axis=1) > 0.9
    is_empty = is_known & (peaks_kw < np.nanmedian(peaks_kw) / 4)
    if (television_kw := recording.devices_kw.get(("electronics", "television"))) is not None:
        is_empty &= np.fmax.reduce(television_kw.reshape(days_kw.shape), axis=1) < 0.1
    bounds = np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).reshape(-1, 2)
    return [
        range(24 * first, 24 * end)
        for first, end in bounds.tolist()
        if end - first >= MIN_ABSENCE_DAYS and 24 * first >= MIN_HISTORY_HOURS
    ]


def generate_fault_kw(scenario, channel_kw, step_minutes, first_hour, rng):
    """Return the kW that the fault adds, for the rows of `channel_kw` from `first_hour`."""
    faulty_kw = channel_kw[first_hour:]
    if scenario.kind == FaultKind.FRIDGE_STOPPED:
        return -faulty_kw
    if scenario.kind == FaultKind.FRIDGE_RUNNING:
        week_kw = channel_kw[first_hour - MIN_HISTORY_HOURS : first_hour].ravel()
        running_kw = compute_quantile(week_kw[week_kw > np.nanmean(week_kw)], 0.5)
        # No interval of a coarse series may have run throughout. This assumes a duty cycle of 50%.
        return (running_kw if step_minutes <= 5 else 2 * np.nanmean(week_kw)) - faulty_kw
    minutes = np.arange(60 * len(faulty_kw))
    if scenario.kind == FaultKind.ALWAYS_ON:
        kw = np.full(len(minutes), 0.12)
    elif scenario.name.startswith("Heater"):
        kw = rng.uniform(1, 2.5) * (minutes >= 20)
    else:  # 15 minutes of preheating, and then a thermostat
        is_on = minutes / rng.uniform(4, 15) % 1 < rng.uniform(0.25, 0.45)
        kw = rng.uniform(2, 3) * (minutes >= 20) * ((minutes < 35) | is_on)
    return kw.reshape(*faulty_kw.shape, step_minutes).mean(axis=2)


def iter_trials(home, scenario, fridges):
    """Yield (group, unchanged channels, faulty channels, first faulty hour) at random times."""
    group = STEP_NAMES[home.step_minutes]
    is_added = scenario.submeter == "fridge" and "fridge" not in home.kw and home.step_minutes <= 5
    if scenario.submeter and not (scenario.submeter in home.kw or is_added):
        return
    if scenario.submeter and not scenario.is_metered and home.step_minutes > 5:
        return
    channel = "mains" if is_added else scenario.submeter or "mains"
    is_known = np.isfinite((home.kw["mains"] + home.kw[channel]).mean(axis=1))
    rng = np.random.default_rng(zlib.crc32(f"{home.name} {scenario.name}".encode()))
    trial_count = 0
    for hour in rng.permutation(np.arange(MIN_HISTORY_HOURS, len(is_known) - scenario.hour_count)):
        parts = is_known[hour - MIN_HISTORY_HOURS : hour], is_known[hour:][: scenario.hour_count]
        if min(part.mean() for part in parts) < MIN_COVERAGE:
            continue
        first = max(hour - HISTORY_HOURS, 0) // 24 * 24
        kw = {name: values[first : hour + scenario.hour_count] for name, values in home.kw.items()}
        if is_added:
            fridge_kw = average_steps(fridges[trial_count % len(fridges)], home.step_minutes)
            kw["fridge"] = np.resize(fridge_kw, kw["mains"].shape)
            kw["mains"] = kw["mains"] + kw["fridge"]
        source_kw = kw[scenario.submeter or "mains"]
        added_kw = np.zeros_like(source_kw)
        added_kw[hour - first :] = generate_fault_kw(
            scenario, source_kw, home.step_minutes, hour - first, rng
        )
        kw = {name: kw[name] for name in ["mains", *[scenario.submeter] * scenario.is_metered]}
        faulty_kw = {name: values + added_kw for name, values in kw.items()}
        yield group + ", added fridge" * is_added, kw, faulty_kw, int(hour - first)
        trial_count += 1
        if trial_count == TRIALS_PER_HOME[home.step_minutes]:
            return


def run_trial(home, kind, clean_kw, faulty_kw, first_hour, away_periods=()):
    """Return the hours until an alert of `kind` opens, or None, and whether any alert opens.

    An alert does not count if its kind also opens without the fault.
    """
    clean, faulty = (
        detect_alerts(kw, home.step_minutes, away_periods, first_hour)
        for kw in (clean_kw, faulty_kw)
    )
    caused = [alert for alert in faulty if all(alert.kind != other.kind for other in clean)]
    delays = [(a.opened_s - START_S) // 3600 - first_hour for a in caused if a.kind == kind]
    return min(delays, default=None), bool(caused)


def iter_visit_results(home):
    """Copy 18:00 to 21:00 of a day with at least MIN_VISIT_KWH to three times of each absence."""
    rng = np.random.default_rng(zlib.crc32(home.name.encode()))
    mains_kw = home.kw["mains"]
    days_kw = mains_kw.reshape(-1, 24, mains_kw.shape[1])
    visits_kw = np.maximum(days_kw[:, 18:21] - np.median(days_kw[:, :6], (1, 2), keepdims=True), 0)
    visits_kw = visits_kw[visits_kw.mean(axis=2).sum(axis=1) >= MIN_VISIT_KWH]
    for absence in home.absences * 3:
        hour = int(rng.integers(absence.start + 12, absence.stop - 3))
        faulty_kw = mains_kw[: hour + 3].copy()
        faulty_kw[hour:] += rng.choice(visits_kw)
        channels = {"mains": mains_kw[: hour + 3]}, {"mains": faulty_kw}
        yield run_trial(home, FaultKind.AWAY, *channels, hour, convert_absences(home))


def convert_absences(home):
    return [AwayPeriod(START_S + 3600 * a.start, START_S + 3600 * a.stop) for a in home.absences]


def iter_detection_rows(homes, fridges):
    for scenario in SCENARIOS:
        results = defaultdict(list)
        for home in homes:
            for group, *trial in iter_trials(home, scenario, fridges):
                results[group].append(run_trial(home, scenario.kind, *trial))
        yield from summarize_trials(scenario.name, results)
    results = defaultdict(list)
    for home in homes:
        results[STEP_NAMES[home.step_minutes]] += iter_visit_results(home)
    yield from summarize_trials("An evening's use while away", results)


def summarize_trials(name, results_by_group):
    for group, results in sorted(results_by_group.items()):
        if results:
            delays = [delay for delay, _ in results if delay is not None]
            shares = len(delays) / len(results), np.mean([has_alert for _, has_alert in results])
            median = np.median(delays) if delays else ""
            yield name, group, len(results), *(f"{share:.0%}" for share in shares), median


def iter_false_alert_rows(homes):
    """Count every alert in the unchanged homes as false, with their absences declared."""
    counts, months, home_counts = defaultdict(Counter), Counter(), Counter()
    for home in homes:
        variants = {"mains": {"mains": home.kw["mains"]}, "with submeters": home.kw}
        for variant, kw in list(variants.items())[: len(home.kw)]:
            group = f"{STEP_NAMES[home.step_minutes]}, {variant}"
            alerts = detect_alerts(kw, home.step_minutes, convert_absences(home))
            counts[group].update(alert.kind for alert in alerts)
            months[group] += np.isfinite(kw["mains"].mean(axis=1)).sum() / HOURS_PER_MONTH
            home_counts[group] += 1
    for group, by_kind in sorted(counts.items()):
        rate = f"{by_kind.total() / months[group]:.2f}"
        yield (
            group,
            home_counts[group],
            round(months[group]),
            rate,
            *map(by_kind.__getitem__, FaultKind),
        )


def measure_cpu_ms(directory, step_minutes):
    """Return the CPU time of the alerts in one live hour of a generated home with five weeks."""
    entry = format_minute_home("a", period=f"{step_minutes}m")
    pipeline = OfflinePipeline(write_config(directory, entry))
    db, kw, total_s = pipeline.db, {"mains": make_home_kw(39)["mains"]}, 0
    pipeline.ingest_messages(make_minute_messages(kw, range(37 * DAY), step=step_minutes))
    site = sites.get_site_by_id(db, "a")
    home_alerts.set_checked_until(db, site.key, site.closed_until_s)
    for minute in range(37 * DAY, 39 * DAY, 60):
        minutes = range(minute, minute + 60)
        pipeline.ingest_messages(make_minute_messages(kw, minutes, step=step_minutes))
        site = sites.get_site_by_id(db, "a")
        job = Job(site.key, MONDAY_S + 35 * 86400, site.closed_until_s - 3600, 0)
        week = read_home_week(db, site, job)
        with database.write_transaction(db):
            started_s = time.process_time()
            update = compute_alert_update(db, pipeline.config, week)
            write_alert_update(db, Outbox(pipeline.config), update)
            total_s += time.process_time() - started_s
    return 1000 * total_s / 48


def iter_cpu_rows():
    for step_minutes in (15, 5):
        with TemporaryDirectory() as directory:
            yield STEP_NAMES[step_minutes], measure_cpu_ms(Path(directory), step_minutes)


def main(fold="test"):
    recordings = read_corpus(require_data_directory())
    homes = select_homes(recordings, fold)
    absent_days = sum(len(absence) for home in homes for absence in home.absences) // 24
    print(f"{fold}: {', '.join(home.name for home in homes)}; {absent_days} days of absence\n")
    print_table(
        ("Fault", "Readings", "Trials", "Found", "As any kind", "Median hours"),
        iter_detection_rows(homes, select_fridges(recordings, fold)),
    )
    print_table(
        ("Readings", "Homes", "Months", "False alerts a month", *FaultKind),
        iter_false_alert_rows(homes),
    )
    print_table(("Readings", "CPU ms per home-hour"), iter_cpu_rows())


if __name__ == "__main__":
    main(*sys.argv[1:])
