"""The expected range of each variable on one day, estimated from the preceding weeks.

Two kinds of condition give a variable a range: the time of day on similar days, and the level of
another variable. Each range is fitted to its condition, so it is narrower than a level.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from loadlens.arrays import Bools, Floats, Ints
from loadlens.models.buildings import TEXT
from loadlens.models.habits.history import SLOTS_PER_DAY, SortedHistory
from loadlens.solvers.conditional_ranges import (
    DRIVER_HIGH,
    DRIVER_LOW,
    HIGH,
    LEVEL_COUNT,
    LOW,
    SAMPLE_COUNT,
    TYPICAL,
    assign_levels,
    compute_ranges_by_level,
    find_frequent_levels,
    find_tightest_limits,
)
from loadlens.solvers.similar_days import compute_ranges_on_similar_days
from loadlens.solvers.sliding_sort import drop_nan_indices

KWH_PER_RECORD = {"kWh": 1.0, "Wh": 0.001, "kW": 0.25, "W": 0.00025}  # for a value of 1

BASELINE_DAYS = 42
SIMILAR_WEEKDAY_COUNT, SIMILAR_WEEKEND_DAY_COUNT, MIN_DAY_COUNT = 12, 6, 3
# The similar days are those of lowest cost. A day's cost is its age in days, plus these.
WEEKDAY_MISMATCH_COST = 8.0
DRIVER_COST = 40.0  # per standard deviation of a perfectly correlated driver
MIN_DRIVER_CORRELATION = 0.3
DRIVER_TAIL_FRACTION = 0.15  # of the driver's range, at each end
SLOPE_FACTOR = 2.0  # days with the plant off make the fitted slope flatter than its response
RANGE_QUANTILES = np.array([[0], [0.05], [0.95], [1]])  # the spread lies between the middle two
LEVEL_EDGES = np.array([0.05, 0.3, 0.55, 0.8])  # fractions of the spread; the first level is idle
MIN_RECORDS_PER_LEVEL = 50
# Conditioning on levels is quadratic. A larger building is split into groups of variables that
# are adjacent by name, which keeps the points of one piece of equipment together.
MAX_UNGROUPED_VARIABLES, GROUP_SIZE = 48, 16


class Margin(NamedTuple):
    """The tolerance beyond a range: a multiple of its width plus one of the variable's spread."""

    width_factor: float
    spread_factor: float


# For gauges, then for meters. Gauges include the weather, whose variation is not a fault.
TIME_MARGINS = (Margin(1.0, 0.4), Margin(0.1, 0.07))
LEVEL_MARGINS = (Margin(1.5, 0.8), Margin(1.5, 0.4))
MIN_RELATIVE_MARGIN = 0.03  # of the typical value
MIN_ABSOLUTE_MARGIN = 0.01


class VariableSchema:
    """The names, units, kinds and margins of the variables, in the order of `units`."""

    def __init__(self, units: Mapping[str, str]) -> None:
        self.names, self.units = tuple(units), tuple(units.values())
        self.is_meter = np.array([unit in KWH_PER_RECORD for unit in self.units])
        self.is_text = np.array([unit == TEXT for unit in self.units])
        self.time_margins = np.array(TIME_MARGINS)[self.is_meter.astype(int)].T
        self.level_margins = np.array(LEVEL_MARGINS)[self.is_meter.astype(int)].T


class Limits(NamedTuple):
    """The limits of each value, and the rules that set them.

    Arrays have the shape (records, variables) unless noted. A limit without a rule is infinite.
    """

    low: Floats
    high: Floats
    low_source: Ints  # the variable whose level sets the limit; the same variable for time of day
    high_source: Ints
    time_ranges: Floats  # (records, variables, statistics)
    level_ranges: Floats  # (source variables, levels, variables in their group, statistics)
    levels: Ints

    def get_level_range(self, row: int, source: int, variable: int) -> Floats:
        """Return the statistics of `variable` at the level of `source` in the record `row`."""
        ranges = self.level_ranges[source, self.levels[row, source]]
        statistics: Floats = ranges[variable % len(ranges)]
        return statistics


