"""Inference with `sc+net`."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.estimator import NamedArrays
from loadlens.models.appliances.neural.features import DayBases, compute_hourly_features
from loadlens.models.appliances.windows import Windows
from loadlens.solvers.mlp import ShareNetwork

# Larger batches are slower, because malloc returns their arrays to the system after each one.
MAX_BATCH_HOURS = 2700
MAX_BATCH_WINDOWS = 256


@dataclass(frozen=True)
class NeuralEstimator:
    """An `Estimator` whose network corrects the estimates of sparse coding with day bases."""

    categories: tuple[str, ...]
    bases: DayBases
    network: ShareNetwork
    # (2, k) 10% and 90% quantiles of the weekly √(true share) − √(estimated share)
    residual_quantiles: Floats

    def estimate_categories(
        self, windows: Windows, absent: Collection[str], latest: bool
    ) -> Floats:
        """Return each category's share of mains minus the submeters."""
        hour_count = windows.slots.shape[1]
        columns = np.arange(hour_count - 1 if latest else 0, hour_count)
        shares = np.empty((len(self.categories), len(windows), len(columns)))
        batch_size = min(MAX_BATCH_HOURS // len(columns), MAX_BATCH_WINDOWS)
        for start in range(0, len(windows), batch_size):
            rows = slice(start, start + batch_size)
            batch = windows.select_rows(rows)
            features = compute_hourly_features(batch, np.tile(columns, (len(batch), 1)), self.bases)
            shares[:, rows] = self.network.predict_shares(features).transpose(2, 0, 1)
        return shares

    def compute_weekly_bounds(self, windows: Windows, totals_kwh: Floats) -> tuple[Floats, Floats]:
        mains_kwh = np.nansum(np.maximum(windows.mains_kwh, 0), axis=1)
        sqrt_bounds = np.sqrt(totals_kwh) + self.residual_quantiles[..., None] * np.sqrt(mains_kwh)
        low_kwh, high_kwh = np.maximum(sqrt_bounds, 0) ** 2
        return low_kwh, high_kwh

    def to_arrays(self) -> NamedArrays:
        return {
            "day_bases": self.bases.profiles,
            "centre": self.network.centre,
            "spread": self.network.spread,
            "misses": self.residual_quantiles,
            **{f"layer_{index}": layer for index, layer in enumerate(self.network.layers)},
        }


def load_estimator(
    method: str, categories: tuple[str, ...], arrays: NamedArrays
) -> NeuralEstimator:
    """Rebuild an `sc+net` estimator from the `arrays` of a model file."""
    layer_count = sum(name.startswith("layer_") for name in arrays)
    layers = tuple(arrays[f"layer_{index}"] for index in range(layer_count))
    if not layers or layers[-1].shape[-1:] != (len(categories),):
        raise ValueError(f"the network has no output layer for {len(categories)} categories")
    network = ShareNetwork(arrays["centre"], arrays["spread"], layers)
    return NeuralEstimator(categories, DayBases(arrays["day_bases"]), network, arrays["misses"])
