"""A home's history by hour and minute, and the standard appliance categories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.readings import HOUR_S

CATEGORIES = (
    "lighting",
    "tv",
    "computer",
    "electronics",
    "kitchen",
    "laundry",
    "refrigeration",
    "dishwasher",
    "hvac",
    "water_heating",
    "ev",
    "other",
)
# A submeter's hour with a lower coverage is treated as not measured.
MIN_SUBMETER_COVERAGE = 0.9
MINUTES_PER_HOUR = 60

type MinutePower = NDArray[np.float32]  # (..., MINUTES_PER_HOUR) mean kW; NaN was not measured


@dataclass(frozen=True)
class HomeMinutes:
    """The mean power in each minute of the n hours of a `HomeHours`.

    The energy of a longer interval is divided evenly among its minutes.
    """

    mains_kw: MinutePower  # (n, 60) the gross load
    # (n,) The typical interval between independent values of mains, from 60 to 3600.
    resolution_s: Ints
    measured_kw: dict[str, MinutePower] = field(default_factory=dict)  # (n, 60) per submeter

    def map_arrays(self, function: Callable[[NDArray[Any]], NDArray[Any]]) -> HomeMinutes:
        """Return the result of applying `function` to each array."""
        return HomeMinutes(
            function(self.mains_kw),
            function(self.resolution_s),
            {name: function(kw) for name, kw in self.measured_kw.items()},
        )


@dataclass(frozen=True)
class HomeHours:
    """Parallel arrays over distinct hours in ascending order, possibly with gaps.

    NaN is a value that was not measured.
    """

    home: str  # the home's name
    start_s: Ints  # Unix time
    offset_s: Ints  # UTC offset: the local clock time is start_s + offset_s
    mains_kwh: Floats  # the gross load, where the meters determine it
    measured_kwh: dict[str, Floats] = field(default_factory=dict)  # submeters by category
    # The approximate load of the hours that have import but no `mains_kwh`. None if there are none.
    unsplit_kwh: Floats | None = None
    minutes: HomeMinutes | None = None  # None if no hour has finer readings
    temperature_c: Floats | None = None  # outdoor
    has_generation: bool = False  # a meter recorded generation or export

    @property
    def load_kwh(self) -> Floats:
        """The load of every hour that has import: `mains_kwh`, or else `unsplit_kwh`."""
        if self.unsplit_kwh is None:
            return self.mains_kwh
        return np.fmax(self.mains_kwh, self.unsplit_kwh)

    def select_hours(self, mask: Bools) -> HomeHours:
        """Return the hours for which `mask` is true."""
        return HomeHours(
            self.home,
            self.start_s[mask],
            self.offset_s[mask],
            self.mains_kwh[mask],
            {name: kwh[mask] for name, kwh in self.measured_kwh.items()},
            None if self.unsplit_kwh is None else self.unsplit_kwh[mask],
            self.minutes and self.minutes.map_arrays(lambda values: values[mask]),
            None if self.temperature_c is None else self.temperature_c[mask],
            self.has_generation,
        )

    def get_minutes(self) -> HomeMinutes:
        """Return `minutes`, with each hour's mean power for the channels that it lacks."""

        def repeat_hours(kwh: Floats) -> MinutePower:
            return np.broadcast_to(kwh.astype(np.float32)[:, None], (len(kwh), MINUTES_PER_HOUR))

        minutes = self.minutes or HomeMinutes(
            repeat_hours(self.mains_kwh), np.full(len(self.start_s), HOUR_S)
        )
        measured_kw = {name: repeat_hours(kwh) for name, kwh in self.measured_kwh.items()}
        return replace(minutes, measured_kw=measured_kw | minutes.measured_kw)


def concatenate_homes(homes: Sequence[HomeHours]) -> tuple[HomeHours, Ints]:
    """Join `homes` with the same submeters into one unnamed batch, ordered only within each home.

    Also returns, for each hour of the batch, the index of its home in `homes`.
    """
    unsplit_kwh = None
    if any(home.unsplit_kwh is not None for home in homes):
        unsplit_kwh = np.concatenate(
            [np.where(np.isnan(home.mains_kwh), home.load_kwh, np.nan) for home in homes]
        )
    minutes = temperature_c = None
    if any(home.minutes for home in homes):
        parts = [home.get_minutes() for home in homes]
        minutes = HomeMinutes(
            np.concatenate([part.mains_kw for part in parts]),
            np.concatenate([part.resolution_s for part in parts]),
            {
                name: np.concatenate([part.measured_kw[name] for part in parts])
                for name in homes[0].measured_kwh
            },
        )
    if any(home.temperature_c is not None for home in homes):
        temperature_c = np.concatenate(
            [
                home.mains_kwh * np.nan if home.temperature_c is None else home.temperature_c
                for home in homes
            ]
        )
    batch = HomeHours(
        "",
        np.concatenate([home.start_s for home in homes]),
        np.concatenate([home.offset_s for home in homes]),
        np.concatenate([home.mains_kwh for home in homes]),
        {
            name: np.concatenate([home.measured_kwh[name] for home in homes])
            for name in homes[0].measured_kwh
        },
        unsplit_kwh,
        minutes,
        temperature_c,
    )
    return batch, np.repeat(np.arange(len(homes)), [len(home.start_s) for home in homes])