class RangeBaseline:
    """The baseline for one local day.

    `history` covers the preceding BASELINE_DAYS, with NaN for missing and excluded values.
    `weekend_mask` has an element for each of those days, and a last one for the day itself.
    """

    def __init__(self, schema: VariableSchema, history: SortedHistory, weekend_mask: Bools) -> None:
        self.schema, self.history = schema, history.values
        self.is_weekend = bool(weekend_mask[-1])
        self._same_type_days = np.flatnonzero(weekend_mask[:-1] == self.is_weekend)[::-1]
        self._variables = variables = np.arange(len(self.history))

        self._order, self._valid_counts = drop_nan_indices(*history)
        ranks = (RANGE_QUANTILES * np.maximum(self._valid_counts - 1, 0)).astype(np.int64)
        minimum, lower, upper, maximum = self.history[variables, self._order[variables, ranks]]
        self.spread = upper - lower
        self.edges = np.vstack([minimum, lower + LEVEL_EDGES[:, None] * self.spread, maximum])
        self.text_codes = {  # the levels of each text variable
            int(j): _find_most_common(self.history[j]) for j in np.flatnonzero(schema.is_text)
        }
        self._level_bounds = self.edges[:-1].T.copy(), self.edges[1:].T.copy()
        for variable, codes in self.text_codes.items():
            for bound in self._level_bounds:
                bound[variable] = np.nan
                bound[variable, : len(codes)] = codes

        self.history_levels = assign_levels(self.history, *self._level_bounds)
        # A level applies only at hours at which it has occurred, or it would be confounded with the
        # time of day: if frost has occurred only at night, it would imply that the lights are off.
        self._is_frequent = find_frequent_levels(
            self.history_levels, self._same_type_days * SLOTS_PER_DAY, 4, MIN_DAY_COUNT
        )
        self._select_drivers()

    def compute_limits(self, slots: Ints, values: Floats) -> Limits:
        """Return the limits of the records at the quarter hours `slots` of the day.

        `values` has the shape (records, variables), with NaN where a value must not serve as a
        condition.
        """
        ages, columns = BASELINE_DAYS - self._same_type_days, values.T.copy()
        same_weekdays = self._same_type_days[ages % 7 == 0]
        time_ranges = compute_ranges_on_similar_days(
            self.history,
            self._same_type_days * SLOTS_PER_DAY,
            ages + WEEKDAY_MISMATCH_COST * (ages % 7 > 0),
            same_weekdays[: 2 if len(same_weekdays) > 1 else 0] * SLOTS_PER_DAY,
            slots,
            columns,
            self.drivers,
            self._driver_costs,
            self._slopes,
            self.schema.is_meter,
            SIMILAR_WEEKEND_DAY_COUNT if self.is_weekend else SIMILAR_WEEKDAY_COUNT,
            MIN_DAY_COUNT,
        ).transpose(2, 0, 1)
        time_low, time_high = self._apply_margins(
            time_ranges, self.schema.time_margins, slice(None)
        )

        levels = assign_levels(columns, *self._level_bounds).T.copy()
        levels[~self._is_frequent[self._variables, slots[:, None] // 4, levels]] = -1
        variable_count = len(self._variables)
        group_size = variable_count if variable_count <= MAX_UNGROUPED_VARIABLES else GROUP_SIZE
        level_ranges = np.empty((variable_count, LEVEL_COUNT, group_size, SAMPLE_COUNT + 1))
        low, negated_high = time_low.copy(), -time_high
        low_source, high_source = np.empty((2, *low.shape), np.int64)
        for first in range(0, variable_count, group_size):
            group = slice(first, first + group_size)
            group_levels = levels[:, group].copy()
            ranges = self._compute_level_ranges(group, group_levels)
            level_ranges[group, :, : len(ranges)] = ranges
            level_low, level_high = self._apply_margins(ranges, self.schema.level_margins, group)
            # A level's rule is ignored where it would exclude the whole range of the time of day.
            for limits, sources, level_limits, max_limits in (
                (low, low_source, level_low, time_ranges[:, group, HIGH]),
                (negated_high, high_source, -level_high, -time_ranges[:, group, LOW]),
            ):
                limits[:, group], group_sources = find_tightest_limits(
                    limits[:, group].copy(), level_limits.copy(), group_levels, max_limits.copy()
                )
                sources[:, group] = first + group_sources
        allowance = self._compute_weather_allowance(values, time_ranges)
        low += np.fmin(allowance, 0)
        negated_high -= np.fmax(allowance, 0)
        return Limits(
            low, -negated_high, low_source, high_source, time_ranges, level_ranges, levels
        )

    def _compute_level_ranges(self, group: slice, levels: Ints) -> Floats:
        """Return the ranges of the variables in `group` at the `levels` of the others in it."""
        is_used = np.zeros((levels.shape[1], LEVEL_COUNT + 1), bool)  # the last is for -1
        is_used[np.arange(levels.shape[1]), levels] = True
        return compute_ranges_by_level(
            self.history[group],
            self._order[group],
            self._valid_counts[group],
            self.history_levels[group],
            is_used,
            MIN_RECORDS_PER_LEVEL,
        ).transpose(0, 1, 3, 2)

    def _compute_weather_allowance(self, values: Floats, time_ranges: Floats) -> Floats:
        """Return the change explained by a driver near or outside its range on the similar days.

        The result has the shape (records, variables), and is NaN for a variable without a driver.
        """
        driver_values = values[:, self.drivers]
        low, high = time_ranges[..., DRIVER_LOW], time_ranges[..., DRIVER_HIGH]
        tail = DRIVER_TAIL_FRACTION * (high - low)
        deviation = driver_values - np.clip(driver_values, low + tail, high - tail)
        return np.asarray(deviation * self._slopes * SLOPE_FACTOR)

    def _apply_margins(
        self, ranges: Floats, margins: Floats, group: slice
    ) -> tuple[Floats, Floats]:
        low, high = ranges[..., LOW], ranges[..., HIGH]
        margin = np.maximum(
            margins[0, group] * (high - low) + margins[1, group] * self.spread[group],
            MIN_RELATIVE_MARGIN * np.abs(ranges[..., TYPICAL]) + MIN_ABSOLUTE_MARGIN,
        )
        # A text variable has limits only where its range is a single value.
        margin = np.where(self.schema.is_text[group], np.where(low == high, 0.5, np.nan), margin)
        return np.fmax(low - margin, -np.inf), np.fmin(high + margin, np.inf)

    def _select_drivers(self) -> None:
        """Set each variable's driver: the gauge that best explains its daily variation, or -1."""
        schema, variables = self.schema, self._variables
        hourly = self.history.reshape(-1, BASELINE_DAYS, SLOTS_PER_DAY)[
            :, self._same_type_days, ::4
        ]
        is_valid = ~np.isnan(hourly)
        hourly = np.where(is_valid, hourly, 0)
        day_counts = np.maximum(is_valid.sum(axis=1, keepdims=True), 1)
        hourly_means = hourly.sum(axis=1, keepdims=True) / day_counts
        residuals = ((hourly - hourly_means) * is_valid).reshape(len(variables), -1)
        covariance = residuals @ residuals.T / max(is_valid.sum(axis=(1, 2)).max(), 1)
        std = np.sqrt(covariance.diagonal()) + 1e-9
        correlation = np.abs(covariance) / std / std[:, None]
        # A meter cannot be a driver, because one fault may affect several meters.
        correlation[schema.is_meter | schema.is_text] = 0
        correlation[:, schema.is_text] = correlation[variables, variables] = 0
        best = correlation.argmax(axis=0)
        self.drivers = np.where(correlation[best, variables] >= MIN_DRIVER_CORRELATION, best, -1)
        self._driver_costs = DRIVER_COST * correlation[best, variables] / std[best]
        self._slopes = covariance[best, variables] / std[best] ** 2


def _find_most_common(values: Floats) -> Floats:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:LEVEL_COUNT]]
