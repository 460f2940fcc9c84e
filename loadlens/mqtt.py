"""The broker connection: a persistent QoS 1 session, driven by the ingestion loop."""

import select
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import structlog
from paho.mqtt.client import Client, ConnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from loadlens.config.endpoints import MqttConfig
from loadlens.errors import InputError
from loadlens.monitoring.health import HealthMonitor

MQTT_V5, MQTT_V311 = MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311
PROTOCOL_VERSIONS = {"auto": (MQTT_V5, MQTT_V311), "5": (MQTT_V5,), "3.1.1": (MQTT_V311,)}

KEEPALIVE_S = 60
# Some MQTT 3.1.1 brokers never answer an MQTT 5 CONNECT, so the initial timeout is short.
INITIAL_HANDSHAKE_TIMEOUT_S, HANDSHAKE_TIMEOUT_S = 2, 15
SESSION_EXPIRY_S = 90 * 86_400
IN_FLIGHT_WINDOW = 40_000
MAX_FILTERS_PER_PACKET = 8  # the limit of AWS IoT Core
# A broker that assigns the lowest free packet id, such as HiveMQ, uses one of these in nearly every
# batch. One that counts up, such as Mosquitto, reuses no id soon.
MAX_REUSED_PACKET_ID = 16
# Never subscribed. The response to its UNSUBSCRIBE proves that earlier packets were processed.
CONFIRMATION_FILTER = "loadlens/confirmation"
MIN_RECONNECT_DELAY_S, MAX_RECONNECT_DELAY_S = 0.1, 5.0
MIN_STABLE_CONNECTION_S = 2.0  # a shorter connection counts as a failed attempt
UNSUPPORTED_PROTOCOL = 132  # CONNACK reason code

log = structlog.get_logger()


def create_client(
    config: MqttConfig,
    client_id: str,
    protocol: MQTTProtocolVersion = MQTT_V311,
    *,
    persistent: bool = False,
) -> Client:
    """Create an unconnected paho client with the TLS settings and credentials of `config`.

    With `persistent`, the broker retains the session, and the caller must acknowledge messages
    and reconnect.
    """
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if protocol == MQTT_V5 else not persistent,
        protocol=protocol,
        reconnect_on_failure=not persistent,
        manual_ack=persistent,
    )
    if config.username is not None:
        client.username_pw_set(config.username, config.read_password())
    if config.uses_tls:
        client.tls_set_context(_create_tls_context(config))
    return client


def _create_tls_context(config: MqttConfig) -> ssl.SSLContext:
    config_key = "ca_file"
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
        if config.cert_file:
            config_key = "cert_file or mqtt.key_file"
            context.load_cert_chain(config.cert_file, config.key_file, password="")
    except OSError as error:
        raise InputError(
            f"mqtt.{config_key}: {error}. Specify a readable, unencrypted PEM file"
        ) from None
    return context


