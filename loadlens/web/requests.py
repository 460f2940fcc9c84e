"""What a handler receives, and the error that it raises."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import Any

from starlette.datastructures import QueryParams

from loadlens.config.routes import TopicRouter
from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.monitoring.health import HealthMonitor
from loadlens.setup.config_editor import ConfigEditor
from loadlens.store import database, sites
from loadlens.store.backup import is_restore_running
from loadlens.web.rendering import render_template
lazy from loadlens.web import site_list


class RequestError(Exception):
    """A request that gets an error page. The arguments are the HTTP status, heading and remedy."""


class PageRequest:
    """One request. `parameters` are those of the query string, or the fields of a posted form.

    `config_editor` is None if there is no config file. `stack` closes the connection `db`.
    """

    def __init__(
        self,
        parameters: QueryParams,
        config: Config,
        router: TopicRouter,
        health: HealthMonitor,
        config_editor: ConfigEditor | None,
        stack: ExitStack,
    ) -> None:
        self.parameters, self.config, self.router, self.health = parameters, config, router, health
        self.config_editor, self._stack = config_editor, stack

    @cached_property
    def db(self) -> database.Db:
        """A read-only snapshot of the store."""
        try:
            return self._stack.enter_context(database.open_store_read_only(self.config.state_dir))
        except InputError as error:
            raise RequestError(503, "The store cannot be read", str(error)) from None

    @contextmanager
    def write_transaction(self) -> Iterator[database.Db]:
        """Yield a connection whose writes are synced to disk when the block ends."""
        state_dir = self.config.state_dir
        if is_restore_running(state_dir):
            raise RequestError(503, "A backup is being restored", "Try again in a minute.")
        with (
            database.translate_sqlite_errors(state_dir),
            closing(database.open_store(state_dir, durable=True)) as db,
            database.write_transaction(db),
        ):
            yield db

    def get_site(self, site_id: str | None = None) -> sites.Site:
        """Return the stored or configured site `site_id`, by default that of the parameter `id`."""
        site_id = self.parameters.get("id", "") if site_id is None else site_id
        if site := sites.find_site_by_id(self.db, site_id):
            return site
        for site in site_list.list_pending_sites(self.db, self.config):
            if site.id == site_id:
                return site
        raise RequestError(404, "No such site", f"No site is called “{site_id[:200]}”.")

    def parse_parameter[T](
        self, name: str, parse: Callable[[str], T], expected_format: str
    ) -> T | None:
        """Like `require_parameter`, but return None if the parameter `name` is absent or empty."""
        if not self.parameters.get(name):
            return None
        return self.require_parameter(name, parse, expected_format)

    def require_parameter[T](self, name: str, parse: Callable[[str], T], expected_format: str) -> T:
        """Return the parameter `name`, converted by `parse`.

        Raises RequestError with `expected_format` if it is absent or `parse` raises ValueError.
        """
        try:
            return parse(self.parameters[name])
        except KeyError, ValueError, OverflowError:
            raise RequestError(
                400, "That address is wrong", f"Give {name} as {expected_format}."
            ) from None

    def render_page(self, template: str, **context: Any) -> str:
        """Render `template`, which extends base.html, with `context` and the daemon's alarms."""
        problems, has_settings = list(self.health.iter_problems()), self.config_editor is not None
        return render_template(template, problems=problems, has_settings=has_settings, **context)
