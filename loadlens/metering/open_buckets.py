"""Completion of the minutes of a partial hour, so that the last one gives the current power."""

from collections.abc import Iterator
from math import ceil

import numpy as np

from loadlens.metering.minute_codec import decode_minutes, decode_profile, encode_profile
from loadlens.models.homes import MINUTES_PER_HOUR, MinutePower
from loadlens.models.readings import HOUR_S, MINUTE_S, Bucket


def finish_open_bucket(
    bucket: Bucket, known_s: float, now_s: float, *, is_held: bool
) -> Iterator[Bucket]:
    """Yield the hour `bucket`, in which a channel's readings end at `known_s`, as of `now_s`.

    Its last minute gets the mean power of the part that is known, and later ones are NaN. Its
    coverage refers to the elapsed time. With `is_held`, that power lasts until `now_s` unless the
    next reading is overdue, which may yield the next hour too.
    """
    profile = decode_profile(bucket.minutes) if bucket.minutes else None
    minutes = decode_minutes([profile], np.array([bucket.value], float))
    resolution_s = min(int(minutes.resolution_s[0]), HOUR_S // 2)
    is_current = now_s - known_s <= 1.5 * resolution_s + MINUTE_S
    elapsed_s = known_s - bucket.start_s
    end_s = now_s - bucket.start_s if is_held and is_current else elapsed_s
    cell_s = HOUR_S // (len(profile) - 1) if profile else HOUR_S
    cell_start_s = (ceil(elapsed_s / cell_s) - 1) * cell_s
    first, stop = cell_start_s // MINUTE_S, ceil(end_s / MINUTE_S)
    kw = np.tile(minutes.kw[0], 2)
    kw[first:stop] = kw[first] * cell_s / (elapsed_s - cell_start_s)
    kw[stop:] = np.nan
    expected_s = elapsed_s if is_current else min(now_s - bucket.start_s, HOUR_S)
    bucket = bucket._replace(coverage=min(bucket.coverage * HOUR_S / expected_s, 1.0))
    yield _set_minutes(bucket, kw[:MINUTES_PER_HOUR], resolution_s)
    if stop > MINUTES_PER_HOUR:
        next_bucket = Bucket(bucket.channel, bucket.start_s + HOUR_S, 0.0, 1.0, estimated=True)
        yield _set_minutes(next_bucket, kw[MINUTES_PER_HOUR:], resolution_s)


def _set_minutes(bucket: Bucket, kw: MinutePower, resolution_s: int) -> Bucket:
    kwh = float(np.nansum(kw)) / MINUTES_PER_HOUR
    return bucket._replace(value=kwh, minutes=encode_profile(kw.tolist(), resolution_s))
