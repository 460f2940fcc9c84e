"""The import and export prices of a site at any time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, tzinfo
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.calendar import get_utc_offsets_s
from loadlens.models.readings import DAY_S, QUARTER_S
from loadlens.models.tariffs import PRICE_SCALES, PriceFeed, Pricing, Tariff

PRICE_STEP_S = 300  # the shortest settlement interval of any market
MAX_CHUNK_LENGTH = 10_000  # bounds the memory of temporary arrays


class PriceSeries(NamedTuple):
    """The values of a price feed, by disjoint intervals in ascending order of Unix time."""

    start_s: Ints
    end_s: Ints
    values: Floats  # as published
    scales: Floats  # the detected factor from each value to the currency per kWh

    def look_up_prices(self, feed: PriceFeed, times_s: Ints) -> Floats:
        """Return the price per kWh that `feed` gives each of `times_s`, or NaN if it has none."""
        if not len(self.start_s):
            return np.full(times_s.shape, np.nan)
        indices = np.searchsorted(self.start_s, times_s, side="right") - 1
        prices = self.values * (PRICE_SCALES[feed.unit] if feed.unit else self.scales) * feed.factor
        return np.where((indices >= 0) & (times_s < self.end_s[indices]), prices[indices], np.nan)


# Returns at least those intervals of a feed that overlap [from_s, until_s).
type SeriesReader = Callable[[PriceFeed, int, int], PriceSeries]


@dataclass(frozen=True)
class SitePrices:
    """Evaluates `pricing` in `zone`. `read_series` is required if a tariff has a price feed."""

    pricing: Pricing
    zone: tzinfo
    read_series: SeriesReader | None = None

    @property
    def currency(self) -> str:
        """The label of all amounts."""
        return self.pricing.currency

    @property
    def has_tariff(self) -> bool:
        """Whether any tariff is defined."""
        return bool(self.pricing.tariffs)

    @property
    def has_feed(self) -> bool:
        """Whether any tariff has dynamic prices."""
        return any(tariff.dynamic or tariff.export_dynamic for tariff in self.pricing.tariffs)

    def compute_import_prices(self, times_s: Ints, step_s: int = 0) -> Floats:
        """Return the import price per kWh at each Unix time of `times_s`, or NaN if it is unknown.

        With `step_s`, each result is the mean over that many seconds from its time.
        """
        return self._compute_mean_prices(times_s, step_s, is_export=False)

    def compute_export_prices(self, times_s: Ints, step_s: int = 0) -> Floats:
        """Return the credit per exported kWh. The parameters are those of the import prices."""
        return self._compute_mean_prices(times_s, step_s, is_export=True)

    def convert_to_local_s(self, times_s: Ints) -> Ints:
        """Return the local clock time of each Unix time in `times_s`."""
        return times_s + get_utc_offsets_s(times_s, self.zone)

    def iter_active_tariffs(self, local_s: Ints) -> Iterator[tuple[Tariff, Bools]]:
        """Yield each tariff that applies at any of the clock times `local_s`, with their mask."""
        tariffs = sorted(self.pricing.tariffs, key=lambda tariff: tariff.start)
        starts_s = [(tariff.start - date(1970, 1, 1)).days * DAY_S for tariff in tariffs]
        indices = np.searchsorted(starts_s, local_s, side="right") - 1
        for index, tariff in enumerate(tariffs):
            if (is_active := indices == index).any():
                yield tariff, is_active

    def _compute_mean_prices(self, times_s: Ints, step_s: int, *, is_export: bool) -> Floats:
        sample_step_s = PRICE_STEP_S if self.has_feed else QUARTER_S
        if len(times_s) > MAX_CHUNK_LENGTH:
            chunks = np.array_split(times_s, len(times_s) // MAX_CHUNK_LENGTH + 1)
            return np.concatenate(
                [self._compute_mean_prices(chunk, step_s, is_export=is_export) for chunk in chunks]
            )
        offsets_s = np.arange(0, max(step_s, 1), sample_step_s)
        sample_times_s = np.asarray(times_s, np.int64)[:, None] + offsets_s
        slots, indices = np.unique(sample_times_s // sample_step_s, return_inverse=True)
        samples = self._compute_prices(slots * sample_step_s, is_export=is_export)[indices]
        # Averaging the differences from the first sample keeps a constant price exact.
        prices: Floats = samples[:, 0] + (samples - samples[:, :1]).mean(axis=1)
        return prices

    def _compute_prices(self, times_s: Ints, *, is_export: bool) -> Floats:
        local_s, prices = self.convert_to_local_s(times_s), np.full(len(times_s), np.nan)
        for tariff, is_active in self.iter_active_tariffs(local_s):
            default_price = tariff.export_price if is_export else tariff.price
            prices[is_active] = default_price
            for period in reversed(tariff.periods):
                price = period.export_price if is_export else period.price
                in_period = is_active & period.contains_times(local_s)
                prices[in_period] = default_price if price is None else price
            if feed := tariff.export_dynamic if is_export else tariff.dynamic:
                if self.read_series is None:
                    raise ValueError("read_series is required for a tariff with a price feed")
                active_s = times_s[is_active]
                series = self.read_series(feed, int(active_s[0]), int(active_s[-1]) + 1)
                prices[is_active] += series.look_up_prices(feed, active_s)
        return prices
