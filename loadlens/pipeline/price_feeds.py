"""Loading of dynamic prices from files and MQTT messages into the store."""

from collections.abc import Iterable
from datetime import tzinfo

from loadlens.config.settings import Config
from loadlens.decoding.formats import PayloadError
from loadlens.decoding.prices import parse_prices
from loadlens.errors import InputError
from loadlens.models.calendar import format_local_time
from loadlens.models.prices import PriceSeries, SitePrices
from loadlens.models.readings import WEEK_S, Arrival
from loadlens.models.tariffs import PriceFeed, Pricing
from loadlens.pipeline.rejections import RejectionCounter, format_payload_prefix
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import hours, prices
from loadlens.store.database import Db, write_transaction

MAX_FILE_BYTES = 16 * 2**20
PRICED_MEASUREMENTS = (
    *("energy_hourly", "appliance_energy", "appliance_energy_live", "appliance_run", "home_week"),
)


def read_price_file(feed: PriceFeed, zone: tzinfo) -> PriceSeries:
    """Parse the file of `feed`, whose times without an offset are in `zone`. Raises InputError."""
    if feed.file is None:
        raise InputError(f"only the daemon receives the prices of {feed.topic}; give a file")
    try:
        with feed.file.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(
                f"{feed.file} exceeds {MAX_FILE_BYTES // 2**20} MiB; remove old prices"
            )
        return parse_prices(content, feed, zone)
    except OSError as error:
        raise InputError(f"cannot read the prices in {feed.file}: {error.strerror}") from None
    except PayloadError as error:
        raise InputError(f"{feed.file}: {error}") from None


def check_price_file(feed: PriceFeed, zone: tzinfo) -> str:
    """Describe the span and mean of the prices in the file of `feed`. Raises InputError."""
    series = read_price_file(feed, zone)
    if not len(series.start_s):
        raise InputError(f"{feed.file} has times but no prices; check its price column")
    start, end = (format_local_time(t, zone) for t in (series.start_s[0], series.end_s[-1]))
    mean_price = series.look_up_prices(feed, series.start_s).mean()
    return f"{feed.file}: {start} to {end}, with a mean of {mean_price:.4g} per kWh"


def load_file_prices(pricing: Pricing, zone: tzinfo) -> SitePrices:
    """Return `pricing` in `zone` with its price files read, for commands that have no store."""
    series_by_feed = {feed: read_price_file(feed, zone) for feed in pricing.feeds}
    return SitePrices(pricing, zone, lambda feed, _from_s, _until_s: series_by_feed[feed])


class PriceFeedLoader:
    """Stores the price feeds of `config` in `db`, and enqueues the costs that they change."""

    def __init__(self, db: Db, config: Config) -> None:
        self._db, self._outbox, self._zones = db, Outbox(config), config.price_feed_zones
        self._file_versions: dict[PriceFeed, tuple[int, int]] = {}
        self._feeds_by_topic: dict[str, list[PriceFeed]] = {}
        for feed in self._zones:
            if feed.topic:
                self._feeds_by_topic.setdefault(feed.topic, []).append(feed)
        self._file_errors: dict[PriceFeed, str] = {}

    def load_files(self) -> list[str]:
        """Store each file that has changed since the last call. Return the current errors."""
        for feed, zone in self._zones.items():
            if feed.file is None:
                continue
            try:
                status = feed.file.stat()
                version = status.st_ctime_ns, status.st_size
            except OSError:
                version = 0, 0
            if version == self._file_versions.get(feed):
                continue
            try:
                series = read_price_file(feed, zone)
            except InputError as error:
                self._file_errors[feed] = str(error)
            else:
                with write_transaction(self._db):
                    self._write_series(feed, series)
                self._file_errors.pop(feed, None)
            self._file_versions[feed] = version
        return list(self._file_errors.values())

    def process_messages(
        self,
        messages: Iterable[tuple[str, bytes, int, bool, Arrival]],
        rejections: RejectionCounter,
    ) -> None:
        """Store the prices among `messages` in the caller's transaction, and count invalid ones."""
        for topic, payload, _, _, arrival in messages if self._feeds_by_topic else ():
            for feed in self._feeds_by_topic.get(topic, ()) if payload else ():
                try:
                    series = parse_prices(payload, feed, self._zones[feed], arrival.wall_s)
                except PayloadError as error:
                    message = f"{error}; the payload starts with {format_payload_prefix(payload)}"
                    rejections.record_rejection("", topic, error.reason, message)
                else:
                    self._write_series(feed, series)

    def _write_series(self, feed: PriceFeed, series: PriceSeries) -> None:
        db = self._db
        if (span_s := prices.write_series(db, feed, series)) is None:
            return
        for site in prices.find_homes_with_feed(db, feed, span_s[0]):
            # The prices at which a battery was charged also apply in the following week.
            for week in hours.list_stored_weeks(
                db, site.key, site.zone, span_s[0], span_s[1] + WEEK_S
            ):
                for measurement in PRICED_MEASUREMENTS:
                    self._outbox.add(db, site.key, measurement, *week)
