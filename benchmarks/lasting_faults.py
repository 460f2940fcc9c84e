"""Detection of steps, ramps and drops, and the accuracy of their excess, in real buildings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import _buildings
from benchmarks import alerts as short_faults
from benchmarks._buildings import Site
from benchmarks.support import print_table, require_data_directory
from loadlens.models.alert_episodes import AlertEpisode, Outcome
from loadlens.models.readings import DAY_S, HOUR_S, WEEK_S
from loadlens.simulator.building_faults import (
    BUILDING_FAULT_KINDS,
    LASTING_FAULTS,
    BuildingFault,
    inject_building_faults,
    inject_lasting_fault,
)
from tests.support.habits import LearnerHarness, get_units, to_rows

FAULT_WEEKS = (8, 22, 36)  # each fault starts at a random hour of one of these weeks
EXCESS_TOLERANCE = 0.2


class Trial(NamedTuple):
    """The alerts of one meter with and without one injected fault."""

    fault: BuildingFault
    alerts: list[AlertEpisode]  # those that are open at some time during the fault
    control_alerts: list[AlertEpisode]

    @property
    def new_alerts(self) -> list[AlertEpisode]:
        """The alerts that opened during the fault, and not within a day of then without it."""
        return [
            alert
            for alert in self.alerts
            if alert.opened_s >= self.fault.start_s
            and all(abs(alert.opened_s - other.opened_s) > DAY_S for other in self.control_alerts)
        ]

    @property
    def is_found(self) -> bool:
        return bool(self.new_alerts)

    @property
    def is_open(self) -> bool:
        return any(alert.closed_s is None for alert in self.alerts)

    @property
    def is_open_without_fault(self) -> bool:
        end_s = self.fault.end_s
        return any(a.opened_s < end_s <= (a.closed_s or end_s) for a in self.control_alerts)

    @property
    def has_false_recovery(self) -> bool:
        return any(a.outcome == Outcome.RECOVERED and a.kind != "surge" for a in self.new_alerts)

    @property
    def excess_error(self) -> float:
        """The relative error of the excess that the open alert reports."""
        alerts = [a for a in self.alerts if a.closed_s is None and a.kind != "surge"]
        kwh = sum(alert.evidence["excess_kwh"] or 0 for alert in alerts)
        return abs(kwh / self.fault.excess - 1)


def run_trials(site: Site, seed: int) -> tuple[list[Trial], list[AlertEpisode]]:
    """Return the trials of `site`, and the alerts on its unmodified records."""
    records, load, rng = site.records, site.roles.load, np.random.default_rng(seed)
    harness, first_row, runs = LearnerHarness(get_units(records)), 0, []
    for week in FAULT_WEEKS:
        start_s = int(records.start_s[0] + week * WEEK_S + rng.integers(168) * HOUR_S)
        end_row = int(records.start_s.searchsorted(start_s))
        harness.ingest_rows(to_rows(records.select_rows(slice(first_row, end_row))))
        first_row = end_row
        for kind in LASTING_FAULTS:
            faulty_records, fault = inject_lasting_fault(records, load, kind, start_s)
            fork = harness.fork_learner()
            fork.ingest_rows(to_rows(faulty_records))
            alerts = [a for a in fork.episodes if (a.closed_s or np.inf) >= start_s]
            runs.append((fault, [alert for alert in alerts if load in alert.variables]))
    harness.ingest_rows(to_rows(records.select_rows(slice(first_row, None))))
    control_alerts = [alert for alert in harness.episodes if load in alert.variables]
    return [Trial(*run, control_alerts) for run in runs if run[0].excess], harness.episodes


def summarize_trials(trials: Sequence[Trial]) -> Iterator[list[object]]:
    """Yield a table row for each kind of fault."""
    for kind in LASTING_FAULTS:
        selected = [trial for trial in trials if trial.fault.kind == kind]
        errors = [trial.excess_error for trial in selected if trial.is_open]
        fractions = [
            np.mean([getattr(trial, name) for trial in selected])
            for name in ("is_found", "is_open", "is_open_without_fault", "has_false_recovery")
        ]
        fractions += [np.median(errors), np.mean(np.less_equal(errors, EXCESS_TOLERANCE))]
        yield [kind.capitalize(), len(selected), *(f"{value:.0%}" for value in fractions)]


def run_short_faults(site: Site, seed: int, control: list[AlertEpisode]) -> list[tuple[str, bool]]:
    """Return the kind of each weekly fault of `benchmarks.alerts`, and whether it was detected."""
    from_s = site.records.start_s[0] + short_faults.FIRST_FAULT_DELAY_S
    records, faults = inject_building_faults(site.records, site.roles, seed, from_s)
    alerts, control_alerts = (
        short_faults.detect_with_learner(records),
        short_faults.to_alerts(control),
    )
    return [(f.kind, short_faults.is_detected(f, alerts, control_alerts)) for f in faults]


def main(is_tuned_on: bool = False) -> None:
    directory = require_data_directory() / "buildings"
    trials, rates, outcomes = [], [], Counter()
    for seed, site in enumerate(_buildings.load_hourly_sites(directory, is_tuned_on)):
        site_trials, alerts = run_trials(site, seed)
        trials += site_trials
        rates.append(len(alerts) / short_faults.count_monitored_weeks(site.records, 0, np.inf))
        outcomes.update(run_short_faults(site, seed, alerts))
    columns = ["Found", "Open at the end", "Open without the fault", "False recovery"]
    columns += ["Median excess error", "Excess within 20%"]
    print_table(["Fault", "Trials", *columns], summarize_trials(trials))
    print_table(
        ["Short fault", "Trials", "Detected"],
        (
            [kind, count, f"{outcomes[kind, True] / count:.0%}"]
            for kind in BUILDING_FAULT_KINDS
            if (count := outcomes[kind, True] + outcomes[kind, False])
        ),
    )
    print_table(
        ["Buildings", "False alerts per week", "Highest"],
        [[len(rates), f"{np.mean(rates):.2f}", f"{max(rates):.2f}"]],
    )


if __name__ == "__main__":
    main()
