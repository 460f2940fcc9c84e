"""CRC-32 framing of stored blobs. SQLite's integrity check does not cover the contents of a row."""

from zlib import crc32

# MessagePack never uses this byte, so it distinguishes a framed blob from one of schema version 2.
MARKER = b"\xc1"
HEADER_SIZE = 5


def add_checksum(content: bytes) -> bytes:
    """Return `content` after a header with its checksum."""
    return MARKER + crc32(content).to_bytes(4) + content


def has_checksum(blob: bytes) -> bool:
    """Return whether `blob` starts with the header that `add_checksum` writes."""
    return blob[:1] == MARKER


def verify_checksum(blob: bytes) -> bytes:
    """Return the content of `blob`, or raise ValueError if its checksum does not match."""
    content = blob[HEADER_SIZE:]
    if crc32(content).to_bytes(4) != blob[1:HEADER_SIZE]:
        raise ValueError("checksum mismatch")
    return content
