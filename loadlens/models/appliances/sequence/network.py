"""A 1-D U-Net with attention between hours.

The forward pass is written against the array API, so that NumPy runs it and JAX differentiates it.
"""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any, NamedTuple

type Array = Any  # of NumPy or JAX
# Returns a layer's (weights, bias), given its name and its input and output widths.
type LayerSource = Callable[[str, int, int], tuple[Array, Array]]

HEAD_WIDTH = 32
OWNERSHIP_NAMES = ("ev", "electric_heating", "water_heating")
# A gate is closed below the first logit of "the category is on", and open above the second.
GATE_LOGITS = (-1.5, 0.5)


class Architecture(NamedTuple):
    """The shape of a network. Its input has `steps_per_hour` steps in an hour."""

    strides: tuple[int, ...]  # from each level to the next; the last level has a step an hour
    widths: tuple[int, ...]  # of each level
    attention_count: int
    # The share outputs that add up to `other`. All but one were categories during training.
    other_part_count: int = 1

    @property
    def steps_per_hour(self) -> int:
        return prod(self.strides)


class Features(NamedTuple):
    """The input for m windows of n hours, with s steps in an hour."""

    steps: Array  # (m, n * s, features)
    hours: Array  # (m, n, features)
    history: Array  # (m, features)
    is_known: Array  # (m, n) 1 for an hour with a reading, else 0


class Outputs(NamedTuple):
    """The output for k categories, of which the last is `other`."""

    share_logits: Array  # (m, n * s, k)
    on_logits: Array  # (m, n * s, k - 1)
    ownership_logits: Array  # (m, len(OWNERSHIP_NAMES))
    hidden: Array  # (m, n * s, widths[0]) the input of the output layer


def run_network(
    architecture: Architecture, get_layer: LayerSource, features: Features, category_count: int
) -> Outputs:
    """Return the logits of `category_count` categories for each step of `features`."""
    xp = features.steps.__array_namespace__()
    strides, widths, attention_count, other_part_count = architecture
    window_count = features.steps.shape[0]

    def apply_dense(name: str, x: Array, width: int) -> Array:
        weights, bias = get_layer(name, x.shape[-1], width)
        y = x @ weights
        y += bias
        return y

    def apply_convolution(name: str, x: Array, dilation: int) -> Array:
        padding = xp.zeros((window_count, dilation, x.shape[2]), dtype=x.dtype)
        padded = xp.concat([padding, x, padding], axis=1)
        taps = xp.concat([padded[:, : -2 * dilation], x, padded[:, 2 * dilation :]], axis=2)
        hidden = xp.maximum(apply_dense(f"{name}.in", taps, x.shape[2]), 0)
        return x + apply_dense(f"{name}.out", hidden, x.shape[2])

    def apply_stage(name: str, x: Array, level: int) -> Array:
        # The finest of many levels is the most expensive, and needs the least context.
        for dilation in (1,) if level == 0 and len(strides) > 1 else (1, 2):
            x = apply_convolution(f"{name}{level}.{dilation}", x, dilation)
        return x

    def normalize(x: Array) -> Array:
        return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-4)

    def apply_attention(name: str, x: Array) -> Array:
        _, hour_count, width = x.shape
        projected = apply_dense(f"{name}.in", normalize(x), 3 * width)
        shape = (window_count, hour_count, 3, width // HEAD_WIDTH, HEAD_WIDTH)
        queries, keys, values = xp.permute_dims(xp.reshape(projected, shape), (2, 0, 3, 1, 4))
        # Normalised queries and keys bound the scores, so the exponential cannot overflow.
        weights = xp.exp(normalize(queries) * (10 / HEAD_WIDTH) @ normalize(keys).mT)
        is_known = features.is_known[:, None, :, None]
        mixed = weights @ (values * is_known) / (weights @ is_known + 1e-6)
        merged = xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), x.shape)
        x = x + apply_dense(f"{name}.out", merged, width)
        hidden = xp.maximum(apply_dense(f"{name}.feed.in", normalize(x), 2 * width), 0)
        return x + apply_dense(f"{name}.feed.out", hidden, width)

    def average_hours(x: Array) -> Array:
        weights = features.is_known[:, None, :]
        return weights @ x / xp.maximum(xp.sum(weights, axis=2, keepdims=True), 1)

    x, skips = apply_dense("steps", features.steps, widths[0]), []
    for level, stride in enumerate(strides):
        skips.append(x := apply_stage("encoder", x, level))
        merged = xp.reshape(x, (window_count, -1, stride * widths[level]))
        x = apply_dense(f"down{level}", merged, widths[level + 1])

    history = xp.maximum(apply_dense("history.in", features.history[:, None], widths[-1]), 0)
    x = x + apply_dense("hours", features.hours, widths[-1])
    x = x + apply_dense("history.out", history, widths[-1])
    x = apply_stage("encoder", normalize(x), len(strides))
    for index in range(attention_count):
        x = apply_attention(f"attention{index}", x)
    summary = xp.maximum(apply_dense("summary.in", average_hours(normalize(x)), widths[-1]), 0)
    x = x + apply_dense("summary.out", summary, widths[-1])
    x = normalize(apply_convolution("bottom", x, 1))

    for level in reversed(range(len(strides))):
        expanded = apply_dense(f"up{level}", x, strides[level] * widths[level])
        x = apply_stage("decoder", skips[level] + xp.reshape(expanded, skips[level].shape), level)
    named_count = category_count - 1
    logits = apply_dense("head", x, 2 * named_count + other_part_count)
    parts = [logits[..., named_count + index, None] for index in range(other_part_count)]
    share_logits = xp.concat([logits[..., :named_count], reduce(xp.logaddexp, parts)], axis=-1)
    ownership_logits = apply_dense("ownership", summary, len(OWNERSHIP_NAMES))[:, 0]
    return Outputs(share_logits, logits[..., -named_count:], ownership_logits, x)


def compute_shares(share_logits: Array, on_logits: Array) -> Array:
    """Return (..., k) shares of mains, which are exactly zero where a category's gate is closed."""
    xp = share_logits.__array_namespace__()
    closed_logit, open_logit = GATE_LOGITS
    gates = xp.clip((on_logits - closed_logit) / (open_logit - closed_logit), 0, 1)
    gates = xp.concat([gates, xp.ones_like(gates[..., :1])], axis=-1)
    weights = xp.exp(xp.clip(share_logits, -40, 40)) * gates
    # A product with ones is several times faster than NumPy's sum over a short axis.
    return weights / (weights @ xp.ones((weights.shape[-1], 1), dtype=weights.dtype))
