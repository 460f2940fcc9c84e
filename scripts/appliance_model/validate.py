"""Print the model card's scores: `python -m scripts.appliance_model.validate [MODEL]`."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.support import require_data_directory
from loadlens.files.homes import read_homes
from loadlens.models.appliances.history import split_home, split_home_minutes
from loadlens.models.appliances.labels import drop_submeters, is_labelled
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.model_file import load_model
from loadlens.models.appliances.scoring import score_home
from loadlens.models.appliances.sequence.intervals import compute_residuals
from loadlens.models.appliances.training import train_model
from loadlens.models.homes import HomeHours
from loadlens.models.runs import detect_home_runs, find_reference_runs, score_runs
from scripts.appliance_model.corpus import read_corpus
from scripts.appliance_model.held_out import generate_american_homes, select_test_homes
from scripts.appliance_model.intervals import GENERATOR_SEED, PARTLY_METERED, fit_quantiles
from scripts.appliance_model.recordings import CATEGORIES, Recording
from scripts.appliance_model.scores import MIN_WEEK_HOURS, PairScores, score_pairs, summarize_pairs

MIN_RUN_KWH = 0.3
# The measured groups, and the resolutions in minutes at which each is scored.
GROUPS: dict[str, tuple[Callable[[Recording], bool], tuple[int, ...]]] = {
    "Minute homes": (lambda item: item.step_minutes == 1 and item.week_count > 1, (1, 5, 15, 60)),
    "Single days": (lambda item: item.week_count == 1, (1,)),
    "Heat pumps": (lambda item: item.step_minutes == 15, (15, 60)),
    "Lahore": (lambda item: item.name.startswith(PARTLY_METERED), (60,)),
}


def score_homes(model: ApplianceModel, homes: Iterable[HomeHours]) -> list[PairScores]:
    return [pair for home in homes for pair in score_pairs(model, home)]


def compute_mean_error(model: ApplianceModel, homes: Sequence[HomeHours]) -> float:
    """Return the mean over `homes` of the error that `loadlens evaluate` defines."""
    scores = [score_home(home, split_home(model, drop_submeters(home))) for home in homes]
    return float(np.nanmean([score.error for score in scores]))


def print_scores(title: str, pairs: Sequence[PairScores], baseline: Sequence[PairScores]) -> None:
    count, overlap, error = summarize_pairs(pairs)
    false_kwh = [pair.weekly_kwh for pair in pairs if np.isnan(pair.overlap)]
    print(
        f"{title}: {count} pairs, overlap {overlap:.2f} "
        f"(share {summarize_pairs(baseline)[1]:.2f}), "
        f"error of the total {error:.0%}, false EV {np.mean(false_kwh or np.nan):.2f} kWh a week"
    )
    for name in CATEGORIES:
        own, shares = ([pair for pair in x if pair.category == name] for x in (pairs, baseline))
        count, overlap, error = summarize_pairs(own)
        if count:
            print(
                f"    {name}: {count} homes, overlap {overlap:.2f} "
                f"(share {summarize_pairs(shares)[1]:.2f}), error {error:.0%}, "
                f"median ratio {np.nanmedian([pair.total_ratio for pair in own]):.2f}"
            )


def print_run_scores(model: ApplianceModel, homes: Sequence[HomeHours]) -> None:
    scores = {}
    for home in homes:
        mains = drop_submeters(home)
        runs = detect_home_runs(mains, split_home_minutes(model, mains))
        for name, kw in home.get_minutes().measured_kw.items():
            if name in ("dishwasher", "laundry", "ev"):
                reported = [run for run in runs if run.appliance == name and run.kwh >= MIN_RUN_KWH]
                score = score_runs(find_reference_runs(name, home.start_s, kw), reported)
                scores[name] = scores[name] + score if name in scores else score
    for name, score in scores.items():
        print(f"    runs of {name}: F1 {score.f1:.2f}, {score}")


def print_coverage(measured: Sequence[PairScores], generated: Sequence[PairScores]) -> None:
    """Print how often a weekly interval holds, with quantiles fitted without the scored home."""
    fractions: dict[str, list[float]] = {}
    for pair in measured:
        if len(pair.weeks):
            others = [other for other in measured if other.home != pair.home]
            low, high = fit_quantiles(pair.category, others, generated)
            residuals = compute_residuals(*pair.weeks.T[:2])
            is_covered = (min(low, 0) <= residuals) & (residuals <= max(high, 0))
            fractions.setdefault(pair.category, []).append(is_covered.mean())
    print(
        "    in interval:", {name: f"{np.mean(x):.0%} of {len(x)}" for name, x in fractions.items()}
    )


def read_simulated_homes(name: str) -> list[HomeHours]:
    """Return the first 16 homes of another simulator, with screens as `electronics`."""
    homes = list(read_homes([require_data_directory() / "homes" / f"simulated-{name}.csv.gz"]))[:16]
    for home in homes:
        for screen in {"tv", "computer"} & set(home.measured_kwh):
            home.measured_kwh["electronics"] += home.measured_kwh.pop(screen)
    return homes


def main(model_path: Path | None) -> None:
    model, recordings = load_model(model_path), read_corpus(require_data_directory())
    training_homes = [
        item.convert_to_home(60)
        for item in recordings
        if item.fold != "test" and item.mains_kw is not None
    ]
    share = train_model([home for home in training_homes if is_labelled(home)], "share")
    measured_by_resolution: dict[int, list[PairScores]] = {}
    for title, (is_member, resolutions) in GROUPS.items():
        for minutes in resolutions:
            homes = select_test_homes(list(filter(is_member, recordings)), minutes)
            pairs = score_homes(model, homes)
            print_scores(f"{title}, {minutes} min", pairs, score_homes(share, homes))
            if minutes == 60:
                ratio = compute_mean_error(model, homes) / compute_mean_error(share, homes)
                print(f"    error against share: {ratio:.2f}")
            elif min(len(home.start_s) for home in homes) >= MIN_WEEK_HOURS:
                print_run_scores(model, homes)
            if title != "Lahore":
                measured_by_resolution.setdefault(minutes, []).extend(pairs)
    interval_homes, generated = map(generate_american_homes, (GENERATOR_SEED, GENERATOR_SEED + 1))
    for minutes in (1, 15, 60):
        homes = select_test_homes(generated, minutes)
        print_scores(
            f"Generated, {minutes} min", score_homes(model, homes), score_homes(share, homes)
        )
        if minutes == 1:
            print_run_scores(model, homes)
        print(f"Measured homes, {minutes} min")
        interval_pairs = score_homes(model, select_test_homes(interval_homes, minutes))
        print_coverage(measured_by_resolution[minutes], interval_pairs)
    homes = [item.convert_to_home(60, has_temperature=True) for item in generated]
    print_scores("Generated, 60 min with temperature", score_homes(model, homes), [])
    for name in ("crest", "ochre"):
        homes = read_simulated_homes(name)
        print_scores(f"Simulated by {name}", score_homes(model, homes), score_homes(share, homes))
    homes = [replace(home, temperature_c=read_ochre_temperature_c(home)) for home in homes]
    print_scores("Simulated by ochre, with temperature", score_homes(model, homes), [])


def read_ochre_temperature_c(home: HomeHours) -> np.ndarray:
    table = pl.read_csv(require_data_directory() / "homes" / "temperature-ochre.csv.gz")
    return table.filter(home=home.home)["outdoor_c"].to_numpy()[: len(home.start_s)]


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
