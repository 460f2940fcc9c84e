"""systemd's readiness and watchdog protocol, as sd_notify(3) describes it."""

import os
import socket
import time
from contextlib import suppress


class SystemdNotifier:
    """Sends notifications to `$NOTIFY_SOCKET`. Does nothing if the variable is unset."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._ping_interval_s = int(os.environ.get("WATCHDOG_USEC", "0")) / 4e6
        self._next_ping_s = 0.0

    def send_message(self, message: str) -> None:
        """Send `message`, such as `READY=1`, without blocking. Socket errors are ignored."""
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                sock.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    def ping_watchdog(self) -> None:
        """Send `WATCHDOG=1`, at most four times per `$WATCHDOG_USEC`."""
        if self._ping_interval_s and time.monotonic() >= self._next_ping_s:
            self._next_ping_s = time.monotonic() + self._ping_interval_s
            self.send_message("WATCHDOG=1")
