"""The weekly ownership logits of a `unet` network, from the forward pass that splits the weeks."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.model_file import load_model
from loadlens.models.appliances.sequence.estimator import Batch, SequenceEstimator
from loadlens.models.appliances.sequence.network import OWNERSHIP_NAMES, Outputs
from loadlens.models.appliances.windows import Windows
from loadlens.models.homes import CATEGORIES

# A network sees mains minus the submeters. These submeters hide none of the equipment from it.
UNRELATED_CATEGORIES = frozenset(CATEGORIES) - {"ev", "hvac", "water_heating"}


@dataclass(frozen=True)
class _SinglePassEstimator(SequenceEstimator):
    """Runs the networks for one `Windows`. Later calls yield only the ownership logits."""

    batches: list[Batch] = field(default_factory=list)

    def run_networks(self, windows: Windows, latest: bool = False) -> Iterator[Batch]:
        if self.batches:
            yield from self.batches
            return
        for batch in super().run_networks(windows, latest):
            outputs = Outputs(None, None, batch.outputs.ownership_logits, None)
            self.batches.append(batch._replace(outputs=outputs))
            yield batch


def split_with_logits(
    model: ApplianceModel, windows: Windows, absent: Collection[str]
) -> tuple[dict[str, Floats], Floats]:
    """Return `model.split_mains` and the (m, 3) logits of `OWNERSHIP_NAMES` for `windows`.

    If `model` has no logits, or a submeter may hide equipment from it, the shipped model's hourly
    network supplies them.
    """
    estimator = model.estimator
    if not (
        isinstance(estimator, SequenceEstimator)
        and windows.measured_kwh.keys() <= UNRELATED_CATEGORIES
    ):
        return model.split_mains(windows, absent), estimate_hourly_logits(windows)
    single_pass = _SinglePassEstimator(
        estimator.categories, estimator.networks, estimator.residual_quantiles
    )
    split = replace(model, estimator=single_pass).split_mains(windows, absent)
    return split, _estimate_logits(single_pass, windows)


def estimate_hourly_logits(windows: Windows) -> Floats:
    """Return the shipped model's (m, 3) logits for the hourly mains of `windows`."""
    hourly = replace(windows, measured_kwh={}, minutes=None)
    return _estimate_logits(_load_shipped_estimator(), hourly)


def _estimate_logits(estimator: SequenceEstimator, windows: Windows) -> Floats:
    logits = estimator.estimate_ownership(windows)
    return np.column_stack([logits[name] for name in OWNERSHIP_NAMES])


@cache
def _load_shipped_estimator() -> SequenceEstimator:
    estimator = load_model().estimator
    assert isinstance(estimator, SequenceEstimator)
    return estimator
