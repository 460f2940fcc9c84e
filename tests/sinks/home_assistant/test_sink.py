import json
import re
import signal
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import jinja2
import pytest
import tomlkit

from loadlens.config.endpoints import MqttConfig
from loadlens.models.readings import Bucket
from loadlens.monitoring.health import HealthMonitor
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.setup.checks import run_checks
from loadlens.simulator.demo import run_embedded_broker
from loadlens.sinks.home_assistant.broker import BrokerConnection
from loadlens.sinks.home_assistant.sink import HomeAssistantSink
from loadlens.store import database, outbox
from tests.support.home_assistant_sites import (
    TARIFF,
    deliver_results,
    format_home_table,
    make_register_messages,
    open_dispatcher,
    replace_state_directory,
)
from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    DaemonProcess,
    OfflinePipeline,
    make_constant_load_messages,
    make_reading_message,
    publish_messages,
    write_config,
)
from tests.support.subscriber import collect_messages
from tests.support.waiting import wait_until

VERSION_1_ARCHIVE_PATH = Path(__file__).parents[2] / "store" / "data" / "version_1.tar.xz"
HOME_ASSISTANT_TABLE = "[home_assistant]\n"


def render_entities(received):
    """Return each discovered component with its state, rendered as Home Assistant does."""
    payloads = dict(received.copy())
    entities = {}
    for topic, payload in payloads.items():
        if re.fullmatch(r"homeassistant/device/[a-zA-Z0-9_-]+/config", topic) and payload:
            device = json.loads(payload)
            state = json.loads(payloads[device["state_topic"]])
            for component in device["components"].values():
                value = jinja2.Template(component["value_template"]).render(value_json=state)
                available = payloads[device["availability_topic"]] == b"online"
                entities[component["unique_id"]] = {
                    **device,
                    **component,
                    "value": value,
                    "available": available,
                }
    return entities


def read_totals_kwh(received):
    return {
        unique_id: float(entity["value"])
        for unique_id, entity in render_entities(received).items()
        if entity.get("device_class") == "energy"
    }


def has_total_kwh(received, kwh):
    return sum(read_totals_kwh(received).values()) == pytest.approx(kwh, abs=1e-3)


def test_home_is_discovered_as_a_device_with_energy_sensors(tmp_path, mosquitto):
    wildcard_building = (
        '[[building]]\nid = "spy"\nvariables.x = { topic = "loadlens/#", kind = "gauge" }'
    )
    config = write_config(
        tmp_path, HOME_ASSISTANT_TABLE + FLEET_CONFIG + wildcard_building, broker=mosquitto
    )
    with collect_messages(mosquitto.url) as received, DaemonProcess(config) as daemon:
        daemon.wait_for_event("ready")
        publish_messages(mosquitto, make_constant_load_messages("Küche {{ 1 }}", 30, kw=0.5))
        wait_until(lambda: has_total_kwh(received, 15), "the totals")
        entities = render_entities(received).values()
        assert {(entity["device"]["name"], entity["available"]) for entity in entities} == {
            ("Küche {{ 1 }}", True)
        }
        assert {
            (entity["device_class"], entity.get("state_class"), entity.get("unit_of_measurement"))
            for entity in entities
            if not entity["state_topic"].endswith("/live")
        } == {("energy", "total", "kWh"), ("power", "measurement", "W"), ("problem", None, None)}
        values = {entity["name"]: entity["value"] for entity in entities}
        assert (values["Always-on load"], values["Alerts"]) == ("500.0", "OFF")

        def count_config_messages():
            return sum(topic.endswith("/config") for topic, _ in list(received))

        initial_count = count_config_messages()
        publish_messages(mosquitto, [("homeassistant/status", b"online")])
        wait_until(lambda: count_config_messages() > initial_count, "discovery again")
        assert not daemon.read_log_events("rejected")
        daemon.kill()
        wait_until(
            lambda: not any(entity["available"] for entity in render_entities(received).values()),
            "the last will",
        )


