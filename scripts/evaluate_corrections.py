"""Measures what ten corrections teach the model: `python -m scripts.evaluate_corrections`.

Each measured home is cut into periods. In a period's first weeks a simulated user corrects the
runs that the model finds in mains. The submeters decide only the names and times that the user
gives. The model is adapted as in the daemon, and both models are scored on the later weeks.
"""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from loadlens.models.appliances.estimator import OTHER
from loadlens.models.appliances.history import split_home_minutes
from loadlens.models.appliances.home_adaptation import adapt_model
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.model_file import load_model
from loadlens.models.corrections import Correction, estimate_span_kw
from loadlens.models.homes import HomeHours
from loadlens.models.readings import HOUR_S, MINUTE_S, WEEK_S
from loadlens.models.runs import Run, RunScore, detect_home_runs, find_reference_runs, score_runs
from scripts.appliance_model.corpus import read_corpus
from scripts.appliance_model.recordings import Recording

CORRECTION_COUNT = 10
CORRECTED_WEEKS, SCORED_WEEKS = 4, 6
MAX_PERIODS = 5  # per home
MIN_REFERENCE_RUNS = 4  # of a category, in both parts of a period
RUN_CATEGORIES = ("laundry", "dishwasher", "water_heating", "ev")


class PeriodResult(NamedTuple):
    """One category in one period. Each pair is without and with the corrections."""

    home: str
    category: str
    overlaps: tuple[float, ...]  # hourly
    run_scores: tuple[RunScore, ...]


def list_reference_runs(home: HomeHours, categories: Sequence[str]) -> list[Run]:
    """Return the measured runs of `categories`."""
    measured_kw = home.get_minutes().measured_kw
    return [run for c in categories for run in find_reference_runs(c, home.start_s, measured_kw[c])]


