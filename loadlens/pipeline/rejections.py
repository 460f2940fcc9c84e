"""Counters of rejected messages and readings."""

from collections.abc import Iterable

import structlog

from loadlens.store import sites
from loadlens.store.database import Db

PAYLOAD_PREFIX_BYTES = 120

log = structlog.get_logger()


def format_payload_prefix(payload: bytes) -> str:
    """Return the first PAYLOAD_PREFIX_BYTES of `payload` as a quoted, printable string."""
    return repr(payload[:PAYLOAD_PREFIX_BYTES].decode(errors="replace"))


class RejectionCounter:
    """Counts rejections by site, channel and reason, and logs the first of each."""

    def __init__(self) -> None:
        self._logged_keys: set[tuple[str, str, str]] = set()
        self._batch: dict[tuple[str, str, str], tuple[int, str]] = {}
        self._resolved_keys: set[tuple[str, str]] = set()
        # By site id, the channels that have had no reading since their last rejection.
        self.unresolved_channels: dict[str, set[str]] = {}

    def load_unresolved_channels(self, db: Db) -> None:
        """Replace `unresolved_channels` with those stored in `db`."""
        self.unresolved_channels.clear()
        for site_id, channel in sites.list_unresolved_rejections(db):
            self.unresolved_channels.setdefault(site_id, set()).add(channel)

    def resolve_channels(self, site_id: str, channels: Iterable[str | None]) -> None:
        """Record a reading of `channels` for `site_id`, which must be in `unresolved_channels`."""
        unresolved = self.unresolved_channels[site_id]
        for channel in unresolved.intersection(channels):
            self._resolved_keys.add((site_id, channel))
            unresolved.remove(channel)
        if not unresolved:
            del self.unresolved_channels[site_id]

    def record_rejection(self, site_id: str, channel: str, reason: str, message: str) -> None:
        """Count one rejection. `site_id` is empty if the message belongs to no site."""
        key = (site_id, channel, reason)
        self._batch[key] = (self._batch.get(key, (0, ""))[0] + 1, message)
        self._resolved_keys.discard((site_id, channel))
        if site_id:
            self.unresolved_channels.setdefault(site_id, set()).add(channel)
        if key not in self._logged_keys:
            self._logged_keys.add(key)
            log.warning("rejected", site=site_id, meter=channel, reason=reason, detail=message)

    def save_counts(self, db: Db, wall_s: float) -> None:
        """Add the batch's counts to `db` with the Unix time `wall_s`, and reset them."""
        batch, self._batch = self._batch, {}
        sites.add_rejections(
            db,
            [
                sites.RejectionCount(*key, count, wall_s, message)
                for key, (count, message) in batch.items()
            ],
        )
        if self._resolved_keys:
            sites.resolve_rejections(db, self._resolved_keys)
            self._resolved_keys = set()

    def discard_batch(self) -> None:
        """Reset the batch's counts after a rollback."""
        self._batch, self._resolved_keys = {}, set()
