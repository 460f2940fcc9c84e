"""Prediction intervals of `unet`, from quantiles of weekly residuals on held-out homes."""

import numpy as np

from loadlens.arrays import Floats

# The error of a share grows with its estimate, and is small where that is zero.
SHARE_FLOOR = 1e-4
SCALE_EXPONENT = 0.25


def compute_residuals(true_shares: Floats, estimated_shares: Floats) -> Floats:
    """Return the scaled errors of weekly shares of mains, whose quantiles give the intervals."""
    residuals: Floats = (np.sqrt(true_shares) - np.sqrt(estimated_shares)) / _get_scales(
        estimated_shares
    )
    return residuals


def compute_bounds(
    totals_kwh: Floats, kwh_by_network: Floats, residual_quantiles: Floats
) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds in kWh of the (k, m) `totals_kwh`.

    `kwh_by_network` is the (m, networks) mains that each network split, and `residual_quantiles`
    holds the (networks, 2, k) lower and upper quantiles of `compute_residuals`.
    """
    mains_kwh = np.maximum(kwh_by_network.sum(axis=1), 1e-9)
    quantiles = np.einsum("mn,nqk->qkm", kwh_by_network, residual_quantiles) / mains_kwh
    shares = np.minimum(totals_kwh / mains_kwh, 1)
    roots = np.maximum(np.sqrt(shares) + quantiles * _get_scales(shares), 0)
    low_kwh, high_kwh = totals_kwh + (roots**2 - shares) * mains_kwh
    return low_kwh, high_kwh


def _get_scales(shares: Floats) -> Floats:
    return (shares + SHARE_FLOOR) ** SCALE_EXPONENT
