"""The labelled steps of a home from which the adapter of one network is fitted."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from loadlens.arrays import Bools, Floats32, Ints
from loadlens.models.appliances.labelled_weeks import sample_evenly
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.sequence.estimator import (
    STEPS_PER_HOUR,
    SequenceEstimator,
    select_networks,
)
from loadlens.models.appliances.signatures import average_steps
from loadlens.models.appliances.windows import Windows, build_weekly_windows
from loadlens.models.homes import HomeHours
from loadlens.models.readings import HOUR_S

ON_KW = 0.012  # the power from which a category counts as on
MIN_POWER_KW = 0.001
ABSENT_OFFSET = -20.0


class Examples(NamedTuple):
    """r steps, for c named categories. A target is NaN where the category was not labelled."""

    features: Floats32  # (r, features)
    share_logits: Floats32  # (r, c + 1) before the fit
    on_logits: Floats32  # (r, c) before the fit
    target_shares: Floats32  # (r, c) of `power_kw`
    target_on: Floats32  # (r, c) the probability that the category is on
    power_kw: Floats32  # (r,)
    hours: Floats32  # (r,) the duration that the step represents after sampling
    start_s: Ints  # (r,) the Unix time at which the step's hour starts

    def select_rows(self, rows: Bools) -> Examples:
        """Return the steps for which the mask `rows` is true."""
        return Examples._make(array[rows] for array in self)

    def scale_hours(self, factor: float) -> Examples:
        """Return these steps with their weight in a fit multiplied by `factor`."""
        return self._replace(hours=self.hours * np.float32(factor))

    def label_with_estimates(self) -> Examples:
        """Return these steps with their own estimates in place of the known targets."""
        is_labelled = ~np.isnan(self.target_shares)
        return self._replace(
            target_shares=np.where(is_labelled, softmax(self.share_logits, axis=1)[:, :-1], np.nan),
            target_on=np.where(is_labelled, expit(self.on_logits), np.nan),
        )


def concatenate_examples(parts: Iterable[Examples | None]) -> Examples | None:
    """Join the `parts` that are not None. Return None if they have no step."""
    non_empty = [part for part in parts if part is not None and len(part.hours)]
    return Examples._make(map(np.concat, zip(*non_empty, strict=True))) if non_empty else None


def collect_examples(
    estimator: SequenceEstimator,
    home: HomeHours,
    network_index: int,
    max_rows: int,
    max_weeks: int,
    absent: Collection[str] = (),
    parents: Mapping[str, str] = {},
) -> Examples | None:
    """Return about `max_rows` steps of `home` that have mains and a value of a submeter.

    The network `network_index` of `estimator`, which must have an adapter, runs on mains alone in
    at most `max_weeks` weeks. None is returned if the readings are too coarse for that network.
    `parents` maps a submeter to the category that included it, whose target becomes the rest.
    """
    steps, names = STEPS_PER_HOUR[network_index], estimator.categories[:-1]
    windows, hour_indices = build_weekly_windows(drop_submeters(home))
    windows = _limit_resolution(windows, steps)
    sources = np.full(windows.slots.shape, -1)
    sources[hour_indices] = np.arange(len(home.start_s))
    measured = {name: kw for name, kw in home.get_minutes().measured_kw.items() if name in names}
    has_label = np.zeros(len(home.start_s) + 1, np.bool_)  # the last entry is for padding
    for kw in measured.values():
        has_label[:-1] |= ~np.isnan(kw).all(axis=1)
    is_usable = has_label[sources] & (select_networks(windows) == network_index)
    is_usable &= ~np.isnan(windows.mains_kwh)
    weeks = np.flatnonzero(is_usable.any(axis=1))
    weeks = weeks[sample_evenly(len(weeks), max_weeks)]
    if not len(weeks):
        return None
    sources, is_usable = sources[weeks], is_usable[weeks]
    kept_fraction = max_rows / (is_usable.sum() * steps)
    offsets = np.float32(ABSENT_OFFSET) * np.isin(estimator.categories, list(absent))
    rng, parts = np.random.default_rng(0), []
    for batch in estimator.run_networks(windows.select_rows(weeks)):
        is_used = batch.is_selected & is_usable[batch.rows, batch.columns]
        if batch.power_kw.shape[2] != steps or not is_used.any():
            continue
        hours, power_kw = sources[batch.rows, batch.columns][is_used], batch.power_kw[is_used]
        share_logits, on_logits, _, features = batch.outputs
        share_logits, on_logits, features = (
            array.reshape(*batch.power_kw.shape, -1)[is_used]
            for array in (share_logits + offsets, on_logits + offsets[:-1], features)
        )
        estimated_kw = softmax(share_logits, axis=2) * power_kw[..., None]
        true_kw = np.full(on_logits.shape, np.nan, np.float32)
        for name, kw in measured.items():
            index = names.index(name)
            true_kw[..., index] = _resample_labels(kw[hours], power_kw, estimated_kw[..., index])
        for parent in set(parents.values()):
            parts_kw = true_kw[..., [parents.get(name) == parent for name in names]].sum(axis=2)
            index = names.index(parent)
            true_kw[..., index] = np.maximum(estimated_kw[..., index] - parts_kw, 0)
        is_valid = (power_kw > MIN_POWER_KW) & ~np.isnan(true_kw).all(axis=2)
        importances = np.where(is_valid, power_kw, 0) ** 0.5
        rates = np.minimum(importances * kept_fraction / (importances.mean() + 1e-9), 1)
        rows = is_valid & (rng.random(rates.shape) < (rates if kept_fraction < 1 else 1))
        true_kw = true_kw[rows]
        totals_kw = np.maximum(power_kw[rows], np.nansum(true_kw, axis=1))
        parts.append(
            Examples(
                features[rows],
                share_logits[rows],
                on_logits[rows],
                true_kw / totals_kw[:, None],
                (true_kw > ON_KW) + 0 * true_kw,
                power_kw[rows],
                (1 / steps / np.where(kept_fraction < 1, rates[rows], 1)).astype(np.float32),
                home.start_s[hours][np.nonzero(rows)[0]],
            )
        )
    return concatenate_examples(parts)


def _limit_resolution(windows: Windows, steps: int) -> Windows:
    """Return `windows` as if no reading were finer than `steps` per hour."""
    if windows.minutes is None or steps == 1:
        return replace(windows, minutes=None)
    resolution_s = np.maximum(windows.minutes.resolution_s, HOUR_S // steps)
    return replace(windows, minutes=replace(windows.minutes, resolution_s=resolution_s))


def _resample_labels(minutes_kw: Floats32, power_kw: Floats32, estimated_kw: Floats32) -> Floats32:
    """Return a submeter's (n, 60) `minutes_kw` in the (n, s) steps of `power_kw`.

    A constant hour may be an hourly reading. If mains contradicts it, its energy is divided
    according to `estimated_kw` and to the peaks of mains.
    """
    kw = np.maximum(average_steps(minutes_kw, power_kw.shape[1]), 0)
    is_hourly = (np.ptp(minutes_kw, axis=1) == 0) & (kw > power_kw).any(axis=1)
    peaks_kw = power_kw - np.fmin.reduce(power_kw, axis=1, keepdims=True)
    weights = np.nan_to_num(estimated_kw + 0.1 * peaks_kw) + 1e-6
    return np.where(is_hourly[:, None], kw * weights / weights.mean(axis=1, keepdims=True), kw)
