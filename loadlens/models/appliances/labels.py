"""Submeter readings as labels: the targets of training and the ground truth of scoring."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.homes import CATEGORIES, HomeHours


def get_measured_categories(home: HomeHours) -> list[str]:
    """Return the categories of `home`, except `other`, that have at least one measured hour."""
    return [
        name for name, kwh in home.measured_kwh.items() if name != OTHER and not np.isnan(kwh).all()
    ]


def is_labelled(home: HomeHours) -> bool:
    """Return whether any hour of `home` has both mains and a measured category."""
    has_mains = ~np.isnan(home.mains_kwh)
    return any(
        (has_mains & ~np.isnan(home.measured_kwh[name])).any()
        for name in get_measured_categories(home)
    )


def collect_categories(homes: Iterable[HomeHours]) -> tuple[str, ...]:
    """Return the categories measured in `homes`: standard names, custom names, then `other`."""
    names = {name for home in homes for name in get_measured_categories(home)}
    standard_names = [name for name in CATEGORIES if name in names]
    return (*standard_names, *sorted(names.difference(standard_names)), OTHER)


def drop_submeters(home: HomeHours) -> HomeHours:
    """Return a copy of `home` that has only mains."""
    minutes = home.minutes and replace(home.minutes, measured_kw={})
    return replace(home, measured_kwh={}, minutes=minutes)


def build_ground_truth(
    mains_kwh: Floats, measured_kwh: Mapping[str, Floats], categories: Sequence[str]
) -> Floats:
    """Stack `measured_kwh` in the order of `categories`, as (k, *mains_kwh.shape) kWh.

    Unmeasured values are NaN. The last category, `other`, is mains minus the measured ones.
    """
    unknown = np.full(mains_kwh.shape, np.nan)
    truth_kwh = np.stack([measured_kwh.get(name, unknown) for name in categories[:-1]] + [unknown])
    truth_kwh = np.maximum(truth_kwh, 0)
    truth_kwh[-1] = np.maximum(mains_kwh - np.nansum(truth_kwh, axis=0), 0)
    return truth_kwh
