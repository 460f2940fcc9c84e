"""The expected-load model beside OpenDSM, and the coverage of its intervals.

Every third building of buildings.csv is a test building, and no constant was chosen on those. The
peers' errors are those of peers.csv. If OPENDSM_PYTHON names a Python that has OpenDSM, its error
and CPU time are also measured here.
"""

import csv
import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.support import print_table, require_data_directory
from loadlens.arrays import Bools, Floats
from loadlens.files.building_load import read_building_load
from loadlens.models.baseline.load import HourlyLoad
from loadlens.models.baseline.model import fit_baseline
from loadlens.models.baseline.savings import CONFIDENCE_QUANTILE, Savings, estimate_savings
from loadlens.models.readings import DAY_S
from loadlens.models.work_calendar import WorkCalendar, build_calendar, get_date

PEERS = ("opendsm_hourly", "caltrack_hourly", "gradient_boosting", "hour_of_week_mean")
YEAR_DAYS = 366  # the two-year buildings start with 2016
PERIOD_DAYS = ((14, 7), (28, 28), (90, 90), (180, 90), (366, 90), (366, 365))  # fitted, reported
SAVED_FRACTION = 0.25


class Building(NamedTuple):
    name: str
    path: Path
    zone: str
    subset: str
    load: HourlyLoad
    calendar: WorkCalendar

    @property
    def day_indices(self) -> Floats:
        return self.load.local_s // DAY_S - self.load.local_s[0] // DAY_S

    @property
    def protocol(self) -> str:
        return "next_year" if self.day_indices[-1] > 700 else "week_holdout"

    def select_held_out_hours(self) -> Bools:
        if self.protocol == "next_year":
            return self.day_indices >= YEAR_DAYS
        weeks = [get_date(day).isocalendar().week for day in (self.load.local_s // DAY_S).tolist()]
        return np.array(weeks) % 4 == 0


class Score(NamedTuple):
    cv_rmse_percent: float
    cpu_s: float


def main() -> None:
    directory = require_data_directory() / "buildings/hourly"
    buildings = list(_read_buildings(directory))
    with (directory / "peers.csv").open() as file:
        peer_errors = {
            (row["building"], row["method"]): float(row["cv_rmse_percent"] or "nan")
            for row in csv.DictReader(file)
        }
    with threadpool_limits(1):
        scores = {building.name: _score_loadlens(building) for building in buildings}
        print("Median CV(RMSE) in percent, on the buildings that OpenDSM can fit:\n")
        print_table(
            ["Protocol", "Subset", "Buildings", "loadlens", *PEERS, "Below OpenDSM in"],
            _build_accuracy_rows(buildings, scores, peer_errors),
        )
        print("Coverage in percent, without an intervention:\n")
        header = ["Days fitted", "Days reported", "Subset", "Periods", "Hourly 80% interval"]
        header += ["Savings' 90% interval", "Guideline 14's", "Median ± %", "25% cut found"]
        print_table(header, _build_coverage_rows(buildings))
    if python := os.environ.get("OPENDSM_PYTHON"):
        _compare_cpu_times(python, buildings, scores)


def _read_buildings(directory: Path) -> Iterator[Building]:
    with (directory / "buildings.csv").open() as file:
        for index, row in enumerate(csv.DictReader(file)):
            path = directory / f"{row['building']}.csv.gz"
            subset = "test" if index % 3 == 2 else "development"
            load, calendar = read_building_load([path])[0], build_calendar(row["country"])
            yield Building(row["building"], path, row["timezone"], subset, load, calendar)


def _compute_cv_rmse_percent(actual_kwh: Floats, expected_kwh: Floats) -> float:
    return 100 * np.sqrt(np.nanmean((actual_kwh - expected_kwh) ** 2)) / np.nanmean(actual_kwh)


def _score_loadlens(building: Building) -> Score:
    load, is_held_out, times_s = building.load, building.select_held_out_hours(), []
    # The temperatures before a held-out hour are known, but its load and later years are not.
    fitted = load.select_rows(building.day_indices < YEAR_DAYS)
    first_row = max(is_held_out.argmax() - 72, 0)
    predicted = load.select_rows(slice(first_row, None))
    for _ in range(2):
        started_s = time.process_time()
        baseline = fit_baseline(fitted, building.calendar, is_held_out[: len(fitted)])
        expected_kwh = baseline.predict(predicted).expected_kwh[is_held_out[first_row:]]
        times_s.append(time.process_time() - started_s)
    return Score(_compute_cv_rmse_percent(load.kwh[is_held_out], expected_kwh), min(times_s))


def _build_accuracy_rows(
    buildings: list[Building], scores: dict[str, Score], peer_errors: dict[tuple[str, str], float]
) -> Iterator[list[object]]:
    for protocol in ("next_year", "week_holdout"):
        for subset in ("development", "test", "all"):
            errors = np.array(
                [
                    [scores[b.name].cv_rmse_percent, *(peer_errors[b.name, peer] for peer in PEERS)]
                    for b in buildings
                    if b.protocol == protocol and subset in (b.subset, "all")
                ]
            )
            errors = errors[np.isfinite(errors[:, 1])]
            win_count = int((errors[:, 0] < errors[:, 1]).sum())
            yield [protocol, subset, len(errors), *np.median(errors, axis=0).tolist(), win_count]


def _build_coverage_rows(buildings: list[Building]) -> Iterator[list[object]]:
    for fitted_days, reported_days in PERIOD_DAYS:
        for subset in ("development", "test"):
            results = np.array(
                [
                    _evaluate_intervals(savings)
                    for building in buildings
                    if building.subset == subset
                    for savings in _estimate_null_savings(building, fitted_days, reported_days)
                ]
            )
            hourly, total, guideline, _, found = (100 * results.mean(axis=0)).round().tolist()
            width = round(100 * np.median(results[:, 3]))
            counts = fitted_days, reported_days, subset, len(results)
            yield [*counts, hourly, total, guideline, width, found]


def _estimate_null_savings(
    building: Building, fitted_days: int, reported_days: int
) -> Iterator[Savings]:
    """Yield the savings of periods that start every 90 days and have no known intervention."""
    days = building.day_indices
    for first_day in range(0, int(days[-1]) + 2 - fitted_days - reported_days, 90):
        split_day = first_day + fitted_days
        rows = (days >= first_day) & (days < split_day + reported_days)
        load, is_reported = building.load.select_rows(rows), days[rows] >= split_day
        if np.isfinite(load.kwh[~is_reported]).mean() > 0.8:
            yield estimate_savings(load, ~is_reported, is_reported, building.calendar)


def _evaluate_intervals(savings: Savings) -> list[float]:
    kwh, (_, low_kwh, high_kwh) = savings.load.kwh, savings.prediction
    statistics, counted = savings.baseline.statistics, savings.is_counted
    # Guideline 14's fractional savings uncertainty, with its correction for autocorrelation.
    count, rho = statistics.hour_count, statistics.autocorrelation
    effective_count = count * (1 - rho) / (1 + rho)
    factor = np.sqrt(count / effective_count * (1 + 2 / effective_count) / counted.sum())
    guideline_kwh = CONFIDENCE_QUANTILE * 1.26 * statistics.cv_rmse * factor * savings.expected_kwh
    return [
        ((kwh >= low_kwh) & (kwh <= high_kwh))[counted].mean(),
        not savings.is_significant,
        abs(savings.avoided_kwh) <= guideline_kwh,
        savings.uncertainty_kwh / savings.expected_kwh,
        savings.avoided_kwh + SAVED_FRACTION * savings.actual_kwh > savings.uncertainty_kwh,
    ]


def _compare_cpu_times(python: str, buildings: list[Building], scores: dict[str, Score]) -> None:
    pairs = []
    for building in buildings:
        if building.protocol == "next_year":
            script = Path(__file__).with_name("_opendsm.py")
            output = subprocess.check_output(
                [python, "-I", "-W", "ignore", script, building.path, building.zone, "2017-01-01"],
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
            if result := json.loads(output.splitlines()[-1]):
                actual_kwh = building.load.kwh[building.select_held_out_hours()]
                error = _compute_cv_rmse_percent(actual_kwh, np.array(result["kwh"]))
                pairs.append([scores[building.name], Score(error, result["cpu_s"])])
    print(f"Fitting a year and predicting the next, on one core; medians of {len(pairs)}:\n")
    medians = np.median(pairs, axis=0).tolist()
    print_table(
        ["Model", "CV(RMSE) %", "CPU s"],
        ([name, *row] for name, row in zip(("loadlens", "OpenDSM"), medians, strict=True)),
    )


if __name__ == "__main__":
    main()
