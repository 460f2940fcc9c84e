"""Metering functions compiled for whole series. Importing this module loads numba."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from loadlens.arrays import Floats, Ints
from loadlens.metering import minute_profile, register_smoothing
from loadlens.metering.aggregation import (
    CELL_SIZE,
    COVERED_S,
    accumulate_spans,
    compute_coverage,
    summarize_cell,
)
from loadlens.metering.cleaner import estimate_period
from loadlens.metering.minute_profile import compute_profile, compute_register_profile
from loadlens.models.homes import MINUTES_PER_HOUR, MinutePower
from loadlens.solvers.jit import kernel, subroutine

function: Any
for function in (
    accumulate_spans,
    compute_coverage,
    estimate_period,
    summarize_cell,
    compute_profile,
    compute_register_profile,
    minute_profile.accumulate_profile,
    minute_profile.round_resolution_s,
    register_smoothing.compute_taut_string,
    register_smoothing.divides_changes,
    register_smoothing.extend_first_level,
    register_smoothing.find_register_step,
    register_smoothing.has_pulse,
    register_smoothing.smooth_register_hour,
    register_smoothing.spread_steps,
):
    register_jitable(function)


@kernel
def aggregate_span_array(
    spans: Floats,
    origin_s: int,
    bucket_s: int,
    bucket_count: int,
    direction: int,
    phase_count: int,
    is_mean: bool,
) -> Floats:
    """Aggregate `spans` (n × 4), which lie within `bucket_count` buckets from `origin_s`.

    Returns a row each for the covered buckets' start, value, coverage, estimated flag and peak.
    """
    cells = np.zeros((bucket_count, CELL_SIZE))
    accumulate_spans(spans, cells, direction, -np.inf, np.inf, origin_s, bucket_s)
    result, column = np.empty((5, bucket_count)), 0
    for index in range(bucket_count):
        if cells[index, COVERED_S]:
            result[0, column] = origin_s + index * bucket_s
            result[1, column], result[2, column], result[3, column], result[4, column] = (
                summarize_cell(cells[index], bucket_s, phase_count, is_mean)
            )
            column += 1
    return result[:, :column]


@kernel
def estimate_series_period(period_s: float, regularity: int, gaps_s: Floats) -> tuple[float, int]:
    """Apply `estimate_period` to each of `gaps_s` in turn."""
    for gap_s in gaps_s:
        period_s, regularity = estimate_period(period_s, regularity, gap_s)
    return period_s, regularity


@kernel
def fill_profiles(
    spans: Floats, hours: Ints, direction: int, kw: MinutePower, resolution_s: Ints
) -> None:
    """Write the profile of each of n hours to `kw` (n × 60) and `resolution_s` (n).

    `hours` (n × 4) has each hour's row, its start, and the range of `spans` that may overlap it.
    """
    for row, start_s, first, stop in hours:
        hour_spans = _select_overlapping(spans, first, stop, start_s)
        cells_kw, resolution_s[row] = compute_profile(hour_spans, float(start_s), direction)
        _repeat_cells(cells_kw, kw[row])


@kernel
def fill_register_profiles(
    spans: Floats, hours: Ints, direction: int, kw: MinutePower, resolution_s: Ints
) -> None:
    """Run `fill_profiles` for a register. It is separate, since it takes far longer to compile."""
    for row, start_s, first, stop in hours:
        hour_spans = _select_overlapping(spans, first, stop, start_s)
        cells_kw, resolution_s[row] = compute_register_profile(
            hour_spans, float(start_s), direction
        )
        _repeat_cells(cells_kw, kw[row])


@subroutine
def _select_overlapping(spans: Floats, first: int, stop: int, start_s: int) -> list[Any]:
    return [
        (spans[i, 0], spans[i, 1], spans[i, 2], spans[i, 3])
        for i in range(first, stop)
        if spans[i, 1] > start_s
    ]


@subroutine
def _repeat_cells(cells_kw: list[float], kw: MinutePower) -> None:
    for minute in range(MINUTES_PER_HOUR):
        kw[minute] = cells_kw[minute * len(cells_kw) // MINUTES_PER_HOUR]