def test_totals_are_monotonic_across_restarts_and_exclude_imports(tmp_path, mosquitto):
    pipeline = OfflinePipeline(
        write_config(tmp_path, HOME_ASSISTANT_TABLE + FLEET_CONFIG, broker=mosquitto)
    )
    with open_history_importer(pipeline.config) as history:
        history.add_hours("a", [Bucket("mains", MONDAY_S - HOUR_S, 50, 1)])
    messages, snapshots = make_constant_load_messages("a", 12), []
    # The late reading moves 2 kWh into one hour, which changes the estimates of all later hours.
    late_messages = [make_reading_message("a", MONDAY_S + 3 * HOUR_S, 102.01)]
    with collect_messages(mosquitto.url) as received:
        for batch, min_kwh in (
            (messages[:3] + messages[4:9], 7),
            (late_messages, 7),
            (messages[9:], 12),
        ):
            pipeline.restart()
            pipeline.ingest_messages(batch)
            pipeline.run_pending_jobs()
            received.clear()
            with open_dispatcher(pipeline, HomeAssistantSink) as dispatcher:
                assert dispatcher.drain_outbox()
                dispatcher.run_iteration()
                wait_until(lambda: read_totals_kwh(received), "the totals")
                snapshots.append(read_totals_kwh(received))
            assert min_kwh - 1e-3 <= sum(snapshots[-1].values()) < 50
    assert all(
        snapshots[0][name] <= snapshots[1][name] <= snapshots[2][name] for name in snapshots[0]
    )


def test_site_removed_from_the_config_loses_its_device(tmp_path, mosquitto):
    pipeline = OfflinePipeline(write_config(tmp_path, broker=mosquitto))
    pipeline.ingest_messages(make_constant_load_messages("a", 1))
    write_config(
        tmp_path, HOME_ASSISTANT_TABLE + FLEET_CONFIG.replace("{id}", "b"), broker=mosquitto
    )
    pipeline.restart()
    database.set_meta(pipeline.db, "home_assistant_id", "loadlens00")
    removal = ("homeassistant/device/loadlens00_a/config", b"")
    with (
        collect_messages(mosquitto.url) as received,
        open_dispatcher(pipeline, HomeAssistantSink) as dispatcher,
    ):
        dispatcher.run_iteration()
        wait_until(lambda: removal in received, "the removal")


def test_alert_reaches_the_problem_sensor_after_a_broker_outage(tmp_path, mosquitto):
    pipeline = OfflinePipeline(
        write_config(tmp_path, HOME_ASSISTANT_TABLE + FLEET_CONFIG, broker=mosquitto)
    )
    database.set_meta(pipeline.db, "home_assistant_id", "loadlens00")
    pipeline.ingest_messages(make_constant_load_messages("a", 1))
    with open_dispatcher(pipeline, HomeAssistantSink) as dispatcher:
        assert dispatcher.drain_outbox()
        mosquitto.stop()
        pipeline.ingest_messages(after_s=4 * HOUR_S)
        assert not dispatcher.drain_outbox()
        mosquitto.start()
        wait_until(dispatcher.drain_outbox, "delivery")
        with collect_messages(mosquitto.url) as received:
            discovered = wait_until(
                lambda: len(received) >= 3 and render_entities(received), "the device"
            )
    assert discovered["loadlens00_a_alerts"]["value"] == "ON"
    assert outbox.get_backlog(pipeline.db) == (0, 0)


def create_pipeline(directory, broker, site_config=FLEET_CONFIG, mqtt_keys=""):
    return OfflinePipeline(
        write_config(
            directory, HOME_ASSISTANT_TABLE + site_config, broker=broker, mqtt_keys=mqtt_keys
        )
    )


def publish_hours(pipeline, broker, site_id="a", first_hour=0, end_hour=2):
    """Deliver hours of 1 kWh, and return the retained entities by unique id."""
    pipeline.ingest_messages(make_register_messages(site_id, [1] * 2000, first_hour, end_hour))
    return publish_entities(pipeline, broker)


def publish_entities(pipeline, broker):
    deliver_results(pipeline, HomeAssistantSink)
    with collect_messages(broker.url) as received:
        publish_messages(broker, [("end", b"")])
        wait_until(lambda: ("end", b"") in received, "the retained messages")
    return render_entities(received)


def sum_values(entities, device_class):
    return sum(
        float(entity["value"])
        for entity in entities.values()
        if entity["device_class"] == device_class
    )


def test_new_store_has_the_same_ids_also_on_a_broker_without_retained_messages(
    tmp_path, start_mosquitto
):
    brokers = start_mosquitto(), start_mosquitto()
    first, second = (
        publish_hours(create_pipeline(tmp_path / str(broker.port), broker), broker)
        for broker in brokers
    )
    assert first.keys() == second.keys()


