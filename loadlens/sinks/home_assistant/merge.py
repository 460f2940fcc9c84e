"""The merge of stored hours with the rows that a statistic already has in Home Assistant."""

from collections.abc import Iterable, Mapping, Sequence
from math import isnan
from typing import NamedTuple

from loadlens.sinks.home_assistant.recorder import StatisticRow

DECIMALS = 6


class StoredHour(NamedTuple):
    """The store's value for one hour of a statistic."""

    value: float  # NaN resets an existing row to zero, and creates none
    keeps_existing_row: bool


def compute_changed_rows(
    stored_hours: Mapping[int, StoredHour], existing_rows: Iterable[StatisticRow], base_sum: float
) -> list[StatisticRow]:
    """Return the rows to import, oldest first. `stored_hours` is keyed by the start in seconds.

    The sums continue from `base_sum`. An existing row without a stored hour keeps its value, but
    its sum follows the earlier hours. Values come from `state` and never from a difference of sums,
    so repeating an interrupted import gives the same result.
    """
    rows_by_start = {row.start_s: row for row in existing_rows}
    values = {start_s: row.state or 0.0 for start_s, row in rows_by_start.items()}
    for start_s, (value, keeps_existing_row) in stored_hours.items():
        if start_s in rows_by_start:
            if not keeps_existing_row:
                values[start_s] = 0.0 if isnan(value) else round(value, DECIMALS)
        elif not isnan(value):
            values[start_s] = round(value, DECIMALS)
    changed_rows, running_sum = [], base_sum
    for start_s, value in sorted(values.items()):
        running_sum = round(running_sum + value, DECIMALS)
        existing = rows_by_start.get(start_s)
        if existing is None or (existing.state, existing.sum) != (value, running_sum):
            changed_rows.append(StatisticRow(1000 * start_s, value, running_sum))
    return changed_rows


def get_sum_before(rows: Sequence[StatisticRow], time_s: int) -> float:
    """Return the statistic's sum at `time_s`, given consecutive `rows` around it, or 0 for none."""
    if earlier_rows := [row for row in rows if row.start_s < time_s]:
        return earlier_rows[-1].sum or 0.0
    return (rows[0].sum or 0.0) - (rows[0].change or 0.0) if rows else 0.0
