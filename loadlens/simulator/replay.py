"""Publishing of meters' readings to an MQTT broker, in chronological order and at any speed."""

import heapq
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import inf
from operator import itemgetter
from typing import Any, Self

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

from loadlens.config.endpoints import MqttConfig
from loadlens.errors import InputError
from loadlens.models.readings import HOUR_S
from loadlens.mqtt import KEEPALIVE_S, create_client
from loadlens.simulator.meters import Message, SimulatedMeter

MAX_INFLIGHT_MESSAGES = 200
CONNECT_TIMEOUT_S = 10.0
ACK_TIMEOUT_S = 120.0
POLL_INTERVAL_S = 0.1
RECONNECT_DELAY_S = 1.0
# MQTT does not tell a publisher when a subscriber's queue overflows, so replay stays below
# the rate at which the daemon commits.
MAX_MESSAGES_PER_SECOND = 5_000
MIN_SLEEP_S = 0.005


class ReplayPublisher:
    """A QoS 1 publisher with at most `MAX_INFLIGHT_MESSAGES` unacknowledged messages.

    Entering the context connects to the broker in `config`, or raises `InputError`. If the broker
    restarts, the publisher reconnects and sends the unacknowledged messages again.
    """

    def __init__(self, config: MqttConfig) -> None:
        self._config = config
        self._client = create_client(config, f"replay{secrets.token_hex(6)}")
        self._client.max_inflight_messages = MAX_INFLIGHT_MESSAGES
        self._client.on_connect = self._on_connect
        self._client.on_publish = self._on_publish
        self._connect_reason: ReasonCode | None = None
        self._inflight_count = 0

    def __enter__(self) -> Self:
        url = self._config.url
        try:
            self._client.connect(self._config.host, self._config.port, KEEPALIVE_S)
        except (OSError, ValueError) as error:
            raise InputError(f"--broker: cannot reach {url}: {error}") from None
        deadline_s = time.monotonic() + CONNECT_TIMEOUT_S
        while self._connect_reason is None and time.monotonic() < deadline_s:
            if self._client.loop(POLL_INTERVAL_S):
                break
        if self._connect_reason is None:
            raise InputError(f"--broker: {url} sent no MQTT CONNACK; check the port")
        if self._connect_reason.is_failure:
            raise InputError(
                f"--broker: {url} refused the connection ({self._connect_reason}); "
                "check --username and --password-file"
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()

    def publish(self, topic: str, payload: bytes) -> None:
        """Publish `payload` on `topic`. Blocks while disconnected or at the in-flight limit."""
        if self._inflight_count >= MAX_INFLIGHT_MESSAGES or not self._client.is_connected():
            self._poll_until(lambda: self._inflight_count <= MAX_INFLIGHT_MESSAGES // 2)
        self._inflight_count += 1
        self._client.publish(topic, payload, qos=1)

    def flush(self) -> None:
        """Block until the broker has acknowledged every message."""
        self._poll_until(lambda: self._inflight_count == 0)

    def sleep_until(self, monotonic_s: float) -> None:
        """Run the network loop until `time.monotonic()` reaches `monotonic_s`."""
        while (remaining_s := monotonic_s - time.monotonic()) > 0:
            self._poll_network(min(remaining_s, POLL_INTERVAL_S))

    def _poll_until(self, condition: Callable[[], bool]) -> None:
        deadline_s = time.monotonic() + ACK_TIMEOUT_S
        while not (condition() and self._client.is_connected()):
            if time.monotonic() > deadline_s:
                raise InputError(
                    f"--broker: {self._config.url} has acknowledged no message for "
                    f"{ACK_TIMEOUT_S:.0f} s. Run replay again when it is available: "
                    "the daemon discards duplicate readings"
                )
            self._poll_network(POLL_INTERVAL_S)

    def _poll_network(self, timeout_s: float) -> None:
        if self._client.socket() is not None:
            self._client.loop(timeout_s)
            return
        time.sleep(RECONNECT_DELAY_S)
        with suppress(OSError):
            self._client.reconnect()

    def _on_connect(
        self, _client: Client, _userdata: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        self._connect_reason = reason

    def _on_publish(self, *_: Any) -> None:
        self._inflight_count -= 1


def merge_messages(meters: Iterable[SimulatedMeter]) -> Iterator[Message]:
    """Merge the messages of `meters` by send time."""
    return heapq.merge(*(meter.iter_messages() for meter in meters), key=itemgetter(0))


def compute_delays(messages: Iterable[Message], speed: float) -> Iterator[tuple[float, str, bytes]]:
    """Yield (delay in seconds, topic, payload) for each message, at `speed` times real time.

    A gap between two send times counts as one hour at most.
    """
    previous_s = inf
    for sent_s, topic, payload in messages:
        delay_s = min(sent_s - previous_s, HOUR_S) / speed if previous_s < inf else 0
        previous_s = sent_s
        yield delay_s, topic, payload


def replay_meters(
    meters: Iterable[SimulatedMeter], publisher: ReplayPublisher, speed: float = inf
) -> Iterator[None]:
    """Publish the readings of `meters` at `speed` times real time, yielding after each one.

    The rate is limited to `MAX_MESSAGES_PER_SECOND`. The iterator ends when the broker has
    acknowledged every message.
    """
    due_s = rate_limit_s = time.monotonic()
    for delay_s, topic, payload in compute_delays(merge_messages(meters), speed):
        now_s = time.monotonic()
        due_s += delay_s
        rate_limit_s = max(rate_limit_s, now_s - 10 * MIN_SLEEP_S) + 1 / MAX_MESSAGES_PER_SECOND
        if max(due_s, rate_limit_s) > now_s + MIN_SLEEP_S:
            publisher.sleep_until(max(due_s, rate_limit_s))
        publisher.publish(topic, payload)
        yield
    publisher.flush()
