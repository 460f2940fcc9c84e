"""Options that override what the reader infers from a file."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo


@dataclass(frozen=True)
class ReadOptions:
    """The fields match the command-line options of the same names. None means inferred."""

    timezone: ZoneInfo | None = None
    unit: str | None = None
    kind: Literal["power", "interval", "register"] | None = None
    stamp: Literal["start", "end"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    columns: tuple[tuple[str, str], ...] = ()  # (assigned name, header) pairs from --column
    ignore: tuple[str, ...] = ()
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    first_time: datetime | None = None  # with step_s, generates times for a table without any
    step_s: int | None = None
    max_time_s: float | None = None  # set by `import`, which also rejects misdated rows


DEFAULT_OPTIONS = ReadOptions()
