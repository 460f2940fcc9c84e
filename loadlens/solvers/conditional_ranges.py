"""Trimmed ranges of each variable, conditioned on the level of every other variable."""

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Bools, Floats, Ints
from loadlens.solvers.jit import borrow_array, kernel, subroutine

# The fields of a range. Of its SAMPLE_COUNT samples, COUNT_FROM_LOW are at least LOW and
# COUNT_TO_HIGH are at most HIGH. Only `similar_days` computes the last four fields.
FIELD_COUNT = 8
LOW, HIGH, TYPICAL, SAMPLE_COUNT = range(4)
COUNT_FROM_LOW, COUNT_TO_HIGH, DRIVER_LOW, DRIVER_HIGH = range(4, FIELD_COUNT)

LEVEL_COUNT = 5
LEVEL_TRIM_FRACTION = 0.03
# The row counts of all levels of a variable are packed into one integer, which limits each count.
COUNT_BITS = 12
MAX_ROW_COUNT = 2**COUNT_BITS - 1
STRIDE = 8  # rows between consecutive prefix sums


@kernel
def assign_levels(values: Floats, lower_bounds: Floats, upper_bounds: Floats) -> Ints:
    """Return the first level whose inclusive bounds contain each of `values`, or -1 if none does.

    `values` and the result are (variables × rows). The bounds are (variables × LEVEL_COUNT).
    """
    levels = np.empty(values.shape, np.int64)
    for variable in range(len(values)):
        levels[variable] = -1
        for level in range(LEVEL_COUNT - 1, -1, -1):
            low, high = lower_bounds[variable, level], upper_bounds[variable, level]
            for row in range(values.shape[1]):
                inside = (low <= values[variable, row]) & (values[variable, row] <= high)
                levels[variable, row] = level if inside else levels[variable, row]
    return levels


