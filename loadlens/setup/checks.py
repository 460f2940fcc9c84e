"""Checks the store, files, servers and meters of a config. Safe beside a running daemon."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from loadlens.config.endpoints import InfluxConfig, NotificationsConfig
from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.config.topics import compute_subscription_filters
from loadlens.errors import InputError
from loadlens.pipeline.invalid_readings import INVALID_ALERT_KIND
from loadlens.pipeline.price_feeds import check_price_file
from loadlens.setup.check_results import (
    CheckResult,
    evaluate_fleet_size,
    evaluate_meter,
    evaluate_plausibility,
    is_snapshot_complete,
)
from loadlens.setup.meter_snapshot import MessagesByTopic, MeterSnapshot, build_snapshot
from loadlens.setup.register_observation import observe_register
from loadlens.setup.topic_sampler import (
    BrokerError,
    MessageBuffer,
    iterate_countdown,
    open_topic_sampler,
)
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError
from loadlens.sinks.home_assistant.access import check_publisher_access, check_recorder_access
from loadlens.sinks.influx.volume import estimate_home_volume
from loadlens.sinks.influx.writer import InfluxWriter
from loadlens.sinks.notifications.apprise_process import Message, send_message
from loadlens.store.database import STORE_FILE_NAME, check_integrity, open_store_read_only
from loadlens.store.events import find_sites_with_alerts, read_open_alerts
from loadlens.store.sites import get_site_by_key, list_sites
lazy from loadlens.models.appliances.model_file import load_model

POLL_INTERVAL_S = 0.25
MAX_MESSAGES_PER_METER_TOPIC = 2000  # enough readings to compare a register with its power

# Keyed by the config entry's `source_key` and the channel.
SnapshotsByMeter = dict[tuple[str, str], MeterSnapshot]


def run_checks(
    config: Config, listen_s: float, home_count: int | None = None, *, notify: bool = False
) -> Iterator[CheckResult]:
    """Yield the result of each check, waiting at most `listen_s` seconds for readings.

    `home_count` is the planned fleet size. It defaults to the number of homes that are stored or
    that publish during the check. With `notify`, each notification service is sent a message.
    """
    stored_counts: Counter[str] = Counter()
    yield _run_check("store", partial(_check_store, config, stored_counts))
    yield from _check_files(config)
    if config.influxdb:
        yield _run_check("InfluxDB", partial(_check_influx, config.influxdb))
    if endpoint := config.home_assistant:
        yield _run_check("Home Assistant", partial(check_publisher_access, config.mqtt, endpoint))
        if endpoint.url:
            yield _run_check("Home Assistant", partial(check_recorder_access, endpoint))
    yield from check_notifications(config.notifications, notify=notify)
    snapshots: SnapshotsByMeter = {}
    try:
        yield from _check_meters(config, listen_s, snapshots)
    except InputError as error:
        yield CheckResult("FAIL", "broker", str(error))
    if config.influxdb and config.home and (home_count or _has_home_fleet(config)):
        observed_count = sum(_count_homes(home, stored_counts, snapshots) for home in config.home)
        yield from _check_fleet_size(config, config.influxdb, home_count or observed_count)


def check_notifications(
    settings: NotificationsConfig | None, *, notify: bool
) -> Iterator[CheckResult]:
    """Yield a result for each service: of a test message if `notify`, otherwise of its URL."""
    if settings is None:
        if notify:
            yield CheckResult("FAIL", "notifications", "add a [notifications] table to the config")
        return
    try:
        urls = settings.read_urls()
    except InputError as error:
        yield CheckResult("FAIL", "notifications", str(error))
        return
    message = Message("loadlens: test", "Alerts from loadlens will arrive here.")
    success = "accepted a test message" if notify else "has a valid URL; --notify sends it a test"
    for number, url in enumerate(urls, start=1):
        failure = send_message(url, message if notify else None)
        text = f"service {number} {failure or success}"
        yield CheckResult("FAIL" if failure else "ok", "notifications", text)


def _run_check(subject: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult("ok", subject, check())
    except (InputError, PermanentWriteError, OSError) as error:
        return CheckResult("FAIL", subject, str(error))
    except RetryableWriteError as error:
        return CheckResult("FAIL", subject, f"{error}. Check its url, and that it is running")


def _check_store(config: Config, sites_by_source: Counter[str]) -> str:
    state_directory = config.state_dir
    nearest = next(path for path in (state_directory, *state_directory.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(
            f"cannot write in {nearest}; choose another state_dir, or check as the daemon's user"
        )
    if not (state_directory / STORE_FILE_NAME).exists():
        return f"will be created in {state_directory}"
    check_integrity(state_directory)
    with open_store_read_only(state_directory) as db:
        sites_by_source.update(site.source for site in list_sites(db))
    return f"{state_directory} passed the integrity check (sites: {sites_by_source.total():,})"


def _check_files(config: Config) -> Iterator[CheckResult]:
    for path in sorted(filter(None, {config.model, *(home.model for home in config.home)})):
        yield _run_check("model", partial(_check_model, path))
    for feed, zone in config.price_feed_zones.items():
        if feed.file:
            yield _run_check("prices", partial(check_price_file, feed, zone))
    if web := config.web:
        try:
            web.read_password()
        except InputError as error:
            yield CheckResult("FAIL", "web", str(error))


def _check_model(path: Path) -> str:
    return f"{load_model(path).name} in {path}"


def _check_influx(influx: InfluxConfig) -> str:
    with closing(InfluxWriter(influx)) as writer:
        writer.check_connection()
    return f"{influx.url} accepts writes"


def _check_meters(
    config: Config, listen_s: float, snapshots: SnapshotsByMeter
) -> Iterator[CheckResult]:
    """Check the broker and each meter, and add the meters' snapshots to `snapshots`."""
    plans = [config.build_plan(entry) for entry in config.entries]
    filters = compute_subscription_filters(
        decoder.topic for plan in plans for decoder in plan.decoders
    )
    # Counting the homes of a fleet, to size InfluxDB, takes the whole of listen_s.
    is_counting_homes = config.influxdb is not None and _has_home_fleet(config)
    with ExitStack() as connections:
        is_fleet = any(entry.is_fleet for entry in config.entries)
        buffer = None if is_fleet else MessageBuffer(MAX_MESSAGES_PER_METER_TOPIC)
        sampler = connections.enter_context(open_topic_sampler(config.mqtt, filters, buffer))
        yield CheckResult("ok", "broker", f"connected to {config.mqtt.url}")
        for name in sampler.rejected_filters:
            yield CheckResult("FAIL", "broker", f"rejects {name}; grant this user read access")
        all_topics_buffer = MessageBuffer()
        with suppress(BrokerError):  # some brokers disconnect a client that subscribes to #
            all_topics_buffer = connections.enter_context(
                open_topic_sampler(config.mqtt, ["#"])
            ).buffer
        for topic in {topic for plan in plans for topic in plan.keepalive_topics}:
            sampler.client.publish(topic)
        started_s = time.monotonic()
        with suppress(KeyboardInterrupt):
            for _ in iterate_countdown(listen_s, POLL_INTERVAL_S):
                if is_counting_homes:
                    continue
                if _has_enough_readings(config, sampler.buffer.get_messages_by_topic()):
                    break
        elapsed_s = time.monotonic() - started_s
    messages = sampler.buffer.get_messages_by_topic()
    snapshots |= _build_snapshots(config, messages)
    alert_messages = _read_alert_messages(config)
    all_messages = all_topics_buffer.get_messages_by_topic()
    for entry in config.entries:
        for channel, meter in entry.meters.items():
            snapshot, zone = snapshots[entry.source_key, channel], config.get_timezone(entry)
            subject, alerts = f"{entry.id} {channel}", alert_messages[entry.source_key, channel]
            fault = evaluate_plausibility(subject, observe_register(snapshot, messages), alerts)
            yield from evaluate_meter(
                subject, meter, snapshot, all_messages, zone, elapsed_s, fault
            )


