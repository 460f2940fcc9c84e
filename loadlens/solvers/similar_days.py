"""Trimmed ranges of each variable at the same time of day, over the most similar days.

A variable's driver is another variable that explains its variation between days, such as the
outdoor temperature. Inner loops run over the records and are branch-free, so that they vectorise.
"""

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.solvers.conditional_ranges import (
    COUNT_FROM_LOW,
    COUNT_TO_HIGH,
    DRIVER_HIGH,
    DRIVER_LOW,
    FIELD_COUNT,
    HIGH,
    LOW,
    SAMPLE_COUNT,
    TYPICAL,
)
from loadlens.solvers.jit import kernel, subroutine

# The history of a variable, the history of its driver, and the driver's value in each record.
type Series = tuple[Floats, Floats, Floats]

WINDOW_RADIUS = 2  # rows on either side that count as the same time of day
WINDOW_WIDTH = 2 * WINDOW_RADIUS + 1
RANGE_TRIM_FRACTION = 0.09
CORE_TRIM_FRACTION = 0.2
FENCE_FACTOR = 4.0  # the outlier fence is this many core ranges above the core range
MISSING_DRIVER_COST = 1e300


@kernel
def compute_ranges_on_similar_days(
    history: Floats,
    day_rows: Ints,
    day_costs: Floats,
    weekly_rows: Ints,
    slots: Ints,
    current: Floats,
    drivers: Ints,
    driver_costs: Floats,
    slopes: Floats,
    fenced: Bools,
    max_days: int,
    min_days: int,
) -> Floats:
    """Return (variables × FIELD_COUNT × records) ranges over the `max_days` days of lowest cost.

    `history` is (variables × rows), and the candidate days start at `day_rows`. `current` is
    (variables × records), and `slots` is the row of each record within its day. The cost of a day
    is `day_costs` plus `driver_costs` times the absolute difference of the driver from `current`.
    `drivers` is -1 for a variable without one. A range over fewer than `min_days` days is NaN.

    The upper bound of a `fenced` variable is capped by an outlier fence. A range is then extended
    to the values that occurred on all days at `weekly_rows`, except for the part that the driver
    explains with `slopes`.
    """
    record_count, row_count = len(slots), history.shape[1]
    result = np.full((len(history), FIELD_COUNT, record_count), np.nan)
    # A record with fewer than `max_days` days refers to the all-NaN window at `null_row`.
    padded, null_row = np.full(row_count + 2 * WINDOW_WIDTH, np.nan), row_count + WINDOW_RADIUS
    costs = np.empty((len(day_rows), record_count))
    selected_rows = np.empty((max_days + 1, record_count), np.int64)
    samples = np.empty((max_days * WINDOW_WIDTH, record_count))
    lowest = np.empty((int(CORE_TRIM_FRACTION * len(samples)) + 1, record_count))
    highest = np.empty_like(lowest)
    current_driver, scratch = np.empty(record_count), np.empty(record_count)
    ranks = np.empty(record_count, np.int64)
    for variable in range(len(history)):
        driver, ranges = drivers[variable], result[variable]
        for row in range(row_count):
            padded[WINDOW_RADIUS + row] = history[variable, row]
        for record in range(record_count):
            current_driver[record] = current[driver, record] if driver >= 0 else np.nan
        series = history[variable], history[driver], current_driver
        _compute_day_costs(series, day_rows, day_costs, slots, driver_costs[variable], costs)
        _select_days(costs, day_rows, slots, null_row, ranks, selected_rows)
        _gather_samples(padded, series, selected_rows, samples, ranges)
        depth = len(lowest) if fenced[variable] else int(RANGE_TRIM_FRACTION * len(samples)) + 1
        _select_smallest(samples, 1.0, scratch, lowest[:depth])
        _select_smallest(samples, -1.0, scratch, highest[:depth])
        for record in range(record_count):
            size = ranges[SAMPLE_COUNT, record]
            trim, core_trim = int(RANGE_TRIM_FRACTION * size), int(CORE_TRIM_FRACTION * size)
            low, high = lowest[trim, record], -highest[trim, record]
            if fenced[variable]:  # two earlier faults must not mask a third
                core_high, core_low = -highest[core_trim, record], lowest[core_trim, record]
                high = min(high, core_high + FENCE_FACTOR * (core_high - core_low))
            weekly_low, weekly_high = -np.inf, np.inf
            for day_row in weekly_rows:
                row = day_row + slots[record]
                explained = slopes[variable] * (history[driver, row] - current_driver[record])
                explained = 0.0 if np.isnan(explained) else explained
                minimum, maximum = _find_window_extremes(padded, row)
                weekly_low = max(weekly_low, minimum - min(explained, 0.0))
                weekly_high = min(weekly_high, maximum - max(explained, 0.0))
            ranges[LOW, record] = min(low, weekly_low) if len(weekly_rows) else low
            ranges[HIGH, record] = max(high, weekly_high) if len(weekly_rows) else high
        _summarize_samples(samples, ranges)
        for record in range(record_count):
            if selected_rows[min_days - 1, record] == null_row:
                ranges[:, record] = np.nan
    return result


