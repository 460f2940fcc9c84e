"""The features that describe a home's earlier weeks."""

import numpy as np

from loadlens.arrays import Floats, Floats32
from loadlens.models.appliances.nan_statistics import compute_nan_mean, compute_nan_quantiles
from loadlens.models.appliances.signatures import SIGNATURE_SIZES
from loadlens.models.appliances.windows import HISTORY_WEEKS, SUMMARY_SIZE

SIGNATURE_WEEKS = 8


def summarize_history(history: Floats, steps_per_hour: int) -> Floats32:
    """Return the (m, features) input of a network from the (m, *HISTORY_SHAPE) `history`.

    Unknown values are zero. The first feature is the mean kW in the season of least use.
    """
    weekly_kw = np.maximum(history[:, :, :SUMMARY_SIZE].transpose(0, 2, 1), 0)
    quantiles_kw = compute_nan_quantiles(weekly_kw, (0.12, 0.5)).reshape(len(history), -1)
    week_fractions = (~np.isnan(weekly_kw[:, 0])).sum(axis=1) / HISTORY_WEEKS
    end = SUMMARY_SIZE + SIGNATURE_SIZES[steps_per_hour]
    signatures = compute_nan_mean(history[:, :SIGNATURE_WEEKS, SUMMARY_SIZE:end].transpose(0, 2, 1))
    columns = [quantiles_kw[:, 0], np.log1p(5 * quantiles_kw), 2 * np.sqrt(week_fractions)]
    columns += [signatures, ~np.isnan(signatures[:, -1])]
    features: Floats32 = np.nan_to_num(np.column_stack(columns)).astype(np.float32)
    return features
