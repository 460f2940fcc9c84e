"""The probabilities that a home has an EV, electric heating, electric water heating or solar.

Each is a logistic regression on weighted means over the home's weeks. `scripts/fit_ownership.py`
writes the coefficients.
"""

import json
from collections.abc import Collection
from functools import cache
from pathlib import Path

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.appliances.nan_statistics import compute_nan_mean
from loadlens.models.calendar import HOURS_PER_WEEK
from loadlens.models.summary.weeks import MEASURED_CATEGORIES, WeekRecords

COEFFICIENTS_PATH = Path(__file__).with_name("ownership.json")
# The category whose absence rules out each kind of equipment.
EQUIPMENT_CATEGORIES = {
    "ev": "ev",
    "electric_heating": "hvac",
    "electric_water_heating": "water_heating",
    "solar": None,
}
MIN_WEEK_HOURS = 24
MAX_EVIDENCE_WEEKS = 8  # further weeks of the same household add no certainty
MAX_LOGIT = 6  # limits inferred probabilities, so that 0 and 1 mean measured or declared
# A submeter's weekly kWh below which the equipment is absent, and above which it is present.
MEASURED_LIMITS_KWH = {"ev": (0.5, 3), "water_heating": (0.5, 12)}
MIN_ABSENCE_WEEKS = 3
MIN_HEATING_LOGIT = -3


def estimate_probabilities(weeks: WeekRecords, absent: Collection[str] = ()) -> dict[str, float]:
    """Return the probability of each key of `EQUIPMENT_CATEGORIES`, from a home's `weeks`.

    Meters and the `absent` categories take precedence over inference.
    """
    features = compute_features(weeks)
    probabilities = {}
    for name, category in EQUIPMENT_CATEGORIES.items():
        coefficients = _load_coefficients()[name]
        logit = coefficients["prior_logit"]
        if features:
            logit = coefficients["intercept"] + features[name] @ coefficients["weights"]
        probabilities[name] = float(1 / (1 + np.exp(-np.clip(logit, -MAX_LOGIT, MAX_LOGIT))))
        if category in absent:
            probabilities[name] = 0.0
        if category in MEASURED_CATEGORIES:
            measured_kw = weeks["measured_kw"][:, MEASURED_CATEGORIES.index(category)]
            weekly_kwh = HOURS_PER_WEEK * measured_kw[np.isfinite(measured_kw)]
            absent_kwh, present_kwh = MEASURED_LIMITS_KWH[category]
            if len(weekly_kwh) and weekly_kwh.mean() > present_kwh:
                probabilities[name] = 1.0
            elif len(weekly_kwh) >= MIN_ABSENCE_WEEKS and weekly_kwh.max() < absent_kwh:
                probabilities[name] = 0.0
    if weeks["has_generation"].any():
        probabilities["solar"] = 1.0
    return probabilities


def compute_features(weeks: WeekRecords) -> dict[str, Floats]:
    """Return each regression's input. The result is empty if no week has a day of readings."""
    weeks = weeks[weeks["hour_count"] >= MIN_WEEK_HOURS]
    if not len(weeks):
        return {}

    def get_values(name: str) -> Floats:
        return np.nan_to_num(weeks[name].astype(np.float64))

    def compress(name: str) -> Floats:
        return np.log1p(4 * np.clip(get_values(name), 0, 8))

    mean_c = compute_nan_mean(weeks["daily_c"].astype(np.float64))
    has_temperature = np.isfinite(mean_c)
    cold = np.clip(
        np.where(has_temperature, (17 - mean_c) / 12, 0.55 + 0.6 * weeks["season"]), 0, 1
    )
    load, durations = compress("mean_kw"), get_values("hour_count") / HOURS_PER_WEEK
    # Each weekly value is averaged over all weeks, and with an emphasis on the cold ones, the warm
    # ones, those of high use and those of low use.
    excess = np.clip(4 * (load - np.median(load)), -3, 3)
    weights = durations * np.exp([0 * cold, 4 * cold, -4 * cold, excess, -excess])
    weights /= weights.sum(axis=1, keepdims=True)
    evidence = np.sqrt(min(durations.sum() / MAX_EVIDENCE_WEEKS, 1))

    def pool(logits: list[Floats], others: list[Floats]) -> Floats:
        logit_means = (np.array(logits) @ weights.T).ravel()
        other_means = (np.array(others) @ weights.T).ravel()
        return np.concatenate([logit_means, evidence * logit_means, other_means, [evidence]])

    ev, heating, water = np.clip(get_values("logits").T, -7, 7)
    nightly, block = compress("nightly_excess_kw"), compress("block_kw")
    irregular = [
        compress("irregular_peak_kw"),
        np.sqrt(np.minimum(get_values("irregular_mean_kw"), 0.5)),
    ]
    midday_low = np.sqrt(get_values("midday_low_fraction"))
    midday_ratio = np.log(
        (get_values("midday_floor_kw") + 0.02) / (get_values("dark_floor_kw") + 0.02)
    )
    levels = np.array(
        [get_values(name) for name in ("mean_kw", "night_kw", "floor_kw", "spread_kw")]
    )
    # The rise of each level in the cold weeks above the warm ones, and above those of low use.
    rises_kw = (levels @ (weights[1] - weights[[2, 4]]).T).ravel()
    rises = np.log1p(6 * np.clip(rises_kw, 0, 3))
    # Solar and the season of lighting also raise import in winter, but only by a part of it.
    relative_rise = (weights[1] - weights[2]) @ load * (1 - weights[2] @ midday_low)
    large_rises = np.clip(relative_rise - np.array([0.2, 0.4]), 0, 0.5)
    contrast = (weights[1] - weights[2]) @ cold
    # The network may take heating for cooling, so its certainty must not outweigh the seasons.
    heating_logits = [np.maximum(heating, MIN_HEATING_LOGIT) * factor for factor in (1, cold)]
    heating_others = [cold, load, load * cold, compress("night_kw"), ev]
    heating_others += [compress("spread_kw") * cold, nightly * cold]
    return {
        "ev": pool([ev, np.logaddexp(0, ev)], [heating, water, block, nightly, load, *irregular]),
        "electric_heating": np.concatenate(
            [
                pool(heating_logits, heating_others),
                rises,
                large_rises,
                [contrast, _compute_cold_correlation(weeks)],
            ]
        ),
        "electric_water_heating": pool([water], [ev, heating, nightly, load]),
        "solar": pool([midday_low, np.clip(midday_ratio, -2, 0)], [cold, load]),
    }


def _compute_cold_correlation(weeks: WeekRecords) -> float:
    """Return the correlation of daily load with cold, shrunk towards 0 if there are few days."""
    is_known = np.isfinite(weeks["daily_kw"] + weeks["daily_c"])
    if not is_known.any():
        return 0.0
    load_kw, cold = weeks["daily_kw"][is_known], np.maximum(17 - weeks["daily_c"][is_known], 0)
    covariance = np.sum((load_kw - load_kw.mean()) * (cold - cold.mean()))
    return float(covariance / (len(cold) + 20) / (load_kw.std() * cold.std() + 0.05))


@cache
def _load_coefficients() -> dict[str, dict[str, Floats]]:
    models = json.loads(COEFFICIENTS_PATH.read_text())
    return {name: {key: np.array(model[key]) for key in model} for name, model in models.items()}