class MqttConnection:
    """Connects, subscribes to `topic_filters` and reconnects with exponential backoff.

    All I/O and callbacks, including `on_message`, run in the caller's thread. Connection failures
    are reported as alarms on `health`.
    """

    def __init__(
        self,
        config: MqttConfig,
        client_id: str,
        topic_filters: Sequence[str],
        health: HealthMonitor,
        on_message: Callable[[Client, Any, MQTTMessage], None],
    ) -> None:
        self._config, self._client_id, self._topic_filters = config, client_id, topic_filters
        self._health, self._on_message = health, on_message
        self._protocols = list(PROTOCOL_VERSIONS[config.protocol])
        self.client = self._create_client()
        self._retry_at_s, self._retry_delay_s = 0.0, MIN_RECONNECT_DELAY_S
        self._handshake_deadline_s, self._handshake_timeout_s = 0.0, INITIAL_HANDSHAKE_TIMEOUT_S
        self._stable_at_s = 0.0
        self._connect_error: str | None = None
        self._pending_requests: dict[int | None, Sequence[str]] = {}
        self._confirmation_id: int | None = None
        self._unconfirmed_ids: set[int] = set()
        self.confirmed_ids: set[int] = set()  # see `acknowledge_messages`; the caller empties it
        self.stale_filters: list[str] = []
        self.generation = 0  # incremented per connection; packet ids are valid within one
        self.is_connected = False
        self.session_resumed = False

    @property
    def is_subscribed(self) -> bool:
        """Whether the broker has answered all subscription requests of this connection."""
        return self.is_connected and not self._pending_requests

    @property
    def is_confirmation_pending(self) -> bool:
        """Whether `confirmed_ids` will grow when the broker's next responses are read."""
        return self.is_connected and bool(self._unconfirmed_ids)

    def poll_socket(self, timeout_s: float, *, poll_read: bool = True) -> bool:
        """Write queued packets, wait up to `timeout_s`, and return whether data is readable.

        If `poll_read` is false, incoming data is ignored.
        """
        sock = self._get_socket()
        if sock is None:
            time.sleep(timeout_s)
            return False
        if poll_read and isinstance(sock, ssl.SSLSocket) and sock.pending():
            return True
        write_sockets = [sock] if self.client.want_write() else []
        readable, writable, _ = select.select(
            [sock] if poll_read else [], write_sockets, [], timeout_s
        )
        if writable:
            self.client.loop_write()
        return bool(readable)

    def maintain_connection(self) -> None:
        """Send keep-alive pings, enforce the handshake timeout, or reconnect if it is due."""
        now_s = time.monotonic()
        if self.client.socket() is None:
            if now_s >= self._retry_at_s:
                self._open_connection()
        elif not self.is_connected and now_s > self._handshake_deadline_s:
            self.client = self._create_client()
            self._handle_connection_loss("no response; is this an MQTT port?")
        else:
            self.client.loop_misc()

    def acknowledge_messages(self, packet_ids: Sequence[int], *, confirm: bool = False) -> None:
        """Send a PUBACK for each of `packet_ids`, which must be from the current connection.

        With `confirm`, ids that the broker may soon reuse are added to `confirmed_ids` once it has
        received their PUBACKs.
        """
        sock, ack = self._get_socket(), self.client.ack
        if sock is None:
            return
        # paho writes each PUBACK separately. TCP_CORK coalesces them into few segments.
        _set_tcp_cork(sock, enabled=True)
        for packet_id in packet_ids:
            ack(packet_id, 1)
        if packet_ids and (
            self._unconfirmed_ids or (confirm and min(packet_ids) <= MAX_REUSED_PACKET_ID)
        ):
            self._unconfirmed_ids.update(packet_ids)
            _, self._confirmation_id = self.client.unsubscribe(CONFIRMATION_FILTER)
        self.client.loop_write()
        _set_tcp_cork(sock, enabled=False)

    def close(self) -> None:
        """Disconnect after flushing the queued acknowledgements."""
        self.is_connected, self._connect_error = False, None
        self.client.on_disconnect = None
        self.client.disconnect()
        deadline_s = time.monotonic() + HANDSHAKE_TIMEOUT_S
        while self._get_socket() and self.client.want_write() and time.monotonic() < deadline_s:
            self.poll_socket(0.1, poll_read=False)

    def _get_socket(self) -> socket.socket | None:
        sock = self.client.socket()
        return sock if isinstance(sock, socket.socket) else None

    def _create_client(self) -> Client:
        client = create_client(self._config, self._client_id, self._protocols[0], persistent=True)
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_subscribe = self._on_subscribe
        client.on_unsubscribe = self._on_unsubscribe
        client.on_message = self._on_message
        # This selects paho's external event loop mode: only `poll_socket` writes to the socket.
        client.on_socket_register_write = lambda *_: None
        return client

    def _open_connection(self) -> None:
        options: dict[str, Any] = {}
        if self._protocols[0] == MQTT_V5:
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = SESSION_EXPIRY_S
            properties.ReceiveMaximum = IN_FLIGHT_WINDOW
            options = {"clean_start": False, "properties": properties}
        self._connect_error = None
        try:
            self.client = self._create_client()
            self.client.connect(self._config.host, self._config.port, KEEPALIVE_S, **options)
        except (OSError, ValueError) as error:
            self._schedule_reconnect(f"cannot reach {self._config.url}: {error}")
        self._handshake_deadline_s = time.monotonic() + self._handshake_timeout_s
        self._handshake_timeout_s = HANDSHAKE_TIMEOUT_S

    def _on_connect(
        self, client: Client, _: Any, flags: ConnectFlags, reason: ReasonCode, __: Any
    ) -> None:
        if reason.is_failure:
            if reason.value != UNSUPPORTED_PROTOCOL:
                self._connect_error = (
                    f"refused the connection ({reason}); check [mqtt]'s credentials"
                )
            return
        self.generation += 1
        self.is_connected, self.session_resumed = True, flags.session_present
        self._stable_at_s = time.monotonic() + MIN_STABLE_CONNECTION_S
        self._health.clear_alarm("mqtt")
        self._health.clear_alarm("subscription")
        log.info("connected", broker=self._config.url, session_resumed=self.session_resumed)
        self._pending_requests = {}
        self._confirmation_id, self._unconfirmed_ids = None, set()
        for filters in batched(self._topic_filters, MAX_FILTERS_PER_PACKET, strict=False):
            _, packet_id = client.subscribe([(topic_filter, 1) for topic_filter in filters])
            self._pending_requests[packet_id] = filters
        for filters in batched(self.stale_filters, MAX_FILTERS_PER_PACKET, strict=False):
            self._pending_requests[client.unsubscribe(list(filters))[1]] = ()

    def _on_subscribe(
        self, _: Client, __: Any, packet_id: int, reasons: list[ReasonCode], ___: Any
    ) -> None:
        filters = self._pending_requests.pop(packet_id, ())
        for topic_filter, reason in zip(filters, reasons, strict=False):
            if reason.is_failure:
                message = (
                    f"the broker refused {topic_filter} ({reason}); grant this user read access"
                )
                self._health.raise_alarm("subscription", message)
            elif reason.value == 0:
                log.warning("only_qos_0_granted", topic=topic_filter)

    def _on_unsubscribe(self, _: Client, __: Any, packet_id: int, *___: Any) -> None:
        self._pending_requests.pop(packet_id, None)
        if packet_id == self._confirmation_id:
            self.confirmed_ids |= self._unconfirmed_ids
            self._confirmation_id, self._unconfirmed_ids = None, set()

    def _on_disconnect(self, _: Client, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        self._handle_connection_loss(str(reason))

    def _handle_connection_loss(self, cause: str) -> None:
        problem = self._connect_error or f"closed the connection ({cause})"
        if self.is_connected and time.monotonic() < self._stable_at_s:
            problem += " immediately; does another client use the same mqtt.client_id?"
        elif self.is_connected:
            self._retry_delay_s = MIN_RECONNECT_DELAY_S
        elif self._connect_error is None:
            # A broker without MQTT 5 may just close the connection, as does a proxy whose broker is
            # down. Trying 3.1.1 without delay means that each backoff ends with an MQTT 5 attempt.
            self._protocols.reverse()
            if self._protocols == [MQTT_V311, MQTT_V5]:
                return
        self.is_connected = False
        self._schedule_reconnect(f"{self._config.url} {problem}")

    def _schedule_reconnect(self, problem: str) -> None:
        if self._retry_delay_s > MIN_RECONNECT_DELAY_S or self._connect_error:
            self._health.raise_alarm("mqtt", problem)
        self._retry_at_s = time.monotonic() + self._retry_delay_s
        self._retry_delay_s = min(2 * self._retry_delay_s, MAX_RECONNECT_DELAY_S)


def _set_tcp_cork(sock: socket.socket, *, enabled: bool) -> None:
    if hasattr(socket, "TCP_CORK") and sock.fileno() >= 0:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, enabled)
