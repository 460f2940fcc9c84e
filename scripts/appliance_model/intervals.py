"""The quantiles behind the shipped model's weekly intervals."""

from collections.abc import Sequence

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.model_file import build_model
from loadlens.models.appliances.sequence.estimator import STEPS_PER_HOUR, SequenceEstimator
from loadlens.models.appliances.sequence.intervals import compute_residuals
from scripts.appliance_model.held_out import generate_american_homes, select_test_homes
from scripts.appliance_model.recordings import Recording
from scripts.appliance_model.scores import PairScores, score_pairs

QUANTILES = (0.09, 0.91)  # slightly wide, because they are estimated from few homes
# The weights of all generated homes together, and of the measured homes' other categories,
# relative to one measured home.
GENERATED_WEIGHT, POOLED_WEIGHT = 2.0, 2.0
GENERATOR_SEED = 1
# For equipment that most homes lack, smaller estimates mean that there is none.
MIN_SHARES = {"ev": 0.005, "water_heating": 0.005}
PARTLY_METERED = "precon"  # these homes metered only some of their air conditioners


def fit_intervals(estimator: SequenceEstimator, recordings: Sequence[Recording]) -> Floats:
    """Return the `residual_quantiles` of `estimator`, from homes that it was not trained on."""
    model, generated = build_model("unet", estimator), generate_american_homes(GENERATOR_SEED)
    quantiles = []
    for steps in STEPS_PER_HOUR:
        measured_pairs, generated_pairs = (
            [
                pair
                for home in select_test_homes(homes, 60 // steps)
                for pair in score_pairs(model, home)
            ]
            for homes in (
                [item for item in recordings if not item.name.startswith(PARTLY_METERED)],
                generated,
            )
        )
        quantiles.append(
            [fit_quantiles(name, measured_pairs, generated_pairs) for name in estimator.categories]
        )
    return np.transpose(quantiles, (0, 2, 1))


def fit_quantiles(
    category: str, measured: Sequence[PairScores], generated: Sequence[PairScores]
) -> Floats:
    """Return the lower and the upper quantile of the weekly residuals of `category`."""
    own = [pair for pair in measured if pair.category == category and len(pair.weeks)]
    residuals, weights, min_share = [], [], MIN_SHARES.get(category, 0)
    for pairs, group_weight in (
        (own, len(own)),
        ([pair for pair in generated if pair.category == category], GENERATED_WEIGHT),
        (measured, POOLED_WEIGHT),
    ):
        weeks = [rows for pair in pairs if len(rows := pair.weeks[pair.weeks[:, 1] >= min_share])]
        residuals += [compute_residuals(*rows.T[:2]) for rows in weeks]
        weights += [np.full(len(rows), group_weight / len(weeks) / len(rows)) for rows in weeks]
    return np.quantile(
        np.concatenate(residuals), QUANTILES, weights=np.concatenate(weights), method="inverted_cdf"
    )
