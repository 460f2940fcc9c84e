"""Training of one network with JAX."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loadlens.models.appliances.sequence.estimator import Network
from loadlens.models.appliances.sequence.features import Readings, compute_features
from loadlens.models.appliances.sequence.network import (
    Architecture,
    Array,
    compute_shares,
    run_network,
)
from scripts.appliance_model.examples import HOURS, Examples
from scripts.appliance_model.recordings import CATEGORIES

ON_KW = 0.012  # the power from which a category counts as on
# Categories that run rarely need more weight to be learned as fast. The default is 1.
CATEGORY_WEIGHTS = {"lighting": 0.5, "electronics": 0.5, "laundry": 1.4, "dishwasher": 1.4}


class Recipe(NamedTuple):
    """The size of a network and of its training."""

    architecture: Architecture
    step_count: int
    batch_weeks: int
    # Added to the logit of "on", so that a gate opens at a lower probability.
    gate_offset: float
    learning_rate: float = 0.012
    # Each batch is cut into windows of one of these lengths in hours, in turn.
    window_hours: tuple[int, ...] = (42, 42, 168)
    overlap_weight: float = 1.5
    total_weight: float = 0.5
    weight_decay: float = 0.05
    seed: int = 0


def train_network(recipe: Recipe, examples: Examples) -> Network:
    """Return a network that is trained on `examples`."""
    rng = np.random.default_rng(recipe.seed)
    batches = _iter_batches(recipe, examples, rng)
    parameters = _initialize_parameters(recipe.architecture, next(batches), rng)
    schedule = optax.join_schedules(
        [
            optax.linear_schedule(0, recipe.learning_rate, 100),
            optax.linear_schedule(recipe.learning_rate, 0, recipe.step_count - 100),
        ],
        [100],
    )
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.contrib.muon(schedule, weight_decay=recipe.weight_decay),
    )

    # Compiled separately, because only the gradients are compiled for each window length.
    compute_gradients = jax.jit(jax.grad(compute_loss), static_argnums=1)

    @jax.jit
    def update(parameters: Array, state: Array, gradients: Array) -> tuple[Array, Array]:
        updates, state = optimizer.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state

    state = optimizer.init(parameters)
    for _, batch in zip(range(recipe.step_count), batches, strict=False):
        gradients = compute_gradients(parameters, recipe, batch)
        parameters, state = update(parameters, state, gradients)
    return Network(recipe.architecture, jax.tree.map(np.asarray, parameters))


def compute_loss(parameters: Array, recipe: Recipe, batch: Examples) -> Array:
    """Return the mean loss of the windows in `batch`."""
    batch = Examples(*(jnp.asarray(array, jnp.float32) for array in batch))
    outputs = Network(recipe.architecture, parameters).run(Readings(*batch[:5]), len(CATEGORIES))
    shape = batch.true_kw.shape
    is_known = ~jnp.isnan(batch.power_kw)[..., None]
    true_kw = batch.true_kw * is_known
    total_kw = true_kw.sum(axis=-1, keepdims=True)
    is_complete = batch.is_complete[:, None, None]
    share_logits, on_logits = (logits.reshape(*shape[:3], -1) for logits in outputs[:2])

    def impute_labels(estimated_kw: Array) -> Array:
        """Divide the unlabelled power as the estimate does, so that only a shortfall counts."""
        labelled_kw = true_kw.at[..., -1].set(0)
        excess_kw = jnp.maximum(jax.lax.stop_gradient(estimated_kw) - labelled_kw, 0)
        weights = (excess_kw * (1 - is_complete)).at[..., -1].add(1e-5)
        return labelled_kw + true_kw[..., -1:] * weights / weights.sum(axis=-1, keepdims=True)

    log_shares = jax.nn.log_softmax(share_logits)
    targets = impute_labels(jnp.exp(log_shares) * total_kw) / (total_kw + 1e-6)
    weights = jnp.sqrt(total_kw * (total_kw + 1))
    weights /= weights.sum(axis=(1, 2), keepdims=True) + 1e-3
    share_loss = -(weights * targets * log_shares).sum(axis=(1, 2, 3)).mean()

    is_on = true_kw[..., :-1] > ON_KW
    on_losses = optax.sigmoid_binary_cross_entropy(on_logits - recipe.gate_offset, is_on)
    on_loss = (on_losses * is_known * jnp.maximum(is_on, is_complete[..., :-1])).mean()

    estimated_kw = compute_shares(share_logits, on_logits) * total_kw
    estimated_kwh = estimated_kw.mean(axis=2)[..., :-1]
    true_kwh = impute_labels(estimated_kw).mean(axis=2)[..., :-1]
    # Errors are relative to a category's energy in the whole batch. Relative to each window's,
    # estimating zero everywhere would be a local optimum for what is hard to detect.
    sums_kwh = true_kwh.sum(axis=1) + estimated_kwh.sum(axis=1)
    floor_kwh = 0.03 * total_kw.mean(axis=2).sum(axis=1) + shape[1] / 24
    weights = 1 / jax.lax.stop_gradient(sums_kwh + floor_kwh)
    weights /= (weights * sums_kwh).sum(axis=0) + 0.05 * shape[0]
    weights *= np.array([CATEGORY_WEIGHTS.get(name, 1) for name in CATEGORIES[:-1]], np.float32)
    errors_kwh = estimated_kwh - true_kwh
    overlap_loss = (weights * jnp.abs(errors_kwh).sum(axis=1)).sum(axis=0).mean()
    total_loss = (weights * jnp.abs(errors_kwh.sum(axis=1))).sum(axis=0).mean()

    ownership_losses = optax.sigmoid_binary_cross_entropy(
        outputs.ownership_logits, jnp.nan_to_num(batch.ownership)
    )
    ownership_loss = (ownership_losses * ~jnp.isnan(batch.ownership)).mean()
    return (
        share_loss
        + on_loss
        + recipe.overlap_weight * overlap_loss
        + recipe.total_weight * total_loss
        + 0.3 * ownership_loss
    )


def _iter_batches(
    recipe: Recipe, examples: Examples, rng: np.random.Generator
) -> Iterator[Examples]:
    while True:
        for hour_count in recipe.window_hours:
            window_count = recipe.batch_weeks * HOURS // hour_count
            rows = rng.integers(len(examples.slots), size=window_count)
            hours = rng.integers(HOURS - hour_count + 1, size=(window_count, 1)) + np.arange(
                hour_count
            )
            batch = Examples(
                *(
                    array[rows[:, None], hours] if array.shape[1] == HOURS else array[rows]
                    for array in examples
                )
            )
            # A live window ends within an hour, and a home's first one is short.
            steps = batch.power_kw.reshape(window_count, -1)
            for row in np.flatnonzero(rng.random(window_count) < 0.15):
                steps[row, int(steps.shape[1] * rng.random() ** 0.5) + 1 :] = np.nan
            yield batch


def _initialize_parameters(
    architecture: Architecture, batch: Examples, rng: np.random.Generator
) -> dict[str, Array]:
    parameters = {}

    def create_layer(name: str, input_width: int, output_width: int) -> tuple[Array, Array]:
        # A residual branch starts near zero, so that the network starts shallow.
        gain = 0.1 if name.endswith(("out", "head", "ownership")) else 1
        weights = rng.normal(0, gain / input_width**0.5, (input_width, output_width))
        layer = weights.astype(np.float32), np.zeros(output_width, np.float32)
        parameters[f"{name}.weights"], parameters[f"{name}.bias"] = layer
        return layer

    readings = Readings(*(array[:1].astype(np.float32) for array in batch[:5]))
    run_network(architecture, create_layer, compute_features(readings), len(CATEGORIES))
    return parameters
