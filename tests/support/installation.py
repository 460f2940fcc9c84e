"""A config and its store, driven directly or through a real daemon process."""

import json
import signal
import subprocess
import sys
import urllib.request
from contextlib import closing, contextmanager
from datetime import datetime

from paho.mqtt.client import CallbackAPIVersion, Client

from loadlens.config.routes import TopicRouter
from loadlens.config.settings import load_config
from loadlens.models.readings import Arrival
from loadlens.monitoring.health import HealthMonitor
from loadlens.pipeline.job_runner import JobRunner
from loadlens.pipeline.message_processor import MessageProcessor
from loadlens.pipeline.rejections import RejectionCounter
from loadlens.pipeline.result_writer import ALL_TIME_S, ResultWriter
from loadlens.setup.config_file import load_draft_config
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.sinks.influx.sink import InfluxSink
from loadlens.sinks.measurements import MEASUREMENTS
from loadlens.store import database, sites
from loadlens.store.home_ranges import read_channel_minutes
from tests.support.servers import LOOPBACK
from tests.support.waiting import wait_until

HOUR_S = 3600
MONDAY_S = int(datetime.fromisoformat("2024-01-01T00:00:00+01:00").timestamp())
NOW_S = 1_790_000_000
FLEET_CONFIG = """
[[home]]
id = "{id}"
mains = {topic = "homes/{id}/mains", kind = "register", unit = "kWh", value = "kwh", time = "time"}
"""

_proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def make_reading_message(home, time_s, kwh, channel="mains"):
    return f"homes/{home}/{channel}", json.dumps({"kwh": kwh, "time": time_s}).encode()


def make_constant_load_messages(home, hours, start_s=MONDAY_S, kw=1.0):
    """Return hourly register readings of a load of `kw`, and one that closes the last hour."""
    times_s = [*range(start_s, start_s + hours * HOUR_S + 1, HOUR_S)]
    times_s.append(times_s[-1] + 900)
    return [
        make_reading_message(home, time_s, 100 + kw * (time_s - start_s) / HOUR_S)
        for time_s in times_s
    ]


def write_config(
    directory,
    sites=FLEET_CONFIG,
    *,
    broker=None,
    influxdb=None,
    top_level_keys="",
    mqtt_keys="",
    influxdb_keys="",
):
    tables = [f'timezone = "Europe/Berlin"\n{top_level_keys}']
    if broker:
        tables.append(f'[mqtt]\nurl = "{getattr(broker, "url", broker)}"\n{mqtt_keys}')
    if influxdb:
        name = getattr(influxdb, "database", "energy")
        tables.append(f'[influxdb]\nurl = "{influxdb.url}"\ndatabase = "{name}"\n{influxdb_keys}')
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "loadlens.toml"
    path.write_text("\n".join([*tables, sites]))
    return path


def read_stored_points(state_dir, measurement):
    """Return the stored points of `measurement` as {(site, *tags, time_s): fields}."""
    with database.open_store_read_only(state_dir) as db:
        return {
            (site.id, *tags, time_s): fields
            for site in sites.list_sites(db)
            for time_s, tags, fields in MEASUREMENTS[measurement].read_rows(db, site, *ALL_TIME_S)
        }


def read_influxdb_points(influxdb, measurement):
    """Return InfluxDB's points of `measurement`, in the format of `read_stored_points`."""
    tags = ("site", *MEASUREMENTS[measurement].tags)
    return {
        (*(row.pop(tag) for tag in tags), row.pop("time")): {
            name: value for name, value in row.items() if value is not None
        }
        for row in influxdb.query(f"SELECT * FROM {measurement}")
    }


