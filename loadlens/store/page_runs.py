"""Lossless compression of a run of consecutive journal pages.

The readings' times and values are stored as columns of differences, which compress much better
than the serialised pages.
"""

from compression import zstd
from itertools import islice
from typing import Any

import msgspec
import numpy as np

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
READINGS_INDEX = 2  # of `readings` in a serialised metering.journal.Page
FIXED_POINT_SCALE = 1e6
MAX_FIXED_POINT_VALUE = 1e12

type StoredPage = tuple[float, float, bytes]  # start_s, end_s and the serialised page


def compress_run(pages: list[StoredPage]) -> bytes:
    """Return `pages` as one blob, which starts with ZSTD_MAGIC."""
    headers, readings = [], []
    for start_s, end_s, page in pages:
        fields = msgspec.msgpack.decode(page)
        readings += fields[READINGS_INDEX]
        fields[READINGS_INDEX] = len(fields[READINGS_INDEX])
        headers.append((start_s, end_s, fields))
    columns = [_encode_column(column) for column in zip(*readings, strict=True)]
    return zstd.compress(msgspec.msgpack.encode((headers, columns)))


def decompress_run(content: bytes) -> list[StoredPage]:
    """Return the pages from which `compress_run` made `content`."""
    headers, columns = msgspec.msgpack.decode(zstd.decompress(content))
    readings, pages = zip(*map(_decode_column, columns), strict=True), []
    for start_s, end_s, fields in headers:
        fields[READINGS_INDEX] = list(islice(readings, fields[READINGS_INDEX]))
        pages.append((start_s, end_s, msgspec.msgpack.encode(fields)))
    return pages


def _encode_column(column: tuple[Any, ...]) -> tuple[Any, ...] | bytes:
    """Split floats into fixed-point differences and the rounding errors of their bit patterns."""
    if set(map(type, column)) != {float}:
        return column
    values = np.array(column)
    finite_values = np.where(abs(values) < MAX_FIXED_POINT_VALUE, values, 0)
    fixed = np.rint(finite_values * FIXED_POINT_SCALE).astype(np.int64)
    errors = values.view(np.int64) - (fixed / FIXED_POINT_SCALE).view(np.int64)
    divisor = max(int(np.gcd.reduce(fixed)), 1)
    integers = np.concatenate([[divisor], np.diff(fixed // divisor, prepend=0), errors])
    # Zigzag coding and transposition put the zero bytes of small integers side by side.
    zigzag = ((integers << 1) ^ (integers >> 63)).astype("<i8")
    return bytes(zigzag.view(np.uint8).reshape(-1, 8).T)


def _decode_column(column: list[Any] | bytes) -> list[Any]:
    if isinstance(column, list):
        return column
    zigzag = np.frombuffer(column, np.uint8).reshape(8, -1).T.copy().view("<u8").ravel()
    integers = ((zigzag >> 1) ^ -(zigzag & 1)).view(np.int64)
    differences, errors = integers[1:].reshape(2, -1)
    rounded = np.cumsum(differences) * integers[0] / FIXED_POINT_SCALE
    values: list[float] = (rounded.view(np.int64) + errors).view(np.float64).tolist()
    return values
