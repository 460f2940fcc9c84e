"""The base class of the methods that predict the 168 slots (hours) of the week."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.estimator import NamedArrays
from loadlens.models.appliances.labelled_weeks import sample_evenly
from loadlens.models.appliances.labels import build_ground_truth, is_labelled
from loadlens.models.appliances.model import allocate_mains
from loadlens.models.appliances.scoring import mask_unknown_hours
from loadlens.models.appliances.windows import Windows, build_weekly_windows
from loadlens.models.homes import HomeHours

INTERVAL_SAMPLE_WEEKS = 500


@dataclass(frozen=True)
class SlotEstimator(ABC):
    """An `Estimator` that predicts kWh per slot, with intervals that are fixed fractions of mains.

    Every field after `categories` is an array, and model files store it under the field's name.
    """

    categories: tuple[str, ...]
    # (2, k) 10% and 90% quantiles of the weekly residual, as a fraction of mains
    spread: Floats = field(default_factory=lambda: np.empty((2, 0)), kw_only=True)

    def estimate_categories(
        self, windows: Windows, absent: Collection[str], latest: bool
    ) -> Floats:
        slots = windows.slots[:, -1:] if latest else windows.slots
        return np.take_along_axis(self.estimate_slots(windows, absent), slots[None], axis=2)

    @abstractmethod
    def estimate_slots(self, windows: Windows, absent: Collection[str]) -> Floats:
        """Return (k, m, 168) kWh by hour of the week."""

    def compute_weekly_bounds(self, windows: Windows, totals_kwh: Floats) -> tuple[Floats, Floats]:
        mains_kwh = np.nansum(windows.mains_kwh, axis=1)
        low_kwh, high_kwh = totals_kwh + self.spread[..., None] * mains_kwh
        return low_kwh, high_kwh

    def to_arrays(self) -> NamedArrays:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @classmethod
    def from_arrays(cls, categories: tuple[str, ...], arrays: NamedArrays) -> Self:
        """Rebuild an estimator from the result of `to_arrays`."""
        return cls(categories, **{field.name: arrays[field.name] for field in fields(cls)[1:]})

    def fit_intervals(self, homes: Sequence[HomeHours]) -> Self:
        """Return a copy with `spread` fitted to the weekly residuals on the labelled `homes`."""
        labelled_homes = [home for home in homes if is_labelled(home)]
        max_weeks = max(INTERVAL_SAMPLE_WEEKS // len(labelled_homes), 1)
        residuals = np.hstack(
            [self._compute_weekly_residuals(home, max_weeks) for home in labelled_homes]
        )
        spread = [
            np.quantile(finite, [0.1, 0.9]) if len(finite := row[np.isfinite(row)]) else [-1, 1]
            for row in residuals
        ]
        return replace(self, spread=np.array(spread, dtype=float).T)

    def _compute_weekly_residuals(self, home: HomeHours, max_weeks: int) -> Floats:
        """Return (k, weeks) of (true − predicted) / mains, not finite where unknown."""
        windows = build_weekly_windows(home).windows
        windows = windows.select_rows(sample_evenly(len(windows), max_weeks))
        estimates = self.estimate_categories(replace(windows, measured_kwh={}), (), latest=False)
        by_category = dict(zip(self.categories, estimates, strict=True))
        truth_kwh, predicted_kwh, is_known = mask_unknown_hours(
            build_ground_truth(windows.mains_kwh, windows.measured_kwh, self.categories),
            np.stack(list(allocate_mains(windows.mains_kwh, by_category, {}).values())),
        )
        mains_kwh = (is_known * truth_kwh.sum(axis=0)).sum(axis=2)
        with np.errstate(invalid="ignore", divide="ignore"):
            residuals: Floats = (truth_kwh - predicted_kwh).sum(axis=2) / mains_kwh
        return residuals
