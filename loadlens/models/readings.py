"""What meters send, and the buckets that their readings become."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

MINUTE_S = 60
QUARTER_S = 900
HOUR_S = 3600
DAY_S = 24 * HOUR_S
WEEK_S = 7 * DAY_S

StreamKind = Literal["register", "interval", "power", "gauge", "state"]

# The stream's index in its site, the meter's own timestamp, the value, and the meter's serial.
# Registers and intervals are in kWh and power is in kW. A value of None says "offline".
# A plain tuple, because one is made for every reading.
Sample = tuple[int, float | None, float | str | None, str | None]


def join_rank(rank: int, serial: str | None) -> str:
    """Prefix `serial` with `rank`, the index of the alternative path that a sample came from."""
    return f"\0{rank}:{serial or ''}"


def split_rank(serial: str | None) -> tuple[int, str | None]:
    """Return the rank and the serial that `join_rank` combined. The default rank is 0."""
    if not serial or serial[0] != "\0":
        return 0, serial
    rank, _, serial = serial[1:].partition(":")
    return int(rank) if rank.isdecimal() else 0, serial or None


@dataclass(frozen=True, slots=True)
class Stream:
    """One series of readings that feeds a channel.

    Streams with different `part`s (phases on separate topics) add up. Where one part has both a
    register and power, the register gives the energy and the power only shapes it.
    """

    channel: str
    kind: StreamKind
    phase: str = ""
    period_s: float | None = None
    stamp_at_end: bool = False
    modulus_kwh: float | None = None
    max_kw: float | None = None
    max_gap_s: float | None = None
    signed: bool = False
    negative_channel: str | None = None  # receives the negative side of an unsigned channel
    net_phases: bool = True  # phases cancel before import is told from export
    ranked: bool = False  # each sample's serial carries a rank; see `join_rank`

    @property
    def key(self) -> str:
        """Names the stream in saved state, whatever its place in the config."""
        return f"{self.channel}/{self.kind}/{self.phase}"


class Arrival(NamedTuple):
    """When and how a message came."""

    wall_s: float  # the gateway's clock, which may jump
    uptime_s: float  # time spent listening: never jumps, and goes on where the last run stopped
    retained: bool = False
    backlog: bool = False  # queued by the broker while nobody listened
    paused_s: float = 0.0  # time since the process started that `uptime_s` does not include


class Bucket(NamedTuple):
    """A closed hour or quarter hour of one channel. It replaces any earlier version."""

    channel: str
    start_s: int
    value: float | str  # kWh over the covered time, a gauge's mean, or the longest-held state
    coverage: float  # 0 withdraws the bucket
    estimated: bool = False
    peak_kw: float | None = None  # the highest quarter hour, where readings are that fine
    minutes: bytes | None = None  # of an hour with finer readings; see `metering.minute_codec`
