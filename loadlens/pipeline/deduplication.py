"""Detection of redelivered messages that have no timestamp.

The broker redelivers a committed message if the daemon or the connection fails between the commit
and the acknowledgement.
"""

from collections import deque
from collections.abc import Set
from zlib import crc32

import msgspec

from loadlens.store.database import Db, get_meta, set_meta

# Unsent acknowledgements in the socket buffer can belong to earlier commits than the last.
RETAINED_COMMIT_COUNT = 3


class RedeliveryFilter:
    """Persists a fingerprint (packet id and CRC-32) of each message of the recent commits."""

    def __init__(self, db: Db) -> None:
        stored_fingerprints = msgspec.msgpack.decode(
            get_meta(db, "receipts", b"\x90"), type=list[set[int]]
        )
        self._committed_fingerprints = deque(stored_fingerprints, maxlen=RETAINED_COMMIT_COUNT)
        self._batch_fingerprints: set[int] = set()

    @property
    def has_fingerprints(self) -> bool:
        """Whether a redelivered message could be taken for a committed one."""
        return any(self._committed_fingerprints)

    def is_duplicate(
        self, packet_id: int, topic: str, payload: bytes, *, redelivered: bool
    ) -> bool:
        """Record the message, and return whether it is `redelivered` and was recorded before."""
        fingerprint = packet_id << 32 | crc32(payload, crc32(topic.encode()))
        seen = redelivered and any(
            fingerprint in fingerprints
            for fingerprints in (self._batch_fingerprints, *self._committed_fingerprints)
        )
        self._batch_fingerprints.add(fingerprint)
        return seen

    def save_fingerprints(self, db: Db) -> None:
        """End the current batch and write the retained fingerprints to `db`."""
        if self._batch_fingerprints:
            self._committed_fingerprints.append(self._batch_fingerprints)
            self._batch_fingerprints = set()
            self._write_fingerprints(db)

    def forget_packet_ids(self, db: Db, packet_ids: Set[int]) -> None:
        """Delete the fingerprints of `packet_ids`, whose acknowledgements the broker has received.

        It may reuse such an id for a new message with the same payload, which is no duplicate.
        """
        for fingerprints in self._committed_fingerprints:
            fingerprints -= {value for value in fingerprints if value >> 32 in packet_ids}
        self._write_fingerprints(db)

    def _write_fingerprints(self, db: Db) -> None:
        set_meta(db, "receipts", msgspec.msgpack.encode(list(self._committed_fingerprints)))
