"""Samples MQTT topics in a temporary session, without affecting a running daemon."""

import secrets
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from loadlens.config.endpoints import MqttConfig
from loadlens.decoding.formats import MAX_PAYLOAD_BYTES
from loadlens.errors import InputError
from loadlens.mqtt import MAX_FILTERS_PER_PACKET, PROTOCOL_VERSIONS, create_client

RESPONSE_TIMEOUT_S = 5
MAX_MESSAGES_PER_TOPIC = 24  # one topic may carry several message types
MAX_BUFFER_BYTES = 200 * 2**20
MESSAGE_OVERHEAD_BYTES = 300


class BrokerError(InputError):
    """The broker cannot be used as configured."""


class SampledMessage(NamedTuple):
    topic: str
    payload: bytes
    wall_s: float
    retained: bool = False


class MessageBuffer:
    """A thread-safe buffer of the latest messages of each topic, limited to `max_bytes`."""

    def __init__(
        self,
        max_messages_per_topic: int = MAX_MESSAGES_PER_TOPIC,
        max_bytes: int = MAX_BUFFER_BYTES,
    ) -> None:
        self._max_messages_per_topic, self._max_bytes = max_messages_per_topic, max_bytes
        self._messages: dict[str, deque[SampledMessage]] = {}
        self._size_bytes = 0
        self._lock = threading.Lock()

    def add_message(self, message: SampledMessage) -> None:
        """Append `message`, or drop it if the buffer is full."""
        # Keep one byte above the limit, so that the decoder still rejects an oversized payload.
        message = message._replace(payload=message.payload[: MAX_PAYLOAD_BYTES + 1])
        with self._lock:
            if self._size_bytes > self._max_bytes:
                return
            queue = self._messages.setdefault(message.topic, deque())
            queue.append(message)
            self._size_bytes += len(message.payload) + MESSAGE_OVERHEAD_BYTES
            if len(queue) > self._max_messages_per_topic:
                self._size_bytes -= len(queue.popleft().payload) + MESSAGE_OVERHEAD_BYTES

    def get_messages_by_topic(self) -> dict[str, list[SampledMessage]]:
        """Return a copy of the buffer, with each topic's messages in order of arrival."""
        with self._lock:
            return {topic: list(queue) for topic, queue in self._messages.items()}


class TopicSampler:
    """An MQTT client with a random client id, so that it never takes over the daemon's session."""

    def __init__(self, config: MqttConfig, buffer: MessageBuffer | None = None) -> None:
        self.buffer = buffer or MessageBuffer()
        self.rejected_filters: list[str] = []
        self._config = config
        self._response_received = threading.Event()
        self._reasons: list[ReasonCode] = []
        # If the config allows both versions, use 3.1.1, which every broker supports.
        protocol = PROTOCOL_VERSIONS[config.protocol][-1]
        self.client = create_client(config, f"loadlens-sampler-{secrets.token_hex(4)}", protocol)
        self.client.on_connect = lambda _, __, ___, reason, ____: self._store_response([reason])
        self.client.on_subscribe = lambda _, __, ___, reasons, ____: self._store_response(reasons)
        self.client.on_message = self._on_message

    def connect(self) -> None:
        """Connect and wait for the CONNACK. Raises BrokerError with a remedy on failure."""
        config = self._config
        try:
            self.client.connect(config.host, config.port)
        except (OSError, ValueError) as error:
            raise BrokerError(
                f"cannot reach {config.url}: {error}. {_suggest_remedy(error)}"
            ) from None
        self.client.loop_start()
        (reason,) = self._wait_for_response(
            "Check the port, whether the url should start with mqtts://, "
            "and whether the broker requires a client certificate"
        )
        if reason.is_failure:
            raise BrokerError(
                f"{config.url} refused the connection: {reason}. "
                "Give the username and the password file that the broker expects"
            )

    def subscribe(self, filters: Sequence[str]) -> None:
        """Subscribe to `filters` at QoS 0, and record failures in `rejected_filters`."""
        for start in range(0, len(filters), MAX_FILTERS_PER_PACKET):
            names = filters[start : start + MAX_FILTERS_PER_PACKET]
            self.client.subscribe([(name, 0) for name in names])
            reasons = self._wait_for_response("Check that this user may subscribe")
            self.rejected_filters += [
                name for name, reason in zip(names, reasons, strict=False) if reason.is_failure
            ]

    def _store_response(self, reasons: list[ReasonCode]) -> None:
        self._reasons = reasons
        self._response_received.set()

    def _wait_for_response(self, remedy: str) -> list[ReasonCode]:
        if not self._response_received.wait(RESPONSE_TIMEOUT_S):
            raise BrokerError(f"{self._config.url} does not respond as an MQTT broker. {remedy}")
        self._response_received.clear()
        return self._reasons

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self.buffer.add_message(
            SampledMessage(message.topic, bytes(message.payload), time.time(), message.retain)
        )


@contextmanager
def open_topic_sampler(
    config: MqttConfig, filters: Sequence[str], buffer: MessageBuffer | None = None
) -> Iterator[TopicSampler]:
    """Yield a sampler that is subscribed to `filters`, and disconnect it on exit."""
    sampler = TopicSampler(config, buffer)
    try:
        sampler.connect()
        sampler.subscribe(filters)
        yield sampler
    finally:
        sampler.client.disconnect()
        sampler.client.loop_stop()


def iterate_countdown(duration_s: float, interval_s: float) -> Iterator[float]:
    """Yield the remaining seconds every `interval_s` seconds, until `duration_s` has elapsed."""
    end_s = time.monotonic() + duration_s
    while (remaining_s := end_s - time.monotonic()) > 0:
        time.sleep(min(interval_s, remaining_s))
        yield max(0.0, end_s - time.monotonic())


def _suggest_remedy(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "Give the broker's CA certificate as the CA file, and use the name that it certifies"
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return "If this port has no TLS, start the url with mqtt://"
    return "Check the address and the port, and that the broker is running"
