import numpy as np
import pytest

from loadlens.solvers.mlp import (
    Samples,
    ShareNetwork,
    TrainingSchedule,
    compute_gradients,
    fit_network,
    initialize_network,
)


def compute_loss(layers, batch):
    """Compute the documented loss, one sample at a time."""
    feature_count = batch.features.shape[1]
    shares = ShareNetwork(np.zeros(feature_count), np.ones(feature_count), layers).predict_shares(
        batch.features
    )
    total = 0
    for p, t, w in zip(shares, batch.shares, batch.weights, strict=True):
        known = ~np.isnan(t)
        p, t = np.append(p[known], p[~known].sum()), np.append(t[known], 1 - t[known].sum())
        total += w * (-t @ np.log(p) + 0.5 * min(w, 4) * np.sum((p - t) ** 2))
    return total / len(shares)


def test_gradients_match_finite_differences_of_the_loss():
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(4), 20)
    shares[rng.random(shares.shape) < 0.3] = np.nan
    shares[:, -1] = np.nan
    batch = Samples(rng.normal(size=(20, 3)), shares, rng.uniform(0, 6, 20))
    layers = [rng.normal(0, 0.5, shape) for shape in [(4, 5), (6, 4)]]
    for layer, gradient in zip(layers, compute_gradients(layers, batch), strict=True):
        for index in np.ndindex(layer.shape):
            initial_loss = compute_loss(layers, batch)
            layer[index] += 1e-7
            assert gradient[index] == pytest.approx(
                (compute_loss(layers, batch) - initial_loss) / 1e-7, abs=1e-3
            )


def test_shares_that_are_never_labelled_together_are_all_learned():
    rng = np.random.default_rng(0)
    features = rng.choice([-1, 1], (4000, 1)).astype(np.float32)
    expected = np.where(features > 0, [0.6, 0.1, 0.3], [0.2, 0.3, 0.5]).astype(np.float32)
    shares = np.where(np.arange(4000)[:, None] % 2 == np.arange(3), expected, np.nan)
    samples = Samples(features, shares, np.ones(4000, np.float32))
    network = fit_network(
        initialize_network(samples, (8,), rng),
        samples,
        TrainingSchedule(500, 0.03, 0, 0),
        rng,
        lambda *_: None,
    )
    assert network.predict_shares(features) == pytest.approx(expected, abs=0.01)