def simulate_corrections(
    model: ApplianceModel, home: HomeHours, categories: Sequence[str], rng: np.random.Generator
) -> list[Correction]:
    """Return `CORRECTION_COUNT` random corrections of errors, or confirmations if they are few."""
    mains_only = drop_submeters(home)
    split_kw = split_home_minutes(model, mains_only)
    reported, reference = (
        detect_home_runs(mains_only, split_kw),
        list_reference_runs(home, categories),
    )

    def flatten_minutes(kw: np.ndarray) -> np.ndarray:
        grid = np.full(((home.start_s[-1] - home.start_s[0]) // HOUR_S + 1, 60), np.nan)
        grid[(home.start_s - home.start_s[0]) // HOUR_S] = kw
        return grid.ravel()

    def get_span(run: Run) -> slice:
        return slice(*((t - int(home.start_s[0])) // MINUTE_S for t in (run.start_s, run.end_s)))

    load_kw = flatten_minutes(home.get_minutes().mains_kw)
    flat_kw = {name: flatten_minutes(kw) for name, kw in split_kw.items()}
    true_kw = {c: flatten_minutes(home.get_minutes().measured_kw[c]) for c in categories}
    errors, confirmations = list[Correction](), list[Correction]()
    for run in reported:
        # The user names the appliance that supplied most of the run's energy.
        shares = {c: np.minimum(kw[get_span(run)], run.kw).sum() for c, kw in true_kw.items()}
        name = max(shares, key=shares.__getitem__)
        name = name if shares[name] > run.kw.sum() / 2 else OTHER
        is_known = run.appliance in shares and not np.isnan(shares[run.appliance])
        if name != OTHER or (is_known and not any(map(run.overlaps_run, reference))):
            correction = Correction(run.start_s, name, run.appliance, run.kw.astype(np.float32))
            (confirmations if name == run.appliance else errors).append(correction)
    for run in reference:
        is_shown = any(
            other.appliance == run.appliance and other.overlaps_span(run.start_s, run.end_s)
            for other in (*errors, *confirmations)
        )
        if not is_shown:
            kw = estimate_span_kw(load_kw, flat_kw, get_span(run), run.appliance, ())
            errors.append(Correction(run.start_s, run.appliance, None, kw))
    shuffled = [group[i] for group in (errors, confirmations) for i in rng.permutation(len(group))]
    return shuffled[:CORRECTION_COUNT]


def score_model(
    model: ApplianceModel, home: HomeHours, categories: Sequence[str]
) -> Iterator[tuple[float, RunScore]]:
    """Yield the hourly overlap and the run score of each of `categories`, from mains alone."""
    mains_only = drop_submeters(home)
    split_kw = split_home_minutes(model, mains_only)
    runs = detect_home_runs(mains_only, split_kw)
    for category in categories:
        true_kwh = home.measured_kwh[category]
        kwh = split_kw[category].mean(axis=1) + 0 * true_kwh
        known_hours = set(home.start_s[~np.isnan(true_kwh)].tolist())
        reported = [
            run
            for run in runs
            if run.appliance == category and run.start_s // HOUR_S * HOUR_S in known_hours
        ]
        overlap = 2 * np.nansum(np.minimum(kwh, true_kwh)) / np.nansum(kwh + true_kwh)
        yield float(overlap), score_runs(list_reference_runs(home, [category]), reported)


def evaluate_home(model: ApplianceModel, recording: Recording, seed: int) -> Iterator[PeriodResult]:
    """Yield the results of up to `MAX_PERIODS` disjoint periods of `recording`."""
    home, rng = recording.convert_to_home(recording.step_minutes), np.random.default_rng(seed)
    weeks = (home.start_s - home.start_s[0]) // WEEK_S
    period_weeks = max(CORRECTED_WEEKS + SCORED_WEEKS, recording.week_count // MAX_PERIODS)
    for first_week in range(0, recording.week_count - CORRECTED_WEEKS - 2, period_weeks):
        later_weeks = weeks - first_week - CORRECTED_WEEKS
        corrected = home.select_hours((later_weeks >= -CORRECTED_WEEKS) & (later_weeks < 0))
        scored = home.select_hours((later_weeks >= 0) & (later_weeks < SCORED_WEEKS))
        categories = [
            category
            for category in RUN_CATEGORIES
            if category in home.measured_kwh
            if all(
                len(list_reference_runs(h, [category])) >= MIN_REFERENCE_RUNS
                for h in (corrected, scored)
            )
        ]
        if not categories:
            continue
        corrections = simulate_corrections(model, corrected, categories, rng)
        adapted = adapt_model(model, drop_submeters(corrected), corrections).model
        before = list(score_model(model, scored, categories))
        after = list(score_model(adapted, scored, categories)) if adapted else before
        for category, *scores in zip(categories, before, after, strict=True):
            yield PeriodResult(recording.name, category, *zip(*scores, strict=True))


def format_row(title: str, results: Sequence[PeriodResult]) -> str:
    """Return the Markdown row of `results`: mean overlaps, pooled F1 and the number made worse."""
    overlaps = np.array([result.overlaps for result in results])
    f1_scores = [sum((result.run_scores[i] for result in results), RunScore()).f1 for i in (0, 1)]
    pairs = (" → ".join(f"{x:.2f}" for x in pair) for pair in (overlaps.mean(axis=0), f1_scores))
    changes = np.diff(overlaps, axis=1)
    counts = f"{len(results)} | {(changes > 0.02).sum()} | {(changes < -0.02).sum()}"
    return f"| {title} | {' | '.join(pairs)} | {counts} |"


@click.command()
@click.option("--data", type=click.Path(path_type=Path), envvar="LOADLENS_DATA", required=True)
@click.option("--model", "model_path", type=click.Path(path_type=Path), help="Default: shipped.")
@click.option("--fold", type=click.Choice(["test", "development"]), default="test")
@click.option("--seed", default=0)
def main(data: Path, model_path: Path | None, fold: str, seed: int) -> None:
    """Print a table of the scores without and with corrections, for the minute homes of a fold."""
    model, recordings = load_model(model_path), read_corpus(data)
    start_s, results = time.process_time(), list[PeriodResult]()
    print("| Home and appliance | Hourly overlap | F1 of runs | Periods | Better | Worse |")
    print("| --- " * 6 + "|")
    for recording in recordings:
        if (
            recording.fold == fold
            and recording.step_minutes == 1
            and recording.mains_kw is not None
        ):
            home_results = list(evaluate_home(model, recording, seed))
            results += home_results
            for category in dict.fromkeys(result.category for result in home_results):
                rows = [result for result in home_results if result.category == category]
                print(format_row(f"{recording.name}, {category}", rows), flush=True)
    print(format_row("All", results))
    print(f"\nModel {model.name}; {time.process_time() - start_s:.0f} s of CPU time")


if __name__ == "__main__":
    main()
