"""Inference with `unet`, which selects each hour's network by the resolution of its readings."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Floats32, Ints
from loadlens.models.appliances.estimator import NamedArrays
from loadlens.models.appliances.nan_statistics import compute_nan_mean
from loadlens.models.appliances.sequence.adapter import Adapter
from loadlens.models.appliances.sequence.features import Readings, compute_features
from loadlens.models.appliances.sequence.history import summarize_history
from loadlens.models.appliances.sequence.intervals import compute_bounds
from loadlens.models.appliances.sequence.network import (
    OWNERSHIP_NAMES,
    Architecture,
    Outputs,
    compute_shares,
    run_network,
)
from loadlens.models.appliances.signatures import (
    MAX_MINUTE_RESOLUTION_S,
    MAX_QUARTER_RESOLUTION_S,
    average_steps,
)
from loadlens.models.appliances.windows import HISTORY_SHAPE, Windows
from loadlens.models.homes import MINUTES_PER_HOUR
from loadlens.models.readings import HOUR_S

STEPS_PER_HOUR = (60, 4, 1)  # of the networks, finest first
LIVE_HOURS = 48  # a live estimate's window; the signatures of earlier weeks supply the rest
MAX_BATCH_HOURS = 1400
MAX_BATCH_STEPS = 11_000
MIN_EV_PROBABILITY = 0.3
ABSENT_LOGIT = -40


class Network(NamedTuple):
    """A trained network. `parameters` has the keys `<layer>.weights` and `<layer>.bias`."""

    architecture: Architecture
    parameters: Mapping[str, Floats32]
    adapter: Adapter | None = None

    def run(self, readings: Readings, category_count: int) -> Outputs:
        """Return the outputs for `readings`."""
        if self.adapter:
            outputs = self._replace(adapter=None).run(readings, self.count_categories())
            return self.adapter.adapt_outputs(outputs, readings.power_kw, readings.slots)
        return run_network(
            self.architecture,
            lambda name, *_: (self.parameters[f"{name}.weights"], self.parameters[f"{name}.bias"]),
            compute_features(readings),
            category_count,
        )

    def count_categories(self) -> int:
        """Return the number of categories of the output layer, before any adapter."""
        return (len(self.parameters["head.bias"]) - self.architecture.other_part_count) // 2 + 1


class Batch(NamedTuple):
    """A network's result for g stretches of n hours, with s steps in an hour."""

    rows: Ints  # (g, 1) indices into the windows
    columns: Ints  # (g, n)
    is_selected: Bools  # (g, n) whether this network is the one for the hour
    power_kw: Floats32  # (g, n, s) mains minus the submeters
    outputs: Outputs


