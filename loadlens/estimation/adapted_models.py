"""The encoding of a home's adapters in the store. Adapted models share the initial networks."""

import io
from dataclasses import replace

import numpy as np

from loadlens.models.appliances.model import ApplianceModel
from loadlens.models.appliances.sequence.adapter import Adapter
from loadlens.models.appliances.sequence.estimator import SequenceEstimator


def is_adaptable(model: ApplianceModel) -> bool:
    """Return whether corrections and submeters can adapt `model`."""
    return isinstance(model.estimator, SequenceEstimator)


def encode_adapters(model: ApplianceModel) -> bytes:
    """Return the adapters of the adapted `model` as a NumPy archive."""
    assert isinstance(model.estimator, SequenceEstimator)
    arrays = [array for network in model.estimator.networks for array in network.adapter or ()]
    np.savez_compressed(buffer := io.BytesIO(), *arrays, allow_pickle=False)
    return buffer.getvalue()


def decode_adapters(initial_model: ApplianceModel, name: str, data: bytes) -> ApplianceModel:
    """Return `initial_model` with the adapters of `data`, from `encode_adapters`, called `name`."""
    estimator = initial_model.estimator
    assert isinstance(estimator, SequenceEstimator)
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        arrays = iter(archive.values())
        networks = tuple(
            network._replace(adapter=Adapter._make(next(arrays) for _ in Adapter._fields))
            for network in estimator.networks
        )
    return replace(initial_model, name=name, estimator=replace(estimator, networks=networks))
