"""Inference with the methods of Kolter, Batra and Ng (2010): SC, DDSC and their extensions."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from loadlens.arrays import Bools, Floats
from loadlens.models.appliances.estimator import OTHER, NamedArrays
from loadlens.models.appliances.labelled_weeks import is_mostly_measured
from loadlens.models.appliances.slot_estimator import SlotEstimator
from loadlens.models.appliances.windows import Windows
from loadlens.solvers.separation import Penalties, Separator

CURVE_COLUMNS = ("training_error", "training_accuracy", "validation_error", "validation_accuracy")


@dataclass(frozen=True)
class SparseCodingEstimator(SlotEstimator):
    """Encodes a week of mains with `separating_bases`, and reconstructs it with `bases`."""

    bases: Floats  # (168, basis count), an equally sized block per category
    separating_bases: Floats  # same shape; equal to `bases` without discriminative training
    weekly_kwh: Floats  # (k,) mean weekly energy, for the total energy prior
    penalties: Floats  # the fields of `Penalties`
    # The learning curve of discriminative training, a row per round.
    curve: Floats = field(default_factory=lambda: np.empty((0, len(CURVE_COLUMNS))))

    @cached_property
    def separator(self) -> Separator:
        penalties = Penalties(*self.penalties)
        return Separator(self.bases, self.separating_bases, self.weekly_kwh, penalties)

    def estimate_weeks(self, mains_kwh: Floats, present: Bools | None = None) -> Floats:
        """Separate (m, 168) `mains_kwh` into (k, m, 168) kWh.

        The (m, k) mask `present` restricts each week to a subset of the categories.
        """
        return self.separator.reconstruct_sources(self.separator.encode(mains_kwh, present))

    def estimate_slots(self, windows: Windows, absent: Collection[str]) -> Floats:
        """Subtract the submeters from mains, and solve for the remaining categories."""
        named = self.categories[:-1]
        mains_kwh = windows.average_by_slot(windows.mains_kwh)
        present = np.tile([*(name not in absent for name in named), True], (len(windows), 1))
        remainder_kwh, is_unmetered = mains_kwh.copy(), present.copy()
        is_gap = np.zeros(mains_kwh.shape, np.bool_)
        for name in sorted(windows.measured_kwh.keys() - {OTHER}):
            kwh = np.maximum(windows.average_by_slot(windows.measured_kwh[name]), 0)
            if name in named:
                rows = is_mostly_measured(kwh, mains_kwh)
                is_unmetered[rows, named.index(name)] = False
                is_gap[rows] |= np.isnan(kwh[rows]) & ~np.isnan(mains_kwh[rows])
                remainder_kwh[rows] -= kwh[rows]
            else:
                mains_kwh -= np.nan_to_num(kwh)
                remainder_kwh -= np.nan_to_num(kwh)
        estimates_kwh = self.estimate_weeks(np.maximum(remainder_kwh, 0), is_unmetered)
        # Gaps in a submeter are filled from a second solution that ignores the submeter.
        rows = is_gap.sum(axis=1) > 0
        if rows.any():
            fallback_kwh = self.estimate_weeks(np.maximum(mains_kwh[rows], 0), present[rows])
            estimates_kwh[:, rows] = np.where(is_gap[rows], fallback_kwh, estimates_kwh[:, rows])
        return estimates_kwh


def load_estimator(
    method: str, categories: tuple[str, ...], arrays: NamedArrays
) -> SparseCodingEstimator:
    """Rebuild any sparse coding `method` from the `arrays` of a model file."""
    return SparseCodingEstimator.from_arrays(categories, arrays)
