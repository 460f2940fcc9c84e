"""Baselines for the ingestion benchmark. Prints the seconds from connection to the last message."""

import sys
import time
from datetime import datetime

from influxdb_client import InfluxDBClient, Point
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from pydantic import BaseModel

from loadlens.mqtt import IN_FLIGHT_WINDOW
from tests.support.servers import LOOPBACK
from tests.support.waiting import wait_until


class Reading(BaseModel):
    kwh: float
    time: datetime


def create_batching_writer(url, database, on_written):
    """InfluxDB 1.6 has no /api/v2/write, so the client's requests are sent to /write."""
    influx = InfluxDBClient(url, token="-", org="-")
    call = influx.api_client.call_api

    def call_1x(_path, method, path_params, _query, *rest, **options):
        return call("/write", method, path_params, [("db", database)], *rest, **options)

    influx.api_client.call_api = call_1x
    return influx.write_api(success_callback=lambda _, lines: on_written(lines.count(b"\n") + 1))


def drain_backlog(name, port, url, database, message_count):
    is_bare = name == "bare"
    version = {"clean_session": False} if name == "bridge311" else {"protocol": MQTTv5}
    client = Client(CallbackAPIVersion.VERSION2, name, manual_ack=is_bare, **version)
    written_counts = []
    writer = create_batching_writer(url, database, written_counts.append)
    received_count = 0

    def on_message(client, _, message):
        nonlocal received_count
        if is_bare:
            client.ack(message.mid, 1)
        else:
            reading = Reading.model_validate_json(message.payload)
            point = Point("meter").tag("home", message.topic.split("/")[1])
            writer.write(database, record=point.field("kwh", reading.kwh).time(reading.time))
        received_count += 1
        if received_count == message_count:
            client.disconnect()

    client.on_message = on_message
    client.on_connect = lambda client, *_: client.subscribe("homes/+/mains", 1)
    client.on_subscribe = lambda client, *_: message_count or client.disconnect()
    # Under MQTT 5 the baselines get the same in-flight window as loadlens.
    session = Properties(PacketTypes.CONNECT)
    session.SessionExpiryInterval, session.ReceiveMaximum = 3600, IN_FLIGHT_WINDOW
    started_s = time.perf_counter()
    options = {} if name == "bridge311" else {"clean_start": False, "properties": session}
    client.connect(LOOPBACK, port, **options)
    client.loop_forever()
    # Exclude the last partial batch, which is only written after the flush interval.
    wait_until(
        lambda: is_bare or sum(written_counts) >= message_count - 1000,
        "the writes",
        poll_interval_s=0.002,
    )
    duration_s = time.perf_counter() - started_s
    writer.close()
    return duration_s


if __name__ == "__main__":
    name, port, url, database, message_count = sys.argv[1:]
    print(drain_backlog(name, int(port), url, database, int(message_count)))
