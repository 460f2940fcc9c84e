"""Requests to InfluxDB other than writes. A server or its credentials may support none of them."""

import re
from typing import Any

import msgspec

from loadlens.models.calendar import format_iso_utc
from loadlens.sinks.influx.connection import InfluxConnection, Response

VERSION_PATTERN = re.compile(r"v?(\d+)\.\d")
MAX_NEGATIVE_COMPARISONS = 200


class ComparisonBudget:
    """Limits the queries for a difference that the store has no reason to expect.

    The store cannot detect that its whole directory was restored or replaced, so the first points
    after a start are compared with InfluxDB's. MAX_NEGATIVE_COMPARISONS in a row end that.
    """

    def __init__(self) -> None:
        self._remaining_count = MAX_NEGATIVE_COMPARISONS

    @property
    def is_available(self) -> bool:
        """Whether another comparison may be made."""
        return self._remaining_count > 0

    def record_comparison(self, has_difference: bool | None) -> None:
        """Count one comparison. `has_difference` is None if InfluxDB cannot be queried."""
        if has_difference is None:
            self._remaining_count = 0
        elif has_difference:
            self._remaining_count = MAX_NEGATIVE_COMPARISONS
        else:
            self._remaining_count -= 1


def detect_major_version(connection: InfluxConnection) -> int | None:
    """Return the server's major version, or None if it does not report one."""
    response = connection.send_request("GET", "/ping")
    version = response.headers.get("X-Influxdb-Version")
    if version is None and isinstance(body := response.parse_json(), dict):
        version = body.get("version")  # early releases of InfluxDB 3 send no header
    if match := VERSION_PATTERN.match(str(version)):
        return int(match[1])
    # A token that is limited to one database may be denied /ping.
    if response.status in (401, 403) and list_v3_databases(connection) is not None:
        return 3
    return None


def list_v3_databases(connection: InfluxConnection) -> list[str] | None:
    """Return the databases of InfluxDB 3, or None for another version or without permission."""
    response = connection.send_request("GET", "/api/v3/configure/database", {"format": "json"})
    match response.status, response.parse_json():
        case 200, list(rows) if all(isinstance(row, dict) for row in rows):
            return [row["iox::database"] for row in rows if "iox::database" in row]
    return None


def select_points(
    connection: InfluxConnection,
    measurement: str,
    site_id: str,
    from_s: int,
    until_s: int,
    *,
    was_readable: bool = False,
) -> list[dict[str, Any]] | None:
    """Return one site's points in [from_s, until_s), or None if InfluxDB cannot be queried.

    A point is a dict of its tags, its fields, and `time` in Unix nanoseconds. A database that is
    not found is empty only if it `was_readable`: 2.x also reports so a bucket without a mapping.
    """
    statement = f"SELECT * {_format_selection(measurement, site_id, from_s, until_s)}"
    response = send_statement(connection, "GET", statement)
    if was_readable and "database not found" in response.text:
        return []
    if (result := _parse_result(response)) is None:
        return None
    return [
        dict(zip(series["columns"], values, strict=True))
        for series in result.get("series") or ()
        for values in series.get("values") or ()
    ]


def delete_points(
    connection: InfluxConnection, measurement: str, site_id: str, from_s: int, until_s: int
) -> bool:
    """Delete one site's points in [from_s, until_s). Return whether the server supports that.

    On 1.x and 2.x, write permission is sufficient.
    """
    config = connection.config
    if config.bucket:
        quoted_id = site_id.replace('"', r"\"")
        request = {
            "start": format_iso_utc(from_s),
            "stop": format_iso_utc(until_s - 1),  # inclusive
            "predicate": f'_measurement="{measurement}" AND site="{quoted_id}"',
        }
        parameters = {"org": config.org or "", "bucket": config.bucket}
        body = msgspec.json.encode(request)
        if connection.send_request("POST", "/api/v2/delete", parameters, body).status == 204:
            return True
    statement = f"DELETE {_format_selection(measurement, site_id, from_s, until_s)}"
    return _parse_result(send_statement(connection, "POST", statement)) is not None


def quote_identifier(name: str) -> str:
    """Return the measurement, tag key or field key `name` as an InfluxQL identifier."""
    return _quote_text(name, '"')


def quote_string(text: str) -> str:
    """Return `text` as an InfluxQL string literal."""
    return _quote_text(text, "'")


def _quote_text(text: str, quote: str) -> str:
    escapes = str.maketrans({"\\": r"\\", "\n": r"\n", quote: "\\" + quote})
    return quote + text.translate(escapes) + quote


def _format_selection(measurement: str, site_id: str, from_s: int, until_s: int) -> str:
    return (
        f'FROM {quote_identifier(measurement)} WHERE "site" = {quote_string(site_id)}'
        f" AND time >= {from_s * 10**9} AND time < {until_s * 10**9}"
    )


def send_statement(connection: InfluxConnection, method: str, statement: str) -> Response:
    """Send the InfluxQL `statement` to the database of `connection`. Times are in nanoseconds."""
    config = connection.config
    parameters = {"db": config.database or config.bucket or "", "epoch": "ns", "q": statement}
    if config.bucket and not config.org and "/" in config.bucket:  # the convention of 1.8
        parameters["db"], parameters["rp"] = config.bucket.split("/", 1)
    return connection.send_request(method, "/query", parameters)


def _parse_result(response: Response) -> dict[str, Any] | None:
    """Return the result of a successful statement. Write-only proxies send no `statement_id`."""
    match response.status, response.parse_json():
        case 200, {"results": [{"statement_id": _} as result]} if "error" not in result:
            return dict(result)
    return None
