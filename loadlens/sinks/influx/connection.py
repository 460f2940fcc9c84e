"""HTTP requests to InfluxDB: authentication, TLS, and the write endpoint of each version."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import responses
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
lazy import urllib3
lazy from influxdb_client import InfluxDBClient, WriteService  # type: ignore[attr-defined]
lazy from influxdb_client.rest import ApiException

from loadlens.config.endpoints import InfluxConfig
from loadlens.sinks.base import PermanentWriteError, RetryableWriteError

TIMEOUT_S = 30
MAX_RETRY_AFTER_S = 3600.0
MAX_REASON_CHARACTERS = 400
LINE_PROTOCOL_TYPE = "text/plain; charset=utf-8"
# The server or its proxy is overloaded or down, whatever the request was.
UNAVAILABLE_STATUSES = (408, 429, 502, 503, 504)


class Response(NamedTuple):
    """An HTTP response."""

    status: int
    headers: Mapping[str, str]
    text: str  # the whole body, for parsing only: it may echo a secret
    reason: str  # the body for messages: masked, and shortened to one line

    def parse_json(self) -> Any:
        """Return the decoded body, or None if it is not JSON."""
        try:
            return msgspec.json.decode(self.text)
        except msgspec.DecodeError:
            return None

    def build_retryable_error(self) -> RetryableWriteError:
        """Return the error that makes the dispatcher retry, with the `Retry-After` delay if any."""
        message = f"InfluxDB answered {self.status} ({self.reason})"
        try:
            delay_s = urllib3.Retry().parse_retry_after(self.headers.get("Retry-After", ""))
        except urllib3.exceptions.InvalidHeader:
            return RetryableWriteError(message)
        return RetryableWriteError(message, min(delay_s, MAX_RETRY_AFTER_S))


class InfluxConnection:
    """Sends requests to the server in `config`, whose secrets it reads once.

    A request raises RetryableWriteError or PermanentWriteError if it gets no response, or one of
    UNAVAILABLE_STATUSES.
    """

    def __init__(self, config: InfluxConfig) -> None:
        self.config = config
        ca_file = config.ca_file and str(config.ca_file)
        self._client: InfluxDBClient | None = None
        if config.database:
            password = config.read_password() or ""
            credentials = base64.b64encode(f"{config.username}:{password}".encode()).decode()
            self._secrets = [credentials, password]
            self._headers = {"Authorization": f"Basic {credentials}"} if config.username else {}
        else:
            token = config.read_token() or ""
            self._secrets = [token]
            self._headers = {"Authorization": f"Token {token}"} if token else {}
            self._client = InfluxDBClient(
                config.url, token, timeout=TIMEOUT_S * 1000, ssl_ca_cert=ca_file
            )
        # For the endpoints that influxdb-client lacks: those of 1.x and 3, and InfluxQL.
        self._pool = urllib3.PoolManager(retries=False, timeout=TIMEOUT_S, ca_certs=ca_file)

    def send_request(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
    ) -> Response:
        """Request `path` with the query `parameters`, and return the response."""
        url = self.config.url + path + (f"?{urlencode(parameters)}" if parameters else "")
        headers = self._headers | ({} if body is None else {"Content-Type": content_type})
        with self._translate_transport_errors():
            response = self._pool.request(method, url, body=body, headers=headers)
        return self._build_response(response.status, response.data, response.headers)

    def post_lines(self, lines: list[str]) -> Response:
        """Send `lines` to `/write` of 1.x, or to `/api/v2/write` of 2.x and 3."""
        config, body = self.config, "\n".join(lines).encode(errors="replace")
        if self._client is None:
            parameters = {"db": config.database or "", "precision": "ns"}
            return self.send_request("POST", "/write", parameters, body, LINE_PROTOCOL_TYPE)
        with self._translate_transport_errors():
            try:
                # With its default of preloading, WriteService discards the body of a 2xx response.
                response = WriteService(self._client.api_client).post_write(
                    config.org or "",
                    config.bucket,
                    body,
                    precision="ns",
                    content_type=LINE_PROTOCOL_TYPE,
                    _preload_content=False,
                )
                status, data, headers = response.status, response.data, response.headers
            except ApiException as error:
                if error.status == 0:  # the client's wrapper for a failed TLS handshake
                    raise urllib3.exceptions.SSLError(error.reason) from None
                status, data, headers = error.status, error.body, error.headers
        return self._build_response(status, data, headers)

    def close(self) -> None:
        """Close the HTTP connections."""
        self._pool.clear()
        if self._client:
            self._client.close()

    def _build_response(self, status: int, data: bytes, headers: Mapping[str, str]) -> Response:
        text = data.decode(errors="replace")
        reason = self._sanitize_message(text) or responses.get(status, "")
        response = Response(status, headers, text, reason)
        if status in UNAVAILABLE_STATUSES:
            raise response.build_retryable_error()
        return response

    def _sanitize_message(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return " ".join(text.split())[:MAX_REASON_CHARACTERS]

    @contextmanager
    def _translate_transport_errors(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            reason = self._sanitize_message(str(error))
            if "CERTIFICATE_VERIFY_FAILED" in reason:
                raise PermanentWriteError(
                    f"InfluxDB's certificate is not trusted ({reason}); set ca_file"
                ) from None
            raise RetryableWriteError(f"InfluxDB cannot be reached: {reason}") from None
        except ValueError:  # its message would quote the Authorization header
            raise PermanentWriteError(
                "the InfluxDB token contains a line break or non-Latin-1 characters"
            ) from None