@dataclass(frozen=True)
class SequenceEstimator:
    """A `MinuteEstimator` with a network for each of `STEPS_PER_HOUR`."""

    categories: tuple[str, ...]
    networks: tuple[Network, ...]
    residual_quantiles: Floats  # (networks, 2, k), as `compute_bounds` takes them

    def estimate_categories(
        self, windows: Windows, absent: Collection[str], latest: bool
    ) -> Floats:
        """Return each category's mean kW in each hour, from mains minus the submeters."""
        if latest:
            windows = windows.select_last_hours(LIVE_HOURS)
        estimates_kw = np.zeros((*windows.slots.shape, len(self.categories)))
        for batch in self.run_networks(windows, latest):
            shares = self.compute_batch_shares(batch, absent)
            power_kw = np.nan_to_num(batch.power_kw)[:, :, None]
            hourly_kw = (power_kw @ shares)[:, :, 0] / power_kw.shape[-1]
            estimates_kw[batch.rows, batch.columns] += hourly_kw * batch.is_selected[..., None]
        return np.moveaxis(estimates_kw[:, -1:] if latest else estimates_kw, 2, 0)

    def estimate_minutes(self, windows: Windows, absent: Collection[str]) -> Floats32:
        shape = (len(self.categories), *windows.slots.shape, MINUTES_PER_HOUR)
        minute_shares = np.zeros(shape, np.float32)
        for batch in self.run_networks(windows):
            shares = np.moveaxis(self.compute_batch_shares(batch, absent)[batch.is_selected], 2, 0)
            rows = np.broadcast_to(batch.rows, batch.columns.shape)[batch.is_selected]
            minute_shares[:, rows, batch.columns[batch.is_selected]] = np.repeat(
                shares, MINUTES_PER_HOUR // shares.shape[2], axis=2
            )
        return minute_shares

    def estimate_ownership(self, windows: Windows) -> dict[str, Floats]:
        """Return the (m,) logits of each of `OWNERSHIP_NAMES`, NaN for a window without mains."""
        totals = np.zeros((len(windows), len(OWNERSHIP_NAMES)))
        hour_counts = np.zeros((len(windows), 1))
        for batch in self.run_networks(windows):
            counts = batch.is_selected.sum(axis=1, keepdims=True)
            totals[batch.rows[:, 0]] += counts * batch.outputs.ownership_logits
            hour_counts[batch.rows[:, 0]] += counts
        logits = totals / np.where(hour_counts > 0, hour_counts, np.nan)
        return dict(zip(OWNERSHIP_NAMES, logits.T, strict=True))

    def compute_weekly_bounds(self, windows: Windows, totals_kwh: Floats) -> tuple[Floats, Floats]:
        mains_kwh = np.maximum(windows.subtract_submeters()[0], 0)
        network_indices = select_networks(windows)
        kwh_by_network = np.column_stack(
            [np.nansum(mains_kwh * (network_indices == index), axis=1) for index in range(3)]
        )
        return compute_bounds(totals_kwh, kwh_by_network, self.residual_quantiles)

    def run_networks(self, windows: Windows, latest: bool = False) -> Iterator[Batch]:
        """Yield batches that select each hour with mains once, or at least each last one.

        A network takes the hours that are fine enough for it, without leading or trailing gaps.
        """
        mains_kwh, minutes_kw = windows.subtract_submeters()
        network_indices = np.where(
            np.isnan(mains_kwh), len(self.networks), select_networks(windows)
        )
        resolution_s = np.full(mains_kwh.shape, HOUR_S)
        if windows.minutes:
            resolution_s = windows.minutes.resolution_s
        temperature_c = windows.temperature_c
        if temperature_c is None:
            temperature_c = mains_kwh * np.nan
        for index, network in enumerate(self.networks):
            steps = network.architecture.steps_per_hour
            is_selected, is_input = network_indices == index, network_indices <= index
            is_needed = is_selected[:, -1] if latest else is_selected.any(axis=1)
            for rows, columns in _group_stretches(is_input, is_needed, steps):
                if minutes_kw is None or steps == 1:
                    power_kw = mains_kwh[rows, columns, None].astype(np.float32)
                else:
                    power_kw = average_steps(minutes_kw[rows, columns], steps)
                power_kw[~is_input[rows, columns]] = np.nan
                interval_steps = np.maximum(resolution_s[rows, columns] * (steps / HOUR_S), 1)
                history = np.full((len(rows), *HISTORY_SHAPE), np.nan)
                if windows.history is not None:
                    history = windows.history[rows[:, 0]]
                readings = Readings(
                    power_kw,
                    windows.slots[rows, columns].astype(np.float32),
                    np.where(is_input[rows, columns], interval_steps, 1).astype(np.float32),
                    temperature_c[rows, columns].astype(np.float32),
                    summarize_history(history, steps),
                )
                outputs = network.run(readings, len(self.categories))
                yield Batch(rows, columns, is_selected[rows, columns], power_kw, outputs)

    def compute_batch_shares(self, batch: Batch, absent: Collection[str]) -> Floats32:
        """Return the (g, n, s, k) shares of `batch`, without the categories that a home lacks."""
        share_logits, on_logits, ownership_logits, _ = batch.outputs
        is_absent = np.tile([name in absent for name in self.categories], (len(share_logits), 1, 1))
        ev_logits = ownership_logits[:, OWNERSHIP_NAMES.index("ev"), None]
        min_ev_logit = np.log(MIN_EV_PROBABILITY / (1 - MIN_EV_PROBABILITY))
        if "ev" in self.categories:
            is_absent[:, :, self.categories.index("ev")] |= ev_logits < min_ev_logit
        is_absent[:, :, -1] = False
        offsets = is_absent * np.float32(2 * ABSENT_LOGIT)
        shares: Floats32 = compute_shares(share_logits + offsets, on_logits + offsets[..., :-1])
        return shares.reshape(*batch.power_kw.shape, -1)

    def to_arrays(self) -> NamedArrays:
        arrays = {"residual_quantiles": self.residual_quantiles}
        for steps, network in zip(STEPS_PER_HOUR, self.networks, strict=True):
            architecture, parameters, adapter = network
            if adapter:
                arrays |= {
                    f"{steps}.adapter.{name}": array for name, array in adapter._asdict().items()
                }
            arrays |= {
                f"{steps}.{name}": np.array(value, np.int64)
                for name, value in architecture._asdict().items()
            }
            arrays |= {
                f"{steps}.layer.{name}": np.asarray(value, np.float16)
                for name, value in parameters.items()
            }
        return arrays


