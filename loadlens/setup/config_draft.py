"""A config file that is being changed."""

import secrets
import tomllib
from pathlib import Path
from typing import Any

from loadlens.config.settings import parse_config
from loadlens.setup import config_file
lazy from loadlens.setup.topic_sampler import SampledMessage

SECRETS_DIRECTORY_NAME = "secrets"  # in the state directory


class ConfigDraft:
    """The `tables` of the file as it is now, to be changed in place, and its valid `config`."""

    def __init__(self, path: Path, state_dir: Path) -> None:
        self.text = config_file.read_draft_text(path)
        self.config = parse_config(self.text, path, require_sites=False)
        self.tables: dict[str, Any] = tomllib.loads(self.text)
        self.new_secrets: dict[Path, str] = {}
        self.sampled_messages: list[SampledMessage] = []  # the first readings of a new site
        self._config_directory, self._state_dir = path.absolute().parent, state_dir

    def add_secret(self, name: str, content: str) -> str:
        """Return the value of a `*_file` key for a new file with `content`.

        The file's name is unique, so that no config ever pairs it with another address.
        """
        path = self._state_dir / SECRETS_DIRECTORY_NAME / f"{name}-{secrets.token_hex(4)}"
        self.new_secrets[path] = content
        is_nested = path.is_relative_to(self._config_directory)
        return str(path.relative_to(self._config_directory) if is_nested else path)
