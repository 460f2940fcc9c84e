"""Change-point tests on a meter's residuals: the start of a lasting change, and a fault's end."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.models.calendar import HOURS_PER_DAY
from loadlens.models.habits.residual_reference import ResidualReference

MIN_DAYS_BEFORE, DAYS_BEFORE = 7, 14
MIN_STEP_DAYS, MIN_RAMP_DAYS, MAX_CHANGE_DAYS = 2, 8, 35
PERSISTENCE_DAYS = 3
# A change must exceed a fraction of the mean load, and multiples of the day noise and the drift.
MIN_RISE, MIN_DROP = 0.12, 0.2
NOISE_FACTOR, DRIFT_FACTOR = 1.5, 2.0
SHORT_CHANGE_DAYS = 6.0  # the multiple grows for a change that is shorter than this
# Of two candidates that fit about equally well, a step and the shorter one are preferred.
RAMP_PENALTY, PENALTY_PER_DAY = 0.97, 0.005
BACKDATING_FACTOR = 1.15

END_Z_SCORE = 4.0
# The exposure is the excess that a continuing fault would have caused since its apparent end, in
# days of the fault. A longer fault needs more, because a dip of the normal load can offset it.
MIN_EXPOSURE_DAYS, EXPOSURE_PER_DAY, LASTING_EXPOSURE_DAYS = 0.15, 0.25, 2.0
RECURRING_EXPOSURE_DAYS = 0.8
MIN_SCHEDULE_FAULT_HOURS = 10  # a fault that lasts a whole night is likely to return the next one
SUFFICIENT_EXPOSURE_DAYS = 3.0  # ends a fault that is too small for END_Z_SCORE
MIN_REMAINDER, REMAINDER_NOISE_FACTOR = 0.08, 2.0  # times the mean load, and the noise

MIN_GROWTH = 0.04  # of the mean load
GROWTH_DAYS = 28


class LevelChange(NamedTuple):
    """A change of `size` kWh per hour that began `day_count` days before the end of a series."""

    day_count: int
    size: float
    is_ramp: bool


def find_level_change(
    levels: Floats, reference: ResidualReference, known_day_count: int | None
) -> LevelChange | None:
    """Return the step or ramp that best fits the end of the daily `levels`, if it is significant.

    `levels` are the mean residuals of successive days, without NaN. If a fault is known to cover
    their last `known_day_count`, the result must fit them clearly better than that fault does.
    """
    if len(levels) < MIN_DAYS_BEFORE + MIN_STEP_DAYS:
        return None
    if np.ptp(levels) < MIN_RISE * reference.mean_kwh:
        return None
    # A running median of three removes single days, such as an unconfigured holiday.
    smoothed = levels.copy()
    smoothed[1:-1] = np.sort([levels[:-2], levels[1:-1], levels[2:]], axis=0)[1]
    contrasts, norms, day_counts, is_ramp = _build_contrasts(len(levels))
    scores = np.abs(contrasts @ smoothed) / norms
    best = int(scores.argmax())
    if known_day_count is not None:
        known_score = scores[day_counts <= max(known_day_count + 1, MIN_STEP_DAYS)].max()
        if scores[best] < BACKDATING_FACTOR * known_score:
            return None
    day_count = int(day_counts[best])
    before = float(np.median(levels[-day_count - DAYS_BEFORE : -day_count]))
    size = float(contrasts[best] @ smoothed)
    side = 1 if size > 0 else -1
    threshold = max(
        (MIN_RISE if side > 0 else MIN_DROP) * reference.mean_kwh,
        DRIFT_FACTOR * reference.drift,
        NOISE_FACTOR * reference.day_noise * np.sqrt(1 + (SHORT_CHANGE_DAYS / day_count) ** 2),
    )
    recent = side * (levels[-min(day_count, PERSISTENCE_DAYS) :] - before)
    if abs(size) < threshold or recent.min() < max(abs(size) / 2, 0.75 * threshold):
        return None
    # The return from a dip, such as a vacation, is not a new level.
    if abs(size) < np.quantile(side * (levels[:-day_count] - before), 0.75):
        return None
    return LevelChange(day_count, size, bool(is_ramp[best]))


@lru_cache(maxsize=64)
def _build_contrasts(length: int) -> tuple[Floats, Floats, Ints, Ints]:
    """Return the least-squares estimators of the final size of each candidate change.

    They have the shape (candidates, `length`). Their norms, durations and ramp flags follow.
    """
    max_days = min(MAX_CHANGE_DAYS, length - MIN_DAYS_BEFORE)
    candidates = [(count, 0) for count in range(MIN_STEP_DAYS, max_days + 1)]
    candidates += [(count, 1) for count in range(MIN_RAMP_DAYS, max_days + 1)]
    contrasts = np.zeros((len(candidates), length))
    for contrast, (count, is_ramp) in zip(contrasts, candidates, strict=True):
        shape = np.zeros(min(count + DAYS_BEFORE, length))
        shape[-count:] = (np.arange(count) + 0.5) / count if is_ramp else 1
        shape -= shape.mean()
        contrast[-len(shape) :] = shape / (shape @ shape)
    day_counts, ramp_flags = np.array(candidates).T
    norms = np.linalg.norm(contrasts, axis=1) / RAMP_PENALTY**ramp_flags
    norms *= 1 + PENALTY_PER_DAY * day_counts
    return contrasts, norms, day_counts, ramp_flags


def find_step_start(excess: Floats, weights: Floats, size: float) -> int:
    """Return the most likely index from which the hourly `excess` has risen by `size`."""
    gains = np.nan_to_num(weights * (excess - size / 2))
    return len(gains) - 1 - int(np.cumsum(gains[::-1]).argmax())


class FaultExtent(NamedTuple):
    """How many hours a fault has lasted, and whether the hours after them rule it out."""

    hour_count: int  # 0 if the residuals do not show the fault
    has_ended: bool


def find_fault_extent(
    excess: Floats,
    slots: Ints,
    reference: ResidualReference,
    margin_kwh: float | None,
    is_recurring: bool,
) -> FaultExtent:
    """Test whether a fault has ended.

    `excess` holds the measured hours since its start, signed so that the fault is positive, and
    `slots` their slots. With a `margin_kwh`, a mean excess that is under it or within the normal
    variation is no fault. One that `is_recurring` can be ruled out only at its own time of day.
    """
    weights = reference.weights[slots]
    sums = np.cumsum(weights * excess)
    if not len(excess) or sums.max() <= 0:
        return FaultExtent(0, True)
    end = int(np.argmax(sums / np.sqrt(np.cumsum(weights)))) + 1
    remainder = max(
        MIN_REMAINDER * reference.mean_kwh,
        REMAINDER_NOISE_FACTOR * reference.day_noise,
        DRIFT_FACTOR * reference.drift,
    )
    if margin_kwh is not None and sums[end - 1] < max(remainder, margin_kwh) * weights[:end].sum():
        return FaultExtent(0, True)
    # A partial repair leaves the fault open.
    remainders = np.maximum(remainder, REMAINDER_NOISE_FACTOR * reference.hour_noise[slots[end:]])
    end += int(np.cumsum(np.append(0, weights[end:] * (excess[end:] - remainders))).argmax())
    if end == len(excess):
        return FaultExtent(end, False)

    profile = _predict_fault(excess[:end], slots[:end], is_recurring)[slots[end:]]
    fault_kwh, day_count = np.maximum(excess[:end], 0).sum(), max(end / HOURS_PER_DAY, 1)
    exposure_days = profile.sum() / (fault_kwh / day_count)
    required_days = MIN_EXPOSURE_DAYS + EXPOSURE_PER_DAY * (day_count - 1)
    required_days = max(required_days, RECURRING_EXPOSURE_DAYS * is_recurring)
    if exposure_days < min(required_days, LASTING_EXPOSURE_DAYS):
        return FaultExtent(end, False)
    if len(profile) >= HOURS_PER_DAY and exposure_days >= min(day_count, SUFFICIENT_EXPOSURE_DAYS):
        return FaultExtent(end, True)
    matched_filter = weights[end:] * profile / (weights[end:] @ profile)
    hour_noise = np.linalg.norm(matched_filter * reference.hour_noise[slots[end:]])
    shortfall = matched_filter @ (profile - excess[end:])
    return FaultExtent(end, shortfall > END_Z_SCORE * np.hypot(hour_noise, reference.day_noise))


def _predict_fault(excess: Floats, slots: Ints, is_recurring: bool) -> Floats:
    """Return the excess that each slot would have if the fault continued."""
    counts = np.bincount(slots, minlength=2 * HOURS_PER_DAY).reshape(2, -1)
    sums = np.bincount(slots, np.maximum(excess, 0), 2 * HOURS_PER_DAY).reshape(2, -1)
    hour_counts = counts.sum(axis=0)
    is_daily = is_recurring or len(excess) >= MIN_SCHEDULE_FAULT_HOURS
    unseen_kwh = 0.0 if is_daily else sums.sum() / len(excess)
    by_hour = np.where(hour_counts, sums.sum(axis=0) / np.maximum(hour_counts, 1), unseen_kwh)
    profile = np.where(counts, sums / np.maximum(counts, 1), by_hour)
    # A weekend cannot rule out a fault that has occurred only on working days.
    if not counts[1].any() and (is_recurring or len(excess) > HOURS_PER_DAY):
        profile[1] = 0
    return profile.ravel()


def is_change_growing(levels: Floats, reference: ResidualReference) -> bool:
    """Return whether the daily `levels` of a fault, signed so that it is positive, still rise."""
    levels = levels[-GROWTH_DAYS:]
    half = len(levels) // 2
    if half < PERSISTENCE_DAYS:
        return False
    growth = np.median(levels[-half:]) - np.median(levels[:half])
    step = levels[-MIN_STEP_DAYS:].min() - np.median(levels[:-MIN_STEP_DAYS])
    return bool(growth > MIN_GROWTH * reference.mean_kwh or step > MIN_RISE * reference.mean_kwh)