@subroutine
def _compute_day_costs(
    series: Series,
    day_rows: Ints,
    day_costs: Floats,
    slots: Ints,
    driver_cost: float,
    costs: Floats,
) -> None:
    """Fill the (days × records) `costs`. The cost is infinite where the variable is NaN."""
    values, driver, current_driver = series
    for day in range(len(day_rows)):
        for record in range(len(slots)):
            row = np.uint64(day_rows[day] + slots[record])
            cost = day_costs[day] + abs(driver[row] - current_driver[record]) * driver_cost
            cost = MISSING_DRIVER_COST if np.isnan(cost) else cost
            cost = day_costs[day] if np.isnan(current_driver[record]) else cost
            costs[day, record] = np.inf if np.isnan(values[row]) else cost


@subroutine
def _select_days(
    costs: Floats, day_rows: Ints, slots: Ints, null_row: int, ranks: Ints, selected_rows: Ints
) -> None:
    """Fill `selected_rows` in stable order of `costs`. Its last row receives the discarded days."""
    selected_rows[:] = null_row
    last = len(selected_rows) - 1
    for day in range(len(costs)):
        ranks[:] = 0
        for other in range(day):
            for record in range(len(slots)):
                ranks[record] += costs[other, record] <= costs[day, record]
        for other in range(day + 1, len(costs)):
            for record in range(len(slots)):
                ranks[record] += costs[other, record] < costs[day, record]
        for record in range(len(slots)):
            rank = min(ranks[record], last) if costs[day, record] < np.inf else last
            selected_rows[np.uint64(rank), record] = day_rows[day] + slots[record]


@subroutine
def _gather_samples(
    padded: Floats, series: Series, selected_rows: Ints, samples: Floats, ranges: Floats
) -> None:
    """Copy the selected windows to `samples`, and set the sample count and the driver's range."""
    _, driver, current_driver = series
    for record in range(len(current_driver)):
        size, minimum, maximum = 0, np.inf, -np.inf
        for day in range(len(selected_rows) - 1):
            row = np.uint64(selected_rows[day, record])
            for i in range(WINDOW_WIDTH):
                value = samples[day * WINDOW_WIDTH + i, record] = padded[row + np.uint64(i)]
                size += not np.isnan(value)
            value = driver[row] if row < len(driver) else np.nan
            minimum = value if value < minimum else minimum
            maximum = value if value > maximum else maximum
        ranges[SAMPLE_COUNT, record] = size
        if minimum <= maximum and not np.isnan(current_driver[record]):
            ranges[DRIVER_LOW, record], ranges[DRIVER_HIGH, record] = minimum, maximum


@subroutine
def _select_smallest(samples: Floats, sign: float, scratch: Floats, smallest: Floats) -> None:
    """Fill `smallest` with each record's lowest values of `sign * samples`, ignoring NaN."""
    smallest[:] = np.inf
    for index in range(len(samples)):
        for record in range(len(scratch)):
            value = sign * samples[index, record]
            scratch[record] = value if value < np.inf else np.inf
        for rank in range(min(index + 1, len(smallest))):
            for record in range(len(scratch)):
                stored, value = smallest[rank, record], scratch[record]
                smallest[rank, record] = value if value < stored else stored
                scratch[record] = value if value > stored else stored


@subroutine
def _find_window_extremes(padded: Floats, row: int) -> tuple[float, float]:
    minimum, maximum = np.inf, -np.inf
    for offset in range(WINDOW_WIDTH):
        value = padded[np.uint64(row + offset)]
        minimum = value if value < minimum else minimum
        maximum = value if value > maximum else maximum
    return minimum, maximum


@subroutine
def _summarize_samples(samples: Floats, ranges: Floats) -> None:
    """Set COUNT_FROM_LOW, COUNT_TO_HIGH, and TYPICAL: the mean of the samples within the range."""
    low, high, total = ranges[LOW], ranges[HIGH], ranges[TYPICAL]
    from_low, to_high = ranges[COUNT_FROM_LOW], ranges[COUNT_TO_HIGH]
    total[:] = from_low[:] = to_high[:] = 0
    for index in range(len(samples)):
        for record in range(len(low)):
            value = samples[index, record]
            above, below = value >= low[record], value <= high[record]
            from_low[record] += above
            to_high[record] += below
            total[record] += value if above & below else 0.0
    for record in range(len(low)):
        total[record] /= from_low[record] + to_high[record] - ranges[SAMPLE_COUNT, record]
