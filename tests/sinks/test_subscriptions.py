import pytest

from loadlens.monitoring.health import HealthMonitor
from loadlens.sinks import subscriptions
from loadlens.sinks.base import Subscription, WriteResult
from loadlens.sinks.dispatcher import Dispatcher
from loadlens.store import outbox
from tests.support.http import StubResponse, serve_posts
from tests.support.installation import (
    FLEET_CONFIG,
    OfflinePipeline,
    flush_outbox,
    make_constant_load_messages,
    write_config,
)

HOME_ASSISTANT_CONFIG = f"[home_assistant]\n{FLEET_CONFIG}"


@pytest.fixture
def server():
    with serve_posts(lambda _: StubResponse()) as server:
        yield server


def create_pipeline_with_backlog(config_path):
    pipeline = OfflinePipeline(config_path)
    pipeline.ingest_messages(make_constant_load_messages("a", 2))
    return pipeline


def count_entries(pipeline, sink_name=None):
    return outbox.get_backlog(pipeline.db, sink_name)[0]


def test_nothing_is_enqueued_without_a_sink(tmp_path):
    assert count_entries(create_pipeline_with_backlog(write_config(tmp_path))) == 0


def test_removing_the_only_sink_empties_the_outbox(tmp_path, server):
    pipeline = create_pipeline_with_backlog(write_config(tmp_path, influxdb=server))
    assert count_entries(pipeline) == 1
    write_config(tmp_path)
    pipeline.restart()
    assert count_entries(pipeline) == 0


def test_removing_a_lagging_sink_deletes_the_entries_that_only_it_needed(tmp_path, server):
    config_path = write_config(tmp_path, HOME_ASSISTANT_CONFIG, influxdb=server)
    pipeline = create_pipeline_with_backlog(config_path)
    flush_outbox(pipeline)
    assert count_entries(pipeline) == count_entries(pipeline, "home_assistant") > 0
    write_config(tmp_path, influxdb=server)
    pipeline.restart()
    assert count_entries(pipeline) == 0


def test_adding_or_removing_a_sink_keeps_the_backlog_of_another(tmp_path, server):
    pipeline = create_pipeline_with_backlog(write_config(tmp_path, influxdb=server))
    for site_config in (HOME_ASSISTANT_CONFIG, FLEET_CONFIG):
        write_config(tmp_path, site_config, influxdb=server)
        pipeline.restart()
        assert count_entries(pipeline, "influxdb") == 1


def test_new_destination_is_backfilled_once_and_drops_the_refused_lines(tmp_path, server):
    pipeline = create_pipeline_with_backlog(write_config(tmp_path, influxdb=server))
    outbox.confirm_entries(pipeline.db, "influxdb", 1, [("line", "reason")])
    server.database = "other"
    write_config(tmp_path, influxdb=server)
    for _ in range(2):
        pipeline.restart()
    assert outbox.read_refused_lines(pipeline.db, 1) == (0, [])
    pending = outbox.read_pending_entries(pipeline.db, "influxdb", 100)
    assert [entry.measurement for entry in pending].count("energy_hourly") == 1


def test_backfill_of_a_new_sink_type_reaches_no_other_sink(tmp_path, server, monkeypatch):
    received_entries = []

    class RecordingSink:
        name = "recording"

        def __init__(self, db, config, health):
            pass

        @staticmethod
        def get_subscription(config):
            return Subscription("memory", frozenset({"energy_hourly"}), needs_backfill=True)

        def write_entries(self, entries):
            received_entries.extend(entries)
            return WriteResult(entries[-1].id)

    pipeline = create_pipeline_with_backlog(write_config(tmp_path, influxdb=server))
    flush_outbox(pipeline)
    server.requests.clear()
    monkeypatch.setattr(subscriptions, "SINK_TYPES", (*subscriptions.SINK_TYPES, RecordingSink))
    pipeline.restart()

    health = HealthMonitor(pipeline.config.state_dir)
    assert Dispatcher(pipeline.db, RecordingSink, pipeline.config, health).drain_outbox()
    flush_outbox(pipeline)

    assert [entry.measurement for entry in received_entries] == ["energy_hourly"]
    assert server.requests == []
    assert count_entries(pipeline) == 0