def _has_enough_readings(config: Config, messages_by_topic: MessagesByTopic) -> bool:
    """Return whether every meter has reported, and no register under load has yet to move."""
    for snapshot in _build_snapshots(config, messages_by_topic).values():
        register = observe_register(snapshot, messages_by_topic)
        if not is_snapshot_complete(snapshot) or (register and register.is_undecided):
            return False
    return True


def _read_alert_messages(config: Config) -> defaultdict[tuple[str, str], list[str]]:
    """Return the messages of the open alerts for invalid readings, by `source_key` and channel."""
    messages = defaultdict(list)
    # The store check reports a store that cannot be read.
    with suppress(InputError, OSError), open_store_read_only(config.state_dir) as db:
        for site in (get_site_by_key(db, key) for key in find_sites_with_alerts(db)):
            entry = config.find_entry(site.id, site.source)
            for alert in read_open_alerts(db, site.key):
                if entry and alert.kind == INVALID_ALERT_KIND:
                    prefix = f"{site.id}: " if entry.is_fleet else ""
                    messages[entry.source_key, alert.subject].append(prefix + alert.message)
    return messages


def _build_snapshots(config: Config, messages_by_topic: MessagesByTopic) -> SnapshotsByMeter:
    return {
        (entry.source_key, channel): build_snapshot(
            meter,
            messages_by_topic,
            config.get_timezone(entry),
            channel,
            is_home=entry.kind == "home",
        )
        for entry in config.entries
        for channel, meter in entry.meters.items()
    }


def _check_fleet_size(
    config: Config, influx: InfluxConfig, home_count: int
) -> Iterator[CheckResult]:
    """Size InfluxDB for `home_count` homes like the entry that has the most series."""
    try:
        volume = max(estimate_home_volume(config, home, influx.detail) for home in config.home)
    except InputError, OSError:  # an unreadable model file, which _check_files has reported
        return
    yield from evaluate_fleet_size(home_count, volume, influx)


def _has_home_fleet(config: Config) -> bool:
    return any(home.is_fleet for home in config.home)


def _count_homes(home: HomeConfig, stored_counts: Counter[str], snapshots: SnapshotsByMeter) -> int:
    if not home.is_fleet:
        return 1
    mains = snapshots.get((home.source_key, "mains"))
    return max(stored_counts[home.source_key], len(mains.site_ids) if mains else 0)
