"""One gateway with ten homes and a building: start, memory and idle cost over 18 months."""

import os
import tempfile
import time
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from benchmarks._daemon import (
    read_cpu_time_s,
    read_memory_mb,
    read_store_size_mb,
    start_daemon,
    wait_for_readings,
    wait_for_results,
)
from benchmarks.support import print_table
from loadlens.simulator.buildings import simulate_building
from loadlens.simulator.homes import simulate_home
from tests.support.installation import (
    FLEET_CONFIG,
    MONDAY_S,
    make_reading_message,
    publish_messages,
    write_config,
)
from tests.support.servers import InfluxDB, Mosquitto

ZONE = ZoneInfo("Europe/Berlin")
WEEK_COUNT, WEEKS_PER_SAMPLE, RETENTION_WEEKS = 78, 13, 20
IDLE_S = 30
ENERGY = 'kind = "interval", period = "15m", unit = "kWh"'
VARIABLES = dict.fromkeys(("electricity", "heating", "cooling"), ENERGY)
VARIABLES |= {"outdoor": 'kind = "gauge"', "ventilation": 'kind = "state"'}
OFFICE = '[[building]]\nid = "office"\n' + "\n".join(
    f'variables.{name} = {{ topic = "homes/office/{name}", {kind}, value = "kwh", time = "time" }}'
    for name, kind in VARIABLES.items()
)


def simulate_series() -> dict[tuple[str, str], list[object]]:
    office = simulate_building(1, MONDAY_S, WEEK_COUNT * 7, ZONE)
    series = {("office", name): office.columns[name].tolist() for name in VARIABLES}
    for seed in range(10):
        hourly_kwh = simulate_home(seed, MONDAY_S, WEEK_COUNT * 7, ZONE).mains_kwh
        series[f"home-{seed}", "mains"] = np.cumsum(np.repeat(hourly_kwh / 4, 4)).round(4).tolist()
    return series


def main(directory: Path, broker: Mosquitto, influxdb: InfluxDB) -> None:
    influxdb.create_database()
    sites = f"[web]\nport = 0\n{FLEET_CONFIG}{OFFICE}"
    top_level_keys = f"retention_weeks = {RETENTION_WEEKS}"
    config = write_config(
        directory, sites, broker=broker, influxdb=influxdb, top_level_keys=top_level_keys
    )
    series, growth = simulate_series(), []

    def replay_week(week: int, sent_count: int) -> int:
        messages = [
            make_reading_message(site, MONDAY_S + quarter * 900, values[quarter], channel)
            for quarter in range(week * 672, (week + 1) * 672)
            for (site, channel), values in series.items()
        ]
        publish_messages(broker, messages)
        wait_for_readings(daemon, sent_count + len(messages))
        wait_for_results(daemon)
        return sent_count + len(messages)

    # The second start recounts a whole learning window of the building's records.
    runs = {
        "First, compiling": range(WEEK_COUNT - WEEKS_PER_SAMPLE),
        "Next": range(WEEK_COUNT)[-WEEKS_PER_SAMPLE:],
    }
    figures = []
    for title, weeks in runs.items():
        daemon, ready_s = start_daemon(
            config, env=os.environ | {"NUMBA_CACHE_DIR": str(directory / "code")}
        )
        with daemon:
            sent_count = 0
            for week in weeks:
                sent_count = replay_week(week, sent_count)
                if (week + 1) % WEEKS_PER_SAMPLE == 0:
                    resident_mb = read_memory_mb(daemon, "VmRSS")
                    growth.append([week + 1, resident_mb, read_store_size_mb(daemon.state_dir)])
            for page in ("", "site?id=office", "site?id=home-0"):
                daemon.fetch_path(page)
            before_s = read_cpu_time_s(daemon)
            time.sleep(IDLE_S)
            idle_percent = 100 * (read_cpu_time_s(daemon) - before_s) / IDLE_S
            figures.append([title, ready_s, read_memory_mb(daemon), idle_percent])
    print_table(["Start", "`ready` s", "Peak resident MB", "% of a core when idle"], figures)
    print_table(
        ["Weeks simulated", "Resident MB", f"Store MB, keeping {RETENTION_WEEKS} weeks"], growth
    )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(Path(name, "broker")) as broker,
        InfluxDB(Path(name, "influxdb")) as influxdb,
    ):
        main(Path(name), broker, influxdb)
