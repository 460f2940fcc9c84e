"""Robust Gaussian-process regression of daily profiles, with linear hourly features.

The model of `profiles` (days × hours) is

    profiles = mean + features @ coefficients + (signal + noise) @ basis.T

Column k of `noise` is white with variance `noise_variances[k]`. Column k of `signal` has the
covariance `noise_variances[k] * signal_ratios[k] * kernel`. All columns share the kernel, so one
eigendecomposition gives every column's marginal likelihood at every ratio in closed form.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats

SIGNAL_RATIOS = np.geomspace(0.003, 10, 20)
ITERATION_COUNT = 4
HUBER_THRESHOLD = 1.5  # in root mean square residuals of the hour
# Clipping at HUBER_THRESHOLD biases a skewed load, so the mean is restored up to this threshold.
MEAN_THRESHOLD = 5.0
MIN_VARIANCE = 1e-12


@dataclass(frozen=True)
class ProfileRegression:
    """The posterior of `fit_profiles`."""

    mean: Floats  # by hour
    coefficients: Floats  # by feature
    coefficient_covariance: Floats
    dual_weights: Floats  # fitted days × hours
    eigenvalues: Floats  # of the kernel
    eigenvectors: Floats
    basis: Floats  # hours × components, orthonormal
    noise_variances: Floats  # by component
    signal_ratios: Floats  # by component

    def predict_profiles(self, cross_kernel: Floats) -> Floats:
        """Return the profiles without the features' term, for `cross_kernel` (days × fitted)."""
        return self.mean + cross_kernel @ self.dual_weights

    def compute_signal_variances(self, cross_kernel: Floats, prior_variances: Floats) -> Floats:
        """Return the signal's posterior variances (days × components).

        `prior_variances` is the kernel between each day and itself.
        """
        gains = self.signal_ratios / (1 + np.outer(self.eigenvalues, self.signal_ratios))
        explained = (cross_kernel @ self.eigenvectors) ** 2 @ gains
        remaining: Floats = np.maximum(prior_variances[:, None] - explained, 0)
        return remaining * self.signal_ratios * self.noise_variances


class ProfileFit(NamedTuple):
    """A regression, and its diagnostics on the fitted days."""

    regression: ProfileRegression
    residuals: Floats  # days × hours, NaN where the profile is
    held_out_residuals: Floats  # likewise, with each day left out of the fit
    held_out_signal_variances: Floats  # by hour: the part of their variance that is not noise
    parameter_count: float  # the effective degrees of freedom


def fit_profiles(
    profiles: Floats,
    initial_profiles: Floats,
    kernel: Floats,
    features: Floats,
    coefficient_variance: float,
) -> ProfileFit:
    """Fit `profiles` (days × hours, NaN if missing) with Huber's loss.

    `initial_profiles` is a complete first estimate, whose residuals define the basis. `kernel` is
    days × days. `features` is days × hours × features, and `coefficient_variance` is the prior
    variance of each of their coefficients.
    """
    day_count, hour_count, feature_count = features.shape
    is_measured = np.isfinite(profiles)
    targets = np.where(is_measured, profiles, initial_profiles)
    mean, basis = targets.mean(axis=0), _compute_basis(targets - initial_profiles)
    eigenvalues, eigenvectors = np.linalg.eigh(kernel)
    eigenvalues = np.maximum(eigenvalues, 0)
    rotated = eigenvectors.T @ (basis.T @ features).reshape(day_count, -1)
    rotated = rotated.reshape(day_count * hour_count, feature_count)
    coefficients = np.zeros(feature_count)
    for _ in range(ITERATION_COUNT):
        components = eigenvectors.T @ (targets - mean) @ basis
        remainder = components - (rotated @ coefficients).reshape(components.shape)
        ratios, noise_variances = _maximize_likelihood(remainder, eigenvalues)
        shrinkage = 1 / (1 + np.outer(eigenvalues, ratios))
        whitening = np.sqrt(shrinkage / noise_variances).ravel()
        whitened = rotated * whitening[:, None]
        covariance = np.linalg.pinv(
            whitened.T @ whitened + np.eye(feature_count) / coefficient_variance, hermitian=True
        )
        coefficients = covariance @ (whitened.T @ (components.ravel() * whitening))
        remainder = components - (rotated @ coefficients).reshape(components.shape)
        noise = eigenvectors @ (remainder * shrinkage)
        fitted = targets - noise @ basis.T
        residuals = np.where(is_measured, profiles - fitted, 0)
        counts = np.maximum(is_measured.sum(axis=0), 1)
        spreads = np.sqrt((residuals**2).sum(axis=0) / counts)
        clipped = np.clip(residuals, -HUBER_THRESHOLD * spreads, HUBER_THRESHOLD * spreads)
        targets = fitted + clipped
    bias = np.clip(residuals, -MEAN_THRESHOLD * spreads, MEAN_THRESHOLD * spreads).sum(0) / counts
    noise_fractions = eigenvectors**2 @ shrinkage  # 1 − leverage, by day and component
    residuals = np.where(is_measured, residuals - bias, np.nan)
    regression = ProfileRegression(
        mean + bias,
        coefficients,
        covariance,
        (noise * ratios) @ basis.T,
        eigenvalues,
        eigenvectors,
        basis,
        noise_variances,
        ratios,
    )
    return ProfileFit(
        regression,
        residuals,
        residuals + (noise / noise_fractions - noise) @ basis.T,
        basis**2 @ (noise_variances * (np.median(1 / noise_fractions, axis=0) - 1)),
        (1 - shrinkage).sum() + feature_count - np.trace(covariance) / coefficient_variance,
    )


def _compute_basis(residuals: Floats) -> Floats:
    """Return the principal axes of `residuals`, regularised towards smooth profiles."""
    day_count, hour_count = residuals.shape
    scatter = residuals.T @ residuals
    hours = np.arange(hour_count)
    smooth_prior = np.exp(-np.abs(hours[:, None] - hours) / 6)
    scale = day_count * hour_count / (np.trace(scatter) + MIN_VARIANCE)
    return np.asarray(np.linalg.eigh(scale * scatter + 20 * smooth_prior).eigenvectors, np.float64)


def _maximize_likelihood(components: Floats, eigenvalues: Floats) -> tuple[Floats, Floats]:
    """Return the most likely signal ratio and noise variance of each column of `components`."""
    variances = 1 + np.outer(SIGNAL_RATIOS, eigenvalues)
    noise_variances = (1 / variances) @ components**2 / len(eigenvalues) + MIN_VARIANCE
    deviances = len(eigenvalues) * np.log(noise_variances) + np.log(variances).sum(axis=1)[:, None]
    best = deviances.argmin(axis=0)
    return SIGNAL_RATIOS[best], noise_variances[best, np.arange(len(best))]
