"""The registry of `--method` names. A method's modules are imported on first use."""

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from loadlens.errors import InputError
lazy from loadlens.models.appliances.estimator import Estimator, NamedArrays, TrainingOptions
lazy from loadlens.models.homes import HomeHours
lazy from loadlens.models.readings import HOUR_S


class MethodModules(NamedTuple):
    """Module names in this package. They are separate so that the daemon imports no trainer."""

    trainer: str  # defines train_estimator(method, homes, options)
    loader: str  # defines load_estimator(method, categories, arrays)


BASELINE_METHODS = ("mean", "share")
SPARSE_CODING_METHODS = [
    family + extensions
    for family in ("sc", "ddsc")
    for extensions in ("", "+tep", "+gl", "+tep+gl")
]
# Model files store these keys.
METHODS = {
    **dict.fromkeys(BASELINE_METHODS, MethodModules("baselines", "baselines")),
    **dict.fromkeys(
        ["sisc", *SPARSE_CODING_METHODS], MethodModules("sparse_training", "sparse_coding")
    ),
    "sc+net": MethodModules("neural.training", "neural.estimator"),
    "unet": MethodModules("sequence.training", "sequence.estimator"),
}
DEFAULT_METHOD = "sc+net"
SUB_HOURLY_METHOD = "unet"


def select_default_method(homes: Sequence[HomeHours]) -> str:
    """Return `SUB_HOURLY_METHOD` if any of `homes` has sub-hourly mains, else `DEFAULT_METHOD`."""
    has_minutes = any(home.minutes and (home.minutes.resolution_s < HOUR_S).any() for home in homes)
    return SUB_HOURLY_METHOD if has_minutes else DEFAULT_METHOD


def train_estimator(method: str, homes: Sequence[HomeHours], options: TrainingOptions) -> Estimator:
    """Train an estimator on `homes` with the trainer that is registered for `method`."""
    module = import_module(f"{__package__}.{get_method_modules(method).trainer}")
    estimator: Estimator = module.train_estimator(method, homes, options)
    return estimator


def load_estimator(method: str, categories: tuple[str, ...], arrays: NamedArrays) -> Estimator:
    """Rebuild an estimator of `method` from the result of its `to_arrays`."""
    module = import_module(f"{__package__}.{get_method_modules(method).loader}")
    estimator: Estimator = module.load_estimator(method, categories, arrays)
    return estimator


def get_method_modules(method: str) -> MethodModules:
    """Return the registry entry of `method`, or raise `InputError`."""
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}; choose from {', '.join(METHODS)}")
    return METHODS[method]
