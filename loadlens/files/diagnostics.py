"""Warnings about inferred or skipped input, and formatting of values in messages."""

import logging
from datetime import UTC, datetime
from pathlib import Path

logger = logging.getLogger("loadlens.files")  # unconfigured, logging writes to standard error


class Diagnostics:
    """The warnings about one file. `messages` holds those logged so far, by key."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.messages: dict[str, str] = {}

    def warn_once(self, key: str, message: str) -> None:
        """Log `message`, unless a message with the same `key` was already logged."""
        if key not in self.messages:
            self.messages[key] = message
            logger.warning("%s: %s.", self._path, message)


def quote_value(value: object) -> str:
    """Return `value` in quotes, cut to 60 characters, with control characters escaped."""
    value_text = str(value)
    return repr(value_text if len(value_text) <= 60 else value_text[:60] + "...")


def quote_values(values: list[str]) -> str:
    """Return the first 12 of `values`, quoted and separated by commas."""
    return ", ".join(map(quote_value, values[:12])) + (", ..." if len(values) > 12 else "")


def format_clock_time(clock_s: float) -> str:
    """Format `clock_s`, local seconds since 1970, as YYYY-MM-DD HH:MM."""
    return f"{datetime.fromtimestamp(clock_s, UTC):%Y-%m-%d %H:%M}"