def load_estimator(
    method: str, categories: tuple[str, ...], arrays: NamedArrays
) -> SequenceEstimator:
    """Rebuild a `unet` estimator from the `arrays` of a model file."""
    networks = []
    for steps in STEPS_PER_HOUR:
        strides, widths, *counts = (
            arrays[f"{steps}.{name}"].tolist() for name in Architecture._fields
        )
        prefix = f"{steps}.layer."
        parameters = {
            name.removeprefix(prefix): array.astype(np.float32)
            for name, array in arrays.items()
            if name.startswith(prefix)
        }
        adapter = None
        if f"{steps}.adapter.weights" in arrays:
            adapter = Adapter._make(arrays[f"{steps}.adapter.{name}"] for name in Adapter._fields)
        architecture = Architecture(tuple(strides), tuple(widths), *counts)
        network = Network(architecture, parameters, adapter)
        category_count = len(adapter.source_indices) + 1 if adapter else network.count_categories()
        if category_count != len(categories):
            raise ValueError(f"a network has no output layer for {len(categories)} categories")
        networks.append(network)
    return SequenceEstimator(categories, tuple(networks), arrays["residual_quantiles"])


def select_networks(windows: Windows) -> Ints:
    """Return for each of the (m, n) hours the index in `STEPS_PER_HOUR` of the finest network."""
    if windows.minutes is None:
        return np.full(windows.slots.shape, 2)
    limits_s = (MAX_MINUTE_RESOLUTION_S, MAX_QUARTER_RESOLUTION_S)
    indices = np.searchsorted(limits_s, windows.minutes.resolution_s)
    return np.where(np.isnan(compute_nan_mean(windows.minutes.mains_kw)), 2, indices)


def _group_stretches(is_input: Bools, is_needed: Bools, steps: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield (g, 1) rows and (g, n) columns, from each needed row's first input to its last."""
    starts = is_input.argmax(axis=1)
    lengths = is_input.shape[1] - is_input[:, ::-1].argmax(axis=1) - starts
    for length in set(lengths[is_needed].tolist()):
        all_rows = np.flatnonzero(is_needed & (lengths == length))
        batch_size = max(min(MAX_BATCH_HOURS, MAX_BATCH_STEPS // steps) // length, 1)
        for start in range(0, len(all_rows), batch_size):
            rows = all_rows[start : start + batch_size, None]
            yield rows, starts[rows] + np.arange(length)
