"""A linear correction of a network's logits, which `adaptation` fits to labelled data.

Its features are the network's own outputs, the power above the base load, and the time of day.
"""

from typing import NamedTuple

import numpy as np

from loadlens.arrays import AnyFloats, Floats32, Ints
from loadlens.models.appliances.nan_statistics import compute_nan_mean
from loadlens.models.appliances.sequence.network import Outputs

NO_SOURCE = -1
NEW_CATEGORY_LOGIT = -4.0
# Lower logits give the same estimates, but would need more labels to overturn.
MIN_LOG_SHARE = -8.0
MAX_ON_LOGIT = 6.0
MAX_LEVEL_KW = 10.0
FINE_LEVEL_COUNT = 28
COARSE_LEVEL_COUNT = 12
BASE_LOAD_HOURS = 6  # on either side of an hour
# The last features depend only on hourly values, so they mean the same in every network.
HOURLY_FEATURE_COUNT = COARSE_LEVEL_COUNT + 24 + 1


class Adapter(NamedTuple):
    """Maps the outputs of a network to those of c named categories and `other`."""

    source_indices: Ints  # (c,) the network's output for each category, or `NO_SOURCE`
    weights: Floats32  # (features, 2, c) added to the share logits and to the gate logits
    ownership_offsets: Floats32  # added to the ownership logits

    def adapt_outputs(self, outputs: Outputs, power_kw: Floats32, slots: AnyFloats) -> Outputs:
        """Return the corrected `outputs`, whose `hidden` holds this adapter's features.

        `power_kw` (m, n, s) and `slots` (m, n) are the network's input, as in `Readings`.
        """
        shares = np.exp(outputs.share_logits - outputs.share_logits.max(axis=-1, keepdims=True))
        shares /= shares.sum(axis=-1, keepdims=True)
        on_logits = np.clip(outputs.on_logits, -MAX_ON_LOGIT, MAX_ON_LOGIT)
        features = _compute_features(outputs.hidden, shares, on_logits, power_kw, slots)
        is_new = self.source_indices == NO_SOURCE
        is_dropped = ~np.isin(np.arange(shares.shape[-1]), self.source_indices)
        selected = [shares[..., self.source_indices], shares[..., is_dropped].sum(-1)[..., None]]
        share_logits = np.log(np.concat(selected, axis=-1) + np.float32(np.exp(MIN_LOG_SHARE)))
        on_logits = on_logits[..., self.source_indices]
        share_logits[..., :-1][..., is_new] = on_logits[..., is_new] = NEW_CATEGORY_LOGIT
        share_logits[..., :-1] += features @ self.weights[:, 0]
        on_logits += features @ self.weights[:, 1]
        ownership_logits = outputs.ownership_logits + self.ownership_offsets
        return Outputs(share_logits, on_logits, ownership_logits, features)


def count_features(hidden_width: int, category_count: int) -> int:
    """Return the number of features for a network with the given output layer."""
    output_count = hidden_width + 2 * category_count - 1
    return output_count + FINE_LEVEL_COUNT + 3 * COARSE_LEVEL_COUNT + HOURLY_FEATURE_COUNT


def _compute_features(
    hidden: Floats32, shares: Floats32, on_logits: Floats32, power_kw: Floats32, slots: AnyFloats
) -> Floats32:
    window_count, _, steps_per_hour = power_kw.shape
    margins = ((0, 0), (BASE_LOAD_HOURS, BASE_LOAD_HOURS))
    minima_kw = np.pad(np.fmin.reduce(power_kw, axis=2), margins, constant_values=np.nan)
    spans_kw = np.lib.stride_tricks.sliding_window_view(minima_kw, 2 * BASE_LOAD_HOURS + 1, axis=1)
    excess_kw = power_kw - np.fmin.reduce(spans_kw, axis=2)[..., None]
    step_kw = excess_kw.reshape(window_count, -1)
    sums = np.cumsum(_encode_levels(step_kw, COARSE_LEVEL_COUNT), axis=1)
    steps = np.arange(step_kw.shape[1])

    def average_levels(first_offset: int, last_offset: int) -> Floats32:
        before, last = (np.clip(steps + i, 0, steps[-1]) for i in (first_offset - 1, last_offset))
        means: Floats32 = (sums[:, last] - sums[:, before]) / (last_offset - first_offset + 1)
        return np.sqrt(np.maximum(means, 0))

    near_steps = max(steps_per_hour // 8, 1)
    hourly = [
        _encode_levels(compute_nan_mean(excess_kw), COARSE_LEVEL_COUNT),
        slots[..., None] % 24 == np.arange(24),
        np.ones((*slots.shape, 1)),
    ]
    parts = [
        2 * hidden / np.sqrt((hidden * hidden).sum(axis=-1, keepdims=True) + 1e-4),
        np.sqrt(shares),
        1 / (1 + np.exp(-on_logits)),
        _encode_levels(step_kw, FINE_LEVEL_COUNT),
        average_levels(-steps_per_hour, -1),
        average_levels(-near_steps, near_steps),
        average_levels(1, steps_per_hour),
        np.repeat(np.concat(hourly, axis=2, dtype=np.float32), steps_per_hour, axis=1),
    ]
    return np.concat(parts, axis=2, dtype=np.float32)


def _encode_levels(kw: Floats32, level_count: int) -> Floats32:
    """Return the triangular basis of `kw`, evenly spaced in its square root. NaN gives zeros."""
    positions = np.sqrt(np.clip(kw / MAX_LEVEL_KW, 0, 1)) * (level_count - 1)
    distances = np.abs(positions[..., None] - np.arange(level_count, dtype=np.float32))
    levels: Floats32 = np.fmax(1 - distances, 0)
    return levels
