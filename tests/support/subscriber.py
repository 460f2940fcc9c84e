"""An MQTT subscriber that collects the messages it receives."""

import threading
from contextlib import contextmanager

from loadlens.config.endpoints import MqttConfig
from loadlens.mqtt import create_client


@contextmanager
def collect_messages(url, topic="#"):
    """Subscribe to `topic` at QoS 1, and yield a list that receives each (topic, payload)."""
    config, received, subscribed = MqttConfig(url=url), [], threading.Event()
    client = create_client(config, "")
    client.on_connect = lambda *_: client.subscribe(topic, 1)
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda _, __, message: received.append((message.topic, message.payload))
    client.connect(config.host, config.port)
    client.loop_start()
    try:
        assert subscribed.wait(60)
        yield received
    finally:
        client.disconnect()
        client.loop_stop()