class OfflinePipeline:
    """The message processor and the job runner, without a broker and on a simulated clock."""

    def __init__(self, config_path):
        self.config_path = config_path
        self.steady_s = 0.0
        self.restart()

    def restart(self):
        self.config = load_config(self.config_path)
        self.db = database.open_store(self.config.state_dir)
        with database.write_transaction(self.db):
            ResultWriter(self.db, self.config).reconcile_config()
        self.processor = MessageProcessor(
            self.db, self.config, TopicRouter(self.config), RejectionCounter()
        )

    def ingest_messages(self, messages=(), after_s=0.0, wall_s=None):
        """Advance the clock by `after_s` and commit `messages` as one batch.

        A message is (topic, payload) or (topic, payload, packet id, duplicate flag).
        """
        self.steady_s += after_s
        arrival = Arrival(wall_s or NOW_S + self.steady_s, self.steady_s)
        batch = [(*(*message, 0, False)[:4], arrival) for message in messages]
        due = self.processor.schedule.get_due_sites(self.steady_s, 1000)
        with database.write_transaction(self.db):
            return self.processor.process_batch(batch, arrival.wall_s, self.steady_s, due)

    def run_pending_jobs(self):
        runner = JobRunner(self.db, self.config)
        while runner.run_step():
            pass
        assert not runner.failures

    def read_points(self, measurement):
        return read_stored_points(self.config.state_dir, measurement)

    def count_rejections_by_reason(self, site_id):
        return {
            rejection.reason: rejection.times
            for rejection in sites.read_rejections(self.db, site_id)
        }


def read_stored_minutes(state_dir, site_id, from_s, until_s):
    """Return the `ChannelMinutes` of each channel of a home."""
    with database.open_store_read_only(state_dir) as db:
        return read_channel_minutes(db, sites.get_site_by_id(db, site_id), from_s, until_s)[1]


def flush_outbox(pipeline):
    """Run the pending jobs, then deliver the whole outbox to InfluxDB."""
    pipeline.run_pending_jobs()
    health = HealthMonitor(pipeline.config.state_dir)
    with closing(Dispatcher(pipeline.db, InfluxSink, pipeline.config, health)) as dispatcher:
        assert dispatcher.drain_outbox()


class DaemonProcess:
    """A `loadlens run` subprocess. Its log is JSON, as under systemd."""

    def __init__(self, config_path, command=(sys.executable, "-m", "loadlens"), **popen):
        self.state_dir = load_draft_config(config_path).state_dir
        self.log_path = config_path.with_suffix(".log")
        with self.log_path.open("wb") as log:
            arguments = [*command, "run", "--config", config_path]
            self.process = subprocess.Popen(arguments, stderr=log, **popen)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    def read_log_events(self, name):
        lines = self.log_path.read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if line.startswith("{")]
        return [event for event in events if event["event"] == name]

    def wait_for_event(self, name):
        def find_events():
            running = self.process.poll() is None
            events = self.read_log_events(name)
            assert events or running, self.log_path.read_text()
            return events

        return wait_until(find_events, f"the event {name}")[-1]

    def fetch_path(self, path):
        with _proxyless_opener.open(self.wait_for_event("serving")["url"] + path) as response:
            return response.read().decode()

    def read_metric(self, name):
        lines = self.fetch_path("metrics").splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def open_publisher(broker, configure_client=None):
    """Yield `publish(messages)`, which returns when the broker has acknowledged all of them."""
    client = Client(CallbackAPIVersion.VERSION2)
    client.max_inflight_messages = 1000
    if configure_client:
        configure_client(client)
    client.connect(LOOPBACK, broker.port)
    client.loop_start()

    def publish(messages, qos=1):
        messages = list(messages)
        for start in range(0, len(messages), 1000):
            for topic, payload in messages[start : start + 1000]:
                message_info = client.publish(topic, payload, qos)
            message_info.wait_for_publish(60)
            assert message_info.is_published()

    try:
        yield publish
    finally:
        client.disconnect()
        client.loop_stop()


def publish_messages(broker, messages, configure_client=None):
    with open_publisher(broker, configure_client) as send:
        send(messages)
