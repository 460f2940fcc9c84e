"""The behaviour of AWS IoT Core and HiveMQ that Mosquitto lacks, on an MQTT 3.1.1 stand-in."""

import socket
import struct
import threading
from contextlib import suppress

import pytest

from loadlens.daemon import commit_policy, ingestion
from tests.daemon.test_ingestion import IngestionHarness
from tests.support.installation import write_config
from tests.support.servers import LOOPBACK

CONNECT, PUBACK, SUBSCRIBE, UNSUBSCRIBE = 1, 4, 8, 10
MAX_FILTER_COUNT = 8


class BrokerStandIn:
    """Disconnects after more than 8 filters, like AWS IoT. Reuses packet ids, like HiveMQ."""

    def __init__(self):
        self._listener = socket.create_server((LOOPBACK, 0))
        self.url = f"mqtt://{LOOPBACK}:{self._listener.getsockname()[1]}"
        self.filters, self.in_flight, self.ignores_packets = set(), {}, False
        self._connection = None
        threading.Thread(target=self._serve_connections, daemon=True).start()

    def publish_message(self, topic, payload, *, is_lost=False):
        packet_id = min(set(range(1, len(self.in_flight) + 2)) - self.in_flight.keys())
        body = struct.pack(f"!H{len(topic)}sH", len(topic), topic.encode(), packet_id) + payload
        self.in_flight[packet_id] = body
        if not is_lost:
            self._send_packet(0x32, body)

    def drop_connection(self):
        self._connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve_connections(self):
        with suppress(OSError):
            while True:
                self._connection, _ = self._listener.accept()
                with suppress(OSError), self._connection, self._connection.makefile("rb") as stream:
                    while (header := stream.read(2)) and self._handle_packet(header, stream):
                        pass

    def _handle_packet(self, header, stream):
        length = header[1] if header[1] < 128 else header[1] - 128 + 128 * stream.read(1)[0]
        packet_type, body = header[0] >> 4, stream.read(length)
        if packet_type == CONNECT:
            self.ignores_packets = False
            self._send_packet(0x20, bytes([bool(self.filters), 0]))
            for message in self.in_flight.values():
                self._send_packet(0x3A, message)  # with the DUP flag
        elif self.ignores_packets:
            pass
        elif packet_type == PUBACK:
            del self.in_flight[int.from_bytes(body)]
        elif packet_type in (SUBSCRIBE, UNSUBSCRIBE):
            filters = parse_filters(body[2:], has_options=packet_type == SUBSCRIBE)
            if len(filters) > MAX_FILTER_COUNT:
                return False
            if packet_type == SUBSCRIBE:
                self.filters.update(filters)
                self._send_packet(0x90, body[:2] + b"\1" * len(filters))
            else:
                self.filters.difference_update(filters)
                self._send_packet(0xB0, body[:2])
        return True

    def _send_packet(self, first_byte, body):
        self._connection.sendall(bytes([first_byte, len(body)]) + body)


def parse_filters(data, has_options):
    filters = []
    while data:
        end = 2 + int.from_bytes(data[:2])
        filters.append(data[2:end].decode())
        data = data[end + has_options :]
    return filters


@pytest.fixture
def broker(monkeypatch):
    monkeypatch.setattr(ingestion, "POLL_INTERVAL_S", 0.02)
    monkeypatch.setattr(commit_policy, "COMMIT_INTERVAL_S", 0.02)
    broker = BrokerStandIn()
    yield broker
    broker.close()


def write_homes_config(directory, broker, names):
    meter_keys = 'kind = "interval", period = "1m", unit = "kWh"'
    sites = "".join(
        f'[[home]]\nid = "{name}"\nmains = {{topic = "{name}", {meter_keys}}}\n' for name in names
    )
    return write_config(directory, sites, broker=broker, mqtt_keys='protocol = "3.1.1"')


def receive_and_confirm(harness, broker, reading_count):
    harness.wait_for_readings(reading_count)
    connection = harness.ingestion.connection
    harness.run_until(
        lambda: not (broker.in_flight or connection.is_confirmation_pending), "the confirmation"
    )


def test_filters_are_subscribed_and_unsubscribed_eight_at_a_time(tmp_path, broker):
    for prefix in "ab":
        names = {f"{prefix}{index}" for index in range(20)}
        with IngestionHarness(write_homes_config(tmp_path, broker, names)) as harness:
            harness.wait_for_subscription()
            assert broker.filters == names


@pytest.mark.parametrize("failure", ["disconnection", "crash", "shutdown"])
def test_new_identical_reading_with_a_reused_packet_id_is_counted(tmp_path, broker, failure):
    path = write_homes_config(tmp_path, broker, ["flat"])
    with IngestionHarness(path) as first:
        first.wait_for_subscription()
        broker.publish_message("flat", b"0.01")
        if failure == "shutdown":
            first.ingestion.drain_and_commit()
            assert first.health.readings_total == 1
        else:
            receive_and_confirm(first, broker, 1)
        broker.publish_message("flat", b"0.01", is_lost=True)
        assert list(broker.in_flight) == [1]
        if failure == "disconnection":
            broker.drop_connection()
            receive_and_confirm(first, broker, 2)
            return
    with IngestionHarness(path) as second:
        receive_and_confirm(second, broker, 1)


def test_reading_whose_acknowledgement_is_lost_is_counted_once(tmp_path, broker):
    with IngestionHarness(write_homes_config(tmp_path, broker, ["flat"])) as harness:
        harness.wait_for_subscription()
        broker.ignores_packets = True
        broker.publish_message("flat", b"0.01")
        harness.wait_for_readings(1)
        broker.drop_connection()
        receive_and_confirm(harness, broker, 1)
        assert harness.health.readings_total == 1
