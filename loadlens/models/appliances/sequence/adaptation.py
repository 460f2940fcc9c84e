"""Fitting of the adapters of a `unet` estimator. The networks themselves stay frozen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from loadlens.arrays import Bools, Floats, Floats32
from loadlens.models.appliances.estimator import OTHER, ProgressCallback, ignore_progress
from loadlens.models.appliances.sequence.adapter import (
    HOURLY_FEATURE_COUNT,
    NO_SOURCE,
    Adapter,
    count_features,
)
from loadlens.models.appliances.sequence.estimator import Network, SequenceEstimator
from loadlens.models.appliances.sequence.examples import (
    Examples,
    collect_examples,
    concatenate_examples,
)
from loadlens.models.appliances.sequence.network import OWNERSHIP_NAMES
from loadlens.models.homes import HomeHours

MAX_ROWS = 16_000  # per network; about 10 MB
MAX_WEEKS = 104  # per network
MAX_ITERATIONS = 40
# The L2 penalties on a change of the weights, in hours of labels at 1 kW.
PENALTY = 0.5
NEW_CATEGORY_PENALTY = 0.01
TYPICAL_CURVATURE = 0.03  # of the loss in a logit, for the preconditioner
OWNED_LOGIT_OFFSET = 30.0
MIN_OWNED_KWH = 5.0  # a submeter that measured less may be that of an unused socket


def select_categories(
    estimator: SequenceEstimator, sources: Mapping[str, str]
) -> SequenceEstimator:
    """Return `estimator` with adapters, and with the keys of `sources` and `other` as categories.

    Each category starts as the one of `estimator` that `sources` gives for it, or at zero if
    `estimator` has none of that name. The categories that are left out become part of `other`.
    """
    names = estimator.categories[:-1]
    columns = [names.index(source) if source in names else -1 for source in sources.values()]
    networks = []
    for network in estimator.networks:
        source_indices, weights, ownership_offsets = network.adapter or _create_adapter(network)
        adapter = Adapter(
            np.append(source_indices, NO_SOURCE)[columns],
            np.pad(weights, ((0, 0), (0, 0), (0, 1)))[..., columns],
            ownership_offsets,
        )
        networks.append(network._replace(adapter=adapter))
    named, other = np.split(estimator.residual_quantiles, [-1], axis=2)
    named = np.concat([named, named.mean(axis=2, keepdims=True)], axis=2)[..., columns]
    return SequenceEstimator((*sources, OTHER), tuple(networks), np.concat([named, other], axis=2))


def mark_as_owned(estimator: SequenceEstimator, names: Collection[str]) -> SequenceEstimator:
    """Return `estimator`, which has adapters, certain that the home has the categories `names`."""
    offsets = np.float32(OWNED_LOGIT_OFFSET) * np.isin(OWNERSHIP_NAMES, list(names))
    networks = []
    for network in estimator.networks:
        adapter = get_adapter(network)
        offsets = np.maximum(adapter.ownership_offsets, offsets)
        networks.append(network._replace(adapter=adapter._replace(ownership_offsets=offsets)))
    return replace(estimator, networks=tuple(networks))


def fit_adapters(
    estimator: SequenceEstimator,
    homes: Sequence[HomeHours],
    max_hours: Sequence[float],
    parents: Mapping[str, str] = {},
    progress: ProgressCallback = ignore_progress,
) -> SequenceEstimator:
    """Return `estimator`, a result of `select_categories`, fitted to the submeters of `homes`.

    Each home weighs at most as much as its `max_hours` of labels. `parents` is as in
    `collect_examples`. A network for finer readings than those of `homes` learns only the
    categories that it has no output for, from their hourly power and time of day.
    """
    networks = list(estimator.networks)
    max_rows, max_weeks = max(MAX_ROWS // len(homes), 300), max(MAX_WEEKS // len(homes), 6)
    coarse_examples = None
    for index in reversed(range(len(networks))):
        progress("Fitting the networks", len(networks) - 1 - index, len(networks))
        parts = []
        for home, hour_limit in zip(homes, max_hours, strict=True):
            part = collect_examples(estimator, home, index, max_rows, max_weeks, parents=parents)
            parts.append(part and part.scale_hours(min(hour_limit / float(part.hours.sum()), 1.0)))
        adapter = get_adapter(networks[index])
        is_new = find_new_categories(adapter)
        examples = concatenate_examples(parts)
        coarse_examples = coarse_examples or examples
        changes = fit_weights(examples, is_new) if examples else np.zeros_like(adapter.weights)
        is_unfitted = is_new & ~changes.any(axis=(0, 1))
        if coarse_examples and is_unfitted.any():
            hourly_examples = coarse_examples._replace(
                features=coarse_examples.features[:, -HOURLY_FEATURE_COUNT:]
            )
            changes[-HOURLY_FEATURE_COUNT:] += fit_weights(hourly_examples, is_new) * is_unfitted
        networks[index] = add_weights(networks[index], changes)
    progress("Fitting the networks", len(networks), len(networks))
    return replace(estimator, networks=tuple(networks))


def get_adapter(network: Network) -> Adapter:
    """Return the adapter of `network`, which belongs to a result of `select_categories`."""
    assert network.adapter is not None
    return network.adapter


def find_new_categories(adapter: Adapter) -> Bools:
    """Return a (c,) mask of the categories that neither the network nor `adapter` estimates."""
    mask: Bools = (adapter.source_indices == NO_SOURCE) & ~adapter.weights.any(axis=(0, 1))
    return mask


def add_weights(network: Network, changes: Floats32) -> Network:
    """Return `network` with the (features, 2, c) `changes` added to its adapter's weights."""
    adapter = get_adapter(network)
    return network._replace(adapter=adapter._replace(weights=adapter.weights + changes))


