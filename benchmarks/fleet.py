"""One daemon with 100,000 homes, through an ordinary hour and the weekly close on Monday.

Fifty simulated homes are ingested up to Sunday evening, and their rows are then copied to fill the
store. LOADLENS_HOMES sets the number of homes. The default needs about 8 GB of disk.
"""

import os
import socket
import tempfile
import threading
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from benchmarks._daemon import (
    read_memory_mb,
    read_store_size_mb,
    start_daemon,
    wait_for_readings,
    wait_for_results,
)
from benchmarks.support import print_table
from loadlens.simulator.homes import simulate_home
from loadlens.store import database
from loadlens.store.sites import WEEKLY_TABLES
from tests.support.installation import (
    FLEET_CONFIG,
    MONDAY_S,
    OfflinePipeline,
    make_reading_message,
    publish_messages,
    write_config,
)
from tests.support.servers import InfluxDB, Mosquitto

HOME_COUNT = int(os.environ.get("LOADLENS_HOMES", "100000"))
TEMPLATE_HOME_COUNT = 50
SEEDED_QUARTERS = 2 * 672 - 6  # up to Sunday 22:15


def simulate_registers_kwh() -> list[list[float]]:
    zone = ZoneInfo("Europe/Berlin")
    homes = (simulate_home(seed, MONDAY_S, 15, zone) for seed in range(TEMPLATE_HOME_COUNT))
    return [np.cumsum(np.repeat(home.mains_kwh / 4, 4)).round(4).tolist() for home in homes]


def make_messages(
    registers: list[list[float]], home_count: int, quarters: range
) -> list[tuple[str, bytes]]:
    return [
        make_reading_message(
            home, MONDAY_S + 900 * quarter, registers[home % TEMPLATE_HOME_COUNT][quarter]
        )
        for quarter in quarters
        for home in range(home_count)
    ]


def seed_store(config: Path, registers: list[list[float]]) -> float:
    """Fill the store with `HOME_COUNT` homes, and return its size per home-week in kB."""
    pipeline = OfflinePipeline(config)
    db, empty_mb = pipeline.db, read_store_size_mb(pipeline.config.state_dir)
    pipeline.ingest_messages(make_messages(registers, TEMPLATE_HOME_COUNT, range(SEEDED_QUARTERS)))
    pipeline.run_pending_jobs()
    with database.write_transaction(db):
        db.execute("DELETE FROM outbox")
    db.execute("VACUUM")
    home_week_kb = (
        1000 * (read_store_size_mb(pipeline.config.state_dir) - empty_mb) / TEMPLATE_HOME_COUNT / 2
    )
    for shift in range(TEMPLATE_HOME_COUNT, HOME_COUNT, TEMPLATE_HOME_COUNT):
        with database.write_transaction(db):
            for table in ("site", "page", *WEEKLY_TABLES):
                key, *other_columns = (row[1] for row in db.execute(f"PRAGMA table_info({table})"))
                columns = [f"id + {shift}" if name == "id" else name for name in other_columns]
                db.execute(
                    f"INSERT INTO {table} SELECT {key} + {shift}, {', '.join(columns)}"
                    f" FROM {table} WHERE {key} <= {TEMPLATE_HOME_COUNT}"
                )
    db.close()
    return home_week_kb


class WatchdogMonitor(threading.Thread):
    """A stub of systemd's notify socket that records the longest interval between pings."""

    def __init__(self, path: Path) -> None:
        super().__init__(daemon=True)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))
        self.environment = os.environ | {"NOTIFY_SOCKET": str(path), "WATCHDOG_USEC": "400000"}
        self.max_interval_s = 0.0
        self.start()

    def run(self) -> None:
        self._socket.recv(99)
        with suppress(OSError):
            while True:
                before_s = time.monotonic()
                self._socket.recv(99)
                self.max_interval_s = max(self.max_interval_s, time.monotonic() - before_s)


def measure_fleet(directory: Path, broker: Mosquitto, influxdb: InfluxDB):
    influxdb.create_database()
    config = write_config(
        directory,
        f"[web]\nport = 0\n{FLEET_CONFIG}",
        broker=broker,
        influxdb=influxdb,
        influxdb_keys='detail = "daily"',
    )
    registers = simulate_registers_kwh()
    yield "Store for a home-week, raw readings included, kB", seed_store(config, registers)
    watchdog = WatchdogMonitor(directory / "notify")
    daemon, _ = start_daemon(config, env=watchdog.environment)
    with daemon:
        sent_count, quarter = 0, SEEDED_QUARTERS
        for name in ("An hour's live estimates", "The Monday close"):
            for closes_hour in (False, True):
                messages = make_messages(
                    registers, HOME_COUNT, range(quarter, quarter + (1 if closes_hour else 3))
                )
                quarter += len(messages) // HOME_COUNT
                sent_count += len(messages)
                started_s = time.perf_counter()
                publish_messages(broker, messages)
                wait_for_readings(daemon, sent_count)
            ingested_s = time.perf_counter()
            extra_messages = list(islice(cycle(messages), 1000))
            publish_messages(broker, extra_messages)
            sent_count += len(extra_messages)
            wait_for_readings(daemon, sent_count)
            yield f"{name}: 1,000 more readings meanwhile, s", time.perf_counter() - ingested_s
            wait_for_results(daemon, delivered=False)
            yield (
                f"{name}: first reading sent to last result stored, s",
                time.perf_counter() - started_s,
            )
        wait_for_results(daemon)
        yield "The Monday close: until delivered too, s", time.perf_counter() - started_s
        (row,) = influxdb.query("SELECT count(other) FROM appliance_energy_daily")
        assert row["count"] == 7 * HOME_COUNT, row
        yield "Peak resident MB", read_memory_mb(daemon)
        yield "Longest time between watchdog pings, s", watchdog.max_interval_s
    daemon, ready_s = start_daemon(config)
    with daemon:
        yield "Restart after kill -9, s", ready_s


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(Path(name, "broker"), "persistence false") as broker,
        InfluxDB(Path(name, "influxdb")) as influxdb,
    ):
        print_table(
            [f"{HOME_COUNT:,} homes", "Measured"], measure_fleet(Path(name), broker, influxdb)
        )
