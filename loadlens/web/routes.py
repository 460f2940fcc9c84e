"""The routes of pages, forms and static files."""

import asyncio
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any
from urllib.parse import urlsplit

import msgspec
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.staticfiles import StaticFiles

from loadlens.config.routes import TopicRouter
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.monitoring.health import HealthMonitor
from loadlens.setup.config_editor import ConfigEditor
from loadlens.web import csrf
from loadlens.web.rendering import STATIC_FILES, build_content_security_policy, render_template
from loadlens.web.requests import PageRequest, RequestError
from loadlens.web.route_table import FORMS, PAGES

_POLICY = build_content_security_policy(styles="'self'", scripts="'self'", forms="'self'")
SECURITY_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; connect-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form's Origin header is "null"
}
_PAGE_HEADERS = SECURITY_HEADERS | {"Cache-Control": "no-store"}
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_HTTP_ERROR_TEXTS = {
    404: ("No such page", "Check the address for a typing mistake."),
    405: ("That address is wrong", "Go back, reload the page, and use its links and buttons."),
    413: ("That is too much text", "Go back and shorten it."),
}


class PageRoutes:
    """Serves the handlers of `route_table`. `has_password` says that requests are authenticated."""

    def __init__(
        self,
        config: Config,
        health: HealthMonitor,
        editor: ConfigEditor | None,
        *,
        has_password: bool,
    ) -> None:
        self._config, self._health, self._has_password = config, health, has_password
        self._editor = editor
        self._router: TopicRouter | None = None
        # A single thread limits the CPU time that requests take from ingestion.
        self._executor = ThreadPoolExecutor(1, "page")

    def create_routes(self) -> list[BaseRoute]:
        """Return the routes of the pages, the forms and the static files."""
        return [
            *(Route(path, self._get_page) for path in PAGES),
            *(Route(path, self._post_form, methods=["POST"]) for path in FORMS),
            Route("/static/{name}", _get_static_file),
        ]

    def render_http_error(self, request: Request, error: Exception) -> Response:
        """Return the error page for an HTTPException, such as that of an unknown path."""
        assert isinstance(error, HTTPException)
        texts = _HTTP_ERROR_TEXTS.get(error.status_code, (error.detail, ""))
        response = self._render_error(request, error.status_code, *texts)
        response.headers.update(error.headers or {})
        return response

    async def _get_page(self, request: Request) -> Response:
        def render_page() -> Response:
            try:
                content = self._call_handler(PAGES[request.scope["path"]], request.query_params)
            except InputError as error:
                raise RequestError(503, "The store cannot be read", str(error)) from None
            if isinstance(content, str):
                return HTMLResponse(content, 200, _PAGE_HEADERS)
            return Response(msgspec.json.encode(content), 200, _PAGE_HEADERS, "application/json")

        return await self._run_in_page_thread(request, render_page)

    async def _post_form(self, request: Request) -> Response:
        fields = QueryParams(await request.body())

        def submit_form() -> Response:
            self._authorize_write(request, fields)
            try:
                url = self._call_handler(FORMS[request.scope["path"]], fields)
            except InputError as error:
                raise RequestError(400, "That was not saved", str(error)) from None
            return RedirectResponse(url or _get_referring_page(request), 303, _PAGE_HEADERS)

        return await self._run_in_page_thread(request, submit_form)

    def _authorize_write(self, request: Request, fields: QueryParams) -> None:
        if not csrf.is_same_origin(request.headers):
            remedy = "The form was sent from another web site. Use loadlens's own page."
        elif not self._has_password and any(name in request.headers for name in _PROXY_HEADERS):
            remedy = "Changes through a proxy need a password. Set web.password_file in the config."
        elif not csrf.is_token_valid(fields):
            remedy = "The page is out of date. Go back, reload it, and try again."
        else:
            return
        raise RequestError(403, "That was not saved", remedy)

    def _call_handler(self, handler_name: str, parameters: QueryParams) -> Any:
        config = self._editor.config if self._editor else self._config
        if self._router is None or config is not self._config:
            self._config, self._router = config, TopicRouter(config)
        with ExitStack() as stack:
            request = PageRequest(
                parameters, config, self._router, self._health, self._editor, stack
            )
            return resolve_name(handler_name)(request)

    async def _run_in_page_thread(
        self, request: Request, create_response: Callable[[], Response]
    ) -> Response:
        def create_response_or_error() -> Response:
            try:
                return create_response()
            except RequestError as error:
                return self._render_error(request, *error.args)

        future = self._executor.submit(create_response_or_error)
        # Jinja's reference cycles keep a view's arrays alive, and the GC threshold is high.
        self._executor.submit(gc.collect, 0)
        return await asyncio.wrap_future(future)

    def _render_error(self, request: Request, status: int, heading: str, remedy: str) -> Response:
        html = render_template(
            "error.html",
            name=heading,
            remedy=remedy,
            problems=list(self._health.iter_problems()),
            root_url="../" * (request.scope["raw_path"].count(b"/") - 1),
        )
        return HTMLResponse(html, status, _PAGE_HEADERS)


async def _get_static_file(request: Request) -> Response:
    path = STATIC_FILES.get(request.path_params["name"])
    if path is None:
        raise HTTPException(404)
    response = StaticFiles().file_response(path, path.stat(), request.scope)
    response.headers.update(SECURITY_HEADERS | {"Cache-Control": "no-cache"})
    return response


def _get_referring_page(request: Request) -> str:
    """Return the relative URL of the page with the form, which never leaves this server."""
    try:
        referer = urlsplit(request.headers.get("referer", ""))
    except ValueError:
        return "./"
    path = f"/{referer.path.rpartition('/')[2]}"
    return f".{path}?{referer.query}".removesuffix("?") if path in PAGES else "./"
