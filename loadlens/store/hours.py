"""A home's hourly buckets, stored as one packed array per channel and week."""

import struct
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from math import isnan, nan

import numpy as np
from numpy.typing import NDArray

from loadlens.models.calendar import Week, get_local_week
from loadlens.models.channels import BUILT_IN_CHANNELS
from loadlens.models.readings import HOUR_S, Bucket
from loadlens.store.database import Db
from loadlens.store.minutes import is_much_finer, read_profiles, write_minutes

HourArray = NDArray[np.void]

# `value` is in kWh, or in °C for the temperature. It is NaN for an hour that was never measured.
HOUR_DTYPE = np.dtype(
    [("value", "<f8"), ("coverage", "<f4"), ("peak_kw", "<f4"), ("estimated", "?")]
)
_HOUR_STRUCT = struct.Struct("<dff?")
_MISSING_HOUR = _HOUR_STRUCT.pack(nan, 0, nan, False)


def write_hours(
    db: Db,
    site_key: int,
    week: Week,
    channel: str,
    buckets: Iterable[Bucket],
    keep_better_until_s: int,
    *,
    sparse: bool,
) -> tuple[int, int] | None:
    """Store one channel's `buckets` in `week`, with minutes. Return the changed range, if any.

    Before `keep_better_until_s`, a stored hour is kept if its quality is higher, or equal with
    finer readings. With `sparse`, a zero value does not create an hour.
    """
    row_key = (site_key, week.start_s, channel)
    row = db.execute(
        "SELECT hours FROM channel_week WHERE site = ? AND week_s = ? AND channel = ?", row_key
    ).fetchone()
    hours = bytearray(row[0] if row else _MISSING_HOUR * week.hour_count)
    changed_s, stored_buckets = [], []
    profiles = None
    for bucket in buckets:
        start_s, value, coverage = bucket.start_s, bucket.value, bucket.coverage
        index = (start_s - week.start_s) // HOUR_S
        offset = index * _HOUR_STRUCT.size
        old_hour = hours[offset : offset + _HOUR_STRUCT.size]
        new_hour = _pack_hour(bucket)
        if old_hour == _MISSING_HOUR and (not coverage or (sparse and not value)):
            continue
        if start_s < keep_better_until_s:
            old_quality, new_quality = _get_quality(old_hour), _get_quality(new_hour)
            if old_quality > new_quality:
                continue
            if old_quality == new_quality and old_hour != new_hour:
                if profiles is None:
                    profiles = read_profiles(db, site_key, week.start_s, week.hour_count)
                if channel in profiles and is_much_finer(profiles[channel][index], bucket):
                    continue
        if bucket.minutes or old_hour != _MISSING_HOUR:
            stored_buckets.append(bucket)
        if new_hour != old_hour:
            hours[offset : offset + _HOUR_STRUCT.size] = new_hour
            changed_s.append(start_s)
    if changed_s:
        db.execute(
            "INSERT INTO channel_week VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET hours = excluded.hours",
            (*row_key, hours),
        )
    if stored_buckets:
        changed_s += write_minutes(db, site_key, channel, stored_buckets, keep_better_until_s)
    return (min(changed_s), max(changed_s) + HOUR_S) if changed_s else None


def read_week(db: Db, site_key: int, week_s: int) -> dict[str, HourArray]:
    """Return the week's arrays of HOUR_DTYPE by channel, with one element per hour."""
    rows = db.execute(
        "SELECT channel, hours FROM channel_week WHERE site = ? AND week_s = ?", (site_key, week_s)
    )
    return {channel: np.frombuffer(hours, HOUR_DTYPE) for channel, hours in rows}


def list_stored_weeks(db: Db, site_key: int, zone: tzinfo, from_s: int, until_s: int) -> list[Week]:
    """Return the local weeks in `zone` that have readings and overlap [from_s, until_s)."""
    rows = db.execute(
        "SELECT DISTINCT week_s FROM channel_week WHERE site = ? AND week_s >= ? AND week_s < ?"
        " ORDER BY week_s",
        (site_key, get_local_week(from_s, zone).start_s, until_s),
    )
    return [get_local_week(week_s, zone) for (week_s,) in rows]


def list_submetered_weeks(db: Db, site_key: int, until_s: int) -> list[int]:
    """Return the ascending starts, up to `until_s`, of a home's weeks that have a submeter."""
    rows = db.execute(
        "SELECT DISTINCT week_s FROM channel_week WHERE site = ? AND week_s <= ?"
        f" AND channel NOT IN ({', '.join('?' * len(BUILT_IN_CHANNELS))}) ORDER BY week_s",
        (site_key, until_s, *BUILT_IN_CHANNELS),
    )
    return [week_s for (week_s,) in rows]


def read_buckets(
    db: Db, site_key: int, zone: tzinfo, from_s: int, until_s: int
) -> Iterator[Bucket]:
    """Yield the hours that start in [from_s, until_s), including retracted ones (coverage 0)."""
    for week in list_stored_weeks(db, site_key, zone, from_s, until_s):
        hour_slice = get_hour_slice(week.start_s, from_s, until_s)
        for channel, hours in read_week(db, site_key, week.start_s).items():
            for index, hour in enumerate(hours[hour_slice].tolist(), hour_slice.start):
                value, coverage, peak_kw, estimated = hour
                if not isnan(value):
                    peak_kw = None if isnan(peak_kw) else round(peak_kw, 4)
                    start_s = week.start_s + index * HOUR_S
                    yield Bucket(channel, start_s, value, round(coverage, 6), estimated, peak_kw)


def get_hour_slice(week_s: int, from_s: int, until_s: int) -> slice:
    """Return the indices of the hours that start in [from_s, until_s), counted from `week_s`."""
    return slice(*(max(0, -((week_s - bound_s) // HOUR_S)) for bound_s in (from_s, until_s)))


def add_open_buckets(
    channels: dict[str, HourArray], week: Week, buckets: Iterable[Bucket]
) -> list[tuple[int, Bucket]]:
    """Put those `buckets` into `channels` that lie in `week` and have no stored hour.

    Returns each of them with its index in the week.
    """
    added = []
    for bucket in buckets:
        if week.start_s <= bucket.start_s < week.end_s:
            stored = channels.get(bucket.channel)
            content = _MISSING_HOUR * week.hour_count if stored is None else stored.tobytes()
            hours = np.frombuffer(bytearray(content), HOUR_DTYPE)
            if not hours["coverage"][index := (bucket.start_s - week.start_s) // HOUR_S]:
                hours[index] = np.frombuffer(_pack_hour(bucket), HOUR_DTYPE)[0]
                channels[bucket.channel] = hours
                added.append((index, bucket))
    return added


def _pack_hour(bucket: Bucket) -> bytes:
    _, _, value, coverage, estimated, peak_kw, _ = bucket
    return _HOUR_STRUCT.pack(value if coverage else 0, coverage, peak_kw or nan, estimated)


def _get_quality(hour: bytes | bytearray) -> tuple[float, bool]:
    _, coverage, _, estimated = _HOUR_STRUCT.unpack(hour)
    return coverage, not estimated
