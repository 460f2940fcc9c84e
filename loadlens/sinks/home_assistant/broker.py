"""The publisher's broker connection, with blocking operations that report refusals."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from loadlens.config.endpoints import MqttConfig
from loadlens.mqtt import (
    INITIAL_HANDSHAKE_TIMEOUT_S,
    KEEPALIVE_S,
    MQTT_V5,
    PROTOCOL_VERSIONS,
    UNSUPPORTED_PROTOCOL,
    create_client,
)
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError

BROKER_TIMEOUT_S = 10.0
ECHO_TIMEOUT_S = 2.0
# MQTT does not mark the end of the retained messages, so a pause of this length stands for it.
RETAINED_IDLE_S = 0.3


class PublishRefusedError(PermanentWriteError):
    """The broker refused a message or, under MQTT 3.1.1, did not forward it."""


class _HandshakeError(RetryableWriteError):
    """The broker did not complete the handshake, and may support another protocol version."""


class BrokerConnection:
    """One connection as `client_id`. It does not reconnect: replace it unless `is_open`.

    `will` is a retained (topic, payload). The constructor and the operations raise
    RetryableWriteError or PermanentWriteError.
    """

    def __init__(
        self,
        config: MqttConfig,
        client_id: str,
        protocol: MQTTProtocolVersion,
        will: tuple[str, bytes] | None,
        handshake_timeout_s: float,
    ) -> None:
        self._url, self._protocol = config.url, protocol
        self._condition = threading.Condition()
        self._connect_reason: ReasonCode | None = None
        self._reasons: dict[int, ReasonCode | None] = {}  # acknowledgements by packet id
        self._received: dict[str, bytes] = {}  # by topic
        self._echo_topics: set[str] = set()
        self.is_open = True
        client = self._client = create_client(config, client_id, protocol)
        if will:
            client.will_set(*will, qos=1, retain=True)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish = lambda _, __, packet_id, reason, ___: self._on_ack(packet_id, reason)
        client.on_subscribe = lambda _, __, packet_id, *___: self._on_ack(packet_id, None)
        client.on_unsubscribe, client.on_message = client.on_subscribe, self._on_message
        try:
            client.connect(config.host, config.port, KEEPALIVE_S)
        except (OSError, ValueError) as error:
            raise RetryableWriteError(f"the publisher cannot reach {self._url}: {error}") from None
        client.loop_start()
        self._wait_until(lambda: self._connect_reason is not None, handshake_timeout_s)
        if (reason := self._connect_reason) is None or reason.is_failure:
            self.close()
            if reason is None or reason.value == UNSUPPORTED_PROTOCOL:
                raise _HandshakeError(f"{self._url} did not accept the publisher's handshake")
            raise PermanentWriteError(
                f"{self._url} refused the publisher {client_id!r} ({reason}); "
                "allow this client id for [mqtt]'s credentials"
            )

    @classmethod
    def open(
        cls, config: MqttConfig, client_id: str, will: tuple[str, bytes] | None = None
    ) -> Self:
        """Connect with the first version in `config.protocol` that the broker accepts."""
        *preferred_protocols, last_protocol = PROTOCOL_VERSIONS[config.protocol]
        for protocol in preferred_protocols:
            try:
                return cls(config, client_id, protocol, will, INITIAL_HANDSHAKE_TIMEOUT_S)
            except _HandshakeError:
                continue
        return cls(config, client_id, last_protocol, will, BROKER_TIMEOUT_S)

    def close(self, last_message: tuple[str, bytes] | None = None) -> None:
        """Disconnect, after publishing the retained (topic, payload) `last_message`."""
        if last_message and self.is_open:
            self._client.publish(*last_message, retain=True)
        self._client.disconnect()
        self._client.loop_stop()

    def subscribe_to_topic(self, topic: str, on_payload: Callable[[bytes], None]) -> None:
        """Call `on_payload` in the network thread for each message on `topic`."""
        self._client.message_callback_add(
            topic, lambda _, __, message: on_payload(bytes(message.payload))
        )
        self._client.subscribe(topic)

    def read_retained_messages(self, topic_filter: str) -> dict[str, bytes]:
        """Return the retained payloads by topic. Without read access, there are none."""
        self._wait_for_ack(self._client.subscribe(topic_filter)[1], topic_filter)
        deadline_s, message_count = time.monotonic() + BROKER_TIMEOUT_S, -1
        while message_count != len(self._received) and time.monotonic() < deadline_s:
            message_count = len(self._received)
            time.sleep(RETAINED_IDLE_S)
        self._wait_for_ack(self._client.unsubscribe(topic_filter)[1], topic_filter)
        with self._condition:
            received, self._received = self._received, {}
        return received

    def publish_messages(self, payloads: Mapping[str, bytes], *, retain: bool = True) -> None:
        """Publish `payloads` by topic at QoS 1, and wait until the broker has accepted all."""
        # An MQTT 3.1.1 broker acknowledges a refused message too, so only an echo proves access.
        needs_echo = self._protocol != MQTT_V5
        unproven_topics = payloads.keys() - self._echo_topics if needs_echo else set()
        for topic in unproven_topics:
            self._wait_for_ack(self._client.subscribe(topic)[1], topic)
        packet_ids = {
            topic: self._client.publish(topic, payload, qos=1, retain=retain).mid
            for topic, payload in payloads.items()
        }
        reasons = {topic: self._wait_for_ack(mid, topic) for topic, mid in packet_ids.items()}
        for topic, reason in reasons.items():
            if reason is not None and reason.is_failure:
                raise PublishRefusedError(
                    f"{self._url} refused a message on {topic} ({reason}); "
                    "grant this user write access"
                )
        self._wait_until(lambda: unproven_topics <= self._echo_topics, ECHO_TIMEOUT_S)
        for topic in unproven_topics:
            self._wait_for_ack(self._client.unsubscribe(topic)[1], topic)
        self._received.clear()
        if missing_topics := unproven_topics - self._echo_topics:
            raise PublishRefusedError(
                f"{self._url} did not forward a message on {min(missing_topics)}; "
                "grant this user read and write access"
            )

    def _wait_for_ack(self, packet_id: int | None, topic: str) -> ReasonCode | None:
        self._wait_until(lambda: packet_id in self._reasons, BROKER_TIMEOUT_S)
        if packet_id is not None and packet_id in self._reasons:
            return self._reasons.pop(packet_id)
        # Some brokers close the connection of a client that violates their ACL.
        problem = "timed out" if self.is_open else "closed the connection"
        self.is_open = False
        raise RetryableWriteError(
            f"{self._url} {problem} on {topic}; check that it runs, and this user's access"
        )

    def _wait_until(self, is_done: Callable[[], bool], timeout_s: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: is_done() or not self.is_open, timeout_s)

    def _on_connect(self, _: Client, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        with self._condition:
            self._connect_reason = reason
            self._condition.notify_all()

    def _on_disconnect(self, client: Client, *_: Any) -> None:
        client.disconnect()  # stops paho from reconnecting
        with self._condition:
            self.is_open = False
            self._condition.notify_all()

    def _on_ack(self, packet_id: int, reason: ReasonCode | None) -> None:
        with self._condition:
            self._reasons[packet_id] = reason
            self._condition.notify_all()

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        with self._condition:
            if message.retain:
                self._received[message.topic] = bytes(message.payload)
            else:
                self._echo_topics.add(message.topic)
            self._condition.notify_all()
