"""Benchmark association mining against pyfim, co-occurrence counting, and the `rules` command.

Imports are lazy so that the peak memory of each subprocess includes only the miner that it runs.
"""

import gc
import resource
import sys
from collections.abc import Callable, Iterator, Sized
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
lazy import fim

from benchmarks.support import (
    measure_best_time_s,
    print_table,
    require_data_directory,
    run_loadlens,
)
from loadlens.arrays import Ints
lazy from loadlens.files.buildings import read_records
lazy from loadlens.models.habits.counts import CooccurrenceCounts, assign_blocks
lazy from loadlens.models.habits.levels import learn_levels
lazy from loadlens.solvers import generic_rules

HOUSE, STEEL = "house-29-columns.csv.gz", "steel-plant.csv"
CASES = [
    (STEEL, slice(0, 5)),
    (HOUSE, slice(0, 12)),
    (HOUSE, slice(14, 26)),
    (HOUSE, slice(12, 28)),
]
COMMANDS = [(STEEL, "ranked"), (HOUSE, "ranked"), (HOUSE, "generic"), (HOUSE, "all")]


def main() -> None:
    directory = require_data_directory() / "buildings"
    print_table(
        ["Records × variables", "Generic rules", "s", "MB", "pyfim's rules", "s", "MB", "Speed-up"],
        (_compare_miners(directory / name, columns) for name, columns in CASES),
    )
    print_table(
        ["Counted in one batch", "Records per second"],
        _run_in_subprocess(_measure_counting, directory / STEEL),
    )
    print_table(["`loadlens rules`", "s", "MB"], _measure_commands(directory))


def _run_in_subprocess[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` in a new process, so that the peak memory reflects only that call."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _compare_miners(path: Path, columns: slice) -> list[object]:
    levels = _run_in_subprocess(_read_terciles, path, columns)
    loadlens_result = _run_in_subprocess(_measure_loadlens, levels)
    pyfim_result = _run_in_subprocess(_measure_pyfim, levels)
    shape = f"{len(levels):,} × {levels.shape[1]} (from column {columns.start + 1})"
    return [shape, *loadlens_result, *pyfim_result, pyfim_result[1] / loadlens_result[1]]


def _read_terciles(path: Path, columns: slice) -> Ints:
    values = list(read_records([path]).columns.values())[columns]
    return np.column_stack([np.searchsorted(np.quantile(v, [1 / 3, 2 / 3]), v) for v in values])


def _measure_loadlens(levels: Ints) -> tuple[int, float, float]:
    generic_rules(levels[:, :2])  # loads the kernels
    return _measure_miner(lambda: generic_rules(levels, alpha=0.8, beta=50, gamma=1), levels)


def _measure_pyfim(levels: Ints) -> tuple[int, float, float]:
    rows = (levels + 3 * np.arange(levels.shape[1])).tolist()
    gc.disable()
    return _measure_miner(lambda: fim.arules(rows, supp=-50, conf=80, zmin=2, mode="o"), levels)


def _measure_miner(mine_rules: Callable[[], Sized], levels: Ints) -> tuple[int, float, float]:
    """Return the rule count, the minimum time in seconds, and the peak memory in MB."""
    results: list[Sized] = []  # retained, so that deallocation is not timed
    times_s = [measure_best_time_s(lambda: results.append(mine_rules()), repeats=1)]
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(6 if levels.shape[1] <= 12 else 0):
        results.clear()
        times_s.append(measure_best_time_s(lambda: results.append(mine_rules()), repeats=1))
    return (
        len(results[0]),
        min(times_s),
        max_rss / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
    )


def _measure_counting(path: Path) -> list[tuple[str, float]]:
    records = read_records([path])
    records = replace(records, columns=dict(list(records.columns.items())[:5]))
    levels = learn_levels(records)
    batch_s = measure_best_time_s(
        lambda: CooccurrenceCounts(len(levels.scales)).add_records(
            assign_blocks(records), levels.encode_records(records)
        )
    )
    return [(f"{len(records):,} × 5 and the time, from raw values", len(records) / batch_s)]


def _measure_commands(directory: Path) -> Iterator[tuple[str, float, float]]:
    run_loadlens("rules", directory / STEEL, "--select", "generic", "--max-items", "2")  # warm-up
    for name, select in COMMANDS:
        usage = run_loadlens("rules", directory / name, "--select", select)
        yield f"{name} --select {select}", usage.wall_s, usage.peak_mb


if __name__ == "__main__":
    main()
