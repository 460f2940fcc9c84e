"""The HTTP server thread and its access control."""

import base64
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from loadlens.config.endpoints import WebConfig
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.monitoring.health import HealthMonitor
from loadlens.setup.config_editor import ConfigEditor
from loadlens.web.monitoring_routes import create_monitoring_routes
from loadlens.web.routes import PageRoutes

MAX_BODY_BYTES = 64 * 1024

log = structlog.get_logger()


class BasicAuthMiddleware:
    """Requires HTTP Basic authentication with `password` and any user name."""

    def __init__(self, app: ASGIApp, password: str) -> None:
        self._app, self._password = app, password.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
        try:
            password = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            password = b""
        challenge = {"WWW-Authenticate": 'Basic realm="loadlens", charset="UTF-8"'}
        unauthorized = PlainTextResponse("This page needs its password.", 401, challenge)
        app = self._app if secrets.compare_digest(password, self._password) else unauthorized
        await app(scope, receive, send)


def create_app(
    config: Config, web: WebConfig, health: HealthMonitor, editor: ConfigEditor | None
) -> Starlette:
    """Return the ASGI application, protected by the password of `web` or by a Host check."""
    if password := web.read_password():
        middleware = Middleware(BasicAuthMiddleware, password)
    else:
        # Prevents DNS rebinding, by which any web site could use a page served on loopback.
        hosts = ["localhost", "127.0.0.1", "[::1]", web.host]
        middleware = Middleware(TrustedHostMiddleware, hosts, www_redirect=False)
    pages = PageRoutes(config, health, editor, has_password=bool(password))
    return Starlette(
        routes=[*create_monitoring_routes(config, health), *pages.create_routes()],
        middleware=[middleware],
        exception_handlers={HTTPException: pages.render_http_error},
        max_body_size=MAX_BODY_BYTES,
    )


@contextmanager
def run_web_server(
    config: Config, web: WebConfig, health: HealthMonitor, editor: ConfigEditor | None = None
) -> Iterator[str]:
    """Serve HTTP in a background thread until the context exits, and yield the base URL.

    With `editor`, the page can change the config, and follows its changes.
    Raises InputError if the host and port of `web` cannot be bound.
    """
    app = create_app(config, web, health, editor)
    family = socket.AF_INET6 if ":" in web.host else socket.AF_INET
    try:
        listener = socket.create_server((web.host, web.port), family=family)
    except OSError as error:
        raise InputError(
            f"web.port: cannot listen on {web.host} port {web.port}: {error.strerror}. "
            "Choose another host or port"
        ) from None
    settings = uvicorn.Config(
        app, log_config=None, log_level="error", access_log=False, lifespan="off", ws="none"
    )
    server = uvicorn.Server(settings)
    thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
    thread.start()
    host = f"[{web.host}]" if family == socket.AF_INET6 else web.host
    url = f"http://{host}:{listener.getsockname()[1]}/"
    log.info("serving", url=url)
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(2)
