"""Runs one site's metering like the daemon, with in-memory storage for pages and buckets."""

from collections.abc import Iterable

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.site import SiteMeters
from loadlens.models.readings import DAY_S, HOUR_S, Arrival

MONDAY_2015_S = 1_433_116_800.0
NOW_S = 1_798_848_000.0


class MemoryPageStorage:
    def __init__(self) -> None:
        self._streams: dict[str, dict[float, tuple[float, bytes]]] = {}

    def write_page(self, stream_key: str, start_s: float, end_s: float, page: bytes) -> None:
        self._streams.setdefault(stream_key, {})[start_s] = end_s, page

    def read_pages(self, stream_key: str, from_s: float) -> Iterable[tuple[float, bytes]]:
        pages = self._streams.get(stream_key, {}).items()
        return sorted((start_s, page) for start_s, (end_s, page) in pages if end_s >= from_s)

    def delete_page(self, stream_key: str, start_s: float) -> None:
        del self._streams[stream_key][start_s]


class MeteringHarness:
    """`restarts` saves and restores after every message; `batch` messages share one close."""

    def __init__(self, *streams, timing=None, restarts=False, batch=1, wall_s=NOW_S):
        self.streams, self.timing = streams, timing or BucketTiming(HOUR_S)
        self.storage = MemoryPageStorage()
        self.meters = SiteMeters(streams, self.timing, self.storage)
        self.restarts, self.batch, self.sent_count = restarts, batch, 0
        self.wall_s, self.uptime_s, self.paused_s = wall_s, 0.0, 0.0
        self.buckets, self.emitted, self.rejections = {}, [], []

    def send_reading(self, timestamp_s, value, stream=0, serial=None, **arrival_flags):
        arrival = Arrival(self.wall_s, self.uptime_s, paused_s=self.paused_s, **arrival_flags)
        self.meters.add_samples([(stream, timestamp_s, value, serial)], arrival)
        self.sent_count += 1
        if self.sent_count % self.batch == 0:
            self.close_buckets()

    def replay_values(self, values, gap_s=900, start_s=MONDAY_2015_S, stream=0):
        for index, value in enumerate(values):
            self.send_reading(start_s + index * gap_s, value, stream)
        return self

    def send_live(self, values, gap_s=900, stream=0):
        """Send `values` without timestamps, advancing the time by `gap_s` after each."""
        for value in values:
            self.send_reading(None, value, stream)
            self.advance_time(gap_s)
        return self

    def close_buckets(self):
        for bucket in self.meters.close_buckets(self.wall_s, self.uptime_s):
            self.emitted.append(bucket)
            if bucket.coverage:
                self.buckets[bucket[:2]] = bucket
            else:
                del self.buckets[bucket[:2]]
        self.rejections += self.meters.pop_rejections()
        if self.restarts:
            self.restart_meters()

    def restart_meters(self, *streams):
        self.streams = streams or self.streams
        self.meters = SiteMeters(
            self.streams, self.timing, self.storage, self.meters.serialize_state()
        )

    def simulate_downtime(self, seconds):
        """Restart the process with a wall clock that has advanced by `seconds`."""
        self.close_buckets()
        self.restart_meters()
        self.wall_s += seconds
        self.paused_s = 0.0

    def advance_time(self, seconds):
        """Advance both clocks by `seconds`, closing buckets only at the meters' due times."""
        self.close_buckets()
        until_s = self.uptime_s + seconds
        restarts, self.restarts = self.restarts, False
        self.close_buckets()
        while (due_s := self.meters.get_due_uptime_s()) <= until_s:
            assert due_s > self.uptime_s
            self.wall_s += due_s - self.uptime_s
            self.uptime_s = due_s
            self.close_buckets()
        self.restarts = restarts
        self.wall_s, self.uptime_s = round(self.wall_s + until_s - self.uptime_s, 3), until_s
        return self

    def close_all(self):
        return self.advance_time(DAY_S + HOUR_S)

    def get_series(self, channel="mains", field="value"):
        buckets = sorted(bucket for bucket in self.buckets.values() if bucket.channel == channel)
        return [getattr(bucket, field) for bucket in buckets]

    def get_total(self, channel="mains"):
        return round(sum(self.get_series(channel)), 6)

    @property
    def reasons(self):
        return [rejection.reason for rejection in self.rejections]
