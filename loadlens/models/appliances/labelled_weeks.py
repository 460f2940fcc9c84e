"""The training set of the baselines and the sparse coding methods: labelled weeks of 168 slots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.appliances.labels import build_ground_truth, get_measured_categories
from loadlens.models.appliances.scoring import Scores, average_scores, score_weeks
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.calendar import HOURS_PER_WEEK
from loadlens.models.homes import HomeHours


@dataclass(frozen=True)
class LabelledWeeks:
    """m weeks with at least one measured value, grouped by home. NaN is unknown."""

    categories: tuple[str, ...]
    home_indices: Ints  # (m,) non-decreasing
    mains_kwh: Floats  # (m, 168)
    truth_kwh: Floats  # (k, m, 168); `other` is the remainder, mains minus the measured categories

    def __len__(self) -> int:
        return len(self.home_indices)

    def select_rows(self, rows: Ints | Bools) -> LabelledWeeks:
        """Return the weeks that the indices or the mask `rows` select."""
        return LabelledWeeks(
            self.categories, self.home_indices[rows], self.mains_kwh[rows], self.truth_kwh[:, rows]
        )

    def has_remainder(self) -> Bools:
        """Return an (m,) mask of the weeks in which an hour has mains and a measured category."""
        mask: Bools = (~np.isnan(self.truth_kwh[-1])).sum(axis=1) > 0
        return mask

    def sample_weeks(self, max_count: int) -> LabelledWeeks:
        """Return at most `max_count` evenly spaced weeks among those that have a remainder."""
        rows = np.flatnonzero(self.has_remainder())
        return self.select_rows(rows[sample_evenly(len(rows), max_count)])

    @cached_property
    def mean_week_kwh(self) -> Floats:
        """(k, 168) means. A slot that was never measured gets the category's overall mean."""
        counts = (~np.isnan(self.truth_kwh)).sum(axis=1)
        sums = np.stack([np.nansum(kwh, axis=0) for kwh in self.truth_kwh])
        overall_means = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        means: Floats = np.where(counts > 0, sums / np.maximum(counts, 1), overall_means[:, None])
        return means

    def score_predictions(self, predicted_kwh: Floats) -> Scores:
        """Score the (k, m, 168) `predicted_kwh` per home, and average over homes."""
        bounds = [0, *np.flatnonzero(np.diff(self.home_indices)) + 1, len(self)]
        return average_scores(
            [
                score_weeks(
                    self.categories, self.truth_kwh[:, start:end], predicted_kwh[:, start:end]
                )
                for start, end in pairwise(bounds)
            ]
        )


def collect_labelled_weeks(
    homes: Sequence[HomeHours], categories: tuple[str, ...]
) -> LabelledWeeks:
    """Return the weeks of `homes` in which any of `categories` was measured."""
    home_indices = [np.empty(0, np.int64)]
    mains_blocks = [np.empty((0, HOURS_PER_WEEK))]
    truth_blocks = [np.empty((len(categories), 0, HOURS_PER_WEEK))]
    for home_index, home in enumerate(homes):
        windows = build_weekly_windows(home).windows
        mains_kwh = np.maximum(windows.average_by_slot(windows.mains_kwh), 0)
        measured_kwh = {
            name: windows.average_by_slot(windows.measured_kwh[name])
            for name in get_measured_categories(home)
        }
        truth_kwh = build_ground_truth(mains_kwh, measured_kwh, categories)
        has_label = (~np.isnan(truth_kwh[:-1])).sum(axis=0) > 0
        truth_kwh[-1, ~has_label] = np.nan
        rows = has_label.sum(axis=1) > 0
        home_indices.append(np.full(rows.sum(), home_index))
        mains_blocks.append(mains_kwh[rows])
        truth_blocks.append(truth_kwh[:, rows])
    return LabelledWeeks(
        categories,
        np.concatenate(home_indices),
        np.concatenate(mains_blocks),
        np.concatenate(truth_blocks, axis=1),
    )


def is_mostly_measured(kwh: Floats, mains_kwh: Floats) -> Bools:
    """Return a mask of the rows in which `kwh` covers over half of the hours of `mains_kwh`."""
    has_mains = ~np.isnan(mains_kwh)
    mask: Bools = 2 * (has_mains & ~np.isnan(kwh)).sum(axis=-1) > has_mains.sum(axis=-1)
    return mask


def sample_evenly(row_count: int, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced indices below `row_count`."""
    return np.linspace(0, row_count - 1, min(max_count, row_count)).round().astype(np.int64)