def fit_weights(examples: Examples, is_new: Bools, penalty: float = PENALTY) -> Floats32:
    """Return the (features, 2, c) change of weights that minimises the penalised cross-entropy.

    The shares are a multinomial in which a step's unlabelled categories are one class, so those
    keep their proportions. The (c,) `is_new` categories have the `NEW_CATEGORY_PENALTY`.
    """
    columns = np.flatnonzero(~np.isnan(examples.target_shares).all(axis=0))
    # Categories are the first axis, because NumPy is slow at reducing a short last one.
    is_known = np.ascontiguousarray(~np.isnan(examples.target_shares[:, columns].T))
    shares, is_on = (np.nan_to_num(array[:, columns].T).copy() for array in examples[3:5])
    initial_shares = softmax(examples.share_logits, axis=1).T
    fixed_shares = np.delete(initial_shares, columns, axis=0).sum(axis=0) + 1e-9
    share_logits = np.log((initial_shares[columns] + 1e-12) / fixed_shares)
    initial_logits = np.stack([share_logits, examples.on_logits[:, columns].T])
    rest_shares = np.maximum(1 - shares.sum(axis=0), 0)
    row_weights = examples.hours * np.sqrt(examples.power_kw)
    penalties = np.where(is_new[columns], NEW_CATEGORY_PENALTY, penalty)[:, None]
    features = examples.features
    with threadpool_limits(1):
        eigenvalues, basis = np.linalg.eigh((features.T * row_weights @ features).astype(float))
    scales = (TYPICAL_CURVATURE * np.maximum(eigenvalues, 0) + penalties) ** -0.5

    def convert_to_weights(vector: Any) -> Floats32:
        weights: Floats32 = (vector.reshape(2, *scales.shape) * scales @ basis.T).astype(np.float32)
        return weights

    def compute_loss(vector: Any) -> tuple[float, Floats]:
        weights = convert_to_weights(vector)
        share_logits, on_logits = np.clip(initial_logits + weights @ features.T, -40, 40)
        odds = np.exp(share_logits)
        totals, rest_totals = 1 + odds.sum(axis=0), 1 + (odds * ~is_known).sum(axis=0)
        losses = np.log(totals) - rest_shares * np.log(rest_totals)
        on_losses = np.log1p(np.exp(on_logits)) - is_on * on_logits
        losses += (is_known * on_losses - shares * share_logits).sum(axis=0)
        share_errors = odds * (1 / totals - ~is_known * (rest_shares / rest_totals)) - shares
        errors = np.stack([share_errors, is_known * (expit(on_logits) - is_on)]) * row_weights
        gradient = (errors @ features + penalties * weights) @ basis * scales
        loss = (losses * row_weights).sum(dtype=float) + (penalties * weights**2).sum() / 2
        return float(loss), gradient.ravel()

    options: Any = {"maxiter": MAX_ITERATIONS, "ftol": 1e-4}
    with threadpool_limits(1):
        result = minimize(
            compute_loss, np.zeros(2 * scales.size), jac=True, method="L-BFGS-B", options=options
        )
    changes = np.zeros((features.shape[1], 2, len(is_new)), np.float32)
    changes[..., columns] = convert_to_weights(result.x).transpose(2, 0, 1)
    return changes


def _create_adapter(network: Network) -> Adapter:
    """Return the adapter that leaves the outputs of `network` unchanged."""
    hidden_width = len(network.parameters["head.weights"])
    named_count = network.count_categories() - 1
    shape = (count_features(hidden_width, named_count + 1), 2, named_count)
    offsets = np.zeros(len(OWNERSHIP_NAMES), np.float32)
    return Adapter(np.arange(named_count), np.zeros(shape, np.float32), offsets)
