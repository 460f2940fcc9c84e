"""The CPU time that a building with 300 variables needs for an import and for each quarter hour."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.support import print_table, run_loadlens
from loadlens.arrays import Ints
from loadlens.cli.runtime import limit_blas_threads
from loadlens.config.settings import load_config
from loadlens.models.readings import QUARTER_S
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.pipeline.job_runner import JobRunner
from loadlens.store.database import open_store

VARIABLE_COUNT, IMPORTED_COUNT, LIVE_COUNT = 300, 60 * 96, 9
MONDAY_S = 1_704_067_200


def main() -> None:
    limit_blas_threads()
    start_s, table = _simulate_table()
    with TemporaryDirectory() as directory:
        csv_path, config_path = Path(directory, "plant.csv"), Path(directory, "loadlens.toml")
        table.with_columns(timestamp=start_s).head(IMPORTED_COUNT).write_csv(csv_path)
        for run in range(2):  # the first fills numba's cache
            _write_config(config_path, table.columns, f"state{run}")
            usage = run_loadlens("import", "--config", config_path, csv_path)
        config, times_s = load_config(config_path), []
        runner = JobRunner(open_store(config.state_dir), config)
        with open_history_importer(config) as importer:
            for row in range(IMPORTED_COUNT, len(table)):
                importer.add_records("plant", {int(start_s[row]): table.row(row, named=True)}, {})
                started_s = time.process_time()
                while runner.run_step():
                    pass
                times_s.append(time.process_time() - started_s)
    rows = [["`import` of 60 days", usage.cpu_s], ["A quarter hour, median", median(times_s)]]
    print_table(["Work", "CPU s"], rows)


def _simulate_table() -> tuple[Ints, pl.DataFrame]:
    """Return the start times and values of AR(1) sensors, every third of which has a schedule."""
    steps = np.arange(IMPORTED_COUNT + LIVE_COUNT)
    noise = np.random.default_rng(1).normal(0, 0.3, (VARIABLE_COUNT, len(steps)))
    values, slots = 20 + lfilter([1], [1, -0.95], noise), steps % 96
    for index in range(0, VARIABLE_COUNT, 3):
        is_open = (steps // 96 % 7 < 5) & (slots >= 28 + index % 5) & (slots < 72 + index % 7)
        values[index] += 10 * is_open
    names = ["electricity", *(f"sensor_{index:03}" for index in range(1, VARIABLE_COUNT))]
    columns = dict(zip(names, values.round(2), strict=True))
    return MONDAY_S + QUARTER_S * steps, pl.DataFrame(columns)


def _write_config(path: Path, names: list[str], state_directory: str) -> None:
    lines = ['timezone = "UTC"', f'state_dir = "{state_directory}"', "[[building]]", 'id = "plant"']
    for name in names:
        kind = '"power", unit = "kW"' if name == "electricity" else '"gauge"'
        lines.append(f'variables.{name} = {{ topic = "plant/{name}", kind = {kind} }}')
    path.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
