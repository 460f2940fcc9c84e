"""A client for the statistics commands of Home Assistant's WebSocket API."""

import ssl
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from itertools import batched, count
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec
from websockets.exceptions import WebSocketException
from websockets.protocol import State
from websockets.sync.client import connect

from loadlens.config.endpoints import HomeAssistantConfig
from loadlens.errors import InputError
from loadlens.models.calendar import format_iso_utc
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError

CONNECT_TIMEOUT_S, RESPONSE_TIMEOUT_S, CLOSE_TIMEOUT_S = 10.0, 60.0, 1.0
MIN_POLL_INTERVAL_S, MAX_POLL_INTERVAL_S = 0.01, 0.5
MAX_ROWS_PER_MESSAGE = 2_000  # Home Assistant closes the connection on a message above 4 MiB
MIN_TIME_S = 2 * DAY_S  # positive in every time zone, also when rounded down to a day
ADMINISTRATOR_REMEDY = "put an administrator's long-lived access token in home_assistant.token_file"


class TokenRefusedError(PermanentWriteError):
    """Home Assistant does not accept the access token."""


class UnknownCommandError(PermanentWriteError):
    """The integration that implements a command is not loaded."""


class Statistic(NamedTuple):
    """The metadata of an external statistic. `unit_class` selects the unit conversions."""

    id: str
    name: str
    unit: str | None
    unit_class: str | None


class StatisticRow(msgspec.Struct, gc=False):
    """One hour of a statistic: its own value in `state`, and the cumulative `sum` at its end."""

    start_ms: float = msgspec.field(name="start")
    state: float | None = None
    sum: float | None = None
    change: float | None = None  # computed by Home Assistant, from the previous row's sum

    @property
    def start_s(self) -> int:
        return round(self.start_ms / 1000)


class _Error(msgspec.Struct):
    code: str
    message: str


class _Response(msgspec.Struct):
    type: str
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: _Error | None = None


