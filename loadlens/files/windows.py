"""Metering of long series in overlapping windows, because spans need several times their memory."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from loadlens.files.readings import convert_rows, join_alternating_columns, meter_columns
from loadlens.files.series import Series
from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.batch import BucketArrays
from loadlens.metering.minute_arrays import concatenate_minutes
from loadlens.models.channels import EXPORT
from loadlens.models.readings import Stream

MAX_UNSPLIT_CELLS = 1_500_000
WINDOW_ROWS = 400_000
# The cleaners learn a meter's period and peak from earlier rows, and amend gaps from later ones.
OVERLAP_ROWS = 30_000


class StreamColumn(NamedTuple):
    """The arguments of `convert_rows`."""

    series: Series
    stream: Stream
    scale: float = 1.0


def meter_in_windows(
    groups: Sequence[Sequence[StreamColumn]], timing: BucketTiming, *, with_minutes: bool = False
) -> dict[str, BucketArrays]:
    """Return the buckets of each channel. Each of `groups` holds the columns of one channel."""
    all_series = [column.series for group in groups for column in group]
    time_s, bounds_s = max((series.time_s for series in all_series), key=len), list[float]()
    if len(time_s) * len(all_series) > MAX_UNSPLIT_CELLS:
        row_count = WINDOW_ROWS // min(len(all_series), 3)
        bounds_s = sorted(set(map(timing.floor_to_bucket, time_s[row_count::row_count])))
    windows = []
    for start_s, end_s in pairwise([-np.inf, *bounds_s, np.inf]):
        columns = [
            column
            for group in groups
            for column in join_alternating_columns(
                [convert_rows(_select_window(c.series, start_s, end_s), *c[1:]) for c in group]
            )
        ]
        channels = meter_columns(columns, all_series[0], timing, with_minutes=with_minutes)
        if not bounds_s:
            return channels
        windows.append(
            {
                name: b.select_rows((b.start_s >= start_s) & (b.start_s < end_s))
                for name, b in channels.items()
            }
        )
    net_channels = [
        c.stream.channel for group in groups for c in group if c.stream.negative_channel
    ]
    if net_channels and any(EXPORT in window for window in windows):
        for window in windows:  # one without negative readings has no export channel
            mains = window[net_channels[0]]
            window.setdefault(
                EXPORT,
                mains._replace(value=mains.value * 0, peak_kw=mains.peak_kw * 0, minutes=None),
            )
    names = dict.fromkeys(name for window in windows for name in window)
    return {name: _concatenate_buckets([w[name] for w in windows if name in w]) for name in names}


def _select_window(series: Series, start_s: float, end_s: float) -> Series:
    first, stop = (bisect_left(series.time_s, bound_s) for bound_s in (start_s, end_s))
    return series.select_rows(slice(max(first - OVERLAP_ROWS, 0), stop + OVERLAP_ROWS))


def _concatenate_buckets(parts: list[BucketArrays]) -> BucketArrays:
    has_minutes = any(part.minutes for part in parts)
    minutes = concatenate_minutes([part.get_minutes() for part in parts]) if has_minutes else None
    arrays = zip(*(part[:-1] for part in parts), strict=True)
    return BucketArrays._make([*map(np.concatenate, arrays), minutes])
