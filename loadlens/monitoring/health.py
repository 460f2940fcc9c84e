"""Alarms of a running daemon, for the log, `/healthz` and `loadlens status`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import structlog

STALL_TIMEOUT_S = 90
ALARMS_FILE_NAME = "alarms.json"

log = structlog.get_logger()


class HealthMonitor:
    """Tracks the active alarm of each component, and detects a stalled ingestion loop.

    Alarms are written to a separate file in `state_dir`, so that store failures can be reported.
    """

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / ALARMS_FILE_NAME
        self._alarms: dict[str, str] = {}
        self._last_progress_s = time.monotonic()
        self.readings_total = 0

    def record_progress(self) -> None:
        """Reset the stall timeout of the ingestion loop."""
        self._last_progress_s = time.monotonic()

    def raise_alarm(self, component: str, message: str) -> None:
        """Set the alarm `message` of `component`. Only a new alarm is logged."""
        if self._alarms.get(component) != message:
            if component not in self._alarms:
                log.error("alarm", part=component, detail=message)
            self._alarms[component] = message
            self.write_alarms()

    def clear_alarm(self, component: str) -> None:
        """Clear the alarm of `component`, if it has one."""
        if self._alarms.pop(component, None) is not None:
            log.info("recovered", part=component)
            self.write_alarms()

    def has_alarm(self, component: str) -> bool:
        """Return whether `component` has an active alarm."""
        return component in self._alarms

    def iter_problems(self) -> Iterator[tuple[str, str]]:
        """Yield `(component, message)` for each alarm and for a stalled ingestion loop."""
        yield from self._alarms.copy().items()
        if time.monotonic() - self._last_progress_s > STALL_TIMEOUT_S:
            yield "intake", f"the loop has made no progress for {STALL_TIMEOUT_S} s"

    def write_alarms(self) -> None:
        """Write the active alarms to the state directory."""
        with suppress(OSError):  # the alarm may be about a full disk
            self._path.write_bytes(msgspec.json.encode(self._alarms.copy()))


def read_alarms(state_dir: Path) -> dict[str, str]:
    """Return the alarm messages by component that the daemon wrote to `state_dir`."""
    try:
        return msgspec.json.decode((state_dir / ALARMS_FILE_NAME).read_bytes(), type=dict[str, str])
    except OSError, msgspec.DecodeError:
        return {"store": "the daemon could not write its alarms; is the disk full?"}
