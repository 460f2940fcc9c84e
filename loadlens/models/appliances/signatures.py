"""A week's signature: statistics that show which appliances a home owns, and their power.

Signatures do not depend on a model, so stored ones stay valid when the model changes.
"""

import numpy as np

from loadlens.arrays import AnyFloats, Floats, Ints
from loadlens.models.appliances.nan_statistics import compute_nan_mean, compute_nan_quantiles
from loadlens.models.homes import MinutePower

MAX_MINUTE_RESOLUTION_S = 300  # of the readings that the minute network takes
MAX_QUARTER_RESOLUTION_S = 1800
MIN_HOURS = 48
PROFILE_BINS = 8
# Logarithmic bins, as (lowest kW, highest kW, count).
LEVEL_BINS = (0.2, 12.0, 12)
PLATEAU_BINS = (0.8, 13.0, 12)
RISE_BINS = (0.04, 12.0, 20)
# The length of the part that hourly, quarter-hour and minute readings determine, by steps an hour.
SIGNATURE_SIZES = dict(
    zip(
        (1, 4, 60),
        np.cumsum([PROFILE_BINS + LEVEL_BINS[2], PLATEAU_BINS[2], RISE_BINS[2]]).tolist(),
        strict=True,
    )
)
SIGNATURE_SIZE = SIGNATURE_SIZES[60]


def compute_signatures(
    slots: Ints, mains_kwh: Floats, minutes_kw: MinutePower | None, resolution_s: Ints | None
) -> Floats:
    """Return (m, `SIGNATURE_SIZE`) for m weeks, with NaN in the parts that too few hours determine.

    The parts are the daily profile, and the histograms of hourly levels, of constant loads that
    last an hour, and of rising edges.
    """
    week_count = len(slots)
    signatures = np.full((week_count, SIGNATURE_SIZE), np.nan)
    is_known = ~np.isnan(mains_kwh)
    base_kw = compute_nan_quantiles(mains_kwh, [0.1])
    in_bin = (slots % 24 * PROFILE_BINS // 24)[:, None] == np.arange(PROFILE_BINS)[:, None]
    profile_kw = compute_nan_mean(np.where(in_bin, np.maximum(mains_kwh, 0)[:, None], np.nan))
    levels = _count_in_bins(mains_kwh - base_kw, LEVEL_BINS, is_known.sum(axis=1), 0.1)
    hourly_part = np.column_stack([np.log1p(5 * np.nan_to_num(profile_kw)), levels])
    signatures[:, : SIGNATURE_SIZES[1]] = hourly_part + 0 * levels[:, :1]
    if minutes_kw is None or resolution_s is None:
        return signatures

    is_fine = is_known & (resolution_s <= MAX_QUARTER_RESOLUTION_S)
    quarters_kw = np.where(is_fine[..., None], average_steps(minutes_kw, 4), np.nan)
    excess_kw = quarters_kw.reshape(week_count, -1) - base_kw
    shifted_kw = [excess_kw[:, shift : shift - 3 or None] for shift in range(4)]
    low_kw, high_kw = np.minimum.reduce(shifted_kw), np.maximum.reduce(shifted_kw)
    plateaus_kw = np.where(high_kw < 1.12 * low_kw + 0.05, low_kw, np.nan)
    signatures[:, SIGNATURE_SIZES[1] : SIGNATURE_SIZES[4]] = _count_in_bins(
        plateaus_kw, PLATEAU_BINS, is_fine.sum(axis=1), 0.05
    )

    is_fine &= resolution_s <= MAX_MINUTE_RESOLUTION_S
    if is_fine.any():
        power_kw = np.where(is_fine[..., None], minutes_kw, np.nan).reshape(week_count, -1)
        rises_kw = power_kw[:, 2:] - power_kw[:, :-2]
        is_edge = (rises_kw[:, 1:-1] >= rises_kw[:, :-2]) & (rises_kw[:, 1:-1] > rises_kw[:, 2:])
        signatures[:, SIGNATURE_SIZES[4] :] = _count_in_bins(
            np.where(is_edge, rises_kw[:, 1:-1], 0), RISE_BINS, is_fine.sum(axis=1), 0.2
        )
    return signatures


def average_steps(minutes_kw: MinutePower, steps_per_hour: int) -> MinutePower:
    """Return the (..., `steps_per_hour`) means of the known values of (..., 60) `minutes_kw`."""
    if steps_per_hour == minutes_kw.shape[-1]:
        return minutes_kw
    step_indices = np.arange(60) * steps_per_hour // 60
    in_step = (step_indices[:, None] == np.arange(steps_per_hour)).astype(np.float32)
    is_known = ~np.isnan(minutes_kw)
    with np.errstate(invalid="ignore"):
        means_kw: MinutePower = (
            np.where(is_known, minutes_kw, 0) @ in_step / (is_known.astype(np.float32) @ in_step)
        )
        return means_kw


def _count_in_bins(
    values_kw: AnyFloats, bins: tuple[float, float, int], hour_counts: Ints, typical_rate: float
) -> Floats:
    """Return each row's compressed count per hour and bin. Values below the bins are ignored."""
    low_kw, high_kw, bin_count = bins
    rows, columns = np.nonzero(values_kw > low_kw)
    positions = np.log(values_kw[rows, columns] / low_kw) * (bin_count / np.log(high_kw / low_kw))
    indices = rows * bin_count + np.minimum(positions, bin_count - 1).astype(np.int64)
    counts = np.bincount(indices, minlength=len(values_kw) * bin_count).reshape(-1, bin_count)
    divisors = np.where(hour_counts >= MIN_HOURS, hour_counts, np.nan)[:, None]
    return np.log1p(3 * counts / divisors / typical_rate)
