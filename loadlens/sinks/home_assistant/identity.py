"""The installation id, from which Home Assistant's device and entity ids derive."""

from contextlib import closing, suppress
from hashlib import sha256

import msgspec

from loadlens.config.settings import Config
from loadlens.config.topics import STATE_TOPIC_PREFIX
from loadlens.sinks.home_assistant.broker import BrokerConnection
from loadlens.sinks.home_assistant.discovery import OFFLINE
from loadlens.store.database import Db, get_meta, set_meta, write_durable_transaction

INSTALLATION_ID_KEY = "home_assistant_id"


class _Device(msgspec.Struct):
    name: str
    manufacturer: str
    serial_number: str | None = None


class _DiscoveryMessage(msgspec.Struct):
    device: _Device
    availability_topic: str


def compute_digest(*parts: str) -> str:
    """Return 12 hexadecimal digits that identify `parts`."""
    return sha256("\n".join(parts).encode()).hexdigest()[:12]


def get_client_id(config: Config, default_client_id: str) -> str:
    """Return the publisher's MQTT client id, which differs from that of ingestion by a suffix."""
    return f"{config.mqtt.client_id or default_client_id}ha"


def resolve_installation_id(db: Db, config: Config, discovery_prefix: str, client_id: str) -> str:
    """Return the stored id. A new store adopts that of its devices on the broker, or derives one.

    `client_id` is for the broker connection, which raises as `BrokerConnection` does.
    """
    if stored_id := get_meta(db, INSTALLATION_ID_KEY):
        return str(stored_id)
    with closing(BrokerConnection.open(config.mqtt, client_id)) as broker:
        installation_id = _find_announced_id(broker, config, discovery_prefix)
    if installation_id is None:
        source_keys = sorted(entry.source_key for entry in config.entries)
        installation_id = f"loadlens{compute_digest(*source_keys)}"
    with write_durable_transaction(db):
        set_meta(db, INSTALLATION_ID_KEY, installation_id)
    return installation_id


def _find_announced_id(
    broker: BrokerConnection, config: Config, discovery_prefix: str
) -> str | None:
    """Return the installation id of the first retained device that is a site of `config`."""
    payloads = broker.read_retained_messages(f"{discovery_prefix}/device/+/config")
    for _, payload in sorted(payloads.items()):
        with suppress(msgspec.DecodeError):  # a device of another program
            message = msgspec.json.decode(payload, type=_DiscoveryMessage)
            device, topic = message.device, message.availability_topic
            installation_id = topic.removeprefix(STATE_TOPIC_PREFIX)
            is_loadlens = device.manufacturer == "loadlens" and installation_id.isalnum()
            if is_loadlens and _is_configured_device(broker, config, device, topic):
                return installation_id
    return None


def _is_configured_device(
    broker: BrokerConnection, config: Config, device: _Device, availability_topic: str
) -> bool:
    if config.find_entry(device.name) is None:
        return False
    if device.serial_number:
        digests = (compute_digest(entry.source_key, device.name) for entry in config.entries)
        return device.serial_number in digests
    # Older versions announce only the site id, which a running installation may have too.
    return broker.read_retained_messages(availability_topic).get(availability_topic) == OFFLINE