def test_new_store_adopts_the_ids_from_before_a_site_was_added(tmp_path, mosquitto):
    pipeline = create_pipeline(tmp_path, mosquitto, format_home_table("a"))
    expected_ids = publish_hours(pipeline, mosquitto).keys()
    site_config = format_home_table("a") + format_home_table("b")
    write_config(tmp_path, HOME_ASSISTANT_TABLE + site_config, broker=mosquitto)
    replace_state_directory(pipeline)
    assert publish_hours(pipeline, mosquitto).keys() == expected_ids


def test_installation_with_the_same_site_id_and_another_meter_has_its_own_device(
    tmp_path, mosquitto
):
    entities = publish_hours(
        create_pipeline(tmp_path / "1", mosquitto, format_home_table("a")), mosquitto
    )
    other_config = format_home_table("a").replace("homes/a/", "homes/b/")
    all_entities = publish_hours(
        create_pipeline(tmp_path / "2", mosquitto, other_config), mosquitto, "b"
    )
    assert len(all_entities) == 2 * len(entities)


def test_totals_continue_beyond_the_amendment_window(tmp_path, mosquitto):
    config = write_config(
        tmp_path,
        HOME_ASSISTANT_TABLE + TARIFF + FLEET_CONFIG,
        broker=mosquitto,
        top_level_keys="amend_days = 1",
    )
    pipeline = OfflinePipeline(config)
    for first_hour, end_hour in ((0, 167), (167, 200), (200, 202)):
        entities = publish_hours(pipeline, mosquitto, "a", first_hour, end_hour)
        assert sum_values(entities, "energy") == pytest.approx(end_hour, abs=0.01)
        assert sum_values(entities, "monetary") == pytest.approx(end_hour / 4, abs=0.01)


def test_new_tariff_adds_no_cost_for_hours_that_are_already_published(tmp_path, mosquitto):
    pipeline = create_pipeline(tmp_path, mosquitto)
    publish_hours(pipeline, mosquitto, end_hour=10)
    write_config(tmp_path, HOME_ASSISTANT_TABLE + TARIFF + FLEET_CONFIG, broker=mosquitto)
    pipeline.restart()
    entities = publish_hours(pipeline, mosquitto, "a", 10, 12)
    assert sum_values(entities, "energy") == pytest.approx(12, abs=0.01)
    assert sum_values(entities, "monetary") == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
@pytest.mark.parametrize("allowed_filter", ["loadlens/#", "homeassistant/#"])
def test_refusal_by_the_acl_raises_an_alarm_and_fails_the_check(
    tmp_path, start_mosquitto, protocol, allowed_filter
):
    acl_path = tmp_path / "acl"
    acl_path.write_text(f"topic read #\ntopic write {allowed_filter}\n")
    broker = start_mosquitto(f"acl_file {acl_path}")
    pipeline = create_pipeline(tmp_path, broker, mqtt_keys=f'protocol = "{protocol}"')
    pipeline.ingest_messages(make_constant_load_messages("a", 2))
    pipeline.run_pending_jobs()
    health = HealthMonitor(pipeline.config.state_dir)

    def get_check_status():
        results = run_checks(pipeline.config, listen_s=0)
        return next(result.status for result in results if result.subject == "Home Assistant")

    with open_dispatcher(pipeline, HomeAssistantSink, health) as dispatcher:
        dispatcher.run_iteration()
        assert "write access" in dict(health.iter_problems())["home_assistant"]
        assert get_check_status() == "FAIL"

        def is_alarm_cleared():
            dispatcher.run_iteration()
            return not health.has_alarm("home_assistant")

        acl_path.write_text("topic readwrite #\n")
        broker.process.send_signal(signal.SIGHUP)
        wait_until(is_alarm_cleared, "the retry")
        assert get_check_status() == "ok"
        with collect_messages(broker.url) as received:
            wait_until(lambda: len(received) >= 3 and has_total_kwh(received, 2), "the totals")
        assert all(entity["available"] for entity in render_entities(received).values())


def test_write_only_access_is_sufficient(tmp_path, start_mosquitto):
    (tmp_path / "acl").write_text("topic write #\n")
    broker = start_mosquitto(f"acl_file {tmp_path / 'acl'}", "log_type all")
    pipeline = create_pipeline(tmp_path, broker)
    pipeline.ingest_messages(make_constant_load_messages("a", 2))
    deliver_results(pipeline, HomeAssistantSink)
    assert re.search(r"Received PUBLISH .*/config'", broker.log_path.read_text())


