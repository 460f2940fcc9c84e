"""Data, timing and tables for the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tests.support.data import format_missing_data_message, get_data_directory


class ResourceUsage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def require_data_directory() -> Path:
    """Return the directory of the public data sets. If it is missing, print why and exit with 0."""
    directory = get_data_directory()
    if not directory.is_dir():
        print(f"Skipped: {format_missing_data_message(directory)}")
        sys.exit(0)
    return directory


def measure_best_time_s(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum wall time of `repeats` calls, to exclude compilation and cold caches."""
    times_s = []
    for _ in range(repeats):
        started_s = time.perf_counter()
        function()
        times_s.append(time.perf_counter() - started_s)
    return min(times_s)


def run_loadlens(*arguments: str | Path) -> ResourceUsage:
    """Run `loadlens` with `arguments`, and return the resource usage of the whole process.

    Output is discarded unless the command fails. On Linux a child's peak memory starts at its
    parent's, so the calling process must be small.
    """
    command = [sys.executable, "-m", "loadlens", *map(str, arguments)]
    started_s = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        stderr = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.stderr.buffer.write(stderr)
        raise subprocess.CalledProcessError(process.returncode, command)
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return ResourceUsage(time.perf_counter() - started_s, usage.ru_utime + usage.ru_stime, peak_mb)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each of `rows` as soon as it is measured."""
    _print_row(header)
    _print_row(["---"] * len(header))
    for row in rows:
        _print_row(row)
    print(flush=True)


def _print_row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(_format_cell, cells))} |", flush=True)


def _format_cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
