"""Commands as whole processes, on one year and on ten years of a simulated site.

The baseline is a process that only imports the libraries that the command needs for any input. The
`disaggregate` benchmark covers that command on many homes.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path

lazy import numpy as np
lazy from scipy.signal import lfilter

from benchmarks.support import ResourceUsage, measure_best_time_s, print_table, run_loadlens
lazy from tests.support.fleets import make_building_table, make_home_table

YEARS = (1, 10)
REPEATS = 2
CONFIG = """
timezone = "Europe/Berlin"
retention_weeks = 600

[[home]]
id = "home"
mains = { topic = "home", kind = "register", unit = "kWh" }

[[building]]
id = "building"
variables.electricity = { topic = "e", kind = "register", unit = "kWh" }
variables.heating = { topic = "h", kind = "register", unit = "kWh" }
variables.cooling = { topic = "c", kind = "register", unit = "kWh" }
variables.outdoor = { topic = "o", kind = "gauge" }
variables.ventilation = { topic = "v", kind = "state" }
"""
ROOMS = [f"room_{index}" for index in range(20)]
CONFIG += CONFIG[CONFIG.index("[[building]]") :].replace('"building"', '"wide"') + "\n".join(
    f'variables.{room} = {{ topic = "{room}", kind = "gauge" }}' for room in ROOMS
)
EXPORTS = {
    "home": ("energy_hourly", "appliance_energy"),
    "building": ("building_record",),
}


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as name:
        # Write the inputs in a subprocess: this process's memory counts towards its children's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            executor.submit(write_inputs, Path(name)).result()
        help_s = measure_best_time_s(lambda: run_loadlens("--help"), 5)
        baselines = [
            [f"Python importing {names}", measure_import_s(names)]
            for names in ("click", "numba, polars")
        ]
        print_table(["Process", "Seconds"], [["`loadlens --help`", help_s], *baselines])
        header = ["Command", "One year, s", "CPU s", "Peak MB", "Ten years, s", "CPU s", "Peak MB"]
        print_table([*header, "Ten against one"], measure_commands(Path(name)))


def measure_import_s(modules: str) -> float:
    return measure_best_time_s(
        lambda: subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
    )


def measure_commands(directory: Path) -> Iterator[list[object]]:
    store_ids = count()
    configs: dict[int, Path] = {}

    def import_into_new_store(site: str, years: int) -> ResourceUsage:
        configs[years] = config = directory / f"store-{next(store_ids)}" / "loadlens.toml"
        config.parent.mkdir()
        config.write_text(CONFIG)
        return run_loadlens(
            "import", "--config", config, "--site", site, get_input_path(directory, site, years)
        )

    for command, site in (("disaggregate", "home"), ("rules", "building")):
        yield measure_command(
            f"`{command}`",
            lambda years, command=command, site=site: run_loadlens(
                command, get_input_path(directory, site, years)
            ),
        )
    for site, measurements in EXPORTS.items():
        yield measure_command(
            f"`import`, a {site}", lambda years, site=site: import_into_new_store(site, years)
        )
        for name in measurements:
            yield measure_command(
                f"`export {name}`",
                lambda years, name=name: run_loadlens("export", "--config", configs[years], name),
            )
    yield measure_command(
        "`import`, a building with 20 more gauges",
        lambda years: import_into_new_store("wide", years),
    )
    for site, title in (("home", "a home"), ("building", "a building"), ("wide", "the wider one")):
        yield measure_command(
            f"`report`, {title}",
            lambda years, site=site: run_loadlens("report", get_input_path(directory, site, years)),
        )


def measure_command(title: str, run_command: Callable[[int], ResourceUsage]) -> list[object]:
    """Return a table row from the fastest of `REPEATS` runs, since the first one may compile."""
    small, large = (min(run_command(years) for _ in range(REPEATS)) for years in YEARS)
    return [title, *small, *large, large.wall_s / small.wall_s]


def get_input_path(directory: Path, site: str, years: int) -> Path:
    return directory / f"{site}-{years}.csv"


def write_inputs(directory: Path) -> None:
    """Write CSV files for a home, a building, and a building with 20 room temperatures."""
    home, building = (
        make_table("", 0, 365 * max(YEARS)) for make_table in (make_home_table, make_building_table)
    )
    drifts = lfilter(
        [0.1], [1, -0.99], np.random.default_rng(0).normal(size=(len(ROOMS), len(building)))
    )
    temperature_c = 20 + 0.1 * building["outdoor"] + 0.05 * building.to_series(2)
    rooms = {
        room: (temperature_c + drift).round(2) for room, drift in zip(ROOMS, drifts, strict=True)
    }
    sites = {"home": home, "building": building, "wide": building.with_columns(**rooms)}
    for site, full_table in sites.items():
        for years in YEARS:
            full_table.drop("site").head(len(full_table) * years // max(YEARS)).write_csv(
                get_input_path(directory, site, years), datetime_format="%Y-%m-%dT%H:%M:%S%:z"
            )


if __name__ == "__main__":
    main()