@pytest.mark.parametrize(("protocol", "logged_protocol"), [("5", "p5"), ("3.1.1", "p2")])
def test_publisher_uses_the_configured_client_id_and_protocol(
    tmp_path, mosquitto, protocol, logged_protocol
):
    mqtt_keys = f'client_id = "gateway"\nprotocol = "{protocol}"'
    deliver_results(create_pipeline(tmp_path, mosquitto, mqtt_keys=mqtt_keys), HomeAssistantSink)
    connections = re.findall(r" as (\S+) \((p\d)", mosquitto.log_path.read_text())
    assert set(connections) == {("gatewayha", logged_protocol)}


def test_upgraded_store_keeps_its_ids_and_continues_its_totals(tmp_path, mosquitto):
    with tarfile.open(VERSION_1_ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path)
    with closing(sqlite3.connect(tmp_path / "state" / database.STORE_FILE_NAME)) as db, db:
        db.execute("INSERT OR REPLACE INTO meta VALUES ('client_id', 'loadlens00')")
        db.executemany(
            "INSERT OR REPLACE INTO counter SELECT key, ?1, ?2, ?2 FROM site WHERE id = 'flat'",
            [("other", 40.0), ("Sauna", 2.0)],
        )
    config_path = tmp_path / "loadlens.toml"
    document = tomlkit.parse(config_path.read_text())
    document.update(mqtt={"url": mosquitto.url}, home_assistant={})
    config_path.write_text(tomlkit.dumps(document))
    pipeline = OfflinePipeline(config_path)

    def sum_flat_kwh():
        points = pipeline.read_points("appliance_energy_live")
        entities = publish_entities(pipeline, mosquitto)
        flat = {key: value for key, value in entities.items() if key.startswith("loadlens00_flat_")}
        stored_kwh = sum(fields["kwh"] for key, fields in points.items() if key[0] == "flat")
        return sum_values(flat, "energy"), stored_kwh

    initial_total_kwh, initial_stored_kwh = sum_flat_kwh()
    messages = json.loads((tmp_path / "next_messages.json").read_text())
    pipeline.steady_s = database.get_meta(pipeline.db, "steady_s")
    pipeline.ingest_messages(
        [(topic, text.encode()) for topic, text in messages if "flat" in topic]
    )
    pipeline.run_pending_jobs()
    total_kwh, stored_kwh = sum_flat_kwh()
    assert stored_kwh > initial_stored_kwh + 1
    assert total_kwh - initial_total_kwh == pytest.approx(stored_kwh - initial_stored_kwh, abs=0.01)
    assert initial_total_kwh >= 42


def test_new_store_adopts_the_device_of_a_stopped_older_version(tmp_path, mosquitto):
    device = {"name": "a", "manufacturer": "loadlens"}
    state_topic = "loadlens/state/loadlens00"
    with closing(BrokerConnection.open(MqttConfig(url=mosquitto.url), "old")) as broker:
        discovery = {"device": device, "availability_topic": state_topic}
        broker.publish_messages(
            {
                "homeassistant/device/loadlens00_a/config": json.dumps(discovery).encode(),
                "homeassistant/device/another.program/config": b'{"dev": {}}',
                f"{state_topic}/a": b'{"kwh": {"other": 50}, "always_on_w": null}',
                state_topic: b"offline",
            }
        )
    entities = publish_hours(create_pipeline(tmp_path, mosquitto), mosquitto)
    assert "loadlens00_a_kwh_other" in entities
    assert sum_values(entities, "energy") == pytest.approx(52, abs=0.01)


def test_broker_without_mqtt_5_is_used_and_continues_a_new_store(tmp_path):
    with run_embedded_broker() as url:
        pipeline = create_pipeline(tmp_path, url)
        for first_hour, end_hour in ((0, 2), (2, 3)):
            replace_state_directory(pipeline)
            pipeline.ingest_messages(make_register_messages("a", [1] * 4, first_hour, end_hour))
            deliver_results(pipeline, HomeAssistantSink)
        with collect_messages(url) as received:
            wait_until(lambda: len(received) >= 3 and has_total_kwh(received, 3), "the totals")
