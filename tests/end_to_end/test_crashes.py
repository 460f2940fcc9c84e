"""Kills, outages and a full disk give the same results as a run without faults.

LOADLENS_KILLS=200 selects the long run. If LOADLENS_SMALL_DISK names a small, dedicated file
system, the test fills it; otherwise RLIMIT_FSIZE makes the daemon's writes fail.
"""

import os
import random
import resource
import tempfile
import time
from contextlib import contextmanager, nullcontext, suppress
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from loadlens.simulator.buildings import simulate_building
from loadlens.simulator.homes import simulate_home
from loadlens.sinks.measurements import select_measurements
from tests.support.installation import (
    MONDAY_S,
    DaemonProcess,
    make_reading_message,
    publish_messages,
    read_influxdb_points,
    read_stored_points,
    write_config,
)
from tests.support.waiting import wait_until

KILL_COUNT = int(os.environ.get("LOADLENS_KILLS", "4"))
SMALL_DISK = os.environ.get("LOADLENS_SMALL_DISK")
DAY_COUNT = max(15, KILL_COUNT // 4)
ZONE = ZoneInfo("Europe/Berlin")
METER_KEYS = {
    "register": 'kind = "register", unit = "kWh"',
    "interval": 'kind = "interval", unit = "kWh", period = "15m"',
    "power": 'kind = "power", unit = "kW"',
    "gauge": 'kind = "gauge"',
}
HOMES = ("register", "interval", "power")
VARIABLES = {"electricity": "register", "heating": "interval", "outdoor": "gauge"}


def format_meter(site, channel, kind):
    topic = f"homes/{site}/{channel}"
    return f'{{ topic = "{topic}", {METER_KEYS[kind]}, value = "kwh", time = "time" }}'


def format_sites():
    homes = [
        f'[[home]]\nid = "{kind}"\nmains = {format_meter(kind, "mains", kind)}' for kind in HOMES
    ]
    variables = [
        f"variables.{name} = {format_meter('office', name, kind)}"
        for name, kind in VARIABLES.items()
    ]
    return "\n".join(["[web]\nport = 0", *homes, '[[building]]\nid = "office"', *variables])


def make_messages():
    office = simulate_building(1, MONDAY_S, DAY_COUNT, ZONE)
    series = {("office", name): (kind, office.columns[name]) for name, kind in VARIABLES.items()}
    for seed, kind in enumerate(HOMES):
        quarters_kwh = np.repeat(simulate_home(seed, MONDAY_S, DAY_COUNT, ZONE).mains_kwh / 4, 4)
        series[kind, "mains"] = kind, quarters_kwh
    encoders = {"register": lambda kwh: 500 + np.cumsum(kwh) - kwh, "power": lambda kwh: 4 * kwh}
    encoded = {
        key: encoders.get(kind, np.array)(values).tolist() for key, (kind, values) in series.items()
    }
    return [
        make_reading_message(site, MONDAY_S + 900 * quarter, values[quarter], channel)
        for quarter in range(DAY_COUNT * 96 - 1)
        for (site, channel), values in encoded.items()
    ]


def drain_and_stop(daemon, broker):
    """Wait until every message is processed and every result delivered, then stop the daemon.

    The broker preserves order, so the rejection of a sentinel implies that all earlier messages are
    committed.
    """
    daemon.wait_for_event("ready")
    publish_messages(broker, [("homes/register/mains", b"sentinel")])
    wait_until(
        lambda: "loadlens_rejections_total{" in daemon.fetch_path("metrics"),
        "the sentinel",
        300,
        0.1,
    )

    def is_drained():
        assert not daemon.read_log_events("analysis_failed")
        return not (
            daemon.read_metric("loadlens_jobs") or daemon.read_metric("loadlens_outbox_entries")
        )

    wait_until(is_drained, "the results", 300, 0.1)
    assert daemon.stop() == 0


def read_results(read_points):
    results = {name: read_points(name) for name in select_measurements("hourly")}
    # Associations are refreshed once per batch, so only their final state is reproducible.
    latest = {key[:-1]: fields for key, fields in sorted(results["association"].items())}
    results["association"] = {key: fields for key, fields in latest.items() if fields["count"]}
    return results


@contextmanager
def fill_disk(daemon):
    if SMALL_DISK:
        with tempfile.TemporaryFile(dir=SMALL_DISK, buffering=0) as filler:
            with suppress(OSError):
                while filler.write(bytes(2**20)):
                    pass
            yield
    else:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        yield


@contextmanager
def stop_temporarily(server):
    server.stop()
    yield
    server.start()


def publish_with_faults(config, broker, influxdb, chunks):
    rng = random.Random(1)
    for index, chunk in enumerate(chunks):
        fault = index % 4 if KILL_COUNT <= 4 else rng.randrange(16)
        with (
            DaemonProcess(config) as daemon,
            stop_temporarily(influxdb) if fault == 1 else nullcontext(),
        ):
            if index == 0 or fault < 12:
                daemon.wait_for_event("ready")
            else:
                time.sleep(rng.uniform(0, 1))  # the kill may interrupt start-up
            with fill_disk(daemon) if fault == 2 else nullcontext():
                split_index = rng.randrange(len(chunk))
                publish_messages(broker, chunk[:split_index])
                if fault == 3:
                    with stop_temporarily(broker):
                        pass
                publish_messages(broker, chunk[split_index:])
                time.sleep(rng.expovariate(rng.choice([200, 20, 2])))
                daemon.kill()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_kills_outages_and_a_full_disk_change_no_result(tmp_path, start_mosquitto, start_influxdb):
    messages, influxdb, all_results = make_messages(), start_influxdb(), []
    for name in ("reference", "faulty"):
        broker = start_mosquitto()
        influxdb.create_database()
        with tempfile.TemporaryDirectory(dir=SMALL_DISK or tmp_path) as state_dir:
            top_level_keys = f'state_dir = "{state_dir}"'
            config = write_config(
                tmp_path / name,
                format_sites(),
                broker=broker,
                influxdb=influxdb,
                top_level_keys=top_level_keys,
            )
            if name == "faulty":
                boundaries = np.linspace(0, len(messages), KILL_COUNT + 1).astype(int)
                chunks = [messages[start:end] for start, end in pairwise(boundaries)]
                publish_with_faults(config, broker, influxdb, chunks)
            with DaemonProcess(config) as daemon:
                if name == "reference":
                    daemon.wait_for_event("ready")
                    publish_messages(broker, messages)
                drain_and_stop(daemon, broker)
            all_results.append(
                read_results(lambda measurement: read_stored_points(Path(state_dir), measurement))
            )
            all_results.append(
                read_results(lambda measurement: read_influxdb_points(influxdb, measurement))
            )
    expected = all_results[0]
    assert len(expected["energy_hourly"]) == len(HOMES) * (DAY_COUNT * 24 - 1)
    assert expected["association"]
    assert expected["appliance_energy"]
    for other in all_results[1:]:
        for measurement, points in expected.items():
            assert other[measurement] == points, measurement
