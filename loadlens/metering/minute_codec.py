"""The encoding of an hour's minutes in `Bucket.minutes` and in the store.

A profile is a MessagePack array of integers: the resolution in minutes, then the differences of
the whole watts of 60 minutes or 4 quarter hours. Most differences take one byte.
"""

from collections.abc import Sequence
from itertools import accumulate
from operator import sub

import msgspec
import numpy as np

from loadlens.arrays import Floats
from loadlens.metering.minute_arrays import ChannelMinutes, fit_to_hours
from loadlens.models.homes import MINUTES_PER_HOUR
from loadlens.models.readings import HOUR_S, MINUTE_S, QUARTER_S

MISSING_W = -(2**40)
QUARTERS_PER_HOUR = HOUR_S // QUARTER_S
# Breaks ties, so that rounding errors in equal input do not give different watts.
ROUNDING_OFFSET_W = 0.0137

type DecodedProfile = list[int]

_encode = msgspec.msgpack.Encoder().encode
decode_profile = msgspec.msgpack.Decoder(list[int]).decode


def encode_profile(cells_kw: Sequence[float], resolution_s: int) -> bytes | None:
    """Encode one hour's 60 or 4 values, or return None if its energy alone describes it."""
    if resolution_s >= HOUR_S:
        return None
    watts = [round(kw * 1000 + ROUNDING_OFFSET_W) if kw == kw else MISSING_W for kw in cells_kw]
    return _encode([resolution_s // MINUTE_S, *map(sub, watts, [0, *watts], strict=False)])


def encode_minutes(minutes: ChannelMinutes) -> list[bytes | None]:
    """Return `encode_profile` of each hour of `minutes`."""
    quarters_kw = minutes.kw[:, :: QUARTER_S // MINUTE_S]
    repeated_kw = np.repeat(quarters_kw, QUARTER_S // MINUTE_S, axis=1)
    is_quarterly = (minutes.kw.view(np.int32) == repeated_kw.view(np.int32)).all(axis=1)  # NaN too
    return [
        encode_profile((quarters_kw if is_coarse else minutes.kw)[row].tolist(), resolution_s)
        for row, (is_coarse, resolution_s) in enumerate(
            zip(is_quarterly.tolist(), minutes.resolution_s.tolist(), strict=True)
        )
    ]


def decode_minutes(profiles: Sequence[DecodedProfile | None], kwh: Floats) -> ChannelMinutes:
    """Return the minutes of n hours from their `profiles`, fitted to their energy `kwh`."""
    kw = np.zeros((len(kwh), MINUTES_PER_HOUR), np.float32)
    resolution_s = np.full(len(kwh), HOUR_S)
    for count in (QUARTERS_PER_HOUR, MINUTES_PER_HOUR):
        rows = [row for row, values in enumerate(profiles) if values and len(values) == count + 1]
        if rows:
            values = np.array([profiles[row] for row in rows], np.int64)
            watts = values[:, 1:].cumsum(axis=1)
            cells_kw = np.where(watts == MISSING_W, np.nan, watts / 1000)
            kw[rows] = np.repeat(cells_kw, MINUTES_PER_HOUR // count, axis=1)
            resolution_s[rows] = values[:, 0] * MINUTE_S
    return fit_to_hours(ChannelMinutes(kw, resolution_s), kwh)


def compute_profile_kwh(profile: DecodedProfile) -> float:
    """Return the energy of the measured minutes of `profile`."""
    watts = list(accumulate(profile[1:]))
    return sum(value for value in watts if value != MISSING_W) / len(watts) / 1000