class RecorderClient:
    """A connection to `config.url`, authenticated with `token`.

    The constructor and all commands raise RetryableWriteError or PermanentWriteError.
    """

    def __init__(self, config: HomeAssistantConfig, token: str) -> None:
        assert config.url is not None
        self._url, self._message_ids = config.url, count(1)
        parts = urlsplit(config.url)
        uses_tls = parts.scheme == "https"
        parts = parts._replace(scheme="wss" if uses_tls else "ws")
        with self._translate_errors():
            self._socket = connect(
                f"{parts.geturl()}/api/websocket",
                ssl=_create_tls_context(config) if uses_tls else None,
                proxy=None,
                open_timeout=CONNECT_TIMEOUT_S,
                close_timeout=CLOSE_TIMEOUT_S,
                ping_interval=None,  # the server sends the pings
                max_size=None,
            )
        with self._translate_errors():
            self._socket.recv(CONNECT_TIMEOUT_S)  # auth_required
            response = self._send_message({"type": "auth", "access_token": token})
        if response.type != "auth_ok":
            self.close()
            raise TokenRefusedError(f"{self._url} refused the token; {ADMINISTRATOR_REMEDY}")

    @property
    def is_open(self) -> bool:
        """Whether neither side has closed the connection."""
        return self._socket.state is State.OPEN

    def close(self) -> None:
        """Close the connection. Safe to call from another thread."""
        self._socket.close()

    def check_permissions(self) -> None:
        """Raise PermanentWriteError if the recorder is not loaded or the user may not import."""
        self._run_command({"type": "recorder/info"}, dict[str, Any])
        try:
            user = self._run_command({"type": "auth/current_user"}, dict[str, Any])
        except UnknownCommandError:
            return
        if not user.get("is_admin"):
            raise PermanentWriteError(
                f"{self._url}: the token's user may not import statistics; {ADMINISTRATOR_REMEDY}"
            )

    def read_rows(
        self,
        statistic_ids: Collection[str],
        from_s: int,
        until_s: int | None = None,
        period: Literal["hour", "day"] = "hour",
    ) -> dict[str, list[StatisticRow]]:
        """Return the rows that start in [from_s, until_s) by statistic id, oldest first.

        `until_s` defaults to no limit. With `period="day"`, the range is extended to whole days.
        """
        command = {
            "type": "recorder/statistics_during_period",
            "statistic_ids": list(statistic_ids),
            "start_time": format_iso_utc(max(from_s, MIN_TIME_S)),
            "period": period,
            "types": ["state", "sum", "change"],
        }
        if until_s is not None:
            command["end_time"] = format_iso_utc(until_s)
        return self._run_command(command, dict[str, list[StatisticRow]])

    def import_rows(self, statistic: Statistic, rows: Sequence[StatisticRow]) -> None:
        """Queue `rows` in the recorder, which inserts or replaces them later, in order."""
        metadata = {
            "statistic_id": statistic.id,
            "source": statistic.id.partition(":")[0],
            "name": statistic.name,
            "unit_of_measurement": statistic.unit,
            "unit_class": statistic.unit_class,
            "has_sum": True,
            "mean_type": 0,
        }
        for batch in batched(rows, MAX_ROWS_PER_MESSAGE, strict=False):
            stats = [
                {"start": _format_hour(row.start_s), "state": row.state, "sum": row.sum}
                for row in batch
            ]
            command = {"type": "recorder/import_statistics", "metadata": metadata, "stats": stats}
            self._run_command(command, type(None))

    def wait_for_commit(self, statistic_id: str, row: StatisticRow) -> None:
        """Poll until the imported `row` is readable, since an import is acknowledged before it."""
        deadline_s, interval_s = time.monotonic() + RESPONSE_TIMEOUT_S, MIN_POLL_INTERVAL_S
        while time.monotonic() < deadline_s:
            time.sleep(interval_s)
            stored_rows = self.read_rows([statistic_id], row.start_s, row.start_s + 1)
            for stored in stored_rows.get(statistic_id, ()):
                if (stored.state, stored.sum) == (row.state, row.sum):
                    return
            interval_s = min(2 * interval_s, MAX_POLL_INTERVAL_S)
        raise RetryableWriteError(
            f"{self._url} did not commit {statistic_id} within {RESPONSE_TIMEOUT_S:g} s; "
            "check the recorder in Home Assistant's log"
        )

    def _run_command[T](self, command: dict[str, Any], result_type: type[T]) -> T:
        with self._translate_errors():
            response = self._send_message({"id": next(self._message_ids), **command})
            if response.error is None:
                return msgspec.json.decode(response.result, type=result_type)
        message = f"{self._url} refused {command['type']} ({response.error.message})"
        match response.error.code:
            case "unauthorized":
                raise PermanentWriteError(f"{message}; {ADMINISTRATOR_REMEDY}")
            case "unknown_command":
                raise UnknownCommandError(f"{message}; enable its recorder integration")
            case "invalid_format":
                raise PermanentWriteError(f"{message}; update Home Assistant")
        raise RetryableWriteError(message)

    def _send_message(self, message: dict[str, Any]) -> _Response:
        self._socket.send(msgspec.json.encode(message).decode())
        return msgspec.json.decode(self._socket.recv(RESPONSE_TIMEOUT_S), type=_Response)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, WebSocketException, msgspec.DecodeError) as error:
            # After a timeout, the late response would be taken for that of the next command.
            if hasattr(self, "_socket"):
                self.close()
            raise RetryableWriteError(
                f"no valid response from Home Assistant at {self._url}: {error}"
            ) from None


def _create_tls_context(config: HomeAssistantConfig) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=config.ca_file)
    except OSError as error:
        raise InputError(f"home_assistant.ca_file: {error}. Specify a readable PEM file") from None


def _format_hour(start_s: int) -> str:
    """Format `start_s` with a UTC offset in which it has zero minutes, as the recorder requires."""
    zone = timezone(timedelta(seconds=-start_s % HOUR_S))
    return datetime.fromtimestamp(start_s, zone).isoformat()
