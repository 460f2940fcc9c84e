"""Synchronous writes to InfluxDB, with each failure classified by what the caller does next."""

import re

from loadlens.config.endpoints import InfluxConfig
from loadlens.sinks.base import PermanentWriteError, RefusedLine
from loadlens.sinks.influx.connection import InfluxConnection, Response
from loadlens.sinks.influx.queries import list_v3_databases

# The errors of InfluxDB 3 and early 2.0 for an empty but otherwise valid write request.
EMPTY_WRITE_PATTERN = re.compile(r"incoming write was empty|writing requires points")
EXPIRED_PATTERN = re.compile(r"retention policy.* dropped=(\d+)")
LINE_ERROR_PATTERN = re.compile(
    r"partial write|unable to parse|parsing|type conflict|column type|retention (policy|period)"
)
# InfluxDB 3 reports these with 400 or 422, although the lines are valid.
SERVER_ERROR_PATTERN = re.compile(r"error from wal|would exceed (number|limit) of")
CLOUD_ERROR_PATTERN = re.compile(r'"(message|error)"\s*:|partial write')
MISSING_DATABASE_PATTERN = re.compile(r"(database|bucket).* not found")
REMEDIES = {
    401: "check the credentials in [influxdb]",
    403: "grant these credentials write permission",
    404: "create the database or bucket, and check the url",
}
DEFAULT_REMEDY = "check the url and names in [influxdb]"


class MissingDatabaseError(PermanentWriteError):
    """The server is InfluxDB, and does not have the configured database or bucket."""


class InfluxWriter:
    """Writes line protocol to the database or bucket in `config`, reading its secrets once."""

    def __init__(self, config: InfluxConfig) -> None:
        self.connection = InfluxConnection(config)

    def write_lines(self, lines: list[str]) -> list[RefusedLine]:
        """Store `lines`, except the refused ones, which are returned.

        After RetryableWriteError or PermanentWriteError, all lines must be written again.
        """
        error = self._post_lines(lines) if lines else None
        if error is None:
            return []
        if not _is_line_error(error):
            # A 400 can also concern the request itself, as for http:// on a TLS port.
            self._post_empty_write()
        return self._isolate_refused_lines(lines, error, lines)

    def check_connection(self) -> None:
        """Verify the URL, credentials and database without a change. Raises as `write_lines`."""
        config = self.connection.config
        name = config.database or config.bucket
        # InfluxDB 3 creates the database of any write request, even an empty one.
        databases = list_v3_databases(self.connection)
        if databases is not None and name not in databases:
            existing = ", ".join(other for other in databases if other != "_internal") or "none"
            raise MissingDatabaseError(
                f"InfluxDB 3 has no database {name!r} (it has: {existing}); correct the name, "
                f"or run `influxdb3 create database {name}`"
            )
        self._post_empty_write()

    def close(self) -> None:
        """Close the HTTP connections."""
        self.connection.close()

    def _post_empty_write(self) -> None:
        error = self._post_lines([])
        if error and not EMPTY_WRITE_PATTERN.search(error.text):
            raise _build_permanent_error(error)

    def _isolate_refused_lines(
        self, lines: list[str], error: Response | None, batch: list[str]
    ) -> list[RefusedLine]:
        """Resend parts of `lines`, a subset of `batch`. Rewriting a valid line is harmless."""
        if error is None:
            return []
        expired = EXPIRED_PATTERN.search(error.text)
        expired_count = int(expired[1]) if expired else 0
        if len(lines) == 1 and not _is_line_error(error):
            error = self._confirm_refusal(lines[0], error, batch)
        if len(lines) == 1 or expired_count == len(lines):
            return [RefusedLine(line, error.reason) for line in lines] if error else []
        split_index = len(lines) // 2
        if 0 < expired_count < len(lines):
            lines, split_index = sorted(lines, key=_parse_time_ns), expired_count
        return [
            refused
            for part in (lines[:split_index], lines[split_index:])
            for refused in self._isolate_refused_lines(part, self._post_lines(part), batch)
        ]

    def _confirm_refusal(self, line: str, error: Response, batch: list[str]) -> Response | None:
        """Return the error of `line` from a server that has just accepted another of `batch`.

        If it accepts none of a sample, the unknown `error` concerns the server, and is raised.
        """
        sample = dict.fromkeys([batch[-1], *batch[:: len(batch) // 4 + 1]])
        if all(self._post_lines([other]) for other in sample if other != line):
            raise error.build_retryable_error()
        return self._post_lines([line])

    def _post_lines(self, lines: list[str]) -> Response | None:
        """Return None on success, or an error that may apply to only some of `lines`."""
        response = self.connection.post_lines(lines)
        status = response.status
        if 200 <= status < 300 and not response.text:
            return None
        if status >= 500 or SERVER_ERROR_PATTERN.search(response.text):
            raise response.build_retryable_error()
        if status in (400, 413, 422) or _is_cloud_partial_write(response):
            return response
        if status < 300:  # a login page or another service, which stored nothing
            response = response._replace(reason="not a response to a write request")
        raise _build_permanent_error(response)


def _is_cloud_partial_write(response: Response) -> bool:
    return response.status == 201 and bool(CLOUD_ERROR_PATTERN.search(response.text))


def _is_line_error(error: Response) -> bool:
    return error.status in (201, 413) or bool(LINE_ERROR_PATTERN.search(error.text))


def _parse_time_ns(line: str) -> int:
    return int(line.rpartition(" ")[2])


def _build_permanent_error(response: Response) -> PermanentWriteError:
    status, reason = response.status, response.reason
    is_missing = status == 404 and MISSING_DATABASE_PATTERN.search(reason)
    error_type = MissingDatabaseError if is_missing else PermanentWriteError
    remedy = REMEDIES.get(status, DEFAULT_REMEDY)
    return error_type(f"InfluxDB answered {status} ({reason}); {remedy}")
