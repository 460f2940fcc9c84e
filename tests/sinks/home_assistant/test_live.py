"""The power and running sensors in a real Home Assistant."""

import pytest

from loadlens.sinks.home_assistant import live
from loadlens.sinks.home_assistant.sink import HomeAssistantSink
from tests.support.home_assistant_sites import open_dispatcher
from tests.support.installation import OfflinePipeline, write_config
from tests.support.minute_homes import (
    format_minute_home,
    ingest_now,
    make_minute_messages,
    make_pulses,
)
from tests.support.waiting import wait_until


def test_sensors_follow_a_run_and_become_unknown_without_readings(
    tmp_path, home_assistant, monkeypatch
):
    monkeypatch.setattr(live, "UPDATE_INTERVAL_S", 0)
    monkeypatch.setattr(live, "MAX_CPU_FRACTION", 1)
    entry = format_minute_home("cottage", "submeters.washer")
    config = write_config(tmp_path, f"[home_assistant]\n{entry}", broker=home_assistant.broker)
    pipeline, kw = OfflinePipeline(config), {"washer": make_pulses(200, (100, 30, 2))}
    log_offset = len(home_assistant.log_path.read_text())

    def publish_minutes(minutes, expected, age_s=0):
        ingest_now(pipeline, make_minute_messages(kw, minutes, "cottage"), age_s)

        def find_matching_states():
            dispatcher.run_iteration()
            states = home_assistant.read_states("cottage")
            actual = [states.get(entity_id, {}).get("state") for entity_id in entity_ids]
            return actual == expected and states

        return wait_until(find_matching_states, f"the states {expected}")

    running_id = "binary_sensor.cottage_laundry_running"
    entity_ids = ["sensor.cottage_total_power", "sensor.cottage_laundry_power", running_id]
    with open_dispatcher(pipeline, HomeAssistantSink) as dispatcher:
        publish_minutes(range(100), ["120", "0", "off"])
        states = publish_minutes(range(100, 102), ["2120", "2000", "on"])
        assert states[running_id]["attributes"]["since"] == "2024-01-01T00:40:00+00:00"
        powers_w = [float(state["state"]) for id, state in states.items() if id.endswith("_power")]
        assert sum(powers_w) == pytest.approx(2 * 2120, abs=6)
        publish_minutes(range(102, 135), ["120", "0", "on"])  # it may be a pause
        publish_minutes(range(135, 145), ["120", "0", "off"])
        publish_minutes(range(145, 146), ["unknown"] * 3, age_s=900)
    assert "components.mqtt" not in home_assistant.log_path.read_text()[log_offset:]


def test_updates_stop_when_their_cpu_budget_is_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "MAX_BURST_CPU_S", 1e-6)
    pipeline = OfflinePipeline(write_config(tmp_path, "".join(map(format_minute_home, "ab"))))
    for site_id in "ab":
        ingest_now(pipeline, make_minute_messages({"mains": make_pulses(5) + 1}, site_id=site_id))
    sensors, topics = live.LiveSensors(pipeline.db, pipeline.config), live.Topics("ha", "id")
    sensors.schedule_sites([1, 2])
    assert [next(iter(sensors.build_due_payloads(topics))) for _ in range(2)] == [
        topics.get_state_topic(site_id, live=True) for site_id in "ab"
    ]
    assert sensors.build_due_payloads(topics) == {}
