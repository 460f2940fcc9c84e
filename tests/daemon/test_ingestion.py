"""Commit order and MQTT session handling, tested against a Mosquitto broker."""

import socket
import sqlite3
import subprocess
import time
from contextlib import suppress

import numpy as np
import pytest
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode
from structlog.testing import capture_logs

from loadlens.config.routes import TopicRouter
from loadlens.config.settings import load_config
from loadlens.daemon import ingestion
from loadlens.daemon.ingestion import IngestionLoop
from loadlens.metering.site import SiteMeters
from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks.subscriptions import Outbox
from loadlens.store import database, hours, jobs, sites
from tests.support.installation import (
    FLEET_CONFIG,
    MONDAY_S,
    make_constant_load_messages,
    make_reading_message,
    open_publisher,
    publish_messages,
    read_stored_minutes,
    read_stored_points,
    write_config,
)
from tests.support.servers import LOOPBACK, create_self_signed_certificate
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _shorten_intervals(monkeypatch):
    monkeypatch.setattr(ingestion, "POLL_INTERVAL_S", 0.02)
    monkeypatch.setattr(ingestion, "STORE_RETRY_DELAY_S", 0.02)


class SimulatedCrash(BaseException):
    pass


class IngestionHarness:
    def __init__(self, config_path):
        self.config = load_config(config_path)
        self.health = HealthMonitor(self.config.state_dir)
        self.db = database.open_store(self.config.state_dir)
        self.ingestion = IngestionLoop(
            self.db, self.config, TopicRouter(self.config), self.health, lambda: None
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """Simulate a killed process: nothing more is committed or sent."""
        if sock := self.ingestion.connection.client.socket():
            sock.close()
        self.db.close()

    def run_until(self, condition, description):
        return wait_until(
            lambda: self.ingestion.run_iteration() or condition(), description, poll_interval_s=0
        )

    def wait_for_subscription(self):
        self.run_until(lambda: self.ingestion.connection.is_subscribed, "the subscription")

    def wait_for_readings(self, reading_count):
        self.run_until(
            lambda: self.health.readings_total >= reading_count, f"{reading_count} readings"
        )

    def wait_for_alarm(self, component):
        return self.run_until(
            lambda: dict(self.health.iter_problems()).get(component), f"an alarm on {component}"
        )

    def sum_stored_kwh(self):
        return sum(
            hour["kwh"]
            for hour in read_stored_points(self.config.state_dir, "energy_hourly").values()
        )


def patch_to_fail_once(monkeypatch, owner, name, error):
    original = getattr(owner, name)

    def raise_error(*arguments, **keywords):
        monkeypatch.setattr(owner, name, original)
        raise error

    monkeypatch.setattr(owner, name, raise_error)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_messages_published_during_downtime_are_received(tmp_path, mosquitto, protocol):
    path = write_config(tmp_path, broker=mosquitto, mqtt_keys=f'protocol = "{protocol}"')
    with IngestionHarness(path) as first:
        first.wait_for_subscription()
    publish_messages(mosquitto, make_constant_load_messages("a", 500))
    with IngestionHarness(path) as second:
        second.wait_for_readings(502)
        assert second.sum_stored_kwh() == 500


COMMIT_STEPS = {
    "writing buckets": (hours, "write_hours"),
    "writing the outbox": (Outbox, "add"),
    "writing jobs": (jobs, "add_job"),
    "writing meter state": (sites, "write_meter_states"),
    "committing": (database, "set_meta"),  # the redo log's token is the last write
}


@pytest.mark.parametrize("step", [*COMMIT_STEPS, "acknowledging"])
def test_crash_at_any_commit_step_counts_readings_exactly_once(
    tmp_path, mosquitto, monkeypatch, step
):
    path = write_config(tmp_path, broker=mosquitto)
    with IngestionHarness(path) as first, monkeypatch.context() as patch:
        first.wait_for_subscription()
        publish_messages(mosquitto, make_constant_load_messages("a", 100))
        patch_to_fail_once(
            patch,
            *COMMIT_STEPS.get(step, (first.ingestion.connection, "acknowledge_messages")),
            SimulatedCrash,
        )
        with pytest.raises(SimulatedCrash):
            first.wait_for_readings(102)
        assert (first.sum_stored_kwh() > 0) == (step == "acknowledging")
    with IngestionHarness(path) as second:
        second.wait_for_readings(102)
        assert second.sum_stored_kwh() == 100
        assert jobs.count_jobs(second.db) == 1


@pytest.mark.parametrize("step", [(hours, "write_minutes"), COMMIT_STEPS["committing"]])
def test_crash_before_the_commit_loses_no_minutes(tmp_path, mosquitto, monkeypatch, step):
    path, kw = write_config(tmp_path, broker=mosquitto), np.resize([0.31, 2.17, 0.83], 190)
    readings = enumerate(np.append(0, kw).cumsum() / 60 + 100)
    with IngestionHarness(path) as first, monkeypatch.context() as patch:
        first.wait_for_subscription()
        publish_messages(
            mosquitto, [make_reading_message("a", MONDAY_S + 60 * i, kwh) for i, kwh in readings]
        )
        patch_to_fail_once(patch, *step, SimulatedCrash)
        with pytest.raises(SimulatedCrash):
            first.wait_for_readings(191)
    with IngestionHarness(path) as second:
        second.run_until(lambda: second.sum_stored_kwh() > 3, "three hours")
        stored = read_stored_minutes(second.config.state_dir, "a", MONDAY_S, MONDAY_S + 3 * 3600)
    np.testing.assert_allclose(stored["mains"].kw.ravel(), kw[:180], atol=0.01)


@pytest.mark.parametrize("step", COMMIT_STEPS)
def test_batch_is_retried_after_transient_store_error(tmp_path, mosquitto, monkeypatch, step):
    with IngestionHarness(write_config(tmp_path, broker=mosquitto)) as daemon:
        daemon.wait_for_subscription()
        patch_to_fail_once(
            monkeypatch, *COMMIT_STEPS[step], sqlite3.OperationalError("disk I/O error")
        )
        publish_messages(mosquitto, make_constant_load_messages("a", 100))
        daemon.wait_for_readings(102)
        assert (daemon.sum_stored_kwh(), daemon.health.readings_total) == (100, 102)


def test_a_full_store_acknowledges_nothing(tmp_path, mosquitto):
    path = write_config(tmp_path, broker=mosquitto)
    with IngestionHarness(path) as full:
        full.wait_for_subscription()
        full.db.execute("PRAGMA max_page_count = 1")
        publish_messages(mosquitto, make_constant_load_messages("a", 2000))
        assert "full" in full.wait_for_alarm("store")
    with IngestionHarness(path) as recovered:
        recovered.run_until(lambda: recovered.sum_stored_kwh() == 2000, "every hour")


def test_messages_queued_during_store_failure_are_marked_as_backlog(
    tmp_path, mosquitto, monkeypatch
):
    entry = '[[home]]\nid = "a"\nmains = {topic = "m", kind = "register", unit = "kWh"}'
    path = write_config(tmp_path, entry, broker=mosquitto, mqtt_keys='protocol = "3.1.1"')
    backlog_flags, add_samples = [], SiteMeters.add_samples

    def record_backlog_flag(meters, samples, arrival):
        backlog_flags.append(arrival.backlog)
        add_samples(meters, samples, arrival)

    monkeypatch.setattr(SiteMeters, "add_samples", record_backlog_flag)
    with IngestionHarness(path) as daemon:
        daemon.wait_for_subscription()
        daemon.db.execute("PRAGMA query_only = ON")
        publish_messages(mosquitto, [("m", str(100 + step / 100)) for step in range(60)])
        daemon.wait_for_alarm("store")
        daemon.db.execute("PRAGMA query_only = OFF")
        daemon.wait_for_readings(60)
    assert backlog_flags == [False] * 20 + [True] * 40


def test_starts_without_broker_and_resubscribes_after_session_loss(tmp_path, start_mosquitto):
    broker = start_mosquitto("persistence false")
    broker.stop()
    with IngestionHarness(write_config(tmp_path, broker=broker)) as daemon:
        for count, home in enumerate("ab", 1):
            assert daemon.wait_for_alarm("mqtt")
            broker.start()
            daemon.wait_for_subscription()
            publish_messages(broker, make_constant_load_messages(home, 30))
            daemon.wait_for_readings(32 * count)
            broker.kill()
        assert daemon.sum_stored_kwh() == 60


def test_reconnects_with_mqtt_5_after_outage_behind_a_proxy(tmp_path, mosquitto):
    mosquitto.stop()
    with IngestionHarness(write_config(tmp_path, broker=mosquitto)) as daemon:
        connection, closed_connections = daemon.ingestion.connection, []
        with socket.create_server((LOOPBACK, mosquitto.port)) as proxy:
            proxy.setblocking(False)

            def is_backing_off():
                with suppress(BlockingIOError):
                    closed_connections.append(proxy.accept()[0].close())
                return len(closed_connections) >= 3 and connection._retry_at_s > time.monotonic()

            daemon.run_until(is_backing_off, "a pause between attempts")
        mosquitto.start()
        daemon.wait_for_subscription()
        assert connection.client.protocol == MQTTv5


def test_two_daemons_with_one_client_id_raise_an_alarm(tmp_path, mosquitto):
    first_path, second_path = (
        write_config(tmp_path / name, broker=mosquitto, mqtt_keys='client_id = "x"')
        for name in "ab"
    )
    with IngestionHarness(first_path) as first, IngestionHarness(second_path) as second:
        alarm = first.run_until(
            lambda: (
                second.ingestion.run_iteration() or dict(first.health.iter_problems()).get("mqtt")
            ),
            "the alarm",
        )
    assert "client_id" in alarm


def test_topic_removed_from_config_is_unsubscribed(tmp_path, start_mosquitto):
    broker = start_mosquitto("log_type unsubscribe")
    for entry in (FLEET_CONFIG.replace("homes/", "flats/"), FLEET_CONFIG):
        with IngestionHarness(write_config(tmp_path, entry, broker=broker)) as daemon:
            daemon.wait_for_subscription()
    assert "flats/+/mains" in broker.log_path.read_text()


def test_two_installations_have_separate_sessions(tmp_path, mosquitto):
    paths = [write_config(tmp_path / name, broker=mosquitto) for name in "ab"]
    for path in paths:
        with IngestionHarness(path) as daemon:
            daemon.wait_for_subscription()
    publish_messages(mosquitto, make_constant_load_messages("a", 30))
    for path in paths:
        with IngestionHarness(path) as daemon:
            daemon.wait_for_readings(32)


def test_a_refused_subscription_raises_an_alarm(tmp_path, mosquitto):
    with IngestionHarness(write_config(tmp_path, broker=mosquitto)) as daemon:
        daemon.wait_for_subscription()
        connection = daemon.ingestion.connection
        connection._pending_requests[99] = ["homes/+/mains"]
        reason_code = ReasonCode(PacketTypes.SUBACK, "Not authorized")
        connection.client.on_subscribe(connection.client, None, 99, [reason_code], None)
        assert "homes/+/mains (Not authorized)" in daemon.wait_for_alarm("subscription")


def test_a_password_is_used_and_never_logged(tmp_path, start_mosquitto, program):
    passwords, secret = tmp_path / "passwords", tmp_path / "secret"
    subprocess.run(
        [program("mosquitto_passwd"), "-c", "-b", passwords, "me", "hunter2"], check=True
    )
    broker = start_mosquitto("allow_anonymous false", f"password_file {passwords}")
    path = write_config(
        tmp_path, broker=broker, mqtt_keys='username = "me"\npassword_file = "secret"'
    )
    secret.write_text("hunter3\n")
    with capture_logs() as logs, IngestionHarness(path) as daemon:
        assert "credentials" in daemon.wait_for_alarm("mqtt")
        secret.write_text("hunter2\n")
        daemon.wait_for_subscription()
    assert "hunter" not in str(logs)


def test_tls_verifies_the_broker_and_offers_a_client_certificate(tmp_path, start_mosquitto):
    server, server_key = create_self_signed_certificate(tmp_path)
    client, client_key = create_self_signed_certificate(tmp_path, "c")
    broker = start_mosquitto(
        f"certfile {server}",
        f"keyfile {server_key}",
        f"cafile {client}",
        "require_certificate true",
    )
    url = broker.url.replace("mqtt:", "mqtts:")
    client_settings = 'cert_file = "c.crt"\nkey_file = "c.key"\n'
    with IngestionHarness(
        write_config(tmp_path, broker=url, mqtt_keys=client_settings)
    ) as without_ca:
        assert "CERTIFICATE_VERIFY_FAILED" in without_ca.wait_for_alarm("mqtt")
    with IngestionHarness(
        write_config(tmp_path, broker=url, mqtt_keys=f'{client_settings}ca_file = "server.crt"')
    ) as daemon:
        daemon.wait_for_subscription()
        publish_messages(
            broker,
            make_constant_load_messages("a", 300),
            lambda c: c.tls_set(server, client, client_key),
        )
        daemon.wait_for_readings(302)
        assert daemon.sum_stored_kwh() == 300


def test_meter_without_readings_is_logged_with_last_payload(tmp_path, mosquitto, monkeypatch):
    monkeypatch.setattr(ingestion, "FIRST_READING_TIMEOUT_S", 0.5)
    with (
        capture_logs() as logs,
        IngestionHarness(write_config(tmp_path, broker=mosquitto)) as daemon,
    ):
        daemon.wait_for_subscription()
        publish_messages(mosquitto, [("homes/a/mains", b'{"total": 3}')])
        report = daemon.run_until(
            lambda: [log for log in logs if log["event"] == "no_reading_yet"], "the report"
        )
    assert '{"total": 3}' in report[0]["detail"]


class ShiftedTime:
    """Replaces the `time` module with clocks that a test can advance."""

    CLOCK_MONOTONIC = time.CLOCK_MONOTONIC

    def __init__(self):
        self.elapsed_s = self.wall_error_s = 0.0

    def time(self):
        return time.time() + self.elapsed_s + self.wall_error_s

    def monotonic(self):
        return time.monotonic() + self.elapsed_s

    def clock_gettime(self, _):
        return self.monotonic()


@pytest.mark.parametrize(("protocol", "has_rtc"), [("5", True), ("3.1.1", True), ("5", False)])
def test_truncated_backlog_loses_no_register_energy(
    tmp_path, start_mosquitto, monkeypatch, protocol, has_rtc
):
    queue_size, day_count = 1000, 8640  # Mosquitto's default, and a day of readings 10 s apart
    broker, clocks = start_mosquitto(f"max_queued_messages {queue_size}"), ShiftedTime()
    monkeypatch.setattr(ingestion, "time", clocks)
    config = '[[home]]\nid = "flat"\nmains = {topic = "kwh", kind = "register", unit = "kWh"}'
    path = write_config(tmp_path, config, broker=broker, mqtt_keys=f'protocol = "{protocol}"')

    def make_messages(indices):
        return [("kwh", f"{250 + 0.5 * index / 360:.4f}") for index in indices]  # 0.5 kW

    def send_live(harness, indices, elapsed_s=10):
        for message in make_messages(indices):
            expected_count = harness.health.readings_total + 1
            clocks.elapsed_s += elapsed_s
            publish([message])
            harness.wait_for_readings(expected_count)

    with open_publisher(broker) as publish:
        with IngestionHarness(path) as first:
            first.wait_for_subscription()
            send_live(first, range(3))
        publish(make_messages(range(3, 3 + day_count)))
        clocks.elapsed_s += 10 * day_count
        clocks.wall_error_s = 0 if has_rtc else -10 * day_count
        with IngestionHarness(path) as second:
            second.wait_for_readings(queue_size)
            idle_until_s = time.monotonic() + 0.5
            second.run_until(lambda: time.monotonic() > idle_until_s, "the end of the backlog")
            assert second.health.readings_total < 1.1 * queue_size
            send_live(second, [3 + day_count])
            clocks.wall_error_s = 0
            send_live(second, range(4 + day_count, 7 + day_count))
            clocks.elapsed_s += 3 * 3600
            second.run_until(lambda: second.sum_stored_kwh() > 12.005, "the last hour")
            assert second.sum_stored_kwh() == pytest.approx(0.5 * (6 + day_count) / 360, abs=1e-3)
    hours = read_stored_points(tmp_path / "state", "energy_hourly")
    inner_hours = [hours[key] for key in sorted(hours)][2:-2]
    assert [hour["kwh"] for hour in inner_hours] == pytest.approx(
        [0.5] * len(inner_hours), abs=0.01
    )
    assert all(hour["estimated"] for hour in inner_hours)
