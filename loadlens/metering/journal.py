"""A stream's raw readings, stored in pages so that a late reading can be inserted in order."""

from collections.abc import Iterable
from math import inf
from typing import Protocol

import msgspec

from loadlens.metering.cleaner import Reading
from loadlens.metering.power_cleaner import PowerCleaner
from loadlens.metering.register import RegisterCleaner
from loadlens.metering.sample_cleaners import IntervalCleaner, LevelCleaner
from loadlens.models.readings import StreamKind

READINGS_PER_PAGE = 32

AnyCleaner = RegisterCleaner | PowerCleaner | LevelCleaner | IntervalCleaner
CLEANERS: dict[StreamKind, type[AnyCleaner]] = {
    "register": RegisterCleaner,
    "interval": IntervalCleaner,
    "power": PowerCleaner,
    "gauge": LevelCleaner,
    "state": LevelCleaner,
}


class Page(msgspec.Struct, array_like=True, gc=False):
    """Readings in ascending order, with the cleaner state that is needed to replay them."""

    cleaner: AnyCleaner  # the state before the first reading
    after_s: float = -inf  # the time of the previous page's last reading
    readings: list[Reading] = []

    @property
    def end_s(self) -> float:
        return self.readings[-1][0] if self.readings else self.after_s


class PageStorage(Protocol):
    """Stores one site's full pages, in the format version of the site's saved state."""

    def write_page(self, stream_key: str, start_s: float, end_s: float, page: bytes) -> None: ...

    def read_pages(self, stream_key: str, from_s: float) -> Iterable[tuple[float, bytes]]:
        """Return the start and content of each page that ends at `from_s` or later, in order."""
        ...

    def delete_page(self, stream_key: str, start_s: float) -> None: ...


encode_state = msgspec.msgpack.Encoder().encode
decode_page = msgspec.msgpack.Decoder(Page).decode
