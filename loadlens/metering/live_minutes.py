"""The minutes of a live channel's hourly buckets. `batch.py` does the same for whole series."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from loadlens.metering.cleaner import Span
from loadlens.metering.layout import ChannelLayout
from loadlens.metering.minute_arrays import (
    ChannelMinutes,
    PhaseSpans,
    build_flat_minutes,
    compute_channel_minutes,
)
from loadlens.metering.minute_codec import (
    encode_minutes,
    encode_profile,
)
from loadlens.metering.minute_profile import Profile, compute_profile, compute_register_profile
from loadlens.models.homes import MINUTES_PER_HOUR
from loadlens.models.readings import HOUR_S, Bucket


def attach_minutes(
    buckets: Sequence[Bucket], layout: ChannelLayout, phases: Sequence[PhaseSpans], direction: int
) -> list[Bucket]:
    """Return the hourly `buckets` of one aggregation, with the minutes that `phases` give."""
    starts_s = [bucket.start_s for bucket in buckets]
    spans, is_register, power = phases[0]
    if len(phases) == 1 and power is None:  # the common case avoids the overhead of numpy
        profiles = _compute_profiles(starts_s, spans, is_register, direction)
        encoded = [profile and encode_profile(*profile) for profile in profiles]
    else:
        kwh = np.array([bucket.value for bucket in buckets])
        profiler = partial(profile_hours, starts_s)
        encoded = encode_minutes(compute_channel_minutes(layout, phases, direction, kwh, profiler))
    return [
        Bucket(*bucket[:-1], minutes) if minutes else bucket
        for bucket, minutes in zip(buckets, encoded, strict=True)
    ]


def _compute_profiles(
    starts_s: Sequence[int], spans: Sequence[Span], is_register: bool, direction: int
) -> list[Profile | None]:
    """Return the profile of each hour in `starts_s`, or None if none of `spans` overlaps it."""
    from_s, until_s = min(starts_s), max(starts_s) + HOUR_S
    spans = [s for s in spans if from_s < s[1] > s[0] < until_s]
    spans.sort(key=itemgetter(0))
    spans_by_hour = {from_s: spans}
    if len(starts_s) > 1:
        spans_by_hour = {start_s: [] for start_s in starts_s}
        for span in spans:
            start_s = from_s + int(max(span[0] - from_s, 0) // HOUR_S) * HOUR_S
            while start_s < span[1] and start_s < until_s:
                if start_s in spans_by_hour:
                    spans_by_hour[start_s].append(span)
                start_s += HOUR_S
    compute = compute_register_profile if is_register else compute_profile
    return [
        compute(hour_spans, start_s, direction) if hour_spans else None
        for start_s, hour_spans in spans_by_hour.items()
    ]


def profile_hours(
    starts_s: Sequence[int], spans: Sequence[Span], is_register: bool, direction: int
) -> ChannelMinutes:
    """Return the minutes that `spans` give in the hours `starts_s`. It is a `Profiler`."""
    minutes = build_flat_minutes(np.full(len(starts_s), np.nan))
    for row, profile in enumerate(_compute_profiles(starts_s, spans, is_register, direction)):
        if profile:
            cells_kw, minutes.resolution_s[row] = profile
            minutes.kw[row] = np.repeat(cells_kw, MINUTES_PER_HOUR // len(cells_kw))
    return minutes
