"""Fit the ownership probabilities to the shipped appliance model, and write their coefficients.

Run `python -m scripts.fit_ownership` after the shipped model has changed.
"""

import json
import os
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from loadlens.arrays import Floats
from loadlens.models.appliances.windows import build_weekly_windows
from loadlens.models.homes import HomeHours
from loadlens.models.summary.logits import estimate_hourly_logits
from loadlens.models.summary.ownership import COEFFICIENTS_PATH, compute_features
from loadlens.models.summary.weeks import WeekRecords, describe_weeks
from scripts.ownership.training_homes import RATES, iter_training_homes

HOME_COUNT = 2000
PENALTY = 20.0  # on the squared coefficients of the standardised features


def describe_home(home: HomeHours) -> WeekRecords:
    """Return the records of the weeks of `home`, with the shipped model's logits."""
    weekly = build_weekly_windows(home)
    return describe_weeks(home, weekly, estimate_hourly_logits(weekly.windows))


def fit_regression(features: Floats, labels: Floats, penalty: float) -> tuple[float, Floats]:
    """Return the intercept and the weights of a ridge logistic regression, by Newton's method."""
    means, scales = features.mean(axis=0), features.std(axis=0)
    design = np.column_stack([np.ones(len(labels)), (features - means) / scales])
    ridge = np.diag(np.append(0, np.full(len(means), penalty)))
    weights = np.zeros(len(ridge))
    for _ in range(15):
        probabilities = expit(design @ weights)
        hessian = design.T * (probabilities * (1 - probabilities)) @ design + ridge
        weights -= np.linalg.solve(hessian, design.T @ (probabilities - labels) + ridge @ weights)
    return float(weights[0] - weights[1:] @ (means / scales)), weights[1:] / scales


def write_coefficients(examples: list[tuple[WeekRecords, dict[str, float]]]) -> None:
    """Fit each regression to the (weeks, labels) in `examples`, and write `COEFFICIENTS_PATH`."""
    pairs = [(compute_features(weeks), labels) for weeks, labels in examples]
    lines = []
    for name, rate in RATES.items():
        rows = [(x[name], y[name]) for x, y in pairs if x and not np.isnan(y[name])]
        features, labels = map(np.array, zip(*rows, strict=True))
        intercept, weights = fit_regression(features, labels, PENALTY)
        model = {
            "prior_logit": round(logit(rate), 4),
            "intercept": round(intercept, 4),
            "weights": weights.round(4).tolist(),
        }
        lines.append(f'"{name}": {json.dumps(model)}')
    COEFFICIENTS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    """Fit on the data in `LOADLENS_DATA`."""
    homes = iter_training_homes(Path(os.environ.get("LOADLENS_DATA", "../shared/data")), HOME_COUNT)
    write_coefficients([(describe_home(home), labels) for _, home, labels in homes])


if __name__ == "__main__":
    main()
