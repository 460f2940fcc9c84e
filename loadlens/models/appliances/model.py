"""A trained appliance model, which enforces the invariants common to all methods."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Floats
from loadlens.errors import InputError
from loadlens.models.appliances.estimator import OTHER, Estimator, MinuteEstimator
from loadlens.models.appliances.windows import Windows
from loadlens.models.homes import CATEGORIES, HomeHours, MinutePower


@dataclass(frozen=True)
class ApplianceModel:
    """An estimator with its method name. In every method, `absent` categories get zero."""

    name: str  # written to the `model` field of results
    method: str
    estimator: Estimator

    @property
    def categories(self) -> tuple[str, ...]:
        return self.estimator.categories

    def validate_absent(self, absent: Collection[str]) -> None:
        """Raise `InputError` for an unknown name in `absent`, which would have no effect."""
        valid = [name for name in dict.fromkeys((*self.categories, *CATEGORIES)) if name != OTHER]
        for name in absent:
            if name not in valid:
                raise InputError(f"{name!r} cannot be absent; choose from {', '.join(valid)}")

    def split_mains(self, windows: Windows, absent: Collection[str] = ()) -> dict[str, Floats]:
        """Return (m, n) kWh by category: non-negative, summing to mains, NaN where mains is NaN.

        Submeters are used as measured. One whose name the model lacks adds a category.
        """
        estimates = self.estimator.estimate_categories(windows, absent, latest=False)
        by_category = dict(zip(self.categories, estimates, strict=True))
        return allocate_mains(windows.mains_kwh, by_category, windows.measured_kwh, absent)

    def split_minutes(
        self, windows: Windows, absent: Collection[str] = ()
    ) -> dict[str, MinutePower]:
        """Return `split_mains` as (m, n, 60) kW. `windows.minutes` must not be None."""
        assert windows.minutes is not None
        if isinstance(self.estimator, MinuteEstimator):
            estimates = self.estimator.estimate_minutes(windows, absent)
        else:
            hourly = self.estimator.estimate_categories(windows, absent, latest=False)
            estimates = hourly.astype(np.float32)[..., None]
        by_category = dict(zip(self.categories, estimates, strict=True))
        minutes = windows.minutes
        return allocate_mains(minutes.mains_kw, by_category, minutes.measured_kw, absent)

    def split_latest_hour(
        self, windows: Windows, absent: Collection[str] = ()
    ) -> dict[str, Floats]:
        """Return the live estimate: only the last column of `split_mains`, (m,) kWh by category."""
        estimates = self.estimator.estimate_categories(windows, absent, latest=True)
        by_category = dict(zip(self.categories, estimates[..., -1], strict=True))
        measured_kwh = {name: kwh[:, -1] for name, kwh in windows.measured_kwh.items()}
        return allocate_mains(windows.mains_kwh[:, -1], by_category, measured_kwh, absent)

    def compute_weekly_intervals(
        self, windows: Windows, split: Mapping[str, Floats], absent: Collection[str] = ()
    ) -> dict[str, tuple[Floats, Floats]]:
        """Return the (m,) lower and upper 80% bounds, in kWh, of each category's row totals.

        `split` is the result of `split_mains`. An interval's width is scaled by the fraction of
        hours that were estimated, so it is zero for a fully measured or an absent category.
        """
        totals_kwh = {name: np.nansum(kwh, axis=1) for name, kwh in split.items()}
        has_mains = ~np.isnan(windows.mains_kwh)
        mains_kwh = np.nansum(np.maximum(windows.mains_kwh, 0), axis=1)
        lows_kwh, highs_kwh = self.estimator.compute_weekly_bounds(
            windows, np.stack([totals_kwh[name] for name in self.categories])
        )
        intervals = {name: (total_kwh, total_kwh) for name, total_kwh in totals_kwh.items()}
        for name, low_kwh, high_kwh in zip(self.categories, lows_kwh, highs_kwh, strict=True):
            if name in absent and name != OTHER:
                continue
            total_kwh, width_scale = totals_kwh[name], np.ones(len(windows))
            if name in windows.measured_kwh and name != OTHER:
                is_estimated = has_mains & np.isnan(windows.measured_kwh[name])
                width_scale = is_estimated.sum(axis=1) / np.maximum(has_mains.sum(axis=1), 1)
            high_kwh = np.minimum(high_kwh, mains_kwh)
            intervals[name] = (
                total_kwh - width_scale * np.clip(total_kwh - low_kwh, 0, total_kwh),
                total_kwh + width_scale * np.maximum(high_kwh - total_kwh, 0),
            )
        return intervals


def fill_unsplit_hours(split: dict[str, Floats], hours: HomeHours) -> dict[str, Floats]:
    """Return `split`, the kWh by category of each of `hours`, with their `unsplit_kwh` added.

    In those hours the submeters are used as measured, and the remainder goes to `other`.
    """
    if hours.unsplit_kwh is None:
        return split
    filled = allocate_mains(hours.unsplit_kwh, {}, hours.measured_kwh)
    is_unsplit = ~np.isnan(hours.unsplit_kwh)
    return {name: np.where(is_unsplit, filled.get(name, 0), kwh) for name, kwh in split.items()}


def allocate_mains[T: (np.float32, np.float64)](
    mains_kwh: NDArray[T],
    estimates: Mapping[str, NDArray[T]],
    measured_kwh: Mapping[str, NDArray[T]],
    absent: Collection[str] = (),
) -> dict[str, NDArray[T]]:
    """Allocate `mains_kwh` to `measured_kwh` first, and the remainder in proportion to `estimates`.

    All arrays have the same shape. The result is kWh by category, with `other` last. Submeters
    whose sum exceeds mains are scaled down to it, and negative mains counts as zero. A submeter
    named `other` is ignored, because it covers only part of the remainder.
    """
    mains_kwh = np.maximum(mains_kwh, 0)
    submeters: dict[str, NDArray[T]] = {
        name: kwh for name, kwh in measured_kwh.items() if name != OTHER
    }
    weights = {
        name: np.where(np.isnan(submeters[name]), estimate, 0) if name in submeters else estimate
        for name, estimate in estimates.items()
        if name not in absent or name == OTHER
    }
    submetered_kwh = {name: np.fmax(kwh, 0) for name, kwh in submeters.items()}
    zeros = mains_kwh * 0  # keeps the NaN of mains
    total_submetered_kwh = sum(submetered_kwh.values(), zeros)
    total_weight = sum(weights.values(), zeros)
    remainder_kwh = np.maximum(mains_kwh - total_submetered_kwh, 0)
    has_weight = total_weight > 1e-12
    weight_scale = remainder_kwh * has_weight / np.where(has_weight, total_weight, 1)
    exceeds_mains = total_submetered_kwh > mains_kwh
    submeter_scale = np.divide(mains_kwh, total_submetered_kwh, out=zeros + 1, where=exceeds_mains)

    split = {}
    for name in dict.fromkeys([*(name for name in estimates if name != OTHER), *submeters, OTHER]):
        kwh = weights[name] * weight_scale if name in weights else zeros.copy()
        split[name] = kwh + submetered_kwh[name] * submeter_scale if name in submeters else kwh
    split[OTHER] += remainder_kwh * ~has_weight
    return split
