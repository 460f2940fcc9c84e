"""Changes the config file on behalf of the page, and has the daemon apply it."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from loadlens.config.settings import Config, load_config, parse_config
from loadlens.errors import InputError
from loadlens.setup import config_file
from loadlens.setup.config_draft import SECRETS_DIRECTORY_NAME, ConfigDraft
lazy from loadlens.estimation.home_models import load_models
lazy from loadlens.setup import site_changes
lazy from loadlens.setup.toml_editing import update_toml
lazy from loadlens.setup.topic_sampler import SampledMessage

APPLY_TIMEOUT_S = 20  # after this, the change is applied in the background


class ConfigEditor:
    """Edits the file `path`. `config` is the config in effect.

    `apply_config` starts to use a new config, with the messages that were sampled for its new
    sites. Its future fails with InputError if it cannot.
    """

    def __init__(
        self,
        path: Path,
        config: Config,
        apply_config: Callable[[Config, Sequence[SampledMessage]], Future[None]] | None = None,
    ) -> None:
        self.path, self.config, self._apply_config = path, config, apply_config
        self._lock, self._checked_modified_ns = threading.Lock(), 0

    def set_absent(self, site_id: str, categories: Collection[str], source_key: str = "") -> None:
        """Set the home's `absent` to `categories`. Raises InputError like `save_draft`.

        A home of a fleet, which its stored `source_key` identifies, gets an entry of its own.
        """
        draft = self.read_draft()
        site_changes.set_absent(draft, site_id, categories, source_key)
        self.save_draft(draft)

    def read_draft(self) -> ConfigDraft:
        """Read the file, with any changes made by hand. Raises InputError if it is invalid."""
        return ConfigDraft(self.path, self.config.state_dir)

    def save_draft(
        self, draft: ConfigDraft, verify: Callable[[Config], None] | None = None
    ) -> None:
        """Write and apply `draft`, after `verify` has accepted its config.

        Raises InputError, with the file unchanged, if `draft` is invalid or cannot be applied.
        """
        text = update_toml(draft.text, draft.tables)
        try:
            config = parse_config(text, self.path, require_sites=False)
        except InputError as error:  # it is about the change, and not about the file
            raise InputError(str(error).replace(f"{self.path}: ", "")) from None
        for path in set(_iter_paths(config)) - {*_iter_paths(draft.config), *draft.new_secrets}:
            raise InputError(f"the page cannot name a file, such as {path}. Edit {self.path}")
        if config.state_dir != self.config.state_dir:
            raise InputError(f"{self.path}: state_dir has changed. Restart loadlens first")
        if text != draft.text and not config_file.is_writable(self.path):
            raise InputError(
                f"loadlens may not write to {self.path}. Make this change in that file and "
                "restart, or let the daemon's user write to it"
            )
        previous_config = self.config
        try:
            self._write_secrets(draft.new_secrets)
            if verify:
                verify(config)
            if text != draft.text:
                load_models(config)
                with self._lock:
                    config_file.write_config_text(self.path, text, config.state_dir)
                    result = self._start_applying(config, draft.text, draft.sampled_messages)
                    with suppress(TimeoutError):
                        result.result(APPLY_TIMEOUT_S)
        except OSError as error:
            raise InputError(f"{error.filename or self.path}: {error.strerror}") from None
        finally:
            # A session that is still ending may read the secrets of the previous config.
            self._delete_unused_secrets([previous_config, draft.config, self.config])

    def apply_external_sites(self) -> None:
        """Apply the file if another program has changed it, and it is valid and has a site."""
        if not self._lock.acquire(blocking=False):
            return
        with suppress(InputError, OSError), ExitStack() as stack:
            stack.callback(self._lock.release)
            modified_ns = self.path.stat().st_mtime_ns
            if modified_ns == self._checked_modified_ns:
                return
            self._checked_modified_ns, config = modified_ns, load_config(self.path)
            if self._apply_config and config.state_dir == self.config.state_dir:
                self._start_applying(config, previous_text=None)

    def _start_applying(
        self, config: Config, previous_text: str | None, messages: Sequence[SampledMessage] = ()
    ) -> Future[None]:
        """Return a future that ends once `config` is in effect, or has been reverted."""
        previous_config, self.config = self.config, config
        result: Future[None] = Future()

        def finish(applied: Future[None]) -> None:
            if (error := applied.exception()) is None:
                return result.set_result(None)
            if self.config is config:
                self.config = previous_config
                if previous_text is not None:
                    config_file.write_config_text(self.path, previous_text, config.state_dir)
            return result.set_exception(error)

        if self._apply_config:
            self._apply_config(config, messages).add_done_callback(finish)
        else:
            result.set_result(None)
        return result

    def _write_secrets(self, contents: Mapping[Path, str]) -> None:
        for path, content in contents.items():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            config_file.write_synced(path, content.encode())

    def _delete_unused_secrets(self, configs: list[Config]) -> None:
        used_names = {path.name for config in configs for path in _iter_paths(config)}
        pattern = f"{SECRETS_DIRECTORY_NAME}/*-{'[0-9a-f]' * 8}"
        for path in self.config.state_dir.glob(pattern):
            if path.name not in used_names:
                with suppress(OSError):
                    path.unlink()


def _iter_paths(value: Any) -> Iterator[Path]:
    """Yield every path in the validated config `value`."""
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel):
        for name in type(value).model_fields:
            yield from _iter_paths(getattr(value, name))
    elif isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_paths(item)
