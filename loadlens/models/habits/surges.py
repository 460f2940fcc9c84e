"""A second fault of a meter that is already in an alert: a surge above the first fault's load."""

import numpy as np
from msgspec import Struct

from loadlens.arrays import Floats
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK
from loadlens.models.habits.change_points import find_fault_extent
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.habits.expected_load import ResidualTable
from loadlens.models.habits.residual_reference import ResidualReference
from loadlens.models.readings import HOUR_S

# A surge exceeds the first fault's last week by a threshold in SURGE_HOURS successive hours, or by
# SURGE_HOURS times that threshold in one.
SURGE_HOURS = 3
MIN_SURGE, SURGE_Z_SCORE = 0.12, 4.0  # times the mean load, and the hour noise


class Surge(Struct):
    """An open surge. The field names are stored keys."""

    since_s: int
    first_fault_kwh: list[float]  # the excess of the first fault, by slot
    until_s: int = 0
    excess_kwh: float = 0.0
    has_ended: bool = False
    opening: AlertPoint | None = None
    update: AlertPoint | None = None  # the point that has replaced `opening`


def find_surge(
    table: ResidualTable, reference: ResidualReference, fault_row: int, row: int
) -> Surge | None:
    """Return the surge that the hour at `row` confirms, during a fault since `fault_row`."""
    rows = slice(max(fault_row, row - HOURS_PER_WEEK - SURGE_HOURS), row + 1)
    slots = table.slots[rows]
    if len(slots) < HOURS_PER_DAY + SURGE_HOURS:
        return None
    excess = table.residuals[rows] - reference.offsets[slots]
    earlier, earlier_slots = excess[:-SURGE_HOURS], slots[:-SURGE_HOURS]

    def compute_ratio(index: int) -> float:
        slot = slots.item(index)
        is_similar = (np.abs(earlier_slots - slot) <= 1) & ~np.isnan(earlier)
        limit = np.fmax.reduce(earlier[is_similar] if is_similar.any() else earlier, initial=0)
        threshold = max(MIN_SURGE * reference.mean_kwh, SURGE_Z_SCORE * reference.hour_noise[slot])
        return float((excess[index] - limit) / threshold)

    hour_count = 0
    while hour_count < SURGE_HOURS and compute_ratio(-1 - hour_count) > 1:
        hour_count += 1
    if not hour_count or (hour_count < SURGE_HOURS and compute_ratio(-1) < SURGE_HOURS):
        return None
    is_known = ~np.isnan(earlier)
    if is_known.sum() < HOURS_PER_DAY / 2:
        return None
    counts = np.bincount(earlier_slots[is_known], minlength=2 * HOURS_PER_DAY)
    sums = np.bincount(earlier_slots[is_known], earlier[is_known], 2 * HOURS_PER_DAY)
    means: Floats = np.where(counts, sums / np.maximum(counts, 1), earlier[is_known].mean())
    return Surge(table.start_s.item(row + 1 - hour_count), means.clip(0).round(6).tolist())


def update_surge(
    surge: Surge, table: ResidualTable, reference: ResidualReference, row: int
) -> None:
    """Update the end and the excess of `surge` with the hours up to the one at `row`."""
    rows = table.find_measured_rows(surge.since_s, row + 1)
    slots = table.slots[rows]
    excess = table.residuals[rows] - (reference.offsets + surge.first_fault_kwh)[slots]
    hour_count, has_ended = find_fault_extent(excess, slots, reference, None, is_recurring=False)
    surge.has_ended, surge.excess_kwh = bool(has_ended), float(excess[:hour_count].sum())
    if hour_count:
        surge.until_s = table.start_s.item(rows[hour_count - 1]) + HOUR_S
