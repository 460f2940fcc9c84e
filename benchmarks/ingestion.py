"""Throughput on a broker backlog of QoS 1 readings, against minimal bridges and bare paho."""

import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks.support import print_table
from loadlens.models.calendar import format_iso_utc
from loadlens.store import database, sites
from tests.support.installation import MONDAY_S, DaemonProcess, publish_messages, write_config
from tests.support.servers import InfluxDB, Mosquitto
from tests.support.waiting import wait_until

METER_COUNT = 1_000
REPEAT_COUNT = 3
CASES = ((20, 10), (100, 10), (100, 900))  # (readings per meter, interval in seconds)
LARGE_WINDOW_SETTING, MQTT_311_SETTING = "max_inflight_messages 20000", 'protocol = "3.1.1"'
BASELINES = ("bridge5", "bridge311", "bare")


def build_backlog(readings_per_meter: int, step_s: int) -> list[tuple[str, bytes]]:
    return [
        (f"homes/{meter}/mains", f'{{"kwh": {kwh:.4f}, "time": "{timestamp}"}}'.encode())
        for step in range(readings_per_meter)
        for timestamp in [format_iso_utc(MONDAY_S + step * step_s)]
        for meter in range(METER_COUNT)
        for kwh in [1000 + meter + (step + step * meter % 7 / 10) * step_s / 7200]
    ]


def measure_loadlens_s(config: Path, last_timestamp_s: int) -> float:
    def is_drained() -> bool:
        with database.open_store_read_only(daemon.state_dir) as db:
            site = sites.find_site_by_id(db, str(METER_COUNT - 1))
        return bool(site and site.last_reading_s and site.last_reading_s >= last_timestamp_s)

    with DaemonProcess(config) as daemon:
        connected = datetime.fromisoformat(daemon.wait_for_event("connected")["timestamp"])
        wait_until(is_drained, "the last commit", timeout_s=300)
        return time.time() - connected.timestamp()


def measure_baseline_s(
    name: str, broker: Mosquitto, influxdb: InfluxDB, message_count: int
) -> float:
    arguments = [name, broker.port, influxdb.url, influxdb.database, message_count]
    command = [sys.executable, "-m", "benchmarks._bridges", *map(str, arguments)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure_rates(readings_per_meter: int, step_s: int) -> list[float]:
    """Return messages per second for each subscriber. All sessions queue the same messages."""
    messages = build_backlog(readings_per_meter, step_s)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with (
            Mosquitto(directory / "default", "persistence false") as default_window,
            Mosquitto(
                directory / "large", "persistence false", LARGE_WINDOW_SETTING
            ) as large_window,
            InfluxDB(directory / "influxdb") as influxdb,
        ):
            influxdb.create_database()
            durations_s = []
            for broker, mqtt, baselines in (
                (default_window, "", BASELINES),
                (large_window, MQTT_311_SETTING, ["bridge311"]),
            ):
                config = write_config(
                    broker.directory, broker=broker, influxdb=influxdb, mqtt_keys=mqtt
                )
                with DaemonProcess(config) as daemon:
                    daemon.wait_for_event("ready")
                for baseline in baselines:
                    measure_baseline_s(baseline, broker, influxdb, 0)
                publish_messages(broker, messages)
                durations_s.append(
                    measure_loadlens_s(config, MONDAY_S + (readings_per_meter - 1) * step_s)
                )
                durations_s += [
                    measure_baseline_s(baseline, broker, influxdb, len(messages))
                    for baseline in baselines
                ]
    return [len(messages) / time_s for time_s in durations_s]


def measure_median_rates(readings_per_meter: int, step_s: int) -> list[float]:
    runs = [measure_rates(readings_per_meter, step_s) for _ in range(REPEAT_COUNT)]
    return [median(column) for column in zip(*runs, strict=True)]


def main() -> None:
    default_rows, large_rows = [], []
    for readings_per_meter, step_s in CASES:
        rates = measure_median_rates(readings_per_meter, step_s)
        case = [readings_per_meter * METER_COUNT, f"{step_s} s"]
        loadlens, bridge5, bridge311, _ = rates[:4]
        default_rows.append([*case, *rates[:4], loadlens / bridge5, loadlens / bridge311])
        loadlens, bridge311 = rates[4:]
        large_rows.append([*case, loadlens, bridge311, loadlens / bridge311])
    header = ["Readings", "Interval", "loadlens", "Bridge, MQTT 5", "Bridge, 3.1.1", "Bare paho"]
    print_table([*header, "× MQTT 5 bridge", "× 3.1.1 bridge"], default_rows)
    print(f"With `{LARGE_WINDOW_SETTING}` and `{MQTT_311_SETTING}`:\n")
    print_table(["Readings", "Interval", "loadlens", "Bridge, 3.1.1", "Speedup"], large_rows)


if __name__ == "__main__":
    main()
