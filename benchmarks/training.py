"""Benchmark DDSC+TEP+GL training on simulated data of the paper's size, and on a tenth of it.

No other package trains this model, so there is no comparison. The full size takes minutes.
"""

import time
from dataclasses import replace
from zoneinfo import ZoneInfo

from benchmarks.support import print_table
from loadlens.cli.runtime import show_progress_bars
from loadlens.models.appliances.estimator import TrainingOptions
from loadlens.models.appliances.training import train_model
from loadlens.models.calendar import FIRST_MONDAY_S
from loadlens.models.homes import CATEGORIES, HomeHours
from loadlens.models.readings import WEEK_S
from loadlens.simulator.homes import simulate_home

PAPER_WEEK_COUNT, PAPER_HOME_COUNT = 17_133, 413
NAMED_CATEGORIES = CATEGORIES[:9]  # as in the paper, with `other` as the tenth
OPTIONS = TrainingOptions(bases=40, rounds=50, search=False)


def main() -> None:
    train_model(simulate_homes(8, 2), "ddsc+tep+gl", replace(OPTIONS, rounds=1))  # warm-up
    rows = [
        measure_training(PAPER_WEEK_COUNT // divisor, PAPER_HOME_COUNT // divisor)
        for divisor in (10, 1)
    ]
    print_table(["Weeks", "Rounds", "Seconds", "CPU seconds", "Training error by round"], rows)


def simulate_homes(week_count: int, home_count: int) -> list[HomeHours]:
    homes = []
    for seed in range(home_count):
        start_s = FIRST_MONDAY_S + (2600 + seed % 52) * WEEK_S
        home = simulate_home(
            seed, start_s, 7 * len(range(seed, week_count, home_count)), ZoneInfo("UTC")
        )
        measured_kwh = {name: home.measured_kwh[name] for name in NAMED_CATEGORIES}
        homes.append(replace(home, measured_kwh=measured_kwh))
    return homes


def measure_training(week_count: int, home_count: int) -> list[object]:
    homes = simulate_homes(week_count, home_count)
    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    with show_progress_bars() as report_progress:
        model = train_model(homes, "ddsc+tep+gl", replace(OPTIONS, progress=report_progress))
    times_s = time.perf_counter() - started_s, time.process_time() - started_cpu_s
    errors = model.estimator.to_arrays()["curve"][:, 0]
    return [week_count, len(errors) - 1, *times_s, f"{errors[0]:.2f} to {errors[-1]:.2f}"]


if __name__ == "__main__":
    main()
