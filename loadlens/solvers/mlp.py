"""A multilayer perceptron that predicts k shares of a total, trained on partially known shares.

The shares p are a softmax over the outputs of a ReLU network. The unknown shares of a sample are
summed into one, in both p and the target t. The loss of a sample with weight w is

    w · (−Σ t log p + ½ min(w, 4) · Σ (p − t)²)
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import AnyFloats, Floats, Floats32

BATCH_SIZE = 512
WARM_UP_STEPS = 100
NOISE_ROW_COUNT = 16 * BATCH_SIZE
FEATURE_LIMIT = 8  # standard deviations
LOGIT_LIMIT = 30


@dataclass(frozen=True)
class Samples:
    """A training set of m samples with f features and k shares."""

    features: Floats32  # (m, f)
    shares: Floats32  # (m, k), NaN where unknown; the last share is always unknown
    weights: Floats32  # (m,)


@dataclass(frozen=True)
class TrainingSchedule:
    """The hyperparameters of `fit_network`."""

    steps: int
    learning_rate: float
    noise: float  # standard deviation of the noise added to the standardised features
    weight_decay: float


@dataclass(frozen=True)
class ShareNetwork:
    """The parameters of the network and of its feature standardisation."""

    centre: Floats32  # (f,), the feature means
    spread: Floats32  # (f,), the feature standard deviations
    layers: tuple[Floats32, ...]  # (inputs + 1, outputs) each; the last row is the bias

    def standardise_features(self, features: Floats32) -> Floats32:
        """Return the z-scores of (..., f) `features`, clipped to ±`FEATURE_LIMIT`."""
        z_scores = features - self.centre
        z_scores /= self.spread
        return np.clip(z_scores, -FEATURE_LIMIT, FEATURE_LIMIT, out=z_scores)

    def predict_shares(self, features: Floats32) -> Floats:
        """Return the (..., k) shares of (..., f) `features`, independently along leading axes."""
        layers = [layer.astype(np.float64) for layer in self.layers]
        return _run_forward_pass(layers, self.standardise_features(features).astype(np.float64))[-1]


def initialize_network(
    samples: Samples, hidden_sizes: tuple[int, ...], rng: np.random.Generator
) -> ShareNetwork:
    """Return an untrained network for `samples` whose output is biased towards the last share."""
    features = samples.features[::16]
    sizes = (features.shape[1], *hidden_sizes, samples.shares.shape[1])
    layers = [np.zeros((inputs + 1, outputs), np.float32) for inputs, outputs in pairwise(sizes)]
    for layer in layers[:-1]:
        layer[:-1] = rng.normal(size=layer[:-1].shape) / np.sqrt(len(layer))
    layers[-1][-1, -1] = 2
    return ShareNetwork(features.mean(axis=0), features.std(axis=0) + 0.02, tuple(layers))


def fit_network(
    network: ShareNetwork,
    samples: Samples,
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    report_progress: Callable[[int, int], None],
) -> ShareNetwork:
    """Return a copy of `network` trained on `samples` by AdamW, with warm-up and linear decay.

    `report_progress` receives the completed and the total number of steps.
    """
    features = network.standardise_features(samples.features)
    noise = rng.standard_normal((NOISE_ROW_COUNT, features.shape[1]), np.float32) * schedule.noise
    layers = [layer.copy() for layer in network.layers]
    first_moments = [np.zeros_like(layer) for layer in layers]
    second_moments = [np.zeros_like(layer) for layer in layers]
    for step in range(schedule.steps):
        rows = rng.integers(len(features), size=BATCH_SIZE)
        batch_noise = noise[rng.integers(NOISE_ROW_COUNT - BATCH_SIZE) :][:BATCH_SIZE]
        batch = Samples(
            features.take(rows, axis=0) + batch_noise,
            samples.shares.take(rows, axis=0),
            samples.weights[rows],
        )
        rate = schedule.learning_rate * min((step + 1) / WARM_UP_STEPS, 1 - step / schedule.steps)
        for layer, gradient, mean, square in zip(
            layers, compute_gradients(layers, batch), first_moments, second_moments, strict=True
        ):
            # 1e-20 keeps the moments of a dead unit from becoming subnormal, which is slow.
            mean += 0.1 * (gradient - mean) + 1e-20
            square += max(0.01, 1 / (step + 1)) * (gradient * gradient - square) + 1e-20
            layer -= rate * (mean / (np.sqrt(square) + 1e-8) + schedule.weight_decay * layer)
        if step % 100 == 0 or step + 1 == schedule.steps:
            report_progress(step + 1, schedule.steps)
    return replace(network, layers=tuple(layers))


def compute_gradients(layers: list[Floats32], batch: Samples) -> list[Floats32]:
    """Return the gradient of the mean loss for each layer. `batch.features` are standardised."""
    *inputs, shares = _run_forward_pass(layers, batch.features)
    unknown = np.isnan(batch.shares)
    known = np.where(unknown, 0, batch.shares)
    target = np.where(unknown, np.maximum(1 - _sum_rows(known), 0), known)
    pooled = np.where(unknown, _sum_rows(shares * unknown), shares)
    weights = batch.weights[:, None]
    delta = weights * (np.minimum(weights, 4) * (pooled - target) - target / (pooled + 1e-6))
    delta = shares * (delta - _sum_rows(delta * shares)) / len(delta)
    gradients = [np.empty_like(layer) for layer in layers]
    for depth in reversed(range(len(layers))):
        np.matmul(inputs[depth].T, delta, out=gradients[depth][:-1])
        gradients[depth][-1] = np.ones(len(delta), delta.dtype) @ delta
        if depth:
            delta = delta @ layers[depth][:-1].T
            delta *= inputs[depth] > 0
    return gradients


def _run_forward_pass(layers: list[NDArray[Any]], features: AnyFloats) -> list[NDArray[Any]]:
    """Return the input of each layer, followed by the shares."""
    inputs = [features]
    for layer in layers[:-1]:
        hidden = inputs[-1] @ layer[:-1]
        hidden += layer[-1]
        inputs.append(np.maximum(hidden, 0, out=hidden))
    odds = np.exp(np.clip(inputs[-1] @ layers[-1][:-1] + layers[-1][-1], -LOGIT_LIMIT, LOGIT_LIMIT))
    return [*inputs, odds / _sum_rows(odds)]


def _sum_rows(values: NDArray[Any]) -> NDArray[Any]:
    """Sum over the last axis. For a short axis, this is several times faster than `sum`."""
    sums: NDArray[Any] = values @ np.ones((values.shape[-1], 1), values.dtype)
    return sums
