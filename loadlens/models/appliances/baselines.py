"""The baseline methods `mean` and `share`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.estimator import NamedArrays, TrainingOptions
from loadlens.models.appliances.labelled_weeks import collect_labelled_weeks
from loadlens.models.appliances.labels import collect_categories
from loadlens.models.appliances.model import allocate_mains
from loadlens.models.appliances.slot_estimator import SlotEstimator
from loadlens.models.appliances.windows import Windows
from loadlens.models.homes import HomeHours


@dataclass(frozen=True)
class MeanWeekEstimator(SlotEstimator):
    """Predicts each category's mean week in the training set, regardless of mains."""

    mean_kwh: Floats  # (k, 168)

    def estimate_slots(self, windows: Windows, absent: Collection[str]) -> Floats:
        return np.repeat(self.mean_kwh[:, None], len(windows), axis=1)


class MeanShareEstimator(MeanWeekEstimator):
    """Divides each hour's mains in proportion to the categories' mean weeks."""

    def estimate_categories(
        self, windows: Windows, absent: Collection[str], latest: bool
    ) -> Floats:
        means_kwh = super().estimate_categories(windows, absent, latest)
        by_category = dict(zip(self.categories, means_kwh, strict=True))
        mains_kwh = np.nan_to_num(windows.mains_kwh[:, -1:] if latest else windows.mains_kwh)
        return np.stack(list(allocate_mains(mains_kwh, by_category, {}, absent).values()))


ESTIMATOR_CLASSES = {"mean": MeanWeekEstimator, "share": MeanShareEstimator}


def train_estimator(
    method: str, homes: Sequence[HomeHours], options: TrainingOptions
) -> MeanWeekEstimator:
    """Fit the baseline `method` to `homes`. The baselines use none of the `options`."""
    weeks = collect_labelled_weeks(homes, collect_categories(homes))
    return ESTIMATOR_CLASSES[method](weeks.categories, weeks.mean_week_kwh).fit_intervals(homes)


def load_estimator(
    method: str, categories: tuple[str, ...], arrays: NamedArrays
) -> MeanWeekEstimator:
    """Rebuild the baseline `method` from the `arrays` of a model file."""
    return ESTIMATOR_CLASSES[method].from_arrays(categories, arrays)
