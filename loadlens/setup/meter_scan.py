"""A search for meters that runs in the background, for the set-up page."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from datetime import tzinfo

from loadlens.config.endpoints import MqttConfig
from loadlens.setup.channel_assignment import merge_fleet, rank_mains_candidates
from loadlens.setup.meter_detection import DetectedMeter, detect_meters
from loadlens.setup.topic_sampler import (
    BrokerError,
    MessageBuffer,
    SampledMessage,
    open_topic_sampler,
)

SCAN_DURATION_S = 330  # Tasmota reports every 300 s
MAX_BUFFER_BYTES = 8 * 2**20  # it is in the daemon's memory


class MeterScan:
    """Samples a broker for SCAN_DURATION_S, and keeps the messages until the next scan."""

    def __init__(self) -> None:
        self._buffer: MessageBuffer | None = None
        self._stop_event = threading.Event()
        self._stop_event.set()

    @property
    def is_running(self) -> bool:
        return not self._stop_event.is_set()

    @property
    def has_started(self) -> bool:
        return self._buffer is not None

    def start_sampling(self, mqtt: MqttConfig, topic_filter: str) -> None:
        """Replace the scan by one of `topic_filter`. Raises InputError if the broker refuses."""
        self.discard_messages()
        buffer, stop_event = MessageBuffer(max_bytes=MAX_BUFFER_BYTES), threading.Event()
        with ExitStack() as stack:
            try:
                sampler = stack.enter_context(open_topic_sampler(mqtt, [topic_filter], buffer))
            except ValueError as error:  # from paho, for a malformed filter
                raise BrokerError(str(error)) from None
            if sampler.rejected_filters:
                raise BrokerError(f"the broker rejects {topic_filter}; give narrower topics")
            arguments = (stop_event, stack.pop_all().close)
        threading.Thread(target=_end_scan, args=arguments, name="scan", daemon=True).start()
        self._buffer, self._stop_event = buffer, stop_event

    def discard_messages(self) -> None:
        """End the scan, and free its messages."""
        self._stop_event.set()
        self._buffer = None

    def list_topics(self) -> list[str]:
        """Return the topics that have been received."""
        return sorted(self._buffer.get_messages_by_topic()) if self._buffer else []

    def list_live_messages(self) -> list[SampledMessage]:
        """Return the messages that were not retained, in order of arrival."""
        queues = self._buffer.get_messages_by_topic().values() if self._buffer else ()
        messages = (message for queue in queues for message in queue if not message.retained)
        return sorted(messages, key=lambda message: message.wall_s)

    def detect_meters(self, zone: tzinfo) -> list[DetectedMeter]:
        """Return the meters so far, most probable mains first. `zone` is that of their clocks."""
        meters, _ = detect_meters(
            self._buffer.get_messages_by_topic() if self._buffer else {}, zone
        )
        return rank_mains_candidates(merge_fleet(meters))


def _end_scan(stop_event: threading.Event, disconnect: Callable[[], None]) -> None:
    stop_event.wait(SCAN_DURATION_S)
    stop_event.set()
    disconnect()
