"""A stub HTTP server on loopback, for responses that a real InfluxDB 1.x never sends."""

import threading
from contextlib import contextmanager
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.servers import LOOPBACK


class Request(NamedTuple):
    path: str
    headers: Message
    body: str


class StubResponse(NamedTuple):
    status: int = 204
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.path, self.headers, body.decode())
        self.server.requests.append(request)
        response = self.server.respond(request)
        self.send_response(response.status)
        for name, value in (*response.headers, ("Content-Length", len(response.body))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_http(handler_type):
    """Yield a server on a free loopback port, with `.url`, that runs in a thread."""
    with ThreadingHTTPServer((LOOPBACK, 0), handler_type) as server:
        server.url = f"http://{LOOPBACK}:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def serve_posts(respond):
    """Yield a server, with `.url` and `.requests`, that replies `respond(request)` to each POST."""
    with serve_http(_Handler) as server:
        server.respond, server.requests = respond, []
        yield server
