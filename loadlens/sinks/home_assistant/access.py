"""Checks of the access that the Home Assistant sinks need. Safe beside a running daemon."""

import secrets
from contextlib import closing

from loadlens.config.endpoints import HomeAssistantConfig, MqttConfig
from loadlens.sinks.home_assistant.broker import BrokerConnection
from loadlens.sinks.home_assistant.discovery import Topics
lazy from loadlens.sinks.home_assistant.recorder import RecorderClient


def check_publisher_access(mqtt: MqttConfig, home_assistant: HomeAssistantConfig) -> str:
    """Publish empty, unretained messages for a device that does not exist. Return a summary.

    Raises RetryableWriteError or PermanentWriteError if the broker refuses one.
    """
    topics = Topics(home_assistant.discovery_prefix, "loadlenscheck")
    probe_topics = topics.availability, topics.get_state_topic("a"), topics.get_config_topic("a")
    # The publisher's own client id would disconnect a running daemon.
    client_id = f"{mqtt.client_id or 'loadlens'}check{secrets.token_hex(2)}"
    with closing(BrokerConnection.open(mqtt, client_id)) as broker:
        broker.publish_messages(dict.fromkeys(probe_topics, b""), retain=False)
    return f"{mqtt.url} accepts discovery and state messages"


def check_recorder_access(home_assistant: HomeAssistantConfig) -> str:
    """Log in to `home_assistant.url` without writing. Return a summary, or raise as a sink does."""
    with closing(RecorderClient(home_assistant, home_assistant.read_token())) as client:
        client.check_permissions()
    return f"{home_assistant.url} accepts statistics"