def compute_ranges_by_level(
    values: Floats, order: Ints, valid_counts: Ints, levels: Ints, requested: Bools, min_rows: int
) -> Floats:
    """Return the range of each variable at each `requested` level of every other variable.

    `values` and `levels` are (variables × rows). `order` and `valid_counts` come from
    `drop_nan_indices`. The result is (conditioning variables × LEVEL_COUNT × 4 × variables), with
    the fields LOW, HIGH, TYPICAL (the median) and SAMPLE_COUNT. A range over fewer than `min_rows`
    rows is NaN.
    """
    variable_count, row_count = values.shape
    if row_count > MAX_ROW_COUNT:
        raise ValueError(f"values has {row_count} rows; the maximum is {MAX_ROW_COUNT}")
    ranges = np.full((variable_count, LEVEL_COUNT, SAMPLE_COUNT + 1, variable_count), np.nan)
    workspace = (
        np.zeros((row_count + 1, variable_count), np.int64),  # the last row pads the last stride
        np.empty(row_count + STRIDE, np.uint64),
        np.zeros((row_count // STRIDE + 2, variable_count), np.int64),
    )
    _fill_ranges(values, order, valid_counts, levels, requested, min_rows, workspace, ranges)
    return ranges


@kernel
def _fill_ranges(
    values: Floats,
    order: Ints,
    valid_counts: Ints,
    levels: Ints,
    requested: Bools,
    min_rows: int,
    workspace: tuple[Ints, NDArray[np.uint64], Ints],
    ranges: Floats,
) -> None:
    variable_count, row_count = values.shape
    one_hot, sorted_rows = borrow_array(workspace[0]), borrow_array(workspace[1])
    prefix_sums = borrow_array(workspace[2])
    for row in range(row_count):
        for other in range(variable_count):
            level = levels[other, row]
            one_hot[row, other] = 1 << COUNT_BITS * level if level >= 0 else 0
    for variable in range(variable_count):
        valid_count = valid_counts[variable]
        stride_count = (valid_count + STRIDE - 1) // STRIDE
        for index in range(stride_count * STRIDE):
            sorted_rows[index] = order[variable, index] if index < valid_count else row_count
        for stride in range(stride_count):
            _accumulate_stride(one_hot, sorted_rows, stride, prefix_sums)
        for other in range(variable_count):
            for level in range(LEVEL_COUNT):
                size = prefix_sums[stride_count, other] >> COUNT_BITS * level & MAX_ROW_COUNT
                if requested[other, level] and size >= min_rows and other != variable:
                    trim = int(LEVEL_TRIM_FRACTION * size)
                    ranges[other, level, SAMPLE_COUNT, variable] = size
                    for field, rank in ((LOW, trim), (TYPICAL, size // 2), (HIGH, size - 1 - trim)):
                        row = _find_row_at_rank(
                            prefix_sums, stride_count, one_hot, sorted_rows, other, level, rank
                        )
                        ranges[other, level, field, variable] = values[variable, np.uint64(row)]


@subroutine
def _accumulate_stride(one_hot: Ints, sorted_rows: Ints, stride: int, prefix_sums: Ints) -> None:
    a, b, c, d, e, f, g, h = sorted_rows[stride * STRIDE : (stride + 1) * STRIDE]
    previous, current = prefix_sums[stride], prefix_sums[stride + 1]
    for j in range(len(current)):
        first_half = one_hot[a, j] + one_hot[b, j] + one_hot[c, j] + one_hot[d, j]
        second_half = one_hot[e, j] + one_hot[f, j] + one_hot[g, j] + one_hot[h, j]
        current[j] = previous[j] + first_half + second_half


@subroutine
def _find_row_at_rank(
    prefix_sums: Ints,
    stride_count: int,
    one_hot: Ints,
    sorted_rows: Ints,
    other: int,
    level: int,
    rank: int,
) -> int:
    """Return the row at `rank` among the `sorted_rows` in which variable `other` has `level`."""
    shift, stride = COUNT_BITS * level, 0
    while stride_count > 1:
        half = stride_count >> 1
        count = prefix_sums[np.uint64(stride + half), other] >> shift & MAX_ROW_COUNT
        stride += half * (count <= rank)
        stride_count -= half
    total, index = prefix_sums[stride, other], stride * STRIDE
    for offset in range(STRIDE - 1):
        total += one_hot[sorted_rows[stride * STRIDE + offset], other]
        index += total >> shift & MAX_ROW_COUNT <= rank
    return int(np.int64(sorted_rows[index]))


@kernel
def find_frequent_levels(levels: Ints, day_rows: Ints, rows_per_hour: int, min_days: int) -> Bools:
    """Return whether each level occurred within one hour of each hour on `min_days` or more days.

    `levels` is (variables × rows), and the days start at `day_rows`. The result is
    (variables × 24 × LEVEL_COUNT + 1); the extra column allows indexing with the level -1.
    """
    day_counts = np.zeros((len(levels), 24, LEVEL_COUNT + 1), np.int64)
    for variable in range(len(levels)):
        for day_row in day_rows:
            for hour in range(24):
                before = levels[variable, day_row + (hour + 23) % 24 * rows_per_hour]
                level = levels[variable, day_row + hour * rows_per_hour]
                after = levels[variable, day_row + (hour + 1) % 24 * rows_per_hour]
                day_counts[variable, hour, level] += level >= 0
                day_counts[variable, hour, before] += before >= 0 and before != level
                is_distinct = after >= 0 and after != level and after != before
                day_counts[variable, hour, after] += is_distinct
    return day_counts >= min_days


@kernel
def find_tightest_limits(
    own_limits: Floats, level_limits: Floats, levels: Ints, max_limits: Floats
) -> tuple[Floats, Ints]:
    """Return the highest lower limit of each value, and the first variable that sets it.

    The candidates are `own_limits` and, for the current level of each other variable, the
    `level_limits` (variables × LEVEL_COUNT × variables) that do not exceed `max_limits`. All other
    arguments and both results are (records × variables).
    """
    limits, sources = np.full(own_limits.shape, -np.inf), np.zeros(own_limits.shape, np.int64)
    for record in range(len(own_limits)):
        for other in range(own_limits.shape[1]):
            if own_limits[record, other] > limits[record, other]:
                limits[record, other], sources[record, other] = own_limits[record, other], other
            level = levels[record, other]
            for variable in range(own_limits.shape[1] if level >= 0 else 0):
                limit, current = level_limits[other, level, variable], limits[record, variable]
                is_tighter = (limit > current) & (not limit > max_limits[record, variable])
                limits[record, variable] = limit if is_tighter else current
                sources[record, variable] = other if is_tighter else sources[record, variable]
    return limits, sources
