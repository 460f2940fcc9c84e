import threading
import time
from types import SimpleNamespace

import pytest

from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks import dispatcher as dispatcher_module
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.sinks.influx.sink import InfluxSink
from loadlens.store import outbox
from loadlens.store.database import set_meta
from tests.support.http import StubResponse, serve_posts
from tests.support.installation import (
    FLEET_CONFIG,
    DaemonProcess,
    OfflinePipeline,
    make_constant_load_messages,
    publish_messages,
    write_config,
)
from tests.support.servers import LOOPBACK, reserve_port
from tests.support.subscriber import collect_messages
from tests.support.waiting import wait_until

HOME_ASSISTANT_CONFIG = f"[home_assistant]\n{FLEET_CONFIG}"


@pytest.fixture
def clock(monkeypatch):
    """Replaces the dispatcher's monotonic clock with `clock.now_s`."""
    clock = SimpleNamespace(now_s=time.monotonic(), monotonic=lambda: clock.now_s)
    monkeypatch.setattr(dispatcher_module, "time", clock)
    return clock


def create_dispatcher_with_backlog(directory, server):
    pipeline = OfflinePipeline(write_config(directory, influxdb=server))
    pipeline.ingest_messages(make_constant_load_messages("a", 2))
    set_meta(pipeline.db, "client_id", "test")
    health = HealthMonitor(pipeline.config.state_dir)
    return Dispatcher(pipeline.db, InfluxSink, pipeline.config, health), pipeline.db, health


def list_lines(server, measurement):
    lines = [line for request in server.requests for line in request.body.splitlines()]
    return [line for line in lines if line.startswith(f"{measurement},")]


@pytest.mark.parametrize("status", [401, 403, 404, 429, 500, 503])
def test_failed_write_raises_an_alarm_and_is_retried_with_backoff(tmp_path, clock, status):
    with serve_posts(lambda _: StubResponse(status)) as server:
        dispatcher, db, health = create_dispatcher_with_backlog(tmp_path, server)
        for _ in range(600):
            assert not dispatcher.run_iteration()
            clock.now_s += 0.1
        assert 5 < len(server.requests) < 12
        assert str(status) in dict(health.iter_problems())["influxdb"]

        clock.now_s, status = clock.now_s + 10, 204
        server.requests.clear()
        assert dispatcher.run_iteration()
    assert len(list_lines(server, "energy_hourly")) == 2
    assert outbox.get_backlog(db)[0] == 0
    assert not dict(health.iter_problems())


def test_accepted_health_point_does_not_reset_the_backoff(tmp_path, clock):
    with serve_posts(lambda request: StubResponse(429 if "kwh" in request.body else 204)) as server:
        dispatcher, _, _ = create_dispatcher_with_backlog(tmp_path, server)
        for _ in range(600):
            dispatcher.run_iteration()
            clock.now_s += 0.1
    assert 5 < len(server.requests) < 12


def test_retry_after_header_delays_the_retry(tmp_path, clock):
    with serve_posts(lambda _: StubResponse(429, headers=(("Retry-After", "30"),))) as server:
        dispatcher, _, _ = create_dispatcher_with_backlog(tmp_path, server)
        for elapsed_s, expected_request_count in ((0, 1), (29, 1), (2, 2)):
            clock.now_s += elapsed_s
            dispatcher.run_iteration()
            assert len(server.requests) == expected_request_count


def test_alarm_of_a_failed_health_point_lasts_until_a_write_succeeds(tmp_path, clock):
    status = 503
    with serve_posts(lambda sent: StubResponse(204 if "kwh" in sent.body else status)) as server:
        dispatcher, _, health = create_dispatcher_with_backlog(tmp_path, server)
        for _ in range(3):
            dispatcher.run_iteration()
            clock.now_s += 10
            assert health.has_alarm("influxdb")
        status = 204
        dispatcher.run_iteration()
    assert not health.has_alarm("influxdb")


def test_unreachable_home_assistant_does_not_block_influxdb(tmp_path):
    broker_url = f"mqtt://{LOOPBACK}:{reserve_port()}"
    with serve_posts(lambda _: StubResponse()) as server:
        config_path = write_config(
            tmp_path, HOME_ASSISTANT_CONFIG, broker=broker_url, influxdb=server
        )
        pipeline = OfflinePipeline(config_path)
        pipeline.ingest_messages(make_constant_load_messages("a", 2))
        with DaemonProcess(config_path) as daemon:
            wait_until(lambda: not outbox.get_backlog(pipeline.db, "influxdb")[0], "delivery")
            wait_until(
                lambda: "home_assistant" in {e["part"] for e in daemon.read_log_events("alarm")},
                "the alarm",
            )
    assert list_lines(server, "energy_hourly")
    assert outbox.get_backlog(pipeline.db, "home_assistant")[0] > 0


def test_hanging_influxdb_blocks_neither_home_assistant_nor_ingestion(tmp_path, mosquitto):
    release = threading.Event()

    def respond_after_release(_):
        release.wait(120)
        return StubResponse()

    with serve_posts(respond_after_release) as server, collect_messages(mosquitto.url) as received:
        config_path = write_config(
            tmp_path, HOME_ASSISTANT_CONFIG, broker=mosquitto, influxdb=server
        )
        db = OfflinePipeline(config_path).db
        with DaemonProcess(config_path) as daemon:
            try:
                daemon.wait_for_event("ready")
                wait_until(lambda: server.requests, "the first request")
                publish_messages(mosquitto, make_constant_load_messages("a", 2))
                wait_until(lambda: any(b'"other"' in data for _, data in received), "the totals")
                wait_until(lambda: not outbox.get_backlog(db, "home_assistant")[0], "the cursor")
                assert outbox.get_backlog(db, "influxdb")[0] > 0
            finally:
                release.set()
            wait_until(lambda: outbox.get_backlog(db) == (0, 0), "an empty outbox")
    assert list_lines(server, "energy_hourly")
