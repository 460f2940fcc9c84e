"""The MQTT entities, and the statistics that a real Home Assistant compiles from them."""

from contextlib import closing
from itertools import count

import pytest

from loadlens.config.topics import STATE_TOPIC_PREFIX
from loadlens.sinks.home_assistant.broker import BrokerConnection
from loadlens.sinks.home_assistant.sink import HomeAssistantSink
from loadlens.store import database, restores
from tests.support.home_assistant_sites import (
    TARIFF,
    copy_store,
    format_home_table,
    make_register_messages,
    open_dispatcher,
    replace_state_directory,
)
from tests.support.installation import OfflinePipeline, write_config
from tests.support.waiting import wait_until

SITE_NUMBERS = count()
HOURLY_KWH = [1, 2, 3, 4, 5, 6, 7]


class Home:
    """One home with its own store and site id, published to `server` through MQTT alone."""

    def __init__(self, directory, server):
        self.id, self.server = f"flat{next(SITE_NUMBERS)}", server
        config = write_config(
            directory,
            f"[home_assistant]\n{TARIFF}{format_home_table(self.id)}",
            broker=server.broker,
            top_level_keys='currency = "EUR"',
        )
        self.pipeline = OfflinePipeline(config)

    def publish_hours(self, first_hour, end_hour):
        """Publish the hours within one hour of Home Assistant. Return its change in kWh and EUR."""
        self.pipeline.ingest_messages(
            make_register_messages(self.id, HOURLY_KWH, first_hour, end_hour)
        )
        self.pipeline.run_pending_jobs()
        restores.close_restore_gaps(self.pipeline.db)
        with open_dispatcher(self.pipeline, HomeAssistantSink) as dispatcher:
            dispatcher.run_iteration()
            wait_until(lambda: self.get_availabilities() == {True}, "available entities")
            hour_s = self.server.finish_hour()
        wait_until(lambda: self.get_availabilities() == {False}, "unavailable entities")
        changes = self.server.read_hourly_changes(f"sensor.{self.id}_")
        assert min(min(values.values()) for values in changes.values()) >= 0
        cost = sum(values[hour_s] for name, values in changes.items() if name.endswith("_cost"))
        return sum(values[hour_s] for values in changes.values()) - cost, cost

    def get_availabilities(self):
        states = self.server.read_states(self.id)
        if f"binary_sensor.{self.id}_alerts" not in states or len(states) < 10:
            return set()
        return {state["state"] != "unavailable" for state in states.values()}

    def delete_retained_state(self):
        installation_id = database.get_meta(self.pipeline.db, "home_assistant_id")
        with closing(BrokerConnection.open(self.pipeline.config.mqtt, "test")) as broker:
            broker.publish_messages({f"{STATE_TOPIC_PREFIX}{installation_id}/{self.id}": b""})


def approximate_change(kwh):
    return pytest.approx((kwh, kwh / 4), abs=0.01)


@pytest.fixture
def home(tmp_path, home_assistant):
    home = Home(tmp_path, home_assistant)
    home.publish_hours(0, 1)  # the first state of a sensor is the zero point of its statistics
    return home


def test_energy_and_cost_sensors_are_valid_and_exact(home, home_assistant):
    log_offset = len(home_assistant.log_path.read_text())
    assert home.publish_hours(1, 2) == approximate_change(2)
    assert home.publish_hours(2, 3) == approximate_change(3)
    states = home_assistant.read_states(home.id)
    attributes = states[f"sensor.{home.id}_laundry_cost"]["attributes"]
    assert (attributes["device_class"], attributes["unit_of_measurement"]) == ("monetary", "EUR")
    issues = home_assistant.run_command("recorder/validate_statistics")
    assert not [name for name in issues if name.startswith(f"sensor.{home.id}_")]
    assert "components.mqtt" not in home_assistant.log_path.read_text()[log_offset:]


def test_restored_backup_adds_only_the_new_hours(home, tmp_path):
    image_directory = copy_store(home.pipeline, tmp_path / "image")
    assert home.publish_hours(1, 5) == approximate_change(14)
    replace_state_directory(home.pipeline, image_directory)
    assert home.publish_hours(1, 1) == approximate_change(0)
    assert home.publish_hours(5, 6) == approximate_change(6)


def test_restore_without_a_retained_state_starts_a_new_cycle(home, tmp_path):
    image_directory = copy_store(home.pipeline, tmp_path / "image")
    home.publish_hours(1, 5)
    home.delete_retained_state()
    replace_state_directory(home.pipeline, image_directory)
    restores.record_restore(home.pipeline.db)
    assert home.publish_hours(5, 5) == approximate_change(0)
    assert home.publish_hours(5, 6) == approximate_change(6)


@pytest.mark.parametrize("has_retained_state", [True, False])
def test_new_store_continues_the_same_entities(home, home_assistant, has_retained_state):
    home.publish_hours(1, 4)
    expected_ids = home_assistant.read_states(home.id).keys()
    if not has_retained_state:
        home.delete_retained_state()
    replace_state_directory(home.pipeline)
    assert home.publish_hours(4, 5) == approximate_change(5)
    assert home_assistant.read_states(home.id).keys() == expected_ids
