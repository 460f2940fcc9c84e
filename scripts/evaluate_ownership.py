"""Score `disaggregate --summary` on held-out homes with hourly import, as docs/fleet.md reports."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.appliances.model_file import load_model
from loadlens.models.summary.history import split_and_summarize
from loadlens.models.summary.statistics import Statistics
from scripts.ownership.held_out_homes import KINDS, HeldOutHome, iter_held_out_homes
from scripts.ownership.traces import build_home

HOME_COUNT = 260
MIN_KNOWN_FRACTION = 0.5  # of the hours of a period

type Results = list[tuple[HeldOutHome, Statistics]]


def compute_auc(scores: Floats, is_owner: Bools) -> float:
    """Return the probability that an owner's score exceeds a non-owner's. A tie counts half."""
    return float((np.sign(scores[is_owner, None] - scores[~is_owner]).mean() + 1) / 2)


def summarize_homes(data_directory: Path) -> dict[str, Results]:
    """Return each home with its summary, by condition."""
    model, rng, results = load_model(), np.random.default_rng(3), defaultdict(list)
    for home in iter_held_out_homes(data_directory, HOME_COUNT):
        winter_weeks = rng.integers(47, 56) + np.arange(4)
        conditions: dict[str, tuple[Ints, Floats | None]] = {
            "a year": (np.arange(52), None),
            "4 weeks of any season": (rng.integers(52) + np.arange(4), None),
            "4 winter weeks": (winter_weeks, None),
        }
        if home.temperature_c is not None:
            conditions["4 winter weeks with temperature"] = winter_weeks, home.temperature_c
        for condition, (weeks, temperature_c) in conditions.items():
            hours = build_home(home.import_kw, temperature_c, weeks)
            if np.isfinite(hours.mains_kwh).mean() >= MIN_KNOWN_FRACTION:
                results[condition].append((home, split_and_summarize(model, hours)[1]))
    return results


def print_scores(results: Results) -> None:
    """Print each probability's AUC and calibration, and the coverage of the yearly intervals."""
    for name, kinds in KINDS.items():
        rows = [
            (summary[f"{name}_probability"], home.kinds.get(name, ""))
            for home, summary in results
            if name != "electric_water_heating" or home.is_water_heating_known
        ]
        scores, sources = map(np.array, zip(*rows, strict=True))
        is_owner, bins = sources != "", np.digitize(scores, (0.1, 0.3, 0.7, 0.9))
        calibration_error = np.abs(np.bincount(bins, scores - is_owner)).sum() / len(scores)
        print(
            f"  {name}: AUC {compute_auc(scores, is_owner):.3f}, calibration error "
            f"{calibration_error:.3f}, {scores.sum():.0f} owners expected and {is_owner.sum()} "
            f"present in {len(scores)} homes"
        )
        for kind in (kind for kind in kinds if kind in sources):
            is_compared = ~is_owner | (sources == kind)
            auc = compute_auc(scores[is_compared], is_owner[is_compared])
            print(f"    {kind} ({np.sum(sources == kind)}): {auc:.3f}")
    coverage = defaultdict(list)
    for home, summary in results:
        true_kw = {"": home.import_kw}
        if "solar" not in home.kinds:
            if "ev" in home.kinds:
                true_kw["ev_"] = home.loads_kw["ev"]
            if "electric_heating" in home.kinds and not home.background.startswith("precon"):
                true_kw["hvac_"] = home.loads_kw["electric_heating"]
        for prefix, kw in true_kw.items():
            kwh = 8760 * kw[np.isfinite(home.import_kw)].mean()
            low_kwh, high_kwh = (summary[f"{prefix}yearly_{end}_kwh"] for end in ("low", "high"))
            coverage[f"{prefix}yearly_kwh"].append(low_kwh - 1 <= kwh <= high_kwh + 1)
    print("  within the interval:", {key: f"{np.mean(hits):.0%}" for key, hits in coverage.items()})


def main() -> None:
    """Evaluate on the data in `LOADLENS_DATA`."""
    data_directory = Path(os.environ.get("LOADLENS_DATA", "../shared/data"))
    for condition, results in summarize_homes(data_directory).items():
        print(f"{condition}: {len({home.background for home, _ in results})} backgrounds")
        print_scores(results)


if __name__ == "__main__":
    main()
