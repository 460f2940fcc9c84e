import json
from datetime import date
from zoneinfo import ZoneInfo

import pytest

from loadlens.config.endpoints import MqttConfig
from loadlens.errors import InputError
from loadlens.simulator.demo import run_embedded_broker
from loadlens.simulator.replay import ReplayPublisher, compute_delays, merge_messages, replay_meters
from loadlens.simulator.scenario import Scenario
from tests.support.subscriber import collect_messages
from tests.support.waiting import wait_until

METERS, _ = Scenario(2, 1, date(2025, 1, 6), 2, ZoneInfo("UTC"), seed=1).build_meters(
    "register", None
)
MESSAGES = [(topic, payload) for _, topic, payload in merge_messages(METERS)]


def test_messages_of_all_channels_are_in_chronological_order():
    times = [json.loads(payload)["time"] for _, payload in MESSAGES]
    assert times == sorted(times)
    assert len(times) == 2 * 49 + 5 * 193


def test_delays_are_divided_by_speed_and_capped_at_one_hour():
    messages = [(time_s, "t", b"") for time_s in (5000, 5000, 5900, 10**8)]
    assert [delay_s for delay_s, *_ in compute_delays(messages, speed=900)] == [0, 0, 1, 4]


def test_embedded_broker_forwards_all_messages_in_order():
    with (
        run_embedded_broker() as url,
        collect_messages(url) as received,
        ReplayPublisher(MqttConfig(url=url)) as publisher,
    ):
        list(replay_meters(METERS, publisher))
        wait_until(lambda: len(received) >= len(MESSAGES), "every message")
    assert url.startswith("mqtt://127.0.0.1:")
    assert received == MESSAGES


def test_messages_arrive_in_order_after_a_broker_restart(mosquitto):
    with ReplayPublisher(MqttConfig(url=mosquitto.url)) as publisher:
        mosquitto.kill()
        mosquitto.start()
        with collect_messages(mosquitto.url) as received:
            list(replay_meters(METERS, publisher))
            wait_until(lambda: len(received) >= len(MESSAGES), "every message")
    assert received == MESSAGES


def test_authentication_error_names_the_options(start_mosquitto):
    broker = start_mosquitto("allow_anonymous false")
    with (
        pytest.raises(InputError, match="--password-file"),
        ReplayPublisher(MqttConfig(url=broker.url)),
    ):
        pass
