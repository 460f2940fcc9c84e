"""Stand-ins for InfluxDB 2.x and 3 that follow their HTTP handlers and store in a real 1.x."""

import json
import re
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from tests.support.http import serve_http

LINE_PATTERN = re.compile(r"((?:[^ \\]|\\.)+) .* (-?\d+)")

_proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, (path, _) = self.server, self._parse_url()
        if path == "/ping":
            self._respond(200, headers={"X-Influxdb-Version": server.version})
        elif path == "/api/v3/configure/database" and server.is_v3:
            rows = [{"iox::database": name} for name in sorted(server.databases)]
            self._respond(200, json.dumps(rows).encode())
        elif path == "/query" and server.can_read:
            with _proxyless_opener.open(server.backend.url + self.path) as response:
                self._respond(200, response.read())
        elif path == "/query":
            result = {"statement_id": 0, "error": "database not found: energy"}
            self._respond(200, json.dumps({"results": [result]}).encode())
        else:
            self._respond(404)

    def do_POST(self):
        server, (path, parameters) = self.server, self._parse_url()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if path == "/api/v2/write":
            self._write_lines(parameters["bucket"], body.splitlines())
        elif path == "/api/v2/delete" and server.can_delete:
            request = json.loads(body)
            predicate = re.fullmatch(r'_measurement="(\w+)" AND site="(.*)"', request["predicate"])
            server.backend.query(
                f"DELETE FROM {predicate[1]} WHERE site = '{predicate[2]}'"
                f" AND time >= '{request['start']}' AND time <= '{request['stop']}'"
            )
            self._respond(204)
        else:
            self._respond(404)

    def _write_lines(self, database, lines):
        server = self.server
        if server.is_v3:
            server.databases.add(database)
            if not lines:
                return self._respond(400, b"incoming write was empty")
            # InfluxDB 3 may keep either version of a point. This keeps the worse: the first.
            lines = [
                server.first_lines.setdefault(LINE_PATTERN.fullmatch(line).groups(), line)
                for line in lines
            ]
        url = f"{server.backend.url}/write?db={server.backend.database}"
        _proxyless_opener.open(url, "\n".join(lines).encode()).close()
        return self._respond(204)

    def _parse_url(self):
        url = urlsplit(self.path)
        return url.path, dict(parse_qsl(url.query))

    def _respond(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_influxdb_version(backend, version, *, can_read=True, can_delete=True):
    """Yield a server of `version`, with `.url` and `.databases`, in front of the 1.x `backend`."""
    with serve_http(_Handler) as server:
        server.backend, server.version, server.is_v3 = backend, version, version.startswith("3")
        server.can_read, server.can_delete = can_read, can_delete and not server.is_v3
        server.databases, server.first_lines = {"_internal", backend.database}, {}
        yield server
