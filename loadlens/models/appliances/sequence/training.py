"""Training of `unet` on a user's homes, starting from the shipped networks."""

from collections.abc import Sequence

from loadlens.models.appliances.estimator import TrainingOptions
from loadlens.models.appliances.labels import collect_categories, is_labelled
from loadlens.models.appliances.model_file import load_model
from loadlens.models.appliances.sequence.adaptation import fit_adapters, select_categories
from loadlens.models.appliances.sequence.estimator import SequenceEstimator
from loadlens.models.homes import HomeHours
from loadlens.models.submeters import infer_category

# More hours of one home say little more about other homes.
MAX_HOME_HOURS = 168
SUPPLEMENTARY_WEIGHT = 0.25


def train_estimator(
    method: str, homes: Sequence[HomeHours], options: TrainingOptions
) -> SequenceEstimator:
    """Return the shipped networks, adapted to the categories that `homes` measured.

    A name such as `fridge` starts from the shipped category that it denotes, unless another name
    has taken that. The prediction intervals are those of the shipped model.
    """
    shipped = load_model().estimator
    assert isinstance(shipped, SequenceEstimator)
    sources = {name: name for name in collect_categories(homes)[:-1]}
    for name in sources:
        category = infer_category(name)
        if category and name not in shipped.categories and category not in sources.values():
            sources[name] = category
    labelled = [home for home in homes if is_labelled(home)]
    max_hours = [
        MAX_HOME_HOURS * (SUPPLEMENTARY_WEIGHT if home.home in options.supplementary else 1)
        for home in labelled
    ]
    estimator = select_categories(shipped, sources)
    return fit_adapters(estimator, labelled, max_hours, progress=options.progress)
