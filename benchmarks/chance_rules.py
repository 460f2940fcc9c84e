"""False-positive and true-positive rates of the ranked list on autocorrelated sensors."""

import numpy as np
from scipy.signal import lfilter

from benchmarks.support import print_table
from loadlens.models.buildings import Records
from loadlens.models.habits.analysis import analyse
from loadlens.models.readings import QUARTER_S

NAMES = ("electricity", "cooling", "outdoor", "humidity", "co2", "flow", "pressure")
TIME_CONSTANTS = {"none": 1e-9, "6 hours": 24, "a week": 672, "random walk": 1e9}  # in records
BUILDING_COUNT = 25


def main() -> None:
    print_table(
        ["Days", "Time constant", "With any PVAD rule", "With a ranked rule", "True rule found"],
        (_measure_row(days, label) for days in (14, 120) for label in TIME_CONSTANTS),
    )


def _measure_row(days: int, label: str) -> list[object]:
    """Count the simulated buildings with each outcome, for the time constant `label`."""
    rng, start_s = np.random.default_rng(days), QUARTER_S * np.arange(96 * days)
    counts = np.zeros(3, dtype=int)
    for _ in range(BUILDING_COUNT):
        noise = rng.normal(size=(len(NAMES), len(start_s)))
        series = lfilter([1], [1, -np.exp(-1 / TIME_CONSTANTS[label])], noise)
        records = Records(dict(zip(NAMES, series, strict=True)), start_s=start_s)
        spurious_counts = len(analyse(records, select="generic").rules), len(analyse(records).rules)
        records.columns["cooling"] = series[2] + 0.3 * series[1]
        analysis = analyse(records)
        scales = analysis.levels.scales
        is_found = any(
            {"cooling", "outdoor"} <= {scales[t.variable].name for t in r.condition + r.consequence}
            for r in analysis.rules
        )
        counts += [*map(bool, spurious_counts), is_found]
    return [days, label, *(f"{count} of {BUILDING_COUNT}" for count in counts)]


if __name__ == "__main__":
    main()
