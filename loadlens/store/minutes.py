"""The minutes of a home's hours, stored as one row per channel and half of a UTC day.

A row is a MessagePack array of 12 profiles (see `metering.minute_codec`), with nil for an hour
that has none. The hours in `channel_week` give the energy, and the profiles its distribution.
"""

from collections.abc import Iterable
from compression import zstd

import msgspec
import structlog

from loadlens.metering.minute_codec import DecodedProfile, compute_profile_kwh, decode_profile
from loadlens.models.readings import HOUR_S, MINUTE_S, Bucket
from loadlens.store.checksums import add_checksum, verify_checksum
from loadlens.store.database import Db
from loadlens.store.page_runs import ZSTD_MAGIC

# A whole day of a noisy meter would exceed half of an SQLite page, and leave the rest unused.
HOURS_PER_BLOCK = 12
BLOCK_S = HOURS_PER_BLOCK * HOUR_S
MIN_COMPRESSED_BYTES = 250  # more than a block of quarter hours takes
# A finer profile outlives a more complete hour whose energy differs by at most this fraction.
MAX_ENERGY_MISMATCH = 0.1

_NIL = msgspec.Raw(b"\xc0")
_encode_block = msgspec.msgpack.Encoder().encode
_split_block = msgspec.msgpack.Decoder(list[msgspec.Raw])
_decode_block = msgspec.msgpack.Decoder(list[DecodedProfile | None])

log = structlog.get_logger()


def write_minutes(
    db: Db, site_key: int, channel: str, buckets: Iterable[Bucket], keep_finer_until_s: int
) -> list[int]:
    """Store the minutes of one channel's `buckets`, and return the starts of the changed hours.

    Before `keep_finer_until_s`, a stored profile of finer resolution is kept.
    """
    buckets_by_block: dict[int, list[Bucket]] = {}
    for bucket in buckets:
        buckets_by_block.setdefault(bucket.start_s // BLOCK_S * BLOCK_S, []).append(bucket)
    changed_s: list[int] = []
    for block_s, block_buckets in buckets_by_block.items():
        row_key, change_count = (site_key, block_s, channel), len(changed_s)
        row = db.execute(
            "SELECT minutes FROM channel_minutes WHERE site = ? AND block_s = ? AND channel = ?",
            row_key,
        ).fetchone()
        profiles = (row and _decode_row(row[0], _split_block, site_key)) or [_NIL] * HOURS_PER_BLOCK
        for bucket in block_buckets:
            index = (bucket.start_s - block_s) // HOUR_S
            old, new = profiles[index], msgspec.Raw(bucket.minutes) if bucket.minutes else _NIL
            if old == new or (bucket.start_s < keep_finer_until_s and _is_finer(old, bucket)):
                continue
            profiles[index] = new
            changed_s.append(bucket.start_s)
        if len(changed_s) > change_count:
            content = _encode_block(profiles)
            if len(content) >= MIN_COMPRESSED_BYTES:
                content = zstd.compress(content)
            db.execute(
                "INSERT INTO channel_minutes VALUES (?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET minutes = excluded.minutes",
                (*row_key, add_checksum(content)),
            )
    return changed_s


def read_profiles(
    db: Db, site_key: int, from_s: int, hour_count: int
) -> dict[str, list[DecodedProfile | None]]:
    """Return by channel the profile of each of `hour_count` hours from `from_s`, or None."""
    rows = db.execute(
        "SELECT block_s, channel, minutes FROM channel_minutes"
        " WHERE site = ? AND block_s > ? AND block_s < ?",
        (site_key, from_s - BLOCK_S, from_s + hour_count * HOUR_S),
    )
    profiles: dict[str, list[DecodedProfile | None]] = {}
    for block_s, channel, blob in rows:
        offset = block_s // HOUR_S - from_s // HOUR_S
        block = _decode_row(blob, _decode_block, site_key)[max(-offset, 0) : hour_count - offset]
        hours = profiles.setdefault(channel, [None] * hour_count)
        hours[max(offset, 0) : max(offset, 0) + len(block)] = block
    return profiles


def has_minutes_before(db: Db, site_key: int, until_s: int) -> bool:
    """Return whether the site has minutes in a block that starts before the Unix time `until_s`."""
    query = "SELECT 1 FROM channel_minutes WHERE site = ? AND block_s < ? LIMIT 1"
    return db.execute(query, (site_key, until_s)).fetchone() is not None


def is_much_finer(stored: DecodedProfile | None, bucket: Bucket) -> bool:
    """Return whether `stored` has at least twice as many independent values as `bucket`.

    A late reading can change a live hour's resolution slightly, and must still amend it.
    """
    resolution = decode_profile(bucket.minutes)[0] if bucket.minutes else HOUR_S // MINUTE_S
    return stored is not None and 2 * stored[0] <= resolution


def delete_minutes(db: Db, site_key: int, before_s: int) -> None:
    """Delete the site's minutes of the blocks that end by `before_s`."""
    db.execute(
        "DELETE FROM channel_minutes WHERE site = ? AND block_s <= ?",
        (site_key, before_s - BLOCK_S),
    )


def _decode_row[T](
    blob: bytes, decoder: msgspec.msgpack.Decoder[list[T]], site_key: int
) -> list[T]:
    """Return the elements of a row, or none if it is damaged: its hours are then flat."""
    try:
        content = verify_checksum(blob)
    except ValueError:
        log.warning("minutes_damaged", site_key=site_key)
        return []
    return decoder.decode(zstd.decompress(content) if content.startswith(ZSTD_MAGIC) else content)


def _is_finer(stored: msgspec.Raw, bucket: Bucket) -> bool:
    """Return whether the `stored` profile describes `bucket` better than its own."""
    if stored == _NIL:
        return False
    profile, kwh = decode_profile(stored), float(bucket.value)
    if bucket.minutes and decode_profile(bucket.minutes)[0] <= profile[0]:
        return False
    return abs(compute_profile_kwh(profile) - kwh) <= MAX_ENERGY_MISMATCH * abs(kwh) + 0.001
