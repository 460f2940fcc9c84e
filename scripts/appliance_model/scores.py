"""Scores of a model per home and category, on estimates summed to hours."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.homes import HomeHours

MIN_SHARE = 0.01  # of mains; a smaller category is not scored
MIN_WEEK_HOURS = 100


class PairScores(NamedTuple):
    """The scores of one category in one home."""

    home: str
    category: str
    overlap: float  # 2 Σ min(true, estimated) / (Σ true + Σ estimated)
    total_ratio: float  # Σ estimated / Σ true
    weekly_kwh: float  # estimated
    # For each week with enough hours: its true and estimated share of mains, and 1 if the true
    # value is within the interval.
    weeks: np.ndarray


def score_pairs(model: ApplianceModel, home: HomeHours) -> list[PairScores]:
    """Score each measured category of `home` from mains alone.

    A home without an EV gets an entry for `ev` with NaN scores.
    """
    windows = build_weekly_windows(drop_submeters(home)).windows
    split = model.split_mains(windows)
    intervals = model.compute_weekly_intervals(windows, split)
    scores = []
    for name, true_kwh in build_weekly_windows(home).windows.measured_kwh.items():
        is_known = ~np.isnan(true_kwh + windows.mains_kwh)
        true_kwh, estimated_kwh, mains_kwh = (
            np.where(is_known, kwh, 0) for kwh in (true_kwh, split.get(name, 0), windows.mains_kwh)
        )
        if true_kwh.sum() <= MIN_SHARE * mains_kwh.sum() or name not in split:
            continue
        hour_counts = is_known.sum(axis=1)
        is_scored = hour_counts >= np.maximum(
            0.97 * np.isfinite(split[name]).sum(1), MIN_WEEK_HOURS
        )
        weekly_kwh, (low_kwh, high_kwh) = true_kwh.sum(axis=1), intervals[name]
        totals = np.maximum(mains_kwh.sum(axis=1), 1e-9)
        is_covered = (low_kwh <= weekly_kwh + 1e-3) & (weekly_kwh <= high_kwh + 1e-3)
        weeks = np.column_stack(
            [weekly_kwh / totals, estimated_kwh.sum(axis=1) / totals, is_covered]
        )
        scores.append(
            PairScores(
                home.home,
                name,
                2 * np.minimum(true_kwh, estimated_kwh).sum() / (true_kwh + estimated_kwh).sum(),
                estimated_kwh.sum() / true_kwh.sum(),
                168 * estimated_kwh.sum() / is_known.sum(),
                weeks[is_scored],
            )
        )
    if "ev" in split and not np.nansum(home.measured_kwh.get("ev", 0)):
        false_kwh = 168 * np.nansum(split["ev"]) / max(len(home.start_s), 1)
        scores.append(PairScores(home.home, "ev", np.nan, np.nan, false_kwh, np.zeros((0, 3))))
    return scores


def summarize_pairs(scores: Iterable[PairScores]) -> tuple[int, float, float]:
    """Return the number of scored pairs, their mean overlap and their median error of the total."""
    rows = np.array([pair[2:4] for pair in scores if not np.isnan(pair.overlap)]).reshape(-1, 2)
    if not len(rows):
        return 0, np.nan, np.nan
    return len(rows), float(rows[:, 0].mean()), float(np.median(np.abs(rows[:, 1] - 1)))
