"""The demo: simulated sites, replayed through an embedded broker to the real daemon."""

import asyncio
import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from amqtt.broker import Broker  # type: ignore[import-untyped]

from loadlens.config.endpoints import MqttConfig
from loadlens.config.settings import Config
from loadlens.daemon.service import Daemon
from loadlens.models.homes import HomeHours
from loadlens.models.readings import HOUR_S
from loadlens.simulator.daemon_config import write_daemon_config
from loadlens.simulator.demo_sites import BUILDING_ID, PRICING, ZONE, DemoSites, simulate_demo_sites
from loadlens.simulator.replay import ReplayPublisher, merge_messages, replay_meters
from loadlens.store import appliances, database, events, jobs, sites

LOOPBACK = "127.0.0.1"
BROKER_PLUGINS = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}

POLL_INTERVAL_S = 0.1
HOME_BATCH_SIZE = 240  # readings in a message of the past weeks, because amqtt is slow

ProgressCallback = Callable[[str, int, int], None]  # (stage name, completed count, total count)


@contextmanager
def run_embedded_broker() -> Iterator[str]:
    """Run an in-memory MQTT 3.1.1 broker on a free loopback port, and yield its URL."""
    # amqtt logs a traceback if an acknowledgement takes 5 s, which is normal for the daemon.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    with socket.create_server((LOOPBACK, 0)) as probe:
        address = f"{LOOPBACK}:{probe.getsockname()[1]}"
    with asyncio.Runner() as runner:
        broker, loop = runner.run(_start_broker(address)), runner.get_loop()
        thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
        thread.start()
        try:
            yield f"mqtt://{address}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            runner.run(broker.shutdown())


async def _start_broker(address: str) -> Broker:
    broker = Broker({"listeners": {"default": {"bind": address}}, "plugins": BROKER_PLUGINS})
    await broker.start()
    return broker


@dataclass(frozen=True)
class DemoResult:
    """The demo's running daemon with its config, and the simulated sites."""

    config: Config
    config_path: Path
    daemon: Daemon
    sites: DemoSites
    # Publishes the readings that have become due, and waits briefly.
    send_live_readings: Callable[[], None]

    def compute_true_kwh(self, home: HomeHours) -> dict[str, float]:
        """Return the true kWh of `home` in the closed weeks, by the model's categories."""
        closed = home.start_s < self.sites.until_s
        totals = dict.fromkeys(self.read_estimated_kwh(home), 0.0)
        for category, kwh in home.measured_kwh.items():
            name = "electronics" if category in ("tv", "computer") else category
            totals[name if name in totals else "other"] += float(kwh[closed].sum())
        return totals

    def read_estimated_kwh(self, home: HomeHours) -> dict[str, float]:
        """Return the estimated kWh of `home` by category, summed over the closed weeks."""
        with database.open_store_read_only(self.config.state_dir) as db:
            key = _get_site_key(db, home.home)
            weeks = appliances.read_weekly_totals(db, key, self.sites.start_s, self.sites.until_s)
        names = weeks[self.sites.start_s]
        return {name: sum(week[name].kwh for week in weeks.values()) for name in names}

    def read_current_associations(self) -> list[events.Fields]:
        """Return the fields of the building's current associations, ordered by rank."""
        with database.open_store_read_only(self.config.state_dir) as db:
            changes = events.read_associations(db, _get_site_key(db, BUILDING_ID), 0, 2**62)
        latest = {rank: fields for _, rank, fields in changes}
        return [fields for _, fields in sorted(latest.items()) if fields["count"]]


@contextmanager
def run_demo(directory: Path, progress: ProgressCallback) -> Iterator[DemoResult]:
    """Replay the demo's sites, and yield once every result is in the store.

    The config and the store are created in `directory`, and `progress` receives updates. The broker
    and the daemon run until the context exits.
    """
    now_s = int(time.time())
    demo_sites, config_path = simulate_demo_sites(now_s), directory / "loadlens.toml"
    meters = demo_sites.meters
    past_meters = [meter.select_readings(meter.sent_s <= now_s) for meter in meters]
    past_meters = [
        replace(meter, batch_size=HOME_BATCH_SIZE) if meter.site_kind == "home" else meter
        for meter in past_meters
    ]
    message_count = sum(-(-len(meter.values) // meter.batch_size) for meter in past_meters)
    future_messages = deque(
        merge_messages(meter.select_readings(meter.sent_s > now_s) for meter in meters)
    )

    with run_embedded_broker() as url, ThreadPoolExecutor(1, "daemon") as executor:
        mqtt = MqttConfig(url=url, protocol="3.1.1")
        config = write_daemon_config(config_path, meters, ZONE, mqtt, **PRICING)
        daemon = Daemon(config, config_path)
        daemon_future = executor.submit(daemon.run)
        try:
            while not daemon.ready.wait(POLL_INTERVAL_S):
                _check_daemon(daemon, daemon_future)
            # Stay connected: amqtt drops a client's unforwarded messages when it disconnects.
            with ReplayPublisher(mqtt) as publisher:

                def send_live_readings() -> None:
                    while future_messages and future_messages[0][0] <= time.time():
                        publisher.publish(*future_messages.popleft()[1:])
                    publisher.sleep_until(time.monotonic() + POLL_INTERVAL_S)

                for sent_count, _ in enumerate(replay_meters(past_meters, publisher), start=1):
                    progress("Sending readings", sent_count, message_count)
                site_count = len(demo_sites.homes) + 1
                for completed, total in _poll_analysis_progress(config, site_count, now_s):
                    progress("Analysing", completed, total)
                    _check_daemon(daemon, daemon_future)
                    send_live_readings()
                yield DemoResult(config, config_path, daemon, demo_sites, send_live_readings)
        finally:
            daemon.stop()


def _poll_analysis_progress(
    config: Config, site_count: int, now_s: int
) -> Iterator[tuple[int, int]]:
    """Yield (completed, total) steps until every site's hours are closed and no job is pending."""
    last_hour_s = now_s - 2 * HOUR_S
    step_count = remaining = 1
    while remaining:
        with database.open_store_read_only(config.state_dir) as db:
            closed = sum((site.closed_until_s or 0) >= last_hour_s for site in sites.list_sites(db))
            remaining = site_count - closed + jobs.count_jobs(db)
        step_count = max(step_count, remaining)
        yield step_count - remaining, step_count


def _check_daemon(daemon: Daemon, daemon_future: Future[None]) -> None:
    if daemon_future.done():
        daemon_future.result()
    for part, problem in daemon.health.iter_problems():
        raise RuntimeError(f"the demo's daemon reports a fault in {part}: {problem}")


def _get_site_key(db: database.Db, site_id: str) -> int:
    site = sites.find_site_by_id(db, site_id)
    assert site is not None
    return site.key
