"""Incremental argsort of a sliding window. Arrays are (variables × records)."""

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.solvers.jit import kernel


def argsort_rows(values: Floats) -> Ints:
    """Return the indices that sort each row of `values` in ascending order, with NaN last."""
    return np.argsort(np.fmin(values, np.inf))  # NaN would make the sort four times slower


@kernel
def update_sort_order(values: Floats, previous_order: Ints, appended_order: Ints) -> Ints:
    """Return `argsort_rows(values)` for a window that has advanced by n records, by merging.

    `previous_order` sorts the previous window, and `appended_order` sorts the last n records.
    """
    record_count, shift = values.shape[1], appended_order.shape[1]
    order, retained = np.empty_like(previous_order), np.empty(record_count + 1, np.int64)
    for variable in range(len(values)):
        series, retained_count = values[variable], 0
        for record in previous_order[variable]:
            retained[np.uint64(retained_count)] = record - shift
            retained_count += record >= shift
        cursor = 0
        for index in range(shift):
            record = record_count - shift + appended_order[variable, index]
            value = np.inf if np.isnan(series[record]) else series[record]
            while cursor < retained_count and series[np.uint64(retained[cursor])] <= value:
                order[variable, np.uint64(cursor + index)] = retained[cursor]
                cursor += 1
            order[variable, cursor + index] = record
        for index in range(cursor, retained_count):
            order[variable, index + shift] = retained[index]
    return order


@kernel
def drop_nan_indices(values: Floats, order: Ints) -> tuple[Ints, Ints]:
    """Return `order` without the indices at which `values` is NaN, and the length of each row.

    The elements of a row beyond its length are undefined.
    """
    valid_order, valid_counts = np.empty_like(order), np.empty(len(order), np.int64)
    for variable in range(len(order)):
        count = 0
        for record in order[variable]:
            valid_order[variable, np.uint64(count)] = record
            count += not np.isnan(values[variable, np.uint64(record)])
        valid_counts[variable] = count
    return valid_order, valid_counts
