"""The `HomeReadings` of a stored home, read by week and on demand."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Floats, Ints
from loadlens.metering.minute_arrays import ChannelMinutes
from loadlens.models.calendar import Week, get_local_week
from loadlens.models.channels import MAINS
from loadlens.models.homes import MIN_SUBMETER_COVERAGE, MinutePower
from loadlens.models.readings import HOUR_S, MINUTE_S
from loadlens.store.always_on import compute_unheated_kwh
from loadlens.store.database import Db
from loadlens.store.home_costs import read_week_costs
from loadlens.store.home_statistics import MeteredWeek, read_metered_week
from loadlens.store.sites import Site


class StoredHomeReadings:
    """Implements `HomeReadings`. `loaded_weeks` have been read with their minutes already."""

    def __init__(self, db: Db, site: Site, loaded_weeks: Iterable[MeteredWeek] = ()) -> None:
        self._db, self._site, self._zone = db, site, site.zone
        self._weeks = {metered.week: metered for metered in loaded_weeks}
        self._weeks_with_minutes = set(self._weeks)
        self._arrays: dict[tuple[str, str, Week], NDArray[Any]] = {}
        self._minutes: dict[tuple[str, Week], ChannelMinutes] = {}

    def read_kwh(self, channel: str, from_s: int, until_s: int) -> Floats:
        def compute_kwh(week: Week) -> Floats:
            if channel == MAINS:
                return self._get_week(week).compute_fully_measured_kwh()
            return self._get_week(week).get_channel_kwh(channel, MIN_SUBMETER_COVERAGE)

        return self._join_weeks("kwh", channel, compute_kwh, from_s, until_s)

    def read_unheated_kwh(self, from_s: int, until_s: int) -> Floats:
        def compute_kwh(week: Week) -> Floats:
            return compute_unheated_kwh(self._get_week(week))

        return self._join_weeks("unheated", MAINS, compute_kwh, from_s, until_s)

    def read_minutes(self, channel: str, from_s: int, until_s: int) -> tuple[MinutePower, Ints]:
        def get_kw(week: Week) -> MinutePower:
            return self._get_minutes(channel, week).kw

        def get_resolution_s(week: Week) -> Ints:
            return self._get_minutes(channel, week).resolution_s

        return (
            self._join_weeks("kw", channel, get_kw, from_s, until_s),
            self._join_weeks("resolution", channel, get_resolution_s, from_s, until_s),
        )

    def get_resolution_s(self, hour_s: int) -> int:
        week = get_local_week(hour_s, self._zone)
        profiles = self._get_week(week, with_minutes=True).profiles.get(MAINS)
        profile = profiles and profiles[(hour_s - week.start_s) // HOUR_S]
        return profile[0] * MINUTE_S if profile else HOUR_S

    def read_prices(self, from_s: int, until_s: int) -> Floats:
        def compute_prices(week: Week) -> Floats:
            prices: Floats = read_week_costs(self._db, self._get_week(week)).load_prices.mean(1)
            return prices

        return self._join_weeks("prices", MAINS, compute_prices, from_s, until_s)

    def _get_week(self, week: Week, *, with_minutes: bool = False) -> MeteredWeek:
        if week not in (self._weeks_with_minutes if with_minutes else self._weeks):
            metered = read_metered_week(self._db, self._site, week, with_minutes=with_minutes)
            self._weeks[week] = metered
            if with_minutes:
                self._weeks_with_minutes.add(week)
        return self._weeks[week]

    def _get_minutes(self, channel: str, week: Week) -> ChannelMinutes:
        if (channel, week) not in self._minutes:
            metered = self._get_week(week, with_minutes=True)
            if channel == MAINS:
                minutes = metered.compute_load_minutes()
                minutes.kw[metered.load.is_unsplit] = np.nan  # import without the solar power
            else:
                minutes = metered.get_channel_minutes(channel)
            self._minutes[channel, week] = minutes
        return self._minutes[channel, week]

    def _join_weeks(
        self,
        quantity: str,
        channel: str,
        compute: Callable[[Week], NDArray[Any]],
        from_s: int,
        until_s: int,
    ) -> NDArray[Any]:
        """Return the rows of [from_s, until_s). `compute` gives a week's, and is cached."""
        parts = []
        while from_s < until_s:
            week = get_local_week(from_s, self._zone)
            if (values := self._arrays.get((quantity, channel, week))) is None:
                values = self._arrays[quantity, channel, week] = compute(week)
            first, end = (from_s - week.start_s) // HOUR_S, (until_s - week.start_s) // HOUR_S
            parts.append(values[first:end])
            from_s = week.end_s
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
