"""The categories that the usual names of submeters denote, such as `refrigeration` for `fridge`."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Floats
from loadlens.models.appliances.estimator import OTHER
from loadlens.models.channels import BUILT_IN_CHANNELS
from loadlens.models.homes import CATEGORIES, HomeHours

# The first match decides, so that "kitchen fridge" is not `kitchen`, nor "heat pump dryer" `hvac`.
_PATTERNS = {
    None: r"pool|spa|hot ?tub|sauna|hair|pressure washer|aquarium|(e ?)?bike",
    "lighting": r"lighting|lights?|lamps?",
    "dishwasher": r"dish ?washer|dishes|geschirrspuler|spulmaschine|vaatwasser|lave vaisselle",
    "laundry": (
        r"laundry|washing( ?machine)?|(clothes ?)?washer|(tumble ?|clothes ?)?dr[yi]er"
        r"|waschmaschine|(wasche)?trockner|wasmachine|(was)?droger|(lave|seche) linge"
    ),
    "refrigeration": (
        r"refrigerat\w+|fridge|(fridge)?freezer|(kuhl|gefrier)(schrank|truhe)|koelkast|vriezer"
        r"|frigo|congelateur"
    ),
    "water_heating": r"water ?heat\w+|hot ?water|boiler|geyser|immersion|shower|chauffe eau",
    "hvac": (
        r"hvac|heat ?pump|air ?con\w*|^ac( \d+| unit)?$|furnace|circulation pump|mini ?split"
        r"|heating|space ?heater|^heater|warmepumpe|warmtepomp|klimaanlage"
    ),
    "ev": r"ev|evse|ev ?charg\w+|car|car ?charg\w+|electric vehicle|wall ?box|laadpaal",
    "tv": r"tv|television",
    "computer": r"computer|pc|laptop|desktop",
    "kitchen": r"kitchen|kettle|microwave|oven|stove|cooker|cooktop|hob|range|toaster",
}


@lru_cache(maxsize=1024)
def infer_category(name: str) -> str | None:
    """Return the standard category that a word in the submeter's `name` denotes, or None."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", ascii_name)).lower()
    matches = (
        category for category, pattern in _PATTERNS.items() if re.search(rf"\b({pattern})\b", words)
    )
    return next(matches, None)


def group_submeters(
    names: Iterable[str], categories: Collection[str], absent: Collection[str] = ()
) -> dict[str, list[str]]:
    """Return the submeters `names` by the category that they measure.

    A name stays a category of its own if it is among a model's `categories`, or if it denotes no
    category that the model would estimate, given `absent`.
    """
    groups: dict[str, list[str]] = {}
    for name in names:
        category = name if name in categories else infer_category(name) or name
        is_estimated = category in categories and category not in absent
        groups.setdefault(category if is_estimated else name, []).append(name)
    return groups


def group_stored_channels(
    channels: Iterable[str], kwh_by_category: Mapping[str, Floats]
) -> dict[str, list[str]]:
    """Return the submeters among `channels` by the category of `kwh_by_category` that they measure.

    A category that was merged into another by a recomputation remains stored, with zero kWh.
    """
    categories = [
        name for name, kwh in kwh_by_category.items() if name in CATEGORIES or (kwh > 0).any()
    ]
    names = [name for name in channels if name not in (*BUILT_IN_CHANNELS, OTHER)]
    return group_submeters(names, categories)


def merge_submeters(
    home: HomeHours, categories: Collection[str], absent: Collection[str] = ()
) -> HomeHours:
    """Return `home` with the submeters of each group of `group_submeters` summed.

    A sum includes the submeters that have a value, and is NaN if none has one.
    """
    groups = group_submeters(home.measured_kwh, categories, absent)
    if all(names == [category] for category, names in groups.items()):
        return home
    minutes = home.minutes
    if minutes is not None:
        fine_groups = {
            category: names
            for category, names in groups.items()
            if not minutes.measured_kw.keys().isdisjoint(names)
        }
        measured_kw = _sum_groups(home.get_minutes().measured_kw, fine_groups)
        minutes = replace(minutes, measured_kw=measured_kw)
    return replace(home, measured_kwh=_sum_groups(home.measured_kwh, groups), minutes=minutes)


def _sum_groups(
    values: Mapping[str, NDArray[Any]], groups: Mapping[str, list[str]]
) -> dict[str, NDArray[Any]]:
    sums = {}
    for category, names in groups.items():
        stacked = np.stack([values[name] for name in names])
        sums[category] = np.where(np.isnan(stacked).all(axis=0), np.nan, np.nansum(stacked, axis=0))
    return sums
