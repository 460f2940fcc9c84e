"""Train the shipped networks: `python -m scripts.appliance_model.build DIRECTORY`.

Each finished network is kept in DIRECTORY, so an interrupted run continues with the next one.
"""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.support import require_data_directory
from loadlens.models.appliances.model_file import SHIPPED_MODEL_PATH, build_model, save_model
from loadlens.models.appliances.sequence.estimator import Network, SequenceEstimator
from loadlens.models.appliances.sequence.network import Architecture
from scripts.appliance_model.corpus import read_corpus
from scripts.appliance_model.examples import ExampleGenerator, Examples
from scripts.appliance_model.intervals import fit_intervals
from scripts.appliance_model.recordings import CATEGORIES, Recording
from scripts.appliance_model.training import Recipe, train_network

HOME_COUNT = 4500
UNVALIDATED_CATEGORY = "lighting"  # it did not beat a constant share; see docs/model-card.md
RECIPES = (
    Recipe(
        Architecture((3, 5, 4), (16, 32, 64, 96), 2),
        step_count=7000,
        batch_weeks=3,
        gate_offset=0.4,
    ),
    Recipe(Architecture((4,), (32, 64), 2), step_count=5000, batch_weeks=8, gate_offset=1),
    Recipe(Architecture((), (64,), 2), step_count=3500, batch_weeks=12, gate_offset=1.6),
)


def generate_examples(recordings: Sequence[Recording]) -> dict[int, Examples]:
    """Return the examples of `HOME_COUNT` homes, by the steps per hour of their network."""
    generator = ExampleGenerator(recordings)
    parts: dict[int, list[Examples]] = {}
    for index in range(HOME_COUNT):
        for steps, examples in generator.generate_examples([0, index]).items():
            parts.setdefault(steps, []).append(examples)
    return {
        steps: Examples(*map(np.concatenate, zip(*parts.pop(steps), strict=True)))
        for steps in list(parts)
    }


def train_networks(recordings: Sequence[Recording], directory: Path) -> tuple[Network, ...]:
    """Return a network for each of `RECIPES`, trained on `recordings` or read from `directory`."""
    examples: dict[int, Examples] = {}
    networks = []
    for recipe in RECIPES:
        steps = recipe.architecture.steps_per_hour
        path = directory / f"network-{steps}.npz"
        if not path.exists():
            examples = examples or generate_examples(recordings)
            np.savez(path, **train_network(recipe, examples[steps]).parameters)
            print(f"{path}: after {time.process_time() / 60:.0f} minutes of CPU time", flush=True)
        networks.append(Network(recipe.architecture, dict(np.load(path))))
    return tuple(networks)


def merge_into_other(network: Network, category: str) -> Network:
    """Return `network`, whose share of `category` has become a part of `other`."""
    index, count = CATEGORIES.index(category), len(CATEGORIES)
    columns = [
        *np.delete(range(count), index),
        index,
        *np.delete(range(count, 2 * count - 1), index),
    ]
    head = {name: network.parameters[name][..., columns] for name in ("head.weights", "head.bias")}
    architecture = network.architecture._replace(other_part_count=2)
    return Network(architecture, {**network.parameters, **head})


def main(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    recordings = read_corpus(require_data_directory())
    networks = train_networks([item for item in recordings if item.fold != "test"], directory)
    networks = tuple(merge_into_other(network, UNVALIDATED_CATEGORY) for network in networks)
    categories = tuple(name for name in CATEGORIES if name != UNVALIDATED_CATEGORY)
    estimator = SequenceEstimator(categories, networks, np.zeros((3, 2, len(categories))))
    estimator = replace(estimator, residual_quantiles=fit_intervals(estimator, recordings))
    save_model(build_model("unet", estimator), SHIPPED_MODEL_PATH)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
