"""The `Sink` protocol, and the results and errors of a write."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

from loadlens.config.settings import Config
from loadlens.monitoring.health import HealthMonitor
from loadlens.store.database import Db
from loadlens.store.outbox import OutboxEntry


class Subscription(NamedTuple):
    """What a configured sink receives from the outbox."""

    destination: str  # identifies the receiver; a change resets the sink's cursor
    measurements: frozenset[str]
    needs_backfill: bool  # whether a new destination receives all stored results


class RefusedLine(NamedTuple):
    """A line that the destination will never accept, with its error message."""

    line: str
    reason: str


class WriteResult(NamedTuple):
    """The outcome of `Sink.write_entries`."""

    last_entry_id: int  # this entry and all before it are delivered
    refused_lines: Sequence[RefusedLine] = ()


class RetryableWriteError(Exception):
    """The destination is unreachable or overloaded. Retry, after `retry_after_s` if it is set."""

    def __init__(self, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class PermanentWriteError(Exception):
    """No write can succeed until the configuration or the destination is corrected."""


class Sink(Protocol):
    """A destination for results. To add one, implement this and list it in `SINK_TYPES`.

    A `Dispatcher` calls `write_entries` and `refresh_state` from the sink's own thread, so they may
    block. Either may raise RetryableWriteError or PermanentWriteError; the dispatcher then raises
    the alarm called `name`, leaves the cursor unchanged, and retries with backoff.
    """

    name: ClassVar[str]  # stored with the cursor

    def __init__(self, db: Db, config: Config, health: HealthMonitor) -> None:
        """Prepare to deliver. `db` is shared only with the sink's dispatcher."""

    @staticmethod
    def get_subscription(config: Config) -> Subscription | None:
        """Return the sink's subscription, or None if `config` does not enable it. Does no I/O."""

    def write_entries(self, entries: Sequence[OutboxEntry]) -> WriteResult:
        """Deliver a non-empty prefix of `entries`, reading the current values from the store.

        Delivery is at least once, so writing an entry again must not change the result.
        """

    def refresh_state(self) -> None:
        """Write what the outbox does not track, if it is due. Called about once a second."""

    def close(self) -> None:
        """Release the connection to the destination."""
