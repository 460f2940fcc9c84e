"""Synthetic weather for the northern temperate zone."""

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.readings import DAY_S

DAYS_PER_YEAR = 365.2425


def compute_climate_c(mean_c: float, local_s: Ints) -> Floats:
    """Return the noise-free outdoor temperature in °C at each local Unix time in `local_s`.

    `mean_c` is the annual mean. The minima are in late January and at 03:00.
    """
    day = local_s / DAY_S
    season = -9 * np.cos(2 * np.pi * (day - 24) / DAYS_PER_YEAR)
    return np.asarray(mean_c + season - 4 * np.cos(2 * np.pi * (day - 3 / 24)))


def compute_darkness(local_s: Ints) -> Floats:
    """Return the darkness at each local Unix time in `local_s`: 0 in daylight, 1 at night.

    Daylight lasts 8 hours at the winter solstice and 16 hours at the summer solstice.
    """
    day = local_s / DAY_S
    half_day_h = 6 - 2 * np.cos(2 * np.pi * (day + 10) / DAYS_PER_YEAR)
    return np.asarray(np.clip(np.abs(day % 1 * 24 - 12.5) - half_day_h + 1, 0, 1))


def sample_correlated_noise(
    rng: np.random.Generator, length: int, correlation_steps: float
) -> Floats:
    """Return `length` samples of unit-variance Gaussian noise.

    The autocorrelation decays exponentially, with a time constant of `correlation_steps` samples.
    """
    kernel = np.exp(-np.arange(int(5 * correlation_steps)) / correlation_steps)
    white_noise = rng.standard_normal(length + len(kernel) - 1)
    return np.asarray(
        np.convolve(white_noise, kernel / np.linalg.norm(kernel), "valid"), np.float64
    )
