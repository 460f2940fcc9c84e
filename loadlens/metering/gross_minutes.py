"""A home's gross load by minute, and the `HomeMinutes` that files and the store give."""

from collections.abc import Mapping

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.metering.minute_arrays import ChannelMinutes, fit_to_hours, select_main_resolution_s
from loadlens.models.channels import BATTERY, EXPORT, LOCAL_FLOWS, MAINS, SOLAR
from loadlens.models.homes import MINUTES_PER_HOUR, HomeMinutes, MinutePower
from loadlens.models.readings import HOUR_S, MINUTE_S, QUARTER_S

FLOW_SIGNS = {MAINS: 1, SOLAR: 1, EXPORT: -1, BATTERY: -1}
CELLS_S = (2 * MINUTE_S, 5 * MINUTE_S, 10 * MINUTE_S, QUARTER_S, 2 * QUARTER_S, HOUR_S)
# If a slower flow departs this far from its trend, it has changes that it did not report.
MAX_UNSEEN_CHANGE_KW = 0.25


def compute_gross_minutes(
    start_s: Ints, channels: Mapping[str, ChannelMinutes], load_kwh: Floats
) -> ChannelMinutes:
    """Return import + generation - export - battery charging in each minute of the hours `start_s`.

    `channels` has `mains` and any local flows. The result sums to `load_kwh`, the hourly load.
    """
    mains = channels[MAINS]
    flows = {name: channels[name] for name in LOCAL_FLOWS if name in channels}
    if not flows:
        return fit_to_hours(mains, load_kwh)
    # A load's switching shows in the grid meter, unless the battery compensates it.
    resolution_s = select_main_resolution_s([mains, *(flows[n] for n in flows if n != SOLAR)])
    raw_kw, smooth_kw, slowest_s = mains.kw.copy(), mains.kw.copy(), resolution_s
    is_volatile = np.zeros(len(start_s), np.bool_)
    for name, flow in flows.items():
        flow_kw = np.nan_to_num(flow.kw)
        raw_kw += FLOW_SIGNS[name] * flow_kw
        is_slower = (flow.resolution_s > resolution_s) & flow_kw.any(axis=1)
        if name != EXPORT and is_slower.any():
            trend_kw = _smooth_minutes(start_s, flow.kw, flow.resolution_s)
            curvature_kw = np.abs(trend_kw - _smooth_minutes(start_s, trend_kw, flow.resolution_s))
            is_volatile |= is_slower & (curvature_kw > MAX_UNSEEN_CHANGE_KW).any(axis=1)
            slowest_s = np.maximum(slowest_s, flow.resolution_s * is_slower)
            trend_kw = np.nan_to_num(
                trend_kw + _average_cells(flow.kw - trend_kw, MINUTES_PER_HOUR)
            )
            flow_kw = np.where(is_slower[:, None], trend_kw, flow_kw)
        smooth_kw += FLOW_SIGNS[name] * flow_kw
    # Passing clouds would look like appliances, so such an hour gets the slower flow's resolution.
    is_volatile |= (slowest_s > resolution_s) & (smooth_kw < -MAX_UNSEEN_CHANGE_KW).any(axis=1)
    for cell_s in CELLS_S[::-1]:
        rows = is_volatile & (slowest_s >= cell_s)
        smooth_kw[rows] = _average_cells(raw_kw[rows], cell_s // MINUTE_S)
        resolution_s, is_volatile = np.where(rows, slowest_s, resolution_s), is_volatile & ~rows
    return fit_to_hours(ChannelMinutes(np.maximum(smooth_kw, 0), resolution_s), load_kwh)


def build_home_minutes(
    load: ChannelMinutes,
    mains_kwh: Floats,
    submeters: Mapping[str, ChannelMinutes],
    measured_kwh: Mapping[str, Floats],
) -> HomeMinutes:
    """Return the minutes of `load` and `submeters`, NaN where their hours are NaN."""

    def mask_hours(kw: MinutePower, kwh: Floats) -> MinutePower:
        return np.where(np.isnan(kwh)[:, None], np.float32(np.nan), kw)

    return HomeMinutes(
        mask_hours(load.kw, mains_kwh),
        np.where(np.isnan(mains_kwh), HOUR_S, load.resolution_s),
        {name: mask_hours(submeters[name].kw, kwh) for name, kwh in measured_kwh.items()},
    )


def _smooth_minutes(start_s: Ints, kw: MinutePower, window_s: Ints) -> MinutePower:
    """Return the centred moving mean of `kw` over each hour's `window_s`, ignoring NaN."""
    is_adjacent = (np.diff(start_s) == HOUR_S)[:, None]
    before, after = np.full((2, *kw.shape), np.nan, np.float32)
    before[1:] = np.where(is_adjacent, kw[:-1], np.nan)
    after[:-1] = np.where(is_adjacent, kw[1:], np.nan)
    padded_kw = np.hstack([before, kw, after])
    sums = np.array([np.nan_to_num(padded_kw), ~np.isnan(padded_kw)]).cumsum(
        axis=2, dtype=np.float64
    )
    centres = MINUTES_PER_HOUR + np.arange(MINUTES_PER_HOUR)
    radii = (window_s // MINUTE_S // 2)[:, None]
    ends, starts = (
        np.take_along_axis(sums, (centres + d)[None], axis=2) for d in (radii, -radii - 1)
    )
    total_kw, counts = ends - starts
    return np.where(np.isnan(kw), np.nan, total_kw / np.maximum(counts, 1)).astype(np.float32)


def _average_cells(kw: MinutePower, cell_minutes: int) -> MinutePower:
    """Replace each measured minute of `kw` with the mean of its cell of `cell_minutes`."""
    cells_kw = kw.reshape(-1, cell_minutes)
    is_measured = ~np.isnan(cells_kw)
    mean_kw = np.nansum(cells_kw, axis=1) / np.maximum(is_measured.sum(axis=1), 1)
    return np.where(is_measured, mean_kw[:, None], np.nan).astype(np.float32).reshape(kw.shape)
