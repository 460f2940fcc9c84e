"""A log of writes that are durable but not yet committed to SQLite.

SQLite writes about 25 kB for the smallest commit of a meter's state. A record here needs about
1 kB. Each record starts at a block boundary, so that a torn write cannot damage an earlier one,
and carries the token of the SQLite commit that it follows. A new token invalidates all records.
"""

import errno
import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from compression import zstd
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

REDO_LOG_FILE_NAME = "redo.log"
TOKEN_META_NAME = "redo_token"
BLOCK_SIZE, SECTOR_SIZE = 4096, 512
PREALLOCATED_BYTES = 256 * BLOCK_SIZE

type StatementName = Literal["set_meta", "write_meter_state", "write_page", "delete_pages"]
type Write = tuple[StatementName, Sequence[Any]]  # a statement and its parameters

# A log can outlive an upgrade, so the parameters of a released statement never change.
STATEMENTS: dict[StatementName, str] = {
    "set_meta": "INSERT OR REPLACE INTO meta VALUES (?, ?)",
    "write_meter_state": (
        "UPDATE site SET meters = ?1, heard_s = coalesce(?3, heard_s), due_steady_s = ?4,"
        " closed_until_s = coalesce(max(?2, imported_until_s), closed_until_s) WHERE key = ?5"
    ),
    "write_page": "INSERT OR REPLACE INTO page VALUES (?, ?, ?, ?, ?)",
    "delete_pages": "DELETE FROM page WHERE site = ? AND stream = ? AND start_s BETWEEN ? AND ?",
}

_HEADER = struct.Struct("<qI")  # the token, and the size of the compressed writes
_COMPRESSION_OPTIONS: dict[int, int] = {zstd.CompressionParameter.checksum_flag: True}


def allocate_log(state_dir: Path) -> None:
    """Create the log and pad it with zeros, so that a record changes no file system metadata."""
    with (state_dir / REDO_LOG_FILE_NAME).open("ab", buffering=0) as file, suppress(OSError):
        file.write(bytes(max(PREALLOCATED_BYTES - file.tell(), 0)))  # may fail on a full disk
        os.fsync(file)


def read_writes(state_dir: Path, token: int | None) -> Iterator[Write]:
    """Yield the logged writes that follow the commit with `token`, oldest first."""
    try:
        file = (state_dir / REDO_LOG_FILE_NAME).open("rb")
    except FileNotFoundError:
        return
    with file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            record_token, size = _HEADER.unpack(header)
            if record_token != token or not size:
                return
            try:
                writes = msgspec.msgpack.decode(zstd.decompress(file.read(size)))
            except zstd.ZstdError:  # an interrupted append, which was never acknowledged
                return
            yield from writes
            file.seek(_round_up(file.tell(), BLOCK_SIZE))


def write_record(state_dir: Path, offset: int, token: int, writes: Sequence[Write]) -> int:
    """Write and sync a record at byte `offset` of the existing log. Return the next offset."""
    content = zstd.compress(msgspec.msgpack.encode(writes), options=_COMPRESSION_OPTIONS)
    record = _HEADER.pack(token, len(content)) + content
    path = state_dir / REDO_LOG_FILE_NAME
    try:
        # The page cache would write whole folios, which are 4 kB or much larger.
        _write_sectors(path, os.O_DIRECT, offset, record)
    except OSError as error:
        if error.errno != errno.EINVAL:  # no direct I/O, or larger sectors
            raise
        _write_sectors(path, 0, offset, record)
    return offset + _round_up(len(record), BLOCK_SIZE)


def _write_sectors(path: Path, flags: int, offset: int, record: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | flags)
    try:
        with mmap.mmap(-1, _round_up(len(record), SECTOR_SIZE)) as aligned_buffer:
            aligned_buffer.write(record)
            if os.pwrite(descriptor, aligned_buffer, offset) < len(aligned_buffer):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.fdatasync(descriptor)
    finally:
        os.close(descriptor)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
